"""Checks the body of a `repeat`, a `while` or a `scan` once, and makes it one node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from opdsl.check.builder import Builder, cast_hint
from opdsl.check.builtin_registry import builtin
from opdsl.check.builtins import broadcast, is_own_line
from opdsl.check.scope import POISON, AlreadyReported, Binding, OutOfReach, Scope
from opdsl.check.values import Builtin, Function, Value, describe, expected, is_scalar, leaves, same
from opdsl.ir.bodies import Body, Parameter
from opdsl.ir.composites import expand, sources_of
from opdsl.ir.masked_loops import steering_mask
from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives.elementwise import Compare, broadcast_shape
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.primitives.sources import Attribute, Constant, RandomBits, Tensor
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.numerics.dtypes import BOOL, I64
from opdsl.support.errors import Mistake
from opdsl.syntax import tree

if TYPE_CHECKING:
    from opdsl.check.evaluator import Evaluator

_NODES_A_STEP = 8  # of the budget, for a walk over all that a loop depends on


def is_of_settings(nodes: Sequence[Node]) -> bool:
    """Whether these are scalars that follow from dims and attrs alone."""
    of_data = Tensor | RandomBits | Parameter
    return not any(node.shape or isinstance(node.primitive, of_data) for node in nodes)


def check_loop(
    outer: Evaluator, inner: Evaluator, loop: tree.Loop, assigned: Sequence[str], scope: Scope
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
    with _without_draws(builder):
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
        results = _results(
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


def collect(inner: Evaluator, statement: tree.Collect, scope: Scope) -> None:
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
def _without_draws(builder: Builder) -> Iterator[None]:
    draws = builder.drawing and builder.drawing.draws
    yield
    if draws != (builder.drawing and builder.drawing.draws):
        hint = "draw those of all turns before it, and index them"
        raise Mistake("random values cannot be drawn inside a loop or a scan", hint)


def _condition(inner: Evaluator, written: tree.Expression, scope: Scope) -> Node:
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
        _require_type(builder, f"`{name}` is {before.type} before a turn", before.type, value.type)
        return {before: value}
    if same(before, after):
        return {}
    raise Mistake(
        f"`{name}` is {describe(before)} before a turn, and {describe(after)} after it",
        "a loop carries tensors and lists of them, which keep their types; "
        "start from `zeros(shape, dtype)` or `cast(0, i64)`, or `collect` a value of each turn",
    )


def _require_type(builder: Builder, what: str, wanted: TensorType, found: TensorType) -> None:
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
    body = _body(parameters, expand(roots, dict(zip(outside, parameters, strict=True))), feeds)
    if condition:
        body = replace(body, results=body.results[:-1], condition=body.results[-1])
        body = replace(body, condition=steering_mask(body) or body.condition)
    return body, expand(captured, unchanged) if unchanged else captured


def _is_number(node: Node) -> bool:
    return isinstance(node.primitive, Constant | Attribute) and not node.shape


def _body(
    parameters: Sequence[Node], results: Sequence[Node], feeds: tuple[tuple[int, int], ...]
) -> Body:
    merged = tuple(merge_duplicates([*parameters, *results]))
    return Body(merged[: len(parameters)], merged[len(parameters) :], feeds)


def _results(builder: Builder, primitive: Iteration, operands: Sequence[Node]) -> list[Node]:
    records = builder.apply(primitive, *operands)
    return [builder.apply(result, records) for result in primitive.results]


@builtin
def scan(builder: Builder, step: Value, tensors: Value, axis: int) -> Value:
    given = tensors if isinstance(tensors, tuple) else (tensors,)
    nodes = [each for each in given if isinstance(each, Node)]
    if not nodes or len(nodes) < len(given):
        raise expected("a tensor or a list of tensors", tensors)
    if all(is_own_line(x, axis) for x in nodes):
        return tensors
    rank = max(x.type.rank for x in nodes)
    if not -rank <= axis < rank:
        raise Mistake(f"{max((x.type for x in nodes), key=lambda x: x.rank)} has no axis {axis}")
    axis %= rank
    shapes = [(ONE,) * (rank - x.type.rank) + x.shape for x in nodes]
    length = broadcast_shape("scan", [shape[axis : axis + 1] for shape in shapes], builder)
    shapes = [shape[:axis] + length + shape[axis + 1 :] for shape in shapes]
    while True:  # each tensor is broadcast as far as the step does that
        types = [TensorType(x.dtype, shape) for x, shape in zip(nodes, shapes, strict=True)]
        parameters, results = _traced(builder, step, types, isinstance(tensors, tuple))
        wider = [
            tuple(new if old == ONE else old for old, new in zip(shape, x.shape, strict=True))
            if x.type.rank == rank
            else shape
            for shape, x in zip(shapes, results, strict=True)
        ]
        if wider == shapes:
            break
        shapes = wider
    for wanted, result in zip(types, results, strict=True):
        _require_type(builder, f"a tensor of `scan` is {wanted} before a step", wanted, result.type)
    nodes = [broadcast(builder, x, shape) for x, shape in zip(nodes, shapes, strict=True)]
    if length != (ONE,):
        feeds = tuple((at % len(nodes), at) for at in range(len(parameters)))
        body = _body(parameters, expand(results), feeds)
        lanes = {body.lanes[result][axis] for result in body.results}
        if None in lanes or len(lanes) > 1:
            raise Mistake(
                f"the step of `scan` must treat each place of axis {axis} alike, and by itself",
                "it gets many pairs at once, side by side on that axis",
            )
        nodes = _results(builder, Scan(body, builder.diagnostic(""), axis), nodes)
    return tuple(nodes) if isinstance(tensors, tuple) else nodes[0]


def _traced(
    builder: Builder, step: Value, types: Sequence[TensorType], takes_lists: bool
) -> tuple[list[Node], list[Node]]:
    """The parameters and the results of one call of a scan's step."""
    from opdsl.check.evaluator import Evaluator  # whose statements this module checks

    takes_two = isinstance(step, Function | Builtin) and (
        sum(not each.is_optional for each in step.parameters) <= 2 <= len(step.parameters)
    )
    if not (takes_two and isinstance(step, Function | Builtin)):
        raise expected("a function of an earlier and a later value", step)
    parameters = [Node(Parameter(at), (), each) for at, each in enumerate([*types, *types])]
    sides = parameters[: len(types)], parameters[len(types) :]
    arguments = {
        parameter.name: Binding(tuple(side) if takes_lists else side[0])
        for parameter, side in zip(step.parameters, sides, strict=False)
    }
    with _without_draws(builder):
        value = Evaluator(builder).invoke(step, arguments)
    results = value if takes_lists and isinstance(value, tuple) else (value,)
    if len(results) != len(types) or not all(isinstance(each, Node) for each in results):
        wanted = f"{len(types)} tensors" if len(types) > 1 else "a tensor"
        raise expected(f"`{step.name}` to give {wanted}", value)
    return parameters, cast(list[Node], list(results))
