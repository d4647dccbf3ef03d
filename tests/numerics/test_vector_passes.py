"""The quick sorts, extremes and sums, against the plain way to each."""

import math

import numpy as np
import pytest

from opdsl.numerics.copies import copied
from opdsl.numerics.dtypes import BF16, F16, F32
from opdsl.numerics.extremes import extreme_of, running_extremes
from opdsl.numerics.halves import to_f16, widened
from opdsl.numerics.segments import with_rows_added
from opdsl.numerics.sorting import stable_order

FLOATS = [0, -0.0, 1, -1, 2.5, 1e-7, -1e-7, np.inf, -np.inf, np.nan, -np.nan]


def drawn(values, shape, dtype):
    return np.random.default_rng(0).choice(np.array(values, dtype), shape)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((3000,), 0), ((3, 7, 200), 1), ((40, 70), 0)])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (FLOATS, "f2"),
        (FLOATS, "f4"),
        (FLOATS, "f8"),
        ([-(2**31), -1, 0, 2**31 - 1], "i4"),
        ([-(2**50), 0, 2**50], "i8"),
        ([-(2**63), 0, 2**51, 2**63 - 1], "i8"),
        ([0, 2**63, 2**64 - 1], "u8"),
    ],
)
def test_a_sort_keeps_equal_keys_in_order(values, dtype, shape, axis, descending):
    def order(line):
        keys = [(1, 0) if math.isnan(x) else (0, x) for x in line.tolist()]
        return sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)

    keys = drawn(values, shape, dtype)
    assert (stable_order(keys, axis, descending) == np.apply_along_axis(order, axis, keys)).all()


@pytest.mark.parametrize("length", [1, 2, 3, 16, 17, 33, 256, 300])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_extremes(length, axis):
    x = np.random.default_rng(0).normal(size=(length, 3, 5)).swapaxes(0, axis)
    x.flat[x.size // 2] = np.nan
    for pick in np.minimum, np.maximum:
        assert np.array_equal(running_extremes(x, pick, axis), pick.accumulate(x, axis), True)


@pytest.mark.parametrize("edge", [-1, 2**16 - 1, 2**16, 2**32 - 1, 2**32])
def test_running_extremes_of_integers_at_the_edge_of_a_narrower_type(edge):
    x = np.random.default_rng(0).integers(0, 1000, 5000)
    x[2500] = edge
    for pick in np.minimum, np.maximum:
        found = running_extremes(x, pick, 0)
        assert found.tobytes() == pick.accumulate(x).tobytes()


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((5, 3), (1,)), ((90, 3), (1,)), ((90, 2, 20, 1), (1, 2)), ((3, 2000), (0,))],
)
@pytest.mark.parametrize(("pick", "sign"), [(np.maximum, 1), (np.minimum, -1)])
def test_an_extreme_counts_plus_zero_as_above_minus_zero(shape, axes, pick, sign):
    rare = 1 / math.prod(shape[axis] for axis in axes)
    ranks = np.random.default_rng(0).choice(3, shape, p=[1 - rare, rare / 2, rare / 2])
    ladder = sign * np.array([-1, -0.0, 0], np.float32)
    expected = ladder[ranks.max(axes, keepdims=True)]
    assert extreme_of(ladder[ranks], pick, axes).tobytes() == expected.tobytes()


def test_a_transposed_copy():
    x = np.arange(3 * 100 * 150).reshape(3, 100, 150).swapaxes(1, 2)
    assert copied(x).flags.c_contiguous
    assert (copied(x) == x).all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("top", [65504, 65536, np.inf])
def test_narrowing_to_halves_at_and_beside_every_tie(sign, top):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    beside = [np.nextafter(ties, np.float32(end)) for end in (0, np.inf)]
    x = sign * np.concatenate([halves, ties, *beside, np.float32([top])])
    with np.errstate(over="ignore"):
        assert to_f16(x).tobytes() == x.astype(np.float16).tobytes()


def test_rows_are_added_in_turn():
    rows = drawn([2.0**60, -(2.0**60), 1, 3], (300, 700), "f4")  # so that the order shows
    start, places = drawn([0, 5], (200, 700), "f4"), drawn(range(-1, 200), 300, "i8")
    expected = start.astype("f8")
    for place, row in zip(places, rows, strict=True):
        if place >= 0:
            expected[place] += row
    assert (with_rows_added(start, places, rows, F32) == expected.astype("f4")).all()


@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_every_finite_half_is_widened_exactly(wide):
    codes = np.arange(1 << 16, dtype=np.uint16)
    halves = codes.view(np.float16)[np.isfinite(codes.view(np.float16))]
    assert widened(halves, F16, wide).tobytes() == halves.astype(wide).tobytes()
    singles = np.stack([np.zeros_like(codes), codes], 1).view("<f4")[:, 0]
    finite = np.isfinite(singles)
    assert widened(codes[finite], BF16, wide).tobytes() == singles[finite].astype(wide).tobytes()
