"""Scatters of single elements on the vector unit, which can gather but not scatter.

The elements that fall in a table wait until there are enough. For each *page* of the table, its own
are then sorted into a bucket for each place, and each place takes what its bucket has.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, rounded_up, smaller
from opdsl.kernel.lower.buckets import Buckets, buckets_for, compress, doublings
from opdsl.kernel.lower.legalising import applied, chosen
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import Convert, Form
from opdsl.kernel.lower.waiting import (
    ANYWHERE,
    FIRST_PLACE,
    GROUP,
    MOST_PLACES,
    ONE_GROUP,
    Waiting,
    line,
)
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, View, holds
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, I16, I32

_MOST_WAITING = 1 << 14  # so that an i16 counts them and the marks
_FEWEST_TURNS, _MOST_TURNS = 4, 12  # whose elements wait together, so that tiles can be small


@dataclass(frozen=True)
class Arrivals:
    """What a table gets, from each of `turns` tiles of elements."""

    reach: Size  # the first places of its buffer, which are all that they can fall in
    most_reach: Size  # the same, for any table and as the host can work it out
    most: Size  # elements in a turn, as is the next
    usual: Size
    turns: Size


class Pending(Sweeps):
    """The first group of the waiting list has no elements, as a sort needs a lane for its mark."""

    def __init__(
        self, sweeps: Sweeps, table: View, operation: str | None, arrivals: Arrivals
    ) -> None:
        super().__init__(sweeps.selector, sweeps.stage, sweeps.legal)
        code, self._table, self._operation = self.code, table, operation
        most = code.constant("arriving", rounded_up(larger(arrivals.most, 1), GROUP))
        reach = code.constant("mostReach", rounded_up(larger(arrivals.most_reach, 1), GROUP))
        wanted = code.constant("wanted", smaller(reach, most * _FEWEST_TURNS))
        page = code.constant("page", buckets_for(wanted))
        pages, turns = code.constant("pages", ceil_div(reach, page)), arrivals.turns
        room = most * smaller(turns, smaller(larger(pages * 2, _FEWEST_TURNS), _MOST_TURNS))
        room = code.constant("mostWaiting", room)
        # A sort has room for a quarter more than its page's even share.
        sortable = smaller(rounded_up(room * page * 5 // (reach * 4) + GROUP, GROUP), room)
        code.naturals += map(code.for_host, (-reach + MOST_PLACES, -room + _MOST_WAITING))
        self._page, self._pages, self._usual_buckets = page, pages, smaller(reach, page)
        self._slack = room - most
        self._sortable = code.constant("sortable", sortable)
        self._reach = code.expecting("reach", rounded_up(arrivals.reach, GROUP), reach)
        self._usual_hits = arrivals.usual
        usual = larger(rounded_up(arrivals.usual, GROUP), GROUP)
        self._period = turns // ceil_div(turns, self._slack // usual + 1)
        self._usual = usual * self._period  # lanes of the list, with its gaps
        self._waiting = Waiting(self, room + GROUP, code.let("waiting", Size.of(GROUP)))

    def add(self, is_inside: Node, places: Node, values: Node, count: Size) -> None:
        """Those of a tile's first `count` that fall in the table."""
        is_widened = isinstance(values.primitive, Convert) and values.dtype is F32
        is_widened = is_widened and values.operands[0].dtype in (F16, BF16)
        words = values.operands if is_widened else self.graph.words_of(values)
        self._waiting.add(is_inside, places, words, count, self._usual_hits)

    def put(self, is_last: Formula) -> None:
        """All that wait, after the last tile or if another might find no room."""
        code = self.code
        is_due = Formula("|", BOOL, (is_last, holds(self._waiting.count, ">", self._slack + GROUP)))
        with code.now_and_then(is_due, code.for_host(self._period)):
            count = code.expecting("count", self._waiting.count, self._usual + GROUP)
            are_many = smaller(self._usual // (GROUP + 1), 1)
            with code.only_if(holds(count, "==", 2 * GROUP), ONE - are_many):
                self._put_few()
            with (
                code.only_if(holds(count, ">", 2 * GROUP), are_many),
                code.counting("start", self._reach, ZERO, self._page, self._pages) as start,
            ):
                self._put_page(count, start)
            code.update(self._waiting.count, Size.of(GROUP))

    def _put_few(self) -> None:
        """Those of one group go in turn, each to the few places around its own."""
        graph, code, selector = self.graph, self.code, self.selector
        usual = larger(self._usual_hits, 1)
        with code.counting("hit", Size.of(2 * GROUP), Size.of(GROUP), expected=usual) as hit:
            place = selector.index(self._waiting.places.view + hit) - FIRST_PLACE
            with code.only_if(holds(place, "<", 0)):
                code.emit(tile.Leave())
            lane = self._counter(code.let("lane", place % GROUP), F32)
            is_hit = graph.compare(self._waiting.lanes_of_group(), "==", lane)
            lanes = graph.reformed(self._counter(hit, F32), ONE_GROUP)
            words = self._taken(self._waiting.words, lanes)
            self._update(place // GROUP * GROUP, is_hit, self._widened(words))

    def _put_page(self, waiting: Size, start: Size) -> None:
        """If more fall in it than a sort has room for, it takes a stretch of the list at a time."""
        code, count = self.code, waiting - GROUP
        places = code.let("places", smaller(self._page, self._reach - start))
        step, may_overflow = code.let("stretch", count), smaller(self._pages - 1, 1)
        with code.only_if(holds(count, ">", self._sortable), may_overflow):
            mask = self._waiting.are_in(Size.of(GROUP), count, start, places)
            spare = code.buffer("spare", I32, self._waiting.room // 2).read_as(I16)
            found = compress(code, spare, self._waiting.places.view + GROUP, mask, count)
            with code.only_if(holds(found, ">", self._sortable), ZERO):
                code.update(step, self._sortable)
        with code.counting("lane", count, ZERO, step, ONE) as lane:
            length = code.expecting("length", smaller(step, count - lane), self._usual) + GROUP
            mask = self._waiting.are_in(lane, length, start, places)
            buckets = Buckets(code, self._sortable + GROUP + self._page)
            tags = self._waiting.words[0].view if self._is_direct else self._lanes()
            found = buckets.take(mask, self._waiting.places.view + lane, tags + lane, length)
            found = code.expecting("own", found, ceil_div(self._usual, self._pages))
            with code.only_if(holds(found, ">", 0)):
                buckets.sort(found, start + FIRST_PLACE, places, self._usual_buckets)
                self._put_sorted(buckets, found, start, places)

    def _put_sorted(self, buckets: Buckets, count: Size, start: Size, places: Size) -> None:
        form = line(self._page, places)
        is_hit = self._mask(buckets.are_filled(count, places), form)
        if not self._operation:
            self._update(start, is_hit, self._tagged(buckets.lasts(count, places), form))
            return
        order, starts = buckets.runs(count, places, self._lanes())
        own = line(self._sortable + GROUP, count)
        views = map(self.selector.vector, self._tagged(order, own))
        words = [Variable(view, own, ANYWHERE) for view in views]
        self._combine_runs(self._operation, buckets, words)
        self._update(start, is_hit, self._taken(words, self._in(starts, form)))

    def _combine_runs(self, operation: str, buckets: Buckets, words: Sequence[Variable]) -> None:
        """Until the first of each run has the result of all."""
        graph, code, room, count = self.graph, self.code, words[0].form.runs, words[0].form.used
        assert count
        mean = self._usual // (self._pages * self._usual_buckets)
        levels = doublings(mean * 2 + 6)  # some places have far more than most
        with code.counting("span", count, ONE, lambda span: span, levels) as span:
            has_later, found = buckets.have_followers(span, rest := count - span, room)
            with code.only_if(holds(found, "==", 0)):
                code.emit(tile.Leave())
            form = line(room, rest)
            firsts = [replace(x, form=form) for x in words]
            shifted = [self._variable("later", x.view.dtype, form, ANYWHERE) for x in words]
            for target, source in zip(shifted, words, strict=True):
                buckets.shift(target.view, source.view, span, rest)
            own, later = (self._value([*map(self._get, x)]) for x in (firsts, shifted))
            both = applied(graph, operation, own, later)
            self._set(firsts, graph.words_of(chosen(graph, self._mask(has_later, form), both, own)))

    def _update(self, start: Size, is_hit: Node, words: Sequence[Node]) -> None:
        graph, form = self.graph, self.graph.forms[is_hit]
        assert form
        places = Variable(self._table + start, form, ANYWHERE)
        old, new = self._get(places), self._value(words)
        new = applied(graph, self._operation, old, new) if self._operation else new
        self._set([places], [chosen(graph, is_hit, new, old)])

    def _tagged(self, tags: View, form: Form) -> list[Node]:
        """The words of the values that some tags stand for."""
        words = self._waiting.words
        if self._is_direct:
            return self._widened([self._in(replace(tags, dtype=words[0].view.dtype), form)])
        return self._taken(words, self._in(tags, form))

    @property
    def _is_direct(self) -> bool:
        """Whether a value is its own tag. If not, its lane in the waiting list is."""
        return self._waiting.words[0].view.dtype.bits == 16

    def _widened(self, words: list[Node]) -> list[Node]:
        """Halves that were cast to f32 have waited as they were."""
        return [self.graph.convert(words[0], F32)] if self._table.dtype is F32 else words

    def _taken(self, words: Sequence[Variable], lanes: Node) -> list[Node]:
        graph, form = self.graph, self.graph.forms[lanes]
        assert form

        def offsets(size: int) -> Node:
            own = graph.convert(graph.apply("*", graph.convert(lanes, F32), size), I32)
            self.selector.vector(own)  # first, so that what is gathered can replace the lanes
            return own

        return [graph.picked(self._get(word), form, offsets) for word in words]

    def _value(self, words: Sequence[Node]) -> Node:
        return self.graph.value_in(iter(words), self._table.dtype)

    def _lanes(self) -> View:
        """As i16s, which are made in pairs."""
        count = larger(self._waiting.room, self._sortable + self._page if self._operation else ZERO)
        evens = self.graph.lanes(Form(ONE, count // 2), step=2 << 16 | 2)
        return self.selector.vector(self.graph.apply("+", evens, 1 << 16)).read_as(I16)

    def _in(self, view: View, form: Form) -> Node:
        return self._get(Variable(view, form, ANYWHERE))

    def _mask(self, bits: View, form: Form) -> Node:
        return self.graph.bitcast(self._in(bits, form), BOOL)
