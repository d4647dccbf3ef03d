"""The built-in `scan`. It calls a function of the spec, and so comes after the evaluator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from opdsl.check.builder import Builder
from opdsl.check.builtins.arithmetic import is_own_line
from opdsl.check.builtins.movement import broadcast
from opdsl.check.builtins.registry import builtin
from opdsl.check.evaluator import Evaluator
from opdsl.check.functions import Builtin, Function
from opdsl.check.loops import merged_body, require_type, results_of, without_draws
from opdsl.check.scope import Binding
from opdsl.check.values import Value, expected
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, TensorType
from opdsl.ir.primitives.bodies import Parameter
from opdsl.ir.primitives.elementwise import broadcast_shape
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.sizes import ONE
from opdsl.support.errors import Mistake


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
        require_type(builder, f"a tensor of `scan` is {wanted} before a step", wanted, result.type)
    nodes = [broadcast(builder, x, shape) for x, shape in zip(nodes, shapes, strict=True)]
    if length != (ONE,):
        feeds = tuple((at % len(nodes), at) for at in range(len(parameters)))
        body = merged_body(parameters, expand(results), feeds)
        lanes = {body.lanes[result][axis] for result in body.results}
        if None in lanes or len(lanes) > 1:
            raise Mistake(
                f"the step of `scan` must treat each place of axis {axis} alike, and by itself",
                "it gets many pairs at once, side by side on that axis",
            )
        nodes = results_of(builder, Scan(body, builder.diagnostic(""), axis), nodes)
    return tuple(nodes) if isinstance(tensors, tuple) else nodes[0]


def _traced(
    builder: Builder, step: Value, types: Sequence[TensorType], takes_lists: bool
) -> tuple[list[Node], list[Node]]:
    """The parameters and the results of one call of a scan's step."""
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
    with without_draws(builder):
        value = Evaluator(builder).invoke(step, arguments)
    results = value if takes_lists and isinstance(value, tuple) else (value,)
    if len(results) != len(types) or not all(isinstance(each, Node) for each in results):
        wanted = f"{len(types)} tensors" if len(types) > 1 else "a tensor"
        raise expected(f"`{step.name}` to give {wanted}", value)
    return parameters, cast(list[Node], list(results))
