"""Lowers an op, at one setting of its params, to a program."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from opdsl.check.builder import Builder
from opdsl.check.declarations import Declarations
from opdsl.check.domains import Domain
from opdsl.check.evaluator import Evaluator, Returned
from opdsl.check.scope import POISON, UNASSIGNED, AlreadyReported, Binding, Scope
from opdsl.check.settings import Settings
from opdsl.check.values import Value
from opdsl.errors import Diagnostic, Mistake, OpdslError
from opdsl.ir.primitives.sources import Attribute
from opdsl.ir.program import Program, Role, Setting
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import DType
from opdsl.syntax import tree


def lower(op: tree.Op, outer: Scope, settings: Settings, params: Mapping[str, Setting]) -> Program:
    builder = Builder(op.name.span)
    scope = Scope(outer)
    attrs: dict[str, DType] = {}
    for name, setting in settings.declared.items():
        value: Value = Size.of(name) if setting.kind == "dim" else params.get(name)
        if setting.kind == "attr":
            attrs[name] = settings.attr_dtype(setting, scope)
            value = builder.apply(Attribute(name, attrs[name]))
        scope.declare(setting.name, value, setting.kind, setting.domain)

    body = _Body(builder)
    body.run(tuple(s for s in op.body if not isinstance(s, tree.Settings | tree.Cases)), scope)
    ports = tuple(body.declarations.ports.values())
    found = body.found + [
        Diagnostic(f"`{port.name}` is never given a value", port.span)
        for port in ports
        if scope.bindings[port.name].value is UNASSIGNED
    ]
    if not found and not any(port.role is Role.OUTPUT for port in ports):
        found = [Diagnostic(f"`{op.name.text}` has no output", op.name.span)]
    if found:
        raise OpdslError(*found)
    requirements = tuple(builder.requirements.values())
    return Program(op.name.text, params, settings.names("dim"), attrs, ports, requirements)


class _Body(Evaluator):
    """An op's statements: those of a function, and the declarations of tensors."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.declarations = Declarations(self)
        self.found: list[Diagnostic] = []

    def run(self, block: tree.Block, scope: Scope) -> None:
        """Carries on after a bad statement, with the names that it would have defined poisoned."""
        for statement in block:
            try:
                self.execute(statement, scope)
                continue
            except OpdslError as failure:
                self.found += failure.diagnostics
            except RecursionError:
                self.found.append(Diagnostic("this statement nests too deeply", statement.span))
            except AlreadyReported:
                pass
            for name in _defined_by(statement):
                earlier = scope.bindings.get(name)
                if not (earlier and earlier.declared_as) or earlier.value is UNASSIGNED:
                    scope.bindings[name] = Binding(POISON)

    def execute(self, statement: tree.Statement, scope: Scope) -> Returned | None:
        if not isinstance(statement, tree.Tensor):
            return super().execute(statement, scope)
        is_side_file = statement.role == Role.EXTRA.value
        purpose = self.builder.making_test_data() if is_side_file else contextlib.nullcontext()
        try:
            with self.builder.at(statement.name.span), purpose:
                self.declarations.declare(statement, scope)
        finally:
            self.builder.drawing = None
        return None

    def bind(self, name: tree.Name, value: Value, scope: Scope, domain: Domain | None) -> None:
        earlier = scope.bindings.get(name.text)
        if earlier and earlier.value is UNASSIGNED:
            self.declarations.assign(name.text, value, scope)
        elif earlier and earlier.declared_as == "output":
            raise Mistake(f"the output `{name.text}` already has a value")
        else:
            super().bind(name, value, scope, domain)


def _defined_by(statement: tree.Statement) -> list[str]:
    match statement:
        case tree.Assign(targets=targets):
            return [target.text for target in targets]
        case tree.Tensor(name=name):
            return [name.text]
        case tree.If(then=then, otherwise=otherwise):
            return [name for inner in then + otherwise for name in _defined_by(inner)]
    return []
