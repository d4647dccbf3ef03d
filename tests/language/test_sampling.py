"""Resizing and sampling, against SciPy's interpolation."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

CHANCE = np.random.default_rng(0)
IMAGES = CHANCE.normal(size=(2, 3, 6, 7))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sizes", [[11], [4, 16], [5, 13, 2]])
def test_resizing(evaluate, sizes, aligned):
    zoom = np.divide([*IMAGES.shape[: -len(sizes)], *sizes], IMAGES.shape)
    wanted = ndimage.zoom(IMAGES, zoom, order=1, mode="nearest", grid_mode=not aligned)
    found = evaluate(f"resized(x, {sizes}, linear, {str(aligned).lower()})", x=IMAGES)
    assert_allclose(found, wanted, atol=1e-13)


def test_resizing_by_factors_and_to_the_nearest(evaluate):
    x = np.float32([0, 10, 20, 30, 40])
    assert evaluate("scaled_sizes([3, 10, 5], [1 / 3, 0.3, 0.5])") == [1, 3, 2]
    assert evaluate("resized(x, [2], factors = [0.5])", x=x).tolist() == [5, 25]
    assert evaluate("resized(x, [2], nearest, factors = [0.5])", x=x).tolist() == [0, 20]
    assert evaluate("resized(arange(3), [7], nearest)").tolist() == [0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize(
    ("padding", "aligned", "theirs"),
    [
        ("zeros", False, "grid-constant"),
        ("border", True, "nearest"),
        ("reflection", False, "reflect"),
        ("reflection", True, "mirror"),
    ],
)
def test_a_grid(evaluate, mode, padding, aligned, theirs):
    grid = np.random.default_rng(1).uniform(-1, 1, (2, 40, 2)) ** 3 * 4
    shares, sizes = (grid[..., ::-1] + 1) / 2, np.array(IMAGES.shape[2:])
    places = shares * (sizes - 1) if aligned else shares * sizes - 0.5
    wanted = [
        [ndimage.map_coordinates(one, at.T, order=mode == "linear", mode=theirs) for one in image]
        for image, at in zip(IMAGES, places, strict=True)
    ]
    call = f"grid_sample(x, grid, {mode}, {padding}, {str(aligned).lower()})"
    assert_allclose(evaluate(call, x=IMAGES, grid=grid), wanted, atol=1e-13)


def test_what_lies_outside_is_zero_even_beside_an_infinity(evaluate):
    x, at = np.float32([[[np.inf, 2, 4]]]), np.float32([-3, np.inf, 1.5, 2.5])
    assert evaluate("sample_at(x, 0, [at])", x=x, at=at).ravel().tolist() == [0, 0, 3, 2]


@pytest.mark.parametrize(("samples", "aligned"), [(2, False), (None, False), (None, True)])
def test_boxes(evaluate, samples, aligned):
    batch = np.int32([1, 0, 1])
    boxes = np.array([[0.3, 1.1, 6.2, 4.9], [2, 2, 2.4, 2.2], [-4.1, 1.2, 12.3, 9.5]])
    wanted = np.zeros((3, 3, 2, 3))
    for box, channel, *place in np.ndindex(wanted.shape):
        first, last = boxes[box].reshape(2, 2)[:, ::-1] - aligned / 2
        spans = np.maximum(last - first, not aligned) / [2, 3]
        counts = [samples or math.ceil(span) for span in spans]
        for step in itertools.product(*map(range, counts)):
            at = first + (place + (np.array(step) + 0.5) / counts) * spans
            if (at >= -1).all() and (at <= IMAGES.shape[2:]).all():
                image = IMAGES[batch[box], channel]
                (value,) = ndimage.map_coordinates(image, at[:, None], order=1, mode="nearest")
                wanted[(box, channel, *place)] += value / math.prod(counts)
    call = f"roi_align(x, batch, boxes, [2, 3], {samples}, {aligned})".lower()
    assert_allclose(evaluate(call, x=IMAGES, batch=batch, boxes=boxes), wanted, atol=1e-13)
