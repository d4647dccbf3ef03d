"""The cheaper forms of sigmoid, SiLU and GELU, in the tile IR's interpreter."""

import re

import pytest

import opdsl

RANGES = "uniform(-7, 7), outliers(15, share = 0.1), outliers({}.max / 200, share = 0.01), specials"


def spec(formula, dtype="f32", count=3000):
    return f"""op gate {{
      dim N = {count}
      input x: {dtype}[2, N] ~ {RANGES.format(dtype)}
      input up: {dtype}[2, N] ~ normal(0, 3)
      w = cast(x, f32)
      output y: {dtype}[2, N] = cast({formula}, {dtype})
    }}"""


def passes(text):
    """The instructions in the first routine's loop."""
    routine = opdsl.describe_kernel(opdsl.SpecText(text), "tiles").split("for $job")[1]
    return re.findall(r"= (\w+)\(.*count = ", routine)


@pytest.mark.parametrize(
    ("formula", "dtype", "most"),
    [
        ("silu(w)", "f16", 6),
        ("sigmoid(w)", "bf16", 6),
        ("silu(w) * cast(up, f32)", "f16", 9),
        ("log(sigmoid(w))", "f32", 5),
        ("w * (1 / (exp(-w) + 1))", "f32", 4),
        ("gelu(w)", "f32", 13),
        ("gelu(w, tanh)", "f32", 8),
        ("w * (0.5 * (1 + erf(w / sqrt(2))))", "f32", 13),
        ("0.5 * w * (1 + tanh(0.8 * (w + 0.044715 * w * w * w)))", "f32", 8),
        ("erfc(3 * w) * w", "f32", 14),
    ],
)
def test_a_gate_takes_few_passes_and_stays_within_its_bounds(interpret, formula, dtype, most):
    steps = passes(spec(formula, dtype))
    assert 0 < len(steps) <= most
    assert {*steps}.isdisjoint({"where", "fill", "erf", "erfc", "tanh"})
    assert interpret(spec(formula, dtype), seeds=[0])


@pytest.mark.parametrize(
    ("formula", "kept"),
    [
        ("log(sigmoid(w))", "minimum"),
        ("up / sigmoid(w)", "minimum"),
        ("sigmoid(w) / exp(w)", "minimum"),
        ("erfc(w) * up", "erfc"),
        ("log(-gelu(w))", "erfc"),
    ],
)
def test_a_tail_that_counts_is_kept(formula, kept):
    assert kept in passes(spec(formula))


def test_a_sum_that_a_later_stage_divides_by_keeps_its_tails(interpret):
    assert interpret(
        """op shares {
      input x: f32[4, 9] ~ uniform(-95, -85)
      s = sigmoid(x)
      output y: f32[4, 9] = s / sum(s, 0, true) / sum(s, 1, true)
    }""",
        seeds=[0],
    )


@pytest.mark.parametrize(
    ("formula", "tail"),
    [
        ("silu(g) * x", "-100, -90"),
        ("sigmoid(g) * inf", "-100, -90"),
        ("sigmoid(g) * exp(-g)", "-100, -90"),
        ("sigmoid(clip(-x, -95, 95)) * -x", "-100, -90"),
        ("sum(sigmoid(g - x), 1, true) * (g - x)", "-100, -90"),
        ("gelu(g) * exp(-9 * g)", "-14, -11"),
        ("(1 + tanh(g)) * exp(-9 * g)", "-14, -11"),
        ("matmul(gelu(g), transposed(x), f32)", "-14, -11"),
        ("matmul(shown, transposed(x), f32)", "-100, -90"),
    ],
)
def test_an_infinite_factor_meets_the_tail_that_the_spec_has(interpret, formula, tail):
    assert interpret(
        f"""op gated {{
      input g: f32[4, 16] ~ uniform({tail})
      input x: f32[4, 16] ~ planted(inf, every = 3)
      output shown: f32[4, 16] = sigmoid(g - 1)
      output y: f32[...] = {formula}
    }}""",
        seeds=[0],
    )


def test_a_tanh_that_is_needed_anyway_gets_no_second_form():
    assert "exp" not in passes(spec("(1 + tanh(w)) * tanh(w)"))


@pytest.mark.sweep
@pytest.mark.parametrize("formula", ["w * erfc(w)", "w * erfc(w * -0.3)", "1 + erf(w)", "gelu(w)"])
def test_a_fit_stays_within_its_bounds_everywhere(interpret, formula):
    assert interpret(spec(formula, count=200_000), seeds=[0])
