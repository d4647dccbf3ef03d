"""Buffers and tensors, each of which knows the bits that nothing has defined."""

from __future__ import annotations

import numpy as np

from opdsl.kernel.tile.interpreter.values import Fault, Values
from opdsl.numerics.dtypes import U8, Array, DType

_NEVER = -1


class Cells:
    """Some bytes. An index counts elements of whichever dtype they are accessed as."""

    def __init__(self, name: str, byte_count: int) -> None:
        self.name, self.byte_count = name, byte_count
        self._data = np.zeros(-(-byte_count // 8) * 8, np.uint8)
        self._undefined = np.full_like(self._data, 0xFF)

    def read(self, dtype: DType, indices: Array) -> Values:
        self._require_inside(dtype, indices)
        codes, undefined = (_codes(x, dtype.bits, indices) for x in (self._data, self._undefined))
        held = dtype.low_bits(codes) if dtype.bits < 8 else dtype.from_bytes(codes, codes.shape)
        return Values(dtype, held, undefined == 0)

    def write(self, indices: Array, values: Values) -> None:
        self._require_inside(values.dtype, indices)
        bits = values.dtype.bits
        codes = values.held.view(_word(bits))
        _set_codes(self._data, bits, indices, codes)
        _set_codes(self._undefined, bits, indices, -(~values.is_defined).astype(codes.dtype))

    def spoil(self, dtype: DType, indices: Array) -> None:
        self.write(indices, Values.of(0, dtype).only_where(np.array(False)))

    def _require_inside(self, dtype: DType, indices: Array) -> None:
        count = self.byte_count * 8 // dtype.bits
        for index in (indices.min(), indices.max()) if indices.size else ():
            if not 0 <= index < count:
                raise Fault(f"element {index} is outside {self.name}, which has {count} of {dtype}")


class Tensor:
    """In global memory. Between two meetings, a byte is only read, or is written just once."""

    def __init__(self, name: str, byte_count: int, contents: Array | None = None) -> None:
        self._cells = Cells(name, byte_count)
        self._read_in, self._written_in = np.full((2, byte_count), _NEVER)
        if contents is not None:
            self._cells.write(np.arange(byte_count), Values.of(contents, U8))

    @property
    def contents(self) -> Array:
        everything = self._cells.read(U8, np.arange(self._cells.byte_count))
        return everything.defined(f"a part of {self._cells.name}")

    def read(self, dtype: DType, indices: Array, period: int, cached_in: int) -> Values:
        """A period lasts from one meeting to the next. The reader may see any since `cached_in`."""
        values, place = self._cells.read(dtype, indices), _bytes_of(dtype, indices)
        written_in = self._written_in[place].max(initial=_NEVER)
        if written_in == period:
            raise Fault(f"{self._cells.name} is read with no meeting since it was written")
        if written_in >= cached_in:
            raise Fault(f"the scalar unit may have cached {self._cells.name} before it changed")
        self._read_in[place] = period
        return values

    def write(self, indices: Array, values: Values, period: int) -> None:
        self._cells.write(indices, values)
        place = _bytes_of(values.dtype, indices)
        for verb, periods in (("read", self._read_in), ("written", self._written_in)):
            if (periods[place] == period).any():
                raise Fault(f"{self._cells.name} is written with no meeting since it was {verb}")
        self._written_in[place] = period


def _bytes_of(dtype: DType, indices: Array) -> Array:
    size = dtype.bits // 8
    return np.asarray(indices[..., None] * size + np.arange(size))


def _word(bits: int) -> str:
    return f"<u{max(bits // 8, 1)}"


def _codes(data: Array, bits: int, indices: Array) -> Array:
    if bits >= 8:
        return np.asarray(data.view(_word(bits))[indices])
    return np.asarray(data[indices * bits // 8] >> indices * bits % 8 & (1 << bits) - 1, np.uint8)


def _set_codes(data: Array, bits: int, indices: Array, codes: Array) -> None:
    if bits >= 8:
        data.view(_word(bits))[indices] = codes
        return
    places, shifts = np.divmod(indices * bits, 8)
    mask = (1 << bits) - 1
    np.bitwise_and.at(data, places, ~(mask << shifts).astype(np.uint8))
    np.bitwise_or.at(data, places, ((codes & mask) << shifts).astype(np.uint8))
