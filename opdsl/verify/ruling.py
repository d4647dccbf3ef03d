"""Whether each of some elements is right, and by which rule."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np

from opdsl.numerics.dtypes import Array


class Rule(enum.IntEnum):
    """What can reject a value. docs/verify.md describes each."""

    EXACT = enum.auto()
    TOLERANCE = enum.auto()
    BOUNDS = enum.auto()
    SPREAD = enum.auto()
    BIAS = enum.auto()
    CAP = enum.auto()
    ROUNDING = enum.auto()
    TIES = enum.auto()


@dataclass(frozen=True)
class Ruling:
    """Where an element is wrong, the rule that rejects it, and the range that this allows."""

    is_right: Array
    low: Array
    high: Array
    rule: Array | Rule

    def at(self, index: Array) -> Ruling:
        return Ruling(*(column[index] for column in self._columns()))

    def amended(self, index: Array, part: Ruling) -> Ruling:
        """With another ruling on the elements at `index`."""
        columns = [column.copy() for column in self._columns()]
        for column, values in zip(columns, part._columns(), strict=True):
            column[index] = values
        return Ruling(*columns)

    def _columns(self) -> list[Array]:
        rule = np.broadcast_to(np.asarray(self.rule, np.uint8), self.is_right.shape)
        return [self.is_right, self.low, self.high, rule]
