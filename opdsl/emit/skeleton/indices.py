"""Loops, and positions along an axis in terms of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeAlias

from opdsl.ir.sizes import ONE, ZERO, Size


class Walk(Enum):
    PARALLEL = "parallel"  # its tiles are independent, and are dealt out to the cores
    STREAMED = "streamed"  # one core takes its tiles in order
    WHOLE = "whole"  # it is never cut


@dataclass(eq=False)
class Loop:
    extent: Size
    walk: Walk = Walk.PARALLEL


@dataclass(frozen=True)
class Index:
    """`offset`, plus each loop's counter times its stride."""

    strides: tuple[tuple[Loop, Size], ...] = ()
    offset: Size = ZERO
    # Whether it comes by every position of its axis, and whether it does so in order and no more.
    covers: bool = field(default=False, compare=False)
    fits: bool = field(default=False, compare=False)

    @staticmethod
    def of(loop: Loop) -> Index:
        return Index(((loop, ONE),), covers=True, fits=True)

    @staticmethod
    def counting(digits: Iterable[Place]) -> Index:
        """The position that some digits spell, the highest first."""
        total = Index(covers=True, fits=True)
        for digit in digits:
            high, low = total.scaled(digit.extent), digit.index
            covers, fits = total.covers and low.covers, total.fits and low.fits
            total = Index(high.strides + low.strides, high.offset + low.offset, covers, fits)
        return total

    @property
    def loops(self) -> list[Loop]:
        return [loop for loop, _ in self.strides]

    @property
    def plain_loop(self) -> Loop | None:
        """Its loop, if it has one alone and takes single steps along it."""
        return self.loops[0] if [stride for _, stride in self.strides] == [ONE] else None

    def scaled(self, factor: Size, plus: Size = ZERO) -> Index:
        strides = tuple((loop, stride * factor) for loop, stride in self.strides)
        return Index(strides, self.offset * factor + plus)

    def digits(self, extent: Size) -> list[Place]:
        if extent == ONE:
            return []
        if self.fits:
            return [Place(Index.of(loop), loop.extent) for loop in self.loops]
        return [Place(self, extent)]


@dataclass(frozen=True)
class Place:
    """An index as one digit of a longer one."""

    index: Index
    extent: Size


Indices: TypeAlias = tuple[Index, ...]


def loops_of(indices: Iterable[Index]) -> frozenset[Loop]:
    return frozenset(loop for index in indices for loop in index.loops)
