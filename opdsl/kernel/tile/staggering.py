"""Places buffers so that an instruction's two sources come from different banks.

Each group of banks gives one block in a cycle, and a repeat takes half of the groups. Two sources
that start in the same half so take twice as long. Buffers are multiples of both halves, so a gap of
one half parts them into two sides. A bank also stalls if it is read and written at once, so the
busiest buffers of the two sides lie as far apart as they can.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opdsl.ir.sizes import ZERO, Size
from opdsl.kernel.tile.routines import BUFFER_STEP, Buffer, Routine
from opdsl.kernel.tile.statements import Body, For, If, Rowwise, Spread, Vector, View
from opdsl.numerics.dtypes import U8

GAP = "0gap"  # as no value of a spec can be named
_INNER, _WHOLE_TILE = 4, 16  # what counts more: a deeper loop, and more than a value for each row
_Pairs = Mapping[frozenset[str], int]


def staggered(routine: Routine) -> Routine:
    pairs = Counter[frozenset[str]]()
    for pair, weight in _read_together(routine.body, 1):
        pairs[pair] += weight
    if not pairs:
        return routine
    weights = {x: sum(n for pair, n in pairs.items() if x in pair) for x in routine.buffers}
    busiest = sorted((x for x in weights if weights[x]), key=lambda x: -weights[x])
    late = _one_side(busiest, pairs)
    idle = [name for name in weights if not weights[name]]
    narrow = [name for name in idle if routine.buffers[name].dtype.bits < 16]
    order = [
        *(name for name in busiest if name not in late),
        *(name for name in idle if name not in narrow),
        GAP,
        *(name for name in reversed(busiest) if name in late),
        *narrow,
    ]
    buffers = {**routine.buffers, GAP: Buffer(U8, Size.of(BUFFER_STEP))}
    return replace(routine, buffers={name: buffers[name] for name in order})


def _read_together(body: Body, weight: int) -> Iterator[tuple[frozenset[str], int]]:
    for statement in body:
        if isinstance(statement, For | If) and statement.expected != ZERO:
            yield from _read_together(statement.body, weight * _INNER ** isinstance(statement, For))
        elif isinstance(statement, Vector | Rowwise):
            if isinstance(statement, Rowwise) and Spread.ROWS in statement.spreads:
                continue  # a row's one block meets both halves in turn
            views = (x for x in statement.operands if isinstance(x, View) and x.dtype.bits >= 16)
            pair = frozenset(x.buffer for x in views if x.offset == ZERO)
            is_whole = isinstance(statement, Rowwise) or "$tileCols" in statement.count.dims
            if len(pair) == 2:
                yield pair, weight * _WHOLE_TILE**is_whole * (1 + (statement.operation == "/"))


def _one_side(names: list[str], pairs: _Pairs) -> set[str]:
    """Each buffer changes sides for as long as that parts more pairs than it joins."""
    late: set[str] = set()

    def gain(name: str) -> int:
        own = ((len(pair & late) != 1, n) for pair, n in pairs.items() if name in pair)
        return sum(n if is_joined else -n for is_joined, n in own)

    while gain(best := max(reversed(names), key=gain)) > 0:
        late ^= {best}
    return late
