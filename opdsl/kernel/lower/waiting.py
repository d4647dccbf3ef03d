"""Lists that take a few elements of each tile, with the places that those are to go to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import rounded_up
from opdsl.kernel.lower.buckets import compress
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import Form
from opdsl.kernel.tile.statements import View, holds
from opdsl.numerics.dtypes import F16, F32, I16, DType

GROUP = 32  # elements, which are whole blocks
ANYWHERE = frozenset[str]()
# Only floats compare, so a place is held as the f16 that lies so far beyond the least normal one.
FIRST_PLACE = 0x400
MOST_PLACES = 0x7C00 - FIRST_PLACE - GROUP
_NOWHERE = 0


def line(room: Size, count: Size) -> Form:
    return Form(room, ONE, used=count)


ONE_GROUP = line(Size.of(GROUP), Size.of(GROUP))


class Waiting(Sweeps):
    """An instruction's result must start a block, so lanes with no place fill each last group.

    `count` is the variable for the lanes that are taken.
    """

    def __init__(self, sweeps: Sweeps, room: Size, count: Size) -> None:
        super().__init__(sweeps.selector, sweeps.stage, sweeps.legal)
        self.room, self.count = room, count
        self.places, self.words = self._list(I16), list[Variable]()

    def _list(self, dtype: DType) -> Variable:
        form = Form(self.room + GROUP, ONE)
        return self._variable("waiting", dtype, form, ANYWHERE, is_held=True)

    def add(
        self, is_inside: Node, places: Node, words: Sequence[Node], count: Size, usual: Size
    ) -> None:
        """Those of the first `count` in which a mask holds, which are about `usual`."""
        graph, form = self.graph, self.graph.forms[is_inside]
        own = graph.apply("+", graph.convert(places, I16), FIRST_PLACE)
        self.words = [self._list(word.dtype) for word in words]
        *sources, mask = (self.selector.vector(x, form) for x in (own, *words, is_inside))
        self._append(mask, sources, count, usual)

    def close_gaps(self) -> None:
        count = self.code.let("lanes", self.count)
        mask = self.are_in(ZERO, count, ZERO, Size.of(MOST_PLACES))
        self.code.update(self.count, ZERO)
        self._append(mask, [x.view for x in (self.places, *self.words)], count, ZERO)

    def _append(self, mask: View, sources: Sequence[View], count: Size, usual: Size) -> None:
        graph, code, start = self.graph, self.code, self.count
        found = compress(code, self.places.view + start, sources[0], mask, count)
        found = code.expecting("found", found, usual)
        with code.only_if(holds(found, ">", 0)):
            for target, source in zip(self.words, sources[1:], strict=True):
                compress(code, target.view + start, source, mask, count)
            whole = found // GROUP * GROUP
            last = Variable(self.places.view + start + whole, ONE_GROUP, ANYWHERE)
            rest = self._counter(code.let("rest", found - whole), F32)
            is_hit = graph.is_before(self.lanes_of_group(), rest)
            self._set([last], [graph.select(is_hit, self._get(last), _NOWHERE)])
            code.update(self.count, start + rounded_up(found, GROUP))

    def are_in(self, lane: Size, count: Size, first: Size, places: Size) -> View:
        """A mask of `count` from some lane on: whether each is for one of some places."""
        graph, view = self.graph, replace(self.places.view + lane, dtype=F16)
        own = self._get(Variable(view, line(self.room, count), ANYWHERE))
        ends = (self.code.let("end", x + FIRST_PLACE) for x in (first, first + places))
        low, high = (graph.bitcast(self._counter(x, I16), F16) for x in ends)
        sides = graph.compare(own, ">=", low), graph.compare(own, "<", high)
        return self.selector.vector(graph.apply("&", *sides))

    def lanes_of_group(self) -> Node:
        lanes = self.graph.convert(self.graph.lanes(Form(ONE, Size.of(GROUP)), step=1), F32)
        return self._get(Variable(self.selector.vector(lanes), ONE_GROUP, ANYWHERE))
