"""From cases on disk to a report: emit, build, execute and verify."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opdsl.check.paths import RUN_RESULTS, folded
from opdsl.check.spec import Spec
from opdsl.golden.folders import PlacedCase
from opdsl.golden.run_results import COUNTERS, REPORTS, TIMELINE, RunResults
from opdsl.golden.writer import Evaluation
from opdsl.ir.program import Role, variants_of
from opdsl.kernel.target.chips import Target
from opdsl.project import generated_files
from opdsl.project.emitting import emit_project
from opdsl.run import earlier_project
from opdsl.run.registered import Operator, RegisteredProject
from opdsl.run.report import CaseRun, RunReport
from opdsl.sim import processes
from opdsl.sim.counters import Counters
from opdsl.sim.executable import Executable, KernelError, build, check_limits, check_profile
from opdsl.sim.toolchain import Compiler
from opdsl.support.errors import error
from opdsl.support.ownership import notes_on_kept, refuse
from opdsl.support.results import EmittedVariant, WrittenCase
from opdsl.verify.verdict import Verdict

PROJECT = "kernel"
_TRAP = re.compile(r"(op_kernel/variant_\w+\.h):\d+: error: Trap")
_Verify = Callable[[Path, Path], Verdict]


@dataclass(frozen=True)
class Session:
    spec: Spec
    placed: Sequence[PlacedCase]  # all that are selected, so that every shard emits one project
    out: Path
    target: Target
    cores: int | None
    ub_bytes: int | None
    lenient: bool
    timeout: float  # in seconds, for each case
    force: bool
    profile: bool
    arithmetic: bool  # without it there are no results, and the cases lie elsewhere

    def check(self) -> None:
        """Refuses what it can before anything is written."""
        Compiler.find()
        check_limits(self.cores, self.ub_bytes, self.timeout)
        check_profile(self.target.arch.number, self.profile, self.arithmetic)
        if registered := RegisteredProject.at(self.out / PROJECT):
            registered.target(self.target)
        else:
            earlier_project.check_target(self.out / PROJECT, self.target.arch.number)
        taken = RUN_RESULTS, *(REPORTS if self.profile else [COUNTERS])
        for each in self.placed:
            for port in each.case.program.ports:
                top = folded((each.folder / port.file).parts[0])
                if top == PROJECT or folded(Path(port.file).parts[0]) in taken:
                    raise error(
                        f"{each.folder / port.file} of {each} is in the way",
                        hint=f"`run` keeps the project in {PROJECT}/, "
                        f"and results and {' and '.join(taken[1:])} in {RUN_RESULTS}/",
                    )

    def run(
        self, evaluation: Evaluation, jobs: int, verify: _Verify, echo: Callable[[str], None]
    ) -> RunReport:
        op, arch, project = self.spec.name, self.target.arch.number, self.out / PROJECT
        results = list(map(self._results_of, evaluation.cases))
        in_the_way = {path: why for each in results for path, why in each.objections().items()}
        refuse({} if self.force else evaluation.objections | in_the_way)
        # The project comes first, since what stands in its way shows only once it is planned.
        edited, registered = generated_files.edited_files(project), RegisteredProject.at(project)
        is_kept = edited or registered
        variants, notes = ((), self._notes_on_kept(registered)) if is_kept else self._emit()
        cases = evaluation.write()
        for each in results:
            each.clear(self.force)
        notes += tuple(evaluation.notes)
        report = RunReport(
            op, arch, project, variants, edited, (), notes=notes, is_registered=bool(registered)
        )
        echo(report.opening)
        runs = []
        try:
            program = registered.build(arch) if registered else build(project, arch)
        except KernelError as failure:
            report = replace(report, failure=str(failure))
        else:
            run_case = functools.partial(self._run_case, program, verify)
            with processes.pool(jobs) as pool:
                for run in pool.map(run_case, evaluation.cases, cases, results):
                    echo(str(run))
                    runs.append(run)
        kept = notes_on_kept([path for each in results for path in each.kept])
        later = (*kept, *(_notes_on_unfilled(runs, edited) if is_kept else ()))
        report = replace(report, cases=tuple(runs), later_notes=later)
        echo(report.closing)
        return report

    def _results_of(self, placed: PlacedCase) -> RunResults:
        ports = placed.case.program.ports_of(Role.OUTPUT)
        names = [name for port in ports for name in (port.file, port.actual) if name]
        return RunResults(self.out / placed.folder, names)

    def _emit(self) -> tuple[tuple[EmittedVariant, ...], tuple[str, ...]]:
        """The variants, and notes on what the earlier project had and this one has not."""
        project, selected = self.out / PROJECT, [each.case for each in self.placed]
        earlier = earlier_project.variants_in(generated_files.recorded_files(project))
        earlier_arch, arch = earlier_project.arch_of(project), self.target.arch.number
        emitted = emit_project(self.spec, selected, self.target, project, self.force)
        variants = emitted.variants
        gone = ", ".join(sorted(set(earlier) - {variant.name for variant in variants}))
        notes = [f"removed {gone}, which no selected case uses"] if gone else []
        if earlier_arch not in (arch, None):
            notes.append(f"the project was for {earlier_arch}, and is now for {arch}")
        notes += notes_on_kept([project / n for n in emitted.written if n.endswith(".orig")])
        return variants, tuple(notes)

    def _notes_on_kept(self, registered: RegisteredProject | None) -> tuple[str, ...]:
        project, programs = self.out / PROJECT, variants_of([each.case for each in self.placed])
        target = registered.target(self.target) if registered else self.target
        is_emitted = bool(generated_files.recorded_files(project))
        if not (is_emitted and earlier_project.is_outdated(project, self.spec, programs, target)):
            return ()
        return (
            "this project was emitted from another spec, other params or options, or by another"
            " opdsl; `opdsl emit` brings it up to date, and loses no edit",
        )

    def _run_case(
        self,
        program: Executable | Operator,
        verify: _Verify,
        placed: PlacedCase,
        case: WrittenCase,
        results: RunResults,
    ) -> CaseRun:
        results.begin()
        arguments: Sequence[str | Path] = "--actual", case.folder
        if isinstance(program, Operator):
            try:
                arguments = program.call(placed.case, case.folder, case.folder / RUN_RESULTS)
            except KernelError as misfit:
                results.abandon()
                return CaseRun(case, None, str(misfit), "", Counters.parse(""))
            program = program.program
        outcome = program.execute(
            *arguments,
            cores=self.cores,
            ub_bytes=self.ub_bytes,
            lenient=self.lenient,
            timeout=self.timeout,
            profile=self.profile,
            arithmetic=self.arithmetic,
        )
        verdict, timeline = None, outcome.timeline
        if outcome.passed:
            traces = {TIMELINE: timeline.trace()} if timeline else {}
            results.finish({COUNTERS: outcome.counters.to_json(), **traces})
            verdict = verify(case.folder, case.folder / RUN_RESULTS) if self.arithmetic else None
        else:
            results.abandon()
        trace = results.folder / TIMELINE if timeline else None
        return CaseRun(
            case, verdict, outcome.messages, outcome.output, outcome.counters, timeline, trace
        )


def _notes_on_unfilled(runs: Sequence[CaseRun], edited: Sequence[str]) -> tuple[str, ...]:
    """Of the generated kernels, only a skeleton has a Trap."""
    trapped = dict.fromkeys(name for run in runs for name in _TRAP.findall(run.messages))
    return tuple(
        f"{name} is still a skeleton; fill in its Compute, and run again"
        for name in trapped
        if name not in edited
    )
