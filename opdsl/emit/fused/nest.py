"""The loops of a fused kernel: which merge, which a tile runs along, and their order."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.emit.fused.elements import Access, Form, Pick, Position, Read, RowReduce
from opdsl.emit.fused.size_facts import SizeFacts
from opdsl.emit.fused.tracing import Trace
from opdsl.ir.sizes import ONE, ZERO, Size, apply, product
from opdsl.kernel.ascendc import cpp


@dataclass(frozen=True)
class Loop:
    extent: Size
    strides: Mapping[Access, Size]

    def moves(self, access: Access) -> bool:
        return self.strides.get(access, ZERO) != ZERO


@dataclass(frozen=True)
class Nest:
    """From the slowest: the `slow` loops, the tiles of `rows`, and the `fast` loops."""

    slow: tuple[Loop, ...]
    rows: Loop
    fast: tuple[Loop, ...]
    cols: Size  # of the widest value
    widths: Mapping[Access, Size]
    reaches: Mapping[Access, int]  # how far into its last group a read with a step goes
    written: frozenset[Access]

    @property
    def slow_extent(self) -> Size:
        return product(loop.extent for loop in self.slow)

    @property
    def fast_extent(self) -> Size:
        return product(loop.extent for loop in self.fast)

    @property
    def loops(self) -> tuple[Loop, ...]:
        return (*self.slow, self.rows, *self.fast)

    def form(self, access: Access) -> Form:
        is_one_row = self.rows.extent == ONE
        if access.width:
            return Form.TILE if is_one_row or self.rows.moves(access) else Form.COLUMNS
        if not self.rows.moves(access) and access not in self.written:
            return Form.SINGLE
        is_dense = access.copies == 1 and (is_one_row or self.rows.strides[access] == ONE)
        return Form.ROWS if is_dense else Form.LANES

    def is_held(self, access: Access) -> bool:
        """Whether one tile after another may read the same elements."""
        is_shared = bool(self.fast) and not self.fast[-1].moves(access)
        return is_shared or self.form(access) in (Form.COLUMNS, Form.SINGLE)

    def origin(self, access: Access) -> list[str]:
        """The terms, in C++, of the address at row 0 and column 0 of a tile's matrix."""
        terms = [] if access.start == ZERO else [cpp.size(access.start)]
        for counter, loops in (("tile.slow", self.slow), ("tile.fast", self.fast)):
            for at, loop in enumerate(loops):
                if loop.moves(access):
                    later = product(each.extent for each in loops[at + 1 :])
                    index = counter if later == ONE else f"{counter} / {cpp.grouped(later)}"
                    index += f" % {cpp.grouped(loop.extent)}" if at else ""
                    terms.append(f"{index} * {cpp.grouped(loop.strides[access])}")
        return terms

    def window(self, access: Access) -> str:
        """A `Window` in C++."""
        stride, width = self.rows.strides.get(access, ZERO), self.widths.get(access, ONE)
        form = self.form(access)
        rest = {
            Form.TILE: [stride, width],
            Form.COLUMNS: [width],
            Form.LANES: [stride, Size.of(access.copies)],
        }.get(form, [])
        arguments = ["tile", " + ".join(self.origin(access)) or "0", *map(cpp.size, rest)]
        window = f"Of{form.value.capitalize()}({', '.join(arguments)})"
        if access.step > 1:
            return f"InGroups(tile, {window}, {access.step}, {self.reaches[access]})"
        return window


def plan_nest(trace: Trace, facts: SizeFacts) -> Nest:
    written = [write.access for write in trace.writes]
    counted = [n.primitive.access for n in trace.nodes if isinstance(n.primitive, Position)]
    accesses = trace.reads + counted + written
    widths = {access: access.width for access in accesses if access.width}
    reduced = [n.primitive.width for n in trace.nodes if isinstance(n.primitive, RowReduce)]
    loops = [
        Loop(extent, {access: access.strides[number] for access in accesses})
        for number, extent in enumerate(trace.rows)
    ]
    if not reduced and len(set(widths.values())) == 1:
        # Rows that follow one another in every tensor are one long row.
        steps = {access: Size.of(access.step) if access.width else ZERO for access in accesses}
        *loops, columns = _merged([*loops, Loop(next(iter(widths.values())), steps)], facts)
        widths = dict.fromkeys(widths, columns.extent)
    *outer, rows = _merged(loops, facts) or [Loop(ONE, {})]

    every_width = dict.fromkeys([*widths.values(), *reduced] or [ONE])
    cols = functools.reduce(functools.partial(apply, "maximum"), every_width)
    # A loop that leaves an operand where it is runs fast, so that the operand is loaded once.
    outer.sort(key=lambda loop: sum(not loop.moves(access) for access in widths))
    tiles = [access for access in widths if rows.moves(access)]
    slow = tuple(loop for loop in outer if all(map(loop.moves, tiles)))
    fast = tuple(loop for loop in outer if not all(map(loop.moves, tiles)))
    return Nest(slow, rows, fast, cols, widths, _reaches(trace), frozenset(written))


def _reaches(trace: Trace) -> dict[Access, int]:
    reaches: dict[Access, int] = {}
    for node in trace.nodes:
        match node.primitive, [operand.primitive for operand in node.operands]:
            case Pick(place), [Read(access)]:
                reaches[access] = max(reaches.get(access, 0), place + 1)
    return reaches


def _merged(loops: Sequence[Loop], facts: SizeFacts) -> list[Loop]:
    merged = list(loops[:1])
    for loop in loops[1:]:
        outer = merged[-1]
        if all(facts.are_equal(outer.strides[a], s * loop.extent) for a, s in loop.strides.items()):
            merged[-1] = replace(loop, extent=outer.extent * loop.extent)
        else:
            merged.append(loop)
    return merged
