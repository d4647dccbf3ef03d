"""The quantisation and MX libraries against their formulas, in plain NumPy and exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from opdsl.support.errors import OpdslError

f32 = np.float32
RANGES = {"i8": (-128, 127), "u8": (0, 255), "i4": (-8, 7), "u4": (0, 15)}
ELEMENTS = {
    "f8e4m3": (ml_dtypes.float8_e4m3fn, 448, 8),
    "f8e5m2": (ml_dtypes.float8_e5m2, 57344, 15),
    "f4e2m1": (ml_dtypes.float4_e2m1fn, 6, 2),
}
# How a scale's elements are chosen, and the parts of a 6 x 10 matrix that share one.
GRAINS = {
    "axis = none": [np.s_[:, :]],
    "axis = -1": [np.s_[row : row + 1, :] for row in range(6)],
    "axis = 0": [np.s_[:, col : col + 1] for col in range(10)],
    "axis = -1, group = 4": [np.s_[r : r + 1, c : c + 4] for r in range(6) for c in (0, 4, 8)],
    "axis = 0, group = 3": [np.s_[r : r + 3, c : c + 1] for r in (0, 3) for c in range(10)],
}
X = np.random.default_rng(0).normal(1, 3, (6, 10)).astype(f32)


def grouping(grain):
    return f", {grain}" if "group" in grain else ""


@pytest.mark.parametrize("dtype", ["i8", "i4"])
@pytest.mark.parametrize("grain", GRAINS)
def test_symmetric(evaluate, grain, dtype):
    scale = evaluate(f"symmetric_scale(x, {dtype}, {grain})", x=X)
    q = evaluate(f"quantise(x, s, {dtype}{grouping(grain)})", x=X, s=scale)
    back = evaluate(f"dequantise(q, s, f32{grouping(grain)})", q=q, s=scale)
    for part, step in zip(GRAINS[grain], scale.ravel(), strict=True):
        assert step == np.abs(X[part]).max() / f32(RANGES[dtype][1])
        np.testing.assert_array_equal(q[part], np.rint(X[part] / step))
        np.testing.assert_array_equal(back[part], q[part].astype(f32) * step)


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize("grain", GRAINS)
def test_asymmetric(evaluate, grain, dtype):
    low, high = RANGES[dtype]
    scale, zero = evaluate(f"asymmetric_scale(x, {dtype}, {grain})", x=X)
    q = evaluate(f"quantise(x, s, {dtype}, z{grouping(grain)})", x=X, s=scale, z=zero)
    back = evaluate(f"dequantise(q, s, f32, z{grouping(grain)})", q=q, s=scale, z=zero)
    for part, step, point in zip(GRAINS[grain], scale.ravel(), zero.ravel(), strict=True):
        least, most = X[part].min(initial=0), X[part].max(initial=0)
        assert step == (most - least) / f32(high - low)
        assert point == low - round(float(least / step))
        np.testing.assert_array_equal(q[part], np.clip(np.rint(X[part] / step) + point, low, high))
        np.testing.assert_array_equal(back[part], (q[part].astype(f32) - f32(point)) * step)


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("quantise(x, 0.5, i8, round = floor)", [2, -3, 127, -128, 0]),
        ("quantise(x, 0.5, u8, 200, ceil)", [203, 198, 255, 0, 200]),
        ("quantise(x, 0.5, i32, -5)", [-3, -7, 2**31 - 1, -(2**31), -5]),
        ("quantise(x, 0.5, f8e4m3)", [2.5, -2.5, 448, -448, 0]),
        ("quantise(x[:4], cast([0.5, 1], f32), u4, 8, group = 2)", [10, 6, 15, 0]),
    ],
)
def test_rounding_and_saturation(evaluate, written, wanted):
    x = f32([1.25, -1.25, 1e30, -np.inf, np.nan])
    assert evaluate(f"cast({written}, f64)", x=x).tolist() == wanted


def test_a_channel_of_zeros_has_a_positive_scale_and_a_zero_point_of_0(evaluate):
    scale, zero = evaluate("asymmetric_scale(x, i8)", x=np.zeros((1, 4), f32))
    assert (scale.item(), zero.item()) == (f32(1e-12) / f32(255), 0)


def blocks_of_all_sizes():
    """Rows of two blocks and a short one, from subnormal to huge, and a row of zeros."""
    chance = np.random.default_rng(1)
    sizes = np.array([0, *2.0 ** np.arange(-140, 125, 6)])
    return (chance.uniform(-4, 4, (len(sizes), 70)) * sizes[:, None]).astype(f32)


@pytest.mark.parametrize("rule", ["ocp", "nv"])
@pytest.mark.parametrize("dtype", ELEMENTS)
@pytest.mark.parametrize("axis", [-1, 0])
def test_mx_blocks(evaluate, axis, dtype, rule):
    peer, largest, top_exponent = ELEMENTS[dtype]
    x = blocks_of_all_sizes()
    turned = np.transpose if axis == 0 else np.asarray
    call = f"mx_quantise(x, {dtype}, {axis}, {rule})"
    q, codes = map(turned, evaluate(call, x=turned(x)))
    back = turned(evaluate(f"mx_dequantise({call}[0], {call}[1], f64, {axis})", x=turned(x)))
    assert codes.shape == (len(x), 3)
    for row, block in np.ndindex(codes.shape):
        part = np.s_[row, 32 * block : 32 * block + 32]
        top = float(np.abs(x[part]).max())
        if rule == "ocp":
            power = max([-127, *(p for p in range(-127, 128) if 2.0 ** (p + top_exponent) <= top)])
        else:
            power = min(p for p in range(-127, 128) if top <= largest * 2.0**p)
        assert codes[row, block] == power + 127
        wanted = np.clip(x[part].astype(float) / 2.0**power, -largest, largest).astype(peer)
        assert q[part].tobytes() == wanted.tobytes()
        np.testing.assert_array_equal(back[part], wanted.astype(float) * 2.0**power)


@pytest.mark.parametrize(
    ("rule", "wanted"), [("ocp", [255, 247, 127, 127, 126]), ("nv", [255, 254, 127, 128, 127])]
)
def test_mx_scales_at_the_edges(evaluate, rule, wanted):
    x = f32([[np.nan, 1], [-np.inf, 1], [448, 1], [449, 1], [255.9, 1]])
    assert evaluate(f"mx_scale(x, f8e4m3, rule = {rule})", x=x).ravel().tolist() == wanted


def test_mx_matmul_ignores_the_scale_that_makes_the_count_even(evaluate):
    a, b = np.ones((1, 70), f32), np.full((70, 1), 1.5, f32)
    written = "mx_matmul(cast(a, hif8), cast(s, f8e8m0), cast(b, f4e2m1), cast(t, f8e8m0))"
    found = evaluate(written, a=a, b=b, s=f32([[1, 2, 4, np.nan]]), t=f32([[8], [1], [0.5]]))
    assert found.tolist() == [[1.5 * (32 * 8 + 32 * 2 + 6 * 2)]]


def test_scales_are_stored_in_pairs(evaluate):
    x = np.array([[1, 2], [3, 4], [5, 6]])
    assert evaluate("scale_pairs(x, 0)", x=x).tolist() == [[[1, 3], [2, 4]], [[5, 0], [6, 0]]]
    assert evaluate("scale_pairs(x, -1)", x=x.T).ravel().tolist() == [1, 3, 5, 0, 2, 4, 6, 0]


@pytest.mark.parametrize("bits", [10, 11])
@pytest.mark.parametrize("mode", ["rint", "round"])
def test_hf32(evaluate, bits, mode):
    def exact(number):
        step = Fraction(2) ** (max(math.frexp(number)[1] - 1, -126) - bits)
        steps = abs(Fraction(number)) / step
        whole = round(steps) if mode == "rint" else math.floor(steps + Fraction(1, 2))
        return math.copysign(whole * step, number)

    near_ties = np.add.outer(np.arange(-8, 9) << 11, [-1, 0, 1]).ravel()
    x = np.add.outer([0x3F800000, 0xC2400000, 0x00800000], near_ties).astype(np.uint32).view(f32)
    found = evaluate(f"hf32(x, {bits}, {mode})", x=x.ravel())
    assert found.tolist() == list(map(exact, x.ravel().tolist()))
    edges = np.uint32([0x7F7FFFFF, 0xFF800000, 0x7F800001, 0xFFFFFFFF]).view(f32)
    found = evaluate(f"hf32(x, {bits}, {mode})", x=edges)
    np.testing.assert_array_equal(found, [np.inf, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("quantise(x, 1, f8e4m3, 3)", "a zero point goes with integers"),
        ("asymmetric_scale(x, f8e4m3)", "a zero point goes with integers"),
        ("dequantise(x, 1, i32)", "makes floats, not i32"),
        ("symmetric_scale(cast(x, f16), i8)", "cast f16 first"),
        ("symmetric_scale(x, i8, none, 4)", "groups run along one axis"),
        ("quantise(full([10], 1, f32), full([2], 1, f32), i8, group = 4)", "groups of 4"),
        ("mx_scale(x, i8)", "MX elements are signed floats"),
        ("mx_scale(cast(x, f64), f8e4m3)", "from f32 or less"),
        ("mx_dequantise(x, cast(x, u8))", "an MX scale is f8e8m0, not u8"),
        ("mx_dequantise(zeros([64], hif8), zeros([3], f8e8m0))", "blocks of 32"),
        ("hf32(cast(x, f16))", "hf32 is a rounded f32"),
    ],
)
def test_mistake(evaluate, written, message):
    with pytest.raises(OpdslError, match=message):
        evaluate(written, x=X)
