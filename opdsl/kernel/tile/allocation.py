"""Lets buffers that are never needed together share memory, and so leaves room for larger tiles."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from opdsl.kernel.loops.indices import larger
from opdsl.kernel.target.operations import VECTOR
from opdsl.kernel.tile.routines import BUFFER_STEP, Buffer, Routine
from opdsl.kernel.tile.statements import (
    Body,
    For,
    If,
    Rowwise,
    Sort,
    Split,
    Spread,
    Statement,
    Vector,
    View,
    renamed,
    statements_in,
)

_AMPLE_BYTES = 40 * 1024  # for a routine's smallest tile


@dataclass
class _Life:
    """From and to a place in the order of the statements."""

    start: int
    end: int


def allocated(routine: Routine) -> Routine:
    statements = list(statements_in(routine.body))
    lives = _lives(routine, statements)
    slots: dict[str, str] = {}  # for each buffer, the first that had its memory
    tenants: dict[str, str] = {}  # for each of those, the latest
    for name in sorted(lives, key=lambda each: lives[each].start):
        start, buffer = lives[name].start, routine.buffers[name]
        replaced = may_overwrite(statements[start], name)
        free = [
            slot
            for slot, tenant in tenants.items()
            if lives[tenant].end < start or (lives[tenant].end == start and tenant in replaced)
            if _has_room(routine.buffers[slot], buffer)
        ]
        ranked = ((routine.buffers[x].dtype.bits, tenants[x] not in replaced, x) for x in free)
        slots[name] = min(ranked, key=lambda each: each[:2], default=(name,))[-1]
        tenants[slots[name]] = name
    buffers = {name: buffer for name, buffer in routine.buffers.items() if name in tenants}
    sorts = any(isinstance(x, Sort | Split) for x in statements)  # which gain most from long tiles
    if sorts or is_cramped(replace(routine, buffers=buffers)):
        slots, buffers = _packed(slots, buffers, lives)
    return replace(routine, buffers=buffers, body=_without_idle_moves(renamed(routine.body, slots)))


def is_cramped(routine: Routine) -> bool:
    return routine.least_bytes > _AMPLE_BYTES


def _packed(
    slots: Mapping[str, str], buffers: Mapping[str, Buffer], lives: Mapping[str, _Life]
) -> tuple[dict[str, str], dict[str, Buffer]]:
    """Slots of any sizes share memory too. That may cost waits, so other routines do without."""
    homes: dict[str, str] = {}
    packed: dict[str, Buffer] = {}
    taken: dict[str, set[int]] = {}
    for slot, buffer in buffers.items():
        own = (lives[name] for name in slots if slots[name] == slot)
        times = {at for life in own for at in range(life.start, life.end + 1)}
        free = (
            other
            for other, its in packed.items()
            if its.dtype.bits == buffer.dtype.bits and times.isdisjoint(taken[other])
            if its.is_doubled == buffer.is_doubled
        )
        home = homes[slot] = next(free, slot)
        first = packed.get(home, buffer)
        packed[home] = replace(first, count=larger(first.count, buffer.count))
        taken[home] = taken.get(home, set()) | times
    return {name: homes[slot] for name, slot in slots.items()}, packed


def _lives(routine: Routine, statements: list[Statement]) -> dict[str, _Life]:
    lives: dict[str, _Life] = {}
    loops = []
    for at, statement in enumerate(statements):
        own = replace(statement, body=()) if isinstance(statement, For | If) else statement
        for name in own.buffers:
            lives.setdefault(name, _Life(at, at)).end = at
        if isinstance(statement, For):
            loops.append((statement, _Life(at, at + len(list(statements_in([statement]))))))
    for name, life in lives.items():
        buffer = routine.buffers[name]
        around = [span for loop, span in loops if name in loop.buffers]
        tiled = [span for loop, span in loops if loop.is_tiled and name in loop.buffers]
        # Two copies that shared a doubled buffer within one turn would wait for each other.
        innermost = [x for x in tiled if not any(x.start < y.start < x.end for y in tiled)]
        spans = around if buffer.is_held else innermost if buffer.is_doubled else []
        first = life.start
        life.start = min([life.start, *(span.start for span in spans)])
        life.end = max([life.end, *(x.end - 1 for x in spans)])
        # What a loop finds made before it must last for every turn.
        life.end = max([life.end, *(x.end for x in around if x.start > first and x not in spans)])
    return lives


def _has_room(slot: Buffer, buffer: Buffer) -> bool:
    if slot.is_doubled != buffer.is_doubled:
        return False
    if not slot.dtype.bits >= buffer.dtype.bits > slot.dtype.bits // 8:
        return False
    # A small buffer must not take the place of a whole tile's, for which another would be needed.
    if slot.count == buffer.count or "$tileCols" in slot.count.dims:
        return slot.count == buffer.count
    is_least = (buffer.count.constant or BUFFER_STEP + 1) <= BUFFER_STEP
    return is_least or slot.count.is_at_least(buffer.count)


def may_overwrite(statement: Statement, name: str) -> set[str]:
    """The operands that may share their memory with the buffer `name`, if that is the result."""
    operands: list[View] = []
    if isinstance(statement, Vector) and VECTOR[statement.operation].is_in_place:
        operands = [each for each in statement.operands if isinstance(each, View)]
    elif isinstance(statement, Rowwise):
        pairs = zip(statement.operands, statement.spreads, strict=True)
        operands = [operand for operand, spread in pairs if spread is Spread.TILE]
    else:
        return set()
    result = statement.result
    fitting = [
        x for x in operands if (x.dtype.bits, x.offset) == (result.dtype.bits, result.offset)
    ]
    others = {x.buffer for x in statement.read if x not in fitting}
    return {x.buffer for x in fitting} - others if result.buffer == name else set()


def _without_idle_moves(body: Body) -> Body:
    return tuple(
        replace(each, body=_without_idle_moves(each.body)) if isinstance(each, For | If) else each
        for each in body
        if not (
            isinstance(each, Vector) and (each.operation, each.operands) == ("move", (each.result,))
        )
    )
