"""The values that a spec can call: functions written in the language, and built-in ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from opdsl.check.domains import Domain, declared_domain
from opdsl.check.scope import Scope
from opdsl.check.values import Callee, Value
from opdsl.syntax import tree


@dataclass(frozen=True)
class Parameter:
    name: str
    domain: Domain | None
    is_optional: bool


@dataclass(eq=False, repr=False)
class Function(Callee):
    """Its definition is read on first use, since a spec calls little of the library."""

    scope: Scope
    read: Callable[[], tree.Function]

    @functools.cached_property
    def definition(self) -> tree.Function:
        return self.read()

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(p.name.text, declared_domain(p), p.default is not None)
            for p in self.definition.parameters
        )


@dataclass(eq=False, repr=False)
class Builtin(Callee):
    parameters: tuple[Parameter, ...]
    readers: Mapping[str, Callable[..., Value]]  # each turns a value into what a parameter takes
    implementation: Callable[..., Value]
    folds: bool = False  # whether f(a, b, c) is f(f(a, b), c)
