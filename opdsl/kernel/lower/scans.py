"""Scans. Each tile is scanned alone, and takes in what the tiles before it carry."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.reductions import Order
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, rounded_up, smaller, total
from opdsl.kernel.loops.nest import Running, Stage
from opdsl.kernel.lower.calls import Calls
from opdsl.kernel.lower.legalising import chosen
from opdsl.kernel.lower.scopes import inverse
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import COLUMNS, ROWS, TILE_COLS, Form, count_of
from opdsl.kernel.target import library
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile.routines import PARTS
from opdsl.kernel.tile.statements import Formula, Leave, holds
from opdsl.numerics.dtypes import F32

_TREE_TILES, _TREE_LEVELS = (512, 4096), 40  # which reach beyond the longest axis
_WORTH_A_CALL = 256  # elements
Step = Callable[[Sequence[Node]], list[Node]]  # from the earlier values and the later, their result


class Scans(Sweeps):
    def __init__(self, calls: Calls, stage: Stage, legal: Callable[[Node], Node]) -> None:
        super().__init__(calls.selector, stage, legal)
        self.calls = calls

    def results(self, node: Node, running: Running, step: Step) -> list[Node]:
        """An element of 64 bits stays in two halves throughout."""
        graph, dtypes = self.graph, [operand.dtype for operand in node.operands]

        def values(words: Iterable[Node], times: int = 1) -> list[Node]:
            own = iter(words)
            return [graph.value_in(own, dtype) for dtype in dtypes * times]

        def words(values: Iterable[Node]) -> list[Node]:
            return [word for value in values for word in graph.words_of(value)]

        given = words(map(self.legal, node.operands))
        return values(self._in_words(node, running, given, lambda x: words(step(values(x, 2)))))

    def _in_words(
        self, node: Node, running: Running, given: Sequence[Node], step: Step
    ) -> list[Node]:
        graph, code, axis, axes = self.graph, self.code, running.axis, self.stage.free[node]
        form, rest = graph.form_of(axes), graph.form_of(axes - {axis})
        name = node.name or "running"
        is_one_line = running.order is Order.EXACT and form == COLUMNS != rest
        has_margin = is_one_line and not running.is_called
        margin = max(per_block(x.dtype) for x in given) if has_margin else 0
        room = replace(form, pitch=form.pitch + margin)
        framed = [self._variable(name, x.dtype, room, axes) for x in given]
        values = [Variable(x.view + margin, form, axes) for x in framed]
        carries = [self._variable("carry", x.dtype, rest, axes, is_held=True) for x in given]
        self._set(values, given)
        has_begun, count = holds(code.size(Size.of(axis)), ">", 0), code.size(count_of(axis))
        is_by_rows, is_shared = form == rest or rest == COLUMNS, self.schedule.shares_jobs
        # An order of additions is kept only if the carry joins the first terms.
        is_tree = running.order is Order.SKLANSKY
        joins_first = not (is_shared or is_tree) and (is_by_rows or running.is_called)
        if is_tree and not self.schedule.merges_runs:
            code.naturals.append(code.tile_size(axis) - self.stage.extents[axis])

        def row(at: Size) -> list[Variable]:
            return [Variable(x.view + at * rest.pitch, rest, axes) for x in values]

        def starts(size: int) -> Node:
            return graph.lanes(rest, form.pitch * size)

        def ends() -> list[Node]:
            if is_by_rows:
                return list(map(self._get, row(count - 1)))
            return [graph.picked(self._get(x), rest, starts, count_of(axis) - 1) for x in values]

        if joins_first:
            with code.only_if(has_begun):
                if is_by_rows:
                    self._follow(step, carries, row(ZERO))
                else:
                    terms, lane = self._get(values[0]), graph.lanes(COLUMNS, step=1)
                    first = graph.apply("+", self._get(carries[0]), terms)
                    is_first = graph.compare(graph.convert(lane, F32), "==", 0)
                    self._set(values, [graph.select(is_first, first, terms)])
        if running.is_called:
            sums = self._variable(name, F32, form, axes)
            last_row = code.buffer("lastRow", F32, larger(form.runs * 8, form.pitch))
            api = library.SUMS_DOWN if is_by_rows else library.SUMS_ALONG
            api += library.SKLANSKY * is_tree
            self.calls.emit(api, [sums.view, last_row], [values[0].view], form, axes)
            values[0] = sums
        elif is_one_line:
            self._along_one_line(framed, margin, count, step)
        elif not is_by_rows:
            self._by_doubling(values, count, step)
        elif running.order is Order.EXACT and form != rest:
            self._in_groups_of_rows(values, count, step)
        elif form != rest:
            with code.counting("i", count, start=ONE) as at:
                self._follow(step, row(at - 1), row(at))
        if is_tree:
            if self.schedule.merges_runs:
                self._as_a_tree(step, values, ends(), axis, rest)
            return [self._get(each) for each in values]
        before = self._from_team(step, carries, ends(), axis, rest) if is_shared else carries
        if not joins_first:
            with code.only_if(has_begun):
                self._follow(step, before, values)
        if not is_shared:
            has_more = holds(code.size(Size.of(axis)) + count, "<", self.stage.extents[axis])
            with code.only_if(has_more, smaller(code.tiles(axis) - 1, 1)):
                self._set(carries, ends())
        return [self._get(each) for each in values]

    def _follow(self, step: Step, earlier: Sequence[Variable], later: Sequence[Variable]) -> None:
        self._set(later, step([self._get(each) for each in (*earlier, *later)]))

    def _as_a_tree(
        self, step: Step, values: Sequence[Variable], ends: Sequence[Node], axis: str, form: Form
    ) -> None:
        """Sklansky's order over tiles. It keeps the last total of 1 tile, of 2, of 4 and so on."""
        code, axes = self.code, values[0].axes - {axis}
        length, (least, most) = code.tile_size(axis), _TREE_TILES
        self.selector.align(length, least)
        code.limit(length, most)
        code.naturals.append(-(Size.of(most) % length))  # so that a tile is a whole subtree
        room = Form(Size.of(_TREE_LEVELS), rounded_up(form.count, 16))
        stacks = [self.selector.buffer("totals", x.view.dtype, room, is_held=True) for x in values]
        own = [self._variable("total", x.dtype, form, axes) for x in ends]
        self._set(own, ends)

        @contextmanager
        def levels(tile: Size, usual: int) -> Iterator[tuple[list[Variable], Formula]]:
            """A loop over the levels. Each has a total, which may be of the tiles just before."""
            level = code.let("level", ZERO)
            with code.counting(
                "tiles", tile * 2 + 2, ONE, lambda span: span, Size.of(usual)
            ) as span:
                totals = [Variable(view + level * room.pitch, form, axes) for view in stacks]
                yield totals, holds(tile // span % 2, "==", 1)
                code.update(level, level + 1)

        def add(tile: Size, total: Sequence[Variable]) -> None:
            with levels(tile, 2) as (earlier, is_before):
                with code.only_if(inverse(is_before), ZERO):
                    self._set(earlier, list(map(self._get, total)))
                    code.emit(Leave())
                self._follow(step, earlier, total)

        def take_in() -> None:
            with levels(tile, 4) as (earlier, is_before), code.only_if(is_before):
                self._follow(step, earlier, values)

        tile = code.let("tile", code.size(Size.of(axis)) // length)
        is_shared = self.schedule.shares_jobs
        with code.only_if(holds(PARTS, "==", 1)) if is_shared else nullcontext():
            take_in()
            add(tile, own)
        if is_shared:
            in_a_team = code.only_if(holds(PARTS, ">", 1), smaller(PARTS - 1, 1))
            with in_a_team, self._each_of_team(own, axis) as (other, theirs):
                with code.only_if(holds(other, "==", tile), ZERO):
                    take_in()
                add(other, theirs)

    @contextmanager
    def _each_of_team(
        self, own: Sequence[Variable], axis: str
    ) -> Iterator[tuple[Size, list[Variable]]]:
        """A loop over the neighbouring tiles that the team scans: each one's number and total."""
        code = self.code
        first = code.let("firstTile", code.size(Size.of(axis)) // code.tile_size(axis) - code.part)
        cores = code.let("busy", smaller(PARTS, code.tiles(axis) - first))
        turn = Size.of("$job") * ceil_div(code.tiles(axis), PARTS) + first // PARTS
        totals = self._exchanged(own, turn, cores)
        with code.counting("other", cores, expected=PARTS) as other:
            views = (x.view + other * x.form.pitch for x in totals)
            yield first + other, [replace(x, view=at) for x, at in zip(own, views, strict=True)]

    def _from_team(
        self, step: Step, carries: Sequence[Variable], ends: Sequence[Node], axis: str, form: Form
    ) -> list[Variable]:
        """What comes before this core's tile."""
        code, axes = self.code, carries[0].axes
        own = [self._variable("before", x.dtype, form, axes - {axis}) for x in ends]
        self._set(own, ends)

        def take(other: Size, theirs: Sequence[Variable]) -> None:
            with code.only_if(holds(other, ">", 0)):
                with code.only_if(holds(other % PARTS, "==", code.part), ZERO):
                    self._set(own, list(map(self._get, carries)))
                self._follow(step, carries, theirs)
            self._set(carries, list(map(self._get, theirs)))

        in_a_team: AbstractContextManager[None] = nullcontext()
        if self.schedule.merges_runs:  # no other routine takes a long line, even on one core
            in_a_team = code.only_if(holds(PARTS, ">", 1), smaller(PARTS - 1, 1))
            with code.only_if(holds(PARTS, "==", 1), ONE - smaller(PARTS - 1, 1)):
                total = [self._variable("total", x.dtype, form, axes - {axis}) for x in ends]
                self._set(total, list(map(self._get, own)))
                take(code.size(Size.of(axis)) // code.tile_size(axis), total)
        else:
            code.naturals.append(PARTS - 2)
        with in_a_team, self._each_of_team(own, axis) as (other, theirs):
            take(other, theirs)
        return own

    def _along_one_line(
        self, framed: Sequence[Variable], margin: int, count: Size, step: Step
    ) -> None:
        """Once each element has taken in a block's worth, the line is scanned as rows of a block.

        The line starts after a margin, so that the same offsets serve a shift by any span.
        """
        graph, block = self.graph, Size.of(margin)
        self.selector.align(TILE_COLS, margin)
        values = [Variable(x.view + margin, COLUMNS, x.axes) for x in framed]
        margins = [replace(x, form=Form(ONE, block)) for x in framed]
        self._set(margins, zeros := [graph.constant(0, x.view.dtype) for x in framed])
        turns = Size.of(margin.bit_length() - 1)
        offsets = functools.partial(graph.lanes, COLUMNS, 0)
        with self.code.counting("span", block, ONE, lambda x: x, turns) as span:
            earlier = [graph.picked(self._get(x), COLUMNS, offsets, block - span) for x in framed]
            later = [self._get(each) for each in values]
            if step([*zeros, *later]) == later:  # as in a sum of integers
                self._set(values, step([*earlier, *later]))
            else:
                lane = graph.convert(offsets(1), F32)
                has_partner = graph.compare(lane, ">=", self._counter(span, F32))
                self._take_in(values, earlier, has_partner, step)
        rows = [replace(each, form=Form(TILE_COLS // margin, block)) for each in values]
        self._in_groups_of_rows(rows, ceil_div(count, margin), step)

    def _in_groups_of_rows(self, values: Sequence[Variable], count: Size, step: Step) -> None:
        """A call for each short row would be slow, so first each row takes in a few before it.

        That takes a turn for each doubling of their number. Each such group then follows the last.
        """
        code, whole = self.code, values[0].form
        least = ceil_div(Size.of(_WORTH_A_CALL), whole.pitch)
        doubles = [smaller(larger(least - 2**level, 0), 1) for level in range(5)]
        group = code.constant("group", total(x * 2**at for at, x in enumerate(doubles)) + 1)

        def rows(first: Size, used: Size) -> list[Variable]:
            form = replace(whole, used=used)
            return [Variable(x.view + first * form.pitch, form, x.axes) for x in values]

        with code.counting("span", smaller(count, group), ONE, lambda x: x, total(doubles)) as span:
            used = code.let("later", smaller(count - span, whole.runs))
            earlier, later = rows(ZERO, used), rows(span, used)
            new = [self._variable("shifted", x.view.dtype, x.form, x.axes) for x in later]
            self._set(new, step([self._get(each) for each in (*earlier, *later)]))
            self._set(later, list(map(self._get, new)))  # only now, since the rows overlap
        with code.counting("i", count, group, group, ceil_div(whole.runs, group) - 1) as at:
            used = code.let("grouped", smaller(count - at, group))
            self._follow(step, rows(at - group, used), rows(at, used))

    def _by_doubling(self, values: Sequence[Variable], count: Size, step: Step) -> None:
        """Sklansky's scan: each element of an upper half takes in the last of its lower half."""
        graph, form = self.graph, values[0].form
        lane = graph.lanes(form, 1) if form == ROWS else graph.lanes(form, 0, 1)
        with self.code.counting(
            "span", count, start=ONE, step=lambda span: span, expected=Size.of(10)
        ) as turn:
            span = self._counter(turn)
            within = graph.apply("&", lane, graph.apply("+", span, -1))
            before = graph.apply("+", graph.apply("-", graph.flat_lanes(form), within), -1)
            partner = graph.apply("maximum", before, 0)
            is_upper = graph.is_nonzero(graph.convert(graph.apply("&", lane, span), F32))
            earlier = [
                graph.picked(self._get(x), form, lambda n: graph.apply("*", partner, n))
                for x in values
            ]
            self._take_in(values, earlier, is_upper, step)

    def _take_in(
        self, values: Sequence[Variable], earlier: Sequence[Node], mask: Node, step: Step
    ) -> None:
        """Where the mask holds, an element follows the earlier one."""
        later = [self._get(each) for each in values]
        pairs = zip(step([*earlier, *later]), later, strict=True)
        self._set(values, [chosen(self.graph, mask, new, old) for new, old in pairs])
