"""Where a spec cancels or overflows, right results pass and faults are still seen."""

import ml_dtypes
import numpy as np
import pytest

F = np.float32
CROSS_ENTROPY = """
draw z: f32[{rows}, 10] ~ normal
input x: f32[{rows}, 10] = z + where(arange(10) == 3, cast({lead}, f32), 0)
top = max(x, 1)
output y: f32[{rows}] = top + log(sum(exp(x - top[:, none]), 1)) - x[:, 3]
"""
VARIANCE = """
input x: f32[{rows}, 256] ~ normal({centre}, 1)
output y: f32[{rows}] = mean(x * x, 1) - mean(x, 1) ** 2
"""


def pairwise(terms):
    return terms.sum(1)


def in_turn(terms):
    return np.cumsum(terms, 1)[:, -1]


def in_two_lanes(terms):
    return in_turn(terms[:, ::2]) + in_turn(terms[:, 1::2])


def cross_entropy(x, add=pairwise):
    top = x.max(1)
    return top + np.log(add(np.exp(x - top[:, None]))) - x[:, 3]


def variance(x, add=pairwise):
    return add(x * x) / 256 - (add(x) / 256) ** 2


@pytest.mark.parametrize("rows", [1, 8, 1000])
@pytest.mark.parametrize(
    ("spec", "kernel"),
    [
        *((CROSS_ENTROPY.replace("{lead}", str(lead)), cross_entropy) for lead in (12, 16, 24)),
        *((VARIANCE.replace("{centre}", str(centre)), variance) for centre in (100, 3000)),
    ],
    ids=["lead 12", "lead 16", "lead 24", "centre 100", "centre 3000"],
)
def test_the_exact_value_and_the_written_steps_pass(made, spec, kernel, rows):
    case = made(spec.format(rows=rows))
    x = case.input("x", F, (rows, -1))
    assert case.judge(kernel(x.astype(np.longdouble)).astype(F))
    for add in pairwise, in_two_lanes:
        assert case.judge(kernel(x, add))


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: cross_entropy(x[:, :-1]),
        lambda x: cross_entropy(x) * F(1.02),
        lambda x: cross_entropy(x) + F(2e-6),
        lambda x: cross_entropy(x) * 0,
        lambda x: cross_entropy(x, lambda terms: F(np.float16(terms.sum(1)))),
        lambda x: np.roll(cross_entropy(x), 1),
        lambda x: cross_entropy(x) + F(1e-5) * (np.arange(len(x)) == 77),
    ],
)
def test_faults_in_a_confident_cross_entropy_fail(made, fault):
    case = made(CROSS_ENTROPY.format(rows=1000, lead=12))
    verdict = case.judge(fault(case.input("x", F, (1000, 10))))
    assert verdict.wrong
    assert "ill-conditioned" not in [cause.kind for cause in verdict.causes]


@pytest.mark.parametrize("factor", [0, 2])
def test_errors_that_lean_one_way_fail_where_each_could_be_rounding(made, factor):
    case = made(VARIANCE.format(rows=500, centre=1000))
    verdict = case.judge(case.input("x", F, (500, -1)).var(1) * F(factor))
    assert {element.rule for element in verdict.first} == {"bias"}


def test_a_pass_without_a_digit_is_told_of(made):
    case = made("input x: f32[3] = [1e8, 1, -1e8]\noutput y: f32[] = sum(x) + 0.001 * x[1]")
    assert not case.judge(case.golden()).warnings
    verdict = case.judge(np.nextafter(F(0.001), F(1)))
    assert verdict.passed and "leaves no digit of 1 element," in verdict.warnings[0]


@pytest.mark.parametrize(
    ("dtype", "drawn", "value", "exact"),
    [
        ("f16", "uniform(200, 400)", "x * x / x[::-1]", lambda x: x * x / x[::-1]),
        ("f16", "uniform(1e-4, 2e-4)", "sqrt(x * x)", lambda x: x),
        ("f32", "uniform(80, 95)", "exp(x) / sum(exp(x))", lambda x: np.exp(x) / np.exp(x).sum()),
        ("f32", "uniform(-150, -110)", "log(exp(x))", lambda x: x),
        ("f32", "uniform(1e20, 2e20)", "x / sqrt(sum(x * x))", lambda x: x / np.linalg.norm(x)),
    ],
)
def test_a_result_need_not_overflow_where_its_golden_does(made, dtype, drawn, value, exact):
    case = made(f"input x: {dtype}[99] ~ {drawn}\noutput y: {dtype}[99] = {value}")
    result = exact(
        case.input("x", held := dtype.replace("16", "2").replace("32", "4")).astype(float)
    )
    assert case.judge(result.astype(held)).differing
    assert case.judge(result.astype(held))
    assert case.judge((result * 1.1).astype(held)).wrong == 99


def test_the_exact_choice_among_keys_that_cancel_passes(made):
    case = made("input x: f32[9] ~ uniform(0, 1)\noutput y: i64[] = argmax((x + 1e9) - 1e9)")
    best = case.input("x").argmax()
    assert best != case.golden(np.int64)
    assert case.judge(np.int64(best))


def formula(rng, depth):
    """Text that the language and NumPy read alike, but for `row_sum`."""
    if not depth:
        return rng.choice(["x", "y", "x", "y", "w"])
    a, b = formula(rng, depth - 1), formula(rng, rng.integers(depth))
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} - row_sum({}) / T(16))"]
    forms += ["exp({})", "sqrt(abs({}))", "log(abs({}))", "tanh({})", "({} * T(0.3) + T(100))"]
    return rng.choice(forms).format(a, b)


@pytest.mark.parametrize("seed", range(45))
def test_any_formula_passes_exactly_and_as_written(made, seed):
    rng = np.random.default_rng(seed)
    name, dtype = [("f32", F), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)][seed % 3]
    text, spread = formula(rng, 4), rng.choice(["normal", "normal(30, 1)", "normal(0, 30)"])
    inputs = "".join(f"input {each}: {name}[16, 16] ~ {spread}\n" for each in "xyw")
    spec = text.replace("T(", "(").replace("row_sum(", "sums(")
    source = (
        f"fn sums(t) = sum(t, 1, true, t.dtype)\nop o {{{inputs}output z: {name}[16, 16] = {spec}}}"
    )
    case = made(source)
    for wide in dtype, float:
        names = {each: case.input(each, dtype, (16, 16)).astype(wide) for each in "xyw"}
        names |= {each: getattr(np, each) for each in ("exp", "sqrt", "log", "tanh")}
        names["row_sum"] = lambda t: t.sum(1, np.promote_types(t.dtype, F))[:, None].astype(t.dtype)
        with np.errstate(all="ignore"):
            verdict = case.judge(eval(text, {"T": wide, **names}).astype(dtype))
        assert verdict, f"{text} in {wide}: {verdict}"


@pytest.mark.parametrize(
    ("dtype", "value", "decide"),
    [
        ("bool", "v > 1", lambda v, x: v > 1),
        ("f32", "where(v > 1, x[:, 0], 0)", lambda v, x: np.where(v > 1, x[:, 0], 0)),
    ],
)
def test_a_comparison_of_what_has_cancelled_may_go_either_way(made, dtype, value, decide):
    case = made(
        "input x: f32[120, 256] ~ normal(300, 1)\n"
        f"v = sum(x * x, 1) / 256 - (sum(x, 1) / 256) ** 2\noutput y: {dtype}[120] = {value}"
    )
    x = case.input("x", F, (120, -1))
    for add in pairwise, in_turn, in_two_lanes:
        verdict = case.judge(decide(variance(x, add), x))
        assert verdict.passed and verdict.differing
    for factor in 0, 1.3:
        assert not case.judge(decide(variance(x) * F(factor), x))


def test_a_function_may_lean_another_way_below_zero(made):
    case = made("input x: f32[3000] ~ normal(0, 1e-4)\noutput y: f32[3000] = (exp(x) - 1) / x")
    x = case.input("x")
    assert case.judge((F(np.exp(x.astype(float)) + np.sign(x) * 2.0**-24) - 1) / x)


def test_a_function_leans_alike_in_all_its_calls(made):
    case = made(
        "input x: f32[3000] ~ uniform(0.5, 1)\n"
        "output y: f32[3000] = exp(x + 0.001) - 2 * exp(x) + exp(x - 0.001)"
    )
    x = case.input("x")
    result = np.exp(x + F(0.001)) - 2 * np.exp(x) + np.exp(x - F(0.001))
    assert case.judge(result)
    assert not case.judge(result * F(1.3))
