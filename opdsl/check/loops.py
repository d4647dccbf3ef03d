"""Checks the body of a `repeat` or a `while` once, and makes it one node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol, cast

from opdsl.check.builder import Builder, cast_hint
from opdsl.check.domains import Domain
from opdsl.check.functions import Function
from opdsl.check.scope import POISON, AlreadyReported, Binding, OutOfReach, Scope
from opdsl.check.values import Value, describe, expected, is_scalar, leaves, same
from opdsl.ir.composites import expand, sources_of
from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives.bodies import Body, Parameter
from opdsl.ir.primitives.elementwise import Compare
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.masked_loops import steering_mask
from opdsl.ir.primitives.sources import Attribute, Constant, RandomBits, Tensor
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.numerics.dtypes import BOOL, I64
from opdsl.support.errors import Mistake
from opdsl.syntax import tree

_NODES_A_STEP = 8  # of the budget, for a walk over all that a loop depends on


class Statements(Protocol):
    """What a loop needs of the evaluator, which in turn leaves its loops to this module."""

    builder: Builder
    collected: dict[str, tuple[tree.Name, Value]] | None

    def evaluate(self, node: tree.Expression, scope: Scope) -> Value: ...

    def condition(self, node: tree.Expression, scope: Scope) -> bool | Node: ...

    def bind(self, name: tree.Name, value: Value, scope: Scope, domain: Domain | None) -> None: ...

    def run(self, block: tree.Block, scope: Scope) -> object: ...


def is_of_settings(nodes: Sequence[Node]) -> bool:
    """Whether these are scalars that follow from dims and attrs alone."""
    of_data = Tensor | RandomBits | Parameter
    return not any(node.shape or isinstance(node.primitive, of_data) for node in nodes)


def check_loop(
    outer: Statements, inner: Statements, loop: tree.Loop, assigned: Sequence[str], scope: Scope
) -> None:
    """`inner` runs the body, in which the names `assigned` are given values."""
    builder, turn = outer.builder, Scope(scope.parent)
    turn.bindings = dict(scope.bindings)
    with builder.at(loop.count.span):
        count, rows = _count(builder, outer.evaluate(loop.count, scope))
    counter = Node(Parameter(0), (), TensorType(I64, ()))
    before = {name: found for name in assigned if (found := _carried(scope, name))}
    initial: dict[Node, Node] = {}

    def parameter_for(value: Node) -> Node:
        initial[parameter := Node(Parameter(len(initial) + 1), (), value.type)] = value
        return parameter

    given = {name: _mapped(each.value, parameter_for) for name, each in before.items()}
    for name, value in given.items():
        inner.bind(tree.Name(loop.span, name), value, turn, before[name].domain)
    if loop.counter:
        with builder.at(loop.counter.span):
            inner.bind(loop.counter, counter, turn, None)
    with without_draws(builder):
        condition = _condition(inner, loop.condition, turn) if loop.condition else None
        if inner.run(loop.body, turn):
            raise Mistake("a function cannot `return` from inside `repeat` or `while`")

    updates: dict[Node, Node] = {}
    for name, value in given.items():
        with builder.at(turn.bindings[name].span or loop.span):
            updates |= _updates(builder, name, value, turn.bindings[name].value)
    collected = inner.collected or {}
    stacked = [cast(Node, leaf) for _, value in collected.values() for leaf in leaves(value)]
    if stacked and rows is None:
        with builder.at(loop.count.span):
            message = (
                "a loop that collects is counted by a number or a size, as its result's axis is"
            )
            raise Mistake(message, "declare this attr as a `dim`")
    unchanged = {each: initial[each] for each in initial if each not in updates}
    results: Sequence[Node] = []
    if updates or stacked:
        body, captured = _closed(builder, counter, updates, stacked, condition, unchanged)
        primitive = Loop(body, builder.diagnostic(""), rows if stacked else None)
        results = results_of(
            builder, primitive, [count, *map(initial.__getitem__, updates), *captured]
        )

    final = unchanged | dict(zip(updates, results, strict=False))
    rest = iter(results[len(updates) :])
    for name in turn.bindings:
        if not scope.find(name):
            reason = "it belongs to one turn of a loop; give it a value before the loop to carry it"
            scope.bindings[name] = Binding(OutOfReach(reason))
    for name, value in given.items():
        after = _mapped(value, final.__getitem__)
        outer.bind(tree.Name(loop.span, name), after, scope, before[name].domain)
    for target, value in collected.values():
        with builder.at(target.span):
            outer.bind(target, _mapped(value, lambda _: next(rest)), scope, None)


def collect(inner: Statements, statement: tree.Collect, scope: Scope) -> None:
    name, value = statement.target.text, inner.evaluate(statement.value, scope)
    assert inner.collected is not None
    if name in inner.collected:
        hint = "collect a list, or `stack` the values of one turn"
        raise Mistake(f"`{name}` is collected twice in one turn", hint)
    if not all(isinstance(leaf, Node) for leaf in leaves(value)):
        raise expected("a tensor or a list of tensors to collect", value)
    inner.collected[name] = statement.target, value


def _count(builder: Builder, value: Value) -> tuple[Node, Size | None]:
    """As a scalar, and as a size if it is one."""
    message = "the count of this loop is negative"
    if not isinstance(value, Node):
        builder.ordered(ZERO, size := builder.size(value), message)
        return builder.tensor(size, I64), size
    (count,) = expand([value])
    if not (count.dtype.is_integer and is_of_settings(walk([count]))):
        hint = "where the data decides, write `while condition limit most`"
        raise expected("a number, a size or an integer attr", value, hint)
    builder.require(builder.apply(Compare(">="), count, builder.tensor(0, count.dtype)), (message,))
    return count, None


def _carried(scope: Scope, name: str) -> Binding | None:
    """What a name stands for before the loop, unless assigning to it hides that or is a mistake."""
    found = scope.find(name)
    if found and found.value is POISON:
        raise AlreadyReported
    if not found or isinstance(found.value, OutOfReach):
        return None
    if name in scope.bindings:
        return None if found.declared_as else found
    is_in_library = found.span is None
    return None if is_in_library or isinstance(found.value, Function) else found


def _mapped(value: Value, change: Callable[[Node], Node]) -> Value:
    if isinstance(value, tuple):
        return tuple(_mapped(item, change) for item in value)
    return change(value) if isinstance(value, Node) else value


@contextmanager
def without_draws(builder: Builder) -> Iterator[None]:
    draws = builder.drawing and builder.drawing.draws
    yield
    if draws != (builder.drawing and builder.drawing.draws):
        hint = "draw those of all turns before it, and index them"
        raise Mistake("random values cannot be drawn inside a loop or a scan", hint)


def _condition(inner: Statements, written: tree.Expression, scope: Scope) -> Node:
    condition = inner.builder.tensor(inner.condition(written, scope), BOOL)
    if condition.shape:
        with inner.builder.at(written.span):
            raise expected("one bool", condition, "reduce it with `any` or `all`")
    return condition


def _updates(builder: Builder, name: str, before: Value, after: Value) -> dict[Node, Node]:
    """For each parameter in a carried value that a turn changes, what it becomes."""
    if before is after:
        return {}
    if isinstance(before, tuple) and isinstance(after, tuple) and len(before) == len(after):
        changes = (_updates(builder, name, *pair) for pair in zip(before, after, strict=True))
        return {parameter: value for change in changes for parameter, value in change.items()}
    if isinstance(before, Node) and (is_scalar(after) or isinstance(after, bool | Node)):
        value = after if isinstance(after, Node) else builder.tensor(after, before.dtype)
        require_type(builder, f"`{name}` is {before.type} before a turn", before.type, value.type)
        return {before: value}
    if same(before, after):
        return {}
    raise Mistake(
        f"`{name}` is {describe(before)} before a turn, and {describe(after)} after it",
        "a loop carries tensors and lists of them, which keep their types; "
        "start from `zeros(shape, dtype)` or `cast(0, i64)`, or `collect` a value of each turn",
    )


def require_type(builder: Builder, what: str, wanted: TensorType, found: TensorType) -> None:
    message = f"{what}, and {found} after it"
    if found.dtype is not wanted.dtype:
        raise Mistake(message, cast_hint(found.dtype, wanted.dtype))
    if [size == ONE for size in wanted.shape] != [size == ONE for size in found.shape]:
        raise Mistake(message, "it must keep its shape; `broadcast` the smaller one")
    for sizes in zip(wanted.shape, found.shape, strict=True):
        builder.equal(*sizes, message)


def _closed(
    builder: Builder,
    counter: Node,
    updates: dict[Node, Node],
    stacked: Sequence[Node],
    condition: Node | None,
    unchanged: dict[Node, Node],
) -> tuple[Body, list[Node]]:
    """A body of just what changes between turns, and the other values that it reads."""
    roots = [*updates.values(), *stacked, *filter(None, [condition])]
    nodes, varying = walk(roots, sources_of), {counter, *updates}
    builder.budget.spend(len(nodes) // _NODES_A_STEP)
    for node in nodes:
        if not varying.isdisjoint(sources_of(node)):
            varying.add(node)
    read = [*(x for node in nodes if node in varying for x in sources_of(node)), *roots]
    captured = [x for x in dict.fromkeys(read) if x not in varying and not _is_number(x)]
    outside = [counter, *updates, *captured]
    parameters = [Node(Parameter(at), (), x.type, x.name) for at, x in enumerate(outside)]
    feeds = tuple((at, at + 1) for at in range(len(updates)))
    body = merged_body(
        parameters, expand(roots, dict(zip(outside, parameters, strict=True))), feeds
    )
    if condition:
        body = replace(body, results=body.results[:-1], condition=body.results[-1])
        body = replace(body, condition=steering_mask(body) or body.condition)
    return body, expand(captured, unchanged) if unchanged else captured


def _is_number(node: Node) -> bool:
    return isinstance(node.primitive, Constant | Attribute) and not node.shape


def merged_body(
    parameters: Sequence[Node], results: Sequence[Node], feeds: tuple[tuple[int, int], ...]
) -> Body:
    merged = tuple(merge_duplicates([*parameters, *results]))
    return Body(merged[: len(parameters)], merged[len(parameters) :], feeds)


def results_of(builder: Builder, primitive: Iteration, operands: Sequence[Node]) -> list[Node]:
    records = builder.apply(primitive, *operands)
    return [builder.apply(result, records) for result in primitive.results]
