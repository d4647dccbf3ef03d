"""A verdict as one HTML file, with no scripts and nothing to fetch."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opdsl.numerics.dtypes import Array
from opdsl.support import templating
from opdsl.support.errors import error
from opdsl.support.staging import check_room, staged
from opdsl.verify.bounds.intervals import ulps_between
from opdsl.verify.comparison import Findings
from opdsl.verify.files.windows import Files, bits_of
from opdsl.verify.judge import Judged
from opdsl.verify.verdict import FileVerdict, Verdict

_MOST_CELLS = 64, 128
_LONG_ROW = 128  # a tensor of one row is folded at a multiple of this
# Each class of errors ends at one of these, in ulps. One more takes the rest, and one NaN and Inf.
_EDGES = (0, 1, 2, 4, 16, 256, 4096, 2**16, 2**20)
_LABELS = ("0", "1", "2", "≤4", "≤16", "≤256", "≤4K", "≤64K", "≤1M", ">1M", "NaN, Inf")
_DOCTYPE = b"<!DOCTYPE html>\n"
# How release 0.1.0 began a page. It had no seal.
_UNSEALED = (
    rb'\s*<!DOCTYPE html>\s<html lang="en">\s<head>\s(<meta [^>]*>\s){2}<title>opdsl verify: '
)


@dataclass(frozen=True)
class Run:
    """Neighbouring cells of one colour."""

    row: int
    column: int
    length: int
    level: int  # an index into the labels
    is_wrong: bool


@dataclass(frozen=True)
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
        check_room(path.parent, [path.name])
        if path.suffix.lower() not in (".html", ".htm"):  # so that it is no file of a case
            raise error(f"--report {path}: the name must end in .html")
        _check_replaceable(path)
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
            _check_replaceable(self._path)
            body = text.encode(errors="backslashreplace").partition(_DOCTYPE)[2]
            staging.path_for(self._path.name).write_bytes(_sealed(body))
            staging.commit()


def _sealed(body: bytes) -> bytes:
    """A page says that it is opdsl's, and shows whether it has been edited."""
    return _DOCTYPE + f"<!-- opdsl {hashlib.sha256(body).hexdigest()} -->\n".encode() + body


def _check_replaceable(path: Path) -> None:
    if os.path.lexists(path):
        page = path.read_bytes() if path.is_file() else b"?"
        if page and page != _sealed(page.split(b"\n", 2)[-1]) and not re.match(_UNSEALED, page):
            message = f"--report: {path} is in the way, and is no report as opdsl wrote it"
            raise error(message, hint="move it away, or choose another name")
