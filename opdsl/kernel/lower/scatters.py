"""Scatters. A tile of the result stays in the unified buffer, and takes what falls in it.

For single elements, several tiles do so together. They are then a *table*.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.indices import larger, smaller
from opdsl.kernel.loops.nest import Read, Scattered, takes_a_loop
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower import casting
from opdsl.kernel.lower.legalising import applied, chosen
from opdsl.kernel.lower.partial_tables import PartialTables
from opdsl.kernel.lower.pending import Arrivals, Pending
from opdsl.kernel.lower.scattered_rows import ScatteredRows
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import (
    COLUMNS,
    ROWS,
    SINGLE,
    TILE,
    TILE_ROWS,
    Form,
    count_of,
)
from opdsl.kernel.lower.waiting import MOST_PLACES
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import PARTS, TEAMS
from opdsl.kernel.tile.statements import Formula, holds
from opdsl.numerics.dtypes import BY_SPELLING, F32, I32, DType
from opdsl.numerics.rounding import Rounding

_SHARED_ELEMENTS = 4096
_TABLE_PLACES = Size.of("$tablePlaces")


def has_plain_start(node: Node) -> bool:
    """Whether it is a scatter whose first values one core can work out alone, for any tile."""
    is_scatter = isinstance(node.primitive, Scattered)
    return is_scatter and not any(map(takes_a_loop, walk(node.operands[:1])))


class Scatters(ScatteredRows):
    _tables: PartialTables | None = None

    @property
    def storing_part(self) -> Size:
        """The core of a team that has a job's results."""
        return self._tables.finisher if self._tables else ZERO

    @contextmanager
    def around_jobs(self) -> Iterator[None]:
        yield
        if self._tables:
            self._tables.finish()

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
        if self._tables:
            nothing = self._unchanging(scatter, node.dtype)
            self._tables.combine(str(scatter.operation), result, nothing, self._batch(result))
        elif is_shared:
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

    def _is_alone(self, node: Node) -> bool:
        """Whether the stage only stores what follows from this, and from no other whole tile."""
        stage, outer = self.stage, {*self.stage.outer}
        values = (x for store in stage.stores for x in store.values)
        others = {*walk(values, lambda x: () if x is node else x.operands)} - {node}
        are_plain = all({*x.axes} == outer and not x.operation for x in stage.stores)
        reads = (x for x in others if isinstance(x.primitive, Read) and stage.free[x] == outer)
        return are_plain and not any(map(takes_a_loop, others)) and not any(reads)

    def _may_span_jobs(self, node: Node, scatter: Scattered) -> bool:
        """Whether a core's jobs follow each other along the scattered axis."""
        outer = [x for x in self.schedule.order if x in self.stage.outer]
        axes = self.stage.free[node]
        is_of_job = axes == {*outer} and self.code.block.scope.parent is self.code.root
        is_in_turn = is_of_job and outer[-1] == scatter.axis and self.schedule.column_of(axes)
        return bool(is_in_turn and has_plain_start(node) and self.graph.arch.splits)

    def _from_table(self, node: Node, scatter: Scattered, is_shared: bool) -> Variable:
        """One job does the tiles of several, so that the elements are read once for all those."""
        code, axis, axes, job = self.code, scatter.axis, self.stage.free[node], Size.of("$job")
        form, size = self.graph.form_of(axes), code.tile_size(axis)
        extent = self.stage.extents[axis]
        code.leave_to_host(_TABLE_PLACES, extent, 32, MOST_PLACES)
        most = ceil_div(_TABLE_PLACES, size)
        usual = larger(smaller(most, smaller(code.tiles(axis), ceil_div(code.jobs, TEAMS))), 1)
        name, whole = node.name or "scattered", replace(form, runs=form.runs * most)
        table = self._variable(name, node.dtype, whole, axes, is_held=True)
        tiles = code.constant("tableTiles", most)
        with code.at(code.root.main):
            start, end = code.let("tableJob", ZERO), code.let("tableEnd", ZERO)
        if is_shared and form == COLUMNS and self._is_alone(node):
            self._tables = PartialTables(self, table.view, axis, most)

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
            if self._tables:
                self._tables.publish(count)
        return tile_at(job - start)

    def _batch(self, total: Variable) -> Size:
        """A line may be too long for all of them."""
        fitting = larger(Size.of(_SHARED_ELEMENTS) // total.form.count, 1)
        return PARTS if total.form == TILE else smaller(fitting, PARTS)

    def _unchanging(self, scatter: Scattered, dtype: DType) -> Node:
        assert scatter.operation
        is_sum = scatter.operation == "+" and dtype.is_float
        return self.graph.constant(-0.0 if is_sum else neutral(scatter.operation, dtype), dtype)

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
