"""The registry of built-in functions, which reads each one's annotations as its signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from enum import Enum
from typing import TypeAlias, TypeVar

from opdsl.check.builder import Builder
from opdsl.check.domains import KINDS, Domain
from opdsl.check.functions import Builtin, Parameter
from opdsl.check.values import Value, expected
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.indexing import Combine, Outside, Side
from opdsl.ir.primitives.reductions import Order
from opdsl.numerics.rounding import Rounding

BUILTINS: dict[str, Builtin] = {}
Implementation = TypeVar("Implementation", bound=Callable[..., Value])
Items: TypeAlias = tuple[Value, ...]


def _instance(kind: type, what: str) -> Callable[[Builder, Value], Value]:
    def read(_: Builder, value: Value) -> Value:
        if not isinstance(value, kind):
            raise expected(what, value)
        return value

    return read


_ENUMS: dict[str, type[Enum]] = {
    enum.__name__: enum for enum in (Rounding, Order, Combine, Outside, Side)
}
_DOMAINS = {"bool": KINDS["bool"], "int": KINDS["int"], "DType": KINDS["dtype"]}
_DOMAINS |= {name: Domain.among([mode.value for mode in enum]) for name, enum in _ENUMS.items()}
_READERS: dict[str, Callable[..., Value]] = {
    "Node": _instance(Node, "a tensor"),
    "Items": _instance(tuple, "a list"),
    "Shape": Builder.shape,
    **{name: lambda _, label, enum=enum: enum(label) for name, enum in _ENUMS.items()},
}


def register(name: str, implementation: Callable[..., Value], folds: bool = False) -> None:
    _, *declared = inspect.signature(implementation).parameters.values()
    kinds = {p.name: p.annotation.removesuffix(" | None") for p in declared}
    if unknown := set(kinds.values()) - {"Value", *_DOMAINS, *_READERS}:
        raise TypeError(f"nothing would check an argument of `{name}` that is a {unknown.pop()}")
    parameters = tuple(
        Parameter(p.name, _DOMAINS.get(kinds[p.name]), p.default is not p.empty) for p in declared
    )
    readers = {key: _READERS[kind] for key, kind in kinds.items() if kind in _READERS}
    BUILTINS[name] = Builtin(name, parameters, readers, implementation, folds)


def builtin(implementation: Implementation) -> Implementation:
    register(implementation.__name__.rstrip("_"), implementation)
    return implementation
