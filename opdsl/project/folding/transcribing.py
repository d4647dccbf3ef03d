"""Writes a spec's own steps on numbers, lists and shapes in C++, for the host to follow.

What `host/values.h` lacks, such as floats, labels and arithmetic on tensors, raises `BeyondHost`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from opdsl.check.builder import Builder
from opdsl.check.evaluator import Evaluator
from opdsl.check.functions import Builtin, Function
from opdsl.check.scope import Scope
from opdsl.check.values import Callee, Value, show
from opdsl.kernel.target import cpp
from opdsl.numerics.dtypes import I32, I64
from opdsl.support.errors import OpdslError
from opdsl.support.names import distinct
from opdsl.syntax import tree

# With how many of its parameters the host has each.
_BUILTINS = {
    **{"len": 1, "range": 3, "zip": 4, "enumerate": 1, "abs": 1, "minimum": 2, "maximum": 2},
    **{"reshape": 2, "transpose": 2, "swapaxes": 3, "moveaxis": 3, "broadcast": 2, "take": 3},
}
_PLAIN = ("+", "-", "*", "%", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">=")
_BINARY = {
    **{operator: f"({{}} {operator} {{}})" for operator in _PLAIN},
    "//": "({} / {})",
    "**": "Power({}, {})",
    "in": "IsIn({}, {})",
    "not in": "~IsIn({}, {})",
    "and": "Value(Holds({}) && Holds({}))",
    "or": "Value(Holds({}) || Holds({}))",
}
_UNARY = {"-": "(-{})", "~": "(~{})", "not": "Value(!Holds({}))"}
_MEMBERS = ("shape", "ndim", "size")


class BeyondHost(Exception):
    pass


def names_in(part: object) -> set[str]:
    return {x.text for level in tree.levels(part) for x in level if isinstance(x, tree.Name)}


def assigned_in(block: tree.Block) -> list[str]:
    statements = (x for level in tree.levels(block) for x in level)
    targets = (x.targets for x in statements if isinstance(x, tree.Assign | tree.For))
    return list(dict.fromkeys(name.text for names in targets for name in names))


def variable(name: str) -> str:
    return f"the_{name}"


class Functions:
    """Those that have been called, each after its own callees."""

    def __init__(self) -> None:
        self._names: dict[Function, str | None] = {}  # None while it is being written
        self.lines: list[str] = []

    def name_of(self, function: Function) -> str:
        if function not in self._names:
            self._names[function] = None
            self._write(function)
        if not (name := self._names[function]):
            raise BeyondHost
        return name

    def _write(self, function: Function) -> None:
        if any(each.domain and each.domain.labels for each in function.parameters):
            raise BeyondHost
        body, given = function.definition.body, [each.name for each in function.parameters]
        writer = Transcriber(self, function.scope, {*given, *assigned_in(body)})
        lines = [*writer.declared(x for x in assigned_in(body) if x not in given)]
        lines += writer.block(body)
        if not body or not isinstance(body[-1], tree.Return):
            lines.append(
                f'throw std::invalid_argument("`{function.name}` ends without a `return`");'
            )
        wanted = cpp.identifier(f"call_{function.name}")
        (name,) = distinct([wanted], beside=filter(None, self._names.values()))
        parameters = ", ".join(f"Value {variable(each)}" for each in given)
        self.lines += [f"inline Value {name}({parameters})", "{", *cpp.indented(lines), "}", ""]
        self._names[function] = name


@dataclass(frozen=True)
class Transcriber:
    """What names no variable is worked out now, in `scope`."""

    functions: Functions
    scope: Scope
    variables: Collection[str]
    unknown: Collection[str] = ()  # names whose values neither the compiler nor the host has

    def is_fixed(self, part: object) -> bool:
        return names_in(part).isdisjoint([*self.variables, *self.unknown])

    def value(self, node: tree.Expression) -> Value:
        if not self.is_fixed(node):
            raise BeyondHost
        try:
            return Evaluator(Builder(node.span)).evaluate(node, self.scope)
        except OpdslError:
            raise BeyondHost from None

    def declared(self, names: Iterable[str]) -> Iterator[str]:
        """Until it is assigned, a name means what it does outside."""
        for name in names:
            outer = self.scope.find(name)
            value = outer.value if outer and not isinstance(outer.value, Callee) else None
            yield f"Value {variable(name)}{'' if value is None else f' = {_literal(value)}'};"

    def block(self, statements: tree.Block) -> list[str]:
        return [line for statement in statements for line in self._statement(statement)]

    def _statement(self, statement: tree.Statement) -> list[str]:
        match statement:
            case tree.Assign(_, targets, value):
                return _assignments(targets, self.expression(value))
            case tree.Return(_, value):
                return [f"return {self.expression(value)};"]
            case tree.Require(_, condition, message):
                parts = " + ".join(["std::string()", *map(self._words, message.parts)])
                refusal = f"throw std::invalid_argument({parts});"
                return _braced(f"if (!Holds({self.expression(condition)}))", [refusal])
            case tree.If(_, condition, then, otherwise) if self.is_fixed(condition):
                return self.block(then if self.value(condition) else otherwise)
            case tree.If(_, condition, then, otherwise):
                lines = _braced(f"if (Holds({self.expression(condition)}))", self.block(then))
                return lines[:-1] + _braced("} else", self.block(otherwise)) if otherwise else lines
            case tree.For(_, targets, items, body):
                return self._loop(items, [*_assignments(targets, "item"), *self.block(body)])
        raise BeyondHost

    def _loop(self, items: tree.Expression, body: Sequence[str]) -> list[str]:
        return _braced(f"for (const Value& item : Items({self.expression(items)}))", body)

    def _words(self, part: str | tree.Hole) -> str:
        if isinstance(part, str):
            return cpp.string(part)
        if self.is_fixed(part.value):
            return cpp.string(show(self.value(part.value)))
        return f"Shown({self.expression(part.value)})"

    def expression(self, node: tree.Expression | None) -> str:
        if node is None or self.is_fixed(node):
            return _literal(node and self.value(node))
        own = self.expression
        match node:
            case tree.Name(text=name) if name in self.variables:
                return variable(name)
            case tree.List(items=items):
                return f"List({{{', '.join(map(own, items))}}})"
            case tree.Comprehension(_, item, generator):
                return self._comprehension(item, generator)
            case tree.Unary(_, operator, operand):
                return _UNARY[operator].format(own(operand))
            case tree.Binary(_, left, operator, right) if operator in _BINARY:
                return _BINARY[operator].format(own(left), own(right))
            case tree.Chain(span, operands, operators):
                pairs = zip(itertools.pairwise(operands), operators, strict=True)
                links = (own(tree.Binary(span, a, operator, b)) for (a, b), operator in pairs)
                return functools.reduce(_BINARY["and"].format, links)
            case tree.Conditional(_, then, condition, otherwise) if self.is_fixed(condition):
                return f"Value({own(then if self.value(condition) else otherwise)})"
            case tree.Conditional(_, then, condition, otherwise):
                return f"(Holds({own(condition)}) ? Value({own(then)}) : Value({own(otherwise)}))"
            case tree.Member(_, owner, name) if name.text in _MEMBERS:
                return f"{name.text.capitalize()}Member({own(owner)})"
            case tree.Slice(_, start, stop, step):
                return f"Slice({own(start)}, {own(stop)}, {own(step)})"
            case tree.Index(_, owner, subscripts):
                return f"Part({own(owner)}, {{{', '.join(map(own, subscripts))}}})"
            case tree.Call(_, callee, arguments):
                return self._call(self.value(callee), arguments)
        raise BeyondHost

    def _comprehension(self, item: tree.Expression, generator: tree.Generator) -> str:
        own = [name.text for name in generator.targets]
        inner = Transcriber(self.functions, self.scope, {*self.variables, *own}, self.unknown)
        turn = [f"items.push_back({inner.expression(item)});"]
        if generator.condition:
            turn = _braced(f"if (Holds({inner.expression(generator.condition)}))", turn)
        names = f"Value {', '.join(map(variable, dict.fromkeys(own)))};"
        loop = self._loop(generator.items, [names, *_assignments(generator.targets, "item"), *turn])
        return f"[&] {{ Values items; {' '.join(map(str.strip, loop))} return List(items); }}()"

    def _call(self, callee: Value, arguments: Sequence[tree.Argument]) -> str:
        if not isinstance(callee, Builtin | Function):
            raise BeyondHost
        names = [each.name for each in callee.parameters]
        if isinstance(callee, Builtin):
            if callee.name not in _BUILTINS:
                raise BeyondHost
            name, names = callee.name.capitalize(), names[: _BUILTINS[callee.name]]
            if callee.folds and len(arguments) > 2:
                operands = (self.expression(each.value) for each in arguments)
                return functools.reduce(f"{name}({{}}, {{}})".format, operands)
        keywords = [x.keyword and x.keyword.text for x in arguments]
        places = [keyword or name for keyword, name in zip(keywords, names, strict=False)]
        if len(arguments) > len(names) or not {*places} <= {*names}:
            raise BeyondHost
        given = {x: self.expression(each.value) for x, each in zip(places, arguments, strict=True)}
        if isinstance(callee, Function):
            name = self.functions.name_of(callee)
            defaults = Transcriber(self.functions, callee.scope, (), names)
            for each in callee.definition.parameters:
                if each.name.text not in given:
                    given[each.name.text] = defaults.expression(each.default)
        return f"{name}({', '.join(given.get(each, 'Value()') for each in names)})"


def _braced(head: str, body: Sequence[str]) -> list[str]:
    return [f"{head} {{", *cpp.indented(body), "}"]


def _assignments(targets: Sequence[tree.Name], value: str) -> list[str]:
    names = [variable(name.text) for name in targets]
    if len(names) == 1:
        return [f"{names[0]} = {value};"]
    return [f"Unpack({value}, {{&{', &'.join(names)}}});"]


def _literal(value: Value) -> str:
    match value:
        case None:
            return "Value()"
        case bool():
            return str(value).lower()
        case int() if abs(value) <= I64.max:
            return str(value) if abs(value) <= I32.max else f"Int({value})"
        case tuple():
            return f"List({{{', '.join(map(_literal, value))}}})"
        case slice():
            return f"Slice({', '.join(map(_literal, (value.start, value.stop, value.step)))})"
    if value is ...:
        return "Dots()"
    raise BeyondHost
