"""The model's estimate of when each pipe works. No chip has been timed for it here."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from opdsl.support.estimates import Pipe, Shares


class Step(NamedTuple):
    """Times are in microseconds."""

    pipe: Pipe
    core: int
    start: float
    end: float
    call: str
    place: str


@dataclass(frozen=True)
class Timeline(Shares):
    """Of one run of a program, whose launches follow each other. Every time is an estimate."""

    steps: tuple[Step, ...] = field(repr=False)  # of the block that ends last

    @staticmethod
    def parse(text: str) -> Timeline:
        totals, start = [0.0] * 4, 0.0
        busy: dict[tuple[Pipe, str], float] = defaultdict(float)
        steps = []
        for kind, *fields in (line.split("\t", 8) for line in text.splitlines()):
            if kind == "launch":
                start = totals[1]
                totals = [total + float(x) / 1000 for total, x in zip(totals, fields, strict=True)]
                continue
            pipe, core = Pipe(fields[0], fields[2]), fields[1]
            if kind == "busy":
                busy[pipe, core] += float(fields[3]) / 1000
            else:
                begins, ends = (start + float(x) / 1000 for x in fields[3:5])
                steps.append(
                    Step(pipe, int(core), begins, ends, fields[5], f"{fields[7]}:{fields[6]}")
                )
        launching, whole, memory, l2 = totals
        pipes: dict[Pipe, float] = {}
        for (pipe, _), time in busy.items():
            if time:
                pipes[pipe] = max(pipes.get(pipe, 0), time / whole)
        launching, memory, l2 = (time and time / whole for time in (launching, memory, l2))
        return Timeline(whole, launching, memory, l2, pipes, tuple(steps))

    def trace(self) -> str:
        """In the trace event format, which Perfetto opens."""
        cores = dict.fromkeys((step.pipe.kind, step.core) for step in self.steps)
        ids = {core: number for number, core in enumerate(cores, 1)}
        lanes = dict.fromkeys(
            (ids[step.pipe.kind, step.core], step.pipe.name) for step in self.steps
        )
        threads = {lane: number for number, lane in enumerate(lanes, len(ids) + 1)}
        events: list[dict[str, object]] = [
            dict(ph="M", name="process_name", pid=pid, args={"name": f"{kind} core {index}"})
            for (kind, index), pid in ids.items()
        ]
        events += [
            dict(ph="M", name="thread_name", pid=pid, tid=tid, args={"name": name})
            for (pid, name), tid in threads.items()
        ]
        ends: dict[int, float] = defaultdict(float)
        for step in sorted(self.steps, key=lambda step: step.end):
            pid = ids[step.pipe.kind, step.core]
            tid = threads[pid, step.pipe.name]
            start, end = (
                max(round(step.start, 3), ends[tid]),
                round(step.end, 3),
            )  # none may overlap
            ends[tid], where = end, dict(pid=pid, tid=tid, args={"at": step.place})
            events.append(
                dict(ph="X", name=step.call, ts=start, dur=round(end - start, 3), **where)
            )
        about = {"estimated_microseconds": self.microseconds, "bound": self.bound}
        return (
            json.dumps({"traceEvents": events, "displayTimeUnit": "ns", "otherData": about}) + "\n"
        )
