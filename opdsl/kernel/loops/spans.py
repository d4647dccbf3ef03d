"""The range of an index that follows from positions alone, as a window's or a resizing's does.

A tile can then load just that range, and once for all the taps of its windows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import (
    axes_in,
    by_variable,
    divided,
    exact_quotient,
    is_known_to_host,
    larger,
    smaller,
    variables_in,
)
from opdsl.kernel.loops.nest import Access, Exactly, Position, Read, Reduction, Stage
from opdsl.numerics.dtypes import I32, I64

_FURTHEST = 17  # of the shifts at which reads share a copy, the first that is too far
_CLIPS = {"minimum": smaller, "maximum": larger}


@dataclass(frozen=True)
class Span:
    """From `low` to `high`. The host knows that those are fewer than `most` apart."""

    low: Size
    high: Size
    most: Size

    @staticmethod
    def at(place: Size) -> Span:
        return Span(place, place, ONE)

    @property
    def length(self) -> Size:
        return larger(self.high - self.low + 1, 0)

    def __add__(self, other: Span) -> Span:
        return Span(self.low + other.low, self.high + other.high, self.most + other.most - 1)

    def times(self, factor: Size) -> Span | None:
        if not is_known_to_host(factor):
            return None
        if factor.is_at_least(0):
            return Span(self.low * factor, self.high * factor, (self.most - 1) * factor + 1)
        if (-factor).is_at_least(0):
            return Span(self.high * factor, self.low * factor, (ONE - self.most) * factor + 1)
        return None

    def clipped(self, operation: str, other: Span) -> Span:
        choose = _CLIPS[operation]
        low, high = choose(self.low, other.low), choose(self.high, other.high)
        return Span(low, high, larger(self.most, other.most))


Along = Callable[[str], Span]  # the indices that an axis takes


def span_of(index: Node, along: Along = lambda axis: Span.at(Size.of(axis))) -> Span | None:
    match index.primitive, index.operands:
        case Constant((int() | Size() as value,)), _:
            return Span.at(Size.of(value))
        case Position(linear), _:
            strides, start = by_variable(linear)
            terms = [along(str(axis)).times(stride) for axis, stride in strides.items()]
            return sum(filter(None, terms), Span.at(start)) if all(terms) else None
        case Exactly() | Cast(), (x,) if index.dtype.is_integer and index.dtype.holds(x.dtype):
            return span_of(x, along)
        case Exactly() | Cast(saturate=True), (x,) if x.dtype.is_integer:
            return span_of(x, along) if index.dtype in (I32, I64) else None
        case Elementwise(operation), (a, b) if left := span_of(a, along):
            right = span_of(b, along)
            return right and _applied(operation, left, right)
    return None


def _applied(operation: str, a: Span, b: Span) -> Span | None:
    fixed = [x.low == x.high and not axes_in(x.low) for x in (a, b)]
    match operation:
        case "+":
            return a + b
        case "-":
            return a + Span(-b.high, -b.low, b.most)
        case "minimum" | "maximum":
            return a.clipped(operation, b)
        case "*" if any(fixed):
            return a.times(b.low) if fixed[1] else b.times(a.low)
        case "//" if fixed[1] and is_known_to_host(b.low) and b.low.is_at_least(0):
            step = larger(b.low, 1)  # a quotient by 0 is 0
            span = Span(a.low // step, a.high // step, ceil_div(a.most - 1, step) + 1)
            return span.times(smaller(b.low, 1))
    return None


def _peeled(index: Node) -> tuple[tuple[tuple[str, Span], ...], Node, int]:
    """An index as a core plus a number, within some clips. The innermost of those comes first."""
    match index.primitive, index.operands:
        case Elementwise("minimum" | "maximum" as clip), (x, Node(Constant()) as bound):
            clips, core, shift = _peeled(x)
            return (*clips, (clip, span_of(bound) or Span.at(ZERO))), core, shift
        case Cast(saturate=True), (x,) if x.dtype is I64 and index.dtype is I32:
            return _peeled(x)
        case Elementwise("+"), (x, number) if (span := span_of(number)) and span.low == span.high:
            return ((), index, 0) if span.low.constant is None else ((), x, span.low.constant)
    return (), index, 0


def shared_span(index: Node, others: Iterable[Node], along: Along) -> Span | None:
    """It also covers those of `others` that are its neighbours, so that all share one copy."""
    clips, core, own = _peeled(index)
    shifts = [own, *(x[2] for x in map(_peeled, others) if x[:2] == (clips, core))]
    if not (span := span_of(core, along)):
        return None
    span += Span(Size.of(min(shifts)), Size.of(max(shifts)), Size.of(max(shifts) - min(shifts) + 1))
    return functools.reduce(lambda x, clip: x.clipped(*clip), clips, span)


def _gaps(access: Access, stage: Stage) -> list[Size]:
    """From a read to each that walks its memory in the same way."""
    others = (x.access for x in stage.loads if x.access.memory == access.memory)
    return [gap for x in others if not variables_in(gap := x.address - access.address)]


def is_shifted(axis: str, stage: Stage) -> bool:
    """Whether two reads are a few indices apart along it."""
    reads = (x.access for x in stage.loads if x.access.stride(axis) != ZERO)
    steps = (exact_quotient(gap, x.stride(axis)) for x in reads for gap in _gaps(x, stage))
    return any(_is_near(x, axis, stage) and x != ZERO for x in steps if x)


def _is_near(shift: Size, axis: str, stage: Stage) -> bool:
    most = min(stage.extents[axis].constant or _FURTHEST, _FURTHEST)
    return shift.constant is not None and abs(shift.constant) < most


def _in_rows(gap: Size, stride: Size) -> tuple[Size, Size]:
    """As the nearest number of rows, and the elements beyond those."""
    half = (stride.constant or 0) // 2
    rows, rest = divided(gap + half, stride)
    return rows, rest - half


def shifts_of(
    access: Access, stage: Stage, row: str | None, column: str, facts: Facts
) -> dict[str, Span] | None:
    """How far its neighbours lie from it along a tile's axes, as in a stencil. None without any."""
    stride = access.stride(row) if row else ZERO
    steps = (_in_rows(gap, stride) for gap in _gaps(access, stage))
    near = [
        (a, b) for a, b in steps if _is_near(a, row or column, stage) and _is_near(b, column, stage)
    ]
    down, along = ([x.constant or 0 for x in each] for each in zip(*near, strict=True))
    if any(down) and any(along):  # the corners around them must lie in the same rows
        first = divided(by_variable(access.address)[1], stride)[1] + min(along)
        spare = stride - first - stage.extents[column] - max(along) + min(along)
        if not (facts.is_natural(first) and facts.is_natural(spare)):
            return None
    spans = {
        axis: Span(Size.of(min(x)), Size.of(max(x)), Size.of(max(x) - min(x) + 1))
        for axis, x in ((row, down), (column, along))
        if axis
    }
    return spans if any(down) or any(along) else None


@functools.lru_cache(maxsize=8)
def taps_of(stage: Stage) -> frozenset[str]:
    """The reduced axes that move an index a little, which an outer axis moves too."""
    reads = (x for x in stage.elements if isinstance(x.primitive, Read))
    moved = [stage.free[x] for read in reads for x in read.operands if span_of(x)]
    steps = (x.primitive for x in stage.elements)
    reduced = {axis for x in steps if isinstance(x, Reduction) for axis in x.axes}
    return frozenset().union(*(axes & reduced for axes in moved if axes - reduced))
