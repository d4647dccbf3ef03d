"""Gives a stage as few axes and stores as its addresses allow, and so long runs to copy."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import axes_in, coefficient, quotients_in, substituted
from opdsl.kernel.loops.nest import (
    MOST_INTERLEAVED,
    Access,
    Axes,
    Position,
    Read,
    Reduction,
    Running,
    Scattered,
    Sieved,
    Sorted,
    Stage,
    Store,
)
from opdsl.kernel.loops.spans import is_shifted
from opdsl.kernel.loops.tracing import Tracer
from opdsl.kernel.target.chips import BLOCK_BYTES


def folded(stage: Stage, tracer: Tracer) -> Stage:
    stores = [_with_copies(store, stage) for store in stage.stores]
    kept = {axis for store in stores for axis in store.axes}
    outer = tuple(axis for axis in stage.outer if axis in kept)
    if all({*outer} <= {*store.axes} for store in stores):
        stage = Stage(tuple(stores), outer, stage.extents)
    stage = replace(stage, stores=tuple(_interleaved(stage.stores)))
    while pair := next(_neighbours(stage, tracer), None):
        stage = _merged(stage, *pair, tracer)
    return stage


def _with_copies(store: Store, stage: Stage) -> Store:
    """A short last axis that only repeats a value is no loop."""
    (value, *others), bits = store.values, store.access.memory.dtype.bits
    if others or store.operation:
        return store
    for axis in sorted({*store.axes} - stage.free[value]):
        count = stage.extents[axis].constant or BLOCK_BYTES * 8
        is_short = bits >= 8 and count * bits <= BLOCK_BYTES * 8
        if is_short and stage.free[value] and store.access.stride(axis) == ONE:
            access = replace(store.access, address=substituted(store.access.address, {axis: ZERO}))
            return Store(access, tuple(x for x in store.axes if x != axis), (value,) * count)
    return store


def _interleaved(stores: Sequence[Store]) -> Iterator[Store]:
    """Stores that take turns along an axis become one."""
    pending = list(stores)
    while pending:
        first = pending.pop(0)
        access, run = first.access, [first]
        for place in range(1, MOST_INTERLEAVED):
            following = replace(access, address=access.address + place)
            if not (found := [x for x in pending if (x.access, x.axes) == (following, first.axes)]):
                break
            run += found
        fills = any(access.stride(axis) == Size.of(len(run)) for axis in first.axes)
        if fills and access.memory.dtype.bits >= 8 and all(len(x.values) == 1 for x in run):
            pending = [store for store in pending if store not in run]
            first = replace(first, values=tuple(store.values[0] for store in run))
        yield first


def _indices(stage: Stage) -> list[Size]:
    positions = [x.primitive.index for x in stage.elements if isinstance(x.primitive, Position)]
    return [*(access.address for access in stage.accesses), *positions]


def _neighbours(stage: Stage, tracer: Tracer) -> Iterator[tuple[str, str]]:
    """Pairs of axes along which every index counts as along one."""
    indices, binders = _indices(stage), [stage.outer, *(store.axes for store in stage.stores)]
    fixed = {axis for x in indices for each in quotients_in(x) for axis in axes_in(each.left)}
    for node in stage.elements:
        match node.primitive:
            case Reduction(axes=axes):
                binders.append(axes)
            case Running(axis):
                fixed.add(axis)
            case Scattered(axis=axis, sources=sources):
                fixed |= {axis, *sources}
            case Sorted(axis, source) | Sieved(axis, source):
                fixed |= {axis, source}
    for high, low in itertools.permutations((x for x in stage.axes if x not in fixed), 2):
        if all((high in axes) == (low in axes) for axes in binders) and all(
            tracer.facts.are_equal(coefficient(x, high), coefficient(x, low) * stage.extents[low])
            for x in indices
        ):
            # Rows that are read at a shift share a copy, as long as they are rows.
            yield from [] if is_shifted(high, stage) else [(high, low)]


def _merged(stage: Stage, high: str, low: str, tracer: Tracer) -> Stage:
    both = tracer.domains.axis(stage.extents[high] * stage.extents[low], stage.axes)
    values = {high: ZERO, low: Size.of(both)}

    def renamed(axes: Axes) -> Axes:
        return tuple(both if axis == low else axis for axis in axes if axis != high)

    def moved(primitive: Primitive) -> Primitive:
        match primitive:
            case Read(access):
                return replace(primitive, access=_moved(access, values))
            case Position(index):
                return Position(substituted(index, values))
            case Reduction(axes=axes):
                return replace(primitive, axes=renamed(axes))
        return primitive

    stores = (
        replace(x, access=_moved(x.access, values), axes=renamed(x.axes)) for x in stage.stores
    )
    return rewritten(Stage(tuple(stores), renamed(stage.outer), stage.extents), moved, tracer)


def rewritten(stage: Stage, change: Callable[[Primitive], Primitive], tracer: Tracer) -> Stage:
    new: dict[Node, Node] = {}
    for node in stage.elements:
        operands = (new[operand] for operand in node.operands)
        new[node] = tracer.add(change(node.primitive), node.dtype, *operands)
        new[node].name = new[node].name or node.name
        if node in tracer.origins:
            tracer.origins.setdefault(new[node], tracer.origins[node])
    stores = (replace(x, values=tuple(new[value] for value in x.values)) for x in stage.stores)
    return replace(stage, stores=tuple(stores))


def _moved(access: Access, values: Mapping[str, Size]) -> Access:
    return replace(access, address=substituted(access.address, values))
