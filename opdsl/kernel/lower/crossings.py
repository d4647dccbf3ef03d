"""Gathers in which one index picks a tile's rows and another its columns, as in a resizing.

Blocks are far quicker to pick than elements, so the columns are picked as rows of a table that is
transposed. Where rows are skipped, each that is needed has a copy of its own. Otherwise they are
picked last, so that what follows from one row of the table alone is computed once for it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.sizes import ZERO, Size
from opdsl.kernel.loops.indices import larger, rounded_up, substituted
from opdsl.kernel.loops.nest import Read
from opdsl.kernel.loops.spans import Span, span_of
from opdsl.kernel.lower.graph import Graph
from opdsl.kernel.lower.legalising import legal
from opdsl.kernel.lower.values import (
    COLUMNS,
    TILE_COLS,
    TILE_ROWS,
    Box,
    Form,
    Level,
    Loaded,
    RowByRow,
)
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.target.operations import ARITHMETIC
from opdsl.kernel.tile.statements import TURNED_ROWS
from opdsl.numerics.dtypes import BF16, F16, F32, DType

_FLOATS, _ARITHMETIC = {F32, F16, BF16}, [Elementwise(name) for name in ARITHMETIC]


class _Rows(NamedTuple):
    """A tile, as the rows of a table at some places."""

    table: Node
    places: Node


class Crossings:
    def __init__(self, graph: Graph) -> None:
        self.graph, self._rows = graph, dict[Node, _Rows]()

    def read(
        self,
        node: Node,
        dtype: DType,
        indices: Mapping[str, Node],
        spans: Mapping[str, Span],
        crossing: tuple[str, str],
    ) -> Node:
        """`crossing` has the symbols for rows and columns. Any other has one value in a tile."""
        graph, read, (down, along) = self.graph, cast(Read, node.primitive), crossing
        pitch = rounded_up(larger(spans[along].most, 1), per_block(dtype))
        others = {name: x for name, x in indices.items() if name not in crossing}

        def box(row: Size, *levels: Level) -> Box:
            corner = substituted(read.access.address, {down: row, along: spans[along].low})
            return Box(replace(read.access, address=corner), spans[along].length, levels)

        def place(name: str) -> Node:
            return graph.apply("+", indices[name], -spans[name].low)

        def columns(load: Loaded) -> Node:
            lines = graph.turned(graph.add(load, dtype, *others.values()))
            return graph.turned(self._runs_at(lines, place(along), load.form.runs))

        if graph.schedule.copies_rows:
            row = span_of(node.operands[read.symbols.index(down)])
            assert row
            return columns(RowByRow(box(row.low), Form(TILE_ROWS, pitch), tuple(others)))
        runs = rounded_up(larger(spans[down].most, 1), TURNED_ROWS)
        rows = box(spans[down].low, Level(spans[down].length, read.access.stride(down), pitch))
        table = columns(Loaded(rows, Form(runs, pitch), tuple(others)))
        return self._picked(_Rows(table, place(down)))

    def step(self, element: Node, operands: Sequence[Node]) -> Node | None:
        """Done on the tables, if it is plain arithmetic whose operands all pick the same rows."""
        graph, primitive = self.graph, element.primitive
        picked = [self._rows[x] for x in operands if x in self._rows]
        others = [x for x in operands if x not in self._rows]
        is_plain = isinstance(primitive, Cast) or primitive in _ARITHMETIC
        if not (picked and is_plain and {x.dtype for x in (element, *operands)} <= _FLOATS):
            return None
        places, form = picked[0].places, graph.forms[picked[0].table]
        if not form or any((x.places, graph.forms[x.table]) != (places, form) for x in picked):
            return None
        if any(graph.forms[x] not in (None, COLUMNS) for x in others):
            return None
        tables = {x: graph.reformed(x, form) if graph.forms[x] else x for x in others}
        wide = [tables.get(x) or self._rows[x].table for x in operands]
        return self._picked(_Rows(legal(graph, primitive, element.dtype, wide), places))

    def _picked(self, rows: _Rows) -> Node:
        self._rows[tile := self._runs_at(*rows, TILE_COLS)] = rows
        return tile

    def _runs_at(self, table: Node, places: Node, pitch: Size) -> Node:
        """A run for each of the tile's rows, or of its columns, as `places` has them."""
        graph, axes = self.graph, self.graph.axes[places]
        row, column = graph.schedule.row_of(axes), graph.schedule.column_of(axes)
        starts = graph.apply("*", places, pitch * (table.dtype.bits // 8))
        form = Form(TILE_ROWS if row else TILE_COLS, pitch)
        return graph.rows_at(table, starts, str(row or column), ZERO, form)
