"""A formula as a step of a plan: a nest of loops, fitted to the strides of its arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from opdsl.golden.native import machine
from opdsl.golden.native.nests import Access, Formula, Nest
from opdsl.ir.blocks import Sizes
from opdsl.numerics.copies import copied, is_transposed
from opdsl.numerics.dtypes import Array

_LANES = 16
_FEW_TERMS = 4
_MOST_KEPT = 128  # functions, of nearly a megabyte each


class _Axis(NamedTuple):
    is_folded: bool
    extent: int
    strides: tuple[int, ...]


class _Fit(NamedTuple):
    function: Callable[..., None]
    geometry: bytes


class Loop:
    """Threads may share it."""

    def __init__(self, formula: Formula, shape: Sizes, tables: int) -> None:
        """The formula has a value for each place in `shape`. Its last arrays are tables."""
        self._formula, self._shape, self._tables = formula, shape, tables
        fold = formula.fold
        self._folded = fold.axes if fold else ()
        reduced = self._folded if fold and not fold.is_running else ()
        self._result = tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
        self._line = tuple(size if axis in reduced else 1 for axis, size in enumerate(shape))
        self._keeps_terms = bool(fold and fold.operation == "+")
        self._fits: dict[Hashable, _Fit] = {}

    def __call__(self, *operands: Array) -> Array:
        arrays = [copied(x) if is_transposed(x) else x for x in operands]
        result = np.empty(self._result, self._formula.result.carrier)
        line = np.empty(self._line, self._formula.dtype.carrier) if self._keeps_terms else result
        key = tuple([(x.shape, x.strides, x.itemsize) for x in arrays])
        arrays += result, line
        if not (fit := self._fits.get(key)):
            fit = self._fits[key] = self._fit(arrays)
        fit.function(fit.geometry, *[x.ctypes.data for x in arrays])
        return result

    def _fit(self, arrays: Sequence[Array]) -> _Fit:
        dtypes = self._formula.arrays
        tables = range(len(dtypes) - self._tables, len(dtypes))
        # Machine code checks no address, so nothing is taken on trust here.
        assert [x.itemsize for x in arrays[:-2]] == [np.dtype(x.carrier).itemsize for x in dtypes]
        assert all(arrays[at].flags.c_contiguous for at in tables)
        strides = [
            np.broadcast_to(x[0, ...] if at in tables else x, self._shape).strides
            for at, x in enumerate(arrays)
        ]
        axes = self._merged(list(zip(*strides, strict=True)))
        accesses = tuple(
            "table" if at in tables else _access(axes[-1].strides[at], arrays[at].itemsize)
            for at in range(len(dtypes))
        )
        lanes = self._lanes(axes[-1])
        nest = Nest(self._formula, tuple(axis.is_folded for axis in axes), accesses, lanes)
        geometry = np.array([(axis.extent, *axis.strides) for axis in axes], np.int64)
        return _Fit(_function(nest), geometry.tobytes())

    def _lanes(self, inner: _Axis) -> int:
        """A fold waits for its last result, and so takes several vectors at once if it can."""
        if inner.extent < _LANES and not inner.is_folded:
            return inner.extent
        is_waiting = self._formula.fold and len(self._formula.terms) <= _FEW_TERMS
        most = 4 * _LANES if is_waiting and inner.extent >= 16 * _LANES else _LANES
        return min(most, 1 << int(math.log2(inner.extent)))

    def _merged(self, strides: Sequence[tuple[int, ...]]) -> list[_Axis]:
        """Neighbours become one axis wherever every array allows it."""
        axes: list[_Axis] = []
        for at, extent in enumerate(self._shape):
            axis = _Axis(at in self._folded, extent, strides[at])
            span = tuple(stride * extent for stride in axis.strides)
            if axes and (axes[-1].is_folded, axes[-1].strides) == (axis.is_folded, span):
                axes[-1] = axis._replace(extent=extent * axes[-1].extent)
            elif extent > 1:
                axes.append(axis)
        return axes


@functools.lru_cache(_MOST_KEPT)
def _function(nest: Nest) -> Callable[..., None]:
    return machine.compiled(nest.text(), len(nest.accesses) + 3)


def _access(stride: int, width: int) -> Access:
    return "dense" if stride == width else "strided" if stride else "repeated"
