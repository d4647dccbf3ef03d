"""The functions on lists, which are worked out at compile time."""

from __future__ import annotations

from opdsl.check.builder import Builder
from opdsl.check.builtins.registry import Items, builtin
from opdsl.check.values import Value, expected, is_integer
from opdsl.support.errors import Mistake


@builtin
def len_(builder: Builder, items: Items) -> int:
    return len(items)


@builtin
def range_(builder: Builder, start: Value, stop: Value = None, step: int = 1) -> Items:
    first, end = (0, start) if stop is None else (start, stop)
    if not (is_integer(first) and is_integer(end)):
        hint = "`repeat` loops over a size, and `arange` makes a tensor of it"
        raise expected("a whole number", end if is_integer(first) else first, hint)
    if not step:
        raise Mistake("`range` takes a step other than 0")
    builder.budget.spend(max((end - first) // step, 0))
    return tuple(range(first, end, step))


@builtin
def zip_(
    builder: Builder, a: Items, b: Items, c: Items | None = None, d: Items | None = None
) -> Items:
    lists = [each for each in (a, b, c, d) if each is not None]
    if len(lengths := dict.fromkeys(map(len, lists))) > 1:
        raise Mistake(f"`zip` pairs lists of one length, not of {' and '.join(map(str, lengths))}")
    return tuple(zip(*lists, strict=True))


@builtin
def enumerate_(builder: Builder, items: Items) -> Items:
    return tuple(enumerate(items))
