"""How far float arithmetic can be off, in whatever order a kernel adds the terms of a sum.

Each addition rounds the partial sum, by a standard deviation of 0.21 epsilon of it on average.
Those errors are as good as independent, so n of them grow with the root of n.
"""

from __future__ import annotations

import math

import numpy as np

from opdsl.numerics.dtypes import Array, DType

# In epsilons: seven standard deviations, which no element in billions passes by chance.
SPREAD = 1.5


def epsilon(dtype: DType) -> float:
    """One unit in the last place of 1, which is the most that an ulp is of any normal value."""
    return 2.0**-dtype.mantissa_bits


def ceiling(coarsest: float) -> float:
    """The largest share of a value that a bound can excuse, by its coarsest step's epsilon."""
    return min(max(2**-8, 16 * coarsest), 1 / 8)


def rounding_error(unit: float, count: int | Array, peak: Array, squares: Array) -> Array:
    """For partial sums up to `peak` in the written order. In others they wander by `squares`."""
    return np.asarray(SPREAD * unit * np.sqrt(count * (peak**2 + squares)))


def scaling_error(unit: float, count: int, mass: Array | float) -> Array | float:
    """Of a sum that is exact until its terms are scaled: the worst of adding them pairwise."""
    return (1 + math.log2(count) / 2) * unit * mass


def lowest_bits(numbers: Array) -> Array:
    """The largest power of two that divides each f64; infinite for 0."""
    fraction, exponent = np.frexp(np.where(np.isfinite(numbers), numbers, 0))
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return np.where(digits == 0, np.inf, np.ldexp((digits & -digits).astype(float), exponent - 53))


def cannot_round(unit: float, total: Array, mass: Array, lowest_bit: Array) -> Array:
    """Whether every partial sum fits the digits. `mass` is the sum of the terms' magnitudes."""
    largest = (mass + np.abs(total)) / 2  # all the terms of one sign
    return np.asarray(np.isfinite(largest) & (largest * unit <= 2 * lowest_bit))
