"""Calls of the vendor's library on a tile, and the repairs where one falls short of the spec."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.indices import smaller
from opdsl.kernel.loops.nest import Called, Stage
from opdsl.kernel.lower.scopes import inverse
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.values import (
    ROWS,
    SINGLE,
    TILE,
    TILE_COLS,
    TILE_ROWS,
    Form,
    Reread,
    count_of,
)
from opdsl.kernel.target import library
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.target.options import Options
from opdsl.kernel.tile.statements import LibraryCall, Scalar, View
from opdsl.numerics.dtypes import F32, DType

_WIDEST_GAP = 76  # exp(-76) is still normal after a division by the length of any row that fits
_LARGEST_LOG_INPUT = 2.0**31  # beyond it LogSoftMax is not specified


class Calls:
    def __init__(self, selector: Selector, stage: Stage, options: Options) -> None:
        self.selector, self.stage, self.options = selector, stage, options
        self.graph, self.code = selector.graph, selector.code

    def emit(
        self,
        api: str,
        results: Sequence[View],
        operands: Sequence[Scalar],
        form: Form,
        axes: frozenset[str],
    ) -> None:
        code, limits = self.code, library.APIS[api]
        column = code.schedule.column_of(axes)
        assert column
        code.limit(TILE_ROWS, limits.most_rows)
        code.limit(TILE_COLS, limits.most_columns)
        if limits.takes_whole_rows:
            code.naturals.append(TILE_COLS - self.stage.extents[column])
        rows = Size.of("$rows") if form == TILE else ONE
        code.emit(
            LibraryCall(
                api, (*results,), (*operands,), rows, code.size(count_of(column)), TILE_COLS
            )
        )

    def results(self, node: Node, call: Called, operands: Sequence[Node]) -> list[Node]:
        axes = self.stage.free[node] | {call.axis}
        form = self.graph.form_of(axes)
        if call.api != library.ADJUST:
            return self._softmax(call, operands, form, axes)
        selector, (y, top, bits, fill) = self.selector, operands
        selector.assign(result := selector.buffer("adjusted", y.dtype, form), y, form)
        scalars = map(selector.scalar, (bits, self.graph.as_integer(fill)))
        self.emit(call.api, [result], [result, self._blocks(top, form), *scalars], form, axes)
        return [selector.stored(result, form, axes)]

    def _blocks(self, statistic: Node, form: Form) -> View:
        """A block for each row."""
        graph = self.graph
        if form == TILE:
            return self.selector.spread(graph.reformed(statistic, ROWS), TILE)[0]
        return self.selector.vector(statistic, _blocks_of(form, statistic.dtype))

    def _softmax(
        self, call: Called, operands: Sequence[Node], form: Form, axes: frozenset[str]
    ) -> list[Node]:
        graph, code, selector, api = self.graph, self.code, self.selector, call.api
        x, blocks = graph.reformed(operands[0], form), _blocks_of(form, F32)
        names = ["sum", "max", *["expMax"] * (api == library.FLASH)]
        results = [
            selector.buffer("shares", F32, form),
            *(selector.buffer(name, F32, blocks) for name in names),
        ]
        source, earlier = selector.vector(x), [self._blocks(each, form) for each in operands[1:]]
        given = self.options.given.intersection(library.APIS[api].options)
        if "reuse_source" in given:
            selector.assign(source := results[0], x, form)
        if form == TILE and given & {"basic_block", "config"} and graph.arch.has_full_softmax:
            self._prefer_special_tiles()

        def statistic(view: View) -> Node:
            stored, own = selector.stored(view, blocks, axes), ROWS if form == TILE else SINGLE
            if own == SINGLE:
                return graph.add(Reread(own), F32, stored)
            return graph.picked(stored, own, lambda size: graph.lanes(own, blocks.pitch * size))

        def own_formula() -> None:
            total, top = map(statistic, results[1:3])
            value = graph.apply("exp", graph.apply("-", x, top))
            value = value if api == library.FLASH else graph.apply("/", value, total)
            if api == library.LOG_SOFTMAX:
                value = graph.apply("*", graph.apply("log", value), 1 / math.log(10))
            selector.assign(results[0], value, form)

        flushes = "Exp" in graph.arch.algorithms
        if api == library.LOG_SOFTMAX:
            is_plain = selector.is_below(
                graph.apply("abs", x), form, _WIDEST_GAP / 2 if flushes else _LARGEST_LOG_INPUT
            )
            with code.only_if(is_plain):
                self.emit(api, results, [source], form, axes)
            with code.only_if(inverse(is_plain), Size.of(0), rebinding=tuple(axes)):
                self.emit(library.SOFTMAX, results, [source], form, axes)
                own_formula()
        else:
            self.emit(api, results, [source, *earlier], form, axes)
            if flushes:
                is_plain = selector.is_below(
                    graph.apply("-", statistic(results[2]), x), form, _WIDEST_GAP
                )
                with code.only_if(inverse(is_plain), Size.of(0)):
                    own_formula()
        return [selector.stored(results[0], form, axes), *map(statistic, results[1:])]

    def _prefer_special_tiles(self) -> None:
        """Those for which the options ask."""
        rows = self.options.config[0] if self.options.config else 8
        self.selector.align(TILE_ROWS, rows)
        self.code.limit(TILE_ROWS, rows if self.options.config else None)
        if not self.options.config:
            self.code.naturals.append(
                Size.of(library.MOST_BASIC_ELEMENTS) - TILE_ROWS * smaller(TILE_COLS, 2047)
            )


def _blocks_of(form: Form, dtype: DType) -> Form:
    return Form(form.runs, Size.of(per_block(dtype)))
