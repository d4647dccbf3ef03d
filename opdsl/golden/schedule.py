"""Shares the cores among cases: small ones run side by side, and a large one takes them all."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from opdsl.support.results import WrittenCase

Progress: TypeAlias = Callable[[float], None]  # takes the share of the work that is done

_LARGE_BYTES = 8 << 20
_OVERHEAD_BYTES = 1 << 18  # an empty case takes about as long as this much data
_FEWEST_FOR_A_FORK = 3


class Job(Protocol):
    @property
    def byte_count(self) -> int: ...

    def write(self, threads: int, progress: Progress) -> WrittenCase: ...


def unwatched(share: float) -> None:
    """The `Progress` of a run that shows none."""


def usable_cores() -> int:
    """Those that this process may use, which in a container are often not all."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def run(jobs: Sequence[Job], cores: int, progress: Progress) -> list[WrittenCase]:
    weights = {job: job.byte_count + _OVERHEAD_BYTES for job in jobs}
    total, done = sum(weights.values()), 0
    small = [job for job in jobs if weights[job] < _LARGE_BYTES]
    written: dict[Job, WrittenCase] = {}
    if (processes := min(cores, len(small) // _FEWEST_FOR_A_FORK)) > 1:
        from opdsl.golden.workers import forked_map  # which a few cases need not wait for

        reached = [0, *itertools.accumulate(weights[job] for job in small)]
        results = forked_map(
            lambda job: job.write(1, unwatched),
            small,
            processes,
            lambda count: progress(reached[count] / total),
        )
        written, done = dict(zip(small, results, strict=True)), reached[-1]
        progress(done / total)
    for job in jobs:
        if job not in written:
            written[job] = job.write(cores, part_of(progress, done / total, weights[job] / total))
            done += weights[job]
            progress(done / total)
    return [written[job] for job in jobs]


def part_of(whole: Progress, start: float, width: float) -> Progress:
    return lambda share: whole(start + share * width)
