"""Sizes and scalars as Python functions of the variables, since an estimate works out so many.

One that needs a variable without a value, or any data, raises `KeyError`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from opdsl.ir.sizes import FUNCTIONS, Factor, Opaque, Size
from opdsl.kernel.tile.statements import Formula, Number, Place, Register, Scalar

Variables: TypeAlias = Mapping[str, Any]
Function: TypeAlias = Callable[[Variables], Any]

_SPELLINGS = {
    "//": "{0} // {1}",
    "%": "{0} % {1}",
    "minimum": "{0} if {0} < {1} else {1}",
    "maximum": "{0} if {0} > {1} else {1}",
    "stretched": "{1} if {0} == 1 else {0}",
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "minimum": min,
    "maximum": max,
    "where": lambda condition, yes, no: yes if condition else no,
}


@functools.lru_cache(maxsize=1 << 14)
def function_of(*sizes: Size) -> Function:
    """Of several, it gives a tuple. It works out each part that they share just once."""
    names: dict[Size | Factor, str] = {}
    lines = ["def function(v):"]

    def name_of(part: Size | Factor) -> str:
        if part in names:
            return names[part]
        if isinstance(part, str):
            text = f"v[{part!r}]"
        elif isinstance(part, Opaque):
            text = _SPELLINGS[part.function].format(name_of(part.left), name_of(part.right))
        elif " " not in (text := part.spell(name_of)) and text[0] != "-":
            return names.setdefault(part, text)
        lines.append(f"{names.setdefault(part, f'x{len(lines)}')} = {text}")
        return names[part]

    results = ", ".join(map(name_of, sizes))
    made: dict[str, Function] = {}
    exec("\n ".join([*lines, f"return {results}"]), {}, made)  # only numbers and quoted names
    return made["function"]


def stand_in_of(place: Place) -> str:
    """The variable that may hold a function from an offset to what is assumed to lie there."""
    return f"@{place.memory}"


def content_of(memory: str) -> str:
    """The variable that may hold the one element of a memory, since the settings give it."""
    return f"={memory}"


def contents_of(memory: str) -> str:
    """The same for all the elements of one that has several."""
    return f"=={memory}"


def scalar_function(scalar: Scalar) -> Function:
    match scalar:
        case Size():
            return function_of(scalar)
        case Number(value):
            return lambda _: value
        case Register(name):
            return operator.itemgetter(name)
        case Place(offset=offset):
            name, position = stand_in_of(scalar), function_of(offset)
            whole = content_of(scalar.memory)
            return lambda v: v[whole] if whole in v else v[name](position(v))
        case Formula(operation, dtype, operands):
            inner = [scalar_function(each) for each in operands]
            if apply := _OPERATIONS.get(operation):
                return lambda v: apply(*[each(v) for each in inner])
            if operation == "invert" and dtype.kind == "bool":
                return lambda v: not inner[0](v)
            if operation == "cast" and dtype.bits >= 32 and not dtype.is_float:
                return lambda v: int(inner[0](v))
    return operator.itemgetter("data")


def guessed(size: Size, known: Variables) -> int:
    """With the limit that a `minimum` sets for what is not known, and otherwise with 1."""

    def of(factor: Factor) -> int:
        if isinstance(factor, str):
            return int(known.get(factor, 1))
        sides = (factor.left, factor.right)
        limits = [side for side in sides if side.dims <= known.keys()]
        if factor.function == "minimum" and len(limits) == 1:
            return guessed(limits[0], known)
        left, right = (guessed(side, known) for side in sides)
        if factor.function in ("//", "%") and not right:
            return 0
        return FUNCTIONS[factor.function](left, right)

    return sum(functools.reduce(operator.mul, map(of, factors), n) for factors, n in size.terms)
