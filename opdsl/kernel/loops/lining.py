"""Scatters of single elements along an axis that is not the last in memory.

A tile can hold little of such an axis, and each tile must look through all the indices of its
lines. So stages before and after the scatter turn its tensors, to put each line in one run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.folding import folded
from opdsl.kernel.loops.indices import dot, rounded_up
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
from opdsl.kernel.loops.tracing import Tracer

_ALIGNED = 32  # elements, which are whole blocks


@dataclass(frozen=True, eq=False)
class Lined:
    """The host chooses between these steps and the one stage that they stand for."""

    steps: tuple[Stage, ...]
    direct: Stage

    @property
    def reads(self) -> list[Memory]:
        return self.direct.reads

    @property
    def writes(self) -> list[Memory]:
        return self.direct.writes


def lined(step: Step, tracer: Tracer, fresh_name: Callable[[str], str]) -> Lined | None:
    loops = [*filter(takes_a_loop, step.elements)] if isinstance(step, Stage) else []
    match step, loops:
        case Stage() as stage, [Node(Scattered(_, axis, (source,)), (_, place, _))]:
            lines = tuple(x for x in stage.outer if x != axis)
        case _:
            return None
    across = {x for x in lines for store in stage.stores if store.access.stride(x) == ONE}
    are_plain = all(len(x.values) == 1 and x.axes == stage.outer for x in stage.stores)
    if not (across & stage.free[place] and source in stage.free[place] and are_plain):
        return None
    if any(memory.dtype.bits < 8 for memory in (*stage.reads, *stage.writes)):
        return None

    @functools.cache
    def pitch_of(length: Size) -> Size:
        pitch = rounded_up(length, _ALIGNED)
        return tracer.facts.named("linePitch", pitch, length + _ALIGNED) if pitch.dims else pitch

    def in_lines(name: str, value: Node, axes: Axes) -> Access:
        counts, pitch = (stage.extents[x] for x in axes[:-1]), pitch_of(stage.extents[axes[-1]])
        memory = Memory(fresh_name(f"{name}_lines"), value.dtype, (*counts, pitch), "workspace")
        return Access(memory, dot([*map(Size.of, axes)], memory.strides))

    before, turned, stores, after = list[Store](), dict[Node, Node](), list[Store](), list[Store]()
    for name, node in _to_turn(stage, place):
        axes = tuple(x for x in (*lines, axis, source) if x in stage.free[node])
        if across & {*axes} and {axis, source} & {*axes}:
            before.append(Store(access := in_lines(name, node, axes), axes, (node,)))
            turned[node] = tracer.add(Read(access), node.dtype)
    for store in stage.stores:
        (value,), axes = store.values, (*lines, axis)
        stores.append(
            Store(access := in_lines(store.access.memory.name, value, axes), axes, (value,))
        )
        after.append(replace(store, values=(tracer.add(Read(access), value.dtype),)))
    middle = tracer.rewritten(Stage(tuple(stores), (*lines, axis), stage.extents), turned)
    stages = (*_alone(before, stage), middle, *_alone(after, stage))
    return Lined(tuple(folded(each, tracer) for each in stages), stage)


def _to_turn(stage: Stage, place: Node) -> Iterator[tuple[str, Node]]:
    """The indices as they are put, since those are i32s, and whatever else is read."""
    yield "places", place
    values = (value for store in stage.stores for value in store.values)
    for node in walk(
        values, lambda x: () if x is place or isinstance(x.primitive, Read) else x.operands
    ):
        if isinstance(node.primitive, Read) and node is not place:
            yield node.primitive.access.memory.name, node


def _alone(stores: Sequence[Store], stage: Stage) -> Iterator[Stage]:
    return (Stage((store,), store.axes, stage.extents) for store in stores)
