"""Reductions, scans and scatters: the elements that carry a value from turn to turn of a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.reductions import Order
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, smaller
from opdsl.kernel.loops.nest import Reduction, Running, Scattered, Stage
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower.calls import Calls
from opdsl.kernel.lower.legalising import applied, chosen
from opdsl.kernel.lower.scopes import holds
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.values import COLUMNS, ROWS, SINGLE, TILE, TILE_COLS, Form, count_of
from opdsl.kernel.target import library
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import CORE, EXCHANGE, PARTS, TEAMS
from opdsl.kernel.tile.statements import Formula, Place, Register, View
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F32, I32, I64, DType

_TOTALS = {"+": "sum", "*": "product", "maximum": "max", "minimum": "min"}
_LANES = 64  # of one repeat of f32
Step = Callable[[Sequence[Node]], list[Node]]  # from the earlier values and the later, their result


@dataclass(frozen=True)
class _Variable:
    view: View
    form: Form
    axes: frozenset[str]


class Sweeps:
    """`legal` gives the value of an element of the loop IR in the loops that are open."""

    def __init__(
        self, selector: Selector, calls: Calls, stage: Stage, legal: Callable[[Node], Node]
    ) -> None:
        self.selector, self.calls, self.stage, self.legal = selector, calls, stage, legal
        self.graph, self.code, self.schedule = selector.graph, selector.code, selector.code.schedule
        self.exchanged = ZERO  # bytes for each core
        self.meetings = 0  # in each job

    def _variable(
        self, name: str, dtype: DType, form: Form, axes: frozenset[str], **marks: bool
    ) -> _Variable:
        return _Variable(self.selector.buffer(name, dtype, form, **marks), form, axes)

    def _get(self, variable: _Variable) -> Node:
        return self.selector.stored(variable.view, variable.form, variable.axes)

    def _set(self, variables: Sequence[_Variable], values: Sequence[Node]) -> None:
        values = [self._in_form(x, each.form) for x, each in zip(values, variables, strict=True)]
        for value in values if len(values) > 1 else ():
            self.selector.vector(value)  # before any of its operands is overwritten
        for variable, value in zip(variables, values, strict=True):
            self.selector.assign(variable.view, value, variable.form)

    def _in_form(self, value: Node, form: Form) -> Node:
        return (
            value
            if value.dtype.bits in (16, 32) or not self.graph.forms[value]
            else self.graph.reformed(value, form)
        )

    def reductions(self, nodes: Sequence[Node]) -> list[Node]:
        """In one pass. They vary along the same axes, and reduce over the same."""
        graph, axes = self.graph, self.stage.free[nodes[0]]
        steps = [cast(Reduction, node.primitive) for node in nodes]
        totals = []
        for node, step in zip(nodes, steps, strict=True):
            name = node.name or _TOTALS[step.operation]
            totals.append(self._variable(name, node.dtype, graph.form_of(axes), axes))
            self._set(
                totals[-1:], [graph.constant(neutral(step.operation, node.dtype), node.dtype)]
            )
        is_shared = self.schedule.shares_jobs and axes == {*self.stage.outer}
        with self.code.walking(steps[0].axes, is_shared):
            for node, step, total in zip(nodes, steps, totals, strict=True):
                part = self._of_tile(step, self.legal(node.operands[0]), axes)
                self._set([total], [applied(graph, step.operation, self._get(total), part)])
        for step, total in zip(steps, totals, strict=True) if is_shared else ():
            self._share(step.operation, total)
        return list(map(self._get, totals))

    def _of_tile(self, reduction: Reduction, terms: Node, axes: frozenset[str]) -> Node:
        graph, operation, inner = self.graph, reduction.operation, axes | {*reduction.axes}
        if column := self.schedule.column_of(reduction.axes):
            terms = self._across(
                operation, graph.reformed(terms, graph.form_of(inner)), column, inner
            )
            inner -= {column}
        if not (row := self.schedule.row_of(reduction.axes)):
            return terms
        if graph.form_of(inner) == ROWS:
            return self._across(operation, graph.reformed(terms, ROWS), row, inner)
        self._set([rows := self._variable("rows", terms.dtype, TILE, inner)], [terms])
        return self._down(operation, rows, self.code.size(count_of(row)), COLUMNS, axes)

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
            start = selector.stored(Register(str(turn), I64), None, axes)
            place = graph.apply(
                "+", graph.lanes(wide, pitch, 1), first := graph.convert(start, I32)
            )
            safe = graph.apply("minimum", place, last)
            chunk = graph.picked(source, wide, lambda size: graph.apply("*", safe, size))
            lane = graph.convert(graph.apply("+", graph.lanes(wide, 0, 1), first), F32)
            own = chosen(graph, graph.compare(lane, "<", count_of(along)), chunk, nothing)
            self._set([folded], [applied(graph, operation, self._get(folded), own)])
        doubling = code.counting("width", Size.of(_LANES), ONE, lambda width: width, Size.of(6))
        with doubling as turn:
            width = graph.convert(selector.stored(Register(str(turn), I64), None, axes), I32)
            others, own = graph.apply("|", graph.flat_lanes(wide), width), self._get(folded)
            partners = graph.picked(own, wide, lambda size: graph.apply("*", others, size))
            self._set([folded], [applied(graph, operation, own, partners)])
        return graph.picked(self._get(folded), form, lambda size: graph.lanes(form, _LANES * size))

    def _down(
        self, operation: str, rows: _Variable, count: Size, form: Form, axes: frozenset[str]
    ) -> Node:
        """Combines the first `count` runs of a buffer into its first, by halves."""
        code, pitch = self.code, rows.form.pitch
        levels = smaller(count - 1, 2)  # in time: the work halves with each
        with code.counting(
            "done", count - 1, step=lambda done: larger(count - done, 0) // 2, expected=levels
        ) as done:
            half = code.let("pairs", larger(count - done, 0) // 2)
            low = replace(rows, form=replace(rows.form, used=half))
            high = replace(low, view=rows.view + (count - done - half) * pitch)
            self._set([low], [applied(self.graph, operation, self._get(low), self._get(high))])
        return self._get(_Variable(rows.view, form, axes))

    def _share(self, operation: str, total: _Variable) -> None:
        """Every core of the team combines the partial results of all, in the same order."""
        code, dtype = self.code, total.view.dtype
        along = self.schedule.column_of(total.axes) or self.schedule.row_of(total.axes)
        length, size = code.size(count_of(along)) if along else ONE, dtype.bits // 8
        capacity = ceil_div(total.form.count, 8) * 8
        pitch = code.constant("slot", capacity)
        remark = "each core of the team combines the partial results of all"
        with code.only_if(holds(PARTS, ">", 1), smaller(PARTS - 1, 1), remark=remark):
            # Slots take turns, since a slow core may still be reading those of the last job.
            first = code.let(
                "slots", (self.exchanged // size + Size.of("$job") % 2 * pitch) * TEAMS * PARTS
            )
            view = self.selector.buffer("partials", dtype, Form(PARTS, capacity), is_single=True)
            code.emit(tile.Store(total.view, Place(EXCHANGE, dtype, first + CORE * pitch), length))
            code.emit(tile.Meet())
            theirs = Place(EXCHANGE, dtype, first + code.team * PARTS * pitch)
            code.emit(tile.Load(view, theirs, length, PARTS, pitch, pitch))
            partials = _Variable(view, Form(PARTS, pitch, length=length), total.axes)
            self._set([total], [self._down(operation, partials, PARTS, total.form, total.axes)])
        self.exchanged += capacity * 2 * size
        self.meetings += 1

    def scan(self, node: Node, running: Running, step: Step) -> list[Node]:
        graph, code, axis, axes = self.graph, self.code, running.axis, self.stage.free[node]
        form, rest = graph.form_of(axes), graph.form_of(axes - {axis})
        name, given = node.name or "running", [self.legal(operand) for operand in node.operands]
        values = [self._variable(name, x.dtype, form, axes) for x in given]
        carries = [self._variable("carry", x.dtype, rest, axes, is_held=True) for x in given]
        self._set(values, given)
        has_begun, count = holds(code.size(Size.of(axis)), ">", 0), code.size(count_of(axis))

        def follow(earlier: Sequence[_Variable], later: Sequence[_Variable]) -> None:
            self._set(later, step([self._get(each) for each in (*earlier, *later)]))

        def row(at: Size) -> list[_Variable]:
            return [_Variable(x.view + at * rest.pitch, rest, axes) for x in values]

        def call(api: str) -> None:
            sums = self._variable(name, F32, form, axes)
            room = code.buffer("lastRow", F32, larger(form.runs * 8, form.pitch))
            api += library.SKLANSKY * (running.order is Order.SKLANSKY)
            self.calls.emit(api, [sums.view, room], [values[0].view], form, axes)
            values[0] = sums

        if running.order is Order.SKLANSKY:
            code.naturals.append(code.tile_size(axis) - self.stage.extents[axis])
        if form == rest or rest == COLUMNS:
            with code.only_if(has_begun):
                follow(carries, row(ZERO))
            if running.is_called:
                call(library.SUMS_DOWN)
            elif form != rest:
                with code.counting("i", count, start=ONE) as at:
                    follow(row(at - 1), row(at))
            self._set(carries, [self._get(each) for each in row(count - 1)])
        else:
            if running.is_called:
                # The sums so far join the first terms, which keeps the order of the additions.
                with code.only_if(has_begun):
                    terms, lane = (
                        self._get(values[0]),
                        graph.convert(graph.lanes(COLUMNS, step=1), F32),
                    )
                    first = graph.apply("+", self._get(carries[0]), terms)
                    self._set(values, [graph.select(graph.compare(lane, "==", 0), first, terms)])
                call(library.SUMS_ALONG)
            else:
                self._by_doubling(values, count, step)
                with code.only_if(has_begun):
                    follow(carries, values)

            def ends(size: int) -> Node:
                return graph.lanes(rest, form.pitch * size)

            self._set(
                carries,
                [graph.picked(self._get(x), rest, ends, count_of(axis) - 1) for x in values],
            )
        return [self._get(each) for each in values]

    def _by_doubling(self, values: Sequence[_Variable], count: Size, step: Step) -> None:
        """Sklansky's scan: each element of an upper half takes in the last of its lower half."""
        graph, form, axes = self.graph, values[0].form, values[0].axes
        lane = graph.lanes(form, 1) if form == ROWS else graph.lanes(form, 0, 1)
        with self.code.counting(
            "span", count, start=ONE, step=lambda span: span, expected=Size.of(10)
        ) as turn:
            span = graph.convert(self.selector.stored(Register(str(turn), I64), None, axes), I32)
            within = graph.apply("&", lane, graph.apply("+", span, -1))
            before = graph.apply("+", graph.apply("-", graph.flat_lanes(form), within), -1)
            partner = graph.apply("maximum", before, 0)
            is_upper = graph.is_nonzero(graph.convert(graph.apply("&", lane, span), F32))
            later = [self._get(each) for each in values]
            earlier = [
                graph.picked(x, form, lambda size: graph.apply("*", partner, size)) for x in later
            ]
            pairs = zip(step([*earlier, *later]), later, strict=True)
            self._set(values, [chosen(graph, is_upper, new, old) for new, old in pairs])

    def scatter(self, node: Node, scatter: Scattered) -> Node:
        """The tile stays in the unified buffer, and takes each value that falls in it."""
        graph, code, selector, axes = self.graph, self.code, self.selector, self.stage.free[node]
        into, place, value = node.operands
        result = self._variable(
            node.name or "scattered", node.dtype, form := graph.form_of(axes), axes
        )
        self._set([result], [self.legal(into)])
        first = code.let("first", code.size(Size.of(scatter.axis)))
        count = code.let("count", code.size(count_of(scatter.axis)))
        is_along_rows = scatter.axis in self.schedule.rows

        def inside(index: tile.Scalar) -> tuple[Size, Formula]:
            at = code.let("at", Formula("-", I64, (Formula("cast", I64, (index,)), first)))
            return at, Formula("&", BOOL, (holds(at, ">=", 0), holds(at, "<", count)))

        with ExitStack() as stack:
            if scatter.sources:
                stack.enter_context(code.walking(scatter.sources))
            index = self.legal(place)
            if (
                form == TILE
                and is_along_rows
                and graph.forms[index] in (None, SINGLE)
                and not self.schedule.row_of(scatter.sources)
            ):
                at, is_inside = inside(selector.scalar(index))
                with code.only_if(is_inside, ZERO, rebinding=scatter.sources):
                    row = _Variable(result.view + at * form.pitch, COLUMNS, axes)
                    new = self.legal(value)
                    self._set(
                        [row],
                        [
                            applied(graph, scatter.operation, self._get(row), new)
                            if scatter.operation
                            else new
                        ],
                    )
            else:
                others = axes - {scatter.axis} | {*scatter.sources}
                indices, news = (
                    selector.element_of(index),
                    selector.element_of(self._plain(self.legal(value))),
                )
                with selector.each_element(others, graph.form_of(others)) as (i, j):
                    at, is_inside = inside(indices(i, j))
                    with code.only_if(is_inside):
                        offset = at * form.pitch + j if is_along_rows else i * form.pitch + at
                        put = news(i, j)
                        target = replace(
                            result.view + offset, dtype=self._plain(self._get(result)).dtype
                        )
                        if scatter.operation:
                            put = Formula(scatter.operation, node.dtype, (target, put))
                        code.emit(tile.Set(target, put))
                selector.slow_steps.append(f"the scatter into `{node.name or 'a tensor'}`")
        return self._get(result)

    def _plain(self, value: Node) -> Node:
        """As the scalar unit can hold it."""
        is_foreign = value.dtype.is_float and value.dtype is not F32
        return (
            self.graph.bitcast(value, BY_SPELLING[f"i{value.dtype.bits}"]) if is_foreign else value
        )
