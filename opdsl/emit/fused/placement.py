"""Where a layout puts a tensor's elements, for the layouts that a start and strides describe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opdsl.emit.addressing import fill_of
from opdsl.emit.fused.scalars import is_literal
from opdsl.emit.fused.size_facts import SizeFacts
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.primitives.movement import Broadcast, Insert, Pad, Reshape, Transpose
from opdsl.ir.program import Port, Role
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.kernel import Unsupported
from opdsl.kernel.target.chips import BLOCK_BYTES


@dataclass(frozen=True)
class Margin:
    """A box of an output's file that holds no value, and what fills it."""

    tensor: str
    bits: int
    word: int  # the fill, repeated to 32 bits
    start: Size
    levels: tuple[tuple[Size, Size], ...]  # the count and stride of its planes, then of its runs
    length: Size

    @property
    def figures(self) -> list[Size]:
        return [self.start, *(size for level in self.levels for size in level), self.length]


@dataclass(frozen=True)
class Placement:
    start: Size
    strides: Shape
    copies: int
    margins: tuple[Margin, ...]


def row_major(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def place(port: Port, facts: SizeFacts) -> Placement:
    """Follows the layout back from the file."""
    storage = port.storage
    start, strides, copies = ZERO, row_major(facts.shape(storage.stored.shape)), 1
    margins: list[Margin] = []
    for step in reversed(storage.steps):
        inner, outer = facts.shape(step.operands[0].shape), facts.shape(step.shape)
        match step.primitive:
            case Pad() | Insert():
                at = (
                    step.primitive.at
                    if isinstance(step.primitive, Insert)
                    else (ZERO,) * len(inner)
                )
                if port.role is Role.OUTPUT:
                    frame = Placement(start, strides, copies, ())
                    margins += _margins(port, step, frame, outer, inner, at)
                start = sum((a * stride for a, stride in zip(at, strides, strict=True)), start)
            case Transpose(axes):
                strides = tuple(strides[axes.index(axis)] for axis in range(len(axes)))
            case Reshape() if strides == row_major(outer):
                strides = row_major(inner)
            case Broadcast() if _is_lanes(step) and strides[-1] == ONE:
                copies = outer[-1].constant or 1
            case _:
                raise _refusal(port)
    return Placement(start, strides, copies, tuple(margins))


def _refusal(port: Port) -> Unsupported:
    return Unsupported(f"fused code cannot address `{port.name}` as {port.storage.description}")


def _is_lanes(step: Node) -> bool:
    copies = step.shape[-1].constant
    fits_a_block = copies is not None and copies * step.dtype.bits <= BLOCK_BYTES * 8
    return fits_a_block and step.operands[0].shape == (*step.shape[:-1], ONE)


def _margins(
    port: Port, step: Node, frame: Placement, outer: Shape, inner: Shape, at: Shape
) -> list[Margin]:
    """For each axis, what lies before and after the values, within those of the earlier axes."""
    margins, start = [], frame.start
    for axis, stride in enumerate(frame.strides):
        end = at[axis] + inner[axis]
        for first, count in ((ZERO, at[axis]), (end, outer[axis] - end)):
            if count != ZERO:
                counts = (*inner[:axis], count, *outer[axis + 1 :], Size.of(frame.copies))
                *levels, (length, _) = _levels(counts, (*frame.strides, ONE))
                if len(levels) > 2 or step.dtype.bits < 8:
                    raise _refusal(port)
                levels = [(ONE, ZERO)] * (2 - len(levels)) + levels
                bits, word = step.dtype.bits, _fill_word(port, step)
                margins.append(
                    Margin(port.name, bits, word, start + first * stride, tuple(levels), length)
                )
        start += at[axis] * stride
    return margins


def _levels(counts: Sequence[Size], strides: Sequence[Size]) -> list[tuple[Size, Size]]:
    """A box with as few loops as walk it. The last is a run of neighbours."""
    levels = [(ONE, ONE)]
    for count, stride in reversed(list(zip(counts, strides, strict=True))):
        inner_count, inner_stride = levels[0]
        if stride == inner_count * inner_stride:
            levels[0] = (count * inner_count, inner_stride)
        elif count != ONE:
            levels.insert(0, (count, stride))
    return levels


def _fill_word(port: Port, step: Node) -> int:
    if isinstance(step.primitive, Pad):
        return 0
    fill = fill_of(step)
    if not fill.shape and is_literal(fill):
        data = fill.dtype.to_bytes(interpret([fill], Bindings({}))[0].reshape(1))
        low, high = np.resize(data, 8).view("<u4")
        if low == high:
            return int(low)
    raise Unsupported(f"fused code cannot fill the surround of `{port.name}` with that value")
