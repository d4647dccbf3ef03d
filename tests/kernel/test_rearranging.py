"""Interleaving, stretching, resizing and reducing down the rows, in the tile IR's interpreter."""

import numpy as np
import pytest

import opdsl


def op(body):
    return f"op example {{\n dim M = 5, K = 37, P = 1, Q = 1\n {body}\n}}"


def first_routine(text):
    return opdsl.describe_kernel(opdsl.SpecText(text), "tiles").split("for $job")[1]


@pytest.mark.parametrize(("dtype", "count"), [("f16", 2), ("i32", 3), ("u8", 2)])
def test_neighbours_are_interleaved_without_a_gather(interpret, dtype, count):
    parts = ", ".join(f"x * {n + 2}" for n in range(count))
    text = op(f"input x: {dtype}[M, K]; output y: {dtype}[M, K, {count}] = stack([{parts}], 2)")
    assert "gather" not in first_routine(text)
    assert interpret(text, seeds=[0])


STRETCHED = op("""param T: f32 | bf16 | i8 | i64
  input x: T[M, K]
  input other: T[P, Q]
  a, b = broadcast_together(x, other)
  output y: T[...] = maximum(a, b)""")


@pytest.mark.parametrize(
    ("dtype", "rows", "columns"),
    [
        ("f32", 5, 1),
        ("i8", 1, 1),
        *(
            pytest.param(dtype, *shape, marks=pytest.mark.sweep)
            for dtype in ("f32", "bf16", "i8", "i64")
            for shape in ((5, 1), (1, 37), (1, 1), (5, 37))
        ),
    ],
)
def test_an_operand_is_stretched_along_whichever_axis_is_short(interpret, dtype, rows, columns):
    assert interpret(STRETCHED, T=dtype, P=rows, Q=columns)


@pytest.mark.parametrize(
    ("dtype", "picks"),
    [
        ("f32", "exp(resized(x, [3, 19, 41], nearest)) * cast(arange(41), f32)"),
        pytest.param("i32", "resized(x, [19, 41], nearest)", marks=pytest.mark.sweep),
        pytest.param("f16", "resized(x, [19, 41])", marks=pytest.mark.sweep),
        pytest.param("f32", "resized(x, [3, 19, 41])", marks=pytest.mark.sweep),
    ],
)
def test_a_grid_of_places_is_picked_by_blocks(interpret, dtype, picks):
    text = op(f"input x: {dtype}[2, K, K]; output y: {dtype}[...] = {picks}")
    schedules = opdsl.describe_kernel(opdsl.SpecText(text), "schedule")
    assert schedules.count("columns are picked as rows") == 2
    assert interpret(text, seeds=range(1, 3))


@pytest.mark.sweep
@pytest.mark.parametrize(("length", "is_by_blocks"), [(32_000, True), (34_000, False)])
def test_places_beyond_32_bits_are_left_to_another_routine(length, is_by_blocks):
    text = op("input x: f32[M, K]; output y: f32[...] = resized(x, [M + 1, 2 * K])")
    estimate = opdsl.load(opdsl.SpecText(text)).estimate(np.zeros((length, 64), np.float32))
    assert ("columns are picked as rows" in estimate.stages[0]) == is_by_blocks


def test_a_ratio_in_fixed_point_keeps_its_64_bits(interpret):
    body = "input x: f32[K]; output y: f32[M] = x[arange(M) * (K * 2 ** 32 // M) >> 32]"
    assert interpret(op(body), seeds=[0])


@pytest.mark.parametrize("rows", [1, 7])
def test_an_extreme_down_the_rows_misses_none(interpret, rows):
    body = "input x: f32[M, K] ~ permutation(0); output y: f32[K] = min(x, 0) + max(x, 0)"
    assert interpret(op(body), M=rows, seeds=range(2))


def test_a_statistic_that_is_updated_in_place_is_read_before_it_is_stored(interpret):
    text = op("""input x: f32[M, K]
      input level: f32[M, 1]
      output y: f32[M, K] = x * level / sum(abs(x), 1, keepdims = true)
      output new: f32[M, 1] = sum(abs(x), 1, keepdims = true)""")
    routine = first_routine(text)
    assert routine.index("load(@level") < routine.index("@new") < routine.index("@y")
    assert interpret(text, seeds=[0])
