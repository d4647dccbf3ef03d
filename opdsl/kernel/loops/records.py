"""Long arrays of short records, as pixels and small matrices are, are walked a field at a time.

A tile then copies whole records in one run, and each field is a long vector.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.indices import axes_in
from opdsl.kernel.loops.nest import MOST_INTERLEAVED, Reduction, Stage, Store
from opdsl.kernel.loops.pieces import Substitution, is_plain
from opdsl.kernel.loops.tracing import Tracer

LONGEST_RECORD = 16
_MOST_STEPS = 400  # of a stage whose every field has its own


def by_fields(store: Store, tracer: Tracer) -> list[Store]:
    """A store of a part of each record, as one for each field. All the parts can then be joined."""
    strides = {axis: store.access.stride(axis).constant or 0 for axis in store.axes}
    record = min((x for x in strides.values() if x > 1), default=0)
    for axis in (x for x in store.axes if strides[x] == 1):
        is_part = (tracer.domains.extents[axis].constant or record) < record <= MOST_INTERLEAVED
        if is_part and store.is_pointwise and store.access.memory.dtype.bits >= 8:
            return [*_Unroller(tracer).fields(store, [axis])]
    return [store]


def unrolled(stage: Stage, tracer: Tracer) -> Stage:
    """If its records have several axes, of which a tile could span only one."""
    counts = {x: stage.extents[x].constant or 0 for x in stage.axes}
    short = {x: count for x, count in counts.items() if 0 < count <= LONGEST_RECORD}
    long = [x for x in stage.axes if x not in short]
    if len(long) != 1 or long[0] not in stage.outer or not is_plain(stage):
        return stage
    if any(x.memory.role == "workspace" for x in stage.accesses):
        return stage  # in this form, it may stay in the unified buffer with its neighbours
    lengths = [x.stride(long[0]).constant for x in stage.accesses]
    are_records = all(x is not None and 0 <= x <= LONGEST_RECORD for x in lengths)
    are_plain = all(not x.strip and 8 <= x.memory.dtype.bits <= 32 for x in stage.accesses)
    has_matrices = any(len(axes_in(x.address)) > 2 for x in stage.accesses)
    steps = sum(math.prod(short.get(axis, 1) for axis in stage.free[x]) for x in stage.elements)
    if not (are_records and are_plain and has_matrices and steps <= _MOST_STEPS):
        return stage
    unroller, stores = _Unroller(tracer), []
    for store in stage.stores:
        axes = [x for x in store.axes if x in short]
        axes.sort(key=lambda x: -(store.access.stride(x).constant or 0))
        fields = [*unroller.fields(store, axes)]
        if store.operation or not _fill_records(fields, long[0]):
            return stage
        stores.append(replace(fields[0], values=tuple(y for x in fields for y in x.values)))
    return Stage(tuple(stores), (*long,), stage.extents)


def _fill_records(fields: Sequence[Store], axis: str) -> bool:
    address = first = fields[0].access.address
    for field in fields:
        if field.access.address != address:
            return False
        address += len(field.values)
    return address - first == fields[0].access.stride(axis)


class _Unroller(Substitution):
    def fields(self, store: Store, axes: Sequence[str]) -> Iterator[Store]:
        others = tuple(x for x in store.axes if x not in axes)
        for places in self._places(axes):
            values = tuple(self._at(x, places) for x in store.values)
            yield Store(self._moved(store.access, places), others, values)

    def _places(self, axes: Sequence[str]) -> Iterator[dict[str, Size]]:
        ranges = (map(Size.of, range(self._tracer.domains.extents[x].constant or 0)) for x in axes)
        return (dict(zip(axes, each, strict=True)) for each in itertools.product(*ranges))

    def _made(self, node: Node, values: Mapping[str, Size]) -> Node:
        if not isinstance(step := node.primitive, Reduction):
            return super()._made(node, values)
        combine = functools.partial(self._tracer.add, Elementwise(step.operation), node.dtype)
        terms = (self._at(node.operands[0], {**values, **x}) for x in self._places(step.axes))
        return functools.reduce(combine, terms)
