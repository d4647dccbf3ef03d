"""The first few places of a sort, found without ordering the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.primitives.indexing import Argsort
from opdsl.numerics.copies import row_major
from opdsl.numerics.dtypes import Array
from opdsl.numerics.sorting import stable_order

_LARGEST_GROUP = 16
_SHORT_LINE = 64  # sorting it all is quicker


@dataclass(frozen=True)
class PartialArgsort(Argsort):
    """As many places as its node has on the axis, which is at least one."""

    name = "partial_argsort"

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        count = bindings.sizes(node.shape)[self.axis]
        keys = node.operands[0].dtype.decode(operands[0])
        if count == 1 and self.descending:
            return np.asarray(keys.argmax(self.axis, keepdims=True), np.int64)
        if keys.shape[self.axis] <= _SHORT_LINE:
            order = stable_order(keys, self.axis, self.descending)
            return order[(slice(None),) * self.axis + (slice(count),)]
        keys = row_major(np.moveaxis(keys, self.axis, -1))
        rows = keys.reshape(-1, keys.shape[-1])
        candidates = _places_left(self._cannot_lead(rows, count), count)
        order = stable_order(np.take_along_axis(rows, candidates, 1), 1, self.descending)[:, :count]
        places = np.take_along_axis(candidates, order, 1).reshape(*keys.shape[:-1], count)
        return np.moveaxis(places, -1, self.axis)

    def _cannot_lead(self, rows: Array, count: int) -> Array:
        """The elements that lie behind the best ones of `count` groups. No tie or NaN does."""
        size = min(max(rows.shape[1] // (4 * count), 1), _LARGEST_GROUP)
        groups = rows.shape[1] // size
        grouped = rows[:, : size * groups].reshape(-1, size, groups)
        if self.descending:
            return np.asarray(rows < np.partition(grouped.max(1), -count)[:, -count, None])
        best = np.fmin.reduce(grouped, 1)
        return np.asarray(rows > np.partition(best, count - 1)[:, count - 1, None])


def _places_left(is_out: Array, least: int) -> Array:
    """For each row, its other places in order, filled up to one length with a place that is out."""
    row, column = np.divmod(np.flatnonzero(~is_out), is_out.shape[1])
    counts = np.bincount(row, minlength=len(is_out))
    places = np.repeat(is_out.argmax(1)[:, None], counts.max(initial=least), 1)
    places[np.arange(places.shape[1]) < counts[:, None]] = column
    return places
