"""Results that outlive the process, each filed under a hash of all that it was made from.

The cache only ever saves time: where it is missing, damaged, read-only or open to other users, the
result is made again, and takes the place of a damaged entry. It stays because parsing and checking
take longer than a small case, and `functools.cache` ends with the process.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import pickle
import stat
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar, cast

T = TypeVar("T")

MOST_ENTRIES = 2000
_NOT_STORED = (OSError, pickle.PicklingError, RecursionError)
# What decides a case's bytes. The commands and the emitter may change without outdating any.
_DECISIVE = ("support", "syntax", "check", "ir", "numerics", "std", "golden")
_STORES = ContextVar("stores", default=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@functools.cache
def digest_of_code(*packages: str) -> str:
    code, root = hashlib.sha256(), Path(__file__).parents[1]
    for package in packages:
        for folder, inner, names in os.walk(root / package):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(names):
                if (
                    name.endswith((".py", ".lark", ".op"))
                    and (path := Path(folder, name)).is_file()
                ):
                    code.update(f"\0{package}/{name}\0".encode() + path.read_bytes())
    return code.hexdigest()


CODE = digest_of_code(*_DECISIVE)  # on import, so that it describes the code that is running


def remembered(make: Callable[[], T], *key: object) -> T:
    """`make()`, or what it gave for the same `key`, whose `repr` must say all that matters."""
    name = digest(sys.version, *key)
    with contextlib.suppress(Exception), _private_folder() as folder:  # damage can raise anything
        return cast(T, _load(folder, name))
    value = make()
    if not _STORES.get():
        return value
    with contextlib.suppress(*_NOT_STORED), _private_folder() as folder:
        _store(folder, name, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        if name.startswith("0"):  # now and then, since a listing costs more than an entry does
            _trim(folder)
    return value


@contextlib.contextmanager
def own_file(*key: object) -> Iterator[str | None]:
    """The path of an entry that a library reads and writes itself, or None if there can be none.

    It is private, since it may hold a pickle, and locked, since it may be written in place.
    """
    name, path = digest(sys.version, *key), None
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CREAT * _STORES.get()
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError), _private_folder() as folder:
            held.callback(os.close, file := os.open(name, flags, 0o600, dir_fd=folder))
            _require_private(file)
            fcntl.flock(file, fcntl.LOCK_EX)
            path = f"{location()}/{name}" if stat.S_ISREG(os.fstat(file).st_mode) else None
        yield path


@contextlib.contextmanager
def reading_only() -> Iterator[None]:
    """Within it, this thread stores nothing."""
    token = _STORES.set(False)
    try:
        yield
    finally:
        _STORES.reset(token)


def location() -> str:
    """The standard has a relative XDG_CACHE_HOME ignored."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    return f"{base if base.startswith('/') else os.path.expanduser('~/.cache')}/opdsl"  # noqa: PTH111


def is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def make_folder(path: Path) -> None:
    """One of the cache's own. A file in its place may be anyone's, and is moved aside."""
    if path.is_file():
        path.rename(f"{path}.{os.urandom(4).hex()}.orig")
    path.mkdir(0o700, parents=True, exist_ok=True)
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        with contextlib.suppress(OSError):  # it may still be good for reading
            path.chmod(path.stat().st_mode | stat.S_IRWXU)


def discard(path: Path) -> None:
    """Whatever a damaged entry has become."""
    if path.is_dir() and not path.is_symlink():
        path.chmod(0o700)
        for inner in path.iterdir():
            discard(inner)
        path.rmdir()
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _private_folder() -> Iterator[int]:
    """A descriptor, so that the folder that was checked is the one that is used."""
    if not (path := location()).startswith("/"):  # there is no home
        raise NotADirectoryError(path)
    try:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        make_folder(Path(path))
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(folder)
        yield folder
    finally:
        os.close(folder)


def _require_private(descriptor: int) -> None:
    """Whoever can write a pickle can run code in its reader."""
    if not is_private(os.fstat(descriptor)):
        raise PermissionError


def _load(folder: int, name: str) -> object:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    with open(name, "rb", buffering=0, opener=opener) as file:
        _require_private(file.fileno())
        checksum, data = file.read(32), file.read()
    if _checksum(name, data) != checksum:
        raise pickle.UnpicklingError
    return pickle.loads(data)


def _checksum(name: str, data: bytes) -> bytes:
    """With the name, or one whole entry could pass for another."""
    return hashlib.sha256(name.encode() + data).digest()


def _store(folder: int, name: str, data: bytes) -> None:
    draft = os.urandom(8).hex()
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(_checksum(name, data) + data)
    discard(Path(location(), name))
    os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _trim(folder: int) -> None:
    """Drops the older half of a full cache."""
    names = [entry.name for entry in os.scandir(folder) if entry.is_file()]
    if len(names) > MOST_ENTRIES:
        names.sort(key=lambda name: os.stat(name, dir_fd=folder).st_mtime_ns)
        for name in names[: len(names) // 2]:
            os.unlink(name, dir_fd=folder)
