"""A case as its manifest records it. docs/manifest.md defines the format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opdsl.check.paths import MANIFEST, checked_file
from opdsl.errors import Mistake, error, reporting_os_errors
from opdsl.golden.manifest import FORMAT, FORMAT_VERSION
from opdsl.verify.layouts import Layout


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
class ListedFile:
    path: Path
    tensor: str
    layout: Layout
    sha256: str | None
    actual: Path | None
    tolerance: Tolerance | None


@dataclass(frozen=True, eq=False)
class RecordedCase:
    folder: Path
    name: str
    settings: Mapping[str, object]
    spec_text: str
    imports: Mapping[str, str]
    inputs: Mapping[str, ListedFile]
    outputs: Mapping[str, ListedFile]

    @property
    def manifest(self) -> Path:
        return self.folder / MANIFEST


def read_case(folder: Path) -> RecordedCase | None:
    """None if the folder has no manifest, or one of some other tool."""
    path = folder / MANIFEST
    with reporting_os_errors(f"read {path}"):
        if not path.is_file():
            return None
        data = path.read_bytes()
    try:
        manifest = json.loads(data.decode("utf-8-sig"))
        if not isinstance(manifest, dict):
            return None
        if manifest.get("format") != FORMAT:
            if manifest.keys() >= {"op", "spec", "settings", "files"}:  # or a tree would skip it
                raise ValueError(f"its format is not {FORMAT!r}")
            return None
        if manifest["format_version"] > FORMAT_VERSION:
            raise error(f"{path} was written by a newer opdsl", hint="upgrade opdsl")
        return _case(folder, manifest)
    except KeyError as missing:
        reason = f"{missing} is missing or unknown"
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, Mistake) as bad:
        reason = str(bad)
    raise error(f"{path} is damaged: {reason}", hint="`opdsl eval` makes the case again")


def _case(folder: Path, manifest: Mapping[str, Any]) -> RecordedCase:
    def listed(role: str) -> dict[str, ListedFile]:
        return {f["tensor"]: _file(folder, f) for f in manifest["files"] if f["role"] == role}

    spec = manifest["spec"]
    return RecordedCase(
        folder,
        name=" ".join(filter(None, [manifest["op"], manifest["case"]])),
        settings=dict(manifest["settings"]),
        spec_text=str(spec["text"]),
        imports={name: str(text) for name, text in spec["imports"].items()},
        inputs=listed("input"),
        outputs=listed("output"),
    )


def _file(folder: Path, entry: Mapping[str, Any]) -> ListedFile:
    is_output = entry["role"] == "output"
    return ListedFile(
        folder / checked_file(entry["path"]),
        str(entry["tensor"]),
        Layout.of(entry),
        str(entry["sha256"]) if entry["sha256"] or is_output else None,
        folder / checked_file(entry["actual"]) if is_output else None,
        Tolerance(**entry["tolerance"]) if "tolerance" in entry else None,
    )
