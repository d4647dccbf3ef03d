"""A program built against the model, and its runs."""

from __future__ import annotations

import functools
import math
import os
import re
import signal
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opdsl.golden.run_results import RunResults
from opdsl.kernel.target.chips import Target
from opdsl.sim import compilation, processes, sources
from opdsl.sim.counters import Counters
from opdsl.sim.timeline import Timeline
from opdsl.sim.toolchain import CompileError
from opdsl.support.errors import error, reporting_os_errors
from opdsl.support.ownership import refuse

_Path = str | os.PathLike[str]
_BREACH = re.compile(r"^(.+?):(\d+): (?:error|warning): .*\[[a-z-]+\]$", re.MULTILINE)
_TIMED = ("2201", "3510")  # the rows of src/rates.cpp
_TIMEOUT_HINT = "  hint: look for a loop that never ends; a large case may need a longer --timeout"
_ARITHMETIC_HINT = "  hint: floats that read as 0 may be the cause; try it without --no-arithmetic"


class KernelError(Exception):
    """A kernel that does not compile, breaks a rule or crashes. Its text says where."""


@dataclass(frozen=True)
class Outcome:
    passed: bool
    output: str
    messages: str  # the model's errors and warnings, and the host code's
    counters: Counters
    timeline: Timeline | None = None  # of a profiled run that passed


@dataclass(frozen=True)
class Executable:
    path: Path
    root: Path  # where its sources lie
    arch: str

    def run(
        self,
        case_folders: Iterable[_Path],
        cores: int | None = None,
        ub_bytes: int | None = None,
        lenient: bool = False,
        timeout: float = math.inf,
    ) -> list[Counters]:
        """Runs a project on cases that `eval` wrote, and leaves the results under `actual/`."""
        counters = []
        folders = list(map(Path, case_folders))
        refuse({at: why for each in folders for at, why in RunResults(each).objections().items()})
        for folder in folders:
            (own := RunResults(folder)).clear()
            own.begin()
            outcome = self.execute(
                "--actual", folder, cores=cores, ub_bytes=ub_bytes, lenient=lenient, timeout=timeout
            )
            if not outcome.passed:
                own.abandon()
                raise KernelError(outcome.messages)
            own.finish({})
            counters.append(outcome.counters)
        return counters

    def execute(
        self,
        *arguments: _Path,
        folder: _Path | None = None,
        cores: int | None = None,
        ub_bytes: int | None = None,
        lenient: bool = False,
        timeout: float = math.inf,
        profile: bool = False,
        arithmetic: bool = True,
    ) -> Outcome:
        """Runs the program once, in `folder`. `cores` and `ub_bytes` replace the chip's own."""
        check_limits(cores, ub_bytes, timeout)
        check_profile(self.arch, profile, arithmetic)
        scratch = functools.partial(tempfile.NamedTemporaryFile, "r", errors="replace")
        with scratch() as log, scratch() as times:
            model = dict(COUNTERS=log.name, CORES=cores, UB_BYTES=ub_bytes, LENIENT=lenient)
            model |= dict(TIMELINE=profile and times.name, NO_ARITHMETIC=not arithmetic)
            environment = {k: v for k, v in os.environ.items() if not k.startswith("OPDSL_MODEL_")}
            environment |= {f"OPDSL_MODEL_{k}": str(v) for k, v in model.items() if v}
            ended = processes.run([self.path, *arguments], folder, environment, timeout)
            is_cut_off = ended.status is None or ended.status < 0  # perhaps within a line
            counters = Counters.parse("" if is_cut_off else log.read())
            timeline = Timeline.parse(times.read()) if profile and ended.status == 0 else None
        messages = _BREACH.sub(self._with_source_line, ended.errors.strip())
        if ended.status is None:
            messages += f"\nerror: the program was stopped after {timeout:g} s\n{_TIMEOUT_HINT}"
        elif ended.status < 0:
            messages += f"\nerror: the program crashed: {signal.strsignal(-ended.status)}"
        elif ended.status and not messages:
            messages = f"error: the program ended with status {ended.status}"
        if ended.status != 0 and not arithmetic:
            messages += f"\n{_ARITHMETIC_HINT}"
        return Outcome(ended.status == 0, ended.output, messages.strip(), counters, timeline)

    def _with_source_line(self, breach: re.Match[str]) -> str:
        path, number = self.root / breach[1], int(breach[2])
        lines = sources.read(path).split("\n")[number - 1 : number] if path.is_file() else []
        shown = [line.strip().encode(errors="replace").decode() for line in lines]
        return "\n  | ".join([str(path) + breach[0][len(breach[1]) :], *shown])


def check_limits(cores: int | None, ub_bytes: int | None, timeout: float) -> None:
    if not timeout > 0:
        raise error(f"--timeout takes seconds above 0, or inf for no limit, not {timeout:g}")
    for flag, size, most in (("--cores", cores, 65535), ("--ub-bytes", ub_bytes, 1 << 20)):
        if size is not None and not 1 <= size <= most:
            raise error(f"{flag} takes 1 to {most}, not {size}")


def check_profile(arch: str, profile: bool, arithmetic: bool) -> None:
    if not (profile or arithmetic):
        raise error("a run without arithmetic gives only times, so it needs --profile")
    if profile and arch not in _TIMED:
        raise error(
            f"there is no timeline for {arch}",
            hint=f"times are published for {' and '.join(_TIMED)}",
        )


def build(project: _Path, arch: str | int = "2201") -> Executable:
    """Builds a project of the `direct` style as it is: each `.cpp` and `.asc` at its top."""
    folder = Path(project)
    if not (folder / "main.cpp").is_file():
        raise error(f"{folder} has no main.cpp", hint="the model runs projects of the direct style")
    files = sorted(path for path in folder.iterdir() if path.suffix in (".asc", ".cpp"))
    return _built(dict.fromkeys(files), folder, arch, ())


def build_source(source: _Path, arch: str | int = "2201", flags: Sequence[str] = ()) -> Executable:
    """Builds one `.asc` or `.cpp` file that has its own `main`."""
    return _built({Path(source): None}, Path(source).parent, arch, flags)


def build_library(folder: _Path, files: Sequence[str], arch: str | int = "2201") -> Path:
    """Builds some files of a folder into a shared library, which exports just what they mark."""
    paths = dict.fromkeys(Path(folder, name) for name in files)
    return _built(paths, Path(folder), arch, ["-shared"]).path


def build_registered(project: Path, entry: str, arch: str) -> Executable:
    """With the model's stand-in for the vendor's framework, which src/framework describes."""
    main = (
        '#include "model/registered_kernel.h"\n'
        f'#include "op_kernel/{entry}.cpp"\n'
        "int main(int count, char** words)"
        f" {{ return AscendC::Model::RunRegistered({entry}, count, words); }}\n"
    )
    host = dict.fromkeys(sorted(project.glob("op_host/*.cpp")))
    return _built({**host, project / "opdsl_framework.cpp": main}, project, arch, ())


def _built(
    files: Mapping[Path, str | None], root: Path, arch: str | int, flags: Sequence[str]
) -> Executable:
    number = Target.named(str(arch), "direct", 9).arch.number
    top = root.resolve()
    try:
        with reporting_os_errors(f"read the sources in {root}"):
            resolved = {top / file.relative_to(root): text for file, text in files.items()}
            return Executable(compilation.link(resolved, top, number, flags), root, number)
    except CompileError as failure:
        raise KernelError(f"error: the code in {root} does not compile:\n{failure}") from None
