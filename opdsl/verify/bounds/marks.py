"""Nodes that tell an error rule more than the core primitives do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from opdsl.ir.blocks import Block, whole
from opdsl.ir.composites import Call
from opdsl.ir.nodes import Bindings, Node, Primitive, walk
from opdsl.numerics.casts import convert
from opdsl.numerics.dtypes import F32, Array, DType
from opdsl.numerics.rounding import Rounding


@dataclass(frozen=True)
class Mark(Primitive):
    """Passes on its first operand. After the body of a call, the second is the call's argument."""

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return operands[0]


@dataclass(frozen=True)
class Gelu(Mark):
    is_pointwise = True


@dataclass(frozen=True)
class Either(Mark):
    """A kernel may work the value out as the second operand does instead."""

    is_pointwise = True


@dataclass(frozen=True)
class Search(Mark):
    """Finds the largest or the smallest element along an axis."""

    axis: int

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return whole(bindings.sizes(node.shape))


@dataclass(frozen=True)
class Rounded(Primitive):
    """An f32 value that a kernel is taken to round to `dtype`, and not to keep."""

    is_pointwise = True
    dtype: DType
    mode: Rounding

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        narrow = convert(operands[0], F32, self.dtype, self.mode, saturate=False)
        return convert(narrow, self.dtype, F32, Rounding.RINT, saturate=False)


def _mark(call: Call) -> Mark | None:
    match call.composite.function:
        case "gelu":
            return Gelu()
        case "argmax" | "argmin":
            return Search(cast(int, call.composite.arguments["axis"]))
    return None


def marked(root: Node) -> Node:
    """`root` in core primitives, and a mark after the body of each such call."""

    def parts(node: Node) -> Sequence[Node]:
        if not isinstance(call := node.primitive, Call):
            return node.operands
        return (call.body, *node.operands) if _mark(call) else (call.body,)

    made: dict[Node, Node] = {}
    for node in walk([root], parts):
        operands = tuple(made[part] for part in parts(node))
        primitive = _mark(node.primitive) if isinstance(node.primitive, Call) else node.primitive
        made[node] = Node(primitive, operands, node.type) if primitive else operands[0]
    return made[root]
