"""The library against exact arithmetic, on rows that overflow, underflow or cancel on the way."""

import decimal
import itertools
import math
import operator
from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
every_float = pytest.mark.parametrize("T", FLOATS)


@pytest.fixture(autouse=True)
def many_digits():
    with decimal.localcontext(decimal.Context(prec=120, traps=[])):
        yield


def exact(values):
    return [Decimal(value) for value in np.asarray(values, np.float64).ravel().tolist()]


def rows(dtype, length):
    """Constant, huge, tiny and nearly constant rows, and one of each sign's extremes."""
    info, chance = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    top, least, eps = float(info.max), float(info.smallest_subnormal), float(info.eps)
    sizes = [top, top / 7, top**0.5 * 3, 1000.7, 100, 0.1, least**0.5 / 3, least * 300, least]
    constant = [np.full(length, size * sign) for size in sizes for sign in (1, -1)]
    varied = [chance.uniform(low, 1, length) * size for size in sizes[:-1] for low in (-1, 0.5)]
    near = [size * (1 - eps * chance.integers(0, 9, length)) for size in sizes[:-2]]
    lone = [np.r_[top, np.ones(length - 1)], np.r_[top, -np.full(length - 1, top)]]
    return np.array([*constant, *varied, *near, *lone]).astype(dtype)


def assert_near(found, wanted, ulps, floor=0):
    """In the last places of each true value, or of `floor` where that is larger."""
    info = ml_dtypes.finfo(found.dtype)
    for value, true in zip(exact(found), wanted, strict=True):
        if abs(true) > Decimal(float(info.max)) * (1 + Decimal(float(info.eps)) / 4):
            assert value == Decimal("inf").copy_sign(true)
        else:
            size = max(abs(float(true)), floor, float(info.smallest_normal))
            ulp = math.ldexp(float(info.eps), math.frexp(size)[1] - 1)
            assert abs(value - true) <= Decimal(ulps * ulp), (float(value), float(true))


def average(values):
    return sum(values) / len(values)


def rounded_once(T, in_f32):
    """The error to allow: a narrow float hides that of f32."""
    return in_f32 if T == "f32" else 0.51


@every_float
@pytest.mark.parametrize("length", [3, 257])
def test_mean(evaluate, T, length):
    x = rows(FLOATS[T], length)
    wanted = [average(exact(row)) for row in x]
    assert_near(evaluate(f"mean(x, -1, acc = {T})", x=x), wanted, rounded_once(T, 1.5))
    assert_near(evaluate("mean(x, -1, acc = f32)", x=x), wanted, 1.5)


@pytest.mark.parametrize("T", ["f16", "bf16"])
@pytest.mark.parametrize("length", [1024, 2049, 70_001])
def test_the_mean_of_a_constant_is_that_constant(evaluate, T, length):
    values = np.array([100, 0.1, -60_000, 1e-7, 1], FLOATS[T])
    found = evaluate(f"mean(x, -1, acc = {T})", x=np.repeat(values[:, None], length, 1))
    assert found.tolist() == values.tolist()


@pytest.mark.parametrize("length", [3, 33, 1000])
def test_the_mean_of_a_constant_is_that_constant_in_f32(evaluate, length):
    values = np.random.default_rng(0).uniform(-1, 1, (3, 100)) * [[1], [3e38], [1e-38]]
    values = np.r_[values.ravel(), np.inf, -np.inf].astype(np.float32)
    assert (
        evaluate("mean(x, -1)", x=np.repeat(values[:, None], length, 1)).tolist() == values.tolist()
    )


def test_f64_has_the_same_guards(evaluate):
    x = np.array([[1e308, 1.5e308], [1e-300, 3e-300]])
    assert evaluate("mean(x, -1)", x=x)[0] == 1.25e308
    np.testing.assert_allclose(evaluate("layer_norm(x, eps = 0)", x=x), [[-1, 1]] * 2, 1e-15)
    np.testing.assert_allclose(evaluate("rms_norm(x, eps = 0)", x=x)[1], np.sqrt([0.2, 1.8]), 1e-15)


@every_float
@pytest.mark.parametrize("eps", [0, 2**-120, 2**-20])
def test_rms_norm(evaluate, T, eps):
    x = rows(FLOATS[T], 33)
    for row, found in zip(map(exact, x), evaluate(f"rms_norm(x, eps = {eps})", x=x), strict=True):
        root = (average([v * v for v in row]) + Decimal(eps)).sqrt()
        assert_near(found, [v / root for v in row], rounded_once(T, 2.5))


@every_float
@pytest.mark.parametrize("eps", [2**-120, 2**-17])
def test_layer_norm(evaluate, T, eps):
    x = rows(FLOATS[T], 33)
    results = evaluate(f"layer_norm_with_stats(x, eps = {eps})", x=x)
    for row, y, mean, rstd in zip(map(exact, x), *results, strict=True):
        centre = average(row)
        root = (average([(v - centre) ** 2 for v in row]) + Decimal(eps)).sqrt()
        assert_near(y, [(v - centre) / root for v in row], rounded_once(T, 32), floor=1)
        assert_near(mean, [centre], 1.5)
        assert_near(rstd, [1 / root], 3)
        if len(set(row)) == 1:
            assert (exact(mean), y.any()) == (row[:1], False)


def test_a_long_constant_row_of_f16_is_normalised_to_zeros(evaluate):
    x = np.repeat(np.linspace(50_000, 65_000, 20).astype(np.float16)[:, None], 30_001, 1)
    assert not evaluate("layer_norm(x)", x=x).any()


def test_a_norms_epsilon_may_differ_by_element(evaluate):
    x, eps = np.float32([[3e30, 4e30], [3e-30, 4e-30]]), np.float32([0, 1e-44])
    wanted = x / np.sqrt((x.astype(float) ** 2).mean(-1, keepdims=True) + eps)
    np.testing.assert_allclose(evaluate("rms_norm(x, eps = e)", x=x, e=eps), wanted, 1e-6)


def sigmoid(x):
    return 1 / (1 + (-x).exp())


def softplus(x):
    return max(x, 0) + (1 + (-abs(x)).exp()).ln()


ACTIVATIONS = {
    "sigmoid(x)": sigmoid,
    "silu(x)": lambda x: x * sigmoid(x),
    "gelu(x)": lambda x: x * Decimal(math.erfc(-float(x) / 2**0.5)) / 2,
    "gelu(x, tanh)": lambda x: (
        x * sigmoid(Decimal(8 / math.pi).sqrt() * (x + Decimal("0.044715") * x**3))
    ),
    "softplus(x)": softplus,
    "mish(x)": lambda x: x * (2 * sigmoid(2 * softplus(x)) - 1),
    "leaky_relu(x)": lambda x: x / 100 if x < 0 else x,
    "elu(x)": lambda x: x.exp() - 1 if x < 0 else x,
    "hard_sigmoid(x)": lambda x: min(max(x + 3, Decimal(0)), Decimal(6)) / 6,
    "hard_swish(x)": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "round_away(x)": lambda x: x.to_integral_value(decimal.ROUND_HALF_UP),
    "log1p(abs(x))": lambda x: (1 + abs(x)).ln(),
    "expm1(x)": lambda x: x.exp() - 1,
    "erf(x)": lambda x: Decimal(math.erf(x)),
}


@every_float
@pytest.mark.parametrize("call", ACTIVATIONS)
def test_activations(evaluate, T, call):
    sizes = np.r_[
        rows(FLOATS[T], 2)[:18, 0], np.array([0.4999, -0.4999, 2.5, -2.5, 80, -80], FLOATS[T])
    ]
    wanted = list(map(ACTIVATIONS[call], exact(sizes)))
    floor = 2**-120 if call in ("silu(x)", "mish(x)") else 0  # the factor of `x` is subnormal
    assert_near(evaluate(call, x=sizes), wanted, rounded_once(T, 8 if "gelu" in call else 3), floor)


@every_float
def test_rsqrt(evaluate, T):
    x = np.abs(rows(FLOATS[T], 2)[:18, 0])
    assert_near(evaluate("rsqrt(x)", x=x), [1 / v.sqrt() for v in exact(x)], 1.5)


@every_float
@pytest.mark.parametrize("function", ["softmax", "masked_softmax"])
def test_softmax(evaluate, T, function):
    x = rows(FLOATS[T], 9)
    for row, found in zip(map(exact, x), evaluate(f"{function}(x, acc = {T})", x=x), strict=True):
        weights = [(v - max(row)).exp() for v in row]
        assert_near(found, [w / sum(weights) for w in weights], 2, floor=0.25)


@pytest.mark.parametrize(
    "call", ["softmax(x, acc = f32)", "softmax(x, acc = f16)", "masked_softmax(x, acc = f16)"]
)
def test_softmax_of_more_elements_than_f16_can_count(evaluate, call):
    found = evaluate(call, x=np.full(70_000, 100, np.float16))
    assert set(found.tolist()) == {float(np.float16(1 / 70_000))}


@every_float
def test_softmax_merge_shares_a_sum_that_overflows(evaluate, T):
    top = np.array(ml_dtypes.finfo(FLOATS[T]).max)
    _, total, old, new = evaluate("softmax_merge(m, s, m, s)", m=np.zeros((), top.dtype), s=top)
    assert (total, old, new) == (np.inf, 0.5, 0.5)


@pytest.mark.parametrize(
    ("T", "acc", "size"),
    [("f16", "f16", 32), ("f16", "f16", 60_000), ("bf16", "f32", 1e30), ("f32", "f32", 1e30)],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_attention_whose_scores_overflow(evaluate, T, acc, size, sign):
    """Two keys tie and the third is far behind, so the result is the mean of two values."""
    query = np.full((2, 64), size * sign).astype(FLOATS[T])
    key = (np.array([[1], [1], [0.5] if sign > 0 else [1.0625]]) * np.full(64, size)).astype(
        FLOATS[T]
    )
    value = np.array([[2], [4], [100]], FLOATS[T])
    found = evaluate(f"attention(q, k, v, acc = {acc})", q=query, k=key, v=value)
    assert found.tolist() == [[3], [3]]


@every_float
@pytest.mark.parametrize("count_pads", ["true", "false"])
def test_avg_pool2d(evaluate, T, count_pads):
    x = rows(FLOATS[T], 6)
    call = f"avg_pool2d(x, [3, 3], pads = [1, 0, 0, 0], count_pads = {count_pads})"
    wanted = [sum(exact(row)) / (9 if count_pads == "true" else 6) for row in x]
    assert_near(evaluate(call, x=x.reshape(-1, 2, 3)), wanted, rounded_once(T, 1.5))


def test_quantisation_scales(evaluate):
    x = rows(np.float32, 9)
    x = x[np.abs(x).max(-1) > 1e-12]
    wanted = [max(map(abs, exact(row))) / 127 for row in x]
    assert_near(evaluate("symmetric_scale(x, i8)", x=x), wanted, 0.51)
    scale, zero = evaluate("asymmetric_scale(x, u8)", x=x)
    ends = [(min(0, *exact(row)), max(0, *exact(row))) for row in x]
    assert_near(scale, [(high - low) / 255 for low, high in ends], 1.5)
    for point, (low, high) in zip(exact(zero), ends, strict=True):
        assert abs(point + low * 255 / (high - low)) < 0.501


def test_quantised_steps_beyond_f16(evaluate):
    x, step = np.float16([100, -100, 0.25]), 2**-10
    assert evaluate(f"quantise(x, {step}, i32)", x=x).tolist() == [102_400, -102_400, 256]
    q = np.int32([102_400, -102_400, 256])
    assert evaluate(f"dequantise(q, {step}, f16)", q=q).tolist() == x.tolist()
    q, zero = np.uint16([65_535]), np.uint16([65_535])
    assert evaluate("dequantise(q, 1, f16, zero)", q=q, zero=zero).tolist() == [0]


@every_float
def test_rope_at_the_limits(evaluate, T):
    x = rows(FLOATS[T], 2)[:18]
    wanted = [v for a, b in map(exact, x) for v in (a * 3 / 4 - b / 8, b * 3 / 4 + a / 8)]
    assert_near(evaluate("rope(x, 0.75, 0.125)", x=x), wanted, rounded_once(T, 1.5))


@pytest.mark.parametrize(
    ("T", "high"),
    [
        ("f16", 65504),
        ("bf16", 3e38),
        ("f32", 3e38),
        ("f32", 1e-42),
        ("f64", 1e-310),
        ("f64", 1e308),
    ],
)
def test_uniform_fills_a_range_at_the_limits(run, T, high):
    x = run(f"input x: {T}[4000] ~ uniform(-{high}, {high})\noutput y: i8[] = 0")["x"]
    quartiles = np.quantile(x.astype(np.float64) / high, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=0.06)


@every_float
def test_running_products_whose_middle_runs_leave_the_range(evaluate, T):
    top = float(ml_dtypes.finfo(FLOATS[T]).max) / 3
    x = np.array([1 / top, 0.25, top, top, 1 / top, 1 / top, top, 0.7, 0], FLOATS[T])
    wanted = list(itertools.accumulate(exact(x), operator.mul))
    assert_near(evaluate("cumprod(x)", x=x), wanted, rounded_once(T, 4))
    first = np.r_[x[:1], np.zeros(8, x.dtype)]
    assert_near(
        evaluate("linear_recurrence(x, first)", x=x, first=first), wanted, rounded_once(T, 4)
    )


def test_boxes_whose_areas_are_beyond_f16(evaluate):
    boxes = np.float16([[0, 0, 300, 400], [0, 0, 300, 800]])
    assert evaluate("box_iou(x, x)", x=boxes).tolist() == [[1, 0.5], [0.5, 1]]
