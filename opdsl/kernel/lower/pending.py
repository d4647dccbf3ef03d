"""Scatters of single elements on the vector unit, which can gather but not scatter.

The elements that fall in a tile wait until there are enough. They are then sorted by their places,
among a *mark* for each place. The marks tell where each place's elements lie in that order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, rounded_up, smaller, total
from opdsl.kernel.lower.legalising import applied, chosen
from opdsl.kernel.lower.orders import GROUP
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import Form
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, Register, View, holds
from opdsl.numerics.dtypes import BOOL, F32, I16, I32, I64, U64, DType

_NOWHERE = -1e9  # the score of a lane that only fills a group
_ANYWHERE = frozenset[str]()


@dataclass(frozen=True)
class Arrivals:
    """What a tile of a result gets, from each of `turns` tiles of elements."""

    reach: Size  # the first places of its buffer, which are all that they can fall in
    most: Size
    usual: Size
    turns: Size
    may_wait: Size  # 1 if those of several turns are to be put together, and else 0


def _line(room: Size, count: Size) -> Form:
    return Form(room, ONE, used=count)


_GROUP = _line(Size.of(GROUP), Size.of(GROUP))


def _doublings(count: Size) -> Size:
    """About its binary logarithm, up to that of the longest sort."""
    return total(smaller(count // 2**level, 1) for level in range(12))


class Pending(Sweeps):
    """Of one tile of a result. Lanes, ranks and counts are f32s, which the chip can compare."""

    def __init__(
        self, sweeps: Sweeps, result: Variable, operation: str | None, arrivals: Arrivals
    ) -> None:
        super().__init__(sweeps.selector, sweeps.stage, sweeps.legal)
        self._result = Variable(result.view, _line(result.form.count, arrivals.reach), _ANYWHERE)
        self._operation, self._dtype = operation, result.view.dtype
        most, turns = rounded_up(arrivals.most, GROUP), arrivals.turns
        self._slack = most // (2 * GROUP) * GROUP * arrivals.may_wait
        self._room, self._marks = most + self._slack, rounded_up(arrivals.reach + 1, GROUP)
        self._reach, self._usual_hits = arrivals.reach, arrivals.usual
        self._usual = larger(rounded_up(arrivals.usual, GROUP), GROUP)
        self._period = turns // ceil_div(turns, self._slack // self._usual + 1)
        self._count = self.code.let("waiting", ZERO)
        self._scores, self._words = self._waiting(F32), list[Variable]()
        self._word_types: list[DType] = []  # any of 16 bits waits as an f32
        self.code.naturals += [-self._room + tile.MOST_AMONG, -self._marks + tile.MOST_MARKS]

    def _waiting(self, dtype: DType) -> Variable:
        form = Form(self._room + GROUP, ONE)
        return self._variable("waiting", dtype, form, _ANYWHERE, is_held=True)

    def add(self, is_inside: Node, scores: Node, values: Node, count: Size) -> None:
        """Those of a tile's first `count` that fall in the result. A score is -1 less the place."""
        graph, code, start = self.graph, self.code, self._count
        found = self._keep(self._scores.view + start, scores, is_inside, count)
        found = code.expecting("found", found, self._usual_hits)
        with code.only_if(holds(found, ">", 0)):
            for word in graph.words_of(values):
                wide = word if word.dtype.bits == 32 else graph.convert(graph.as_integer(word), F32)
                self._words.append(self._waiting(wide.dtype))
                self._word_types.append(word.dtype)
                self._keep(self._words[-1].view + start, wide, is_inside, count)
            whole = found // GROUP * GROUP
            last = Variable(self._scores.view + start + whole, _GROUP, _ANYWHERE)
            rest = self._counter(code.let("rest", found - whole), F32)
            is_hit = graph.compare(self._lanes(_GROUP), "<", rest)
            self._set([last], [graph.select(is_hit, self._get(last), _NOWHERE)])
            code.update(self._count, start + rounded_up(found, GROUP))

    def put(self, is_last: Formula) -> None:
        """All that wait, after the last tile or if another might find no room."""
        code, usual = self.code, self._usual * self._period
        is_due = Formula("|", BOOL, (is_last, holds(self._count, ">", self._slack)))
        with code.now_and_then(is_due, self._period):
            count = code.expecting("count", self._count, usual)
            are_many = smaller(usual // (GROUP + 1), 1)
            with code.only_if(holds(count, "==", GROUP), ONE - are_many):
                self._put_few()
            with code.only_if(holds(count, ">", GROUP), are_many):
                self._put_sorted(_line(self._room + GROUP, count), usual)
            code.update(self._count, ZERO)

    def _update(self, result: Variable, is_hit: Node, words: Sequence[Variable], at: Node) -> None:
        """With the value in the lane `at`."""
        graph, old, offsets = self.graph, self._get(result), self._offsets(at)
        new = self._value([self._taken(word, offsets) for word in words])
        new = applied(graph, self._operation, old, new) if self._operation else new
        self._set([result], [chosen(graph, is_hit, new, old)])

    def _put_few(self) -> None:
        """Those of one group go in turn, each to the few places around its own."""
        graph, code, selector = self.graph, self.code, self.selector
        scores = self._get(replace(self._scores, form=_GROUP))
        places = self._variable("places", I32, _GROUP, _ANYWHERE, is_held=True)
        self._set([places], [graph.convert(graph.apply("-", -1, scores), I32)])
        with code.counting("hit", Size.of(GROUP), expected=larger(self._usual_hits, 1)) as hit:
            place = selector.index(places.view + hit)
            with code.only_if(holds(place, ">=", self._reach)):
                code.emit(tile.Leave())
            near = Variable(self._result.view + place // GROUP * GROUP, _GROUP, _ANYWHERE)
            lane = self._counter(code.let("lane", place % GROUP), F32)
            is_hit = graph.compare(self._lanes(_GROUP), "==", lane)
            self._update(near, is_hit, self._words, graph.reformed(self._counter(hit, F32), _GROUP))

    def _put_sorted(self, waiting: Form, usual: Size) -> None:
        graph, result, count = self.graph, self._result, waiting.used or ZERO
        merged, marks = self._merged(count), _line(self._marks, self._marks)
        is_mark = graph.compare(labels := self._get(merged), "<", 0)
        lanes, is_element = self._lanes(merged.form), graph.invert(is_mark)
        offsets = self._offsets(self._get(self._kept("order", labels, is_element, waiting)))
        words = [replace(each, form=waiting) for each in self._words]
        for word in words:
            self._set([word], [self._taken(word, offsets)])
        starts = self._kept("starts", lanes, is_mark, marks)
        self._set([starts], [graph.apply("-", self._get(starts), self._lanes(marks))])
        bounds = replace(starts, form=replace(marks, used=self._reach + 1))
        first = self._get(replace(starts, form=result.form))
        end = self._get(self._shifted(bounds, ONE, result.form))
        lengths = graph.apply("-", end, first)
        if self._operation:
            # What lies before an element, beside other elements, is the marks up to its own.
            ranks = self._get(self._kept("ranks", lanes, is_element, waiting))
            own = self._lanes(waiting)
            following = graph.apply("minimum", graph.apply("-", ranks, own), self._marks - 1)
            left = graph.apply("-", self._taken(starts, self._offsets(following)), own)
            self._combine_runs(self._operation, words, left, lengths, usual)
            at = graph.apply("minimum", first, self._counter(self.code.let("last", count - 1), F32))
        else:
            at = graph.apply("maximum", graph.apply("+", end, -1), 0)
        self._update(result, graph.compare(lengths, ">", 0), words, at)

    def _merged(self, count: Size) -> Variable:
        """The lanes of those that wait, in order. Each place's come after a negative number."""
        graph, code, selector = self.graph, self.code, self.selector
        # One falling ramp gives each mark a score between two places', and then a negative label.
        ramp = graph.convert(graph.lanes(Form(ONE, self._marks * 2), step=1), F32)
        marks = selector.vector(graph.apply("+", graph.apply("*", ramp, -0.5), -0.5))
        form = _line(self._room + larger(self._room, self._marks), count + self._marks)
        merged = self._variable("merged", F32, form, _ANYWHERE)
        result, labels = (replace(x, dtype=I32) for x in (merged.view, self._all_lanes()))
        records = code.buffer("records", U64, self._room + self._marks)
        operands = self._scores.view, labels, ONE, count, count, marks, self._marks
        code.emit(tile.SortAmong(result, *operands, scratch=records))
        return merged

    def _combine_runs(
        self, operation: str, words: Sequence[Variable], left: Node, lengths: Node, usual: Size
    ) -> None:
        """Until each place's first has the result of all. Each element has `left` of its run."""
        graph, code, selector = self.graph, self.code, self.selector
        form, places = words[0].form, self._reach
        longest = selector.largest(selector.vector(lengths), places)
        runs = Variable(selector.vector(left), form, _ANYWHERE)
        levels = _doublings(usual * 2 // larger(places, 1) + 4)  # some places have more than most
        with code.counting("span", form.used or ZERO, ONE, lambda span: span, levels) as span:
            with code.only_if(holds(longest, "<=", Formula("cast", F32, (span,)))):
                code.emit(tile.Leave())
            own = self._value([*map(self._get, words)])
            later = self._value([self._get(self._shifted(x, span, form)) for x in words])
            has_later = graph.compare(self._get(runs), ">", self._counter(span, F32))
            both = chosen(graph, has_later, applied(graph, operation, own, later), own)
            self._set(words, graph.words_of(both))

    def _all_lanes(self) -> View:
        lanes = self.graph.lanes(Form(ONE, self._room + self._marks), step=1)
        return self.selector.vector(self.graph.convert(lanes, F32))

    def _lanes(self, form: Form) -> Node:
        return self._get(Variable(self._all_lanes(), form, _ANYWHERE))

    def _keep(self, target: View, x: Node, mask: Node, count: Size) -> Size:
        """Puts those in which the mask holds side by side, and gives their number."""
        form, kept = self.graph.forms[mask], self.code.let("kept", ZERO)
        result, source = (replace(y, dtype=I32) for y in (target, self.selector.vector(x, form)))
        bits = self.selector.vector(mask)
        self.code.emit(tile.Compress(result, Register(str(kept), I64), source, bits, count))
        return kept

    def _kept(self, name: str, x: Node, mask: Node, form: Form) -> Variable:
        kept, own = self._variable(name, x.dtype, form, _ANYWHERE), self.graph.forms[mask]
        assert own
        self._keep(kept.view, x, mask, self.selector.count(mask, own))
        return kept

    def _shifted(self, x: Variable, distance: Size, form: Form) -> Variable:
        """Without its first lanes. An operand must start a block, and a gather would be slower."""
        first = self._counter(self.code.let("dropped", distance), F32)
        is_kept = self.graph.compare(self._lanes(x.form), ">=", first)
        return self._kept("shifted", self._get(x), is_kept, form)

    def _offsets(self, lanes: Node) -> Node:
        return self.graph.convert(self.graph.apply("*", lanes, F32.bits // 8), I32)

    def _taken(self, words: Variable, offsets: Node) -> Node:
        form = self.graph.forms[offsets]
        assert form
        return self.graph.picked(self._get(words), form, lambda _: offsets)

    def _value(self, words: Sequence[Node]) -> Node:
        graph = self.graph
        own = (
            x if dtype.bits == 32 else graph.bitcast(graph.convert(x, I16), dtype)
            for x, dtype in zip(words, self._word_types, strict=True)
        )
        return graph.value_in(own, self._dtype)
