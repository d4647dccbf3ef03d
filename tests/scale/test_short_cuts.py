"""The paths that only long arrays or some values take, against plain definitions."""

import numpy as np
import pytest

import opdsl
from opdsl.numerics.casts import convert
from opdsl.numerics.dtypes import BF16, DTYPES, F16, F32, F64, I8, U8, U32, U64
from opdsl.numerics.logarithms import rounded_log10
from opdsl.numerics.products import integer_product
from opdsl.numerics.random import random_runs
from opdsl.numerics.rounding import Rounding


def near_ties(source):
    """Every bf16, which has the ties of all smaller floats, or the `source` value beside it."""
    with np.errstate(all="ignore"):
        values = BF16.decode(np.arange(1 << 16)).astype(source.carrier)
        toward = np.random.default_rng(0).choice([-np.inf, np.inf], values.size)
        return np.concatenate([values, np.nextafter(values, toward.astype(values.dtype))])


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", [F32, F64])
@pytest.mark.parametrize("target", [dtype for dtype in DTYPES if dtype.table])
def test_a_long_cast_to_a_small_float_agrees_with_short_ones(source, target, saturate):
    values = near_ties(source)
    for mode in Rounding.RINT, Rounding.FLOOR:
        short = [convert(part, source, target, mode, saturate) for part in np.split(values, 16)]
        assert np.array_equal(
            convert(values, source, target, mode, saturate), np.concatenate(short)
        )


@pytest.mark.parametrize(
    ("largest", "length"), [(127, 1041), (127, 3001), (4095, 3), (2**22 - 1, 777), (2**40 + 1, 9)]
)
def test_integer_products_are_exact_where_one_float_sum_would_not_be(largest, length):
    a = np.full((2, length), largest)
    a[1] = np.random.default_rng(0).integers(-largest, largest, length)
    wanted = a.astype(object) @ a.T.astype(object) % 2**64
    assert integer_product(a, a.T).astype(np.uint64).tolist() == wanted.tolist()


@pytest.mark.parametrize("place", [0, 70_000, -1])
@pytest.mark.parametrize("near_a_tie", [0x0A4D4CE8, 0x2F149212, 0x45BDEDC8])
def test_log10_by_way_of_log_rounds_as_log10_does(near_a_tie, place):
    """With glibc, these are the three f32 for which `log(x) / log(10)` alone rounds otherwise."""
    bits = np.random.default_rng(0).integers(0, 1 << 32, 150_000, np.uint32)
    bits[1:4] = np.array([0, 1, np.inf], np.float32).view(np.uint32)
    bits[place] = near_a_tie
    x = bits.view(np.float32).reshape(3, -1)
    with np.errstate(all="ignore"):
        wanted = np.log10(x.astype(np.float64)).astype(np.float32)
        np.testing.assert_array_equal(rounded_log10(x), wanted, strict=True)


@pytest.mark.parametrize("word", [U8, U32, U64])
def test_runs_of_random_words_are_parts_of_one_stream(word):
    stream, starts = random_runs(["key"], [0], 1003, word).tolist(), [0, 3, 6, 11, 1000]
    wanted = [each for start in starts for each in stream[start : start + 3]]
    assert random_runs(["key"], starts, 3, word).tolist() == wanted


def called(body, *arrays):
    return opdsl.load(opdsl.SpecText(f"op t {{ {body} }}"))(*arrays)


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("target", [F16, BF16, F32, I8])
def test_a_long_cast_with_nans_agrees_with_short_ones(target, saturate):
    values = near_ties(F32)[::16]
    short = [convert(x, F32, target, Rounding.RINT, saturate) for x in np.split(values, 64)]
    long = convert(values, F32, target, Rounding.RINT, saturate)
    assert long.tobytes() == np.concatenate(short).tobytes()


@pytest.mark.parametrize("other", [1, 0, -0.0, 2])
def test_a_step_is_skipped_only_where_it_changes_nothing(other):
    x = np.resize(np.float32([-0.0, 0, 3, np.inf]), (256, 256))
    s = np.full((256, 1), other, np.float32)
    body = "input x: f32[256, 256]; input s: f32[256, 1]; output y: f32[...] = 1 / ({})"
    with np.errstate(all="ignore"):
        for step, wanted in ("x - s", x - s), ("x * s", x * s), ("x / s", x / s):
            np.testing.assert_array_equal(called(body.format(step), x, s), 1 / wanted)


def test_long_rows_are_scattered_and_scanned_as_short_ones():
    x = np.random.default_rng(0).normal(size=(9, 600))
    ids, sums = np.array([2, 0, 2, -1, 2, 4, 0, 3, 2]), np.zeros((5, 600))
    np.add.at(sums, ids, x)
    inputs = "input x: f64[9, 600]; input ids: i64[9]"
    outputs = "output y: f64[...] = segment_sum(x, ids, 4); output z: f64[...] = cummin(x, 0)[0]"
    y, z = called(f"{inputs}; {outputs}", x, ids)
    assert np.array_equal(y, sums[:4])
    assert np.array_equal(z, np.minimum.accumulate(x))
