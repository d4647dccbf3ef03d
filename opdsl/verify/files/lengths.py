"""Results whose files may rightly hold more than the tensor, and those of a wrong length."""

from __future__ import annotations

import functools

import numpy as np

from opdsl.golden.array_files import file_of, kind_of, open_raw, open_saved
from opdsl.golden.arrays import open_stored, stored_bytes
from opdsl.numerics.dtypes import U8, Array
from opdsl.support.errors import OpdslError
from opdsl.verify.files.cases import Length, ListedFile
from opdsl.verify.files.integrity import Unjudgeable
from opdsl.verify.files.pairing import Pair
from opdsl.verify.files.windows import Source


def tensor_bytes_in(pair: Pair) -> Source | None:
    """The tensor's bytes in the result's file, or None if that is to be read as any other is."""
    if not pair.listing or not ((file := pair.listing[1]).length or file.is_shared):
        return None
    size = file_of(pair.actual).stat().st_size
    if size == file.file_bytes and kind_of(pair.actual, U8, size) == kind_of(file.path, U8, size):
        return functools.partial(file.read, pair.actual)
    saved = open_saved(pair.actual, U8, size, file.tensor)
    if file.length:
        return _within_length(pair, file, file.length, saved)
    if saved is None and size != file.file_bytes:
        state = "empty" if not size else "short" if size < file.file_bytes else "long"
        sizes = f"it has {size:,} bytes, and the golden's file {file.file_bytes:,}"
        raise Unjudgeable(f"the result is {state}: {sizes}")
    return functools.partial(file.read, pair.actual) if saved is None else None


def _within_length(
    pair: Pair, file: ListedFile, length: Length, saved: Array | None
) -> Source | None:
    dtype, shape, axis = file.layout.dtype, file.layout.shape, length.axis

    def shape_at(count: int) -> tuple[int, ...]:
        return (*shape[:axis], count, *shape[axis + 1 :])

    step = dtype.byte_count(shape_at(1))
    if saved is None:
        data = open_raw(pair.actual)
    elif saved.ndim == len(shape) and saved.shape == shape_at(saved.shape[axis]):
        data = stored_bytes(saved, dtype, saved.shape, str(pair.actual))
    else:
        return None
    if not step or data.size % step or (found := data.size // step) == shape[axis]:
        return None
    where = f" on axis {axis}" * (len(shape) > 1)
    problem = f"the result has the length {found:,}{where}, and the golden {shape[axis]:,}"
    if found != length.bound:
        raise Unjudgeable(problem)
    if doubt := _doubt_of_length(pair, length):
        raise Unjudgeable(f"{problem}; a buffer of the bound's size will not do, since {doubt}")
    rows = np.asarray(data).reshape(-1, found, dtype.byte_count(shape[axis + 1 :]))
    kept = rows[:, : shape[axis]].reshape(-1)
    return lambda: kept


def _doubt_of_length(pair: Pair, length: Length) -> str | None:
    """No tolerance applies: the kernel must have reported just the golden's length."""
    if not length.output:
        return "no output gives the length"
    if not pair.counts:
        return f"`{length.output}`, which gives the length, is not judged with it"
    is_right = all(map(_is_equal, pair.counts))
    return None if is_right else f"the length in `{length.output}` is wrong or missing"


def _is_equal(pair: Pair) -> bool:
    assert pair.listing
    file = pair.listing[1]
    try:
        source = tensor_bytes_in(pair) if file_of(pair.actual).is_file() else None
        data = source() if source else open_stored(pair.actual, *file.layout.stored, file.tensor)
        return np.array_equal(data, file.read())
    except (OpdslError, Unjudgeable):
        return False
