"""Windows whose reach a tile loads and frames once, in the tile IR's interpreter."""

import re

import pytest

import opdsl

FIRST_ROUTINE = (0, 12)  # seeds


def spec(dtype, shape, value):
    return f"""op made {{
      dim C = 3, D = 4, H = 11, W = 37, size = 3, stride = 2, gap = 2, pad = 3
      input x: {dtype}[{shape}] ~ integers(-9, 9)
      output y: f32[...] = cast({value}, f32)
    }}"""


def channels_last(pool):
    return f"moveaxis({pool.replace('x,', 'moveaxis(x, -1, 0),', 1)}, 0, -1)"


def loop_over_taps(text):
    first = opdsl.describe_kernel(opdsl.SpecText(text), "tiles").split("\nstage ")[1]
    return re.search(r"\n( +)for \$step (.*?)\n\1}", first, re.DOTALL)[2]


PLANAR = "max_pool(x, [size, 2], [stride, 3], [pad, 1, 19, pad], [1, gap])"
SOLID = "avg_pool(x, [2, size, size], [1, stride, 1], [1, 0, pad, 0, 0, pad])"
UNPADDED = "max_pool(x, [2, size], [3, stride], [0, 0, 0, 0], [gap, 1])"


@pytest.mark.parametrize(
    ("dtype", "shape", "value"),
    [
        ("f16", "C, H, W", PLANAR),
        ("bf16", "H, W, C", channels_last(PLANAR)),
        pytest.param("f16", "C, D, H, W", SOLID, marks=pytest.mark.sweep),
        pytest.param("f32", "2, D, 5, C", channels_last(SOLID), marks=pytest.mark.sweep),
        pytest.param("i32", "C, H, W", UNPADDED, marks=pytest.mark.sweep),
        pytest.param(
            "f32", "C, W", "max_pool(x, [size], [stride], [40, 40])", marks=pytest.mark.sweep
        ),
    ],
)
def test_any_stride_dilation_and_padding(interpret, dtype, shape, value):
    assert interpret(spec(dtype, shape, value), seeds=FIRST_ROUTINE)


def test_a_tap_takes_no_index_arithmetic_and_no_gather_of_its_own():
    assert "gather" not in (taps := loop_over_taps(spec("f16", "H, W, C", channels_last(PLANAR))))
    assert "where" not in taps
    assert "cast" not in taps
    shared, own = loop_over_taps(spec("f32", "C, H, W", PLANAR)).split("}", 1)
    assert "gather" in shared
    assert "gather" not in own


def test_padding_that_the_image_cannot_hold_keeps_its_value(interpret):
    value = "sum(patches(cast(x, f32), [size], [1], [pad, pad], [1], 70001), -1)"
    assert interpret(spec("f16", "C, W", value), seeds=FIRST_ROUTINE[:1])


def joined_windows(x, axis, shape):
    """Of 3 along an axis, padded by joining zeros."""
    padded = f"concat([zeros({shape}, f32), {x}, zeros({shape}, f32)], {axis})"
    return f"max(windows({padded}, {axis}, 3), {axis} + 1)"


AROUND = "max_pool(x, [3, size], [1, 1], [1, 1, size - 1, 0])"


@pytest.mark.parametrize(
    ("dtype", "shape", "value"),
    [
        ("f16", "C, H, W", AROUND),
        ("f32", "H, W", joined_windows("x", 0, "[1, W]")),
        ("f32", "H, W", joined_windows("x", 1, "[H, 1]")),
        pytest.param("bf16", "H, W, C", channels_last(AROUND), marks=pytest.mark.sweep),
        pytest.param(
            "f32", "D, H, W", joined_windows("x", 0, "[1, H, W]"), marks=pytest.mark.sweep
        ),
    ],
)
def test_a_residual_comes_from_the_table_of_its_windows(interpret, dtype, shape, value):
    def first_routine(text):
        tiles = opdsl.describe_kernel(opdsl.SpecText(text), "tiles")
        return tiles.split("\nstage ")[1].split("\nor else")[0]

    text = spec(dtype, shape, f"{value} - x * 2")
    assert first_routine(text).count("@x") == first_routine(spec(dtype, shape, value)).count("@x")
    assert interpret(text, seeds=FIRST_ROUTINE)


def test_a_table_is_loaded_before_a_layer_picks_from_it(interpret):
    text = """op made {
      dim D = 3, H = 4, W = 9
      input x: f32[D, H, W]; input table: f32[D, 1, W]; input at: i32[D, H, W] ~ integers(0, W)
      pooled = max_pool(x, [2, 2, 2], [1, 1, 1], [1, 0, 1, 0, 1, 0])
      output y: f32[D, H, W] = pooled + take_along(table, at, 2)
    }"""
    assert interpret(text, seeds=[0])
