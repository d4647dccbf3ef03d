"""Windows that slide evenly: a tile's reach is loaded and framed once, and each tap is part of it.

A tap that lies further down is the same buffer from a later row on. So that this holds at a stride
too, the rows are sorted into *phases*, by their remainder. No instruction starts inside a block, so
a tap further along the rows takes a `Gather`, which then serves all the taps below it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.centres import windows_around
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.frames import Tap, tap_of, unwidened
from opdsl.kernel.loops.indices import (
    axes_in,
    coefficient,
    larger,
    rounded_up,
    smaller,
    substituted,
)
from opdsl.kernel.loops.nest import Position, Stage, element
from opdsl.kernel.loops.spans import Along, Span, span_of, taps_of
from opdsl.kernel.lower import values
from opdsl.kernel.lower.graph import Graph, number_in
from opdsl.kernel.lower.legalising import chosen
from opdsl.kernel.lower.values import TILE_COLS, TILE_ROWS, Box, Form, Framed, Reach, count_of
from opdsl.kernel.target.chips import per_block
from opdsl.numerics.dtypes import F32, I32, DType


class Windows:
    def __init__(self, graph: Graph, stage: Stage, facts: Facts, along: Along) -> None:
        self.graph, self.stage, self.facts, self._along = graph, stage, facts, along

    def tap(self, node: Node, legal: Callable[[Node], Node]) -> Node | None:
        """None unless it is a tap or a centre, and this tile's columns run along its image."""
        if table := self._table(node, legal):
            return table.at(table.places, node.dtype)
        around = windows_around(unwidened(node), self.stage, self.facts)
        centres = {read.primitive: places for read, places in around.items()}
        for each in self.stage.elements if centres else ():
            if (
                (tap := tap_of(each))
                and tap.read in centres
                and (table := self._table(each, legal))
            ):
                places = {x: Size.of(y.axis) + y.offset for x, y in centres[tap.read].items()}
                return table.at({**table.places, **places}, node.dtype)
        return None

    def _table(self, node: Node, legal: Callable[[Node], Node]) -> _Table | None:
        schedule, axes = self.graph.schedule, self.stage.free[node]
        taps, row, column = (
            axes & taps_of(self.stage),
            schedule.row_of(axes),
            schedule.column_of(axes),
        )
        if not (taps and schedule.holds_taps(taps) and column and (tap := tap_of(node))):
            return None
        access = tap.read.access
        if (
            access.strip
            or access.memory.dtype.bits not in (16, 32)
            or axes_in(access.address) & taps
        ):
            return None
        places = {**tap.places, **{x: Size.of(x) for x in axes_in(access.address) & {row, column}}}
        inner, down = ([x for x in places if y in axes_in(places[x])] for y in (column, row))
        if len(inner) != 1 or len(down) > 1 or inner == down or access.stride(*inner) != ONE:
            return None
        spans = {name: self._span(place) for name, place in places.items()}
        step = coefficient(places[down[0]], row) if row and down else ONE
        if not (all(spans.values()) and self.facts.is_natural(step - 1)):
            return None
        fills = [self._fill(tap, legal)] if tap.fill else []
        if not all(fills):
            return None
        known, lower = {x: y for x, y in spans.items() if y}, next(iter(down), None)
        return _Table(self.graph, tap, places, known, inner[0], lower, step, [*filter(None, fills)])

    def _span(self, place: Size) -> Span | None:
        if not all(coefficient(place, axis).is_at_least(0) for axis in axes_in(place)):
            return None
        return span_of(element(Position(place), I32), self._along)

    def _fill(self, tap: Tap, legal: Callable[[Node], Node]) -> Node | None:
        """As a scalar of the image's own dtype, if that holds it."""
        graph, dtype = self.graph, tap.read.access.memory.dtype
        assert tap.fill
        if self.stage.free[tap.fill] or graph.forms[fill := legal(tap.fill)]:
            return None
        if fill.dtype is dtype:
            return fill
        number = number_in(fill)
        narrow = graph.convert(fill, dtype) if number is not None else None
        return narrow if narrow and number_in(narrow) == number else None


class _Table:
    """`places` and `spans` are those of the read's symbols, and of the tile's axes beside them."""

    def __init__(
        self,
        graph: Graph,
        tap: Tap,
        places: Mapping[str, Size],
        spans: Mapping[str, Span],
        inner: str,
        down: str | None,
        step: Size,
        fills: list[Node],
    ) -> None:
        self.graph, self.places, self.spans, self.inner = graph, places, spans, inner
        self.down, self.step, self.fills = down, step, fills
        self.access, self.lengths = tap.read.access, tap.lengths
        run, block = spans[inner], per_block(self.access.memory.dtype)
        self.is_shifted = inner in tap.places
        self.first, self.margin, self.skew = run.low, ZERO, ZERO
        self.length = run.length if self.is_shifted else count_of(inner)
        if inner in tap.lengths:  # a copy starts a block, so the padding before it ends one
            before = smaller(larger(-run.low, 0), run.length)
            self.first, self.margin = larger(run.low, 0), rounded_up(before, block)
            self.length = larger(smaller(run.high + 1, tap.lengths[inner]) - self.first, 0)
            self.skew = self.margin - before
        most = larger(run.most, 1) + (block - 1) * (inner in tap.lengths)
        self.pitch = rounded_up(most, block) if self.is_shifted else TILE_COLS

    def at(self, places: Mapping[str, Size], dtype: DType) -> Node:
        """The tile whose first element has those places."""
        graph, axes = self.graph, frozenset[str]().union(*map(axes_in, places.values()))
        down, step = self.down, self.step
        offsets = {name: place - self.spans[name].low for name, place in places.items()}
        reaches, runs, row, plane = list[Reach](), ONE, ZERO, ZERO
        if down:
            height = larger(self.spans[down].most - (TILE_ROWS - 1) * step, 1)  # of one window
            phases, rows = smaller(step, height), TILE_ROWS + (height - 1) // step
            reaches.append(replace(self._reach(down, ONE, rows), step=step, phases=phases))
            runs, row = phases * rows, offsets[down] % step * rows + offsets[down] // step
        layer = runs
        for name in reversed([x for x in places if x not in (self.inner, down)]):
            most = larger(self.spans[name].most, 1)
            reaches.insert(0, self._reach(name, runs, most))
            runs, plane = runs * most, plane + offsets[name] * runs
        table = graph.convert(self._framed(reaches, Form(runs, self.pitch)), dtype)
        if self.is_shifted:
            column = graph.schedule.column_of(axes)
            apart, form = coefficient(self.places[self.inner], str(column)), Form(layer, TILE_COLS)
            start, plane = plane * self.pitch + self.skew + offsets[self.inner], ZERO
            table = graph.picked(
                table, form, lambda size: graph.lanes(form, self.pitch * size, apart * size), start
            )
        part = values.Reread(graph.form_of(axes), (plane + row) * TILE_COLS)
        return graph.add(part, dtype, table)

    def _reach(self, name: str, runs: Size, most: Size) -> Reach:
        span, stride = self.spans[name], self.access.stride(name)
        return Reach(span.low, span.length, most, self.lengths.get(name), stride, runs * self.pitch)

    def _framed(self, reaches: list[Reach], form: Form) -> Node:
        graph, corner = self.graph, {**dict.fromkeys(self.places, ZERO), self.inner: self.first}
        box = Box(
            replace(self.access, address=substituted(self.access.address, corner)), self.length
        )
        # One large table for all layers reads less of a border than two small ones would.
        is_single = self.graph.schedule.layers is not None
        load = Framed(box, form, is_table=is_single, reaches=tuple(reaches), margin=self.margin)
        table = graph.add(load, self.access.memory.dtype, *self.fills)
        if self.inner not in self.lengths:
            return table
        lane = graph.convert(graph.lanes(form, step=1), F32)
        sides = (
            graph.compare(lane, ">=", self.margin),
            graph.compare(lane, "<", self.margin + self.length),
        )
        return chosen(graph, graph.apply("&", *sides), table, *self.fills)
