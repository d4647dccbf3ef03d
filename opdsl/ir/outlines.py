"""Lists of dims and attrs, which a program knows only as scalars.

The *outline* of a list has the name of such a scalar in the place of each number: that of
`shape = [8, 64]` is `[shape_0, shape_1]`. It is all of the list that is fixed at compile time.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Outline: TypeAlias = str | tuple["Outline", ...] | None


def outline_of(name: str, value: object) -> Outline:
    if isinstance(value, tuple):
        return tuple(outline_of(f"{name}_{place}", item) for place, item in enumerate(value))
    return None if value is None else name


def is_item_of(name: str, owner: str) -> bool:
    """Whether a list named `owner` could have an item of this name."""
    return bool(re.fullmatch(rf"{owner}(_[0-9]+)+", name))


def depth_of(value: object) -> int:
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, tuple) else 0


def mapped(nested: object, function: Callable[[Any], object]) -> Any:
    """`function` of each scalar, in the same lists. `none` stays."""
    if isinstance(nested, tuple):
        return tuple(mapped(item, function) for item in nested)
    return None if nested is None else function(nested)


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With the scalars of each list in its place."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, tuple):
            flat |= flattened({f"{name}_{place}": item for place, item in enumerate(value)})
        elif value is not None:
            flat[name] = value
    return flat
