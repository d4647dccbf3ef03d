"""Evaluates calls, and the statements that functions and ops share."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from opdsl.check import loops
from opdsl.check.budget import gathering
from opdsl.check.builder import cast_hint
from opdsl.check.domains import Domain
from opdsl.check.expressions import Expressions, library_hint, unpacked
from opdsl.check.functions import Builtin, Function, Parameter
from opdsl.check.scope import POISON, UNASSIGNED, AlreadyReported, Binding, Scope
from opdsl.check.values import Real, Text, Value, expected, leaves, show
from opdsl.ir.composites import Call, Composite, expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.sources import settings_in
from opdsl.numerics.dtypes import DType
from opdsl.support.errors import Diagnostic, Mistake, suggestion, suggestion_or_list
from opdsl.support.limits import MOST_CALL_DEPTH
from opdsl.syntax import tree

_HOMES = {
    tree.Import: "at the top level of a file",
    tree.Function: "at the top level of a file",
    tree.Op: "at the top level of a file",
    tree.Settings: "directly inside an op",
    tree.Cases: "directly inside an op",
    tree.Tensor: "inside an op",
    tree.Return: "inside a function",
    tree.Collect: "inside `repeat` or `while`",
}


def misplaced(statement: tree.Statement) -> Mistake:
    home = _HOMES.get(type(statement), "inside an op or a function")
    keyword = re.split(r"\W", statement.span.text)[0]
    return Mistake(f"`{keyword}` belongs {home}")


def _defined_by(statement: tree.Statement, collects: bool = True) -> list[str]:
    """`collects` is whether that includes what it collects for the loop around it."""
    match statement:
        case tree.Assign(targets=targets):
            return [target.text for target in targets]
        case tree.Tensor(name=name):
            return [name.text]
        case tree.If(then=then, otherwise=otherwise):
            return [name for inner in then + otherwise for name in _defined_by(inner, collects)]
        case tree.For(body=body):
            return [name for inner in body for name in _defined_by(inner, collects)]
        case tree.Loop(body=body):
            return [name for inner in body for name in _defined_by(inner)]
        case tree.Collect(target=target) if collects:
            return [target.text]
    return []


def _with_nodes(argument: Value) -> Value:
    """In the IR, a real number computed from dims is the f64 scalar that computes it."""
    if isinstance(argument, tuple):
        return tuple(map(_with_nodes, argument))
    return argument.node if isinstance(argument, Real) else argument


@dataclass(frozen=True)
class Returned:
    value: Value


class Evaluator(Expressions):
    # In the body of a `repeat` or a `while`: the target and the value of each `collect`, by name.
    collected: dict[str, tuple[tree.Name, Value]] | None = None

    # Statements

    def run(self, block: tree.Block, scope: Scope) -> Returned | None:
        for statement in block:
            if returned := self.execute(statement, scope):
                return returned
        return None

    def run_past_mistakes(self, block: tree.Block, scope: Scope, found: list[Diagnostic]) -> None:
        """Carries on after a bad statement, with the names that it would have defined poisoned."""
        for statement in block:
            with gathering(found), contextlib.suppress(AlreadyReported):
                self.execute(statement, scope)
                continue
            for name in _defined_by(statement):
                earlier = scope.bindings.get(name)
                if not (earlier and earlier.declared_as) or earlier.value is UNASSIGNED:
                    scope.bindings[name] = Binding(POISON)

    def execute(self, statement: tree.Statement, scope: Scope) -> Returned | None:
        with self.builder.inside(statement.span):
            match statement:
                case tree.Assign():
                    self._assign(statement, scope)
                case tree.Require():
                    self._require(statement, scope)
                case tree.If(_, condition, then, otherwise):
                    return self.run(then if self.decide(condition, scope) else otherwise, scope)
                case tree.For():
                    return self._for(statement, scope)
                case tree.Loop():
                    self._loop(statement, scope)
                case tree.Collect() if self.collected is not None:
                    loops.collect(self, statement, scope)
                case tree.Tensor() if self.collected is not None:
                    raise Mistake("a tensor cannot be declared inside `repeat` or `while`")
                case tree.Return(_, value) if self.builder.calls:
                    return Returned(self.evaluate(value, scope))
                case _:
                    raise misplaced(statement)
        return None

    def _for(self, statement: tree.For, scope: Scope) -> Returned | None:
        for item in self.items(statement.items, scope):
            for target, value in unpacked(statement.targets, item):
                with self.builder.at(target.span):
                    self.bind(target, value, scope, None)
            if returned := self.run(statement.body, scope):
                return returned
        return None

    def _loop(self, statement: tree.Loop, scope: Scope) -> None:
        inner = Evaluator(self.builder)
        inner.collected = {}
        assigned = [name for each in statement.body for name in _defined_by(each, collects=False)]
        loops.check_loop(self, inner, statement, assigned, scope)

    def _assign(self, statement: tree.Assign, scope: Scope) -> None:
        value = self.evaluate(statement.value, scope)
        count = len(statement.targets)
        for target, item in unpacked(statement.targets, value):
            with self.builder.at(target.span):
                domain = self.domain_of(statement.value, scope) if count == 1 else None
                self.bind(target, item, scope, domain)

    def bind(self, name: tree.Name, value: Value, scope: Scope, domain: Domain | None) -> None:
        if (earlier := scope.bindings.get(name.text)) and earlier.declared_as:
            is_early = earlier.value is UNASSIGNED and self.collected is not None
            hint = "give it its value after the loop, or `collect` it" if is_early else None
            raise Mistake(f"cannot assign to the {earlier.declared_as} `{name.text}`", hint)
        if isinstance(value, Node):
            value.name = value.name or name.text
        scope.bindings[name.text] = Binding(value, None, name.span, domain)
        self.builder.tell(name.span, value)

    def _require(self, statement: tree.Require, scope: Scope) -> None:
        condition = self.condition(statement.condition, scope)
        if condition is True:
            return
        text = self.evaluate(statement.message, scope)
        message = text.parts if isinstance(text, Text) else (str(text),)
        with self.builder.at(statement.condition.span):
            if condition is False:
                raise Mistake("".join(map(str, message)))
            (condition,) = expand([condition])
            nodes = walk([condition])
            self.builder.budget.spend(len(nodes))
            if not loops.is_of_settings(nodes):
                raise Mistake("`require` can test params, dims and attrs, but no tensor")
            if settings_in(condition):
                self.builder.require(condition, message)
            elif not interpret([condition], Bindings({}))[0]:
                raise Mistake("".join(map(str, message)))

    # Calls

    def _call(self, node: tree.Call, scope: Scope, due: Domain | None) -> Value:
        callee = self._callee(node.callee, self.evaluate(node.callee, scope), scope)
        folds = isinstance(callee, Builtin) and callee.folds
        first, further = (node.arguments[:2], node.arguments[2:]) if folds else (node.arguments, ())
        result = self.invoke(callee, self._arguments(callee, [], first, scope))
        for argument in further:
            result = self.invoke(callee, self._arguments(callee, [result], [argument], scope))
        return result

    def pipe(self, x: Node, step: tree.Expression, scope: Scope) -> tuple[Node, str | None]:
        """Applies one step of an `as` or `~` clause: `f(a)` is `f(x, a)`. Also spells the step."""
        while isinstance(step, tree.Conditional):
            chosen = step.then if self.decide(step.condition, scope) else step.otherwise
            if chosen is None:
                return x, None
            step = chosen
        named, given = (step.callee, step.arguments) if isinstance(step, tree.Call) else (step, ())
        if (value := self.evaluate(named, scope)) is None:
            return x, None
        with self.builder.at(step.span):
            callee = self._callee(named, value, scope)
            arguments = self._arguments(callee, [x], given, scope)
            result = self.invoke(callee, arguments)
            if not isinstance(result, Node):
                raise expected(f"`{callee.name}` to give a tensor", result)
        shown = [
            (f"{name} = " if argument.keyword else "") + show(binding.value)
            for argument, (name, binding) in zip(given, list(arguments.items())[1:], strict=True)
        ]
        spelling = callee.name + (f"({', '.join(shown)})" if shown else "")
        return result, None if result is x else spelling

    def _callee(self, written: tree.Expression, value: Value, scope: Scope) -> Function | Builtin:
        """A function, or a choice that names one, as in `param act: relu | tanh`."""
        candidates = (
            [b.value for b in scope.all_named(value)] if isinstance(value, str) else [value]
        )
        for candidate in candidates:
            if isinstance(candidate, Function | Builtin):
                return candidate
        with self.builder.at(written.span):
            if isinstance(value, str):
                raise Mistake(f"no function is named `{value}`", suggestion(value, scope.names()))
            if isinstance(value, DType):
                raise expected("a function", value, cast_hint(None, value))
            raise expected("a function", value, library_hint(written.span.text, scope))

    def _arguments(
        self,
        callee: Function | Builtin,
        piped: Sequence[Value],
        given: Sequence[tree.Argument],
        scope: Scope,
    ) -> dict[str, Binding]:
        """The arguments by parameter, in the order in which they were written."""
        parameters = {parameter.name: parameter for parameter in callee.parameters}
        if len(piped) + len(given) > len(parameters):
            raise Mistake(f"too many arguments for `{callee.name}({', '.join(parameters)})`")
        bound = {name: Binding(value) for name, value in zip(parameters, piped, strict=False)}
        for position, argument in enumerate(given, len(piped)):
            name = argument.keyword.text if argument.keyword else callee.parameters[position].name
            with self.builder.at((argument.keyword or argument.value).span):
                if name not in parameters:
                    message = f"`{callee.name}` has no parameter `{name}`"
                    raise Mistake(message, suggestion_or_list(name, parameters))
                if name in bound:
                    raise Mistake(f"`{name}` is given twice")
            bound[name] = self._argument(callee, parameters[name], argument.value, scope)
        if missing := [
            p.name for p in callee.parameters if not p.is_optional and p.name not in bound
        ]:
            raise Mistake(f"`{callee.name}({', '.join(parameters)})` lacks `{missing[0]}`")
        return bound

    def _argument(
        self, callee: Function | Builtin, parameter: Parameter, node: tree.Expression, scope: Scope
    ) -> Binding:
        value = self.evaluate(node, scope, parameter.domain)
        with self.builder.at(node.span):
            # A built-in's optional parameter takes `none` for its default.
            is_default = value is None and parameter.is_optional and isinstance(callee, Builtin)
            if parameter.domain and not is_default:
                value = parameter.domain.admit(value)
        return Binding(value, None, node.span, parameter.domain or self.domain_of(node, scope))

    def invoke(self, callee: Function | Builtin, arguments: dict[str, Binding]) -> Value:
        if isinstance(callee, Builtin):
            return self._invoke_builtin(callee, arguments)
        builder = self.builder
        if any(callee is active for active, _ in builder.calls):
            raise Mistake(f"`{callee.name}` calls itself, and functions cannot recurse")
        if len(builder.calls) >= MOST_CALL_DEPTH:
            raise Mistake(f"calls nest {MOST_CALL_DEPTH} deep at most")
        scope = Scope(callee.scope)
        builder.calls.append((callee, builder.span))
        try:
            for parameter, written in zip(
                callee.parameters, callee.definition.parameters, strict=True
            ):
                if parameter.name in arguments or written.default is None:
                    scope.bindings[parameter.name] = arguments[parameter.name]
                else:
                    default = self._argument(callee, parameter, written.default, scope)
                    scope.bindings[parameter.name] = default
                builder.tell(written.name.span, scope.bindings[parameter.name].value)
            values = {name: binding.value for name, binding in scope.bindings.items()}
            returned = Evaluator(builder).run(callee.definition.body, scope)
        finally:
            builder.calls.pop()
        if returned is None:
            raise Mistake(f"`{callee.name}` ends without a `return`")
        if callee.definition.span.source.in_library:
            return self._as_composite(callee.name, values, returned.value)
        return returned.value

    def _invoke_builtin(self, callee: Builtin, arguments: dict[str, Binding]) -> Value:
        optional = {parameter.name for parameter in callee.parameters if parameter.is_optional}
        values = {}
        for name, given in arguments.items():
            if given.value is not None or name not in optional:
                with self.builder.at(given.span or self.builder.span):
                    read = callee.readers.get(name)
                    values[name] = read(self.builder, given.value) if read else given.value
        return callee.implementation(self.builder, **values)

    def _as_composite(self, function: str, arguments: dict[str, Value], result: Value) -> Value:
        arguments = {name: _with_nodes(value) for name, value in arguments.items()}
        operands = [leaf for leaf in leaves(tuple(arguments.values())) if isinstance(leaf, Node)]
        made = [leaf for leaf in leaves(result) if isinstance(leaf, Node) and leaf not in operands]
        composite = Composite(function, arguments, tuple(made))

        def wrapped(value: Value) -> Value:
            if isinstance(value, tuple):
                return tuple(map(wrapped, value))
            if isinstance(value, Node) and value in made:
                return self.builder.apply(Call(composite, made.index(value)), *operands)
            return value

        return wrapped(result)
