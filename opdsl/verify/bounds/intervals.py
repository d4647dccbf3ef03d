"""What a correct kernel may hold in place of a tensor: an interval for each element."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from opdsl.ir.blocks import Block
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.primitives.bodies import Turn
from opdsl.ir.sizes import product
from opdsl.numerics.casts import convert
from opdsl.numerics.dtypes import BF16, F64, Array, DType
from opdsl.numerics.rounding import Rounding
from opdsl.numerics.summation import epsilon
from opdsl.verify.bounds.scans import Scans

_FIRST_TURN = Turn(0)


def numbers_of(held: Array, dtype: DType) -> Array:
    return np.asarray(dtype.decode(held), np.float64)


def least_normal(dtype: DType) -> float:
    return 2.0 ** (1 - dtype.max_exponent)


def typical_size(held: Array, dtype: DType) -> float:
    """The mean magnitude, with outliers such as a mask's -1e38 cut back."""
    sample = np.abs(numbers_of(held.flat[:: held.size // 4096 | 1], dtype))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.minimum(sample, np.quantile(sample, 0.9)).mean()) if sample.size else 0


@dataclass(frozen=True, eq=False)
class Picks:
    """Marks the elements that name, or were fetched by, a place among some sorted keys."""

    keys: Bound
    axis: int
    slots: Array  # for each element, the row-major position of its key, counted from 1; else 0
    labels: Array | None = None  # what stands for each key, if not its index along the axis


@dataclass(frozen=True, eq=False)
class Bound:
    dtype: DType
    held: Array  # the golden value
    # In f64. None where no float arithmetic went into the value, so that only it will do.
    interval: tuple[Array, Array] | None = None
    # How much of the error, relative to the value, is rounding that differs by element.
    grain: float = 0
    common: float = 0  # and how much is one factor that neighbouring elements share
    terms: int = 0  # the length of the sum that this is, if it is one
    # Where that sum cannot round, the sum of its terms' magnitudes; elsewhere 0.
    mass: Array | None = None
    picks: tuple[Picks, ...] = ()

    @staticmethod
    def combining(parts: Sequence[Bound], join: Callable[[list[Array]], Array]) -> Bound:
        """The parts of one tensor, which `join` puts together. They have no picks."""
        ends = [join([part.ends[end] for part in parts]) for end in (0, -1)]
        masses = [np.zeros(x.held.shape) if x.mass is None else x.mass for x in parts]
        return replace(
            parts[0],
            held=join([part.held for part in parts]),
            interval=(ends[0], ends[1]) if any(part.interval for part in parts) else None,
            mass=join(masses) if any(part.mass is not None for part in parts) else None,
        )

    @property
    def numbers(self) -> Array:
        return numbers_of(self.held, self.dtype)

    @property
    def ends(self) -> tuple[Array, ...]:
        """The low and the high end, or the one value."""
        return self.interval or (self.numbers,)

    @property
    def radius(self) -> Array:
        numbers, ends = self.numbers, self.ends
        reach = np.maximum(ends[-1] - numbers, numbers - ends[0])
        return np.where(np.isfinite(numbers), reach, 0)

    @property
    def held_ends(self) -> Sequence[Array]:
        """The lowest and highest values of the dtype in the interval, as arrays of it."""
        if not self.interval:
            return [self.held]
        inward = zip(self.interval, (Rounding.CEIL, Rounding.FLOOR), strict=True)
        is_open = self.interval[0] < self.interval[1]
        return [
            np.where(is_open, convert(end, F64, self.dtype, mode, saturate=True), self.held)
            for end, mode in inward
        ]

    def at(self, index: Block | tuple[Array, ...]) -> Bound:
        ends = [np.asarray(end[index]) for end in self.interval or ()]
        return replace(
            self,
            held=np.asarray(self.held[index]),
            interval=(ends[0], ends[1]) if ends else None,
            mass=None if self.mass is None else np.asarray(self.mass[index]),
            picks=tuple(replace(each, slots=np.asarray(each.slots[index])) for each in self.picks),
        )

    def spanning(self, candidates: Iterable[Array]) -> Bound:
        """This value, in the least interval that also holds every candidate that is not NaN."""
        low = high = numbers = self.numbers
        for candidate in candidates:
            low, high = np.fmin(low, candidate), np.fmax(high, candidate)
        if (nans := np.isnan(numbers)).any():
            low, high = np.where(nans, np.nan, low), np.where(nans, np.nan, high)
        return replace(self, interval=(np.asarray(low), np.asarray(high)))

    def rounded(self, *ends: Array) -> Bound:
        """This value, if it is worked out to within `ends` and rounded to nearest.

        A kernel may keep a 16-bit float in f32 for longer than the spec does. The interval
        therefore spans the ends before rounding too, which adds no value of the dtype to it.
        """
        dtype, grain = self.dtype, self.grain
        candidates = list(ends) if dtype.bits >= 16 else []
        if dtype.is_float and dtype.bits < 32:
            candidates += rounded_ends(ends, dtype, Rounding.RINT, saturate=False)
            grain += epsilon(dtype) if dtype.bits == 16 else 0
        return replace(self, grain=grain).spanning(candidates)

    def credible(self, ceiling: float) -> Bound:
        """With no error above a share of the values' size, so that it cannot settle a decision."""
        if not (self.interval and self.dtype.is_float):
            return self
        numbers = self.numbers
        limit = ceiling * np.maximum(np.abs(numbers), typical_size(self.held, self.dtype))
        limit = np.where(np.isfinite(self.radius) & np.isfinite(numbers), limit, 0)
        return self.spanning(np.clip(end, numbers - limit, numbers + limit) for end in self.ends)


# The operands of a long sum, for one run of its terms after another.
Parts: TypeAlias = Iterable[Sequence[Bound]]


@dataclass(frozen=True)
class Precision:
    """What the kernel for one output is taken to work in."""

    epsilon: float
    ceiling: float  # the largest error that a bound can excuse, as a share of the values' size


@dataclass(frozen=True)
class Site:
    """A block of a node, as its error rule sees it."""

    node: Node
    block: Block
    operands: Sequence[Bound]
    bindings: Bindings
    precision: Precision
    turn: Turn = _FIRST_TURN  # of the loops around it
    scans: Scans | None = None  # of a running sum that comes in parts

    @functools.cached_property
    def exact(self) -> Bound:
        """Its golden value, with no interval yet."""
        return Bound(self.node.dtype, self.evaluate(*(operand.held for operand in self.operands)))

    @property
    def inherits_error(self) -> bool:
        return any(operand.interval for operand in self.operands)

    def evaluate(self, *operands: Array) -> Array:
        evaluate = self.node.primitive.evaluate_block
        return np.asarray(evaluate(self.node, operands, self.block, self.bindings))

    def common_error(self, factors: Sequence[Bound]) -> float:
        """The relative error that factors, one for each operand, give to many elements alike."""
        common, size = 0.0, product(self.node.shape)
        for factor, operand in zip(factors, self.node.operands, strict=True):
            if factor.interval and product(operand.shape) != size:
                relative = np.asarray(factor.radius / np.abs(factor.numbers))
                common += float(relative.max(where=relative <= epsilon(BF16), initial=0))
            else:
                common += factor.common
        return common


def rounded_ends(
    ends: Sequence[Array], dtype: DType, mode: Rounding, saturate: bool
) -> list[Array]:
    if mode in (Rounding.RINT, Rounding.ROUND):
        ends = past_ties(ends)
    return [numbers_of(convert(np.asarray(end), F64, dtype, mode, saturate), dtype) for end in ends]


def past_ties(ends: Sequence[Array]) -> list[Array]:
    """Each end moved out by the least amount, so that a tie there rounds both ways."""
    outward = ((ends[0], -np.inf), (ends[-1], np.inf))
    return [np.where(np.isfinite(end), np.nextafter(end, toward), end) for end, toward in outward]


def ulps_between(golden: Array, actual: Array, dtype: DType) -> Array:
    """How many values of the dtype apart two arrays are; infinite where one is not finite."""
    these, those = _ordinals(golden, dtype), _ordinals(actual, dtype)
    apart = np.maximum(these, those).astype(np.uint64) - np.minimum(these, those).astype(np.uint64)
    if not dtype.is_float:
        return np.asarray(apart, np.float64)
    g, a = dtype.decode(golden), dtype.decode(actual)
    are_alike = (g == a) | (np.isnan(g) & np.isnan(a))
    return np.where(np.isfinite(g) & np.isfinite(a), apart, np.where(are_alike, 0, np.inf))


def _ordinals(held: Array, dtype: DType) -> Array:
    if not dtype.is_float:
        return held
    numbers = dtype.decode(held)
    if dtype.table:
        rungs = np.searchsorted(dtype.table.ladder, np.abs(numbers))
    else:
        rungs = held.view(f"<i{held.itemsize}").astype(np.int64) & (2 ** (dtype.bits - 1) - 1)
    return np.where(np.signbit(numbers), -rungs, rungs)
