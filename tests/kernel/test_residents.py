"""Stages that stay in the unified buffer, in the tile IR's interpreter."""

import pytest

import opdsl

RESIDENT, STAGED, INTERLEAVED = 0, 1, 2  # seeds


def spec(*lines):
    return "\n".join(["op made {", "dim B = 5, M = 3, N = 4", *lines, "}"])


def sweeps(*values):
    return [pytest.param(value, marks=pytest.mark.sweep) for value in values]


def is_resident(text):
    return "stages in the unified buffer" in opdsl.describe_kernel(opdsl.SpecText(text), "tiles")


@pytest.mark.parametrize("turns", [*sweeps("0", "3"), "turns"])
def test_a_loop_that_reduces(interpret, turns):
    text = spec(
        "attr turns: i32 = 2",
        "input x: f32[B, M, N] ~ uniform(1, 2)",
        "input w: f16[N] ~ uniform(1, 2)",
        "h = x",
        f"repeat {turns} as i {{",
        "  h = h / sum(h, 1, keepdims = true) + max(h * cast(w, f32), 2, true) + cast(i, f32)",
        "}",
        "output y: f32[B, N, M] = transposed(h)",
    )
    assert is_resident(text) or turns == "0"
    assert interpret(text, seeds=[RESIDENT, STAGED, INTERLEAVED])


def test_a_gather_across_its_lines_before_a_loop(interpret):
    text = spec(
        "input x: f32[B, M, N]",
        "input at: i32[B, M, N] ~ integers(0, M)",
        "h = take_along(x, at, 1)",
        "repeat 2 { h = h - max(h, 1, true) }",
        "output y: f32[B, M, N] = h",
    )
    assert interpret(text, seeds=[RESIDENT, STAGED])


@pytest.mark.parametrize("dtype", ["i8", *sweeps("i64", "bf16")])
def test_reductions_along_two_axes_with_a_gather_and_positions(interpret, dtype):
    text = spec(
        f"input x: {dtype}[B, M, N] ~ integers(-9, 9)",
        "input at: i32[B, M, N] ~ integers(0, N)",
        "input keep: bool[B, M, N]",
        f"lane = cast(arange(B), {dtype})[:, none, none]",
        "tops = take_along(max(x[:, ::-1] + lane, 1, true), at, 2)",
        f"output y: {dtype}[B, M, N] = where(keep, tops, min(x, 2, true))",
    )
    assert is_resident(text)
    assert interpret(text, seeds=[RESIDENT])


@pytest.mark.parametrize("dtype", ["f16", *sweeps("i8", "i32", "i64")])
def test_a_loop_may_have_its_lanes_as_the_fastest_axis(interpret, dtype):
    text = spec(
        f"input x: {dtype}[B, M, N] ~ integers(-9, 9)",
        f"input w: {dtype}[B + 1] ~ integers(-9, 9)",
        "input at: i32[B, M, N] ~ integers(0, N)",
        f"h, lane = x, (cast(arange(B), {dtype}) + w[1:])[:, none, none]",
        "repeat 2 { h = take_along(max(h[:, ::-1] + lane, 1, true), at, 2) - min(h, 2, true) }",
        f"output y: {dtype}[B, M, N] = h",
    )
    assert "columns for B lanes" in opdsl.describe_kernel(opdsl.SpecText(text), "tiles")
    assert interpret(text, seeds=[INTERLEAVED], B=11)


@pytest.mark.parametrize("other", ["h[::-1]", "max(h, 0, true)", *sweeps("roll(h, 1, 0)", "h[:1]")])
def test_lanes_that_depend_on_each_other_go_through_the_workspace(interpret, other):
    text = spec(
        "input x: f32[B, M, N] ~ uniform(1, 2)",
        "h = x",
        f"repeat 2 {{ h = h / sum(h, 1, keepdims = true) + {other} }}",
        "output y: f32[B, M, N] = h",
    )
    assert interpret(text, seeds=[RESIDENT])


def test_the_host_keeps_small_matrices_in_the_buffer_and_large_ones_out(tmp_path):
    text = spec(
        "input x: f32[B, M, N] ~ uniform(1, 2)",
        "h = x",
        "repeat 3 { h = h / sum(h, 1, keepdims = true); h = h / sum(h, 2, keepdims = true) }",
        "output y: f32[B, M, N] = h",
        'cases "of_{B}" { (B, M, N) = (40, 3, 4) | (1, 64, 64) }',
    )
    report = opdsl.run_spec(opdsl.SpecText(text), tmp_path, cores=2, ub_bytes=32 * 1024)
    assert report, report
    small, large = (case.counters for case in report.cases)
    assert small.bytes_read == small.bytes_written == 40 * 3 * 4 * 4
    assert large.bytes_written > 3 * 64 * 64 * 4


@pytest.mark.parametrize("dtype", ["f16", *sweeps("f32")])
def test_windows_along_one_axis_after_another(interpret, dtype):
    text = spec(
        f"input x: {dtype}[B, M + 4, N + 7]",
        f"output y: {dtype}[B, 3, 3] = adaptive_avg_pool(x, [3, 3])",
    )
    assert is_resident(text)
    assert interpret(text, seeds=[RESIDENT, RESIDENT + 2])
