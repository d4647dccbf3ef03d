"""All of a row's statistics in one pass, where `loops.statistics` has found that to be possible."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.loops.indices import smaller
from opdsl.kernel.loops.nest import Stage, bound_axes, names_of
from opdsl.kernel.loops.statistics import Early, Function, early_reductions
from opdsl.kernel.lower.legalising import applied, chosen, compared
from opdsl.kernel.lower.reductions import Reductions, step_of
from opdsl.kernel.lower.scopes import inverse
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import SINGLE, Form, count_of
from opdsl.kernel.tile.routines import PARTS
from opdsl.kernel.tile.statements import Number, holds
from opdsl.numerics.dtypes import F32

_LEAST_DOUBT = 2.0**-25  # any other f32 is further from 1

_LEAST_UNIT = 2.0**-126  # whose reciprocal is normal too
_EXPONENT_BITS = 0x7F800000


@dataclass(frozen=True, eq=False)
class _About:
    """Totals about a pivot, of `count` terms so far. `node` is one of the reductions."""

    node: Node
    early: Early
    pivot: Variable
    totals: Mapping[Function, Variable]
    count: Size | Variable

    @property
    def variables(self) -> list[Variable]:
        return [
            x for x in (self.pivot, *self.totals.values(), self.count) if isinstance(x, Variable)
        ]

    def held_in(self, others: Mapping[Variable, Variable]) -> _About:
        totals = {name: others[each] for name, each in self.totals.items()}
        count = others[self.count] if isinstance(self.count, Variable) else self.count
        return replace(self, pivot=others[self.pivot], totals=totals, count=count)


class MergedReductions(Reductions):
    def __init__(
        self,
        selector: Selector,
        stage: Stage,
        legal: Callable[[Node], Node],
        updated: Collection[str],
    ) -> None:
        super().__init__(selector, stage, legal)
        # After a single meeting, a core in doubt reads tiles that others may be overwriting.
        self._may_pool = names_of(stage.reads).isdisjoint(updated)
        self._early = early_reductions(stage)
        self._begun: dict[Node, Variable | _About] = {}
        self._beside: dict[Node, dict[Node, Variable | _About]] = {}  # what each pass has begun
        self._pooled: set[Node] = set()  # those whose totals are already the whole team's

    def _totals(self, nodes: Sequence[Node], is_shared: bool) -> list[Variable]:
        if nodes[0] in self._begun:
            return self._finished(nodes, is_shared)
        totals, axes = list(map(self._total, nodes)), step_of(nodes[0]).axes
        is_of_job = self.stage.free[nodes[0]] == {*self.stage.outer}
        later, plain = dict[Node, Variable | _About](), dict[Node, Variable]()
        abouts: dict[object, _About] = {}
        for node, early in self._early.items():
            if not is_of_job or bound_axes(node) != {*axes} or node in self._begun:
                continue
            if early.function:
                key = {"exp": (early.x,), "chosen": node, "ratio": node}.get(
                    early.function, early.x
                )
                later[node] = abouts[key] = abouts.get(key) or self._about(node, early)
            else:
                later[node] = plain[node] = self._total(node)
        self._begun |= later
        self._beside[nodes[0]] = later
        # The pivot of a choice is its extreme, which then needs no total beside that.
        pivots = {x.early.centre: x.pivot for x in abouts.values() if x.early.value}
        with self.code.walking(axes, is_shared):
            self._add_terms({x: y for x, y in zip(nodes, totals, strict=True) if x not in pivots})
            for node, total in plain.items():
                self._add(step_of(node).operation, total, self.legal(self._early[node].x), axes)
            for about in abouts.values():
                self._add_about(about, axes)
        for node, total in zip(nodes, totals, strict=True):
            if node in pivots:
                self._set([total], [self._get(pivots[node])])
        return totals

    def _share(
        self, nodes: Sequence[Node], operations: Sequence[str], totals: Sequence[Variable]
    ) -> None:
        """Where each total is one number, a single meeting serves all the passes."""
        if nodes[0] in self._pooled:
            return
        later = self._beside.get(nodes[0], {})
        has_choice = any(self._early[x].function == "chosen" for x in later)
        if not (later and self._may_pool) or has_choice or totals[0].form != SINGLE:
            super()._share(nodes, operations, totals)
            return
        plain = dict(zip(nodes, totals, strict=True))
        plain |= {x: y for x, y in later.items() if isinstance(y, Variable)}
        abouts = {
            x: self._counted(x) for x in dict.fromkeys(later.values()) if isinstance(x, _About)
        }
        pooled = self._of_team(
            [*plain.values(), *(y for x in abouts.values() for y in x.variables)]
        )
        for node, total in plain.items():
            self._set([total], [self._down(step_of(node).operation, pooled[total], PARTS, SINGLE)])
        self._begun |= {
            x: abouts[y].held_in(pooled) for x, y in later.items() if isinstance(y, _About)
        }
        self._pooled |= later.keys()

    def _counted(self, about: _About) -> _About:
        """With its count in a buffer, if moving it takes that."""
        if "square" not in about.totals:
            return about
        count = self._variable("count", F32, SINGLE, about.pivot.axes)
        self._set([count], [self._count(about)])
        return replace(about, count=count)

    def _count(self, about: _About) -> Node:
        count = about.count
        return self._get(count) if isinstance(count, Variable) else self._counter(count, F32)

    def _of_team(self, own: Sequence[Variable]) -> dict[Variable, Variable]:
        """Each with a run for each core."""
        with self.code.only_if(holds(PARTS, ">", 1), smaller(PARTS - 1, 1)):
            pooled = dict(zip(own, self._exchanged(own, Size.of("$job"), PARTS), strict=True))
        with self.code.only_if(holds(PARTS, "==", 1), ONE - smaller(PARTS - 1, 1)):
            for variable, runs in pooled.items():
                self._set([replace(runs, form=SINGLE)], [self._get(variable)])
        return pooled

    def _about(self, node: Node, early: Early) -> _About:
        """The pivot is the mean so far for powers, and otherwise the extreme so far."""
        assert early.centre
        functions: list[Function] = ["first power", "square"]
        if early.function == "chosen":
            pivot, functions = self._total(early.centre, "pivot"), ["chosen"]
        elif early.function == "exp":
            pivot, functions = self._total(node, "pivot", F32.min), ["exp"]
        elif early.function == "ratio":
            first = _LEAST_UNIT if early.exponent > 0 else 1 / _LEAST_UNIT
            pivot, functions = self._total(node, "pivot", first), ["ratio"]
        else:
            pivot = self._total(node, "pivot")
        totals = {each: self._total(node, each.split()[0]) for each in functions}
        return _About(node, early, pivot, totals, self.code.let("seen", ZERO))

    def _add_about(self, about: _About, axes: Sequence[str]) -> None:
        graph, code, early, totals = self.graph, self.code, about.early, about.totals
        x = self.legal(early.x)
        if early.value and early.centre:
            operation = step_of(early.centre).operation
            own = self._of_tile(operation, x, axes, about.pivot.axes)
            self._move(about, applied(graph, operation, self._get(about.pivot), own))
            terms = self._where_hit(about, x, self._get(about.pivot), self.legal(early.value))
            self._add(step_of(about.node).operation, totals["chosen"], terms, axes)
            return
        if "ratio" in totals:
            self._add_ratios(about, x, axes)
            return
        x, count = graph.in_f32(x), product(code.size(count_of(axis)) for axis in axes)
        own = self._of_tile("maximum" if "exp" in totals else "+", x, axes, about.pivot.axes)
        own = graph.in_register(own) if about.pivot.form == SINGLE else own
        pivot = self._for_loops(about.pivot)
        if "exp" in totals:
            self._move(about, new := graph.apply("maximum", pivot, own))
            self._add("+", totals["exp"], graph.apply("exp", graph.apply("-", x, new)), axes)
            return
        assert isinstance(about.count, Size)
        seen, more = self._count(about), self._counter(code.let("more", count), F32)
        excess = graph.apply("-", own, graph.apply("*", pivot, more))
        share = graph.apply("/", 1, graph.apply("+", seen, more))
        self._move(about, new := graph.apply("+", pivot, graph.apply("*", excess, share)))
        gap = graph.apply("-", x, new)
        self._add("+", totals["first power"], gap, axes)
        self._add("+", totals["square"], graph.apply("*", gap, gap), axes)
        code.update(about.count, about.count + count)

    def _add_ratios(self, about: _About, x: Node, axes: Sequence[str]) -> None:
        """The pivot is the power of two below the extreme, so no ratio to it rounds."""
        graph, operation = self.graph, "maximum" if about.early.exponent > 0 else "minimum"
        own = self._of_tile(operation, x, axes, about.pivot.axes)
        own = graph.in_register(own) if about.pivot.form == SINGLE else own
        floor = graph.bitcast(graph.apply("&", graph.as_integer(own), _EXPONENT_BITS), F32)
        new = graph.apply(operation, self._for_loops(about.pivot), floor)
        new = graph.apply("minimum", graph.apply("maximum", new, _LEAST_UNIT), 1 / _LEAST_UNIT)
        self._move(about, new)
        ratios = graph.apply("*", x, graph.apply("/", 1, new))
        self._add("+", about.totals["ratio"], self._raised(about, ratios), axes)

    def _raised(self, about: _About, ratio: Node) -> Node:
        return applied(self.graph, "**", ratio, self.graph.constant(about.early.exponent, F32))

    def _where_hit(self, about: _About, x: Node, extreme: Node, value: Node) -> Node:
        graph = self.graph
        is_hit = compared(graph, x, "==", extreme)
        if about.early.takes_nan and x.dtype.has_nan:
            is_hit = applied(graph, "|", is_hit, compared(graph, x, "!=", x))
        return chosen(graph, is_hit, value, self._nothing(about.node))

    def _move(self, about: _About, pivot: Node) -> None:
        """Each total is set before those that it follows from."""
        for name, total in reversed(self._moved(about, pivot).items()):
            self._set([about.totals[name]], [total])
        self._set([about.pivot], [pivot])

    def _moved(self, about: _About, pivot: Node) -> dict[Function, Node]:
        """The totals about another pivot."""
        graph, old = self.graph, self._get(about.pivot)
        totals = {name: self._get(each) for name, each in about.totals.items()}
        if "chosen" in totals:
            return {"chosen": self._where_hit(about, old, pivot, totals["chosen"])}
        if "ratio" in totals:
            factor = self._raised(about, graph.apply("/", old, pivot))
            return {"ratio": graph.apply("*", totals["ratio"], factor)}
        gap = graph.apply("-", self._for_loops(about.pivot), graph.in_f32(pivot))
        if "exp" in totals:
            return {"exp": graph.apply("*", totals["exp"], graph.apply("exp", gap))}
        gaps = graph.apply("*", gap, self._count(about))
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
                begun = self._summed(node, moved, begun.pivot.form)
                is_sum = early.function != "chosen"
                doubts += [graph.apply("*", self._for_loops(begun), 0)] if is_sum else []
            totals.append(begun)
            doubts += [graph.apply("-", self.legal(guess), 1) for guess in early.guesses]
        if not doubts:
            return totals
        sizes, form = (graph.apply("abs", each) for each in dict.fromkeys(doubts)), totals[0].form
        doubt = functools.reduce(functools.partial(graph.apply, "+"), sizes)
        if graph.forms[doubt]:
            is_right = self.selector.is_below(graph.reformed(doubt, form), form, _LEAST_DOUBT)
        else:
            is_right = holds(self.selector.scalar(doubt), "<", Number(_LEAST_DOUBT, F32))
        remark = "the first pass could not tell, as with extreme values"
        with self.code.only_if(inverse(is_right), ZERO, remark=remark):
            for node, total in zip(nodes, totals, strict=True):
                self._set([total], [self._nothing(node)])
            # Other teams may have no doubt and would not meet, so each core then takes all tiles.
            is_shared &= nodes[0] not in self._pooled
            with self.code.walking(step_of(nodes[0]).axes, is_shared):
                self._add_terms(dict(zip(nodes, totals, strict=True)))
        return totals

    def _summed(self, node: Node, moved: Node, form: Form) -> Variable:
        """`moved` is this core's total, or has a run for each of the team."""
        axes = self.stage.free[node]
        total = self._variable(node.name or "total", node.dtype, self.graph.form_of(axes), axes)
        if node in self._pooled:
            self._set([runs := self._variable("moved", node.dtype, form, axes)], [moved])
            moved = self._down("+", runs, PARTS, SINGLE)
        self._set([total], [moved])
        return total
