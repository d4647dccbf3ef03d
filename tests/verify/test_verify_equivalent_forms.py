"""What kernel authors normally do to a formula passes, and slightly wrong results still fail."""

import ml_dtypes
import numpy as np
import pytest

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
F = np.float32
# The spec's formula, and the kernel's. `T` rounds a constant; `s` and `t` hold a value a column.
HABITS = [
    ("x / 3", "x * T(1 / 3)"),
    ("x / 20000", "x * T(1 / 20000)"),
    ("x / y", "x * (T(1) / y)"),
    ("x / sqrt(abs(s))", "x * (1 / np.sqrt(abs(F(s)))).astype(T)"),
    ("x * 0.1 + 0.7", "F(x) * F(0.1) + F(0.7)"),
    ("x * cast(scale, x.dtype)", "F(x) * F(0.3)"),
    ("x * 3 / 7 * 0.3", "x * T(3 / 7 * 0.3)"),
    ("x + y + w", "x + (y + w)"),
    ("x - y + w - s", "(x + w) - (y + s)"),
    ("x + y + w + s + t + 1", "((x + y) + (w + s)) + (t + T(1))"),
    ("x * y * w", "x * (y * w)"),
    ("x * y / w / s", "x * (y * (T(1) / (w * s)))"),
    ("x * y * w * s * t", "(x * y) * (w * (s * t))"),
    ("x ** 3", "x * x * x"),
    ("x ** 5", "x * x * x * x * x"),
    ("x ** -2", "T(1) / (x * x)"),
    ("abs(x) ** 1.5", "abs(x) * np.sqrt(abs(x))"),
    ("abs(x) ** -0.5", "T(1) / np.sqrt(abs(x))"),
    ("-(x + y) + w", "w - x - y"),
    ("-(x * y) * w", "x * -(y * w)"),
    ("0.8 * (x + 0.0447 * x ** 3)", "x * (T(0.8) + T(0.8 * 0.0447) * x * x)"),
    ("(x - s) * t + s", "x * t + (s - s * t)"),
    ("x * y + x * w", "x * (y + w)"),
    ("x / s + y / s", "(x + y) / s"),
    ("x * (1 - y)", "x - x * y"),
    ("x * (1 - w) + y * w", "x + w * (y - x)"),
    ("s * x * x + t * x + 2", "(s * x + t) * x + T(2)"),
]


def case_and_values(made, name, formula):
    shapes = {**dict.fromkeys("xyw", "64, 32"), **dict.fromkeys("st", "32")}
    inputs = (
        f"input {x}: {name}[{shape}] ~ uniform(0.5, 3), outliers(-1, 0.5)\n"
        for x, shape in shapes.items()
    )
    case = made(f"attr scale: f32 = 0.3\n{''.join(inputs)}output z: {name}[64, 32] = {formula}")
    return case, {x: case.input(x, DTYPES[name], (-1, 32)) for x in shapes}


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize(("formula", "kernel"), HABITS)
def test_a_habit_passes_and_a_few_ulps_more_do_not(made, name, formula, kernel):
    case, values = case_and_values(made, name, formula)
    dtype = DTYPES[name]
    result = eval(kernel, {"np": np, "F": F, "T": dtype, **values}).astype(dtype)
    assert case.judge(result)
    codes = result.view(f"i{result.itemsize}")
    assert case.judge(codes + (32 if name == "f32" else 8)).wrong > result.size / 2


@pytest.mark.parametrize("formula", ["x + y + w", "x * y * w", "x / y", "(x - s) * t"])
def test_a_truncated_result_is_no_habit(made, formula):
    case, values = case_and_values(made, "f16", formula)
    exact = eval(formula, {name: each.astype(float) for name, each in values.items()})
    nearest = exact.astype(np.float16)
    assert case.judge(nearest)
    assert not case.judge(nearest.view(np.int16) - (abs(nearest) > abs(exact)))


def test_a_grouping_that_overflows_is_no_habit(made):
    case = made("input x: f16[1] = -60000\ninput y: f16[1] = 60000\noutput z: f16[1] = x + y + y")
    assert not case.judge(np.float16(np.inf))


def test_a_reciprocal_scales_a_sum_and_hides_no_terms(made):
    case = made(
        "input x: f16[8, 4096] ~ uniform(0, 1)\noutput y: f32[8] = sum(x / 3, 1, acc = f32)"
    )
    x = case.input("x", np.float16, (8, -1))
    assert case.judge((x * np.float16(1 / 3)).sum(1, F))
    assert case.judge(x.sum(1, F) / 3)
    assert not case.judge((x / np.float16(3))[:, :-4].sum(1, F))


def test_a_regrouped_operand_of_a_matmul_passes(made):
    inputs = "".join(f"input {name}: f16[32, 32]\n" for name in "xyw")
    case = made(f"{inputs}output z: f32[32, 32] = matmul(x + y + w, x, acc = f32)")
    x, y, w = (case.input(name, np.float16, (32, 32)) for name in "xyw")
    assert case.judge(F(x + (y + w)) @ F(x))


def test_exp_may_go_by_way_of_a_power_of_two(made):
    case = made("input x: f32[999] ~ uniform(-80, 80)\noutput y: f32[999] = exp(x)")
    result = np.exp2(case.input("x") * F(np.log2(np.e)))
    assert case.judge(result)
    assert not case.judge(result * F(1.00002))
