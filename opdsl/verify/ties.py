"""Indices, where equal keys leave a kernel a choice."""

from __future__ import annotations

import numpy as np

from opdsl.numerics.dtypes import Array
from opdsl.verify.bounds.intervals import Bound, Picks, numbers_of


def valid_choices(golden: Bound, actual: Array) -> Array:
    """Where `actual` picks another key than the golden, but one that ties with it, and once."""
    valid = np.zeros(actual.size, bool)
    for picks in golden.picks:
        places = np.flatnonzero(picks.slots)
        slots = picks.slots.ravel()[places] - 1
        differs = (actual != golden.held).ravel()[places]
        claims = slots.copy()
        claims[differs] = _claims(picks, slots[differs], actual.ravel()[places[differs]], golden)
        # A slot may be shown many times over, but two slots cannot claim one key.
        claimed = np.unique(np.stack([slots, claims]), axis=1)[1]
        keys, counts = np.unique(claimed, return_counts=True)
        is_alone = np.isin(claims, keys[(counts == 1) & (keys >= 0)])
        valid[places] |= differs & is_alone & _tied(picks.keys, slots, np.maximum(claims, 0))
    return valid


def _claims(picks: Picks, slots: Array, shown: Array, golden: Bound) -> Array:
    """The key that each shown value stands for, in its slot's line; -1 if there is none."""
    shape = picks.keys.held.shape
    length, stride = shape[picks.axis], int(np.prod(shape[picks.axis + 1 :]))
    starts = slots - slots // stride % length * stride
    if picks.labels is None:
        index = numbers_of(shown, golden.dtype)
        is_index = (index >= 0) & (index < length) & (index == np.floor(index))
        return np.where(is_index, starts + np.where(is_index, index, 0).astype(int) * stride, -1)
    claims = np.full(len(slots), -1)
    for place, (slot, start, label) in enumerate(zip(slots, starts, shown, strict=True)):
        line = start + np.arange(length) * stride
        line = line[picks.labels.flat[line] == label]
        claims[place] = next(iter(line[_tied(picks.keys, np.array([slot]), line)]), -1)
    return claims


def _tied(keys: Bound, these: Array, those: Array) -> Array:
    a, b = (keys.dtype.decode(keys.held.flat[at]) for at in (these, those))
    tied = (a == b) | ((a != a) & (b != b))
    if keys.interval:
        low, high = keys.interval
        overlap = (low.flat[these] <= high.flat[those]) & (low.flat[those] <= high.flat[these])
        tied |= overlap & (keys.dtype.is_float | (low.flat[these] < high.flat[these]))
    return np.asarray(tied)
