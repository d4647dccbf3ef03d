"""Tensors that users bring, in files and arrays, as opdsl holds and stores them."""

from __future__ import annotations

import itertools
import math
import mmap
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from opdsl.golden.array_files import Unreadable, open_raw, open_saved
from opdsl.ir.sizes import spell_shape
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, Array, DType
from opdsl.support.errors import error

_CHUNK = 8 << 20


def open_stored(path: Path, dtype: DType, shape: Sequence[int], tensor: str | None = None) -> Array:
    """A file's bytes in stored form, mapped read-only unless they need converting.

    A NumPy file must hold `dtype[shape]`. A raw one says nothing of itself, and is given at any
    size. For a file that a manifest's hash vouches for, `open_raw` will do.
    """
    saved = open_saved(path, dtype, dtype.byte_count(shape), tensor)
    return open_raw(path) if saved is None else stored_bytes(saved, dtype, shape, str(path))


def chunks(data: Array) -> Iterator[tuple[int, Array]]:
    """Bytes in parts, each with its start. Of a mapped file, one part at a time is in memory."""
    mapping = mapping_of(data)
    for start in range(0, data.size, _CHUNK):
        yield start, data[start : start + _CHUNK]
        if mapping:
            mapping.madvise(mmap.MADV_DONTNEED)


def mapping_of(array: Array) -> mmap.mmap | None:
    """None unless the array is a view of a mapped file."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None


def dtype_of(array: Array) -> DType | None:
    """None for a type that opdsl lacks, and for one that has no name."""
    metadata, name = array.dtype.metadata, array.dtype.name
    return BY_SPELLING.get(metadata.get("name", name) if metadata else name)


def is_nameless(array: Array) -> bool:
    """Of most of ml_dtypes' types, a `.npy` keeps only the width."""
    return array.dtype.type is np.void and not (array.dtype.names or dtype_of(array))


def stored_bytes(array: Array, dtype: DType, shape: Sequence[int], name: str) -> Array:
    """The bytes that a raw file of `dtype[shape]` would have. `name` is the array's, for errors."""
    if dtype.bits < 8 and array.size != math.prod(shape) and array.dtype.kind in "iu":
        *rows, length = shape or (1,)
        words, rest = divmod(dtype.byte_count([length]), array.itemsize)
        if not rest and _regroups(array.shape, [*rows, words]):  # packed already
            return _little_endian(array).reshape(-1).view(np.uint8)
    held = held_as(array, dtype, shape, name)
    return held.reshape(-1).view(np.uint8) if dtype.bits >= 8 else dtype.to_bytes(held)


def held_as(array: Array, dtype: DType, shape: Sequence[int], name: str) -> Array:
    """An array with one element for each value, as opdsl holds `dtype[shape]`. Never rounds."""
    if not _regroups(array.shape, shape):
        found, wanted = spell_shape(array.shape), spell_shape(shape)
        raise error(f"{name} has the shape {found}, but {dtype}{wanted} is expected")
    array = _little_endian(array).reshape(shape)
    source, carrier = dtype_of(array), np.dtype(dtype.carrier)
    is_lacking = dtype.is_coded or dtype.bits < 8  # in NumPy
    is_as_wide = array.itemsize == carrier.itemsize
    if is_lacking and is_nameless(array) and array.itemsize == 1:
        raise _of_any_type(name, dtype)
    # Of ml_dtypes' types, only bfloat16 takes two bytes.
    if is_as_wide and (source is dtype or (is_lacking and is_nameless(array))):
        return dtype.low_bits(array.view(carrier)) if dtype.bits < 8 else array.view(carrier)
    if array.dtype.kind in "iu" and is_as_wide and dtype.is_coded:
        return _unchanged(array.view(carrier), dtype.low_bits(array.view(carrier)), dtype, name)
    if array.dtype.kind in "biu" and (dtype is BOOL or (is_lacking and dtype.is_integer)):
        return _unchanged(
            array, array != 0 if dtype is BOOL else dtype.low_bits(array), dtype, name
        )
    if array.dtype.kind == "f" and array.itemsize > carrier.itemsize and dtype.is_coded:
        held = narrow(array, dtype)
        _unchanged(array, dtype.decode(held), dtype, name)
        return held
    hint = f"save its bits as {carrier} or its values as float32" if dtype.is_coded else None
    raise error(f"{name} holds {source or array.dtype}, but {dtype} is expected", hint=hint)


def _of_any_type(name: str, dtype: DType) -> Unreadable:
    means = (
        "`.astype(np.float32)`, or its bits with `.view(np.uint8)`"
        if dtype.is_float
        else "`.astype(np.int8)`"
    )
    return Unreadable.because(
        f"{name} does not say whether its dtype is {dtype}: `np.save` writes the same header for "
        "ml_dtypes' int4, float8_e4m3fn, float8_e4m3fnuz and others of one byte",
        f"save its values with {means}",
    )


def _unchanged(before: Array, after: Array, dtype: DType, name: str) -> Array:
    changed = (before != after) & ~(np.isnan(before) & np.isnan(after))
    if changed.any():
        at = np.unravel_index(changed.argmax(), changed.shape)
        raise error(f"{name} has {before[at]!s} at {spell_shape(at)}, which is no {dtype} value")
    return after


def _little_endian(array: Array) -> Array:
    element = array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype
    return array.astype(element, order="C", copy=False)


def _regroups(shape: Sequence[int], other: Sequence[int]) -> bool:
    """Whether one shape only joins neighbouring axes of the other, as a transpose does not."""
    if 0 in shape:  # which leaves no element to show the other sizes
        return tuple(shape) in (tuple(other), (math.prod(other),))
    these, those = ({1, *itertools.accumulate(each, operator.mul)} for each in (shape, other))
    return math.prod(shape) == math.prod(other) and (these <= those or those <= these)
