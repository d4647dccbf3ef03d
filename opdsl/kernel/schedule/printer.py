"""Schedules as text, for `opdsl emit --show schedule` and for the project's record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from opdsl.kernel.loops.holes import Hole
from opdsl.kernel.loops.nest import Stage, Step, leaves_of
from opdsl.kernel.loops.printer import print_ranges
from opdsl.kernel.loops.products import Product
from opdsl.kernel.schedule.schedule import TILE_SIZES, Schedule, Structure

STRUCTURES = {
    "own code in place of the library": ("has_own_code", True),
    "no stages stay in the unified buffer": ("has_residents", False),
    "results are summed beside the others": ("has_tallies", True),
    "windows of windows take one stage": ("nests_windows", True),
    "scans read the parts of joins": ("scans_joins", True),
}
COUNTS = {"cores": "cores", "cores to a job": "parts"}
PINS = {
    "single buffers": ("depth", 1),
    "double buffers": ("depth", 2),
    "inputs bypass L2": ("bypasses_l2", 1),
    "nothing bypasses L2": ("bypasses_l2", -1),
}


def print_schedules(
    steps: Sequence[Step],
    schedules: Mapping[Stage, Sequence[Schedule]],
    blocks: Mapping[Product, Schedule],
    structure: Structure,
) -> str:
    lines = [f"store {name}" for name in structure.stored]
    lines += (words for words, (name, x) in STRUCTURES.items() if getattr(structure, name) == x)
    for number, step in enumerate(leaves_of(steps)):
        head = f"stage {number} writes {written_by(step)}"
        if isinstance(step, Product):
            own = (
                _pins(blocks[step]) if step in blocks else ["# the host chooses the product's tile"]
            )
            lines += [f"{head} {{", *(f"  {line}" for line in own), "}"]
            continue
        if not isinstance(step, Stage):
            lines.append(f"{head}, and has no schedule")
            lines += (f"#   {walk}" for walk in (step.walks() if isinstance(step, Hole) else ()))
            continue
        for choice, schedule in enumerate(schedules[step]):
            lines.append("or else {" if choice else f"{head} {{")
            lines += [*(f"  {line}" for line in _lines(schedule, step)), "}"]
    return "\n".join(lines)


def written_by(step: Step) -> str:
    return ", ".join(dict.fromkeys(memory.name for memory in step.writes))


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
    yield from _pins(schedule)


def _pins(schedule: Schedule) -> Iterator[str]:
    tile, pins = dict(schedule.tile), schedule.pins._asdict()
    yield from (f"tile of {tile[name]} {role}" for role, name in TILE_SIZES.items() if name in tile)
    yield from (f"{pins[name]} {words}" for words, name in COUNTS.items() if pins[name])
    yield from (words for words, (name, x) in PINS.items() if pins[name] == x)
