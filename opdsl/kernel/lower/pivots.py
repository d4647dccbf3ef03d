"""All of a row's statistics in one pass, where `loops.statistics` has found that to be possible."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ZERO, Size, product
from opdsl.kernel.loops.nest import Stage, bound_axes
from opdsl.kernel.loops.statistics import Early, Function, early_reductions
from opdsl.kernel.lower.legalising import applied, chosen, compared
from opdsl.kernel.lower.reductions import Reductions, step_of
from opdsl.kernel.lower.scopes import inverse
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import count_of
from opdsl.numerics.dtypes import F32

_LEAST_DOUBT = 2.0**-25  # any other f32 is further from 1


@dataclass(frozen=True)
class _About:
    """Totals about a pivot, of `count` terms so far. `node` is one of the reductions."""

    node: Node
    early: Early
    pivot: Variable
    totals: Mapping[Function, Variable]
    count: Size


class MergedReductions(Reductions):
    def __init__(self, selector: Selector, stage: Stage, legal: Callable[[Node], Node]) -> None:
        super().__init__(selector, stage, legal)
        self._early = early_reductions(stage)
        self._begun: dict[Node, Variable | _About] = {}

    def _totals(self, nodes: Sequence[Node], is_shared: bool) -> list[Variable]:
        if nodes[0] in self._begun:
            return self._finished(nodes, is_shared)
        totals, axes = list(map(self._total, nodes)), step_of(nodes[0]).axes
        is_of_job = self.stage.free[nodes[0]] == {*self.stage.outer}
        plain: dict[Node, Variable] = {}
        abouts: dict[object, _About] = {}
        for node, early in self._early.items():
            if not is_of_job or bound_axes(node) != {*axes} or node in self._begun:
                continue
            if early.function:
                key = {"exp": (early.x,), "chosen": node}.get(early.function, early.x)
                self._begun[node] = abouts[key] = abouts.get(key) or self._about(node, early)
            else:
                self._begun[node] = plain[node] = self._total(node)
        with self._pass(nodes, totals, is_shared):
            for node, total in plain.items():
                self._add(step_of(node).operation, total, self.legal(self._early[node].x), axes)
            for about in abouts.values():
                self._add_about(about, axes)
        return totals

    def _about(self, node: Node, early: Early) -> _About:
        """The pivot is the mean so far for powers, and otherwise the extreme so far."""
        assert early.centre
        functions: list[Function] = ["first power", "square"]
        if early.function == "chosen":
            pivot, functions = self._total(early.centre, "pivot"), ["chosen"]
        elif early.function == "exp":
            pivot, functions = self._total(node, "pivot", F32.min), ["exp"]
        else:
            pivot = self._total(node, "pivot")
        totals = {each: self._total(node, each.split()[0]) for each in functions}
        return _About(node, early, pivot, totals, self.code.let("seen", ZERO))

    def _add_about(self, about: _About, axes: Sequence[str]) -> None:
        graph, code, early, totals = self.graph, self.code, about.early, about.totals
        x, pivot = self.legal(early.x), self._get(about.pivot)
        if early.value and early.centre:
            operation = step_of(early.centre).operation
            own = self._of_tile(operation, x, axes, about.pivot.axes)
            self._move(about, applied(graph, operation, pivot, own))
            terms = self._where_hit(about, x, self._get(about.pivot), self.legal(early.value))
            self._add(step_of(about.node).operation, totals["chosen"], terms, axes)
            return
        x, count = graph.in_f32(x), product(code.size(count_of(axis)) for axis in axes)
        if "exp" in totals:
            own = self._of_tile("maximum", x, axes, about.pivot.axes)
            self._move(about, graph.apply("maximum", pivot, own))
            gap = graph.apply("-", x, self._get(about.pivot))
            self._add("+", totals["exp"], graph.apply("exp", gap), axes)
            return
        seen, more = self._counter(about.count, F32), self._counter(code.let("more", count), F32)
        own = self._of_tile("+", x, axes, about.pivot.axes)
        excess = graph.apply("-", own, graph.apply("*", pivot, more))
        share = graph.apply("/", 1, graph.apply("+", seen, more))
        self._move(about, graph.apply("+", pivot, graph.apply("*", excess, share)))
        gap = graph.apply("-", x, self._get(about.pivot))
        self._add("+", totals["first power"], gap, axes)
        self._add("+", totals["square"], graph.apply("*", gap, gap), axes)
        code.update(about.count, about.count + count)

    def _where_hit(self, about: _About, x: Node, extreme: Node, value: Node) -> Node:
        graph = self.graph
        is_hit = compared(graph, x, "==", extreme)
        if about.early.takes_nan and x.dtype.has_nan:
            is_hit = applied(graph, "|", is_hit, compared(graph, x, "!=", x))
        return chosen(graph, is_hit, value, self._nothing(about.node))

    def _move(self, about: _About, pivot: Node) -> None:
        moved = self._moved(about, pivot)
        self._set([about.pivot, *map(about.totals.__getitem__, moved)], [pivot, *moved.values()])

    def _moved(self, about: _About, pivot: Node) -> dict[Function, Node]:
        """The totals about another pivot."""
        graph, old = self.graph, self._get(about.pivot)
        totals = {name: self._get(each) for name, each in about.totals.items()}
        if "chosen" in totals:
            return {"chosen": self._where_hit(about, old, pivot, totals["chosen"])}
        gap = graph.apply("-", old, graph.in_f32(pivot))
        if "exp" in totals:
            return {"exp": graph.apply("*", totals["exp"], graph.apply("exp", gap))}
        gaps = graph.apply("*", gap, self._counter(about.count, F32))
        first = graph.apply("+", totals["first power"], gaps)
        growth = graph.apply("*", gap, graph.apply("+", totals["first power"], first))
        return {"first power": first, "square": graph.apply("+", totals["square"], growth)}

    def _finished(self, nodes: Sequence[Node], is_shared: bool) -> list[Variable]:
        """The pass is made after all if a guess was wrong, or a moved sum is not finite."""
        graph, totals, doubts = self.graph, [], []
        for node in nodes:
            begun, early = self._begun[node], self._early[node]
            if isinstance(begun, _About):
                assert early.centre
                assert early.function
                moved = self._moved(begun, self.legal(early.centre))[early.function]
                self._set([begun := self._total(node)], [moved])
                doubts += [graph.apply("*", moved, 0)] if early.function != "chosen" else []
            totals.append(begun)
            doubts += [graph.apply("-", self.legal(guess), 1) for guess in early.guesses]
        if not doubts:
            return totals
        sizes, form = (graph.apply("abs", each) for each in dict.fromkeys(doubts)), totals[0].form
        doubt = graph.reformed(functools.reduce(functools.partial(graph.apply, "+"), sizes), form)
        is_right = self.selector.is_below(doubt, form, _LEAST_DOUBT)
        remark = "the first pass could not tell, as with extreme values"
        with self.code.only_if(inverse(is_right), ZERO, remark=remark):
            for node, total in zip(nodes, totals, strict=True):
                self._set([total], [self._nothing(node)])
            with self._pass(nodes, totals, is_shared):
                return totals
