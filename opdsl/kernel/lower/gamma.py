"""`lgamma` and `digamma` of f32.

Near 0, the recurrence leads to a Taylor series about 2. Further out there is Stirling's series,
reflected for a negative number.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from opdsl.kernel.lower.terms import Term, call, constant, maximum, minimum, repeated, where
from opdsl.numerics.dtypes import F32
from opdsl.numerics.rounding import Rounding

_NEAR = 12
# The series of digamma(2 + t), from the zeta function: each sum has an integral for its tail.
_SERIES = [1 - np.euler_gamma] + [
    (-1) ** k * (sum(n**-k for n in range(2, 1000)) + 999.5 ** (1 - k) / (k - 1))
    for k in range(2, 15)
]
_INTEGRAL = [coefficient / power for power, coefficient in enumerate(_SERIES, 1)]


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    *rest, last = coefficients
    return functools.reduce(lambda value, c: x * value + c, reversed(rest), constant(last, F32))


def _fraction(x: Term) -> Term:
    return x - x.whole(Rounding.RINT)


def _on_the_way(x: Term, first: float, combined: Callable[[Term, Term], Term]) -> Term:
    """Combines the numbers that the recurrence meets between `x` and the series, a step apart."""
    whole = where(abs(x) < _NEAR, x.whole(Rounding.RINT), 2)
    end = maximum(whole, 2)

    def turn(at: Term, total: Term) -> tuple[Term, Term]:
        return at + 1, where(at < end, combined(total, _fraction(x) + at), total)

    start = minimum(whole, 2), constant(first, F32)
    return repeated(_NEAR + 2, lambda at, total: at < end, turn, *start)[1]


def lgamma(x: Term) -> Term:
    t, size = _fraction(x), abs(x)
    series = t * _polynomial(t, _INTEGRAL)
    steps = call("log", abs(_on_the_way(x, 1, lambda product, factor: product * factor)))
    near = where(x < 2, series - steps, series + steps)

    inverse, log = 1 / size, call("log", size)
    tail = inverse * _polynomial(inverse * inverse, [1 / 12, -1 / 360])
    far = (size - 0.5) * (log - 1) + (tail + (math.log(2 * math.pi) - 1) / 2)
    # The logarithm of pi / |x sin(pi t)|, since that is a product of two gammas.
    even = t * t * _polynomial(t * t, _INTEGRAL[1::2])
    reflected = even * 2 - (call("log", abs(t) * (1 - t * t) * size) + far)
    is_pole = (size == math.inf) | (x < 0) & (t == 0)
    return where(is_pole, math.inf, where(size < _NEAR, near, where(x < 0, reflected, far)))


def digamma(x: Term) -> Term:
    t, size = _fraction(x), abs(x)
    series, steps = _polynomial(t, _SERIES), _on_the_way(x, 0, lambda total, at: total + 1 / at)
    near = where(x < 2, series - steps, series + steps)

    inverse = 1 / x
    log, tail = call("log", size), inverse * _polynomial(inverse, [1 / 2, 1 / 12, 0, -1 / 120])
    # pi / tan(pi t) is a difference of two digammas. Its large term cancels with the other first.
    odd = t * (_polynomial(t * t, _SERIES[1::2]) + 1 / (1 - t * t))
    far, reflected = log - tail, (log - 1 / t) + (odd * 2 - tail)
    value = where(size < _NEAR, near, where(x < 0, reflected, far))
    return where(x == 0, -inverse, where((x < 0) & (t == 0), math.nan, value))
