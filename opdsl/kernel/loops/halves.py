"""Stages for the shapes at which a row has equal halves, where the spec also allows an odd length.

Halves of different lengths are walked apart, and so each loads what it needs of the other. Equal
ones share a loop and its loads. Both kinds of stage are there, and the dims leave one without jobs.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops import fusion
from opdsl.kernel.loops.indices import substituted
from opdsl.kernel.loops.nest import (
    Axes,
    Position,
    Read,
    Reduction,
    Stage,
    Step,
    Store,
    takes_a_loop,
)
from opdsl.kernel.loops.tracing import Tracer


def with_equal_halves(steps: Sequence[Step], tracer: Tracer) -> list[Step]:
    done: list[Step] = []
    for length, run in itertools.groupby(steps, _halved_length):
        own = list(run)
        stages = [each for each in own if isinstance(each, Stage)]
        done += (length and _either(stages, length, tracer)) or own
    return done


def _halved_length(step: Step) -> Size | None:
    """The dim of which a plain stage stores a half."""
    if not isinstance(step, Stage) or any(store.operation for store in step.stores):
        return None
    loops = (x.primitive for x in step.elements if takes_a_loop(x))
    if any(x.symbols for x in step.loads) or not all(isinstance(x, Reduction) for x in loops):
        return None
    extents = [step.extents[axis] for store in step.stores for axis in store.axes]
    lengths = (Size.of(name) for extent in extents for name in sorted(extent.dims))
    return next((x for x in lengths if not {x // 2, x - x // 2}.isdisjoint(extents)), None)


def _either(stages: Sequence[Stage], length: Size, tracer: Tracer) -> list[Step] | None:
    """None unless equal halves would save loads. Only the jobs' slowest axis is left empty."""
    extents, lengths = tracer.domains.extents, (length // 2, length - length // 2)
    own = [[x for x in store.axes if extents[x] in lengths] for y in stages for store in y.stores]
    parts, slowest = {x for axes in own for x in axes}, {x.outer[:1] for x in stages}
    has_both = {extents[x] for x in parts} == {*lengths} and max(map(len, own)) == 1
    rows = min(slowest)[0] if len(slowest) == 1 and stages[0].outer else None
    if not (has_both and rows) or length.dims & extents[rows].dims:
        return None

    def only_if(name: str, holds: Size) -> dict[str, str]:
        count = tracer.facts.named(name, extents[rows] * holds, extents[rows])
        return {rows: tracer.domains.axis(count, ())}

    halves = _Halves(tracer, length)
    names = dict.fromkeys(parts, halves.axis) | only_if("evenRows", ONE - length % 2)
    even = fusion.fused([halves.stage(each, names) for each in stages], tracer.free)
    if _count_of_loads(even) >= _count_of_loads(stages):
        return None
    odd = only_if("oddRows", length % 2)
    return [*even, *(_Renamer(tracer).stage(each, odd) for each in stages)]


def _count_of_loads(steps: Sequence[Step]) -> int:
    return sum(len(each.loads) for each in steps if isinstance(each, Stage))


class _Renamer:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._done: dict[tuple[Node, frozenset[tuple[str, Size]]], Node] = {}

    def stage(self, stage: Stage, names: Mapping[str, str]) -> Stage:
        values = {old: Size.of(new) for old, new in names.items()}

        def renamed(axes: Axes) -> Axes:
            return tuple(names.get(axis, axis) for axis in axes)

        def store(own: Store) -> Store:
            access = replace(own.access, address=self._index(own.access.address, values))
            return Store(access, renamed(own.axes), tuple(self._at(x, values) for x in own.values))

        return Stage(tuple(map(store, stage.stores)), renamed(stage.outer), stage.extents)

    def _index(self, index: Size, values: Mapping[str, Size]) -> Size:
        return substituted(index, values)

    def _at(self, node: Node, values: Mapping[str, Size]) -> Node:
        """The element with other values for some of its axes."""
        tracer = self._tracer
        values = {axis: x for axis, x in values.items() if axis in tracer.free[node]}
        if (key := (node, frozenset(values.items()))) not in self._done:
            new = self._done[key] = self._made(node, values)
            new.name = new.name or node.name
            if node in tracer.origins:
                tracer.origins.setdefault(new, tracer.origins[node])
        return self._done[key]

    def _made(self, node: Node, values: Mapping[str, Size]) -> Node:
        step: Primitive = node.primitive
        if isinstance(step, Read):
            access = replace(step.access, address=self._index(step.access.address, values))
            step = replace(step, access=access)
        elif isinstance(step, Position):
            step = Position(self._index(step.index, values))
        return self._tracer.add(step, node.dtype, *(self._at(x, values) for x in node.operands))


class _Halves(_Renamer):
    """It takes `length` to be even, and reduces a whole row along the `axis` of one half."""

    def __init__(self, tracer: Tracer, length: Size) -> None:
        super().__init__(tracer)
        self._length, self._half = length, tracer.facts.named("halfRow", length // 2, length)
        self.axis = tracer.domains.axis(self._half, ())

    def _index(self, index: Size, values: Mapping[str, Size]) -> Size:
        return substituted(index, {**values, str(self._length): self._half * 2})

    def _made(self, node: Node, values: Mapping[str, Size]) -> Node:
        tracer, first = self._tracer, Size.of(self.axis)
        match node.primitive, node.operands:
            case Reduction(operation, (axis,)), (term,) if self._is_of_row(axis, values):
                sides = (self._at(term, {**values, axis: x}) for x in (first, first + self._half))
                terms = tracer.add(Elementwise(operation), node.dtype, *sides)
                return tracer.add(Reduction(operation, (self.axis,)), node.dtype, terms)
        return super()._made(node, values)

    def _is_of_row(self, axis: str, values: Mapping[str, Size]) -> bool:
        is_taken = any(self.axis in value.dims for value in values.values())
        return self._tracer.domains.extents[axis] == self._length and not is_taken
