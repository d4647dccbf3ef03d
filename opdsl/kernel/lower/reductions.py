"""Reductions, in passes over the tiles of their axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.loops.nest import Reduction, Stage, bound_axes
from opdsl.kernel.loops.statistics import Early, Function, early_reductions
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower.legalising import applied, chosen
from opdsl.kernel.lower.scopes import inverse
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import COLUMNS, ROWS, SINGLE, TILE, TILE_COLS, Form, count_of
from opdsl.kernel.tile import statements as tile
from opdsl.numerics.dtypes import F32, I64

_TOTALS = {"+": "sum", "*": "product", "maximum": "max", "minimum": "min"}
_LANES = 64  # of one repeat of f32


@dataclass(frozen=True)
class _About:
    """Sums of functions of `x - pivot`, of which there are `count` so far."""

    pivot: Variable
    sums: Mapping[Function, Variable]
    count: Size


def _step(node: Node) -> Reduction:
    return cast(Reduction, node.primitive)


class Reductions(Sweeps):
    def __init__(self, selector: Selector, stage: Stage, legal: Callable[[Node], Node]) -> None:
        super().__init__(selector, stage, legal)
        self._early = early_reductions(stage) if self.schedule.merges_passes else {}
        self._begun: dict[Node, Variable | _About] = {}

    def results(self, nodes: Sequence[Node]) -> list[Node]:
        """In one pass. They vary along the same axes, and reduce over the same."""
        is_of_job = self.stage.free[nodes[0]] == {*self.stage.outer}
        is_shared = self.schedule.shares_jobs and is_of_job
        if nodes[0] in self._begun:
            totals = self._finished(nodes, is_shared)
        else:
            totals = list(map(self._total, nodes))
            alike = (x for x in self._early if bound_axes(x) == bound_axes(nodes[0]))
            joining = [x for x in alike if is_of_job and x not in self._begun and x not in nodes]
            self._pass(nodes, totals, is_shared, joining)
        if is_shared:
            self._share([_step(node).operation for node in nodes], totals)
        return list(map(self._get, totals))

    def _total(self, node: Node, name: str | None = None, start: float | None = None) -> Variable:
        axes, operation = self.stage.free[node], _step(node).operation
        name = name or node.name or _TOTALS[operation]
        total = self._variable(name, node.dtype, self.graph.form_of(axes), axes)
        self._restart(node, total, start)
        return total

    def _restart(self, node: Node, total: Variable, start: float | None = None) -> None:
        first = neutral(_step(node).operation, node.dtype) if start is None else start
        self._set([total], [self.graph.constant(first, node.dtype)])

    def _pass(
        self,
        nodes: Sequence[Node],
        totals: Sequence[Variable],
        is_shared: bool,
        joining: Sequence[Node] = (),
    ) -> None:
        terms = [(x, x.operands[0], total) for x, total in zip(nodes, totals, strict=True)]
        abouts: dict[tuple[Node, bool], _About] = {}
        for node in joining:
            if (early := self._early[node]).function:
                key = (early.x, early.function == "exp")
                self._begun[node] = abouts[key] = abouts.get(key) or self._about(node, early)
            else:
                self._begun[node] = total = self._total(node)
                terms.append((node, early.x, total))
        axes = _step(nodes[0]).axes
        with self.code.walking(axes, is_shared):
            for node, term, total in terms:
                self._add(_step(node).operation, total, self.legal(term), axes)
            for (x, _), about in abouts.items():
                self._add_about(about, self.graph.in_f32(self.legal(x)), axes)

    def _about(self, node: Node, early: Early) -> _About:
        is_exp = early.function == "exp"
        functions: list[Function] = ["exp"] if is_exp else ["first power", "square"]
        pivot = self._total(node, "pivot", F32.min if is_exp else 0)
        sums = {each: self._total(node, each.split()[0] + "s") for each in functions}
        return _About(pivot, sums, self.code.let("seen", ZERO))

    def _add_about(self, about: _About, x: Node, axes: Sequence[str]) -> None:
        """The pivot is the largest `x` so far for exponentials, and their mean for powers."""
        graph, code, pivot = self.graph, self.code, self._get(about.pivot)
        if "exp" in about.sums:
            largest = self._of_tile("maximum", x, axes, about.pivot.axes)
            self._move(about, graph.apply("maximum", pivot, largest))
            gap = graph.apply("-", x, self._get(about.pivot))
            self._add("+", about.sums["exp"], graph.apply("exp", gap), axes)
            return
        own = product(code.size(count_of(axis)) for axis in axes)
        count, more = self._counter(about.count, F32), self._counter(code.let("more", own), F32)
        total = self._of_tile("+", x, axes, about.pivot.axes)
        excess = graph.apply("-", total, graph.apply("*", pivot, more))
        step = graph.apply("*", excess, graph.apply("/", 1, graph.apply("+", count, more)))
        self._move(about, graph.apply("+", pivot, step))
        gap = graph.apply("-", x, self._get(about.pivot))
        self._add("+", about.sums["first power"], gap, axes)
        self._add("+", about.sums["square"], graph.apply("*", gap, gap), axes)
        code.emit(tile.Set(tile.Register(str(about.count), I64), about.count + own))

    def _move(self, about: _About, pivot: Node) -> None:
        moved = self._moved(about, pivot)
        self._set([about.pivot, *map(about.sums.__getitem__, moved)], [pivot, *moved.values()])

    def _moved(self, about: _About, pivot: Node) -> dict[Function, Node]:
        """The sums about another pivot."""
        graph, sums = self.graph, {name: self._get(each) for name, each in about.sums.items()}
        gap = graph.apply("-", self._get(about.pivot), pivot)
        if "exp" in sums:
            return {"exp": graph.apply("*", sums["exp"], graph.apply("exp", gap))}
        gaps = graph.apply("*", gap, self._counter(about.count, F32))
        first = graph.apply("+", sums["first power"], gaps)
        growth = graph.apply("*", gap, graph.apply("+", sums["first power"], first))
        return {"first power": first, "square": graph.apply("+", sums["square"], growth)}

    def _finished(self, nodes: Sequence[Node], is_shared: bool) -> list[Variable]:
        """The pass is made after all if a guess was wrong, or a moved sum is not finite."""
        graph, totals, doubts = self.graph, [], []
        for node in nodes:
            begun, early = self._begun[node], self._early[node]
            if isinstance(begun, _About):
                assert early.centre
                assert early.function
                moved = self._moved(begun, graph.in_f32(self.legal(early.centre)))[early.function]
                self._set([begun := self._total(node)], [moved])
                doubts.append(graph.apply("*", moved, 0))
            totals.append(begun)
            doubts += [graph.apply("-", self.legal(guess), 1) for guess in early.guesses]
        sizes = (graph.apply("abs", each) for each in dict.fromkeys(doubts))
        doubt = functools.reduce(functools.partial(graph.apply, "+"), sizes)
        form = totals[0].form
        is_right = self.selector.is_below(graph.reformed(doubt, form), form, math.ldexp(1, -25))
        remark = "the first pass could not tell, as with extreme values"
        with self.code.only_if(inverse(is_right), ZERO, remark=remark):
            for node, total in zip(nodes, totals, strict=True):
                self._restart(node, total)
            self._pass(nodes, totals, is_shared)
        return totals

    def _add(self, operation: str, total: Variable, terms: Node, over: Sequence[str]) -> None:
        self._combine(operation, total, self._of_tile(operation, terms, over, total.axes))

    def _of_tile(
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
        self._set([rows := self._variable("rows", terms.dtype, TILE, inner)], [terms])
        self._down(operation, rows, self.code.size(count_of(row)), COLUMNS)
        return self._get(Variable(rows.view, COLUMNS, axes))

    def _across(self, operation: str, terms: Node, along: str, axes: frozenset[str]) -> Node:
        """One value for each run."""
        graph, code, selector = self.graph, self.code, self.selector
        is_tile = graph.forms[terms] == TILE
        form, pitch = (ROWS, TILE_COLS) if is_tile else (SINGLE, ZERO)
        length, rows = code.size(count_of(along)), Size.of("$rows") if is_tile else ONE
        if terms.dtype is F32 and operation != "*":
            view, result = selector.vector(terms), self._variable("partial", F32, form, axes)
            scratch = code.buffer("scratch", F32, form.runs * (_LANES + 8))
            code.emit(
                tile.Reduce(result.view, operation, view, rows, length, pitch, scratch=scratch)
            )
            return self._get(result)

        # No instruction does it. Each run is folded onto one repeat, which is then halved.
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
