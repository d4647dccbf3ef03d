"""Products with the windows of an image, which the cube unit reads without their being written out.

The image lies with its channels last. Then each tap of a run of windows is a plain matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.movement import Pad, Transpose, Windows
from opdsl.ir.primitives.reductions import Matmul
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.digits import Digit, Digits, digits_of, is_whole, values_of
from opdsl.kernel.loops.factors import Factors
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import (
    broadcast_index,
    dot,
    is_at_most,
    larger,
    rounded_up,
    row_major,
    smaller,
    substituted,
    total,
)
from opdsl.kernel.loops.matrices import Matrix, narrowest, swapped, was_transposed
from opdsl.kernel.loops.nest import Access, Memory
from opdsl.kernel.loops.tensors import InMemory
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.target.cube import LONGEST_FETCH_STRIDE
from opdsl.numerics.dtypes import DType

_SHORTEST_STRETCH = 2048  # terms


@dataclass(frozen=True)
class Windowed(Matmul):
    """Operand `at` is the image, and `axes` are those of its windows, with the terms last.

    Either the last digit of the terms is the channel and the others are `taps`, as in a
    convolution; or the lines are the channels, as in the gradient of a filter.
    """

    at: int
    axes: Digits
    has_taps: bool

    @property
    def taps(self) -> tuple[Digit, ...]:
        return self.axes[-1][:-1] if self.has_taps else ()


def windowed(sums: Node, facts: Facts) -> Node | None:
    for at in (0, 1):
        view, other = narrowest(sums.operands[at]), sums.operands[1 - at]
        found = digits_of(view, Windows, facts)
        if not found or not is_whole(found[1], view.shape, facts) or view.dtype.bits < 8:
            continue
        image, (*batch, lines, terms) = found
        lines, terms = (terms, lines) if at else (lines, terms)
        channels = [x for x in terms if _may_be_last(x)][-1:]
        is_by_channel = len(lines) == 1 and _may_be_last(lines[0])
        has_taps = any(x.role == "tap" for x in terms) and (bool(channels) or not is_by_channel)
        if has_taps and not channels:  # a single channel has no digit
            channels = [Digit(ONE, image.type.rank - 1)]
            terms = (*terms, *channels)
        if has_taps:
            other = _with_last(other, -1 if at else -2, terms, channel := channels[0])
            terms = (*(x for x in terms if x is not channel), channel)
        elif is_by_channel:
            channel = lines[0]
        else:
            continue
        order = sorted(range(image.type.rank), key=lambda axis: axis == channel.axis)
        axes = tuple(
            tuple(x if x.axis is None else replace(x, axis=order.index(x.axis)) for x in digits)
            for digits in (*batch, lines, terms)
        )
        image = tensors.cast(_transposed(image, order), sums.dtype)
        operands = (other, image) if at else (image, other)
        return replace(sums, primitive=Windowed(sums.dtype, at, axes, has_taps), operands=operands)
    return None


def _may_be_last(digit: Digit) -> bool:
    return digit.role == "plain" and digit.step == ONE


def _transposed(x: Node, order: Sequence[int]) -> Node:
    return x if [*order] == sorted(order) else tensors.made(Transpose(tuple(order)), x)


def _with_last(x: Node, axis: int, digits: Sequence[Digit], last: Digit) -> Node:
    """With the terms along `axis` in the order in which one digit is the lowest."""
    if last is digits[-1]:
        return x
    axis %= x.type.rank
    shape = [*x.shape[:axis], *(digit.extent for digit in digits), *x.shape[axis + 1 :]]
    order = list(range(len(shape)))
    order.insert(axis + len(digits) - 1, order.pop(axis + digits.index(last)))
    return tensors.reshaped(_transposed(tensors.reshaped(x, shape), order), x.shape)


def with_windows(
    factors: Factors, sums: Node, a: Node, b: Node, c: Node
) -> tuple[list[Matrix], list[str], Size, dict[str, Size]]:
    """The three matrices, their axes, the terms of a tap, and the taps."""
    kind = sums.primitive
    assert isinstance(kind, Windowed)
    facts, (given, other) = factors.tracer.facts, (b, a) if kind.at else (a, b)
    if has_channels_as_rows(sums) and not isinstance(given.primitive, InMemory):
        given = _with_aligned_channels(given, facts)
    counts, depth = _terms_of(kind, image := factors.memory(given), facts)
    axes = factors.axes([*c.shape, other.shape[-1 if kind.at else -2], *counts])
    (*batch, row, column, inner), taps = axes[: c.type.rank + 1], axes[c.type.rank + 1 :]
    own, term = (row, inner) if kind.at else (inner, column), Size.of(inner)
    further = dict(zip(taps, counts, strict=True))
    is_by_lines = was_transposed(other) != bool(kind.at)
    if not kind.has_taps and is_by_lines and not factors.lies(other, has_runs=False):
        stretches = _stretches_of(kind.axes[-1], other.dtype, facts)
        stretch = factors.tracer.domains.axis(stretches.count, axes)
        lines = other if kind.at else swapped(other)
        index = [*map(Size.of, (*batch, row if kind.at else column, inner))]
        plain = _in_stretches(factors, lines, stretches, index, Size.of(stretch))
        plain = replace(plain, is_transposed=not kind.at)
        further[stretch], depth = stretches.count, stretches.length
        term += Size.of(stretch) * depth
    else:
        operand = factors.operand(other, may_transpose=True, may_be_nz=False)
        plain = factors.matrix(operand, *batch, *own)
        address = substituted(plain.access.address, {inner: _first_term(kind, taps) + term})
        plain = replace(plain, access=replace(plain.access, address=address))
    index = [*map(Size.of, (*batch, column if kind.at else row)), term]
    matrices = [plain, factors.matrix(c, *batch, row, column)]
    matrices.insert(kind.at, _windows_in(image, kind, index, taps))
    return matrices, [*batch, row, column, inner], depth, further


def _in_stretches(
    factors: Factors, lines: Node, stretches: _Stretches, index: Sequence[Size], stretch: Size
) -> Matrix:
    """Stores an operand whose last axis is the terms. `index` counts those of one stretch."""
    facts, pitch = factors.tracer.facts, stretches.pitch
    *lead, _ = facts.shape(lines.shape)
    apart, count = tuple(x * pitch for x in row_major(lead)), product(lead)
    memory = factors.stored_at(
        tensors.reshaped(lines, [*lead, *stretches.extents]),
        (*apart, *stretches.strides(count, facts)),
        count * stretches.room,
    )
    start = dot(broadcast_index((*index[:-1],), (*lead,)), apart) + stretch * count * pitch
    return Matrix(Access(memory, start + index[-1]), False, lead[-1], pitch)


def _terms_of(step: Windowed, image: Memory, facts: Facts) -> tuple[list[Size], Size]:
    """How many taps there are on each axis, and the terms of each.

    Where the last taps follow each other in the image, they count as one with more terms.
    """
    counts, depth = [x.extent for x in step.taps], product(x.extent for x in step.axes[-1])
    if not step.taps:
        return counts, depth
    depth, last = step.axes[-1][-1].extent, counts.pop()
    gap = _stride(step.taps[-1], image) - depth
    joined = (last - 1) * are_zero([gap])
    counts.append(facts.named("taps", last - joined, last + 1))
    return counts, facts.named("terms", depth * (joined + 1), depth * (last + 1))


def are_zero(gaps: Sequence[Size]) -> Size:
    """1 if all are, and otherwise 0."""
    return ONE - smaller(total(larger(gap, -gap) for gap in gaps), 1)


def has_channels_as_rows(sums: Node) -> bool:
    step = sums.primitive
    return isinstance(step, Windowed) and not (step.at or step.has_taps)


def _with_aligned_channels(image: Node, facts: Facts) -> Node:
    """Padded with zeros, so that each position starts a block."""
    *lead, channels = facts.shape(image.shape)
    block = per_block(image.dtype)
    if (pitch := rounded_up(channels, block)).constant is None:
        pitch = facts.named("channelPitch", pitch, channels + block)
    return image if pitch == channels else tensors.made(Pad((*lead, pitch)), image)


@dataclass(frozen=True)
class _Stretches:
    """How the terms of a matrix are stored: each stretch has `length` of each of its lines."""

    count: Size
    length: Size
    pitch: Size  # from line to line
    room: Size  # for all the terms of a line
    extents: Shape  # of the terms, as axes between which a stretch may end

    def strides(self, lines: Size, facts: Facts) -> Shape:
        """Of those axes."""
        length, apart = larger(self.length, 1), lines * self.pitch
        strides = (x % length + x // length * apart for x in row_major(self.extents)[:-1])
        return (*(facts.named("stretchStride", x, lines * self.room) for x in strides), ONE)


def _stretches_of(terms: Sequence[Digit], dtype: DType, facts: Facts) -> _Stretches:
    """Lines that lie too far apart take a copy each. Short stretches would be slower still."""
    digits, block = [x.extent for x in terms], per_block(dtype)
    cuts = max(len(digits) - 2, 1) if digits[1:] else 0
    extents, whole = (*digits[:cuts], product(digits[cuts:])), product(digits)
    length = whole
    for unit in row_major(extents)[:-1]:
        is_far = ONE - is_at_most(length, LONGEST_FETCH_STRIDE - block)
        is_cut = is_far * (ONE - is_at_most(unit, _SHORTEST_STRETCH - 1))
        length = facts.named("stretch", length + is_cut * (unit - length), whole)
    most = whole // _SHORTEST_STRETCH + 1
    count = facts.named("stretches", whole // larger(length, 1), most) if cuts else ONE
    pitch = facts.named("stretchPitch", rounded_up(length, block), whole + block)
    room = facts.named("lineRoom", count * pitch, whole * 2 + block)
    return _Stretches(count, length, pitch, room, extents)


def _first_term(step: Windowed, taps: Sequence[str]) -> Size:
    """Of a tap, among all the terms of the other operand."""
    return dot([*map(Size.of, taps)], row_major([x.extent for x in step.axes[-1]])[: len(taps)])


def _windows_in(
    image: Memory, step: Windowed, index: Sequence[Size], taps: Sequence[str]
) -> Matrix:
    """`index` has the axes of the batch, the lines and the terms."""
    shape = tuple(product(x.extent for x in digits) for digits in step.axes)
    *own, (terms, term) = zip(
        step.axes, (*broadcast_index((*index[:-1],), shape[:-1]), index[-1]), strict=True
    )
    values = [x for digits, at in own for x in zip(digits, values_of(digits, at), strict=True)]
    of_terms = [*map(Size.of, taps), term] if step.has_taps else values_of(terms, term)
    values += zip(terms, of_terms, strict=True)
    address = total(value * _stride(digit, image) for digit, value in values)
    rows = step.axes[-2] if step.has_taps else terms
    return Matrix(
        Access(image, address),
        is_transposed=step.has_taps == bool(step.at),
        rows=product(x.extent for x in rows),
        pitch=_stride(rows[-1], image) if rows else ONE,
        run=rows[-1].extent if len(rows) > 1 else None,
    )


def _stride(digit: Digit, image: Memory) -> Size:
    return ZERO if digit.axis is None else digit.step * image.strides[digit.axis]
