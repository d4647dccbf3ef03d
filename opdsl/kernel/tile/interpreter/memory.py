"""Buffers and tensors, each of which knows the bits that nothing has defined."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opdsl.kernel.tile.cube import LEGS_UNDER_WAY
from opdsl.kernel.tile.interpreter.values import Fault, Values, applied
from opdsl.numerics.dtypes import U8, Array, DType

_NEVER, _SEVERAL = -LEGS_UNDER_WAY, -1


class Moment(NamedTuple):
    """A handover adds 1 to the period, and a meeting as many as may be under way.

    Among periods that are under way together, only a core's drains order its copies.
    """

    period: int
    core: int
    drains: int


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
    """In global memory. A byte that is written is left alone until a meeting or a drain."""

    def __init__(self, name: str, byte_count: int, contents: Array | None = None) -> None:
        self._cells, self._is_input = Cells(name, byte_count), contents is not None
        self._read_in, self._written_in = np.full((2, 3, byte_count), _NEVER, np.int32)
        if contents is not None:
            self._cells.write(np.arange(byte_count), Values.of(contents, U8))

    @property
    def contents(self) -> Array:
        everything = self._cells.read(U8, np.arange(self._cells.byte_count))
        return everything.defined(f"a part of {self._cells.name}")

    def read(
        self, dtype: DType, indices: Array, now: Moment, cached: Moment | None = None
    ) -> Values:
        """The reader may see what was there at any time since it was `cached`."""
        values, place = self._cells.read(dtype, indices), _bytes_of(dtype, indices).ravel()
        if _races(self._written_in[:, place], now):
            raise Fault(f"{self._cells.name} is read with no meeting since it was written")
        if cached and _races(self._written_in[:, place], cached):
            raise Fault(f"the scalar unit may have cached {self._cells.name} before it changed")
        period, core, _ = self._read_in[:, place]
        self._read_in[:, place] = np.array(now)[:, None]
        self._read_in[1, place[_is_under_way(period, now) & (core != now.core)]] = _SEVERAL
        return values

    def write(self, indices: Array, values: Values, now: Moment) -> None:
        self._cells.write(indices, values)
        place = _bytes_of(values.dtype, indices).ravel()
        # What a core puts in place of an input follows from its own reads, and so waits for them.
        read = place[self._read_in[1, place] != now.core] if self._is_input else place
        earlier = {"read": self._read_in[:, read], "written": self._written_in[:, place]}
        for verb, moments in earlier.items():
            if _races(moments, now):
                raise Fault(f"{self._cells.name} is written with no meeting since it was {verb}")
        self._written_in[:, place] = np.array(now)[:, None]

    def add(self, indices: Array, values: Values, now: Moment) -> None:
        """Atomically, so that other cores may do the same meanwhile."""
        place = _bytes_of(values.dtype, indices).ravel()
        is_stored = self._written_in[1, place] != _SEVERAL
        if _races(self._written_in[:, place[is_stored]], now):
            raise Fault(f"{self._cells.name} is added to with no meeting since it was written")
        earlier = self._cells.read(values.dtype, indices)
        self._cells.write(indices, applied("+", values.dtype, earlier, values))
        self._written_in[:, place] = np.array(now._replace(core=_SEVERAL))[:, None]


def _is_under_way(period: Array, now: Moment) -> Array:
    return np.asarray(period > now.period - LEGS_UNDER_WAY)


def _races(moments: Array, now: Moment) -> bool:
    """Whether one of them is not known to be over by now."""
    period, core, drains = moments
    is_over = ~_is_under_way(period, now) | ((core == now.core) & (drains < now.drains))
    return not (is_over & (period <= now.period)).all()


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
