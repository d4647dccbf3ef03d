"""What a case's folder holds before a run changes it."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from opdsl.check import paths
from opdsl.golden import manifest
from opdsl.golden.manifest import Entry
from opdsl.golden.manifest_schema import check_manifest
from opdsl.support.errors import Mistake, OpdslError
from opdsl.support.json_files import NewerFormat
from opdsl.support.ownership import Content, Ledger
from opdsl.support.staging import CASE_MARK


class EarlierCase:
    """While a folder's files are exchanged, its mark holds the old manifest and the new.

    Whatever a kill leaves is thus known as opdsl's by its hash, and no edit of a manifest is lost.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_marked = os.path.lexists(folder / CASE_MARK)
        self.objection: str | None = None  # to replacing the manifest
        manifests = [*(self._noted() if self.is_marked else ()), *self._present()]
        self.manifest = manifests[-1] if manifests else None
        files = [file for each in manifests for file in contents_of(each["files"]).items()]
        self.ledger = Ledger(folder, ((paths.checked_file(path), each) for path, each in files))

    def note_for_mark(self, new: Entry | None = None) -> bytes:
        manifests = filter(None, [self.manifest, new])
        return "".join(f"\n{json.dumps(each)}\n" for each in manifests).encode()

    def _noted(self) -> Iterator[Entry]:
        for line in (self.folder / CASE_MARK).read_bytes().splitlines():
            with contextlib.suppress(ValueError, RecursionError, Mistake):  # cut short by the kill
                check_manifest(noted := json.loads(line))
                yield noted

    def _present(self) -> list[Entry]:
        if not os.path.lexists(self.folder / paths.MANIFEST):
            return []
        reason = ""
        try:
            if found := manifest.read(self.folder):
                return [found]
        except NewerFormat:
            raise
        except OpdslError as failure:
            reason = f" ({failure.diagnostics[0].message})"
        self.objection = f"is in the way, and is no manifest of opdsl{reason}"
        return []


def contents_of(entries: Sequence[Entry]) -> dict[str, Content]:
    """By path. A shared file counts as supplied if any of its tensors is."""
    supplied = {entry["path"] for entry in entries if entry.get("source") == "supplied"}

    def size(entry: Entry) -> int | None:
        if entry["role"] == "text":
            return None
        return int(entry["part"]["file_bytes"] if "part" in entry else entry["bytes"])

    return {e["path"]: Content(e["sha256"], size(e), e["path"] in supplied) for e in entries}
