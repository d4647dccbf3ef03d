"""Whole kernels in the tile IR's interpreter, judged by `verify`."""

from dataclasses import replace

import interpreted
import pytest
from compositions import composition
from product_specs import around_products

import opdsl
from opdsl.kernel import pipeline
from opdsl.kernel.tile.interpreter.values import Fault
from opdsl.kernel.tile.verifier import Malformed

SMALL_CASES = {
    "add_rms_norm_dynamic_quant": "bf16_7x33",
    "adjust_softmax_res": "minus_inf",
    "cast": "f16_i4_*",
    "cumsum": "f16_*_axis",
    "gather": "i8_i8",
    "layer_norm": "f32_7x33",
    "log_softmax": "13x50_in_16x64",
    "matmul": "batch_bias",
    "mha": "ragged_causal_masked",
    "quant_matmul": "per_token_bias_i32",
    "relayout": "i8_*",
    "rope": "per_batch",
    "softmax": "f16_stat_f32_NZ_32x64",
    "softmax_flash_v2": "f16_f32_update",
    "softmax_online": "first_log",
    "transpose": "split_heads",
    "weight_quant_batch_matmul": "i4_groups",
    "cann_bench/cummin": "bf16",
    "cann_bench/moe_finalize_routing": "mode_3",
    "cann_bench/scatter": "part",
    "cann_bench/strided_slice": "backwards",
    "cann_bench/unsorted_segment_sum": "i32",
    "ports/pto_tcmp": "TCMPTest.case_int32_4x64_4x64",
    "ports/pto_trowargmax": "TROWARGMAXTest.case_uint32_float_8x1_8x64_8x64",
}


@pytest.mark.parametrize(("spec", "cases"), SMALL_CASES.items())
@pytest.mark.parametrize(("arch", "tier"), [("2201", "fused"), ("3510", "library")])
def test_a_stock_spec(interpret, spec, cases, arch, tier):
    assert interpret(spec, arch, tier, [cases], seeds=range(2))


def op(body, dims="M = 19, K = 21, N = 5"):
    return f"op example {{\n dim {dims}\n {body}\n}}"


@pytest.mark.parametrize("seed", range(5, 17))
def test_a_composition(interpret, seed):
    assert interpret(composition(seed), arch=("2201", "3510", "3002")[seed % 3], seeds=[seed])


@pytest.mark.parametrize("seed", range(4))
def test_a_composition_with_products(interpret, seed):
    assert interpret(around_products(seed), arch=("2201", "3510")[seed % 2], seeds=[seed])


@pytest.mark.parametrize(
    "body",
    [
        "input x: f32[M, K] as ZZ; output y: f32[...] = reshape(x, [K, M])[:, 1:]",
        "input x: f32[M, K, 3]; t = reshape(transpose(x, [2, 1, 0]), x.shape)\n"
        "output y: f32[...] = t + reshape(transpose(t, [0, 2, 1]), x.shape)",
        "input x: i64[M, K]; output y: i64[...] = sum(x, 0); output z: i64[...] = max(x, [1])",
        "input x: bool[M, K]; output y: bool[...] = scatter(x[:, :2], x, [[7, 3]], 1)",
        "input x: f16[M, K]; a = reshape(transposed(x), [M, K]); b = reshape(x, [K, M])\n"
        "output y: f16[...] = a + reshape(b, [M, K])",
        "input x: i4[M, K]; output y: i4[...] = concat([x, x], 1)",
        "input x: f16[M, K] as NZ; output y: f16[...] as ZN = x[3:, 5:]",
        "input x: f32[M, K]; output y: u1[...] = cast(transposed(x) > 0, u1)",
        "input x: f32[M, K]; output y: f32[...] = prod(x + 1, 1)",
        "input x: f32[M, K]; s = x[0]; repeat M as t { s = s * 0.5 + x[t]; collect all = s }\n"
        "output y: f32[...] = all",
        "input x: f32[M, K]; s = abs(x) + 1; while max(s) > 0.3 limit 9 { s = s * 0.5 }\n"
        "output y: f32[...] = s",
    ],
)
def test_a_rare_form(interpret, body):
    assert interpret(op(body))


def test_a_loop_in_a_tile_reads_at_the_turn_of_a_loop_over_stages(interpret):
    body = """input x: i32[3, K] ~ integers(1, 99)
      h = zeros([2], i32)
      repeat 3 as t { h = h + sum(windows(x[t], 0, 700, 200), -1) }
      output y: i32[2] = h"""
    assert interpret(op(body, "K = 900"))


@pytest.mark.parametrize("places", ["cumsum(cast(x > 7, i32), 1)", "x - min(x, 1, true)"])
def test_a_scatter_to_places_that_take_a_loop(interpret, places):
    body = f"""input x: i32[2, K] ~ integers(-9, 9)
      output y: i32[2, 30] = scatter(x, zeros([2, 30], i32), {places}, 1, sum, outside = skip)"""
    assert interpret(op(body, "K = 400"), seeds=range(4))


@pytest.mark.parametrize(
    "value", ["cumsum(sort(x), 0)", "cumsum(cumsum(x, 0, order = sklansky) - mean(x), 0)"]
)
def test_one_core_scans_a_long_line_that_it_also_merges(value, tmp_path):
    body = f"input x: f32[K] ~ integers(-9, 9); output y: f32[K] = {value}"
    spec = opdsl.SpecText(op(body, "K = 9000"))
    ((verdict, tilings),) = interpreted.verdicts(spec, tmp_path, seeds=[2])
    assert {tiling.teams * tiling.parts for tiling in tilings} == {1}
    assert verdict


@pytest.mark.parametrize(
    "values",
    [
        ["sort(sums)"],
        ["cumsum(sort(x), 1, order = linebyline)"],
        ["sums + cumsum(x, 1, order = sklansky)"],
        ["sums", "cumsum(x, 1, order = sklansky)"],
    ],
)
def test_steps_that_need_one_axis_as_rows_and_as_columns(interpret, values):
    outputs = "\n".join(f"output y{at}: f32[M, K] = {x}" for at, x in enumerate(values))
    body = "input x: f32[M, K] ~ integers(-9, 9); sums = cumsum(x, 1, order = linebyline)\n"
    assert interpret(op(body + outputs), tier="fused", seeds=[1])


@pytest.mark.parametrize("dtype", ["f16", "i4"])
def test_a_chip_that_cannot_widen_i4_stores_an_odd_row_of_it(interpret, dtype):
    body = f"input x: {dtype}[M, K] ~ integers(-8, 8); output y: i4[M, K] = cast(x, i4)"
    assert interpret(op(body), "2002")


def test_a_kernel_without_its_waits_is_caught(interpret, monkeypatch):
    monkeypatch.setattr(pipeline, "synchronised", lambda routine, orders_vectors: routine)
    with pytest.raises(Fault, match="is still writing it"):
        interpret("add", T="f32", N=100)


def test_the_verifier_sees_the_kernel_between_two_passes(interpret, monkeypatch):
    def pipelined(routine):
        return replace(routine, buffers={})

    monkeypatch.setattr(pipeline, "pipelined", pipelined)
    with pytest.raises(Malformed, match="%x is not declared"):
        interpret("add", T="f32", N=100)
