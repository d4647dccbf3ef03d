"""The forms of a library call that a spec does not show, since they change no result."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from opdsl.support.errors import error, suggestion_or_list

# For each option, the values that it takes and how to ask for them.
_VALUES = {
    "basic_block": ("", "no value"),
    "reuse_source": ("", "no value"),
    "tmp": ("shared|stack", "`shared` or `stack`"),
    "config": (r"[1-9][0-9]{0,8}x[1-9][0-9]{0,8}", "the rows and columns of a tile, as in 8x128"),
}


@dataclass(frozen=True)
class Options:
    tmp_on_stack: bool = False
    config: tuple[int, int] | None = None  # the tile shape that is compiled in
    given: frozenset[str] = frozenset()  # the names, which is all there is to a switch

    @staticmethod
    def parse(items: Iterable[str]) -> Options:
        values: dict[str, str] = {}
        for item in items:
            name, _, value = (part.strip() for part in item.partition("="))
            if name not in _VALUES:
                hint = suggestion_or_list(name, _VALUES)
                raise error(f"--option {item}: no such option", hint=hint)
            pattern, wanted = _VALUES[name]
            if not re.fullmatch(pattern, value):
                raise error(f"--option {item}: `{name}` takes {wanted}")
            if values.setdefault(name, value) != value:
                raise error(f"--option {name} is given twice")
        if {"config", "basic_block"} <= values.keys():
            hint = "given a constant shape, the library itself decides on basic blocks"
            raise error("--option config and basic_block exclude each other", hint=hint)
        rows, _, columns = values.get("config", "").partition("x")
        return Options(
            tmp_on_stack=values.get("tmp") == "stack",
            config=(int(rows), int(columns)) if rows else None,
            given=frozenset(values),
        )
