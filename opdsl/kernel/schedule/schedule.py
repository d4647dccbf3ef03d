"""A schedule: how one stage is walked. It is plain data, and leaves the sizes to the host."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from opdsl.kernel.loops.nest import Axes
from opdsl.kernel.tile.routines import Pins

# How each switch of a schedule is spelt, and the value that the words give it.
SWITCHES = {
    "cores may share a job": ("shares_jobs", True),
    "tables may be of any size": ("stages_tables", False),
    "one pass takes all statistics": ("merges_passes", True),
    "the tiles of a line are merged": ("merges_runs", True),
    "short lines are copied as one": ("joins_lines", True),
    "neighbours are copied as one": ("joins_neighbours", True),
    "whole rows stay in the buffer": ("keeps_rows", True),
    "each lane has a total": ("totals_by_lane", True),
    "a row is one tile": ("has_one_tile", True),
    "columns are picked as rows": ("picks_blocks", True),
    "picked rows are copied apart": ("copies_rows", True),
    "calls the library": ("calls_library", True),
}
LONGEST_JOINED = 64  # elements from line to line. Longer ones are quicker to copy apart
LONGEST_SWAPPED = 32  # keys of a line that runs down the rows. The sort unit is quicker for more
TILE_SIZES = {"rows": "$tileRows", "columns": "$tileCols", "layers": "$tileLayers"}
TILE_SIZES["terms"] = "$tileTerms"  # of a product, in one `Mmad`


@dataclass(frozen=True)
class Structure:
    """What is chosen before there are stages to schedule."""

    stored: tuple[str, ...] = ()  # tensors that get a stage of their own, and are not fused
    has_own_code: bool = False  # in place of every call of the library
    has_residents: bool = True  # runs of stages may stay in the unified buffer
    has_tallies: bool = False  # results that are reductions are added up beside the others
    nests_windows: bool = False  # one that reads the results of others works those out again
    scans_joins: bool = False  # a scan picks from the parts of a join, which is not stored


@dataclass(frozen=True)
class Schedule:
    """A tile has rows and columns. Any axis that is neither is walked an index at a time.

    No element varies along two axes of `rows`, or two of `columns`.
    """

    order: Axes  # of all the stage's axes, the slowest first
    rows: Axes
    columns: Axes
    shares_jobs: bool  # several cores may each take a part of a job's inner loops
    stages_tables: bool = True  # the unified buffer holds all that a tile picks from
    merges_passes: bool = False  # later statistics begin in the first pass
    merges_runs: bool = False  # a line that is sorted, or summed as a tree, may have several tiles
    calls_library: bool = False
    keeps_rows: bool = False  # later passes find the tiles of a job where the first has put them
    totals_by_lane: bool = False  # a tile's rows are combined after a pass, and not in each turn
    has_one_tile: bool = False  # in each job, which then needs no loops or running totals
    joins_neighbours: bool = False  # one run takes rows that lie side by side
    joins_lines: bool = False  # one run takes all the short ones that lie across a tile
    picks_blocks: bool = False  # a table is transposed between picking its rows and its columns
    copies_rows: bool = False  # and each row that is picked has a copy of its own
    layers: str | None = None  # a job takes several indices of it in turn, whose windows overlap
    tile: tuple[tuple[str, int], ...] = ()  # those of `TILE_SIZES` that are pinned
    pins: Pins = Pins()  # noqa: RUF009

    @property
    def notes(self) -> list[str]:
        return [words for words, (name, x) in SWITCHES.items() if getattr(self, name) == x]

    @property
    def unpinned(self) -> Schedule:
        return replace(self, tile=(), pins=Pins())

    def row_of(self, axes: Iterable[str]) -> str | None:
        return _first_of(self.rows, {*axes})

    def column_of(self, axes: Iterable[str]) -> str | None:
        return _first_of(self.columns, {*axes})

    def holds_taps(self, taps: Collection[str]) -> bool:
        """Whether a tile walks them one by one, through a table that has them all."""
        return self.stages_tables and not (self.row_of(taps) or self.column_of(taps))

    def __str__(self) -> str:
        lists = {"order": self.order, "rows": self.rows, "columns": self.columns}
        lists["layers"] = (self.layers,) if self.layers else ()
        parts = [f"{name} {' '.join(axes)}" for name, axes in lists.items() if axes]
        return "; ".join([*parts, *self.notes]) or "one element"


def _first_of(ordered: Axes, axes: set[str]) -> str | None:
    """A scatter has two, and the order of a set differs from process to process."""
    for axis in ordered:
        if axis in axes:
            return axis
    return None
