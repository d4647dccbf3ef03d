"""From a case to an estimate of its kernel's time. It compiles only the case's own form."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from opdsl.check.spec import Spec
from opdsl.ir.nodes import Bindings
from opdsl.ir.program import Case, Program, Role, variants_of
from opdsl.kernel.estimate.estimator import Run, Timing, timing_of, timing_of_members
from opdsl.kernel.lengths import with_shape_reports
from opdsl.kernel.pipeline import Compilation, compiled
from opdsl.kernel.search import Search
from opdsl.kernel.target.chips import ARCHS, Target
from opdsl.project.dealing import dealt
from opdsl.project.folding.applying import folded
from opdsl.project.folding.foldings import Folding, foldings_of
from opdsl.support.collecting import collection_paused
from opdsl.support.errors import Span, error
from opdsl.support.estimates import CostlyLine, Estimate, Pipe
from opdsl.syntax import tree

_Member = tuple[Program, Bindings]


class Estimates:
    """It keeps what it has compiled. Not for threads to share."""

    def __init__(self, spec: Spec, target: Target) -> None:
        if not target.arch.rates:
            timed = " or ".join(arch.number for arch in ARCHS if arch.rates)
            message = f"too little is published of {target.arch.number} to estimate a time"
            raise error(message, hint=f"choose {timed}")
        self._spec, self._target, self._rates = spec, target, target.arch.rates
        self._places = _places(spec)
        self._foldings: list[Folding] = []
        self._searches: dict[Program, Search] = {}

    @collection_paused()
    def of(self, case: Case) -> Estimate:
        """For the kernel that is emitted if just this case is selected."""
        if not case.program.ports_of(Role.OUTPUT):
            raise error(
                f"every output of `{self._spec.name}` is an empty list, so there is no kernel"
            )
        folding, members = self._members(case)
        bests = {
            form: self._search(form).best([x for own, x in members if own is form])
            for form in dict.fromkeys(form for form, _ in members)
        }
        return self._of_members(case, folding, members, bests)

    def of_project(self, cases: Sequence[Case]) -> Iterator[Estimate]:
        """For the kernels that are emitted for all of them together."""
        from opdsl.project.plan import plan_project  # which `of` need not wait for
        from opdsl.project.scheduling import scheduled

        plan = scheduled(plan_project(self._spec, variants_of(cases), self._target), cases)
        for case in cases:
            _, variant = plan.selected[case.program]
            levels = {form.program: form.kernel.levels for form in variant.forms}
            self._check_whole(variant.kernel.levels)
            self._searches = {x: self._new_search(x, own) for x, own in levels.items()}
            own = folded(variant.folding, case) if variant.folding else [(0, case.bindings)]
            members = [(variant.forms[at].program, each) for at, each in own]
            yield self._of_members(case, variant.folding, members, levels)

    def _of_members(
        self,
        case: Case,
        folding: Folding | None,
        members: Sequence[_Member],
        levels: Mapping[Program, Compilation],
    ) -> Estimate:
        def run(member: _Member, cores: int) -> Run:
            return self._search(member[0]).run(levels[member[0]], member[1], cores)

        if folding and folding.members:
            return self._estimate(case, *self._dealt(members, run))
        alone = run(members[0], self._rates.vector_cores)
        return self._estimate(case, [alone], timing_of(alone, self._rates))

    def _members(self, case: Case) -> tuple[Folding | None, list[_Member]]:
        for folding in self._foldings_of(case.program):
            members = [(folding.forms[form], each) for form, each in folded(folding, case)]
            if all(self._suits(form, bool(folding.members)) for form, _ in members):
                self._foldings += [folding] * (folding not in self._foldings)
                return folding, members
        self._check_whole(self._search(case.program).usual)
        return None, [(case.program, case.bindings)]

    def _check_whole(self, levels: Compilation) -> None:
        if levels.has_holes:
            raise error(
                f"{self._spec.name} has no kernel to estimate, only a skeleton"
                + f": {'; '.join(levels.refusals)}" * bool(levels.refusals),
                hint="`opdsl run --profile` estimates it once its Compute is filled in",
            )

    def _foldings_of(self, program: Program) -> Iterator[Folding]:
        yield from (each for each in self._foldings if each.takes(program))
        is_plain = not any(x.length or x.sharers for x in program.arguments)
        for members in dict.fromkeys([self._spec.member_lists if is_plain else (), ()]):
            yield from foldings_of(self._spec, program, members, [program], is_for_host=False)

    def _suits(self, form: Program, is_member: bool) -> bool:
        usual = self._search(form).usual
        return not (usual.has_holes or (is_member and usual.tiles.cube_routines))

    def _search(self, form: Program) -> Search:
        if form not in self._searches:
            usual = compiled(with_shape_reports(form), self._target)
            self._searches[form] = self._new_search(form, usual)
        return self._searches[form]

    def _new_search(self, form: Program, usual: Compilation) -> Search:
        return Search(usual, with_shape_reports(form), self._target, self._places)

    def _dealt(
        self, members: Sequence[_Member], run: Callable[[_Member, int], Run]
    ) -> tuple[list[Run], Timing]:
        runs: dict[int, Run] = {}

        def plan(at: int, cores: int) -> int:
            runs[at] = run(members[at], cores)
            return runs[at].launch.blocks

        work = [
            sum(math.prod(own.sizes(x.storage.stored.shape)) for x in form.arguments)
            for form, own in members
        ]
        cores = self._rates.vector_cores
        placed = [(runs[at], first) for at, first in dealt(work, cores, plan)]
        blocks = min(max(first + x.launch.blocks for x, first in placed), cores)
        return [each for each, _ in placed], timing_of_members(placed, blocks, self._rates)

    def _estimate(self, case: Case, runs: Sequence[Run], timing: Timing) -> Estimate:
        whole, per_microsecond = timing.whole, self._rates.gigahertz * 1000
        by_line = defaultdict[tuple[str, str], float](float)
        for name, cycles in timing.names.items():
            by_line[_line_of(self._places.get(name, self._spec.op.name.span))] += cycles
        lines = (CostlyLine(*line, cycles / per_microsecond) for line, cycles in by_line.items())
        stages = (
            f"stage {at}, an estimated {cycles / per_microsecond:,.1f} µs: "
            + "; then ".join(map(str, next(filter(None, (x.launch.tasks[at:] for x in runs)))[0]))
            for at, cycles in sorted(timing.stages.items())
        )
        return Estimate(
            microseconds=whole / per_microsecond,
            launching=timing.launching / whole,
            memory=timing.memory / whole,
            l2=timing.l2 / whole,
            pipes={Pipe(kind, x.value): busy / whole for (kind, x), busy in timing.pipes.items()},
            op=self._spec.name,
            case=case.name,
            arch=self._target.arch.number,
            limit=timing.limit / per_microsecond,
            lines=tuple(sorted(lines, key=lambda line: -line.microseconds)),
            assumptions=tuple(dict.fromkeys(x for run in runs for x in run.assumptions)),
            stages=tuple(stages),
        )


def _places(spec: Spec) -> dict[str, Span]:
    """Where the op gives each name its value. Of several such places, the last."""
    places: dict[str, Span] = {}
    parts = (part for level in tree.levels(spec.op) for part in level)
    for part in sorted(parts, key=lambda part: part.span.start):
        match part:
            case tree.Assign(targets=names):
                places |= {name.text: name.span for name in names}
            case tree.Tensor(name=name) | tree.Collect(target=name):
                places[name.text] = name.span
    return places


def _line_of(span: Span) -> tuple[str, str]:
    text = span.source.text
    start = text.rfind("\n", 0, span.start) + 1
    return str(span).rpartition(":")[0], text[start:].partition("\n")[0].strip()
