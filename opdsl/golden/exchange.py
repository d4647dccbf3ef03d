"""Puts a case's new files in the place of those in its folder, and loses none of a user's."""

from __future__ import annotations

import os
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from opdsl.check.paths import MANIFEST
from opdsl.golden import manifest
from opdsl.golden.earlier_case import EarlierCase, contents_of
from opdsl.golden.edits import edits_in
from opdsl.golden.folders import PlacedCase
from opdsl.golden.run_results import own_results
from opdsl.ir.program import Port
from opdsl.support.ownership import SUPPLIED, Content, refuse
from opdsl.support.staging import Staging


class Exchange:
    """One look at the folder. `supplied` has the real paths of the files that the run was given."""

    def __init__(
        self,
        folder: Path,
        placed: PlacedCase,
        ports: Sequence[Port],
        names: Sequence[str],
        supplied: Container[str],
    ) -> None:
        self._folder, self._names, self._supplied = folder, names, supplied
        self.earlier = EarlierCase(folder)
        self.edits = edits_in(self.earlier.manifest, placed, ports, names)

    def objections(self, new: Mapping[str, Content]) -> dict[str, str]:
        """By file. None is raised against the same bytes, where `new` has what is to come."""
        ledger = self.earlier.ledger
        found = {
            name: objection
            for name in self._names
            if (objection := SUPPLIED if self._is_supplied(name) else ledger.objection(name))
            and not (name in new and ledger.holds(name, new[name]))
        }
        if self.earlier.objection:
            found[MANIFEST] = self.earlier.objection
        elif self.edits.lost:
            found[MANIFEST] = f"has edits that cannot be kept: {'; '.join(self.edits.lost)}"
        return found

    def _is_supplied(self, name: str) -> bool:
        return bool(self._supplied) and os.path.realpath(self._folder / name) in self._supplied

    def commit(self, staging: Staging, document: manifest.Entry, force: bool) -> list[Path]:
        """Gives the new names of what `force` has set aside.

        The old files go before any new one comes, so that the folder never holds some of each.
        """
        ledger, new = self.earlier.ledger, contents_of(document["files"])
        objections = self.objections(new)
        refuse({} if force else {self._folder / name: why for name, why in objections.items()})
        # Such a file may be a link, or the only copy of an input. Zeros are to be sparse.
        same = [name for name, each in new.items() if each.sha256 and ledger.holds(name, each)]
        for name in same:
            staging.discard(name)
        replaced = [name for name in new if name not in same]
        outdated = [n for n in ledger.removable() if n not in new and not self._is_supplied(n)]
        results = own_results(self._folder) if replaced or outdated else []  # of other data
        staging.path_for(MANIFEST).write_bytes(manifest.render(document))
        note = self.earlier.note_for_mark(document)
        return staging.commit([*results, *outdated, MANIFEST, *replaced], objections, note)
