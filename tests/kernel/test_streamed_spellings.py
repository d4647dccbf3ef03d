"""Spellings that seem to need a stored tensor, a scatter or short copies, and stream even so."""

import interpreted
import pytest

import opdsl
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.schedule.schedule import Structure


def spec(*lines):
    return "\n".join(["op made {", "dim M = 5, K = 70, two = 2", *lines, "}"])


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def loops_of(text):
    return opdsl.describe_kernel(opdsl.SpecText(text), "loops")


@pytest.mark.parametrize(
    ("dtype", "windows", "geometry"),
    [
        ("f32", "M, 4, 3", "[8], [2], [1, 0]"),
        sweep("f16", "M, 4, 5, 3, 3", "[9, 12], [2, 2]"),
        sweep("f32", "M, 7, 9, 3, 3", "[7, 9], [1, 1], [1, 1, 1, 1]"),
        sweep("i8", "M, 3, 3, 2, 3", "[7, 9], [2, 3], [0, 0, 2, 1], [2, 2]"),
        sweep("bf16", "M, 4, 2", "[13], [3]"),
        sweep("i64", "M, 34, two + 1", "[K], [two]"),
        sweep("f32", "33, 3", "[K], [two], [0, 0], [two]"),
        sweep("f32", "M, 1, 1, 3, 1", "[3, 1]"),
        sweep("f32", "2, 2, 3, 2, 2, 2, 2", "[4, 4, 4], [2, 1, 2]"),
    ],
)
def test_each_place_fetches_the_windows_that_cover_it(interpret, dtype, windows, geometry):
    cut = f"input cut: {dtype}[{windows}] ~ ordinary, specials(every = 31)"
    text = spec(cut, f"output y: {dtype}[...] = fold(cut, {geometry})")
    assert "scatter" not in loops_of(text)
    assert interpret(text)


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("f32", "h = h / 2 + x[t]; over = h > 0.5; h = where(over, 0, h); collect y = h"),
        sweep("f32", "h = h / 2 + x[t]; collect y = cast(h > 0, f32); h = relu(h)"),
        sweep("f32", "collect y = h; h = tanh(h * w + x[M - 1 - t])"),
        sweep("f32", "h, g = g, h + x[t] * cast(t, f32); collect y = g"),
        sweep("f32", "collect y = x[t] - h; h = x[t]"),
        sweep("f16", "h = maximum(h - 0.25, x[t]) * w; collect y = h"),
        sweep("bf16", "h = h * x[t, 0] + flip(x[t]); collect y = h"),
        sweep("i64", "h = (h * 31 + x[t]) % 1000003; collect y = h"),
        sweep("i8", "h = h * 3 + x[t]; collect y = h"),
        sweep("bool", "h = h ^ x[t]; collect y = h"),
    ],
)
def test_a_loop_over_rows_keeps_its_state_in_a_tile(interpret, dtype, body):
    text = spec(
        f"input x: {dtype}[M, K]; input w: {dtype}[K]; output y: {dtype}[M, K]",
        f"h = w; g = zeros([K], {dtype}); repeat M as t {{ {body} }}",
        f"output last: {dtype}[K] = h",
    )
    assert "workspace" not in loops_of(text)
    assert interpret(text)


@pytest.mark.sweep
@pytest.mark.parametrize("turns", [0, 1, 37])
def test_a_loop_along_rows_of_any_length(interpret, turns):
    text = spec(
        "input x: f32[M, K] ~ normal, specials(every = 53); input w: f32[M]",
        "h = w; repeat K as t { h = abs(h / 2 - x[:, t]); collect all = h }",
        "output y: f32[M, K] = transposed(all); output last: f32[M] = h",
    )
    assert interpret(text, K=turns)


@pytest.mark.parametrize(
    ("dtype", "formula"),
    [
        ("f16", "sort(x)[:, K // 2]"),
        sweep("f32", "where(x < top_k(x, 9)[0][:, -1:], -inf, x)"),
        sweep("f32", "sort(x)[:, 34] / 2 + sort(x)[:, 35] / 2"),
        sweep("bf16", "sort(x, 0, true)[1]"),
        sweep("i32", "sort(x)[:, 0]"),
        sweep("i64", "sort(x)[:, -2]"),
        sweep("u8", "sort(x)[:, 3]"),
        sweep("u32", "sort(x)[:, -1]"),
    ],
)
def test_one_rank_of_a_line_needs_no_order_in_memory(interpret, dtype, formula):
    given = f"input x: {dtype}[M, K] ~ ordinary, specials(every = 17)"
    text = spec(given, f"output y: {dtype}[...] = {formula}")
    assert "workspace" not in loops_of(text)
    assert interpret(text)


@pytest.mark.parametrize(
    ("formula", "sizes"),
    [
        ("x - roll(x, 1, 0)", {}),
        sweep("x - roll(x, -1, 0)", {"M": 1}),
        sweep("roll(x, 1, 0) + roll(x, -1, 1)", {"M": 0}),
        sweep("roll(x, 1, 0) + roll(x, -1, 0) + roll(x, 1) + roll(x, -1)", {"M": 2}),
        sweep("x * roll(x, K // 2)", {"K": 71}),
        sweep("x * roll(x, K // 2)", {}),
        sweep("roll(roll(x, -3, 0), 173)", {}),
        sweep("roll(x, two) + roll(x, -two, 0)", {"two": 12}),
        sweep("sum(x * roll(x, -5), 1)", {"K": 5}),
        sweep("roll(flatten(x), 9)", {}),
        sweep("roll(cumsum(roll(x, 1), 1), 1)", {}),
    ],
)
def test_a_roll_is_read_in_runs(interpret, formula, sizes):
    text = spec("input x: i32[M, K]", f"output y: i32[...] = {formula}")
    assert "maximum(%" not in loops_of(text)  # which would keep an index inside its table
    assert interpret(text, **sizes)


@pytest.mark.sweep
def test_places_that_wrap_are_no_roll(interpret):
    result = "output y: i32[K] = x[(arange(K) + (2 ** 63 - 9)) % K]"
    assert interpret(spec("input x: i32[K]", result), seeds=[0])


@pytest.mark.parametrize(
    ("formula", "sizes"),
    [
        ("cumsum(concat([zeros([M, 1], i32), x[:, :-1]], 1), 1)", {}),
        sweep("cumsum(concat([zeros([M, 1], i32), x[:, :-1]], 1), 1)", {"K": 1}),
        sweep("cumsum(concat([x[1:], x[:two] * 3], 0), 0)", {"two": 0}),
        sweep("scan(maximum, concat([x, -x, x[:, 3:9]], 1), 1)", {}),
        sweep("cumsum(insert(x, full([M, K + 9], 4, i32), [3]), 1)", {}),
    ],
)
def test_a_scan_picks_from_the_parts_of_a_join(interpret, monkeypatch, formula, sizes):
    def picking(program, target):
        levels = compiled(program, target, Structure(scans_joins=True))
        assert len(levels.steps) == 1 < len(compiled(program, target).steps)
        return levels

    monkeypatch.setattr(interpreted, "compiled", picking)
    text = spec("input x: i32[M, K]", f"output y: i32[...] = {formula}")
    assert interpret(text, tier="fused", **sizes)


@pytest.mark.parametrize(
    "formula",
    [
        "scatter(full([M, 1], -1, f32), softmax(x), i, 1, sum)",
        sweep("scatter(take_along(softmax(x), i, 1) - 1, softmax(x), i, 1)"),
        sweep("scatter(x[:, :1], x - max(x, 1, true), i * 2, 1, max, skip)"),
    ],
)
def test_one_element_of_each_line_joins_the_stage_of_its_statistics(interpret, formula):
    given = "input x: f32[M, K]; input i: i64[M, 1] ~ integers(-K, K)"
    text = spec(given, f"output y: f32[M, K] = {formula}")
    assert "stage 1" not in loops_of(text)
    assert interpret(text)


def test_a_join_under_a_sort_is_stored_before_it_is_widened(interpret):
    starts = "concat([[true], x[1:] != x[:-1]])"
    text = spec("input x: i8[K] ~ integers(0, 3)", f"output y: i8[K] = compress(x, {starts})[0]")
    assert "workspace keep: bool[K]" in loops_of(text)
    assert interpret(text, seeds=[0])


@pytest.mark.sweep
def test_coordinates_of_64_bits_are_stored_side_by_side(interpret):
    given = "input x: i64[M, K] ~ whole_range"
    text = spec(given, "output y: i64[...] = stack([x, x >> 7, full([M, K], -5, i64)], 2)")
    tiles = opdsl.describe_kernel(opdsl.SpecText(text), "tiles")
    assert "length = 1," not in tiles
    assert interpret(text)


@pytest.mark.parametrize(
    ("dtype", "record", "formula"),
    [
        ("u8", "3", "concat([x, full([K, 1], 255, u8)], 1)"),
        ("f32", "3, 3", "sum(x * transposed(x), 2)"),
        sweep("f16", "3", "padded(x * 2, [4])"),
        sweep("i64", "2", "concat([x, flip(x)], 1)"),
        sweep("bool", "2, 3", "transposed(x)"),
        sweep("i8", "4, 4", "max(x, 1, true) - x"),
        sweep("i32", "4, 4", "transposed(x) + cast(arange(4), i32)"),
        sweep("bf16", "3, 2", "cast(softmax(cast(x, f32), 1), bf16)"),
        sweep("f32", "2, 2, 3", "min(x, [1, 3])"),
        sweep("f32", "11", "stack([x[:, 0] - x[:, 10], x[:, 3] * x[:, 7]], 1)"),
    ],
)
def test_short_records_are_walked_by_their_fields(interpret, dtype, record, formula):
    given = f"input x: {dtype}[K, {record}] ~ ordinary" + ", specials(every = 29)" * (
        dtype != "bool"
    )
    text = spec(given, f"output y: {dtype}[...] = {formula}")
    assert [x for x in loops_of(text).splitlines() if "stage" in x] == ["stage 0 for #K < K {"]
    assert interpret(text)
