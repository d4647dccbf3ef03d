"""Products with vector work around them: in panels, in loops, by groups and under masks."""

import re

import pytest

import opdsl
from opdsl.kernel.loops import panels, turns

HEADS = """dim B = 2, S = 11, L = 13, D = 8
  input q: f16[B, S, D]; input k: f16[B, L, D]; input v: f16[B, L, D]
  scores = matmul(q, transposed(k), f32)"""
MATRICES = "dim M = 11, K = 9, N = 7; input a: f16[M, K]; input b: f16[K, N]; input c: f16[K, N]"


@pytest.fixture
def small_panels(monkeypatch):
    monkeypatch.setattr(panels, "_ELEMENTS", 16)
    monkeypatch.setattr(turns, "_SIDES", (1000, 0))
    monkeypatch.setattr(panels, "_LEAST_ROWS", 4)


def loops(body):
    return opdsl.describe_kernel(opdsl.SpecText(f"op t {{ {body} }}"), "loops")


@pytest.mark.parametrize(
    "body",
    [
        f"{HEADS}; output y: f32[...] = matmul(cast(tanh(scores), f16), v, f32)",
        f"{HEADS}; output top: f32[...] = max(scores, -1); output y: f32[...] = relu(scores) + 1",
        f"{MATRICES}; output y: f16[M, N] = cast(silu(matmul(a, b, f32)) * matmul(a, c, f32), f16)",
        f"{MATRICES}; output y: f32[M, N] = rms_norm(matmul(rms_norm(a), b + c, f32))",
        f"{MATRICES}; s = matmul(a, b, f32); output y: f32[M, N] = s * s - max(s, 0)",
        f"{MATRICES}; input at: i32[5, 1] ~ integers(0, M); input rows: f32[5, N]\n"
        "output y: f32[M, N] = scatter(rows, relu(matmul(a, b, f32)) + 1, at, 0, sum)",
        "input x: f16[3, 2, 4, 3]; input w: f16[12, 4]; cut = im2col(x, [3, 3], pads = [1] * 4)\n"
        "output y: f32[...] = matmul(transposed(cut), w, f32)",
    ],
)
def test_each_panel_has_its_turn(interpret, small_panels, body):
    assert "pipeline" in loops(body)
    assert interpret(f"op t {{ {body} }}", seeds=[1])


def test_no_workspace_holds_all_the_scores():
    shown = loops(f"{HEADS}; output y: f32[...] = matmul(cast(sigmoid(scores), f16), v, f32)")
    shapes = re.findall(r"workspace \w+: \w+(\[.*\])", shown)
    assert shapes == ["[isRelay + 2, panel_B, panel_S, L]"] * 2


def test_a_loop_multiplies_on_the_cube_and_prepares_its_weights_once(interpret):
    body = """dim M = 3, K = 5; input x: f32[M, K]; input w: f16[K, K]; h = x
      repeat 3 { h = tanh(h @ cast(w, f32)) }
      output y: f32[M, K] = h"""
    before, inside = loops(body).split("repeat")
    assert "cast(w[" in before
    assert "matmul" in inside
    assert interpret(f"op t {{ {body} }}", seeds=[1])


def test_the_results_of_a_turn_share_one_stage(interpret):
    body = """dim M = 3, K = 5; input x: f32[M, K]; input w: f32[K, K]; h, c = x, x
      repeat 3 { c = c + tanh(h @ w); h = h * c; collect states = h }
      output y: f32[3, M, K] = states"""
    assert loops(body).count("tanh(") == 1
    assert interpret(f"op t {{ {body} }}", seeds=[1])


@pytest.mark.parametrize("weights", ["[G, K, N]", "[K, N]"])
def test_ragged_and_empty_groups_multiply_on_the_cube(tmp_path, weights):
    spec = f"""op t {{ dim G = 4, M = 50, K = 45, N = 20
      input a: f16[M, K]; input b: f16{weights}; input ends: i32[G] = [0, 19, 19, 40]
      output y: f32[...] = grouped_matmul(a, b, ends, f32) }}"""
    report = opdsl.run_spec(opdsl.SpecText(spec), tmp_path, cores=4)
    assert report, report
    summed, zeros = (40 * 45, 10) if "G" in weights else (50 * 40, 2 * 50)  # a zero is one term
    assert report.cases[0].counters.cube_products == (summed + zeros) * 20
    assert "workspace" not in opdsl.describe_kernel(opdsl.SpecText(spec), "loops")


@pytest.mark.parametrize(("dtype", "sums"), [("f16", "f32"), ("i8", "i32")])
@pytest.mark.parametrize("weights", ["[G, K, N] as NZ", "[K, N]"])
def test_the_cores_may_share_the_terms_of_groups(interpret, weights, dtype, sums):
    spec = f"""op t {{ dim G = 4, M = 40, K = 300, N = 20
      input a: {dtype}[M, K]; input b: {dtype}{weights}; input bias: {sums}[N]
      input ends: i32[G] = [0, 19, 19, {30 if "G" in weights else 290}]
      output y: {sums}[...] = grouped_matmul(a, b, ends, {sums}) + bias }}"""
    is_shared = "$firstTerm" in opdsl.describe_kernel(opdsl.SpecText(spec), "tiles")
    assert is_shared == (dtype == "f16" or "G" not in weights)
    assert interpret(spec, seeds=[0, 5])


def test_thin_groups_fill_the_cores(tmp_path):
    spec = """op t { dim G = 2, M = 8, K = 60000, N = 16
      input a: f16[M, K]; input b: f16[G, K, N]; input ends: i32[G] = [3, 8]
      output y: f16[M, N] = cast(grouped_matmul(a, b, ends, f32), f16) }"""
    report = opdsl.run_spec(opdsl.SpecText(spec), tmp_path)
    assert report, report
    assert sum(core.cube_products > 10**5 for core in report.cases[0].counters.cores) >= 20


def test_groups_of_rows_go_through_panels(interpret, small_panels):
    body = """dim G = 4, M = 70, K = 20, N = 40
      input a: f16[M, K]; input b: f16[G, K, N]; input scale: f32[G, N]
      input ends: i32[G] = [5, 5, 50, 61]
      own = scale[minimum(group_of_rows(ends, M), G - 1)]
      output y: f32[M, N] = grouped_matmul(a, b, ends, f32) * own + 1"""
    assert "by groups" in loops(body).split("pipeline")[1]
    assert interpret(f"op t {{ {body} }}", seeds=[1, 2])


@pytest.mark.parametrize(
    ("mask", "share"),
    [
        ("tril(scores, fill = -inf)", 0.8),
        ("where(abs(gap) > 900 or gap > 0 or gap <= -64, -inf, scores)", 0.7),
    ],
)
def test_blocks_that_a_mask_hides_are_not_multiplied(tmp_path, mask, share):
    spec = f"""op t {{ {HEADS}; gap = arange(L) - arange(S)[:, none]
      output y: f32[...] = matmul(cast(softmax({mask}), f16), v, f32) }}"""
    settings = {"B": 1, "S": 512, "L": 512, "D": 16}
    report = opdsl.run_spec(opdsl.SpecText(spec), tmp_path, settings=settings, cores=4)
    assert report, report
    assert report.cases[0].counters.cube_products <= share * 2 * 512 * 512 * 16


def test_no_step_branches_on_a_block_that_was_left_out(tmp_path):
    spec = opdsl.SpecText(f"op t {{ {HEADS}; output y: f32[...] = tril(sin(scores)) }}")
    report = opdsl.run_spec(spec, tmp_path, settings={"B": 1, "S": 300, "L": 300}, cores=3)
    assert report, report


WEIGHTS = """dim M = 5, K = 9, N = 150; input a: f16[M, K]; input w: i8[K, N]
  input s: f16[N] ~ uniform(0.01, 0.1); restored = cast(w, f16) * s"""


@pytest.mark.parametrize(
    "result",
    [
        "cast(matmul(a, restored, f32) + cast(s, f32), f16)",
        pytest.param(
            "rms_norm(silu(matmul(a, restored, f32)) * matmul(a, cast(w, f16), f32))",
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_weights_are_widened_a_panel_of_columns_at_a_time(interpret, monkeypatch, result):
    monkeypatch.setattr(panels, "_WEIGHT_BYTES", 64)
    monkeypatch.setattr(panels, "_LEAST_COLUMNS", 64)
    body = f"{WEIGHTS}; output y: {'f16' if result[0] == 'c' else 'f32'}[M, N] = {result}"
    shapes = re.findall(r"workspace \w+: f16\[(?:isRelay \+ )?(.*)\]", loops(body))
    assert {*shapes} == {"2, K, panel_N"}
    assert interpret(f"op t {{ {body} }}", seeds=[1])


def test_the_rows_of_one_group_share_one_load_of_its_scales(interpret):
    body = """dim M = 40, N = 9; input x: f32[M, N]; input s: f16[3, N]
      input ends: i32[3] = [25, 26, M]
      output y: f32[M, N] = x * cast(s, f32)[group_of_rows(ends, M)]"""
    assert "$loaded" in opdsl.describe_kernel(opdsl.SpecText(f"op t {{ {body} }}"), "tiles")
    assert interpret(f"op t {{ {body} }}", seeds=range(4))
