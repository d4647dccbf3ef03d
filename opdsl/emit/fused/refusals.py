"""The steps that fused code cannot take, named as the spec wrote them."""

from __future__ import annotations

from collections.abc import Sequence

from opdsl.emit.fused.size_facts import SizeFacts
from opdsl.ir.composites import Call, sources_of
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.indexing import Gather, Scatter
from opdsl.ir.primitives.movement import Broadcast, Concat, Insert, Pad, Reshape, Slice, Transpose
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Attribute, Constant, Iota, Relation, Tensor
from opdsl.ir.sizes import ONE
from opdsl.kernel.kernel import Unsupported, step_name

_SOURCES = (Tensor, Attribute, Constant, Relation, Iota)
_POINTWISE = (Elementwise, Compare, Where, Cast, Bitcast)
_MOVES = (Broadcast, Concat, Reshape, Slice, Transpose)
_PICK = "sum(where(positions(x, -1) == index, x, 0), -1)"


def require_fusable(values: Sequence[Node], facts: SizeFacts) -> None:
    for node in walk(values, sources_of):
        if lack := _lack(node, facts):
            function = _function_around(node, values)
            place = f", which `{function}` needs" if function else ""
            hint = "" if function else _rewrite(node)
            raise Unsupported(f"fused code {lack}{place}{_line(node)}{hint}")


def _lack(node: Node, facts: SizeFacts) -> str | None:
    match node.primitive:
        case Reduce(combine, axes):
            shape = node.operands[0].shape
            is_reduced = [axis in axes for axis, size in enumerate(shape) if size != ONE]
            if is_reduced != sorted(is_reduced):
                return f"has no `{combine}` over other than the last axes"
        case Slice(count=count, step=step) if step < 0 and count != ONE:
            return "takes no slice that runs backwards"
        case Constant(values) if len(values) > 1:
            return "takes no list of numbers"
        case Pad(shape) if facts.shape(shape) == facts.shape(node.operands[0].shape):
            pass
        case other if not isinstance(other, (Call, *_SOURCES, *_POINTWISE, *_MOVES)):
            return f"has no `{step_name(other)}`"
    return None


def _function_around(step: Node, values: Sequence[Node]) -> str | None:
    """The library function that the spec called, if the step lies in one and does not name it."""
    if isinstance(step.primitive, Gather):
        return None
    for call in walk(values):  # each after the calls that make its arguments
        if isinstance(call.primitive, Call) and step in walk([call], sources_of):
            function = call.primitive.composite.function
            is_argument = step in walk(call.operands, sources_of)
            return None if is_argument or function == step_name(step.primitive) else function
    return None


def _line(node: Node) -> str:
    """Only a step that can fail on its data knows its place in the spec."""
    span = node.primitive.site.span if isinstance(node.primitive, Gather | Scatter) else None
    return f", at {span}" if span else ""


def _rewrite(node: Node) -> str:
    """What computes the same, and fuses."""
    match node.primitive:
        case Constant():
            return ": make it an input"
        case Gather(axis) if node.shape[axis:] == (ONE,):
            return f": to pick one element of each row, write `{_PICK}` (for an index of 0 or more)"
        case Pad() | Insert() if node.shape[:-1] == node.operands[0].shape[:-1]:
            return ": to lengthen the last axis, write `concat`"
    return ""
