"""A box: what one tile of some loops takes of each axis of a tensor's memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from opdsl.ir.program import Storage
from opdsl.ir.sizes import ONE, ZERO, Opaque, Size
from opdsl.kernel.loops.indices import axes_in, by_variable, quotients_in, variables_in
from opdsl.kernel.loops.nest import Memory

_FRACTAL_ROWS = 16


@dataclass(frozen=True, eq=False)
class Stored:
    """A logical tensor, and how it lies in a memory."""

    memory: Memory
    storage: Storage


@dataclass(frozen=True)
class Cut:
    """One axis of a box: the positions `index // block`."""

    extent: Size
    index: Size | None = None  # affine in the loops. None takes the whole axis
    block: Size = ONE
    fractal: int = 1  # the positions that belong together

    @property
    def strides(self) -> dict[str, Size]:
        """The longest first, as far as the polynomials show."""
        strides = by_variable(self.index or ZERO)[0].items()
        return {str(axis): x for axis, x in sorted(strides, key=lambda each: each[1] == ONE)}

    @property
    def offset(self) -> Size:
        return by_variable(self.index or ZERO)[1]

    @property
    def plain_axis(self) -> str | None:
        """Its loop, if it has one alone and takes single steps along it."""
        return next(iter(self.strides)) if [*self.strides.values()] == [ONE] else None


@dataclass(frozen=True)
class Box:
    tensor: Stored
    cuts: tuple[Cut, ...]  # below a byte, the last counts bytes

    @property
    def item_bytes(self) -> int:
        return self.tensor.memory.dtype.byte_count([1])

    @property
    def axes(self) -> frozenset[str]:
        return frozenset(axis for cut in self.cuts for axis in cut.strides)


@dataclass(frozen=True)
class Digit:
    """The index into one axis of memory."""

    extent: Size
    index: Size
    usual: Size  # for any element of the tensor, so that every box of it merges its layout alike
    fractal: int = 1


def cuts_of(digits: Sequence[Digit]) -> tuple[Cut, ...]:
    """Neighbours are one axis where that does away with a quotient."""
    merged: list[Digit] = []
    for low in digits:
        while merged and (both := _joined(merged[-1], low)):
            merged.pop()
            low = both
        merged.append(low)
    return tuple(map(_cut, merged)) or (Cut(ONE),)


def _joined(high: Digit, low: Digit) -> Digit | None:
    index, usual = high.index * low.extent + low.index, high.usual * low.extent + low.usual
    if _is_simpler(usual, low.usual):
        fractal = math.gcd(low.extent.constant or 1, _FRACTAL_ROWS)
        return Digit(high.extent * low.extent, index, usual, fractal)
    return Digit(high.extent * low.extent, index, usual) if _is_simpler(index, low.index) else None


def _is_simpler(new: Size, old: Size) -> bool:
    return {*quotients_in(new)} < {*quotients_in(old)}


def _cut(digit: Digit) -> Cut:
    index, block = digit.index, ONE
    while quotients := [x for x in by_variable(index)[0].items() if isinstance(x[0], Opaque)]:
        match quotients:
            case [(Opaque("//", left, right) as quotient, stride)] if stride == ONE:
                index, block = left + (index - Size.of(quotient)) * right, block * right
            case _:
                return Cut(digit.extent)
    if variables_in(index) != axes_in(index):
        return Cut(digit.extent)
    return Cut(digit.extent, index, block, digit.fractal)
