"""The stable order of rows in the unified buffer, by instructions that take f32s and no NaN."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import is_at_most, larger, rounded_up, smaller
from opdsl.kernel.lower.legalising import legal
from opdsl.kernel.lower.scopes import inverse
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import Form, Reread
from opdsl.kernel.schedule.work import REPEAT_BLOCKS
from opdsl.kernel.target.chips import BLOCK_BYTES, per_block
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, Number, Register, View, holds
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, I32, I64, U32, U64, DType
from opdsl.numerics.rounding import Rounding

GROUP, LONGEST = 32, 8192  # what one instruction sorts, and what merges can make of those
_DIGIT_BITS = 24  # as many as an f32 holds
_BLOCK = per_block(F32)
_BLOCKS_STEP = _BLOCK * GROUP  # of a pitch whose blocks make whole groups
_LEAST_THINNING = 12  # keys for each that is kept, for a shortlist to pay


@dataclass(frozen=True)
class Keys:
    """Rows of keys of some dtype, as a variable holds them. Each row has `length`, an f32."""

    words: Node
    dtype: DType
    length: Node
    descending: bool
    wanted: Size  # of each row, at most


class Split(NamedTuple):
    """If `holds` is 1, the keys are runs that are in order already, and part `at` those places."""

    at: tuple[Size, ...]
    holds: Size


def _listed(wanted: Size, kept: Size) -> Size:
    """The blocks of a shortlist, which fill whole repeats. It gives `kept` results."""
    return rounded_up(larger(wanted, kept // _BLOCK), REPEAT_BLOCKS)


def _shortlists(pitch: Size, listed: Size) -> Size:
    """1 if it is quicker to sort only the blocks that have the best keys, and else 0."""
    is_long = smaller(pitch // (listed * _LEAST_THINNING), 1)
    return is_long * (ONE - smaller(pitch % _BLOCKS_STEP, 1))


def shortlisted_pitch(length: Size, wanted: Size, kept: Size) -> Size:
    """One that holds a line, and lets it have a shortlist if that pays."""
    whole, is_short = rounded_up(length, _BLOCKS_STEP), is_at_most(length, _BLOCKS_STEP // 2)
    return larger(whole * _shortlists(whole, _listed(wanted, kept)) * (ONE - is_short), length)


class Orders(Sweeps):
    def _order(self, keys: Keys, order: Variable, kept: Size, split: Split | None = None) -> None:
        """Sets, for the first `kept` places of each sorted row, where its key is in the buffer.

        An `order` with a pitch of its own has just those.
        """
        code, form = self.code, self._form(keys.words)
        wide = legal(self.graph, Cast(F32, Rounding.RINT, saturate=False), F32, [keys.words])
        scores = self.selector.vector(self._scores(keys, wide))
        # A merge labels the words of its records, and those labels serve a sort too.
        rows = self.selector.runs(keys.words, form)
        words = Form(ONE, form.pitch * (split.holds + 1)) if split else form
        labels = self.selector.vector(self.graph.flat_lanes(words))
        listed = ZERO
        if order.form != form and not split and self.graph.arch.gathers_blocks:
            listed = _listed(keys.wanted, kept)
            listed = code.constant("listed", listed * _shortlists(form.pitch, listed))
        is_narrow, longest = keys.dtype.bits <= 16, form.pitch
        if is_narrow:  # its scores are always exact, so a shortlist needs room for no more
            shortened = larger(form.pitch // _BLOCK, listed * _BLOCK)
            longest += smaller(listed, 1) * (shortened - form.pitch)
        records = code.buffer("records", U64, form.runs * longest * 2)
        operands = order.view, scores, labels, rows, form.pitch, kept
        sort = tile.Sort(*operands, is_compact=order.form != form, scratch=records)
        if is_narrow:
            self._at_once(sort, form, listed, split)
            return
        test = self._are_exact(keys, wide, scores, rows)
        are_exact = Register(str(code.let("areExact", test, BOOL)), BOOL)
        with code.only_if(inverse(are_exact), ZERO):
            self._by_digits(keys, sort, order)
        with code.only_if(are_exact):
            self._at_once(sort, form, listed, split)

    def _form(self, value: Node) -> Form:
        form = self.graph.forms[value]
        assert form
        return form

    def _in_rows(self, lanes: Node, form: Form) -> Node:
        """What is the same for any rows, for those that the form has now."""
        return self.graph.add(Reread(form), lanes.dtype, lanes)

    def _is_before(self, count: Node | Size, form: Form) -> Node:
        columns = self.graph.convert(self.graph.lanes(form, step=1), F32)
        return self.graph.is_before(self._in_rows(columns, form), count)

    def _scores(self, keys: Keys, digit: Node) -> Node:
        """They fall as the order goes. A narrow float leaves room for NaN beyond its infinities."""
        graph, sign = self.graph, 1 if keys.descending else -1
        score = digit if keys.descending else graph.apply("*", digit, -1)
        if keys.dtype in (F16, BF16):
            finite = graph.apply("minimum" if keys.descending else "maximum", score, sign * F32.max)
            score = graph.select(graph.compare(finite, "==", finite), finite, sign * math.inf)
        return graph.select(self._is_before(keys.length, self._form(digit)), score, -math.inf)

    def _are_exact(self, keys: Keys, wide: Node, scores: View, rows: Size) -> Formula:
        """Most tiles have no NaN, and no integer that an f32 must round."""
        graph, selector, form = self.graph, self.selector, self._form(wide)
        if keys.dtype is F32:
            largest = selector.largest(scores, rows * form.pitch)
            return holds(largest, "==", largest)
        sizes = graph.select(self._is_before(keys.length, form), graph.apply("abs", wide), 0)
        largest = selector.largest(selector.vector(sizes), rows * form.pitch)
        return holds(largest, "<", Number(1 << _DIGIT_BITS, F32))

    def _at_once(self, sort: tile.Sort, form: Form, listed: Size, split: Split | None) -> None:
        code, merges = self.code, split.holds if split and self.graph.arch.casts_i64 else ZERO
        if split and merges != ZERO:
            with self._only_if(merges):
                operands = sort.result, sort.scores, sort.labels, sort.rows, sort.pitch, sort.kept
                code.emit(tile.Merge(*operands, split.at, scratch=sort.scratch))
        if (has_shortlist := smaller(listed, 1)) != ZERO:
            with self._only_if(has_shortlist):
                self._by_shortlist(sort, form, listed)
        if merges != ONE:
            with self._only_if(ONE - merges - has_shortlist):
                code.emit(sort)

    def _only_if(self, flag: Size) -> AbstractContextManager[None]:
        """It is 0 or 1, and the host knows which."""
        return nullcontext() if flag == ONE else self.code.only_if(holds(flag, "==", 1), flag)

    def _by_shortlist(self, sort: tile.Sort, form: Form, listed: Size) -> None:
        """The best k keys all lie in the k blocks whose own best keys come first.

        Those blocks go back into the order of their places, which equal keys must keep.
        """
        graph, code, rows = self.graph, self.code, sort.rows
        blocks, room = form.pitch // _BLOCK, form.runs * smaller(listed, 1)
        peaks = code.buffer("peaks", F32, larger(room * blocks, 1))
        code.emit(tile.Peaks(peaks, sort.scores, rows * blocks))
        groups = replace(form, pitch=rounded_up(larger(listed, 1), GROUP))
        best, starts = (self._variable(x, I32, groups, frozenset()) for x in ("best", "starts"))
        code.emit(replace(sort, result=best.view, scores=peaks, pitch=blocks, kept=groups.pitch))
        offsets = graph.apply("*", self._get(best), BLOCK_BYTES)
        earliness = graph.apply("*", graph.convert(offsets, F32), -1)
        earliness = graph.select(self._is_before(listed, groups), earliness, -math.inf)
        scores, labels = map(self.selector.vector, (earliness, offsets))
        by_place = replace(sort, result=starts.view, scores=scores, labels=labels)
        code.emit(replace(by_place, pitch=groups.pitch, kept=listed))
        room = larger(form.runs * listed * _BLOCK, 1)
        shortlist = [code.buffer("shortlist", I32, room) for _ in range(2)]
        for result, source in zip(shortlist, (sort.scores, sort.labels), strict=True):
            operands = source.read_as(I32), starts.view.read_as(U32), ZERO, rows * listed * _BLOCK
            code.emit(tile.Gather(result, *operands, is_of_blocks=True))
        scores, labels = shortlist[0].read_as(F32), shortlist[1]
        code.emit(replace(sort, scores=scores, labels=labels, pitch=listed * _BLOCK))

    def _by_digits(self, keys: Keys, sort: tile.Sort, result: Variable) -> None:
        """A stable sort for each digit, the least significant first."""
        form, labels = self._form(keys.words), sort.labels
        order = self._variable("order", I32, form, result.axes) if sort.is_compact else result
        last = len(self._digits(keys.words)) - 1
        for at in range(last + 1):
            key = self._arranged(keys.words, order) if at else self._here(keys.words, order)
            scores = self.selector.vector(self._scores(keys, self._digits(key)[at]))
            own = replace(sort, scores=scores, labels=order.view if at else labels)
            whole = replace(own, result=order.view, kept=form.pitch, is_compact=False)
            self.code.emit(own if at == last else whole)

    def _here(self, value: Node, like: Variable) -> Node:
        """So that what follows from it is computed in the open branch, and not before."""
        return self._get(replace(like, view=self.selector.vector(value)))

    def _digits(self, key: Node) -> list[Node]:
        """As f32s. A NaN is above everything."""
        graph = self.graph
        if key.dtype is F32:
            is_number = graph.compare(key, "==", key)
            return [graph.select(is_number, key, 0), graph.in_f32(graph.invert(is_number))]
        low, *high = graph.halves(key) if key.dtype is I64 else [key]
        digits = [
            graph.apply("&", low, (1 << _DIGIT_BITS) - 1),
            graph.apply(">>", low, _DIGIT_BITS),
        ]
        for word in high:
            middle = graph.apply("*", graph.apply("&", word, 0xFFFF), 0x100)
            digits[1:] = (
                graph.apply("+", middle, graph.apply("&", digits[1], 0xFF)),
                graph.apply(">>", word, 16),
            )
        return [graph.convert(each, F32) for each in digits]

    def _arranged(self, value: Node, order: Variable) -> Node:
        graph, places = self.graph, self._get(order)
        return graph.picked(value, order.form, lambda size: graph.apply("*", places, size))
