"""Where a block of a tensor lies in global memory.

The steps of a storage up to its last padding or change of dtype make the *frame*: the logical
tensor with everything around it. The steps after that only regroup axes, so that memory is a
row-major array of *digits*, and a block of the frame is a box in that array.
"""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.movement import Broadcast, Reshape, Transpose
from opdsl.ir.program import Storage
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, ceil_div


@dataclass(frozen=True)
class Digit:
    """An axis of memory. One step along it is `block` steps along the frame's `axis`."""

    extent: Size
    axis: int | None  # None for the copies that a broadcast makes
    block: Size = ONE
    leads: bool = True  # only the highest digit of an axis is cut into tiles


@dataclass(frozen=True)
class Addressing:
    framing: tuple[Node, ...]  # the steps from the logical tensor to the frame
    frame: Node
    digits: tuple[Digit, ...]


def addressing(storage: Storage) -> Addressing:
    """With the earliest frame that works. At worst that is the stored tensor itself."""
    chain = (storage.logical, *storage.steps)
    for at, frame in enumerate(chain):
        digits = _digits(frame.shape, chain[at + 1 :])
        if digits is not None and (digits := _in_bytes(digits, storage.stored)):
            break
    return Addressing(storage.steps[:at], frame, tuple(digits or ()))


def _in_bytes(digits: list[Digit], stored: Node) -> list[Digit] | None:
    """Elements below a byte are addressed by the byte, and every stored row starts a new one."""
    *outer, last = digits or [Digit(ONE, None)]
    per_byte, row = max(1, 8 // stored.dtype.bits), stored.shape[-1] if stored.shape else ONE
    if per_byte > 1 and row == ONE:
        return [*digits, Digit(ONE, None)]
    if last.extent != row and (last.extent % per_byte, row % per_byte) != (ZERO, ZERO):
        return None
    return [
        *outer,
        replace(last, extent=ceil_div(last.extent, per_byte), block=last.block * per_byte),
    ]


def _digits(frame: Shape, steps: Sequence[Node]) -> list[Digit] | None:
    groups = [[Digit(size, axis)] if size != ONE else [] for axis, size in enumerate(frame)]
    for step in steps:
        match step.primitive:
            case Transpose(axes):
                groups = [groups[axis] for axis in axes]
            case Broadcast(shape):
                groups = [[]] * (len(shape) - len(groups)) + groups
                groups = [
                    group if group or size == ONE else [Digit(size, None)]
                    for group, size in zip(groups, shape, strict=True)
                ]
            case Reshape(shape) if (regrouped := _regrouped(groups, shape)) is not None:
                groups = regrouped
            case _:
                return None
    return _merged([digit for group in groups for digit in group])


def _regrouped(groups: list[list[Digit]], shape: Shape) -> list[list[Digit]] | None:
    pending = deque(digit for group in groups for digit in group)
    regrouped: list[list[Digit]] = []
    for at, missing in enumerate(shape):
        regrouped.append([])
        while missing != ONE:
            if not pending:
                return None
            digit = pending.popleft()
            if missing % digit.extent != ZERO:
                if (rest := _rest(digit.extent, missing, shape[at + 1 :])) is None:
                    return None
                pending.appendleft(replace(digit, extent=rest, leads=False))
                digit = replace(digit, extent=missing, block=digit.block * rest)
            regrouped[-1].append(digit)
            missing //= digit.extent
    return None if pending else regrouped


def _rest(extent: Size, part: Size, following: Shape) -> Size | None:
    """`extent / part`. In `[K // 2, 2]` nothing is rounded away, since a reshape keeps the size."""
    if extent % part == ZERO:
        return extent // part
    products = itertools.accumulate(following, operator.mul)
    return next((rest for rest in products if extent // rest == part), None)


def _merged(digits: list[Digit]) -> list[Digit]:
    """Neighbours that still count one axis in order are one digit."""
    merged = digits[:1]
    for digit in digits[1:]:
        outer = merged[-1]
        if outer.axis == digit.axis and outer.block == digit.block * digit.extent:
            merged[-1] = replace(outer, extent=outer.extent * digit.extent, block=digit.block)
        else:
            merged.append(digit)
    return merged
