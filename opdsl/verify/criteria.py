"""The two ways to tell whether an element that differs from its golden is right all the same."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from opdsl.numerics.dtypes import F32, F64, Array, DType
from opdsl.numerics.rounding import Rounding
from opdsl.records import record
from opdsl.verify.bounds import epsilon, numbers_of, typical_size, ulps_between
from opdsl.verify.cases import Tolerance
from opdsl.verify.derivation import Derivation
from opdsl.verify.files import Files
from opdsl.verify.integrity import other_golden
from opdsl.verify.ties import valid_choices


class Rule(enum.IntEnum):
    """What can reject a value. docs/verify.md describes each."""

    EXACT = enum.auto()
    TOLERANCE = enum.auto()
    BOUNDS = enum.auto()
    CAP = enum.auto()
    ROUNDING = enum.auto()
    TIES = enum.auto()


@record
class Ruling:
    """Where an element is wrong, the rule that rejects it, and the range that this allows."""

    is_right: Array
    low: Array
    high: Array
    rule: Array | Rule


class Criterion(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def sure_ulps(self) -> int:
        """An error in the stored floats that is right without a ruling."""

    def rule(self, positions: Array, golden: Array, actual: Array, dtype: DType) -> Ruling:
        """On some elements whose bits differ, given their logical positions."""


@record
class Within:
    tolerance: Tolerance
    origin: str
    sure_ulps: int = 0

    @property
    def description(self) -> str:
        return f"{self.tolerance} ({self.origin})"

    def rule(self, positions: Array, golden: Array, actual: Array, dtype: DType) -> Ruling:
        g, a = numbers_of(golden, dtype), numbers_of(actual, dtype)
        allowed = np.where(np.isfinite(g), self.tolerance.atol + self.tolerance.rtol * np.abs(g), 0)
        # f64 cannot tell large integers apart.
        error = np.abs(a - g) if dtype.is_float else ulps_between(golden, actual, dtype)
        is_near = (error <= allowed) & np.isfinite(a)  # `allowed` can overflow
        is_right = is_near | (np.isnan(a) & np.isnan(g))
        return Ruling(is_right, g - allowed, g + allowed, Rule.TOLERANCE)


def assumed_tolerance(sample: Array, dtype: DType) -> Tolerance:
    """For a file of which nothing is known: what long sums in f32 and one narrowing can do."""
    if not dtype.is_float or dtype.bits < 16:
        return Tolerance(0, 0)
    sizes = np.abs(numbers_of(sample, dtype))
    # Each counts once, or a mask's -1e38 in most places would excuse anything in the others.
    sizes = np.unique(sizes[np.isfinite(sizes) & (sizes > 0)])
    summing = 128 * epsilon(F64 if dtype is F64 else F32)
    typical = float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0
    return Tolerance(rtol=max(epsilon(dtype), summing), atol=2 * summing * typical)


@dataclass
class Derived:
    derivation: Derivation
    files: Files
    description = "the bounds that follow from the spec"

    @property
    def sure_ulps(self) -> int:
        return self.derivation.sure_ulps

    def rule(self, positions: Array, golden: Array, actual: Array, dtype: DType) -> Ruling:
        g, a = numbers_of(golden, dtype), numbers_of(actual, dtype)
        are_nans = np.isnan(g) & np.isnan(a) & (not self.derivation.only_moves)
        if self.derivation.is_exact or are_nans.all():
            return Ruling(are_nans, g, g, Rule.EXACT)

        low, high, is_computed = np.empty_like(g), np.empty_like(g), np.empty(len(g), bool)
        for group, bound in self.derivation.propagation.bounds_at(positions):
            low[group], high[group] = bound.ends[0], bound.ends[-1]
            is_computed[group] = bool(bound.interval)
        if ((g < low) | (g > high) | (np.isnan(g) != np.isnan(low))).any():
            raise other_golden(self.derivation.case)

        is_right = are_nans | self._valid_choices[positions]
        is_misrounded = self._misrounded[positions]
        low, high = (np.where(is_misrounded, g, end) for end in (low, high))
        is_inside = is_computed & (low <= a) & (a <= high) & ((low < high) | dtype.is_float)
        is_credible, is_bounded = self._is_credible(g, a, low, high), np.isfinite(high - low)
        at = np.flatnonzero(is_inside & is_bounded)
        if at.size and self.derivation.readings:
            low[at], high[at] = self._nearest_reading(positions[at], a[at])
            is_inside[at] = ~((a[at] < low[at]) | (a[at] > high[at]))
        is_right |= is_inside & is_credible
        if is_right.all():
            return Ruling(is_right, low, high, Rule.BOUNDS)

        is_capped = is_inside & ~is_credible
        reach = np.where(is_bounded, self._cap(g), 0)
        low, high = (np.where(is_capped, np.clip(x, g - reach, g + reach), x) for x in (low, high))
        rule = np.select(
            [is_misrounded, is_capped & np.isfinite(a) & np.isfinite(g), is_computed],
            [Rule.ROUNDING, Rule.CAP, Rule.BOUNDS],
            Rule.TIES if self.derivation.ranks else Rule.EXACT,
        )
        return Ruling(is_right, low, high, rule)

    def _nearest_reading(self, positions: Array, a: Array) -> tuple[Array, Array]:
        """The bounds of the reading that leaves the fewest of these elements outside."""
        tried = []
        for reading in self.derivation.readings:
            low, high = np.empty_like(a), np.empty_like(a)
            for group, bound in reading.bounds_at(positions):
                low[group], high[group] = bound.ends[0], bound.ends[-1]
            tried.append((np.count_nonzero((a < low) | (a > high)), low, high))
            if not tried[-1][0]:
                break
        return min(tried, key=lambda each: each[0])[1:]

    def _cap(self, g: Array) -> Array:
        return np.asarray(self.derivation.precision.ceiling * np.maximum(np.abs(g), self._typical))

    def _is_credible(self, g: Array, a: Array, low: Array, high: Array) -> Array:
        """Cancellation or a pole can make a bound so wide that it would hide a fault."""
        ceiling, width = self.derivation.precision.ceiling, high - low
        is_near = np.abs(a - g) <= self._cap(g)
        # A rounding or a comparison that may go either way leaves its two outcomes at the ends.
        is_an_end = np.minimum(a - low, high - a) <= ceiling / 4 * width
        is_largest = np.minimum(np.abs(a), np.abs(g)) == self.files.layout.dtype.max
        at_overflow = is_largest & (low * high > 0)
        return np.asarray((np.isfinite(width) & (is_near | is_an_end)) | at_overflow)

    @functools.cached_property
    def _typical(self) -> float:
        return typical_size(self.files.sample, self.files.dtype)

    @functools.cached_property
    def _valid_choices(self) -> Array:
        if not self.derivation.ranks:
            return np.broadcast_to(False, self.files.layout.size)
        return valid_choices(self.derivation.propagation.whole, self.files.logical_actual)

    @functools.cached_property
    def _misrounded(self) -> Array:
        """Where a result differs that is, almost bit for bit, the spec with a directed rounding.

        After an earlier rounding to 16 bits, each element's bound alone would let that through.
        """
        derivation, nowhere = self.derivation, np.broadcast_to(False, self.files.layout.size)
        if not (derivation.narrows_twice and derivation.last_narrowing):
            return nowhere
        golden, actual = self.files.logical_golden, self.files.logical_actual
        differs, fewest = actual != golden, max(golden.size // 8, 32)
        if np.count_nonzero(differs) < fewest:
            return nowhere
        node, written = derivation.last_narrowing
        operands = derivation.operands_of(node)

        def agrees(mode: Rounding) -> Array:
            faulty = replace(written, round=mode)
            return np.asarray(derivation.output_if(node, faulty, operands) == actual)

        telling = differs & ~agrees(Rounding.ROUND)
        if np.count_nonzero(telling) < fewest or len(np.unique(golden[telling])) < 8:
            return nowhere
        directed = (Rounding.TRUNC, Rounding.FLOOR, Rounding.CEIL, Rounding.ODD)
        return telling.ravel() if any(agrees(mode).mean() > 0.97 for mode in directed) else nowhere
