"""Kernels that move little more than their tensors."""

import functools
import re
from dataclasses import replace

import interpreted
import pytest

import opdsl
from opdsl.kernel.lower import keeping
from opdsl.kernel.pipeline import compiled, rescheduled
from opdsl.kernel.schedule.choosing import every_schedule
from opdsl.kernel.schedule.schedule import Structure


def spec(*lines):
    return "\n".join(["op made {", "dim M = 5, K = 70", *lines, "}"])


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def with_kept_rows(program, target):
    levels = compiled(program, target)
    (stage,) = levels.schedules
    kept = [x for x in every_schedule(stage, target.arch) if x.keeps_rows]
    assert len(kept) > 1
    return rescheduled(levels, stage, kept)


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        sweep("x - max(x * w, 1, true) * w", 1),
        sweep("layer_norm(x, w)", 1e30),  # at which the first pass cannot tell
        sweep("layer_norm(x, w)", 1),
        sweep("softmax(x, 1) * w", 9),
        sweep("layer_norm(x, w) * sum(x * layer_norm(x), 1, true)", 1),
    ],
)
def test_rows_that_stay_in_the_buffer(interpret, monkeypatch, formula, size):
    monkeypatch.setattr(interpreted, "compiled", with_kept_rows)
    inputs = f"input x: f32[M, K] ~ normal(0, {size})", "input w: f32[K]"
    text = spec(*inputs, f"output y: f32[M, K] = {formula}")
    assert interpret(text, tier="fused", seeds=range(6))


@pytest.mark.parametrize(
    "formula",
    [
        "x * sum(x * w, 1, true)",
        sweep("layer_norm(x, w) * sum(x * layer_norm(x), 1, true)"),
    ],
)
def test_rows_of_which_only_a_part_stays(interpret, monkeypatch, formula):
    monkeypatch.setattr(interpreted, "compiled", with_kept_rows)
    monkeypatch.setattr(keeping, "_SHARE_OF_BUFFER", 1 / 200)
    text = spec("input x: f32[M, K]", "input w: f32[K]", f"output y: f32[M, K] = {formula}")
    assert interpret(text, tier="fused", seeds=range(6), K=150)


@pytest.mark.sweep
def test_tensors_of_different_lengths_stay_for_their_joint_norm(interpret, monkeypatch):
    monkeypatch.setattr(interpreted, "compiled", with_kept_rows)
    text = spec(
        "input a: f32[M, K]",
        "input b: f32[M, K + 9]",
        "norm = sqrt(sum(a * a, 1, true) + sum(b * b, 1, true))",
        "output y: f32[M, K] = a / norm",
        "output z: f32[M, K + 9] = b / norm",
    )
    assert interpret(text, seeds=range(6))


@pytest.mark.parametrize("axis", [0, sweep(1)])
def test_a_large_team_gets_its_statistics_from_one_core(interpret, monkeypatch, axis):
    def in_one_team(*given, drawn=interpreted.tilings_for):
        return [replace(each, teams=1, parts=5) for each in drawn(*given)]

    monkeypatch.setattr(interpreted, "compiled", with_kept_rows)
    monkeypatch.setattr(interpreted, "tilings_for", in_one_team)
    result = f"x * sum(x - max(x, {axis}, true), {axis}, true)"
    text = spec("input x: f32[M, K] ~ integers(-9, 9)", f"output y: f32[M, K] = {result}")
    assert interpret(text, tier="fused", seeds=range(2), M=21, K=23)


@pytest.mark.parametrize("sizes", [{}, sweep({"M": 1}), sweep({"M": 0}), sweep({"K": 1})])
def test_a_scan_from_the_end_takes_one_stage(interpret, sizes):
    result = "output y: f32[M, K] = flip(cumsum(flip(x, 0), 0), 0)"
    text = spec("input x: f32[M, K] ~ integers(-9, 9)", result)
    assert "workspace" not in opdsl.describe_kernel(opdsl.SpecText(text), "loops")
    assert interpret(text, tier="fused", seeds=range(2), **sizes)


TURNED = "h * w + concat([-h[:, K // 2:], h[:, :K // 2]], 1)"


@pytest.mark.parametrize("length", [70, *map(sweep, [71, 2, 1, 0])])
@pytest.mark.parametrize(
    "h",
    [
        "x - sum(x, 1, true)",
        sweep("x"),
        sweep("x * cast(arange(K), f32) - max(x - sum(x * x, 1, true), 1, true, initial = 0)"),
    ],
)
def test_equal_halves_share_their_loads(interpret, h, length):
    inputs = "input x: f32[M, K] ~ integers(-9, 9)", "input w: f32[K] ~ integers(-9, 9)"
    text = spec(*inputs, f"h = {h}", f"output y: f32[M, K] = {TURNED}")
    first = opdsl.describe_kernel(opdsl.SpecText(text), "loops").split("stage 1")[0]
    assert len({*re.findall(r"\bx\[.*?\]", first)}) == 2
    assert interpret(text, seeds=range(2), K=length)


@pytest.mark.parametrize("sizes", [{}, sweep({"R": 0}), sweep({"R": 35}), sweep({"R": 1, "K": 2})])
@pytest.mark.parametrize(
    "result",
    [
        "concat([h[:, R:2 * R] - h[:, :R], h[:, 2 * R:]], 1)",
        sweep("h[:, R:2 * R]"),
        sweep("h[:, :R] * max(x * cast(arange(K), f32), 1, true)"),
    ],
)
def test_a_row_is_reduced_in_the_pieces_that_are_used(interpret, result, sizes):
    lines = "dim R = 9", "input x: f32[M, K] ~ integers(-9, 9)", 'require 2 * R <= K, "long"'
    text = spec(*lines, "h = x - sum(x * x, 1, true)", f"output y: f32[...] = {result}")
    assert "over #K < K" not in opdsl.describe_kernel(opdsl.SpecText(text), "loops")
    assert interpret(text, seeds=range(2), **sizes)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "result",
    [
        "f32[M, K] = x[:, ::2] * x[:, 1::2] - sum(x, 1, true)",
        "f32[M, K] = x[:, 1::2] - sum(x, 1, true)",
        "f32[M] = sum(max(x[:, :, none] * x[:, none, :K], 2), 1)",
    ],
)
def test_rows_that_are_used_by_turns_or_in_pairs(interpret, result):
    assert interpret(spec("input x: f32[M, 2 * K] ~ integers(-9, 9)", f"output y: {result}"), K=9)


TALLYING = functools.partial(compiled, structure=Structure(has_tallies=True))


def with_tallies(program, target):
    levels = TALLYING(program, target)
    (stage,) = (x for x in levels.schedules if any(store.operation for store in x.stores))
    assert not all(store.operation for store in stage.stores)
    return rescheduled(levels, stage, every_schedule(stage, target.arch))


@pytest.mark.parametrize(
    "sizes", [{}, *(sweep(x) for x in ({"M": 0}, {"K": 1, "M": 40}, {"M": 1}, {"G": 0}))]
)
@pytest.mark.parametrize(
    ("h", "result"),
    [
        ("x - max(x, 2, true)", "f32[K] = sum(h * x, [0, 1])"),
        sweep("x - max(x, [1, 2], true)", "f16[G] = cast(sum(h, [0, 2]), f16)"),
        sweep("x - max(x, 2, true)", "f32[G, K] = min(h, 0, initial = 9)"),
        sweep("x - max(x, 2, true)", "f32[] = sum(max(x, 2)) + sum(min(x, 2))"),
        sweep("x * 3", "f32[M, K] = sum(h, 1)"),
        sweep("x - max(x, 2, true)", "f32[M, K] = sum(h, 1)"),
        sweep("x - max(x, 2, true)", "f32[M] = min(h * x, [1, 2], initial = 9)"),
    ],
)
def test_results_that_are_summed_beside_the_others(interpret, monkeypatch, h, result, sizes):
    monkeypatch.setattr(interpreted, "compiled", with_tallies)
    text = spec(
        "dim G = 3",
        "input x: f32[M, G, K] ~ integers(-9, 9)",
        f"h = {h.replace('true', 'true, initial = -9')}",
        "output y: f32[M, G, K] = h",
        f"output z: {result}",
    )
    assert interpret(text, seeds=range(6), **sizes)


@pytest.mark.parametrize(
    ("taps", "apart"), [(4, 2), *(sweep(*x) for x in [(1, 1), (2, 9), (7, 1), (3, 5)])]
)
def test_windows_on_rows_that_are_computed(interpret, taps, apart):
    text = spec(
        f"dim T = {taps}, apart = {apart}",
        "input x: f32[M + 14, K]",
        "input w: f32[T, K]",
        "h = concat([zeros([3, K], f32), exp(x) * (x + 1) + abs(x)], 0)",
        "output y: f32[...] = sum(windows(h, 0, T, 1, apart) * w, 1)",
    )
    assert "for $piece" in opdsl.describe_kernel(opdsl.SpecText(text), "tiles")
    assert interpret(text, seeds=[0, 2, 4, 6])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("formula", "loads"),
    [
        ("x[..., 1:-1, 2:-1] - max_pool(x, [3, 4], [1, 1])", 1),
        ("x[..., 1:, :] - max(windows(concat([zeros([1, 1, 1, K], f16), x], 2), 2, 3), 3)", 1),
        ("x[..., 2:, :] - max_pool(x[..., :-1, :], [2, 1], [1, 1])", 2),  # just below its window
    ],
)
def test_a_cropped_centre_comes_from_its_windows(interpret, formula, loads):
    text = spec("input x: f16[1, 1, M, K] ~ integers(-9, 9)", f"output y: f16[...] = {formula}")
    first = opdsl.describe_kernel(opdsl.SpecText(text), "tiles").split("or else")[0]
    assert first.count("load(@x") == loads
    assert interpret(text, seeds=range(6))


@pytest.mark.sweep
def test_windows_of_windows_in_one_stage(interpret, monkeypatch):
    def nested(program, target):
        levels = compiled(program, target, Structure(nests_windows=True))
        assert len(levels.schedules) == 1
        return levels

    monkeypatch.setattr(interpreted, "compiled", nested)
    lines = "input x: f32[2, 1, M + 9, K]", "h = avg_pool(x, [3, 1], [1, 1], [1, 1, 0, 0])"
    text = spec(*lines, "output y: f32[...] = max_pool(h, [2, 3], [2, 1], [1, 0, 1, 1])")
    assert interpret(text, seeds=range(4))


def test_tallies_of_the_same_terms_along_different_axes(interpret, monkeypatch):
    monkeypatch.setattr(interpreted, "compiled", TALLYING)
    results = "output y: f32[M] = sum(x * x, 1)", "output z: f32[K] = sum(x * x, 0)"
    assert interpret(spec("input x: f32[M, K]", *results), seeds=[0])


@pytest.mark.sweep
def test_a_tally_that_later_steps_need(interpret, monkeypatch):
    monkeypatch.setattr(interpreted, "compiled", TALLYING)
    lines = "input x: f32[3, M, K]", "pooled = sum(x - max(x, 2, true), 1)"
    text = spec(*lines, "output y: f32[3, K] = pooled * sum(pooled, 1, true)")
    assert interpret(text, seeds=range(4))


@pytest.mark.sweep
def test_a_tally_of_a_scatter_across_its_lines(interpret, monkeypatch):
    monkeypatch.setattr(interpreted, "compiled", TALLYING)
    text = spec(
        "input x: f32[M, K]",
        "input at: i32[M, K] ~ integers(0, M)",
        "output y: f32[M, K] = scatter(x, x * 2, at, 0)",
        "output z: f32[K] = max(y, 0)",
    )
    assert interpret(text, seeds=[0])


def test_a_lone_core_with_a_tally_waits_for_no_other(interpret, monkeypatch):
    def on_one_core_first(kernel, *rest, drawn=interpreted.tilings_for):
        first, *later = drawn(kernel, *rest)
        return [replace(first, teams=1, parts=1), *(replace(x, teams=2, parts=1) for x in later)]

    monkeypatch.setattr(interpreted, "compiled", TALLYING)
    monkeypatch.setattr(interpreted, "tilings_for", on_one_core_first)
    results = "output y: f32[M, K] = x * 2", "output z: f32[K] = sum(x, 0) + 1"
    assert interpret(spec("input x: f32[M, K]", *results), seeds=[0])


BACKWARD = spec(
    "input x: f32[M, K]",
    "input dy: f32[M, K]",
    "h = x * rsqrt(sum(x * x, 1, true))",
    "output dx: f32[M, K] = dy - h * sum(dy * h, 1, true)",
    "output dw: f32[K] = sum(dy * h, 0)",
)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (opdsl.SpecText(BACKWARD), dict(M=1009, K=1021)),
        ("cann_bench/softmax", dict(shape=[1, 1_048_583], dim=1)),
        ("cann_bench/group_norm", dict(N=5, C=48, rest=[65, 65], num_groups=6)),
        ("cann_bench/dilation_2d", dict(N=2, H=96, W=96, C=64, Kh=3, Kw=3)),
    ],
)
def test_a_million_elements_stream(tmp_path, name, settings):
    report = opdsl.run_spec(name, tmp_path, settings=settings)
    assert report, report
    files = [*tmp_path.glob("input/*.bin"), *tmp_path.glob("output/*.bin")]
    counters, least = report.cases[0].counters, sum(file.stat().st_size for file in files)
    assert counters.bytes_read + counters.bytes_written <= 1.1 * least
    assert counters.balance >= 0.85
