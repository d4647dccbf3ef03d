"""What an expression can be while a spec is checked.

Everything but a tensor is known at compile time, up to the dims. Python's own types serve for
bools, numbers, `none`, choices (str), lists (tuple) and maps (dict).
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn, TypeAlias, TypeGuard

from opdsl.ir.nodes import Node, Phrase
from opdsl.ir.program import spell
from opdsl.ir.sizes import Size
from opdsl.numerics.casts import overflows
from opdsl.numerics.dtypes import BOOL, DType
from opdsl.support.errors import Mistake
from opdsl.support.limits import MOST_STRING_LENGTH

Value: TypeAlias = object


@dataclass(frozen=True)
class Ratio:
    """`K / 2`: a size where it comes out whole, and a real number beside floats."""

    numerator: Size
    denominator: Size

    def __str__(self) -> str:
        return f"{self.numerator.grouped()} / {self.denominator.grouped()}"


@dataclass(frozen=True)
class Real:
    """A number computed from dims, such as `sqrt(D)`. It adapts to a tensor as a literal does."""

    node: Node


@dataclass(frozen=True)
class Text:
    """A string that mentions dims."""

    parts: Phrase


@dataclass(frozen=True)
class AxisSet:
    """It stands for every list that names these axes, so only a reduction may look into it."""

    axes: tuple[int, ...]
    rank: int

    def of_rank(self, rank: int) -> tuple[int, ...]:
        if rank != self.rank:  # where a negative axis would name another than its counterpart
            raise Mistake(f"these are axes of a tensor of rank {self.rank}")
        return self.axes


@dataclass(eq=False, repr=False)
class _Closure:
    """A value that holds code or a scope. A program that mentions one stays out of the cache."""

    name: str

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError


class Callee(_Closure):
    """A function of either kind that `functions` defines."""


@dataclass(eq=False, repr=False)
class Namespace(_Closure):
    members: Mapping[str, Value]


def is_integer(value: Value) -> TypeGuard[int]:
    return type(value) is int


def is_number(value: Value) -> TypeGuard[int | float]:
    return type(value) in (int, float)


def is_scalar(value: Value) -> bool:
    return is_number(value) or isinstance(value, Size | Ratio | Real)


def same(left: Value, right: Value) -> bool:
    """Equality in which `true` is not 1."""
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def plain(size: Size) -> Size | int:
    return size if size.constant is None else size.constant


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def show(value: Value) -> str:
    """A value as a spec would write it."""
    match value:
        case tuple():
            return f"[{', '.join(_shown_items(value))}]"
        case Node():
            return value.name or str(value.type)
        case _Closure(name):
            return name
        case Real() | Text() | dict():
            return "..."
    return spell(value)


def _shown_items(items: tuple[Value, ...]) -> Iterator[str]:
    """As many as a string can hold."""
    length = 0
    for item in items:
        yield (shown := show(item))
        if (length := length + len(shown) + 2) > MOST_STRING_LENGTH:
            yield "..."
            return


def describe(value: Value) -> str:
    match value:
        case Node():
            return f"a tensor {value.type}"
        case Real():
            return "a real number computed from dims"
        case Text():
            return "a string that depends on dims"
        case dict():
            return "a map"
        case DType():
            return f"the dtype {value}"
        case Callee():
            return f"the function `{value.name}`"
    return f"`{show(value)}`"


def expected(what: str, value: Value, hint: str | None = None) -> Mistake:
    return Mistake(f"expected {what}, found {describe(value)}", hint)


def literal_for(value: Value, dtype: DType) -> int | float:
    """`value`, if it is a literal that can stand for an element of `dtype`."""
    if dtype is BOOL:
        if isinstance(value, bool):
            return value
        raise expected("true or false", value)
    if not is_number(value) or not (dtype.is_float or is_integer(value)):
        hint = "cast the tensor to a float first" if isinstance(value, float | Real) else None
        raise expected(f"a value of {dtype}", value, hint)
    if dtype.is_float and isinstance(value, float) and not math.isfinite(value):
        if not (dtype.has_nan if math.isnan(value) else dtype.has_infinity):
            raise Mistake(f"{dtype} has no {abs(value)}", f"it holds {dtype.min} to {dtype.max}")
        return value
    if overflows(value, dtype):
        raise Mistake(f"{value} does not fit {dtype}", f"it holds {dtype.min} to {dtype.max}")
    return value
