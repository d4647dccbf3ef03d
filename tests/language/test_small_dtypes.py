"""The dtypes of 8 bits and fewer in expressions."""

import operator

import ml_dtypes
import numpy as np
import pytest

from opdsl.support.errors import OpdslError

f32 = np.float32
FLOATS = ["f8e4m3", "f8e5m2", "f8e8m0", "hif8", "f4e2m1", "f4e1m2"]


@pytest.mark.parametrize(
    ("dtype", "peer"), [("f8e4m3", ml_dtypes.float8_e4m3fn), ("f8e5m2", ml_dtypes.float8_e5m2)]
)
@pytest.mark.parametrize(
    ("symbol", "function"),
    [("+", operator.add), ("*", operator.mul), ("/", operator.truediv), ("<", operator.lt)],
)
def test_every_pair_of_codes_agrees_with_ml_dtypes(evaluate, dtype, peer, symbol, function):
    codes = np.arange(256, dtype=np.uint8)
    written = f"cast(bitcast(c[:, none], {dtype}) {symbol} bitcast(c, {dtype}), f32)"
    with np.errstate(all="ignore"):
        wanted = function(codes.view(peer)[:, None], codes.view(peer)).astype(f32)
    np.testing.assert_array_equal(evaluate(written, c=codes), wanted)


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("bitcast(cast([-8, -1, 7], i4), u4)", [8, 15, 7]),
        ("bitcast(cast([8, 15, 7], u4), i4)", [-8, -1, 7]),
        ("bitcast(cast([-1, 3], i4), f4e2m1)", [-6, 1.5]),
        ("bitcast(cast([-6, 1.5], f4e2m1), i4)", [-1, 3]),
        ("bitcast(cast([-6, 1.5], f4e2m1), f4e1m2)", [-1.75, 0.75]),
        ("bitcast(cast([-128, 8], i8), hif8)", [np.nan, 1]),
        ("cast([0.3, 100, -500], f8e4m3, saturate = true)", [0.3125, 96, -448]),
        ("cast([inf, nan], f4e2m1)", [6, 0]),
        ("cast([true, false], u1)", [1, 0]),
        ("cast([2, -1], u1)", [1, 0]),
        ("~cast([0, 1], u1)", [1, 0]),
        ("cast([4, 6], f4e2m1) * 2", [6, 6]),
        ("cast([2, 8], f8e8m0) * 0.25", [0.5, 2]),
        ("where([true, false], cast(1, hif8), -0.3)", [1, -0.3125]),
        ("cast([-0.0, 0.5], f4e2m1) == 0", [1, 0]),
        ("max(cast([-6, -0.5, -3], f4e2m1))", -0.5),
        ("min(cast([7, -8, 0], i4))", -8),
        ("sum(full([100], 7, i4), acc = i32)", 700),
        ("sum(full([3], 7, i4), acc = i4)", 5),
        ("sum(full([100], 448, f8e4m3), acc = f32)", 44800),
        ("cumsum(full([4], 6, f8e5m2), 0, f8e5m2, linebyline)", [6, 12, 16, 24]),
        ("matmul(full([1, 9], -8, i4), full([9, 1], 7, i4), acc = i32)", [[-504]]),
        ("matmul(full([1, 9], 1.5, hif8), full([9, 1], 3, hif8), acc = f32)", [[40.5]]),
        ("zeros([1], f8e8m0)", [2.0**-127]),
        ("padded(cast([4], f8e8m0), [2])", [4, 2.0**-127]),
    ],
)
def test_expression(evaluate, written, wanted):
    np.testing.assert_array_equal(evaluate(f"cast({written}, f64)"), wanted)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("cast(1, f8e4m3) < inf", "f8e4m3 has no inf"),
        ("cast(1, f4e2m1) * nan", "f4e2m1 has no nan"),
        ("cast(1, f4e1m2) * 2", "2 does not fit f4e1m2"),
        ("cast(1, f8e8m0) * -1", "-1 does not fit f8e8m0"),
        ("cast(1, i4) + 8", "8 does not fit i4"),
        ("bitcast(cast(1, i4), u8)", "cannot read the 4 bits of i4 as u8"),
        ("sum(cast([1], f8e4m3))", "must name its accumulator"),
        ("sum(cast([1], f8e8m0), acc = f16)", "cannot accumulate f8e8m0 in f16"),
        ("sum(cast([1], f8e4m3), acc = hif8)", "cannot accumulate f8e4m3 in hif8"),
    ],
)
def test_mistake(evaluate, written, message):
    with pytest.raises(OpdslError, match=message):
        evaluate(written)


@pytest.mark.parametrize("dtype", [*FLOATS, "i4", "u4", "u2", "u1"])
def test_the_default_distribution_is_finite_and_varied(run, dtype):
    drawn = run(f"input x: {dtype}[500];  output y: f32[500] = cast(x, f32)")["y"]
    assert np.isfinite(drawn).all()
    assert len(set(drawn.tolist())) >= {"u1": 2, "u2": 4}.get(dtype, 5)
