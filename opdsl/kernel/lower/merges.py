"""Merges the sorted runs of lines in the workspace.

Each round merges pairs of runs, a piece at a time, and keeps no more of each than the stage uses.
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
from opdsl.kernel.lower.values import TILE_ROWS, Form
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import EXCHANGE, PARTS
from opdsl.kernel.tile.statements import Formula, Place, Register, Scalar, holds
from opdsl.numerics.dtypes import BOOL, F32, I16, I32, I64, DType

# The host chooses how long the first runs are, and of how many lines they are sorted together.
RUN_LENGTH, RUN_ROWS = Size.of("$runLength"), Size.of("$runRows")
_LONGEST_MERGED = 4096 - GROUP  # as `MrgSort` takes a run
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
        code, length, kept = self.code, lines.length, lines.kept
        rows, most_rows, together = self._rows(lines)
        count = ceil_div(length, RUN_LENGTH)
        with code.at(code.root.main):
            rounds = code.let("rounds", ZERO)
            with code.counting("runs", count, ONE, lambda runs: runs, ONE):
                code.update(rounds, rounds + 1)
        # A piece fits the buffers in which the runs were sorted.
        wanted = larger(smaller(kept, _LONGEST_MERGED) * smaller(count - 1, 1), 1)
        most = code.constant("most", smaller(together * RUN_LENGTH, rounded_up(wanted, GROUP)))
        about = smaller(count - 1, 2) + smaller(count // 6, 2) + smaller(count // 32, 3)
        usual = ceil_div(count - 1, larger(about, 1)) * ceil_div(kept, most)
        part, parts = self._team
        turns = ceil_div(rows * smaller(usual, ceil_div(length, most)), parts)
        width = code.let("width", RUN_LENGTH)
        with code.counting("round", rounds, expected=about) as number:
            self._settle(rounds)
            code.emit(tile.Forget(EXCHANGE))
            old, new = (runs + (number + at) % 2 * most_rows * runs.room for at in range(2))
            pitch = code.let("pitch", smaller(width * 2, kept))
            pieces = code.let("pieces", ceil_div(smaller(pitch, length), most))
            pairs = code.let("pairs", ceil_div(length, width * 2))
            # A core takes neighbouring pieces, so that each starts where the last has ended.
            first, last = (rows * pairs * pieces * (part + at) // parts for at in range(2))
            taken = code.let("taken", ZERO)
            with code.counting("piece", last, first, expected=turns) as piece:
                line = piece // (pairs * pieces) * runs.room
                pair = code.let("pair", piece // pieces % pairs)
                left = code.let("left", length - pair * width * 2)
                run = smaller(width, kept)
                a = code.let("countA", smaller(left, run))
                b = code.let("countB", smaller(larger(left - width, 0), run))
                start = code.let("start", piece % pieces * most)
                end = code.let("end", smaller(smaller(a + b, kept), start + most))
                with code.only_if(holds(start, "<", end)):
                    source, target = old + (line + pair * run * 2), new + (line + pair * pitch)
                    cut = functools.partial(self._cut, lines, source.places[0], a, b)
                    is_new = (holds(piece, "==", first), holds(start, "==", 0))
                    with code.only_if(Formula("|", BOOL, is_new), ZERO):
                        code.update(taken, cut(start, ZERO, start))
                    of_a = code.let("fromA", cut(end, taken, taken + end - start) - taken)
                    starts = source + taken, source + (a + start - taken)
                    counts = of_a, code.let("count", end - start)
                    self._merge(lines, starts, counts, target + start, Form(ONE, most))
                    code.update(taken, taken + of_a)
            code.update(width, width * 2)
        self._settle()
        return runs + rounds % 2 * most_rows * runs.room

    def _rows(self, lines: Lines) -> tuple[Size, Size, Size]:
        """Of this job, of any job at most, and of those whose runs are sorted together."""
        has_rows = self.schedule.row_of(lines.axes)
        return (Size.of("$rows"), TILE_ROWS, RUN_ROWS) if has_rows else (ONE, ONE, ONE)

    @property
    def _team(self) -> tuple[Size, Size]:
        """This core's place in it, and its size."""
        return (self.code.part, PARTS) if self.schedule.shares_jobs else (ZERO, ONE)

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
        self, lines: Lines, starts: Sequence[Runs], counts: Sequence[Size], target: Runs, form: Form
    ) -> None:
        """The counts are of the piece's elements from the first start, and of all."""
        code, (one, other), (first, count) = self.code, starts, counts
        before = first % ALIGNED  # a copy starts at a block
        is_first, values = self._is_before(self._counter(first, F32), form), []
        for own, its in zip(one.places, other.places, strict=True):
            a, b = (
                self._variable(x, own.dtype, form, frozenset(), is_single=True)
                for x in ("runA", "runB")
            )
            code.emit(tile.Load(a.view, own, first))
            code.emit(tile.Load(b.view + (first - before), its + -before, count - first + before))
            values.append(chosen(self.graph, is_first, self._get(a), self._get(b)))
        order = self._variable("order", I32, form, frozenset())
        self._order(lines.keys(values[0], self._counter(count, F32)), order, form.pitch, first)
        for value, place in zip(values, target.places, strict=True):
            code.emit(tile.Store(self.selector.vector(self._arranged(value, order)), place, count))
