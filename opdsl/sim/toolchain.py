"""The system's C++ compiler, and a cache of what it has made."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import shlex
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from opdsl.sim import processes
from opdsl.support import cache
from opdsl.support.compilers import HOW_TO_INSTALL, compiler_command
from opdsl.support.errors import error, reporting_os_errors
from opdsl.support.hashing import sha256_of

_KEPT_SECONDS = 14 * 24 * 3600
_LOCK, _SEAL = "lock", "seal"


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
        """A file that `make` writes, unless an intact one of the same ingredients is there."""
        recipe = ascii([_SEAL, self.command, self.version, name, *ingredients])
        entry = cache_folder("model") / hashlib.sha256(recipe.encode()).hexdigest()[:32]
        # Runs that need the same file take turns, and all but the first find it made.
        with reporting_os_errors(f"use the cache in {entry.parent}"), _locked(entry):
            if not _is_intact(entry):
                for path in entry.iterdir():
                    if path.name != _LOCK:
                        cache.discard(path)
                with tempfile.TemporaryDirectory(dir=entry) as scratch:
                    make(Path(scratch, name))
                    Path(scratch, name).replace(entry / name)
                (entry / _SEAL).write_bytes(_seal_of(entry))
                if entry.name.startswith("0"):  # now and then
                    _remove_unused(entry.parent)
        return entry / name


@contextlib.contextmanager
def _locked(entry: Path) -> Iterator[None]:
    if entry.is_symlink() or (entry.exists() and not entry.is_dir()):
        cache.discard(entry)
    cache.make_folder(entry)
    path = entry / _LOCK
    if os.path.lexists(path) and not (_is_plain(path) and os.access(path, os.W_OK)):
        cache.discard(path)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _is_plain(path: Path) -> bool:
    return stat.S_ISREG(path.lstat().st_mode)


def _is_intact(entry: Path) -> bool:
    try:
        return all(map(_is_plain, entry.iterdir())) and (entry / _SEAL).read_bytes() == _seal_of(
            entry
        )
    except OSError:
        return False


def _seal_of(entry: Path) -> bytes:
    """Ties the bytes and the permissions of each file to the entry's recipe."""
    files = sorted(path for path in entry.iterdir() if path.name not in (_LOCK, _SEAL))
    states = [(path.name, path.stat().st_mode & stat.S_IRWXU, sha256_of(path)) for path in files]
    return cache.digest(entry.name, states).encode()


def cache_folder(name: str) -> Path:
    """For code that will be run."""
    folder = Path(cache.location(), name).absolute()
    with reporting_os_errors(f"make the cache {folder}; XDG_CACHE_HOME names another place"):
        cache.make_folder(folder.parent)
        cache.make_folder(folder)
        status = folder.stat()
    if not cache.is_private(status):
        hint = "programs are run from it; remove it, or set XDG_CACHE_HOME"
        raise error(f"other users can write to the cache {folder}", hint=hint)
    return folder


def _remove_unused(folder: Path) -> None:
    """Each use of an entry rewrites its lock."""
    for lock in folder.glob(f"*/{_LOCK}"):
        with contextlib.suppress(OSError):  # another run is doing the same
            if lock.stat().st_mtime < time.time() - _KEPT_SECONDS:
                cache.discard(lock.parent)


@functools.cache
def _identified(command: tuple[str, ...]) -> Compiler:
    with reporting_os_errors(f"run {command[0]}"):
        done = subprocess.run([*command, "--version"], capture_output=True, errors="replace")
    if done.returncode:
        raise error(f"`{shlex.join(command)} --version` fails", hint=HOW_TO_INSTALL)
    return Compiler(command, done.stdout + os.uname().machine)
