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

_CHUNK = 1 << 16  # elements, which stay in the cache for all their turns
_LEAST_SHARE = 0.7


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
    """Each turn takes mostly elements that are not done. None if some are left at the limit."""
    limit, *given = operands
    shape, carried = given[0].shape, len(body.results)
    values = [np.broadcast_to(x, shape).reshape(-1) if x.ndim else x for x in given]
    finals = [x.copy() for x in values[:carried]]
    mask_of = _function(body, [body.results[0].operands[0]], shape, medium)
    turn = _function(body, [result.operands[1] for result in body.results], shape, medium)

    def finishes(values: list[Array], finals: Sequence[Array]) -> bool:
        places, was_live = np.arange(finals[0].size), np.ones(finals[0].size, bool)
        for number in range(int(limit) + 1):
            counter = np.array(number, I64.carrier)
            is_live = was_live & mask_of([counter, *values])[0]
            count = np.count_nonzero(is_live)
            if number and len(done := (was_live ^ is_live).nonzero()[0]):
                at = places if len(done) == len(places) else places[done]
                for final, value in zip(finals, values, strict=False):
                    final[at] = value if at is places else value[done]
            if not count:
                return True
            was_live = is_live
            if count < _LEAST_SHARE * len(places):  # until then the others run on, unread
                live, was_live = is_live.nonzero()[0], np.ones(count, bool)
                places, values = places[live], [x[live] if x.ndim else x for x in values]
            values[:carried] = (
                x if x.shape == places.shape else np.broadcast_to(x, places.shape)
                for x in turn([counter, *values])
            )
        return False

    for start in range(0, finals[0].size, _CHUNK):
        part = slice(start, start + _CHUNK)
        if not finishes([x[part] if x.ndim else x for x in values], [x[part] for x in finals]):
            return None
    return [final.reshape(shape) for final in finals]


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
