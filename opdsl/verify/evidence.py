"""The wrong elements of one result, as the diagnosis looks at them."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from opdsl.numerics.dtypes import Array, DType
from opdsl.verify.bounds import epsilon, numbers_of
from opdsl.verify.comparison import Files, Findings
from opdsl.verify.criteria import ulps_between
from opdsl.verify.derivation import Derivation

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
        columns = next((size for size in reversed(self.files.layout.shape) if size > 1), 1)
        return self.findings.is_wrong.reshape(-1, columns)

    def is_explained_by(self, predicted: Array, roundings: float = 1) -> bool:
        """Whether the wrong elements are what a fault predicts, but for rounding."""
        g, a = self.golden, self.actual
        # A prediction counts only as far as it is nearer than the golden itself.
        slack = np.nan_to_num(np.abs(a - g), nan=0, posinf=0) / 8
        slack = np.minimum(slack, np.maximum(slack / 8, roundings * grain_of(a, self.dtype)))
        return mostly(are_close(a, predicted, slack))


def grain_of(numbers: Array, dtype: DType) -> Array:
    """About the error that honest arithmetic leaves in such numbers."""
    if not dtype.is_float:
        return np.ones_like(numbers)
    return np.asarray(max(epsilon(dtype), 2**-18) * np.nan_to_num(np.abs(numbers), posinf=0))


def are_close(these: Array, those: Array, slack: Array) -> Array:
    are_nans = np.isnan(these) & np.isnan(those)
    return np.asarray((np.abs(these - those) <= slack) | (these == those) | are_nans)


def mostly(holds: Array) -> bool:
    return bool(holds.size and np.mean(holds) >= MOST)
