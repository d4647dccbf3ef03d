"""Finds the goldens that a command line means, and every result that goes with each."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from opdsl.check.paths import MANIFEST, RUN_RESULTS, default_actual
from opdsl.golden.array_files import (
    SAVED_SUFFIXES,
    file_of,
    member_of,
    member_path,
    names_in,
    stand_ins,
)
from opdsl.support.errors import error
from opdsl.support.staging import CASE_MARK
from opdsl.verify.files.cases import ListedFile, RecordedCase, read_case
from opdsl.verify.files.integrity import lacks_goldens

Listing = tuple[RecordedCase, ListedFile]


@dataclass(frozen=True)
class Pair:
    golden: Path
    actual: Path
    listing: Listing | None = None
    is_first: bool = True  # of the results for this golden
    counts: tuple[Pair, ...] = ()  # of the output that gives its length


def find_pairs(first: Path, second: Path | None) -> list[Pair]:
    pairs = _in_one_folder(first) if second is None else _between(first, second)
    for pair in pairs:
        if _is_one_tensor(pair.golden, pair.actual):
            raise error(
                f"{pair.actual} is the golden {pair.golden} itself",
                hint="compare it with the file that your kernel wrote",
            )
    return [replace(pair, counts=_counts(pair, pairs)) for pair in pairs]


def _is_one_tensor(first: Path, second: Path) -> bool:
    one, other = file_of(first), file_of(second)
    are_two_members = len({member_of(first), member_of(second)} - {""}) == 2
    return one.exists() and other.exists() and one.samefile(other) and not are_two_members


def _counts(pair: Pair, pairs: list[Pair]) -> tuple[Pair, ...]:
    if not (pair.listing and (length := pair.listing[1].length) and length.output):
        return ()
    case, count = pair.listing[0], pair.listing[0].outputs.get(length.output)
    return tuple(each for each in pairs if each.listing == (case, count))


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
    return [
        pair
        for case, file in listings
        for pair in _pairs(file.path, _places(case, file), (case, file))
    ]


def _refuse_incomplete_cases(top: Path, listings: list[Listing], results: Path | None) -> None:
    """A folder beside the cases with a golden like theirs, but no manifest, must not pass."""
    goldens = {file.path.relative_to(case.folder) for case, file in listings}
    parents = {case.folder.parent for case, _ in listings if top in case.folder.parents}
    cases = {case.folder for case, _ in listings}
    known = functools.cache(lambda: {_real(each) for each in (*cases, results) if each})
    for folder in (folder for parent in sorted(parents) for folder in sorted(parent.iterdir())):
        has_golden = folder not in cases and any((folder / name).exists() for name in goldens)
        if has_golden and _real(folder) not in known():
            hint = "run `opdsl eval` again to complete the case, or move the folder away"
            raise error(f"{folder} has a golden but no {MANIFEST} of opdsl", hint=hint)


def _places(case: RecordedCase, file: ListedFile) -> list[Path]:
    """Where a harness leaves its result, and where `opdsl run` and `--actual` do."""
    own = file.actual or file.path
    runs = [case.folder / RUN_RESULTS / path.relative_to(case.folder) for path in (own, file.path)]
    return [own, *runs]


def _pairs(golden: Path, places: list[Path], listing: Listing | None = None) -> list[Pair]:
    """One for each result that is there, so that none hides another; or else for the first."""
    found = [each for place in places for each in stand_ins(place) if os.path.lexists(each)]
    if len(found) > 1:  # a folder of results may hold the golden too, or that of another case
        found = _distinct(found)
        found = [path for path in found if not _is_no_result(path, golden)] or found
    return [Pair(golden, path, listing, not at) for at, path in enumerate(found or places[:1])]


def _distinct(paths: Iterable[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        files.setdefault(_real(path), path)
    return list(files.values())


def _is_no_result(path: Path, golden: Path) -> bool:
    return path.name == golden.name and (_real(path) == _real(golden) or is_a_golden(path))


def _between(first: Path, second: Path) -> list[Pair]:
    for folder, file in ((first, second), (second, first)):
        if folder.is_dir() and file_of(file).exists() and not file.is_dir():
            if not (names_in(file) and (listings := _goldens_at(folder))):
                raise error(f"cannot compare a file with a folder: {first} and {second}")
            return _in_archive(listings, file)
    if first.is_dir() and second.is_dir() and first.samefile(second):
        hint = f"for the results beside its goldens, run `opdsl verify {first}`"
        raise error(f"{first} and {second} are the same folder", hint=hint)
    for golden, actual in ((first, second), (second, first)):
        if listings := _goldens_at(golden):
            _refuse_incomplete_cases(golden, listings, actual)
            return [pair for listing in listings for pair in _paired(listing, golden, actual)]
    if not file_of(first).exists():
        raise error(f"{first} does not exist")
    if not first.is_dir():
        return _by_member(Pair(first, second))
    names = [path.relative_to(first) for path in _files_under(first)]
    if not (names := [name for name in names if name.suffix in (".bin", *SAVED_SUFFIXES)]):
        raise error(f"{first} has no manifest, and no .bin, .npy, .npz, .safetensors or .pt file")
    return [
        each
        for name in names
        for pair in _pairs(first / name, [second / default_actual(name.as_posix()), second / name])
        for each in _by_member(pair)
    ]


def _in_archive(listings: list[Listing], archive: Path) -> list[Pair]:
    """The results of one case, each under the name of its output."""
    if (count := len({case.folder for case, _ in listings})) > 1:
        hint = f"name the folder of one, such as {listings[0][0].folder}"
        raise error(f"{archive} can hold the results of one case, and there are {count}", hint=hint)
    if len(listings) > 1 and len(names_in(archive)) == 1:  # which would be read for every output
        outputs = ", ".join(file.tensor for _, file in listings)
        raise error(f"{archive} holds one tensor, and the case has the outputs {outputs}")
    return [Pair(file.path, archive, (case, file)) for case, file in listings]


def _by_member(pair: Pair) -> list[Pair]:
    """Two archives are compared name by name, where the golden has several tensors."""
    if len(names := names_in(pair.golden)) < 2 or not names_in(pair.actual):
        return [pair]
    return [
        replace(pair, golden=member_path(pair.golden, name), actual=member_path(pair.actual, name))
        for name in names
    ]


def _paired(listing: Listing, golden: Path, actual: Path) -> list[Pair]:
    case, file = listing
    if not golden.is_dir():
        return [Pair(golden, actual, listing)]
    names = [Path(os.path.relpath(path, golden)) for path in (*_places(case, file), file.path)]
    return _pairs(file.path, [actual / name for name in names if name.parts[0] != ".."], listing)


def _goldens_at(path: Path) -> list[Listing]:
    """The goldens in a folder, or the one that a file is, by the manifests above and below it."""
    found = [file for file in _files_under(path) if file.name in (MANIFEST, CASE_MARK)]
    below = [file.parent for file in found if file.name == MANIFEST]
    for folder in (file.parent for file in found if file.name == CASE_MARK):
        if not (folder / MANIFEST).exists():
            hint = "wait for `opdsl eval` to end, or run it again"
            raise error(f"{folder} is incomplete: its writing has not ended", hint=hint)
    cases = [case for folder in below if (case := read_case(folder))]
    if empty := next(filter(lacks_goldens, cases), None):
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
    seen, above = set(), set(folder.resolve().parents)
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = _real(Path(parent))
        if real in seen or real in above:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(parent, name) for name in sorted(files))
