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
        ("log(sigmoid(w))", "where"),
        ("up / sigmoid(w)", "where"),
        ("sigmoid(w) / exp(w)", "where"),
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


@pytest.mark.parametrize("gate", ["sigmoid", "silu"])
def test_an_infinite_factor_of_a_tail_stays_infinite(interpret, gate):
    assert interpret(
        f"""op gated {{
      input g: f32[4, 16] ~ uniform(-100, -90)
      input x: f32[4, 16] ~ planted(inf, every = 3)
      output y: f32[4, 16] = {gate}(g) * x
    }}""",
        seeds=[0],
    )


def test_a_tanh_that_is_needed_anyway_gets_no_second_form():
    assert "exp" not in passes(spec("(1 + tanh(w)) * tanh(w)"))


@pytest.mark.sweep
@pytest.mark.parametrize("formula", ["w * erfc(w)", "w * erfc(w * -0.3)", "1 + erf(w)", "gelu(w)"])
def test_a_fit_stays_within_its_bounds_everywhere(interpret, formula):
    assert interpret(spec(formula, count=200_000), seeds=[0])
