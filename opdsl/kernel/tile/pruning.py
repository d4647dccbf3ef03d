"""Drops the variables that nothing reads."""

from __future__ import annotations

from dataclasses import replace

from opdsl.ir.sizes import Size
from opdsl.kernel.tile.routines import Routine
from opdsl.kernel.tile.statements import Body, For, If, Let, Register, parts_of


def pruned(routine: Routine) -> Routine:
    return replace(routine, body=_block(routine.body)[0])


def _block(body: Body) -> tuple[Body, set[str]]:
    """With the variables that it reads from outside."""
    kept, needed = [], set[str]()
    for statement in reversed(body):
        if isinstance(statement, Let):
            if statement.name not in needed:
                continue
            needed.remove(statement.name)
        own = statement
        if isinstance(statement, For | If):
            inner, outside = _block(statement.body)
            own, statement = replace(statement, body=()), replace(statement, body=inner)
            needed |= outside
        needed |= variables_of(own)
        kept.append(statement)
    return tuple(reversed(kept)), needed


def variables_of(whole: object) -> set[str]:
    names = set[str]()
    for part in parts_of(whole):
        if isinstance(part, Size):
            names |= part.dims
        elif isinstance(part, Register):
            names.add(part.name)
    return {name for name in names if name[0] == "$"}
