"""Reductions, in passes over the tiles of their axes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.frames import unwidened
from opdsl.kernel.loops.nest import Reduction, element
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower.graph import NATIVE
from opdsl.kernel.lower.legalising import applied, chosen, compared
from opdsl.kernel.lower.picks import Pick, pick_of, picked
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import (
    COLUMNS,
    ROWS,
    SINGLE,
    TILE,
    TILE_COLS,
    TILE_ROWS,
    Form,
    count_of,
)
from opdsl.kernel.target.saturation import is_saturated
from opdsl.kernel.tile import statements as tile
from opdsl.numerics.dtypes import F16, F32, I32, I64

_TOTALS = {"+": "sum", "*": "product", "maximum": "max", "minimum": "min"}
_LANES = 64  # of one repeat of f32


def step_of(node: Node) -> Reduction:
    return cast(Reduction, node.primitive)


class Reductions(Sweeps):
    @functools.cached_property
    def _partials(self) -> dict[object, Node]:
        return {}

    def results(self, nodes: Sequence[Node]) -> list[Node]:
        """In one pass. They vary along the same axes, and reduce over the same."""
        is_shared = self.schedule.shares_jobs and self.stage.free[nodes[0]] == {*self.stage.outer}
        totals = self._totals(nodes, is_shared)
        if is_shared:
            self._share(nodes, [step_of(node).operation for node in nodes], totals)
        read = self._for_loops if self._is_for_all(nodes) else self._get
        pairs = zip(map(read, totals), nodes, strict=True)
        return [self.graph.convert(total, node.dtype) for total, node in pairs]

    def _for_loops(self, total: Variable) -> Node:
        """They would take a single f32 as a scalar, so what follows from it needs no calls."""
        is_single = total.form == SINGLE and total.view.dtype is F32
        return self.graph.in_register(self._get(total)) if is_single else self._get(total)

    def _totals(self, nodes: Sequence[Node], is_shared: bool) -> list[Variable]:
        """Of this core's tiles."""
        if self.schedule.has_one_tile:
            return self._of_one_tile(nodes)
        steps = [self._in_halves(node) for node in nodes]
        totals = [self._of_lanes(x) or self._total(x) for x in steps]
        with self.code.walking(step_of(nodes[0]).axes, is_shared):
            self._add_terms(dict(zip(steps, totals, strict=True)))
        return list(map(self._of_columns, steps, totals))

    def _of_lanes(self, node: Node) -> Variable | None:
        """A total for each element of a tile. Those of the rows that it lacks stay as they are."""
        if not self.schedule.totals_by_lane or node.dtype not in NATIVE or self._pick_of(node):
            return None
        axes = self.stage.free[node]
        total = self._variable(
            node.name or _TOTALS[step_of(node).operation], node.dtype, TILE, axes
        )
        self._set([total], [self._nothing(node)])
        return total

    def _of_columns(self, node: Node, total: Variable) -> Variable:
        if total.form == self.graph.form_of(total.axes):
            return total
        own = self._variable(total.view.buffer, node.dtype, COLUMNS, total.axes)
        self._set([own], [self._down(step_of(node).operation, total, TILE_ROWS, COLUMNS)])
        return own

    def _pick_of(self, node: Node) -> Pick | None:
        return pick_of(node, self.stage, self.schedule)

    def _of_one_tile(self, nodes: Sequence[Node]) -> list[Variable]:
        totals = []
        with self.code.walking(over := step_of(nodes[0]).axes):
            for node in nodes:
                axes = self.stage.free[node]
                total, form = self._of_terms(node, axes), self.graph.form_of(axes)
                if self.schedule.row_of(over):  # so that the buffer of its rows is free again
                    totals.append(self._variable(node.name or "total", total.dtype, form, axes))
                    self._set(totals[-1:], [total])
                else:
                    totals.append(Variable(self.selector.vector(total), form, axes))
        return totals

    def _in_halves(self, node: Node) -> Node:
        """An extreme of f16s is exact in f16, which is twice as quick from tile to tile."""
        step, terms = step_of(node), unwidened(*node.operands)
        is_down = self.schedule.row_of(step.axes) and not self.schedule.totals_by_lane
        is_tiled = is_down or self.schedule.column_of(step.axes)
        is_exact = terms.dtype is F16 and not is_saturated(F16, self.graph.arch)
        if step.operation not in ("maximum", "minimum") or not is_exact or is_tiled:
            return node
        return replace(element(step, F16, terms), name=node.name)

    def _total(self, node: Node, name: str | None = None, start: float | None = None) -> Variable:
        axes, operation = self.stage.free[node], step_of(node).operation
        name = name or node.name or _TOTALS[operation]
        total = self._variable(name, node.dtype, self.graph.form_of(axes), axes)
        self._set(
            [total], [self._nothing(node) if start is None else self.graph.constant(start, F32)]
        )
        return total

    def _nothing(self, node: Node) -> Node:
        return self.graph.constant(neutral(step_of(node).operation, node.dtype), node.dtype)

    def _add_terms(self, totals: Mapping[Node, Variable]) -> None:
        """Those that others follow from come first, so that those can take their buffer."""
        for node, total in sorted(totals.items(), key=lambda x: len(walk(x[0].operands))):
            step = step_of(node)
            if total.form == self.graph.form_of(total.axes):
                self._combine(step.operation, total, self._of_terms(node, total.axes))
            else:
                lanes = replace(total, axes=total.axes | {*step.axes})
                self._combine(step.operation, lanes, self.legal(*node.operands))

    def _of_terms(self, node: Node, axes: frozenset[str]) -> Node:
        """Those of the open tile."""
        if pick := self._pick_of(node):
            return picked(self.graph, pick, self.legal)
        step = step_of(node)
        return self._of_tile(step.operation, self.legal(*node.operands), step.axes, axes)

    def _add(self, operation: str, total: Variable, terms: Node, over: Sequence[str]) -> None:
        self._combine(operation, total, self._of_tile(operation, terms, over, total.axes))

    def _of_tile(
        self, operation: str, terms: Node, over: Sequence[str], axes: frozenset[str]
    ) -> Node:
        if (key := (operation, terms, axes, self.code.block)) not in self._partials:
            self._partials[key] = self._reduced(operation, terms, over, axes)
        return self._partials[key]

    def _reduced(
        self, operation: str, terms: Node, over: Sequence[str], axes: frozenset[str]
    ) -> Node:
        graph, inner = self.graph, axes | {*over}
        if column := self.schedule.column_of(over):
            terms = self._across(
                operation, graph.reformed(terms, graph.form_of(inner)), column, inner
            )
            inner -= {column}
        if not (row := self.schedule.row_of(over)):
            return terms
        if graph.form_of(inner) == ROWS:
            return self._across(operation, graph.reformed(terms, ROWS), row, inner)
        rows, count = self._halved_or_copied(operation, terms, inner, self.code.size(count_of(row)))
        self._down(operation, rows, count, COLUMNS)
        return self._get(Variable(rows.view, COLUMNS, axes))

    def _halved_or_copied(
        self, operation: str, terms: Node, axes: frozenset[str], count: Size
    ) -> tuple[Variable, Size]:
        """Rows that may be overwritten, and how many. An extreme may take the middle one twice."""
        graph, code, is_extreme = self.graph, self.code, operation in ("maximum", "minimum")
        is_plain = graph.forms[terms] == TILE and terms.dtype in NATIVE
        if not is_plain or not (is_extreme or self.schedule.has_one_tile):
            self._set([rows := self._variable("rows", terms.dtype, TILE, axes)], [terms])
            return rows, count
        # Other routines have a whole tile to spare.
        room = Form(ceil_div(TILE_ROWS, 2), TILE_COLS) if self.schedule.has_one_tile else TILE
        rows = replace(self._variable("rows", terms.dtype, room, axes), form=TILE)
        half, source = code.let("kept", ceil_div(count, 2)), self.selector.vector(terms)

        def add_pairs(pairs: Size) -> None:
            form = replace(TILE, used=pairs)
            sides = (Variable(source + at * TILE_COLS, form, axes) for at in (ZERO, count - pairs))
            self._set(
                [replace(rows, form=form)], [applied(graph, operation, *map(self._get, sides))]
            )

        if is_extreme:
            add_pairs(half)
            return rows, half
        with code.only_if(tile.holds(count, ">", 1)):
            add_pairs(count - half)
        with code.only_if(tile.holds(count % 2, "==", 1), count % 2):
            middle = (half - 1) * TILE_COLS
            own, given = (Variable(x + middle, COLUMNS, axes) for x in (rows.view, source))
            self._set([own], [self._get(given)])
        return rows, half

    def _extreme_of_halves(
        self, operation: str, terms: Node, along: str, axes: frozenset[str]
    ) -> Node:
        """The low halves decide among those whose high half is the extreme."""
        graph, (low, high) = self.graph, self.graph.halves(terms)
        form = graph.form_of(axes)
        top = self._across(operation, graph.reformed(high, form), along, axes)
        signed = graph.apply("+", low, I32.min)
        rivals = graph.select(compared(graph, high, "==", top), signed, neutral(operation, I32))
        rest = self._across(operation, rivals, along, axes)
        return graph.joined([graph.apply("+", rest, I32.min), top], I64)

    def _across(self, operation: str, terms: Node, along: str, axes: frozenset[str]) -> Node:
        """One value for each run."""
        graph, code, selector = self.graph, self.code, self.selector
        is_tile = graph.forms[terms] == TILE
        form, pitch = (ROWS, TILE_COLS) if is_tile else (SINGLE, ZERO)
        length, rows = code.size(count_of(along)), Size.of("$rows") if is_tile else ONE
        if terms.dtype in (F32, I32):
            view, result = (
                selector.vector(terms),
                self._variable("partial", terms.dtype, form, axes),
            )
            room, rates = form.runs * (_LANES + 8), graph.arch.rates
            if (is_tile or graph.forms[terms] == COLUMNS) and rates:
                pitch = TILE_COLS  # by which even one row can be shortened by blocks
                room += form.runs * (pitch // 8) + _LANES
            scratch = code.buffer("scratch", terms.dtype, room)
            code.emit(
                tile.Reduce(result.view, operation, view, rows, length, pitch, scratch=scratch)
            )
            return self._get(result)
        if terms.dtype is I64 and operation in ("maximum", "minimum"):
            return self._extreme_of_halves(operation, terms, along, axes)

        # Each run is folded onto one repeat, which is then halved.
        wide, nothing = (
            Form(form.runs, Size.of(_LANES)),
            graph.constant(neutral(operation, terms.dtype), terms.dtype),
        )
        source = selector.stored(selector.vector(terms), graph.forms[terms], axes)
        folded, last = (
            self._variable("folded", terms.dtype, wide, axes),
            (graph.forms[terms] or SINGLE).count - 1,
        )
        self._set([folded], [nothing])
        with code.counting("chunk", length, step=_LANES) as turn:
            place = graph.apply("+", graph.lanes(wide, pitch, 1), first := self._counter(turn))
            safe = graph.apply("minimum", place, last)
            chunk = graph.picked(source, wide, lambda size: graph.apply("*", safe, size))
            lane = graph.convert(graph.apply("+", graph.lanes(wide, 0, 1), first), F32)
            own = chosen(graph, graph.compare(lane, "<", count_of(along)), chunk, nothing)
            self._combine(operation, folded, own)
        doubling = code.counting("width", Size.of(_LANES), ONE, lambda width: width, Size.of(6))
        with doubling as turn:
            width = self._counter(turn)
            others, own = graph.apply("|", graph.flat_lanes(wide), width), self._get(folded)
            partners = graph.picked(own, wide, lambda size: graph.apply("*", others, size))
            self._set([folded], [applied(graph, operation, own, partners)])
        return graph.picked(self._get(folded), form, lambda size: graph.lanes(form, _LANES * size))
