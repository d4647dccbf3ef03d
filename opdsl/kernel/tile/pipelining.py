"""Lets one tile's copies run beside another's arithmetic.

In a loop over tiles, loads go to the top and stores to the bottom, and their buffers are doubled.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from opdsl.ir.sizes import Size
from opdsl.kernel.tile.routines import Routine
from opdsl.kernel.tile.statements import (
    Body,
    Compress,
    Drain,
    Flip,
    For,
    If,
    Let,
    Load,
    Place,
    Register,
    Set,
    Statement,
    Store,
    only_stores,
    parts_of,
    statements_in,
)


def pipelined(routine: Routine) -> Routine:
    doubled: set[str] = set()
    mentions = _mentions(routine.body)

    def block(body: Body, is_in_loop: bool) -> Body:
        inside = [
            replace(each, body=block(each.body, is_in_loop or _is_tiled(each)))
            if isinstance(each, For | If) and not _only_copies(each)
            else each
            for each in body
        ]
        inside = _sorted(inside)
        if not is_in_loop:
            return tuple(inside)
        own = _mentions(body)
        copies = [x for each in body if _is_transfer(each) for x in statements_in([each])]
        fresh = [x.view.buffer for x in copies if isinstance(x, Load)]
        fresh += [
            name
            for name in (x.view.buffer for x in copies if isinstance(x, Store))
            if own[name] == mentions[name] and not routine.buffers[name].is_held
        ]
        for name in dict.fromkeys(x for x in fresh if not routine.buffers[x].is_single):
            doubled.add(name)
            first_use = next(at for at, x in enumerate(inside) if name in x.buffers)
            inside.insert(first_use, Flip(name))
        return tuple(inside)

    body = block(routine.body, is_in_loop=False)
    buffers = {name: replace(x, is_doubled=name in doubled) for name, x in routine.buffers.items()}
    return replace(routine, body=body, buffers=buffers)


def _is_tiled(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.is_tiled


def _mentions(body: Body) -> Counter[str]:
    leaves = (x for x in statements_in(body) if not isinstance(x, For | If))
    return Counter(name for statement in leaves for name in statement.buffers)


def _only_copies(statement: Statement) -> bool:
    """Whether it is a copy, or a loop of copies that make up one tile."""
    if isinstance(statement, If) or _is_tiled(statement):
        return False
    inside = list(statements_in([statement]))
    is_plain = all(isinstance(x, Load | Store | For | If | Let) for x in inside)
    return is_plain and any(isinstance(x, Load | Store) for x in inside)


def _is_transfer(statement: Statement) -> bool:
    return _only_copies(statement) or only_stores(statement)


def _sorted(body: list[Statement]) -> list[Statement]:
    """Loads as early as they can be, and stores as late."""
    early: list[Statement] = []
    for statement in body:
        at = len(early)
        while _is(statement, Load) and at and not _is(early[at - 1], Load):
            if not _commute(early[at - 1], statement):
                break
            at -= 1
        early.insert(at, statement)
    late: list[Statement] = []
    for statement in reversed(early):
        at = 0
        while _is(statement, Store) and at < len(late) and not _is(late[at], Store):
            if not _commute(statement, late[at]):
                break
            at += 1
        late.insert(at, statement)
    return late


def _is(statement: Statement, kind: type[Statement]) -> bool:
    return _only_copies(statement) and any(isinstance(x, kind) for x in statements_in([statement]))


def _commute(first: Statement, second: Statement) -> bool:
    both = list(statements_in([first, second]))
    if any(isinstance(x, Drain) or _is_tiled(x) for x in both):
        return False
    (a_uses, a_changes), (b_uses, b_changes) = _names(first), _names(second)
    return not (a_changes & b_uses or b_changes & a_uses)


def _names(statement: Statement) -> tuple[set[str], set[str]]:
    """The buffers, variables and tensors that it mentions, and those that it changes."""
    used, changed = set(statement.buffers), set[str]()
    for part in parts_of(statement):
        match part:
            case Size():
                used |= part.dims
            case Register(name):
                used.add(name)
            case Place(memory):
                used.add(f"[{memory}]")
            case Let(name) | Set(Register(name)) | Flip(name):
                changed.add(name)
            case Compress(result, kept):
                changed |= {result.buffer, kept.name}
            case Store(place=place):
                changed.add(f"[{place.memory}]")
            case Statement():
                changed |= {view.buffer for view in part.written}
    return used, changed
