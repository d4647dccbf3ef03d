"""About how long a routine keeps its busiest core, as a formula that the host sizes its tiles by.

The figures are rough. They only have to rank one tiling against another.
"""

from __future__ import annotations

from collections import defaultdict

from opdsl.ir.sizes import ONE, ZERO, Opaque, Size
from opdsl.kernel.loops.indices import is_known_to_host, substituted
from opdsl.kernel.target.operations import VECTOR
from opdsl.kernel.tile.routines import Routine
from opdsl.kernel.tile.statements import (
    Body,
    Compress,
    Copy,
    For,
    Gather,
    If,
    Let,
    LibraryCall,
    Meet,
    Place,
    Reduce,
    Rowwise,
    Scalar,
    Set,
    Sort,
    Statement,
    Vector,
)

CYCLE = 256  # units of time, so that a plain instruction takes one for each byte
_INSTRUCTION, _COPY, _RUN, _SCALAR, MEETING = (n * CYCLE for n in (24, 100, 4, 4, 1500))
_FETCH = 60 * CYCLE  # of one element of global memory, by the scalar unit
_COPIED_BYTE, _GATHERED_ELEMENT, _CALLED_ELEMENT, _SORTED_ELEMENT = 16, 64, 40, 400


def time_of(routine: Routine) -> dict[tuple[Size, ...], Size]:
    """A sum of products: for the turns of each nest of loops, the time of one turn."""
    terms: dict[tuple[Size, ...], Size] = defaultdict(lambda: ZERO)
    whole = {"$rows": Size.of("$tileRows"), "$cols": Size.of("$tileCols")}
    known = {size.name for size in routine.sizes} | {"$teams", "$parts"}

    def typical(size: Size) -> Size:
        size = substituted(size, whole)
        return substituted(size, {name: ONE for name in size.dims - known if name[0] == "$"})

    def add(body: Body, turns: tuple[Size, ...]) -> None:
        for statement in body:
            if isinstance(statement, Let) and (most := _most(statement.value, known)):
                whole.setdefault(statement.name, most)
            if isinstance(statement, For | If):
                expected = typical(statement.expected)
                add(statement.body, (*turns, expected) if expected != ONE else turns)
                if isinstance(statement, If) and statement.besides != ZERO:
                    add(statement.body, (statement.besides,))
            elif ZERO not in turns:
                terms[turns] += typical(_time(statement))

    add(routine.body, ())
    return {turns: time for turns, time in terms.items() if turns or time.constant is None}


def _most(value: Scalar, known: set[str]) -> Size | None:
    """A count that is cut off at a size which the host knows is taken to be that."""
    match value:
        case Size((((Opaque("minimum", left, right),), 1),)):
            sides = (
                x
                for x in (left, right)
                if is_known_to_host(substituted(x, dict.fromkeys(known, ONE)))
            )
            return next(sides, None)
    return None


def _time(statement: Statement) -> Size:
    match statement:
        case Copy(view, _, length, runs):
            return runs * (length * (view.dtype.bits // 8 * _COPIED_BYTE) + _RUN) + _COPY
        case Vector(result, operation, _, count):
            return (
                count * (max(2, result.dtype.bits // 8) * VECTOR[operation].cycles) + _INSTRUCTION
            )
        case Rowwise(rows=rows, pitch=pitch) | Reduce(rows=rows, pitch=pitch):
            return rows * (pitch * 4 + CYCLE) + 2 * _INSTRUCTION
        case LibraryCall(rows=rows, pitch=pitch):
            return rows * pitch * _CALLED_ELEMENT + 20 * _INSTRUCTION
        case Gather(count=count):
            return count * _GATHERED_ELEMENT + _INSTRUCTION
        case Compress(count=count):
            return count * 8 + 2 * _INSTRUCTION
        case Sort(rows=rows, pitch=pitch):
            return rows * (pitch * _SORTED_ELEMENT + 2 * _INSTRUCTION)
        case Set(value=Place()):
            return Size.of(_FETCH)
        case Let() | Set():
            return Size.of(_SCALAR)
        case Meet():
            return Size.of(MEETING)
    return ZERO
