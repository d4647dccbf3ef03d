"""For each statement, the name in the spec that it works towards."""

from __future__ import annotations

import re
from collections.abc import Collection

from opdsl.kernel.tile.routines import Routine, TiledKernel, TiledStage
from opdsl.kernel.tile.statements import Load, Place, Statement, Store, parts_of, statements_in


def names_of_statements(kernel: TiledKernel, names: Collection[str]) -> dict[int, str]:
    """By their `id`. A step without one of `names` counts towards the next that has one."""
    found: dict[int, str] = {}
    uses: dict[str, str] = {}  # of each workspace

    def known(name: str) -> str | None:
        """A member of a list, or a second workspace for one tensor, has a number after it."""
        return next((x for x in (name, re.sub(r"[_\d]+$", "", name)) if x in names), None)

    def follow(stage: TiledStage, routine: Routine) -> None:
        written = [
            x for memory in stage.writes if (x := known(memory.name) or uses.get(memory.name))
        ]
        latest = written[0] if written else ""
        inputs = {memory.name for memory in stage.reads if memory.role == "input"}
        for statement in reversed(list(statements_in(routine.body))):
            if isinstance(statement, Store):
                memory = statement.place.memory
                latest = known(memory) or uses.get(memory, latest)
            found[id(statement)] = latest = known(statement.remark) or latest
            if isinstance(statement, Load) and statement.place.memory in inputs:
                found[id(statement)] = known(statement.place.memory) or latest
        uses.update({x: latest for x in _memories(routine.body) if x not in uses})

    for stage in reversed(kernel.stages):
        for routine in (*stage.routines, *stage.cube_routines):
            follow(stage, routine)
    return found


def _memories(body: tuple[Statement, ...]) -> set[str]:
    return {part.memory for part in parts_of(body) if isinstance(part, Place)}
