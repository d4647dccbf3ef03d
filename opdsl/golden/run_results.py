"""The results that the CPU model leaves under a case's `actual/`, and their record."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from opdsl.check.paths import RUN_RESULTS, checked_file
from opdsl.golden import manifest
from opdsl.golden.array_files import stand_ins
from opdsl.support.errors import Mistake, OpdslError, error, reporting_os_errors
from opdsl.support.hashing import sha256_of
from opdsl.support.json_files import read_json
from opdsl.support.ownership import Content, Ledger, refuse
from opdsl.support.staging import check_room, staged

COUNTERS, TIMELINE = REPORTS = "model_counters.json", "timeline.json"
RECORD = ".opdsl-results.json"
_PATHS = ("path", "actual")
_FORMAT = {"format": "opdsl-results", "format_version": 1}


def own_results(case: Path) -> list[str]:
    """Those that are as a run left them, and then their record; by path from the case's folder."""
    if not (recorded := _recorded(case / RUN_RESULTS)):
        return []
    names = Ledger(case / RUN_RESULTS, _contents(recorded)).removable()
    return [f"{RUN_RESULTS}/{name}" for name in (*names, RECORD)]


class RunResults:
    """The place of every file that `verify` would take for a result is cleared for a run.

    A file there that a killed run or release 0.1.0 may have written has no hash to show it. It is
    set aside without asking, and goes if the new result is the same.
    """

    def __init__(self, case: Path, declared: Iterable[str] = ()) -> None:
        """`declared` has the paths of goldens and results that the manifest is yet to list."""
        self._case, self.folder = case, case / RUN_RESULTS
        goldens = {checked_file(entry[key]): entry for entry in _outputs(case) for key in _PATHS}
        paths = (each for name in (*declared, *goldens) for each in stand_ins(Path(name)))
        self._names = [*dict.fromkeys(map(str, paths)), *REPORTS]
        if not (recorded := _recorded(self.folder)) and _has_counters(self.folder):
            recorded = dict.fromkeys(self._names[:-1])  # that release wrote no timeline
        self._unproven = {name for name, sha256 in recorded.items() if not sha256}
        copies = ((name, Content(entry["sha256"])) for name, entry in goldens.items())
        self._ledger = Ledger(self.folder, [*_contents(recorded), *copies])
        self._doubles: dict[str, Path] = {}
        self.kept: list[Path] = []

    def objections(self) -> dict[Path, str]:
        check_room(self.folder, self._names)
        for name in self._names:
            results, goldens = ((top / name).parent for top in (self.folder, self._case))
            if results.exists() and goldens.exists() and results.samefile(goldens):
                raise error(f"{results} is {goldens}, so a result would replace its golden")
        found = self._not_ours().items()
        return {self.folder / name: why for name, why in found if name not in self._unproven}

    def _not_ours(self) -> dict[str, str]:
        with reporting_os_errors(f"read {self.folder}"):
            return {name: why for name in self._names if (why := self._ledger.objection(name))}

    def clear(self, force: bool = False) -> None:
        if not self.folder.is_dir():
            return
        with staged(self.folder) as staging:
            refuse({} if force else self.objections())
            others = list(self._not_ours())
            self.kept = staging.commit([*self._ledger.removable(), *self._names, RECORD], others)
        pairs = zip(others, self.kept, strict=True)
        self._doubles = {name: path for name, path in pairs if name in self._unproven}

    def begin(self) -> None:
        self._write(dict.fromkeys(self._names))

    def abandon(self) -> None:
        """The program may have ended within a result."""
        with staged(self.folder) as staging:
            staging.commit([*self._names, RECORD])

    def finish(self, reports: Mapping[str, str]) -> None:
        """`reports` has the text of some of the `REPORTS`."""
        with reporting_os_errors(f"write to {self.folder}"):
            for name, text in reports.items():
                (self.folder / name).write_text(text)
            written = {n: sha256_of(p) for n in self._names if (p := self.folder / n).is_file()}
            self._write(written)
            for name, path in self._doubles.items():
                if path.is_file() and sha256_of(path) == written.get(name):
                    path.unlink()
                    self.kept.remove(path)

    def _write(self, files: Mapping[str, str | None]) -> None:
        with staged(self.folder) as staging:
            staging.path_for(RECORD).write_text(json.dumps({**_FORMAT, "files": files}) + "\n")
            staging.commit()


def _outputs(case: Path) -> list[manifest.Entry]:
    try:
        recorded = manifest.read(case)
    except OpdslError:  # which is for `eval` or the program to report
        return []
    return [entry for entry in recorded["files"] if entry["role"] == "output"] if recorded else []


def _recorded(folder: Path) -> dict[str, str | None]:
    """The hash of each file; None for one that a run was yet to write. Damage proves nothing."""
    if os.path.isfile(folder / RECORD):  # noqa: PTH113 (it does not raise)
        with contextlib.suppress(OpdslError, Mistake, LookupError, TypeError, AttributeError):
            return {checked_file(n): h for n, h in read_json(folder / RECORD)["files"].items()}
    return {}


def _contents(recorded: Mapping[str, str | None]) -> list[tuple[str, Content]]:
    return [(name, Content(sha256)) for name, sha256 in recorded.items() if sha256]


def _has_counters(folder: Path) -> bool:
    counters: Any = None
    with contextlib.suppress(OpdslError):
        counters = (folder / COUNTERS).is_file() and read_json(folder / COUNTERS)
    return isinstance(counters, dict) and counters.keys() >= {"cores", "chip_cores", "balance"}
