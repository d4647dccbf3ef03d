"""Evaluates expressions: compile-time values are computed, and tensors become IR."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from opdsl.check import access
from opdsl.check.budget import MEASURED, check_length
from opdsl.check.builder import Builder
from opdsl.check.builtins.arithmetic import matmul
from opdsl.check.domains import Domain, option_values
from opdsl.check.functions import Builtin, Function
from opdsl.check.operators import combine, compare, operate
from opdsl.check.scope import POISON, UNASSIGNED, AlreadyReported, Binding, OutOfReach, Scope
from opdsl.check.values import Ratio, Text, Value, expected, is_integer, leaves, same, show
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.sources import RELATIONS
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import BOOL
from opdsl.support.errors import Mistake, suggestion, suggestion_or_list
from opdsl.syntax import tree

_METHODS = {kind: f"_{kind.__name__.lower()}" for kind in tree.Expression.__subclasses__()}
_UNARY = {"-": "negative", "~": "invert"}

# Familiar names for which the nearest spelling here is the wrong advice.
_KNOWN_ELSEWHERE = {
    "round": "`rint` sends ties to even, and `round_away` away from zero",
    **dict.fromkeys(("power", "pow"), "write `a ** b`"),
    "square": "write `x * x`",
    "exp2": "write `2 ** x`",
    "relu6": "write `clip(x, 0, 6)`",
    "log_sigmoid": "write `-softplus(-x)`",
    "dot": "write `a @ b`, or `matmul(a, b, acc = f32)`",
    "ones": "write `full(shape, 1, dtype)`",
    "gather": "TensorFlow's is `take(x, index, axis)`, and torch's `take_along(x, index, axis)`",
}


def library_hint(name: str, scope: Scope) -> str | None:
    """Where a spec's own name hides a function of the library, how to reach that function."""
    outermost = scope.all_named(name)[-1:]
    hides = any(b.span is None and isinstance(b.value, Function | Builtin) for b in outermost)
    return f"the library's is `std.{name}`" if hides else None


def unpacked(targets: Sequence[tree.Name], value: Value) -> Iterable[tuple[tree.Name, Value]]:
    values = value if len(targets) > 1 else (value,)
    if not isinstance(values, tuple) or len(values) != len(targets):
        raise expected(f"{len(targets)} values", value)
    return zip(targets, values, strict=True)


class Expressions:
    """One method for each kind of expression. Calls need statements, and are left to a subclass."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def evaluate(self, node: tree.Expression, scope: Scope, due: Domain | None = None) -> Value:
        """`due` is the domain that the value must lie in, whose labels may be written bare."""
        builder = self.builder  # what follows is `builder.at`, unrolled for the hottest path
        outer, builder.span = builder.span, node.span
        try:
            builder.budget.enter()
            value = getattr(self, _METHODS[type(node)])(node, scope, due)
            if type(value) in MEASURED:
                builder.budget.measure(value)
            if builder.watcher:
                builder.watcher(node.span, value)
            return value
        except Mistake as mistake:
            raise builder.located(mistake) from None
        finally:
            builder.span = outer
            builder.budget.nesting -= 1

    def decide(self, condition: tree.Expression, scope: Scope) -> bool:
        value = self.evaluate(condition, scope)
        with self.builder.at(condition.span):
            if isinstance(value, Node):
                raise Mistake(
                    "only params select code, and this condition depends on dims, attrs or tensors",
                    "choose between values with `where`, or state a limit with `require`",
                )
            if not isinstance(value, bool):
                raise expected("true or false", value)
        return value

    def condition(self, node: tree.Expression, scope: Scope) -> bool | Node:
        value = self.evaluate(node, scope)
        if isinstance(value, bool) or (isinstance(value, Node) and value.dtype is BOOL):
            return value
        with self.builder.at(node.span):
            raise expected("a condition", value)

    def text(self, node: tree.Expression, scope: Scope) -> str:
        value = self.evaluate(node, scope)
        if not isinstance(value, str):
            with self.builder.at(node.span):
                raise expected("a string of params alone", value)
        return value

    def domain_of(self, node: tree.Expression, scope: Scope) -> Domain | None:
        binding = scope.find(node.text) if isinstance(node, tree.Name) else None
        return binding.domain if binding else None

    def _number(self, node: tree.Number, scope: Scope, due: Domain | None) -> Value:
        return node.value

    def _dots(self, node: tree.Dots, scope: Scope, due: Domain | None) -> Value:
        return ...

    def _name(self, node: tree.Name, scope: Scope, due: Domain | None) -> Value:
        binding = scope.find(node.text)
        labels = due.labels if due else ()
        # In `cast(x, T, round = round)` a param named `round` is meant, if there is one.
        if node.text in labels and not (binding and binding.value in labels):
            return node.text
        if binding is None:
            if due and labels:
                message = f"`{node.text}` is not one of {due.description}"
                holders = [n for n in scope.names() if (b := scope.find(n)) and b.value in labels]
                raise Mistake(message, suggestion(node.text, [*labels, *holders]))
            hint = _KNOWN_ELSEWHERE.get(node.text) or suggestion(node.text, scope.names())
            raise Mistake(f"`{node.text}` is not defined", hint)
        if binding.value is POISON:
            raise AlreadyReported
        if binding.value is UNASSIGNED:
            hint = library_hint(node.text, scope)
            raise Mistake(f"the output `{node.text}` has no value yet", hint)
        if isinstance(binding.value, OutOfReach):
            raise Mistake(f"`{node.text}` cannot be used here", binding.value.reason)
        return binding.value

    def _string(self, node: tree.String, scope: Scope, due: Domain | None) -> Value:
        self.builder.budget.spend(len(node.parts))
        parts = [p if isinstance(p, str) else self._hole(p, scope) for p in node.parts]
        check_length(parts)
        is_fixed = all(isinstance(part, str) for part in parts)
        return "".join(map(str, parts)) if is_fixed else Text(tuple(parts))

    def _hole(self, hole: tree.Hole, scope: Scope) -> str | Size:
        value = self.evaluate(hole.value, scope)
        if is_integer(value):
            return str(value).zfill(hole.digits)
        if isinstance(value, Size):
            return value
        return str(value) if isinstance(value, Ratio) else show(value)

    def _list(self, node: tree.List, scope: Scope, due: Domain | None) -> Value:
        return tuple(self.evaluate(item, scope, due) for item in node.items)

    def _comprehension(self, node: tree.Comprehension, scope: Scope, due: Domain | None) -> Value:
        return tuple(
            self.evaluate(node.item, each, due) for each in self.turns(node.generator, scope)
        )

    def turns(self, generator: tree.Generator, scope: Scope) -> Iterator[Scope]:
        """For each item that passes the condition, a scope in which the targets name it."""
        for item in self.items(generator.items, scope):
            inner = Scope(scope)
            with self.builder.at(generator.items.span):
                for target, value in unpacked(generator.targets, item):
                    inner.bindings[target.text] = Binding(value, None, target.span)
                    self.builder.tell(target.span, value)
            if generator.condition is None or self.decide(generator.condition, inner):
                yield inner

    def items(self, node: tree.Expression, scope: Scope) -> tuple[Value, ...]:
        if not isinstance(items := self.evaluate(node, scope), tuple):
            with self.builder.at(node.span):
                raise expected("a list", items, "`repeat` loops over sizes and tensors")
        self.builder.budget.spend(len(items))
        return items

    def _map(self, node: tree.Map, scope: Scope, due: Domain | None) -> Value:
        values = [self.builder.entry(partial(self.evaluate, each, scope)) for each in node.values]
        entries = dict(zip(option_values(node.keys), values, strict=True))
        if len(entries) < len(values):
            raise Mistake("this map has a key twice")
        return entries

    def _conditional(self, node: tree.Conditional, scope: Scope, due: Domain | None) -> Value:
        chosen = node.then if self.decide(node.condition, scope) else node.otherwise
        return chosen and self.evaluate(chosen, scope, due)

    def _unary(self, node: tree.Unary, scope: Scope, due: Domain | None) -> Value:
        if node.operator == "not":
            return operate(self.builder, "invert", [self.condition(node.operand, scope)])
        return operate(self.builder, _UNARY[node.operator], [self.evaluate(node.operand, scope)])

    def _binary(self, node: tree.Binary, scope: Scope, due: Domain | None) -> Value:
        if node.operator in ("and", "or"):
            first = self.condition(node.left, scope)
            if first is (node.operator == "or"):
                return first
            both = [first, self.condition(node.right, scope)]
            return combine(self.builder, "|" if node.operator == "or" else "&", both)
        if node.operator in (*RELATIONS, "in", "not in"):
            return self._chain(
                tree.Chain(node.span, (node.left, node.right), (node.operator,)), scope
            )
        operands = [self.evaluate(node.left, scope), self.evaluate(node.right, scope)]
        if node.operator == "@":
            left, right = self.builder.tensors("@", operands)
            return matmul(self.builder, left, right)
        return operate(self.builder, node.operator, operands)

    def _chain(self, node: tree.Chain, scope: Scope, due: Domain | None = None) -> Value:
        """Each operand is evaluated once, since it may draw random numbers."""
        first, second, *_ = node.operands
        against = None if self.domain_of(first, scope) else self.domain_of(second, scope)
        left, links = self._compared(first, scope, against), []
        for relation, pair in zip(node.operators, itertools.pairwise(node.operands), strict=True):
            right = self._compared(pair[1], scope, self.domain_of(pair[0], scope))
            links.append(self._related(relation, left, right))
            if links[-1] is False:
                break
            left = right
        return combine(self.builder, "&", links)

    def _related(self, relation: str, left: Value, right: Value) -> Value:
        if relation in RELATIONS:
            return compare(self.builder, relation, left, right)
        if not isinstance(right, tuple):
            raise expected("a list after `in`", right)
        found = combine(self.builder, "|", [compare(self.builder, "==", left, i) for i in right])
        return found if relation == "in" else operate(self.builder, "invert", [found])

    def _compared(self, node: tree.Expression, scope: Scope, against: Domain | None) -> Value:
        """A value to be compared with a choice. A label wins here, so `round == round` can fail."""
        if against is None or not against.labels:
            return self.evaluate(node, scope)
        self.builder.budget.spend(len(against.options))
        if isinstance(node, tree.List):
            with self.builder.inside(node.span):
                return tuple(self._compared(item, scope, against) for item in node.items)
        if isinstance(node, tree.Name) and node.text in against.labels:
            return node.text
        value = self.evaluate(node, scope, against)
        if not self.domain_of(node, scope):
            self._require_options(node, list(leaves(value)), against)
        return value

    def _require_options(self, at: tree.Expression, values: Sequence[Value], of: Domain) -> None:
        for value in values:
            if not any(same(value, option) for option in of.options):
                with self.builder.at(at.span):
                    hint = suggestion_or_list(show(value), map(show, of.options))
                    raise Mistake(f"`{show(value)}` is not one of {of.description}", hint)

    def _member(self, node: tree.Member, scope: Scope, due: Domain | None) -> Value:
        owner = self.evaluate(node.owner, scope)
        with self.builder.at(node.name.span):
            return access.member(self.builder, owner, node.name.text)

    def _slice(self, node: tree.Slice, scope: Scope, due: Domain | None) -> Value:
        return slice(*(p and self.evaluate(p, scope) for p in (node.start, node.stop, node.step)))

    def _index(self, node: tree.Index, scope: Scope, due: Domain | None) -> Value:
        owner = self.evaluate(node.owner, scope)
        keys = Domain.among(tuple(owner)) if isinstance(owner, dict) else None
        subscripts = [self.evaluate(subscript, scope, keys) for subscript in node.subscripts]
        return access.subscript(self.builder, owner, subscripts)
