"""The tile IR of a cube core.

A tile in L1 is Nz: strips one block wide, each of `height` rows. An operand in L0A or L0B has a
*line* of terms for each row or column of the result.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.tile.statements import Meet, Pipe, Place, Scalar, Statement, View

Level: TypeAlias = Literal["L1", "L0A", "L0B", "L0C", "bias table"]

# What the host chooses: a block of the result, and the terms in one `Mmad` and in one copy to L1.
HEIGHT, WIDTH, STEP, CHUNK = map(Size.of, ("$height", "$width", "$step", "$chunk"))
# 1 for the operand, if any, that comes to L1 with all its terms and stays for the next jobs.
KEEPS = Size.of("$keepsA"), Size.of("$keepsB")
LARGEST_DOUBLED = 208 * 1024  # bytes. L1 has room for just one tile that is larger
CORES = Size.of("$cores")
PARTIAL_SUMS = "$partialSums"  # the workspace of the cores that share the terms of a block
LEGS_UNDER_WAY = 4  # of a relay. A beat has no fewer


@dataclass(frozen=True)
class Transfer(Statement):
    result: View

    @property
    def written(self) -> tuple[View, ...]:
        return (self.result,)


@dataclass(frozen=True)
class Fetch(Transfer):
    """From global memory to L1, unless it is empty. The rest of a row's last block becomes 0.

    `stride` is from row to row, or in an Nz source from strip to strip.
    """

    pipe = Pipe.LOAD
    source: Place
    columns: Size
    rows: Size = ONE
    stride: Size = ONE
    height: Size = ONE
    is_nz: bool = False


@dataclass(frozen=True)
class Pick(Fetch):
    """Of the rows that i32s name, or of zeros for a negative one.

    Two rows share a copy if the second comes soon after the first. `together` usually do.
    """

    indices: Place = field(kw_only=True)
    together: Size = field(kw_only=True)


@dataclass(frozen=True)
class Fill(Transfer):
    """`count` words of 32 bits in L1."""

    pipe = Pipe.LOAD
    bits: int
    count: Size


@dataclass(frozen=True)
class Feed(Transfer):
    """From L1 to L0A or L0B: `terms` of each line, from `first` on. Lines are whole fractals.

    The source has a row for each line, or if it is transposed a column. `scales` has a column for
    each line, and a row of `pairs` for each pair of MX scales.
    """

    pipe = Pipe.FEED
    source: View
    lines: Size
    terms: Size
    first: Size
    height: Size
    is_transposed: bool = False
    scales: View | None = None
    pairs: Size = ZERO


@dataclass(frozen=True)
class FeedBias(Transfer):
    """From L1 to the bias table, which widens it."""

    pipe = Pipe.FEED
    source: View
    columns: Size


@dataclass(frozen=True)
class Mmad(Transfer):
    """Adds a product to the sums in L0C. The first replaces them, and the bias does instead."""

    pipe = Pipe.CUBE
    operands: tuple[View, View]
    m: Size
    n: Size
    k: Size
    is_first: Scalar
    bias: View | None = None
    takes_bias: Scalar | None = None
    is_scaled: bool = False
    is_left_transposed: bool = False


@dataclass(frozen=True)
class Fixpipe(Statement):
    """From the sums of an `Mmad` of `m` rows to global memory or L1, in the result's dtype.

    `stride` is from row to row, or from strip to strip if the result has such.
    """

    pipe = Pipe.FIX
    result: Place | View
    source: View
    rows: Size
    columns: Size
    m: Size
    stride: Size
    strip: int | None = None
    has_relu: bool = False
    saturates: bool = False
    word: Scalar | None = None  # that quantises all columns
    words: View | None = None
    adds: bool = False  # atomically

    @property
    def written(self) -> tuple[View, ...]:
        return (self.result,) if isinstance(self.result, View) else ()


@dataclass(frozen=True)
class MeetCubes(Meet):
    """The vector cores take no part."""


@dataclass(frozen=True)
class HandOver(Meet):
    """Begins a *leg* of a relay, whose legs the cube cores and the vector cores take by turns.

    Those that take it wait only until all cores have finished the leg `LEGS_UNDER_WAY` before it,
    and every earlier one.
    """

    to_cubes: bool
    begins_beat: bool = False


@dataclass(frozen=True)
class EndRelay(Meet):
    """Takes the signals that no leg has waited for. It orders nothing."""
