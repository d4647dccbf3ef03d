"""Products of many f64 factors, which leave the range only if their result does."""

from __future__ import annotations

import numpy as np

from opdsl.numerics.dtypes import Array

_RUN = 512  # a product of this many fractions of a half or more is a normal number
_MOST_EXPONENT = 4096  # which takes any fraction out of range
_TINY = np.finfo(np.float64).tiny


def products_of(lines: Array) -> Array:
    """Along the last axis, from the first factor to the last."""
    if not lines.shape[-1]:
        return np.ones(lines.shape[:-1])
    running = np.cumprod(lines, -1)
    products, strays = running[..., -1].copy(), _is_out_of_range(running).any(-1)
    if strays.any():
        products[strays] = _by_fractions(lines[strays])
    return products


def products_at(start: Array, places: Array, factors: Array) -> Array:
    """A flat array, with each factor multiplied into its place in turn."""
    products, reach = start.copy(), np.abs(np.frexp(start)[1]) + 1.0
    np.multiply.at(products, places, factors)
    np.add.at(reach, places, np.abs(np.frexp(factors)[1]) + 1.0)
    if (doubtful := np.flatnonzero(reach > -np.log2(_TINY))).size:
        order = np.argsort(places, kind="stable")
        firsts, ends = np.searchsorted(places[order], [doubtful, doubtful + 1])
        for place, first, end in zip(doubtful, firsts, ends, strict=True):
            products[place] = products_of(np.append(start[place], factors[order[first:end]])[None])[
                0
            ]
    return products


def _is_out_of_range(numbers: Array) -> Array:
    return np.asarray(np.isinf(numbers) | (np.abs(numbers) < _TINY))


def _by_fractions(lines: Array) -> Array:
    """The exponents are added apart, as integers."""
    exponent = np.zeros(len(lines), np.int64)
    while lines.shape[-1] > 1:
        fractions, exponents = np.frexp(lines)
        exponent += exponents.sum(-1, np.int64)
        lines = np.multiply.reduceat(fractions, np.arange(0, lines.shape[-1], _RUN), -1)
    return np.ldexp(lines[:, 0], np.clip(exponent, -_MOST_EXPONENT, _MOST_EXPONENT).astype(np.intc))
