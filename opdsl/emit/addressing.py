"""Where a block of a tensor lies in global memory.

The steps of a storage up to its last padding or change of dtype make the *frame*: the logical
tensor with everything around it. The steps after that only regroup axes, so that memory is a
row-major array of *digits*, and a block of the frame is a box in that array.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.emit.regrouping import regroup
from opdsl.ir.composites import expand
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
    fractal: int = 1  # the steps that belong together, where a lower digit was merged into it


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


def fill_of(insert: Node) -> Node:
    """What a framing `insert` puts around its tensor, before that is broadcast."""
    (fill,) = expand(insert.operands[1:])
    while isinstance(fill.primitive, Broadcast):
        (fill,) = fill.operands
    return fill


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
            case Reshape(shape):
                regrouped = regroup([digit for group in groups for digit in group], shape, _split)
                if regrouped is None:
                    return None
                groups = regrouped
            case _:
                return None
    return _merged([digit for group in groups for digit in group])


def _split(digit: Digit, high: Size, low: Size) -> tuple[Digit, Digit]:
    return (
        replace(digit, extent=high, block=digit.block * low),
        replace(digit, extent=low, leads=False),
    )


def _merged(digits: list[Digit]) -> list[Digit]:
    """Neighbours that still count one axis in order are one digit."""
    merged = digits[:1]
    for digit in digits[1:]:
        outer = merged[-1]
        if outer.axis == digit.axis and outer.block == digit.block * digit.extent:
            extent, fractal = outer.extent * digit.extent, math.gcd(digit.extent.constant or 1, 16)
            merged[-1] = replace(outer, extent=extent, block=digit.block, fractal=fractal)
        else:
            merged.append(digit)
    return merged
