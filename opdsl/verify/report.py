"""A verdict as one HTML file, with no scripts and nothing to fetch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from opdsl import templating
from opdsl.numerics.dtypes import Array
from opdsl.records import record
from opdsl.staging import staged
from opdsl.verify.bounds import ulps_between
from opdsl.verify.comparison import Findings
from opdsl.verify.files import Files, bits_of
from opdsl.verify.judge import Judged
from opdsl.verify.verdict import FileVerdict, Verdict

_MOST_CELLS = 64, 128
_LONG_ROW = 128  # a tensor of one row is folded at a multiple of this
# Each class of errors ends at one of these, in ulps. One more takes the rest, and one NaN and Inf.
_EDGES = (0, 1, 2, 4, 16, 256, 4096, 2**16, 2**20)
_LABELS = ("0", "1", "2", "≤4", "≤16", "≤256", "≤4K", "≤64K", "≤1M", ">1M", "NaN, Inf")


@record
class Run:
    """Neighbouring cells of one colour."""

    row: int
    column: int
    length: int
    level: int  # an index into the labels
    is_wrong: bool


@record
class Picture:
    """The errors of one result, by place and by size."""

    shape: tuple[int, int]
    is_folded: bool
    cell_shape: tuple[int, int]
    grid: tuple[int, int]
    runs: Sequence[Run]
    right: Sequence[int]  # elements of the file at each level
    wrong: Sequence[int]


def draw(files: Files, findings: Findings) -> Picture:
    layout = files.layout
    columns = layout.columns
    if is_folded := columns == layout.size > _LONG_ROW:
        columns = _LONG_ROW * 2 ** max(0, (layout.size.bit_length() - 14) // 2)
    shape = -(-layout.size // columns), columns
    height, width = (-(-size // most) for size, most in zip(shape, _MOST_CELLS, strict=True))
    grid = -(-shape[0] // height), -(-shape[1] // width)
    # A wrong element outranks any right one, so that it shows in a cell of thousands.
    ranks = np.zeros(grid, int)
    counts = np.zeros(2 * len(_LABELS), int)
    for start, golden, actual in files.windows():
        positions = layout.locate(np.arange(start, start + golden.size))
        golden, actual, positions = (each[positions >= 0] for each in (golden, actual, positions))
        is_wrong = findings.is_wrong[positions] & (bits_of(golden) != bits_of(actual))
        rank = _levels(ulps_between(golden, actual, files.dtype)) + len(_LABELS) * is_wrong
        counts += np.bincount(rank, minlength=len(counts))
        rows, places = np.divmod(positions[rank > 0], columns)
        np.maximum.at(ranks, (rows // height, places // width), rank[rank > 0])
    right, wrong = counts.reshape(2, -1).tolist()
    return Picture(shape, is_folded, (height, width), grid, list(_runs(ranks)), right, wrong)


def _runs(ranks: Array) -> Iterator[Run]:
    for row, line in enumerate(ranks.tolist()):
        for rank, columns in itertools.groupby(range(len(line)), line.__getitem__):
            first, *others = columns
            if rank:
                yield Run(row, first, 1 + len(others), rank % len(_LABELS), rank >= len(_LABELS))


def _levels(ulps: Array) -> Array:
    return np.where(np.isinf(ulps), len(_LABELS) - 1, np.searchsorted(_EDGES, ulps))


class Report:
    """Draws each result while its findings are at hand."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sections: list[tuple[FileVerdict, Picture | None]] = []

    def add(self, judged: Judged) -> None:
        with np.errstate(all="ignore"):
            picture = (
                draw(*judged.compared) if judged.compared and judged.verdict.differing else None
            )
        self._sections.append((judged.verdict, picture))

    def write(self, verdict: Verdict) -> None:
        environment = templating.environment("report", log=np.log1p, grouped="{:,}".format)
        sections = sorted(self._sections, key=lambda section: section[0].passed)
        page = environment.get_template("report.html.j2")
        text = page.render(verdict=verdict, sections=sections, labels=_LABELS)
        with staged(self._path.parent) as staging:
            staging.path_for(self._path.name).write_bytes(text.encode(errors="backslashreplace"))
            staging.commit()
