"""Goes through two files a window at a time, and keeps what is wrong."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from opdsl.numerics.dtypes import Array, DType
from opdsl.verify.bounds import numbers_of
from opdsl.verify.criteria import Criterion, Ruling
from opdsl.verify.layouts import PADDING, SURROUND, Layout

# Gives a file's bytes. Each call maps it anew, so that pages that have been read are let go.
Source: TypeAlias = Callable[[], Array]

WINDOW_BYTES = 1 << 20
SHOWN = 5
_SAMPLED = 1 << 14


@dataclass(frozen=True)
class Files:
    """A golden and a result of the same size."""

    layout: Layout  # as elements
    golden: Source
    actual: Source

    @property
    def dtype(self) -> DType:
        """Of the stored elements, which may be wider than the tensor's."""
        return self.layout.stored[0]

    def elements(self, data: Array) -> Array:
        return self.dtype.from_bytes(np.asarray(data), [data.size * 8 // self.dtype.bits])

    def windows(self) -> Iterator[tuple[int, Array, Array]]:
        """The position of each window's first element, and its elements in both files."""
        for start in range(0, self.layout.byte_count, WINDOW_BYTES):
            golden, actual = (read()[start:][:WINDOW_BYTES] for read in (self.golden, self.actual))
            yield start * 8 // self.dtype.bits, self.elements(golden), self.elements(actual)

    def meaningful(self, padding: bool) -> Iterator[tuple[Array, Array]]:
        for start, golden, actual in self.windows():
            if self.layout.has("pad") and not padding:
                counts = self.layout.locate(np.arange(start, start + golden.size)) != PADDING
                golden, actual = golden[counts], actual[counts]
            yield golden, actual

    @functools.cached_property
    def logical_golden(self) -> Array:
        return self.layout.recover(self.golden())

    @functools.cached_property
    def logical_actual(self) -> Array:
        return self.layout.recover(self.actual())


@dataclass
class Findings:
    """The wrong elements: all of them counted and marked, and a fair sample of them in full."""

    is_wrong: Array  # by logical position
    differing: int = 0
    vague: int = 0
    outside: dict[int, int] = field(default_factory=lambda: {PADDING: 0, SURROUND: 0})
    samples: list[Array] = field(default_factory=list)

    @functools.cached_property
    def sample(self) -> Array:
        """Records in the order of the file, the first and the worst among them."""
        return np.concatenate(self.samples)


def bits_of(held: Array) -> Array:
    return held.view(f"<u{held.itemsize}")


def by_severity(golden: Array, actual: Array, dtype: DType) -> Array:
    """Indices from the largest error down, with NaNs and infinities first."""
    error = np.abs(numbers_of(actual, dtype) - numbers_of(golden, dtype))
    return np.argsort(-np.where(np.isnan(error), np.inf, error), kind="stable")


def compare(files: Files, criterion: Criterion, padding: bool) -> Findings:
    layout, dtype = files.layout, files.dtype
    findings = Findings(np.zeros(layout.size, bool))
    is_uniform = dtype is layout.dtype and not layout.has("insert") and not padding
    quota = max(_SAMPLED * WINDOW_BYTES // max(layout.byte_count, WINDOW_BYTES), 64)
    for start, golden, actual in files.windows():
        is_open = bits_of(golden) != bits_of(actual)
        if not (count := np.count_nonzero(is_open)):
            continue
        findings.differing += int(count)
        if is_uniform and criterion.sure_ulps:
            is_open &= ~_within_ulps(golden, actual, criterion.sure_ulps)
        offsets = np.flatnonzero(is_open)
        positions = layout.locate(offsets + start)
        if not padding:
            findings.differing -= int(np.count_nonzero(positions == PADDING))
            offsets, positions = offsets[positions != PADDING], positions[positions != PADDING]
        if offsets.size:
            golden, actual = golden[offsets], actual[offsets]
            ruling = _rule(files, criterion, positions, golden, actual)
            columns = dict(offset=offsets + start, position=positions, golden=golden, actual=actual)
            _record(findings, ruling, columns, dtype, quota)
    return findings


def _within_ulps(golden: Array, actual: Array, ulps: int) -> Array:
    """Neighbouring floats of one sign have neighbouring codes."""
    apart = bits_of(actual) - bits_of(golden)
    apart += apart.dtype.type(ulps)
    return np.asarray((apart <= 2 * ulps) & np.isfinite(golden) & np.isfinite(actual))


def _rule(
    files: Files, criterion: Criterion, positions: Array, golden: Array, actual: Array
) -> Ruling:
    """Only its own bits will do for what lies outside the tensor, or is a piece of a value."""
    is_value = (positions >= 0) & all(step.kind != "view" for step in files.layout.steps)
    if is_value.all():
        return criterion.rule(positions, golden, actual, files.dtype)
    numbers = numbers_of(golden, files.dtype)
    columns = [np.zeros_like(is_value), numbers.copy(), numbers.copy(), np.zeros_like(is_value)]
    if is_value.any():
        part = criterion.rule(positions[is_value], golden[is_value], actual[is_value], files.dtype)
        for column, values in zip(columns, vars(part).values(), strict=True):
            column[is_value] = values
    return Ruling(*columns)


def _record(
    findings: Findings, ruling: Ruling, columns: dict[str, Array], dtype: DType, quota: int
) -> None:
    wrong = np.flatnonzero(~ruling.is_right)
    if not wrong.size:
        return
    positions = columns["position"][wrong]
    findings.is_wrong[positions[positions >= 0]] = True
    findings.vague += int(np.count_nonzero(ruling.is_vague & ~ruling.is_right))
    for place in findings.outside:
        findings.outside[place] += int(np.count_nonzero(positions == place))
    worst = wrong[by_severity(columns["golden"][wrong], columns["actual"][wrong], dtype)[:SHOWN]]
    kept = np.unique([*wrong[:SHOWN], *worst, *wrong[:: wrong.size // quota | 1]])
    columns |= dict(low=ruling.low, high=ruling.high)
    fields = [(name, column.dtype) for name, column in columns.items()]
    findings.samples.append(np.rec.fromarrays([each[kept] for each in columns.values()], fields))
