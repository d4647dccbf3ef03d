"""The model's calls against NumPy, SciPy and exact arithmetic."""

import functools
import json
import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

COUNT = 1001  # several repeats, and a ragged block


def drawn(dtype, count=COUNT, seed=0):
    rng = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, endpoint=True)
    return (rng.standard_normal(count) * 10.0 ** rng.integers(-5, 4, count)).astype(dtype)


def assert_only(z, expected):
    assert_array_equal(z[: len(expected)], expected)
    assert not z[len(expected) :].any()


FLOATS, NUMBERS = ["float32", "float16"], ["float32", "float16", "int16"]
EXACT = [
    ("Add", NUMBERS, np.add),
    ("Sub", NUMBERS, np.subtract),
    ("Mul", NUMBERS, np.multiply),
    ("Max", NUMBERS, np.maximum),
    ("Min", NUMBERS, np.minimum),
    ("Adds", NUMBERS, lambda x, y: x + 3),
    ("Muls", NUMBERS, lambda x, y: x * 3),
    ("Maxs", NUMBERS, lambda x, y: np.maximum(x, 3)),
    ("Mins", NUMBERS, lambda x, y: np.minimum(x, 3)),
    ("Duplicate", NUMBERS, lambda x, y: np.full(COUNT, 3)),
    ("CreateVecIndex", NUMBERS, lambda x, y: np.arange(COUNT) + 3),
    ("Div", FLOATS, np.divide),
    ("Sqrt", FLOATS, lambda x, y: np.sqrt(x)),
    ("Abs", FLOATS, lambda x, y: np.abs(x)),
    ("Relu", FLOATS, lambda x, y: np.maximum(x, 0)),
    ("LeakyRelu", FLOATS, lambda x, y: np.where(x < 0, x / 4, x)),
    ("Axpy", ["float32"], lambda x, y: x * 3 + y),
    ("And", ["int16"], np.bitwise_and),
    ("Or", ["int16"], np.bitwise_or),
    ("Not", ["int16"], lambda x, y: ~x),
    ("ShiftLeft", ["int16"], lambda x, y: x << 3),
    ("ShiftRight", ["int16", "uint16"], lambda x, y: x >> 3),
]


@pytest.mark.parametrize(
    ("name", "dtype", "oracle"), [(n, dtype, f) for n, dtypes, f in EXACT for dtype in dtypes]
)
def test_basic_arithmetic_rounds_as_its_dtype_does(call, name, dtype, oracle):
    x, y = drawn(dtype), drawn(dtype, seed=1)
    if dtype in FLOATS:
        x[:3], y[2:5] = [np.nan, np.inf, -np.inf], [np.inf, np.nan, 0]
    with np.errstate(all="ignore"):
        assert_only(call(f"{name}_{dtype}", x, y), oracle(x, y))


SAME_NAME = ["Log", "Log2", "Log10", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]
FUNCTIONS = {
    **{name: getattr(np, name.lower()) for name in [*SAME_NAME, "Floor", "Ceil", "Trunc", "Sign"]},
    **{f"A{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Exp_float32": np.exp,
    "Ln_float32": np.log,
    "Round": np.rint,
    "Frac": lambda x: np.modf(x)[0],
    "Erf": scipy.special.erf,
    "Erfc": scipy.special.erfc,
    "Sigmoid": scipy.special.expit,
    "Power": lambda x: x**1.5,
    "Fmod": lambda x: np.fmod(x, 1.5),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_a_few_ulps(call, name):
    x = np.arange(-200, 200, dtype=np.float32) / 32
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(float))
    assert_allclose(call(name, x, np.full_like(x, 1.5))[: x.size], expected, rtol=4e-7)


def test_reciprocal_is_only_an_estimate(call):
    x = np.linspace(1, 9, COUNT, dtype=np.float32)
    assert 1e-4 < np.abs(call("Reciprocal_float32", x)[:COUNT] * x - 1).max() < 2**-8


def test_masks_and_strides_pick_lanes_and_blocks(call):
    x, y = drawn("float32"), drawn("float32", seed=1)
    expected = np.zeros(3 * 128, np.float32)
    for repeat in range(3):
        for lane in range(0, 64, 3):
            block, place = divmod(lane, 8)
            difference = x[repeat * 72 + lane] - y[repeat * 8 + place]
            expected[repeat * 128 + block * 16 + place] = difference
    assert_only(call("Strided", x, y), expected)


def test_a_destination_that_stays_accumulates(call):
    x = drawn("float32", 640)
    assert_only(call("Accumulated", x, n=10), functools.reduce(np.add, x.reshape(10, 64))[:40])


def test_counter_mode_ignores_the_repeats(call):
    x, y = drawn("float32"), drawn("float32", seed=1)
    assert_only(call("Counted", x, y, n=200), (x + y)[:200])


@pytest.mark.parametrize(
    ("mode", "oracle"),
    list(enumerate([np.less, np.greater, np.equal, np.less_equal, np.greater_equal])),
)
def test_compare_packs_the_lowest_bit_first(call, mode, oracle):
    x, y = np.random.default_rng(0).choice(np.float32([-1, -0.0, 0, 2, np.nan]), (2, 128))
    z = call("Compare", x, y, mode=mode, dtype="u1")
    assert_only(z, np.packbits(oracle(x, y), bitorder="little"))


def test_select_reads_fresh_bits_or_the_first_repeats_again(call):
    x, bits = drawn("float32", 2048), drawn("uint8", 32)
    chosen = np.unpackbits(bits, bitorder="little")
    for mode, picks in ((2, chosen[:200]), (0, np.resize(chosen[:64], 200))):
        assert_only(
            call("Select", x, bits, n=200, mode=mode), np.where(picks, x[:200], x[1024:1224])
        )


def test_elements_move_between_lanes(call):
    x, square = drawn("float32"), drawn("float16", 256)
    places = np.random.default_rng(0).integers(0, COUNT, 300, np.uint32)
    assert_only(call("Brcb", x, n=3), np.repeat(x[:24], 8))
    assert_only(call("Gather", x, places * 4, n=300), x[places])
    assert_only(call("GatherMask", x), x[1:192:2])
    assert_only(call("Transpose", square), square.reshape(16, 16).T.ravel())


def test_sorting_descends_and_keeps_the_order_of_ties(call):
    x = np.random.default_rng(0).integers(0, 20, 96).astype(np.float32)
    records = call("Sort", x, np.arange(96, dtype=np.uint32))[:192]
    order = np.argsort(-x, kind="stable")
    assert_array_equal(records[::2], x[order])
    assert_array_equal(records.view(np.uint32)[1::2], order)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_full_sort_is_stable(call, dtype):
    x = np.random.default_rng(0).integers(-50, 50, 7 * 32).astype(dtype)
    x[:2] = -np.inf, np.inf
    z = call(f"FullSort_{dtype}", x, np.arange(x.size, dtype=np.uint32))
    order = np.argsort(-x, kind="stable")
    assert_array_equal(z[: x.size], x[order])
    assert_array_equal(z.view(np.uint32)[2048:][: x.size], order)


def test_a_merge_can_stop_where_its_first_list_ends(call):
    x, y = np.float32([9, 0, 7, 1, 3, 2, 1, 3]), np.float32([8, 4, 7, 5, 6, 6, 3, 7])
    merged = [9, 0, 8, 4, 7, 1, 7, 5, 6, 6, 3, 2, 3, 7, 0, 0]
    assert_only(call("MergeUntilOneEnds", x, y, n=4), [*merged, 3, 4])


def test_a_pattern_keeps_its_elements_and_counts_them(call):
    x, keeps = drawn("float32"), np.random.default_rng(1).random(COUNT) < 0.3
    z = call("Kept", x, np.packbits(keeps, bitorder="little"))
    assert_only(z[:-1], x[keeps])
    assert z[-1] == keeps.sum()


def test_transposes_move_channels_and_rows(call):
    x = drawn("float32", 96)
    assert_only(call("Channels", x, mode=1), x.reshape(2, 3, 16).transpose(0, 2, 1).ravel())
    assert_only(call("Channels", x, mode=2), x.reshape(2, 16, 3).transpose(0, 2, 1).ravel())
    for dtype in FLOATS:
        rows = drawn(dtype, 16 * 48)
        assert_only(call(f"TransposeRows_{dtype}", rows, n=48), rows.reshape(16, 48).T.ravel())


def test_copies_leave_gaps_and_fill_padding(call):
    x = np.arange(1, 100, dtype=np.float32)
    rows = [[-1] * 2 + [*x[7 * row :][:5]] + [-1] * 9 + [0] * 8 for row in range(3)]
    assert_only(call("PaddedRows", x), np.ravel(rows))
    assert_only(
        call("GappedBlocks", x), np.ravel([[*x[24 * i :][:16]] + [0] * 16 for i in range(3)])
    )
    assert_only(call("AtomicSum", x), x[:32].reshape(4, 8).sum(axis=0))


def pairwise(values):
    while len(values) > 1:
        values = np.append(values, values[:1] * 0) if len(values) % 2 else values
        values = values[::2] + values[1::2]
    return values[0]


@pytest.mark.parametrize("dtype", FLOATS)
def test_sums_take_the_order_of_each_chip(call, dtype):
    x = np.random.default_rng(3).uniform(0, 1, 4000).astype(dtype)
    width = 256 // x.itemsize
    repeats = np.array([pairwise(x[start : start + width]) for start in range(0, x.size, width)])
    in_turn, as_a_tree = functools.reduce(np.add, repeats), pairwise(repeats)
    assert in_turn != as_a_tree
    assert_only(call(f"ReduceSum_{dtype}", x), [in_turn])
    assert_only(call(f"ReduceSum_{dtype}", x, arch="3510"), [as_a_tree])


def test_reductions_give_the_first_index_as_bits(call):
    x = np.random.default_rng(0).integers(-9, 9, 640).astype(np.float32)
    rows = x.reshape(10, 64)
    z = call("ReduceMax_float32", x)
    assert (z[0], z.view(np.uint32)[1]) == (x.max(), x.argmax())
    z = call("WholeReduceMin", x, n=10)[:20]
    assert_array_equal(z.view(np.uint32)[::2], rows[:, :50].argmin(axis=1))
    assert_array_equal(z[1::2], rows[:, :50].min(axis=1))
    assert_only(call("WholeReduceSum", x, n=10)[::2], rows.sum(axis=1))
    assert_only(call("BlockReduceMax", x, n=10), x.reshape(-1, 8).max(axis=1))


ROUNDINGS = {
    1: round,
    2: math.floor,
    3: math.ceil,
    4: lambda q: math.floor(abs(q) + Fraction(1, 2)) * (1 if q > 0 else -1),
    5: math.trunc,
    6: lambda q: (math.floor(abs(q)) | (q.denominator != 1)) * (1 if q > 0 else -1),
}
each_mode = pytest.mark.parametrize("mode", range(1, 6))


def to_float(value, mode, digits, least_exponent, largest):
    exact = Fraction(value)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, least_exponent) - digits + 1)
    return float(max(-largest, min(largest, ROUNDINGS[mode](exact / step) * step)))


def near_ties(digits):
    """Floats of every size, with all patterns of the two bits after the first `digits`."""
    x = drawn("float32") * np.float32(100)
    return np.append(x, (x.view(np.uint32) >> (22 - digits) << (22 - digits)).view(np.float32))


@pytest.mark.parametrize("mode", ROUNDINGS)
def test_float_to_half_rounds_by_its_mode_and_saturates(call, mode):
    x = near_ties(11)
    expected = [to_float(float(value), mode, 11, -14, 65504) for value in x]
    assert_only(call("float_to_half", x, mode=mode, dtype="f2", saturates=True), expected)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [(1, [np.inf, -np.inf]), (2, [65504, -np.inf]), (3, [np.inf, -65504]), (5, [65504, -65504])],
)
def test_without_saturation_a_mode_that_rounds_toward_zero_still_stops(call, mode, expected):
    assert_only(call("float_to_half", np.float32([1e6, -1e6]), mode=mode, dtype="f2"), expected)


@each_mode
def test_float_to_bfloat16_and_int64_to_float_round_once(call, mode):
    x = near_ties(8)
    z = call("float_to_bfloat16_t", x, mode=mode, dtype="u2").astype(np.uint32) << 16
    assert_only(z.view(np.float32), [to_float(float(v), mode, 8, -126, 2**128) for v in x])
    wide = np.append(drawn("int64") >> 38 << 38, 0).repeat(3) + np.resize([-1, 0, 1], 3 * COUNT + 3)
    expected = [to_float(int(value), mode, 24, -126, 2**128) for value in wide]
    assert_only(call("int64_t_to_float", wide, mode=mode, dtype="f4"), expected)


@each_mode
@pytest.mark.parametrize(
    ("source", "target"),
    [("f4", "int16"), ("f4", "int32"), ("f4", "int64"), ("f2", "int8"), ("f2", "uint8")],
)
def test_floats_to_integers_round_and_saturate(call, source, target, mode):
    limit = np.finfo(source).max
    x = np.concatenate([np.arange(-600, 600) / 4, [limit, -limit]]).astype(source)
    bounds = np.iinfo(target)
    expected = [max(bounds.min, min(bounds.max, ROUNDINGS[mode](Fraction(float(v))))) for v in x]
    name = f"{'float' if source == 'f4' else 'half'}_to_{target}_t"
    assert_only(call(name, x, mode=mode, dtype=target), expected)


def test_other_casts(call):
    halves = np.arange(0, 65536, 9, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        assert_only(call("half_to_float", halves, dtype="f4"), halves.astype(np.float32))
    x = drawn("float32")
    assert_only(call("float_to_float", x, mode=2), np.floor(x))
    words = drawn("int32") >> 15
    assert_only(call("int32_t_to_int16_t", words, dtype="i2"), words.clip(-32768, 32767))
    packed = call("half_to_int4b_t", np.float16([1, -2, 9, -9]), mode=1, dtype="u1")
    assert_only(packed, [0xE1, 0x87])
    assert_only(call("int4b_t_to_half", packed[:2], n=4, dtype="f2"), [1, -2, 7, -8])


def test_small_floats_match_ml_dtypes(call):
    import ml_dtypes

    for name, dtype in (("e4m3fn", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)):
        codes, largest = np.arange(256, dtype=np.uint8), float(ml_dtypes.finfo(dtype).max)
        z = call(f"fp8_{name}_t_to_float", codes, dtype="f4", arch="3510")
        assert_only(z, codes.view(dtype).astype(np.float32))
        x = near_ties(4)
        z = call(f"float_to_fp8_{name}_t", x, mode=1, dtype="u1", arch="3510", saturates=True)
        assert_only(z, x.clip(-largest, largest).astype(dtype).view(np.uint8))
    x = (np.arange(-64, 64) / 8).astype(ml_dtypes.bfloat16)
    z = call("bfloat16_t_to_fp4x2_e2m1_t", x, mode=1, dtype="u1", arch="3510")
    codes = x.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    assert_only(z, codes[::2] | codes[1::2] << 4)


def test_hifloat8_spans_its_published_range_and_rounds_ties_away(call):
    codes = np.arange(128, dtype=np.uint8)
    values = call("hifloat8_t_to_float", codes, dtype="f4", arch="3510")[:128]
    ladder = np.unique(values)
    assert (len(ladder), ladder[1], ladder[-2], ladder[-1]) == (128, 2**-22, 2**15, np.inf)
    assert list(values[[0x08, 0x09, 0x10, 0x18]]) == [1, 1.125, 2, 0.5]
    middles = (ladder[:-2] + ladder[1:-1]) / 2
    for x, expected in ((middles, ladder[1:-1]), (np.nextafter(middles, 0), ladder[:-2])):
        z = call("float_to_hifloat8_t", x.astype(np.float32), mode=4, dtype="u1", arch="3510")
        assert_array_equal(values[z[:126]], expected)


def test_counters_add_up_what_each_core_did(built, tmp_path):
    program = built("values.asc", "2201")
    counters = program.execute("Lopsided", "640", "0", folder=tmp_path, cores=4).counters
    assert [core.bytes_written for core in counters.cores] == [2560, 5120]
    assert [core.vector_repeats for core in counters.cores] == [10, 20]
    assert (counters.bytes_read, counters.scalar_accesses) == (2560 + 5120 + 8, 2)
    assert counters.balance == pytest.approx((31 + 61) / 4 / 61, rel=1e-3)
    assert json.loads(counters.to_json())["bytes_written"] == 7680
