"""Sums of the rows that share a place, as a segment sum needs."""

from __future__ import annotations

import numpy as np

from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import F32, F64, Array, DType
from opdsl.numerics.halves import widened

_SMALLEST_ROUND = 512  # elements, which repay a turn in Python
_CHUNK = 1 << 17  # elements, so that the sums in hand stay in the cache


def with_rows_added(start: Array, places: Array, rows: Array, dtype: DType) -> Array | None:
    """`start`, with each row added in turn to its place unless that is -1, in f64.

    Round n adds the nth row of every place that has one. None if the rounds would be too small.
    """
    counts = np.bincount(places + 1, minlength=len(start) + 1)
    if not rows.size or counts[1:].max(initial=0) * _SMALLEST_ROUND > rows.size:
        return None
    rows_by_place, firsts, counts = places.argsort(kind="stable"), counts.cumsum(), counts[1:]
    fullest_first = np.argsort(-counts, kind="stable")
    sums, step = np.empty(start.shape, start.dtype), max(_CHUNK // rows[0].size, 1)
    exact = np.float64 if dtype is F64 else np.float32
    for at in range(0, len(start), step):
        chosen = fullest_first[at : at + step]
        # One addition in f32 rounds as one in f64 and then to f32 does.
        wide = exact if dtype is F32 and counts[chosen[0]] <= 1 else np.float64
        totals, next_rows = widened(start[chosen], dtype, wide), firsts[chosen]
        still_adding = np.searchsorted(-counts[chosen], -np.arange(counts[chosen[0]]))
        for turn, live in enumerate(still_adding.tolist()):
            totals[:live] += widened(rows[rows_by_place[next_rows[:live] + turn]], dtype, exact)
        sums[chosen] = narrow(totals, dtype)
    return sums
