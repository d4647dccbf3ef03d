"""The blocks of a product that a mask of positions hides, as a causal one does in attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.indices import larger, smaller
from opdsl.kernel.loops.nest import Exactly
from opdsl.kernel.loops.spans import Along, span_of

Mask = tuple[Node, bool]  # a condition, and its value where it hides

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
    """Those under which an element of a tensor is 0, if all else is finite."""
    nodes = walk([operand], lambda x: x.operands if x.primitive.is_pointwise else ())
    for condition in dict.fromkeys(x.operands[0] for x in nodes if isinstance(x.primitive, Where)):
        for truth in (False, True):
            values: dict[Node, object] = {condition: truth}
            for node in nodes:
                values.setdefault(node, _known(node, [*map(values.get, node.operands)]))
            if values[operand] == 0:
                yield condition, truth


def _known(node: Node, operands: Sequence[object]) -> object:
    """None for any finite number."""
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
        case (Elementwise("*"), (0.0, None) | (None, 0.0)) | (Elementwise("/"), (0.0, None)):
            return 0.0
    return None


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
