"""The arithmetic of an imagined chip, in f32, with switches for its habits and its faults."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from case_files import TYPES
from scipy import special

F = np.float32
STEP = 16  # of K


@functools.cache
def _values(dtype: str) -> np.ndarray:
    """A narrow float's magnitudes by their codes, and then the one that overflows."""
    info = ml_dtypes.finfo(TYPES[dtype])
    codes = np.arange(2 ** (info.bits - 1)).astype(f"u{TYPES[dtype].itemsize}")
    values = codes.view(TYPES[dtype]).astype(np.float64)
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def _goes_up(mode: str, x: np.ndarray, fraction: np.ndarray, is_odd: np.ndarray) -> np.ndarray:
    return {
        "rint": (fraction > 0.5) | ((fraction == 0.5) & is_odd),
        "round": fraction >= 0.5,
        "floor": (fraction > 0) & (x < 0),
        "ceil": (fraction > 0) & (x > 0),
        "trunc": np.zeros(x.shape, bool),
        "odd": (fraction > 0) & ~is_odd,
    }[mode]


def rounded(x: np.ndarray, dtype: str, mode: str, saturate: bool) -> np.ndarray:
    x = np.asarray(x).astype(np.float64)
    if dtype == "f32":
        return x.astype(F)
    if dtype[0] in "iu":
        info = ml_dtypes.iinfo(TYPES[dtype])
        below = np.floor(np.abs(x))
        whole = np.copysign(below + _goes_up(mode, x, np.abs(x) - below, below % 2 == 1), x)
        wrapped = (whole - info.min) % 2**info.bits + info.min
        kept = np.where(saturate | np.isinf(x), np.clip(whole, info.min, info.max), wrapped)
        return np.nan_to_num(kept).astype(np.int64).astype(TYPES[dtype])
    values = _values(dtype)
    if saturate or dtype == "f4e2m1":
        x = np.clip(np.nan_to_num(x), -values[-2], values[-2])
    code = np.searchsorted(values[1:-1], np.abs(x), "right")
    fraction = (np.abs(x) - values[code]) / np.diff(values)[code]
    size = np.append(values[:-1], np.inf)[code + _goes_up(mode, x, fraction, code % 2 == 1)]
    return np.where(np.isfinite(x), np.copysign(size, x), x).astype(TYPES[dtype])


@dataclass(frozen=True)
class Machine:
    # Habits, any of which a correct kernel may have.
    order: str = "pairwise"  # or "sequential", "reversed" or "lanes"
    last_rounding: str = "rint"
    ulps: int = 0  # of noise in each function
    reciprocal: bool = False
    fused: bool = False  # skips roundings, starts a sum from its bias, and divides attention last
    # Faults.
    accumulator: str = "f32"
    drops: str | None = None  # a matmul's "step", a sum's last "term", or the "bias"
    wraps: bool = False
    cast_mode: str | None = None
    exp_error: float = 0

    def narrow(self, x: np.ndarray, dtype: str, saturate: bool = False) -> np.ndarray:
        return rounded(x, dtype, self.last_rounding, saturate and not self.wraps)

    def function(self, name: str, x: np.ndarray) -> np.ndarray:
        exact = getattr(special if name == "erf" else np, name)(x.astype(np.float64))
        noise = np.random.default_rng(x.size).uniform(-1, 1, x.shape)
        return (exact * (1 + noise * self.ulps * 2.0**-24)).astype(F)

    def exp(self, x: np.ndarray) -> np.ndarray:
        return self.function("exp", x) * (1 + F(self.exp_error) * np.sin(np.clip(x, -99, 99) * 9))

    def divide(self, a: np.ndarray, b: np.ndarray | float) -> np.ndarray:
        return a * (F(1) / F(b)) if self.reciprocal else a / F(b)

    def sum(self, x: np.ndarray) -> np.ndarray:
        """Over the last axis, which stays."""
        x = x[..., :-1] if self.drops == "term" else x
        if self.accumulator != "f32":
            return self.running_sum(x)[..., -1:]
        if self.order == "lanes":
            x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 64)])
            x = np.cumsum(x.reshape(*x.shape[:-1], -1, 64), -2)[..., -1, :]
        if self.order in ("pairwise", "lanes"):
            return np.ascontiguousarray(x).sum(-1, keepdims=True)
        return np.cumsum(x[..., ::-1] if self.order == "reversed" else x, -1)[..., -1:]

    def running_sum(self, x: np.ndarray) -> np.ndarray:
        if self.order == "sequential" or self.accumulator != "f32":
            return np.cumsum(x.astype(TYPES[self.accumulator]), -1).astype(F)
        x = x.copy()
        for reach in 2 ** np.arange((x.shape[-1] - 1).bit_length()):
            x[..., reach:] = x[..., reach:] + x[..., :-reach]
        return x

    def matmul(self, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        bias = a.dtype.type(0) if bias is None or self.drops == "bias" else bias.astype(a.dtype)
        is_narrow = self.accumulator != "f32" and a.dtype == F
        step = 1 if self.order == "sequential" or is_narrow else STEP
        starts = list(range(0, a.shape[-1], step))
        if self.drops == "step" and len(starts) > 1:
            del starts[len(starts) // 2]
        total = bias * self.fused
        for k in starts[::-1] if self.order == "reversed" else starts:
            total = total + a[..., k : k + step] @ b[..., k : k + step, :]
            total = total.astype(TYPES[self.accumulator]).astype(F) if is_narrow else total
        return total + bias * (not self.fused)
