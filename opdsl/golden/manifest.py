"""`manifest.json`: what a case's folder holds and how it was made. docs/manifest.md defines it."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from opdsl.check import paths
from opdsl.golden.folders import PlacedCase
from opdsl.golden.manifest_schema import check_manifest
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.program import Case, Origin, Port, Setting, spell
from opdsl.ir.sizes import Size
from opdsl.support.cache import CODE
from opdsl.support.errors import Mistake, OpdslError, error, reporting_os_errors
from opdsl.support.json_files import check_version, read_json
from opdsl.support.limits import MOST_JSON_BYTES
from opdsl.support.results import WeakGolden
from opdsl.support.version import __version__

FORMAT = "opdsl-case"
FORMAT_VERSION = 2
Entry: TypeAlias = dict[str, Any]


def document(
    placed: PlacedCase, seed: int, files: Iterable[Entry], warnings: Sequence[WeakGolden] = ()
) -> Entry:
    spec, case, files = placed.spec, placed.case, list(files)
    return {
        "format": FORMAT,
        "format_version": 1 if _fits_format_1(case, files) else FORMAT_VERSION,
        "generator": {"name": "opdsl", "version": __version__, "code": CODE},
        "op": spec.name,
        "case": case.name,
        "settings": settings_of(case),
        "seed": seed,
        "files": files,
        **({"warnings": list(map(_warning_entry, warnings))} if warnings else {}),
        "spec": {"file": spec.file_name, "text": spec.text, "imports": spec.imports},
    }


def _fits_format_1(case: Case, files: Sequence[Entry]) -> bool:
    """It has no list among the settings, no empty tensor and no shared file."""
    has_lists = any(isinstance(value, list) for value in settings_of(case).values())
    return not (has_lists or any("part" in each or 0 in each.get("shape", ()) for each in files))


def render(manifest: Entry) -> bytes:
    if len(text := json.dumps(manifest, indent=2).encode() + b"\n") > MOST_JSON_BYTES:
        most = f"the {MOST_JSON_BYTES >> 20} MiB that opdsl reads"
        raise error(f"the manifest of {manifest['op']} would be longer than {most}")
    return text


def is_of(manifest: Entry, spec: Origin) -> bool:
    return (manifest["spec"]["text"], manifest["spec"]["imports"]) == (spec.text, spec.imports)


def settings_of(case: Case) -> dict[str, object]:
    return {name: setting_in_json(value) for name, value in case.settings.items()}


def _warning_entry(warning: WeakGolden) -> Entry:
    return {key: value for key, value in dataclasses.asdict(warning).items() if value is not None}


def warnings_in(manifest: Entry) -> tuple[WeakGolden, ...]:
    return tuple(
        WeakGolden(each["tensor"], each["kind"], each["share"], each.get("hint"))
        for each in manifest.get("warnings", ())
    )


def setting_in_json(value: Setting) -> object:
    if isinstance(value, tuple):
        return list(map(setting_in_json, value))
    is_json = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else spell(value)


def tensor_entry(
    port: Port, bindings: Bindings, source: str, sha256: str | None, shape: Sequence[int] = ()
) -> Entry:
    """`shape` is that of the result, and counts only where its length depends on data."""
    length: Entry | None = None
    part: Entry | None = None
    if port.length:
        axis = port.length_axis
        length = {"axis": axis, "bound": bindings.sizes(port.type.shape)[axis]}
        length |= {"output": port.length_output} if port.length_output else {}
        port = port.cut_to(shape[axis]) if len(shape) == port.type.rank else port
    if port.sharers:
        part = {"offset": port.offset(bindings), "file_bytes": port.file_bytes(bindings)}
    optional = {
        "length": length,
        "part": part,
        "member_of": port.member_of and {"list": port.member_of[0], "index": port.member_of[1]},
        "actual": port.actual,
        "updates": port.updates,
        "tolerance": port.tolerance,
    }
    return {
        "path": port.file,
        "role": port.role.value,
        "tensor": port.name,
        "dtype": port.type.dtype.name,
        "shape": bindings.sizes(port.type.shape),
        "storage": {
            "layout": port.storage.description,
            "dtype": port.storage.stored.dtype.name,
            "shape": bindings.sizes(port.storage.stored.shape),
            "steps": [_step(step, bindings) for step in port.storage.steps],
        },
        "source": source,
        "bytes": port.storage.byte_count(bindings),
        "sha256": sha256,
        **{key: value for key, value in optional.items() if value is not None},
    }


def text_entry(port: Port, path: str, sha256: str) -> Entry:
    return {"path": path, "role": "text", "tensor": port.name, "sha256": sha256}


def _step(step: Node, bindings: Bindings) -> Entry:
    """A storage primitive is settled by its result's type and its tuples of sizes or axes."""
    entry: Entry = {"step": step.primitive.name, "shape": bindings.sizes(step.shape)}
    for field in dataclasses.fields(step.primitive):
        value = getattr(step.primitive, field.name)
        if isinstance(value, tuple):
            entry[field.name] = bindings.sizes(map(Size.of, value))
        elif value is step.dtype:
            entry[field.name] = step.dtype.name
    return entry


def read(folder: Path) -> dict[str, Any] | None:
    """With each value in its proper form. None if there is no manifest, or another tool's."""
    path = folder / paths.MANIFEST
    with reporting_os_errors(f"read {path}"):
        if not path.is_file():
            return None
    if not isinstance(manifest := read_json(path), dict):
        return None
    if manifest.get("format") != FORMAT:
        if manifest.keys() >= {"op", "spec", "settings", "files"}:  # or a tree would skip it
            raise damaged(folder, f"its format is not {FORMAT!r}")
        return None
    check_version(manifest, FORMAT_VERSION, path)
    try:
        check_manifest(manifest)
    except Mistake as mistake:
        raise damaged(folder, mistake.message) from None
    return manifest


def damaged(folder: Path, reason: str) -> OpdslError:
    hint = "delete it, and make the case again with `opdsl eval`"
    return error(f"{folder / paths.MANIFEST} is damaged: {reason}", hint=hint)
