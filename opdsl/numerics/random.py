"""Random bits that depend on nothing but their key and their index."""

from __future__ import annotations

import hashlib
import json

import numpy as np

from opdsl.numerics.dtypes import Array, DType


def random_words(key: list[object], count: int, word: DType) -> Array:
    """The first `count` words (u32 or u64) of the stream that `key` names.

    NumPy promises that a bit generator's raw stream never changes; its distributions may.
    """
    digest = hashlib.sha256(json.dumps(key).encode()).digest()
    generator = np.random.PCG64DXSM(int.from_bytes(digest, "little"))
    raw = generator.random_raw(-(-count * word.bits // 64))
    return np.asarray(raw, "<u8").view(word.carrier)[:count]
