"""Joins a stage to the one before, of which it reads just the statistics of its own rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, Primitive
from opdsl.kernel.loops.nest import Read, Reduction, Stage, Step, names_of, takes_a_loop
from opdsl.kernel.loops.tracing import Tracer


def forwarded(steps: Sequence[Step], tracer: Tracer) -> list[Step]:
    done: list[Step] = []
    for step in steps:
        joined = _joined(done[-1], step, tracer) if done else None
        done[len(done) - bool(joined) :] = [joined or step]
    return done


def _has_statistics(step: Stage) -> bool:
    sweeps = [node for node in step.elements if takes_a_loop(node)]
    are_of_rows = (
        step.free[x] == {*step.outer} and isinstance(x.primitive, Reduction) for x in sweeps
    )
    return bool(sweeps) and all(are_of_rows)


def _rereads(first: Stage, second: Stage) -> bool:
    """Whether the second only maps elements that the first has loaded."""
    is_plain = not any(map(takes_a_loop, second.elements))
    has_rows = all({*first.outer} < {*x.axes} <= {*first.axes} for x in second.stores)
    return is_plain and has_rows and not {*first.loads}.isdisjoint(second.loads)


def _joined(first: Step, second: Step, tracer: Tracer) -> Stage | None:
    if not (isinstance(first, Stage) and isinstance(second, Stage)):
        return None
    is_alike = {*first.outer} == {*second.outer} and _has_statistics(second)
    if not (_has_statistics(first) and (is_alike or _rereads(first, second))):
        return None
    known: dict[Primitive, Node] = {
        Read(store.access): store.values[0]
        for store in first.stores
        if {*store.axes} == {*first.outer} and len(store.values) == 1 and not store.operation
    }
    written = names_of(first.writes)
    needed = [read for read in second.loads if read.access.memory.name in written]
    if not needed or not all(read in known for read in needed):
        return None
    reads = (node for node in second.elements if isinstance(node.primitive, Read))
    values = {node: known[node.primitive] for node in reads if node.primitive in known}
    return replace(first, stores=(*first.stores, *tracer.rewritten(second, values).stores))
