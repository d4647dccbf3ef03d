"""Gathering, scattering, sorting and the rearrangements built on them, against NumPy and Python."""

import struct

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from opdsl import OpdslError

GIVEN = {
    "at": np.random.default_rng(1).integers(-5, 5, (5, 7), np.int16),
    "picks": np.uint8([[3, 0], [3, 1], [2, 2]]),
    "tied": np.random.default_rng(2).integers(0, 3, (5, 7)).astype(np.float16),
}


def scattered(values, into, index, combine):
    """Along axis 0, one element at a time, in Python's own numbers."""
    result = into.tolist()
    for (row, column), place in np.ndenumerate(index):
        result[place][column] = combine(result[place][column], values[row, column].item())
    return np.array(result).astype(into.dtype)


def stable_order(rows, descending):
    return np.int64([sorted(range(len(r)), key=r.__getitem__, reverse=descending) for r in rows])


def compressed(rows, masks):
    kept = [list(row[mask]) for row, mask in zip(rows, masks, strict=True)]
    return np.float32([row + [9] * (7 - len(row)) for row in kept]), np.int64(list(map(len, kept)))


EXPRESSIONS = {
    "take_along(x, at, 0)": lambda x, at: np.take_along_axis(x, at, 0),
    "take_along(x, at[:1, :3], -1)": lambda x, at: x[:, at[0, :3]],
    "take_along(column, at, 0)": lambda column, at: column[at, 0],
    "take(cube, picks, 1)": lambda cube, picks: np.take(cube, picks, 1),
    "take(cube, picks[0, 0], -1)": lambda cube, picks: cube[..., 3],
    "take(row, [6, -1, 0])": lambda row: row[[6, -1, 0]],
    "x[picks]": lambda x, picks: x[picks],
    "cube[1:, none, [2, 0], ::2]": lambda cube: cube[1:, None, [2, 0], ::2],
    "scatter(x, y, at)": lambda x, y, at: scattered(x, y, at, lambda old, new: new),
    "scatter(x, y, at, 0, sum)": lambda x, y, at: scattered(x, y, at, float.__add__),
    "scatter(i, j, at, 0, prod)": lambda i, j, at: scattered(i, j, at, int.__mul__),
    "scatter(byte, byte, at, 0, sum)": lambda byte, at: scattered(byte, byte, at, int.__add__),
    "scatter(half, half, at, 0, max)": lambda half, at: scattered(half, half, at, max),
    "scatter(i, j, at, combine = min)": lambda i, j, at: scattered(i, j, at, min),
    "scatter(7, i, picks[:1], 1)": lambda i, picks: np.where(np.isin(range(7), picks[0]), 7, i),
    "argsort(tied)": lambda tied: stable_order(tied, descending=False),
    "argsort(tied, 0, descending = true)": lambda tied: stable_order(tied.T, descending=True).T,
    "argsort(word, descending = true)": lambda word: stable_order(word, descending=True),
    "argsort(brain)": lambda brain: stable_order(brain, descending=False),
    "argsort(edges)": lambda edges: np.int64([5, 3, 0, 1, 2, 4, 6]),
    "argsort(edges, descending = true)": lambda edges: np.int64([6, 4, 2, 0, 1, 3, 5]),
    "sort(cube, 1)": lambda cube: np.sort(cube, 1),
    "top_k(tied, 3)": lambda tied: (-np.sort(-tied)[:, :3], stable_order(tied, True)[:, :3]),
    "top_k(x, 2, 0, largest = false)": lambda x: (np.sort(x, 0)[:2], np.argsort(x, 0)[:2]),
    "argmax(tied)": lambda tied: np.argmax(tied, -1),
    "argmin(tied, 0, keepdims = true)": lambda tied: np.argmin(tied, 0, keepdims=True),
    "[argmax(edges), argmin(edges)]": lambda edges: (np.argmax(edges), np.argmin(edges)),
    "histogram(at, 3, u16)": lambda at: np.uint16([[sum(r == n) for n in range(3)] for r in at]),
    "histogram(edges, 2)": lambda edges: np.int32([2, 1]),
    "compress(x, mask, fill = 9)": lambda x, mask: compressed(x, mask),
    "view(x, u8)": lambda x: x.view(np.uint8),
    "view(byte[:, :4], i32)": lambda byte: byte[:, :4].copy().view(np.int32),
    "view(i[0, 0], i16)": lambda i: i[0, :1].view(np.int16),
    "view(bits(padded(mask, [8])), u8)": lambda mask: np.packbits(mask, -1, "little"),
    "view(byte, u1) == 1": lambda byte: np.unpackbits(byte.view("u1"), -1, bitorder="little") > 0,
    "from_records(records(half, picks[0, 0] + zeros(half.shape, u8)), f16)": lambda half, picks: (
        half,
        np.full((5, 7), 3, np.uint32),
    ),
    "cycled(row, 17)": lambda row: np.resize(row, 17),
    "cycled(x, 12, axis = 0)": lambda x: np.resize(x, (12, 7)),
    "cycled(x, 3)": lambda x: x[:, :3],
    "offsets([4], [-2], start = 9)": lambda: np.int64([9, 7, 5, 3]),
    "flatten(x)[offsets([3, 2, x.shape[0]], [x.shape[1], 0, 2], 1)]": lambda x: as_strided(
        x.ravel()[1:], (3, 2, 5), (28, 0, 8)
    ),
    "offsets([2] * 6, [32, 16, 8, 4, 2, 1])": lambda: np.int64(range(64)).reshape([2] * 6),
    "moveaxis(cube, 0, -1)": lambda cube: np.moveaxis(cube, 0, -1),
    "stack([x, y], -1)": lambda x, y: np.stack([x, y], -1),
    "flatten(cube)": lambda cube: cube.ravel(),
    "merge_axes(cube, -2)": lambda cube: cube.reshape(3, 28),
    "repeat(cube, 3, 1)": lambda cube: np.repeat(cube, 3, 1),
    "tile(x, 2)": lambda x: np.tile(x, 2),
    "interleave([x, y])": lambda x, y: np.dstack([x, y]).reshape(5, 14),
    "deinterleave(x, 0)": lambda x: (x[::2], x[1::2]),
    "flip(cube, 1)": lambda cube: np.flip(cube, 1),
    "roll(x, 9)": lambda x: np.roll(x, 9, -1),
    "windows(x, 1, 2, 2, dilation = 2)": lambda x: sliding_window_view(x, 3, 1)[:, ::2, ::2],
    "tril(x, 1)": lambda x: np.tril(x, 1),
    "triu(mask, -1, false)": lambda mask: np.triu(mask, -1),
    "[sign(i), sign(word)]": lambda i, word: (np.sign(i), np.sign(word)),
    "sign(edges)": lambda edges: np.float32([0, -0.0, 1, -1, 1, -1, np.nan]),
    "round_away(cast([0.5, -2.5, 0.49999997, -0.25], f32))": lambda: np.float32([1, -3, 0, -0.0]),
    "divide_trunc(i, j)": lambda i, j: np.trunc(i / j).astype(np.int32),
    "popcount(word)": lambda word: np.int32([[int(n).bit_count() for n in r] for r in word]),
    "mean(tied, 1, acc = f32)": lambda tied: tied.astype(np.float32).sum(1) / np.float32(7),
    "[any(i < -40, 0), all(tied, 0)]": lambda i, tied: ((i < -40).any(0), tied.all(0)),
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(agrees, expression):
    agrees(expression, EXPRESSIONS[expression], **GIVEN)


def test_rsqrt(agrees):
    agrees("rsqrt(positive)", lambda positive: positive**-0.5, ulps=2)


@pytest.mark.parametrize(("dtype", "layout"), [(np.float32, "<fI"), (np.float16, "<e2xI")])
def test_a_record_is_a_value_and_an_index_in_eight_bytes(evaluate, dtype, layout):
    found = evaluate("records(v, n)", v=dtype([-1.5, 2]), n=np.int64([70000, 1]))
    assert found.tobytes() == struct.pack(layout, -1.5, 70000) + struct.pack(layout, 2, 1)


@pytest.mark.parametrize("expression", ["x[at]", "scatter(1, x, at)"])
@pytest.mark.parametrize("index", [4, -5])
def test_an_index_out_of_range_is_a_located_error(run, expression, index):
    spec = f"input x: f32[4]\ninput at: i8[4] = {index}\noutput y: f32[4] = {expression}"
    with pytest.raises(OpdslError, match=f"t.op:4:20: error: the index {index} is outside an axis"):
        run(spec)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x[x]", "an index is an integer, not f32"),
        ("x[x > 0]", "an index is an integer, not bool"),
        ("x[at, at]", "one tensor or list at most"),
        ("take_along(x, at[0], 0)", "the same number of axes"),
        ("take_along(x, at[:2], 1)", "cannot pair"),
        ("scatter(x, x[:1], at, 1)", "cannot put"),
        ("scatter(at, x, at)", "expected f32"),
        ("view(at, i32)", "no whole number of i32"),
        ("view(x, bool)", "not every byte is a bool"),
        ("top_k(x, 9)[0]", "cannot take the top 9 of 3"),
        ("windows(x, 0, 3, dilation = 2)", "spans 5 does not fit in 4"),
    ],
)
def test_mistake(run, expression, message):
    with pytest.raises(OpdslError, match=message):
        run(f"input x: f32[4, 3]\ninput at: i8[4, 3] = 0\noutput y: f32[4, 3] = {expression}")


def test_every_indexing_function_takes_a_list(evaluate):
    x = np.array([10, 20, 30], np.int32)
    assert evaluate("take_along(x, [2, -3], 0)", x=x).tolist() == [30, 10]
    assert evaluate("scatter([1, 2], x, [2, 0])", x=x).tolist() == [2, 20, 1]


def test_compress_keeps_what_is_not_zero(evaluate):
    x, keep = np.array([[10, 20, 30], [1, 0, 5]], np.int32)
    kept, count = evaluate("compress(x, keep)", x=x, keep=keep)
    assert (kept.tolist(), count) == ([10, 30, 0], 2)


@pytest.mark.parametrize(("combine", "signs"), [("max", [1, 1, -1, 1]), ("min", [-1, -1, -1, 1])])
def test_a_scatter_counts_plus_zero_as_above_minus_zero(agrees, combine, signs):
    agrees(
        f"bitcast(scatter(new, old, arange(4), 0, {combine}), i32) >> 31 | 1",
        lambda new, old: np.int32(signs),
        new=np.float32([0.0, -0.0, -0.0, 0.0]),
        old=np.float32([-0.0, 0.0, -0.0, 0.0]),
    )
