"""The library's activations, norms, attention and windows, against plain formulas."""

import math
from decimal import Decimal, localcontext

import ml_dtypes
import numpy as np
import pytest

from opdsl.support.errors import OpdslError

CHANCE = np.random.default_rng(0)
QUERY, KEY, VALUE = (
    CHANCE.normal(size=shape) for shape in [(2, 3, 5, 4), (2, 1, 7, 4), (2, 1, 7, 6)]
)
IMAGES = CHANCE.integers(-128, 128, (2, 4, 7, 9), np.int8)
WEIGHTS = CHANCE.integers(-128, 128, (6, 2, 2, 3), np.int8)
POINTS = np.concatenate([np.linspace(-110, 110, 89), np.linspace(-13, 6, 77), [1e-4, -1e-4]])


def tanh(x):
    return 1 - 2 / (1 + (2 * x).exp())


def gelu_by_tanh(x):
    return x * (1 + tanh(Decimal(2 / math.pi).sqrt() * (x + Decimal("0.044715") * x**3))) / 2


# The textbook formulas, with enough digits to survive their own cancellation.
ACTIVATIONS = {
    "sigmoid(x)": lambda x: 1 / (1 + (-x).exp()),
    "silu(x)": lambda x: x / (1 + (-x).exp()),
    "gelu(x)": lambda x: float(x) * math.erfc(-float(x) / math.sqrt(2)) / 2,
    "gelu(x, tanh)": gelu_by_tanh,
    "softplus(x)": lambda x: (1 + x.exp()).ln(),
    "mish(x)": lambda x: x * tanh((1 + x.exp()).ln()),
    "leaky_relu(x)": lambda x: max(x, x / 100),
    "leaky_relu(x, 3)": lambda x: 3 * x if x < 0 else x,
    "elu(x, 1.5)": lambda x: x if x > 0 else (x.exp() - 1) * 3 / 2,
    "hard_sigmoid(x)": lambda x: sorted([0, (x + 3) / 6, 1])[1],
    "hard_swish(x)": lambda x: x * sorted([0, (x + 3) / 6, 1])[1],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("call", ACTIVATIONS)
def test_an_activation_keeps_its_precision_in_the_tails(evaluate, call, dtype):
    x, limits = POINTS.astype(dtype), ml_dtypes.finfo(dtype)
    with localcontext() as context:
        context.prec = 70
        exact = [float(ACTIVATIONS[call](Decimal(float(point)))) for point in x]
    found = evaluate(call, x=x)
    assert found.dtype == dtype
    # In GELU's tail, the rounding of an exponent near 100 is the result's relative error.
    rtol = float(limits.eps) / 2 + (2e-5 if "gelu" in call else 4e-7)
    atol = max(float(limits.smallest_subnormal), 2e-43)
    np.testing.assert_allclose(found.astype(float), exact, rtol, atol)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("call", ["silu(x)", "gelu(x)", "gelu(x, tanh)", "softplus(x)", "mish(x)"])
def test_a_smooth_relu_does_not_overflow(evaluate, call, dtype):
    top = np.finfo(dtype).max
    found = evaluate(call, x=np.array([-top, top, np.inf, np.nan], dtype))
    np.testing.assert_array_equal(found, [0, top, np.inf, np.nan])


def test_slopes_may_be_a_tensor(agrees):
    agrees("leaky_relu(x, row)", lambda x, row: np.where(x < 0, x * row, x))


def test_masked_softmax_gives_zero_only_where_all_is_masked(evaluate):
    x = np.array([[-np.inf] * 4, [0, -np.inf, 0, -np.inf], [-1e30] * 4, [0, np.nan, 0, 0]], "f4")
    wanted = np.array([[0] * 4, [0.5, 0, 0.5, 0], [0.25] * 4, [np.nan] * 4])
    np.testing.assert_array_equal(evaluate("masked_softmax(x)", x=x), wanted)
    np.testing.assert_array_equal(evaluate("masked_softmax(x, 0)", x=x.T), wanted.T)


def test_norms_over_several_axes(evaluate):
    x, gamma, beta = QUERY, QUERY[0, 0], QUERY[1, 1]
    mean, variance = x.mean((2, 3), keepdims=True), x.var((2, 3), keepdims=True)
    given = {"x": x, "gamma": gamma, "beta": beta}
    found = evaluate("rms_norm(x, gamma, 0.5, [2, 3])", **given)
    np.testing.assert_allclose(found, gamma * x / np.sqrt(variance + mean**2 + 0.5), 1e-12)
    y, centre, rstd = evaluate("layer_norm_with_stats(x, gamma, beta, 0.5, [2, 3])", **given)
    np.testing.assert_allclose(y, gamma * (x - mean) / np.sqrt(variance + 0.5) + beta, 1e-12)
    np.testing.assert_allclose([centre, rstd], [mean, (variance + 0.5) ** -0.5], 1e-12)


def test_norms_survive_large_values(evaluate):
    assert evaluate("rms_norm(x)", x=np.array([6e4, -6e4], "f2")).tolist() == [1, -1]
    far_from_zero = np.array([1e7 - 2, 1e7 + 2], "f4")
    assert evaluate("layer_norm(x, eps = 0)", x=far_from_zero).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("interleaved", "wanted"), [("false", [-3, 2, 1, 4]), ("true", [-2, 1, 3, 4])]
)
def test_rope_turns_the_first_pair_by_a_right_angle(evaluate, interleaved, wanted):
    x = np.array([1, 2, 3, 4], "f2")
    assert evaluate(f"rope(x, [0, 1], [1, 0], {interleaved})", x=x).tolist() == wanted


@pytest.mark.parametrize(
    ("options", "masked", "causal", "scale"),
    [
        ("scale = none", False, False, 0.5),
        ("causal = true", False, True, 0.5),
        ("keep, true, 0.3", True, True, 0.3),
    ],
)
def test_attention_with_heads_that_share_their_keys(evaluate, options, masked, causal, scale):
    keep = np.arange(35).reshape(5, 7) % 3 > 0
    keep[1] = False
    wanted = np.zeros((2, 3, 5, 6))
    for b, n, s in np.ndindex(2, 3, 5):
        seen = [k for k in range(s + 3 if causal else 7) if keep[s, k] or not masked]
        weights = np.exp(KEY[b, 0, seen] @ QUERY[b, n, s] * scale)
        wanted[b, n, s] = weights / weights.sum() @ VALUE[b, 0, seen]
    found = evaluate(f"attention(q, k, v, {options})", q=QUERY, k=KEY, v=VALUE, keep=keep)
    np.testing.assert_allclose(found, wanted, 1e-11)


def test_attention_rounds_the_probabilities_to_the_values_dtype(evaluate):
    found = evaluate("attention(x, x, x, acc = f32)", x=np.ones((3, 1), "f2"))
    assert found.tolist() == [[3 * float(np.float16(1 / 3))]] * 3


def windows_of(x, fill, dilation=(2, 1)):
    """2 x 3 windows at strides of 2 and 3, with 1 row above and 2 columns left, 1 right."""
    framed = np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 1)], constant_values=fill)
    reach = (dilation[0] + 1, 2 * dilation[1] + 1)
    every = np.lib.stride_tricks.sliding_window_view(framed, reach, axis=(2, 3))
    return every[:, :, ::2, ::3, :: dilation[0], :: dilation[1]]


GEOMETRY = "[2, 3], [1, 0, 2, 1], [2, 1]"


def test_patches_and_im2col(agrees):
    agrees(f"patches(x, [2, 3], {GEOMETRY}, -7)", lambda x: windows_of(x, -7), x=IMAGES)
    cut = windows_of(IMAGES, -7)
    rows = np.stack([cut[:, :, h, w].reshape(2, -1) for h, w in np.ndindex(cut.shape[2:4])], 1)
    agrees(f"im2col(x, [2, 3], {GEOMETRY}, -7)", lambda x: rows, x=IMAGES)


def test_conv2d_of_integers_in_groups(agrees):
    def grouped(x, w):
        halves = zip(np.split(windows_of(x, 5), 2, 1), np.split(w, 2), strict=True)
        return np.hstack([np.einsum("nchwij,ocij->nohw", *half, dtype="i4") for half in halves])

    agrees(f"conv2d(x, w, {GEOMETRY}, 2, fill = 5, acc = i32)", grouped, x=IMAGES, w=WEIGHTS)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_padding_never_wins_a_max_pool(agrees, dtype):
    negative = np.minimum(IMAGES, ~IMAGES).astype(dtype)
    call = f"max_pool2d(x, [2, 3], {GEOMETRY})"
    agrees(call, lambda x: windows_of(x, -128).max((4, 5)), x=negative)


@pytest.mark.parametrize(("count_pads", "fill"), [("true", 0), ("false", np.nan)])
def test_avg_pool2d(agrees, count_pads, fill):
    def means(x):
        return np.nanmean(windows_of(x.astype(float), fill, (1, 1)), (4, 5)).astype("f2")

    call = f"avg_pool2d(x, [2, 3], pads = [1, 0, 2, 1], count_pads = {count_pads})"
    agrees(call, means, x=IMAGES.astype("f2"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("sigmoid(i)", "`sigmoid` takes floats, not i8"),
        ("rope(x, 1, 0)", "the last axis has 9 elements"),
        ("max_pool2d(x, [2])", "each list a height and a width"),
        ("patches(x, [2, 2], pads = [1, 1])", "before and after each of 2 axes"),
        ("patches(x, [2, 2], stride = [1, 0])", "a stride is 1 or more"),
        ("patches(x, [2, 2], dilation = [0, 1])", "a dilation is 1 or more"),
        ("im2col(x[0], [2, 2])", "im2col takes"),
        ("conv2d(x[0], x)", "data and weights of 4 axes"),
        ("conv2d(x, x[:, :3])", "the weights take 3 channels, but x has 4"),
    ],
)
def test_misuse_is_explained(case, call, message):
    with pytest.raises(OpdslError, match=message):
        case(f"input x: f32[2, 4, 7, 9]; input i: i8[3]; output y: f32[] = sum({call})")


@pytest.mark.parametrize("dtype", ["f8e4m3", "f8e8m0", "f8e5m2", "f4e2m1", "u8"])
def test_padding_never_wins_in_a_dtype_of_any_range(evaluate, dtype):
    pooled = f"max_pool2d(cast([[1, 2], [4, 1]], {dtype}), [2, 2], pads = [1, 1, 1, 1])"
    assert evaluate(f"cast({pooled}, f32)").tolist() == [[1, 2], [4, 1]]


@pytest.mark.parametrize("causal", [False, True])
def test_heads_of_queries_share_one_of_keys(agrees, causal):
    chance = np.random.default_rng(5)
    q, (k, v) = chance.normal(size=(6, 3, 4)), chance.normal(size=(2, 2, 5, 4))
    keep = (chance.random((2, 3, 5)) < 0.7) | (np.arange(5) == 0)

    def by_heads(q, k, v, keep):
        k, v, keep = (each.repeat(3, 0) for each in (k, v, keep))
        weights = np.exp(q @ k.swapaxes(1, 2) / 2) * (np.tril(keep, 2) if causal else keep)
        return weights / weights.sum(-1, keepdims=True) @ v

    call = f"grouped_attention(q, k, v, keep, {str(causal).lower()})"
    agrees(call, by_heads, ulps=1000, q=q, k=k, v=v, keep=keep)
