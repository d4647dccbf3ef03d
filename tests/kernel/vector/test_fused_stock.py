"""The stock specs as fused kernels: their cases, a range of shapes and chips, and the counters."""

import pytest

import opdsl
from opdsl.sim import KernelError

SMALL = 24 * 1024
FLAT = {
    "add": {"T": "bf16"},
    "gelu": {"T": "f16", "approximate": "tanh"},
    "masked_scale": {"T": "f16", "Mask": "i8"},
}
BY_ROW = {
    "swi_glu": {"T": "f16"},
    "rms_norm": {"T": "bf16"},
    "layer_norm": {"T": "f16", "with_stats": True},
    "dynamic_quant": {"T": "f16"},
    "add_rms_norm_dynamic_quant": {"T": "f16"},
    "softmax_online": {},
}
# The cases that 2201 has the instructions for, where that is not all of them.
POSSIBLE = {
    "dynamic_quant": ["*_i8_*", "*_i4_*"],
    "cast": ["f32_f16_*", "f32_bf16_*", "*_i*"],
    "softmax": ["*_ND_*"],
    "rope": ["*_halves", "per_batch"],
}


@pytest.fixture
def stock(bench):
    return lambda name: bench(name, cases=POSSIBLE.get(name, ["*"]))


@pytest.mark.parametrize(
    "name",
    [
        *FLAT,
        *BY_ROW,
        "cast",
        "rope",
        *(pytest.param(x, marks=pytest.mark.sweep) for x in ("softmax", "softmax_flash_v2")),
    ],
)
def test_the_declared_cases_pass(stock, name):
    kernels = stock(name)
    assert kernels.fused == list(kernels.project.variants)
    kernels.run(cases=POSSIBLE.get(name, ["*"]))


@pytest.mark.parametrize("name", FLAT)
def test_one_flat_kernel_serves_every_length(stock, name):
    for length, cores, ub_bytes in [(1, 48, None), (33, 1, None), (20_011, 3, SMALL)]:
        stock(name).run(N=length, cores=cores, ub_bytes=ub_bytes, **FLAT[name])


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.sweep] * (x == "rms_norm")) for x in BY_ROW]
)
def test_one_row_kernel_serves_every_shape(stock, name):
    for rows, columns, cores, ub_bytes in [
        (1, 1, 48, None),
        (1500, 3, 1, None),  # more rows in a tile than one instruction has repeats
        (29, 65, 2, None),
        (5, 700, 2, None),
        (2, 4100, 1, None),  # a pitch of more blocks than a repeat can stride
        (3, 2051, 2, SMALL),  # several passes
    ]:
        columns *= 2 if name == "swi_glu" else 1
        stock(name).run(M=rows, K=columns, cores=cores, ub_bytes=ub_bytes, **BY_ROW[name])


@pytest.mark.parametrize("ub_bytes", [None, SMALL])
def test_a_surround_is_filled_and_padding_is_not_read(stock, ub_bytes):
    shape = {"M": 40, "K": 9000, "ori_M": 5, "ori_K": 1999, "cores": 5, "ub_bytes": ub_bytes}
    stock("softmax_online").run(**shape)
    stock("softmax_flash_v2").run(T="f16", update=True, **shape)
    stock("softmax").run(T="f16", Stat="f16", **shape)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("add", {"N": 300_007}),
        ("masked_scale", {"N": 300_007}),
        ("swi_glu", {"M": 500, "K": 1022}),
        ("rms_norm", {"M": 700, "K": 333}),
        ("layer_norm", {"M": 1100, "K": 250}),
        ("add_rms_norm_dynamic_quant", {"M": 10_000, "K": 20}),
        ("softmax_online", {"M": 530, "K": 400}),
        ("rope", {"B": 2, "S": 480, "N": 8, "D": 64}),
    ],
)
def test_large_shapes_move_little_and_keep_every_core_busy(stock, name, shape):
    kernels = stock(name)
    counters = kernels.run(**shape, **(FLAT | BY_ROW).get(name, {}))
    most = 1.1 if name == "rope" else 1.05  # several cores load each part of its tables
    assert counters.bytes_read + counters.bytes_written <= most * kernels.least_bytes()
    assert counters.balance * len(counters.cores) >= 0.85 * counters.chip_cores
    assert counters.scalar_accesses == 0


def test_short_rows_share_a_tile(stock):
    few, many = (stock("rms_norm").run(M=rows, K=16, cores=1).vector_calls for rows in (2, 250))
    assert many <= 2 * few


def test_a_long_row_is_read_once_for_its_statistics(stock):
    counters = stock("layer_norm").run(M=1, K=30_000, cores=1)
    assert counters.bytes_read == 4 * 30_000 * 4  # x twice, and gamma and beta once


@pytest.mark.sweep
@pytest.mark.parametrize(("count", "segments"), [(200_000, 100), (1_048_583, 10_000)])
def test_one_core_of_a_team_reads_the_sums_that_are_only_stored(tmp_path, count, segments):
    settings = {"N": count, "rest": [], "num_segments": segments}
    report = opdsl.run_spec("cann_bench/unsorted_segment_sum", tmp_path, settings=settings)
    assert report, report
    counters = report.cases[0].counters
    inputs = sum(file.stat().st_size for file in tmp_path.glob("input/*.bin"))
    assert len(counters.cores) > 8
    assert counters.bytes_read == inputs + len(counters.cores) * segments * 4


@pytest.mark.sweep
@pytest.mark.parametrize("segments", [10, 100, 1000])
def test_a_segment_sum_of_single_elements_reads_them_once(tmp_path, segments):
    settings = {"N": 1_048_583, "rest": [], "num_segments": segments}
    report = opdsl.run_spec("cann_bench/unsorted_segment_sum", tmp_path, settings=settings)
    assert report, report
    counters = report.cases[0].counters
    assert counters.bytes_read + counters.bytes_written <= 1.1 * 8 * settings["N"]
    assert counters.balance >= 0.85


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["2201", "2002"])
def test_a_segment_sum_of_rows_reads_the_ids_once_on_each_core(tmp_path, arch):
    settings = {"N": 1009, "rest": [1024], "num_segments": 1009}
    report = opdsl.run_spec(
        "cann_bench/unsorted_segment_sum", tmp_path, settings=settings, arch=arch
    )
    assert report, report
    counters = report.cases[0].counters
    assert counters.bytes_read <= 4 * 1009 * (1024 + 2 * len(counters.cores))


@pytest.mark.sweep
def test_a_scatter_down_long_columns_reads_no_index_for_each_tile(tmp_path):
    settings = {"shape": [1100, 200], "index_shape": [900, 200], "Index": "i32", "reduce": "add"}
    report = opdsl.run_spec("cann_bench/scatter", tmp_path, settings=settings)
    assert report, report
    inputs = sum(file.stat().st_size for file in tmp_path.glob("input/*.bin"))
    assert report.cases[0].counters.bytes_read < 3 * inputs  # they and the result are turned


def test_the_host_refuses_what_cannot_run(stock):
    with pytest.raises(KernelError, match="no tile of `y` fits the unified buffer"):
        stock("rms_norm").run(ub_bytes=1024)


def test_an_odd_row_of_nibbles_ends_in_zero_bits(stock):
    stock("dynamic_quant").run(Q="i4", K=33)


def test_2002_stores_ragged_rows_and_short_ones(bench):
    kernels = bench("add_rms_norm_dynamic_quant", "2002", cases=["f16_*"])
    kernels.run(M=37, K=75)
    kernels.run(M=9, K=1001, ub_bytes=2 * SMALL)
    assert len(kernels.run(M=7, K=64).cores) == 1


@pytest.mark.parametrize(
    ("arch", "case"), [("3002", "f16_i8_*"), ("3510", "bf16_f8e4m3_*"), ("3113", "f16_i8_*")]
)
def test_other_chips(bench, arch, case):
    kernels = bench("dynamic_quant", arch, cases=[case])
    assert kernels.fused
    kernels.run(cases=[case])


@pytest.mark.sweep
def test_the_few_rows_above_a_sliding_window_are_picked_at_defined_offsets(tmp_path):
    report = opdsl.run_spec("cann_bench/engram_gate_fusion", tmp_path, cases=["length_12"])
    assert report, report
