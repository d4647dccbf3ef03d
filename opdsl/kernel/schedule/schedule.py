"""A schedule: how one stage is walked. It is plain data, and says nothing of sizes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from opdsl.kernel.loops.nest import Axes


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
    layers: str | None = None  # a job takes several indices of it in turn, whose windows overlap

    @property
    def notes(self) -> list[str]:
        flags = {
            "cores may share a job": self.shares_jobs,
            "tables may be of any size": not self.stages_tables,
            "one pass takes all statistics": self.merges_passes,
            "the tiles of a line are merged": self.merges_runs,
            "calls the library": self.calls_library,
        }
        return [note for note, is_set in flags.items() if is_set]

    def row_of(self, axes: Iterable[str]) -> str | None:
        return next((axis for axis in axes if axis in self.rows), None)

    def column_of(self, axes: Iterable[str]) -> str | None:
        return next((axis for axis in axes if axis in self.columns), None)

    def __str__(self) -> str:
        lists = {"order": self.order, "rows": self.rows, "columns": self.columns}
        lists["layers"] = (self.layers,) if self.layers else ()
        parts = [f"{name} {' '.join(axes)}" for name, axes in lists.items() if axes]
        return "; ".join([*parts, *self.notes]) or "one element"
