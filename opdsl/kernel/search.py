"""Looks for schedules that suit given cases better than the usual ones, by their estimates.

What it finds for a stage is one more routine for the host to choose, so the kernel still takes
every shape. Its effort is counted in statements of the tile IR, and never by the clock, so that it
always finds the same.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.program import Program
from opdsl.kernel.errors import Unfusable, Unsupported
from opdsl.kernel.estimate.estimator import Estimator, Run, Timing, timing_of
from opdsl.kernel.estimate.formulas import guessed
from opdsl.kernel.estimate.phases import Known
from opdsl.kernel.estimate.tiling import MOST_TRAFFIC, WORTH_OF_STREAMING, Choice, Tilings
from opdsl.kernel.loops.indices import is_known_to_host
from opdsl.kernel.loops.narrowing import MOST_POSITION
from opdsl.kernel.loops.nest import Stage, takes_a_loop
from opdsl.kernel.pipeline import Compilation, compiled, named_tensors, rescheduled
from opdsl.kernel.schedule.choosing import every_schedule
from opdsl.kernel.schedule.pricing import price_of
from opdsl.kernel.schedule.schedule import Schedule, Structure
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.routines import Routine
from opdsl.kernel.tile.statements import statements_in
from opdsl.support.errors import OpdslError, error

_LEAST_BYTES = 1 << 20  # of a case's tensors. Below that, the launch takes most of the time
_MOST_SHARES = 4  # a kernel of several stages takes as long with so many times fewer
_WORTHWHILE = 0.95  # of the time before, since a smaller gain is within an estimate's error
_LESS_TRAFFIC, _THRIFTY = 0.8, 0.9  # within that error, the kernel that moves much less is better
_NEAR_THE_LIMIT = 1.2
_LEAST_SHARE = 1 - _WORTHWHILE  # of the time, for a stage to be worth a trial
_MOST_CASES, _MOST_ROUTINES, _TRIALS_A_CASE = 8, 6, 6
_EFFORT_A_CASE, _MOST_EFFORT, _EFFORT_OF_TILING = 2200, 3600, 60
_LEAST_REPEATED = 3  # steps, for a tensor to be worth storing
_MOST_ROUGH = 1.5  # times the rough price of the schedule that it would replace


class _Trial(NamedTuple):
    promise: float  # the share of a case's time that it might save
    case: Bindings
    stage: Stage
    schedule: Schedule


class Search:
    """Among the kernels of one program. It keeps what it compiles. Not for threads to share."""

    def __init__(
        self, usual: Compilation, program: Program, target: Target, names: Collection[str] = ()
    ) -> None:
        """`names` are those by which an estimate tells the costliest lines."""
        self._program, self._target, self._names = program, target, names
        self._rates, self._tilings = target.arch.assumed_rates, Tilings(target)
        self.usual, self._structures = usual, {usual.structure: usual}
        self._extended: dict[tuple[int, Stage, Schedule], Compilation | None] = {}
        self._estimators: dict[int, tuple[Compilation, Estimator]] = {}
        self._runs: dict[tuple[int, Bindings, int], Run] = {}
        self._known, self._effort = Known(), 0

    def run(self, levels: Compilation, case: Bindings, cores: int) -> Run:
        if id(levels) not in self._estimators:
            estimator = Estimator(levels.tiles, self._tilings, self._names, self._known)
            self._estimators[id(levels)] = levels, estimator
        if (key := (id(levels), case, cores)) not in self._runs:
            _check_positions(levels, case)
            self._runs[key] = self._estimators[id(levels)][1].run(case, cores)
        return self._runs[key]

    def best(self, cases: Sequence[Bindings]) -> Compilation:
        best, self._runs, self._known.parts = self.usual, {}, {}
        if best.has_holes or not self._target.arch.rates:
            return best
        if not (cases := [case for case in self._largest(cases) if self._may_gain(case)]):
            return best
        best = self._tuned(best, cases)
        for structure in _leaner_structures(self.usual):
            keeps = any(x.keeps_rows for own in best.schedules.values() for x in own)  # at a price
            if not keeps and all(self._is_lean(best, case) for case in cases):
                break
            other = self._structured(structure)
            if not other.has_holes and all(self._timing(other, case) for case in cases):
                other = self._tuned(other, cases)
                best = self._leaner(best, other, cases)
        return best

    def _leaner(
        self, best: Compilation, other: Compilation, cases: Sequence[Bindings]
    ) -> Compilation:
        """As `_better`, but streaming is worth some time, and so is moving much less."""

        def gain(case: Bindings) -> int:
            new, old = (self._traffic(each, case) for each in (other, best))
            if min(new, old) <= MOST_TRAFFIC:
                return (new <= MOST_TRAFFIC) - (old <= MOST_TRAFFIC)
            return (new < _LESS_TRAFFIC * old) - (old < _LESS_TRAFFIC * new)

        if other.has_holes or not all(self._timing(other, case) for case in cases):
            return best
        return self._better(best, other, cases, WORTH_OF_STREAMING ** sum(map(gain, cases)))

    def _tuned(self, best: Compilation, cases: Sequence[Bindings]) -> Compilation:
        self._effort = min(_EFFORT_A_CASE * len(cases), _MOST_EFFORT)
        stored = _repeated_tensors(best, cases[0])
        is_usual = best is self.usual  # any other structure is to save a stage
        if stored and is_usual and self._affords(*best.tiles.routines, *best.tiles.cube_routines):
            best = self._leaner(best, self._structured(Structure(stored)), cases)
        for trial in _in_turns(self._trials(best, cases))[: _TRIALS_A_CASE * len(cases)]:
            schedules, stages = best.schedules[trial.stage], best.tiles.stages
            first = stages[best.lowering.units.index(trial.stage)].routines[0]
            is_new = trial.schedule not in schedules and len(schedules) < _MOST_ROUTINES
            if is_new and self._affords(first):
                best = self._with_trial(best, trial)
        return best

    def _largest(self, cases: Sequence[Bindings]) -> list[Bindings]:
        tiles = self.usual.tiles
        memories = {x.name: x for each in tiles.stages for x in (*each.reads, *each.writes)}
        sizes = {
            case: sum(x.byte_count.evaluate(dims) for x in memories.values())
            for case in {(*case.dims.values(),): case for case in cases}.values()
            for dims in [tiles.with_derived(case.dims)]
        }
        least = _LEAST_BYTES / min(max(len(tiles.stages), 1), _MOST_SHARES)
        large = sorted((x for x in sizes if sizes[x] >= least), key=lambda x: -sizes[x])
        return large[:: math.ceil(len(large) / _MOST_CASES) or 1]

    def _timing(self, levels: Compilation, case: Bindings) -> Timing | None:
        """None if the host would refuse the case."""
        try:
            return timing_of(self.run(levels, case, self._rates.vector_cores), self._rates)
        except OpdslError:
            return None

    def _may_gain(self, case: Bindings) -> bool:
        if not (timing := self._timing(self.usual, case)):
            return False
        is_slow = timing.whole > _NEAR_THE_LIMIT * (timing.limit + timing.launching)
        return is_slow or not self._is_lean(self.usual, case)

    def _is_lean(self, levels: Compilation, case: Bindings) -> bool:
        return self._traffic(levels, case) <= MOST_TRAFFIC

    def _traffic(self, levels: Compilation, case: Bindings) -> float:
        """What its stages together move, over its inputs and outputs."""
        run = self.run(levels, case, self._rates.vector_cores)
        choices = (self._choice(levels, stage, case) for stage in levels.schedules)
        least = sum(size for name, size in run.sizes.items() if run.roles[name] != "workspace")
        # The host takes each table to be whole, and an estimate each block.
        estimated = timing_of(run, self._rates).l2 * self._rates.l2_speed
        return min(sum(x.price.moved for x in choices if x), estimated) / max(least, 1)

    def _choice(self, levels: Compilation, stage: Stage, case: Bindings) -> Choice | None:
        tiles, at = levels.tiles, levels.lowering.units.index(stage)
        dims = tiles.with_derived(case.dims)
        return self._tilings.choice(tiles, tiles.stages[at], dims, self._rates.vector_cores)

    def _streams(self, levels: Compilation, stage: Stage, case: Bindings) -> bool:
        """Or is too small for that to matter."""
        choice = self._choice(levels, stage, case)
        return not choice or choice.price.streams or not choice.price.is_large

    def _rereads(self, levels: Compilation, stage: Stage, case: Bindings) -> bool:
        """Whether it does not stream, and has several tiles of a row on a core."""
        choice = self._choice(levels, stage, case)
        return bool(choice and choice.price.steps > choice.tiles.parts and not choice.price.streams)

    def _affords(self, *routines: Routine) -> bool:
        """If so, the effort of lowering and tiling as much again is spent."""
        effort = sum(_EFFORT_OF_TILING + sum(1 for _ in statements_in(x.body)) for x in routines)
        if effort > self._effort:
            return False
        self._effort -= effort
        return True

    def _better(
        self, best: Compilation, other: Compilation, cases: Sequence[Bindings], worth: float = 1
    ) -> Compilation:
        """By the geometric mean of their times, whose product may be `worth` times more."""
        ratio = math.inf if other.has_holes else 1 / worth
        for case in () if other.has_holes else cases:
            new, old = self._timing(other, case), self._timing(best, case)
            ratio *= new.whole / old.whole if new and old else math.inf
            ratio *= _THRIFTY if new and old and new.l2 < _LESS_TRAFFIC * old.l2 else 1
        return other if ratio < _WORTHWHILE ** len(cases) else best

    def _structured(self, structure: Structure) -> Compilation:
        if structure not in self._structures:
            self._structures[structure] = compiled(self._program, self._target, structure)
        return self._structures[structure]

    def _trials(self, levels: Compilation, cases: Sequence[Bindings]) -> Iterator[_Trial]:
        arch, units = self._target.arch, levels.lowering.units
        for case in cases:
            run, timing = (
                self.run(levels, case, self._rates.vector_cores),
                self._timing(levels, case),
            )
            assert timing
            for at, cycles in timing.stages.items():
                share = cycles / timing.whole
                if not isinstance(stage := units[at], Stage) or share < _LEAST_SHARE:
                    continue
                extents = {x: guessed(stage.extents[x], run.launch.variables) for x in stage.axes}
                own = levels.schedules[stage]
                now = min(price_of(each, stage, extents) for each in own)
                worth = WORTH_OF_STREAMING if self._rereads(levels, stage, case) else 1
                for schedule in _others(every_schedule(stage, arch), own):
                    ratio = price_of(schedule, stage, extents) / now / worth**schedule.keeps_rows
                    if ratio < _MOST_ROUGH:
                        promise = share * (1 - ratio / _MOST_ROUGH)
                        yield _Trial(promise, case, stage, schedule)

    def _with_trial(self, best: Compilation, trial: _Trial) -> Compilation:
        _, case, stage, schedule = trial
        if (key := (id(best), stage, schedule)) not in self._extended:
            try:
                self._extended[key] = rescheduled(best, stage, [*best.schedules[stage], schedule])
            except (Unsupported, Unfusable):
                self._extended[key] = None
        if not (other := self._extended[key]):
            return best
        # The host's own price is quick to work out, and mostly settles the matter.
        choice = self._choice(other, stage, case)
        if not choice or choice.tiles.routine != len(best.schedules[stage]):
            return best
        gain = self._streams(other, stage, case) - self._streams(best, stage, case)
        return self._better(best, other, [case], WORTH_OF_STREAMING**gain)


def _others(schedules: Iterable[Schedule], known: Sequence[Schedule]) -> list[Schedule]:
    """Without those that only list the rows or columns of an earlier one in another order."""
    firsts: dict[Schedule, Schedule] = {}
    for each in (*known, *schedules):
        key = replace(each, rows=tuple(sorted(each.rows)), columns=tuple(sorted(each.columns)))
        firsts.setdefault(key, each)
    return [each for each in firsts.values() if each not in known]


def _check_positions(levels: Compilation, case: Bindings) -> None:
    """As the host does."""
    dims = levels.tiles.with_derived(case.dims)
    most = max((x.evaluate(dims) for x in levels.position_bounds if is_known_to_host(x)), default=0)
    if most > MOST_POSITION:
        raise error(f"the kernel counts positions in 32 bits, and these may reach {most:,}")


def _in_turns(trials: Iterable[_Trial]) -> list[_Trial]:
    """By their promise, of which each earlier one for the same stage and case has taken half."""
    earlier, left = Counter[tuple[Stage, Bindings]](), dict[_Trial, float]()
    for trial in sorted(trials, key=lambda each: -each.promise):
        left[trial] = trial.promise * 0.5 ** earlier[trial.stage, trial.case]
        earlier[trial.stage, trial.case] += 1
    return sorted(left, key=lambda each: -left[each])


def _leaner_structures(usual: Compilation) -> Iterator[Structure]:
    """Those that may do without a stage, and so without its traffic."""
    stager = usual.lowering.stager
    if stager.tallies:
        yield Structure(has_tallies=True)
    if stager.tracer.has_stacked_windows:
        yield Structure(nests_windows=True)
    if stager.tracer.has_scanned_joins:
        yield Structure(scans_joins=True)


def _repeated_tensors(levels: Compilation, case: Bindings) -> tuple[str, ...]:
    """Those that take several steps, and that many jobs or several stages each work out anew."""
    tensors, dims = named_tensors(levels.steps, levels.lowering.stager), case.dims
    dims, times = levels.tiles.with_derived(dims), Counter[Node]()
    for stage in levels.schedules:
        for element in filter(tensors.__contains__, stage.elements):
            others = (guessed(stage.extents[x], dims) for x in {*stage.outer} - stage.free[element])
            times[element] += math.prod(others) * bool(stage.free[element])
    again = [x for x, count in times.items() if count > 1 and not any(map(takes_a_loop, walk([x])))]
    inner = {*walk(operand for element in again for operand in element.operands)}
    last = (x for x in again if x not in inner)
    costly = (x for x in last if sum(bool(y.operands) for y in walk([x])) >= _LEAST_REPEATED)
    return tuple(dict.fromkeys(str(tensors[element].name) for element in costly))
