"""A scan whose step mixes the other axes, as a loop over whole tensors.

In each turn an element takes in the one that lies a span before it, and the span doubles.
"""

from __future__ import annotations

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, TensorType
from opdsl.ir.primitives.bodies import Body, Parameter
from opdsl.ir.primitives.indexing import Gather, Outside
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.movement import Broadcast
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.sizes import ONE
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.tensors import applied, compared, made, where
from opdsl.numerics.dtypes import I32, I64

_MOST_TURNS = 30  # no span of an i32 position is longer than 2^30


def is_by_element(scan: Scan) -> bool:
    steps = (x for x in scan.body.nodes if x not in scan.body.parameters)
    return all(
        x.primitive.is_pointwise or type(x.primitive) is Broadcast or not (x.operands or x.shape)
        for x in steps
    )


def as_loop(scan: Scan, node: Node) -> Node:
    """The scan's results are the loop's first."""
    types = [TensorType(I64, ()), *(x.type for x in node.operands), TensorType(I32, ())]
    parameters = [Node(Parameter(place), (), each) for place, each in enumerate(types)]
    _, *later, span = parameters
    shape, axis = later[0].shape, scan.axis
    places = tensors.cast(tensors.positions(shape, axis), I32, saturate=True)
    places = tensors.reshaped(places, [*[ONE] * axis, *places.shape])
    back = applied("maximum", applied("-", places, span), 0)
    earlier = [made(Gather(axis, scan.site, Outside.ERROR), x, back) for x in later]
    arguments = dict(zip(scan.body.parameters, [*earlier, *later], strict=True))
    pairs = zip(expand(scan.body.results, arguments), later, strict=True)
    results = [where(compared(places, ">=", span), new, old) for new, old in pairs]
    results.append(applied("+", span, span))
    feeds = tuple((at, at + 1) for at in range(len(results)))
    body = Body((*parameters,), (*results,), feeds, compared(span, "<", shape[axis]))
    count, first_span = tensors.constant(_MOST_TURNS, I64), tensors.constant(1, I32)
    return made(Loop(body, scan.site, None), count, *node.operands, first_span)
