"""Schedules as text, for `opdsl emit --show schedule`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from opdsl.kernel.loops.holes import Hole
from opdsl.kernel.loops.nest import Stage, Step, leaves_of
from opdsl.kernel.loops.printer import print_ranges
from opdsl.kernel.schedule.schedule import Schedule


def print_schedules(steps: Sequence[Step], schedules: Mapping[Stage, Sequence[Schedule]]) -> str:
    lines = []
    for number, step in enumerate(leaves_of(steps)):
        written = ", ".join(dict.fromkeys(memory.name for memory in step.writes))
        if isinstance(step, Hole):
            lines += [f"stage {number} writes {written} {{", *(f"  {x}" for x in step.walks()), "}"]
            continue
        if not isinstance(step, Stage):
            lines.append(f"stage {number} writes {written}, and has no schedule")
            continue
        for choice, schedule in enumerate(schedules[step]):
            lines.append("or else {" if choice else f"stage {number} writes {written} {{")
            lines += [*(f"  {line}" for line in _lines(schedule, step)), "}"]
    return "\n".join(lines)


def _lines(schedule: Schedule, stage: Stage) -> Iterator[str]:
    roles = {
        "jobs over ": [axis for axis in schedule.order if axis in stage.outer],
        "inner loops over ": [axis for axis in schedule.order if axis not in stage.outer],
    }
    yield from (print_ranges(words, axes, stage) for words, axes in roles.items() if axes)
    for role, axes in (("rows", schedule.rows), ("columns", schedule.columns)):
        yield from [f"tile {role} along {', '.join(axes)}"] if axes else []
    yield from [f"layers along {schedule.layers}"] if schedule.layers else []
    yield from ["one element"] * (not schedule.order)
    yield from schedule.notes
