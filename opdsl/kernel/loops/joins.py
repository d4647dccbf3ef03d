"""Takes a softmax of joined columns a part at a time, as one of scores and a sink.

No step then mixes the keys of a product with other columns, so they can be walked in blocks.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.movement import Concat, Slice
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.sizes import ONE, ZERO
from opdsl.kernel.loops.regrouping import has_exponential
from opdsl.kernel.loops.tensors import applied, cast, made, sliced

_COMBINED = {"sum": "+", "max": "maximum", "min": "minimum"}


def without_joins(roots: Sequence[Node]) -> dict[Node, Node]:
    """What stands for each tensor that is left, operands first."""
    for join in filter(_joins_scores, walk(roots)):
        if new := _in_parts(join, roots):
            later = without_joins([new[root] for root in roots])
            return {node: later[image] for node, image in new.items() if image in later}
    return {node: node for node in walk(roots)}


def _joins_scores(node: Node) -> bool:
    if node.primitive != Concat(node.type.rank - 1):
        return False
    steps = walk(node.operands, lambda x: x.operands * x.primitive.is_pointwise)
    return any(type(x.primitive) is Matmul for x in steps)


def _in_parts(join: Node, roots: Sequence[Node]) -> dict[Node, Node] | None:
    """None unless there is an exponential, and nothing needs the joined tensor itself."""
    lengths = [x.shape[-1] for x in join.operands]
    ranges = [*zip(itertools.accumulate(lengths, initial=ZERO), lengths, strict=False)]
    parts: dict[Node, Sequence[Node]] = {join: join.operands}
    new: dict[Node, Node] = {}

    def cut(node: Node, axis: int = -1) -> Sequence[Node]:
        if node in parts:
            return parts[node]
        if node.shape[axis:][:1] in ((), (ONE,)):
            return [new[node]] * len(ranges)
        return [sliced(new[node], node.type.rank + axis, *each) for each in ranges]

    for node in (x for x in walk(roots) if x is not join):
        step, last, operands = node.primitive, node.type.rank - 1, node.operands
        if parts.keys().isdisjoint(operands):
            new[node] = replace(node, operands=tuple(new[x] for x in operands))
        elif step.is_pointwise:
            parts[node] = [made(step, *each) for each in zip(*map(cut, operands), strict=True)]
        elif isinstance(step, Reduce) and step.axes == (last,) and step.combine in _COMBINED:
            own = (
                cast(x, step.acc) if x.shape[-1] == ONE else made(step, x) for x in cut(operands[0])
            )
            new[node] = functools.reduce(functools.partial(applied, _COMBINED[step.combine]), own)
        elif type(step) is Matmul and operands[1] not in parts:
            own = (made(step, *x) for x in zip(cut(operands[0]), cut(operands[1], -2), strict=True))
            new[node] = functools.reduce(functools.partial(applied, "+"), own)
        elif step in (slices := [Slice(last, *each, 1) for each in ranges]):
            new[node] = parts[operands[0]][slices.index(step)]
        else:
            return None
    return new if has_exponential(parts) and parts.keys().isdisjoint(roots) else None
