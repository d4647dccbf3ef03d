"""The system's C++ compiler, and a cache of what it has made."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from opdsl.errors import error, reporting_os_errors
from opdsl.sim import processes

_KEPT_SECONDS = 14 * 24 * 3600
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
        # With -pipe, a compiler that is killed leaves no temporary files.
        ended = processes.run([*self.command, "-pipe", *arguments], folder)
        if ended.status:
            raise CompileError(ended.errors.strip() or f"{self.command[0]} failed")

    def cached(self, name: str, ingredients: Iterable[str], make: Callable[[Path], None]) -> Path:
        """A file that `make` writes, unless one was made from the same ingredients before."""
        recipe = ascii([self.command, self.version, name, *ingredients])
        entry = _cache_folder() / hashlib.sha256(recipe.encode()).hexdigest()[:32]
        result = entry / name
        with reporting_os_errors(f"use the cache in {entry.parent}"):
            entry.mkdir(exist_ok=True)
            # Runs that need the same file take turns, and all but the first find it made.
            with (entry / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not result.exists():
                    with tempfile.TemporaryDirectory(dir=entry) as scratch:
                        make(Path(scratch, name))
                        Path(scratch, name).replace(result)
                    if entry.name.startswith("0"):  # now and then
                        _remove_unused(entry.parent)
        return result


def _cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = base / "opdsl" / "model"
    with reporting_os_errors(f"make the cache {folder}; XDG_CACHE_HOME names another place"):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        hint = "programs are run from it; remove it, or set XDG_CACHE_HOME"
        raise error(f"other users can write to the cache {folder}", hint=hint)
    return folder


def _remove_unused(folder: Path) -> None:
    """Each use of an entry rewrites its lock."""
    for lock in folder.glob("*/lock"):
        with contextlib.suppress(FileNotFoundError):  # another run is doing the same
            if lock.stat().st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(lock.parent)


@functools.cache
def _identified(command: tuple[str, ...]) -> Compiler:
    with reporting_os_errors(f"run {command[0]}"):
        done = subprocess.run([*command, "--version"], capture_output=True, errors="replace")
    if done.returncode:
        raise error(f"`{shlex.join(command)} --version` fails", hint=_INSTALL)
    return Compiler(command, done.stdout + os.uname().machine)
