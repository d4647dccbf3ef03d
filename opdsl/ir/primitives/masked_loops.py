"""A `while any(mask)` that changes only the elements where its mask is true."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from opdsl.ir.blocks import whole
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.bodies import Body, Medium
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.movement import Reshape
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant
from opdsl.numerics.dtypes import BOOL, I64, Array


def steering_mask(body: Body) -> Node | None:
    """The mask of a `while any(mask)` whose turns change nothing where the mask is false.

    A part of such a loop's lanes can end as soon as its own part of the mask is false.
    """
    if not (mask := body.condition and _is_any_of(body.condition)):
        return None
    keeps_the_rest = len(body.feeds) == len(body.results) and all(
        isinstance(result.primitive, Where) and result.operands[::2] == (mask, parameter)
        for result, parameter in zip(body.results, body.parameters[1:], strict=False)
    )
    return mask if keeps_the_rest and body.parameters[0] not in walk([mask]) else None


def _is_any_of(node: Node) -> Node | None:
    """The bools of which this scalar tells whether one is true."""
    while not (node.shape and node.dtype is BOOL):
        match node.primitive, *(operand.primitive for operand in node.operands):
            case (Reshape() | Reduce("max"), _):
                pass
            case (Compare("!=" | ">") | Elementwise("maximum"), _, Constant((0,))):
                pass
            case (Cast(), _) if node.operands[0].dtype is BOOL:
                pass
            case _:
                return None
        node = node.operands[0]
    return node


def is_by_element(body: Body) -> bool:
    """Whether it has a steering mask, and each element goes its own way."""
    mask, steps = body.condition, body.nodes[len(body.parameters) :]
    return (
        mask is not None
        and bool(mask.shape)
        and all(result.shape == mask.shape for result in body.results)
        and all(node.primitive.is_pointwise or not (node.operands or node.shape) for node in steps)
    )


def run_by_element(
    body: Body, operands: Sequence[Array], medium: Medium[Array]
) -> list[Array] | None:
    """Each turn takes only the elements that are not done. None if some are left at the limit."""
    limit, *given = operands
    shape, carried = given[0].shape, len(body.results)
    values = [np.broadcast_to(x, shape).reshape(-1) if x.ndim else x for x in given]
    finals = [x.copy() for x in values[:carried]]
    places = np.arange(finals[0].size)
    mask_of = _function(body, [body.results[0].operands[0]], shape, medium)
    turn = _function(body, [result.operands[1] for result in body.results], shape, medium)
    for number in range(int(limit) + 1):
        counter = np.array(number, I64.carrier)
        if len(live := np.flatnonzero(*mask_of([counter, *values]))) < len(places):
            for final, value in zip(finals, values, strict=False) if number else ():
                final[places] = value
            places, values = places.take(live), [x.take(live) if x.ndim else x for x in values]
        if not len(places):
            return [final.reshape(shape) for final in finals]
        values[:carried] = (np.broadcast_to(x, places.shape) for x in turn([counter, *values]))
    return None


def _function(
    body: Body, roots: Sequence[Node], shape: Sequence[int], medium: Medium[Array]
) -> Callable[[Sequence[Array]], list[Array]]:
    """Of the body's parameters. Its steps are pointwise, and so take arrays of any length."""
    nodes = (node for node in walk(roots) if node not in body.parameters)
    steps = [(node, medium.step(node, whole(shape if node.shape else ()))) for node in nodes]

    def results(arguments: Sequence[Array]) -> list[Array]:
        values = dict(zip(body.parameters, arguments, strict=True))
        for node, compute in steps:
            values[node] = compute(*map(values.__getitem__, node.operands))
        return [values[root] for root in roots]

    return results
