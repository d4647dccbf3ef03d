"""Where no partial sum can round, no error is allowed."""

import tracemalloc

import numpy as np
import pytest

F = np.float32


def next_up(values):
    return np.nextafter(values, F(np.inf))


@pytest.mark.parametrize(
    ("value", "total"),
    [("sum(x)", np.sum), ("sum(x * x)", lambda x: np.sum(x * x)), ("mean(x)", lambda x: x.sum())],
)
def test_a_million_whole_numbers_show_the_last_16(made, value, total):
    case = made(f"input x: f32[10 ** 6] ~ integers(1, 4)\noutput y: f32[] = {value}")
    x, divisor = case.input("x").astype(np.int64), 10**6 if "mean" in value else 1
    assert case.judge(F(total(x) / divisor))
    assert not case.judge(F(total(x[:-16]) / divisor))


@pytest.mark.parametrize(
    ("value", "exact"),
    [
        ("sum(x, 1)", lambda x: x.sum(1)),
        ("sum(x * 0.25, 1) * 2", lambda x: x.sum(1) / 2),
        ("sum(cast(x, f16), 1, acc = f32)", lambda x: x.sum(1)),
        ("cumsum(x, 1)[:, -1]", lambda x: x.sum(1)),
        ("(x @ transposed(x))[0]", lambda x: x @ x[0]),
        ("(x @ transposed(x))[0] + x[:, 0]", lambda x: x @ x[0] + x[:, 0]),
        ("x[:, 0] + x[:, 1] + x[:, 2] + x[:, 3] + x[:, 4]", lambda x: x[:, :5].sum(1)),
        ("scatter(x[0], x[:, 0], arange(999) % 8, 0, sum)", lambda x: scattered(x)),
    ],
)
def test_not_even_an_ulp_passes(made, value, exact):
    case = made(f"input x: f32[8, 999] ~ integers(1, 9)\noutput y: f32[8] = {value}")
    result = exact(case.input("x", F, (8, 999)).astype(np.int64)).astype(F)
    assert case.judge(result)
    assert case.judge(next_up(result)).wrong == 8


def scattered(x):
    return x[:, 0] + np.bincount(np.arange(999) % 8, x[0])


def test_each_line_is_exact_or_not_by_itself(made):
    case = made(
        "draw d: f32[2, 999] ~ integers(1, 9)\ninput x: f32[2, 999] = d * cast([[1], [0.1]], f32)\n"
        "output y: f32[2] = sum(x, 1)"
    )
    assert [each.index for each in case.judge(next_up(case.golden())).first] == [(0,)]


def test_whole_numbers_too_large_for_the_digits_may_round(made):
    case = made("input x: f32[9999] ~ integers(1, 99999)\noutput y: f32[] = sum(x)")
    verdict = case.judge(np.cumsum(case.input("x"))[-1])
    assert verdict.passed and verdict.differing


@pytest.mark.parametrize(
    ("value", "kernel"),
    [
        ("mean(x, 1)", lambda x, b: (x * F(1 / 999)).sum(1)),
        ("sum(x, 1) + b", lambda x, b: np.cumsum(np.column_stack([b, x]), 1)[:, -1]),
    ],
)
def test_a_kernel_may_merge_the_next_step_into_an_exact_sum(made, value, kernel):
    case = made(
        f"input x: f32[64, 999] ~ integers(-9, 10)\ninput b: f32[64]\noutput y: f32[64] = {value}"
    )
    x, b = case.input("x", F, (64, 999)), case.input("b")
    verdict = case.judge(kernel(x, b))
    assert verdict.passed and verdict.differing
    assert case.judge(kernel(x * (np.arange(999) < 998), b)).wrong == np.count_nonzero(x[:, -1])


def test_a_long_sum_may_be_added_in_turn_but_not_stall(made):
    case = made("input x: f32[2 ** 20] ~ uniform(0, 1)\noutput y: f32[] = sum(x * x)")
    assert case.judge(np.cumsum(case.input("x") ** 2)[-1])
    assert not case.judge(case.golden() * F(0.99))


def test_a_long_running_sum_is_exact_until_it_can_round(made):
    case = made("input x: f32[2 ** 20] ~ integers(1, 64)\noutput y: f32[2 ** 20] = cumsum(x, 0)")
    result = np.cumsum(case.input("x"))
    assert (verdict := case.judge(result)) and verdict.differing
    result[400_000] += 1
    assert case.judge(result).wrong == 1


def test_a_long_dot_product_of_whole_numbers_is_exact(made):
    case = made(
        "input x: f32[1, 2 ** 20] ~ integers(1, 3)\noutput y: f32[1, 1] = x @ transposed(x)"
    )
    assert not case.judge(next_up(case.golden()))


@pytest.mark.parametrize(
    ("value", "kernel"),
    [
        ("cumsum(x, 0)[-1]", lambda x: np.cumsum(x.reshape(-1, 64).sum(1))[-1]),
        ("(x[none] @ x[:, none])[0, 0]", lambda x: np.sum(x * x)),
    ],
)
def test_a_long_total_that_then_cancels_is_judged_in_parts_too(made, value, kernel):
    case = made(
        "input x: f32[2 ** 19 + 64] ~ uniform(0, 1)\n"
        f"total = {value}\noutput y: f32[] = total + 1e8 - 1e8 - floor(total / 4096) * 4096"
    )
    total = kernel(case.input("x"))
    assert case.judge(total + F(1e8) - F(1e8) - np.floor(total / 4096) * 4096 + F(8))
    assert not case.judge(case.golden() + F(1000))


@pytest.mark.parametrize(
    "value",
    [
        "sum(x * x)",
        "max(exp(x))",
        "mean((x - mean(x)) ** 2)",
        "cumsum(x, 0)[-1]",
        "(x[none] @ x[:, none])[0, 0]",
    ],
)
def test_a_wrong_total_is_judged_without_holding_its_terms(made, value):
    case = made(f"input x: f32[2 ** 22 + 1]\noutput y: f32[] = {value}")
    case.judge(F([]))  # which imports all that is needed
    tracemalloc.start()
    verdict = case.judge(case.golden() * F(1.01))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verdict.wrong == 1
    assert peak < 4 << 22
