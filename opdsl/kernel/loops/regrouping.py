"""Gives two products and the softmax between them one arrangement of rows.

Heads that share their keys become the rows of one matrix, so that those are read once and never
copied. Reshapes and transposes between the products go, so that panels can pass through.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, Primitive, TensorType, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.movement import Broadcast, Reshape, Transpose
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.sizes import ONE, Shape
from opdsl.kernel.loops.matrices import is_swap, swapped
from opdsl.kernel.loops.tensors import InMemory, made, reshaped

_EXPONENTIALS = (Elementwise("exp"), Elementwise("**"))


def regrouped(roots: Sequence[Node]) -> list[Node]:
    rules = _with_keys_last, _with_scores_turned, _in_common_rows, _rounded_first
    return functools.reduce(_rewritten, rules, [*roots])


def _rewritten(
    roots: Sequence[Node], rule: Callable[[Node, Sequence[Node]], dict[Node, Node]]
) -> list[Node]:
    """A rule is given a product, and says what stands for it and for steps before it."""
    roots, done = list(roots), set[Node]()
    while last := next((x for x in walk(roots) if _is_product(x) and x not in done), None):
        new = rule(last, roots)
        for node in walk(roots) if new else ():
            operands = tuple(new.get(x, x) for x in node.operands)
            if node not in new and operands != node.operands:
                new[node] = replace(node, operands=operands)
        roots = [new.get(root, root) for root in roots]
        done |= {last, *(x for x in walk([new.get(last, last)]) if _is_product(x))}
    return roots


def _is_product(node: Node) -> bool:
    return type(node.primitive) is Matmul


def _along_rows(node: Node) -> Sequence[Node]:
    """Its operands, if each row of it needs only that row of those."""
    match node.primitive:
        case Reduce(axes=axes):
            is_by_row = axes == (node.type.rank - 1,)
        case Reshape():
            is_by_row = node.shape[-1:] == node.operands[0].shape[-1:]
        case step:
            is_by_row = step.is_pointwise
    return node.operands if is_by_row else ()


def _from_products(last: Node, sources: Callable[[Node], Sequence[Node]]) -> list[Node]:
    steps: list[Node] = []
    for node in walk([last], sources):
        steps += [node] * (_is_product(node) or any(x in steps for x in sources(node)))
    return steps


def has_exponential(steps: Iterable[Node]) -> bool:
    return any(x.primitive in _EXPONENTIALS for x in steps)


def _steps_for(
    user: Node, result: Node, sources: Callable[[Node], Sequence[Node]], roots: Sequence[Node]
) -> list[Node]:
    """From some products to `result`, unless more than their statistics has another user."""
    steps = _from_products(result, sources)
    wide = {x for x in steps if ONE not in x.shape[-2:] or x is result}
    others = (x for x in walk(roots) if x not in steps and x is not user)
    return [] if any(wide.intersection(x.operands) for x in others) else steps


def _softmax_before(
    weights: Node, sources: Callable[[Node], Sequence[Node]], user: Node, roots: Sequence[Node]
) -> list[Node]:
    steps = _steps_for(user, weights, sources, roots)
    return steps if has_exponential(steps) else []


def _weighting(last: Node) -> list[Node]:
    """The steps that make a product's first operand row by row, if that is a softmax."""
    steps = walk(last.operands[:1], _along_rows)
    return steps if has_exponential(steps) else []


def _along_columns(node: Node) -> Sequence[Node]:
    is_down = isinstance(node.primitive, Reduce) and node.primitive.axes == (node.type.rank - 2,)
    return node.operands if is_down or node.primitive.is_pointwise else ()


def _with_keys_last(last: Node, roots: Sequence[Node]) -> dict[Node, Node]:
    """Transposes the steps before a product, if they have a softmax down the columns."""
    a, b = last.operands
    user = next(x for x in walk([a], _casts) if not _casts(x))
    steps = _softmax_before(user.operands[0], _along_columns, user, roots) if is_swap(user) else []
    is_second = not steps
    steps = steps or _softmax_before(b, _along_columns, last, roots)
    if not any(isinstance(x.primitive, Reduce) for x in steps):
        return {}
    if not is_second:
        return _without_swap(user, steps)
    found = _by_transposes(steps)
    return found | {last: swapped(made(last.primitive, swapped(found[b]), swapped(a)))}


def _with_scores_turned(last: Node, roots: Sequence[Node]) -> dict[Node, Node]:
    """Exchanges a product's operands, where its result is transposed for a softmax."""
    found: dict[Node, Node] = {}
    for swap in filter(is_swap, _weighting(last)):
        if steps := _steps_for(swap, swap.operands[0], _along_columns, roots):
            found |= _without_swap(swap, steps)
    return found


def _without_swap(swap: Node, steps: Sequence[Node]) -> dict[Node, Node]:
    found = _by_transposes(steps)
    return found | {swap: swapped(found[swap.operands[0]])}


def _by_transposes(steps: Sequence[Node]) -> dict[Node, Node]:
    """Each step, as the transpose of what it makes of its transposed operands."""

    @functools.cache
    def turned(x: Node) -> Node:
        if x in steps and isinstance(x.primitive, Reduce):
            new = made(replace(x.primitive, axes=(x.type.rank - 1,)), turned(*x.operands))
        elif x in steps and _is_product(x):
            new = made(x.primitive, *map(swapped, x.operands[::-1]))
        elif x.primitive.is_pointwise and x.shape:
            new = made(x.primitive, *map(turned, x.operands))
        else:
            return swapped(x)
        return replace(new, name=x.name)

    return {x: swapped(turned(x)) for x in steps}


def _casts(node: Node) -> Sequence[Node]:
    return node.operands if isinstance(node.primitive, Cast) else ()


def _in_common_rows(last: Node, roots: Sequence[Node]) -> dict[Node, Node]:
    steps = _softmax_before(last.operands[0], _along_rows, last, roots)
    joins = (x for x in steps if x.primitive.is_pointwise)
    stretches = any(y in steps and y.shape[:-1] != x.shape[:-1] for x in joins for y in x.operands)
    if stretches or not steps:
        return {}
    steps.append(last)
    products = [x for x in steps if _is_product(x)]
    shared = [_without_copies(x) for x in products]
    leads = {x and x[0] for x in shared}
    if len(leads) == 1 and (lead := leads.pop()) and not _would_copy_a_mask(steps):
        factors = {x: found[1] for x, found in zip(products, shared, strict=True) if found}
    elif any(isinstance(x.primitive, Reshape) and x.shape[-1] != ONE for x in steps):
        lead, factors = last.shape[:-1], {x: x.operands[1] for x in products}
        if any(x.shape[:-1] != lead for x in products):
            return {}
    else:
        return {}
    return _rearranged(steps, lead, factors)


def _rounded_first(last: Node, roots: Sequence[Node]) -> dict[Node, Node]:
    """Rounds a softmax's product before it is moved, so that the cube unit can put it in place."""
    if not _weighting(last):
        return {}
    moves: dict[Node, list[Primitive]] = {last: []}
    found = {}
    for node in walk(roots):
        earlier = moves.get(node.operands[0]) if node.operands else None
        if earlier is not None and isinstance(node.primitive, Reshape | Transpose):
            moves[node] = [*earlier, node.primitive]
        elif earlier and isinstance(node.primitive, Cast) and node.dtype.bits in (8, 16):
            steps = [node.primitive, *earlier]
            found[node] = functools.reduce(lambda x, step: made(step, x), steps, last)
    return found


def _without_copies(product: Node) -> tuple[Shape, Node] | None:
    """The rows of a product whose neighbouring matrices share their second operand, and that."""
    *batch, rows, _ = product.shape
    if not batch or batch[-1] == ONE:
        return None

    def peeled(b: Node) -> tuple[Shape, Node] | None:
        match b.primitive, b.operands:
            case _ if b.shape[-3:-2] == (ONE,):
                return (batch[-1] * rows,), reshaped(b, [*b.shape[:-3], *b.shape[-2:]])
            case step, (x,) if is_swap(b) or isinstance(step, Cast):
                return (found := peeled(x)) and (found[0], made(step, found[1]))
            case Reshape(), (Node(Broadcast((*lead, heads, copies, m, n)), (x,)),):
                if (*lead, heads * copies, m, n) == b.shape and x.shape[-4:] == (heads, ONE, m, n):
                    return (heads, copies * rows), reshaped(x, [*x.shape[:-3], m, n])
        return None

    return (found := peeled(product.operands[1])) and ((*batch[:-1], *found[0]), found[1])


def _would_copy_a_mask(steps: Sequence[Node]) -> bool:
    """Whether a tensor in memory has rows and columns, but not every head."""
    others = (x for step in steps for x in _along_rows(step) if x not in steps)
    leaves = walk(others, lambda x: x.operands if x.primitive.is_pointwise else ())
    return any(
        x.shape[-1:] not in ((), (ONE,))
        and x.shape[-3:-1] not in ((), (ONE,), (ONE, ONE), steps[-1].shape[-3:-1])
        and not x.primitive.is_pointwise
        and any(isinstance(each.primitive, InMemory) for each in walk([x]))
        for x in leaves
    )


def _rearranged(
    steps: Sequence[Node], lead: Shape, factors: Mapping[Node, Node]
) -> dict[Node, Node]:
    new: dict[Node, Node] = {}

    @functools.cache
    def operand(x: Node, own: Shape) -> Node:
        """`own` is the arrangement that it is broadcast to."""
        if x in new:
            return new[x]
        if x.primitive.is_pointwise and x.shape:
            operands = [operand(each, own) for each in x.operands]
            return replace(made(x.primitive, *operands), name=x.name)
        return _moved(x, own, lead)

    for node in steps:
        own, kind = node.shape[:-1], TensorType(node.dtype, (*lead, node.shape[-1]))
        if isinstance(node.primitive, Reshape):
            new[node] = new[node.operands[0]]
        elif isinstance(node.primitive, Reduce):
            step = replace(node.primitive, axes=(len(lead),))
            new[node] = Node(step, (new[node.operands[0]],), kind, node.name)
        elif node in factors:
            a = new.get(node.operands[0]) or _moved(node.operands[0], own, lead, is_whole=True)
            new[node] = Node(node.primitive, (a, factors[node]), kind, node.name)
        else:
            operands = tuple(operand(x, own) for x in node.operands)
            new[node] = Node(node.primitive, operands, kind, node.name)
    return {node: reshaped(x, node.shape) for node, x in new.items()}


def _moved(x: Node, own: Shape, lead: Shape, is_whole: bool = False) -> Node:
    """From one arrangement of rows to the other. Axes that both begin with may stay broadcast."""
    if own == lead or not x.shape:
        return x
    count = next((at for at, (a, b) in enumerate(zip(own, lead, strict=False)) if a != b), 0)
    sizes = (*[ONE] * (len(own) + 1 - x.type.rank), *x.shape)
    if not is_whole and all(size == ONE for size in sizes[count:-1]):
        return reshaped(x, [*sizes[:count], *[ONE] * (len(lead) - count), sizes[-1]])
    full = (*sizes[:count], *own[count:], sizes[-1])
    wide = x if full == x.shape else made(Broadcast(full), x)
    return reshaped(wide, [*sizes[:count], *lead[count:], sizes[-1]])
