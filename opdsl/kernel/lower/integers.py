"""Integer arithmetic that the vector unit lacks, from what it has for i32 and f32."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from opdsl.kernel.loops.iterating import Usual
from opdsl.kernel.lower import pairs
from opdsl.kernel.lower.terms import Term, call, constant, joined, repeated, where
from opdsl.numerics.dtypes import F32, I32, I64
from opdsl.numerics.rounding import Rounding

SMALL = 2**19  # up to it, one division in f32 tells the whole quotient
_SMALL_DIVIDENDS = Usual(0, f"64-bit dividends are below {SMALL:,}, as indices mostly are")


def recipe(operation: str, *operands: Term) -> Term | None:
    dtype = operands[0].dtype
    if dtype.min == 0 and operation == "abs":
        return operands[0]
    if dtype.bits == 64 and operation in pairs.RECIPES:
        return pairs.RECIPES[operation](*operands)
    if dtype.bits > 8 and dtype.min == 0 and operation in ("maximum", "minimum"):
        return _in_signed_order(call(operation, *map(_in_signed_order, operands))).unsigned
    if dtype.bits < 32 and operation == "fmod":
        return small_fmod(*(x.exactly(F32) for x in operands)).exactly(dtype)
    if dtype.bits < 32 and operation in ("//", "%", "**"):
        wide = _RECIPES[operation](*(x.exactly(I32) for x in operands), dtype.bits)
        may_wrap = operation == "**" or (operation == "//" and dtype.min < 0)
        return wide.wrapped(dtype) if may_wrap else wide.exactly(dtype)
    return _RECIPES[operation](*operands, dtype.bits) if operation in _RECIPES else None


def compared(a: Term, relation: str, b: Term) -> Term:
    """Of 64 bits, or unsigned."""
    if a.dtype.bits == 64:
        return pairs.compared(a, relation, b)
    a, b = _in_signed_order(a), _in_signed_order(b)
    return {"<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b}[relation]


def _in_signed_order(x: Term) -> Term:
    return x.signed + x.signed.dtype.min


def roughly(x: Term) -> Term:
    """As an f32. It is exact below 2^24, and otherwise has been rounded three times at most."""
    if x.dtype is not I64:
        return x.to(F32)
    low = x.low.signed
    return (x.high.to(F32) - (low >> 31).to(F32)) * 2.0**32 + low.to(F32)


def _near(x: Term, bits: int) -> Term:
    """The nearest integer, or from 2^31 on one that is as near as an f32 can tell."""
    if bits < 64:
        return x.to(I32)
    high = (x * 2.0**-32).to(I32)
    low = (x - high.to(F32) * 2.0**32).to(I32)
    return joined(low, high + (low >> 31), I64)


def _divided(a: Term, b: Term, bits: int, has_quotient: bool = True) -> Sequence[Term]:
    """Python's `divmod` or its last part, by estimates in f32 whose remainders are exact.

    Each gains 21 bits. Once the rest is small, or plainly less than the divisor, a last one cannot
    be wrong. That aims half a step above the true quotient, so that it rounds down right even if
    the rest is 0.
    """
    if a.dtype.min == 0:
        return _divided_unsigned(a, b, bits)
    divisor = roughly(b)
    inverse = where(divisor == 0, 0, 1 / divisor)

    def is_far(*parts: Term) -> Term:
        return (abs(roughly(parts[-1])) > SMALL) & (abs(roughly(parts[-1]) * inverse) > 0.75)

    def moved(parts: Sequence[Term], by: Term) -> list[Term]:
        return [*(quotient + by for quotient in parts[:-1]), parts[-1] - by * b]

    def closer(*parts: Term) -> list[Term]:
        return moved(parts, _near(roughly(parts[-1]) * inverse, bits))

    parts = [*[constant(0, a.dtype)] * has_quotient, a]
    if bits == 64:
        parts = repeated(4, is_far, closer, *parts, usual=_SMALL_DIVIDENDS)
    elif bits == 32:
        parts = closer(*parts)
    last = (roughly(parts[-1]) * inverse + abs(inverse) / 2).to(I32, Rounding.FLOOR)
    *quotient, rest = moved(parts, last.exactly(a.dtype))
    return [*quotient, where(divisor == 0, 0, rest)]


def _divided_unsigned(a: Term, b: Term, bits: int) -> tuple[Term, Term]:
    """Half of the dividend is within the signed range, and leaves only the last bit in doubt."""
    even = where(b.signed < 0, 0, (a >> 1).signed // b.signed).unsigned << 1
    rest = where(b == 0, 0, a - even * b)
    is_short = (rest >= b) & (b != 0)
    return where(is_short, even + 1, even), where(is_short, rest - b, rest)


def small_fmod(a: Term, b: Term) -> Term:
    """Of small integers in f32. The nudge cannot make a quotient whole that is not."""
    quotient = (a / b * (1 + 0.5 / SMALL)).whole(Rounding.TRUNC)
    return where(b != 0.0, a - quotient * b, 0)


def _fmod(a: Term, b: Term, bits: int) -> Term:
    rest = _divided(a, b, bits, has_quotient=False)[-1]
    if a.dtype.min == 0:
        return rest
    return where((rest != 0) & ((a < 0) ^ (b < 0)), rest - b, rest)


def _shifted(operation: str, x: Term, count: Term, bits: int) -> Term:
    """By a constant for each bit of the count."""
    if count.number is not None and 0 < count.number < bits:
        return pairs.shifted(operation, x, int(count.number))
    keeps_sign = operation == ">>" and x.dtype.min < 0
    emptied = x >> bits - 1 if keeps_sign else constant(0, x.dtype)
    width = bits.bit_length() - 1
    for bit in range(width):
        x = where((count.wrapped(I32) << 31 - bit) < 0, call(operation, x, 1 << bit), x)
    return where(count >> width == 0, x, emptied)


def _power(base: Term, exponent: Term, bits: int) -> Term:
    def turn(result: Term, square: Term, rest: Term) -> tuple[Term, Term, Term]:
        return where(rest & 1 != 0, result * square, result), square * square, rest >> 1

    is_inverse = exponent < 0
    state = constant(1, base.dtype), base, where(is_inverse, exponent & 1, exponent)
    if exponent.number is None:
        result, _, _ = repeated(bits, lambda result, square, rest: rest != 0, turn, *state)
    else:  # each turn's choice is known
        turns = range(int(exponent.number).bit_length())
        result, _, _ = functools.reduce(lambda x, _: turn(*x), turns, state)
    return where(is_inverse & (abs(base) != 1), 0, result)


_RECIPES: dict[str, Callable[..., Term]] = {
    "//": lambda a, b, bits: _divided(a, b, bits)[0],
    "%": lambda a, b, bits: _divided(a, b, bits)[1],
    "fmod": _fmod,
    "**": _power,
    **{name: functools.partial(_shifted, name) for name in ("<<", ">>")},
}
