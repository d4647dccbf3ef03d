"""A program built against the model, and its runs."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from opdsl.emit.targets import Target
from opdsl.errors import error, reporting_os_errors
from opdsl.sim import compilation, sources
from opdsl.sim.counters import Counters
from opdsl.sim.toolchain import CompileError

_Path = str | os.PathLike[str]
_BREACH = re.compile(r"^(.+?):(\d+): (?:error|warning): .*\[[a-z-]+\]$", re.MULTILINE)


class KernelError(Exception):
    """A kernel that does not compile, breaks a rule or crashes. Its text says where."""


@dataclass(frozen=True)
class Outcome:
    passed: bool
    output: str
    messages: str  # the model's errors and warnings, and the host code's
    counters: Counters


@dataclass(frozen=True)
class Program:
    executable: Path
    root: Path  # where its sources lie

    def run(
        self,
        case_folders: Iterable[_Path],
        cores: int | None = None,
        ub_bytes: int | None = None,
        lenient: bool = False,
    ) -> list[Counters]:
        """Runs a project on cases that `eval` wrote, and leaves the results under `actual/`."""
        counters = []
        for folder in case_folders:
            outcome = self.execute(
                "--actual", folder, cores=cores, ub_bytes=ub_bytes, lenient=lenient
            )
            if not outcome.passed:
                raise KernelError(outcome.messages)
            counters.append(outcome.counters)
        return counters

    def execute(
        self,
        *arguments: _Path,
        folder: _Path | None = None,
        cores: int | None = None,
        ub_bytes: int | None = None,
        lenient: bool = False,
    ) -> Outcome:
        """Runs the program once, in `folder`. `cores` and `ub_bytes` replace the chip's own."""
        check_sizes(cores, ub_bytes)
        with tempfile.NamedTemporaryFile("r") as log:
            model = dict(COUNTERS=log.name, CORES=cores, UB_BYTES=ub_bytes, LENIENT=lenient)
            environment = {k: v for k, v in os.environ.items() if not k.startswith("OPDSL_MODEL_")}
            environment |= {f"OPDSL_MODEL_{k}": str(v) for k, v in model.items() if v}
            done = subprocess.run(
                [self.executable, *arguments],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
            counters = Counters.parse(log.read())
        messages = _BREACH.sub(self._with_source_line, done.stderr.strip())
        if done.returncode < 0:
            messages += f"\nerror: the program crashed: {signal.strsignal(-done.returncode)}"
        elif done.returncode and not messages:
            messages = f"error: the program ended with status {done.returncode}"
        return Outcome(done.returncode == 0, done.stdout, messages.strip(), counters)

    def _with_source_line(self, breach: re.Match[str]) -> str:
        path, number = self.root / breach[1], int(breach[2])
        lines = sources.read(path).split("\n")[number - 1 : number] if path.is_file() else []
        shown = [line.strip().encode(errors="replace").decode() for line in lines]
        return "\n  | ".join([str(path) + breach[0][len(breach[1]) :], *shown])


def check_sizes(cores: int | None, ub_bytes: int | None) -> None:
    for flag, size, most in (("--cores", cores, 65535), ("--ub-bytes", ub_bytes, 1 << 20)):
        if size is not None and not 1 <= size <= most:
            raise error(f"{flag} takes 1 to {most}, not {size}")


def build(project: _Path, arch: str | int = "2201") -> Program:
    """Builds a project of the `direct` style as it is: each `.cpp` and `.asc` at its top."""
    folder = Path(project)
    if not (folder / "main.cpp").is_file():
        raise error(f"{folder} has no main.cpp", hint="the model runs projects of the direct style")
    files = sorted(path for path in folder.iterdir() if path.suffix in (".asc", ".cpp"))
    return _built(files, folder, arch, ())


def build_source(source: _Path, arch: str | int = "2201", flags: Sequence[str] = ()) -> Program:
    """Builds one `.asc` or `.cpp` file that has its own `main`."""
    return _built([Path(source)], Path(source).parent, arch, flags)


def _built(files: Sequence[Path], root: Path, arch: str | int, flags: Sequence[str]) -> Program:
    number = Target.named(str(arch), "direct", 9).arch.number
    top = root.resolve()
    try:
        with reporting_os_errors(f"read the sources in {root}"):
            return Program(
                compilation.link([top / f.name for f in files], top, number, flags), root
            )
    except CompileError as failure:
        raise KernelError(f"error: the code in {root} does not compile:\n{failure}") from None
