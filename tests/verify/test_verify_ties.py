"""Index outputs, where equal keys leave a choice."""

import numpy as np
import pytest

KEYS = "input x: f32[5] = [3, 7, 5, 7, 5]\n"


@pytest.mark.parametrize(
    ("index", "passes"),
    [
        ([1, 3, 2], True),
        ([3, 1, 4], True),
        ([1, 3, 0], False),
        ([1, 1, 2], False),
        ([2, 3, 1], False),
        ([1, 3, 9], False),
        ([1, 3, -1], False),
    ],
)
def test_top_k(made, index, passes):
    case = made(KEYS + "output index: i32[3] = cast(top_k(x, 3)[1], i32)")
    assert case.judge(np.int32(index)).passed == passes


@pytest.mark.parametrize(
    ("index", "passes"), [([0, 1], True), ([2, 2], True), ([1, 1], False), ([0, 0], False)]
)
def test_argmax_down_columns(made, index, passes):
    case = made("input x: i8[3, 2] = [[5, 0], [1, 4], [5, 4]]\noutput at: i64[2] = argmax(x, 0)")
    assert case.judge(np.int64(index)).passed == passes


@pytest.mark.parametrize(("index", "passes"), [(0, True), (1, True), (2, False)])
def test_computed_keys_tie_within_their_bounds(made, index, passes):
    case = made("input x: f32[3] = [1, 1.0000001, 0.9999]\noutput at: i64[] = argmax(exp(x))")
    assert case.judge(np.int64(index)).passed == passes


@pytest.mark.parametrize(
    ("labels", "passes"), [([13, 11, 14], True), ([11, 11, 12], False), ([11, 13, 10], False)]
)
def test_indices_carried_in_sort_records(made, labels, passes):
    case = made(
        KEYS + "input label: u32[5] = [10, 11, 12, 13, 14]\nvalues, at = top_k(x, 3)\n"
        "output y: u32[3, 2] = records(values, take_along(label, at, 0))"
    )
    values = np.float32([7, 7, 5]).view(np.uint32)
    assert case.judge(np.stack([values, np.uint32(labels)], -1)).passed == passes


def test_compress_keeps_its_order(made):
    case = made("input x: i32[3] = [4, 0, 6]\noutput y: i32[3] = compress(x, x > 0)[0]")
    assert case.judge(np.int32([4, 6, 0])).passed
    assert not case.judge(np.int32([6, 4, 0])).passed
