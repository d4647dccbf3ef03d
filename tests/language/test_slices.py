"""Slices along any axis, and `unique`, against NumPy."""

import itertools

import numpy as np
import pytest

from opdsl import OpdslError

BOUNDS = [None, -9, -2, 0, 3, 9]


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_a_slice_is_as_in_python(run, step):
    pairs = list(itertools.product(BOUNDS, repeat=2))
    listed = str(list(map(list, pairs))).lower()
    found = run(f"""
        dim K = 5
        input x: i32[2, K]
        output y: i32[...] = concat([x, sliced(x, 1, a, b, {step})], 1) for a, b in {listed}
    """)
    for at, (start, stop) in enumerate(pairs):
        np.testing.assert_array_equal(found[f"y_{at}"][:, 5:], found["x"][:, start:stop:step])


@pytest.mark.parametrize("n", [1, 3, 5, 20])
def test_a_bound_may_be_a_size_of_either_sign(agrees, n):
    agrees("sliced(x, -1, n - 4)", lambda x, n: x[:, n - 4 :], n=n)


def test_parts_and_new_axes(agrees):
    cube = np.arange(48, dtype=np.int32).reshape(2, 6, 4)
    agrees("split(cube, 3, 1)", lambda cube: tuple(np.split(cube, 3, 1)), cube=cube)
    agrees("cropped(cube, [n, 3])", lambda cube, n: cube[:, :n, :3], cube=cube, n=5)
    agrees("expand_dims(x, -3)", lambda x: x[None])
    agrees("expand_dims(x, 2)", lambda x: x[..., None])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("split(x, 2)", "5 elements do not make 2 equal parts"),
        ("cropped(x, [6])", "cannot crop an axis of 5 elements to 6"),
        ("expand_dims(x, 2)", "cannot gain the axis 2"),
        ("sliced(x, 0, step = 0)", "a step other than 0"),
    ],
)
def test_what_does_not_fit(load, call, message):
    with pytest.raises(OpdslError, match=message):
        load(f"input x: f32[5]; z = {call}; output y: f32[5] = x").check()


def test_unique(agrees):
    def wanted(v):
        values, places = np.unique(v, return_inverse=True)
        padded = np.pad(values, (0, v.size - len(values)))
        return padded, np.int64(len(values)), places.reshape(v.shape)

    agrees("unique(v)", wanted, v=np.float32([[3, np.inf, -1], [3, -np.inf, np.inf]]))
    agrees("unique(v)", wanted, v=np.int8([7, 7, 7]))


def test_unique_merges_zeros_but_not_nans(evaluate):
    values, count, places = evaluate("unique(v)", v=np.float32([np.nan, 0, -0.0, np.nan]))
    assert (count, places.tolist(), np.signbit(values[0])) == (3, [1, 0, 0, 2], False)
