"""Whose a file is. opdsl replaces or removes only what it wrote itself, and nobody has changed."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opdsl.support.errors import Diagnostic, OpdslError
from opdsl.support.hashing import is_all_zero, sha256_of

FOREIGN = "is in the way, and opdsl has no record of it"
CHANGED = "has changed since opdsl wrote it"
SUPPLIED = "was supplied, and may be the only copy"
_MOST_NAMED = 100


@dataclass(frozen=True)
class Content:
    sha256: str | None  # None for zeros, which may be too many to hash
    size: int | None = None
    is_supplied: bool = False


class Ledger:
    """What opdsl has recorded of the files in a folder. After a kill, a name may recur."""

    def __init__(self, folder: Path, entries: Iterable[tuple[str, Content]]) -> None:
        self.folder = folder
        self.entries: dict[str, list[Content]] = {}
        for name, content in entries:
            self.entries.setdefault(name, []).append(content)
        self.hashes: dict[object, str] = {}  # so that one command reads a file once

    def holds(self, name: str, content: Content) -> bool:
        try:
            status = (path := self.folder / name).stat()
        except OSError:  # missing, or a link to nothing
            return False
        if not stat.S_ISREG(status.st_mode) or content.size not in (None, status.st_size):
            return False
        if content.sha256 is None:
            return is_all_zero(path)
        version = name, status.st_ino, status.st_size, status.st_ctime_ns
        if version not in self.hashes:
            self.hashes[version] = sha256_of(path)
        return self.hashes[version] == content.sha256

    def objection(self, name: str) -> str | None:
        """Why the file of this name must not be lost. None if it is opdsl's, or is not there."""
        if not os.path.lexists(self.folder / name):
            return None
        if name not in self.entries:
            return FOREIGN
        if not (held := [each for each in self.entries[name] if self.holds(name, each)]):
            return CHANGED
        return SUPPLIED if all(each.is_supplied for each in held) else None

    def removable(self) -> list[str]:
        """opdsl's own files, less those that a link has put outside the folder."""
        return [
            name
            for name in self.entries
            if (path := self.folder / name).is_file()
            and path.resolve().is_relative_to(self.folder.resolve())
            and not self.objection(name)
        ]


def refuse(objections: Mapping[Path, str]) -> None:
    """Stops a command that would lose these files, if there are any."""
    lines = [f"{path} {objection}" for path, objection in objections.items()]
    if len(lines) > _MOST_NAMED:
        lines[_MOST_NAMED:] = [f"and {len(lines) - _MOST_NAMED:,} more files"]
    if lines:
        hint = "choose another place with -o, or pass --force, which keeps each old file as *.orig"
        raise OpdslError(*map(Diagnostic, lines[:-1]), Diagnostic(lines[-1], hint=hint))


def notes_on_kept(paths: Sequence[Path]) -> list[str]:
    return [f"kept the earlier file as {path}" for path in paths]
