"""Merges the sorted runs of lines in the workspace.

Each round merges runs in fours, a piece at a time, and keeps no more of each than the stage uses.
Where that is little, a piece holds many runs, and is sorted again.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import is_at_most, larger, rounded_up, smaller, total
from opdsl.kernel.lower.legalising import chosen
from opdsl.kernel.lower.orders import GROUP, Keys, Orders, Split
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import TILE_ROWS, Form
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import EXCHANGE
from opdsl.kernel.tile.statements import (
    Formula,
    Number,
    Place,
    Register,
    Scalar,
    View,
    holds,
    joined,
)
from opdsl.numerics.dtypes import BOOL, F32, I16, I32, I64, DType

# The host chooses how long the first runs are, and of how many lines they are sorted together.
RUN_LENGTH, RUN_ROWS = Size.of("$runLength"), Size.of("$runRows")
_LONGEST_MERGED = 4096 - GROUP  # as `MrgSort` takes a run
_MOST_SORTED_AGAIN = 2048  # beyond that, another round is quicker
_WAYS = 4  # the runs that one `MrgSort` takes
_USUAL_LEAPS = 26  # through a piece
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
    sorts_again: Size  # 1 if a piece holds them all and is sorted, and 0 if they are merged
    rounds: Size  # about
    taken: Form  # by a piece
    given: Form


def _most_leaps(count: int) -> Size:
    """Each finishes a run, or else leaves at most three quarters of the count."""
    return Size.of(math.ceil(math.log(count, _WAYS / (_WAYS - 1))) + _WAYS + 1)


class Merges(Orders):
    def _merged(self, lines: Lines, runs: Runs) -> Runs:
        """Each line as one run."""
        code, length, kept, plan = self.code, lines.length, lines.kept, self._plan(lines)
        rows, most_rows, _ = self._rows(lines)
        part, parts = code.team_place(self.schedule.shares_jobs)
        count, most = ceil_div(length, RUN_LENGTH), plan.given.pitch
        with code.at(code.root.main):
            rounds = code.let("rounds", ZERO)
            with code.counting("runs", count, ONE, lambda runs: runs * (plan.ways - 1), ONE):
                code.update(rounds, rounds + 1)
        usual = ceil_div(count - 1, larger(plan.rounds, 1) * (plan.ways - 1)) * ceil_div(kept, most)
        turns = ceil_div(rows * smaller(usual, ceil_div(length, most)), parts)
        width = code.let("width", RUN_LENGTH)
        with code.apart(), code.counting("round", rounds, expected=plan.rounds) as number:
            self._settle(rounds)
            code.emit(tile.Forget(EXCHANGE))
            old, new = (runs + (number + at) % 2 * most_rows * runs.room for at in range(2))
            run, span = code.let("run", smaller(width, kept)), width * plan.ways
            pitch = code.let("pitch", smaller(span, kept))
            pieces = code.let("pieces", ceil_div(smaller(pitch, length), most))
            groups = code.let("groups", ceil_div(length, span))
            # A core takes neighbouring pieces, so that each starts where the last has ended.
            first, last = (rows * groups * pieces * (part + at) // parts for at in range(2))
            heads = [code.let("head", ZERO) for _ in range(_WAYS)]
            with code.counting("piece", last, first, expected=turns) as piece:
                line = piece // (groups * pieces) * runs.room
                group = code.let("group", piece // pieces % groups)
                left = code.let("left", smaller(length - group * span, span))
                held = code.let("held", left // width * run + smaller(left % width, run))
                start = code.let("start", piece % pieces * most)
                end = code.let("end", smaller(smaller(held, kept), start + most))
                with code.only_if(holds(start, "<", end)):
                    source = old + (line + group * run * plan.ways)
                    inner = (larger(run * at, held * plan.sorts_again) for at in range(1, _WAYS))
                    edges = [ZERO, *(code.let("edge", smaller(x, held)) for x in inner), held]
                    advance = functools.partial(self._advance, lines, source, edges, heads)
                    is_new = (holds(piece, "==", first), holds(start, "==", 0))
                    with code.only_if(joined("|", is_new), ZERO):
                        for each, edge in zip(heads, edges, strict=False):
                            code.update(each, edge)
                        advance(start, _most_leaps(2**63), ONE)
                    begins = [code.let("begin", each) for each in heads]
                    leaps = larger((ONE - plan.sorts_again) * _USUAL_LEAPS, 1)
                    wanted = larger(end, held * plan.sorts_again) - start
                    advance(wanted, _most_leaps(_LONGEST_MERGED), leaps)
                    shares = [
                        (source + x, code.expecting("count", y - x, plan.taken.pitch // _WAYS))
                        for x, y in zip(begins, heads, strict=True)
                    ]
                    views = self._piece(lines, plan, shares)
                    target = new + (line + group * pitch + start)
                    for view, place in zip(views, target.places, strict=True):
                        code.emit(tile.Store(view, place, end - start))
            code.update(width, span)
        self._settle()
        return runs + rounds % 2 * most_rows * runs.room

    def _plan(self, lines: Lines) -> _Plan:
        code, kept, count = self.code, larger(lines.kept, 1), ceil_div(lines.length, RUN_LENGTH)
        rounds = total(ONE - is_at_most(count, _WAYS**level) for level in range(8))
        ways, sorts_again = Size.of(_WAYS), ZERO
        if lines.kept != lines.length:
            fitting = smaller(RUN_LENGTH, _MOST_SORTED_AGAIN) // kept
            ways = code.constant("ways", larger(smaller(fitting, count), _WAYS))
            sorts_again = code.constant("sortsAgain", ONE - is_at_most(fitting, _WAYS))
            few = smaller(count - 1, 1) + smaller((count - 1) // ways, 1)
            rounds += sorts_again * (few - rounds)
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

    def _advance(
        self,
        lines: Lines,
        runs: Runs,
        edges: Sequence[Size],
        heads: Sequence[Size],
        count: Size,
        most: Size,
        usual: Size,
    ) -> None:
        """Moves the heads of the runs past the next `count` keys of their merge.

        Each run offers an equal share. The one whose share ends first surely gives all of it.
        """
        code, keys = self.code, runs.places[0]
        dtype = lines.key_dtype if lines.key_dtype in (I32, I64) else F32
        left = code.let("wanted", count)
        with code.counting("leap", most, expected=usual):
            with code.only_if(holds(left, "<=", 0), ZERO):
                code.emit(tile.Leave())
            rests = [code.let("rest", y - x) for x, y in zip(heads, edges[1:], strict=True)]
            offers = larger(total(smaller(rest, 1) for rest in rests), 1)
            share = code.let("share", ceil_div(left, offers))
            winner = code.let("winner", -ONE)
            best = Register(str(code.let("best", Number(0, dtype), dtype)), dtype)
            for at in reversed(range(_WAYS)):  # of equal keys, that of an earlier run goes first
                with code.only_if(holds(rests[at], ">", 0)):
                    own = self._key(keys + (heads[at] + smaller(share, rests[at]) - 1))
                    upper, lower = (own, best) if lines.descending else (best, own)
                    wins = [holds(winner, "<", 0), holds(upper, ">=", lower)]
                    wins += [holds(upper, "!=", upper)] * lines.key_dtype.has_nan
                    is_best = Register(str(code.let("isBest", joined("|", wins), BOOL)), BOOL)
                    code.update(winner, Formula("where", I64, (is_best, Size.of(at), winner)))
                    code.emit(tile.Set(best, Formula("where", dtype, (is_best, own, best))))
            for at, (head, rest) in enumerate(zip(heads, rests, strict=True)):
                choices = holds(winner, "==", at), smaller(share, rest), ZERO
                given = code.let("given", Formula("where", I64, choices))
                code.update(head, head + given)
                code.update(left, left - given)

    def _key(self, place: Place) -> Scalar:
        """In a dtype that the scalar unit compares."""
        graph, dtype = self.graph, I16 if place.dtype.bits == 16 else place.dtype
        word = Register(str(self.code.let("key", replace(place, dtype=dtype), dtype)), dtype)
        key = graph.bitcast(self.selector.stored(word, None, frozenset()), place.dtype)
        return self.selector.scalar(graph.in_f32(key) if dtype is I16 else key)

    def _piece(self, lines: Lines, plan: _Plan, shares: Sequence[tuple[Runs, Size]]) -> list[View]:
        """Of each array, so many elements from each of those starts, in the order of their keys."""
        code, form, merges = self.code, plan.taken, ONE - plan.sorts_again
        ends = [code.let("filled", x) for x in itertools.accumulate(count for _, count in shares)]

        def loaded(runs: Runs, count: Size, at: Size, room: Size) -> Iterator[Variable]:
            before = at % ALIGNED  # a copy starts at a block
            for place in runs.places:
                view = code.buffer("run", place.dtype, room, is_single=True)
                code.emit(tile.Load(view + (at - before), place + -before, count + before))
                yield Variable(view, form, frozenset())

        arrays = [*loaded(*shares[0], ZERO, form.pitch)]
        with self._only_if(merges):
            room = larger(form.pitch * merges, 1)
            later = [[*loaded(*x, at, room)] for x, at in zip(shares[1:], ends, strict=False)]
            for own, at in zip(later, ends, strict=False):
                self._append(arrays, own, at)
        values = [self._get(each) for each in arrays]
        order = self._variable("order", I32, plan.given, frozenset())
        keys = lines.keys(values[0], self._counter(ends[-1], F32))
        self._order(keys, order, plan.given.pitch, Split(tuple(ends[:-1]), merges))
        views = [self.selector.vector(self._arranged(value, order)) for value in values]
        for view in views:
            code.buffers[view.buffer] = replace(code.buffers[view.buffer], is_single=True)
        return views

    def _append(self, arrays: Sequence[Variable], parts: Sequence[Variable], at: Size) -> None:
        """The parts' elements from that place on. Those of 64 bits go as two words."""
        first = self._counter(at, F32)
        for whole, part in zip(arrays, parts, strict=True):
            form, count = whole.form, first
            if whole.view.dtype.bits == 64:
                form, count = Form(ONE, form.pitch * 2), self.graph.apply("*", first, 2)
                whole, part = (Variable(x.view.read_as(I32), form, x.axes) for x in (whole, part))
            is_earlier = self._is_before(count, form)
            self._set([whole], [chosen(self.graph, is_earlier, self._get(whole), self._get(part))])
