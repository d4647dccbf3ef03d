"""A stage for the shapes at which a table is empty.

An index that is skipped, or that lies in the padding, is moved into the table and its element is
then dropped. An empty table has no such element, so the host takes code that does not read it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.primitives.elementwise import Bitcast
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.indices import smaller
from opdsl.kernel.loops.nest import Read, Stage
from opdsl.kernel.loops.tracing import Tracer
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, DType


def by_emptiness(stage: Stage, tracer: Tracer) -> Iterator[tuple[Stage, tuple[Size, ...]]]:
    """First the stage itself. Each comes with the sizes that must not be negative for it."""
    lengths = list(dict.fromkeys(_length(read) for read in stage.loads if read.unsure))
    for are_empty in itertools.product((False, True), repeat=len(lengths)):
        empty = list(itertools.compress(lengths, are_empty))
        naturals = tuple(-length if length in empty else length - 1 for length in lengths)
        yield _without(stage, empty, tracer) if empty else stage, naturals


def _length(read: Read) -> Size:
    return functools.reduce(smaller, sorted(read.unsure, key=str))


def _without(stage: Stage, lengths: Collection[Size], tracer: Tracer) -> Stage:
    def is_empty(step: Primitive) -> bool:
        return isinstance(step, Read) and bool(step.unsure) and _length(step) in lengths

    reads = (x for x in stage.elements if is_empty(x.primitive))
    zeros = {x: tracer.repeated(_zero(x.dtype, tracer), tracer.free[x]) for x in reads}
    return tracer.rewritten(stage, zeros)


def _zero(dtype: DType, tracer: Tracer) -> Node:
    if dtype is BOOL or dtype.is_integer:
        return tracer.constant(0, dtype)
    return tracer.add(Bitcast(dtype), dtype, tracer.constant(0, BY_SPELLING[f"u{dtype.bits}"]))
