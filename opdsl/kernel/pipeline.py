"""The one path from a program to its kernel."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from opdsl.ir.nodes import Node
from opdsl.ir.program import Program
from opdsl.ir.sizes import Size
from opdsl.kernel.errors import Unfusable, Unsupported
from opdsl.kernel.loops.calls import with_call
from opdsl.kernel.loops.holes import Hole
from opdsl.kernel.loops.lining import Lined
from opdsl.kernel.loops.nest import Called, Read, Stage, Step, leaves_of
from opdsl.kernel.loops.products import Product
from opdsl.kernel.loops.residents import Resident, turns_of, with_residents
from opdsl.kernel.loops.staging import Stager
from opdsl.kernel.loops.voids import by_emptiness
from opdsl.kernel.lower.interleaving import pays_to_interleave
from opdsl.kernel.lower.products import ways_of
from opdsl.kernel.lower.routine import resident_routine_of, routine_of
from opdsl.kernel.lower.settings import Settings
from opdsl.kernel.opening import Opener
from opdsl.kernel.schedule.choosing import schedules_of, unlined
from opdsl.kernel.schedule.printer import print_schedules
from opdsl.kernel.schedule.schedule import Schedule, Structure
from opdsl.kernel.schedule.streams import streams_of
from opdsl.kernel.target.chips import Arch, Target
from opdsl.kernel.target.library import APIS
from opdsl.kernel.tile.allocation import allocated, is_cramped
from opdsl.kernel.tile.borrowing import borrowing
from opdsl.kernel.tile.meetings import Replacing, Unit, ordered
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
from opdsl.support.collecting import collection_paused

_MOST_FRAMES = 15_000  # a stage's longest chain of steps is followed by recursion
_USUAL = Structure()


@dataclass(frozen=True)
class Compilation:
    """A kernel at each level."""

    steps: Sequence[Step]
    schedules: Mapping[Stage, Sequence[Schedule]]  # of each stage's first routines
    tiles: TiledKernel
    position_bounds: Sequence[Size]
    limits: Mapping[str, Size]  # of the dims that the host derives
    refusals: Sequence[str]  # why some step did not get a library call, or any code
    structure: Structure
    lowering: Lowering
    blocks: Mapping[Product, Schedule] = field(default_factory=dict)  # those that a file pins

    @property
    def has_holes(self) -> bool:
        return any(isinstance(stage.delegated, Hole) for stage in self.tiles.stages)

    @property
    def schedule(self) -> str:
        return print_schedules(self.steps, self.schedules, self.blocks, self.structure)


@dataclass(frozen=True)
class Lowering:
    """What it takes to lower a stage again."""

    stager: Stager
    runs: Sequence[Step | Replacing]
    units: Sequence[Unit]  # one for each stage of the tile IR
    called: Mapping[Stage, Stage]  # each as it is with its call of the library


def passes(arch: Arch) -> list[Callable[[TiledKernel], TiledKernel]]:
    synchronise = functools.partial(synchronised, orders_vectors=arch.orders_vectors)
    of_vectors = [on_routines(each) for each in (pruned, pipelined, allocated)]
    if arch.rates:
        of_vectors.append(on_routines(borrowing))
    of_vectors.append(on_routines(synchronise))
    if arch.rates and arch.rates.bank_groups > 8:  # else one repeat takes them all
        of_vectors.append(on_routines(staggered))
    return [*of_vectors, on_cube_routines(lambda routine: synchronise(pruned(routine)))]


@collection_paused()
def compiled(program: Program, target: Target, structure: Structure = _USUAL) -> Compilation:
    """Each step that is refused becomes a hole, and the rest is compiled again."""
    if structure.has_own_code and target.tier == "library":
        target = replace(target, tier="fused")
    opener = Opener(program, target)
    with _deep_recursion():
        while True:
            stager = Stager(program, target, opener.work())
            stager.tracer.nests_windows = structure.nests_windows
            stager.tracer.scans_joins = structure.scans_joins
            if structure.has_tallies:
                stager.tally()
            try:
                levels = _fused(stager, structure)
            except Unsupported as unsupported:
                opener.open(stager.source_of(unsupported.step), str(unsupported))
            else:
                return replace(levels, refusals=[*opener.refusals, *levels.refusals])


def rescheduled(levels: Compilation, stage: Stage, schedules: Sequence[Schedule]) -> Compilation:
    """It lowers only those that the stage lacks. They must be among its `every_schedule`."""
    lowering, kernel = levels.lowering, levels.tiles
    stager, at = lowering.stager, lowering.units.index(stage)
    before, own = [x.unpinned for x in levels.schedules[stage]], kernel.stages[at]
    known, settings = dict(zip(before, own.routines, strict=False)), Settings(kernel.settings)
    if missing := [x for x in dict.fromkeys(x.unpinned for x in schedules) if x not in known]:
        _, naturals = next(by_emptiness(stage, stager.tracer))
        stages = [replace(each, routines=(), ways=()) for each in kernel.stages]
        with _deep_recursion():
            new = (
                routine_of(form, x, stager.target, stager.tracer.facts, settings)
                for x in missing
                for form in [lowering.called[stage] if x.calls_library else stage]
            )
            stages[at] = replace(own, routines=tuple(_only_if(x, naturals) for x in new))
            alone = _after_passes(replace(kernel, stages=(*stages,), settings=settings), stager)
        known |= zip(missing, alone.stages[at].routines, strict=True)
    routines = (*(_pinned(known[x.unpinned], x) for x in schedules), *own.routines[len(before) :])
    tiled = (*kernel.stages[:at], replace(own, routines=routines), *kernel.stages[at + 1 :])
    body = ordered(lowering.runs, dict(zip(lowering.units, tiled, strict=True)))
    kernel = replace(kernel, stages=tiled, body=body, settings=settings)
    return replace(levels, schedules={**levels.schedules, stage: schedules}, tiles=kernel)


def _pinned(routine: Routine, schedule: Schedule) -> Routine:
    sizes = tuple(replace(x, pinned=dict(schedule.tile).get(x.name, 0)) for x in routine.sizes)
    is_as_it_was = (sizes, schedule.pins) == (routine.sizes, routine.pins)
    return routine if is_as_it_was else replace(routine, sizes=sizes, pins=schedule.pins)


def named_tensors(steps: Sequence[Step], stager: Stager) -> dict[Node, Node]:
    """Each element that is computed for a tensor with a name, and that tensor."""
    stages = (each for each in leaves_of(steps) if isinstance(each, Stage))
    origins = ((x, stager.tracer.origins.get(x)) for y in stages for x in y.elements if x.operands)
    return {element: tensor for element, tensor in origins if tensor and tensor.name}


def _fused(stager: Stager, structure: Structure) -> Compilation:
    while True:
        try:
            return _attempt(stager, structure)
        except Unfusable as unfusable:
            if not stager.keep(unfusable.nodes):
                reason = "tensors below a byte run along different axes"
                raise Unsupported(reason, next(iter(unfusable.nodes), None)) from None


def _attempt(stager: Stager, structure: Structure) -> Compilation:
    steps, settings, target = stager.steps(), Settings(), stager.target
    tensors = named_tensors(steps, stager).values() if structure.stored else ()
    if stager.keep(each for each in tensors if each.name in structure.stored):
        steps = stager.steps()
    may_stay = structure.has_residents and target.arch.meets
    joined = with_residents(steps, stager.tracer.facts) if may_stay else steps
    linings = stager.linings([x for x in joined if not isinstance(x, Resident)])
    steps = [y for x in steps for y in (linings[x].steps if x in linings else [x])]
    stager.tracer.facts.read_back = {memory.name for step in steps for memory in step.reads}
    schedules: dict[Stage, list[Schedule]] = {}
    stages: dict[Unit, TiledStage] = {}
    called: dict[Stage, Stage] = {}
    streams = streams_of(steps, stager.tracer.facts.updated) if target.arch.rates else {}
    for step in leaves_of(steps):
        stage = TiledStage((*step.reads,), (*step.writes,), ())
        if isinstance(step, Stage):
            schedules[step], routines = _routines(step, stager, settings, called)
            stages[step] = replace(stage, routines=(*routines,), streams=streams.get(step, ()))
        else:
            ways = ways_of(step, settings) if isinstance(step, Product) and target.arch.cube else ()
            stages[step] = replace(stage, delegated=step, ways=ways)
    for lining in linings.values():
        stages[lining] = _in_place_of(lining, stages, stager, settings)
    plain = _with_residents(joined, stages, stager, settings)
    runs = [run if isinstance(run, Resident) else linings.get(run, run) for run in plain]
    derived = {name: value for name, (value, _) in stager.tracer.facts.derived.items()}
    limits = {name: limit for name, (_, limit) in stager.tracer.facts.derived.items()}
    kernel = TiledKernel(
        tuple(stages.values()), ordered(runs, stages), settings, derived, stager.counts
    )
    return Compilation(
        steps,
        schedules,
        _after_passes(kernel, stager),
        stager.position_bounds,
        limits,
        stager.refusals,
        structure,
        Lowering(stager, runs, [*stages], called),
    )


def _after_passes(kernel: TiledKernel, stager: Stager) -> TiledKernel:
    for rewrite in passes(stager.target.arch):
        kernel = rewrite(kernel)
    return kernel


def _in_place_of(
    lining: Lined, stages: Mapping[Unit, TiledStage], stager: Stager, settings: Settings
) -> TiledStage:
    stage, target = lining.direct, stager.target
    facts, (_, naturals) = stager.tracer.facts, next(by_emptiness(stage, stager.tracer))
    schedules = unlined(stage, lining.axis, target.arch)
    own = (routine_of(stage, x, target, facts, settings) for x in schedules)
    routines = tuple(_only_if(routine, naturals) for routine in own)
    replaced = {list(stages).index(x): turns for x, turns in turns_of(lining.steps)}
    return TiledStage((*stage.reads,), (*stage.writes,), routines, replaces=replaced)


def _with_residents(
    runs: Sequence[Step | Resident],
    stages: dict[Unit, TiledStage],
    stager: Stager,
    settings: Settings,
) -> Iterator[Step | Resident]:
    """Adds to `stages` one for each run of steps that can stay in the unified buffer."""
    target, facts = stager.target, stager.tracer.facts
    for run in runs:
        if isinstance(run, Resident):
            layouts = [False, *[True] * pays_to_interleave(run, target.arch)]
            try:
                routines = [resident_routine_of(run, target, facts, settings, x) for x in layouts]
            except Unsupported:
                yield from run.steps
                continue
            for stage in run.stages:
                _, naturals = next(by_emptiness(stage, stager.tracer))
                routines = [_only_if(routine, naturals) for routine in routines]
            replaced = {list(stages).index(x): turns for x, turns in turns_of(run.steps)}
            stages[run] = TiledStage(run.reads, run.writes, (*routines,), replaces=replaced)
        yield run


def _routines(
    stage: Stage, stager: Stager, settings: Settings, called: dict[Stage, Stage]
) -> tuple[list[Schedule], list[Routine]]:
    """Between them they take every shape. The last of each kind needs the least room."""
    target, facts = stager.target, stager.tracer.facts
    schedules, routines = list[Schedule](), list[Routine]()
    for own, naturals in by_emptiness(stage, stager.tracer):
        choices = _choices(own, stager)
        lowered: list[tuple[Schedule, Routine]] = []
        for form, schedule in reversed(choices):
            lowered.insert(0, (schedule, routine_of(form, schedule, target, facts, settings)))
            if own is not stage and not lowered[0][1].naturals:
                break  # beside an empty table, one that takes every shape is enough
        # Most routines have room even before their buffers share memory.
        if is_cramped(last := lowered[-1][1]) and is_cramped(last := allocated(pruned(last))):
            for schedule in schedules_of(own, target.arch, has_rows=False)[-1:]:
                narrow = routine_of(own, schedule, target, facts, settings)
                if allocated(pruned(narrow)).least_bytes < last.least_bytes:
                    lowered.append((schedule, narrow))
        if own is stage:
            schedules += (schedule for schedule, _ in lowered)
            called.update((stage, form) for form, schedule in choices if schedule.calls_library)
        routines += (_only_if(routine, naturals) for _, routine in lowered)
    return schedules, routines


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
