"""A golden and a result, read a window at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from opdsl.numerics.dtypes import Array, DType
from opdsl.verify.files.layouts import PADDING, Layout

# Gives a file's bytes. Each call maps it anew, so that pages that have been read are let go.
Source: TypeAlias = Callable[[], Array]

WINDOW_BYTES = 1 << 20
_MAPPED_BYTES = 8 * WINDOW_BYTES


def bits_of(held: Array) -> Array:
    return held.view(f"<u{held.itemsize}")


@dataclass(frozen=True)
class Files:
    """A golden and a result of the same size."""

    layout: Layout  # as elements
    golden: Source
    actual: Source

    @property
    def dtype(self) -> DType:
        """Of the stored elements, which may be wider than the tensor's."""
        return self.layout.stored[0]

    def elements(self, data: Array) -> Array:
        return self.dtype.from_bytes(np.asarray(data), [data.size * 8 // self.dtype.bits])

    def windows(self) -> Iterator[tuple[int, Array, Array]]:
        """The position of each window's first element, and its elements in both files."""
        for start in range(0, self.layout.byte_count, WINDOW_BYTES):
            if start % _MAPPED_BYTES == 0:
                mapped = np.asarray(self.golden()), np.asarray(self.actual())
            golden, actual = (data[start : start + WINDOW_BYTES] for data in mapped)
            yield start * 8 // self.dtype.bits, self.elements(golden), self.elements(actual)

    def meaningful(self, padding: bool) -> Iterator[tuple[Array, Array]]:
        for start, golden, actual in self.windows():
            if self.layout.has("pad") and not padding:
                counts = self.layout.locate(np.arange(start, start + golden.size)) != PADDING
                golden, actual = golden[counts], actual[counts]
            yield golden, actual

    @functools.cached_property
    def sample(self) -> Array:
        """Some of the golden's elements, from all over it."""
        return np.concatenate(
            [each[:: each.size // 256 | 1].copy() for _, each, _ in self.windows()]
        )

    @functools.cached_property
    def logical_golden(self) -> Array:
        return self.layout.recover(self.golden())

    @functools.cached_property
    def logical_actual(self) -> Array:
        return self.layout.recover(self.actual())
