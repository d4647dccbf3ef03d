"""Lowers an op, at one setting of its params and of its lists' lengths, to a program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opdsl.check.builder import Builder, Watcher
from opdsl.check.declarations import Declarations
from opdsl.check.domains import Domain
from opdsl.check.evaluator import Evaluator, Returned
from opdsl.check.scope import UNASSIGNED, Scope
from opdsl.check.settings import Settings
from opdsl.check.storing import related
from opdsl.check.values import Value
from opdsl.ir.outlines import flattened
from opdsl.ir.program import Program, Purpose, Role, Setting, SettingFacts
from opdsl.ir.sizes import Shape
from opdsl.numerics.dtypes import DType
from opdsl.support.errors import Diagnostic, Mistake, OpdslError, Span
from opdsl.syntax import tree


@dataclass(frozen=True)
class Lowered:
    program: Program
    shapes: Mapping[Shape, Span]  # of all its nodes, which each case must keep within limits


def lower(
    op: tree.Op,
    outer: Scope,
    settings: Settings,
    facts: Mapping[str, SettingFacts],
    variant: Mapping[str, Setting],
    makes_inputs: bool = True,
    watcher: Watcher | None = None,
) -> Lowered:
    builder = Builder(op.name.span, watcher)
    scope = Scope(outer)
    attrs: dict[str, DType] = {}
    for name, setting in settings.declared.items():
        with builder.at(setting.name.span):
            value = settings.symbolic(name, variant, scope, builder)
        if setting.kind == "attr":
            scalars = flattened({name: variant.get(name, name)})
            attrs |= dict.fromkeys(scalars, settings.attr_dtype(setting, scope))
        scope.declare(setting.name, value, setting.kind, setting.domain)

    body = _Body(builder, makes_inputs)
    body.run(tuple(s for s in op.body if not isinstance(s, tree.Settings | tree.Cases)), scope)
    for binding in scope.bindings.values():
        if binding.declared_as and binding.span:
            builder.tell(binding.span, binding.value)
    declarations = body.declarations
    found = body.found + [
        Diagnostic(f"`{name}` is never given a value", declarations.written[name].name.span)
        for name in declarations.present
        if scope.bindings[name].value is UNASSIGNED
    ]
    ports, lists = list(declarations.ports.values()), declarations.lists
    if not found and Role.OUTPUT not in [p.role for p in ports] + [x.role for x in lists.values()]:
        found = [Diagnostic(f"`{op.name.text}` has no output", op.name.span)]
    if found:
        raise OpdslError(*found)
    requirements = tuple(builder.requirements.values())
    params = {name: variant[name] for name in settings.names("param")}
    outlines = {name: outline for name, outline in variant.items() if name not in params}
    dims = tuple(flattened({name: variant.get(name, name) for name in settings.names("dim")}))
    program = Program(
        op.name.text, params, dims, attrs, related(ports), requirements, lists, outlines, facts
    )
    return Lowered(program, builder.shapes)


class _Body(Evaluator):
    """An op's statements: those of a function, and the declarations of tensors."""

    def __init__(self, builder: Builder, makes_inputs: bool) -> None:
        super().__init__(builder)
        self.declarations = Declarations(self, makes_inputs)
        self.found: list[Diagnostic] = []

    def run(self, block: tree.Block, scope: Scope) -> None:
        self.run_past_mistakes(block, scope, self.found)

    def execute(self, statement: tree.Statement, scope: Scope) -> Returned | None:
        if not isinstance(statement, tree.Tensor):
            return super().execute(statement, scope)
        purpose = Purpose.SIDE_FILES if statement.role == Role.EXTRA.value else Purpose.RESULTS
        try:
            with self.builder.at(statement.name.span), self.builder.making(purpose):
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
