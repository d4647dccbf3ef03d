"""Indices as polynomials in the loops' variables, and the pieces that a row is cut into."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.emit.fused.placement import row_major
from opdsl.emit.fused.size_facts import SizeFacts
from opdsl.emit.regrouping import regroup
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, apply, product

COLUMN = "#column"  # every loop's variable starts with #, which no dim does


@dataclass(frozen=True)
class Piece:
    """The columns of a row of `extent` that lie above all the `lows` and below all the `highs`."""

    extent: Size
    lows: tuple[Size, ...]
    highs: tuple[Size, ...]
    # Where the row runs through several axes, the columns in one step of each outer one. Only a
    # tensor that is contiguous across those axes can be walked so.
    laps: tuple[Size, ...] = ()

    @staticmethod
    def whole(extent: Size) -> Piece:
        return Piece(extent, (ZERO,), (extent,))

    @property
    def start(self) -> Size:
        return functools.reduce(functools.partial(apply, "maximum"), self.lows)

    @property
    def end(self) -> Size:
        return functools.reduce(functools.partial(apply, "minimum"), self.highs)

    def runs_along(self, index: Shape) -> bool:
        return any(position.dims & {COLUMN, *map(lap, self.laps)} for position in index)

    def unlapped(self, index: Shape) -> tuple[Shape, Piece]:
        """Without the laps, if one axis has come to hold them all again."""
        column = Size.of(COLUMN)
        whole = sum((Size.of(lap(columns)) * columns for columns in self.laps), column)
        if whole not in index:
            return index, self
        return tuple(column if at == whole else at for at in index), replace(self, laps=())

    def counted(self, loops: Sequence[LoopVariable], shape: Shape) -> tuple[Shape, Piece] | None:
        """The index at which `loops` count through `shape`, and the piece with any new laps."""
        laps = list(self.laps)

        def split(
            loop: LoopVariable, high: Size, low: Size
        ) -> tuple[LoopVariable, LoopVariable] | None:
            laps.append(low)
            parts = LoopVariable(lap(low), high), LoopVariable(COLUMN, low)
            return parts if loop.name == COLUMN else None

        groups = regroup(loops, shape, split)
        if groups is None:
            return None
        return tuple(map(counting, groups)), replace(self, laps=tuple(laps))

    def lies_below(self, column: Size, facts: SizeFacts) -> bool:
        if any(facts.are_ordered(high, column) for high in self.highs):
            return True
        if any(facts.are_ordered(column, low) for low in self.lows):
            return False
        raise Straddles(column)

    def cut(self, column: Size, facts: SizeFacts) -> tuple[Piece, Piece]:
        """Either part may turn out empty, where only the dims tell on which side `column` lies."""
        highs = (high for high in self.highs if not facts.are_ordered(column, high))
        lows = (low for low in self.lows if not facts.are_ordered(low, column))
        return replace(self, highs=(*highs, column)), replace(self, lows=(*lows, column))


@dataclass
class Straddles(Exception):
    """A piece must be cut at this column before it can be traced."""

    column: Size


@dataclass(frozen=True)
class LoopVariable:
    """What stands for a loop in an index."""

    name: str
    extent: Size


def lap(columns: Size) -> str:
    return f"#lap of {columns}"


def coefficient(index: Size, variable: str) -> Size:
    terms = ((factors, n) for factors, n in index.terms if variable in factors)
    return sum((product(Size.of(f) for f in fs if f != variable) * n for fs, n in terms), ZERO)


def at_origin(index: Size) -> Size:
    return Size(tuple(term for term in index.terms if not any("#" in str(f) for f in term[0])))


def counting(loops: Sequence[LoopVariable]) -> Size:
    """The index of an axis that these loops count through, the last the fastest."""
    strides = row_major(tuple(loop.extent for loop in loops))
    return sum((Size.of(x.name) * s for x, s in zip(loops, strides, strict=True)), ZERO)


def broadcast_index(index: Shape, shape: Shape) -> Shape:
    kept = index[len(index) - len(shape) :]
    return tuple(ZERO if size == ONE else at for at, size in zip(kept, shape, strict=True))
