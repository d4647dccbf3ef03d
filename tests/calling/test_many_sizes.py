"""Operators whose sizes would have thousands of terms if they were multiplied out."""

import itertools

import numpy as np
import pytest

import opdsl


def whole_numbers(*shape):
    return np.random.default_rng(len(shape)).integers(-4, 5, shape).astype(np.float32)


def test_a_transposed_convolution_in_three_dimensions_takes_any_geometry(op):
    deconvolve = op("""
    dim N = 1, C = 1, O = 1, space = [2, 2, 2], taps = [1, 1, 1]
    dim stride = [1, 1, 1], pads = [0, 0, 0, 0, 0, 0], dilation = [1, 1, 1], extra = [0, 0, 0]
    input x: f32[N, C, space]
    input w: f32[C, O, taps]
    output y: f32[...] = conv_transpose(x, w, stride, pads, dilation, output_padding = extra)""")
    x, w = whole_numbers(2, 2, 3, 2, 4), whole_numbers(2, 3, 2, 3, 2)
    stride, dilation = [2, 1, 3], [1, 2, 2]
    whole = np.zeros((2, 3, 7, 6, 14), np.float32)
    for place, tap in itertools.product(np.ndindex(3, 2, 4), np.ndindex(2, 3, 2)):
        at = np.multiply(place, stride) + np.multiply(tap, dilation)
        whole[(..., *at)] += x[(..., *place)] @ w[(..., *tap)]
    y = deconvolve(x, w, stride, [1, 0, 0, 1, 2, 1], dilation, [1, 0, 2])
    np.testing.assert_array_equal(y, whole[..., 1:, :-1, 2:-1])


def test_same_pads_in_three_dimensions_take_any_geometry(op):
    pool = op("""
    dim C = 1, space = [2, 2, 2], size = [1, 1, 1], stride = [1, 1, 1]
    input x: f32[C, space]
    cut = patches(x, size, stride, same_pads(space, size, stride))
    output y: f32[...] = reshape(sum(cut, [-3, -2, -1]), [C, -1])""")
    x = whole_numbers(2, 5, 4, 3)
    padded = np.pad(x, [(0, 0), (1, 1), (0, 1), (0, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2, 2), (1, 2, 3))
    expected = windows[:, ::2, :, ::2].sum((-3, -2, -1)).reshape(2, -1)
    np.testing.assert_array_equal(pool(x, [3, 2, 2], [2, 1, 2]), expected)


PAD = """
dim shape = [2], before = [0], after = [0]
input x: f32[shape]
output y: f32[...] = within(x, [a + n + b for a, n, b in zip(before, shape, after)], before)"""


@pytest.mark.parametrize("rank", [5, 8])
def test_every_axis_is_padded_by_sizes_of_its_own(op, rank):
    x, before, after = whole_numbers(*[2] * rank), [1, 0, 1, 0] * 2, [0, 1, 1, 0] * 2
    expected = np.pad(x, list(zip(before, after, strict=True))[:rank])
    np.testing.assert_array_equal(op(PAD)(x, before[:rank], after[:rank]), expected)


@pytest.mark.sweep
def test_the_kernel_pads_every_axis_too(op, compiler):
    x, before, after = whole_numbers(2, 3, 2, 3, 4), [1, 0, 1, 0, 2], [0, 1, 1, 0, 3]
    expected = np.pad(x, list(zip(before, after, strict=True)))
    np.testing.assert_array_equal(op(PAD).simulate(x, before, after), expected)


def test_every_axis_of_eight_is_sliced():
    x = whole_numbers(*[3] * 8)
    y = opdsl.load("specs/cann_bench/strided_slice.op")(x, [1] * 8, [3] * 8, [1] * 8)
    np.testing.assert_array_equal(y, x[(slice(1, 3),) * 8])
