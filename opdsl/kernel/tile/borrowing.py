"""Puts idle memory to use in routines that reduce rows, where each call's start weighs most."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from opdsl.ir.sizes import Size
from opdsl.kernel.tile.allocation import may_overwrite
from opdsl.kernel.tile.routines import Routine
from opdsl.kernel.tile.statements import (
    Body,
    For,
    If,
    Instruction,
    Load,
    Reduce,
    Rowwise,
    Spread,
    Statement,
    View,
    renamed,
    statements_in,
)

_TILE_ROWS = Size.of("$tileRows")
_LENT = 64  # elements for each row: eight blocks


def borrowing(routine: Routine) -> Routine:
    """It follows the allocation."""
    leaves = [x for x in statements_in(routine.body) if not isinstance(x, For | If)]
    reductions = [x for x in leaves if isinstance(x, Reduce)]
    if not reductions or _TILE_ROWS.dims.isdisjoint(x.name for x in routine.sizes):
        return routine
    homes = dict(_in_loaded_tiles(routine, leaves))
    body = renamed(routine.body, homes)
    for scratch in (x.scratch for x in reductions if x.scratch):
        is_ample = routine.buffers[scratch.buffer].count.is_at_least(_TILE_ROWS * _LENT)
        users = (x for x in leaves if scratch.buffer in x.buffers)
        if is_ample and all(getattr(x, "scratch", None) == scratch for x in users):
            body = _lending(body, scratch)
            break
    buffers = {name: buffer for name, buffer in routine.buffers.items() if name not in homes}
    return replace(routine, body=body, buffers=buffers)


def _in_loaded_tiles(routine: Routine, leaves: list[Statement]) -> Iterator[tuple[str, str]]:
    """Each buffer that can live in the doubled one from which it is first computed, and that one.

    No load comes later for it, since a load waits for all the arithmetic on the tile before last.
    """
    for loop in (x for x in statements_in(routine.body) if isinstance(x, For) and x.is_tiled):
        inside = {*map(id, statements_in(loop.body))}
        for home in dict.fromkeys(x.view.buffer for x in loop.body if isinstance(x, Load)):
            last = [x for x in loop.body if home in x.buffers][-1]
            if not isinstance(last, Instruction) or (name := last.result.buffer) == home:
                continue
            own, its = routine.buffers[name], routine.buffers[home]
            users = [x for x in leaves if name in x.buffers]
            is_fresh = users[0] is last and all(x.buffer != name for x in last.read)
            is_local = all(id(x) in inside for x in leaves if {name, home} & {*x.buffers})
            is_alike = not own.is_held and replace(own, is_doubled=True) == its != own
            if is_fresh and is_local and is_alike and home in may_overwrite(last, name):
                yield name, home


def _lending(body: Body, scratch: View) -> Body:
    """A value for each row can then be repeated, so that a few calls take all the rows."""

    def changed(statement: Statement) -> Statement:
        match statement:
            case For() | If():
                return replace(statement, body=_lending(statement.body, scratch))
            case Rowwise(result, spreads=(Spread.TILE, Spread.ROWS), rows=rows):
                is_of_tile = rows in (Size.of("$rows"), _TILE_ROWS)
                if is_of_tile and result.dtype is scratch.dtype:
                    return replace(statement, scratch=scratch)
        return statement

    return tuple(map(changed, body))
