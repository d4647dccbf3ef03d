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
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, View, holds
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, I16, I32, DType

_GROUP = 32  # elements, which are whole blocks
# A place waits as the f16 that lies so far beyond the least normal one, since only floats compare.
_FIRST_PLACE, _NOWHERE = 0x400, 0
MOST_PLACES = 0x7C00 - _FIRST_PLACE - _GROUP
_MOST_WAITING = 1 << 14  # so that an i16 counts them and the marks
_FEWEST_TURNS, _MOST_TURNS = 4, 12  # whose elements wait together, so that tiles can be small
_ANYWHERE = frozenset[str]()


@dataclass(frozen=True)
class Arrivals:
    """What a table gets, from each of `turns` tiles of elements."""

    reach: Size  # the first places of its buffer, which are all that they can fall in
    most_reach: Size
    most: Size
    usual: Size
    turns: Size


def _line(room: Size, count: Size) -> Form:
    return Form(room, ONE, used=count)


_ONE_GROUP = _line(Size.of(_GROUP), Size.of(_GROUP))


class Pending(Sweeps):
    """The first group of the waiting list has no elements, as a sort needs a lane for its mark."""

    def __init__(
        self, sweeps: Sweeps, table: View, operation: str | None, arrivals: Arrivals
    ) -> None:
        super().__init__(sweeps.selector, sweeps.stage, sweeps.legal)
        code, self._table, self._operation = self.code, table, operation
        most = code.constant("arriving", rounded_up(larger(arrivals.most, 1), _GROUP))
        reach = code.constant("mostReach", rounded_up(larger(arrivals.most_reach, 1), _GROUP))
        page = code.constant(
            "page", buckets_for(code.constant("wanted", smaller(reach, most * _FEWEST_TURNS)))
        )
        pages, turns = code.constant("pages", ceil_div(reach, page)), arrivals.turns
        room = most * smaller(turns, smaller(larger(pages * 2, _FEWEST_TURNS), _MOST_TURNS))
        room = code.constant("mostWaiting", room)
        # A sort has room for a quarter more than its page's even share.
        sortable = smaller(rounded_up(room * page * 5 // (reach * 4) + _GROUP, _GROUP), room)
        code.naturals += map(code.for_host, (-reach + MOST_PLACES, -room + _MOST_WAITING))
        self._page, self._pages, self._usual_buckets = page, pages, smaller(reach, page)
        self._room, self._slack = room + _GROUP, room - most
        self._sortable = code.constant("sortable", sortable)
        self._reach = code.expecting("reach", rounded_up(arrivals.reach, _GROUP), reach)
        self._usual_hits = arrivals.usual
        usual = larger(rounded_up(arrivals.usual, _GROUP), _GROUP)
        self._period = turns // ceil_div(turns, self._slack // usual + 1)
        self._usual = usual * self._period
        self._count = code.let("waiting", Size.of(_GROUP))
        self._places, self._words = self._waiting(I16), list[Variable]()

    def _waiting(self, dtype: DType) -> Variable:
        form = Form(self._room + _GROUP, ONE)
        return self._variable("waiting", dtype, form, _ANYWHERE, is_held=True)

    def add(self, is_inside: Node, places: Node, values: Node, count: Size) -> None:
        """Those of a tile's first `count` that fall in the table."""
        graph, code, start = self.graph, self.code, self._count

        def keep(waiting: Variable, x: Node) -> Size:
            source, mask = (self.selector.vector(y, graph.forms[is_inside]) for y in (x, is_inside))
            return compress(code, waiting.view + start, source, mask, count)

        found = keep(self._places, graph.apply("+", graph.convert(places, I16), _FIRST_PLACE))
        found = code.expecting("found", found, self._usual_hits)
        with code.only_if(holds(found, ">", 0)):
            is_widened = isinstance(values.primitive, Convert) and values.dtype is F32
            is_widened = is_widened and values.operands[0].dtype in (F16, BF16)
            for word in values.operands if is_widened else graph.words_of(values):
                self._words.append(self._waiting(word.dtype))
                keep(self._words[-1], word)
            whole = found // _GROUP * _GROUP
            last = Variable(self._places.view + start + whole, _ONE_GROUP, _ANYWHERE)
            rest = self._counter(code.let("rest", found - whole), F32)
            is_hit = graph.is_before(self._lanes_of_group(), rest)
            self._set([last], [graph.select(is_hit, self._get(last), _NOWHERE)])
            code.update(self._count, start + rounded_up(found, _GROUP))

    def put(self, is_last: Formula) -> None:
        """All that wait, after the last tile or if another might find no room."""
        code = self.code
        is_due = Formula("|", BOOL, (is_last, holds(self._count, ">", self._slack + _GROUP)))
        with code.now_and_then(is_due, code.for_host(self._period)):
            count = code.expecting("count", self._count, self._usual + _GROUP)
            are_many = smaller(self._usual // (_GROUP + 1), 1)
            with code.only_if(holds(count, "==", 2 * _GROUP), ONE - are_many):
                self._put_few()
            with (
                code.only_if(holds(count, ">", 2 * _GROUP), are_many),
                code.counting("start", self._reach, ZERO, self._page, self._pages) as start,
            ):
                self._put_page(count, start)
            code.update(self._count, Size.of(_GROUP))

    def _put_few(self) -> None:
        """Those of one group go in turn, each to the few places around its own."""
        graph, code, selector = self.graph, self.code, self.selector
        usual = larger(self._usual_hits, 1)
        with code.counting("hit", Size.of(2 * _GROUP), Size.of(_GROUP), expected=usual) as hit:
            place = selector.index(self._places.view + hit) - _FIRST_PLACE
            with code.only_if(holds(place, "<", 0)):
                code.emit(tile.Leave())
            lane = self._counter(code.let("lane", place % _GROUP), F32)
            is_hit = graph.compare(self._lanes_of_group(), "==", lane)
            words = self._taken(self._words, graph.reformed(self._counter(hit, F32), _ONE_GROUP))
            self._update(place // _GROUP * _GROUP, is_hit, self._widened(words))

    def _put_page(self, waiting: Size, start: Size) -> None:
        """If more fall in it than a sort has room for, it takes a stretch of the list at a time."""
        code, count = self.code, waiting - _GROUP
        places = code.let("places", smaller(self._page, self._reach - start))
        step, may_overflow = code.let("stretch", count), smaller(self._pages - 1, 1)
        with code.only_if(holds(count, ">", self._sortable), may_overflow):
            mask = self._are_in_page(Size.of(_GROUP), count, start, places)
            spare = code.buffer("spare", I32, self._room // 2).read_as(I16)
            found = compress(code, spare, self._places.view + _GROUP, mask, count)
            with code.only_if(holds(found, ">", self._sortable), ZERO):
                code.update(step, self._sortable)
        with code.counting("lane", count, ZERO, step, ONE) as lane:
            length = code.expecting("length", smaller(step, count - lane), self._usual) + _GROUP
            mask = self._are_in_page(lane, length, start, places)
            buckets = Buckets(code, self._sortable + _GROUP + self._page)
            tags = self._words[0].view if self._is_direct else self._lanes()
            found = buckets.take(mask, self._places.view + lane, tags + lane, length)
            found = code.expecting("own", found, ceil_div(self._usual, self._pages))
            with code.only_if(holds(found, ">", 0)):
                buckets.sort(found, start + _FIRST_PLACE, places, self._usual_buckets)
                self._put_sorted(buckets, found, start, places)

    def _are_in_page(self, lane: Size, count: Size, start: Size, places: Size) -> View:
        """A mask of those that wait from some lane on."""
        graph, first = self.graph, start + _FIRST_PLACE
        own = self._in(replace(self._places.view + lane, dtype=F16), _line(self._room, count))
        ends = (self.code.let("end", x) for x in (first, first + places))
        low, high = (graph.bitcast(self._counter(x, I16), F16) for x in ends)
        sides = graph.compare(own, ">=", low), graph.compare(own, "<", high)
        return self.selector.vector(graph.apply("&", *sides))

    def _put_sorted(self, buckets: Buckets, count: Size, start: Size, places: Size) -> None:
        form = _line(self._page, places)
        is_hit = self._mask(buckets.are_filled(count, places), form)
        if not self._operation:
            self._update(start, is_hit, self._tagged(buckets.lasts(count, places), form))
            return
        order, starts = buckets.runs(count, places, self._lanes())
        own = _line(self._sortable + _GROUP, count)
        views = map(self.selector.vector, self._tagged(order, own))
        words = [Variable(view, own, _ANYWHERE) for view in views]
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
            form = _line(room, rest)
            firsts = [replace(x, form=form) for x in words]
            shifted = [self._variable("later", x.view.dtype, form, _ANYWHERE) for x in words]
            for target, source in zip(shifted, words, strict=True):
                buckets.shift(target.view, source.view, span, rest)
            own, later = (self._value([*map(self._get, x)]) for x in (firsts, shifted))
            both = applied(graph, operation, own, later)
            self._set(firsts, graph.words_of(chosen(graph, self._mask(has_later, form), both, own)))

    def _update(self, start: Size, is_hit: Node, words: Sequence[Node]) -> None:
        graph, form = self.graph, self.graph.forms[is_hit]
        assert form
        places = Variable(self._table + start, form, _ANYWHERE)
        old, new = self._get(places), self._value(words)
        new = applied(graph, self._operation, old, new) if self._operation else new
        self._set([places], [chosen(graph, is_hit, new, old)])

    def _tagged(self, tags: View, form: Form) -> list[Node]:
        """The words of the values that some tags stand for."""
        if self._is_direct:
            return self._widened([self._in(replace(tags, dtype=self._words[0].view.dtype), form)])
        return self._taken(self._words, self._in(tags, form))

    @property
    def _is_direct(self) -> bool:
        """Whether a value is its own tag. If not, its lane in the waiting list is."""
        return self._words[0].view.dtype.bits == 16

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
        count = larger(self._room, self._sortable + self._page if self._operation else ZERO)
        evens = self.graph.lanes(Form(ONE, count // 2), step=2 << 16 | 2)
        return self.selector.vector(self.graph.apply("+", evens, 1 << 16)).read_as(I16)

    def _lanes_of_group(self) -> Node:
        lanes = self.graph.convert(self.graph.lanes(Form(ONE, Size.of(_GROUP)), step=1), F32)
        return self._in(self.selector.vector(lanes), _ONE_GROUP)

    def _in(self, view: View, form: Form) -> Node:
        return self._get(Variable(view, form, _ANYWHERE))

    def _mask(self, bits: View, form: Form) -> Node:
        return self.graph.bitcast(self._in(bits, form), BOOL)
