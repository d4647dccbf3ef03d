"""A kernel as text, at each level on its way from a program to Ascend C."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opdsl.ir.program import Program, spell_settings
from opdsl.kernel.lengths import with_shape_reports
from opdsl.kernel.loops.printer import print_loops
from opdsl.kernel.pipeline import Compilation, compiled
from opdsl.kernel.schedule.printer import print_schedules
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.printer import print_tiles
from opdsl.support.errors import error, suggestion_or_list

_PRINTERS: dict[str, Callable[[Compilation], str]] = {
    "loops": lambda levels: print_loops(levels.steps),
    "schedule": lambda levels: print_schedules(levels.steps, levels.schedules),
    "tiles": lambda levels: print_tiles(levels.tiles),
}


def print_level(level: str, programs: Sequence[Program], target: Target) -> str:
    if level not in _PRINTERS:
        raise error(f"--show {level}: no such level", hint=suggestion_or_list(level, _PRINTERS))
    return "\n\n".join(
        f"# {_title(program)}\n{_PRINTERS[level](compiled(with_shape_reports(program), target))}"
        for program in programs
    )


def _title(program: Program) -> str:
    params = spell_settings(program.variant)
    return f"{program.name} with {params}" if params else program.name
