"""Windows over one to three axes and their transposes, against loops over their definitions."""

import numpy as np
import pytest

CHANCE = np.random.default_rng(4)
# The shape, and a window's size, stride, pads and dilation.
GEOMETRIES = [
    ([8], [3], [2], [2, 1], [2]),
    ([5, 6], [2, 3], [1, 3], [0, 1, 2, 0], [2, 1]),
    ([3, 4, 3], [2, 2, 1], [1, 2, 2], [1, 0, 0, 1, 0, 0], [1, 1, 1]),
]


def whole_numbers(*shape):
    return CHANCE.integers(1, 10, shape).astype(np.float32)


def incidence(shape, size, stride, pads, dilation):
    """[windows, taps, places]: 1 where a window's tap lies on a place. Also the windows' shape."""
    before, reach = np.array(pads[::2]), np.multiply(dilation, np.subtract(size, 1)) + 1
    counts = (shape + before + pads[1::2] - reach) // stride + 1
    windows, taps, places = (np.array(list(np.ndindex(*each))) for each in (counts, size, shape))
    at = windows[:, None] * stride + taps * dilation - before
    return (at[:, :, None] == places).all(-1).astype(np.float32), counts.tolist()


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=["1d", "2d", "3d"])
def test_a_convolution_and_its_gradients(agrees, geometry):
    shape, size, stride, pads, dilation = geometry
    lies, counts = incidence(*geometry)
    x, w, g = whole_numbers(2, 4, *shape), whole_numbers(6, 2, *size), whole_numbers(2, 6, *counts)
    data, weights, grad = x.reshape(2, 2, 2, -1), w.reshape(2, 3, 2, -1), g.reshape(2, 2, 3, -1)
    how = f"{stride}, {pads}, {dilation}, 2"
    y = np.einsum("ngcp,goct,wtp->ngow", data, weights, lies).reshape(g.shape)
    agrees(f"conv(x, w, {how})", lambda x, w: y, x=x, w=w)
    dw = np.einsum("ngcp,ngow,wtp->goct", data, grad, lies).reshape(w.shape)
    agrees(f"conv_filter_gradient(x, g, {size}, {how})", lambda x, g: dw, x=x, g=g)
    dx = np.einsum("ngow,goct,wtp->ngcp", grad, weights, lies).reshape(x.shape)
    reach = np.multiply(dilation, np.subtract(size, 1)) + 1
    left_over = ((np.add(shape, pads[::2]) + pads[1::2] - reach) % stride).tolist()
    agrees(f"conv_transpose(g, w, {how}, {left_over})", lambda g, w: dx, g=g, w=w)


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=["1d", "2d", "3d"])
def test_pools(agrees, geometry):
    shape, size, stride, pads, _ = geometry
    lies, counts = incidence(shape, size, stride, pads, [1] * len(size))
    x, how = whole_numbers(2, *shape), f"{size}, {stride}, {pads}"
    cut = np.einsum("np,wtp->nwt", x.reshape(2, -1), lies)
    agrees(f"max_pool(x, {how})", lambda x: cut.max(-1).reshape(2, *counts), x=x)
    means = (cut.sum(-1) / lies.sum((1, 2))).reshape(2, *counts)
    agrees(f"avg_pool(x, {how}, false)", lambda x: means, x=x)


@pytest.mark.parametrize("shape", [[3], [2, 7], [1, 9, 4]], ids=str)
@pytest.mark.parametrize(("name", "pool"), [("max", np.max), ("avg", np.mean)])
def test_adaptive_pools(agrees, shape, name, pool):
    x, lead = whole_numbers(4, 5, 7) * np.float32(3e37), 3 - len(shape)
    wanted = np.empty((*x.shape[:lead], *shape), np.float32)
    for at in np.ndindex(*wanted.shape):
        axes = zip(at, x.shape, wanted.shape, strict=True)
        wanted[at] = pool(
            x[tuple(slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in axes)].astype(float)
        )
    agrees(f"adaptive_{name}_pool(x, {shape})", lambda x: wanted, ulps=3, x=x)


def test_pads_by_rule(evaluate):
    assert evaluate("same_pads([H, 8], [3, 4], [2, 1], [1, 2])", H=6) == [0, 1, 3, 3]
    assert evaluate("ceil_pads([H, 5], [3, 2], [2, 2], [0, 0, 1, 1])", H=6) == [0, 1, 1, 1]
