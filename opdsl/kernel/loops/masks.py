"""The blocks of a product that a mask of positions hides, as a causal one does in attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.movement import Reshape, Slice
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Shape, Size
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.domains import Refinement
from opdsl.kernel.loops.indices import broadcast_index, larger, smaller, substituted
from opdsl.kernel.loops.nest import Exactly
from opdsl.kernel.loops.spans import Along, Span, span_of
from opdsl.kernel.loops.tracing import Tracer

Mask = tuple[Node, bool]  # a condition, and its value where it hides


@dataclass(frozen=True)
class Premise:
    """A tensor must be finite, or else positive, for a mask to have its effect on `user`."""

    tensor: Node
    user: Node
    is_positive: bool = False


# A hidden block is undefined, so no step may branch on it, as those of `sin` and `%` do.
_STRAIGHT = {"+", "-", "*", "/", "negative", "abs", "maximum", "minimum", "exp", "tanh"}


def masks_after(result: Node, roots: Sequence[Node]) -> Iterator[Mask]:
    """Those under which nothing depends on an element of a tensor."""
    nodes = walk(roots)
    while result not in roots:
        users = [node for node in nodes if result in node.operands]
        if len(users) != 1 or not _is_straight(users[0]) or users[0].shape != result.shape:
            return
        (user,) = users
        if isinstance(user.primitive, Where) and user.operands[1:].count(result) == 1:
            yield user.operands[0], user.operands[2] is result
        result = user


def _is_straight(node: Node) -> bool:
    if isinstance(step := node.primitive, Elementwise):
        return step.operation in _STRAIGHT
    return isinstance(step, Cast | Exactly | Where)


def masks_before(operand: Node) -> Iterator[Mask]:
    """Those under which an element of a tensor is 0, unless all of its row is not finite."""
    reductions = (x for x in walk([operand], _reduced_too) if isinstance(x.primitive, Reduce))
    reduced = walk((x.operands[0] for x in reductions), _pointwise)
    for mask, premises in masks_that_give({operand: 0}):
        spoil_rows = (is_of_rows(x.tensor) or x.user in reduced for x in premises)
        if all(spoil_rows) and not any(x.is_positive for x in premises):
            yield mask


def masks_that_give(wanted: Mapping[Node, float]) -> Iterator[tuple[Mask, list[Premise]]]:
    """Those under which some tensors have these values, if the premises hold."""
    nodes = walk(wanted, _pointwise)
    for condition in dict.fromkeys(x.operands[0] for x in nodes if isinstance(x.primitive, Where)):
        for truth in (False, True):
            values: dict[Node, object] = {condition: truth}
            for node in nodes:
                values.setdefault(node, _known(node, [*map(values.get, node.operands)]))
            if all(values[x] == value for x, value in wanted.items()):
                yield (condition, truth), [*_premises(wanted, values)]


def _pointwise(node: Node) -> Sequence[Node]:
    return node.operands if node.primitive.is_pointwise else ()


def _reduced_too(node: Node) -> Sequence[Node]:
    return node.operands if isinstance(node.primitive, Reduce) else _pointwise(node)


def _known(node: Node, operands: Sequence[object]) -> object:
    """None for any other number."""
    match node.primitive, operands:
        case Constant((number,)), _ if number in (0, -math.inf):
            return float(number)
        case Where(), (bool(truth), a, b):
            return a if truth else b
        case Where(), (_, a, b) if a == b:
            return a
        case (Cast(saturate=False) | Exactly(), (float(x),)) if node.dtype.has_infinity:
            return x
        case Elementwise("+"), (a, b) if -math.inf in (a, b):
            return -math.inf
        case Elementwise("-"), (a, None) if a == -math.inf:
            return a
        case Elementwise("exp"), (a,) if a == -math.inf:
            return 0.0
        case (Elementwise("*"), (float(x), None) | (None, float(x))) | (
            Elementwise("/"),
            (float(x), None),
        ):
            return x
    return None


def _premises(roots: Iterable[Node], values: Mapping[Node, object]) -> Iterator[Premise]:
    for node in walk(roots, lambda x: [y for y in _pointwise(x) if isinstance(values[y], float)]):
        operation = node.primitive.operation if isinstance(node.primitive, Elementwise) else None
        for x in (x for x in node.operands if operation and values[x] is None):
            if operation in ("*", "/") and values[node] != 0:
                yield from [Premise(x, node, is_positive=True)] * (not is_positive(x))
            elif not _is_number(x):
                yield Premise(tensors.applied("/", 1, x) if operation == "/" else x, node)


def _is_number(node: Node) -> bool:
    """Whether it is a finite constant other than 0, or a choice among those."""
    if isinstance(step := node.primitive, Constant):
        return all(isinstance(x, int | float) and 0 < abs(x) <= node.dtype.max for x in step.values)
    return isinstance(step, Where) and all(map(_is_number, node.operands[1:]))


def is_positive(node: Node) -> bool:
    """Or else NaN. A size that scales a tensor is taken not to be 0."""
    match node.primitive:
        case Constant((number,)):
            return number.is_at_least(0) if isinstance(number, Size) else number > 0
        case Elementwise("maximum"):
            return any(map(is_positive, node.operands))
        case Elementwise("+" | "*" | "/" | "sqrt") | Cast() | Exactly() | Reshape() | Slice():
            return all(map(is_positive, node.operands))
    return False


def is_of_rows(node: Node) -> bool:
    """Whether it is the same all along the last axis."""
    return node.shape[-1:] in ((), (ONE,))


def slack_in_block(tracer: Tracer, mask: Mask, shape: Shape) -> Size | None:
    """Of `$rows` from `$row` on and `$terms` from `$term` on, in all the matrices of a shape."""
    (condition, truth), axes = mask, list[str]()
    for size in shape:
        axes.append(tracer.domains.axis(size, axes))
    spans = {axis: Span(ZERO, size - 1, ONE) for axis, size in zip(axes, shape, strict=True)}
    for axis, name in zip(axes[-2:], ("$row", "$term"), strict=True):
        spans[axis] = Span(Size.of(name), Size.of(name) + Size.of(f"{name}s") - 1, ONE)
    index = broadcast_index(tuple(map(Size.of, axes)), condition.shape)
    with suppress(Unfusable, Refinement):
        return slack_of(tracer.element(condition, index), truth, spans.__getitem__)
    return None


def at_block(slack: Size, row: Size, rows: Size, term: Size, terms: Size) -> Size:
    return substituted(slack, {"$row": row, "$rows": rows, "$term": term, "$terms": terms})


def slack_of(condition: Node, truth: bool, along: Along) -> Size | None:
    """A size that is not negative only if an element has that value throughout a block."""
    match condition.primitive, condition.operands:
        case Elementwise("invert"), (x,):
            return slack_of(x, not truth, along)
        case Elementwise("&" | "|" as operation), operands:
            found = [slack_of(x, truth, along) for x in operands]
            needs_both = truth == (operation == "&")
            return (
                combined(smaller if needs_both else larger, found)
                if all(found) or not needs_both
                else None
            )
        case Compare("<" | "<=" | ">" | ">=" as relation), (a, b) if a.dtype.is_integer:
            low, high = (
                span_of(x, along) for x in ((a, b) if ("<" in relation) == truth else (b, a))
            )
            is_strict = ("=" in relation) != truth
            return high.low - low.high - is_strict if low and high else None
    return None


def combined(choose: Callable[[Size, Size], Size], slacks: Sequence[Size | None]) -> Size | None:
    known = [*filter(None, slacks)]
    return functools.reduce(choose, known) if known else None
