"""Reductions, running sums and matmul against exact sums and plain loops."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

f16, f32, bf16 = np.float16, np.float32, ml_dtypes.bfloat16


def exact_sum(x, axis):
    return np.apply_along_axis(math.fsum, axis, x.astype(float))


def exact_product(a, b):
    return exact_sum(a.astype(float)[..., None] * b.astype(float)[..., None, :, :], -2)


def line_by_line(line):
    return list(itertools.accumulate(line))


def sklansky(line):
    if len(line) == 1:
        return list(line)
    middle = 2 ** math.ceil(math.log2(len(line)) - 1)
    lower = sklansky(line[:middle])
    return lower + [item + lower[-1] for item in sklansky(line[middle:])]


EXPRESSIONS = {
    "sum(x)": lambda x: f32(math.fsum(x.ravel().tolist())),
    "sum(x, 0)": lambda x: f32(exact_sum(x, 0)),
    "sum(x, axis = -1, keepdims = true)": lambda x: f32(exact_sum(x, 1))[:, None],
    "sum(cube, [0, 2])": lambda cube: f32(exact_sum(exact_sum(cube, 2), 0)),
    "sum(half, 1, acc = f32)": lambda half: f32(exact_sum(half, 1)),
    "sum(half, 1, acc = f16)": lambda half: f16(exact_sum(half, 1)),
    "sum(brain, 1, acc = f32)": lambda brain: f32(exact_sum(brain, 1)),
    "sum(cast([1e8, 1, -1e8], f32))": lambda: f32(1),
    "sum(cast([60000, 60000, -60000], f16), acc = f16)": lambda: f16(60000),
    "sum(cast([-0.0, -0.0], f32))": lambda: f32(0.0),
    "sum(edges[:5])": lambda edges: f32(np.inf),
    "sum(edges[:6])": lambda edges: f32(np.nan),
    "sum(x[:0], 0)": lambda x: np.zeros(7, f32),
    "sum(byte, 1, acc = i32)": lambda byte: np.int32([sum(line) for line in byte.tolist()]),
    "sum(cast([100, 100], i8), acc = i8)": lambda: np.int8(200 - 256),
    "sum(word)": lambda word: np.uint64(sum(word.ravel().tolist()) % 2**64),
    "sum(mask, acc = i32)": lambda mask: np.int32(mask.ravel().tolist().count(True)),
    "prod(x, 0)": lambda x: f32([math.prod(line) for line in x.T.tolist()]),
    "prod(j, 0)": lambda j: np.int32([math.prod(line) for line in j.T.tolist()]),
    "max(x, 1)": lambda x: f32([max(line) for line in x.tolist()]),
    "min(i, 0, keepdims = true)": lambda i: np.int32([[min(line) for line in i.T.tolist()]]),
    "min(brain)": lambda brain: bf16(min(brain.astype(float).ravel())),
    "max(word)": lambda word: np.uint64(max(word.ravel().tolist())),
    "max(mask, 0)": lambda mask: mask.any(0),
    "[max(edges), min(edges)]": lambda edges: (f32(np.nan), f32(np.nan)),
    "[max(edges[:2]), max(edges[1::-1])]": lambda edges: (f32(0.0), f32(0.0)),
    "[min(edges[:2]), min(edges[1::-1])]": lambda edges: (f32(-0.0), f32(-0.0)),
    "[min(edges[:1]), max(edges[1:2])]": lambda edges: (f32(0.0), f32(-0.0)),
    "cumsum(x, 0)": lambda x: f32([exact_sum(x[:rows], 0) for rows in range(1, 6)]),
    "cumsum(byte, -1, acc = i32)": lambda byte: np.int32(list(map(line_by_line, byte.tolist()))),
    "cumsum(i, 1, order = sklansky)": lambda i: np.int32(list(map(line_by_line, i.tolist()))),
    "x @ transposed(y)": lambda x, y: f32(exact_product(x, y.T)),
    "x @ cube": lambda x, cube: f32(exact_product(x, cube)),
    "transposed(cube) @ cube[:1]": lambda cube: f32(exact_product(cube.swapaxes(1, 2), cube[:1])),
    "matmul(half, transposed(half), acc = f32)": lambda half: f32(exact_product(half, half.T)),
    "matmul(brain, transposed(brain), f32)": lambda brain: f32(exact_product(brain, brain.T)),
    "matmul(byte, transposed(byte), i32)": lambda byte: np.int32(exact_product(byte, byte.T)),
    "word @ transposed(word)": lambda word: np.uint64(
        word.astype(object).dot(word.T.astype(object)) % 2**64
    ),
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(agrees, expression):
    agrees(expression, EXPRESSIONS[expression])


@pytest.mark.parametrize("dtype", [f32, f16, bf16])
@pytest.mark.parametrize("length", [1, 2, 13, 32])
@pytest.mark.parametrize(("order", "scan"), [("linebyline", line_by_line), ("sklansky", sklansky)])
def test_the_hardwares_orders_round_each_addition(agrees, order, scan, length, dtype):
    lines = np.random.default_rng(length).uniform(-10, 10, (3, length)).astype(dtype)
    rest = f"acc = a.dtype, order = {order}"
    agrees(f"cumsum(a, 1, {rest})", lambda a: np.array(list(map(scan, a)), dtype), a=lines)
    agrees(f"cumsum(a, 0, {rest})", lambda a: np.array(list(map(scan, a.T)), dtype).T, a=lines.T)


def in_pairs(line):
    while len(line) > 1:
        pairs = zip(line[::2], line[1::2], strict=False)
        line = [a + b for a, b in pairs] + list(line[len(line) // 2 * 2 :])
    return line[0]


@pytest.mark.parametrize("dtype", [f32, f16])
@pytest.mark.parametrize("length", [1, 5, 22, 64])
@pytest.mark.parametrize(
    ("order", "add_up"), [("pairwise", in_pairs), ("linebyline", lambda a: line_by_line(a)[-1])]
)
def test_an_ordered_sum_rounds_each_addition(agrees, order, add_up, length, dtype):
    lines = np.random.default_rng(length).uniform(-10, 10, (9, length)).astype(dtype)
    totals = np.array(list(map(add_up, lines)), dtype)
    agrees(f"ordered_sum(a, -1, {order}, acc = a.dtype)", lambda a: totals, a=lines)
    agrees(f"ordered_sum(a, 0, {order}, true, a.dtype)", lambda a: totals[None], a=lines.T)


def test_a_sum_does_not_depend_on_how_its_operand_lies_in_memory(evaluate):
    x = np.random.default_rng(0).normal(size=(300, 40))
    through_a_view = evaluate("sum(transposed(x), 1)", x=x)
    assert through_a_view.tobytes() == evaluate("sum(x, 1)", x=x.T.copy()).tobytes()


def test_an_initial_value_counts_as_an_element(agrees):
    agrees("max(x, 1, initial = 3)", lambda x: x.max(1, initial=3))
    agrees("min(i[:, :0], 1, initial = 3)", lambda i: i[:, :0].min(1, initial=3))
    agrees("max(half[:0], initial = -inf)", lambda half: half[:0].max(initial=-np.inf))
