"""Sifts two files down to the elements in doubt, and keeps those that are ruled wrong."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from opdsl.numerics.dtypes import Array, DType
from opdsl.verify.bounds.intervals import numbers_of
from opdsl.verify.criteria import Criterion
from opdsl.verify.files.layouts import PADDING, SURROUND
from opdsl.verify.files.windows import Files, bits_of
from opdsl.verify.ruling import Rule, Ruling

Columns: TypeAlias = dict[str, Array]

SHOWN = 5
_SAMPLED = 1 << 14
# Elements in doubt are ruled on together, since those of many windows may need the same blocks.
_BATCH = 1 << 19


@dataclass
class Findings:
    """The wrong elements: all of them counted and marked, and a fair sample of them in full."""

    is_wrong: Array  # by logical position
    differing: int = 0
    capped: int = 0  # where rounding leaves no digit to judge by
    outside: dict[int, int] = field(default_factory=lambda: {PADDING: 0, SURROUND: 0})
    samples: list[Array] = field(default_factory=list)

    @functools.cached_property
    def sample(self) -> Array:
        """Records in the order of the file, the first and the worst among them."""
        return np.concatenate(self.samples)


def by_severity(golden: Array, actual: Array, dtype: DType) -> Array:
    """Indices from the largest error down, with NaNs and infinities first."""
    error = np.abs(numbers_of(actual, dtype) - numbers_of(golden, dtype))
    return np.argsort(-np.where(np.isnan(error), np.inf, error), kind="stable")


def compare(files: Files, criterion: Criterion, padding: bool) -> Findings:
    findings = Findings(np.zeros(files.layout.size, bool))
    for batch in _batches(_doubts(files, criterion, padding, findings)):
        ruling = _rule(files, criterion, batch["position"], batch["golden"], batch["actual"])
        share = len(batch["offset"]) * files.dtype.bits / 8 / files.layout.byte_count
        _record(findings, ruling, batch, files.dtype, max(int(_SAMPLED * share), 4096))
    return findings


def _doubts(
    files: Files, criterion: Criterion, padding: bool, findings: Findings
) -> Iterator[Columns]:
    """What neither equal bits nor the cheap bound settle. It counts the differing ones too."""
    layout = files.layout
    is_uniform = files.dtype is layout.dtype and not layout.has("insert") and not padding
    for start, golden, actual in files.windows():
        is_open = bits_of(golden) != bits_of(actual)
        if not (count := np.count_nonzero(is_open)):
            continue
        findings.differing += int(count)
        if is_uniform and criterion.sure_ulps:
            is_open &= ~_within_ulps(golden, actual, criterion.sure_ulps)
        at = np.flatnonzero(is_open)
        positions = layout.locate(at + start)
        if not padding:
            findings.differing -= int(np.count_nonzero(positions == PADDING))
            at, positions = at[positions != PADDING], positions[positions != PADDING]
        if at.size:
            yield dict(offset=at + start, position=positions, golden=golden[at], actual=actual[at])


def _batches(parts: Iterator[Columns]) -> Iterator[Columns]:
    for first in parts:
        batch, count = [first], len(first["offset"])
        while count < _BATCH and (part := next(parts, None)):
            batch.append(part)
            count += len(part["offset"])
        yield {name: np.concatenate([each[name] for each in batch]) for name in first}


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
    ruling = Ruling(np.zeros_like(is_value), numbers, numbers, Rule.EXACT)
    if not (at := np.flatnonzero(is_value)).size:
        return ruling
    return ruling.amended(at, criterion.rule(positions[at], golden[at], actual[at], files.dtype))


def _record(findings: Findings, ruling: Ruling, columns: Columns, dtype: DType, quota: int) -> None:
    wrong = np.flatnonzero(~ruling.is_right)
    if not wrong.size:
        return
    positions = columns["position"][wrong]
    findings.is_wrong[positions[positions >= 0]] = True
    rule = np.broadcast_to(ruling.rule, ruling.is_right.shape).astype(np.uint8)
    findings.capped += int(np.count_nonzero(rule[wrong] == Rule.CAP))
    for place in findings.outside:
        findings.outside[place] += int(np.count_nonzero(positions == place))
    worst = wrong[by_severity(columns["golden"][wrong], columns["actual"][wrong], dtype)[:SHOWN]]
    kept = np.unique([*wrong[:SHOWN], *worst, *wrong[:: wrong.size // quota | 1]])
    columns |= dict(low=ruling.low, high=ruling.high, rule=rule)
    fields = [(name, column.dtype) for name, column in columns.items()]
    findings.samples.append(np.rec.fromarrays([each[kept] for each in columns.values()], fields))
