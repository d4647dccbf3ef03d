"""Loops whose elements go their own ways, but take or collect a row in each turn.

Such a loop is a scan that keeps its order, along an axis of turns. So its state stays in a tile.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.bodies import Parameter
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.movement import Broadcast, Reshape, Slice, Transpose
from opdsl.ir.primitives.sources import Attribute, Constant, Iota
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.nest import element
from opdsl.kernel.loops.tensors import Recurred, made, reshaped


def with_recurrences(roots: Sequence[Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    results: dict[Node, list[Node] | None] = {}
    for node in walk(roots):
        new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        match node.primitive:
            case Loop() as loop:
                results[node] = _as_scan(loop, new[node].operands)
            case Result(index) if own := results.get(node.operands[0]):
                new[node] = replace(own[index], name=node.name)
    return [new[root] for root in roots]


def _as_scan(loop: Loop, operands: Sequence[Node]) -> list[Node] | None:
    body, carried, count = loop.body, loop.carried, tensors.size_in(operands[0])
    (turn, *states), firsts = body.parameters[: 1 + carried], operands[1 : 1 + carried]
    if body.condition or count is None or count == ZERO or not states:
        return None
    fixed = zip(body.parameters[1 + carried :], operands[1 + carried :], strict=True)
    results = expand(body.results, dict(fixed))
    shape, steps = states[0].shape, _steps_after(states, results)
    is_alike = all(x.shape == shape and x.dtype.bits >= 8 for x in (*states, *steps, *results))
    if not (is_alike and all(x.primitive.is_pointwise for x in steps)):
        return None
    sources = dict.fromkeys([*(y for x in steps for y in x.operands), *results])
    given = [x for x in sources if x not in (*states, *steps)]
    if (rows := _in_all_turns(given, turn, count)) is None:
        return None

    # The scan has a value for each result, and one for each tensor that the steps take in.
    slots = [*dict.fromkeys([*results, *(x for x in given if not _is_setting(x))])]
    later = {x: element(Parameter(len(slots) + at), x.dtype) for at, x in enumerate(slots)}
    inner = {x: later.get(x, x) for x in given}
    # The first turn's results start the scan. What they hold for other turns is never read.
    first = {x: _aligned(rows[x], len(shape)) for x in given}
    for state, start, result in zip(states, firsts, results, strict=False):
        inner[state], first[state] = element(Parameter(slots.index(result)), state.dtype), start
    for node in steps:
        inner[node] = element(node.primitive, node.dtype, *(inner[x] for x in node.operands))
        first[node] = made(node.primitive, *(first[x] for x in node.operands))
    step, values = tuple(inner[x] for x in slots), [first[x] for x in slots]
    values = [made(Broadcast((count, *shape)), x) for x in values]
    scans = [made(Recurred(step, slots.index(x)), *values) for x in results]
    has_turns = tensors.compared(tensors.constant(count, turn.dtype), ">", 0)
    lasts = (reshaped(tensors.at_place(x, 0, count - 1), shape) for x in scans)
    finals = [tensors.where(has_turns, x, start) for start, x in zip(firsts, lasts, strict=False)]
    return [*finals, *scans[carried:]]


def _steps_after(sources: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    found = dict.fromkeys(sources)
    for node in walk(roots):
        if not found.keys().isdisjoint(node.operands):
            found[node] = None
    return [*found][len(sources) :]


def _is_setting(node: Node) -> bool:
    return isinstance(node.primitive, Constant | Attribute) and not node.shape


def _aligned(rows: Node, rank: int) -> Node:
    """So that each of its rows broadcasts against a tensor of `rank`."""
    return reshaped(rows, [rows.shape[0], *[ONE] * (rank + 1 - rows.type.rank), *rows.shape[1:]])


def _in_all_turns(roots: Sequence[Node], turn: Node, count: Size) -> dict[Node, Node] | None:
    """Each with a first axis for the turns, which has one place if all turns are alike."""
    rows = {turn: made(Iota(count))}

    def of(node: Node) -> Node:
        return rows.get(node) or tensors.with_axis(node, 0)

    for node in _steps_after([turn], roots):
        x, step, rank = of(node.operands[0]), node.primitive, node.type.rank
        match step:
            case Reshape():
                rows[node] = reshaped(x, [count, *node.shape])
            case Broadcast():
                rows[node] = made(Broadcast((count, *node.shape)), _aligned(x, rank))
            case Transpose(axes):
                rows[node] = made(Transpose((0, *(axis + 1 for axis in axes))), x)
            case Slice(axis):
                rows[node] = made(replace(step, axis=axis + 1), x)
            case Gather(axis) if _takes_each_in_turn(node, turn, count) and x.shape[0] == ONE:
                swapped = (axis + 1, *range(1, axis + 1), 0, *range(axis + 2, rank + 1))
                rows[node] = made(Transpose(swapped), x)
            case Gather(axis):
                rows[node] = made(replace(step, axis=axis + 1), x, of(node.operands[1]))
            case _ if step.is_pointwise:
                rows[node] = made(step, *(_aligned(of(y), rank) for y in node.operands))
            case _:
                return None
    return {root: of(root) for root in roots}


def _takes_each_in_turn(gather: Node, turn: Node, count: Size) -> bool:
    table, index = gather.operands
    assert isinstance(gather.primitive, Gather)
    return tensors.sliced_from(index) is turn and table.shape[gather.primitive.axis] == count
