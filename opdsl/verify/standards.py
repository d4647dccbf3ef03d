"""Other tools' pass rules, with their blind spots, for those who must report against them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from opdsl.numerics.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, Array, DType
from opdsl.verify.bounds.intervals import numbers_of

Windows: TypeAlias = Iterable[tuple[Array, Array]]  # of the golden and the result
Outcome: TypeAlias = tuple[bool, dict[str, float]]

# Powers of two: the threshold, a small value, the error allowed in one, and a cancelled value.
_BENCH_EXPONENTS = {
    F16: (-10, -11, -16, -5),
    BF16: (-7, -8, -16, -3),
    F32: (-13, -14, -30, -8),
    F8E4M3: (-3, -4, -6, -1),
    F8E5M2: (-2, -3, -5, 0),
}


def _count(windows: Windows, flags: Callable[[Array, Array], dict[str, Array]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for golden, actual in windows:
        counts["all"] += golden.size
        counts.update({name: int(np.sum(is_so)) for name, is_so in flags(golden, actual).items()})
    return counts


def _cann_bench(windows: Windows, dtype: DType) -> Outcome:
    """As it judges with no CPU result to compare error counts with."""
    if not dtype.is_float:
        unequal = _count(windows, lambda g, a: {"unequal": g != a})["unequal"]
        return not unequal, {"unequal": unequal}
    exponents = _BENCH_EXPONENTS.get(dtype, _BENCH_EXPONENTS[F32])
    threshold, small, small_error, cancelled = (2.0**exponent for exponent in exponents)
    sums, maxima = [], []

    def flags(golden: Array, actual: Array) -> dict[str, Array]:
        g, a = numbers_of(golden, dtype), numbers_of(actual, dtype)
        are_infinite = np.isinf(g) & np.isinf(a)
        clashes = (np.isnan(g) != np.isnan(a)) | (are_infinite & (g != a))
        counts = ~(np.isnan(g) | np.isnan(a) | are_infinite)
        g, a = (np.clip(each[counts], -dtype.max, dtype.max) for each in (g, a))
        error = np.abs(a - g)
        relative = error / (np.abs(g) + 1e-7)
        sums.append(relative.sum())
        maxima.append(relative.max(initial=0))
        is_small, is_off = np.abs(g) < small, relative > 10 * threshold
        is_cancelled = ~is_small & (np.maximum(np.abs(g), np.abs(a)) < cancelled)
        return dict(
            clashes=clashes,
            counted=counts,
            small=is_small & (error > small_error),
            cancelled=is_cancelled & is_off,
            normal=~is_small & ~is_cancelled & is_off,
        )

    counts = _count(windows, flags)
    mere, mare = float(sum(sums) / max(counts["counted"], 1)), float(max(maxima))
    by_regions = max(counts["small"], counts["cancelled"]) <= 2 and not counts["normal"]
    passed = not counts["clashes"] and ((mere < threshold and mare < 10 * threshold) or by_regions)
    figures = {"MERE": mere, "MARE": mare, "threshold": threshold}
    return passed, figures | {"misplaced NaN or Inf": counts["clashes"]}


def _examples(windows: Windows, dtype: DType, rtol: float, atol: float, share: float) -> Outcome:
    def flags(golden: Array, actual: Array) -> dict[str, Array]:
        g, a = numbers_of(golden, dtype), numbers_of(actual, dtype)
        return {"bad": ~np.isclose(a, g, rtol, atol, equal_nan=True)}

    counts = _count(windows, flags)
    found = counts["bad"] / counts["all"]
    return found <= share, {"error ratio": found, "limit": share}


def _pto(windows: Windows, dtype: DType, eps: float = 1e-3, most_zeros: int = 1000) -> Outcome:
    def flags(golden: Array, actual: Array) -> dict[str, Array]:
        g, a = (dtype.decode(each).astype(np.float32) for each in (golden, actual))
        error = np.abs(a - g)
        is_bad = ((error > eps) & (error / np.abs(g) > eps)) | (np.isnan(g) != np.isnan(a))
        return {"bad": is_bad, "zeros": (np.abs(a) <= 1e-6) & (np.abs(g) > 1e-6)}

    counts = _count(windows, flags)
    limit = int(counts["all"] * eps)
    passed = counts["bad"] <= limit and counts["zeros"] <= most_zeros
    return passed, {"errors": counts["bad"], "limit": limit, "unexpected zeros": counts["zeros"]}


def _msopst(windows: Windows, dtype: DType, limit: float = 0.01, share: float = 0.05) -> Outcome:
    def flags(golden: Array, actual: Array) -> dict[str, Array]:
        g, a = (dtype.decode(each).astype(np.float32) for each in (golden, actual))
        apart = np.abs(a - g)
        size = np.maximum(np.maximum(np.abs(a), np.abs(g)), 2**-14 / limit) + 1e-9
        error = np.where(apart < limit, apart, apart / size)
        return {"bad": error > limit, "gross": error >= 0.1}

    counts = _count(windows, flags)
    found = counts["bad"] / counts["all"]
    figures = {"error ratio": found, "limit": share, "errors of 10% or more": counts["gross"]}
    return found <= share and not counts["gross"], figures


STANDARDS: dict[str, Callable[[Windows, DType], Outcome]] = {
    "cann-bench": _cann_bench,
    "examples": functools.partial(_examples, rtol=1e-3, atol=1e-3, share=1e-3),
    "examples-strict": functools.partial(_examples, rtol=1e-6, atol=1e-9, share=1e-4),
    "pto": _pto,
    "msopst": _msopst,
}
