"""Layouts and file reading for the stock specs' tests. Nothing here uses opdsl."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

NUMPY = {"f32": "<f4", "f16": "<f2", "i32": "<i4", "u32": "<u4", "u64": "<u8"}
NUMPY |= {"i8": "i1", "u8": "u1", "bf16": "<u2"}


@dataclass(frozen=True)
class CaseFiles:
    folder: Path

    @property
    def names(self):
        return {path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*.bin")}

    def read(self, name, dtype, shape=-1):
        return np.fromfile(self.folder / name, NUMPY[dtype]).reshape(shape)


def uniform(low, high, shape, dtype, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(NUMPY[dtype])


def rounded(values, dtype):
    return np.asarray(values).astype(NUMPY[dtype])


def surrounded(matrix, rows, cols):
    """`matrix` in the top left corner of zeros."""
    return np.pad(matrix, [(0, rows - matrix.shape[0]), (0, cols - matrix.shape[1])])


def in_lanes(column):
    return np.repeat(column, 32 // column.itemsize, axis=1)


def laid_out(matrices, layout, width=16):
    """The elements of a file, each put at the offset that the layout's formula gives it."""
    if layout == "ND":
        return matrices.reshape(-1)
    rows, cols = matrices.shape[-2:]
    batch = matrices.reshape(-1, rows, cols)
    height = (rows + 15) // 16 * 16
    stored = np.zeros((len(batch), (cols + width - 1) // width * width * height), matrices.dtype)
    m, n = np.indices((rows, cols))
    stored[:, (n // width * height + m) * width + n % width] = batch
    return stored.reshape(-1)


def assert_same_bits(actual, expected):
    """A NaN's sign and payload are free."""
    expected = np.ascontiguousarray(expected).reshape(actual.shape)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual, expected)
    is_number = actual == actual
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


def assert_close(actual, exact, atol=0.0):
    """Within the error of an f32 chain, and of one rounding to the dtype of `actual`.

    Most of the first comes from x - max: its rounding, up to 2^-20, is exp's relative error.
    """
    limits = np.finfo(actual.dtype)
    rtol = 2**-19 + float(limits.eps) / 2
    atol += float(limits.smallest_subnormal) / 2
    np.testing.assert_allclose(actual.astype(float), np.reshape(exact, actual.shape), rtol, atol)
