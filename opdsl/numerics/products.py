"""Matrix products, through the narrowest BLAS call that loses nothing."""

from __future__ import annotations

import numpy as np

from opdsl.numerics.dtypes import Array
from opdsl.numerics.rounding import largest_magnitude

PANEL = 512, 4096  # rows and columns of a product
_SHORTEST_SUM = 256  # below this, adding up the parts costs more than the narrower call saves


def float_product(a: Array, b: Array) -> Array:
    """`a @ b` in f64. BLAS orders its sums by the shapes, so it always gets the same panels."""
    if a.shape[-2] <= PANEL[0] and b.shape[-1] <= PANEL[1]:
        return np.asarray(np.matmul(a, np.ascontiguousarray(b), order="C"))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    product = np.empty((*batch, a.shape[-2], b.shape[-1]))
    row_cuts, column_cuts = (
        [slice(start, start + step) for start in range(0, size, step)]
        for size, step in zip(product.shape[-2:], PANEL, strict=True)
    )
    for columns in column_cuts:
        factor = np.ascontiguousarray(b[..., columns])  # strides change the order too
        for rows in row_cuts:
            np.matmul(a[..., rows, :], factor, out=product[..., rows, columns])
    return product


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
