"""Scatters and gathers of single elements along an axis that is not the last in memory.

A tile can hold little of such an axis, and any of its elements may be wanted. So stages before and
after turn the tensors, to put each line in one run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.folding import folded
from opdsl.kernel.loops.indices import axes_in, dot, rounded_up, substituted
from opdsl.kernel.loops.nest import (
    Access,
    Axes,
    Memory,
    Read,
    Scattered,
    Stage,
    Step,
    Store,
    takes_a_loop,
)
from opdsl.kernel.loops.spans import span_of
from opdsl.kernel.loops.tracing import Tracer

_ALIGNED = 32  # elements, which are whole blocks


@dataclass(frozen=True, eq=False)
class Lined:
    """The host chooses between these steps and the one stage that they stand for."""

    steps: tuple[Stage, ...]
    direct: Stage
    axis: str  # of its results


def lined(step: Step, tracer: Tracer, fresh_name: Callable[[str], str]) -> Lined | None:
    if not (isinstance(step, Stage) and (found := _indexing(step))):
        return None
    place, along = found
    lines = tuple(x for x in step.outer if x not in along)
    across = {x for x in lines if step.stores[0].access.stride(x) == ONE}
    are_plain = all(
        len(x.values) == 1 and x.axes == step.outer and not x.operation for x in step.stores
    )
    are_bytes = all(memory.dtype.bits >= 8 for memory in (*step.reads, *step.writes))
    is_across = across & step.free[place] and along[-1] in step.free[place]
    if not (is_across and are_plain and are_bytes):
        return None
    return _Liner(step, tracer, fresh_name, lines).lined(place, along, across)


def _indexing(stage: Stage) -> tuple[Node, Axes] | None:
    """Its one index of data. With it, the axis of the results, and then any other of the index."""
    gathers = [x for x in stage.elements if isinstance(x.primitive, Read) and x.operands]
    match [*filter(takes_a_loop, stage.elements)], gathers:
        case [Node(Scattered(_, axis, (source,)), (_, place, _))], _:
            return place, (axis, source)
        case [], [Node(Read(access, unsure=()), (place,))] if not span_of(place):
            own = tuple(x for x in stage.outer if x not in axes_in(access.address))
            return (place, own) if len(own) == 1 and not access.strip else None
    return None


class _Liner:
    def __init__(
        self, stage: Stage, tracer: Tracer, fresh_name: Callable[[str], str], lines: Axes
    ) -> None:
        self._stage, self._tracer, self._fresh_name, self._lines = stage, tracer, fresh_name, lines
        self._extents = tracer.domains.extents
        self._pitches: dict[Size, Size] = {}
        self._before: list[Store] = []

    def lined(self, place: Node, along: Axes, across: set[str]) -> Lined:
        stage, tracer, turned = self._stage, self._tracer, dict[Node, Node]()
        for name, node in _sources(stage, place):
            axes = tuple(x for x in (*self._lines, *along) if x in stage.free[node])
            if node.operands == (place,) and isinstance(read := node.primitive, Read):
                turned[node] = tracer.add(self._table(read), node.dtype, turned[place])
            elif across & {*axes} and {*along} & {*axes}:
                turned[node] = tracer.add(Read(self._turned(name, node, axes)), node.dtype)
        axes, stores, after = (*self._lines, along[0]), list[Store](), list[Store]()
        for store in stage.stores:
            (value,) = store.values
            access = self._in_lines(store.access.memory.name, value, axes)
            stores.append(Store(access, axes, (value,)))
            after.append(replace(store, values=(tracer.add(Read(access), value.dtype),)))
        middle = tracer.rewritten(Stage(tuple(stores), axes, self._extents), turned)
        stages = (*map(self._alone, self._before), middle, *map(self._alone, after))
        return Lined(tuple(folded(each, tracer) for each in stages), stage, along[0])

    def _alone(self, store: Store) -> Stage:
        return Stage((store,), store.axes, self._extents)

    def _table(self, read: Read) -> Read:
        """The same gather, from its table in lines."""
        (symbol,), (length,), old = read.symbols, read.limits, read.access
        axis = self._tracer.domains.axis(length, self._stage.axes)
        whole = replace(old, address=substituted(old.address, {symbol: Size.of(axis)}))
        element = self._tracer.add(Read(whole), old.memory.dtype)
        new = self._turned(old.memory.name, element, (*self._lines, axis))
        return replace(
            read, access=replace(new, address=substituted(new.address, {axis: Size.of(symbol)}))
        )

    def _turned(self, name: str, value: Node, axes: Axes) -> Access:
        self._before.append(Store(access := self._in_lines(name, value, axes), axes, (value,)))
        return access

    def _in_lines(self, name: str, value: Node, axes: Axes) -> Access:
        *counts, length = (self._extents[x] for x in axes)
        if length not in self._pitches:
            pitch, facts = rounded_up(length, _ALIGNED), self._tracer.facts
            self._pitches[length] = (
                facts.named("linePitch", pitch, length + _ALIGNED) if pitch.dims else pitch
            )
        shape = (*counts, self._pitches[length])
        memory = Memory(self._fresh_name(f"{name}_lines"), value.dtype, shape, "workspace")
        return Access(memory, dot([*map(Size.of, axes)], memory.strides))


def _sources(stage: Stage, place: Node) -> Iterator[tuple[str, Node]]:
    """The indices as they are used, since those are i32s, and whatever else is read."""

    def operands(node: Node) -> tuple[Node, ...]:
        return () if node is place or isinstance(node.primitive, Read) else node.operands

    yield "places", place
    for node in walk((value for store in stage.stores for value in store.values), operands):
        if isinstance(node.primitive, Read) and node is not place:
            yield node.primitive.access.memory.name, node
