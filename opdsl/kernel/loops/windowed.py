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
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import (
    broadcast_index,
    dot,
    is_at_most,
    larger,
    rounded_up,
    row_major,
    smaller,
    total,
)
from opdsl.kernel.loops.matrices import Matrix, narrowest
from opdsl.kernel.loops.nest import Access, Memory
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


def terms_of(step: Windowed, image: Memory, facts: Facts) -> tuple[list[Size], Size]:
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


def with_aligned_channels(image: Node, facts: Facts) -> Node:
    """Padded with zeros, so that each position starts a block."""
    *lead, channels = facts.shape(image.shape)
    block = per_block(image.dtype)
    if (pitch := rounded_up(channels, block)).constant is None:
        pitch = facts.named("channelPitch", pitch, channels + block)
    return image if pitch == channels else tensors.made(Pad((*lead, pitch)), image)


@dataclass(frozen=True)
class Stretches:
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


def stretches_of(terms: Sequence[Digit], dtype: DType, facts: Facts) -> Stretches:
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
    return Stretches(count, length, pitch, room, extents)


def first_term(step: Windowed, taps: Sequence[str]) -> Size:
    """Of a tap, among all the terms of the other operand."""
    return dot([*map(Size.of, taps)], row_major([x.extent for x in step.axes[-1]])[: len(taps)])


def windows_in(image: Memory, step: Windowed, index: Sequence[Size], taps: Sequence[str]) -> Matrix:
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
