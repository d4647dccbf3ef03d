"""The blocks of a product that a mask of positions hides, as a causal one does in attention."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.movement import Broadcast, Reshape, Slice
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Shape, Size
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.domains import Refinement
from opdsl.kernel.loops.indices import broadcast_index, larger, smaller, substituted
from opdsl.kernel.loops.nest import Exactly, Position, element
from opdsl.kernel.loops.spans import Along, Span, span_of
from opdsl.kernel.loops.tracing import Tracer
from opdsl.numerics.dtypes import BOOL

Mask = tuple[Node, bool]  # a condition, and its value where it hides


@dataclass(frozen=True)
class Premise:
    """What a tensor must be, for a mask to have its effect on `user`.

    A `low` one has an exponential of 0, and an `outweighed` one is so far below its row's maximum.
    """

    tensor: Node
    user: Node
    kind: Literal["finite", "positive", "low", "outweighed"] = "finite"


_FAR = 1000  # a mask that takes this much from a score may hide it
_SUNK = "sunk"  # the value of a finite score from which one has
_FOLDED: Mapping[str, Callable[[float, float], object]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "maximum": max,
    "minimum": min,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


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
    choices = [x for x in walk([operand], _pointwise) if isinstance(x.primitive, Where)]
    for mask, premises in masks_that_give({operand: 0}):
        # Another mask may keep nothing of such a row but what this one hides.
        others = (x for x in choices if x.operands[0] is not mask[0])
        masked = walk((x for x in others if not is_of_rows(x.operands[0])), _pointwise)
        if all(
            x.kind == "finite"
            and x.user not in masked
            and (is_of_rows(x.tensor) or x.user in reduced)
            for x in premises
        ):
            yield mask


def masks_that_give(wanted: Mapping[Node, float]) -> Iterator[tuple[Mask, list[Premise]]]:
    """Those under which some tensors act as if they had these values, if the premises hold."""
    steps = (x for x in walk(wanted, _pointwise) if isinstance(x.primitive, Where | Cast))
    for condition in dict.fromkeys(x.operands[0] for x in steps if x.operands[0].dtype is BOOL):
        for mask in ((condition, False), (condition, True)):
            values = _values(wanted, [mask])
            others = [x for x, value in wanted.items() if values[x] != value]
            if all(wanted[x] == -math.inf and _is_low(values[x]) for x in others):
                own = (Premise(under([mask], x), x, "outweighed") for x in others)
                yield mask, [*own, *_premises(wanted, values, mask)]


def _values(roots: Iterable[Node], masks: Iterable[Mask]) -> dict[Node, object]:
    values: dict[Node, object] = dict(masks)
    for node in walk(roots, _pointwise):
        values.setdefault(node, _known(node, [*map(values.get, node.operands)]))
    return values


def under(masks: Iterable[Mask], root: Node) -> Node:
    """What a tensor is where those conditions have those values. It may lose axes."""
    values, new = _values([root], masks), dict[Node, Node]()
    for node in walk([root], _pointwise):
        operands = tuple(new.get(x, x) for x in node.operands)
        if isinstance(value := values[node], float):
            new[node] = tensors.constant(value, node.dtype)
        elif isinstance(node.primitive, Where) and values[node.operands[0]] is not None:
            new[node] = operands[1 if values[node.operands[0]] else 2]
        elif node.primitive.is_pointwise and operands != node.operands:
            new[node] = replace(node, operands=operands)
    return new.get(root, root)


def _pointwise(node: Node) -> Sequence[Node]:
    return node.operands if node.primitive.is_pointwise else ()


def _reduced_too(node: Node) -> Sequence[Node]:
    return node.operands if isinstance(node.primitive, Reduce) else _pointwise(node)


def _is_low(value: object) -> bool:
    return value is _SUNK or (isinstance(value, float) and value <= -_FAR)


def _notable(number: object) -> object:
    """Rounding changes none of these by much, and none that is small."""
    if not isinstance(number, float):
        return number
    return number if number in (0, 1, -1) or abs(number) >= _FAR else None


def _known(node: Node, operands: Sequence[object]) -> object:
    """None for any other number."""
    lows = [x for x in operands if _is_low(x)]
    lowered = -math.inf if -math.inf in lows else _SUNK
    match node.primitive, operands:
        case Constant((int() | float() as number,)), _ if node.dtype.is_float:
            return _notable(float(number))
        case Broadcast() | Reshape(), _ if not (inner := node.operands[0]).primitive.is_pointwise:
            return _known(inner, [None] * len(inner.operands))
        case Where(), (bool(truth), a, b):
            return a if truth else b
        case Where(), (_, a, b):
            return a if a == b else _SUNK if len(lows) == 2 else None
        case Cast() | Exactly(), (x,) if x in (0, 1) and node.dtype.is_float:
            return float(x == 1)
        case (Cast(saturate=False) | Exactly(), (x,)) if node.dtype.has_infinity:
            return x
        case Elementwise("invert"), (bool(truth),):
            return not truth
        case Elementwise("negative" | "abs" as name), (float(x),):
            return abs(x) if name == "abs" else -x
        case Elementwise(name) | Compare(name), (float(a), float(b)) if name in _FOLDED and {
            a,
            b,
        } & {0, 1, -1}:
            return _notable(_FOLDED[name](a, b))
        case Elementwise("+"), _ if lows:
            return lowered
        case Elementwise("-"), (a, None) if lows:
            return lowered
        case Elementwise("-" | "*" | "/"), (a, float(b)) if _is_low(a) and 0 < b < math.inf:
            return lowered
        case Elementwise("-"), (None, float(b)) if b >= _FAR:
            return -math.inf if b == math.inf else _SUNK
        case Elementwise("/"), (0.0, float(b)) if b:
            return 0.0
        case Elementwise("exp"), _ if lows:
            return 0.0
        case (Elementwise("*"), (x, None) | (None, x)) | (Elementwise("/"), (x, None)):
            return lowered if lows else x if x == 0 else None
    return None


def _premises(
    roots: Iterable[Node], values: Mapping[Node, object], mask: Mask
) -> Iterator[Premise]:
    def sources(node: Node) -> list[Node]:
        return [x for x in _pointwise(node) if values[x] is not None and x is not mask[0]]

    for node in walk(roots, sources):
        operation = node.primitive.operation if isinstance(node.primitive, Elementwise) else None
        if operation == "exp" and values[power := node.operands[0]] != -math.inf:
            yield Premise(under([mask], power), node, "low")
        for x in (x for x in node.operands if operation and values[x] is None):
            if operation in ("*", "/") and values[node] != 0:
                yield from [Premise(x, node, "positive")] * (not is_positive(x))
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
    index, spans = _any_element(tracer, shape)
    for axis, name in zip([*spans][-2:], ("$row", "$term"), strict=True):
        spans[axis] = Span(Size.of(name), Size.of(name) + Size.of(f"{name}s") - 1, ONE)
    return _slack_at(tracer, mask, index, spans)


def slack_of_rows(tracer: Tracer, masks: Sequence[Mask], shape: Shape) -> Size | None:
    """Not negative only if each row has a key that none of the masks hides.

    It tries the first key, the last, and those on the diagonals from both corners.
    """
    (*index, _), spans = _any_element(tracer, shape)
    spare, found = shape[-1] - shape[-2], []
    for key, room in (
        (ZERO, ZERO),
        (shape[-1] - 1, ZERO),
        (index[-1], spare),
        (index[-1] + spare, spare),
    ):
        own = [_slack_at(tracer, (x, not truth), (*index, key), spans) for x, truth in masks]
        found.append(combined(smaller, [room, *own]) if all(own) else None)
    return combined(larger, found)


def _any_element(tracer: Tracer, shape: Shape) -> tuple[Shape, dict[str, Span]]:
    spans: dict[str, Span] = {}
    for size in shape:
        spans[tracer.domains.axis(size, spans)] = Span(ZERO, size - 1, ONE)
    return tuple(map(Size.of, spans)), spans


def _slack_at(tracer: Tracer, mask: Mask, index: Shape, spans: Mapping[str, Span]) -> Size | None:
    condition, truth = mask
    with suppress(Unfusable, Refinement):
        element = tracer.element(condition, broadcast_index(index, condition.shape))
        return slack_of(element, truth, spans.__getitem__)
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
            low, high = (a, b) if ("<" in relation) == truth else (b, a)
            distance = element(Elementwise("-"), a.dtype, high, low)
            # Positions that move together cancel, which their ranges would not show.
            linear = _linear(distance)
            span = span_of(element(Position(linear), a.dtype) if linear else distance, along)
            return span.low - (("=" in relation) != truth) if span else None
    return None


def _linear(index: Node) -> Size | None:
    match index.primitive, [*map(_linear, index.operands)]:
        case (Position(value) | Constant((int() | Size() as value,)), _):
            return Size.of(value)
        case Elementwise("+" | "-" as sign), (Size() as a, Size() as b):
            return a + b if sign == "+" else a - b
    return None


def combined(choose: Callable[[Size, Size], Size], slacks: Sequence[Size | None]) -> Size | None:
    known = [*filter(None, slacks)]
    return functools.reduce(choose, known) if known else None
