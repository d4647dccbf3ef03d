"""The ways in which a kernel may work out a matmul's operand from exact values.

It may keep each 16-bit step in f32 or round it, with ties to even or away, but it does the same for
every element. A bound that leaves the choice to each term hides a narrow accumulator once summed.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.movement import Broadcast, Concat, Reshape, Slice, Transpose
from opdsl.ir.primitives.reductions import Matmul
from opdsl.numerics.dtypes import BF16, F16, F32
from opdsl.numerics.rounding import Rounding
from opdsl.verify.bounds.equivalent_forms import family_of
from opdsl.verify.bounds.marks import Rounded
from opdsl.verify.bounds.rules import CORRECTLY_ROUNDED, MOVING

# Each step doubles the number of choices.
_MOST_STEPS = 3


def with_each_rounding(root: Node) -> list[Node]:
    """`root` with each choice of roundings, the written one first; none if there is no choice."""
    products = [n for n in walk([root]) if isinstance(n.primitive, Matmul) and n.dtype is F32]
    determined = _determined_steps(root)
    feeding = walk(
        [operand for product in products for operand in product.operands],
        lambda node: node.operands if _is_exact(node) or node in determined else (),
    )
    steps = [node for node in feeding if node in determined]
    can_regroup = any(family_of(x) == family_of(step) for step in steps for x in step.operands)
    if can_regroup or not 0 < len(steps) <= _MOST_STEPS:
        return []
    choices = dict.fromkeys(
        choice
        for mode in (Rounding.RINT, Rounding.ROUND)
        for choice in itertools.product((mode, None), repeat=len(steps))
    )
    return [_with_rounding(root, products, dict(zip(steps, each, strict=True))) for each in choices]


def _with_rounding(
    root: Node, products: Sequence[Node], modes: Mapping[Node, Rounding | None]
) -> Node:
    @functools.cache
    def widened(node: Node) -> Node:
        wide = replace(node.type, dtype=F32)
        if node not in modes and not _is_exact(node):
            return Node(Cast(F32, Rounding.RINT, saturate=False), (node,), wide)
        result = Node(node.primitive, tuple(map(widened, node.operands)), wide)
        mode = modes.get(node)
        return Node(Rounded(node.dtype, mode), (result,), wide) if mode else result

    wider = {n: Node(n.primitive, tuple(map(widened, n.operands)), n.type) for n in products}
    return expand([root], wider)[0]


def _is_exact(node: Node) -> bool:
    moves = isinstance(node.primitive, Broadcast | Concat | Reshape | Slice | Transpose)
    return moves or node.primitive == Elementwise("negative")


def _is_step(node: Node) -> bool:
    match node.primitive:
        case Elementwise(name):
            return name in CORRECTLY_ROUNDED and node.dtype in (F16, BF16)
    return False


def _determined_steps(root: Node) -> set[Node]:
    """Those that nothing but such steps can make differ from their golden values."""
    determined: set[Node] = set()
    for node in walk([root]):
        moves = _is_exact(node) or type(node.primitive) in (Cast, *MOVING)
        adds_no_other_error = moves or _is_step(node) or not node.dtype.is_float
        if adds_no_other_error and determined.issuperset(node.operands):
            determined.add(node)
    return set(filter(_is_step, determined))
