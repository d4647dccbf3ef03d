"""A kernel's time at given sizes, and what it goes on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings
from opdsl.kernel.estimate.core import PRODUCTS
from opdsl.kernel.estimate.formulas import content_of, contents_of
from opdsl.kernel.estimate.host import Launch
from opdsl.kernel.estimate.names import names_of_statements
from opdsl.kernel.estimate.phases import Known, Part, Phase, Phases
from opdsl.kernel.estimate.sharing import Memories, Totals
from opdsl.kernel.estimate.tiling import Tilings
from opdsl.kernel.target.rates import Rates
from opdsl.kernel.tile.routines import CubeRoutine, TiledKernel
from opdsl.kernel.tile.statements import Pipe


@dataclass(frozen=True)
class Run:
    """One launch of a kernel, or one member's part in it."""

    launch: Launch
    periods: list[list[Phase]]
    sizes: dict[str, int]  # of each tensor, in bytes
    roles: dict[str, str]
    names: Mapping[int, str]
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class Timing:
    """In cycles."""

    whole: float
    limit: float  # which no kernel could beat on this chip
    launching: float
    memory: float
    l2: float
    pipes: dict[tuple[str, Pipe], float]  # by the kind of core
    names: dict[str, float]  # of the spec
    stages: dict[int, float]


class Estimator:
    """Not for threads to share."""

    def __init__(
        self, kernel: TiledKernel, tilings: Tilings, names: Collection[str], known: Known
    ) -> None:
        self._kernel, self._phases = kernel, Phases(kernel, tilings, known)
        self._names = names_of_statements(kernel, names)

    def run(self, bindings: Bindings, cores: int) -> Run:
        kernel, launch = self._kernel, self._phases.host.launch(bindings.dims, cores)
        whole = {name: x for name, x in kernel.settings.items() if not x.dtype.is_float}
        for memory, count in kernel.counts.items():
            whole[contents_of(memory) if count.shape else content_of(memory)] = count
        values = interpret(whole.values(), replace(bindings, dims=launch.variables))
        known = (tuple(x.ravel().tolist()) if x.shape else x.item() for x in values)
        periods = self._phases.of(launch, dict(zip(whole, known, strict=True)))
        memories = {x.name: x for stage in kernel.stages for x in (*stage.reads, *stage.writes)}
        sizes = {name: x.byte_count.evaluate(launch.variables) for name, x in memories.items()}
        roles = {name: str(x.role) for name, x in memories.items()}
        return Run(launch, periods, sizes, roles, self._names, tuple(self._phases.assumptions))


def timing_of(run: Run, rates: Rates) -> Timing:
    return _timing(run.periods, run.sizes, run.roles, run.names, run.launch.blocks, rates)


def timing_of_members(runs: Sequence[tuple[Run, int]], blocks: int, rates: Rates) -> Timing:
    """Each comes with its first core. A core goes on to its next member without waiting."""
    together, sizes, roles, names = Phase(), dict[str, int](), dict[str, str](), dict[int, str]()
    for at, (run, first_core) in enumerate(runs):
        sizes |= {f"{name}[{at}]": size for name, size in run.sizes.items()}
        roles |= {f"{name}[{at}]": role for name, role in run.roles.items()}
        names |= run.names
        for phase in (each for period in run.periods for each in period):
            together.meetings += phase.meetings * (run.launch.blocks > 1)
            together.parts += (_of_member(part, at, first_core) for part in phase.parts)
    return _timing([[together]], sizes, roles, names, blocks, rates)


def _of_member(part: Part, at: int, first_core: int) -> Part:
    traffic = {(kind, f"{name}[{at}]"): x for (kind, name), x in part.traffic.items()}
    opening = {f"{name}[{at}]": size for name, size in part.busiest.opening.items()}
    asked = {f"{name}[{at}]": start for name, start in part.busiest.asked.items()}
    passes = {frozenset(f"{x}[{at}]" for x in names): n for names, n in part.busiest.passes.items()}
    busiest = replace(part.busiest, opening=opening, asked=asked, passes=passes)
    return replace(part, busiest=busiest, traffic=traffic, first_core=first_core)


def _timing(
    periods: Sequence[Sequence[Phase]],
    sizes: Mapping[str, int],
    roles: Mapping[str, str],
    names: Mapping[int, str],
    blocks: int,
    rates: Rates,
) -> Timing:
    memories = Memories(rates, sizes, roles)
    for period in periods:
        memories.add(period)
    totals, launching = memories.totals, rates.launch + rates.launch_of_a_block * blocks
    loads = defaultdict[tuple[str, Pipe, int], float](float)
    by_name, by_stage = defaultdict[str, float](float), defaultdict[int, float](float)
    for part, cycles in totals.shares:
        kind = "cube" if isinstance(part.task.routine, CubeRoutine) else "vector"
        busy, work = defaultdict[Pipe, float](float), sum(part.busiest.busy.values()) or 1
        by_stage[part.stage] += cycles
        for (pipe, statement), amount in part.busiest.busy.items():
            busy[pipe] += amount * part.times
            by_name[names[statement]] += cycles * amount / work
        for core in range(part.first_core, part.first_core + part.task.cores):
            for pipe, amount in busy.items():
                loads[kind, pipe, core % rates.vector_cores] += amount
    pipes: dict[tuple[str, Pipe], float] = {}
    for (kind, pipe, _), amount in loads.items():
        pipes[kind, pipe] = max(pipes.get((kind, pipe), 0), amount)
    whole, limit = launching + totals.whole, _limit(totals, sizes, roles, rates)
    return Timing(whole, limit, launching, totals.memory, totals.l2, pipes, by_name, by_stage)


def _limit(
    totals: Totals, sizes: Mapping[str, int], roles: Mapping[str, str], rates: Rates
) -> float:
    """To read what it needs of the inputs and write the outputs, once; or to multiply."""
    moved, products = defaultdict[str, float](float), 0.0
    for part, _ in totals.shares:
        for (kind, name), size in part.traffic.items():
            if (kind, roles.get(name)) in (("loaded", "input"), ("stored", "output")):
                moved[name] += size * part.times
        products += part.times * part.traffic.get(PRODUCTS, 0)
    needed = {name: min(size, sizes[name]) for name, size in moved.items()}
    read = sum(size for name, size in needed.items() if roles[name] == "input")
    passing = sum(needed.values())
    written_back = max(passing - read - rates.l2_bytes, 0)
    fetching = (read + written_back) / rates.memory_speed
    return max(fetching, passing / rates.l2_speed, products / rates.cube_cores)
