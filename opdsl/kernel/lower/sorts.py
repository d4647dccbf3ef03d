"""Stable sorts, by the chip's instructions for sorting a tile.

A line that one tile cannot hold goes to the workspace as sorted runs. Each round then merges pairs
of runs, and keeps no more of each than the stage uses.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, rounded_up, smaller
from opdsl.kernel.loops.nest import Position, Running, Sorted, truth_of
from opdsl.kernel.lower.legalising import chosen
from opdsl.kernel.lower.partitions import Partitions
from opdsl.kernel.lower.scopes import inverse
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import COLUMNS, ROWS, TILE, TILE_COLS, Form, count_of
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import EXCHANGE, PARTS
from opdsl.kernel.tile.statements import Formula, Place, Register, holds, joined
from opdsl.numerics.dtypes import BOOL, F16, F32, I32, I64, U64

GROUP, LONGEST = 32, 8192  # what one instruction sorts, and what merges can make of those
_LONGEST_MERGED = 4096 - GROUP  # as `MrgSort` takes a run
_DIGIT_BITS = 24  # as many as an f32 holds
_ALIGNED = 16  # elements, which are whole blocks


@dataclass(frozen=True)
class _Lines:
    """A tile's lines in the workspace, `room` apart: for the keys, and then for each payload."""

    places: Sequence[Place]
    room: Size

    def __add__(self, offset: Size) -> _Lines:
        return replace(self, places=[place + offset for place in self.places])


def _step(node: Node) -> Sorted:
    return cast(Sorted, node.primitive)


class Sorts(Sweeps):
    def prepared(self, nodes: Sequence[Node]) -> dict[Node, Callable[[], Node]]:
        """Sorts a job's lines, which share their keys. Gives what reads each result in its loop."""
        code, sort = self.code, _step(nodes[0])
        self.selector.align(TILE_COLS, GROUP)
        code.limit(TILE_COLS, _LONGEST_MERGED if self.schedule.merges_runs else LONGEST)
        arrays = list(dict.fromkeys(operand for node in nodes for operand in node.operands))
        axes = self.stage.free[nodes[0]] - {sort.axis}
        kept = functools.reduce(larger, (self.stage.extents[_step(x).axis] for x in nodes))
        wanted = {node.operands[1] for node in nodes}
        if self.schedule.merges_runs:
            # A scan needs its team to take turns at the tiles.
            has_scan = any(isinstance(x.primitive, Running) for x in walk(arrays))
            if (truth := truth_of(nodes[0])) and not (has_scan or self.schedule.row_of(axes)):
                arrays = [each for each in arrays if each in wanted]
                partitions = Partitions(self.selector, self.stage, self.legal)
                lines = _Lines(partitions.lines(sort, truth, arrays), ZERO)
            else:
                lines = self._merged(sort, axes, self._runs(sort, axes, arrays, kept), kept)
            places = dict(zip(arrays, lines.places, strict=True))
            return {
                x: functools.partial(self._loaded, x, places[x.operands[1]], lines) for x in nodes
            }
        code.naturals.append(TILE_COLS - self.stage.extents[sort.source])
        form, results = self.graph.form_of(axes | {sort.source}), {}
        with code.walking([sort.source]):
            order = self._order(sort, self.legal(arrays[0]), axes, form, kept)
            for payload in (each for each in arrays if each in wanted):
                value = self._in_order(payload, sort, order)
                results[payload] = self.selector.buffer("sorted", value.dtype, form, is_held=True)
                self._set([Variable(results[payload], form, axes)], [value])
        return {x: functools.partial(self._value, x, results[x.operands[1]]) for x in nodes}

    def _value(self, node: Node, view: tile.View) -> Node:
        axes = self.stage.free[node]
        words = self._get(Variable(view, self.graph.form_of(axes), axes))
        return self.graph.from_words(words, node.dtype)

    def _digits(self, key: Node) -> list[Node]:
        """Of an integer, as f32s, the least significant first."""
        graph = self.graph
        digits = []
        for word in (words := graph.halves(key) if key.dtype is I64 else [key]):
            high = graph.apply(">>", word, _DIGIT_BITS)
            digits.append(graph.apply("&", word, (1 << _DIGIT_BITS) - 1))
            digits.append(
                high if len(digits) == 2 * len(words) - 1 else graph.apply("&", high, 0xFF)
            )
        return [graph.convert(each, F32) for each in digits]

    def _order(
        self,
        sort: Sorted,
        key: Node,
        axes: frozenset[str],
        form: Form,
        kept: Size | None = None,
        split: Size | None = None,
    ) -> Variable:
        """For each of the first `kept` places in the sorted tile, where its element is.

        With a `split`, the keys before it are in order already, and so are the others.
        """
        graph, code, selector = self.graph, self.code, self.selector
        axes |= {sort.source}
        rows = Size.of("$rows") if self.schedule.row_of(axes) else ONE
        lane = graph.convert(graph.lanes(Form(ONE, form.pitch), step=1), F32)
        # A line that is one tile has the same mask in every job.
        whole_line = self.stage.extents[sort.source]
        length = count_of(sort.source) if self.schedule.merges_runs else whole_line
        is_inside = graph.compare(graph.reformed(lane, form), "<", length)
        order = self._variable("order", I32, form, axes)
        whole = self._variable("keys", key.dtype, form, axes)
        if graph.forms[key] != form or not axes <= graph.axes[key]:
            self._set([whole], [key])
            key = self._get(whole)

        def scored(digit: Node) -> Node:
            score = digit if sort.descending else graph.apply("*", digit, -1)
            return graph.select(is_inside, score, -math.inf)

        def sort_by(scores: Node, labels: tile.View, most: Size = form.pitch) -> tile.Sort:
            view, records = selector.vector(scores), code.buffer("records", U64, form.count * 2)
            return tile.Sort(order.view, view, labels, rows, form.pitch, most, scratch=records)

        # Most tiles take one pass: those without a NaN, or whose higher digits are all 0.
        lowest, *others = [key] if key.dtype is F32 else self._digits(key)
        scores, places = scored(lowest), selector.vector(graph.flat_lanes(form))
        are_needed = [self._has_digit(x, is_inside, form) for x in others]
        if key.dtype is F32:
            largest = selector.largest(selector.vector(scores), rows * form.pitch)
            are_needed = [holds(largest, "!=", largest)]
        is_done = code.let("isSorted", ZERO)
        with code.only_if(joined("|", are_needed), ZERO):
            if key.dtype is F32:  # the instruction takes no NaN, so they first sort as 0
                own = self._get(Variable(selector.vector(scores), form, axes))
                code.emit(sort_by(graph.select(graph.compare(own, "==", own), own, 0), places))
                own = self._arranged(key, order)
                code.emit(sort_by(scored(graph.in_f32(graph.compare(own, "!=", own))), order.view))
            else:
                code.emit(sort_by(scores, places))
            for digit, is_needed in zip(others, are_needed, strict=False):
                with code.only_if(is_needed):
                    code.emit(sort_by(scored(self._arranged(digit, order)), order.view))
            code.update(is_done, ONE)
        most = form.pitch if not kept or kept == whole_line else smaller(kept, form.pitch)
        with code.only_if(holds(is_done, "==", 0)):
            once = sort_by(scores, places, most)
            if split is not None:
                operands = order.view, once.scores, places, rows, form.pitch, most
                once = tile.Merge(*operands, split, scratch=once.scratch)
            code.emit(once)
        if most != form.pitch:  # the others are undefined, and must not become offsets
            is_kept = graph.compare(graph.reformed(lane, form), "<", most)
            self._set([order], [graph.select(is_kept, self._get(order), 0)])
        return order

    def _has_digit(self, digit: Node, is_inside: Node, form: Form) -> Formula:
        """Whether it is other than 0 anywhere in the tile."""
        size = self.graph.apply("abs", digit)
        size = size if form.pitch == TILE_COLS else self.graph.select(is_inside, size, 0)
        return inverse(self.selector.is_below(size, form, 1))

    def _in_order(self, array: Node, sort: Sorted, order: Variable) -> Node:
        graph, first = self.graph, Size.of(sort.source)
        if array.primitive != Position(first):
            return self._arranged(graph.held_words(self.legal(array)), order)
        start = graph.constant(first, I32)  # the order counts from the tile's first row
        if order.form == TILE:
            start = graph.apply("+", graph.lanes(ROWS, -TILE_COLS), start)
        return graph.apply("+", self._get(order), start)

    def _arranged(self, value: Node, order: Variable) -> Node:
        graph, places = self.graph, self._get(order)
        whole = graph.reformed(value, order.form)
        return graph.picked(whole, order.form, lambda size: graph.apply("*", places, size))

    def _runs(
        self, sort: Sorted, axes: frozenset[str], arrays: Sequence[Node], kept: Size
    ) -> _Lines:
        """Each tile, sorted. There is room for a second copy of all the lines."""
        graph, code = self.graph, self.code
        form, pitch = graph.form_of(axes | {sort.source}), smaller(TILE_COLS, kept)
        room = code.tiles(sort.source) * pitch
        rows = Size.of("$rows") if form == TILE else ONE
        dtypes = [each.dtype if each.dtype.bits >= 16 else F16 for each in arrays]
        places = [code.reserve(dtype, form.runs * room * 2) for dtype in dtypes]
        lines = _Lines(places, code.constant("room", room))
        self._settle()
        with code.walking([sort.source], self.schedule.shares_jobs):
            order = self._order(sort, self.legal(arrays[0]), axes, form, kept)
            start = code.size(Size.of(sort.source)) // TILE_COLS * pitch
            length = smaller(code.size(count_of(sort.source)), kept)
            for array, place in zip(arrays, places, strict=True):
                view = self.selector.vector(self._in_order(array, sort, order))
                code.emit(tile.Store(view, place + start, length, rows, lines.room, TILE_COLS))
        return lines

    def _merged(self, sort: Sorted, axes: frozenset[str], runs: _Lines, kept: Size) -> _Lines:
        code, length, tiles = (
            self.code,
            self.stage.extents[sort.source],
            self.code.tiles(sort.source),
        )
        has_rows = bool(self.schedule.row_of(axes))
        rows, copy = (
            (Size.of("$rows"), code.tile_size(self.schedule.rows[0])) if has_rows else (ONE, ONE)
        )
        with code.at(code.root.main):
            rounds = code.let("rounds", ZERO)
            with code.counting("runs", tiles, ONE, lambda runs: runs, ONE):
                code.update(rounds, rounds + 1)
        short = Form(ONE, rounded_up(smaller(larger(kept, 1), TILE_COLS), GROUP))
        form = COLUMNS if kept == length else short
        width = code.let("width", TILE_COLS)
        about = smaller(tiles - 1, 2) + smaller(tiles // 8, 3)
        with code.counting("round", rounds, expected=about) as number:
            self._settle(rounds)
            code.emit(tile.Forget(EXCHANGE))
            old, new = (runs + (number + at) % 2 * copy * runs.room for at in range(2))
            pitch = code.let("pitch", smaller(width * 2, kept))
            pieces = code.let("pieces", ceil_div(smaller(pitch, length), TILE_COLS))
            pairs = code.let("pairs", ceil_div(length, width * 2))
            part, parts = (code.part, PARTS) if self.schedule.shares_jobs else (ZERO, ONE)
            usual = smaller(tiles, ceil_div(tiles * kept, TILE_COLS * 2))
            turns = ceil_div(rows * larger(usual, tiles // larger(about, 1)), parts)
            # A core takes neighbouring pieces, so that each starts where the last has ended.
            first, last = (rows * pairs * pieces * (part + at) // parts for at in range(2))
            taken = code.let("taken", ZERO)
            with code.counting("piece", last, first, expected=turns) as piece:
                line, pair = (
                    piece // (pairs * pieces) * runs.room,
                    code.let("pair", piece // pieces % pairs),
                )
                left = code.let("left", length - pair * width * 2)
                counts = (
                    smaller(smaller(larger(left - at * width, 0), width), kept)
                    for at in (ZERO, ONE)
                )
                a, b = (
                    code.let(f"count{name}", each) for name, each in zip("AB", counts, strict=True)
                )
                start = code.let("start", piece % pieces * TILE_COLS)
                end = code.let("end", smaller(smaller(a + b, kept), start + TILE_COLS))
                with code.only_if(holds(start, "<", end), rebinding=(sort.source,)):
                    code.emit(tile.Let("$cols", I64, end - start))
                    source = old + (line + pair * smaller(width, kept) * 2)
                    cut = functools.partial(self._cut, sort, source.places[0], a, b)
                    is_new = (holds(piece, "==", first), holds(start, "==", 0))
                    with code.only_if(Formula("|", BOOL, is_new), ZERO):
                        code.update(taken, cut(start, ZERO, start))
                    more = cut(end, taken, taken + end - start) - taken
                    target = new + (line + pair * pitch + start)
                    self._merge(sort, source, target, (taken, a + start - taken), more, form)
                    code.update(taken, taken + more)
            code.update(width, width * 2)
        self._settle()
        return runs + rounds % 2 * copy * runs.room

    def _cut(
        self, sort: Sorted, keys: Place, a: Size, b: Size, count: Size, least: Size, most: Size
    ) -> Size:
        """How many of the first `count` of a merge come from its first run, which has `a` keys."""
        code = self.code
        low, high = code.let("low", larger(count - b, least)), code.let("high", smaller(most, a))
        with code.counting("halving", Size.of(32), expected=Size.of(200)):
            with code.only_if(holds(low, ">=", high), ZERO):
                code.emit(tile.Leave())
            middle = code.let("middle", (low + high) // 2)
            own, other = (
                Register(str(code.let("key", keys + at, keys.dtype)), keys.dtype)
                for at in (middle, a + count - middle - 1)
            )
            upper, lower = (own, other) if sort.descending else (other, own)
            is_first = holds(upper, ">=", lower)
            if keys.dtype is F32:
                is_first = Formula("|", BOOL, (is_first, holds(upper, "!=", upper)))
            for bound, values in ((low, (middle + 1, low)), (high, (high, middle))):
                new = Formula("where", I64, (is_first, *values))
                code.update(bound, new)
        return low

    def _merge(
        self,
        sort: Sorted,
        source: _Lines,
        target: _Lines,
        starts: tuple[Size, Size],
        first: Size,
        form: Form,
    ) -> None:
        """A tile of `first` elements from one start and the rest from the other, sorted."""
        graph, code, axes = self.graph, self.code, frozenset([sort.source])
        count, first = Size.of("$cols"), code.let("fromA", first)
        skipped = first - first % _ALIGNED  # a copy starts at a block
        lane = graph.convert(graph.lanes(form, step=1), F32)
        is_first, values = graph.compare(lane, "<", self._counter(first, F32)), []
        for place in source.places:
            a, b = (
                self._variable(x, place.dtype, form, axes, is_single=True) for x in ("runA", "runB")
            )
            code.emit(tile.Load(a.view, place + starts[0], first))
            code.emit(
                tile.Load(b.view + skipped, place + (starts[1] - first + skipped), count - skipped)
            )
            values.append(chosen(graph, is_first, self._get(a), self._get(b)))
        order = self._order(sort, values[0], frozenset(), form, split=first)
        for value, place in zip(values, target.places, strict=True):
            code.emit(tile.Store(self.selector.vector(self._arranged(value, order)), place, count))

    def _loaded(self, node: Node, place: Place, lines: _Lines) -> Node:
        code, axis = self.code, _step(node).axis
        form: Form = self.graph.form_of(self.stage.free[node])
        view, rows = self.selector.buffer("sorted", place.dtype, form), Size.of("$rows")
        start, length = place + code.size(Size.of(axis)), code.size(count_of(axis))
        code.emit(
            tile.Load(view, start, length, rows if form == TILE else ONE, lines.room, TILE_COLS)
        )
        return self._value(node, view)
