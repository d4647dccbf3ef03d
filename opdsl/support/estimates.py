"""Estimates of a kernel's time. No chip has been timed for them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

_LEAST_BOUND = 0.6  # of the time; if nothing is busy for so long, the pipes wait for each other
_UNITS = {"S": "the scalar unit", "V": "the vector unit", "M": "the cube unit", "FIX": "Fixpipe"}
_MOST_LINES, _WIDEST_LINE = 5, 80


class Pipe(NamedTuple):
    kind: str  # of core: "vector" or "cube"
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True)
class Shares:
    """An estimated time, and how much of it each part of the chip is busy."""

    microseconds: float
    launching: float  # this and the next two are shares of that time
    memory: float
    l2: float
    pipes: dict[Pipe, float]  # the share for which each is busy, on the core where it is most so

    @property
    def bound(self) -> str:
        """A pipe that copies is also busy while it waits for memory, so memory is named first."""
        shared = {"global memory": self.memory, "L2": self.l2, "the launch": self.launching}
        own = [(share, _UNITS.get(pipe.name, str(pipe))) for pipe, share in self.pipes.items()]
        computing = [(share, name) for share, name in own if name in _UNITS.values()]
        for group in [*zip(shared.values(), shared, strict=True), *computing], own:
            share, name = max(group, default=(0, ""))
            if share >= _LEAST_BOUND:
                return name
        return "waits between its pipes"

    def __str__(self) -> str:
        shares = [*self.pipes.items(), ("global memory", self.memory), ("L2", self.l2)]
        busy = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005)
        busy = busy or "nothing"
        return f"estimated {self.microseconds:,.1f} µs, bound by {self.bound}\nbusy: {busy}"


class CostlyLine(NamedTuple):
    place: str  # the file and the line's number
    text: str
    microseconds: float  # its estimated part of the time


@dataclass(frozen=True)
class Estimate(Shares):
    """Of one case, from the kernel's tile IR and the shapes alone."""

    op: str
    case: str | None  # None for the defaults, with any changes
    arch: str
    limit: (
        float  # in microseconds: the least time in which the chip could move or multiply the data
    )
    lines: tuple[CostlyLine, ...]  # of the spec, the costliest first
    assumptions: tuple[str, ...]  # about data on which the time depends
    stages: tuple[str, ...]  # what the host chooses for each, and its estimated time

    def __str__(self) -> str:
        lines = [super().__str__(), f"the hardware's limit is an estimated {self.limit:,.1f} µs"]
        for place, text, microseconds in self.lines[:_MOST_LINES]:
            if (share := microseconds / self.microseconds) >= 0.005:
                short = text if len(text) <= _WIDEST_LINE else f"{text[: _WIDEST_LINE - 3]}..."
                lines.append(f"{share:4.0%} {place}: {short}")
        return "\n".join([*lines, *(f"assumes that {each}" for each in self.assumptions)])
