"""What an expression can be while a spec is checked.

Everything but a tensor is known at compile time, up to the dims. Python's own types serve for
bools, numbers, `none`, choices (str), lists (tuple) and maps (dict).
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, TypeAlias, TypeGuard

from opdsl.ir.nodes import Node, Phrase
from opdsl.ir.program import spell
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import DType
from opdsl.support.errors import Mistake
from opdsl.support.limits import MOST_STRING_LENGTH
from opdsl.syntax import tree

if TYPE_CHECKING:
    from opdsl.check.domains import Domain
    from opdsl.check.scope import Scope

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
class Parameter:
    name: str
    domain: Domain | None
    is_optional: bool


class _Closure:
    """A value that holds code or a scope. A program that mentions one stays out of the cache."""

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError


@dataclass(eq=False, repr=False)
class Function(_Closure):
    """Its definition is read on first use, since a spec calls little of the library."""

    name: str
    scope: Scope
    read: Callable[[], tree.Function]

    @functools.cached_property
    def definition(self) -> tree.Function:
        return self.read()

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        from opdsl.check.domains import declared_domain  # domains are made of values

        return tuple(
            Parameter(p.name.text, declared_domain(p), p.default is not None)
            for p in self.definition.parameters
        )


@dataclass(eq=False, repr=False)
class Builtin(_Closure):
    name: str
    parameters: tuple[Parameter, ...]
    readers: Mapping[str, Callable[..., Value]]  # each turns a value into what a parameter takes
    implementation: Callable[..., Value]
    folds: bool = False  # whether f(a, b, c) is f(f(a, b), c)


@dataclass(eq=False, repr=False)
class Namespace(_Closure):
    name: str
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
        case Function(name) | Builtin(name) | Namespace(name):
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
        case Function() | Builtin():
            return f"the function `{value.name}`"
    return f"`{show(value)}`"


def expected(what: str, value: Value, hint: str | None = None) -> Mistake:
    return Mistake(f"expected {what}, found {describe(value)}", hint)
