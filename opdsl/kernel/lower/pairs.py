"""Integers of 64 bits, as pairs of 32."""

from __future__ import annotations

import functools
from collections.abc import Callable

from opdsl.kernel.lower.terms import Term, call, joined, where


def _sum(a: Term, b: Term) -> Term:
    low = a.low + b.low
    carry = (a.low & b.low | (a.low | b.low) & ~low) >> 31
    return joined(low, a.high.unsigned + b.high.unsigned + carry, a.dtype)


def _difference(a: Term, b: Term) -> Term:
    low = a.low - b.low
    borrow = (~a.low & b.low | (~a.low | b.low) & low) >> 31
    return joined(low, a.high.unsigned - b.high.unsigned - borrow, a.dtype)


def _product(a: Term, b: Term) -> Term:
    """What the low halves carry is worked out in digits of 16 bits."""
    (a0, a1), (b0, b1) = ((x.low & 0xFFFF, x.low >> 16) for x in (a, b))
    first = a1 * b0 + (a0 * b0 >> 16)
    second = a0 * b1 + (first & 0xFFFF)
    carry = a1 * b1 + (first >> 16) + (second >> 16)
    high = carry + a.low * b.high.unsigned + a.high.unsigned * b.low
    return joined(a.low * b.low, high, a.dtype)


def _bitwise(operation: str, *operands: Term) -> Term:
    low, high = zip(*((x.low, x.high) for x in operands), strict=True)
    return joined(call(operation, *low), call(operation, *high), operands[0].dtype)


def shifted(operation: str, x: Term, places: int) -> Term:
    """By 1 to 63 places."""
    if operation == "<<":
        crossing = x.low >> 32 - places if places < 32 else x.low << places - 32
        return joined(x.low << places, x.high.unsigned << places | crossing, x.dtype)
    crossing = x.high << 32 - places if places < 32 else x.high >> places - 32
    return joined(x.low >> places | crossing.unsigned, x.high >> places, x.dtype)


def compared(a: Term, relation: str, b: Term) -> Term:
    if relation in ("==", "!="):
        is_different = (a.low - b.low | (a.high - b.high).unsigned) != 0
        return is_different if relation == "!=" else ~is_different
    a, b = (b, a) if relation in (">", "<=") else (a, b)
    is_less = a.high < b.high
    if b.number != 0:
        is_less |= (a.high == b.high) & (a.low < b.low)
    return ~is_less if "=" in relation else is_less


RECIPES: dict[str, Callable[..., Term]] = {
    "+": _sum,
    "-": _difference,
    "*": _product,
    "negative": lambda x: 0 - x,
    "abs": lambda x: where(x < 0, -x, x),
    "maximum": lambda a, b: where(a < b, b, a),
    "minimum": lambda a, b: where(a < b, a, b),
    **{name: functools.partial(_bitwise, name) for name in ("&", "|", "^", "invert")},
}
