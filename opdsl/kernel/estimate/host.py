"""What the host's `Plan` chooses for each stage of a kernel, at given sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opdsl.kernel.estimate.tiling import Choice, Tilings
from opdsl.kernel.loops.products import Product
from opdsl.kernel.schedule.blocking import (
    LONGEST_CALL,
    MEETING_CYCLES,
    BlockChoice,
    CubeRates,
    best_blocks,
    library_blocks,
    loads_of,
)
from opdsl.kernel.tile.routines import CubeRoutine, Routine, TiledKernel, TiledStage
from opdsl.kernel.tile.statements import Meet
from opdsl.support.errors import error


@dataclass(frozen=True, eq=False)
class Task:
    """A routine, with the values that the host gives its variables."""

    routine: Routine
    variables: Mapping[str, int]
    cores: int  # that have work
    jobs: int
    is_called: bool = False  # the vendor's Matmul does the routine's work
    bypassing: tuple[str, ...] = ()  # the inputs that bypass L2

    def __str__(self) -> str:
        if self.is_called:
            return f"the vendor's Matmul, on {self.cores} cores"
        values = ", ".join(f"{name[1:]} {value}" for name, value in self.variables.items())
        values += f"; L2 is bypassed for {', '.join(self.bypassing)}" * bool(self.bypassing)
        return f"{self.jobs:,} jobs on {self.cores} cores; {values}; {self.routine.summary}"


@dataclass(frozen=True)
class Launch:
    tasks: tuple[tuple[Task, ...], ...]  # of each stage
    variables: Mapping[str, int]  # the dims, and the choices between stages
    blocks: int


class Host:
    def __init__(self, kernel: TiledKernel, tilings: Tilings) -> None:
        arch = tilings.target.arch
        assert arch.rates
        assert arch.cube
        self._kernel, self._tilings, self._signal = kernel, tilings, round(arch.rates.signal)
        self._cube_cores, self._cube_rates = arch.rates.cube_cores, CubeRates.of(arch)

    def launch(self, dims: Mapping[str, int], cores: int) -> Launch:
        kernel, dims = self._kernel, self._kernel.with_derived(dims)
        choices: dict[int, Choice] = {}
        tasks: list[tuple[Task, ...]] = []
        for number, stage in enumerate(kernel.stages):
            if stage.ways:
                tasks.append(self._of_product(stage, dims))
                continue
            choice = self._tilings.choice(kernel, stage, dims, cores)
            if stage.replaces:
                apart = [(choices[at].price, n.evaluate(dims)) for at, n in stage.replaces.items()]
                choice = choice if choice and choice.price.beats(apart, self._signal) else None
            elif not choice:
                raise error(f"no tile of `{stage.writes[0].name}` fits the unified buffer")
            if not choice:
                tasks.append(())
                continue
            choices[number], routine = choice, stage.routines[choice.tiles.routine]
            variables = choice.tiles.variables(routine)
            bypassing = stage.streams * choice.price.bypasses_l2
            tasks.append(
                (Task(routine, variables, choice.cores, choice.price.jobs, bypassing=bypassing),)
            )
        chosen = {name: 0 if tasks[at] else -1 for name, at in kernel.choices.items()}
        chosen |= {name: choices[at].cores for name, at in kernel.core_counts.items()}
        blocks = max([1, *(choice.cores for choice in choices.values())])
        if kernel.cube_routines:
            on_cube = (x.cores for own in tasks for x in own if isinstance(x.routine, CubeRoutine))
            is_mixed = bool(choices or kernel.statements(Meet))
            blocks = max([(blocks + 1) // 2 if is_mixed else 1, *on_cube])
        return Launch(tuple(tasks), dims | chosen | {"$cores": blocks}, blocks)

    def _of_product(self, stage: TiledStage, dims: Mapping[str, int]) -> tuple[Task, ...]:
        step, routines, cores = stage.delegated, stage.cube_routines, self._cube_cores
        assert isinstance(step, Product)
        bests = [best_blocks(each, dims, cores, self._cube_rates) for each in routines]

        def task(routine: Routine, choice: BlockChoice, is_called: bool = False) -> Task:
            busy = choice.cores or min(cores, choice.jobs)
            return Task(routine, choice.blocks.variables, busy, choice.jobs, is_called)

        if step.is_called:
            (load,), own = loads_of(routines[0], dims), routines[0]
            if bests[0].cycles <= LONGEST_CALL and all(load[:4]):
                of_rows = step.ends and not step.has_groups_of_terms
                load = load._replace(rows=step.extents[step.row].evaluate(dims))
                shares = cores if of_rows else max(cores // load.matrices, 1)
                return (task(own, library_blocks(load, shares, own.sizes[0].most), True),)
        elif routines[1:]:
            chained, first, second = bests
            is_quicker = chained.cycles <= first.cycles + second.cycles + 2 * MEETING_CYCLES
            if not (is_quicker and all(x.evaluate(dims) >= 0 for x in routines[0].naturals)):
                return task(routines[1], first), task(routines[2], second)
        return (task(routines[0], bests[0]),)
