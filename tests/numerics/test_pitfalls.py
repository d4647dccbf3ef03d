"""Small inputs that golden generators get wrong, from a spec to the bytes of its files."""

import numpy as np
import pytest
from format_oracle import code_values

f16, f32 = np.float16, np.float32


def read(data, dtype):
    return np.frombuffer(data, dtype).tolist()


@pytest.fixture
def cast(files):
    def run(x, source, target, **settings):
        return files("cast", {"x": x}, N=len(x), Src=source, Dst=target, **settings)["golden"]

    return run


def test_bf16_is_rounded_once(cast):
    from_f64 = cast(np.float64([2 + 2**-7 + 2**-35]), "f64", "bf16")
    from_i32 = cast(np.int32([33685505]), "i32", "bf16")
    assert code_values("bf16")[read(from_f64 + from_i32, "u2")].tolist() == [2.015625, 33816576]


def test_bf16_is_not_truncated(cast):
    x = f32([1.005859375, 1.00390625, 1.01171875])
    assert read(cast(x, "f32", "bf16"), "u2") == [0x3F81, 0x3F80, 0x3F82]
    assert read(cast(np.uint32([0x7F800001]), "f32", "bf16"), "u2") == [0x7FC0]


@pytest.mark.parametrize(
    ("saturate", "wanted"), [(True, [448, 448, 448, -448]), (False, [448, 448, np.nan, np.nan])]
)
def test_fp8_overflows_as_asked(cast, saturate, wanted):
    codes = read(cast(f32([450, 464, 470, -600]), "f32", "f8e4m3", saturate=saturate), "u1")
    np.testing.assert_array_equal(code_values("f8e4m3")[codes], wanted)


def test_i4_takes_half_a_byte_and_an_odd_count_is_padded(cast):
    x = np.int8([1, -2, 7, -8, -1, 3])
    assert cast(x, "i8", "i4").hex(" ") == "e1 87 3f"
    assert cast(x[:5], "i8", "i4").hex(" ") == "e1 87 0f"


def test_a_masked_row_is_nan_unless_the_softmax_is_mask_safe(files):
    found = files(
        """
        input  x: f32[2, 4] = [[-inf, -inf, -inf, -inf], [0, -inf, 0, -inf]]
        output plain: f32[2, 4] = softmax(x)
        output safe:  f32[2, 4] = masked_softmax(x)
        """
    )
    np.testing.assert_array_equal(read(found["golden"], f32), [np.nan] * 4 + [0.5, 0, 0.5, 0])
    assert read(found["golden_safe"], f32) == [0, 0, 0, 0, 0.5, 0, 0.5, 0]


@pytest.mark.parametrize("acc", ["f16", "f32"])
@pytest.mark.parametrize(("shape", "axis"), [([2500, 2], 0), ([2, 2500], 1)])
def test_a_long_f16_sum_does_not_stall(files, shape, axis, acc):
    found = files(
        f"""
        input  x: f16{shape} = 0.5
        output total:   f16[2] = cast(sum(x, {axis}, acc = {acc}), f16)
        output running: f16{shape} = cast(cumsum(x, {axis}, acc = {acc}), f16)
        """
    )
    assert read(found["golden"], f16) == [1250, 1250]
    assert read(found["golden_running"], f16)[-1] == 1250


@pytest.mark.parametrize(("rows", "cols"), [(2500, 16), (1, 2500)])
def test_the_stock_cumsum_does_not_stall(files, rows, cols):
    x = np.full((rows, cols), 0.5, f16)
    found = files("cumsum", {"x": x}, T="f16", M=rows, N=cols, last_axis=rows == 1)
    assert read(found["golden_output_result"], f16)[-1] == 1250


def test_an_integer_matmul_does_not_wrap_at_8_bits(files):
    found = files(
        """
        input  a: i8[1, 3] = [[127, -128, 100]]
        input  b: i8[3, 1] = [[127], [-128], [3]]
        output c: i32[1, 1] = matmul(a, b, acc = i32)
        """
    )
    assert read(found["golden"], "i4") == [32813]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("", [0, 2, 2, -2, 127, -128]),
        (", round = round", [1, 2, 3, -3, 127, -128]),
        (", zero_point = 1", [1, 3, 3, -1, 127, -128]),
    ],
)
def test_ties_and_zero_points(files, options, wanted):
    found = files(
        f"""
        input  x: f32[6] = [0.125, 0.375, 0.625, -0.625, 40, -40]
        output q: i8[6] = quantise(x, 0.25, i8{options})
        """
    )
    assert read(found["golden"], "i1") == wanted


def test_an_empty_channel_quantises_to_zeros(files):
    found = files("dynamic_quant", {"x": f16([[0, 0, 0, 0], [254, -127, 1, 3]])}, M=2, K=4)
    assert read(found["golden"], "i1") == [0, 0, 0, 0, 127, -64, 0, 2]
    empty, full = read(found["golden_scale"], f32)
    assert 0 < empty < np.inf
    assert full == 2


def test_a_short_fractal_is_padded_with_rows(files):
    found = files("relayout", {"x": np.arange(1, 61, dtype=f16)}, B=1, R=3, C=20, T="f16")
    assert len(found["golden"]) == 1024
    assert np.frombuffer(found["golden"], f16)[[16, 48, 256, 291]].tolist() == [21, 0, 17, 60]


def test_tied_values_keep_the_order_of_their_indices(files):
    found = files(
        """
        input  x: f32[5] = [3, 7, 5, 7, 5]
        output values:  f32[3] = top_k(x, 3)[0]
        output indices: i64[3] = top_k(x, 3)[1]
        """
    )
    assert read(found["golden"], f32) == [7, 7, 5]
    assert read(found["golden_indices"], "i8") == [1, 3, 2]


@pytest.mark.parametrize("exponent", ["0.5", "full([4], 0.5, f32)"])
def test_a_power_of_one_half_is_as_in_c_with_any_numpy(files, exponent):
    found = files(
        f"""
        input  x: f32[4] = [-inf, -0.0, 4, inf]
        output root:    f32[4] = x ** {exponent}
        output inverse: f32[4] = x ** -{exponent}
        """
    )
    assert list(map(str, read(found["golden"], f32))) == ["inf", "0.0", "2.0", "inf"]
    assert list(map(str, read(found["golden_inverse"], f32))) == ["0.0", "inf", "0.5", "0.0"]
