import hashlib
import json
import math
import statistics

import numpy as np
import pytest

from opdsl.numerics.dtypes import DTYPES

COUNT = 4000


@pytest.fixture
def drawn(run):
    def values(dtype, steps, before=""):
        clause = steps and f"~ {steps}"
        return run(f"{before}; input x: {dtype}[{COUNT}] {clause}; output y: u8[] = 0")["x"]

    return values


def words(dtype, bits, draw=0):
    """The documented stream of the tensor `x`, as Python's integers."""
    digest = hashlib.sha256(json.dumps([0, "x", [COUNT], dtype, draw]).encode()).digest()
    raw = np.random.PCG64DXSM(int.from_bytes(digest, "little")).random_raw(COUNT)
    return raw.view(f"<u{bits // 8}")[:COUNT].tolist()


def distance(values, cdf):
    """Kolmogorov's statistic, scaled so that a true sample exceeds 2 once in 1500 times."""
    ordered = sorted(values.astype(float))
    return max(abs(cdf(v) - at / COUNT) for at, v in enumerate(ordered)) * math.sqrt(COUNT)


def test_uniform_scales_one_word_an_element(drawn):
    wanted = np.float32([word / 2**32 * 5 - 2 for word in words("f32", 32)])
    assert drawn("f32", "uniform(-2, 3)").tolist() == wanted.tolist()
    wanted = [(word >> 11) / 2**53 for word in words("f64", 64)]
    assert drawn("f64", "uniform(0, 1)").tolist() == wanted


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("i8", -128, 128),
        ("u16", 3, 10),
        ("i32", -(2**31), 2**31),
        ("u32", 0, 2**32),
        ("f16", -9, 9),
    ],
)
def test_short_integers_scale_their_word(drawn, dtype, low, high):
    wanted = [low + word * (high - low) // 2**32 for word in words(dtype, 32)]
    assert drawn(dtype, f"integers({low}, {high})").tolist() == wanted


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("i64", -5, 5), ("i64", -(2**63), 2**63), ("u64", 0, 2**64), ("u64", 2**64 - 3, 2**64)],
)
def test_long_integers_take_a_remainder(drawn, dtype, low, high):
    wanted = [low + word % (high - low) for word in words(dtype, 64)]
    assert drawn(dtype, f"integers({low}, {high})").tolist() == wanted


@pytest.mark.parametrize("dtype", ["f32", "i8", "i64"])
@pytest.mark.parametrize("bound", ["dim n = 4", "attr n: i32 = 4", "attr n: u8 = 4"])
def test_a_bound_may_be_a_dim_or_an_attr(drawn, dtype, bound):
    assert set(drawn(dtype, "integers(0, n)", bound).tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_default_distribution(drawn, dtype):
    values = drawn(dtype, "")
    values = (dtype.decode(values) if dtype.table else values).astype(float)
    ranges = {"float": (-1, 1), "signed": (-100, 100), "unsigned": (0, 100), "bool": (0, 1)}
    narrow = {"f8e8m0": (0.25, 4), "i4": (-8, 7), "u4": (0, 15), "u2": (0, 3), "u1": (0, 1)}
    low, high = narrow.get(dtype.name, ranges[dtype.kind])
    assert (values.min(), values.max()) == pytest.approx((low, high), abs=0.01)
    assert values.mean() == pytest.approx((low + high) / 2, abs=(high - low) / 40)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_normal(drawn, dtype):
    assert distance(drawn(dtype, "normal"), statistics.NormalDist().cdf) < 2
    assert distance(drawn(dtype, "normal(5, 0.5)"), statistics.NormalDist(5, 0.5).cdf) < 2


def test_chance(drawn):
    wanted = [word < 2**30 for word in words("bool", 32)]
    assert drawn("bool", "chance(0.25)").tolist() == wanted
    assert drawn("bool", "chance(p)", "attr p: f32 = 0.25").tolist() == wanted


@pytest.mark.parametrize(
    ("bits", "share", "below"), [(8, 1 / 16, 16), (8, 0.1, 26), (16, 0.1, 6554)]
)
def test_chance_from_narrow_words(drawn, bits, share, below):
    wanted = [word < below for word in words("bool", bits)]
    assert drawn("bool", f"chance({share}, u{bits})").tolist() == wanted


def test_outliers_take_a_stream_of_their_own(drawn):
    plain = drawn("i32", "integers(1, 9)").tolist()
    factors = [100 if word < 2**29 else 1 for word in words("i32", 32, draw=1)]
    wanted = [value * factor for value, factor in zip(plain, factors, strict=True)]
    assert drawn("i32", "integers(1, 9), outliers(100, 1 / 8)").tolist() == wanted


def test_planted_counts_in_row_major_order(run):
    spec = "input x: i8[2, 5] ~ planted(7, every = 3, start = 4); output y: u8[] = 0"
    assert run(spec)["x"].tolist() == [[0, 0, 0, 0, 7], [0, 0, 7, 0, 0]]


def test_a_step_may_be_a_choice_a_condition_or_a_function(run):
    spec = """
    fn plus(x, n) = x + n
    op t {
      param step: none | negative, more = false
      input x: i8[2] ~ plus(3), step, plus(10) if more, plus(1) if more else plus(2)
      output y: u8[] = 0
    }"""
    assert run(spec)["x"].tolist() == [5, 5]
    assert run(spec, step="negative", more=True)["x"].tolist() == [8, 8]


def test_a_draw_feeds_inputs_and_has_no_file(run):
    found = run("draw d: i8[50]; input a: i8[50] = d; input b: i8[50] = -d; output y: u8[] = 0")
    assert list(found) == ["a", "b", "y"]
    assert found["a"].any()
    assert (found["a"] == -found["b"]).all()


def test_values_depend_on_the_seed_the_name_the_shape_and_the_dtype(run):
    def start(name="x", declared="u32[9]", seed=0):
        spec = f"input {name}: {declared} ~ integers(0, 2 ** 30); output y: u8[] = 0"
        return run(spec, seed=seed)[name].ravel()[:9].tolist()

    others = start(seed=1), start("z"), start(declared="u32[10]"), start(declared="i32[9]")
    assert start() == start()
    assert len({value for values in (start(), *others) for value in values}) == 45


def test_values_depend_on_nothing_else(run):
    alone = run("input x: f32[4, 5]; output y: u8[] = 0")
    crowded = run(
        """op other {
          dim M = 4
          input first: f32[M, 5]
          input x: f32[M, 5] as within([8, 8], drawn = true), NZ file "elsewhere.bin"
          output z: f32[M, 5] = x + first
        }"""
    )
    assert crowded["x"].tobytes() == alone["x"].tobytes()


def test_a_chain_of_comparisons_draws_its_middle_once(run):
    found = run(
        """
        input  x: bool[20000] = 0.4 < uniform(zeros([20000], f32), 0, 1) < 0.6
        output y: bool[20000] = x
        """
    )
    assert found["y"].mean() == pytest.approx(0.2, abs=0.015)  # two draws would give 0.36
