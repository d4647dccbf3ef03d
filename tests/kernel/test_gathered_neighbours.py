"""Rows that are gathered around one index, as sampling does, in the tile IR's interpreter."""

import re

import numpy as np
import pytest

import opdsl


@pytest.mark.parametrize(
    ("starts", "loops"), [((7, 1, 2, 6), 1), ((0, 3, 6), 1), ((0, 1, 3), 3), ((0, 1, 2, 4), 4)]
)
def test_neighbours_that_fill_a_grid_share_the_reading_of_their_index(interpret, starts, loops):
    terms = (f"x[{start}:{start + 8}][at] * {n + 2}" for n, start in enumerate(starts))
    text = f"""op made {{
      dim C = 11, N = 9
      input x: f32[16, C] ~ integers(-9, 9)
      input at: i32[N] ~ integers(0, 8)
      output y: f32[N, C] = {" + ".join(terms)}
    }}"""
    first = opdsl.describe_kernel(opdsl.SpecText(text), "tiles").split("\nstage ")[1]
    first = first.split("\nor else")[0]
    assert first.count("for $i") == loops
    assert interpret(text, seeds=[0])


@pytest.mark.parametrize(
    ("dtype", "factor"),
    [("f16", "cast(at, f32)[:, none]"), pytest.param("f32", "2", marks=pytest.mark.sweep)],
)
def test_neighbours_that_lie_side_by_side_are_one_run(interpret, dtype, factor):
    terms = (f"cast(x[{at}:{at + 8}][at], f32) * ({factor} + {at})" for at in (0, 1, 6, 7))
    text = f"""op made {{
      dim C = 16, N = 9
      input x: {dtype}[16, C] ~ integers(-9, 9)
      input at: i32[N] ~ integers(0, 8)
      output y: f32[N, C] = {" + ".join(terms)}
    }}"""
    assert "neighbours are copied as one" in opdsl.describe_kernel(opdsl.SpecText(text), "schedule")
    assert interpret(text, seeds=[1])


SAMPLING = """op sampling {
  dim N = 2, C = 19, H = 3, W = 4, P = 9
  input x: f16[N, C, H, W] ~ integers(-9, 9)
  input grid: f32[N, 1, P, 2] ~ uniform(-1.8, 1.8)
  output y: f16[...] = grid_sample(x, grid)
}"""


def test_the_places_and_weights_of_a_sampling_have_a_stage_of_their_own():
    last = opdsl.describe_kernel(opdsl.SpecText(SAMPLING), "loops").split("\nstage ")[-1]
    assert "rowPitch" in last
    assert "grid[" not in last


@pytest.mark.sweep
@pytest.mark.parametrize("channels", [1, 5, 19, 32])
def test_rows_of_any_length_are_sampled(interpret, channels):
    assert interpret(SAMPLING, C=channels)


@pytest.mark.sweep
def test_an_estimate_counts_the_copies_that_start_while_the_last_tile_is_computed():
    x, grid = np.zeros((2, 32, 64, 64), np.float16), np.zeros((2, 1, 40_000, 2), np.float32)
    estimate = opdsl.load(opdsl.SpecText(SAMPLING)).estimate(x, grid)
    assert max(map(int, re.findall(r"(\d+)%", str(estimate)))) <= 100
