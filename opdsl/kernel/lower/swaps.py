"""Sorts short lines that run down a tile's rows, by swapping neighbours.

A call then serves all the tile's lines at once, where the sort unit would take 32 keys for each.
Only a key that must go first is swapped, so equal ones keep their order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import Size, ceil_div
from opdsl.kernel.loops.indices import is_at_most
from opdsl.kernel.loops.nest import is_place
from opdsl.kernel.lower.legalising import applied, chosen, compared
from opdsl.kernel.lower.merges import Lines
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import COLUMNS, TILE, TILE_COLS, TILE_ROWS, Form
from opdsl.kernel.schedule.schedule import LONGEST_SWAPPED
from opdsl.numerics.dtypes import F16, I32, I64

_HALF = ceil_div(TILE_ROWS, 2)


def _row_of(place: Size) -> Size:
    """The even places come first, so that each side of all the pairs is in one piece."""
    return place % 2 * _HALF + place // 2


def _rows(variables: Iterable[Variable], first: Size, form: Form) -> list[Variable]:
    return [replace(x, view=x.view + first * TILE_COLS, form=form) for x in variables]


def _all(words: Mapping[Node, Sequence[Variable]]) -> list[Variable]:
    return [each for own in words.values() for each in own]


class Swaps(Sweeps):
    def readers(
        self, nodes: Sequence[Node], lines: Lines, key: Node, payloads: Sequence[Node]
    ) -> dict[Node, Callable[[], Node]]:
        code, axes, both = self.code, lines.axes | {lines.source}, Form(_HALF * 2, TILE_COLS)
        code.naturals += TILE_ROWS - lines.length, -lines.length + LONGEST_SWAPPED
        with code.walking([lines.source]):
            words = {x: self._words(x, lines, axes) for x in dict.fromkeys([key, *payloads])}
            held = {x: self._like("line", words[x], both, axes) for x in words}
            self._move(_all(words), _all(held), lines.length, to=_row_of)
            with code.counting("phase", lines.length - is_at_most(lines.length, 2)) as phase:
                pairs = code.expecting("pairs", (lines.length - phase % 2) // 2, lines.length // 2)
                starts = [code.let("side", _row_of(phase % 2 + at)) for at in range(2)]
                form = Form(_HALF, TILE_COLS, pairs)
                uppers, lowers = ({x: _rows(held[x], at, form) for x in held} for at in starts)
                is_swapped = self._goes_before(uppers[key], lowers[key], lines)
                for upper, lower in zip(_all(uppers), _all(lowers), strict=True):
                    self._swap(is_swapped, upper, lower)
            kept = {x: self._like("sorted", words[x], TILE, axes) for x in payloads}
            self._move(_all({x: held[x] for x in kept}), _all(kept), lines.kept, source=_row_of)
        return {x: functools.partial(self._value, x, kept[x.operands[1]]) for x in nodes}

    def _words(self, array: Node, lines: Lines, axes: frozenset[str]) -> list[Variable]:
        """Beside narrow keys, positions are narrow too."""
        graph, value = self.graph, self.legal(array)
        if is_place(array, lines.source) and lines.key_dtype.bits <= 16:
            value = graph.convert(value, F16)
        words = (self._whole(x, TILE, axes) for x in graph.words_of(value))
        return [Variable(self.selector.vector(x), TILE, axes) for x in words]

    def _like(
        self, name: str, words: Sequence[Variable], form: Form, axes: frozenset[str]
    ) -> list[Variable]:
        return [self._variable(name, x.view.dtype, form, axes) for x in words]

    def _move(
        self,
        old: Sequence[Variable],
        new: Sequence[Variable],
        count: Size,
        source: Callable[[Size], Size] = lambda at: at,
        to: Callable[[Size], Size] = lambda at: at,
    ) -> None:
        with self.code.counting("i", count) as at:
            values = [*map(self._get, _rows(old, source(at), COLUMNS))]
            self._set(_rows(new, to(at), COLUMNS), values)

    def _goes_before(
        self, earlier: Sequence[Variable], later: Sequence[Variable], lines: Lines
    ) -> Node:
        """Whether the later key must. A NaN is above everything."""
        graph, dtype = self.graph, I64 if lines.key_dtype is I64 else earlier[0].view.dtype
        sides = (later, earlier) if lines.descending else (earlier, later)
        high, low = (graph.value_in(map(self._get, x), dtype) for x in sides)
        if not lines.key_dtype.has_nan:
            return compared(graph, high, ">", low)
        is_above = graph.invert(compared(graph, high, "<=", low))
        return applied(graph, "&", is_above, compared(graph, low, "==", low))

    def _swap(self, mask: Node, one: Variable, other: Variable) -> None:
        a, b = self._get(one), self._get(other)
        self.selector.vector(first := chosen(self.graph, mask, b, a))
        self._set([other], [chosen(self.graph, mask, a, b)])
        self._set([one], [first])

    def _value(self, node: Node, words: Sequence[Variable]) -> Node:
        values = (self._get(replace(x, axes=self.stage.free[node])) for x in words)
        if words[0].view.dtype is F16 and node.dtype is I32:
            return self.graph.convert(next(values), I32)
        return self.graph.value_in(values, node.dtype)
