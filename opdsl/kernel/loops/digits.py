"""Sees through the views that repeat a tensor's elements, such as windows.

An index into each axis of such a view is a number of several digits, and each digit steps along one
axis of the tensor, or along none.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.primitives.movement import Broadcast, Reshape, Slice, Transpose, Windows
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import exact_quotient, row_major


@dataclass(frozen=True)
class Digit:
    extent: Size
    axis: int | None
    step: Size = ONE
    role: Literal["plain", "window", "tap"] = "plain"


Digits: TypeAlias = tuple[tuple[Digit, ...], ...]  # of each axis, the highest first


def digits_of(view: Node, kind: type[Primitive], facts: Facts) -> tuple[Node, Digits] | None:
    """The tensor below the view's steps of this kind. A slice may have cut an axis short."""
    chain = [view]
    while isinstance(chain[-1].primitive, (Reshape, Transpose, Slice, kind)):
        chain.append(chain[-1].operands[0])
    depth = max((at for at, x in enumerate(chain) if isinstance(x.primitive, kind)), default=None)
    if depth is None or depth + 1 == len(chain):
        return None
    base = chain[depth + 1]
    axes: Digits | None = tuple(
        _digit(Digit(n, at)) for at, n in enumerate(facts.shape(base.shape))
    )
    for node in reversed(chain[: depth + 1]):
        if axes is None:
            break
        axes = _after(node, axes, facts)
    return None if axes is None else (base, axes)


def is_whole(axes: Digits, shape: Shape, facts: Facts) -> bool:
    extents = (product(digit.extent for digit in digits) for digits in axes)
    return all(map(facts.are_equal, extents, shape))


def values_of(digits: Sequence[Digit], index: Size) -> list[Size]:
    units = row_major([digit.extent for digit in digits])
    return [
        index // unit % digit.extent if at else index // unit
        for at, (digit, unit) in enumerate(zip(digits, units, strict=True))
    ]


def _digit(digit: Digit) -> tuple[Digit, ...]:
    return () if digit.extent == ONE else (digit,)


def _after(node: Node, axes: Digits, facts: Facts) -> Digits | None:
    shape, before = facts.shape(node.shape), node.operands[0].shape
    match node.primitive:
        case Transpose(order):
            return tuple(axes[at] for at in order)
        case Slice(_, start, _, 1) if start == ZERO:
            return axes
        case Broadcast():
            axes = ((),) * (len(shape) - len(axes)) + axes
            return tuple(x or _digit(Digit(n, None)) for x, n in zip(axes, shape, strict=True))
        case Windows(at, _, stride, dilation) if len(axes[at]) < 2:
            (own,) = axes[at] or (Digit(ONE, None),)
            places = Digit(shape[at], own.axis, own.step * stride, "window")
            taps = Digit(shape[at + 1], own.axis, own.step * dilation, "tap")
            return (*axes[:at], _digit(places), _digit(taps), *axes[at + 1 :])
        case Reshape() if is_whole(axes, before, facts):
            return _regrouped([digit for digits in axes for digit in digits], shape)
    return None


def _regrouped(digits: list[Digit], shape: Shape) -> Digits | None:
    """Whole digits are dealt out from both ends. The last may be split, since the sizes agree."""
    room = list(shape)
    high, low = ([list[Digit]() for _ in shape] for _ in range(2))
    for end, order, taken in ((0, range(len(room)), high), (-1, range(len(room))[::-1], low)):
        for at in order:
            while digits and (rest := exact_quotient(room[at], digits[end].extent)) is not None:
                taken[at].append(digits.pop(end))
                room[at] = rest
            if room[at] != ONE:
                break
    if len(digits) != any(size != ONE for size in room):
        return None
    middle = (
        _digit(replace(digits[0], extent=size, step=digits[0].step * unit)) if digits else ()
        for size, unit in zip(room, row_major(room), strict=True)
    )
    return tuple((*x, *y, *z[::-1]) for x, y, z in zip(high, middle, low, strict=True))
