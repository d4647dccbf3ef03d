"""The cube's calls, held to NumPy. The factors are small integers, so every sum is exact."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

F16, F32, I8, I32 = np.float16, np.float32, np.int8, np.int32
BIAS, HALF_BIAS, TWICE, HF32, HF32_TOWARD_ZERO = range(1, 6)
on_both_chips = pytest.mark.parametrize("arch", ["2201", "3510"])


@pytest.fixture
def run(built, tmp_path):
    def launch(name, arch, settings, x, y=(), w=(), mode=0):
        for file, array in dict(settings=np.int64(settings), x=x, y=y, w=w).items():
            np.asarray(array).tofile(tmp_path / f"{file}.bin")
        outcome = built("cube.asc", arch).execute(name, "0", str(mode), folder=tmp_path)
        assert (outcome.passed, outcome.messages) == (True, "")
        return outcome.counters

    return launch


@pytest.fixture
def check(run, tmp_path):
    def compare(expected, *arguments, **options):
        counters = run(*arguments, **options)
        stored = np.fromfile(tmp_path / "z.bin", expected.dtype)
        assert_array_equal(stored[: expected.size], expected.ravel())
        return counters

    return compare


def drawn(*shape, limit=8):
    return np.random.default_rng(shape).integers(-limit, limit, shape)


def nibbles(codes):
    return np.uint8(codes[:, ::2] & 15) | np.uint8(codes[:, 1::2] & 15) << 4


def stored(values, dtype):
    return nibbles(values) if dtype == "int4" else values.astype(getattr(ml_dtypes, dtype, dtype))


def summed(values, dtype):
    return values.astype(I32 if dtype.startswith("int") else F32)


def strips(matrix, width):
    starts = range(0, matrix.shape[1], width)
    return np.concatenate([matrix[:, first : first + width].ravel() for first in starts])


@pytest.mark.parametrize(
    ("arch", "dtype"),
    [(arch, t) for arch in ("2201", "3510") for t in ("float16", "bfloat16", "float32", "int8")]
    + [("2201", "int4"), ("3510", "float8_e4m3fn")],
)
def test_a_ragged_product_is_added_to_itself(check, arch, dtype):
    x, y = drawn(35, 70), drawn(41, 70)
    operands = stored(x, dtype), stored(y, dtype)
    check(summed(2 * x @ y.T, dtype), dtype, arch, [35, 41, 70], *operands, mode=TWICE)


@on_both_chips
@pytest.mark.parametrize(("mode", "dtype"), [(BIAS, F32), (HALF_BIAS, F16)])
def test_a_bias_starts_each_row(check, arch, mode, dtype):
    x, y, bias = drawn(20, 24), drawn(41, 24), drawn(41, limit=99)
    check(F32(x @ y.T + bias), "float16", arch, [20, 41, 24], F16(x), F16(y), dtype(bias), mode)


def test_integer_sums_saturate(check):
    x, y, bias = np.full((2, 4), 5), np.array([[5] * 4, [-5] * 4]), [2**31 - 9, 9 - 2**31]
    expected = I32([[2**31 - 1, -(2**31)]] * 2)
    check(expected, "int8", "2201", [2, 2, 4], I8(x), I8(y), I32(bias), BIAS)


@pytest.mark.parametrize("overflows", [0, 1])
def test_float_sums_follow_the_saturation_mode(check, overflows):
    x, y = F16([[np.inf, 1], [1, 2]]), F16([[1, 1], [0, 1], [-1, 1]])
    most, odd = (np.inf, np.nan) if overflows else (np.finfo(F32).max, 0)
    check(F32([[most, odd, -most], [3, 2, 1]]), "float16", "2201", [2, 3, 2, overflows], x, y)


@pytest.mark.parametrize(("arch", "bits"), [("2201", 11), ("3510", 10)])
@pytest.mark.parametrize(
    ("mode", "steps"), [(HF32, [0, 0, 1, 2]), (HF32_TOWARD_ZERO, [0, 0, 1, 1])]
)
def test_hf32_rounds_the_factors(check, arch, bits, mode, steps):
    x = F32(1 + np.array([0.25, 0.5, 0.75, 1.5]) / 2**bits)
    check(F32(1 + np.array(steps) / 2**bits), "float32", arch, [4, 1, 1], x, F32([1]), mode=mode)


@pytest.mark.parametrize(
    ("arch", "dtype", "mode"),
    [("2201", dtype, 0) for dtype in ("float16", "float32")]
    + [("2201", dtype, 1) for dtype in ("float16", "int8", "int4")]
    + [("3510", dtype, 0) for dtype in ("float16", "float32", "int8")]
    + [("3510", "int8", mode) for mode in (1, 2)],
)
def test_each_transposing_load_gives_the_right_matrix(check, arch, dtype, mode):
    x, y = drawn(20, 70), drawn(70, 74)
    operands = stored(x, dtype), stored(y, dtype)
    check(summed(x @ y, dtype), f"untransposed_{dtype}", arch, [20, 74, 70], *operands, mode=mode)


@on_both_chips
def test_one_row_is_read_as_a_plain_vector(check, arch):
    x, y = drawn(300), drawn(20, 300)
    check(F32(y @ x), "Vector", arch, [1, 20, 300], F16(x), F16(y))


@pytest.mark.parametrize(("arch", "mode"), [("2201", 0), ("3510", 0), ("3510", 1), ("3510", 2)])
def test_a_copy_to_nz_pads_its_rows_with_zeros_and_leaves_the_gaps(check, arch, mode):
    rows, columns = (7, 3) if mode == 2 else (8, 23)
    x, expected = np.arange(1, 2001, dtype=np.int16), np.full(4096, -1, np.int16)
    for matrix, row, column in np.ndindex(2, 8, 4 if mode == 2 else 32):
        source = column * 40 + row if mode == 1 else row * 40 + column
        target = row * 4 + column if mode == 2 else (column // 16 * 37 + row * 2) * 16 + column % 16
        is_inside = row < rows and column < columns
        expected[matrix * 320 + target] = x[matrix * 1000 + source] if is_inside else 0
    check(expected, "Staged", arch, [rows, columns], x, mode=mode)


def unrolled(image):
    """For the kernel's 2 x 3 filter, with its padding, strides and dilation."""
    padded = np.pad(image, [(3, 0), (1, 2), (0, 0)], constant_values=5)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))[:, ::2, :, ::2]
    by_tap = windows.transpose(0, 1, 3, 4, 2).reshape(-1, 6, image.shape[2])
    groups = [by_tap[:, :, first : first + 16] for first in range(0, image.shape[2], 16)]
    return np.hstack([group.reshape(len(by_tap), -1) for group in groups])


@on_both_chips
@pytest.mark.parametrize(
    ("mode", "channels", "rows", "columns"),
    [
        (0, 32, (0, 60), (0, 192)),
        (0, 20, (5, 60), (32, 120)),
        (0, 4, (0, 60), (0, 24)),
        (1, 32, (16, 48), (16, 80)),
        (2, 32, (3, 60), (48, 192)),
    ],
)
def test_a_convolution_and_its_filter_gradient(check, arch, mode, channels, rows, columns):
    image = drawn(9, 11, channels)
    part = unrolled(image)[slice(*rows), slice(*columns)]
    y = drawn(18, part.shape[0 if mode == 2 else 1])
    expected = F32(y @ part if mode == 2 else part @ y.T)
    settings = [*expected.shape, y.shape[1], channels, columns[0], rows[0]]
    x = F16(strips(image.reshape(-1, channels), 16))
    check(expected, "Convolution", arch, settings, x, F16(y), mode=mode)


def test_each_32_factors_share_a_scale(check):
    codes, exponents = drawn(80, 128) & 15, drawn(80, 4, limit=2)
    factors = np.uint8(codes).view(ml_dtypes.float4_e2m1fn).astype(F32)
    scaled = factors * 2.0 ** exponents.repeat(32, axis=1)
    scales = np.uint8(exponents + 127).reshape(5, 16, 2, 2).transpose(0, 2, 1, 3)
    x, y = nibbles(codes[:20]), nibbles(codes[32:70])
    check(F32(scaled[:20] @ scaled[32:70].T), "Microscaled", "3510", [20, 38, 128], x, y, scales)


def test_a_sparse_product_picks_two_of_each_four(check):
    x, kept = drawn(20, 64), drawn(16, 16, 2)
    places = np.sort(np.random.default_rng(0).random((16, 16, 4)).argsort()[..., :2])
    whole = np.zeros((16, 16, 4), int)
    np.put_along_axis(whole, places, kept, axis=2)
    indices = np.uint8((places - [0, 1]).reshape(-1, 4) @ [1, 4, 16, 64])
    check(
        I32(x @ whole.reshape(16, 64).T), "Sparse", "2201", [20, 16, 64], I8(x), I8(kept), indices
    )


@pytest.mark.parametrize(
    ("arch", "mode"), [("2201", m) for m in range(3)] + [("3510", m) for m in range(4)]
)
def test_the_layouts_of_a_result(check, arch, mode):
    x, y = drawn(21, 16), drawn(48, 16)
    c = F32(x @ y.T)
    expected = [strips(c, 16), strips(c, 8), np.vstack([c[:, :16], c[:, 32:]]), c.T][mode]
    check(expected, "Layouts", arch, [21, 48, 16], F16(x), F16(y), mode=mode)


@on_both_chips
@pytest.mark.parametrize("mode", [0, 1])
def test_quantised_bytes_merge_their_strips_in_pairs(check, arch, mode):
    x, y = drawn(21, 32), drawn(48, 32)
    scales, offsets = F32((np.arange(48) + 1) / 32), drawn(48, limit=50)
    words = scales.view(np.uint32) | (offsets & 511) << 37 | 1 << 46
    expected = I8(np.clip(np.rint(np.maximum(x @ y.T, 0) * scales) + offsets, -128, 127))
    check(strips(expected, 32), "Quantised", arch, [21, 48, 32], I8(x), I8(y), words, mode)


@on_both_chips
def test_queues_order_a_chain_of_products_through_l1(check, arch):
    x, y = drawn(20, 32), drawn(32, 32)
    check(F32(x @ y.T @ y.T), "Chained", arch, [20, 32, 32], F16(x), F16(y))


@pytest.mark.parametrize(("arch", "mode"), [("2201", 0), ("3510", 0), ("3510", 1)])
def test_a_mixed_kernel_and_its_counters(check, arch, mode):
    x, y = drawn(48, 64), drawn(40, 64)
    counters = check(F32(abs(2 * x @ y.T)), "Mixed", arch, [24, 40, 64], F16(x), F16(y), mode=mode)
    vector, *_, cube = counters.cores
    assert (counters.cube_products, cube.cube_steps) == (48 * 40 * 64, 2 * 3 * 4)
    assert vector.path_bytes == ({"ub_to_l1": 12 * 128} if mode else {})
    assert cube.path_bytes == {
        "gm_to_l1": (40 if mode else 64) * 128,
        "l1_to_l0a": 32 * 128,
        "l1_to_l0b": 48 * 128,
        "l0c_to_ub" if mode else "l0c_to_gm": 24 * 40 * 4,
    }
