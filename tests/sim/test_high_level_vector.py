"""The softmax family, CumSum and the activations on the model: values and refusals."""

import re

import numpy as np
import pytest

F16, F32 = np.float16, np.float32
SLOT = 16384


@pytest.fixture
def run(built, tmp_path):
    """Makes one call. `like` maps each output to an array of its size and dtype."""

    def call(name, inputs, like=None, arch="2201", lenient=False, **options):
        like = like or {}
        for stale in tmp_path.iterdir():
            stale.unlink()
        for operand, array in inputs.items():
            array.tofile(tmp_path / f"{operand}.bin")
        for operand, array in like.items():
            np.zeros_like(array).tofile(tmp_path / f"{operand}_out.bin")
        options = dict(zip("mk", inputs["src"].shape, strict=True)) | options
        arguments = [f"{key}={value}" for key, value in options.items()]
        program = built("high_level_vector.asc", arch)
        outcome = program.execute(name, *arguments, folder=tmp_path, lenient=lenient)
        read = {k: np.fromfile(tmp_path / f"{k}_out.bin", v.dtype) for k, v in like.items()}
        return outcome, {k: v.reshape(like[k].shape) for k, v in read.items()}

    return call


@pytest.fixture
def check(run):
    def compare(name, inputs, expected, exact=False, **options):
        outcome, actual = run(name, inputs, expected, **options)
        assert outcome.passed, outcome.messages
        for operand, wanted in expected.items():
            step = 0 if exact else 1e-3 if wanted.dtype == F16 else 4e-6
            np.testing.assert_allclose(actual[operand], wanted, rtol=step, atol=step * 1e-4)
        return outcome

    return compare


def drawn(shape, dtype=F32, seed=0):
    return np.random.default_rng(seed).uniform(-4, 4, shape).astype(dtype)


def blocks(column, dtype=F32):
    return np.repeat(column, 32 // np.dtype(dtype).itemsize, axis=1).astype(dtype)


def nz(matrix):
    return matrix.reshape(len(matrix), -1, 16).transpose(1, 0, 2).reshape(matrix.shape)


def softmax(x, statistics=None):
    peak = x.astype(float).max(axis=1, keepdims=True)
    terms = np.exp(x - peak)
    total = terms.sum(axis=1, keepdims=True)
    result = {"dst": (terms / total).astype(x.dtype)}
    if statistics:
        result |= {"sum": blocks(total, statistics), "max": blocks(peak, statistics)}
    return result


@pytest.mark.parametrize("stack", [0, 1])
@pytest.mark.parametrize(
    ("name", "dtype", "statistics"),
    [
        ("softmax_f32", F32, F32),
        ("softmax_f16", F16, F16),
        ("softmax_mixed", F16, F32),
        ("alone_f32", F32, None),
        ("alone_f16", F16, None),
    ],
)
def test_each_overload_of_softmax(check, name, dtype, statistics, stack):
    x = drawn((13, 208), dtype)
    check(name, {"src": x}, softmax(x, statistics), stack=stack)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("softmax_basic", {}),
        ("softmax_fixed", {}),
        ("softmax_reuse", {"dst": 0}),
        ("softmax_f32", {"tiled_m": 24}),
        ("softmax_f32", {"shape_in_tensor": 1}),
        ("softmax_f32", {"tmp": 4 * (8 + 64 + 64)}),
        ("softmax_f32", {"arch": "3002"}),
        ("softmax_f32", {"arch": "3510"}),
    ],
)
def test_options_leave_the_values_alone(check, name, options):
    x = drawn((8, 64))
    assert check(name, {"src": x}, softmax(x, F32), **options).counters.vector_calls == 1


@pytest.mark.parametrize(("name", "dtype"), [("softmax_nz_f32", F32), ("softmax_nz_mixed", F16)])
def test_nz_strips_are_16_wide_for_both_types(check, name, dtype):
    x = drawn((16, 48), dtype)
    expected = softmax(x, F32)
    check(name, {"src": nz(x)}, expected | {"dst": nz(expected["dst"])})


def test_padding_is_left_out_and_becomes_undefined(run):
    x = drawn((4, 16))
    x[:, 13:] = 100
    outcome, actual = run("softmax_f32", {"src": x}, {"dst": x}, lenient=True, ori_m=3, ori_k=13)
    np.testing.assert_allclose(actual["dst"][:3, :13], softmax(x[:3, :13])["dst"], rtol=4e-6)
    assert re.search("byte 52 .* the padding of SoftMax", outcome.messages)  # 13 floats in


@pytest.mark.parametrize(("arch", "total"), [("2201", 2050), ("2002", 2048), ("3510", 2048)])
def test_a_half_tie_rounds_as_the_chip_does(check, arch, total):
    # 2049 equal terms sum to a value halfway between two halves.
    expected = {"sum": np.full((1, 16), total, F16)}
    x = np.zeros((1, 2064), F16)
    check("softmax_f16", {"src": x}, expected, exact=True, arch=arch, ori_k=2049)


def test_log_softmax_is_to_base_ten_and_follows_the_division(check):
    x = drawn((16, 32))
    x[0, 0] = -200
    with np.errstate(divide="ignore"):
        expected = np.log10(softmax(x)["dst"])
    assert expected[0, 0] == -np.inf
    check("log_f32", {"src": x}, softmax(x, F32) | {"dst": expected})
    x = drawn((16, 32), F16)
    expected = np.log10(softmax(x.astype(float))["dst"]).astype(F16)
    check("log_nz_f16", {"src": nz(x)}, {"dst": nz(expected)})


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("flash_f32", F32, {}),
        ("flash_f32", F32, {"in_sum": 2 * SLOT, "in_max": 3 * SLOT, "dst": 0}),
        ("flash_mixed", F16, {}),
        ("flash_compact", F32, {}),
        ("flash_compact", F32, {"tile_max": 1}),
    ],
)
def test_a_flash_update_gives_the_statistics_of_the_whole_row(check, name, dtype, options):
    whole = drawn((8, 96), dtype)
    seen, whole_row, tile = softmax(whole[:, :48], F32), softmax(whole, F32), whole[:, 48:]
    lanes = slice(1 if name == "flash_compact" else None)
    peak = whole_row["max"][:, :1].astype(float)
    expected = {
        "dst": np.exp(tile - peak).astype(dtype),
        "sum": whole_row["sum"][:, lanes],
        "max": whole_row["max"][:, lanes],
        "exp_max": blocks(np.exp(seen["max"][:, :1] - peak), dtype)[:, lanes],
    }
    if "tile_max" in options:
        expected["other"] = tile.max(axis=1)
    inputs = {"src": tile, "in_sum": seen["sum"][:, lanes], "in_max": seen["max"][:, lanes]}
    check(name, inputs, expected, **options)


def test_the_first_flash_tile_is_not_divided(check):
    x = drawn((8, 48))
    terms = np.exp(x.astype(float) - x.max(axis=1, keepdims=True)).astype(F32)
    check("flash_first", {"src": x}, softmax(x, F32) | {"dst": terms})


@pytest.mark.parametrize(
    ("name", "dtype", "bits", "rows"),
    [
        ("adjust_f32", F32, 0x80000000, [5]),
        ("adjust_f32", F32, 0x12345678, []),
        ("adjust_compact", F32, 0x00000000, [2, 3]),
        ("adjust_nz_f16", F16, 0xABCD8000, [5]),
    ],
)
def test_adjust_matches_bit_patterns(check, name, dtype, bits, rows):
    x, peaks = drawn((16, 32), dtype), np.ones((16, 1), dtype)
    peaks[[2, 3, 5], 0] = 0.0, 0.0, -0.0
    expected = x.copy()
    expected[rows] = 7
    stored = nz if "nz" in name else np.asarray
    inputs = {"src": stored(x), "max": peaks if "compact" in name else blocks(peaks, dtype)}
    outcome = check(name, inputs, {"src": stored(expected)}, exact=True, bits=bits)
    assert outcome.output == str(int(bool(rows)))


@pytest.mark.parametrize("stack", [0, 1])
@pytest.mark.parametrize(("suffix", "dtype"), [("f32", F32), ("f16", F16)])
@pytest.mark.parametrize(("name", "axis"), [("cumsum", 1), ("cumsum_down", 0)])
def test_cumsum_adds_in_order_in_float(check, name, axis, suffix, dtype, stack):
    x = drawn((19, 80), dtype)
    sums = np.cumsum(x, axis=axis, dtype=F32).astype(dtype)
    check(f"{name}_{suffix}", {"src": x}, {"dst": sums, "other": sums[-1]}, exact=True, stack=stack)


def test_sklansky_adds_by_halves(check):
    def scan(x):
        if x.shape[1] == 1:
            return x
        split = 1 << (x.shape[1] - 1).bit_length() - 1
        low = scan(x[:, :split])
        return np.hstack([low, scan(x[:, split:]) + low[:, -1:]])

    x = drawn((3, 88))
    assert (scan(x) != np.cumsum(x, axis=1)).any()
    check("cumsum_halves", {"src": x}, {"dst": scan(x)}, exact=True, arch="3510")


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def swish(x, beta=1.5):
    return x / 2 * (1 + np.tanh(beta * x / 2))


@pytest.mark.parametrize(
    ("name", "curve", "options"),
    [
        ("gelu", gelu, {"dst": 0}),
        ("faster_gelu", lambda x: swish(x, 1.702), {"dst": 0}),
        ("silu", lambda x: swish(x, 1), {}),
        ("swish", swish, {}),
        ("gated_f16", gelu, {}),
        ("gated_f16", swish, {"swish": 1}),
    ],
)
def test_activations(check, name, curve, options):
    dtype = F16 if "f16" in name else F32
    x, factor = drawn((3, 48), dtype), drawn((3, 48), dtype, 1)
    expected = curve(x.astype(float)) * (factor if "gated" in name else 1)
    check(name, {"src": x, "other": factor}, {"dst": expected.astype(dtype)}, **options)


def test_broadcast(check):
    x = drawn((1, 24))
    check("repeat_column", {"src": x}, {"dst": np.repeat(x.T, 11, 1)}, exact=True)
    check("repeat_row", {"src": x}, {"dst": np.repeat(x, 3, 0)}, exact=True)


def test_dequantising(check):
    sums, scales = drawn((3, 24)).view(np.int32), drawn((1, 24), seed=1)
    check("dequant", {"src": sums, "other": scales}, {"dst": sums.astype(F32) * scales}, exact=True)
    folded = sums[:1].astype(F32) * np.tile(scales[:, :8], 3)
    check("dequant", {"src": sums[:1], "other": scales}, {"dst": folded}, exact=True, count=8)


@pytest.mark.parametrize(
    ("arch", "size", "expected"),
    [
        ("2201", 4, [800, 16000, 16384, 32768]),
        ("2201", 2, [832, 16640, 12288, 24576]),
        ("3510", 4, [12000, 16000, 16384, 32768]),
    ],
)
def test_scratch_sizes_follow_the_vendors_formulas(run, arch, size, expected):
    outcome, _ = run("sizes", {"src": drawn((20, 128))}, arch=arch, size=size)
    assert list(map(int, outcome.output.split())) == expected


BREACHES = [
    ("softmax_f32", {"k": 60}, "alignment", "srcK is 60"),
    ("softmax_f32", {"dst": SLOT + 16}, "alignment", "dst starts at"),
    ("softmax_nz_f32", {"ori_k": 40}, "alignment", "rounded up to 16"),
    ("softmax_f32", {"ori_k": 65}, "argument", "oriSrcK is 65"),
    ("softmax_f32", {"ori_m": 9}, "argument", "oriSrcM is 9"),
    ("softmax_f32", {"shape_in_tensor": 2}, "argument", "no ShapeInfo"),
    ("softmax_f32", {"sum_bytes": 32}, "bounds", "256 bytes of sum"),
    ("softmax_f32", {"hasty": 1}, "sync", "MTE2_V"),
    ("softmax_bf16", {}, "unsupported", "bfloat16_t"),
    ("softmax_f32", {"tmp": 512}, "scratch", "needs 544 bytes"),
    ("softmax_f32", {"tmp": 544, "arch": "3510"}, "scratch", "needs 3360 bytes"),
    ("softmax_f32", {"tmp": 56 * 1024, "stack": 1}, "scratch", "InitBuffer has left 0"),
    ("softmax_f32", {"tmp": 544, "tiled_tmp": 9000}, "scratch", "8 rows at a time"),
    ("softmax_f32", {"tiled_tmp": 32}, "scratch", "to hold one row"),
    ("softmax_mixed", {"tiled_size": 2}, "argument", "size of sum and max"),
    ("softmax_f32", {"tiled_size": 3}, "argument", "a type size is 3"),
    ("softmax_f32", {"tiling_room": 32}, "bounds", "the tiling has 64 bytes"),
    ("softmax_f32", {"tmp_over_src": 1}, "overlap", "the scratch buffer overlaps src"),
    ("softmax_f32", {"dst": 32}, "overlap", "dst overlaps src"),
    ("softmax_f32", {"max": 2 * SLOT}, "overlap", "max overlaps sum"),
    ("softmax_basic", {"m": 7}, "argument", "rows in eights"),
    ("softmax_basic", {"k": 32}, "argument", "multiple of 64"),
    ("softmax_basic", {"ori_k": 60}, "argument", "count the padding"),
    ("softmax_basic", {"tmp": 3 * 544}, "argument", "last 2 rows would be skipped"),
    ("softmax_basic", {"tmp": 3 * 288, "tiled_m": 16}, "scratch", "last 2 would be skipped"),
    ("softmax_fixed", {"k": 32}, "argument", "fixes the shape at 8 x 64"),
    ("softmax_nz_f32", {"ori_m": 5, "tiled_m": 5}, "argument", "height of the NZ data"),
    ("softmax_compact", {}, "unsupported", "WITHOUT_BRC"),
    ("softmax_nz_f32", {"arch": "3002"}, "unsupported", "NZ data"),
    ("alone_f32", {"arch": "3002"}, "unsupported", "without sum and max"),
    ("softmax_mixed", {"arch": "3002"}, "unsupported", "float statistics"),
    ("log_f32", {"arch": "3002"}, "unsupported", "3002"),
    ("log_f32", {"dst": 0}, "overlap", "dst overlaps src"),
    ("flash_first", {"tmp": 256}, "scratch", "needs 288 bytes"),
    ("flash_trusting", {"tiled_m": 16}, "argument", "isCheckTiling is off"),
    ("flash_compact", {"arch": "2002"}, "unsupported", "WITHOUT_BRC"),
    ("flash_f32", {"tile_max": 1}, "argument", "computes nothing"),
    ("flash_f32", {"in_sum": 3 * SLOT}, "overlap", "max overlaps inSum"),
    ("flash_f32", {"in_max": 0}, "argument", "not one value repeated"),
    ("adjust_f32", {"arch": "3002"}, "unsupported", "3002"),
    ("adjust_f32", {"k": 60}, "alignment", "srcK is 60"),
    ("adjust_nz_compact", {}, "unsupported", "ND data only"),
    ("cumsum_f32", {"k": 60}, "alignment", "inner is 60"),
    ("cumsum_f32", {"m": 0}, "argument", "outter is 0"),
    ("cumsum_f32", {"tmp": 8160}, "scratch", "needs 8192 bytes"),
    ("cumsum_down_f16", {"tmp": 2016}, "scratch", "needs 2048 bytes"),
    ("cumsum_f32", {"other_bytes": 32}, "bounds", "256 bytes of lastRow"),
    ("cumsum_f32", {"dst": 32}, "overlap", "dst overlaps src"),
    ("cumsum_f32", {"arch": "3002"}, "unsupported", "3002"),
    ("cumsum_halves", {}, "unsupported", "SKLANSKY"),
    ("cumsum_i32", {}, "unsupported", "int32_t"),
    ("gelu", {"tmp": 736}, "scratch", "needs 768 bytes"),
    ("gelu", {"arch": "3002"}, "unsupported", "3002"),
    ("repeat_row", {"k": 60}, "alignment", "a row is 60"),
    ("repeat_column", {"dst": 0}, "overlap", "dst overlaps src"),
    ("dequant", {"k": 60}, "alignment", "n is 60"),
    ("dequant", {"count": 65}, "argument", "calCount is 65"),
    ("silu", {"dst": 0}, "overlap", "dst overlaps src"),
    ("gated_f16", {"other": SLOT}, "overlap", "dst overlaps src0"),
    ("gated_f16", {"swish": 1, "tmp": 1504}, "scratch", "needs 1536 bytes"),
]


@pytest.mark.parametrize(("name", "options", "rule", "words"), BREACHES)
def test_a_breach_is_reported_at_its_line(run, name, options, rule, words):
    outcome, _ = run(name, {"src": drawn((8, 64))}, **options)
    assert not outcome.passed
    report, line = outcome.messages.splitlines()[:2]
    called = re.search(r"high_level_vector\.asc:\d+: error: (\w+): ", report)[1]
    assert words in report and report.endswith(f"[{rule}]") and called in line


@pytest.mark.parametrize(
    ("name", "stored", "options", "origin"),
    [
        ("softmax_reuse", "src", {}, "the source that isReuseSource gave"),
        ("softmax_f32", "sum", {"ori_m": 7}, "the padding of SoftMax"),
        ("softmax_f32", "dst", {"m": 9}, "InitBuffer"),
        ("cumsum_down_f32", "other", {"m": 9}, "InitBuffer"),
        ("flash_first", "exp_max", {}, "InitBuffer"),
        ("log_f32", "dst", {"scale": 2**40}, "an input beyond 2^31"),
    ],
)
def test_storing_what_a_call_leaves_undefined_is_caught(run, name, stored, options, origin):
    x = drawn((8, 64)) * F32(options.get("scale", 1))
    shapes = {"sum": (8, 8), "other": (1, 64), "exp_max": (8, 8)}
    like = np.empty(shapes.get(stored, (options.get("m", 8), 64)), F32)
    outcome, _ = run(name, {"src": x}, {stored: like}, **options)
    assert not outcome.passed and "[undefined]" in outcome.messages and origin in outcome.messages
