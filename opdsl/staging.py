"""Writes a set of files so that a failure leaves none of them behind."""

from __future__ import annotations

import contextlib
import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from opdsl.errors import error, reporting_os_errors


class Staging:
    """Files wait in the folder under hidden names, until `commit` moves them into place."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._prefix = f".opdsl-{os.urandom(6).hex()}-"
        self._waiting: dict[str, Path] = {}

    def path_for(self, name: str) -> Path:
        if name not in self._waiting:
            self._waiting[name] = self._folder / f"{self._prefix}{len(self._waiting)}"
        return self._waiting[name]

    def discard(self) -> None:
        for path in self._waiting.values():
            path.unlink(missing_ok=True)

    def commit(self, removing: Iterable[str] = ()) -> None:
        """Removes first, then moves in the order of writing: a record of the rest goes last."""
        for parent in {posixpath.dirname(name) for name in self._waiting} - {""}:
            (self._folder / parent).mkdir(parents=True, exist_ok=True)
        for name in removing:
            (self._folder / name).unlink(missing_ok=True)
        for name, path in self._waiting.items():
            path.replace(self._folder / name)
        self._waiting.clear()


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
def staged(folder: Path) -> Iterator[Staging]:
    with reporting_os_errors(f"write to {folder}"):
        nearest, staging = _nearest(folder), Staging(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            yield staging
        except BaseException:
            with contextlib.suppress(OSError):  # a folder that is not empty is in use after all
                staging.discard()
                for created in itertools.takewhile(nearest.__ne__, [folder, *folder.parents]):
                    created.rmdir()
            raise
        staging.discard()
