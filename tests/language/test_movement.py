"""Primitives that move or make elements, against NumPy."""

import itertools

import numpy as np
import pytest

from opdsl import OpdslError


def inserted(tile, surround, row, column):
    result = surround.copy()
    for (r, c), value in np.ndenumerate(tile):
        result[row + r, column + c] = value
    return result


EXPRESSIONS = {
    "reshape(x, [7, 5])": lambda x: x.reshape(7, 5),
    "reshape(x, [-1])": lambda x: x.ravel(),
    "reshape(cube, [cube.shape[0], -1, 2])": lambda cube: cube.reshape(3, 14, 2),
    "reshape(cube, [-1, cube.shape[2]])": lambda cube: cube.reshape(21, 4),
    "reshape(column, [1, -1])": lambda column: column.T,
    "reshape(transposed(x), x.shape)": lambda x: x.T.reshape(5, 7),
    "transpose(cube, [1, -1, 0])": lambda cube: cube.transpose(1, 2, 0),
    "swapaxes(cube, 0, -1)": lambda cube: cube.swapaxes(0, 2),
    "broadcast(column, [2, 5, 3])": lambda column: np.tile(column, (2, 1, 3)),
    "padded(x, [6, 9])": lambda x: np.pad(x, [(0, 1), (0, 2)]),
    "padded(i, [8])": lambda i: np.pad(i, [(0, 0), (0, 1)]),
    "insert(x[:2, :3], y, at = [1, 4])": lambda x, y: inserted(x[:2, :3], y, 1, 4),
    "insert(column, x, at = [2])": lambda column, x: inserted(column, x, 0, 2),
    "insert(column, x)": lambda column, x: inserted(column, x, 0, 0),
    "concat([x, y])": lambda x, y: np.vstack([x, y]),
    "concat([x, column, y], axis = -1)": lambda x, column, y: np.hstack([x, column, y]),
    "concat([[0], row])": lambda row: np.insert(row, 0, 0),
    "x[2]": lambda x: x[2],
    "x[-1, -2]": lambda x: x[-1, -2],
    "x[1:, :-2]": lambda x: x[1:, :-2],
    "x[::-1, 1::2]": lambda x: x[::-1, 1::2],
    "x[:, x.shape[1] // 2:]": lambda x: x[:, 3:],
    "x[:, -x.shape[0]:]": lambda x: x[:, -5:],
    "cube[..., 1]": lambda cube: cube[..., 1],
    "cube[1, ..., none, 2:]": lambda cube: cube[1, ..., None, 2:],
    "row[:, none]": lambda row: row[:, None],
    "full([2, 3], 7, i16)": lambda: np.full((2, 3), 7, np.int16),
    "full(x.shape, -inf, f16)": lambda x: np.full((5, 7), -np.inf, np.float16),
    "full(3, true, bool)": lambda: np.ones(3, bool),
    "arange(4)": lambda: np.int64([0, 1, 2, 3]),
    "arange(x.size, f32)": lambda x: np.arange(35, dtype=np.float32),
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(agrees, expression):
    agrees(expression, EXPRESSIONS[expression])


@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_slices_inside_an_axis_are_pythons(evaluate, step):
    items = list(range(4))
    for start, stop in itertools.product([None, 0, 1, 3, -1, -4], repeat=2):
        written = f"arange(4)[{start}:{stop}:{step}]".replace("None", "")
        first, end, _ = slice(start, stop, step).indices(4)
        if (end - first) * step >= 0:
            assert evaluate(written).tolist() == items[start:stop:step], written
        elif abs(end - first) >= abs(step):
            with pytest.raises(OpdslError, match=r"ends before it starts|leaves axis"):
                evaluate(written)


def test_moving_keeps_the_bits_of_a_nan(evaluate):
    codes = np.uint32([[0xFFC00001, 0x7F800123]])
    moved = "concat([transposed(x), padded(x, [2, 2])[:, ::-1][:1, :1]])"
    assert evaluate(moved, x=codes.view(np.float32)).view(np.uint32).tolist() == [
        [0xFFC00001],
        [0x7F800123],
        [0x7F800123],
    ]
