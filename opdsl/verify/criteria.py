"""The two ways to tell whether an element that differs from its golden is right all the same."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from opdsl.numerics.dtypes import F32, F64, Array, DType
from opdsl.numerics.rounding import Rounding
from opdsl.numerics.summation import epsilon
from opdsl.verify.bounds.derivation import Derivation
from opdsl.verify.bounds.intervals import numbers_of, typical_size, ulps_between
from opdsl.verify.files.cases import Tolerance
from opdsl.verify.files.integrity import other_golden
from opdsl.verify.files.windows import Files
from opdsl.verify.ruling import Rule, Ruling
from opdsl.verify.spread import Spread, are_same
from opdsl.verify.ties import valid_choices


class Criterion(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def sure_ulps(self) -> int:
        """An error in the stored floats that is right without a ruling."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """About the rulings so far."""

    def rule(self, positions: Array, golden: Array, actual: Array, dtype: DType) -> Ruling:
        """On some elements whose bits differ, given their logical positions."""


@dataclass(frozen=True)
class Within:
    tolerance: Tolerance
    origin: str
    sure_ulps: int = 0
    warnings: tuple[str, ...] = ()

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

    def __post_init__(self) -> None:
        self._spread = Spread(self.derivation, self.files, self._size)

    @property
    def sure_ulps(self) -> int:
        return self.derivation.sure_ulps

    @property
    def warnings(self) -> tuple[str, ...]:
        if not (count := self._spread.excused):
            return ()
        return (
            f"the spec's own rounding leaves no digit of {count:,} element{'s' * (count > 1)}, "
            "so that a pass there shows little; choose inputs that cancel less",
        )

    def rule(self, positions: Array, golden: Array, actual: Array, dtype: DType) -> Ruling:
        g, a = numbers_of(golden, dtype), numbers_of(actual, dtype)
        are_nans = np.isnan(g) & np.isnan(a) & (not self.derivation.only_moves)
        if self.derivation.is_exact or are_nans.all():
            return Ruling(are_nans, g, g, Rule.EXACT)

        low, high, is_computed = self.derivation.propagation.ends_at(positions)
        if ((g < low) | (g > high) | (np.isnan(g) != np.isnan(low))).any():
            raise other_golden(self.derivation.case)

        at = np.flatnonzero(is_computed & ((a < low) | (a > high)))
        if at.size and (regrouped := self.derivation.regrouped):
            low[at], high[at], _ = regrouped.ends_at(positions[at])

        is_misrounded, bound = self._misrounded[positions], (low, high)
        low, high = (np.where(is_misrounded, g, end) for end in bound)
        is_inside = is_computed & (low <= a) & (a <= high) & ((low < high) | dtype.is_float)
        is_credible = self._is_credible(g, a, low, high)
        at = np.flatnonzero(is_inside & np.isfinite(high - low))
        if at.size and self.derivation.by_rounding:
            low[at], high[at] = self._nearest_rounding(positions[at], a[at])
            is_inside[at] = ~((a[at] < low[at]) | (a[at] > high[at]))
        is_right = are_nans | self._valid_choices[positions] | (is_inside & is_credible)
        otherwise = Rule.TIES if self.derivation.ranks else Rule.EXACT
        rule = np.select([is_misrounded, is_computed], [Rule.ROUNDING, Rule.BOUNDS], otherwise)
        ruling = Ruling(is_right, low, high, rule)
        if is_right.all():
            return ruling
        if picks := self.derivation.ranks and self.derivation.propagation.whole.picks:
            # Choices from several evaluations could name one key twice, so one must give them all.
            is_open = any(each.keys.interval for each in picks) and self._spread.gives_the_result
            return replace(ruling, is_right=is_right | is_open)

        at = np.flatnonzero(~is_right & is_computed & ~is_misrounded)
        is_too_wide = np.where(np.isfinite(a), is_inside, ~(high - low <= self._cap(g)))
        if at.size and (unguarded := self.derivation.unguarded):
            least, most, _ = unguarded.ends_at(positions[at])
            is_outside = (a[at] < bound[0][at]) | (a[at] > bound[1][at])
            is_too_wide[at] |= is_outside & (least <= a[at]) & (a[at] <= most)
        columns = (each[at] for each in (positions, g, a, *bound, is_too_wide))
        return ruling.amended(at, self._appealed(ruling.at(at), *columns)) if at.size else ruling

    def _appealed(
        self,
        ruling: Ruling,
        positions: Array,
        g: Array,
        a: Array,
        low: Array,
        high: Array,
        is_too_wide: Array,
    ) -> Ruling:
        """The exact value is always right. Where a bound says nothing, the spread decides."""
        exact = self._spread.exact_values(positions)
        ruling = replace(ruling, is_right=np.asarray(are_same(exact, a).any(0)))
        # So it is with a golden that has overflowed or underflowed on its way.
        is_astray = ~(are_same(exact, g) | ((low <= exact) & (exact <= high))).all(0)
        at = np.flatnonzero(~ruling.is_right & (is_too_wide | is_astray))
        self._spread.note_failures(int(np.count_nonzero(~ruling.is_right)) - at.size, at.size)
        return ruling.amended(at, self._spread.rule(positions[at], g[at])) if at.size else ruling

    def _nearest_rounding(self, positions: Array, a: Array) -> tuple[Array, Array]:
        """The bounds of the rounding that leaves the fewest of these elements outside."""
        tried = []
        for propagation in self.derivation.by_rounding:
            low, high, _ = propagation.ends_at(positions)
            tried.append((np.count_nonzero((a < low) | (a > high)), low, high))
            if not tried[-1][0]:
                break
        return min(tried, key=lambda each: each[0])[1:]

    def _size(self, g: Array) -> Array:
        """What an error is compared with. Near 0, that is the size of the other elements."""
        return np.asarray(np.maximum(np.abs(g), self._typical))

    def _cap(self, g: Array) -> Array:
        size = np.nan_to_num(self._size(g), posinf=0)
        return np.asarray(self.derivation.precision.ceiling * size)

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
        cast = derivation.substituting(node)

        def agrees(mode: Rounding) -> Array:
            return np.asarray(cast.output(replace(written, round=mode)) == actual)

        telling = differs & ~agrees(Rounding.ROUND)
        if np.count_nonzero(telling) < fewest or len(np.unique(golden[telling])) < 8:
            return nowhere
        directed = (Rounding.TRUNC, Rounding.FLOOR, Rounding.CEIL, Rounding.ODD)
        return telling.ravel() if any(agrees(mode).mean() > 0.97 for mode in directed) else nowhere
