"""Tensors that users bring: raw files, `.npy` files and arrays."""

from __future__ import annotations

import ast
import itertools
import math
import mmap
import operator
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from opdsl.errors import error, reporting_os_errors
from opdsl.ir.sizes import spell_shape
from opdsl.limits import MOST_AXES
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F8E5M2, Array, DType

_CHUNK = 8 << 20
_LONGEST_HEADER = 2048
_E5M2 = np.dtype("V1", metadata={"name": F8E5M2.name})


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def or_npy(path: Path) -> Path:
    """The file, or the `.npy` beside it if only that exists."""
    saved = path.with_suffix(".npy")
    return saved if not path.exists() and saved.is_file() else path


def open_stored(path: Path, dtype: DType, shape: Sequence[int]) -> Array:
    """A file's bytes in stored form, mapped read-only unless they need converting.

    A `.npy` must hold `dtype[shape]`. A raw file says nothing of itself, and is given at any size.
    """
    if is_npy(path):
        return stored_bytes(open_npy(path), dtype, shape, str(path))
    with reporting_os_errors(f"read {path}"):
        return _mapped(path, 0)


def _opened(path: Path) -> BinaryIO:
    if path.is_fifo():  # opening it would wait for a writer
        raise error(f"{path} is a pipe", hint="save the tensor to a file")
    return path.open("rb")


def _mapped(path: Path, start: int) -> Array:
    with _opened(path) as file:
        is_empty = file.seek(0, 2) <= start  # which the system cannot map
        return np.empty(0, np.uint8) if is_empty else np.memmap(file, np.uint8, "r", start)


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


def open_npy(path: Path) -> Array:
    """The array in a `.npy` file, mapped read-only."""
    with reporting_os_errors(f"read {path}"):
        try:
            element, shape, is_fortran, start = _read_header(path)
        except (ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
            hint = "write it with `np.save`; a raw file needs another suffix, such as .bin"
            raise error(f"{path} is not in NumPy's .npy format", hint=hint) from None
        data = _mapped(path, start)
    if element.kind not in "biufV" or element.names or element.shape or not element.itemsize:
        raise error(f"{path} holds {element}, not plain numbers")
    if data.size != (wanted := math.prod(shape) * element.itemsize):
        raise error(f"{path} has {data.size} bytes of data, but its header promises {wanted}")
    return data.view(element).reshape(shape, order="F" if is_fortran else "C")


def _read_header(path: Path) -> tuple[np.dtype[np.generic], list[int], bool, int]:
    """`np.load` will not do: it refuses the `<f1` that `np.save` writes for a float8_e5m2."""
    with _opened(path) as file:
        major, _ = np.lib.format.read_magic(file)
        length = int.from_bytes(file.read(2 if major == 1 else 4), "little")
        if length > _LONGEST_HEADER:
            raise ValueError
        header = ast.literal_eval(file.read(length).decode())
        start = file.tell()
    element = _E5M2 if header["descr"] == "<f1" else np.dtype(header["descr"])
    shape = [operator.index(n) for n in header["shape"]]
    span = element.itemsize * math.prod(max(n, 1) for n in shape)
    if len(shape) > MOST_AXES or min(shape, default=0) < 0 or span > sys.maxsize:
        raise ValueError
    return element, shape, header["fortran_order"], start


def dtype_of(array: Array) -> DType | None:
    """None where the array does not say: a `.npy` forgets the name of most of ml_dtypes' types."""
    metadata = array.dtype.metadata
    return BY_SPELLING.get(metadata.get("name", "") if metadata else array.dtype.name)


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
    is_nameless = array.dtype.type is np.void and not source
    if is_as_wide and (source is dtype or (is_lacking and is_nameless)):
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
    these, those = ({1, *itertools.accumulate(each, operator.mul)} for each in (shape, other))
    return math.prod(shape) == math.prod(other) and (these <= those or those <= these)
