"""Sorts, scans, scatters and statistics over many tiles and cores, in the tile IR's interpreter."""

import interpreted
import pytest

import opdsl
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.printer import print_routine

SEEDS = range(6)  # each routine of a stage gets a few


def spec(*lines):
    return "\n".join(["op made {", *lines, "}"])


def compiled_tiles(text):
    (_, case), *_ = select([Spec(opdsl.SpecText(text))], {}, ())
    return compiled(case.program, Target.named("2201", "direct", 9, "fused")).tiles


def slow_steps(text):
    return [step for routine in compiled_tiles(text).routines for step in routine.slow_steps]


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("i8", "integers(-128, 128)"),
        ("i32", "integers(-2 ** 31, 2 ** 31)"),
        pytest.param("u32", "integers(2 ** 31 - 50, 2 ** 31 + 50)", marks=pytest.mark.sweep),
        ("i64", "integers(-2 ** 62, 2 ** 62)"),
        pytest.param("i64", "integers(2 ** 32 - 9, 2 ** 32 + 9)", marks=pytest.mark.sweep),
        pytest.param("bool", "integers(0, 2)", marks=pytest.mark.sweep),
    ],
)
def test_integers_sort_stably(interpret, dtype, values):
    text = spec(
        "dim M = 3, K = 150",
        f"input x: {dtype}[M, K] ~ {values}",
        "input y: f32[M, K]",
        f"output up: {dtype}[M, K] = sort(x)",
        "output along: f32[M, K] = take_along(y, argsort(x, descending = true), -1)",
    )
    assert interpret(text, seeds=range(2))


@pytest.mark.parametrize(
    "value",
    [
        "sum(sort(x), 0) + max(sort(x), 0)",
        "sum(cumsum(x, 1), 0) + max(cumsum(transposed(x), 0), 1)",
    ],
)
def test_two_tensors_with_the_same_elements_both_get_their_lines_whole(interpret, value):
    inputs = "dim M = 9, K = 500", "input x: f32[M, K] ~ integers(-5, 5)"
    assert interpret(spec(*inputs, f"output y: f32[K] = {value}"), seeds=range(2))


def test_sorted_terms_that_are_written_out_three_times(interpret):
    ranked = "take_along(cast(h, f32), argsort(x, 1, true), 1)"
    terms = f"where((arange(K) > arange(K)[:, none]) & ({ranked} > 0), down, 2)"
    text = spec(
        "dim K = 9",
        "input x: f32[K, K]",
        "input h: f16[K, K]",
        f"down = sort({ranked}, 0)",
        f"output a: f32[K, K] = {terms} + x",
        f"output b: f32[K] = sum({terms}, 0)",
        f"output c: f32[K] = sum({terms}, 0)",
    )
    assert interpret(text, seeds=[0])


@pytest.mark.parametrize("value", ["argsort(wide)", "bitcast(max_pool(wide, [2, 3]), i32)"])
def test_a_widening_that_saturates_is_not_passed_over(interpret, value):
    text = spec(
        "dim M = 2, K = 30",
        "input x: f16[M, K] ~ choices([inf, nan, -inf, 1, 0, 2, 3])",
        "wide = cast(x, f32, saturate = true)",
        f"output y: i64[...] = cast({value}, i64)",
    )
    assert interpret(text, seeds=[0])


@pytest.mark.parametrize(("dtype", "axis", "k"), [("f32", 1, 170), ("f16", 0, 3), ("bf16", 1, 70)])
@pytest.mark.parametrize("largest", ["true", pytest.param("false", marks=pytest.mark.sweep)])
def test_floats_sort_with_nan_on_top_and_both_zeros_equal(interpret, dtype, axis, k, largest):
    text = spec(
        f"dim M = {3 if axis else 170}, K = {170 if axis else 3}, k = {k}",
        "draw x: f32[M, K] ~ integers(-3, 4)",
        "draw kind: i32[M, K] ~ integers(0, 12)",
        "zeros_of_both_signs = x * (cast(kind % 2, f32) - 0.5)",
        "infinite = where(kind == 1, inf, where(kind == 2, -inf, zeros_of_both_signs))",
        "edges = where(kind == 0, nan, infinite)",
        f"input keys: {dtype}[M, K] = cast(edges, {dtype})",
        f"values, places = top_k(keys, k, {axis}, {largest})",
        f"output y: {dtype}[...] = values",
        "output at: f32[...] = cast(places, f32)",
    )
    assert interpret(text, seeds=range(4))


@pytest.mark.parametrize(
    ("dtype", "largest", "keys"),
    [
        ("f16", "false", "where(x < -60, floor(x / 4), nan)"),
        pytest.param("f32", "true", "where(x < 88, floor(x / 4), inf)", marks=pytest.mark.sweep),
        pytest.param("i32", "true", "x * 2 ** 20", marks=pytest.mark.sweep),
    ],
)
def test_a_shortlist_of_blocks_keeps_equal_keys_in_order(interpret, dtype, largest, keys):
    text = spec(
        "dim M = 3, K = 200, k = 11",
        "draw x: f32[M, K] ~ integers(-90, 90)",
        f"input keys: {dtype}[M, K] = cast({keys}, {dtype})",
        # A plain index would pass with any of the keys that tie.
        f"output places: i64[M, k] = top_k(keys, k, 1, {largest})[1] * 2",
    )
    whole, _, merging = compiled_tiles(text).routines
    assert all("peaks(" in print_routine(each) for each in (whole, merging))
    assert interpret(text, seeds=[0, 2, 3])


@pytest.mark.parametrize(
    ("dtype", "axis", "length", "k", "largest", "keys"),
    [
        ("f32", 1, 7, 4, "true", "choices([nan, inf, -inf, 0, -0.0, 1])"),
        ("bf16", 0, 6, 6, "false", "choices([nan, inf, -inf, 0, -0.0, 1])"),
        ("i64", 1, 2, 1, "false", "choices([-2 ** 63, -1, 2 ** 32, 2 ** 63 - 1])"),
    ],
)
def test_short_lines_are_sorted_by_swaps(interpret, dtype, axis, length, k, largest, keys):
    text = spec(
        f"dim M = 37, K = {length}, k = {k}",
        f"input x: {dtype}[{'M, K' if axis else 'K, M'}] ~ {keys}",
        f"values, places = top_k(x, k, {axis}, {largest})",
        f"output y: {dtype}[...] = values",
        "output at: i64[...] = places * 2",
    )
    assert "$phase" in print_routine(compiled_tiles(text).routines[1])
    assert interpret(text, seeds=[1])


def test_keys_are_sorted_once_for_all_stages():
    text = spec(
        "dim N = 9",
        "input x: f32[N]",
        "order = argsort(x)",
        "ordered = x[order]",
        "output y: i64[N] = compress(order, ordered != ordered[relu(arange(N) - 1)])[0]",
    )
    firsts = (print_routine(stage.routines[0]) for stage in compiled_tiles(text).stages)
    assert sum("@x:" in each for each in firsts) == 1


def test_what_surrounds_a_top_k_shares_its_stage(interpret):
    text = spec(
        "dim M = 5, E = 100, k = 6",
        "input x: f32[M, E]",
        "shares, experts = top_k(softmax(x), k)",
        "output y: f32[M, k] = shares / sum(shares, -1, keepdims = true)",
        "output at: i32[M, k] = cast(experts, i32)",
    )
    assert "stage 1" not in opdsl.describe_kernel(opdsl.SpecText(text), "loops")
    assert interpret(text, seeds=SEEDS)


@pytest.mark.parametrize("arch", ["2201", pytest.param("3002", marks=pytest.mark.sweep)])
def test_unique_and_its_inverse(interpret, arch):
    text = spec(
        "dim N = 140",
        "input x: i16[N] ~ integers(0, 60)",
        "values, count, places = unique(x)",
        "output y: i16[N] = values",
        "output inverse: i32[N] = cast(places, i32)",
    )
    assert interpret(text, arch=arch, seeds=range(4))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("i8", "compress(x, keep)[0]"), ("i64", "take_along(x, argsort(keep), -1)[:, :99]")],
)
def test_a_long_line_is_parted_by_a_bool_without_merging(interpret, dtype, value):
    text = spec(
        "dim M = 3, K = 300",
        f"input x: {dtype}[M, K] ~ integers(-99, 99)",
        "input keep: bool[M, K] ~ chance(0.3)",
        f"output y: {dtype}[...] = {value}",
    )
    assert "$round" not in opdsl.describe_kernel(opdsl.SpecText(text), "tiles")
    assert interpret(text, seeds=[1, 3, 5])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "value", ["cumsum(x, A)", "cast(cummax(x, A)[1], f32)", "cumsum(x - max(x, A, true), A)"]
)
def test_a_team_scans_one_line(interpret, value, axis):
    text = spec(
        f"dim M = {2 if axis else 60}, K = {300 if axis else 9}",
        "input x: f32[M, K] ~ integers(-9, 9)",
        f"output y: f32[M, K] = {value.replace('A', str(axis))}",
    )
    assert interpret(text, seeds=SEEDS)


def test_teams_that_scan_meet_alike_although_one_row_has_a_nan(interpret):
    text = spec(
        "dim M = 9, K = 100",
        "input x: f32[M, K] ~ normal, planted(nan, every = 1000, start = 50)",
        "sums = cumsum(x, -1)",
        "output y: f32[M] = sum((sums - mean(sums, -1, keepdims = true)) ** 2, -1)",
    )
    assert "one pass takes all" not in opdsl.describe_kernel(opdsl.SpecText(text), "schedule")
    assert interpret(text, seeds=[27])  # two teams of two


def test_a_scan_gives_bools(interpret):
    text = spec(
        "dim M = 3, K = 70",
        "input x: bool[M, K] ~ chance(0.2)",
        "output y: bool[M, K] = scan(parity, x, 1)",
    )
    assert interpret(f"{text}\nfn parity(a, b) = a != b", seeds=range(2))


@pytest.mark.parametrize("length", [1, 16, 17])
def test_a_scan_whose_step_mixes_another_axis(interpret, length):
    text = spec(
        "dim M = 2, K",
        "input maps: i32[M, K, 2] ~ integers(-9, 9)",
        "output y: i32[M, K, 2] = scan(composed, maps, 1)",
    )
    step = "stack([a[..., 0] * b[..., 0], a[..., 1] * b[..., 0] + b[..., 1]], -1)"
    assert interpret(f"{text}\nfn composed(a, b) = {step}", seeds=[1], K=length)


def test_what_the_condition_of_a_loop_computes_changes_with_each_turn(interpret):
    text = spec(
        "dim M = 4, K = 6",
        "input x: f32[M, K] ~ uniform(1, 2)",
        "h = x",
        "while max(sum(h, 0)) > 1 limit 30 { s = sum(h, 0); h = h / 2 + sum(s * s) * s / 1e5 }",
        "output y: f32[M, K] = h",
    )
    assert interpret(text, seeds=[0])


@pytest.mark.parametrize("combine", ["sum", pytest.param("max", marks=pytest.mark.sweep), "last"])
@pytest.mark.parametrize(("index", "rest"), [("[N]", ""), ("[N, 1]", ", C"), ("[N, C]", ", C")])
def test_equal_indices_give_the_same_on_any_number_of_cores(interpret, combine, index, rest):
    text = spec(
        "dim N = 40, S = 11, C = 5",
        f"input x: f32[N{rest}] ~ integers(-9, 9)",
        f"input into: f32[S{rest}] ~ integers(-9, 9)",
        f"input at: i32{index} ~ integers(-3, S + 3)",
        f"output y: f32[S{rest}] = scatter(x, into, at, 0, {combine}, skip)",
    )
    assert interpret(text)


@pytest.mark.parametrize(
    ("dtype", "combine", "axis"),
    [
        ("i64", "sum", 1),
        ("i8", "last", 1),
        ("bf16", "last", 0),
        pytest.param("f32", "min", 0, marks=pytest.mark.sweep),
        pytest.param("i32", "prod", 1, marks=pytest.mark.sweep),
    ],
)
def test_the_vector_unit_scatters_single_elements(interpret, dtype, combine, axis):
    text = spec(
        f"dim M = {3 if axis else 150}, N = {150 if axis else 9}, S = 70",
        f"input x: {dtype}[M, N] ~ integers(-9, 9)",
        f"input into: {dtype}[{'M, S' if axis else 'S, N'}] ~ integers(-9, 9)",
        "input at: i64[M, N] ~ integers(-3, S + 3)",
        f"output y: {dtype}[...] = scatter(x, into, at, {axis}, {combine}, skip)",
    )
    assert not slow_steps(text)
    assert interpret(text, seeds=range(2))


@pytest.mark.parametrize(
    ("combine", "places"),
    [
        ("sum", "integers(490, 515)"),  # more in one page than a sort has room for
        pytest.param("last", "integers(490, 515)", marks=pytest.mark.sweep),
        pytest.param("max", "integers(-3, S + 3)", marks=pytest.mark.sweep),
    ],
)
def test_a_table_of_several_tiles_and_pages(interpret, monkeypatch, combine, places):
    least = {"$tileCols": 64, "$tablePlaces": 640}
    monkeypatch.setattr(interpreted, "_tile_size", lambda size, *_: least.get(size.name, 1))
    text = spec(
        "dim N = 800, S = 700",
        "input x: f16[N] ~ integers(-9, 9)",
        "input into: f32[S] ~ integers(-9, 9)",
        f"input at: i32[N] ~ {places}",
        f"output y: f32[S] = scatter(cast(x, f32), into, at, 0, {combine}, skip)",
    )
    assert interpret(text, seeds=[4])  # two cores share each job


@pytest.mark.parametrize(
    ("dtype", "combine", "rest"), [("i64", "sum", ""), ("f16", "max", ""), ("i8", "last", ", C")]
)
def test_indices_are_compared_with_every_place_of_a_short_axis(interpret, dtype, combine, rest):
    text = spec(
        "dim N = 70, S = 4, C = 5",
        f"input x: {dtype}[N{rest}] ~ integers(-9, 9)",
        f"input into: {dtype}[S{rest}] ~ integers(-9, 9)",
        f"input at: i32[N{rest}] ~ integers(-3, S + 3)",
        f"output y: {dtype}[S{rest}] = scatter(x, into, at, 0, {combine}, skip)",
    )
    *others, comparing = compiled_tiles(text).routines
    assert any("split(" in print_routine(each) for each in others)
    assert "split(" not in print_routine(comparing)
    assert interpret(text, seeds=[0 if rest else 1])


def test_a_gather_down_columns_gives_the_same_if_they_are_turned(interpret):
    text = spec(
        "dim N = 21, S = 40, C = 5",
        "input x: f16[S, C]",
        "input at: i32[N, C] ~ integers(-S, S)",
        "output y: f16[N, C] = take_along(x, at, 0)",
    )
    assert compiled_tiles(text).choices
    assert interpret(text, seeds=range(2))


@pytest.mark.parametrize("ids", ["at", "at[::-1]"])
def test_a_segment_sum_of_more_rows_than_are_looked_through_together(interpret, ids):
    text = spec(
        "dim N = 300, C = 3",
        "input x: f32[N, C] ~ integers(-9, 9)",
        "input at: i64[N] ~ integers(-40, 40)",
        f"output y: f32[9, C] = segment_sum(x, {ids}, 9)",
    )
    assert interpret(text, seeds=range(2))


@pytest.mark.parametrize(
    "ids",
    [
        "integers(-40, 3000)",  # whose list is mostly gaps
        pytest.param("integers(8, 16)", marks=pytest.mark.sweep),  # too many for the list
    ],
)
def test_a_shortlist_of_rows_serves_several_tiles(interpret, monkeypatch, ids):
    monkeypatch.setattr(interpreted, "_tile_size", lambda size, *_: 4 * size.granule)
    text = spec(
        f"dim N = {7000 if '3000' in ids else 1300}, S = 21, C = 3",
        "input x: f32[N, C]",
        "input into: f32[S, C]",
        f"input at: i32[N] ~ {ids}",
        "output y: f32[S, C] = scatter(x, into, at[:, none], 0, last, skip)",
    )
    assert interpret(text, seeds=[2])


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("f32", "max_pool(x, [3], [700], [1, 1], [600])"),
        ("f32", "adaptive_avg_pool(x, [3])"),
        ("i8", "x[..., arange(9) * W // 9]"),
        ("i64", "x[..., arange(9) * W // 9]"),
    ],
)
def test_a_reach_of_any_length_is_read_in_pages(interpret, dtype, value):
    text = spec(
        "dim C = 2, W = 2100",
        f"input x: {dtype}[C, W] ~ integers(-99, 99)",
        f"output y: {dtype}[...] = {value}",
    )
    assert not slow_steps(text)
    assert interpret(text, seeds=[1])


ROWS = {
    "plain": "x",
    "far from 0": "x + 30000",
    "rising": "x + cast(arange(K), f32)",
    "huge": "x * 1e30",
    "tiny": "x * 1e-30",
    "masked": "where(arange(K) < 200, -inf, x)",
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("function", ["softmax", "layer_norm", "rms_norm"])
def test_statistics_in_one_pass(interpret, function, rows):
    text = spec(
        "dim M = 2, K = 300",
        "draw x: f32[M, K] ~ normal(0, 2)",
        f"input given: f32[M, K] = {ROWS[rows]}",
        f"output y: f32[M, K] = {function}(given)",
    )
    assert "one pass takes all" in opdsl.describe_kernel(opdsl.SpecText(text), "schedule")
    assert interpret(text, tier="fused", seeds=(1, 3))


def test_a_sum_of_distances_that_may_be_exact_takes_no_pivot():
    text = spec("input x: f32[2, 300]", "output y: f32[2] = sum(x - max(x, 1, true), 1)")
    assert "one pass takes all" not in opdsl.describe_kernel(opdsl.SpecText(text), "schedule")


@pytest.mark.parametrize(("dtype", "axis"), [("f16", 1), ("f32", 0), ("i32", 1)])
def test_the_place_of_an_extreme_in_one_pass(interpret, dtype, axis):
    text = spec(
        f"dim M = {4 if axis else 70}, K = {200 if axis else 9}",
        "draw x: f32[M, K] ~ integers(-40, 40)",
        f"spoilt = where(x == 7, {7 if 'i' in dtype else 'nan'}, x)",
        f"input given: {dtype}[M, K] = cast(spoilt, {dtype})",
        f"output high: f32[...] = cast(argmax(given, {axis}), f32)",
        f"output low: f32[...] = cast(argmin(given[:, 3:], {axis}), f32)",
    )
    assert "one pass takes all" in opdsl.describe_kernel(opdsl.SpecText(text), "schedule")
    assert interpret(text, seeds=(1, 3))


@pytest.mark.parametrize(
    "value",
    [
        "max_pool(x, [3, 2], [2, 3], [2, 1, 1, 1], [1, 2])",
        "conv2d(x[none], x[:, none, :2, :3], [1, 2], [1, 1, 0, 3], groups = C)",
        "sum(windows(concat([x, -x[:, :2]], 1), 1, 3, 2), 2)",
        "max_pool(x, [2, 3], [1, 1], [0, 1, 0, 2])",
        "x[..., arange(2 * W) // 2]",
        "x[..., arange(50) * W // 50] - x[..., minimum(arange(50) * W // 50 + 1, W - 1)]",
    ],
)
def test_windows_and_resizings_read_their_input_where_it_lies(interpret, value):
    text = spec(
        "dim C = 2, H = 7, W = 21",
        "input x: f32[C, H, W] ~ integers(-9, 9)",
        f"output y: f32[...] = {value}",
    )
    assert "workspace" not in opdsl.describe_kernel(opdsl.SpecText(text), "loops")
    assert interpret(text, seeds=range(2))


@pytest.mark.parametrize(
    ("dtype", "shape", "value"),
    [
        ("f32", "M, K", "x[:, 1:] - x[:, :-1]"),
        ("i64", "M, K", "x[2:] - x[1:-1] * x[:-2]"),
        ("f16", "M, K", "x[1:-1, 2:] + x[1:-1, :-2] + x[2:, 1:-1] + x[:-2, 1:-1]"),
        ("i8", "M, 12", "x[1:, :-1] + x[:-1, 1:]"),
        ("f32", "M * K", "x[3:] - x[:-3]"),
    ],
)
def test_slices_that_overlap_share_a_copy(interpret, dtype, shape, value):
    text = spec(
        "dim M = 9, K = 40",
        f"input x: {dtype}[{shape}] ~ integers(-9, 9)",
        f"output y: {dtype}[...] = {value}",
    )
    assert opdsl.describe_kernel(opdsl.SpecText(text), "tiles").count("load(") == 1
    assert interpret(text, seeds=range(2))


@pytest.mark.parametrize(("shape", "taps"), [("3, 2, C", "moveaxis(w, -1, 0)"), ("C, 3, 2", "w")])
def test_windows_over_channels_that_come_last_share_their_rows(interpret, shape, taps):
    text = spec(
        "dim H = 9, W = 7, C = 5",
        "input x: f32[H, W, C] ~ integers(-9, 9)",
        f"input w: f32[{shape}] ~ integers(-9, 9)",
        "cut = patches(moveaxis(x, -1, 0), [3, 2], [2, 1], [1, 2, 0, 1])",
        f"sums = sum(cut * {taps}[:, none, none], [-2, -1])",
        "output y: f32[...] = moveaxis(sums, 0, -1)",
    )
    assert "layers along" in opdsl.describe_kernel(opdsl.SpecText(text), "schedule")
    assert interpret(text, seeds=[0, 2])


@pytest.mark.parametrize(("dtype", "arch"), [("f16", "2201"), ("f32", "3510")])
def test_a_long_sklansky_sum_keeps_its_order(interpret, dtype, arch):
    text = spec(
        "dim M = 2, K = 3700",
        f"input x: {dtype}[M, K]",
        f"output y: {dtype}[M, K] tolerance(rtol = 0, atol = 0) = cumsum(x, 1, {dtype}, sklansky)",
    )
    assert interpret(text, arch=arch, seeds=[1])


def test_windows_over_a_norm_keep_just_its_statistics(interpret):
    text = spec(
        "dim L = 9, K = 20",
        "input x: f32[L, K]",
        "output y: f32[...] = max(windows(rms_norm(x), 0, 3, 1, 2), 1)",
    )
    loops = opdsl.describe_kernel(opdsl.SpecText(text), "loops")
    assert "f32[L, K]" not in loops
    assert "stage 2" not in loops
    assert interpret(text, seeds=[0])


def test_statistics_of_sorted_values_wait_for_the_sort(interpret):
    text = spec(
        "input x: f32[40]",
        "centred = sort(x) - max(x)",
        "output y: f32[40] = take_along(x * sum(centred * centred), argsort(x), 0) + centred",
    )
    assert interpret(text)


def test_short_lines_in_fractals_are_not_copied_as_one(interpret):
    text = spec("dim M = 5, K = 17", "input x: f32[M, K] as NZ", "output y: f32[M, K] = sort(x)")
    assert interpret(text, seeds=[1])


def test_cores_may_share_the_lines_of_a_scan_that_are_all_alike(interpret):
    scanned = "output y: f32[M, K] = cumsum(broadcast(x, [M, K]), 1)"
    text = spec("dim M = 40, K = 70", "input x: f32[K] ~ integers(-9, 9)", scanned)
    assert interpret(text, seeds=SEEDS)
