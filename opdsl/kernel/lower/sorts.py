"""Stable sorts of a job's lines.

A tile may hold them whole. Otherwise they are sorted in runs whose size the host chooses apart from
the tile's, and the runs are merged in the workspace.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.frames import unwidened
from opdsl.kernel.loops.indices import larger, rounded_up, smaller, substituted
from opdsl.kernel.loops.nest import Access, Read, Running, Sorted, bound_axes, is_place, truth_of
from opdsl.kernel.lower.merges import ALIGNED, RUN_LENGTH, Lines, Merges, Runs
from opdsl.kernel.lower.orders import GROUP, LONGEST, shortlisted_pitch
from opdsl.kernel.lower.partitions import Partitions
from opdsl.kernel.lower.swaps import Swaps
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import ROWS, TILE, TILE_COLS, TILE_ROWS, Form, count_of
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Place
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, I8, I16, I32, U8, DType

_Sources: TypeAlias = dict[Node, tuple[Place, Size]]  # the first line, and how far the next is
_NARROW = (F16, BF16, I16, I8, U8, BOOL)


def _step(node: Node) -> Sorted:
    return cast(Sorted, node.primitive)


def _along(array: Node, axis: str) -> Access | None:
    """That of a read whose lines a plain copy takes."""
    match array.primitive:
        case Read(access, ()) if access.stride(axis) == ONE and not access.strip:
            return access if array.dtype.bits >= 8 and array.dtype is not BOOL else None
    return None


def _word_of(dtype: DType) -> DType:
    return dtype if dtype.bits >= 16 else F16


class Sorts(Merges):
    def prepared(self, nodes: Sequence[Node]) -> dict[Node, Callable[[], Node]]:
        """Sorts a job's lines, which share their keys. Gives what reads each result in its loop."""
        sort, extents = _step(nodes[0]), self.stage.extents
        key = unwidened(nodes[0].operands[0], narrow=_NARROW)
        axes = self.stage.free[nodes[0]] - {sort.axis}
        kept = functools.reduce(larger, (extents[_step(x).axis] for x in nodes))
        lines = Lines(sort.source, axes, extents[sort.source], kept, key.dtype, sort.descending)
        payloads = list(dict.fromkeys(node.operands[1] for node in nodes))
        arrays = list(dict.fromkeys([key, *payloads]))
        if sort.source in self.schedule.rows:
            return Swaps(self.selector, self.stage, self.legal).readers(nodes, lines, key, payloads)
        if not self.schedule.merges_runs:
            has_own_copies = kept != lines.length and self._lie_ready(nodes, arrays)
            way = self._first_few if has_own_copies else self._in_one_tile
            views = dict(zip(payloads, way(lines, key, payloads), strict=True))
            return {x: functools.partial(self._value, x, views[x.operands[1]]) for x in nodes}
        self.selector.align(TILE_COLS, GROUP)
        # A scan needs its team to take turns at the tiles.
        has_scan = any(isinstance(x.primitive, Running) for x in walk(arrays))
        if (truth := truth_of(nodes[0])) and not (has_scan or self.schedule.row_of(axes)):
            arrays, partitions = payloads, Partitions(self.selector, self.stage, self.legal)
            runs = Runs(partitions.lines(sort, truth, payloads), ZERO)
        else:
            runs = self._merged(lines, self._runs(lines, arrays))
        places = dict(zip(arrays, runs.places, strict=True))
        return {x: functools.partial(self._loaded, x, places[x.operands[1]], runs) for x in nodes}

    def _value(self, node: Node, view: tile.View) -> Node:
        axes = self.stage.free[node]
        words = self._get(Variable(view, self.graph.form_of(axes), axes))
        return self.graph.from_words(words, node.dtype)

    def _loaded(self, node: Node, place: Place, runs: Runs) -> Node:
        code, axis = self.code, _step(node).axis
        form: Form = self.graph.form_of(self.stage.free[node])
        view, rows = self.selector.buffer("sorted", place.dtype, form), Size.of("$rows")
        start, length = place + code.size(Size.of(axis)), code.size(count_of(axis))
        code.emit(
            tile.Load(view, start, length, rows if form == TILE else ONE, runs.room, TILE_COLS)
        )
        return self._value(node, view)

    def _lie_ready(self, nodes: Sequence[Node], arrays: Sequence[Node]) -> bool:
        """Whether plain copies bring these, and nothing but the sort runs along their lines."""
        stage, source, (key, *payloads) = self.stage, _step(nodes[0]).source, arrays
        walkers = [x for x in stage.elements if source in bound_axes(x)]
        is_alone = {*walkers} == {*nodes} and not any(source in x.axes for x in stage.stores)
        copied = [key, *(x for x in payloads if not is_place(x, source))]
        return is_alone and all(_along(x, source) for x in copied)

    def _first_few(self, lines: Lines, key: Node, payloads: Sequence[Node]) -> list[tile.View]:
        """The lines have a pitch of their own, so the tile need only hold what is kept."""
        code, (rows, most_rows, _) = self.code, self._rows(lines)
        self.selector.align(TILE_COLS, ALIGNED)
        code.untiled.add(lines.source)
        longest = shortlisted_pitch(lines.length, lines.kept, TILE_COLS)
        pitch = rounded_up(larger(longest, TILE_COLS), GROUP)
        code.naturals += TILE_COLS - lines.kept, -pitch + LONGEST
        form = Form(most_rows, code.constant("pitch", pitch), None if rows == ONE else rows)
        sources = self._laid_out(lines, list(dict.fromkeys([key, *payloads])))
        words = self._load(sources, form, ZERO, ZERO, lines.length)
        keys = lines.keys(words[key], self.graph.constant(lines.length, F32))
        tiled = self.graph.form_of(lines.axes | {lines.source})
        self._order(keys, order := self._variable("order", I32, tiled, lines.axes), TILE_COLS)
        values = (self._in_order(words.get(x), order, form.pitch, ZERO) for x in payloads)
        return [self.selector.vector(value) for value in values]

    def _in_one_tile(self, lines: Lines, key: Node, payloads: Sequence[Node]) -> list[tile.View]:
        graph, code, axes = self.graph, self.code, lines.axes | {lines.source}
        self.selector.align(TILE_COLS, GROUP)
        code.limit(TILE_COLS, LONGEST)
        code.naturals.append(TILE_COLS - lines.length)
        form, results = graph.form_of(axes), []
        kept = form.pitch if lines.kept == lines.length else smaller(lines.kept, form.pitch)
        with code.walking([lines.source]):
            order, words = self._variable("order", I32, form, axes), self._words(key, form, axes)
            self._order(lines.keys(words, graph.constant(lines.length, F32)), order, kept)
            if kept != form.pitch:  # the others are undefined, and must not become offsets
                self._set([order], [graph.select(self._is_before(kept, form), self._get(order), 0)])
            for payload in payloads:
                own = None if is_place(payload, lines.source) else self._words(payload, form)
                value = self._in_order(own, order, form.pitch, ZERO)
                results.append(self.selector.buffer("sorted", value.dtype, form))
                self._set([Variable(results[-1], form, lines.axes)], [value])
        return results

    def _words(self, array: Node, form: Form, axes: frozenset[str] = frozenset()) -> Node:
        return self._whole(self.graph.held_words(self.legal(array)), form, axes)

    def _in_order(self, words: Node | None, order: Variable, pitch: Size, start: Size) -> Node:
        """Without words, it gives the positions in rows of that pitch, which count from `start`."""
        if words:
            return self._arranged(words, order)
        graph, form, places = self.graph, order.form, self._get(order)
        if form == TILE:
            places = graph.apply("+", places, graph.lanes(ROWS, -pitch))
        elif form.runs != ONE:
            places = graph.apply("+", places, self._in_rows(graph.lanes(form, -pitch), form))
        return places if start == ZERO else graph.apply("+", places, self._counter(start))

    def _runs(self, lines: Lines, arrays: Sequence[Node]) -> Runs:
        """The first few of each run, sorted. There is room for a second copy of all the lines."""
        code, row = self.code, self.schedule.row_of(lines.axes)
        kept, longest, pitch = RUN_LENGTH, lines.length, smaller(RUN_LENGTH, lines.kept)
        if lines.kept != lines.length:
            wanted = rounded_up(larger(lines.kept, 1), ALIGNED)
            kept = code.constant("kept", smaller(wanted, RUN_LENGTH))
            longest = shortlisted_pitch(lines.length, lines.kept, wanted)
        code.leave_to_host(RUN_LENGTH, longest, GROUP, LONGEST)
        rows, most_rows, together = self._rows(lines)
        if row:
            code.leave_to_host(together, self.stage.extents[row], 1, code.most[TILE_ROWS])
        else:  # a tile takes its room from the runs, so a smaller one would save none
            code.naturals.append(TILE_COLS * 2 - pitch)
        count = code.constant("runsOfLine", ceil_div(lines.length, RUN_LENGTH))
        places = [code.reserve(_word_of(x.dtype), most_rows * count * pitch * 2) for x in arrays]
        runs = Runs(places, code.constant("room", count * pitch))
        self._settle()
        sources = self._laid_out(lines, arrays)
        part, parts = code.team_place(self.schedule.shares_jobs)
        stop, most = (ceil_div(x, together) * count for x in (rows, most_rows))
        turns = code.counting("run", stop, part, parts, ceil_div(most, parts), is_tiled=True)
        with code.apart(), turns as run:
            first = code.let("firstRow", run // count * together) if row else ZERO
            own = code.let("ownRows", smaller(together, rows - first)) if row else ONE
            start = code.let("start", run % count * RUN_LENGTH)
            length = code.let("length", smaller(RUN_LENGTH, lines.length - start))
            form = Form(together, RUN_LENGTH, own if row else None)
            words = self._load(sources, form, first, start, length)
            keys = lines.keys(words[arrays[0]], self._counter(length, F32))
            order = self._variable("order", I32, replace(form, pitch=kept), frozenset())
            self._order(keys, order, kept)
            targets = runs + (first * runs.room + run % count * pitch)
            for array, place in zip(arrays, targets.places, strict=True):
                value = self._in_order(words.get(array), order, RUN_LENGTH, start)
                view, stored = self.selector.vector(value), smaller(length, lines.kept)
                code.emit(tile.Store(view, place, stored, own, runs.room, kept))
        return runs

    def _load(
        self, sources: _Sources, form: Form, row: Size, start: Size, length: Size
    ) -> dict[Node, Node]:
        words = {}
        for array, (place, apart) in sources.items():
            line = self._variable("line", place.dtype, form, frozenset())
            place += row * apart + start
            self.code.emit(tile.Load(line.view, place, length, form.used or ONE, apart, form.pitch))
            words[array] = self.graph.held_words(self._get(line))
        return words

    def _laid_out(self, lines: Lines, arrays: Sequence[Node]) -> _Sources:
        """Those whose lines are not each in one piece go to the workspace, except for positions."""
        code, source, row = self.code, lines.source, self.schedule.row_of(lines.axes)
        form, room = self.graph.form_of(lines.axes | {source}), rounded_up(lines.length, ALIGNED)
        found, computed = {}, {}
        for array in arrays:
            if access := _along(array, source):
                start = code.size(substituted(access.address, {source: ZERO}))
                place = Place(access.memory.name, array.dtype, start)
                found[array] = place, access.stride(row) if row else ZERO
            elif array is arrays[0] or not is_place(array, source):
                computed[array] = code.reserve(_word_of(array.dtype), form.runs * room)
        if computed:
            with code.walking([source], self.schedule.shares_jobs):
                start, length = (code.size(x) for x in (Size.of(source), count_of(source)))
                rows, _, _ = self._rows(lines)
                for array, place in computed.items():
                    view = self.selector.vector(self._words(array, form))
                    code.emit(tile.Store(view, place + start, length, rows, room, TILE_COLS))
            self._settle()
        return found | {array: (place, room) for array, place in computed.items()}
