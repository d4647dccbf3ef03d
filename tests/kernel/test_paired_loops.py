"""Independent loops with products, which run as one."""

import pytest

import opdsl

LOOPS = """op loops {{
  dim S = 3, B = 2, H = 5
  input x: f32[S, B, H]; input w: f32[H, H]; input v: f32[H, H]
  h = x[0]
  repeat S as t {{ h = h @ w + x[t] }}
  g = {start}
  repeat {count} as t {{ g = abs(g @ v) - x[t]; collect all = g }}
  output y: f32[B, H] = h
  output z: f32[...] = all
}}"""


def shown(text, level):
    return opdsl.describe_kernel(opdsl.SpecText(text), level)


def test_two_loops_take_the_meetings_of_one(interpret):
    text = LOOPS.format(start="x[-1]", count="S")
    (loop,) = shown(text, "tiles").split("for $turn")[1:]
    assert loop.split("}")[0].count("meet") == 2
    assert interpret(text, seeds=[1])


@pytest.mark.parametrize(
    ("start", "count"), [("h * 2", "S"), pytest.param("x[-1]", "S - 1", marks=pytest.mark.sweep)]
)
def test_a_loop_that_needs_the_other_or_counts_otherwise_stays_apart(interpret, start, count):
    text = LOOPS.format(start=start, count=count)
    assert shown(text, "loops").count("repeat") == 2
    assert interpret(text, seeds=[1])


@pytest.mark.parametrize(
    ("also", "is_copied"),
    [("", False), pytest.param(" + sum(h[0] * turned, 0)", True, marks=pytest.mark.sweep)],
)
def test_a_transposed_factor_is_read_where_it_lies(interpret, also, is_copied):
    text = f"""op turning {{
      dim S = 3, B = 2, H = 5
      input x: f32[S, B, H]; input w: f32[H, H]
      h, turned = x[0], transpose(w, [1, 0])
      repeat S as t {{ h = h @ turned + x[t]{also} }}
      output y: f32[B, H] = h
    }}"""
    assert ("@ w[" not in shown(text, "loops")) == is_copied
    assert is_copied or interpret(text, seeds=[1])
