"""What `run` found."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from opdsl.sim.counters import Counters
from opdsl.sim.timeline import Timeline
from opdsl.support.results import EmittedVariant, WrittenCase
from opdsl.verify.verdict import Verdict


@dataclass(frozen=True)
class CaseRun:
    case: WrittenCase
    verdict: Verdict | None  # None if the kernel did not finish, or did no arithmetic
    messages: str  # why not, or the warnings of a lenient run
    output: str  # what the kernel printed
    counters: Counters
    timeline: Timeline | None = None
    trace: Path | None = None  # its file

    @property
    def passed(self) -> bool:
        return self.is_only_timed or (self.verdict is not None and self.verdict.passed)

    @property
    def is_only_timed(self) -> bool:
        return self.verdict is None and self.timeline is not None

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        state = "time" if self.is_only_timed else "ok  " if self.passed else "FAIL"
        heading = f"{state}  {self.case.name or self.case.op}"
        files = self.verdict.files if self.verdict is not None else ()
        details = [self.output.strip("\n"), self.messages]
        details += [f"{self.timeline}\ntrace: {self.trace}"] if self.timeline else []
        weak = set(map(str, self.case.warnings))  # which the command tells of as `eval` does
        for file in files:
            warnings = tuple(warning for warning in file.warnings if warning not in weak)
            if warnings or not file.passed:
                details.append(str(replace(file, warnings=warnings)))
        lines = [textwrap.indent(detail, " " * 6) for detail in details if detail]
        return "\n".join([f"{heading}: {self.counters}" if files else heading, *lines])


@dataclass(frozen=True)
class RunReport:
    op: str
    arch: str
    project: Path
    variants: tuple[EmittedVariant, ...]  # none for an edited project, which is not emitted again
    edited: tuple[str, ...]
    cases: tuple[CaseRun, ...]
    failure: str | None = None  # why the project could not be built
    notes: tuple[str, ...] = ()  # on how the project differs from what was there, or asked for
    later_notes: tuple[str, ...] = ()  # those that only running could show
    is_registered: bool = False  # such a project is not emitted again either

    @property
    def passed(self) -> bool:
        return self.failure is None and all(case.passed for case in self.cases)

    def __bool__(self) -> bool:
        """So that `assert run_spec(...)` can fail."""
        return self.passed

    @property
    def summary(self) -> str:
        passed = sum(case.passed for case in self.cases)
        verb = "timed, and none verified," if any(x.is_only_timed for x in self.cases) else "passed"
        outcome = "nothing ran" if self.failure else f"{passed} of {len(self.cases)} {verb}"
        return f"{self.op}: {outcome} on the CPU model of {self.arch}, which is not a device"

    @property
    def opening(self) -> str:
        tiers = ", ".join(dict.fromkeys(variant.tier for variant in self.variants))
        state = f"run as it is, with edits to {', '.join(self.edited)}" if self.edited else tiers
        if self.is_registered:
            state = f"a registered operator, {state or 'run as it is'}"
        return "\n".join([f"{self.project}: {state}", *(f"note: {note}" for note in self.notes)])

    @property
    def closing(self) -> str:
        lines = [self.failure, *(f"note: {note}" for note in self.later_notes)]
        if not self.passed:
            reasons = dict.fromkeys(v.reason for v in self.variants if v.tier == "skeleton")
            advice = f"fill in Compute under {self.project / 'op_kernel'}, and run again"
            lines += [f"hint: this is a skeleton ({reason}); {advice}" for reason in reasons]
        return "\n".join([*filter(None, lines), self.summary])

    def __str__(self) -> str:
        return "\n".join([self.opening, *map(str, self.cases), self.closing])
