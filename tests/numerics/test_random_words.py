import hashlib

import numpy as np
import pytest

from opdsl.numerics.dtypes import U32, U64
from opdsl.numerics.random import random_runs

KEY = [7, "x", (2, 3), "f32", 0]


def test_the_stream_is_pcg64dxsm_seeded_with_the_hash_of_the_key():
    digest = hashlib.sha256(b'[7, "x", [2, 3], "f32", 0]').digest()
    wanted = np.random.PCG64DXSM(int.from_bytes(digest, "little")).random_raw(6)
    assert random_runs(KEY, [0], 6, U64).tolist() == wanted.tolist()


def test_short_words_are_the_halves_of_long_ones_low_first():
    halves = [
        half
        for word in random_runs(KEY, [0], 3, U64).tolist()
        for half in divmod(word, 2**32)[::-1]
    ]
    assert random_runs(KEY, [0], 5, U32).tolist() == halves[:5]


@pytest.mark.parametrize("count", [0, 1, 7])
def test_a_word_does_not_depend_on_how_many_follow(count):
    assert (
        random_runs(KEY, [0], count, U32).tolist()
        == random_runs(KEY, [0], 100, U32)[:count].tolist()
    )
