"""The one path from a program to its kernel."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from opdsl.ir.program import Program
from opdsl.ir.sizes import Size
from opdsl.kernel.errors import Unfusable, Unsupported
from opdsl.kernel.loops.nest import Delegated, Read, Stage, Step, leaves_of
from opdsl.kernel.loops.staging import Stager
from opdsl.kernel.lower.routine import routine_of
from opdsl.kernel.lower.settings import Settings
from opdsl.kernel.schedule.choosing import schedules_of
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.kernel.target.chips import Arch, Target
from opdsl.kernel.tile.allocation import allocated
from opdsl.kernel.tile.meetings import ordered
from opdsl.kernel.tile.pipelining import pipelined
from opdsl.kernel.tile.pruning import pruned
from opdsl.kernel.tile.routines import Routine, TiledKernel, TiledStage
from opdsl.kernel.tile.synchronising import synchronised

_MOST_FRAMES = 15_000  # a stage's longest chain of steps is followed by recursion


@dataclass(frozen=True)
class Compilation:
    """A kernel at each level."""

    steps: Sequence[Step]
    schedules: Mapping[Stage, Sequence[Schedule]]
    tiles: TiledKernel
    position_bounds: Sequence[Size]
    refusals: Sequence[str]  # why some step did not get a library call, or any code


def passes(arch: Arch) -> list[Callable[[Routine], Routine]]:
    return [
        pruned,
        pipelined,
        allocated,
        functools.partial(synchronised, orders_vectors=arch.orders_vectors),
    ]


def compiled(program: Program, target: Target) -> Compilation:
    with _deep_recursion():
        stager = Stager(program, target)
        while True:
            try:
                return _attempt(stager, target)
            except Unfusable as unfusable:
                if not stager.keep(unfusable.nodes):
                    raise Unsupported("tensors below a byte run along different axes") from None


def _attempt(stager: Stager, target: Target) -> Compilation:
    steps, settings, arch = stager.steps(), Settings(), target.arch
    schedules = {x: _schedules(x, stager, arch) for x in leaves_of(steps) if isinstance(x, Stage)}
    stages = {}
    for step in leaves_of(steps):
        reads, writes = tuple(step.reads), tuple(step.writes)
        if isinstance(step, Delegated):
            stages[step] = TiledStage(reads, writes, (), step)
            continue
        routines = [
            routine_of(step, x, arch, stager.tracer.facts, settings) for x in schedules[step]
        ]
        for rewrite in passes(arch):
            routines = list(map(rewrite, routines))
        stages[step] = TiledStage(reads, writes, tuple(routines))
    kernel = TiledKernel(tuple(stages.values()), ordered(steps, stages), settings)
    return Compilation(steps, schedules, kernel, stager.position_bounds, stager.refusals)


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
