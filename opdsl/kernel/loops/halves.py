"""Stages for the shapes at which a row has equal halves, where the spec also allows an odd length.

Halves of different lengths are walked apart, and so each loads what it needs of the other. Equal
ones share a loop and its loads. Both kinds of stage are there, and the dims leave one without jobs.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops import fusion
from opdsl.kernel.loops.nest import Stage, Step
from opdsl.kernel.loops.pieces import Substitution, in_pieces, is_plain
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
    if not (isinstance(step, Stage) and is_plain(step)) or any(x.operation for x in step.stores):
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

    half = tracer.facts.named("halfRow", length // 2, length)
    halves = Substitution(tracer, dims := {str(length): half * 2})
    names = dict.fromkeys(parts, tracer.domains.axis(half, ()))
    names |= only_if("evenRows", ONE - length % 2)
    even = fusion.fused([halves.stage(each, names) for each in stages], tracer.free)
    even = [in_pieces(x, tracer, dims) for x in even if isinstance(x, Stage)]
    if _count_of_loads(even) >= _count_of_loads(stages):
        return None
    odd = only_if("oddRows", length % 2)
    return [*even, *(Substitution(tracer).stage(each, odd) for each in stages)]


def _count_of_loads(steps: Sequence[Step]) -> int:
    return sum(len(each.loads) for each in steps if isinstance(each, Stage))
