"""The one path from a program to its kernel."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from opdsl.ir.program import Program
from opdsl.ir.sizes import Size
from opdsl.kernel.errors import Unfusable, Unsupported
from opdsl.kernel.loops.calls import with_call
from opdsl.kernel.loops.nest import Called, Delegated, Read, Stage, Step, leaves_of
from opdsl.kernel.loops.products import Product
from opdsl.kernel.loops.residents import Resident, turns_of, with_residents
from opdsl.kernel.loops.staging import Stager
from opdsl.kernel.loops.voids import by_emptiness
from opdsl.kernel.lower.products import ways_of
from opdsl.kernel.lower.routine import resident_routine_of, routine_of
from opdsl.kernel.lower.settings import Settings
from opdsl.kernel.opening import Opener
from opdsl.kernel.schedule.choosing import schedules_of
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.kernel.schedule.streams import streams_of
from opdsl.kernel.target.chips import Arch, Target
from opdsl.kernel.target.library import APIS
from opdsl.kernel.tile.allocation import allocated, is_cramped
from opdsl.kernel.tile.meetings import ordered
from opdsl.kernel.tile.pipelining import pipelined
from opdsl.kernel.tile.pruning import pruned
from opdsl.kernel.tile.routines import (
    Routine,
    TiledKernel,
    TiledStage,
    on_cube_routines,
    on_routines,
)
from opdsl.kernel.tile.staggering import staggered
from opdsl.kernel.tile.synchronising import synchronised

_MOST_FRAMES = 15_000  # a stage's longest chain of steps is followed by recursion


@dataclass(frozen=True)
class Compilation:
    """A kernel at each level."""

    steps: Sequence[Step]
    schedules: Mapping[Stage, Sequence[Schedule]]
    tiles: TiledKernel
    position_bounds: Sequence[Size]
    limits: Mapping[str, Size]  # of the dims that the host derives
    refusals: Sequence[str]  # why some step did not get a library call, or any code


def passes(arch: Arch) -> list[Callable[[TiledKernel], TiledKernel]]:
    synchronise = functools.partial(synchronised, orders_vectors=arch.orders_vectors)
    of_vectors = [on_routines(each) for each in (pruned, pipelined, allocated, synchronise)]
    if arch.rates and arch.rates.bank_groups > 8:  # else one repeat takes them all
        of_vectors.append(on_routines(staggered))
    return [*of_vectors, on_cube_routines(lambda routine: synchronise(pruned(routine)))]


def compiled(program: Program, target: Target) -> Compilation:
    """Each step that is refused becomes a hole, and the rest is compiled again."""
    opener = Opener(program, target)
    with _deep_recursion():
        while True:
            stager = Stager(program, target, opener.work())
            try:
                levels = _fused(stager)
            except Unsupported as unsupported:
                opener.open(stager.source_of(unsupported.step), str(unsupported))
            else:
                return replace(levels, refusals=[*opener.refusals, *levels.refusals])


def _fused(stager: Stager) -> Compilation:
    while True:
        try:
            return _attempt(stager)
        except Unfusable as unfusable:
            if not stager.keep(unfusable.nodes):
                reason = "tensors below a byte run along different axes"
                raise Unsupported(reason, next(iter(unfusable.nodes), None)) from None


def _attempt(stager: Stager) -> Compilation:
    steps, settings, target = stager.steps(), Settings(), stager.target
    schedules: dict[Stage, list[Schedule]] = {}
    stages: dict[Stage | Delegated | Resident, TiledStage] = {}
    for step in leaves_of(steps):
        routines = []
        for schedule, routine in (
            _routines(step, stager, settings) if isinstance(step, Stage) else ()
        ):
            schedules.setdefault(step, []).append(schedule)  # type: ignore[arg-type]
            routines.append(routine)
        delegated = step if isinstance(step, Delegated) else None
        ways = ways_of(step, settings) if isinstance(step, Product) and target.arch.cube else ()
        stages[step] = TiledStage((*step.reads,), (*step.writes,), (*routines,), delegated, ways)
    for stage, streams in streams_of(steps, stager.updated).items() if target.arch.rates else ():
        stages[stage] = replace(stages[stage], streams=streams)
    runs = list(_with_residents(steps, stages, stager, settings))
    derived = {name: value for name, (value, _) in stager.tracer.facts.derived.items()}
    limits = {name: limit for name, (_, limit) in stager.tracer.facts.derived.items()}
    kernel = TiledKernel(tuple(stages.values()), ordered(runs, stages), settings, derived)
    for rewrite in passes(target.arch):
        kernel = rewrite(kernel)
    return Compilation(steps, schedules, kernel, stager.position_bounds, limits, stager.refusals)


def _with_residents(
    steps: Sequence[Step],
    stages: dict[Stage | Delegated | Resident, TiledStage],
    stager: Stager,
    settings: Settings,
) -> Iterator[Step | Resident]:
    """Adds to `stages` one for each run of steps that can stay in the unified buffer."""
    target, facts = stager.target, stager.tracer.facts
    for run in with_residents(steps, facts) if target.arch.meets else steps:
        if isinstance(run, Resident):
            try:
                routine = resident_routine_of(run, target, facts, settings)
            except Unsupported:
                yield from run.steps
                continue
            for stage in run.stages:
                routine = _only_if(routine, next(by_emptiness(stage, stager.tracer))[1])
            replaced = {list(stages).index(x): turns for x, turns in turns_of(run.steps)}
            stages[run] = TiledStage(run.reads, run.writes, (routine,), replaces=replaced)
        yield run


def _routines(
    stage: Stage, stager: Stager, settings: Settings
) -> Iterator[tuple[Schedule, Routine]]:
    """Between them they take every shape. The last of each kind needs the least room."""
    target, facts = stager.target, stager.tracer.facts
    for own, naturals in by_emptiness(stage, stager.tracer):
        choices = _choices(own, stager)
        lowered = [
            (schedule, routine_of(form, schedule, target, facts, settings))
            for form, schedule in (choices if own is stage else choices[-1:])
        ]
        # Most routines have room even before their buffers share memory.
        if is_cramped(last := lowered[-1][1]) and is_cramped(last := allocated(pruned(last))):
            for schedule in schedules_of(own, target.arch, has_rows=False)[-1:]:
                narrow = routine_of(own, schedule, target, facts, settings)
                if allocated(pruned(narrow)).least_bytes < last.least_bytes:
                    lowered.append((schedule, narrow))
        for schedule, routine in lowered:
            yield schedule, _only_if(routine, naturals)


def _only_if(routine: Routine, naturals: Sequence[Size]) -> Routine:
    return replace(routine, naturals=(*routine.naturals, *naturals))


def _choices(stage: Stage, stager: Stager) -> list[tuple[Stage, Schedule]]:
    """With a library call first, and then with our own code unless the call takes every shape."""
    arch, choices = stager.target.arch, []
    if stager.target.tier == "library":
        called, refusal = with_call(stage, stager.tracer, arch)
        stager.refusals += [refusal] if refusal else []
        if called and (schedules := schedules_of(called, arch)):
            choices = [(called, replace(each, calls_library=True)) for each in schedules]
            apis = (x.primitive.api for x in called.elements if isinstance(x.primitive, Called))
            if not any(APIS[api].takes_whole_rows for api in apis):
                return choices
    return choices + [(stage, schedule) for schedule in _schedules(stage, stager, arch)]


def _schedules(stage: Stage, stager: Stager, arch: Arch) -> list[Schedule]:
    if not (schedules := schedules_of(stage, arch)):
        packed = (x for x in stage.elements if isinstance(x.primitive, Read) and x.dtype.bits < 8)
        raise Unfusable(*(stager.tracer.origins[each] for each in packed))
    return schedules


@contextmanager
def _deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _MOST_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
