"""The wrong elements of one result, as the diagnosis looks at them."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from opdsl.numerics.dtypes import Array, DType
from opdsl.numerics.summation import epsilon
from opdsl.verify.bounds.derivation import Derivation
from opdsl.verify.bounds.intervals import least_normal, numbers_of, ulps_between
from opdsl.verify.comparison import Findings
from opdsl.verify.files.windows import Files

# The share of the wrong elements that a cause must account for.
MOST = 0.95


@dataclass(frozen=True)
class Evidence:
    """Its arrays hold the sample of the tensor's own wrong elements."""

    files: Files
    findings: Findings
    derivation: Derivation | None

    @property
    def dtype(self) -> DType:
        return self.files.dtype

    @functools.cached_property
    def sample(self) -> Array:
        sample = self.findings.sample
        return np.asarray(sample[sample["position"] >= 0])

    @property
    def positions(self) -> Array:
        return self.sample["position"]

    @functools.cached_property
    def golden(self) -> Array:
        return numbers_of(self.sample["golden"], self.dtype)

    @functools.cached_property
    def actual(self) -> Array:
        return numbers_of(self.sample["actual"], self.dtype)

    @functools.cached_property
    def ulps(self) -> Array:
        return ulps_between(self.sample["golden"].copy(), self.sample["actual"].copy(), self.dtype)

    @functools.cached_property
    def wrong_count(self) -> int:
        return int(np.count_nonzero(self.findings.is_wrong))

    @property
    def wrong_share(self) -> float:
        return self.wrong_count / self.files.layout.size

    @functools.cached_property
    def matrix(self) -> Array:
        """Which elements are wrong, as rows of the last axis that is longer than 1."""
        return self.findings.is_wrong.reshape(-1, self.files.layout.columns)

    def is_explained_by(self, predicted: Array) -> bool:
        """Whether the wrong elements are far nearer to what a fault predicts than to the golden."""
        error = np.nan_to_num(np.abs(self.actual - self.golden), nan=0, posinf=0)
        slack = np.maximum(error / 64, 2 * grain_of(self.actual, self.dtype))
        return mostly(are_close(self.actual, predicted, np.minimum(slack, 0.6 * error)))


def grain_of(numbers: Array, dtype: DType) -> Array:
    """About the error that honest arithmetic leaves in such numbers."""
    if not dtype.is_float:
        return np.ones_like(numbers)
    size = np.maximum(np.nan_to_num(np.abs(numbers), posinf=0), least_normal(dtype))
    return np.asarray(max(epsilon(dtype), 2**-18) * size)


def are_close(these: Array, those: Array, slack: Array) -> Array:
    are_nans = np.isnan(these) & np.isnan(those)
    return np.asarray((np.abs(these - those) <= slack) | (these == those) | are_nans)


def mostly(holds: Array) -> bool:
    return bool(holds.size and np.mean(holds) >= MOST)
