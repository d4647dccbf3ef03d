"""How a tile is read from global memory, and written to it.

Copies move contiguous runs. Any other order is made in the unified buffer, by picking elements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.grids import Grid, grid_of
from opdsl.kernel.loops.indices import axes_in, exact_quotient, is_switch, rounded_up, smaller
from opdsl.kernel.loops.nest import Access, Read, Reduction, Stage, Store
from opdsl.kernel.loops.records import LONGEST_RECORD
from opdsl.kernel.loops.spans import taps_of
from opdsl.kernel.lower import casting, values
from opdsl.kernel.lower.graph import Graph
from opdsl.kernel.lower.tables import Tables
from opdsl.kernel.lower.values import (
    ROWS,
    SINGLE,
    TILE,
    TILE_COLS,
    TILE_ROWS,
    Box,
    Form,
    Level,
    Loaded,
    count_of,
)
from opdsl.kernel.lower.windows import Windows
from opdsl.kernel.schedule.choosing import neighbours_of
from opdsl.kernel.schedule.schedule import LONGEST_JOINED
from opdsl.kernel.target.chips import per_block
from opdsl.numerics.dtypes import BF16, BOOL, BY_SPELLING, F32, I32, I64, U1, U8, DType
from opdsl.numerics.rounding import Rounding


class Accesses:
    def __init__(self, graph: Graph, stage: Stage, facts: Facts) -> None:
        self.graph, self.stage, self.facts = graph, stage, facts
        self._tables = Tables(graph, stage, facts)
        self.crossings = self._tables.crossings
        self.windows = Windows(graph, stage, facts, self._tables.along)
        self.naturals: list[Size] = []  # the host keeps each from being negative

    def _tiled(self, access: Access) -> tuple[str | None, str | None]:
        axes, schedule = axes_in(access.address), self.graph.schedule
        return schedule.row_of(axes), schedule.column_of(axes)

    def read(self, node: Node, read: Read, indices: Sequence[Node]) -> Node:
        graph, memory = self.graph, read.access.memory
        dtype = U8 if memory.dtype is BOOL else memory.dtype
        indices = [graph.in_register(x) if graph.forms[x] == SINGLE else x for x in indices]
        forms = {graph.forms[index] for index in indices} - {None}
        row, column = self._tiled(read.access)
        is_of_rows = forms == {ROWS} and column and read.access.stride(column) == ONE
        has_taps = graph.schedule.stages_tables and any(
            self.stage.free[x] & taps_of(self.stage) for x in node.operands
        )
        wants_table = (forms and not is_of_rows) or (has_taps and (forms or row or column))
        if wants_table and (picked := self._tables.picked(node, read, dtype, indices)):
            value = picked
        elif not (forms or row or column):
            value = self._fetched(read, dtype, indices, None)
        elif is_of_rows or not forms:
            value = self._tables.shared(node, read, dtype) or self._affine(
                node, read, dtype, indices, bool(forms)
            )
        else:
            form = values.covering([*forms, graph.form_of(axes_in(read.access.address))])
            value = self._fetched(read, dtype, indices, form)
        if memory.dtype is BOOL:
            return graph.is_nonzero(
                graph.in_f32(value) if graph.forms[value] is None else graph.widened(value)
            )
        return value

    def _is_search(self, node: Node) -> bool:
        """Whether its index is where a row's number falls in a table, as the group of a row is."""
        steps, free = walk(node.operands), self.stage.free
        rows = frozenset().union(*(free[x] for x in node.operands))
        is_given = any(isinstance(x.primitive, Read) and free[x] & rows for x in steps)
        return not is_given and any(isinstance(x.primitive, Reduction) for x in steps)

    def _fetched(
        self, read: Read, dtype: DType, indices: Sequence[Node], form: Form | None
    ) -> Node:
        if dtype.bits < 8:
            raise self.graph.lacks(f"gather of single {dtype}")
        fetch = values.Fetched(read.access, read.symbols)
        word = BY_SPELLING[f"i{dtype.bits}"] if dtype.is_float and dtype is not F32 else dtype
        primitive = values.OnScalarUnit(fetch, form) if form else fetch
        return self.graph.bitcast(self.graph.add(primitive, word, *indices), dtype)

    def _affine(
        self, node: Node, read: Read, dtype: DType, indices: Sequence[Node], has_rows: bool
    ) -> Node:
        """With `has_rows`, each row of the tile has an index of its own."""
        graph, access, has_runs = self.graph, read.access, has_rows and self._is_search(node)
        row, column = self._tiled(access)
        along = column or row
        assert along
        form = TILE if has_rows else graph.form_of(axes_in(access.address))
        count, stride = count_of(along), access.stride(along)

        def loaded(box: Box, held: Form) -> Node:
            return graph.add(Loaded(box, held, read.symbols, has_runs=has_runs), dtype, *indices)

        def rows(pitch: Size) -> tuple[Level, ...]:
            level = Level(
                count_of(row) if row else TILE_ROWS, access.stride(row) if row else ZERO, pitch
            )
            return (level,) if form == TILE else ()

        if stride == ONE and has_rows and (grid := grid_of(node, self.stage, self.facts)):
            return self._in_grid(grid, dtype, indices, rows)
        is_joined = graph.schedule.joins_neighbours
        if is_joined and len(reads := neighbours_of(read, self.stage, graph.schedule)) > 1:
            extent, width = self.stage.extents[along], TILE_COLS * len(reads)
            self.naturals += TILE_COLS - extent, -(extent % per_block(dtype))
            whole = loaded(Box(reads[0], count * len(reads), rows(width)), Form(TILE_ROWS, width))
            return graph.add(values.Spaced(TILE, extent * reads.index(access)), dtype, whole)
        if stride == ONE:
            return loaded(Box(access, count, rows(TILE_COLS)), form)
        if column and is_switch(stride) and dtype.bits >= 8 and not has_rows:
            box = Box(access, (count - 1) * stride + 1, rows(TILE_COLS))
            return graph.add(Loaded(box, form, read.symbols, is_whole=stride), dtype, *indices)
        if row and column and access.stride(row) == ONE and (line := self._short(access, column)):
            if self._is_overwritten(access):
                self.naturals += TILE_ROWS - stride, self.stage.extents[row] - stride
            span = Box(access, (count - 1) * stride + count_of(row))
            lines = loaded(span, Form(ONE, TILE_COLS * line + rounded_up(TILE_ROWS, 32)))
            return graph.picked(lines, TILE, lambda size: graph.lanes(TILE, size, line * size))
        if row and column and access.stride(row) == ONE:
            box = Box(access, count_of(row), (Level(count, stride, TILE_ROWS),))
            return graph.turned(loaded(box, Form(TILE_COLS, TILE_ROWS)))

        if column and (fields := self._of_long_records(access, stride)):
            first, reach = fields
            width = TILE_COLS * stride
            box = Box(replace(access, address=first), (count - 1) * stride + reach, rows(width))
            records = loaded(box, Form(form.runs, width))
            return graph.picked(
                records,
                form,
                lambda n: graph.lanes(form, width * n, stride * n),
                access.address - first,
            )

        direction, block = self.facts.direction(stride), Size.of(per_block(dtype))
        first, reach = self._group(access, stride, per_block(access.memory.dtype))
        if direction and stride * direction != Size.of(reach) and self._is_overwritten(access):
            direction, first = None, access.address
        apart = smaller(stride * direction, block) if direction else block
        pitch = (TILE_COLS if column else TILE_ROWS) * (
            apart if apart.constant else smaller(apart + 1, block)
        )
        if not direction:
            box = Box(access, ONE, (*rows(pitch), Level(count, stride, block)))
        else:
            lowest = first if direction > 0 else access.address + (count - 1) * stride
            box = Box(
                replace(access, address=lowest),
                count,
                rows(pitch),
                stride * direction,
                reach,
            )
        source = loaded(box, Form(TILE_ROWS if form == TILE else ONE, pitch))
        if direction and stride == Size.of(2) and column and 8 <= dtype.bits <= 32:
            place = (access.address - first).constant or 0
            value = graph.unzipped(source, form, place)
            if dtype is BF16 and reach == 2:  # an f32's upper half, which a shift brings there
                pairs = graph.add(values.Reread(form), I32, source)
                wide = graph.apply("<<", graph.apply(">>", pairs, 16) if place else pairs, 16)
                return graph.standing_for(graph.bitcast(wide, F32), value)
            return value

        def offsets(size: int) -> Node:
            step = apart * size * (direction or 1)
            if direction != -1:
                return graph.lanes(form, pitch * size, step) if column else graph.lanes(form, step)
            lane = graph.lanes(values.COLUMNS, step=step) if column else graph.lanes(form, step)
            back = graph.apply("maximum", graph.apply("+", lane, -(count - 1) * step), 0)
            return graph.apply("+", back, graph.lanes(ROWS, pitch * size)) if form == TILE else back

        return graph.picked(source, form, offsets, access.address - first)

    def _in_grid(
        self,
        grid: Grid,
        dtype: DType,
        indices: Sequence[Node],
        rows: Callable[[Size], tuple[Level, ...]],
    ) -> Node:
        """Each of a grid's rows has a tile in one buffer, or shares it with its nearest ones."""
        graph, access, steps = self.graph, grid.first.access, list(grid.steps)
        is_joined = graph.schedule.joins_neighbours and dtype.bits <= 32
        joined, apart = steps.pop(0) if is_joined else (1, ZERO)
        levels, tiles = list[Level](), joined
        for number, step in steps:
            levels.insert(0, Level(Size.of(number), step, TILE.count * tiles))
            tiles *= number
        length = count_of(str(self._tiled(access)[1])) + apart * (joined - 1)
        box = Box(access, length, (*rows(TILE_COLS * joined), *levels))
        load = Loaded(
            box, Form(TILE_ROWS * (tiles // joined), TILE_COLS * joined), grid.first.symbols
        )
        loaded, (plane, place) = graph.add(load, dtype, *indices), divmod(grid.place, joined)
        runs = values.Reread(Form(TILE_ROWS, TILE_COLS * joined), TILE.count * joined * plane)
        own = graph.add(runs, dtype, loaded)
        if not is_joined:
            return own
        self.naturals += TILE_COLS - apart, -(apart % per_block(dtype))
        return graph.add(values.Spaced(TILE, apart * place), dtype, own)

    def _is_overwritten(self, access: Access) -> bool:
        """Then a copy must not take the gaps along, since other tiles store there."""
        stored = (x.access.address + at for x in self.stage.stores for at in range(len(x.values)))
        return access.memory.name in self.facts.updated and access.address in stored

    def _short(self, access: Access, column: str) -> Size | None:
        """The distance of a tile's columns in memory, if one run is to take them all."""
        stride, is_plain = access.stride(column), access.memory.dtype.bits >= 8 and not access.strip
        may_join = self.graph.schedule.joins_lines and (stride.constant or 0) <= LONGEST_JOINED
        if not (may_join and is_plain) or self.facts.direction(stride) != 1:
            return None
        self.naturals += stride - 1, -stride + LONGEST_JOINED
        return smaller(stride, LONGEST_JOINED)

    def _joined(self, value: Node, length: Size) -> Node:
        """A tile's columns, one after the other."""
        graph, form = self.graph, Form(ONE, TILE_COLS * length)
        place = graph.flat_lanes(form)
        middle = graph.apply("+", graph.convert(place, F32), 0.5)
        column = graph.convert(graph.apply("/", middle, length), I32, Rounding.FLOOR)
        row = graph.apply("-", place, graph.apply("*", column, length))
        source = graph.apply("+", graph.apply("*", row, TILE_COLS), column)
        self.naturals.append(TILE_ROWS - length)
        return graph.picked(value, form, lambda size: graph.apply("*", source, size))

    def _of_long_records(self, access: Access, stride: Size) -> tuple[Size, int] | None:
        """The group of a read, if it spans several blocks and has most of what lies in them."""
        first, reach = self._group(access, stride, LONGEST_RECORD)
        step = stride.constant or 0
        is_dense = step == reach if self._is_overwritten(access) else step < reach * 2
        return (first, reach) if is_dense and step > per_block(access.memory.dtype) else None

    def _group(self, access: Access, stride: Size, longest: int) -> tuple[Size, int]:
        """Reads that take turns along an axis share a copy: its start, and how many it has."""
        others = (x.access.address for x in self.stage.loads if x.access.memory == access.memory)
        gaps = {gap for other in others if (gap := (other - access.address).constant) is not None}
        step = stride.constant or 0
        if not 1 < step <= longest:
            return access.address, 1
        lowest = min(gaps) + (-min(gaps)) // step * step
        own = [gap for gap in gaps if lowest <= gap < lowest + step]
        return access.address + min(own), max(own) - min(own) + 1

    def writes(self, store: Store, parts: Sequence[Node]) -> Iterator[tuple[Node, Box]]:
        """Each value to store, in the form in which its box takes it."""
        graph, access, width = self.graph, store.access, len(parts)
        parts = [casting.from_bool(graph, x, U8) if x.dtype is BOOL else x for x in parts]
        (row, column), dtype = self._tiled(access), parts[0].dtype
        along, form = column or row, graph.form_of(axes_in(access.address))
        count, stride = (count_of(along), access.stride(along)) if along else (ONE, Size.of(width))
        are_copies = width > 1 and len(set(parts)) == 1

        def rows(pitch: Size) -> tuple[Level, ...]:
            return (Level(count_of(row), access.stride(row), pitch),) if row and column else ()

        if stride == ONE:
            yield (
                graph.reformed(self._with_clean_end(parts[0], column), form),
                Box(access, count, rows(TILE_COLS)),
            )
        elif stride == Size.of(width) and (column or not are_copies):
            yield (
                self._interleaved(parts, form),
                Box(access, count * width, rows(TILE_COLS * width)),
            )
        elif width > 1 and not are_copies:
            for place, part in enumerate(parts):
                own = replace(access, address=access.address + place)
                yield from self.writes(replace(store, access=own), [part])
        elif row and column and access.stride(row) == ONE and width == 1:
            value = graph.reformed(parts[0], form)
            extent = self.stage.extents[row]
            times = exact_quotient(self.facts.simplest(stride), self.facts.simplest(extent))
            is_pitch = stride.dim in self.facts.derived  # of a table, which the host works out
            may_touch = is_pitch or (times and times.constant in (None, 1))
            if may_touch and (length := self._short(access, column)):
                self.naturals += [] if times == ONE else [extent - stride, stride - extent]
                yield self._joined(value, length), Box(access, count * stride)
            else:
                levels = (Level(count, stride, TILE_ROWS),)
                yield graph.turned(value), Box(access, count_of(row), levels)
        else:
            block = Size.of(per_block(dtype) if dtype.bits < 64 else 8)
            spaced = Form(form.count, block)
            value = graph.picked(
                graph.reformed(parts[0], form), spaced, lambda n: graph.lanes(spaced, n)
            )
            yield (
                value,
                Box(
                    access, Size.of(width), (*rows(TILE_COLS * block), Level(count, stride, block))
                ),
            )

    def _interleaved(self, parts: Sequence[Node], form: Form) -> Node:
        graph, dtype = self.graph, parts[0].dtype
        if dtype.bits == 64:
            halves = graph.interleaved([x for part in parts for x in graph.halves(part)], form)
            whole = replace(form, pitch=form.pitch * len(parts))
            return graph.add(values.Reread(whole), dtype, halves)
        if dtype.bits >= 16:
            return graph.interleaved(parts, form)
        words = [graph.convert(graph.bitcast(part, U8), BY_SPELLING["f16"]) for part in parts]
        return graph.bitcast(graph.convert(graph.interleaved(words, form), U8), dtype)

    def _with_clean_end(self, value: Node, column: str | None) -> Node:
        """Below a byte, zero bits fill a row's last one."""
        graph, per_byte = self.graph, Size.of(max(1, 8 // value.dtype.bits))
        if not column or self.facts.divides(per_byte, self.stage.extents[column]):
            return value
        if isinstance(value.primitive, Loaded):
            source = value.primitive.box.access
            is_row = source.memory.shape[-1:] == (self.stage.extents[column],)
            if is_row and source.stride(column) == ONE:  # it has its own zero bits
                return value
        if value.dtype is U1:
            mask, count = graph.bitcast(value, BOOL), count_of(column)
            lane = graph.convert(graph.lanes(values.COLUMNS, step=1), F32)
            clean = graph.apply("&", mask, graph.compare(lane, "<", count))
            is_ragged = graph.compare(graph.constant(count % per_byte, I64), ">", 0)
            return graph.bitcast(graph.add(values.Amended(), BOOL, is_ragged, mask, clean), U1)
        if isinstance(value.primitive, values.Convert):  # not every chip can cast it back
            clean = graph.without_gaps(value.operands[0], column, 0)
            return graph.add(value.primitive, value.dtype, clean)
        wide = graph.convert(value, BF16) if value.dtype.is_float else graph.widened(value)
        return graph.narrowed(graph.without_gaps(wide, column, 0), value.dtype)
