"""A quicker way to the f32 `log10`. Without AVX-512, NumPy's takes twice as long as its `log`."""

from __future__ import annotations

import math

import numpy as np

from opdsl.numerics.dtypes import Array

_DROPPED_BITS = 29  # of an f64's significand, when it is rounded to f32
_DOUBT = 16  # ulps of f64: well above what the two ways can differ by
_RUN = 1 << 16


def rounded_log10(x: Array) -> Array:
    """The f64 `log10` of f32 values, rounded to f32."""
    values, result = x.reshape(-1), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _RUN):
        run = slice(start, start + _RUN)
        wide = np.log(values[run], dtype=np.float64)
        wide *= 1 / math.log(10)
        result[run] = wide
        if _is_any_near_a_tie(wide.view(np.int64)):
            result[run] = np.log10(values[run], dtype=np.float64)
    return result.reshape(x.shape)


def _is_any_near_a_tie(bits: Array) -> bool:
    """Overwrites `bits`. No logarithm is so small that f32 would drop more of it."""
    bits += (1 << _DROPPED_BITS - 1) + _DOUBT
    bits &= (1 << _DROPPED_BITS) - 1
    return bool(bits.min() <= 2 * _DOUBT)
