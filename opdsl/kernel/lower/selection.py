"""Chooses the instruction that computes each value, given the forms of its operands."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import cast

from opdsl.ir.nodes import Node, Primitive, walk
from opdsl.ir.primitives.elementwise import Compare, Elementwise, Where
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import smaller, substituted
from opdsl.kernel.lower import copies, values
from opdsl.kernel.lower.graph import number_in
from opdsl.kernel.lower.placing import Placer
from opdsl.kernel.lower.scopes import inverse
from opdsl.kernel.lower.values import COLUMNS, ROWS, SINGLE, TILE, TILE_COLS, TILE_ROWS, Form
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.target.operations import ARITHMETIC, CIRCULAR, SHIFTS
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, Number, Register, Scalar, Spread, View, holds
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F32, I16, I32, I64, U1, U16, U32

_FAR_ANGLE = 65504


class Selector(Placer):
    @functools.singledispatchmethod
    def _compute(self, primitive: Primitive, result: View, node: Node, form: Form) -> None:
        raise AssertionError(f"no instruction for {primitive}")

    @_compute.register
    def _(self, load: values.Loaded, result: View, node: Node, form: Form) -> None:
        for strip in filter(None, [load.box.access.strip]):
            self._align_strips(strip.left, strip.right)
        by_row = [self.graph.forms[x] == ROWS for x in node.operands]
        sources = [
            self.vector(x) if is_row else self.scalar(x)
            for x, is_row in zip(node.operands, by_row, strict=True)
        ]
        rows = loaded = self.runs(node, TILE)
        is_plain = len(load.box.levels) == 1 and not load.box.access.strip and node.dtype.bits >= 16
        if has_runs := load.has_runs and any(by_row) and is_plain:
            axes = frozenset().union(*(self.graph.axes[x] for x in node.operands))
            with self.code.at(self.code.open_in(self.code.home(axes))):
                loaded = self._rows_to_load([x for x in sources if isinstance(x, View)], rows)
        with ExitStack() as stack:
            box, row = load.box, ZERO
            if any(by_row):
                level, *levels = box.levels
                turns = self.code.counting("i", loaded, expected=ONE if has_runs else None)
                row = stack.enter_context(turns)
                address = box.access.address + row * level.stride
                box = replace(
                    box, levels=tuple(levels), access=replace(box.access, address=address)
                )
            indices = (self.index(x + row if isinstance(x, View) else x) for x in sources)
            address = substituted(box.access.address, dict(zip(load.symbols, indices, strict=True)))
            box = replace(box, access=replace(box.access, address=address))
            if form.runs == TILE_ROWS and not any(by_row):
                copies.load_rows(self.code, result, box, form.pitch)
            else:
                copies.copy(self.code, tile.Load, result + row * form.pitch, box)
        if has_runs:
            copies.repeat_row(self.code, result, rows - loaded, form.pitch, ONE)
        if load.is_whole != ONE:
            with self.code.only_if(holds(load.is_whole, "==", 0), ONE - load.is_whole):
                self._stretch(result, form, self.graph.axes[node])

    @_compute.register
    def _(self, load: values.RowByRow, result: View, node: Node, form: Form) -> None:
        access, axis = load.box.access, str(self.graph.schedule.row_of(self.graph.axes[node]))
        indices = (self.index(self.scalar(x)) for x in node.operands)
        given = dict(zip(load.symbols, indices, strict=True))
        with self.code.counting("i", self.runs(node, form)) as row:
            address = substituted(access.address, given | {axis: Size.of(axis) + row})
            box = replace(load.box, access=replace(access, address=address))
            copies.copy(self.code, tile.Load, result + row * form.pitch, box)

    def _stretch(self, runs: View, form: Form, axes: frozenset[str]) -> None:
        """The first element of each run, along all of it."""
        graph, starts = self.graph, Form(form.runs, ONE)
        source = self.stored(runs, form, axes)
        firsts = graph.picked(source, starts, lambda size: graph.lanes(starts, form.pitch * size))
        is_plain = runs.dtype.bits in (16, 32)
        self.assign(runs, firsts if is_plain else graph.reformed(firsts, form), form)

    def _rows_to_load(self, indices: Sequence[View], rows: Size) -> Size:
        """Only the first, if all have its indices."""
        loaded = self.code.let("loaded", ONE)
        with self.code.counting("i", rows, ONE) as row:
            differ = (Formula("!=", BOOL, (x + row, x)) for x in indices)
            with self.code.only_if(tile.joined("|", [*differ]), ZERO):
                self.code.update(loaded, rows)
        return loaded

    @_compute.register
    def _(self, load: values.Framed, result: View, node: Node, form: Form) -> None:
        def fill(view: View, count: Size) -> None:
            self._fill(view, node.operands[0], count)

        copies.load_framed(self.code, result, load, fill)

    def store(self, value: Node, box: values.Box) -> None:
        for strip in filter(None, [box.access.strip]):
            self._align_strips(strip.left, strip.right)
        if value.dtype is U1:
            self.align(TILE_COLS, per_block(U1))
        copies.copy(self.code, tile.Store, self.vector(value), box)

    def _align_strips(self, axis: Size, width: Size) -> None:
        if (size := self.code.tile_size(str(axis))) != ONE:
            self.align(size, width.constant or 1)

    @_compute.register
    def _(self, lanes: values.Lanes, result: View, node: Node, form: Form) -> None:
        if form.pitch == ONE:
            self.code.emit(tile.Ramp(result, ONE, form.runs, ZERO, lanes.run_step))
        else:
            self.code.emit(tile.Ramp(result, form.runs, form.pitch, lanes.run_step, lanes.step))

    @_compute.register
    def _(self, pick: values.Picked, result: View, node: Node, form: Form) -> None:
        source, offsets = node.operands
        words = self.vector(source).read_as(BY_SPELLING[f"i{node.dtype.bits}"])
        held = form if self.graph.forms[offsets] == form else form.whole
        places = replace(self.vector(offsets, None if pick.is_of_blocks else held), dtype=U32)
        base, count = self.code.size(pick.base), self.count(node, form)
        result = replace(result, dtype=words.dtype)
        self.code.emit(tile.Gather(result, words, places, base, count, pick.is_of_blocks))

    @_compute.register
    def _(self, unzip: values.Unzipped, result: View, node: Node, form: Form) -> None:
        words = self.vector(node.operands[0]).read_as(node.dtype)
        self.code.emit(tile.Unzip(result, words, unzip.first, self.count(node, form)))

    @_compute.register
    def _(self, part: values.Spaced, result: View, node: Node, form: Form) -> None:
        words, (source, apart) = _as_words(result), self._spaced(node)
        sizes = self.runs(node, form), form.pitch, apart
        self.code.emit(tile.Rowwise(words, "move", (_as_words(source),), (Spread.SPACED,), *sizes))

    def _spaced(self, node: Node) -> tuple[View, Size]:
        """Where its first row lies in its operand, and how far apart the rows are."""
        (whole,), part = node.operands, cast(values.Spaced, node.primitive)
        self.align(TILE_COLS, per_block(node.dtype))
        apart = cast(Form, self.graph.forms[whole]).pitch
        return self.vector(whole) + self.code.size(part.start), apart

    @_compute.register
    def _(self, turn: values.Turned, result: View, node: Node, form: Form) -> None:
        words = self.vector(node.operands[0]).read_as(node.dtype)
        self.align(form.pitch, tile.TURNED_ROWS)
        self.align(form.runs, per_block(node.dtype))
        self.code.emit(tile.Turn(result, words, form.pitch, form.runs))

    @_compute.register
    def _(self, stack: values.Stacked, result: View, node: Node, form: Form) -> None:
        for place, part in enumerate(node.operands):
            own, target = self.graph.forms[part] or SINGLE, result + form.pitch * place
            if step := self.last_step(part, own, is_apart=True):
                self._compute(step.primitive, replace(target, dtype=step.dtype), step, own)
            else:
                self._emit(target, "move", (self.vector(part),), self.count(node, own))

    @_compute.register
    def _(self, reform: values.Reformed, result: View, node: Node, form: Form) -> None:
        (x,) = node.operands
        if x.dtype is BOOL:
            self._emit(result, "move", (self.vector(x, form),), self.count(node, form))
        elif self.graph.forms[x] == ROWS and form.pitch.constant:
            self._emit(result, "spread", (self.vector(x),), self.runs(node, form))
        elif self._is_uniform(x, form):
            self._fill(result, x, self.count(node, form))
        else:
            self._repeat(result, x, form)

    @_compute.register
    def _(self, convert: values.Convert, result: View, node: Node, form: Form) -> None:
        source = self.vector(node.operands[0], form)
        self._emit(result, f"cast_{convert.mode.lower()}", (source,), self.count(node, form))

    @_compute.register
    def _(self, step: values.ScaledSum, result: View, node: Node, form: Form) -> None:
        (base, x, factor), count = node.operands, self.count(node, form)
        addend, term = self.vector(base), self.vector(x)
        self._emit(result, "move", (addend,), count)  # which mostly shares its buffer
        self._emit(result, "axpy", (result, term, self.scalar(factor)), count)

    @_compute.register
    def _(self, compare: Compare, result: View, node: Node, form: Form) -> None:
        a, b = node.operands
        right = self.scalar(b) if self._is_uniform(b, form) else self.vector(b, form)
        sides = self.vector(a, form), right
        for side in sides:
            if isinstance(side, View) and side.offset != ZERO:
                self.code.pad(side)  # the instruction reads whole repeats
        self._emit(result, compare.relation, sides, self.count(node, form))

    @_compute.register
    def _(self, where: Where, result: View, node: Node, form: Form) -> None:
        mask, a, b = node.operands
        bits = self.vector(mask, form)
        other = self.scalar(b) if self.graph.forms[b] is None else self.vector(b, form)
        self._emit(result, "where", (bits, self.operand(a, form), other), self.count(node, form))

    @_compute.register
    def _(self, step: values.Amended, result: View, node: Node, form: Form) -> None:
        is_needed, usual, amended = node.operands
        self._emit(result, "move", (self.vector(usual, form),), self.count(node, form))
        axes, remark = tuple(sorted(self.graph.axes[node])), "else this changes nothing in the tile"
        with self.code.only_if(self.scalar(is_needed), rebinding=axes, remark=remark):
            self.code.block.values[usual, form] = result
            self._compute(amended.primitive, result, amended, form)

    @_compute.register
    def _(self, step: Elementwise, result: View, node: Node, form: Form) -> None:
        operation, count = step.operation, self.count(node, form)
        if operation in ARITHMETIC and len(node.operands) == 2:
            self._binary(operation, result, node, form)
        elif operation in SHIFTS:
            # A signed shift to the left would keep the sign bit.
            dtype = (
                {I16: U16, I32: U32}.get(node.dtype, node.dtype)
                if operation == "<<"
                else node.dtype
            )
            x, amount = (
                replace(self.vector(node.operands[0], form), dtype=dtype),
                number_in(node.operands[1]),
            )
            self._emit(
                replace(result, dtype=dtype), operation, (x, Number(amount or 0, dtype)), count
            )
        else:
            self._emit(result, operation, tuple(self.vector(x, form) for x in node.operands), count)
        if operation in CIRCULAR:
            self._redo_far_angles(operation, result, node.operands[0], form)

    @_compute.register
    def _(self, loop: values.Looped, result: View, node: Node, form: Form) -> None:
        graph, code, (count, *given) = self.graph, self.code, node.operands
        views = []
        for index, start in enumerate(given[: len(loop.step)]):
            views.append(
                result if index == loop.index else self.buffer("carried", start.dtype, form)
            )
            self.assign(views[-1], start, form)
            final = graph.add(replace(loop, index=index), start.dtype, *node.operands)
            code.block.values[final, form] = views[-1]
        most = self.index(self.scalar(count))
        usual = smaller(most, loop.usual.turns)
        # An address may hold the `$turn` of a loop over stages.
        # A loop that seldom runs is not worth a buffer for a constant.
        spare = self.spare_buffers
        self.spare_buffers = spare if loop.usual.turns else Counter()
        with code.counting("lap", most, expected=usual, premise=loop.usual.premise) as turn:
            code.block.scope.claimed = (loop.token,)
            code.block.values[loop.turn, None] = Register(str(turn), I64)
            code.block.values |= {(x, form): y for x, y in zip(loop.variables, views, strict=True)}
            if loop.goes_on:
                with code.only_if(self._holds_nowhere(loop.goes_on, form, loop.variables)):
                    code.emit(tile.Leave())
            done = self._assign_in_order(views, loop, form)
            self._assign_together(views[done:], loop.step[done:], form, self.count(node, form))
        self.spare_buffers = spare

    def _assign_in_order(self, targets: Sequence[View], loop: values.Looped, form: Form) -> int:
        """Those first variables of which the later ones need only the new value. Gives how many."""
        known = set[Node]()
        for place, (old, new) in enumerate(zip(loop.variables, loop.step, strict=True)):
            known.add(new)
            needed = walk(loop.step[place + 1 :], lambda x: () if x in known else x.operands)
            if old in needed or self.last_step(new, form) is not new:
                return place
            self.assign(targets[place], new, form)
            self.code.block.values[new, form] = targets[place]
        return len(targets)

    def _assign_together(
        self, targets: Sequence[View], nodes: Sequence[Node], form: Form, count: Size
    ) -> None:
        """A value's last step goes straight into its target, unless a later one reads that."""
        reads = [self._buffers_read(x, form) for x in nodes]
        waiting = []
        for place, (target, node) in enumerate(zip(targets, nodes, strict=True)):
            if any(target.buffer in later for later in reads[place + 1 :]):
                self.assign(aside := self.buffer("work", target.dtype, form), node, form)
                waiting.append((target, aside))
            else:
                self.assign(target, node, form)
        for target, aside in waiting:
            self._emit(target, "move", (aside,), count)

    def _buffers_read(self, node: Node, form: Form) -> set[str]:
        """By `assign`, which then has no other step to take."""
        step = self.last_step(node, form)
        sources = step.operands if step else [node]
        return {self.vector(x).buffer for x in sources if self.graph.forms[x] == form}

    def _binary(self, operation: str, result: View, node: Node, form: Form) -> None:
        graph, (a, b), count = self.graph, node.operands, self.count(node, form)
        if operation == "-" and self._is_uniform(b, form):
            operation, b = "+", self._negated(b)
        elif operation == "-" and self._is_uniform(a, form):
            operation, b = "+", graph.apply("*", b, -1)
        if form == TILE and graph.schedule.totals_by_lane:
            a, b = map(self._as_tile, (a, b))
        if ARITHMETIC[operation].takes_scalar and self._is_uniform(a, form):
            a, b = b, a
        if ARITHMETIC[operation].takes_scalar and self._is_uniform(b, form):
            self._emit(result, operation, (self.vector(a, form), self.scalar(b)), count)
        elif isinstance(a.primitive, values.Spaced) and not self._is_uniform(b, form):
            (first, apart), (second, other) = self._spaced(a), self.spread(b, form)
            spreads, sizes = (Spread.SPACED, other), (self.runs(node, form), form.pitch, apart)
            self.code.emit(tile.Rowwise(result, operation, (first, second), spreads, *sizes))
        elif form != TILE or all(
            graph.forms[x] == TILE or self._is_uniform(x, form) for x in (a, b)
        ):
            self._emit(result, operation, (self.operand(a, form), self.operand(b, form)), count)
        else:
            (first, one), (second, other) = self.spread(a, form), self.spread(b, form)
            rows = self.runs(node, form)
            self.code.emit(
                tile.Rowwise(result, operation, (first, second), (one, other), rows, form.pitch)
            )

    def _as_tile(self, x: Node) -> Node:
        """A row that stays for a whole loop is repeated before it. A tile shares no banks."""
        stays = self.code.home(self.graph.axes[x]) is not self.code.block.scope
        return self.graph.reformed(x, TILE) if stays and self.graph.forms[x] == COLUMNS else x

    def _negated(self, x: Node) -> Node:
        graph, number = self.graph, number_in(x)
        if number is not None and (x.dtype.is_float or number != x.dtype.min):
            return graph.constant(-float(number) if x.dtype.is_float else -number, x.dtype)
        if x.dtype.is_float and x.dtype is not F32:  # the scalar unit has no arithmetic in it
            return graph.bitcast(
                graph.apply("^", graph.as_integer(graph.in_register(x)), I16.min), x.dtype
            )
        return graph.apply("negative", graph.in_register(x))

    @contextmanager
    def each_element(self, axes: frozenset[str], form: Form) -> Iterator[tuple[Size, Size]]:
        """Opens loops over the tile's own rows and columns."""
        schedule = self.graph.schedule
        runs = Size.of("$rows") if form.runs == TILE_ROWS and schedule.row_of(axes) else form.runs
        length = (
            Size.of("$cols") if form.pitch == TILE_COLS and schedule.column_of(axes) else form.pitch
        )
        with ExitStack() as stack:
            counts = {"i": runs if form.used is None else form.used, "j": form.length or length}
            i, j = (
                ZERO if n == ONE else stack.enter_context(self.code.counting(name, n))
                for name, n in counts.items()
            )
            yield i, j

    def element_of(self, node: Node) -> Callable[[Size, Size], Scalar]:
        form = self.graph.forms[node]
        if form is None:
            value = self.scalar(node)
            return lambda i, j: value
        view = self.vector(node)
        return lambda i, j: (
            view
            + (i * form.pitch if form.runs != ONE else ZERO)
            + (j if form.pitch != ONE else ZERO)
        )

    @_compute.register
    def _(self, step: values.OnScalarUnit, result: View, node: Node, form: Form) -> None:
        axes, schedule = self.graph.axes[node], self.graph.schedule
        elements = [self.element_of(operand) for operand in node.operands]
        with self.each_element(axes, form) as (i, j):
            moved = {schedule.row_of(axes): i, schedule.column_of(axes): j}
            at = {axis: Size.of(axis) + offset for axis, offset in moved.items() if axis}
            value = self._formula(step.primitive, node.dtype, [each(i, j) for each in elements], at)
            self.code.emit(tile.Set(result + i * form.pitch + j, value))
        if form == self.graph.form_of(schedule.order):
            self.slow_steps.append(_described(step.primitive, node))

    def compressed(
        self, mask: Node, form: Form, count: Size, words: Node | None = None
    ) -> tuple[View, Size]:
        """The first `count` lanes, or their `words`, where a mask holds, and how many those are."""
        lanes, bits = (self.vector(x, form) for x in (words or self.graph.flat_lanes(form), mask))
        hits, found = self.buffer("hits", I32, form), self.code.let("found", ZERO)
        self.code.emit(tile.Compress(hits, Register(str(found), I64), lanes, bits, count))
        return hits, found

    def _holds_nowhere(self, mask: Node, form: Form, at_hand: Sequence[Node]) -> Formula:
        """Only the count of the hits matters, so any words at hand save a buffer of lanes."""
        graph = self.graph
        if not graph.forms[mask]:
            return inverse(self.scalar(mask))
        count = self.count(mask, form)
        if form.pitch == TILE_COLS and (column := graph.schedule.column_of(graph.axes[mask])):
            if form.runs == ONE:
                count = self.code.size(values.count_of(column))
            else:
                mask = graph.apply("&", mask, graph.is_column(column))
        words = next((graph.as_integer(x) for x in at_hand if x.dtype.bits == 32), None)
        return holds(self.compressed(mask, form, count, words)[1], "==", 0)

    def is_below(self, x: Node, form: Form, limit: float) -> Formula:
        """Whether all of this tile's f32s are. A NaN is not."""
        graph = self.graph
        column = graph.schedule.column_of(graph.axes[x]) if form.pitch == TILE_COLS else None
        source = self.vector(graph.without_gaps(x, column, 0) if column else x, form)
        return holds(self.largest(source, self.count(x, form)), "<", Number(limit, F32))

    def largest(self, source: View, count: Size) -> Register:
        """Of some f32s. It is NaN if one of them is."""
        code = self.code
        result, scratch = code.buffer("largest", F32, ONE), code.buffer("scratch", F32, Size.of(72))
        code.emit(tile.Reduce(result, "maximum", source, ONE, count, ZERO, scratch=scratch))
        return Register(str(code.let("largest", result, F32)), F32)

    def _redo_far_angles(self, operation: str, result: View, angle: Node, form: Form) -> None:
        code, angles = self.code, self.element_of(angle)
        are_near = self.is_below(self.graph.apply("abs", angle), form, _FAR_ANGLE)
        with (
            code.only_if(inverse(are_near), ZERO),
            self.each_element(self.graph.axes[angle], form) as (i, j),
        ):
            is_near = holds(Formula("abs", F32, (angles(i, j),)), "<", Number(_FAR_ANGLE, F32))
            with code.only_if(inverse(is_near)):
                code.emit(
                    tile.Set(result + i * form.pitch + j, Formula(operation, F32, (angles(i, j),)))
                )


def _as_words(view: View) -> View:
    return replace(view, dtype=BY_SPELLING[f"i{view.dtype.bits}"])


def _described(primitive: Primitive, node: Node) -> str:
    match primitive:
        case values.Fetched(access):
            return f"the gather from `{access.memory.name}`"
        case Elementwise(operation) | Compare(operation):
            return f"`{operation}` of {node.operands[0].dtype}"
    return f"the {primitive.name} from {node.operands[0].dtype} to {node.dtype}"
