"""Writes a set of files so that a failure leaves none of them behind, and a kill leaves a mark.

`tempfile` and `os.replace` make one file whole, but no library does that for a folder's files.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from opdsl.support.errors import error, reporting_os_errors

# A folder has a mark while it is being written, and keeps it if that never ends.
MARK = ".opdsl-writing"
CASE_MARK = f"{MARK}-case"
_TURN_MARK = f"{MARK}-turn"


class Staging:
    """Files wait under hidden names, until `commit` moves them into place."""

    def __init__(self, folder: Path, mark: str) -> None:
        self._folder, self._mark = folder, mark
        self._prefix = f"{mark}.{os.urandom(6).hex()}."
        self._waiting: dict[str, Path] = {}
        self._numbers = itertools.count()
        self._prepared: set[Path] = set()
        self._created: list[Path] = []
        self._lock: int | None = None
        self._keeps_mark = False

    def path_for(self, name: str) -> Path:
        """Beside its target, which a link may have put on another disk."""
        if name not in self._waiting:
            self._prepare(parent := (self._folder / name).parent)
            self._waiting[name] = parent / f"{self._prefix}{next(self._numbers)}"
        return self._waiting[name]

    def discard(self, name: str) -> None:
        self._waiting.pop(name).unlink()

    def commit(
        self, removing: Iterable[str] = (), keeping: Iterable[str] = (), note: bytes = b""
    ) -> list[Path]:
        """Sets aside, then removes, then moves in the order of writing.

        The mark holds `note` meanwhile. Gives the new paths of those of `keeping` that were there.
        """
        with (self._folder / self._mark).open("ab") as mark:
            mark.write(note)
        self._keeps_mark = True
        kept = [self._set_aside(name) for name in keeping if os.path.lexists(self._folder / name)]
        for name in removing:
            (self._folder / name).unlink(missing_ok=True)
        for name, path in self._waiting.items():
            path.replace(self._folder / name)
        self._waiting.clear()
        self._created.clear()
        self.mark_as_whole()
        return kept

    def _set_aside(self, name: str) -> Path:
        """As NAME.orig, or else NAME.2.orig and so on, so that no earlier one is lost."""
        numbered = (f"{name}.{number}.orig" for number in itertools.count(2))
        free = next(
            each
            for each in itertools.chain([f"{name}.orig"], numbered)
            if each not in self._waiting and not os.path.lexists(self._folder / each)
        )
        return (self._folder / name).rename(self._folder / free)

    def mark_as_whole(self) -> None:
        """The mark will go, even if a kill left it."""
        self._keeps_mark = False

    def open(self) -> None:
        """Waits for any other run that is writing the folder."""
        mark = self._folder / self._mark
        while self._lock is None:
            self._create(self._folder)
            self._keeps_mark = os.path.lexists(mark)
            self._lock = _lock(mark, is_new=not self._keeps_mark)
        self._prepare(self._folder)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # the next run clears away what this one cannot
            for path in self._waiting.values():
                path.unlink(missing_ok=True)
            if self._lock is not None and not self._keeps_mark:
                (self._folder / self._mark).unlink()
            for folder in reversed(self._created):
                folder.rmdir()
        if self._lock is not None:
            os.close(self._lock)

    def _prepare(self, folder: Path) -> None:
        """With the lock held, any file that waits here is that of a run that was killed."""
        if folder not in self._prepared and not self._create(folder):
            for name in os.listdir(folder):  # noqa: PTH208
                if name.startswith(f"{self._mark}."):
                    (folder / name).unlink()
        self._prepared.add(folder)

    def _create(self, folder: Path) -> bool:
        """False if it was there already."""
        if folder.is_dir():
            return False
        for each in reversed((folder, *folder.parents)):
            if not each.is_dir():
                if each.is_symlink():
                    raise error(f"cannot write to {each}: it is a link to no folder")
                each.mkdir(exist_ok=True)
                self._created.append(each)
        return True


def _lock(path: Path, is_new: bool) -> int | None:
    """A descriptor that holds the lock, or None if another run made or removed the file first."""
    creating = os.O_CREAT | os.O_EXCL if is_new else 0
    overtaken = FileExistsError if is_new else FileNotFoundError
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | creating, 0o666)
    except overtaken:
        return None
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(os.close, descriptor)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                on_failure.pop_all()
                return descriptor
    return None


def _nearest(path: Path) -> Path:
    """The first of `path` and its parents that exists."""
    while not path.exists() and path != path.parent:
        path = path.parent
    return path


def check_room(folder: Path, names: Iterable[str]) -> None:
    """Refuses, before any work, a file where a folder must go and the reverse."""
    with reporting_os_errors(f"write to {folder}"):
        nearest = _nearest(folder)
        if nearest != folder and nearest.is_dir():
            return
        for path in (folder / name for name in names):
            if path.is_dir():
                raise error(f"cannot write {path}: it is a folder")
            if not (parent := _nearest(path.parent)).is_dir():
                raise error(f"cannot write {path}: {parent} is a file")


@contextlib.contextmanager
def staged(folder: Path, mark: str = MARK) -> Iterator[Staging]:
    with (
        reporting_os_errors(f"write to {folder}"),
        contextlib.closing(Staging(folder, mark)) as staging,
    ):
        staging.open()
        yield staging


@contextlib.contextmanager
def taking_turn(folder: Path) -> Iterator[None]:
    """Keeps others who take turns out of `folder`, for work that reads back what it wrote."""
    check_room(folder, [_TURN_MARK])
    with contextlib.closing(Staging(folder, _TURN_MARK)) as staging:
        with reporting_os_errors(f"write to {folder}"):
            staging.open()
        staging.mark_as_whole()
        yield
