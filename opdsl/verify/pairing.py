"""Finds the goldens that a command line means, and the result that goes with each."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from opdsl.check.paths import MANIFEST, RUN_RESULTS, default_actual
from opdsl.errors import error
from opdsl.golden.arrays import or_npy
from opdsl.records import record
from opdsl.staging import CASE_MARK
from opdsl.verify.cases import ListedFile, RecordedCase, read_case

Listing = tuple[RecordedCase, ListedFile]


@record
class Pair:
    golden: Path
    actual: Path
    listing: Listing | None = None
    passed_over: Path | None = None  # a second result for the same golden


def find_pairs(first: Path, second: Path | None) -> list[Pair]:
    pairs = _in_one_folder(first) if second is None else _between(first, second)
    for pair in pairs:
        if pair.golden.exists() and pair.actual.exists() and pair.golden.samefile(pair.actual):
            raise error(
                f"{pair.actual} is the golden {pair.golden} itself",
                hint="compare it with the file that your kernel wrote",
            )
    return pairs


def is_a_golden(file: Path) -> bool:
    return bool(_goldens_at(file))


def _in_one_folder(folder: Path) -> list[Pair]:
    if not folder.is_dir():
        reason = "is a file, so a second one must follow" if folder.exists() else "does not exist"
        raise error(f"{folder} {reason}")
    if not (listings := _goldens_at(folder)):
        hint = "`opdsl eval` writes one; without it, name a golden and a result, and give --dtype"
        raise error(f"no manifest lists a golden in {folder}", hint=hint)
    _refuse_incomplete_cases(folder, listings, None)
    return [_in_its_case(listing) for listing in listings]


def _refuse_incomplete_cases(top: Path, listings: list[Listing], results: Path | None) -> None:
    """A folder beside the cases with a golden like theirs, but no manifest, must not pass."""
    goldens = {file.path.relative_to(case.folder) for case, file in listings}
    parents = {case.folder.parent for case, _ in listings if top in case.folder.parents}
    known = {case.folder.resolve() for case, _ in listings} | {results and _real(results)}
    for folder in (folder for parent in sorted(parents) for folder in sorted(parent.iterdir())):
        if any((folder / name).exists() for name in goldens) and folder.resolve() not in known:
            hint = "run `opdsl eval` again to complete the case, or move the folder away"
            raise error(f"{folder} has a golden but no {MANIFEST} of opdsl", hint=hint)


def _in_its_case(listing: Listing) -> Pair:
    """The result of the user's harness wins over that of `opdsl run`, which has judged its own."""
    case, file = listing
    own, run = or_npy(_actual(file)), _paired(listing, case.folder, case.folder / RUN_RESULTS)
    if not run.actual.exists():
        return Pair(file.path, own, listing)
    return Pair(file.path, own, listing, run.actual) if os.path.lexists(own) else run


def _between(first: Path, second: Path) -> list[Pair]:
    if first.exists() and second.exists() and first.is_dir() != second.is_dir():
        raise error(f"cannot compare a file with a folder: {first} and {second}")
    if first.is_dir() and second.is_dir() and first.samefile(second):
        hint = f"for the results beside its goldens, run `opdsl verify {first}`"
        raise error(f"{first} and {second} are the same folder", hint=hint)
    for golden, actual in ((first, second), (second, first)):
        if listings := _goldens_at(golden):
            _refuse_incomplete_cases(golden, listings, actual)
            return [_paired(listing, golden, actual) for listing in listings]
    if not first.exists():
        raise error(f"{first} does not exist")
    if not first.is_dir():
        return [Pair(first, second)]
    names = [path.relative_to(first) for path in _files_under(first)]
    if not (names := [name for name in names if name.suffix in (".bin", ".npy")]):
        raise error(f"{first} has no manifest, and no .bin or .npy file")
    return [
        Pair(first / name, _counterpart(second / default_actual(name.as_posix()), second / name))
        for name in names
    ]


def _paired(listing: Listing, golden: Path, actual: Path) -> Pair:
    file = listing[1]
    if not golden.is_dir():
        return Pair(golden, actual, listing)
    declared, mirrored = (os.path.relpath(path, golden) for path in (_actual(file), file.path))
    is_inside = Path(declared).parts[0] != ".."
    found = _counterpart(actual / (declared if is_inside else mirrored), actual / mirrored)
    return Pair(file.path, found, listing)


def _counterpart(declared: Path, mirrored: Path) -> Path:
    """The kernel's own file wins, since a folder may hold a copy of the golden too."""
    return or_npy(declared) if or_npy(declared).exists() else or_npy(mirrored)


def _actual(file: ListedFile) -> Path:
    return file.actual or file.path


def _goldens_at(path: Path) -> list[Listing]:
    """The goldens in a folder, or the one that a file is, by the manifests above and below it."""
    found = [file for file in _files_under(path) if file.name in (MANIFEST, CASE_MARK)]
    below = [file.parent for file in found if file.name == MANIFEST]
    for folder in (file.parent for file in found if file.name == CASE_MARK):
        if folder not in below:
            hint = "wait for `opdsl eval` to end, or run it again"
            raise error(f"{folder} is incomplete: its writing has not ended", hint=hint)
    cases = [case for folder in below if (case := read_case(folder))]
    if empty := next((case for case in cases if not case.outputs), None):
        raise error(f"{empty.manifest} lists no golden", hint="make the case without --zeros")
    if cases:
        return [(case, file) for case in cases for file in case.outputs.values()]
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its place)
    for folder in whole.parents:
        if case := read_case(folder if path.is_absolute() else Path(os.path.relpath(folder))):
            files = case.outputs.values()
            inside = [f for f in files if _real(f.path).is_relative_to(_real(path))]
            return [(case, file) for file in inside]
    return []


def _real(path: Path) -> Path:
    """`resolve` would raise on a loop of links, which is only a missing file."""
    return Path(os.path.realpath(path))


def _files_under(folder: Path) -> Iterator[Path]:
    """Unlike a glob, it follows links and refuses an unreadable folder: a case may fail there."""

    def refuse(failure: OSError) -> None:
        raise error(f"cannot read {failure.filename}: {failure.strerror}")

    if not folder.is_dir():
        return
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        is_above = real in folder.resolve().parents
        if real in seen or is_above:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(parent, name) for name in sorted(files))
