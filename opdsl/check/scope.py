"""Names, and what they stand for."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.check.domains import Domain
from opdsl.check.values import Value
from opdsl.support.errors import Span, error
from opdsl.syntax import tree


class AlreadyReported(Exception):
    """A statement used something whose own mistake has been reported, so it has nothing to add."""


POISON = object()  # the value of a name whose definition was wrong
UNASSIGNED = object()  # the value of an output that has been declared and no more


@dataclass(frozen=True)
class OutOfReach:
    """The value of a setting that is declared, but that cannot be used from here."""

    reason: str


@dataclass(frozen=True)
class Binding:
    value: Value
    declared_as: str | None = None  # `dim`, `input`, ...; such a name cannot be assigned to
    span: Span | None = None
    domain: Domain | None = None


class Scope:
    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.bindings: dict[str, Binding] = {}

    def all_named(self, name: str) -> list[Binding]:
        """Innermost first."""
        outer = self.parent.all_named(name) if self.parent else []
        return [self.bindings[name], *outer] if name in self.bindings else outer

    def find(self, name: str) -> Binding | None:
        scope: Scope | None = self
        while scope and name not in scope.bindings:
            scope = scope.parent
        return scope.bindings[name] if scope else None

    def names(self) -> set[str]:
        return set(self.bindings) | (self.parent.names() if self.parent else set())

    def declare(
        self, name: tree.Name, value: Value, kind: str, domain: Domain | None = None
    ) -> None:
        if earlier := self.bindings.get(name.text):
            raise error(f"`{name.text}` is already defined, at {earlier.span}", name.span)
        self.bindings[name.text] = Binding(value, kind, name.span, domain)
