"""Specs that are not in stock, each for one thing that the tier must get right."""

import fusable_specs
import numpy as np
import pytest

SPEC = """
op sundry {
  dim B = 3, M = 21, K = 50, N = 7
  param kind: masked | plain | empty_channel | ties | shared_mask | parts | groups | in_place
            | scalars | counts | names | flat | planes | strided | nothing
  attr alpha: f32 = 0.3
  attr shift: i32 = -3

  if kind in ["masked", "plain"] {
    input x: f32[M, K]
    output y: f32[M, K] = masked_softmax(x) if kind == masked else softmax(x)
  } else if kind == empty_channel {
    input x: f32[M, K]
    output y: i8[M, K]
    output scale: f32[M, 1] = symmetric_scale(x, i8)
    y = quantise(x, scale, i8)
  } else if kind == ties {
    input x: f32[K]
    output y: i8[K] = quantise(x, 0.25, i8)
    output away: i8[K] = quantise(x, 0.25, i8, round = round)
    output shifted: i8[K] = quantise(x, 0.25, i8, zero_point = 1)
  } else if kind == shared_mask {
    input x: f16[B, M, K]
    input keep: bool[M, K] ~ chance(0.7)
    output y: f16[B, M, K] = masked_softmax(where(keep, x, -inf), acc = f32)
  } else if kind == parts {
    input x: f32[M, 2 * K]
    normal = rms_norm(x)
    output y: f32[M, K] = silu(normal[:, :K]) * normal[:, K:]
  } else if kind == groups {
    input x: f16[M, K * N]
    grouped = reshape(cast(x, f32), [M, K, N])
    scale = symmetric_scale(grouped, i8)
    output y: i8[M, K * N] = reshape(quantise(grouped, scale, i8), [M, K * N])
    output scales: f32[M, K] = scale[..., 0]
  } else if kind == in_place {
    input x: f32[M, K]
    output y: f32[M, K] updates x = x - max(x, -1, keepdims = true)
  } else if kind == scalars {
    input x: f16[M, K]
    input gain: bf16[]
    input whole: i32[M, K] ~ whole_range
    output y: f16[M, K] = x * cast(gain, f16) / sqrt(K) + cast(exp(alpha), f16)
    output z: i32[M, K] = where(whole < shift, whole >> 3, whole << 5) + K
  } else if kind == counts {
    input x: i8[M, K] ~ whole_range
    output y: i32[M] = sum(x, -1, acc = i32)
    output some: bool[M, 1] = any(x > 120, -1, keepdims = true)
    output wrapped: i8[M, K] = x * x - max(x, -1, keepdims = true)
  } else if kind == names {
    input tile: f32[M, K]
    input class: f32[K]
    temp = exp(tile) + class
    NULL = temp * temp
    output work: f32[M, K] = NULL - temp / sum(NULL, -1, keepdims = true)
  } else if kind == flat {
    input x: f32[B, M, K]
    output y: f32[B, M, K] = relu(x)
  } else if kind == planes {
    input x: f32[B, M, K]
    input gain: f32[M, K]
    output y: f32[B, M, K] = layer_norm(x, gain, axis = [-2, -1])
    output shares: f32[B, M, K] = reshape(softmax(reshape(x, [B, M * K])), [B, M, K])
  } else if kind == nothing {
    input x: f32[M, K]
    output y: f32[M] = sum(x[:, : B - 3], -1) + prod(x[:, : B - 3], -1)
  } else {
    input x: f16[M, 2 * K]
    output y: f16[M, K] = x[:, ::2] * x[:, 1::2]
  }

  cases "{kind}" {
    kind = masked | plain | empty_channel | ties | shared_mask | parts | groups | in_place
         | scalars | counts | names | flat | planes | strided | nothing
  }
}
"""
MASKED_ROWS = np.array([[-np.inf] * 4, [0, -np.inf, 0, -np.inf]], "f4")


@pytest.fixture
def sundry(bench):
    return bench(SPEC)


def test_each_is_fused_and_right_whether_or_not_a_row_fits(sundry):
    assert sundry.fused == list(sundry.project.variants)
    sundry.run(cases=["*"])
    sundry.run(cases=["*"], M=3, K=1501, N=2, cores=2, ub_bytes=32 * 1024)


@pytest.mark.parametrize(("kind", "masked_row"), [("masked", 0), ("plain", np.nan)])
def test_masked_rows(sundry, kind, masked_row):
    sundry.run(kind=kind, M=2, K=4, inputs={"x": MASKED_ROWS})
    np.testing.assert_array_equal(sundry.result("f4"), [*[masked_row] * 4, 0.5, 0, 0.5, 0])


def test_a_row_that_is_all_masked_gives_zeros_in_f16_too(sundry):
    inputs = {"x": np.zeros((1, 2, 4), "f2"), "keep": np.isfinite(MASKED_ROWS)}
    sundry.run(kind="shared_mask", B=1, M=2, K=4, inputs=inputs)
    assert sundry.result("f2").tolist() == [0, 0, 0, 0, 0.5, 0, 0.5, 0]


def test_an_empty_channel(sundry):
    x = np.array([[0, 0, 0, 0], [254, -127, 1, 3]], "f4")
    sundry.run(kind="empty_channel", M=2, K=4, inputs={"x": x})
    assert sundry.result("i1").tolist() == [0, 0, 0, 0, 127, -64, 0, 2]
    assert sundry.result("f4", "golden_scale.bin")[1] == 2


def test_ties_go_as_the_spec_says(sundry):
    x = np.array([0.125, 0.375, 0.625, -0.625, 40, -40], "f4")
    sundry.run(kind="ties", K=6, inputs={"x": x})
    assert sundry.result("i1").tolist() == [0, 2, 2, -2, 127, -128]
    assert sundry.result("i1", "golden_away.bin").tolist() == [1, 2, 3, -3, 127, -128]
    assert sundry.result("i1", "golden_shifted.bin").tolist() == [1, 3, 3, -1, 127, -128]


@pytest.mark.parametrize("kind", ["shared_mask", "parts", "planes", "strided"])
def test_what_is_read_in_several_ways_is_loaded_once(sundry, kind):
    batch, rows = (100, 12) if kind == "planes" else (4, 600)
    counters = sundry.run(kind=kind, B=batch, M=rows, K=64, cores=4)
    assert counters.bytes_read + counters.bytes_written <= 1.05 * sundry.least_bytes()


def test_contiguous_tensors_are_one_run_whatever_their_shape(sundry):
    (core,) = sundry.run(kind="flat", B=9, M=101, K=3, cores=1).cores
    assert (core.copies, core.vector_calls) == (2, 1)


def test_an_update_shares_the_memory_of_its_input(sundry):
    assert "yOnDevice = xOnDevice" in (sundry.project.folder / "main.cpp").read_text()


def test_an_integer_sum_that_f32_would_round_is_exact(sundry):
    sundry.run(kind="counts", M=1, K=300_001)


def test_random_specs(tmp_path):
    assert fusable_specs.failures(range(8), tmp_path) == {}


POWERS_AND_BITS = """
op powers_and_bits {
  dim M = 37, K = 77
  param kind: powers | bytes | shifts
  attr p: f32 = 2.5

  if kind == powers {
    input x: f32[M, K] ~ uniform(0.1, 4)
    input h: f16[M, K] ~ uniform(-3, 3)
    output pooled: f32[M] = (sum(x ** p, -1) / K) ** (1 / p)
    output scale: f32[M, K] = 2 ** floor(x) * x ** -0.75
    output odd: f16[M, K] = h ** 9
  } else {
    input packed: u8[M, K] ~ whole_range
    input small: i8[M, K] ~ whole_range
    input whole: i32[M, K] ~ whole_range
    if kind == bytes {
      output low: u8[M, K] = (packed & 15) | ~packed
      output mixed: i8[M, K] = (small ^ cast(packed, i8)) % 32
      output rest: i32[M, K] = whole % 16
    } else {
      output high: u8[M, K] = (packed >> 4) + (packed << 3) + (packed << 9)
      output signed: i8[M, K] = (small << 4) // 16 + (small >> 8)
      output blocks: i32[M, K] = whole // 16 + whole // 1
    }
  }
  cases "{kind}" { kind = powers | bytes | shifts }
}
"""


@pytest.mark.parametrize("arch", ["2201", "2002", "3510"])
def test_any_power_and_the_bits_of_bytes(bench, arch):
    kinds = ("powers", "bytes") if arch == "2002" else ("powers", "bytes", "shifts")
    kernels = bench(POWERS_AND_BITS, arch, cases=kinds)
    assert kernels.fused == list(kernels.project.variants)
    kernels.run(cases=kinds)
    kernels.run(cases=kinds, M=8, K=9001, cores=1)


FOLDS = """
op folds {
  dim M = 300, K = 77
  input whole: i32[M, K] ~ whole_range
  input word: u32[M, K] ~ whole_range
  input x: f32[M, K] ~ uniform(0.9, 1.1)
  output total: i32[M] = sum(whole, -1, acc = i32)
  output above: i32[M, K] = whole - min(whole, -1, keepdims = true)
  output most: u32[M] = max(word, -1)
  output wrapped: i32[M] = prod(whole | 1, -1, acc = i32)
  output product: f32[M] = prod(x, -1)
}
"""


def test_products_and_reductions_of_words(bench):
    kernels = bench(FOLDS)
    assert kernels.fused == list(kernels.project.variants)
    kernels.run(cores=1)
    kernels.run(M=2, K=2101)
    kernels.run(M=2, K=2101, ub_bytes=96 * 1024)


POSITIONS = """
op counted {
  dim B = 2, M = 19, K = 77
  param kind: masks | run
  input x: f32[B, M, K]

  if kind == masks {
    input length: i64[B, M, 1] ~ uniform(-2, 90)
    input gain: f32[K]
    output causal: f32[B, M, K] = masked_softmax(tril(x, K - M, fill = -inf))
    output kept: f32[B, M, K] = where(positions(x, -1) < length, x, 0)
    output sloped: f32[B, M, K] = x + gain * cast(positions(x, -1) - positions(x, 0), f32)
    output place: i32[B, M, K] = cast(reshape(arange(3 * x.size)[1::3], x.shape), i32)
    output best: i64[B, M] = argmax(floor(x * 4))
  } else {
    output y: f32[B, M, K] = x + cast(reshape(arange(x.size), x.shape) % 8, f32)
  }
  cases "{kind}" { kind = masks | run }
}
"""


def test_positions(bench):
    kernels = bench(POSITIONS)
    assert kernels.fused == list(kernels.project.variants)
    kernels.run(cases=["*"], cores=3)
    kernels.run(cases=["*"], M=2, K=1501, cores=2, ub_bytes=96 * 1024)


GROUPS = """
op groups {
  dim M = 5, K = 96, G = 8
  param kind: by_size | by_require | by_a_multiple | by_a_dim
  length = 8 * K if kind == by_size else K
  group = G if kind == by_a_dim else 8
  if kind in ["by_require", "by_a_dim"] { require K % group == 0, "a group is short" }
  if kind == by_a_multiple { require M > 0 and K % 32 == 0, "a block is short" }

  input x: f32[M, length]
  output scale: f32[M, ceil(length / group)] = symmetric_scale(x, i8, group = group)
  output q: i8[M, length] = quantise(x, scale, i8, group = group)
  output back: f32[M, length] = dequantise(q, scale, f32, group = group)
  cases "{kind}" { kind = by_size | by_require | by_a_multiple | by_a_dim }
}
"""


def test_the_library_quantises_whole_groups(bench):
    kernels = bench(GROUPS)
    assert kernels.fused == list(kernels.project.variants)
    kernels.run(cases=["*"], cores=2)


def test_an_interleaved_rope_has_whole_pairs_too(bench):
    settings = {"T": "f16", "layout": "BNSD", "interleaved": True}
    kernels = bench("rope", settings=settings)
    assert kernels.fused == list(kernels.project.variants)
    kernels.run(**settings, S=5, D=6, cores=2)


def test_no_core_reads_what_another_has_updated_in_place(bench):
    """A team shares each long row, and combines its i64s in halves."""
    spec = """op peaks { dim M = 3, K = 20000
      input x: i64[M, K]; input best: i64[M]; input turn: i32[]; input packed: f32[K]
      output y: i64[M] updates best = maximum(best, max(x, 1))
      output next: i32[] updates turn = turn + 1
      output halves: f32[K] updates packed = cast(view(packed, i16)[:K], f32) }"""
    peaks = bench(spec)
    peaks.run()
    assert "yOnDevice = bestOnDevice" in (peaks.project.folder / "main.cpp").read_text()
