"""Scatters. A tile of the result stays in the unified buffer, and takes what falls in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.indices import larger, smaller, substituted
from opdsl.kernel.loops.nest import Axes, Read, Scattered, takes_a_loop
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower import casting, copies
from opdsl.kernel.lower.legalising import applied, chosen, legal
from opdsl.kernel.lower.pending import MOST_PLACES, Arrivals, Pending
from opdsl.kernel.lower.reductions import Reductions
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import (
    COLUMNS,
    ROWS,
    SINGLE,
    TILE,
    TILE_COLS,
    TILE_ROWS,
    Box,
    Form,
    Loaded,
    count_of,
)
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import PARTS, TEAMS
from opdsl.kernel.tile.statements import Formula, View, holds
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F32, I32, I64, DType
from opdsl.numerics.rounding import Rounding

_FEWEST_IDS = 256  # that are looked through together
_FEWEST_LOADED = 2048  # elements, of rows that are asked for together
_SHARED_ELEMENTS = 4096
_POPULAR = 16  # real indices are uneven, so one row in so many is taken to go to one tile
_TABLE_PLACES = Size.of("$tablePlaces")


def has_plain_start(node: Node) -> bool:
    """Whether it is a scatter whose first values one core can work out alone, for any tile."""
    is_scatter = isinstance(node.primitive, Scattered)
    return is_scatter and not any(map(takes_a_loop, walk(node.operands[:1])))


class Scatters(Reductions):
    def result(self, node: Node, scatter: Scattered) -> Node:
        graph, schedule, axes = self.graph, self.schedule, self.stage.free[node]
        is_shared = schedule.shares_jobs and axes == {*self.stage.outer}
        is_down = scatter.axis in schedule.rows
        is_by_row = is_down and graph.form_of(axes) == TILE
        is_by_row &= graph.form_of({*scatter.sources, *self.stage.free[node.operands[1]]}) == SINGLE
        is_by_comparing = is_down and not schedule.row_of(scatter.sources)
        if not (is_by_row or is_by_comparing) and self._may_span_jobs(node, scatter):
            result = self._from_table(node, scatter, is_shared)
        else:
            result = self._variable(node.name or "scattered", node.dtype, graph.form_of(axes), axes)
            self._start(node, scatter, result, is_shared)
            first = self.code.let("first", self.code.size(Size.of(scatter.axis)))
            span = first, self.code.let("count", self.code.size(count_of(scatter.axis)))
            if is_by_row:
                self._put_rows(node, scatter, result, span, is_shared)
            elif is_by_comparing:
                self._put_by_comparing(node, scatter, result, span, is_shared)
            else:
                self._put_elements(node, scatter, result, span, is_shared)
        if is_shared:
            self._share([node], [str(scatter.operation)], [result])
        return self._get(result)

    def _start(self, node: Node, scatter: Scattered, result: Variable, is_shared: bool) -> None:
        """Of a team, only the first core has what is scattered into."""
        code, into = self.code, node.operands[0]
        is_own = is_shared and has_plain_start(node) and self.stage.free[into]
        is_first = holds(code.part, "==", 0)
        with code.only_if(is_first, rebinding=(*result.axes,)) if is_own else nullcontext():
            self._set([result], [self.legal(into)])
        if is_shared:
            with code.only_if(holds(code.part, ">", 0), ZERO):
                self._set([result], [self._unchanging(scatter, node.dtype)])

    def _may_span_jobs(self, node: Node, scatter: Scattered) -> bool:
        """Whether a core's jobs follow each other along the scattered axis."""
        outer, axes = (
            [x for x in self.schedule.order if x in self.stage.outer],
            self.stage.free[node],
        )
        is_of_job = axes == {*outer} and self.code.block.scope.parent is self.code.root
        is_in_turn = is_of_job and outer[-1] == scatter.axis and self.schedule.column_of(axes)
        return bool(is_in_turn and has_plain_start(node) and self.graph.arch.splits)

    def _from_table(self, node: Node, scatter: Scattered, is_shared: bool) -> Variable:
        """One job does the tiles of several, so that the elements are read once for all those."""
        code, axis, axes, job = self.code, scatter.axis, self.stage.free[node], Size.of("$job")
        form, size, extent = (
            self.graph.form_of(axes),
            code.tile_size(axis),
            self.stage.extents[axis],
        )
        code.leave_to_host(_TABLE_PLACES, extent, 32, MOST_PLACES)
        most = ceil_div(_TABLE_PLACES, size)
        usual = larger(smaller(most, smaller(code.tiles(axis), ceil_div(code.jobs, TEAMS))), 1)
        name, whole = node.name or "scattered", replace(form, runs=form.runs * most)
        table = self._variable(name, node.dtype, whole, axes, is_held=True)
        tiles = code.constant("tableTiles", most)
        with code.at(code.root.main):
            start, end = code.let("tableJob", ZERO), code.let("tableEnd", ZERO)

        def tile_at(number: Size) -> Variable:
            return Variable(table.view + number * form.count, form, axes)

        with code.now_and_then(holds(job, ">=", end), usual):
            first = code.let("first", code.size(Size.of(axis)))
            count = smaller(smaller(tiles, code.own_jobs[1] - job) * size, extent - first)
            count = code.expecting("count", count, smaller(most * size, extent))
            code.update(start, job)
            code.update(end, job + ceil_div(count, size))
            with code.counting("tile", ceil_div(count, size), is_tiled=True) as at:
                code.bind(axis, first + at * size, smaller(size, count - at * size))
                self._start(node, scatter, tile_at(at), is_shared)
            self._put_elements(node, scatter, tile_at(ZERO), (first, count), is_shared, most)
        return tile_at(job - start)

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

    def _batch(self, total: Variable) -> Size:
        """A line may be too long for all of them."""
        fitting = larger(Size.of(_SHARED_ELEMENTS) // total.form.count, 1)
        return PARTS if total.form == TILE else smaller(fitting, PARTS)

    def _unchanging(self, scatter: Scattered, dtype: DType) -> Node:
        assert scatter.operation
        is_sum = scatter.operation == "+" and dtype.is_float
        return self.graph.constant(-0.0 if is_sum else neutral(scatter.operation, dtype), dtype)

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
        part, parts = (code.part, PARTS) if is_shared else (ZERO, ONE)
        if holds_tiles:  # from job to job, if there is just one
            with code.walking([source], is_shared) as turn:
                yield holds(turn + parts, ">=", tiles)
            return
        with code.counting(
            "lot", tiles, part, parts, ceil_div(tiles, parts), is_tiled=True
        ) as turn:
            code.bind(source, turn * size, smaller(size, self.stage.extents[source] - turn * size))
            yield holds(turn + parts, ">=", tiles)

    def _put_row(self, scatter: Scattered, result: Variable, at: Size, value: Node) -> None:
        """Only a row that falls in the tile is loaded."""
        row = Variable(result.view + at * result.form.pitch, COLUMNS, result.axes)
        if scatter.operation:
            self._combine(scatter.operation, row, value)
        else:
            self._set([row], [value])

    def _put_by_comparing(
        self,
        node: Node,
        scatter: Scattered,
        result: Variable,
        span: tuple[Size, Size],
        is_shared: bool,
    ) -> None:
        """Each index is compared with every row of the tile, which pays on a short axis."""
        graph, operation = self.graph, scatter.operation
        form = graph.form_of(result.axes | {*scatter.sources})
        own = graph.convert(graph.lanes(form, 1), F32)
        if is_shared and result.form == ROWS:  # or else each tile would read all the elements
            self.code.naturals.append(TILE_ROWS - self.stage.extents[scatter.axis])
        with self._sources(scatter, is_shared):
            index, value = map(self.legal, node.operands[1:])
            at = self._within(index, span, graph.forms[index] or SINGLE)
            is_own, old = graph.compare(own, "==", graph.convert(at, F32)), self._get(result)
            if operation and self.schedule.column_of(scatter.sources):
                nothing = self._unchanging(scatter, node.dtype)
                terms = chosen(graph, is_own, graph.reformed(value, form), nothing)
                self._add(operation, result, terms, scatter.sources)
            else:
                new = applied(graph, operation, old, value) if operation else value
                self._set([result], [chosen(graph, is_own, graph.reformed(new, form), old)])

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
        """The vector unit looks through the indices, many at a time, for the rows of this tile."""
        code, selector, (source,) = self.code, self.selector, scatter.sources
        rows, segments = (self.stage.extents[axis] for axis in (source, scatter.axis))
        part, parts = (code.part, PARTS) if is_shared else (ZERO, ONE)
        value = node.operands[2]
        room = larger(result.form.count // 4, _FEWEST_IDS)
        form = Form(ONE, most := larger(smaller(ceil_div(rows, parts), room), 1))
        step, turns = code.constant("ids", most), ceil_div(rows, most * parts)
        with code.counting("listed", rows, part * step, step * parts, turns) as start:
            length = code.let("length", smaller(most, rows - start))
            at = self._within(self._held_ids(ids, source, start, length, form, turns), span, form)
            hits, found = selector.compressed(self._is_inside(at, span), form, length)
            places, even = selector.vector(at), ceil_div(most * TILE_ROWS, larger(segments, 1))
            found = code.expecting("hits", found, even := smaller(even, most))
            usual = smaller(even + most * TEAMS // larger(code.jobs * _POPULAR, 1), most)
            batch = larger(TILE_ROWS, Size.of(_FEWEST_LOADED) // TILE_COLS)
            batches = larger(ceil_div(usual, batch), 1)
            with code.counting("batch", found, step=batch, expected=batches) as first:
                count, each = code.let("taken", smaller(batch, found - first)), usual // batches
                loaded = self._loaded_rows(value, source, batch)
                with code.counting("i", count, expected=each) as i:
                    at_source = {source: start + selector.index(hits + first + i)}
                    for read, view in loaded.items():
                        access = cast(Read, read.primitive).access
                        access = replace(access, address=substituted(access.address, at_source))
                        box = Box(access, count_of(str(self.schedule.column_of(result.axes))))
                        copies.copy(code, tile.Load, view + i * TILE_COLS, box)
                with code.counting("hit", count, expected=each) as hit:
                    own = selector.index(hits + first + hit)
                    code.bind(source, start + own)
                    known = {
                        read: self._get(Variable(view + hit * TILE_COLS, COLUMNS, result.axes))
                        for read, view in loaded.items()
                    }
                    row = self._given(value, known)
                    self._put_row(scatter, result, selector.index(places + own), row)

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

    def _held_ids(
        self, ids: Sequence[Node], axis: str, start: Size, length: Size, form: Form, turns: Size
    ) -> Node:
        """If they are the same for all jobs and take one turn, a core reads them only once."""
        code = self.code
        if self.stage.free[ids[-1]] != {axis} or code.block.scope.parent is not code.tile_scope:
            return self._listed(ids, axis, start, length, form)
        held = self._variable("ids", I32, form, frozenset(), is_held=True)
        is_first, are_many = holds(Size.of("$job"), "==", code.own_jobs[0]), smaller(turns - 1, 1)
        is_due = Formula("|", BOOL, (is_first, holds(are_many, ">", 0)))
        with code.only_if(is_due, are_many):
            self._set([held], [self._listed(ids, axis, start, length, form)])
        return self._get(held)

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

    def _put_elements(
        self,
        node: Node,
        scatter: Scattered,
        result: Variable,
        span: tuple[Size, Size],
        is_shared: bool,
        tiles: Size = ONE,
    ) -> None:
        """Into up to `tiles`, from `result` on. On a chip that cannot split, by the scalar unit."""
        graph, code, selector = self.graph, self.code, self.selector
        others = result.axes - {scatter.axis} | {*scatter.sources}
        form = graph.form_of(others)
        arrivals = self._arrivals(scatter, result.form, span[1], tiles, is_shared)
        pending = graph.arch.splits and Pending(self, result.view, scatter.operation, arrivals)
        with self._sources(scatter, is_shared, holds_tiles=tiles == ONE) as is_last:
            index, value = map(self.legal, node.operands[1:])
            is_inside = self._is_inside(at := self._within(index, span, form), span)
            if column := self.schedule.column_of(others):
                is_inside = graph.apply("&", is_inside, graph.is_column(column))
            total = (Size.of("$rows") if self.schedule.row_of(others) else ONE) * form.pitch
            places = self._in_buffer(scatter, result.form, graph.convert(at, F32), tiles)
            if pending:
                pending.add(is_inside, places, graph.reformed(value, form), total)
                pending.put(is_last)
                return
            hits, found = selector.compressed(is_inside, form, total)
            target = graph.convert(places, I32)
            value = graph.reformed(self._plain(value), form)
            targets, values = (selector.vector(x, form) for x in (target, value))
            with code.counting("hit", found, expected=arrivals.usual) as hit:
                lane = selector.index(hits + hit)
                place = replace(result.view + selector.index(targets + lane), dtype=value.dtype)
                put: tile.Scalar = values + lane
                if scatter.operation:
                    put = Formula(scatter.operation, value.dtype, (place, put))
                code.emit(tile.Set(place, put))
            selector.slow_steps.append(f"the scatter into `{node.name or 'a tensor'}`")

    def _arrivals(
        self, scatter: Scattered, own: Form, count: Size, tiles: Size, is_shared: bool
    ) -> Arrivals:
        """Both axes are cut alike, and one may be shorter than its tile."""
        code, extents = self.code, self.stage.extents
        size, places = code.tile_size(scatter.axis), extents[scatter.axis]
        lines, most = own.count // size, smaller(size * tiles, places)
        given = product(smaller(code.tile_size(x), extents[x]) for x in scatter.sources)
        turns = ceil_div(product(map(code.tiles, scatter.sources)), PARTS if is_shared else ONE)

        def reach(tiles: Size, count: Size) -> Size:
            is_down = scatter.axis in self.schedule.rows
            return count * lines if is_down else tiles * (own.count - size) + count

        usual = lines * given * most // larger(places, 1)
        return Arrivals(
            reach(ceil_div(count, size), count),
            reach(tiles, most),
            lines * given,
            usual,
            larger(turns, 1),
        )

    def _in_buffer(self, scatter: Scattered, own: Form, at: Node, tiles: Size) -> Node:
        """Each element's place, as an f32, in a buffer that has one tile after the other."""
        graph = self.graph
        if own != TILE:
            return at
        if scatter.axis in self.schedule.rows:
            columns = graph.convert(graph.lanes(COLUMNS, step=1), F32)
            return graph.apply("+", graph.apply("*", at, own.pitch), columns)
        if tiles != ONE:
            # A little over the reciprocal, so that no rounding falls short of a whole number.
            share = graph.apply("/", graph.constant(1 + 2**-20, F32), own.pitch)
            before = casting.whole(graph, graph.apply("*", at, share), Rounding.FLOOR)
            at = graph.apply("+", at, graph.apply("*", before, own.count - own.pitch))
        return graph.apply("+", at, graph.convert(graph.lanes(ROWS, own.pitch), F32))

    def _plain(self, value: Node) -> Node:
        """As the scalar unit can hold it."""
        is_foreign = value.dtype.is_float and value.dtype is not F32
        word = BY_SPELLING[f"i{value.dtype.bits}"]
        return self.graph.bitcast(value, word) if is_foreign else value
