"""Finds undefined names in functions, which are otherwise checked only where they are called."""

from __future__ import annotations

from collections.abc import Sequence

from opdsl.check.budget import gathering
from opdsl.check.builder import Builder
from opdsl.check.evaluator import Evaluator
from opdsl.check.functions import Builtin, Function
from opdsl.check.scope import Binding, Scope
from opdsl.ir.primitives.sources import RELATIONS
from opdsl.support.errors import Diagnostic, OpdslError
from opdsl.syntax import tree


def check_names(functions: Sequence[Function]) -> None:
    found: list[Diagnostic] = []
    for function in functions:
        definition = function.definition
        nodes = [node for level in tree.levels(definition.body) for node in level]
        assigned = (name for node in nodes for name in _bound_by(node))
        scope = Scope(function.scope)
        for name in (*(parameter.name for parameter in definition.parameters), *assigned):
            scope.bindings[name.text] = Binding(None)
        for value in (value for node in nodes for value in _never_labels(node, scope)):
            if isinstance(value, tree.Name) and not scope.find(value.text):
                with gathering(found):
                    Evaluator(Builder(value.span)).evaluate(value, scope)
    if found:
        raise OpdslError(*found)


def _bound_by(node: object) -> Sequence[tree.Name]:
    match node:
        case tree.Assign(targets=names) | tree.For(targets=names):
            return names
        case tree.Comprehension(generator=generator):
            return generator.targets
        case tree.Collect(target=name) | tree.Loop(counter=tree.Name() as name):
            return [name]
    return []


def _never_labels(node: object, scope: Scope) -> Sequence[tree.Expression]:
    """The parts of `node` in which a bare word must be a name, whatever the arguments are."""
    match node:
        case tree.Binary(_, left, operator, right) if operator not in (*RELATIONS, "in", "not in"):
            return left, right
        case tree.Call(_, tree.Name() as name, arguments):
            callee = binding.value if (binding := scope.find(name.text)) else None
            if not isinstance(callee, Function | Builtin):
                return (name,)
            labels = {label for p in callee.parameters if p.domain for label in p.domain.labels}
            return [a.value for a in arguments if a.value.span.text not in labels]
        case (
            tree.Unary(operand=value)
            | tree.Member(owner=value)
            | tree.Index(owner=value)
            | tree.Return(value=value)
            | tree.Assign(value=value)
            | tree.If(condition=value)
        ):
            return (value,)
    return ()
