"""Scatters of whole rows. A tile of the result loads only the rows that fall in it.

To find those, a core looks through the indices for a *range* of the result, and keeps a shortlist
for as many of its tiles as lie in that range.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import is_at_most, larger, rounded_up, smaller, substituted
from opdsl.kernel.loops.nest import Axes, Read, Scattered
from opdsl.kernel.lower import copies
from opdsl.kernel.lower.buckets import compress
from opdsl.kernel.lower.legalising import legal
from opdsl.kernel.lower.reductions import Reductions
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import (
    COLUMNS,
    TILE_COLS,
    TILE_ROWS,
    Box,
    Form,
    Loaded,
    count_of,
)
from opdsl.kernel.lower.waiting import FIRST_PLACE, GROUP, MOST_PLACES, Waiting
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import TEAMS
from opdsl.kernel.tile.statements import Formula, View, holds
from opdsl.numerics.dtypes import BOOL, F32, I32, I64

_FEWEST_IDS = 256  # that are looked through together
_MOST_LOTS = 4  # of those, for which the shortlist has room
_FEWEST_LOADED = 2048  # elements, of rows that are asked for together
_MANY_ROWS, _SHORT_ROW = 64, 256  # for a core, and the elements of one
_POPULAR = 16  # real indices are uneven, so one row in so many is taken to go to one tile


@dataclass(frozen=True)
class _Hits:
    """The rows that fall in a tile, and their places. That of the tile's first row is `first`."""

    rows: View
    places: View
    first: Size
    count: Size
    usual: Size


class ScatteredRows(Reductions):
    def _put_rows(
        self,
        node: Node,
        scatter: Scattered,
        result: Variable,
        span: tuple[Size, Size],
        is_shared: bool,
    ) -> None:
        _, place, value = node.operands
        if ids := self._ids(place, scatter.sources):
            self._put_listed_rows(node, scatter, result, span, ids, is_shared)
            return
        with self._sources(scatter, is_shared):
            at = self.selector.index(self.selector.scalar(self.legal(place))) - span[0]
            is_inside = Formula("&", BOOL, (holds(at, ">=", 0), holds(at, "<", span[1])))
            with self.code.only_if(is_inside, ZERO, rebinding=scatter.sources):
                self._put_row(scatter, result, at, self.legal(value))

    @contextmanager
    def _sources(
        self, scatter: Scattered, is_shared: bool, holds_tiles: bool = True
    ) -> Iterator[Formula]:
        """Gives whether the turn is this core's last."""
        if not scatter.sources:
            yield holds(0, "==", 0)
            return
        code, (source,) = self.code, scatter.sources
        size, tiles = code.tile_size(source), code.tiles(source)
        part, parts = code.team_place(is_shared)
        if holds_tiles:  # from job to job, if there is just one
            with code.walking([source], is_shared) as turn:
                yield holds(turn + parts, ">=", tiles)
            return
        turns = ceil_div(tiles, parts)
        with code.counting("lot", tiles, part, parts, turns, is_tiled=True) as turn:
            code.bind(source, turn * size, smaller(size, self.stage.extents[source] - turn * size))
            yield holds(turn + parts, ">=", tiles)

    def _put_row(self, scatter: Scattered, result: Variable, at: Size, value: Node) -> None:
        """Only a row that falls in the tile is loaded."""
        row = Variable(result.view + at * result.form.pitch, COLUMNS, result.axes)
        if scatter.operation:
            self._combine(scatter.operation, row, value)
        else:
            self._set([row], [value])

    def _ids(self, place: Node, sources: Axes) -> list[Node]:
        """The steps of an index that vary from row to row, if plain copies can feed them."""
        free = self.stage.free
        steps = [x for x in walk([place]) if free[x] & {*sources}]

        def is_plain(step: Node) -> bool:
            match step.primitive:
                case Read(access, ()):
                    return (
                        step.dtype.bits >= 16
                        and access.stride(*sources) == ONE
                        and not access.strip
                    )
            return step.primitive.is_pointwise

        return steps if all(map(is_plain, steps)) else []

    def _put_listed_rows(
        self,
        node: Node,
        scatter: Scattered,
        result: Variable,
        span: tuple[Size, Size],
        ids: Sequence[Node],
        is_shared: bool,
    ) -> None:
        code, (source,) = self.code, scatter.sources
        rows, segments = (self.stage.extents[axis] for axis in (source, scatter.axis))
        part, parts = code.team_place(is_shared)
        own_rows = larger(ceil_div(rows, parts), 1)
        lot = rounded_up(smaller(own_rows, larger(result.form.count // 4, _FEWEST_IDS)), GROUP)
        lots = ceil_div(own_rows, lot)
        step, slack = code.constant("ids", lot), lot * (smaller(lots, _MOST_LOTS) - 1)
        each = ceil_div(own_rows * TILE_ROWS, larger(segments, TILE_ROWS))  # rows for a tile
        self._require_even_chances(scatter, each)
        code.naturals.append(-rows + int(I32.max))
        is_held = self.stage.free[ids[-1]] == {source} and code.block.scope.parent is code.root
        tiles, jobs = self._range(scatter, lots, slack // (each * 2)) if is_held else (ONE, ONE)
        places = code.constant("range", tiles * TILE_ROWS)
        with code.at(code.root.main):
            first, end, count = (code.let(x, ZERO) for x in ("rangeStart", "rangeEnd", "listed"))
        shortlist = Waiting(self, code.constant("mostListed", slack + lot), count)
        batch = larger(TILE_ROWS, Size.of(_FEWEST_LOADED) // TILE_COLS)
        loaded = self._loaded_rows(node.operands[2], source, batch)

        def put() -> None:
            usual = smaller(rounded_up(each * tiles // lots + 1, GROUP) * lots, slack + lot)
            listed = code.expecting("lanes", count, usual)
            with code.only_if(holds(listed, ">", 0)):
                hits = self._hits(shortlist, listed, span[0] - first, span[1], each)
                busy = smaller(each + own_rows * TEAMS // larger(code.jobs * _POPULAR, 1), own_rows)
                self._put_hits(node, scatter, result, hits, loaded, batch, busy)

        is_beyond = tile.joined("|", [holds(span[0], "<", first), holds(span[0], ">=", end)])
        with code.now_and_then(is_beyond, jobs) if is_held else nullcontext():
            latest = larger(code.tiles(scatter.axis) * TILE_ROWS - places, 0)
            code.update(first, smaller(span[0], latest))
            code.update(end, first + places)
            code.update(count, ZERO)
            with code.counting("lot", rows, part * step, step * parts, lots) as start:
                length = code.let("length", smaller(step, rows - start))
                form = Form(ONE, lot, length=length)
                index = self.graph.reformed(self._listed(ids, source, start, length, form), form)
                self._shortlist(
                    shortlist, index, start, (first, places), ceil_div(each * tiles, lots)
                )
                has_more = holds(start + step * parts, "<", rows)
                with code.only_if(tile.joined("&", [has_more, holds(count, ">", slack)]), ZERO):
                    shortlist.close_gaps()
                    with code.only_if(holds(count * 4, ">", slack * 3), ZERO):
                        put()  # and so the next tile must look through them again
                        code.update(count, ZERO)
                        code.update(end, ZERO)
        put()

    def _shortlist(
        self, shortlist: Waiting, index: Node, start: Size, span: tuple[Size, Size], usual: Size
    ) -> None:
        """Adds the rows from `start` on whose index is in a range."""
        graph, form = self.graph, self.graph.forms[index]
        assert form
        assert form.length
        at, lanes = self._within(index, span, form), graph.flat_lanes(form)
        is_inside = self._is_inside(at, (span[0], self.code.let("places", span[1])))
        if not graph.arch.splits:  # its scalar unit reads the mask, a byte at a time
            is_id = graph.is_before(lanes, self._counter(form.length, F32))
            is_inside = graph.apply("&", is_inside, is_id)
        rows = graph.apply("+", lanes, self._counter(start))
        shortlist.add(is_inside, at, [rows], form.length, usual)

    def _require_even_chances(self, scatter: Scattered, each: Size) -> None:
        """A core that has a part of the axis gets rows by chance, so many short ones are fairer."""
        jobs = ceil_div(self.code.jobs, TEAMS)
        has_all, rows = is_at_most(self.code.tiles(scatter.axis), jobs), each * jobs
        is_small = is_at_most(rows * TILE_COLS, _MANY_ROWS * _SHORT_ROW)
        self.code.naturals.append(has_all + is_small + rows // _MANY_ROWS - 1)

    def _range(self, scatter: Scattered, lots: Size, fitting: Size) -> tuple[Size, Size]:
        """Its tiles, and the jobs that it serves. If all ids fit the list, any range does."""
        tiles, jobs = self.code.tiles(scatter.axis), ceil_div(self.code.jobs, TEAMS)
        most = smaller(larger(fitting, is_at_most(lots, _MOST_LOTS) * tiles), tiles)
        own = larger(smaller(smaller(most, jobs), Size.of(MOST_PLACES) // TILE_ROWS), 1)
        return own, larger(own, is_at_most(tiles, own) * jobs)

    def _hits(
        self, shortlist: Waiting, count: Size, first: Size, places: Size, usual: Size
    ) -> _Hits:
        code, mask = self.code, shortlist.are_in(ZERO, count, first, places)
        lists = shortlist.places, *shortlist.words
        own, rows = (code.buffer("hits", x.view.dtype, shortlist.room) for x in lists)
        compress(code, own, lists[0].view, mask, count)
        found = compress(code, rows, lists[1].view, mask, count)
        return _Hits(rows, own, first + FIRST_PLACE, code.expecting("hits", found, usual), usual)

    def _put_hits(
        self,
        node: Node,
        scatter: Scattered,
        result: Variable,
        hits: _Hits,
        loaded: Mapping[Node, View],
        batch: Size,
        busy: Size,
    ) -> None:
        """The busiest tile has about `busy`, but all together load each row once."""
        code, selector, (source,) = self.code, self.selector, scatter.sources
        batches = ceil_div(hits.usual, batch)
        with code.counting("batch", hits.count, step=batch, expected=batches) as first:
            count = code.let("taken", smaller(batch, hits.count - first))
            with code.counting("i", count, expected=hits.usual // batches) as i:
                at_source = {source: selector.index(hits.rows + first + i)}
                for read, view in loaded.items():
                    access = cast(Read, read.primitive).access
                    access = replace(access, address=substituted(access.address, at_source))
                    box = Box(access, count_of(str(self.schedule.column_of(result.axes))))
                    copies.copy(code, tile.Load, view + i * TILE_COLS, box)
            with code.counting("hit", count, expected=busy // batches) as hit:
                code.bind(source, selector.index(hits.rows + first + hit))
                known = {
                    read: self._get(Variable(view + hit * TILE_COLS, COLUMNS, result.axes))
                    for read, view in loaded.items()
                }
                row = self._given(node.operands[2], known)
                place = selector.index(hits.places + first + hit) - hits.first
                self._put_row(scatter, result, place, row)

    def _loaded_rows(self, value: Node, source: str, count: Size) -> dict[Node, View]:
        """A buffer for each plain read of a row, so that many copies are under way at once."""
        buffers = {}
        for step in walk([value], lambda x: x.operands if x.primitive.is_pointwise else ()):
            match step.primitive, self.schedule.column_of(axes := self.stage.free[step]):
                case Read(access, ()), str(column) if source in axes and step.dtype.bits >= 16:
                    if access.stride(column) == ONE and not access.strip:
                        name, form = access.memory.name, Form(count, TILE_COLS)
                        buffers[step] = self.selector.buffer(name, step.dtype, form)
        return buffers

    def _given(self, value: Node, known: Mapping[Node, Node]) -> Node:
        """An element, with the values of some that it is computed from."""
        new = dict(known)
        for step in walk([value], lambda x: x.operands if x.primitive.is_pointwise else ()):
            if step.primitive.is_pointwise and new.keys() & {*step.operands}:
                operands = [new.get(x) or self.legal(x) for x in step.operands]
                new[step] = legal(self.graph, step.primitive, step.dtype, operands)
        return new.get(value) or self.legal(value)

    def _listed(
        self, ids: Sequence[Node], axis: str, start: Size, length: Size, form: Form
    ) -> Node:
        """The last of some steps, for `length` indices of an axis."""
        loaded = {}
        for each in ids:
            if isinstance(step := each.primitive, Read):
                address = substituted(step.access.address, {axis: Size.of("@start")})
                load = Loaded(Box(replace(step.access, address=address), length), form, ("@start",))
                loaded[each] = self.graph.add(load, each.dtype, self._counter(start, I64))
        return self._given(ids[-1], loaded)

    def _within(self, index: Node, span: tuple[Size, Size], form: Form) -> Node:
        """From the tile's start. No i32 can wrap into the tile, since no axis is that long."""
        return self.graph.reformed(self.graph.apply("-", index, self._counter(span[0])), form)

    def _is_inside(self, at: Node, span: tuple[Size, Size]) -> Node:
        graph, number = self.graph, self.graph.convert(at, F32)
        is_below = graph.is_before(number, self._counter(span[1], F32))
        return graph.apply("&", graph.compare(number, ">=", 0), is_below)
