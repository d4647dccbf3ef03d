"""A kernel as text, at each level on its way from a program to Ascend C."""

from __future__ import annotations

from collections.abc import Callable

from opdsl.ir.program import Program, spell_settings
from opdsl.kernel.loops.printer import print_loops
from opdsl.kernel.pipeline import Compilation
from opdsl.kernel.tile.printer import print_tiles
from opdsl.support.errors import error, suggestion_or_list

_PRINTERS: dict[str, Callable[[Compilation], str]] = {
    "loops": lambda levels: print_loops(levels.steps),
    "schedule": lambda levels: levels.schedule,
    "tiles": lambda levels: print_tiles(levels.tiles),
}


def check_level(level: str) -> None:
    if level not in _PRINTERS:
        raise error(f"--show {level}: no such level", hint=suggestion_or_list(level, _PRINTERS))


def print_level(level: str, program: Program, levels: Compilation, heading: str) -> str:
    """A schedule gets the heading, by which it can be read again."""
    params = spell_settings(program.variant)
    title = f"# {program.name} with {params}" if params else f"# {program.name}"
    return "\n".join([title, *[heading] * (level == "schedule"), _PRINTERS[level](levels)])
