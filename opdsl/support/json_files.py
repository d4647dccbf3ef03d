"""The one reader of JSON files, which takes them as editors save them and trusts none."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opdsl.support.errors import (
    Diagnostic,
    Mistake,
    OpdslError,
    Source,
    Span,
    error,
    reporting_os_errors,
    stray,
)
from opdsl.support.limits import MOST_JSON_BYTES, MOST_JSON_DEPTH, MOST_JSON_DIGITS

# A string, which is kept whole, or a comma between a value and a closing bracket.
_TRAILING_COMMA = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*"?|[\[{]\s*,)|,(?=\s*[\]}])')
_FALSE_QUOTE = r"[\u201c\u201d\uff02]\s*([:,\]}\uff0c\uff1a]|$)"
_TOO_DEEP = f"its brackets nest more than {MOST_JSON_DEPTH} deep"


class NewerFormat(OpdslError):
    """A file of opdsl's that only a later release can read."""


def read_json(path: Path, warnings: list[str] | None = None) -> Any:
    """With `warnings` to add to, it also takes what the vendor's tools take: UTF-16 and UTF-32,
    numbers that are not finite, and a key with several values."""
    with reporting_os_errors(f"read {path}"), path.open("rb") as file:
        data = b""  # read in parts, since a read sets aside all that it may get
        while len(data) <= MOST_JSON_BYTES and (part := file.read(len(data) + (1 << 16))):
            data += part
    if len(data) > MOST_JSON_BYTES:
        raise error(f"{path}: a JSON file has {MOST_JSON_BYTES >> 20} MiB at most")
    try:
        encoding = "utf-8-sig" if warnings is None else json.detect_encoding(data)
        return parse_json(data.decode(encoding), warnings)
    except UnicodeDecodeError as failure:
        line = failure.object.count(b"\n", 0, failure.start) + 1
        raise error(f"{path}:{line}: this is not UTF-8 text", hint="save it as UTF-8") from None
    except json.JSONDecodeError as failure:
        raise _explained(failure, path) from None
    except Mistake as mistake:
        raise error(f"{path}: {mistake.message}", hint=mistake.hint) from None


def parse_json(text: str, warnings: list[str] | None = None) -> Any:
    """Raises `json.JSONDecodeError`, or a `Mistake` for JSON that is ambiguous or past a limit."""
    # A space in place of each trailing comma keeps every mistake where it was.
    strict = _TRAILING_COMMA.sub(lambda found: found[1] or " ", text)
    number = _float if warnings is None else float
    try:
        document = json.loads(
            strict,
            object_pairs_hook=functools.partial(_object, warnings=warnings),
            parse_int=_integer,
            parse_float=number,
            parse_constant=number,
        )
    except RecursionError:
        raise Mistake(_TOO_DEEP) from None
    level = [document]
    for _ in range(MOST_JSON_DEPTH + 1):
        if not (opened := [each for each in level if isinstance(each, list | dict)]):
            return document
        level = [
            item for each in opened for item in (each.values() if type(each) is dict else each)
        ]
    raise Mistake(_TOO_DEEP)


def check_version(document: Mapping[str, Any], newest: int, path: Path) -> None:
    """Of one of opdsl's own formats. It comes first, since a newer one may differ in any way."""
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise error(f'{path} is damaged: its "format_version" is no version number')
    if version > newest:
        formats = f"it has format {version}, and this one reads up to {newest}"
        message = f"{path} was written by a newer opdsl: {formats}"
        raise NewerFormat(Diagnostic(message, hint="upgrade opdsl"))


def _object(pairs: list[tuple[str, Any]], warnings: list[str] | None) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if members[key] != value:
                message = f"an object gives the key {key!r} two values"
                if warnings is None:
                    raise Mistake(message, "delete one")
                warnings.append(f"{message}; the last counts")
    return members


def _integer(text: str) -> int:
    if len(text) > MOST_JSON_DIGITS:
        raise Mistake(f"the number {text[:20]}... has more than {MOST_JSON_DIGITS} digits")
    return int(text)


def _float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        hint = 'JSON has no other; write the string "inf", "-inf" or "nan"'
        raise Mistake(f"{text[:20]} is no finite number", hint)
    return number


def _explained(failure: json.JSONDecodeError, path: Path) -> OpdslError:
    text, at = failure.doc, failure.pos
    if not text.strip():
        return error(f"{path} is empty")
    if "\0" in text[:4]:
        return error(f"{path}:1: this is not UTF-8 text", hint="save it as UTF-8")
    # A curly or full-width quote fails to close its string, so the mistake shows later in the line.
    if quote := re.compile(_FALSE_QUOTE).search(text, text.rfind("\n", 0, at) + 1, at):
        at = quote.start()
    place, character = Span(Source(str(path), text), at, at), text[at : at + 1]
    if not character.isascii():
        mistake = stray(character)
        return error(f"{place}: {mistake.message}", hint=mistake.hint)
    if not character or failure.msg.startswith("Unterminated"):
        return error(f"{place}: this is not JSON: the text ends too soon")
    hint = "JSON has no comments and no single quotes"
    reason = failure.msg.removesuffix(" at")
    return error(f"{place}: this is not JSON: {reason}", hint=hint if character in "/#'" else None)
