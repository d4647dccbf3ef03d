"""Scatters. A tile of the result stays in the unified buffer, and takes what falls in it."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.nest import Scattered
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower.scopes import holds
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import COLUMNS, ROWS, SINGLE, TILE, Form, count_of
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F32, I32, I64


class Scatters(Sweeps):
    def result(self, node: Node, scatter: Scattered) -> Node:
        graph, code, axes = self.graph, self.code, self.stage.free[node]
        into, place, value = node.operands
        is_shared = self.schedule.shares_jobs and axes == {*self.stage.outer}
        result = self._variable(node.name or "scattered", node.dtype, graph.form_of(axes), axes)
        self._set([result], [self.legal(into)])
        if is_shared:
            assert scatter.operation
            is_sum = scatter.operation == "+" and node.dtype.is_float
            nothing = -0.0 if is_sum else neutral(scatter.operation, node.dtype)
            with code.only_if(holds(code.part, ">", 0)):
                self._set([result], [graph.constant(nothing, node.dtype)])
        first = code.let("first", code.size(Size.of(scatter.axis)))
        count = code.let("count", code.size(count_of(scatter.axis)))
        with ExitStack() as stack:
            if scatter.sources:
                stack.enter_context(code.walking(scatter.sources, is_shared))
            index = self.legal(place)
            is_by_row = result.form == TILE and scatter.axis in self.schedule.rows
            is_by_row &= not self.schedule.row_of(scatter.sources)
            if is_by_row and graph.forms[index] in (None, SINGLE):
                self._put_row(
                    scatter,
                    result,
                    self.selector.index(self.selector.scalar(index)) - first,
                    count,
                    value,
                )
            else:
                self._put_elements(scatter, result, index, (first, count), self.legal(value))
                self.selector.slow_steps.append(f"the scatter into `{node.name or 'a tensor'}`")
        if is_shared:
            self._share([str(scatter.operation)], [result])
        return self._get(result)

    def _put_row(
        self, scatter: Scattered, result: Variable, at: Size, count: Size, value: Node
    ) -> None:
        """Only a row that falls in the tile is loaded."""
        is_inside = Formula("&", BOOL, (holds(at, ">=", 0), holds(at, "<", count)))
        with self.code.only_if(is_inside, ZERO, rebinding=scatter.sources):
            row = Variable(result.view + at * result.form.pitch, COLUMNS, result.axes)
            if scatter.operation:
                self._combine(scatter.operation, row, self.legal(value))
            else:
                self._set([row], [self.legal(value)])

    def _put_elements(
        self,
        scatter: Scattered,
        result: Variable,
        index: Node,
        span: tuple[Size, Size],
        value: Node,
    ) -> None:
        """The vector unit finds those that fall in the tile, and the scalar unit puts them."""
        graph, code, selector = self.graph, self.code, self.selector
        others = result.axes - {scatter.axis} | {*scatter.sources}
        form, (first, count) = graph.form_of(others), map(self._counter, span)
        # Neither end of an i32 can wrap into the tile, since no axis is that long.
        at = graph.reformed(graph.apply("-", graph.apply("maximum", index, -1), first), form)
        number = graph.convert(at, F32)
        if column := self.schedule.column_of(others):
            number = graph.without_gaps(number, column, -1)
        is_inside = graph.apply(
            "&",
            graph.compare(number, ">=", 0),
            graph.compare(number, "<", graph.convert(count, F32)),
        )
        target = self._targets(scatter, result.form, at)
        value = graph.reformed(self._plain(value), form)
        views = [
            selector.vector(x, form) for x in (graph.flat_lanes(form), is_inside, target, value)
        ]
        lanes, mask, targets, values = views
        hits, found = selector.buffer("hits", I32, form), code.let("found", ZERO)
        total = (Size.of("$rows") if self.schedule.row_of(others) else ONE) * form.pitch
        code.emit(tile.Compress(hits, tile.Register(str(found), I64), lanes, mask, total))
        with code.counting("hit", found, expected=total // code.tiles(scatter.axis)) as hit:
            lane = selector.index(hits + hit)
            place = replace(result.view + selector.index(targets + lane), dtype=value.dtype)
            put: tile.Scalar = values + lane
            if scatter.operation:
                put = Formula(scatter.operation, value.dtype, (place, put))
            code.emit(tile.Set(place, put))

    def _targets(self, scatter: Scattered, own: Form, at: Node) -> Node:
        """Each element's place in the result's buffer."""
        graph = self.graph
        if own != TILE:
            return at
        if scatter.axis in self.schedule.rows:
            return graph.apply("+", graph.apply("*", at, own.pitch), graph.lanes(COLUMNS, step=1))
        return graph.apply("+", at, graph.lanes(ROWS, own.pitch))

    def _plain(self, value: Node) -> Node:
        """As the scalar unit can hold it."""
        is_foreign = value.dtype.is_float and value.dtype is not F32
        word = BY_SPELLING[f"i{value.dtype.bits}"]
        return self.graph.bitcast(value, word) if is_foreign else value
