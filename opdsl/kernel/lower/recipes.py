"""Functions of f32 that the vector unit lacks, from those that it has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from opdsl.kernel.lower import gamma
from opdsl.kernel.lower.terms import (
    Term,
    call,
    constant,
    maximum,
    minimum,
    power_of_two,
    repeated,
    where,
    with_sign,
)
from opdsl.numerics.dtypes import F32, I32
from opdsl.numerics.rounding import Rounding

_MOST_FACTORS = 8  # of a power that is multiplied out; each adds a rounding error
_DIGIT = 7  # the bits that an i32 has to spare beside a significand
_LARGE = 2**12  # beside its square, 1 is nothing


def _logarithm(x: Term, base: float) -> Term:
    return call("log", x) * (1 / math.log(base))


def _log1p(x: Term) -> Term:
    """x / (u - 1) undoes the rounding of u = 1 + x."""
    u = x + 1
    kept, plain = u - 1, call("log", u)
    return where(kept == 0, x, where(kept == x, plain, plain * (x / kept)))


def _expm1(x: Term) -> Term:
    """Near 0, x / log(u) undoes the rounding of u = exp(x)."""
    u = call("exp", x)
    plain = u - 1
    return where(abs(x) < 1, where(plain == 0, x, plain * (x / call("log", u))), plain)


def _whole(x: Term, rounding: Rounding) -> Term:
    rounded = x.whole(rounding)
    return where(rounded == 0, x * 0, rounded)


def _power(base: Term, exponent: Term) -> Term | None:
    number = exponent.number
    if number is None or not math.isfinite(number):
        return None
    if abs(number) != 0.5 and number != int(number):  # of the negative bases, only -inf has a power
        return call("exp", call("log", where(base != -math.inf, base, math.inf)) * number)
    if abs(number) != 0.5 and abs(number) not in range(1, _MOST_FACTORS + 1):
        return None
    if abs(number) == 0.5:
        # Unlike a square root, a power of -0 or -inf is positive.
        result = where(base == -math.inf, math.inf, call("sqrt", base + 0))
    else:
        result = base
        for bit in f"{int(abs(number)):b}"[1:]:
            result = result * result * base if bit == "1" else result * result
    return result if number > 0 else 1 / result


def _taken_apart(x: Term) -> tuple[Term, Term]:
    """The magnitude's significand as an integer, and the exponent of its top place."""
    code = abs(x).signed
    field = maximum(code >> 23, 1)
    return code - (field - 1 << 23), field - 127


def _fmod(a: Term, b: Term) -> Term:
    """A long division of the significands, which is exact."""
    (dividend, high), (divisor, low) = _taken_apart(a), _taken_apart(b)

    def turn(rest: Term, gap: Term) -> tuple[Term, Term]:
        places = minimum(gap, _DIGIT)
        return rest * power_of_two(places).to(I32) % divisor, gap - places

    first = turn(dividend, maximum(high - low, 0))
    rest, _ = repeated(253 // _DIGIT, lambda rest, gap: gap != 0, turn, *first)
    size = where(abs(a) < abs(b), abs(a), rest.to(F32) * 2.0**-23 * power_of_two(low))
    return where((abs(a) < math.inf) & (abs(b) > 0), with_sign(size, a), math.nan)


def _modulo(a: Term, b: Term) -> Term:
    rest = call("fmod", a, b)
    moved = where((rest < 0) ^ (b < 0), rest + b, rest)
    return where(rest == 0, with_sign(constant(0, F32), b), moved)


def _arctan2(y: Term, x: Term) -> Term:
    short, long = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    slope = where(y == 0, minimum(long, 0), where(abs(x) == abs(y), 1, short / long))
    angle = call("arctan", slope)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return with_sign(where(x.signed < 0, math.pi - angle, angle), y)


# The vendor's library has the next three, but only for a part of their domains.
def _arcsinh(x: Term) -> Term:
    size, square = abs(x), x * x
    near = call("log1p", size + square / (call("sqrt", square + 1) + 1))
    return with_sign(where(size < _LARGE, near, call("log", size) + math.log(2)), x)


def _arccosh(x: Term) -> Term:
    excess = x - 1
    near = call("log1p", excess + call("sqrt", excess) * call("sqrt", x + 1))
    return where(x < _LARGE, near, call("log", x) + math.log(2))


def _arctanh(x: Term) -> Term:
    return with_sign(call("log1p", abs(x) * 2 / (1 - abs(x))) / 2, x)


RECIPES: dict[str, Callable[..., Term | None]] = {
    "log2": functools.partial(_logarithm, base=2),
    "log10": functools.partial(_logarithm, base=10),
    "log1p": _log1p,
    "expm1": _expm1,
    "**": _power,
    "fmod": _fmod,
    "%": _modulo,
    "arctan2": _arctan2,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
    **{
        name: functools.partial(_whole, rounding=Rounding(name))
        for name in ("floor", "ceil", "trunc", "rint")
    },
}
