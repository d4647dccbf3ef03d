"""The library's basics and its softmax family, against their definitions in f64."""

import numpy as np
import pytest

f16, f32, f64 = np.float16, np.float32, np.float64


def plain_softmax(x, axis=-1):
    powers = np.exp(f64(x))
    return powers / powers.sum(axis, keepdims=True)


def flash(x):
    top = x.max(-1, keepdims=True)
    weights = np.exp(f64(x) - top)
    return f32(weights), top, f32(weights.sum(-1, keepdims=True))


EXACT = {
    "zeros([2, 3], i8)": lambda: np.zeros((2, 3), np.int8),
    "zeros([2], bool)": lambda: np.zeros(2, bool),
    "positions(cube, 1)": lambda cube: np.int64(range(7))[:, None],
    "positions(cube, -1)": lambda cube: np.int64(range(4)),
    "clip(x, -1, 2)": lambda x: f32(np.clip(x, -1, 2)),
    "clip(x, 0, sqrt(x.shape[0]))": lambda x: f32(np.clip(f64(x), 0, 5**0.5)),
    "clip(edges, -1, 0.5)": lambda edges: f32([0.0, -0.0, 0.5, -1, 0.5, -1, np.nan]),
    "relu(edges)": lambda edges: f32([0.0, 0.0, 1, 0.0, np.inf, 0.0, np.nan]),
    "relu(i)": lambda i: i * (i > 0),
    "isnan(edges)": lambda edges: np.isnan(edges),
    "isfinite(edges)": lambda edges: np.isfinite(edges),
    "isinf(edges)": lambda edges: np.isinf(edges),
    "isinf(i)": lambda i: np.isinf(i),
    "eye(x.shape[0], f16)": lambda x: np.eye(5, dtype=f16),
    "[compare(edges, 0, EQ), compare(edges, 0, NE)]": lambda edges: (edges == 0, edges != 0),
    "[compare(edges, 1, LT), compare(edges, 1, LE)]": lambda edges: (edges < 1, edges <= 1),
    "[compare(edges, 0, GT), compare(edges, 0, GE)]": lambda edges: (edges > 0, edges >= 0),
    "bit_field(word, 37, 9)": lambda word: word // np.uint64(2**37) % np.uint64(512),
    "bit_field(i, 4, 3)": lambda i: i // 16 % 8,
    "cast(pi, f64)": lambda: f64(np.pi),
    "cast([round_up(x.shape[1], 4), round_up(8, 4)], i8)": lambda x: np.int8([8, 8]),
    "cast([per_block(f32), per_block(bf16), per_block(u8)], i8)": lambda: np.int8([8, 16, 32]),
}
CLOSE = {
    "softmax(x)": lambda x: f32(plain_softmax(x)),
    "softmax(cube, axis = 1)": lambda cube: f32(plain_softmax(cube, 1)),
    "softmax(half, acc = f32)": lambda half: f16(plain_softmax(half)),
    "softmax(cast([1000, 1000, -inf], f32))": lambda: f32([0.5, 0.5, 0]),
    "softmax_with_stats(x)": lambda x: (f32(plain_softmax(x)), *flash(x)[1:]),
    "softmax_flash(x)": lambda x: flash(x),
}


@pytest.mark.parametrize("expression", EXACT)
def test_exact(agrees, expression):
    agrees(expression, EXACT[expression])


@pytest.mark.parametrize("expression", CLOSE)
def test_close(agrees, expression):
    agrees(expression, CLOSE[expression], ulps=8)


def test_a_flash_update_continues_the_row(agrees):
    def reference(x, y):
        weights, top, total = flash(np.hstack([x, y]))
        return weights[:, 7:], top, total, f32(np.exp(f64(x).max(1, keepdims=True) - top))

    agrees("softmax_flash_update(y, softmax_flash(x)[1], softmax_flash(x)[2])", reference, ulps=8)


def test_merged_blocks_have_the_statistics_of_the_whole_row(agrees):
    def reference(x, y):
        whole = np.hstack([x, y])
        shares = (f32(part.sum(1, keepdims=True)) for part in np.hsplit(plain_softmax(whole), 2))
        return (*flash(whole)[1:], *shares)

    blocks = ", ".join(f"softmax_flash({name})[{at}]" for name in "xy" for at in (1, 2))
    agrees(f"softmax_merge({blocks})", reference, ulps=8)


@pytest.mark.parametrize(
    ("maxima", "pattern", "rows"),
    [
        (f32([1, np.finfo(f32).min, 2]), 0xFF7FFFFF, [1]),
        (f32([1, 2, 3]), 0xFF7FFFFF, []),
        (f32([0.0, -0.0, 0.0]), 0, [0, 2]),
        (np.uint16([0xFFFF, 0xFF7F, 0x3C00]).view(f16), 0xFF7FFFFF, [0]),
    ],
)
def test_adjust_softmax_matches_bits_and_not_values(agrees, maxima, pattern, rows):
    def reference(a, top):
        return f32([[9, 9] if row in rows else a[row] for row in range(3)]), bool(rows)

    given = {"a": f32([[1, 2], [3, 4], [5, 6]]), "top": maxima[:, None]}
    agrees(f"adjust_softmax(a, top, {pattern}, 9)", reference, **given)


def test_the_extreme_of_several_values(agrees, evaluate):
    agrees("maximum(x, y, row, 0.5)", lambda x, y, row: np.maximum(np.maximum(x, y), row.clip(0.5)))
    agrees("minimum(3, 2, i)", lambda i: np.minimum(i, 2))
    assert evaluate("maximum(M, K, 4)", M=3, K=9) == 9


@pytest.mark.parametrize("dtype", ["i8", "i32", "u32", "i64"])
def test_an_offset_may_be_an_attr_of_any_integer_dtype(run, dtype):
    found = run(f"""attr d: {dtype} = 1; input x: f32[4, 5]
        output lower: f32[4, 5] = tril(x, d); output upper: f32[4, 5] = triu(x, d)
        output rolled: f32[4, 5] = roll(x, d)""")
    for name, function in (("lower", np.tril), ("upper", np.triu)):
        np.testing.assert_array_equal(found[name], function(found["x"], 1))
    np.testing.assert_array_equal(found["rolled"], np.roll(found["x"], 1, -1))
