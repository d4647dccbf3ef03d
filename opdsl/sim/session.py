"""From cases on disk to a report: emit, build, execute and verify."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from opdsl.check.paths import RUN_RESULTS, folded
from opdsl.emit import generated_files
from opdsl.emit.project import emit_project
from opdsl.emit.targets import Target
from opdsl.errors import error, reporting_os_errors
from opdsl.golden.folders import PlacedCase
from opdsl.ir.program import Role, variants_of
from opdsl.results import EmittedVariant, WrittenCase
from opdsl.sim import drift, processes
from opdsl.sim.executable import Executable, KernelError, build, check_limits
from opdsl.sim.report import CaseRun, RunReport
from opdsl.sim.toolchain import Compiler
from opdsl.staging import staged
from opdsl.verify.verdict import Verdict

PROJECT = "kernel"
COUNTERS = "model_counters.json"
_TRAP = re.compile(r"(op_kernel/variant_\w+\.h):\d+: error: Trap")


@dataclass(frozen=True)
class Session:
    placed: Sequence[PlacedCase]  # all that are selected, so that every shard emits one project
    out: Path
    target: Target
    cores: int | None
    ub_bytes: int | None
    lenient: bool
    timeout: float  # in seconds, for each case

    def check(self) -> None:
        """Refuses what it can before anything is written."""
        Compiler.find()
        check_limits(self.cores, self.ub_bytes, self.timeout)
        drift.check_target(self.out / PROJECT, self.target.arch.number)
        for each in self.placed:
            for port in each.case.program.ports:
                top = folded((each.folder / port.file).parts[0])
                if top == PROJECT or folded(Path(port.file).parts[0]) in (RUN_RESULTS, COUNTERS):
                    raise error(
                        f"{each.folder / port.file} of {each} is in the way",
                        hint=f"`run` keeps the project in {PROJECT}/, "
                        f"and results and {COUNTERS} in {RUN_RESULTS}/",
                    )

    def run(
        self, cases: Sequence[WrittenCase], jobs: int, verify: Callable[[Path, Path], Verdict]
    ) -> RunReport:
        op, arch, project = self.placed[0].spec.name, self.target.arch.number, self.out / PROJECT
        self._remove_results({case.folder for case in cases})
        edited = generated_files.edited_files(project)
        variants, notes = ((), self._notes_on_edited(op)) if edited else self._emit(op)
        try:
            program = build(project, arch)
        except KernelError as failure:
            return RunReport(op, arch, project, variants, edited, (), str(failure), notes)
        with processes.pool(jobs) as pool:
            runs = tuple(pool.map(lambda case: self._run_case(program, case, verify), cases))
        if edited:
            notes += _notes_on_unfilled(runs, edited)
        return RunReport(op, arch, project, variants, edited, runs, notes=notes)

    def _emit(self, op: str) -> tuple[tuple[EmittedVariant, ...], tuple[str, ...]]:
        """The variants, and notes on what the earlier project had and this one has not."""
        project, selected = self.out / PROJECT, [each.case for each in self.placed]
        earlier = drift.variants_in(generated_files.recorded_files(project))
        earlier_arch, arch = drift.arch_of(project), self.target.arch.number
        variants = emit_project(op, selected, self.target, project, False).variants
        gone = ", ".join(sorted(set(earlier) - {variant.name for variant in variants}))
        notes = [f"removed {gone}, which no selected case uses"] if gone else []
        if earlier_arch not in (arch, None):
            notes.append(f"the project was for {earlier_arch}, and is now for {arch}")
        return variants, tuple(notes)

    def _notes_on_edited(self, op: str) -> tuple[str, ...]:
        programs = variants_of([each.case for each in self.placed])
        if not drift.is_outdated(self.out / PROJECT, op, programs, self.target):
            return ()
        return (
            "this project was emitted from another spec, other params or options, or by another"
            " opdsl; `opdsl emit` brings it up to date, and loses no edit",
        )

    def _remove_results(self, folders: set[Path]) -> None:
        """Every file that `verify` would take for a result, so that an old one cannot pass."""
        for each in self.placed:
            if (folder := self.out / each.folder) in folders:
                ports = each.case.program.ports_of(Role.OUTPUT)
                names = [Path(name) for p in ports for name in (p.file, p.actual) if name]
                names += [*(name.with_suffix(".npy") for name in names), Path(COUNTERS)]
                with reporting_os_errors(f"remove the old results in {folder / RUN_RESULTS}"):
                    for name in names:
                        (folder / RUN_RESULTS / name).unlink(missing_ok=True)

    def _run_case(
        self, program: Executable, case: WrittenCase, verify: Callable[[Path, Path], Verdict]
    ) -> CaseRun:
        outcome = program.execute(
            "--actual",
            case.folder,
            cores=self.cores,
            ub_bytes=self.ub_bytes,
            lenient=self.lenient,
            timeout=self.timeout,
        )
        verdict = None
        if outcome.passed:
            results = case.folder / RUN_RESULTS
            with staged(results) as staging:
                staging.path_for(COUNTERS).write_text(outcome.counters.to_json())
                staging.commit()
            verdict = verify(case.folder, results)
        else:
            self._remove_results({case.folder})  # the program may have ended within one
        return CaseRun(case, verdict, outcome.messages, outcome.output, outcome.counters)


def _notes_on_unfilled(runs: Sequence[CaseRun], edited: Sequence[str]) -> tuple[str, ...]:
    """Of the generated kernels, only a skeleton has a Trap."""
    trapped = dict.fromkeys(name for run in runs for name in _TRAP.findall(run.messages))
    return tuple(
        f"{name} is still a skeleton; fill in its Compute, and run again"
        for name in trapped
        if name not in edited
    )
