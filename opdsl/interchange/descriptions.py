"""An operator as another tool describes it: all that a draft is made from."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from opdsl.interchange import spellings
from opdsl.numerics.casts import overflows
from opdsl.numerics.dtypes import BY_SPELLING, F32, I64, DType
from opdsl.support.errors import Mistake
from opdsl.support.json_files import parse_json
from opdsl.support.limits import MOST_NAME_LENGTH, MOST_PROTOTYPE_MEMBERS, MOST_STRING_LENGTH


@dataclass(frozen=True)
class Column:
    """A tensor's part in one supported signature."""

    dtype: str  # opdsl's name, or the vendor's for a dtype that opdsl lacks
    format: str = "ND"


@dataclass(frozen=True)
class TensorDesc:
    name: str
    is_output: bool
    columns: tuple[Column, ...]
    is_optional: bool = False
    is_list: bool = False
    is_scalar: bool = False
    updates: str | None = None  # the input whose memory an output has
    note: str = ""


@dataclass(frozen=True)
class AttrDesc:
    name: str
    kind: str  # int, float, bool, string, type, or one of them after `list_`
    default: object  # None if there is none
    is_optional: bool = False  # whether it may have no value at all
    note: str = ""


@dataclass(frozen=True)
class OpDesc:
    name: str  # as a spec would have it
    origin: str
    tensors: tuple[TensorDesc, ...]
    attrs: tuple[AttrDesc, ...]
    warnings: tuple[str, ...]
    doubt_of_dtypes: str = ""  # what the description leaves open about them
    summary: str = ""
    shapes: str = ""
    formula: str = ""


def check_member_count(count: int) -> None:
    if count > MOST_PROTOTYPE_MEMBERS:
        raise Mistake(f"an operator has {MOST_PROTOTYPE_MEMBERS} tensors and attrs at most")


def attr_value(given: object, kind: str) -> object:
    """Prototypes give a default as a JSON value or as text: "1e-5", "True", "{1, 1}"."""
    if kind.startswith("list_"):
        if isinstance(given, str):
            given = parse_json(given.replace("{", "[").replace("}", "]"))
        return [attr_value(item, kind.removeprefix("list_")) for item in listed(given)]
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


def listed(given: object) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


def identifier(text: str, what: str) -> str:
    if len(text) > MOST_NAME_LENGTH:
        raise Mistake(f"{what} has {MOST_NAME_LENGTH} characters at most: {text[:20]!r}...")
    if not (text.isascii() and text.isidentifier()):
        raise Mistake(f"{text!r} cannot be {what}", "a name is a C identifier")
    return text
