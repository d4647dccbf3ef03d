"""Broadcasting at run time, skipped indices, ragged groups and long products, against NumPy."""

import bisect
import math
from fractions import Fraction

import numpy as np
import pytest

import opdsl
from opdsl import OpdslError

CHANCE = np.random.default_rng(3)
SLOTS = np.int32([2, -1, 5, 0, -7])
ENDS = np.int32([0, 2, 2, 4])


def operator(body):
    return opdsl.load(opdsl.SpecText(f"op t {{\n{body}\n}}"))


def whole_numbers(*shape, dtype=np.float32):
    return CHANCE.integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize(("A", "B", "C"), [(1, 5, 5), (5, 1, 1), (1, 1, 5), (1, 1, 1), (1, 0, 1)])
def test_a_dim_that_is_1_stretches(agrees, A, B, C):
    agrees(
        "broadcast_together(x[:A], i[:B, :1], mask[:C, 0:1], row)",
        lambda x, i, mask, row, A, B, C: tuple(
            np.broadcast_arrays(x[:A], i[:B, :1], mask[:C, :1], row)
        ),
        A=A,
        B=B,
        C=C,
    )


def test_expand(agrees):
    agrees("expand(x[:A], [2, 5, 7])", lambda x, A: np.broadcast_to(x[:A], (2, 5, 7)), A=1)


def test_shapes_that_do_not_broadcast_are_named(case):
    with pytest.raises(OpdslError, match=r"shapes \[2, 4\] and \[3\] do not broadcast"):
        case(
            "dim A = 4, B = 3; input a: f32[2, A]; input b: f32[B]\n"
            "p, q = broadcast_together(a, b); output y: f32[] = sum(p + q)"
        )


def test_a_gather_skips(agrees):
    def rows(x, fill):
        return np.float32([x[at] if 0 <= at < 5 else [fill] * 7 for at in SLOTS])

    agrees("take(x, at, outside = skip)", lambda x, at: rows(x, 0), at=SLOTS)
    agrees("take(x, at, 0, skip, -inf)", lambda x, at: rows(x, -np.inf), at=SLOTS)
    agrees("take(x[:0], at, 0, skip, 3)", lambda x, at: np.full((5, 7), 3, "f4"), at=SLOTS)
    agrees(
        "take_along(x, at[:, none], 1, skip)[:, 0]",
        lambda x, at: np.float32([x[0, 2], 0, x[2, 5], x[3, 0], 0]),
        at=SLOTS,
    )
    agrees("take(row, word, 0, skip, 1)", lambda row, word: np.ones((5, 7), "f4"))


@pytest.mark.parametrize("combine", ["last", "sum", "prod"])
def test_a_scatter_skips(agrees, combine):
    def cache(x, y, at):
        y = y.copy()
        y[[2, 0]] = {"last": lambda a, _: a, "sum": np.add, "prod": np.multiply}[combine](
            x[[0, 3]], y[[2, 0]]
        )
        return y

    agrees(f"scatter(x, y, at[:, none], 0, {combine}, skip)", cache, at=SLOTS)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(agrees, side):
    find = getattr(bisect, f"bisect_{side}")
    agrees(
        f"searchsorted(sort(i), j, {side})",
        lambda i, j: np.int64([[find(sorted(a), v) for v in b] for a, b in zip(i, j, strict=True)]),
        j=whole_numbers(5, 4, dtype=np.int32),
        i=whole_numbers(5, 7, dtype=np.int32),
    )


GROUPS = {
    "group_counts(ends)": [0, 2, 0, 2],
    "group_ends([0, 2, 0, 2])": ENDS,
    "group_of_rows(ends, 5)": [1, 1, 3, 3, 4],
    "place_in_group(ends, 4)": [0, 1, 0, 1],
    "repeat_by(arange(4) + 5, group_counts(ends), 5, fill = -1)": [6, 6, 8, 8, -1],
    "sort_into_groups(at, 3)[0]": [3, 0, 1, 2, 4],
    "sort_into_groups(at, 3)[1]": [1, 1, 2],
    "segment_sum(arange(5) + 1, at % 4 - 1, 2)": [3 + 5, 1],
    "segment_max(arange(5), at % 4 - 1, 4, -1)": [4, 0, 1, -1],
    "segment_min(arange(5), at % 4 - 1, 2)": [2, 0],
}


@pytest.mark.parametrize("expression", GROUPS)
def test_groups(agrees, expression):
    agrees(expression, lambda ends, at: np.int64(GROUPS[expression]), ends=ENDS, at=SLOTS)


@pytest.mark.parametrize(
    "expression",
    ["group_of_rows([2, 1], 3)", "place_in_group([-1, 2], 3)", "repeat_by(arange(2), [2, -1], 3)"],
)
def test_a_negative_count_is_an_error(evaluate, expression):
    with pytest.raises(OpdslError, match=r"group \d runs from row (2 to row 1|0 to row -1)"):
        evaluate(expression)


def by_groups(a, b, ends):
    result = np.zeros((len(a), b.shape[-1]))
    for matrix, start, end in zip(b, [0, *ends], ends, strict=False):
        result[start:end] = a[start:end].astype(float) @ matrix.astype(float)
    return result


@pytest.mark.parametrize(("dtype", "acc"), [("f2", "f32"), ("i1", "i32")])
@pytest.mark.parametrize("given", ["ends", "[0, 2, 2, 4]"])
def test_grouped_matmul(agrees, dtype, acc, given):
    agrees(
        f"grouped_matmul(a, b, {given}, {acc})",
        lambda a, b, ends: by_groups(a, b, ends).astype(acc[0] + "4"),
        a=whole_numbers(5, 7, dtype=dtype),
        b=whole_numbers(4, 7, 3, dtype=dtype),
        ends=ENDS,
    )


GROUPED = """dim M, K, N, E
input a: f32[M, K]; input b: f32[E, K, N]; input ends: i32[E]
output y: f32[M, N] = grouped_matmul(a, b, ends)"""


@pytest.mark.parametrize("ends", [[3, 2], [2, 6], [-1, 5]])
def test_ends_that_fall_or_pass_the_rows_are_an_error(ends):
    with pytest.raises(OpdslError, match=r"group \d runs from row"):
        operator(GROUPED)(whole_numbers(5, 2), whole_numbers(2, 2, 2), np.int32(ends))


def test_groups_across_blocks_are_computed_and_judged():
    op, ends = operator(GROUPED), np.int32([0, 700, 701, 701, 2100])
    a, b = (
        CHANCE.normal(size=(2200, 16)).astype("f4"),
        CHANCE.normal(size=(5, 16, 130)).astype("f4"),
    )
    np.testing.assert_allclose(op(a, b, ends), by_groups(a, b, ends), 1e-7)
    honest = np.concatenate(
        [a[:700] @ b[1], a[700:701] @ b[2], a[701:2100] @ b[4], 0 * a[2100:] @ b[0]]
    )
    assert op.verify(honest, a, b, ends).passed
    honest[700] = a[700] @ b[1]
    assert not op.verify(honest, a, b, ends).passed


@pytest.mark.parametrize(
    "factors",
    [
        [1e30] * 11 + [1e-30] * 11,
        [1e-30] * 11 + [-1e30] * 11,
        [1e30] * 11 + [0],
        [0.5] * 1500 + [2] * 1501,
    ],
)
def test_a_product_leaves_the_range_only_if_its_result_does(agrees, factors):
    x = np.float32(factors)
    exact = np.float32(float(math.prod(map(Fraction, x.tolist()))))
    agrees("prod(x)", lambda x: exact, x=x)
    agrees("scatter(x, full([1], 1, f32), [0], 0, prod)[0]", lambda x: exact, x=x)


MOVES = """dim A, B, N
input a: f32[A, N]; input b: f32[B, N]; input slots: i32[4]
p, q = broadcast_together(exp(a), b)
peaks = sum(windows(p * q, 1, 3, 2), -1)
rows = take(peaks, slots, outside = skip)
output y: f32[...] = scatter(rows, peaks, slots[::-1, none], 0, sum, skip)
output pooled: f32[...] = adaptive_avg_pool(b, [2, 3])"""


def test_bounds_pass_through_windows_and_skipped_indices():
    op, slots = operator(MOVES), np.int32([1, -1, 2, 0])
    a, b = CHANCE.normal(size=(1, 9)).astype("f4"), CHANCE.normal(size=(4, 9)).astype("f4")
    terms = np.exp(a) * b
    peaks = terms[:, 2::2] + terms[:, 1::2] + terms[:, :-2:2]
    y, pooled = peaks.copy(), b.reshape(2, 2, 3, 3).mean((1, 3))
    y[:2] += peaks[[1, 0]]
    assert op.verify((y, pooled), a, b, slots).passed
    y[-1] += peaks[2]  # as if the slot -1 were the last
    assert not op.verify((y, pooled), a, b, slots).passed


@pytest.mark.parametrize(("dtype", "acc"), [("f2", "f32"), ("i1", "i32")])
def test_groups_of_terms(agrees, dtype, acc):
    def masked(a, b, ends):
        member = np.float32([[0] * 5, [1, 1, 0, 0, 0], [0] * 5, [0, 0, 1, 1, 0]])
        return np.einsum("gk,mk,kn->gmn", member, a, b).astype(acc[0] + "4") + 0

    a, b = whole_numbers(7, 5, dtype=dtype), whole_numbers(5, 3, dtype=dtype)
    agrees(f"grouped_matmul(a, b, ends, {acc})", masked, a=a, b=b, ends=ENDS)


def test_groups_of_terms_are_judged():
    op = operator(GROUPED.replace("[E, K, N]", "[K, N]").replace("f32[M, N]", "f32[E, M, N]"))
    a, b = CHANCE.normal(size=(6, 90)).astype("f4"), CHANCE.normal(size=(90, 5)).astype("f4")
    ends = np.int32([0, 50, 90])
    honest = np.stack([a[:, :0] @ b[:0], a[:, :50] @ b[:50], a[:, 50:] @ b[50:]])
    assert op.verify(honest, a, b, ends).passed
    honest[1] = a[:, :49] @ b[:49]
    assert not op.verify(honest, a, b, ends).passed
