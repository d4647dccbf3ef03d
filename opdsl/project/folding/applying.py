"""The form and the dims that the host's `Fold` finds for a case."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings
from opdsl.ir.outlines import flattened
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.program import Case
from opdsl.project.folding.axis_sets import AxisSetRule
from opdsl.project.folding.foldings import Folding
from opdsl.project.folding.rules import Merge, Rule
from opdsl.project.folding.views import ViewRule, chain_of

_Folded: TypeAlias = tuple[int, dict[str, int]]
_Column: TypeAlias = tuple[int, ...]  # a size for each list
_Line: TypeAlias = tuple[int, int]  # a size and a stride


def folded(folding: Folding, case: Case) -> Iterator[tuple[int, Bindings]]:
    """For each member of the lists, or just once."""
    settings: Mapping[str, Any] = case.settings
    count = len(settings[folding.members[0]]) if folding.members else 1
    for at in range(count):
        own = {name: x for name, x in settings.items() if name not in folding.members}
        own |= {f"{name}_0": settings[name][at] for name in folding.members}
        if isinstance(rule := folding.rule, ViewRule):
            form, slots = _of_view(rule, case)
        elif isinstance(rule, AxisSetRule):
            form, slots = _of_axis_set(rule, own[rule.sizes], own[rule.axes])
        else:
            form, slots = _of_segments(rule, own)
        flat, program = flattened(own) | slots, folding.forms[form]
        yield (
            form,
            Bindings({x: flat[x] for x in program.dims}, {x: flat[x] for x in program.attrs}),
        )


def _of_segments(rule: Rule, settings: Mapping[str, Any]) -> _Folded:
    point = rule.point((len(settings[x]) for x in rule.lists), settings.get(rule.axis or "", 0))
    assert point is not None
    dims, merged = dict[str, int](), dict[str, list[_Column]]()
    for segment in rule.segments:
        start, stop, rank = (x.evaluate(point) for x in (segment.start, segment.stop, segment.rank))
        lined_up = ((1,) * (rank - len(settings[x])) + tuple(settings[x]) for x in segment.lists)
        columns = _merged([*zip(*lined_up, strict=True)][start:stop], segment.merge)
        merged[segment.name] = columns
        for back, slot in enumerate(reversed(segment.slots)):
            sizes = columns[-1 - back] if back < len(columns) else (1,) * len(slot)
            dims |= zip(slot, sizes, strict=True)
    fitting = (
        at
        for at, form in enumerate(rule.forms)
        if all(_fit(merged[name], slots) for name, slots in rule.demands(form).items())
    )
    return next(fitting), dims


def _stretched(column: _Column) -> int:
    return next((size for size in column if size != 1), 1)


def _merged(columns: Sequence[_Column], merge: Merge) -> list[_Column]:
    def may_merge(high: _Column, low: _Column) -> bool:
        alike = {(_stretched(high), _stretched(low))}
        alike |= {(1, 1)} if merge is Merge.IF_STRETCHED_ALIKE else set()
        is_alike = alike.issuperset(zip(high, low, strict=True))
        return merge is Merge.ALWAYS or (is_alike and merge is not Merge.NEVER)

    fewer: list[_Column] = []
    for column in columns:
        if fewer and may_merge(fewer[-1], column):
            fewer[-1] = tuple(a * b for a, b in zip(fewer[-1], column, strict=True))
        elif _stretched(column) != 1:
            fewer.append(column)
    return fewer


def _fit(columns: Sequence[_Column], slots: str) -> bool:
    pairs = zip(reversed(columns), reversed(slots), strict=False)
    return len(columns) <= len(slots) and all(slot == "*" or len({*x}) == 1 for x, slot in pairs)


def _of_axis_set(rule: AxisSetRule, shape: Sequence[int], axes: Sequence[int]) -> _Folded:
    turns, turn, reduced = [1] * len(rule.turns), 0, {x % max(len(shape), 1) for x in axes}
    for axis in reversed(range(len(shape))):
        turn += shape[axis] != 1 and (axis in reduced) != (turn % 2 == 1)
        turns[turn] *= shape[axis]
    fitting = (at for at, (a, b) in enumerate(rule.spans) if {*turns[:a], *turns[b:]} <= {1})
    return next(fitting), dict(zip(rule.turns, turns, strict=True))


def _of_view(rule: ViewRule, case: Case) -> _Folded:
    elements, start, walk = _view(case)
    walk = [(1, 0)] * (2 - len(walk)) + walk
    side, stride = len(rule.lines) // 2 - 1, walk[-1][1]
    form, rows = 0 if stride == 1 else 2 if stride < 0 else 1, len(walk) - 2
    if along := [at for at, line in enumerate(walk[:-1]) if form and line[1] == 1]:
        form, rows = 3, along[0]
    lines = [(1, 0)] * (side - rows) + walk[: rows + 1]
    lines += [(1, 0)] * (len(rule.lines) - side - len(walk) + rows) + walk[rows + 1 :]
    dims = {rule.count: elements, rule.start: start}
    for names, (size, stride) in zip(rule.lines, lines, strict=True):
        dims |= zip(names, (size, max(stride, 0), max(-stride, 0)), strict=True)
    return form, dims


def _view(case: Case) -> tuple[int, int, list[_Line]]:
    """The input's elements, the result's first among them, and its lines, as few as can be."""
    bindings, (*moves, source) = case.bindings, chain_of(case.program)[1]
    elements = math.prod(bindings.sizes(source.shape))
    if not math.prod(bindings.sizes(moves[0].shape if moves else source.shape)):
        return elements, 0, [(0, 1)]
    start, walk = 0, [(elements, 1)]
    for node in reversed(moves):
        if isinstance(step := node.primitive, movement.Reshape):
            continue
        strides = _strides(walk, bindings.sizes(node.operands[0].shape))
        shape = bindings.sizes(node.shape)
        match step:
            case movement.Transpose(axes):
                strides = [strides[axis] for axis in axes]
            case movement.Slice(axis, first, _, by):
                start += strides[axis] * first.evaluate(bindings.dims)
                strides[axis] *= by
            case Gather(axis=axis):
                (index,) = interpret([node.operands[1]], bindings)
                start += strides[axis] * (
                    index.item() % bindings.sizes(node.operands[0].shape)[axis]
                )
            case _:
                strides = [0] * (len(shape) - len(strides)) + strides
        walk = []
        for size, stride in zip(shape, strides, strict=True):
            if walk and walk[-1][1] == size * stride:
                walk[-1] = walk[-1][0] * size, stride
            elif size != 1:
                walk.append((size, stride))
    return elements, start, [line for line in walk if line[0] != 1]


def _strides(walk: Sequence[_Line], shape: Sequence[int]) -> list[int]:
    rest, strides = list(walk), list[int]()
    for size in reversed(shape):
        strides.insert(0, rest[-1][1] if size != 1 else 0)
        if size != 1:
            count, stride = rest.pop()
            rest += [(count // size, stride * size)] * (count > size)
    return strides
