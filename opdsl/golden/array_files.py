"""Opens the files that users bring: raw bytes, `.npy`, and archives of named tensors.

A path may name one tensor of an archive, as `weights.safetensors:layers.0.bias` does.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import operator
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from opdsl.golden import archives, capacity
from opdsl.golden.containers import ARCHIVES, HEAD_BYTES, NPY, SAFETENSORS, TEXT, ZIP, container_of
from opdsl.numerics.dtypes import F8E5M2, Array, DType
from opdsl.support.errors import (
    Diagnostic,
    Mistake,
    OpdslError,
    error,
    reporting_os_errors,
    suggestion,
)
from opdsl.support.limits import MOST_AXES

if TYPE_CHECKING:
    from zipfile import ZipFile

_NUMPY_SUFFIXES = (".npy", ".npz")
SAVED_SUFFIXES = (*_NUMPY_SUFFIXES, ".safetensors", ".pt")
_Members = dict[str, Callable[[], Array]]
_MOST_LISTED = 8
_LONGEST_HEADER = 10_000  # as for `np.load`
_SAVING = "save the tensor with `np.save` or `tofile`"


class Unreadable(OpdslError):
    """A file or array whose values cannot be told, so that it is neither right nor wrong."""

    @staticmethod
    def because(message: str, hint: str | None) -> Unreadable:
        return Unreadable(Diagnostic(message, hint=hint))


def stand_ins(path: Path) -> list[Path]:
    """A raw file's name, and those of the saved tensors that may stand for it."""
    return list(dict.fromkeys([path, *map(path.with_suffix, SAVED_SUFFIXES)]))


def file_of(path: Path) -> Path:
    """Without the name of a tensor. A file whose own name has the colon comes first."""
    if ":" not in (text := str(path)) or os.path.lexists(path):
        return path
    files = (Path(text[: colon.start()]) for colon in re.finditer(":", text))
    return next(filter(os.path.isfile, files), path)


def member_of(path: Path) -> str:
    return str(path)[len(str(file_of(path))) + 1 :]


def member_path(file: Path, name: str) -> Path:
    return Path(f"{file}:{name}")


def names_in(path: Path) -> list[str]:
    """Of the tensors in an archive. Any other path has none."""
    kind = kind_of(path, None, None) if path.is_file() else None
    return list(_members(path, kind)) if kind in ARCHIVES else []


def open_raw(path: Path) -> Array:
    """The bytes of a file, mapped read-only."""
    with reporting_os_errors(f"read {path}"), _opened(path) as file:
        is_empty = not file.seek(0, 2)  # which the system cannot map
        return np.empty(0, np.uint8) if is_empty else np.memmap(file, np.uint8, "r")


def kind_of(path: Path, dtype: DType | None, byte_count: int | None) -> str | None:
    """None for a raw file. `byte_count` is what its tensor takes, if that is known."""
    with reporting_os_errors(f"read {path}"), _opened(path) as file:
        head, fits = file.read(HEAD_BYTES), byte_count in (None, file.seek(0, 2))
    return container_of(head, file_of(path).suffix.lower(), fits, bool(dtype and dtype.bits <= 8))


def open_saved(
    path: Path, dtype: DType | None, byte_count: int | None, tensor: str | None = None
) -> Array | None:
    """The array in a file of any name, or None for a raw file.

    Of several in an archive, it is the one that the path names, or else the one named `tensor`.
    """
    file, kind = file_of(path), kind_of(path, dtype, byte_count)
    if kind in ARCHIVES:
        members = _members(file, kind)
        with _explaining(path):
            return members[_chosen(list(members), path, tensor)]()
    if file != path:
        message = f"{file} is {kind or 'a raw file'}, which has no named tensors"
        raise Unreadable.because(message, f"leave out `:{member_of(path)}`")
    if kind == NPY:
        return _npy(open_raw(path), str(path))
    if kind:
        reading = "read it with `np.loadtxt`, and " if kind == TEXT else ""
        raise Unreadable.because(f"{path} is {kind}, not a tensor's raw bytes", reading + _SAVING)
    if path.suffix.lower() in _NUMPY_SUFFIXES:
        raise _not_npy(str(path))
    return None


def named(array: Array, dtype: DType) -> Array:
    """The same bytes, known to be of a dtype that NumPy lacks."""
    return array.view(np.dtype(f"V{array.itemsize}", metadata={"name": dtype.name}))


def _opened(path: Path) -> BinaryIO:
    if path.is_fifo():  # opening it would wait for a writer
        raise error(f"{path} is a pipe", hint="save the tensor to a file")
    return file_of(path).open("rb")


def _members(file: Path, kind: str) -> _Members:
    with reporting_os_errors(f"read {file}"), _explaining(file):
        if kind == SAFETENSORS:
            found = archives.in_safetensors(file, open_raw(file))
        elif kind == ZIP and (arrays := _in_npz(file)):
            return arrays
        else:
            found = archives.in_torch_file(file, kind == ZIP)
        if not found:
            raise Mistake("holds no tensor")
    return {name: functools.partial(_typed, read) for name, read in found.items()}


def _typed(read: Callable[[], tuple[Array, DType]]) -> Array:
    held, dtype = read()
    return named(held, dtype) if dtype.is_coded else held


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        raise Unreadable.because(f"{path} {mistake.message}", mistake.hint) from None


def _in_npz(file: Path) -> _Members:
    """None at all in a zip archive of PyTorch."""

    def read(name: str) -> Array:
        with _unzipping(file) as archive:
            capacity.check_memory(file, archive.getinfo(name).file_size)
            data = np.frombuffer(archive.read(name), np.uint8)
        return _npy(data, str(file))

    with _unzipping(file) as archive:
        names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        return {}
    if not (arrays := [name for name in names if name.endswith(".npy")]):
        raise Mistake("is a zip archive that holds no .npy", _SAVING)
    return {name.removesuffix(".npy"): functools.partial(read, name) for name in arrays}


@contextlib.contextmanager
def _unzipping(file: Path) -> Iterator[ZipFile]:
    import zipfile

    try:
        with reporting_os_errors(f"read {file}"), zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as failure:
        raise Mistake(f"is a damaged zip archive: {failure}", _SAVING) from None


def _chosen(names: Sequence[str], path: Path, tensor: str | None) -> str:
    file = file_of(path)
    if file != path:
        found = [name for name in names if member_path(file, name) == path]
    else:  # a file's list `x` has `x.0` where a spec's has `x_0`
        found = [name for name in names if name == tensor or len(names) == 1]
        found = found or [name for name in names if name.replace(".", "_") == tensor]
    if len(found) == 1:
        return found[0]
    more = len(names) - _MOST_LISTED
    listed = ", ".join(name or "one with no name" for name in names[:_MOST_LISTED])
    listed += f" and {more:,} more" * (more > 0)
    if file != path:
        hint = suggestion(wanted := member_of(path), names)
        raise Unreadable.because(f"{file} has no tensor `{wanted}`; it has {listed}", hint)
    hint = f"name one, as in {member_path(file, names[0])}"
    hint += f", or save it under the name `{tensor}`" if tensor else ""
    raise Unreadable.because(f"{file} holds several tensors: {listed}", hint)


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
    data = data[start : start + wanted]  # `np.load` too ignores what follows the array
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
