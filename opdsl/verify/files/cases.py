"""A case as its manifest records it. docs/manifest.md defines the format."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opdsl.check.paths import MANIFEST, checked_file, folded
from opdsl.golden import manifest
from opdsl.golden.array_files import open_raw
from opdsl.numerics.dtypes import Array
from opdsl.support.errors import Mistake, error
from opdsl.support.results import WeakGolden
from opdsl.verify.files.layouts import Layout


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float

    def __post_init__(self) -> None:
        if not (0 <= self.rtol < float("inf") and 0 <= self.atol < float("inf")):
            raise error(f"a tolerance is finite and not negative, unlike {self}")

    def __str__(self) -> str:
        return f"rtol {self.rtol:.3g}, atol {self.atol:.3g}"


@dataclass(frozen=True)
class Length:
    """Of an output, where it depends on data."""

    axis: int
    bound: int
    output: str | None  # the one that gives it


@dataclass(frozen=True)
class ListedFile:
    path: Path
    role: str
    tensor: str
    layout: Layout
    sha256: str | None
    actual: Path | None
    tolerance: Tolerance | None
    length: Length | None
    is_shared: bool
    offset: int
    file_bytes: int

    def read(self, path: Path | None = None) -> Array:
        """The tensor's bytes in its file, or in another that is arranged like it."""
        return open_raw(path or self.path)[self.offset :][: self.layout.byte_count]


@dataclass(frozen=True, eq=False)
class RecordedCase:
    folder: Path
    op: str
    name: str | None  # None for the defaults, with any changes
    version: str  # of the opdsl that made it
    code: str
    settings: Mapping[str, object]
    spec_text: str
    imports: Mapping[str, str]
    files: Mapping[str, ListedFile]  # by tensor, and without the text dumps
    warnings: Sequence[WeakGolden] = ()
    hashed: set[Path] = field(default_factory=set)  # the files that are known to be intact
    hashing: threading.Lock = field(default_factory=threading.Lock)  # so that each is read once

    @property
    def manifest(self) -> Path:
        return self.folder / MANIFEST

    @functools.cached_property
    def outputs(self) -> dict[str, ListedFile]:
        return {name: file for name, file in self.files.items() if file.role == "output"}


def read_case(folder: Path) -> RecordedCase | None:
    """None if the folder has no manifest, or one of some other tool."""
    if not (recorded := manifest.read(folder)):
        return None
    try:
        files = [listed_file(folder, e) for e in recorded["files"] if e["role"] != "text"]
        _check_distinct(files)
    except Mistake as mistake:
        raise manifest.damaged(folder, mistake.message) from None
    return RecordedCase(
        folder,
        op=recorded["op"],
        name=recorded["case"],
        version=recorded["generator"]["version"],
        code=recorded["generator"]["code"],
        settings=recorded["settings"],
        spec_text=recorded["spec"]["text"],
        imports=recorded["spec"]["imports"],
        files={file.tensor: file for file in files},
        warnings=manifest.warnings_in(recorded),
    )


def listed_file(folder: Path, entry: Mapping[str, Any]) -> ListedFile:
    is_output = entry["role"] == "output"
    tolerance = entry.get("tolerance") if is_output else None
    length = entry.get("length") if is_output else None
    if length and not (entry["shape"][length["axis"] :] or [math.inf])[0] <= length["bound"]:
        raise Mistake(f"the length of `{entry['tensor']}` does not fit its shape")
    part = entry.get("part", {"offset": 0, "file_bytes": entry["bytes"]})
    return ListedFile(
        folder / checked_file(entry["path"]),
        entry["role"],
        entry["tensor"],
        Layout.of(entry),
        entry["sha256"],
        folder / checked_file(entry["actual"]) if is_output else None,
        Tolerance(*(float(tolerance.get(x, 0)) for x in ("rtol", "atol"))) if tolerance else None,
        Length(length["axis"], length["bound"], length.get("output")) if length else None,
        "part" in entry,
        part["offset"],
        part["file_bytes"],
    )


def _check_distinct(files: Sequence[ListedFile]) -> None:
    """Or one output could hide another, or an input pass for a result."""
    shared = {file.path: file for file in files if file.is_shared}
    for last in shared.values():
        _check_parts([file for file in files if file.path == last.path])
    results = {(file.path, file.actual) for file in files if file.is_shared}
    paths = [*shared, *(actual for _, actual in results if actual)]
    paths += [p for file in files for p in (file.path, file.actual) if p and not file.is_shared]
    for names in ([file.tensor for file in files], [folded(str(path)) for path in paths]):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise Mistake(f"it lists {twice[0]} twice")


def _check_parts(files: Sequence[ListedFile]) -> None:
    """They follow each other, and fill their file."""
    *starts, end = itertools.accumulate((file.layout.byte_count for file in files), initial=0)
    found = [(file.role, file.sha256, file.offset, file.file_bytes) for file in files]
    if found != [(files[0].role, files[0].sha256, start, end) for start in starts]:
        raise Mistake(f"the parts of {files[0].path} do not fit together")
