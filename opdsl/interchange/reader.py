"""Reads an operator prototype in msopgen's JSON."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opdsl.errors import Mistake, error, suggestion, suggestion_or_list
from opdsl.interchange import spellings
from opdsl.json_files import parse_json, read_json
from opdsl.limits import (
    MOST_NAME_LENGTH,
    MOST_PROTOTYPE_MEMBERS,
    MOST_SIGNATURES,
    MOST_STRING_LENGTH,
)
from opdsl.numerics.casts import overflows
from opdsl.numerics.dtypes import BY_SPELLING, F32, I64, DType


@dataclass(frozen=True)
class Column:
    """A tensor's part in one supported signature."""

    dtype: str  # opdsl's name, or the vendor's for a dtype that opdsl lacks
    format: str


@dataclass(frozen=True)
class TensorDesc:
    name: str
    is_output: bool
    presence: str  # required, optional or dynamic
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class AttrDesc:
    name: str
    kind: str  # int, float, bool, string, type, or one of them after `list_`
    default: object  # None if there is none


@dataclass(frozen=True)
class OpDesc:
    name: str
    tensors: tuple[TensorDesc, ...]
    attrs: tuple[AttrDesc, ...]
    warnings: tuple[str, ...]


def read_prototype(path: Path, chosen: str | None) -> OpDesc:
    document = read_json(path)
    try:
        return _operator(_choose(document, chosen))
    except Mistake as mistake:
        raise error(f"{path}: {mistake.message}", hint=mistake.hint) from None


def _choose(document: object, chosen: str | None) -> dict[str, Any]:
    entries = [entry for entry in _listed(document) if isinstance(entry, dict) and "op" in entry]
    if any("case_name" in entry for entry in entries):
        raise Mistake(
            "this holds msopst cases, not a prototype", "import the file that msopgen reads"
        )
    by_name = {_name(entry, "op", "an operator"): entry for entry in entries}  # the last wins
    if not by_name:
        raise Mistake('no operator here has an "op"', 'a prototype is [{"op": "Name", ...}]')
    if chosen is None and len(by_name) > 1:
        raise Mistake(f"there are several operators: {', '.join(by_name)}", "choose one with --op")
    if chosen is not None and chosen not in by_name:
        raise Mistake(f"there is no operator `{chosen}`", suggestion_or_list(chosen, by_name))
    return by_name[chosen or next(iter(by_name))]


def _operator(entry: dict[str, Any]) -> OpDesc:
    members = sum(len(_objects(entry, key)) for key in ("input_desc", "output_desc", "attr"))
    if members > MOST_PROTOTYPE_MEMBERS:
        raise Mistake(f"an operator has {MOST_PROTOTYPE_MEMBERS} tensors and attrs at most")
    inputs, outputs = (
        [_tensor(each, key) for each in _objects(entry, key)]
        for key in ("input_desc", "output_desc")
    )
    attrs = [_attr(each) for each in _objects(entry, "attr")]
    if not outputs:
        raise Mistake('the operator has no "output_desc"')
    for group in (inputs, outputs, attrs):
        counts = Counter(each.name for each in group)
        if twice := next((name for name, count in counts.items() if count > 1), None):
            raise Mistake(f"`{twice}` is declared twice")
    tensors, warnings = _signatures(inputs + outputs)
    kept = tuple(attr for attr in attrs if not attr.kind.endswith("tensor"))
    warnings += [f"left out the attr `{a.name}`, a {a.kind}" for a in attrs if a not in kept]
    if stray := next((key for key in entry if key.lower() in ("attrs", "attr_desc")), None):
        warnings.append(f'ignored "{stray}", as msopgen does; the key is "attr"')
    return OpDesc(_name(entry, "op", "an operator"), tensors, kept, tuple(warnings))


def _signatures(tensors: list[TensorDesc]) -> tuple[tuple[TensorDesc, ...], list[str]]:
    """The tensors with the columns that opdsl has every dtype of, each once."""
    signatures = _parallel([(f"`{t.name}`", t.columns) for t in tensors], "types")
    kept = [row for row in signatures if all(column.dtype in BY_SPELLING for column in row)]
    lacking = ", ".join(sorted({c.dtype for row in signatures for c in row} - set(BY_SPELLING)))
    if not kept:
        raise Mistake(f"every signature has a dtype that opdsl lacks: {lacking}")
    dropped = f"left out {len(signatures) - len(kept)} of {len(signatures)} signatures"
    by_tensor = zip(tensors, zip(*dict.fromkeys(kept), strict=True), strict=True)
    return (
        tuple(replace(tensor, columns=columns) for tensor, columns in by_tensor),
        [f"{dropped}: opdsl has no {lacking}"] if lacking else [],
    )


def _parallel(lists: Sequence[tuple[str, Sequence[Any]]], what: str) -> list[tuple[Any, ...]]:
    """Position by position. A single entry goes with every position."""
    count = max(len(each) for _, each in lists)
    if any(len(each) not in (1, count) for _, each in lists):
        counts = ", ".join(f"{name} has {len(each)}" for name, each in lists)
        raise Mistake(f"the {what} are parallel lists, but {counts}")
    return list(zip(*([*each] * (count // len(each)) for _, each in lists), strict=True))


def _tensor(entry: dict[str, Any], key: str) -> TensorDesc:
    name = _name(entry, "name", f'a tensor in "{key}"')
    if not (types := _words(entry, "type", name)):
        raise Mistake(f'`{name}` has no "type"')
    formats = _words(entry, "format", name) or ["ND"]
    columns = []
    pairs = _parallel([('"type"', types), ('"format"', formats)], f"columns of `{name}`")
    for written, layout in pairs:
        dtypes, layout = spellings.tensor_types(written, layout)
        if not dtypes:
            hint = suggestion(written, BY_SPELLING)
            raise Mistake(f"`{name}` has the unknown type {written!r}", hint)
        if layout == "TODO":  # which the draft must leave undefined
            raise Mistake(f"`{name}` has the format TODO", "write its format, such as ND")
        columns += [Column(dtype, _identifier(layout, "a format")) for dtype in dtypes]
        if len(columns) > MOST_SIGNATURES:
            raise Mistake(f"`{name}` has more than {MOST_SIGNATURES:,} types and formats")
    presence = str(entry.get("param_type") or "required").strip().lower()
    if presence not in (known := ("required", "optional", "dynamic")):
        hint = suggestion_or_list(presence, known)
        raise Mistake(f'`{name}` has the unknown "param_type" {presence!r}', hint)
    return TensorDesc(name, key == "output_desc", presence, tuple(columns))


def _attr(entry: dict[str, Any]) -> AttrDesc:
    name, written = _name(entry, "name", "an attr"), str(entry.get("type", ""))
    if not (kind := spellings.attr_kind(written)):
        hint = "choose from int, float, bool, string, type, or one of them after `list_`"
        raise Mistake(f"the attr `{name}` has the unknown type {written!r}", hint)
    default = entry.get("default_value")
    if default is None or (default == "" and kind != "string") or kind.endswith("tensor"):
        return AttrDesc(name, kind, None)
    try:
        return AttrDesc(name, kind, _value(default, kind))
    except (ValueError, OverflowError, Mistake) as failure:
        message = f"the default of `{name}` is no {kind}: {json.dumps(default):.200}"
        raise Mistake(message, failure.message if isinstance(failure, Mistake) else None) from None


def _value(given: object, kind: str) -> object:
    """Prototypes give a default as a JSON value or as text: "1e-5", "True", "{1, 1}"."""
    if kind.startswith("list_"):
        if isinstance(given, str):
            given = parse_json(given.replace("{", "[").replace("}", "]"))
        return [_value(item, kind.removeprefix("list_")) for item in _listed(given)]
    text = str(given)
    if kind == "string" and isinstance(given, str | int | float):
        if not text.isprintable() or len(text) > MOST_STRING_LENGTH:
            raise Mistake(f"a string is one line of up to {MOST_STRING_LENGTH:,} characters")
        return text
    text = text.strip()
    if kind == "bool" and text.lower() in ("true", "false", "1", "0"):
        return text.lower() in ("true", "1")
    if kind == "int":
        whole = int(re.sub(r"\.0*$", "", text))
        if I64.min <= whole <= I64.max:
            return whole
    if kind == "float":
        return _within_f32(float(re.sub(r"(?<=[0-9.])[fF]$", "", text)))
    if kind == "type" and (dtype := _one_dtype(text)):
        return dtype
    raise ValueError


def _within_f32(number: float) -> float:
    if math.isfinite(number) and overflows(number, F32):
        raise ValueError
    return number


def _one_dtype(text: str) -> DType | None:
    dtypes, _ = spellings.tensor_types(text, "ND")
    return BY_SPELLING.get(dtypes[0]) if len(dtypes) == 1 else None


def _listed(given: object) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


def _objects(entry: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = _listed(entry.get(key))
    if not all(isinstance(item, dict) for item in items):
        raise Mistake(f'"{key}" must be a list of objects')
    return items


def _words(entry: dict[str, Any], key: str, owner: str) -> list[str]:
    items = _listed(entry.get(key))
    if not all(isinstance(item, str) for item in items):
        raise Mistake(f'the "{key}" of `{owner}` must be a string or a list of strings')
    return [word.strip() for item in items for word in item.split(",") if word.strip()]


def _name(entry: dict[str, Any], key: str, what: str) -> str:
    if not isinstance(name := entry.get(key), str):
        raise Mistake(f'{what} has no "{key}"')
    return _identifier(name.strip(), f"the name of {what}")


def _identifier(text: str, what: str) -> str:
    if len(text) > MOST_NAME_LENGTH:
        raise Mistake(f"{what} has {MOST_NAME_LENGTH} characters at most: {text[:20]!r}...")
    if not (text.isascii() and text.isidentifier()):
        raise Mistake(f"{text!r} cannot be {what}", "a name is a C identifier")
    return text
