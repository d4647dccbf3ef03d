"""Clears away the cases that a spec no longer declares, so that they do not go on passing."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from opdsl.check.paths import MANIFEST
from opdsl.golden import manifest
from opdsl.golden.earlier_case import EarlierCase
from opdsl.golden.edits import edits_in
from opdsl.golden.folders import PlacedCase
from opdsl.golden.manifest import Entry
from opdsl.golden.run_results import own_results
from opdsl.support.errors import OpdslError, reporting_os_errors
from opdsl.support.staging import CASE_MARK, staged


def retire(cases: Sequence[PlacedCase], out: Path, supplied: Container[str]) -> Iterator[str]:
    """`cases` are all that their specs declare. Gives notes on what went, and on what is left.

    `supplied` has the real paths of the files that this run was given.
    """
    specs = {(placed.spec.name, placed.spec.file_name): placed.spec for placed in cases}
    ops = list(dict.fromkeys(op for op, _ in specs))
    declared = {(placed.spec.name, placed.case.name) for placed in cases}
    current = {out / placed.folder for placed in cases}
    with reporting_os_errors(f"retire the old cases in {out}"):
        for folder in _places(out, ops):
            old = None if folder in current else _manifest_in(folder)
            if not (old and old["op"] in ops):
                continue
            # Another file may have an op of the same name, with cases of its own.
            spec = specs.get((old["op"], str(old["spec"].get("file"))))
            is_dropped = (
                spec
                and (old["op"], old["case"]) not in declared
                and _is_where_eval_puts_it(folder, old, out)
                and (old["case"] or _was_the_only_case(old))
            )
            if is_dropped:
                yield from _retire(folder, old, out, supplied)
            elif not (spec and manifest.is_of(old, spec)):
                yield f"left {folder}, which was made from another spec of {old['op']}"


def _places(out: Path, ops: Sequence[str]) -> list[Path]:
    """Where a case may lie, with or without --flat, and with one spec or several."""
    tops = [top for top in (out, *(out / op for op in ops)) if top.is_dir()]
    return list(dict.fromkeys(path for top in tops for path in (top, *sorted(top.iterdir()))))


def _manifest_in(folder: Path) -> Entry | None:
    try:
        return EarlierCase(folder).manifest
    except (OpdslError, OSError):  # then it is not known to be ours
        return None


def _is_where_eval_puts_it(folder: Path, old: Entry, out: Path) -> bool:
    """A copy under another name is the user's, and so is a case that a link leads to."""
    levels = [name for name in (old["op"], old["case"]) if name]
    homes = [Path(*levels[dropped:]) for dropped in range(len(levels) + 1)]
    place = folder.relative_to(out)
    return place in homes and folder.resolve() == out.resolve() / place


def _was_the_only_case(old: Entry) -> bool:
    """Rather than one that `-D` asked for."""
    from opdsl.golden.stored_spec import stored_spec  # and with it the checker

    try:
        spec = stored_spec(old["spec"]["text"], old["spec"]["imports"])
        if spec.cases.declared:
            return False
        return bool(old["settings"] == manifest.settings_of(spec.instantiate([(None, {})])[0]))
    except OpdslError:
        return False


def _retire(folder: Path, old: Entry, out: Path, supplied: Container[str]) -> Iterator[str]:
    with staged(folder, CASE_MARK) as staging:
        if (earlier := EarlierCase(folder)).manifest != old:  # another run has been here since
            return
        own = [*own_results(folder), *earlier.ledger.removable()]
        own = [name for name in own if os.path.realpath(folder / name) not in supplied]
        is_edited = earlier.objection or edits_in(old).lost
        keeping = [MANIFEST] if is_edited else []
        kept = staging.commit([*own, MANIFEST], keeping, earlier.note_for_mark())
    emptied = {parent for name in [*own, MANIFEST] for parent in (folder / name).parents}
    for parent in sorted((each for each in emptied if out in each.parents), reverse=True):
        with contextlib.suppress(OSError):  # it is not empty
            parent.rmdir()
    what = f"the case {old['case']}" if old["case"] else "the unnamed case"
    yield f"retired {what} in {folder}, which {old['op']} no longer declares"
    if old["case"] and folder != out:
        left = sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    else:  # the folder holds the other cases too
        names = [entry.get(key) for entry in old["files"] for key in ("path", "actual")]
        left = [*kept, *filter(os.path.lexists, (folder / name for name in names if name))]
    if left:
        yield f"left what you have added, changed or supplied: {', '.join(map(str, left))}"
