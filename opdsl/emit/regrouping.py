"""A reshape as a regrouping of digits, the factors that an axis counts through."""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product


class HasExtent(Protocol):
    @property
    def extent(self) -> Size: ...


Digit = TypeVar("Digit", bound=HasExtent)


def regroup(
    digits: Sequence[Digit],
    shape: Shape,
    split: Callable[[Digit, Size, Size], tuple[Digit, Digit] | None],
) -> list[list[Digit]] | None:
    """The digits of each axis of `shape`, or None if an axis may end in the middle of a digit.

    `split` makes one digit into two of the given extents, if it can. A reshape keeps the number of
    elements, and that proves some of what the sizes alone do not: a division in `[K // 2, 2]`
    leaves nothing over, and the last axis takes whatever digits remain.
    """
    if ZERO in shape or any(digit.extent == ZERO for digit in digits):
        return None
    pending = deque(digits)
    groups: list[list[Digit]] = [[] for _ in shape]
    axes = [axis for axis, size in enumerate(shape) if size != ONE]
    while pending and axes and pending[-1].extent == shape[axes[-1]]:
        groups[axes.pop()].append(pending.pop())

    rounded: set[str] = set()  # which sides a division was taken on; both could cancel out
    for at, axis in enumerate(axes):
        missing, later = shape[axis], [shape[each] for each in axes[at + 1 :]]
        if not later and not rounded:
            groups[axis] += pending
            return groups
        while missing != ONE:
            if not pending:
                return None
            digit = pending.popleft()
            rest = None
            if missing % digit.extent == ZERO:
                pass
            elif digit.extent % missing == ZERO:
                rest = digit.extent // missing
            elif not pending and not rounded:
                rest = product(later)
            elif rest := _divisor(digit.extent, missing, later):
                rounded.add("digits")
            elif pending and _leaves_a_factor(missing // digit.extent, pending[0].extent):
                rounded.add("axes")
            else:
                return None
            if rest:
                if (parts := split(digit, missing, rest)) is None:
                    return None
                digit = parts[0]
                pending.appendleft(parts[1])
            groups[axis].append(digit)
            missing //= digit.extent
    return None if pending or len(rounded) > 1 else groups


def _divisor(extent: Size, quotient: Size, later: Sequence[Size]) -> Size | None:
    if later and _leaves_a_factor(extent // quotient, later[0]):
        return extent // quotient
    products = itertools.accumulate(later, operator.mul)
    return next((divisor for divisor in products if extent // divisor == quotient), None)


def _leaves_a_factor(quotient: Size, next_extent: Size) -> bool:
    return quotient != ZERO and next_extent % quotient == ZERO
