"""Adds to a graph the other ways in which kernel authors work out the same formula.

They keep a constant more precise than the tensor beside it, regroup sums and products, multiply by
a reciprocal, multiply out a bracket, and take out a common factor.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node, TensorType, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.sources import Attribute, Constant
from opdsl.ir.sizes import ONE
from opdsl.numerics.dtypes import F64, DType
from opdsl.numerics.rounding import Rounding
from opdsl.verify.bounds.chains import Chain
from opdsl.verify.bounds.intervals import numbers_of
from opdsl.verify.bounds.marks import Either

_FAMILIES: dict[str, Literal["+", "*"]] = {"+": "+", "-": "+", "*": "*", "/": "*"}
_NEGATIVE = Elementwise("negative")
_MULTIPLIED_POWERS = {halves / 2 for halves in range(-16, 17)} - {0, 0.5, 1}
_MOST_MULTIPLIED_OUT = 4  # terms of a bracket
_MOST_FACTORED = 16  # terms of a sum
_MOST_COMMON_FACTORS = 2


class _Term(NamedTuple):
    node: Node
    is_inverted: bool = False  # subtracted, or divided by


class _Product(NamedTuple):
    factors: Sequence[_Term]
    is_subtracted: bool = False


def with_written_constants(root: Node, bindings: Bindings) -> Node:
    """Arithmetic may take 0.1 as its dtype holds it, or as a tenth."""

    def operand(node: Node) -> Node:
        if precise := _as_written(node):
            held, written = interpret([node, precise], bindings)
            if (np.isfinite(written) & (numbers_of(held, node.dtype) != written)).any():
                return Node(Either(), (node, precise), node.type)
        return node

    def rewrite(node: Node, _: Node) -> Node:
        if isinstance(step := node.primitive, Iteration):
            body = replace(step.body, results=tuple(_all_rewritten(step.body.results, rewrite)))
            return Node(replace(step, body=body), node.operands, node.type)
        if not (isinstance(node.primitive, Elementwise) and _is_working_float(node)):
            return node
        return Node(node.primitive, tuple(map(operand, node.operands)), node.type)

    return _rewritten(root, rewrite)


def _without_negation(node: Node, _: Node) -> Node:
    """A sum from 0 or a product with -1, so that the chain below goes on."""
    if node.primitive != _NEGATIVE or not (family := family_of(x := node.operands[0])):
        return node
    operation, value = ("-", 0) if family == "+" else ("*", -1)
    return Node(Elementwise(operation), (_number(value, node.dtype), x), node.type)


def with_other_groupings(written: Node) -> Node:
    """`written` itself if there are none."""
    nodes = walk([root := _rewritten(written, _without_negation)])
    uses = Counter(operand for node in nodes for operand in node.operands)
    # A step that is used twice ends a chain, so that no step is in two.
    links = {
        operand
        for node in nodes
        for operand in (node.operands if family_of(node) and not multiplied_power(node) else ())
        if uses[operand] == 1 and family_of(operand) == family_of(node)
    }
    algebra = _Algebra()

    def rewrite(node: Node, original: Node) -> Node:
        if original in links:
            algebra.links.add(node)
        elif family_of(node):
            return algebra.in_every_way(node)
        return node

    return _rewritten(root, rewrite)


def family_of(node: Node) -> Literal["+", "*"] | None:
    """The steps of one family can be taken in any order."""
    if not (isinstance(node.primitive, Elementwise) and _is_working_float(node)):
        return None
    return "*" if multiplied_power(node) else _FAMILIES.get(node.primitive.operation)


def multiplied_power(node: Node) -> float | None:
    """The exponent of a power that a kernel would multiply out, with a square root for a half."""
    if node.primitive == Elementwise("**"):
        match node.operands[1].primitive:
            case Constant((int() | float() as power,)) if power in _MULTIPLIED_POWERS:
                return power
    return None


def _factors_of(base: Node, power: float) -> list[_Term]:
    whole, half = divmod(abs(power), 1)
    root = [Node(Elementwise("sqrt"), (base,), base.type)] if half else []
    return [_Term(factor, power < 0) for factor in [base] * int(whole) + root]


def _rewritten(root: Node, rewrite: Callable[[Node, Node], Node]) -> Node:
    return _all_rewritten([root], rewrite)[0]


def _all_rewritten(roots: Sequence[Node], rewrite: Callable[[Node, Node], Node]) -> list[Node]:
    """`rewrite` gets each node with its operands rewritten, and as it was."""
    made: dict[Node, Node] = {}
    for node in walk(roots):
        operands = tuple(made[operand] for operand in node.operands)
        same = node if operands == node.operands else Node(node.primitive, operands, node.type)
        made[node] = rewrite(same, node)
    return [made[root] for root in roots]


def _is_working_float(node: Node) -> bool:
    return node.dtype.is_float and node.dtype.bits >= 16


def _as_written(node: Node) -> Node | None:
    """A constant or an attr in f64, before any rounding to a tensor's dtype."""
    wide = replace(node.type, dtype=F64)
    match node.primitive if _is_working_float(node) else None:
        case Constant(values):
            return Node(Constant(values, wide), (), wide)
        case Attribute(name):
            return Node(Attribute(name, F64), (), wide)
        case Cast(round=Rounding.RINT, saturate=False):
            return _as_written(node.operands[0])
    return None


def _written(node: Node) -> Node:
    while isinstance(node.primitive, Either):
        node = node.operands[0]
    return node


class _Algebra:
    def __init__(self) -> None:
        self.links: set[Node] = set()  # the steps inside a chain

    def in_every_way(self, node: Node) -> Node:
        result = node
        for other in self._other_ways(node):
            result = Node(Either(), (result, other), node.type)
        return result

    def _other_ways(self, node: Node) -> Iterator[Node]:
        terms, dtype = self._terms(node), node.dtype
        if family_of(node) == "*":
            products, written = [_Product(terms)], list(map(_Term, node.operands))
            # The accuracy of a wider product or quotient already allows for any order.
            is_plain = len(terms) == 2 and all(x in written for x in terms)
            if dtype.bits == 16 and not is_plain:
                yield _chain("*", terms, dtype)
        else:
            products = [_Product(self._split(x.node, "*"), x.is_inverted) for x in terms]
            if len(terms) > 2:
                yield _chain("+", terms, dtype)
        if len(products) <= _MOST_FACTORED:
            yield from _factored(products, dtype)
            flat = [part for product in products for part in self._multiplied_out(product)]
            if len(flat) > len(products):
                yield _sum_of(flat, dtype)
                yield from _factored(flat, dtype, nested=len(products) > 1)

    def _terms(self, root: Node) -> list[_Term]:
        if power := multiplied_power(root):
            return _factors_of(root.operands[0], power)
        terms, pending = [], [_Term(root)]
        while pending:
            node, is_inverted = term = pending.pop()
            if node is not root and node not in self.links:
                terms.append(term)
            elif power := multiplied_power(node):
                terms += _factors_of(node.operands[0], -power if is_inverted else power)
            else:
                inverts = node.primitive in (Elementwise("-"), Elementwise("/"))
                left, right = node.operands
                pending += [_Term(right, is_inverted != inverts), _Term(left, is_inverted)]
        return terms

    def _split(self, node: Node, family: str) -> list[_Term]:
        return self._terms(_written(node)) if family_of(_written(node)) == family else [_Term(node)]

    def _multiplied_out(self, product: _Product) -> list[_Product]:
        """If it has one bracket. Two, as in a square of a difference, would cancel badly."""
        factors = product.factors
        sums = {at: self._split(x.node, "+") for at, x in enumerate(factors) if not x.is_inverted}
        brackets = [at for at, terms in sums.items() if len(terms) > 1]
        if len(factors) < 2 or len(brackets) != 1 or len(sums[brackets[0]]) > _MOST_MULTIPLIED_OUT:
            return [product]
        (at,) = brackets
        others = [*factors[:at], *factors[at + 1 :]]
        return [
            _Product([*self._split(node, "*"), *others], is_subtracted != product.is_subtracted)
            for node, is_subtracted in sums[at]
        ]


def _identity(factor: _Term) -> Hashable:
    node = _written(factor.node)
    return node if node.operands else node.primitive, factor.is_inverted


def _factored(products: Sequence[_Product], dtype: DType, nested: bool = True) -> Iterator[Node]:
    """With one of the commonest factors taken out; if `nested`, so on inside, as Horner does."""
    counts = Counter(key for x in products for key in dict.fromkeys(map(_identity, x.factors)))
    for common, count in counts.most_common(_MOST_COMMON_FACTORS):
        if count < 2:
            return
        inside, outside = [], []
        for factors, is_subtracted in products:
            if common in (keys := list(map(_identity, factors))):
                taken = (rest := list(factors)).pop(keys.index(common))
                inside.append(_Product(rest, is_subtracted))
            else:
                outside.append(_Product(factors, is_subtracted))
        bracket = next(_factored(inside if nested else (), dtype), None) or _sum_of(inside, dtype)
        yield _sum_of([_Product([_Term(bracket), taken]), *outside], dtype)


def _number(value: int, dtype: DType) -> Node:
    return Node(Constant((value,), scalar := TensorType(dtype, ())), (), scalar)


def _sum_of(products: Sequence[_Product], dtype: DType) -> Node:
    return _chain("+", [_Term(_chain("*", x, dtype), negated) for x, negated in products], dtype)


def _chain(operation: Literal["+", "*"], terms: Sequence[_Term], dtype: DType) -> Node:
    if not terms:
        return _number(1, dtype)
    if len(terms) == 1 and not terms[0].is_inverted:
        return terms[0].node
    if operation == "*" and len(terms) > 1 and all(x.is_inverted for x in terms):
        terms = [_Term(_number(1, dtype)), *terms]  # to be divided by their product
    operands, inverted = zip(*terms, strict=True)
    rank = max(x.type.rank for x in operands)
    shapes = [(ONE,) * (rank - x.type.rank) + x.shape for x in operands]
    shape = (next((n for n in sizes if n != ONE), ONE) for sizes in zip(*shapes, strict=True))
    return Node(Chain(operation, inverted, dtype), operands, TensorType(dtype, tuple(shape)))
