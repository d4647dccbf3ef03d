"""Ragged groups. A tile meets few of them, so it works a stretch of its positions at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import axes_in, larger, smaller, substituted
from opdsl.kernel.loops.nest import Access, Read
from opdsl.kernel.loops.searches import Course, Search, course_of, search_of
from opdsl.kernel.lower import copies
from opdsl.kernel.lower.reductions import Reductions
from opdsl.kernel.lower.scopes import Block, Leg
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import (
    ROWS,
    SINGLE,
    TILE,
    TILE_COLS,
    Box,
    Fetched,
    Form,
    Level,
    count_of,
)
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, View, holds
from opdsl.numerics.dtypes import BOOL, F32, I32, I64

_PREMISE = "the groups are of equal size"
_At = Callable[[Size], Access]  # what a gather reads at an index


class Stretches(Reductions):
    def value(self, node: Node) -> Node | None:
        """Of a search, or of a gather by an index that follows from one. None for any other."""
        code, stage, search = self.code, self.stage, search_of(node, self.stage)
        if search and self.graph.form_of([search.axis, search.among]) == TILE:
            return self._searched(node, search)
        match node.primitive, node.operands:
            case Read(access, (symbol,)), (index,) if course := course_of(index, stage):
                with code.at(code.open_in(code.home(stage.free[node]))):
                    return self._gathered(node, access, symbol, course)
        return None

    def _gathered(self, node: Node, access: Access, symbol: str, course: Course) -> Node | None:
        axes, schedule = axes_in(access.address), self.schedule
        form, column = self.graph.form_of([course.search.axis]), schedule.column_of(axes)
        if access.strip or node.dtype.bits < 8 or node.dtype is BOOL or form == SINGLE:
            return None
        if course.search.axis in axes or schedule.row_of(axes):
            return None

        def at(index: Size) -> Access:
            return replace(access, address=substituted(access.address, {symbol: index}))

        if column:
            is_of_rows = course.rises and form == ROWS and access.stride(column) == ONE
            return self._rows(node, at, access.stride(symbol), course) if is_of_rows else None
        if schedule.stages_tables:
            return None
        if not course.rises:
            return self._repeated(node, at, course) if node.dtype in (F32, I32) else None
        return self._elements(node, at, course) if access.stride(symbol) == ONE else None

    def _usual(self, search: Search) -> Size:
        """How many stretches a tile has."""
        size, extents = self.code.tile_size(search.axis), self.stage.extents
        length = larger(extents[search.axis], 1)
        size = smaller(size, length)
        return smaller((size * extents[search.among] + length // 2) // length + 1, size)

    def _from_on(self, values: Variable, lane: Size, value: Node) -> None:
        """Gives it to a lane and to all after that."""
        graph = self.graph
        is_earlier = graph.is_before(graph.flat_lanes(values.form), self._counter(lane, F32))
        self._set([values], [graph.select(is_earlier, self._get(values), value)])

    def _searched(self, node: Node, search: Search) -> Node:
        """Each end that is beyond the tile's first position settles those before it."""
        graph, code, selector, among = self.graph, self.code, self.selector, search.among
        is_shared = self.schedule.shares_jobs and self.stage.free[node] == {*self.stage.outer}
        found, count = self._total(node), code.size(count_of(search.axis))
        first, settled = code.let("first", code.size(search.position)), code.let("settled", ZERO)

        leg = self._leg(search, first, count)
        with code.walking([among], is_shared, leg) as turn:
            code.update(leg.skipped, turn - code.part if is_shared else turn)
            form = graph.form_of([among])
            usual = ceil_div(self._usual(search), larger(smaller(code.tiles(among), leg.turns), 1))
            ends = graph.reformed(self.legal(search.ends), form)
            may_count = graph.compare(graph.convert(ends, F32), ">=", self._counter(first, F32))
            hits, total = selector.compressed(may_count, form, code.size(count_of(among)))
            view = selector.vector(ends)
            with code.counting("hit", total, expected=usual, premise=_PREMISE) as hit:
                with code.only_if(holds(settled, ">=", count)):
                    code.emit(tile.Leave())
                lane = selector.index(hits + hit)
                self._from_on(found, settled, graph.constant(Size.of(among) + lane, I32))
                end = selector.index(view + lane) + search.is_inclusive
                code.update(settled, larger(settled, end - first))
            with code.only_if(holds(settled, ">=", count), ZERO):
                code.emit(tile.Leave())
        self._from_on(found, settled, graph.constant(self.stage.extents[among], I32))
        if is_shared:
            self._share([node], ["minimum"], [found])
        return self._get(found)

    def _leg(self, search: Search, first: Size, count: Size) -> Leg:
        """A search for later positions goes on where the last has stopped."""
        code, among = self.code, search.among
        with code.at(code.root.main):
            skipped, reached = code.let("skipped", ZERO), code.let("reached", ZERO)
        with code.only_if(holds(first, "<", reached), ZERO):
            code.update(skipped, ZERO)
        code.update(reached, first + count)
        return Leg(skipped, ceil_div(self._usual(search), code.tile_size(among)) + 1)

    @functools.cached_property
    def _starts(self) -> dict[tuple[Node, Block], tuple[View, Size]]:
        return {}

    def _starts_of(self, index: Node, course: Course) -> tuple[View, Size]:
        """The lanes at which an index leaves its course, with the tile's end; and their count."""
        graph, code, form = self.graph, self.code, self.graph.forms[index]
        assert form
        if (key := (index, code.block)) not in self._starts:
            lanes, count = graph.flat_lanes(form), code.size(count_of(course.search.axis))
            rising = index if course.rises else graph.apply("+", index, lanes)
            before = graph.apply("maximum", graph.apply("+", lanes, -1), 0)
            earlier = graph.picked(rising, form, lambda size: graph.apply("*", before, size))
            step = graph.convert(graph.apply("-", rising, earlier), F32)
            starts, total = self.selector.compressed(graph.compare(step, "!=", 1), form, count)
            code.pad(starts)
            code.emit(tile.Set(starts + total, Formula("cast", I32, (count,))))
            self._starts[key] = starts, total
        return self._starts[key]

    @contextmanager
    def _each_stretch(self, gather: Node, course: Course) -> Iterator[tuple[Size, Size, Size]]:
        """Gives its first lane, its length, and its first index."""
        code, selector, (index,) = self.code, self.selector, gather.operands
        axis, usual = course.search.axis, self._usual(course.search)
        with code.at(code.open_in(code.home(self.stage.free[index]))):
            own = self.graph.reformed(self.legal(index), self.graph.form_of([axis]))
            (starts, total), indices = self._starts_of(own, course), selector.vector(own)
        with code.counting("stretch", total, expected=usual, premise=_PREMISE) as at:
            first = selector.index(starts + at)
            length = selector.index(starts + at + 1) - first
            length = code.expecting("length", length, ceil_div(code.size(count_of(axis)), usual))
            yield first, length, selector.index(indices + first)

    def _rows(self, node: Node, at: _At, stride: Size, course: Course) -> Node:
        """One copy takes all the rows of a stretch."""
        axes = self.stage.free[node]
        rows = self._variable(at(ZERO).memory.name, node.dtype, TILE, axes)
        columns = count_of(str(self.schedule.column_of(axes)))
        with self._each_stretch(node, course) as (first, length, start):
            box = Box(at(start), columns, (Level(length, stride, TILE_COLS),))
            copies.copy(self.code, tile.Load, rows.view + first * TILE_COLS, box)
        return self._get(rows)

    def _repeated(self, node: Node, at: _At, course: Course) -> Node:
        """The scalar unit reads one element for each stretch."""
        graph, axes = self.graph, self.stage.free[node]
        values = self._variable(at(ZERO).memory.name, node.dtype, graph.form_of(axes), axes)
        self._set([values], [graph.constant(0, node.dtype)])
        with self._each_stretch(node, course) as (first, _, start):
            fetch = Fetched(at(Size.of("@start")), ("@start",))
            self._from_on(values, first, graph.add(fetch, node.dtype, self._counter(start, I64)))
        return self._get(values)

    def _elements(self, node: Node, at: _At, course: Course) -> Node:
        """A copy must start a block, so each stretch goes to the block of its first lane."""
        graph, axes, block = self.graph, self.stage.free[node], per_block(node.dtype)
        form, name = graph.form_of(axes), at(ZERO).memory.name
        apart = self._variable(name, node.dtype, Form(ONE, form.count * block), axes)
        with self._each_stretch(node, course) as (first, length, start):
            copies.copy(self.code, tile.Load, apart.view + first * block, Box(at(start), length))
        gaps = self._variable("gaps", I32, form, axes)
        self._set([gaps], [graph.constant(0, I32)])
        with self._each_stretch(node, course) as (first, _, _):
            self._from_on(gaps, first, graph.constant(first * (block - 1), I32))
        places = graph.apply("+", self._get(gaps), graph.flat_lanes(form))
        return graph.picked(self._get(apart), form, lambda size: graph.apply("*", places, size))
