"""A spec's way out of an overflow, by doing the work again in f64. No chip can take it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant
from opdsl.numerics.dtypes import F64


def rescued(node: Node) -> Node | None:
    """The tensor, if this is a choice for where it has overflowed and its f64 twin has not."""
    if not isinstance(node.primitive, Where):
        return None
    condition = node.operands[0]
    while True:
        match condition.primitive, condition.operands:
            case (Reduce("max") | Cast(), (x,)) | (
                Compare("!=") | Elementwise("maximum"),
                (x, Node(Constant((0,)))),
            ):
                condition = x
            case Elementwise("&"), (fits, Node(Elementwise("invert"), (overflows,))):
                wide, narrow = _finite(fits), _finite(overflows)
                is_rescue = wide and narrow and wide.dtype is F64 and narrow.dtype is not F64
                return narrow if is_rescue else None
            case _:
                return None


def unmet_rescues(nodes: Sequence[Node]) -> Iterator[str]:
    for x in filter(None, map(rescued, nodes)):
        what = f"`{x.name}`" if x.name else "a step"
        yield f"where {what} overflows {x.dtype}, only the golden goes on in f64"


def _finite(test: Node) -> Node | None:
    match test.primitive, test.operands:
        case Compare("<="), (Node(Elementwise("abs"), (x,)), Node(Constant((most,)))):
            return x if most == x.dtype.max else None
    return None
