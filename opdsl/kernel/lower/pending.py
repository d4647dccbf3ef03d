"""Scatters of single elements on the vector unit, which can gather but not scatter.

The elements that fall in a tile wait until there are enough. They are then sorted by their places,
those of one place are combined, and each place looks for its own by binary search.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, smaller, total
from opdsl.kernel.lower.legalising import applied, chosen
from opdsl.kernel.lower.orders import GROUP, LONGEST
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import Form
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, View, holds
from opdsl.numerics.dtypes import BOOL, F32, I32, U64

_NOWHERE = 1 << 20  # beyond every place in a tile
_ANYWHERE = frozenset[str]()


def _doublings(count: Size) -> Size:
    """About its binary logarithm, up to that of the longest sort."""
    return total(smaller(count // 4**level, 1) * 2 for level in range(7))


class Pending(Sweeps):
    """Of one tile of a result. The elements come in tiles of the form `given`.

    About `usual` of each fall in it, and a core has `turns` of those for each of its results.
    """

    def __init__(
        self,
        sweeps: Sweeps,
        result: Variable,
        operation: str | None,
        given: Form,
        usual: Size,
        turns: Size,
    ) -> None:
        super().__init__(sweeps.selector, sweeps.stage, sweeps.legal)
        self._result = Variable(result.view, Form(ONE, result.form.count), _ANYWHERE)
        self._operation, self._dtype = operation, result.view.dtype
        self._tile = ceil_div(given.count, GROUP)  # in groups, as all these counts are
        self._room = Form(self._tile + self._tile // 2, Size.of(GROUP))
        self._usual = larger(ceil_div(usual, GROUP), 1)
        self._period = turns // ceil_div(turns, self._tile // 2 // self._usual + 1)
        self._count = self.code.let("waiting", ZERO)
        self._buffers: list[Variable] = []  # the places as f32s, and the words of the values
        self.code.naturals.append(-self._room.count + LONGEST)

    def add(self, hits: View, found: Size, place: Node, value: Node) -> None:
        """Those of a tile whose lanes are the first `found` of `hits`."""
        graph, code = self.graph, self.code
        arrays = [graph.convert(place, F32), *graph.words_of(value)]
        self._buffers = [
            self._variable("waiting", x.dtype, self._room, _ANYWHERE, is_held=True) for x in arrays
        ]
        groups = code.expecting("groups", ceil_div(found, GROUP), self._usual)
        with code.only_if(holds(groups, ">", 0)):
            form = self._first(groups)
            lane = graph.convert(self._lanes(form), F32)
            is_hit = graph.compare(lane, "<", self._counter(found, F32))
            at = graph.select(is_hit, self._get(Variable(hits, form, _ANYWHERE)), 0)
            places, *words = (self._taken(x, at) for x in arrays)
            # No two of the lanes that fill a group have one place, so they never combine.
            start = code.let("start", self._count * GROUP)
            nowhere = graph.apply("+", lane, graph.apply("+", self._counter(start, F32), _NOWHERE))
            for buffer, x in zip(
                self._buffers, [graph.select(is_hit, places, nowhere), *words], strict=True
            ):
                self._set([Variable(buffer.view + start, form, _ANYWHERE)], [x])
            code.update(self._count, self._count + groups)

    def put(self, is_last: Formula, reached: Size) -> None:
        """All that wait, after the last tile or if another might find no room.

        The tile of the result has `reached` places that they can fall in.
        """
        code, count = self.code, self._count
        is_due = Formula("|", BOOL, (is_last, holds(count + self._tile, ">", self._room.runs)))
        usual = self._usual * self._period
        with code.now_and_then(Formula("&", BOOL, (holds(count, ">", 0), is_due)), self._period):
            groups = code.expecting("groups", count, usual)
            places, *words = self._sorted(self._first(groups), groups * GROUP)
            if self._operation:
                alike = usual * GROUP // larger(reached, 1)
                self._combine_runs(self._operation, places, words, groups * GROUP, alike)
            self._look_up(places, words, groups * GROUP, _doublings(usual * GROUP))
            code.update(count, ZERO)

    def _first(self, groups: Size) -> Form:
        return replace(self._room, used=groups)

    def _lanes(self, form: Form) -> Node:
        view = self.selector.vector(self.graph.flat_lanes(self._room))
        return self._get(Variable(view, form, _ANYWHERE))

    def _taken(self, words: Node, at: Node) -> Node:
        graph, form = self.graph, self.graph.forms[at]
        assert form
        return graph.picked(words, form, lambda size: graph.apply("*", at, size))

    def _value(self, words: Sequence[Node]) -> Node:
        return self.graph.value_in(iter(words), self._dtype)

    def _sorted(self, form: Form, count: Size) -> list[Variable]:
        graph, code, selector = self.graph, self.code, self.selector
        arrays = [replace(each, form=form) for each in self._buffers]
        order = self._variable("order", I32, form, _ANYWHERE)
        scores = selector.vector(graph.apply("*", self._get(arrays[0]), -1))
        labels, records = (
            selector.vector(self._lanes(form)),
            code.buffer("records", U64, form.count * 2),
        )
        code.emit(tile.Sort(order.view, scores, labels, ONE, count, count, scratch=records))
        for array in arrays:
            self._set([array], [self._taken(self._get(array), self._get(order))])
        return arrays

    def _combine_runs(
        self, operation: str, places: Variable, words: Sequence[Variable], count: Size, alike: Size
    ) -> None:
        """Until the last element of each place has the result of all, which are about `alike`."""
        graph, code, form = self.graph, self.code, places.form
        levels = _doublings(alike * 2) + 2  # some places have more, and the last turn only looks
        with code.counting("span", count, ONE, lambda span: span, levels) as span:
            earlier = graph.apply("-", self._lanes(form), self._counter(span))
            partner, place = graph.apply("maximum", earlier, 0), self._get(places)
            is_alike = graph.apply(
                "&",
                graph.compare(self._taken(place, partner), "==", place),
                graph.compare(graph.convert(earlier, F32), ">=", 0),
            )
            with code.only_if(self.selector.is_below(graph.in_f32(is_alike), form, 1), ZERO):
                code.emit(tile.Leave())
            own = list(map(self._get, words))
            other, later = self._value([self._taken(x, partner) for x in own]), self._value(own)
            both = chosen(graph, is_alike, applied(graph, operation, other, later), later)
            self._set(words, graph.words_of(both))

    def _look_up(
        self, places: Variable, words: Sequence[Variable], count: Size, levels: Size
    ) -> None:
        graph, code, result = self.graph, self.code, self._result
        wanted, size = graph.convert(graph.flat_lanes(result.form), F32), F32.bits // 8
        found = self._variable("found", I32, result.form, _ANYWHERE)  # in bytes of `places`

        def at_found(array: Variable, ahead: Size = ZERO) -> Node:
            low = self._get(found)
            offsets = low if array.view.dtype.bits == F32.bits else graph.apply(">>", low, 1)
            return graph.picked(self._get(array), result.form, lambda _: offsets, ahead)

        self._set([found], [graph.constant(0, I32)])
        with code.counting(
            "done", count - 1, step=lambda done: larger(count - done, 0) // 2, expected=levels
        ) as done:
            half = code.let("half", larger(count - done, 0) // 2)
            further = graph.apply(
                "+", low := self._get(found), self._counter(code.let("ahead", half * size))
            )
            is_reached = graph.compare(at_found(places, half), "<=", wanted)
            self._set([found], [graph.select(is_reached, further, low)])
        old, new = self._get(result), self._value(list(map(at_found, words)))
        new = applied(graph, self._operation, old, new) if self._operation else new
        self._set(
            [result], [chosen(graph, graph.compare(at_found(places), "==", wanted), new, old)]
        )
