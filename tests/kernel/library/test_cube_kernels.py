"""Products that generated code does on the cube unit itself."""

import collections
import itertools
import random
import re

import pytest

import opdsl
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.kernel.loops import gradients, windowed
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target

FORMS = """op forms { dim M = 1, N = 1, K = 1
  param T: %s
  Sum = f32 if T.is_float else i32
  input a: T[M, K] ~ integers(-7, 8)
  input at: T[M, K] as transposed, NZ if T != i4 ~ integers(-7, 8)
  input b: T[K, N] ~ integers(-7, 8)
  input bt: T[K, N] as transposed ~ integers(-7, 8)
  input bias: Sum[N] ~ integers(-50, 50)
  output c: Sum[M, N] = matmul(a, b, Sum) + bias
  if T != i4 { output d: Sum[M, N] as NZ(16) = relu(matmul(at, bt, Sum) + bias) }
  cases "{T}_{index}" { T = %s
    (M, N, K) = (1, 1, 1) | (150, 270, 600) | (5, 21, 9001) | (2400, 270, 5)
              | (0, 3, 4) | (3, 0, 4) | (19, 23, 0) }
}"""
CHAIN = """op chain { dim M = 150, K = 70, H = 300, N = 40
  param Mid: f16 | i8
  input x: f16[M, K] ~ integers(-3, 4)
  input w: f16[K, H] ~ integers(-3, 4)
  input v: Mid[H, N] ~ integers(-3, 4)
  draw scales: f32[H] ~ uniform(0.1, 0.3)
  sums = matmul(x, w, f32)
  if Mid == i8 { input q: u64[H] = quant_word(scales, 3) }
  if Mid == i8 { output y: i32[M, N] = matmul(fixpipe(sums, q, i8, relu = true), v, i32) }
  if Mid == f16 { output y: f32[M, N] = matmul(cast(relu(sums), f16), v, f32) }
  cases "{Mid}_{index}" { Mid = f16 | i8
    (M, K, H) = (150, 70, 300) | (3, 40, 30001) | (9, 8, 37) } }"""
IMAGES = """dim N = 2, C = 3, H = 7, W = 9, F = 5, Kh = 2, Kw = 3, step = 2, gap = 1
  input x: f16[N, C, H, W]"""


@pytest.fixture
def run(tmp_path):
    def counters(text, **arguments):
        report = opdsl.run_spec(opdsl.SpecText(text), tmp_path, **arguments)
        assert report, report
        return [case.counters for case in report.cases]

    return counters


def shown(text, level="loops", **arguments):
    return opdsl.describe_kernel(opdsl.SpecText(text), level, **arguments)


def moved(counters, path):
    return sum(core.path_bytes.get(path, 0) for core in counters.cores)


@pytest.mark.parametrize(
    ("arch", "dtypes"),
    [
        ("2201", "i8"),
        ("3510", "f8e4m3"),
        pytest.param("2201", "f16 | bf16 | f32 | i4", marks=pytest.mark.sweep),
        pytest.param("3510", "f16 | bf16 | f32 | i8 | hif8", marks=pytest.mark.sweep),
    ],
)
def test_each_way_into_l0_on_ragged_thin_and_empty_shapes(run, arch, dtypes):
    ran = run(FORMS % (dtypes, dtypes), arch=arch, tier="fused", cores=6)
    assert all(moved(each, "l1_to_l0a") for each in ran[1::7])


@pytest.mark.parametrize(
    ("body", "tier", "is_called"),
    [
        ("matmul(a, a, f32)", "library", True),
        ("matmul(a, a, f32)", "fused", False),
        ("tanh(matmul(a, a, f32))", "library", False),
        ("matmul(a, -a, f32)", "library", False),
    ],
)
def test_only_a_product_from_inputs_to_an_output_calls_matmul(emitted, body, tier, is_called):
    spec = f"op t {{ dim M = 9; input a: f16[M, M]; output c: f32[M, M] = {body} }}"
    (variant,) = emitted(spec, tier=tier).variants
    expected = (
        ("library", "calls Matmul") if is_called else ("fused", "multiplies on the cube cores")
    )
    assert (variant.tier, variant.reason.split(";")[0]) == expected


def test_a_lone_product_fills_the_cores_when_thin_and_takes_empty_matrices(run):
    thin, *_ = run(
        """op t { dim M = 1, N = 1, K = 1; input a: f16[M, K]; input b: f16[K, N]
          output c: f16[M, N] = cast(matmul(a, b, f32), f16)
          cases "{index}" { (M, N, K) = (8, 16, 100000) | (3, 5, 0) | (0, 5, 3) } }"""
    )
    terms = [core.cube_products // (8 * 16) for core in thin.cores if core.cube_products]
    assert len(terms) >= 20
    assert max(terms) <= 100000 // 16


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["2201", "3510"])
@pytest.mark.parametrize("value", ["matmul(a, b[0], i32)", "grouped_matmul(a, b, [M - 9], i32)"])
def test_l1_keeps_an_operand_with_few_terms_from_block_to_block(run, arch, value):
    ran = run(
        f"""op t {{ dim M = 1, K = 600, N = 1
          input a: i8[M, K]; input b: i8[1, K, N]; output c: i32[M, N] = {value}
          cases "{{M}}" {{ (M, N) = (4096, 64) | (64, 4096) }} }}""",
        arch=arch,
        cores=4,
    )
    # A block has at most 256 lines, so the small operand would otherwise be read 16 times.
    assert all(each.bytes_read <= (4096 + 8 * 64) * 600 for each in ran)


@pytest.mark.sweep
def test_l1_keeps_a_tile_that_it_has_no_room_to_double(run):
    (ran,) = run(
        """op t { input a: i8[512, 1000]; input b: i8[1000, 2048]
          output c: i32[512, 2048] = matmul(a, b, i32) }""",
        arch="3510",
        cores=4,
    )
    assert ran.bytes_read == 1000 * (512 + 2 * 2048)  # each cube core reads `b` once


@pytest.mark.parametrize("doubled", [10**6, pytest.param(0, marks=pytest.mark.sweep)])
def test_any_blocks_may_share_a_tile_of_either_operand(interpret, monkeypatch, doubled):
    monkeypatch.setattr("opdsl.kernel.tile.cube.LARGEST_DOUBLED", doubled)
    spec = """op t { dim M = 70, K = 150, N = 50; input a: f16[2, M, K]; input b: f16[2, K, N]
      output c: f32[...] = matmul(a, b, f32)
      output d: f32[...] = grouped_matmul(a[0], b, [35, 60], f32) }"""
    assert interpret(spec, seeds=range(6))


@pytest.mark.parametrize("arch", ["2201", pytest.param("3510", marks=pytest.mark.sweep)])
def test_a_tile_feeds_the_next_product_through_l1_if_it_fits(run, arch):
    fits, too_wide, _, quantised, *_ = run(CHAIN, arch=arch, cores=4)
    assert moved(fits, "l0c_to_l1") >= 2 * 150 * 300
    assert moved(quantised, "l0c_to_l1") >= 150 * 300
    assert fits.bytes_written == quantised.bytes_written == 4 * 150 * 40
    assert moved(too_wide, "l0c_to_l1") == 0


def test_a_tile_that_something_else_needs_is_not_chained(interpret):
    spec = """op t { dim M = 20; input a: f16[M, M]; h = cast(matmul(a, a, f32), f16)
      output y: f32[M, M] = matmul(h, a, f32) + cast(h, f32) }"""
    assert "%held" not in shown(spec, "tiles")
    assert interpret(spec, seeds=[0])


def test_the_next_copy_waits_only_for_the_other_half_of_its_buffer():
    spec = "op t { dim M = 9; input a: f16[M, M]; output c: f32[M, M] = matmul(a, a, f32) }"
    doubled = re.sub(r"# L1 holds one such tile\n.*", "", shown(spec, "tiles"))
    steps = re.findall(r"= (fetch|feed|mmad)\(|sync (\w+ -> \w+)", doubled)
    order = ", ".join(map("".join, steps)).replace("MTE2 -> MTE2, ", "")  # after a fill, if K is 0
    assert (
        "fetch, fetch, MTE1 -> MTE2, MTE2 -> MTE1, feed, feed, MTE1 -> M, M -> MTE1, mmad" in order
    )


@pytest.mark.parametrize(
    "body",
    [
        "input w: f16[F, C, Kh, Kw]\n"
        "output y: f32[...] = conv2d(x, w, [1, step], [1, 0, 2, 1], [2, gap], acc = f32)",
        "input w: f16[C * Kh * Kw, F]\n"
        "output y: f32[...] = relu(matmul(im2col(x, [Kh, Kw], dilation = [1, step]), w, f32))",
        "input grad: f16[N, F, H - Kh + 1, (W - Kw) // step + 1]\n"
        "output y: f32[...] = conv_filter_gradient(x, grad, [Kh, Kw], [1, step], acc = f32)",
    ],
)
def test_windows_are_never_written_out(interpret, body):
    spec = f"op t {{ {IMAGES}; {body} }}"
    shapes = re.findall(r"workspace \w+: f16(\[.*\])", shown(spec))
    assert not any("Kh" in shape and "N" in shape and "C" in shape for shape in shapes), shapes
    assert interpret(spec, seeds=[1])


@pytest.mark.parametrize(
    ("gap", "groups", "most_groups"),
    [(2, 3, 2), (1, 3, 3), *(pytest.param(gap, 1, 0, marks=pytest.mark.sweep) for gap in (1, 2))],
)
def test_the_taps_and_small_groups_of_a_filter_gradient_are_one_product(
    interpret, monkeypatch, gap, groups, most_groups
):
    monkeypatch.setattr(gradients, "_MOST_GROUPS", most_groups)
    spec = f"""op t {{ {IMAGES}; dim G = 1; input grad: f16[N, 2 * G, H - 1, W - (Kw - 1) * gap]
      sums = conv_filter_gradient(x, grad, [2, Kw], dilation = [1, gap], groups = G, acc = f32)
      output y: f32[...] = sums }}"""
    assert interpret(spec, seeds=[1], gap=gap, G=groups)


@pytest.mark.parametrize(
    ("longest", "stretches"),
    [(50, 6), *(pytest.param(*x, marks=pytest.mark.sweep) for x in [(100, 2), (200, 1)])],
)
def test_lines_too_long_for_one_copy_are_stored_in_stretches(
    interpret, monkeypatch, longest, stretches
):
    monkeypatch.setattr(windowed, "LONGEST_FETCH_STRIDE", longest)
    monkeypatch.setattr(windowed, "_SHORTEST_STRETCH", 1)
    spec = """op t { input x: f16[2, 3, 4, 5, 6]; input grad: f16[2, 5, 3, 4, 5]
      output y: f32[...] = conv_filter_gradient(x, grad, [2, 2, 2], acc = f32) }"""
    ((_, case),) = select([Spec(opdsl.SpecText(spec))], {}, [])
    kernel = compiled(case.program, Target.named("2201", "direct", 9)).tiles
    assert kernel.with_derived({})["stretches"] == stretches
    assert interpret(spec, seeds=[1])


@pytest.mark.parametrize("gap", [1, pytest.param(2, marks=pytest.mark.sweep)])
def test_the_windows_of_a_single_channel_are_not_written_out_either(interpret, gap):
    spec = f"""op t {{ dim K = 70; input x: f16[2, 1, 3, 150]; input w: f16[4, 1, 2, K]
      output y: f32[...] = conv2d(x, w, [1, 5], [1, 0, 2, 1], [1, {gap}], acc = f32) }}"""
    assert not re.search(r"workspace .*\bK\b", shown(spec))
    assert interpret(spec, seeds=[1])


def test_an_image_with_its_channels_last_is_read_where_it_lies(run):
    spec = """op t { dim N = 2, C = 20, H = 9, W = 11, F = 24, step = 2
      input x: f16[N, H, W, C]; input w: f16[3 * 2 * C, F]
      cut = transpose(windows(windows(x, 1, 3, step), 3, 2, 1, step), [0, 1, 3, 2, 4, 5])
      output y: f32[...] = matmul(reshape(cut, [product(cut.shape[:3]), 6 * C]), w, f32)
      cases "{step}" { step = 1 | 2 } }"""
    assert "workspace" not in shown(spec)
    assert run(spec, cores=4)[0].bytes_written == 4 * 2 * 7 * 10 * 24


def test_mx_operands_reach_the_cube_as_they_are_and_a_spare_scale_is_ignored(run):
    spec = """op t { dim M = 17, N = 40, K = 70; param T: f8e5m2 | f4e2m1
      input a: T[M, K] ~ uniform(-6, 6); input b: T[K, N] ~ uniform(-6, 6)
      draw codes: u8[M + N, 2 * ceil(K / 64)] ~ integers(125, 130)
      spoilt = bitcast(where(positions(codes, 1) < ceil(K / 32), codes, 255), f8e8m0)
      input s: f8e8m0[...] = spoilt[:M]; input r: f8e8m0[...] = transposed(spoilt[M:])
      output c: f32[M, N] = mx_matmul(a, s, b, r)
      cases "{T}_{K}" { T = f8e5m2 | f4e2m1; K = 71 | 1500 } }"""
    assert "f32[" not in "".join(re.findall("workspace .*", shown(spec, arch="3510")))
    assert all(each.cube_products for each in run(spec, arch="3510", cores=4))


@pytest.mark.parametrize(
    ("arch", "l0c_kib"), [("2201", 128), pytest.param("3510", 256, marks=pytest.mark.sweep)]
)
def test_the_buffers_fit_whatever_blocks_the_host_picks(tmp_path, build, arch, l0c_kib):
    spec = opdsl.SpecText("""op t { dim M = 1, K = 1, H = 1, N = 1
      input x: f32[M, K]; input w: f32[K, H]; input bias: f32[H]; input q: u64[H]; input v: i8[H, N]
      output y: i32[M, N] = matmul(fixpipe(x @ w + bias, q, i8), v, i32) }""")
    opdsl.emit_spec(spec, tmp_path, arch=arch)
    source = """#include <cstdio>
      #include "op_host/t_custom_plan.h"
      int main(int, char** sizes) {
        for (++sizes; *sizes; sizes += 4) {
          opdsl::t_custom::Tiling t{};
          t.dim_M = atol(sizes[0]), t.dim_K = atol(sizes[1]);
          t.dim_H = atol(sizes[2]), t.dim_N = atol(sizes[3]);
          if (!opdsl::t_custom::variant_default::Plan(t, {48, 1 << 17, nullptr}).empty()) return 1;
          std::printf("%d", t.stages[0].routine);
          for (const opdsl::Blocks& b : t.blocks)
            for (long size : {b.height, b.width, b.step, b.chunk, b.keepsA, b.keepsB, b.depth})
              std::printf(" %ld", size);
          std::puts("");
        } }"""
    rng = random.Random(0)
    shapes = [[int(2 ** rng.uniform(0, 20)) // 4 * 4 for _ in "MKHN"] for _ in range(300)]
    done = build(source, tmp_path, arch=arch, sanitised=True)(*map(str, itertools.chain(*shapes)))
    assert done.passed, done.messages
    ((_, case),) = select([Spec(spec)], {}, [])
    (stage,) = compiled(case.program, Target.named(arch, "direct", 9)).tiles.stages
    room = {"L1": 511, "L0A": 64, "L0B": 64, "L0C": l0c_kib, "bias table": 1}
    answers = [list(map(int, line.split())) for line in done.output.splitlines()]
    assert {way for way, *_ in answers} == {0, 1}
    for shape, (way, *blocks) in zip(shapes, answers, strict=True):
        for at, routine in enumerate(stage.ways[way]):
            names = [
                *"MKHN",
                "$height",
                "$width",
                "$step",
                "$chunk",
                "$keepsA",
                "$keepsB",
                "$depth",
            ]
            known = dict(zip(names, [*shape, *blocks[7 * at : 7 * at + 7]], strict=True))
            used = collections.Counter()
            for x in routine.buffers.values():
                used[x.level] += (x.count * x.halves).evaluate(known) * x.dtype.bits / 8192
            assert all(used[level] <= room[level] for level in used), (known, used)
