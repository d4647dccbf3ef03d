"""Matmul on the model: its values, its host tiling, and what it refuses."""

import re

import numpy as np
import pytest

F16, F32, I8, I32 = np.float16, np.float32, np.int8, np.int32
SIGNED = 1 << 46


@pytest.fixture
def run(built, tmp_path):
    def launch(name, files, arch="2201", **options):
        for operand, array in files.items():
            array.tofile(tmp_path / f"{operand}.bin")
        arguments = [f"{key}={int(value)}" for key, value in options.items()]
        return built("high_level_matmul.asc", arch).execute(name, *arguments, folder=tmp_path)

    return launch


@pytest.fixture
def check(run, tmp_path):
    """The inputs are small integers, so every sum is exact and results must be equal."""

    def compare(name, shape, expected, files, **options):
        sizes = dict(zip("mnk", shape, strict=True))
        outcome = run(name, {"c": np.zeros_like(expected)} | files, **sizes, **options)
        assert outcome.passed, outcome.messages
        actual = np.fromfile(tmp_path / "c.bin", expected.dtype)
        np.testing.assert_array_equal(actual, expected.ravel())
        return outcome

    return compare


def drawn(shape, dtype, seed=0, limit=8):
    return np.random.default_rng(seed).integers(-limit, limit, shape).astype(dtype)


def operands(m, n, k, dtype=F16, limit=8):
    a, b = drawn((m, k), dtype, 1, limit), drawn((k, n), dtype, 2, limit)
    return a, b, a.astype(float) @ b.astype(float)


def nz(matrix, width):
    return matrix.reshape(len(matrix), -1, width).transpose(1, 0, 2)


def word(scale, offset=0):
    bits = np.asarray(scale, F32).view(np.uint32).astype(np.int64)
    return bits | (np.asarray(offset, np.int64) & 0x1FF) << 37 | SIGNED


@pytest.mark.parametrize(("ta", "tb"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(
    ("shape", "cores"), [((1, 1, 1), 1), ((301, 277, 53), 1), ((70, 45, 9), 6)]
)
def test_transposes_tails_and_bias(check, shape, cores, ta, tb):
    a, b, product = operands(*shape)
    bias = drawn(shape[1], F32)
    files = {"a": a.T if ta else a, "b": b.T if tb else b, "bias": bias}
    check("f16", shape, (product + bias).astype(F32), files, cores=cores, ta=ta, tb=tb, bias=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("f16", {"by_blocks": 1, "base_m": 16, "base_n": 32}),
        ("f16", {"arch": "2002", "cores": 8}),
        ("mixed", {"cores": 5}),
        ("mixed", {"async": 1}),
        ("mixed", {"cores": 4, "arch": "3510"}),
    ],
)
def test_ways_to_iterate_and_launch(check, name, options):
    a, b, product = operands(40, 72, 50)
    outcome = check(name, (40, 72, 50), product.astype(F32), {"a": a, "b": b}, **options)
    assert sum(core.cube_products for core in outcome.counters.cores) == 40 * 72 * 50
    assert outcome.counters.bytes_written == 40 * 72 * 4
    assert outcome.counters.bytes_read >= a.nbytes + b.nbytes


@pytest.mark.parametrize(("name", "options"), [("f16", {"sequential": 1}), ("through_ub", {})])
@pytest.mark.parametrize("across", [0, 1])
def test_blocks_come_in_the_order_of_the_tiling(check, name, options, across):
    a, b, product = operands(32, 48, 20)
    blocks = product.reshape(2, 16, 3, 16).transpose((0, 2, 1, 3) if across else (2, 0, 1, 3))
    expected = blocks.astype(F32) * (2 if name == "through_ub" else 1)
    options = options | {"by_blocks": 1, "base_m": 16, "base_n": 16, "across": across}
    check(name, (32, 48, 20), expected, {"a": a, "b": b}, **options)


@pytest.mark.parametrize(("name", "width"), [("nz", 16), ("nz_split", 8)])
def test_nz_operands_and_channel_split(check, name, width):
    a, b, product = operands(48, 96, 80)
    files = {"a": nz(a, 16), "b": nz(b, 16)}
    check(name, (48, 96, 80), nz(product.astype(F32), width), files, cores=4)


def test_cores_that_split_k_add_atomically(check):
    a, b, product = operands(16, 16, 500)
    files = {"a": a, "b": b, "c": np.ones((16, 16), F32)}
    outcome = check("f16", (16, 16, 500), (product + 1).astype(F32), files, cores=4, atomic=1)
    assert outcome.output == "4 16 16 128"


def test_fill_prepares_the_memory_that_cores_add_into(check):
    check("fill", (3, 7, 1), np.array([5] * 21 + [0] * 3, F32), {})


def test_a_partial_sum_stays_in_l0c(check):
    a, b, product = operands(16, 16, 20)
    check("f16", (16, 16, 20), (2 * product).astype(F32), {"a": a, "b": b}, twice=1)


def test_floats_are_summed_in_float(check):
    a, b = np.ones((1, 33), F32), np.zeros((33, 1), F32)
    b[[0, 16, 32], 0] = 2**24, 1, -(2**24)
    check("f32", (1, 1, 33), np.zeros(1, F32), {"a": a, "b": b}, ta=1)


def test_integers_are_summed_exactly(check):
    a, b = np.full((3, 4001), 127, I8), np.full((4001, 5), -127, I8)
    expected = np.full((3, 5), -127 * 127 * 4001 + 2, I32)
    check("i8", (3, 5, 4001), expected, {"a": a, "b": b, "bias": np.full(5, 2, I32)}, ta=1, bias=1)


def test_int4_has_its_first_element_in_the_low_bits(check):
    a, b, product = operands(5, 6, 70, I8)
    files = {k: v[:, ::2] & 15 | v[:, 1::2] << 4 for k, v in {"a": a, "b": b}.items()}
    check("i4", (5, 6, 70), product.astype(I32), files)


def test_a_half_result_rounds_to_even(check):
    a, b, product = operands(20, 30, 64, limit=32)
    assert (product.astype(F16) != product).any()
    check("f16_f16", (20, 30, 64), product.astype(F16), {"a": a, "b": b})


def test_dequantisation_keeps_ten_bits_of_the_scale(check):
    a, b, product = operands(20, 40, 64, I8)
    expected = (product * (1 + 2**-10)).astype(F16)
    check("i8_f16", (20, 40, 64), expected, {"a": a, "b": b}, word=word(1 + 2**-10 + 2**-11))


def test_requantisation_rounds_before_each_column_takes_its_offset(check):
    a, b, product = operands(40, 96, 32, I8)
    scales, offsets = 2.0 ** drawn(96, int, limit=2), drawn(96, int, 3, 256)
    expected = np.clip(np.rint(np.clip(product * scales, -256, 255)) + offsets, -128, 127)
    files = {"a": a, "b": b, "words": word(scales, offsets)}
    check("i8_i8", (40, 96, 32), expected.astype(I8), files, vector=1, cores=6)


def test_bit_36_shifts_before_the_scale(check):
    a, b, product = operands(8, 32, 32, I8)
    expected = np.clip(product.astype(int) >> 3, -128, 127).astype(I8)
    check("i8_i8", (8, 32, 32), expected, {"a": a, "b": b}, word=word(1) | 1 << 36 | 2 << 32)


def test_relu_comes_before_the_offset(check):
    a, b, product = operands(8, 32, 16)
    expected = (np.rint(np.maximum(product, 0) / 4) - 5).astype(I8)
    check("relu", (8, 32, 16), expected, {"a": a, "b": b}, word=word(0.25, -5), arch="3510")


@pytest.mark.parametrize(("name", "batch_b"), [("batch", 4), ("batch", 2), ("heads", 4)])
def test_batches_broadcast_and_interleave(check, name, batch_b):
    a, b = drawn((4, 10, 24), F16, 1), drawn((batch_b, 18, 24), F16, 2)
    c = a.astype(F32) @ np.repeat(b, 4 // batch_b, axis=0).astype(F32).transpose(0, 2, 1)
    if name == "heads":
        a, b, c = (each.transpose(1, 0, 2) for each in (a, b, c))
    check(name, (10, 18, 24), c, {"a": a, "b": b}, batch_a=4, batch_b=batch_b, tb=1)


@pytest.mark.parametrize(
    ("m", "n", "cores", "used"),
    [(1024, 1024, 1, 1), (1024, 1024, 16, 16), (16, 4096, 8, 8), (4096, 7, 8, 8), (20, 9, 24, 2)],
)
def test_the_host_shares_the_work_evenly(run, m, n, cores, used):
    outcome = run("tiling", {"c": np.zeros(1)}, m=m, n=n, k=64, cores=cores)
    count, rows, columns, depth = map(int, outcome.output.split())
    assert (count, depth) == (used, 64) and count == -(-m // rows) * -(-n // columns)
    assert rows * columns * used <= max(m * n, 16 * 16 * used)


@pytest.mark.parametrize(("base", "words"), [(512, "beyond one core's share"), (256, "fits L0C")])
def test_the_host_refuses_a_split_that_cannot_work(run, base, words):
    outcome = run("tiling", {}, m=256, n=256, k=64, base_m=base, base_n=base)
    assert not outcome.passed and words in outcome.messages


BREACHES = [
    ("f16", {"unregistered": 1}, "protocol", "no tiling yet"),
    ("f16", {"no_b": 1}, "protocol", "SetTensorB must come first"),
    ("f16", {"late_shape": 1}, "protocol", "must come before SetTensorA"),
    ("f16", {"fetch_first": 1}, "protocol", "no Iterate"),
    ("f16", {"no_end": 1}, "protocol", "no End()"),
    ("f16", {"twice": 1, "base_m": 16}, "protocol", "one base block"),
    ("f16", {"bias": 1, "host_bias": 0}, "protocol", "EnableBias"),
    ("no_bias", {"bias": 1}, "protocol", "enableSetBias"),
    ("mixed", {"buffer_first": 1}, "protocol", "before any InitBuffer"),
    ("mixed", {"no_workspace": 1}, "protocol", "SetWorkspace"),
    ("mixed", {"async": 2}, "sync", "may still be writing"),
    ("mixed", {"small_workspace": 1}, "bounds", "the system workspace"),
    ("client_on_cube", {}, "protocol", "both cube and vector cores"),
    ("cube_on_vector", {}, "protocol", "for cube cores"),
    ("through_ub", {"wrong_memory": 1}, "argument", "C is a GlobalTensor"),
    ("f16", {"m": 120, "cores": 8, "no_tail": 1}, "bounds", "allocation of C"),
    ("f16", {"cores": 2, "all_first": 1}, "cross-core", "core 1 writes"),
    ("f16", {"tail_k": 0}, "empty", "64 x 64 x 0"),
    ("f16", {"atomic": 4}, "argument", "enAtomic is 4"),
    ("f16", {"k": 65536}, "argument", "intrinsicsCheck"),
    ("f16_f16", {"ta": 1}, "argument", "ISTRANS = false"),
    ("f32", {}, "argument", "the call has 0, MatmulType 1"),
    ("f32", {"ta": 1, "host_ta": 0}, "argument", "the host's tiling 0"),
    ("i8", {"ta": 1, "arch": "2002"}, "unsupported", "cannot be transposed"),
    ("f32", {"ta": 1, "arch": "2002"}, "unsupported", "does not make float from float"),
    ("bf16_bias", {"bias": 1}, "unsupported", "a bias of bfloat16_t"),
    ("relu", {}, "unsupported", "enableRelu"),
    ("nd_split", {}, "unsupported", "NZ format"),
    ("nz_split", {"arch": "2002"}, "unsupported", "no channel split"),
    ("nz", {"m": 60}, "alignment", "NZ needs multiples of 16 x 16"),
    ("i4", {"k": 63}, "alignment", "not whole bytes"),
    ("f16", {"n": 60, "arch": "2002"}, "alignment", "a row of C has 60"),
    ("f16", {"no_local_workspace": 1, "arch": "2002"}, "scratch", "SetLocalWorkspace"),
    ("f16", {"edited_base_m": 24}, "alignment", "base block of 24 x"),
    ("f16", {"edited_base_k": 512}, "argument", "bytes of L0A"),
    ("f16", {"edited_base_m": 528, "edited_base_k": 16}, "argument", "bytes of L0C"),
    ("f16", {"edited_depth": 100}, "argument", "bytes of L1"),
    ("f16", {"edited_depth": 3}, "argument", "once or twice its step"),
    ("i8_f16", {}, "protocol", "needs SetQuantScalar"),
    ("f16", {"word": word(1)}, "unsupported", "is not scaled"),
    ("i8_i8", {"vector": 1, "host_vector": 0}, "argument", "DequantType::TENSOR"),
    ("i8_i8", {"word": word(1) ^ SIGNED}, "argument", "bit 46"),
    ("i8_i8", {"word": word(np.inf)}, "argument", "infinite"),
    ("fill", {"buffer_first": 1}, "protocol", "before any InitBuffer"),
    ("fill", {"twice": 1}, "sync", "MTE3_V"),
    ("batch", {"batch_a": 3, "batch_b": 2}, "argument", "neither is a multiple"),
    ("batch", {"batch_a": 40, "batch_b": 40}, "argument", "the batches of A and B"),
    ("heads", {"batch_a": 2, "batch_b": 2, "arch": "2002"}, "unsupported", "NORMAL"),
]


@pytest.mark.parametrize(("name", "options", "rule", "words"), BREACHES)
def test_a_breach_is_reported_at_its_line(run, name, options, rule, words):
    files = {operand: np.zeros((120, 64), F32) for operand in ("a", "b", "bias", "words", "c")}
    outcome = run(name, files, **{"m": 64, "n": 64, "k": 64} | options)
    assert not outcome.passed
    report, line = outcome.messages.splitlines()[:2]
    called = re.search(r"high_level_matmul\.asc:\d+: error: (\w+): ", report)[1]
    assert words in report and report.endswith(f"[{rule}]") and called in line
