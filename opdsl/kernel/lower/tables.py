"""Gathers and windows: a tile loads all that its indices can reach, and picks from that table."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.centres import windows_around
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import (
    axes_in,
    larger,
    rounded_up,
    row_major,
    smaller,
    substituted,
    total,
)
from opdsl.kernel.loops.nest import Access, Read, Stage
from opdsl.kernel.loops.spans import Span, shared_span, shifts_of, taps_of
from opdsl.kernel.lower import values
from opdsl.kernel.lower.crossings import Crossings
from opdsl.kernel.lower.graph import Graph
from opdsl.kernel.lower.legalising import chosen, compared, looped
from opdsl.kernel.lower.values import (
    LAYERS,
    TILE_COLS,
    TILE_LAYERS,
    TILE_ROWS,
    Box,
    Form,
    Level,
    Loaded,
    count_of,
)
from opdsl.kernel.schedule.choosing import crossing_of
from opdsl.kernel.target.chips import per_block
from opdsl.numerics.dtypes import BY_SPELLING, I32, I64, DType

_LONGEST_TABLE = 1 << 18  # more than any unified buffer holds, and it keeps the host's sums small
_SHORTEST_PAGE = 512


@dataclass(frozen=True)
class _Table:
    """It covers `spans` of some symbols and axes. Each other symbol has one value, in `fixed`."""

    access: Access
    dtype: DType
    spans: Mapping[str, Span]
    fixed: Mapping[str, Node]
    is_whole: bool


class Tables:
    def __init__(self, graph: Graph, stage: Stage, facts: Facts) -> None:
        self.graph, self.stage, self.facts, self.schedule = graph, stage, facts, graph.schedule
        self.crossings = Crossings(graph)

    def picked(self, node: Node, read: Read, dtype: DType, indices: Sequence[Node]) -> Node | None:
        """None if no table serves."""
        graph, schedule, access = self.graph, self.schedule, read.access
        given = dict(zip(read.symbols, indices, strict=True))
        spans, is_whole = dict[str, Span](), False
        for name, index, limit in zip(read.symbols, node.operands, read.limits, strict=True):
            if span := self._reach(read, index, limit):
                spans[name] = span
            elif graph.forms[given[name]]:
                spans[name], is_whole = Span(ZERO, limit - 1, smaller(limit, _LONGEST_TABLE)), True
        varying = {name: given.pop(name) for name in spans}
        axes = axes_in(access.address)
        spans |= {x: self.along(x) for x in (schedule.row_of(axes), schedule.column_of(axes)) if x}
        if access.strip or dtype.bits < 8:
            return None
        by_blocks = schedule.picks_blocks and not is_whole
        if by_blocks and (crossing := crossing_of(node, self.stage, schedule)):
            return self.crossings.read(node, dtype, varying | given, spans, crossing)
        table = _Table(access, dtype, spans, given, is_whole)
        if schedule.stages_tables:
            return self._from(table, varying)
        match [name for name, x in varying.items() if schedule.column_of(graph.axes[x])]:
            case [] if not is_whole:
                return self._from(table, varying)
            case [name] if not is_whole:
                return self._by_pages(table, varying, name)
        return None

    def shared(self, node: Node, read: Read, dtype: DType) -> Node | None:
        """An affine read from a table that others use too: at other taps, or close by."""
        schedule, access, axes = self.schedule, read.access, axes_in(read.access.address)
        row, column = schedule.row_of(axes), schedule.column_of(axes)
        if read.symbols or access.strip or dtype.bits < 8 or not column:
            return None
        spans = {axis: self.along(axis) for axis in (row, column) if axis}
        taps = sorted(axes & taps_of(self.stage) - spans.keys())
        is_filter = taps and not row and schedule.stages_tables and not {*self.stage.outer} <= axes
        if access.stride(column) != ONE:
            return self._interleaved(access, dtype, column, taps) if is_filter else None
        if is_filter:
            spans = {axis: self.along(axis) for axis in taps} | spans
        elif around := self._around(node):
            spans = around | {axis: span for axis, span in spans.items() if axis not in around}
        elif shifts := shifts_of(access, self.stage, row, column, self.facts):
            spans = {axis: span + shifts[axis] for axis, span in spans.items()}
        else:
            return None
        return self._from(_Table(access, dtype, spans, {}, is_whole=False), {})

    def _around(self, centre: Node) -> dict[str, Span] | None:
        """What the table of some windows holds of each axis, if that has the element too."""
        if not self.schedule.holds_taps(taps_of(self.stage)):
            return None
        for node, places in windows_around(centre, self.stage, self.facts).items():
            read = cast(Read, node.primitive)
            spans = map(functools.partial(self._reach, read), node.operands, read.limits)
            pairs = zip(places.values(), spans, strict=True)
            return {axis: span + Span.at(-offset) for (axis, offset), span in pairs if span}
        return None

    def _interleaved(
        self, access: Access, dtype: DType, column: str, taps: Sequence[str]
    ) -> Node | None:
        """A filter whose taps lie together, and fill the room from one column to the next."""
        graph, extents, apart = (
            self.graph,
            [self.stage.extents[x] for x in taps],
            access.stride(column),
        )
        orders = (row_major(order) for order in itertools.permutations(extents))
        strides = Counter(map(access.stride, taps))
        if apart != product(extents) or strides not in map(Counter, orders):
            return None
        corner = substituted(access.address, dict.fromkeys(taps, ZERO))
        box = Box(replace(access, address=corner), count_of(column) * apart)
        table = graph.add(Loaded(box, Form(ONE, TILE_COLS * apart)), dtype)

        def offsets(size: int) -> Node:
            return graph.lanes(values.COLUMNS, step=apart * size)

        return graph.picked(table, values.COLUMNS, offsets, access.address - corner)

    def along(self, axis: str) -> Span:
        """What a tile covers of an axis, with all the taps of its windows if tables hold those."""
        schedule, first, extent = self.schedule, Size.of(axis), self.stage.extents[axis]
        if axis in (*schedule.rows, *schedule.columns):
            most = TILE_ROWS if axis in schedule.rows else TILE_COLS
            return Span(first, first + count_of(axis) - 1, most)
        if axis == schedule.layers:
            return Span(Size.of(LAYERS), Size.of(LAYERS) + count_of(LAYERS) - 1, TILE_LAYERS)
        is_held = schedule.stages_tables and axis in taps_of(self.stage)
        return Span(ZERO, extent - 1, extent) if is_held else Span.at(first)

    def _reach(self, read: Read, index: Node, limit: Size) -> Span | None:
        reads = (x for x in self.stage.elements if isinstance(x.primitive, Read))
        alike = (x for x in reads if x.primitive.access.memory == read.access.memory)  # type: ignore[attr-defined]
        others = [x for each in alike for x in each.operands if self.schedule.stages_tables]
        span = shared_span(index, others, self.along)
        return span and Span(span.low, smaller(span.high, limit - 1), smaller(span.most, limit))

    def _form(self, table: _Table, indices: Mapping[str, Node]) -> Form:
        own = self.graph.form_of(axes_in(table.access.address))
        return values.covering([*map(self.graph.forms.get, indices.values()), own])

    def _from(self, table: _Table, indices: Mapping[str, Node]) -> Node:
        graph, schedule, access, spans = self.graph, self.schedule, table.access, table.spans
        inner = next((x for x in reversed([*spans]) if access.stride(x) == ONE), None)
        run = spans[inner] if inner else Span.at(ZERO)
        pitch = (
            run.most
            if run.most == TILE_COLS
            else rounded_up(run.most, 32 if inner else per_block(table.dtype))
        )
        pitches, levels, runs = {inner: ONE}, list[Level](), ONE
        for name in reversed([x for x in spans if x != inner]):
            pitches[name], runs = runs * pitch, runs * spans[name].most
            levels.insert(0, Level(spans[name].length, access.stride(name), pitches[name]))
        corner = substituted(access.address, {name: span.low for name, span in spans.items()})
        box = Box(replace(access, address=corner), run.length, tuple(levels))
        load = Loaded(
            box, Form(runs, pitch), tuple(table.fixed), table.is_whole or LAYERS in axes_in(corner)
        )
        row, column = schedule.row_of(spans), schedule.column_of(spans)

        def offsets(size: int, has_columns: bool = True) -> Node:
            terms = [graph.lanes(values.ROWS, pitches[row] * size)] if row else []
            if column and has_columns:
                lanes = graph.lanes(values.COLUMNS, step=pitches[column] * size)
                has_room = (spans[column].most - TILE_COLS).is_at_least(0)
                terms.append(lanes if has_room else graph.without_gaps(lanes, column, 0))
            for name, index in indices.items():
                term = graph.apply(
                    "*", graph.apply("+", index, -spans[name].low), pitches[name] * size
                )
                along = schedule.column_of(graph.axes[index])
                terms.append(graph.without_gaps(term, along, 0) if along else term)
            terms.sort(key=lambda term: (graph.forms[term] or Form(ZERO, ZERO)).count.symbols)
            return functools.reduce(functools.partial(graph.apply, "+"), terms)

        loaded = graph.add(load, table.dtype, *table.fixed.values())
        start = total((Size.of(x) - spans[x].low) * pitches[x] for x in spans if x not in indices)
        form, are_whole_rows = self._form(table, indices), pitch == TILE_COLS and inner == column
        is_a_tile = are_whole_rows and not indices and (not row or pitches[row] == pitch)
        if is_a_tile:
            return graph.add(values.Reread(form, start), table.dtype, loaded)
        is_by_row = not any(schedule.column_of(graph.axes[x]) for x in indices.values())
        has_call = graph.arch.gathers_blocks and table.dtype.bits in (16, 32)
        if are_whole_rows and is_by_row and has_call and form == values.TILE:
            rows = offsets(table.dtype.bits // 8, has_columns=False)
            return graph.rows_at(loaded, rows, str(row or schedule.row_of(graph.axes[rows])), start)
        return graph.picked(loaded, form, offsets, start)

    def _by_pages(self, table: _Table, indices: Mapping[str, Node], name: str) -> Node:
        """A reach of any length, a page at a time. The last page overlaps the one before."""
        graph, span, access = self.graph, table.spans[name], table.access
        room = larger(TILE_COLS * 2, _SHORTEST_PAGE * (access.stride(name) == ONE))
        length, most = smaller(span.length, room), smaller(span.most, room)
        count = graph.constant(ceil_div(span.length, room), I64)
        corner = substituted(access.address, dict.fromkeys([*table.fixed, *indices], ZERO))
        sources = [*indices.values(), *table.fixed.values(), graph.constant(corner, I64)]

        def step(turn: Node, earlier: Sequence[Node]) -> tuple[list[Node], None]:
            start = graph.apply("minimum", graph.apply("*", turn, room), span.length - length)
            start = graph.apply("+", start, span.low)
            moved = substituted(access.address, {name: Size.of(name) + Size.of("@page")})
            page = replace(
                table,
                access=replace(access, address=moved),
                spans={**table.spans, name: Span(ZERO, length - 1, most)},
                fixed={**table.fixed, "@page": start},
            )
            place = graph.apply("-", indices[name], graph.convert(start, I32))
            inside = graph.apply("minimum", graph.apply("maximum", place, 0), length - 1)
            has_begun = compared(graph, place, ">=", graph.constant(0, I32))
            own = self._from(page, {**indices, name: inside})
            return [chosen(graph, has_begun, own, *earlier)], None

        nothing = graph.bitcast(graph.constant(0, BY_SPELLING[f"u{table.dtype.bits}"]), table.dtype)
        form = self._form(table, indices)
        return looped(graph, (access, name), count, [nothing], sources, form, step)[0]
