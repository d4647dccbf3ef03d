"""The vector conversions of 16-bit floats, against NumPy's and ml_dtypes' own."""

import ml_dtypes
import numpy as np
import pytest

from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import BF16, F16
from opdsl.numerics.halves import widened

PEERS = [(F16, np.float16), (BF16, ml_dtypes.bfloat16)]


@pytest.mark.parametrize(("dtype", "peer"), PEERS)
def test_every_tie_and_its_neighbours_round_as_a_peer_rounds_them(dtype, peer):
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    numbers = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    with np.errstate(all="ignore"):
        numbers = numbers[~np.isnan(numbers)]
        assert narrow(numbers, dtype).tobytes() == numbers.astype(peer).tobytes()


@pytest.mark.parametrize(("dtype", "peer"), PEERS)
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_code_widens_as_a_peer_widens_it(dtype, peer, wide):
    codes = np.tile(np.arange(1 << 16, dtype=np.uint16), (3, 1)).T
    with np.errstate(all="ignore"):
        wanted = codes.view(peer).astype(wide)
        np.testing.assert_array_equal(
            widened(codes.view(dtype.carrier), dtype, wide), wanted, strict=True
        )
