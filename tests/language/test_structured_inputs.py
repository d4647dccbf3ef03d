"""Distributions that promise a structure: ranges, order, membership and planted values."""

import ml_dtypes
import numpy as np
import pytest

from opdsl.numerics.dtypes import DTYPES


@pytest.fixture
def drawn(run):
    return lambda declaration, seed=0: run(
        f"input x: {declaration}; output y: u8[] = 0", seed=seed
    )["x"]


def test_any_bits_reaches_every_code(drawn):
    assert len(np.unique(drawn("i8[8000] ~ any_bits"))) == 256
    halves = drawn("f16[8000] ~ any_bits")
    assert np.isnan(halves).mean() == pytest.approx(2046 / 65536, abs=0.01)


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_whole_range_is_finite_and_of_every_magnitude(drawn, dtype):
    x = drawn(f"{dtype}[20000] ~ whole_range")
    limits = np.finfo(x.dtype)
    assert np.isfinite(x).all()
    assert x.min() < limits.min / 4
    assert np.abs(x).min() < limits.smallest_normal


@pytest.mark.parametrize(
    ("dtype", "peer", "finite_codes"),
    [("f8e5m2", ml_dtypes.float8_e5m2, 248), ("f8e4m3", ml_dtypes.float8_e4m3fn, 254)],
)
def test_whole_range_favours_no_code_of_a_small_float(drawn, dtype, peer, finite_codes):
    codes, counts = np.unique(drawn(f"{dtype}[100000] ~ whole_range"), return_counts=True)
    assert np.isfinite(codes.view(peer).astype(np.float32)).all()
    assert counts == pytest.approx([100000 / finite_codes] * finite_codes, rel=0.25)


def test_whole_range_favours_no_sign_or_exponent(drawn):
    codes = drawn("f16[124000] ~ whole_range").view(np.uint16)
    assert np.bincount(codes >> 10) == pytest.approx([2000] * 31 + [0] + [2000] * 31, rel=0.1)


def test_uniform_over_all_of_f64(drawn):
    shares = drawn("f64[4000] ~ uniform(f64.min, f64.max)") / np.finfo(np.float64).max
    assert np.histogram(shares, 4, (-1, 1))[0] == pytest.approx([1000] * 4, rel=0.1)


def test_whole_range_of_64_bit_integers(drawn):
    x = drawn("i64[1000] ~ whole_range")
    assert x.min() < -(2**62) < 2**62 < x.max()


@pytest.mark.parametrize(
    ("declaration", "values"),
    [
        ("f16[2, 2] ~ constant(2.5)", [[2.5, 2.5], [2.5, 2.5]]),
        ("f32[2, 2] ~ ramp(1, -0.5)", [[1, 0.5], [0, -0.5]]),
        ("i32[2, 3] ~ ramp(step = 2, axis = 0)", [[0, 0, 0], [2, 2, 2]]),
        ("i32[5] ~ ramp(0.5, -0.75)", [0, -1, -1, -2, -3]),
        ("u64[2] ~ ramp(u64.max, -1)", [2**64 - 1, 2**64 - 2]),
        ("u8[3] ~ ramp(254)", [254, 255, 0]),
        ("i8[4] ~ ramp(-1), without_zeros", [-1, 1, 1, 2]),
        ("i8[5] ~ constant(3), varied_rows([1, -2])", [3, -6, 3, -6, 3]),
        ("i8[5] ~ constant(3), empty_rows(every = 3, start = 1)", [3, 0, 3, 3, 0]),
        ("i8[7] ~ constant(5), specials(every = 1, start = 1)", [5, 0, -128, 127, 1, -1, 0]),
        ("i16[6] ~ ramp, sorted_runs(3, descending = true)", [2, 1, 0, 5, 4, 3]),
    ],
)
def test_fixed_values(drawn, declaration, values):
    assert drawn(declaration).tolist() == values


def test_specials_of_a_float(drawn):
    x = drawn("f16[18] ~ constant(3), specials(every = 2)").view(np.uint16)
    assert x[::2].tolist() == [0x7E00, 0x7C00, 0xFC00, 0, 0x8000, 0x7BFF, 0xFBFF, 1, 0x8001]
    assert set(x[1::2]) == {0x4200}


@pytest.mark.parametrize("dtype", [dtype.name for dtype in DTYPES if dtype.name != "bool"])
@pytest.mark.parametrize("steps", ["any_bits", "whole_range", "specials(1)"])
def test_every_dtype_can_be_drawn(drawn, dtype, steps):
    assert len(set(drawn(f"{dtype}[64] ~ {steps}").tobytes())) > 1


def test_choices_are_the_listed_values_alike(drawn):
    values, counts = np.unique(drawn("f32[6000] ~ choices([-1, 0.5, inf])"), return_counts=True)
    assert values.tolist() == [-1, 0.5, np.inf]
    assert counts == pytest.approx([2000] * 3, abs=150)


def test_each_line_is_a_permutation_of_its_own(drawn):
    x = drawn("u16[50, 6] ~ permutation(axis = 0)")
    assert (np.arange(50) == np.sort(x, 0).T).all()
    assert len({tuple(column) for column in x.T}) == 6
    assert (x != drawn("u16[50, 6] ~ permutation(axis = 0)", seed=1)).any()


def test_shuffling_keeps_the_values(drawn):
    x = drawn("f32[40] ~ ramp(0, 0.25), shuffled").tolist()
    assert sorted(x) == [n / 4 for n in range(40)] != x


def test_sparse_keeps_two_of_four_in_all_six_ways(drawn):
    kept = drawn("i8[20, 64] ~ integers(1, 10), sparse").reshape(-1, 4) != 0
    assert set(kept.sum(1)) == {2}
    assert len(np.unique(kept, axis=0)) == 6


def test_an_input_is_derived_from_an_earlier_one(run):
    found = run("""fn beside(noise, x) = x + noise
        op t {
          input x: f32[4, 9]
          input best: i64[4] = argmax(x)
          input near: f32[4, 9] ~ uniform(0, 0.001), beside(x)
          output y: u8[] = 0
        }""")
    assert found["best"].tolist() == found["x"].argmax(1).tolist()
    assert 0 < np.abs(found["near"] - found["x"]).max() < 0.0011
