"""The system's C++ compiler, and a cache of what it has made."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from opdsl.errors import error, reporting_os_errors

_INSTALL = (
    "install g++ or clang++ (`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`),"
    " or name one in $CXX; `eval` and `emit` need none"
)


class CompileError(Exception):
    """Its text is what the compiler said."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str

    @staticmethod
    def find() -> Compiler:
        if named := shlex.split(os.environ.get("CXX", "")):
            if not (path := shutil.which(named[0])):
                raise error(f"$CXX is `{named[0]}`, and there is no such program", hint=_INSTALL)
            return _identified((path, *named[1:]))
        if not (path := shutil.which("g++") or shutil.which("clang++")):
            raise error("the CPU model needs a C++17 compiler, and there is none", hint=_INSTALL)
        return _identified((path,))

    def run(self, *arguments: str | Path, folder: Path | None = None) -> None:
        done = subprocess.run(
            [*self.command, *arguments], cwd=folder, capture_output=True, errors="replace"
        )
        if done.returncode:
            raise CompileError(done.stderr.strip() or f"{self.command[0]} failed")

    def cached(self, name: str, ingredients: Iterable[str], make: Callable[[Path], None]) -> Path:
        """A file that `make` writes, unless one was made from the same ingredients before."""
        recipe = ascii([self.command, self.version, name, *ingredients])
        entry = cache_folder() / hashlib.sha256(recipe.encode()).hexdigest()[:32]
        result = entry / name
        if not result.exists():
            with reporting_os_errors(f"write to the cache in {cache_folder()}"):
                entry.mkdir(parents=True, exist_ok=True)
                # Runs that need the same file take turns, and all but the first find it made.
                with (entry / "lock").open("w") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    if not result.exists():
                        with tempfile.TemporaryDirectory(dir=entry) as scratch:
                            make(Path(scratch, name))
                            Path(scratch, name).replace(result)
        return result


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opdsl").absolute()


@functools.cache
def _identified(command: tuple[str, ...]) -> Compiler:
    with reporting_os_errors(f"run {command[0]}"):
        done = subprocess.run([*command, "--version"], capture_output=True, errors="replace")
    if done.returncode:
        raise error(f"`{shlex.join(command)} --version` fails", hint=_INSTALL)
    return Compiler(command, done.stdout + os.uname().machine)
