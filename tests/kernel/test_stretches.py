"""Positions that are looked up among the ends of groups, and the gathers that follow from that."""

import pytest

import opdsl

ENDS = {
    "in order, with empty groups": "[0, 0, 5, 5, 6, 31, 31, 32, 33, 60, 60]",
    "out of order and of range": "[-2147483648, 9, 3, -1, 9, 40, 12, 41, 2147483647, 0, 50]",
}


def regrouping(ends, side="right", dtype="f16"):
    return f"""op regroup {{
      dim A = 70, H = 19, G = 11
      input ends: i32[G] = {ends}
      input shifts: i32[G] ~ integers(-20, 20)
      input x: {dtype}[A, H]
      input scales: {dtype}[A]
      places = arange(A, i32)
      group = searchsorted(ends, places, {side})
      order = places + take(shifts, group, outside = skip)
      output y: {dtype}[A, H] = take(x, order, outside = skip)
      output s: {dtype}[A] = take(scales, order, outside = skip)
      output g: i64[A] = group
    }}"""


@pytest.mark.parametrize(
    ("ends", "side", "dtype"),
    [
        ("out of order and of range", "right", "f16"),
        pytest.param("in order, with empty groups", "left", "i8", marks=pytest.mark.sweep),
        pytest.param("in order, with empty groups", "right", "i64", marks=pytest.mark.sweep),
    ],
)
def test_stretches_give_what_each_position_would(interpret, ends, side, dtype):
    assert interpret(regrouping(ENDS[ends], side, dtype), seeds=range(2))


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["2201", "3510", "3002", "2002"])
def test_a_vector_is_repeated_by_counts(interpret, arch):
    text = """op repeat_by_counts {
      dim G = 23, A = 150
      input counts: i64[G] ~ integers(0, 14)
      input x: f32[G]
      output y: f32[A] = take(x, searchsorted(cumsum(counts, 0), arange(A), right), outside = skip)
    }"""
    assert interpret(text, arch, seeds=range(4))


@pytest.mark.sweep
@pytest.mark.parametrize("groups", [0, 11])
def test_a_stretch_may_run_backwards_through_memory(tmp_path, groups):
    text = regrouping("cast(arange(G) * 7, i32)").replace("take(x,", "take(x[::-1],")
    report = opdsl.run_spec(opdsl.SpecText(text), tmp_path, settings={"G": groups, "A": 700})
    assert report, report


@pytest.mark.sweep
def test_the_time_follows_the_groups_and_not_their_product_with_the_rows():
    def microseconds(groups):
        settings = {"A": 200_000, "H": 64, "N": groups, "E": 8, "has_per_token_scales": True}
        return opdsl.estimate_spec("cann_bench/moe_re_routing", settings=settings)[0].microseconds

    assert microseconds(64) < 1.5 * microseconds(1)


@pytest.mark.parametrize("side", ["right", pytest.param("left", marks=pytest.mark.sweep)])
def test_a_search_goes_on_where_the_last_tile_has_stopped(interpret, side):
    text = f"""op searched {{
      dim B = 2, A = 150, G = 90
      draw counts: i32[G] ~ integers(0, 4)
      input ends: i32[G] = cumsum(counts, 0)
      input x: i32[B, A] ~ integers(0, 9)
      output y: i32[B, A] = x + cast(searchsorted(ends, arange(A, i32), {side}), i32)
    }}"""
    assert "$skipped" in opdsl.describe_kernel(opdsl.SpecText(text), "tiles")
    assert interpret(text, seeds=range(6))
