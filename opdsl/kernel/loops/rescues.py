"""A spec's way out of an overflow, by doing the work again in f64, which no chip has.

Where a product overflows, the kernel does the first try alone, but in f32 and on rows that powers
of two have scaled down. Those change no other bit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.primitives.sources import Constant
from opdsl.kernel.loops.tensors import applied, cast, constant, made
from opdsl.numerics.dtypes import F32, F64, I32

_SQUARES_FIT = 2.0**32  # no sum of products of such values overflows f32
_EXPONENT_BITS = 0x7F800000


@dataclass(frozen=True)
class _Rescue:
    tested: Node  # the tensor that may overflow
    product: Node | None  # that it comes from, if its twin multiplies operands of the same dtypes


def without_rescues(roots: Sequence[Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in walk(roots):
        new[node] = same = replace(node, operands=tuple(new[x] for x in node.operands))
        if rescue := _rescue_in(same):
            new[node] = _in_range(same.operands[2], rescue) if rescue.product else same.operands[2]
            new[node].name = new[node].name or node.name
    return [new[root] for root in roots]


def unmet_rescues(nodes: Sequence[Node]) -> Iterator[str]:
    for x in (each.tested for each in map(_rescue_in, nodes) if each and not each.product):
        what = f"`{x.name}`" if x.name else "a step"
        yield f"where {what} overflows {x.dtype}, only the golden goes on in f64"


def _rescue_in(node: Node) -> _Rescue | None:
    """If this is a choice for where a tensor has overflowed and its f64 twin has not."""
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
                if not (wide and narrow and wide.dtype is F64 and narrow.dtype is not F64):
                    return None
                twin = _product_in(wide)
                is_alike = twin and all(x.dtype is not F64 for x in twin.operands)
                return _Rescue(narrow, _product_in(narrow) if is_alike else None)
            case _:
                return None


def _finite(test: Node) -> Node | None:
    match test.primitive, test.operands:
        case Compare("<="), (Node(Elementwise("abs"), (x,)), Node(Constant((most,)))):
            return x if most == x.dtype.max else None
    return None


def _scalings(node: Node) -> Sequence[Node]:
    """The operands that it only scales or chooses among."""
    if isinstance(node.primitive, Where):
        return node.operands[1:]
    return node.operands if node.primitive == Elementwise("*") else ()


def _product_in(tensor: Node) -> Node | None:
    found = [x for x in walk([tensor], _scalings) if type(x.primitive) is Matmul]
    return found[0] if len(found) == 1 else None


def _in_range(result: Node, rescue: _Rescue) -> Node:
    """The steps from the product on. They stay scaled down for as long as that commutes."""
    product = rescue.product
    assert product
    a, b = product.operands
    scaled, root = set[Node](), _root_of_reach(rescue)
    if max(a.dtype.max, b.dtype.max) > _SQUARES_FIT:
        down = applied("/", 1, root)
        holder = a.dtype if a.dtype.is_float else F32
        a, scaled = cast(applied("*", applied("*", cast(a, F32), down), down), holder), {product}
    new = {product: replace(made(Matmul(F32), a, b), name=product.name)}

    def in_full(node: Node) -> Node:
        return applied("*", applied("*", new[node], root), root) if node in scaled else wide(node)

    def wide(node: Node) -> Node:
        return new.get(node) or _in_f32(node)

    for node in (x for x in walk([result]) if not new.keys().isdisjoint(x.operands)):
        commutes = _commutes(node, scaled)
        operands = list(map(wide if commutes else in_full, node.operands))
        scaled |= {node} if commutes and node.dtype.is_float else set()
        match step := node.primitive:
            case Cast() if node.dtype.is_float:
                new[node] = cast(operands[0], F32)
            case Reduce() if node.dtype.is_float:
                new[node] = made(replace(step, acc=F32), *operands)
            case _:
                new[node] = made(step, *operands)
        new[node].name = new[node].name or node.name
    return cast(in_full(result), result.dtype)


def _root_of_reach(rescue: _Rescue) -> Node:
    """For each row, a power of two whose square is more than any of its scores over any factor."""
    assert rescue.product
    a = rescue.product.operands[0]
    steps = walk([rescue.tested], _scalings)
    own = {x for x in steps if rescue.product in walk([x], _scalings)}
    products = (x for x in steps if x in own and x.primitive == Elementwise("*"))
    factors = [x for each in products for x in each.operands if x not in own]
    root = applied("sqrt", constant(a.shape[-1] * 8, F32))
    for x in (a, *factors):
        size = applied("abs", cast(_in_f32(x), F32))
        size = made(Reduce("max", (x.type.rank - 1,), F32), size) if x.shape else size
        root = applied("*", root, applied("sqrt", applied("maximum", size, 1)))
    bits = applied("&", made(Bitcast(I32), applied("minimum", root, 2.0**126)), _EXPONENT_BITS)
    return replace(applied("maximum", made(Bitcast(F32), bits), 1), name="reach")


def _commutes(node: Node, scaled: set[Node]) -> bool:
    """Whether scaling those operands just scales a float result, and leaves a bool alone."""

    def are_alike(operands: Sequence[Node]) -> bool:
        return all(x in scaled or _has_no_scale(x) for x in operands)

    match node.primitive if scaled.intersection(node.operands) else None:
        case Elementwise("*"):
            return not scaled.issuperset(node.operands)
        case Where():
            return are_alike(node.operands[1:])
        case Elementwise("+" | "-" | "maximum" | "minimum") | Compare() | Reduce("max" | "min"):
            return are_alike(node.operands)
    return False


def _has_no_scale(node: Node) -> bool:
    match node.primitive:
        case Cast():
            return _has_no_scale(*node.operands)
        case Constant((number,)):
            return number in (0, math.inf, -math.inf)
    return False


def _in_f32(node: Node) -> Node:
    """A narrow float, as it was before it was rounded."""
    match node.primitive if node.dtype.is_float and node.dtype is not F32 else None:
        case None:
            return node
        case Constant((number,)) if not node.shape:
            return constant(number, F32)
        case Cast() if not node.shape:
            return cast(node.operands[0], F32)
    return cast(node, F32)
