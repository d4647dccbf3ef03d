"""The softmax family against its formulas in f64."""

import numpy as np
import pytest
from spec_oracles import (
    NUMPY,
    assert_close,
    assert_same_bits,
    in_lanes,
    laid_out,
    rounded,
    surrounded,
    uniform,
)

SHAPES = pytest.mark.parametrize(
    "dims",
    [
        dict(M=1, K=1, ori_M=1, ori_K=1),
        dict(M=19, K=41, ori_M=19, ori_K=41),
        dict(M=20, K=64, ori_M=5, ori_K=37),
    ],
    ids=["single", "ragged", "padded"],
)
DTYPE_PAIRS = [("f32", "f32"), ("f16", "f32"), ("f16", "f16")]


def data(dims, dtype):
    """The original shape's values in f64, and a file with a surround that must not count."""
    x = uniform(-10, 10, (dims["ori_M"], dims["ori_K"]), dtype)
    stored = np.full((dims["M"], dims["K"]), 99, x.dtype)
    stored[: x.shape[0], : x.shape[1]] = x
    return x.astype(float), stored


def old_statistics(dims, dtype):
    """Maxima on both sides of the block's own, and sums."""
    shape = (dims["M"], 1)
    return uniform(5, 14, shape, dtype, seed=1), uniform(1, 9, shape, dtype, seed=2)


def row_max(x):
    return x.max(axis=1, keepdims=True)


def row_sum(x):
    return x.sum(axis=1, keepdims=True)


def probabilities(x):
    return np.exp(x) / row_sum(np.exp(x))


def assert_statistics(case, dims, expected, repeated):
    assert {name for name in case.names if "golden_" in name} == {
        f"output/golden_{name}.bin" for name in expected
    }
    for name, (exact, dtype) in expected.items():
        lanes = 32 // np.dtype(NUMPY[dtype]).itemsize if repeated else 1
        column = np.repeat(surrounded(exact, dims["M"], 1), lanes, axis=1)
        assert_close(case.read(f"output/golden_{name}.bin", dtype), column)


@SHAPES
@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize(("base", "logarithm"), [(10, np.log10), ("e", np.log)])
def test_log_softmax(evaluate, dims, dtype, base, logarithm):
    x, stored = data(dims, dtype)
    case = evaluate("log_softmax", {"x": stored}, T=dtype, base=base, **dims)
    expected = surrounded(logarithm(probabilities(x)), *stored.shape)
    assert_close(case.read("output/golden.bin", dtype), expected, atol=2**-22)
    assert case.read("input/shapeInfo.bin", "u32").tolist() == [*stored.shape, 1, 1, 1, 1, 1, 1]


def test_log_softmax_of_an_underflowed_probability_is_minus_infinity(evaluate):
    case = evaluate("log_softmax", {"x": rounded([1000, 800, -np.inf], "f32")}, M=1, K=3)
    assert case.read("output/golden.bin", "f32").tolist() == [0, -np.inf, -np.inf]


def test_log_softmax_draws_only_the_original_shape(evaluate):
    case = evaluate("log_softmax", M=20, K=64, ori_M=15, ori_K=37)
    x = case.read("input/input_src.bin", "f32", (20, 64))
    assert_same_bits(x, surrounded(x[:15, :37], 20, 64))
    assert -10 <= x.min() < -9 and 9 < x.max() <= 10


@SHAPES
@pytest.mark.parametrize("layout", ["ND", "NZ"])
@pytest.mark.parametrize(("dtype", "stat"), [*DTYPE_PAIRS, ("f32", None), ("f16", None)])
def test_softmax(evaluate, dims, layout, dtype, stat):
    x, stored = data(dims, dtype)
    inputs = {"x": laid_out(stored, layout)}
    case = evaluate("softmax", inputs, T=dtype, Stat=stat, layout=layout, **dims)
    expected = laid_out(surrounded(probabilities(x), *stored.shape), layout)
    assert_close(case.read("output/golden.bin", dtype), expected)
    statistics = dict(max=(row_max(x), stat), sum=(row_sum(np.exp(x - row_max(x))), stat))
    assert_statistics(case, dims, statistics if stat else {}, repeated=True)


def test_softmax_of_masked_rows(evaluate):
    x = rounded([[0, -np.inf, 0, -np.inf], [-np.inf] * 4], "f32")
    y = evaluate("softmax", {"x": x}, M=2, K=4).read("output/golden.bin", "f32")
    assert_same_bits(y, rounded([0.5, 0, 0.5, 0] + [np.nan] * 4, "f32"))


@SHAPES
@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize("log", [False, True])
def test_softmax_online(evaluate, dims, update, log):
    x, stored = data(dims, "f32")
    old_max, old_sum = old_statistics(dims, "f32")
    inputs = {"x": stored} | (dict(in_max=old_max, in_sum=old_sum) if update else {})
    case = evaluate("softmax_online", inputs, update=update, log=log, **dims)

    old_max, old_sum = old_max[: len(x)].astype(float), old_sum[: len(x)].astype(float)
    top = np.maximum(old_max, row_max(x)) if update else row_max(x)
    earlier = old_sum * np.exp(old_max) if update else 0
    total = earlier + row_sum(np.exp(x))
    block = np.log10(probabilities(x)) if log else probabilities(x)
    expected = surrounded(block * row_sum(np.exp(x)) / total, *stored.shape)
    assert_close(case.read("output/golden.bin", "f32"), expected, atol=2**-22 * log)
    statistics = dict(max=(top, "f32"), sum=(total / np.exp(top), "f32"))
    if update:
        statistics["exp_max"] = (earlier / total, "f32")
    assert_statistics(case, dims, statistics, repeated=False)


@SHAPES
@pytest.mark.parametrize(("dtype", "stat"), DTYPE_PAIRS)
@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize("stats", ["lanes", "ND"])
def test_softmax_flash_v2(evaluate, dims, dtype, stat, update, stats):
    x, stored = data(dims, dtype)
    old_max, old_sum = old_statistics(dims, stat)
    store = in_lanes if stats == "lanes" else np.asarray
    inputs = {"x": stored} | (dict(in_max=store(old_max), in_sum=store(old_sum)) if update else {})
    settings = dict(dims, T=dtype, Stat=stat, update=update, stats=stats)
    case = evaluate("softmax_flash_v2", inputs, **settings)

    old_max, old_sum = old_max[: len(x)].astype(float), old_sum[: len(x)].astype(float)
    top = np.maximum(old_max, row_max(x)) if update else row_max(x)
    weights, rescale = np.exp(x - top), np.exp(old_max - top) * update
    assert_close(case.read("output/golden.bin", dtype), surrounded(weights, *stored.shape))
    statistics = dict(max=(top, stat), sum=(rescale * old_sum + row_sum(weights), stat))
    if update:
        statistics["exp_max"] = (rescale, dtype)
    assert_statistics(case, dims, statistics, repeated=stats == "lanes")


@pytest.mark.parametrize("spec", ["softmax_online", "softmax_flash_v2"])
def test_an_update_draws_old_maxima_above_and_below_the_new(evaluate, spec):
    case = evaluate(spec, update=True, M=32, K=64)
    old_max = case.read("input/input_max.bin", "f32", (32, -1))[:, :1]
    is_above = old_max > row_max(case.read("input/input_x.bin", "f32", (32, 64)))
    assert 8 <= is_above.sum() <= 24
    assert case.read("input/input_sum.bin", "f32").min() >= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("softmax -D Stat=f16", "f16 statistics go with f16 data"),
        ("log_softmax -D ori_K=129", "does not fit in [M, K]"),
        ("adjust_softmax_res -D layout=NZ -D stats=ND", "one max a row goes with ND data"),
    ],
)
def test_impossible_settings(refused, arguments, message):
    assert message in refused(f"eval {arguments} -o out")
