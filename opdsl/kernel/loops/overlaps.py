"""A scatter that adds windows up where they lie, as the gradient of a pooling does.

Its index is a view of the positions. So each place can fetch the few windows that cover it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.movement import Broadcast, Insert, Reshape, Slice, Transpose, Windows
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant, Iota
from opdsl.ir.sizes import ONE, Shape, Size, ceil_div
from opdsl.kernel.loops.tensors import (
    applied,
    compared,
    made,
    positions,
    reshaped,
    unshaped,
    where,
    with_axis,
)

Take = Callable[[Node, Node, int], Node]  # along an axis. An index outside it gives 0


def moves_of(index: Node, length: Shape, skips: bool) -> list[Node] | None:
    """From the last to the first, if they cut windows of the positions in a line of `length`."""
    moves = []
    while isinstance(index.primitive, Reshape | Transpose | Windows) or (
        skips and _is_framed(index)
    ):
        moves.append(index)
        index = index.operands[0]
    has_windows = any(isinstance(x.primitive, Windows) for x in moves)
    is_line = isinstance(index.primitive, Iota) and index.shape == length
    return moves if has_windows and is_line else None


def _is_framed(index: Node) -> bool:
    """By a negative number, which the scatter skips."""
    match index.primitive, index.operands:
        case Insert(), (_, Node(Broadcast(), (Node(Constant((int() as fill,))),))):
            return fill < 0
    return False


def overlapped(values: Node, moves: list[Node], take: Take) -> Node:
    """The sums of `values`, whose last axis has one for each index. Each move is undone in turn."""
    lines, taps = values.shape[:-1], 0
    left = sum(isinstance(x.primitive, Windows) for x in moves)
    values = reshaped(unshaped(values), (*lines, *moves[0].shape))
    for move in moves:
        lead, shape = len(lines) + taps, move.operands[0].shape
        match move.primitive:
            case Transpose(axes):
                back = (lead + axes.index(axis) for axis in range(len(axes)))
                values = made(Transpose((*range(lead), *back)), values)
            case Insert(corner):
                for axis, (start, count) in enumerate(zip(corner, shape, strict=True), lead):
                    values = made(Slice(axis, start, count, 1), values)
            case Windows(axis):
                values, taps = _covering(values, move, lead + axis, take), taps + 1
                others = (x for x in range(values.type.rank) if x != lead + axis + 1)
                values = made(Transpose((lead + axis + 1, *others)), values)
                if taps == left:  # one reduction takes the taps of all axes
                    values = made(Reduce("sum", (*range(taps),), values.dtype), values)
                    values, taps = reshaped(values, values.shape[taps:]), 0
            case _:
                values = reshaped(unshaped(values), (*values.shape[:lead], *shape))
    return values


def _covering(values: Node, move: Node, axis: int, take: Take) -> Node:
    """With the places instead of the windows on `axis`, and on the next the terms of each."""
    windows = cast(Windows, move.primitive)
    length, stride = move.operands[0].shape[windows.axis], windows.stride

    def among_ones(*sizes: Size) -> Shape:
        return (*[ONE] * axis, *sizes, *[ONE] * len(values.shape[axis + 2 :]))

    if windows.dilation != ONE or stride == ONE:  # each tap asks for the window that it may be of
        shape = among_ones(length, windows.size)
        reach = applied("*", positions(shape, axis + 1), windows.dilation)
        start = applied("-", positions(shape, axis), reach)
        if stride != ONE:
            is_start = compared(applied("%", start, stride), "==", 0)
            start = where(is_start, applied("//", start, stride), -1)
        return take(values, reshaped(start, shape), axis)
    # Fewer windows reach a place than there are taps.
    shape = among_ones(length, ONE, ceil_div(windows.size, stride))
    place = positions(shape, axis)
    window = applied("-", applied("//", place, stride), positions(shape, axis + 2))
    tap = applied("-", place, applied("*", window, stride))
    terms = take(with_axis(values, axis + 2), reshaped(window, shape), axis)
    terms = take(terms, reshaped(tap, shape), axis + 1)
    return reshaped(terms, (*terms.shape[: axis + 1], *terms.shape[axis + 2 :]))
