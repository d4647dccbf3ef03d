"""Merges the sorted runs of lines in the workspace.

Each round merges pairs of runs, a tile at a time, and keeps no more of each than the stage uses.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, rounded_up, smaller
from opdsl.kernel.lower.legalising import chosen
from opdsl.kernel.lower.orders import GROUP, Keys, Orders
from opdsl.kernel.lower.values import COLUMNS, TILE_COLS, Form
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import EXCHANGE, PARTS
from opdsl.kernel.tile.statements import Formula, Place, Register, Scalar, holds
from opdsl.numerics.dtypes import BOOL, F32, I16, I32, I64, DType

RUN_LENGTH = Size.of("$runLength")  # of the first round, which the host chooses
LONGEST_MERGED = 4096 - GROUP  # as `MrgSort` takes a run
ALIGNED = 16  # elements, which are whole blocks


@dataclass(frozen=True)
class Lines:
    """Those of a job, which has `axes`. The stage uses the first `kept` of each, once sorted."""

    source: str
    axes: frozenset[str]
    length: Size
    kept: Size
    key_dtype: DType
    descending: bool

    def keys(self, words: Node, length: Node) -> Keys:
        return Keys(words, self.key_dtype, length, self.descending)


@dataclass(frozen=True)
class Runs:
    """Lines in the workspace, `room` apart: for the keys, and then for each payload."""

    places: Sequence[Place]
    room: Size

    def __add__(self, offset: Size) -> Runs:
        return replace(self, places=[place + offset for place in self.places])


class Merges(Orders):
    def _merged(self, lines: Lines, runs: Runs) -> Runs:
        """Each line as one run."""
        code, length, kept, axes = self.code, lines.length, lines.kept, lines.axes
        count = ceil_div(length, RUN_LENGTH)
        has_rows = bool(self.schedule.row_of(axes))
        rows, copy = (
            (Size.of("$rows"), code.tile_size(self.schedule.rows[0])) if has_rows else (ONE, ONE)
        )
        with code.at(code.root.main):
            rounds = code.let("rounds", ZERO)
            with code.counting("runs", count, ONE, lambda runs: runs, ONE):
                code.update(rounds, rounds + 1)
        short = Form(ONE, rounded_up(smaller(larger(kept, 1), TILE_COLS), GROUP))
        form = COLUMNS if kept == length else short
        width = code.let("width", RUN_LENGTH)
        about = smaller(count - 1, 2) + smaller(count // 6, 2) + smaller(count // 32, 3)
        with code.counting("round", rounds, expected=about) as number:
            self._settle(rounds)
            code.emit(tile.Forget(EXCHANGE))
            old, new = (runs + (number + at) % 2 * copy * runs.room for at in range(2))
            pitch = code.let("pitch", smaller(width * 2, kept))
            pieces = code.let("pieces", ceil_div(smaller(pitch, length), TILE_COLS))
            pairs = code.let("pairs", ceil_div(length, width * 2))
            part, parts = (code.part, PARTS) if self.schedule.shares_jobs else (ZERO, ONE)
            usual = ceil_div(count - 1, larger(about, 1)) * ceil_div(kept, TILE_COLS)
            turns = ceil_div(rows * smaller(usual, ceil_div(length, TILE_COLS)), parts)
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
                with code.only_if(holds(start, "<", end), rebinding=(lines.source,)):
                    code.emit(tile.Let("$cols", I64, end - start))
                    source = old + (line + pair * smaller(width, kept) * 2)
                    cut = functools.partial(self._cut, lines, source.places[0], a, b)
                    is_new = (holds(piece, "==", first), holds(start, "==", 0))
                    with code.only_if(Formula("|", BOOL, is_new), ZERO):
                        code.update(taken, cut(start, ZERO, start))
                    more = cut(end, taken, taken + end - start) - taken
                    target = new + (line + pair * pitch + start)
                    self._merge(lines, source, target, (taken, a + start - taken), more, form)
                    code.update(taken, taken + more)
            code.update(width, width * 2)
        self._settle()
        return runs + rounds % 2 * copy * runs.room

    def _cut(
        self, lines: Lines, keys: Place, a: Size, b: Size, count: Size, least: Size, most: Size
    ) -> Size:
        """How many of the first `count` of a merge come from its first run, which has `a` keys."""
        code = self.code
        low, high = code.let("low", larger(count - b, least)), code.let("high", smaller(most, a))
        with code.counting("halving", Size.of(32), expected=Size.of(200)):
            with code.only_if(holds(low, ">=", high), ZERO):
                code.emit(tile.Leave())
            middle = code.let("middle", (low + high) // 2)
            own, other = (self._key(keys + at) for at in (middle, a + count - middle - 1))
            upper, lower = (own, other) if lines.descending else (other, own)
            is_first = holds(upper, ">=", lower)
            if lines.key_dtype.has_nan:
                is_first = Formula("|", BOOL, (is_first, holds(upper, "!=", upper)))
            for bound, values in ((low, (middle + 1, low)), (high, (high, middle))):
                new = Formula("where", I64, (is_first, *values))
                code.update(bound, new)
        return low

    def _key(self, place: Place) -> Scalar:
        """In a dtype that the scalar unit compares."""
        graph, dtype = self.graph, I16 if place.dtype.bits == 16 else place.dtype
        word = Register(str(self.code.let("key", replace(place, dtype=dtype), dtype)), dtype)
        key = graph.bitcast(self.selector.stored(word, None, frozenset()), place.dtype)
        return self.selector.scalar(graph.in_f32(key) if dtype is I16 else key)

    def _merge(
        self,
        lines: Lines,
        source: Runs,
        target: Runs,
        starts: tuple[Size, Size],
        first: Size,
        form: Form,
    ) -> None:
        """A tile of `first` elements from one start and the rest from the other, sorted."""
        graph, code, axes = self.graph, self.code, frozenset([lines.source])
        count, first = Size.of("$cols"), code.let("fromA", first)
        skipped = first - first % ALIGNED  # a copy starts at a block
        is_first, values = self._is_before(self._counter(first, F32), form), []
        for place in source.places:
            a, b = (
                self._variable(x, place.dtype, form, axes, is_single=True) for x in ("runA", "runB")
            )
            code.emit(tile.Load(a.view, place + starts[0], first))
            code.emit(
                tile.Load(b.view + skipped, place + (starts[1] - first + skipped), count - skipped)
            )
            values.append(chosen(graph, is_first, self._get(a), self._get(b)))
        keys = lines.keys(values[0], self._counter(count, F32))
        self._order(keys, order := self._variable("order", I32, form, axes), form.pitch, first)
        for value, place in zip(values, target.places, strict=True):
            code.emit(tile.Store(self.selector.vector(self._arranged(value, order)), place, count))
