"""Tests, at run time, whether leaving out what a mask hides would change a result.

The spec multiplies a hidden value by 0, which gives NaN if that value is not finite. So a kernel
skips only after it has seen that all such values are. A mask that adds a finite number hides a
score only if that ends up so far below its row's maximum that its weight is exactly 0.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast, Elementwise, Where
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import is_known_to_host, larger, smaller, substituted
from opdsl.kernel.loops.masks import Mask, Premise, at_block, under
from opdsl.kernel.loops.nest import Exactly
from opdsl.kernel.loops.tensors import applied, cast, compared, constant, made, reshaped, where
from opdsl.numerics.dtypes import F32

_SHORTEST_RUN = 256  # of terms that are worth leaving out
_MARGIN = 1.5  # for the roundings of a sum
_UNDERFLOW = -200  # a power whose exponential is 0, even beside a weight near the top of f32

AtHand = Callable[[Node], Node | None]  # what stands for a tensor that is known before the loop


def may_hide(slack: Size, rows: Size, depth: Size, block: Size) -> Size:
    """1 if a corner of the mask is hidden, and otherwise 0, as for one query after all its keys."""
    run = smaller(block, _SHORTEST_RUN)
    corners = (
        at_block(slack, ZERO, ONE, depth - run, run),
        at_block(slack, rows - 1, ONE, ZERO, run),
    )
    most = larger(*corners)
    others = (name for name in most.dims if not is_known_to_host(Size.of(name)))
    return smaller(larger(substituted(most, dict.fromkeys(others, ZERO)) + 1, 0), 1)


def below_seen(premise: Premise, masks: Sequence[Mask]) -> Premise:
    """One that can be tested. It implies the given one if each row has a key that no mask hides."""
    if premise.kind != "outweighed":
        return premise
    seen = under([(condition, not truth) for condition, truth in masks], premise.user)
    return Premise(applied("-", premise.tensor, seen), premise.user, "low")


def all_hold(premises: Sequence[Premise], at_hand: AtHand) -> Node | None:
    """A bool, unless some premise cannot be tested before its tensor is computed."""
    tests = []
    for premise in premises:
        if premise.kind == "positive" and (factor := at_hand(premise.tensor)):
            tests.append(compared(_extreme("min", cast(factor, F32)), ">", 0))
        elif premise.kind == "finite" and (bound := _bound(premise.tensor, at_hand)):
            tests.append(compared(bound, "<=", F32.max))
        elif premise.kind == "low" and (ceiling := _ceiling(premise.tensor, at_hand)):
            tests.append(compared(ceiling, "<", _UNDERFLOW))
        else:
            return None
    return functools.reduce(functools.partial(applied, "&"), tests) if tests else None


def _extreme(kind: str, x: Node) -> Node:
    step = Reduce(kind, tuple(range(x.type.rank)), F32)  # type: ignore[arg-type]
    return reshaped(made(step, x), ()) if x.shape else x


def _ceiling(node: Node, at_hand: AtHand) -> Node | None:
    """No element is above it. Unlike a bound, it is negative where a mask has lowered all."""
    operation, operands = getattr(node.primitive, "operation", ""), node.operands
    match node.primitive, operands:
        case Constant((int() | float() as number,)), _:
            return constant(max(number, F32.min) / _MARGIN if number < 0 else number * _MARGIN, F32)
        case Elementwise("-"), (a, Node(Constant((int() | float() as number,))) as b):
            return _ceiling(applied("+", a, constant(-number, b.dtype)), at_hand)
        case Elementwise("+" | "-") | Where(), (*_, a, b):
            other = _bound(b, at_hand) if operation == "-" else _ceiling(b, at_hand)
            own = _ceiling(a, at_hand)
            return own and other and applied("+" if operation else "maximum", own, other)
        case Elementwise("*" | "/"), (a, b):
            a, b = (b, a) if operation == "*" and b.shape and not a.shape and at_hand(a) else (a, b)
            if not b.shape and (rate := at_hand(b)) and (own := _ceiling(a, at_hand)):
                rate = cast(rate, F32)
                scaled = applied(operation, own, rate)
                bound = _bound(node, at_hand)
                return bound and where(compared(rate, ">", 0), scaled, bound)
        case Cast(saturate=False) | Exactly(), (x,) if x.dtype.is_float and node.dtype.has_infinity:
            return _ceiling(x, at_hand)
    return _bound(node, at_hand)


def _bound(node: Node, at_hand: AtHand) -> Node | None:
    """No magnitude in the tensor is above it. It is not finite if one of those may not be."""
    if whole := at_hand(node):
        return _extreme("max", applied("abs", cast(whole, F32)))
    operands = node.operands[isinstance(node.primitive, Where) :]
    if node.primitive == Elementwise("/"):
        if not (divisor := at_hand(operands[1])):
            return None
        inverse = applied("/", 1, _extreme("min", applied("abs", cast(divisor, F32))))
        found = [_bound(operands[0], at_hand), inverse]
    else:
        found = [_bound(x, at_hand) for x in operands]
    if not all(found) or not node.dtype.has_infinity:
        return None
    match node.primitive, [*filter(None, found)]:
        case Matmul(), [a, b]:
            bound = applied("*", applied("*", a, b), constant(operands[0].shape[-1], F32))
        case Elementwise("*" | "/"), [a, b]:
            bound = applied("*", a, b)
        case Elementwise("+" | "-" | "maximum" | "minimum") | Where(), [a, b]:
            bound = applied("+", a, b)
        case Elementwise("negative" | "abs" | "tanh") | Cast() | Exactly(), [bound]:
            pass
        case _:
            return None
    return cast(cast(applied("*", bound, _MARGIN), node.dtype), F32)
