"""Scalars of dims and attrs, which the host works out once. The chip has no f64 to do it in."""

from __future__ import annotations

from opdsl.emit.fused.elements import HostScalar
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.sources import Attribute, Constant
from opdsl.ir.sizes import Size
from opdsl.kernel.ascendc import host_scalars


def is_literal(node: Node) -> bool:
    """Whether it is computed from numbers alone."""
    return all(
        isinstance(leaf.primitive, Constant)
        and not any(isinstance(value, Size) and value.dims for value in leaf.primitive.values)
        for leaf in walk([node])
        if not leaf.operands
    )


def on_the_host(node: Node) -> HostScalar | None:
    """The node as a float, if plain C++ computes it from the dims and attrs as the spec does."""
    expression = host_scalars.spell(node, "{}Attr".format)
    attrs = {each.primitive.attr for each in walk([node]) if isinstance(each.primitive, Attribute)}
    return HostScalar(expression, tuple(sorted(attrs))) if expression else None
