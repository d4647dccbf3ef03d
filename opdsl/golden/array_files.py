"""Opens the files that users bring: raw bytes, `.npy` and `.npz`. Any other kind is refused."""

from __future__ import annotations

import ast
import math
import operator
import re
import sys
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from opdsl.golden import capacity
from opdsl.golden.containers import HEAD_BYTES, NPY, TEXT, ZIP, container_of
from opdsl.numerics.dtypes import F8E5M2, Array, DType
from opdsl.support.errors import Diagnostic, OpdslError, error, reporting_os_errors
from opdsl.support.limits import MOST_AXES

NUMPY_SUFFIXES = (".npy", ".npz")
_LONGEST_HEADER = 10_000  # as for `np.load`
_SAVING = "save the tensor with `np.save` or `tofile`"


class Unreadable(OpdslError):
    """A file or array whose values cannot be told, so that it is neither right nor wrong."""

    @staticmethod
    def because(message: str, hint: str) -> Unreadable:
        return Unreadable(Diagnostic(message, hint=hint))


def stand_ins(path: Path) -> list[Path]:
    """A raw file's name, and those of the NumPy files that may stand for it."""
    return list(dict.fromkeys([path, *map(path.with_suffix, NUMPY_SUFFIXES)]))


def open_raw(path: Path) -> Array:
    """The bytes of a file, mapped read-only."""
    with reporting_os_errors(f"read {path}"), _opened(path) as file:
        is_empty = not file.seek(0, 2)  # which the system cannot map
        return np.empty(0, np.uint8) if is_empty else np.memmap(file, np.uint8, "r")


def kind_of(path: Path, dtype: DType | None, byte_count: int | None) -> str | None:
    """None for a raw file. `byte_count` is what its tensor takes, if that is known."""
    with reporting_os_errors(f"read {path}"), _opened(path) as file:
        head, fits = file.read(HEAD_BYTES), byte_count in (None, file.seek(0, 2))
    return container_of(head, path.suffix.lower(), fits, bool(dtype and dtype.bits <= 8))


def open_saved(
    path: Path, dtype: DType | None, byte_count: int | None, tensor: str | None = None
) -> Array | None:
    """The array in a NumPy file of any name, or None for a raw file.

    Of several arrays in a `.npz`, it is the one that is named as `tensor` is.
    """
    if (kind := kind_of(path, dtype, byte_count)) == NPY:
        return _npy(open_raw(path), str(path))
    if kind == ZIP:
        return _npz(path, tensor)
    if kind:
        reading = "read it with `np.loadtxt`, and " if kind == TEXT else ""
        raise Unreadable.because(f"{path} is {kind}, not a tensor's raw bytes", reading + _SAVING)
    if path.suffix.lower() in NUMPY_SUFFIXES:
        raise _not_npy(str(path))
    return None


def named(array: Array, dtype: DType) -> Array:
    """The same bytes, known to be of a dtype that NumPy lacks."""
    return array.view(np.dtype(f"V{array.itemsize}", metadata={"name": dtype.name}))


def _opened(path: Path) -> BinaryIO:
    if path.is_fifo():  # opening it would wait for a writer
        raise error(f"{path} is a pipe", hint="save the tensor to a file")
    return path.open("rb")


def _npz(path: Path, tensor: str | None) -> Array:
    import zipfile

    try:
        with reporting_os_errors(f"read {path}"), zipfile.ZipFile(path) as archive:
            member = archive.getinfo(_chosen(archive.namelist(), path, tensor))
            capacity.check_memory(path, member.file_size)
            data = np.frombuffer(archive.read(member), np.uint8)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as failure:
        raise Unreadable.because(f"{path} is a damaged zip archive: {failure}", _SAVING) from None
    return _npy(data, str(path))


def _chosen(members: list[str], path: Path, tensor: str | None) -> str:
    if any(name.endswith("/data.pkl") for name in members):
        raise Unreadable.because(f"{path} is a zip archive of PyTorch, with a pickle", _SAVING)
    if not (arrays := [name for name in members if name.endswith(".npy")]):
        raise Unreadable.because(f"{path} is a zip archive that holds no .npy", _SAVING)
    if len(arrays) == 1:
        return arrays[0]
    if (own := f"{tensor}.npy") in arrays:
        return own
    names = ", ".join(name.removesuffix(".npy") for name in arrays)
    hint = "save the tensor alone" + (f", or under the name `{tensor}`" if tensor else "")
    raise Unreadable.because(f"{path} is a .npz of several arrays: {names}", hint)


def _npy(data: Array, name: str) -> Array:
    try:
        descr, shape, is_fortran, start = _header(data)
        is_e5m2 = descr in ("<f1", ">f1", "|f1")
        element = np.dtype("V1" if is_e5m2 else descr)
        if element.itemsize * math.prod(max(n, 1) for n in shape) > sys.maxsize:
            raise ValueError
    except (ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
        raise _not_npy(name) from None
    if element.kind not in "biufV" or element.names or element.shape or not element.itemsize:
        raise Unreadable.because(f"{name} holds {element}, not plain numbers", _SAVING)
    if (found := data.size - start) < (wanted := math.prod(shape) * element.itemsize):
        raise error(f"{name} has {found} bytes of data, but its header promises {wanted}")
    # `np.load` ignores what follows the array. A mapped one is taken to end with its file.
    data = data[start:] if found == wanted else np.array(data[start : start + wanted])
    if descr == ">V2":  # NumPy forgets the byte order of a type that it does not know
        data = data.view(np.uint16).byteswap()
    array = data.view(element).reshape(shape, order="F" if is_fortran else "C")
    return named(array, F8E5M2) if is_e5m2 else array


def _header(data: Array) -> tuple[str, list[int], bool, int]:
    """`np.load` will not do: it refuses the `<f1` that `np.save` writes for a float8_e5m2."""
    head = data[: 12 + _LONGEST_HEADER].tobytes()
    start, encoding = {1: (10, "latin-1"), 2: (12, "latin-1"), 3: (12, "utf-8")}[head[6]]
    end = start + int.from_bytes(head[8:start], "little")
    if not head.startswith(b"\x93NUMPY") or end > len(head):
        raise ValueError
    text = re.sub(r"(?<=\d)L\b", "", head[start:end].decode(encoding))  # Python 2's long integers
    header = ast.literal_eval(text)
    shape = [operator.index(n) for n in header["shape"]]
    if len(shape) > MOST_AXES or min(shape, default=0) < 0:
        raise ValueError
    return header["descr"], shape, header["fortran_order"], end


def _not_npy(name: str) -> Unreadable:
    hint = "write it with `np.save`; a raw file needs another suffix, such as .bin"
    return Unreadable.because(f"{name} is not in NumPy's .npy format", hint)
