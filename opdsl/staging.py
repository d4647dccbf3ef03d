"""Writes a set of files so that a failure leaves none of them behind."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from opdsl.errors import error, reporting_os_errors


class Staging:
    """Files wait in a hidden folder, on the same disk, until `commit` moves them into place."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder = folder
        self._scratch = scratch
        self._waiting: dict[str, Path] = {}

    def path_for(self, name: str) -> Path:
        return self._waiting.setdefault(name, self._scratch / str(len(self._waiting)))

    def commit(self, removing: Iterable[str] = ()) -> None:
        """Removes first, then moves in the order of writing: a record of the rest goes last."""
        for parent in {(self._folder / name).parent for name in self._waiting} - {self._folder}:
            parent.mkdir(parents=True, exist_ok=True)
        for name in removing:
            (self._folder / name).unlink(missing_ok=True)
        for name, path in self._waiting.items():
            path.replace(self._folder / name)


def _nearest(path: Path) -> Path:
    """The first of `path` and its parents that exists."""
    return path if path.exists() or path == path.parent else _nearest(path.parent)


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
        nearest, scratch = _nearest(folder), folder / f".opdsl-{os.urandom(6).hex()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            scratch.mkdir()
            try:
                yield Staging(folder, scratch)
            finally:
                for left_over in list(scratch.iterdir()):
                    left_over.unlink()
                scratch.rmdir()
        except BaseException:
            with contextlib.suppress(OSError):  # one that is not empty is in use after all
                for created in itertools.takewhile(nearest.__ne__, scratch.parents):
                    created.rmdir()
            raise
