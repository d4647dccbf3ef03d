"""Scalars of dims and attrs, which the host works out once. The chip has no f64 to do it in."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.ir.nodes import Node, Primitive, walk
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.sources import Attribute, Constant, Relation
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.nest import element
from opdsl.kernel.lower import casting
from opdsl.kernel.lower.graph import Graph
from opdsl.kernel.target import host_scalars
from opdsl.numerics.dtypes import BF16, F16, F32, DType
from opdsl.numerics.rounding import Rounding


@dataclass(frozen=True)
class Setting(Primitive):
    key: str


class Settings(dict[str, Node]):
    """By a name of their own, for all the stages of a kernel."""

    def legal(self, graph: Graph, node: Node) -> Node | None:
        """None unless the element is one that the host can take, whole."""
        dtype, primitive = node.dtype, node.primitive
        leaves = [each.primitive for each in walk([node]) if not each.operands]
        sizes = [x for each in leaves if isinstance(each, Constant) for x in each.values]
        dims = {name for size in sizes if isinstance(size, Size) for name in size.dims}
        is_plain = dtype is F32 or (not dtype.is_float and dtype.bits >= 8)
        if isinstance(primitive, Relation) or (
            isinstance(primitive, Constant) and dims and is_plain
        ):
            return graph.add(primitive, dtype)
        if not dims and all(isinstance(leaf, Constant) for leaf in leaves):
            try:
                return graph.constant(host_scalars.value_of(node), dtype)
            except NotImplementedError:  # a primitive of the loop IR
                return None
        if any(name[0] == "$" for name in dims):
            return None
        if is_plain:
            return self._register(graph, node, dtype)
        if isinstance(primitive, Cast) and dtype in (F16, BF16) and not primitive.saturate:
            # With bits to spare, rounding to odd leaves a second rounding right.
            odd = element(Cast(F32, Rounding.ODD, saturate=False), F32, *node.operands)
            if wide := self._register(graph, odd, F32):
                return casting.overflowing(graph, wide, dtype, primitive.round)
        if F32.holds(dtype) and (wide := self._register(graph, node, F32)):
            return casting.narrowed(graph, wide, dtype)
        return None

    def _register(self, graph: Graph, node: Node, dtype: DType) -> Node | None:
        if (text := host_scalars.spell(node, str)) is None:
            return None
        same = (key for key, known in self.items() if host_scalars.spell(known, str) == text)
        wanted = node.primitive.attr if isinstance(node.primitive, Attribute) else node.name
        is_free = wanted and wanted not in self
        key = next(same, str(wanted) if is_free else f"{len(self)}")
        self.setdefault(key, node)
        return graph.add(Setting(key), dtype)
