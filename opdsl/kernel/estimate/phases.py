"""A kernel as phases: what its cores do between two meetings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from opdsl.ir.sizes import ZERO, Size
from opdsl.kernel.estimate.control import Action, Control, sources_of
from opdsl.kernel.estimate.core import Core, Effort, Key
from opdsl.kernel.estimate.formulas import contents_of, stand_in_of
from opdsl.kernel.estimate.host import Host, Launch, Task
from opdsl.kernel.estimate.tiling import Tilings
from opdsl.kernel.loops.products import Product
from opdsl.kernel.schedule.work import work_of
from opdsl.kernel.tile.cube import EndRelay, HandOver
from opdsl.kernel.tile.pruning import variables_of
from opdsl.kernel.tile.routines import CORE, PARTS, TEAMS, CubeRoutine, Routine, TiledKernel
from opdsl.kernel.tile.statements import (
    For,
    If,
    Meet,
    MeetVectors,
    Place,
    Run,
    Set,
    Statement,
    parts_of,
    statements_in,
)

_SAMPLED_CUBES = 3
_TILES = "$tiles_"  # the counts of tiles along the axes, from the outermost in


@dataclass(frozen=True)
class Part:
    """One task's share of a phase."""

    stage: int
    task: Task
    busiest: Effort
    traffic: Mapping[Key, float]  # of all its cores
    times: float = 1
    first_core: int = 0


@dataclass
class Phase:
    parts: list[Part] = field(default_factory=list)
    meetings: float = 0


@dataclass
class Known:
    """What the kernels that have routines in common need to work out just once."""

    cores: dict[tuple[int, bool], tuple[Core, list[str]]] = field(default_factory=dict)
    parts: dict[Hashable, tuple[Part, list[str]]] = field(default_factory=dict)  # and assumptions


class Phases(Control):
    """Not for threads to share."""

    most_samples = 24

    def __init__(self, kernel: TiledKernel, tilings: Tilings, known: Known) -> None:
        super().__init__()
        self.kernel, self.host = kernel, Host(kernel, tilings)
        self._rates = tilings.target.arch.assumed_rates
        self._known, self._case = known, tuple[Hashable, ...]()
        self._phases: list[Phase] = []
        self._launch: Launch
        loops = (x for x in statements_in(kernel.body) if isinstance(x, For))
        self._repeated = {x.stage for loop in loops for x in loop.inside if isinstance(x, Run)}
        self._is_relaying = False
        self._steps = [self.block((statement,)) for statement in kernel.body]

    def of(self, launch: Launch, settings: Mapping[str, Any]) -> list[list[Phase]]:
        """In periods, such as a loop, within which L2's contents are taken to stay alike."""
        self._launch, self._phases = launch, [Phase()]
        self.variables.clear()
        self.variables.update({**settings, **launch.variables})
        self._case = tuple(x for x in self.variables.items() if x[0][0] != "$")
        self.guesses.clear()
        self.turns_taken = 0
        self.assumptions.clear()
        ends = [0]
        for statement, step in zip(self.kernel.body, self._steps, strict=True):
            count = len(self._phases)
            step()
            is_last_beat = isinstance(statement, For) and len(self._phases) > count
            ends.append(max(len(self._phases) - 1 + is_last_beat, ends[-1]))
        spans = zip(ends, [*ends[1:], len(self._phases)], strict=True)
        return [self._phases[start:end] for start, end in spans if start < end]

    def stand_for(self, count: float, samples: Iterator[object]) -> None:
        at, earlier = len(self._phases) - 1, len(self._phases[-1].parts)
        scale = count / sum(1 for _ in samples)
        # The last turn's parts that no meeting has ended yet recur in the phase of the next.
        is_open = at == len(self._phases) - 1
        for phase in self._phases[at:] if is_open else self._phases[at:-1]:
            first = earlier if is_open else 0
            phase.parts[first:] = [replace(x, times=x.times * scale) for x in phase.parts[first:]]
            phase.meetings *= scale

    def action_of(self, statement: Statement) -> Action | None:
        if isinstance(statement, Run):
            return lambda: self._run(statement.stage)
        if isinstance(statement, Set) and isinstance(place := statement.value, Place):
            return lambda: self._pass_test(place)
        return (lambda: self._meet(statement)) if isinstance(statement, Meet) else None

    def _pass_test(self, result: Place) -> None:
        self.variables[stand_in_of(result)] = lambda _: 1
        self.assumptions["what a mask hides is finite, so that it may be left out"] = None

    def _meet(self, meeting: Meet) -> None:
        """The legs of a beat overlap as its steps do between meetings, and are priced alike."""
        if isinstance(meeting, HandOver | EndRelay):
            was_relaying, self._is_relaying = self._is_relaying, isinstance(meeting, HandOver)
            if not (was_relaying and isinstance(meeting, HandOver) and meeting.begins_beat):
                return
        self._phases[-1].meetings += 1
        if not isinstance(meeting, MeetVectors):
            self._phases.append(Phase())

    def _run(self, stage: int) -> None:
        for task in self._launch.tasks[stage]:
            core, steering = self._core_of(task)
            own = (*task.variables.items(),), task.cores, task.jobs, task.bypassing
            key = core, self._case, own, *map(self.variables.get, steering)
            if key not in self._known.parts:
                core.assumptions = {}
                self._known.parts[key] = self._part(stage, task, core), [*core.assumptions]
            part, assumptions = self._known.parts[key]
            self.assumptions |= dict.fromkeys(assumptions)
            self._phases[-1].parts.append(part)

    def _core_of(self, task: Task) -> tuple[Core, list[str]]:
        if (key := (id(task.routine), task.is_called)) not in self._known.cores:
            core = Core(task.routine, self._rates, task.is_called)
            self._known.cores[key] = core, sorted(self._steering(task.routine))
        return self._known.cores[key]

    def _steering(self, routine: Routine) -> set[str]:
        """The variables on which more depends than where its copies lie."""
        used: list[object] = []
        for statement in statements_in(routine.body):
            if isinstance(statement, For):
                used += statement.start, statement.stop, statement.step
            elif isinstance(statement, If):
                used.append(statement.condition)
            elif work := work_of(statement, self._rates):
                used += (term.count for term in work.terms)
                used += (work.window.length, work.window.runs) if work.window else ()
        return sources_of(variables_of(used), routine.body)

    def _part(self, stage: int, task: Task, core: Core) -> Part:
        own = self.kernel.stages[stage]
        variables = {**self.variables, **task.variables, **self._group_ends(own.delegated, core)}
        cold = {memory.name for memory in own.reads if memory.role == "input"}
        if stage in self._repeated:
            cold = {name for name in cold if _moves_on(name, task.routine)}
        sampled = _sampled_cores(task)
        efforts = [core.effort(variables | {str(CORE): at}, cold, task.bypassing) for at in sampled]
        traffic = defaultdict[Key, float](float)
        for effort, cores in zip(efforts, sampled.values(), strict=True):
            for key, amount in effort.traffic.items():
                traffic[key] += amount * cores
        for at in _crossing_cores(task, core.variables):
            efforts.append(core.effort(variables | {str(CORE): at}, cold, task.bypassing))
        return Part(stage, task, max(efforts, key=lambda each: each.cycles), traffic)

    def _group_ends(self, step: object, core: Core) -> dict[str, Callable[[int], int]]:
        if not (isinstance(step, Product) and step.ends):
            return {}
        place = Place(step.ends.memory.name, step.ends.memory.dtype)
        if ends := self.variables.get(contents_of(place.memory)):
            return {stand_in_of(place): lambda at: ends[at % len(ends)]}
        whole: Size = step.depth if step.has_groups_of_terms else step.all_rows
        count, groups = (x.evaluate(self.variables) for x in (whole, step.extents[step.batch[0]]))
        core.assumptions["the groups are of equal size"] = None
        return {stand_in_of(place): lambda at: (at % groups + 1) * count // groups}


def _moves_on(memory: str, routine: Routine) -> bool:
    """Whether the turns of a loop read different parts of it, and so do not find those in L2."""
    places = [x for x in parts_of(routine.body) if isinstance(x, Place) and x.memory == memory]
    return any(x.startswith("$turn") for x in sources_of(variables_of(places), routine.body))


def _crossing_cores(task: Task, variables: Mapping[str, Any]) -> list[int]:
    """One whose jobs cross into the next tile of an outer axis, so that it renews what it holds."""
    if not any(isinstance(x, If) and x.besides != ZERO for x in statements_in(task.routine.body)):
        return []
    teams, parts, inner = task.variables[str(TEAMS)], task.variables[str(PARTS)], task.jobs
    shares = list(enumerate(pairwise(task.jobs * team // teams for team in range(teams + 1))))
    for tiles in [x for name, x in variables.items() if name.startswith(_TILES) and x > 1]:
        if (inner := inner // tiles) <= 1:
            break
        if crossing := [(b - a, team) for team, (a, b) in shares if a // inner < (b - 1) // inner]:
            return [max(crossing)[1] * parts]
    return []


def _sampled_cores(task: Task) -> dict[int, float]:
    """Among them is one with the most jobs. With each, for how many cores' traffic it stands."""
    if isinstance(task.routine, CubeRoutine):
        cores = max(task.cores, 1)
        places = {cores * at // _SAMPLED_CUBES for at in range(_SAMPLED_CUBES)}
        return dict.fromkeys(sorted(places), cores / len(places))
    teams, parts = task.variables[str(TEAMS)], task.variables[str(PARTS)]
    shares = [task.jobs * (team + 1) // teams - task.jobs * team // teams for team in range(teams)]
    return {shares.index(max(shares)) * parts: parts * task.jobs / max(*shares, 1)}
