"""Merges the sorted runs of lines in the workspace.

Each round merges pairs of runs, a piece at a time, and keeps no more of each than the stage uses.
Where that is little, a piece holds many runs, and is sorted again.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, rounded_up, smaller
from opdsl.kernel.lower.legalising import chosen
from opdsl.kernel.lower.orders import GROUP, Keys, Orders, Split
from opdsl.kernel.lower.values import TILE_ROWS, Form
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import EXCHANGE, PARTS
from opdsl.kernel.tile.statements import Formula, Place, Register, Scalar, View, holds
from opdsl.numerics.dtypes import BOOL, F32, I16, I32, I64, DType

# The host chooses how long the first runs are, and of how many lines they are sorted together.
RUN_LENGTH, RUN_ROWS = Size.of("$runLength"), Size.of("$runRows")
_LONGEST_MERGED = 4096 - GROUP  # as `MrgSort` takes a run
_MOST_SORTED_AGAIN = 2048  # beyond that, another round is quicker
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
        return Keys(words, self.key_dtype, length, self.descending, self.kept)


@dataclass(frozen=True)
class Runs:
    """Lines in the workspace, `room` apart: for the keys, and then for each payload."""

    places: Sequence[Place]
    room: Size

    def __add__(self, offset: Size) -> Runs:
        return replace(self, places=[place + offset for place in self.places])


class _Plan(NamedTuple):
    ways: Size  # the runs that become one
    sorts_again: Size  # 1 if those are more than two, and else 0
    rounds: Size  # about
    taken: Form  # by a piece
    given: Form


class Merges(Orders):
    def _merged(self, lines: Lines, runs: Runs) -> Runs:
        """Each line as one run."""
        code, length, kept, plan = self.code, lines.length, lines.kept, self._plan(lines)
        (rows, most_rows, _), (part, parts) = self._rows(lines), self._team
        count, most = ceil_div(length, RUN_LENGTH), plan.given.pitch
        with code.at(code.root.main):
            rounds = code.let("rounds", ZERO)
            with code.counting("runs", count, ONE, lambda runs: runs * (plan.ways - 1), ONE):
                code.update(rounds, rounds + 1)
        usual = ceil_div(count - 1, larger(plan.rounds, 1) * (plan.ways - 1)) * ceil_div(kept, most)
        turns = ceil_div(rows * smaller(usual, ceil_div(length, most)), parts)
        width = code.let("width", RUN_LENGTH)
        with code.counting("round", rounds, expected=plan.rounds) as number:
            self._settle(rounds)
            code.emit(tile.Forget(EXCHANGE))
            old, new = (runs + (number + at) % 2 * most_rows * runs.room for at in range(2))
            run, span = code.let("run", smaller(width, kept)), width * plan.ways
            pitch = code.let("pitch", smaller(span, kept))
            pieces = code.let("pieces", ceil_div(smaller(pitch, length), most))
            groups = code.let("groups", ceil_div(length, span))
            # A core takes neighbouring pieces, so that each starts where the last has ended.
            first, last = (rows * groups * pieces * (part + at) // parts for at in range(2))
            taken = code.let("taken", ZERO)
            with code.counting("piece", last, first, expected=turns) as piece:
                line = piece // (groups * pieces) * runs.room
                group = code.let("group", piece // pieces % groups)
                left = code.let("left", smaller(length - group * span, span))
                held = code.let("held", left // width * run + smaller(left % width, run))
                a = code.let("countA", larger(smaller(left, run), held * plan.sorts_again))
                start = code.let("start", piece % pieces * most)
                end = code.let("end", smaller(smaller(held, kept), start + most))
                with code.only_if(holds(start, "<", end)):
                    source = old + (line + group * run * plan.ways)
                    cut = functools.partial(self._cut, lines, source.places[0], a, held - a)
                    is_new = (holds(piece, "==", first), holds(start, "==", 0))
                    with code.only_if(Formula("|", BOOL, is_new), ZERO):
                        code.update(taken, cut(start, ZERO, start))
                    reach = code.let("reach", larger(end, held * plan.sorts_again))
                    of_a = code.let("fromA", cut(reach, taken, taken + reach - start) - taken)
                    starts = source + taken, source + (a + start - taken)
                    views = self._piece(lines, plan, starts, of_a, code.let("count", reach - start))
                    target = new + (line + group * pitch + start)
                    for view, place in zip(views, target.places, strict=True):
                        code.emit(tile.Store(view, place, end - start))
                    code.update(taken, taken + of_a)
            code.update(width, span)
        self._settle()
        return runs + rounds % 2 * most_rows * runs.room

    def _plan(self, lines: Lines) -> _Plan:
        code, kept, count = self.code, larger(lines.kept, 1), ceil_div(lines.length, RUN_LENGTH)
        rounds = smaller(count - 1, 2) + smaller(count // 6, 2) + smaller(count // 32, 3)
        ways, sorts_again = Size.of(2), ZERO
        if lines.kept != lines.length:
            fitting = smaller(smaller(RUN_LENGTH, _MOST_SORTED_AGAIN) // kept, count)
            ways = code.constant("ways", larger(fitting, 2))
            sorts_again = code.constant("sortsAgain", smaller(ways - 2, 1))
            rounds += sorts_again * (smaller((count - 1) // ways, 1) + 1 - rounds)
        wanted = smaller(kept, _LONGEST_MERGED) * larger(ways * sorts_again, 1)
        room = self._rows(lines)[2] * RUN_LENGTH  # of the buffers in which the runs were sorted
        needed = rounded_up(larger(wanted * smaller(count - 1, 1), 1), GROUP)
        taken = code.constant("mostTaken", smaller(room, needed))
        given = taken + sorts_again * (smaller(rounded_up(kept, ALIGNED), taken) - taken)
        forms = (Form(ONE, x) for x in (taken, code.constant("mostGiven", given)))
        return _Plan(ways, sorts_again, rounds, *forms)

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

    def _piece(
        self, lines: Lines, plan: _Plan, starts: Sequence[Runs], first: Size, count: Size
    ) -> list[View]:
        """Of each array `count` elements: the `first` from one start, the rest from the other."""
        code, form, before = self.code, plan.taken, first % ALIGNED  # a copy starts at a block
        is_first, values = self._is_before(self._counter(first, F32), form), []
        for own, its in zip(starts[0].places, starts[1].places, strict=True):
            a, b = (
                self._variable(x, own.dtype, form, frozenset(), is_single=True)
                for x in ("runA", "runB")
            )
            code.emit(tile.Load(a.view, own, first))
            code.emit(tile.Load(b.view + (first - before), its + -before, count - first + before))
            values.append(chosen(self.graph, is_first, self._get(a), self._get(b)))
        order = self._variable("order", I32, plan.given, frozenset())
        keys = lines.keys(values[0], self._counter(count, F32))
        self._order(keys, order, plan.given.pitch, Split(first, ONE - plan.sorts_again))
        return [self.selector.vector(self._arranged(value, order)) for value in values]
