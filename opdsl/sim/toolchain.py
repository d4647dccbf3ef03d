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

from opdsl import cache
from opdsl.compilers import HOW_TO_INSTALL, compiler_command
from opdsl.errors import error, reporting_os_errors
from opdsl.sim import processes

_KEPT_SECONDS = 14 * 24 * 3600


class CompileError(Exception):
    """Its text is what the compiler said."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str

    @staticmethod
    def find() -> Compiler:
        return _identified(compiler_command("the CPU model"))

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
    folder = Path(cache.location(), "model").absolute()
    with reporting_os_errors(f"make the cache {folder}; XDG_CACHE_HOME names another place"):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        status = folder.stat()
    if not cache.is_private(status):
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
        raise error(f"`{shlex.join(command)} --version` fails", hint=HOW_TO_INSTALL)
    return Compiler(command, done.stdout + os.uname().machine)
