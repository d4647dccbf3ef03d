"""Random bits that depend on nothing but their key and their index."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Sequence

import numpy as np

from opdsl.numerics.dtypes import Array, DType


@functools.lru_cache(maxsize=64)  # every block of a tensor asks again
def _seed(key: str) -> np.random.SeedSequence:
    return np.random.SeedSequence(int.from_bytes(hashlib.sha256(key.encode()).digest(), "little"))


def random_runs(key: list[object], starts: Sequence[int], length: int, word: DType) -> Array:
    """`length` unsigned words from each of `starts` in the stream that `key` names, end to end.

    NumPy promises that a bit generator's raw stream never changes; its distributions may.
    """
    generator = np.random.PCG64DXSM(_seed(json.dumps(key)))
    per_draw, drawn = 64 // word.bits, 0
    parts = [np.empty(0, word.carrier)]
    for start in starts:
        first, skipped = divmod(start, per_draw)
        generator.advance(first - drawn)
        raw = generator.random_raw(-(-(skipped + length) // per_draw))
        drawn = first + len(raw)
        parts.append(np.asarray(raw, "<u8").view(word.carrier)[skipped : skipped + length])
    return parts[1] if len(starts) == 1 else np.concatenate(parts)
