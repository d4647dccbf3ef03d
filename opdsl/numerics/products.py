"""Matrix products, through the narrowest BLAS call that loses nothing."""

from __future__ import annotations

import numpy as np

from opdsl.numerics.dtypes import Array
from opdsl.numerics.rounding import largest_magnitude

PANEL_ROWS = 512
_SHORTEST_SUM = 256  # below this, adding up the parts costs more than the narrower call saves


def float_product(a: Array, b: Array) -> Array:
    """`a @ b` in f64. BLAS orders its sums by the shapes, so it always gets the same panels."""
    if a.shape[-2] <= PANEL_ROWS:
        return np.asarray(a @ b)
    tops = range(0, a.shape[-2], PANEL_ROWS)
    return np.concatenate([a[..., top : top + PANEL_ROWS, :] @ b for top in tops], axis=-2)


def integer_product(a: Array, b: Array) -> Array:
    """`a @ b` in integers that wrap at 64 bits."""
    length, largest_term = a.shape[-1], max(largest_magnitude(a) * largest_magnitude(b), 1)
    for wide, precision in (np.float32, 24), (np.float64, 53):
        # In whatever order this many terms are added, each sum is a whole number that `wide` holds.
        terms = 2**precision // largest_term
        if terms >= min(length, _SHORTEST_SUM) > 0:
            parts = (slice(start, start + terms) for start in range(0, length, terms))
            products = (a[..., part].astype(wide) @ b[..., part, :].astype(wide) for part in parts)
            return np.asarray(sum(product.astype(np.int64) for product in products))
    return np.asarray(a.astype(np.int64) @ b.astype(np.int64))
