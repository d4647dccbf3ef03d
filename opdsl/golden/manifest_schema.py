"""The form of each value in a manifest, which may have been edited, damaged or made elsewhere."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any

from opdsl.check.paths import checked_file
from opdsl.numerics.dtypes import BY_SPELLING, F64, I64
from opdsl.support.errors import Mistake
from opdsl.support.limits import MOST_AXES

# A form is a description and a test, a list of one form, or a dict of forms. In a dict, a key that
# ends in `?` may be missing, and `*` stands for every key. Keys that it does not name are ignored.


def _string(what: str, test: Callable[[str], object]) -> object:
    return what, lambda value: type(value) is str and test(value)


def _axes(what: str) -> object:
    def test(value: Any) -> bool:
        fits = type(value) is list and len(value) <= MOST_AXES
        return fits and all(type(n) is int and 0 <= n <= I64.max for n in value)

    return what, test


def _is_setting(value: Any) -> bool:
    if type(value) is list:
        return all(map(_is_setting, value))
    return isinstance(value, int | float | str)


def _or_null(form: Any) -> object:
    return form[0], lambda value: value is None or form[1](value)


def _one_of(*words: str) -> object:
    return f"one of {', '.join(words)}", words.__contains__


_TEXT = "a string", lambda value: type(value) is str
_LINE = _string("one line of text", str.isprintable)
_NAME = _string("a name", str.isidentifier)
_DTYPE = _string("a dtype", BY_SPELLING.__contains__)
_FILE = _string("a file's name", checked_file)
_HASH = _string("a SHA-256", lambda text: len(text) == 64 and not text.strip("0123456789abcdef"))
_AMOUNT = "a number, 0 or more", lambda value: type(value) in (int, float) and 0 <= value <= F64.max
_COUNT = "a whole number, 0 or more", lambda value: type(value) is int and 0 <= value <= I64.max
_SHAPE, _PLACES = _axes("a shape"), _axes("a list of indices")

_TENSOR = {
    "dtype": _DTYPE,
    "shape": _SHAPE,
    "storage": {
        "layout": _TEXT,
        "dtype": _DTYPE,
        "shape": _SHAPE,
        "steps": [
            {"step": _NAME, "shape": _SHAPE, "dtype?": _DTYPE, "axes?": _PLACES, "at?": _PLACES}
        ],
    },
    "source": _one_of("spec", "supplied", "zeros"),
    "bytes": _AMOUNT,
    "part?": {"offset": _COUNT, "file_bytes": _COUNT},
    "member_of?": {"list": _NAME, "index": _COUNT},
}
_OUTPUT = {
    "actual": _FILE,
    "updates?": _NAME,
    "tolerance?": {"rtol?": _AMOUNT, "atol?": _AMOUNT},
    "length?": {"axis": _COUNT, "bound": _COUNT, "output?": _NAME},
}
_BY_ROLE = {"input": _TENSOR, "output": _TENSOR | _OUTPUT, "extra": _TENSOR, "text": {}}
_FILE_ENTRY = {
    "path": _FILE,
    "role": _one_of(*_BY_ROLE),
    "tensor": _NAME,
    "sha256": _or_null(_HASH),
}
_MANIFEST = {
    "generator": {"version": _LINE, "code": _TEXT},
    "op": _NAME,
    "case": _or_null(_LINE),
    "settings": {"*": ("a setting's value", _is_setting)},
    "files": [_FILE_ENTRY],
    "warnings?": [{"tensor": _NAME, "kind": _LINE, "share": _AMOUNT, "hint?": _LINE}],
    "spec": {"text": _TEXT, "imports": {"*": _TEXT}},
}


def check_manifest(manifest: Any) -> None:
    """Raises a `Mistake` that names the first value of a wrong form."""
    _check(manifest, _MANIFEST, "")
    for place, entry in enumerate(manifest["files"]):
        _check(entry, _BY_ROLE[entry["role"]], f".files[{place}]")
        if not entry["sha256"] and (entry["role"], entry.get("source")) != ("input", "zeros"):
            raise Mistake(f"`files[{place}]` has no hash")


def unknown_keys(manifest: Any) -> list[str]:
    """Those at the top and in the files' entries that this release does not write."""

    def others(value: Any, *forms: Iterable[str]) -> list[str]:
        known = {key.removesuffix("?") for form in forms for key in form}
        return [key for key in value if key not in known]

    found = others(manifest, _MANIFEST, ("format", "format_version", "seed"))
    for entry in manifest["files"]:
        found += others(entry, _FILE_ENTRY, _BY_ROLE[entry["role"]])
    return list(dict.fromkeys(found))


def _check(value: Any, form: Any, place: str) -> None:
    if type(form) is tuple:
        if not form[1](value):
            raise _unlike(form[0], value, place)
    elif type(value) is not type(form):
        raise _unlike("a list" if type(form) is list else "an object", value, place)
    elif type(form) is list:
        for index, item in enumerate(value):
            _check(item, form[0], f"{place}[{index}]")
    elif "*" in form:
        for key, item in value.items():
            _check(item, form["*"], f"{place}[{key!r}]")
    else:
        for written, inner in form.items():
            if (key := written.removesuffix("?")) in value:
                _check(value[key], inner, f"{place}.{key}")
            elif key == written:
                raise Mistake(f"`{f'{place}.{key}'[1:]}` is missing")


def _unlike(wanted: str, value: object, place: str) -> Mistake:
    shown = json.dumps(value)
    return Mistake(f"`{place[1:]}` must be {wanted}, not {shown[:70]}{'...' * (len(shown) > 70)}")
