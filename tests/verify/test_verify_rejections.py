"""A wrong element names the rule that rejected it, and the range that this rule allows."""

import re

import ml_dtypes
import numpy as np
import pytest

F = np.float32
CANCELS = "input x: f32[3] = [1e8, 1, -1e8]\noutput y: f32[] = sum(x)"


def rejected(verdict):
    (element,) = verdict.first
    assert not element.low <= element.actual <= element.high
    return element


@pytest.mark.parametrize(
    ("value", "rule"),
    [
        ("x", "exact"),
        ("exp(x)", "bounds"),
        ("x tolerance(atol = 0.1)", "tolerance"),
        ("cast(argsort(x), f32)", "ties"),
    ],
)
def test_the_rule_is_named(made, value, rule):
    case = made(f"input x: f32[8] ~ uniform(1, 2)\noutput y: f32[8] = {value}")
    verdict = case.judge(case.golden() + F(0.5) * (np.arange(8) == 3))
    assert rejected(verdict).rule == rule
    assert str(verdict).endswith(rule)


def test_a_bound_that_has_grown_over_many_steps_gives_way_to_the_spread(made):
    steps = "t = t - sum(t) / 64 + x\n" * 30
    case = made(f"input x: f32[64]\nt = x\n{steps}output y: f32[64] = t")
    element = rejected(case.judge(case.golden() + F(0.5) * (np.arange(64) == 3)))
    assert element.rule == "spread"
    assert element.low < element.golden < element.high < element.golden + 1e-3


def test_the_suggested_tolerance_holds_where_nothing_cancels_too(made):
    case = made(CANCELS)
    verdict = case.judge(F(1.5))
    assert rejected(verdict).rule == "cap"
    (cause,) = verdict.causes
    assert "replaces the output's bounds" in cause.message
    clause = re.search(r"`(tolerance\(.*\))`", cause.message)[1]
    case = made(f"{CANCELS} {clause}")
    assert case.judge(F(1.5))
    assert not case.judge(F(3))
    large = made(f"input x: f32[64] ~ uniform(1e4, 2e4)\noutput y: f32[64] = x * x {clause}")
    assert large.judge(np.nextafter(large.golden(), F(0)))


def test_a_directed_rounding_is_named_through_later_steps(made):
    case = made(
        "input x: bf16[256] ~ uniform(1, 2)\n"
        "output y: f32[256] = cast(cast(sqrt(cast(x * x * x, f32)), bf16), f32) / 127"
    )
    x = case.input("x", ml_dtypes.bfloat16)
    truncated = (np.sqrt((x * x * x).astype(F)).view(np.uint32) & 0xFFFF0000).view(F)
    verdict = case.judge(truncated / F(127))
    assert {element.rule for element in verdict.first} == {"rounding"}
    assert re.match("the cast to bf16 rounds as `(trunc|floor)`", verdict.causes[0].message)


def test_an_f64_is_shown_with_the_digits_that_put_it_outside(made):
    case = made("input x: f64[1] = 1\noutput y: f64[1] = exp(x)")
    *_, actual, _, low, _, high, _ = str(case.judge(np.float64([np.e + 1e-12]))).split()
    assert float(low) < np.e < float(high) < float(actual)
