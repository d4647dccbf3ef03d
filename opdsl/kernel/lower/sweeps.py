"""What reductions, scans, scatters and sorts share: buffers that change from turn to turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.loops.indices import axes_in, larger, rounded_up, smaller
from opdsl.kernel.loops.nest import Stage, bound_axes, takes_a_loop
from opdsl.kernel.loops.statistics import passes_of
from opdsl.kernel.lower.legalising import applied
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.values import SINGLE, TILE, Form, count_of
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import PARTS
from opdsl.kernel.tile.statements import Place, Register, View, holds
from opdsl.numerics.dtypes import I32, I64, DType

_MOST_EXCHANGED = 20  # a twentieth of a stage's traffic, where it is to stream


@dataclass(frozen=True)
class Variable:
    view: View
    form: Form
    axes: frozenset[str]


class Sweeps:
    """`legal` gives the value of an element of the loop IR in the loops that are open."""

    def __init__(self, selector: Selector, stage: Stage, legal: Callable[[Node], Node]) -> None:
        self.selector, self.stage, self.legal = selector, stage, legal
        self.graph, self.code, self.schedule = selector.graph, selector.code, selector.code.schedule

    def _variable(
        self, name: str, dtype: DType, form: Form, axes: frozenset[str], **marks: bool
    ) -> Variable:
        return Variable(self.selector.buffer(name, dtype, form, **marks), form, axes)

    def _get(self, variable: Variable) -> Node:
        return self.selector.stored(variable.view, variable.form, variable.axes)

    def _set(self, variables: Sequence[Variable], values: Sequence[Node]) -> None:
        values = [self._in_form(x, each.form) for x, each in zip(values, variables, strict=True)]
        for value in values if len(values) > 1 else ():
            self.selector.vector(value)  # before any of its operands is overwritten
        for variable, value in zip(variables, values, strict=True):
            self.selector.assign(variable.view, value, variable.form)

    def _in_form(self, value: Node, form: Form) -> Node:
        is_plain = value.dtype.bits in (16, 32) or not self.graph.forms[value]
        return value if is_plain else self.graph.reformed(value, form)

    def _whole(self, words: Node, form: Form, axes: frozenset[str]) -> Node:
        """In a buffer of this form, as if they varied along these axes too."""
        words = self.graph.reformed(words, form)
        if axes <= self.graph.axes[words]:
            return words
        self._set([whole := self._variable("keys", words.dtype, form, axes)], [words])
        return self._get(whole)

    def _combine(self, operation: str, total: Variable, term: Node) -> None:
        self._set([total], [applied(self.graph, operation, self._get(total), term)])

    def _counter(self, variable: Size, dtype: DType = I32) -> Node:
        """The value that one of the kernel's variables has now."""
        held = self.selector.stored(Register(str(variable), I64), None, frozenset())
        return self.graph.convert(held, dtype)

    def _down(self, operation: str, rows: Variable, count: Size, form: Form) -> Node:
        """Combines the first `count` runs of a buffer into its first, by halves."""
        code, pitch = self.code, rows.form.pitch
        levels = smaller(count - 1, 2)  # in time: the work halves with each
        with code.counting(
            "done", count - 1, step=lambda done: larger(count - done, 0) // 2, expected=levels
        ) as done:
            half = code.let("pairs", larger(count - done, 0) // 2)
            low = replace(rows, form=replace(rows.form, used=half))
            high = replace(low, view=rows.view + (count - done - half) * pitch)
            self._combine(operation, low, self._get(high))
        return self._get(replace(rows, form=form))

    def _settle(self, times: Size = ONE) -> None:
        """Until all that the team has written can be read, and all that it has read be written."""
        if self.schedule.shares_jobs:
            with self.code.only_if(holds(PARTS, ">", 1), smaller(PARTS - 1, 1)):
                self.code.meet(times)
        else:
            self.code.naturals.append(ONE - PARTS)
        self.code.emit(tile.Drain())

    def _exchanged(self, own: Sequence[Variable], turn: Size, cores: Size) -> list[Variable]:
        """What the team's first `cores` have in these, as a run for each core."""
        return self._published(own, turn)(ZERO, cores)

    def _published(
        self, own: Sequence[Variable], turn: Size, most: Size = PARTS
    ) -> Callable[[Size, Size], list[Variable]]:
        """Stores these and meets the team.

        Gives what then loads those of up to `most` cores, from the number of the first on.
        """
        code, form, axes = self.code, own[0].form, own[0].axes
        capacity = rounded_up(form.count, max(8, *(per_block(x.view.dtype) for x in own)))
        pitch, run = code.constant("slot", capacity), self._run_of(own[0])
        length = (run[1] - 1) * form.pitch + run[0] if form == TILE else run[0]
        # Slots take turns, since a slow core may still be reading the last ones.
        room = PARTS * smaller(PARTS - 1, 1) * capacity * 2
        slots = [code.reserve(x.view.dtype, room) + turn % 2 * PARTS * pitch for x in own]
        for variable, place in zip(own, slots, strict=True):
            code.emit(tile.Store(variable.view, place + code.part * pitch, *run))
        code.meet()

        def loaded(place: Place, cores: Size) -> Variable:
            count = larger(most * smaller(PARTS - 1, 1) * capacity, 1)  # a lone core needs none
            view = code.buffer("partials", place.dtype, count, is_single=True)
            code.emit(tile.Load(view, place, length, cores, pitch, pitch))
            return Variable(view, Form(most, pitch, length=length), axes)

        return lambda first, cores: [loaded(place + first * pitch, cores) for place in slots]

    def _run_of(self, variable: Variable) -> tuple[Size, ...]:
        """The sizes of a copy of this tile's part of it."""
        form, axes = variable.form, variable.axes
        tiled = self.schedule.column_of(axes), self.schedule.row_of(axes)
        counts = [self.code.size(count_of(axis)) for axis in tiled if axis]
        return (*counts, form.pitch, form.pitch) if form == TILE else (*counts, ONE)[:1]

    def _batch(self, total: Variable) -> Size:
        """How many cores' partial results are combined at once."""
        return PARTS

    def _share(
        self, nodes: Sequence[Node], operations: Sequence[str], totals: Sequence[Variable]
    ) -> None:
        """Each core that needs them combines the partial results of all, in the same order."""
        code, is_for_all, batch = self.code, self._is_for_all(nodes), self._batch(totals[0])
        who = "each core of the team" if is_for_all else "the team's first core"
        remark = f"{who} combines the partial results of all"

        def combine(first: Size, cores: Size) -> None:
            runs = zip(operations, totals, partials(first, cores), strict=True)
            for operation, total, each in runs:
                own = self._down(operation, each, cores, total.form)
                if first != ZERO:
                    own = applied(self.graph, operation, self._get(total), own)
                self._set([total], [own])

        with code.only_if(holds(PARTS, ">", 1), smaller(PARTS - 1, 1), remark=remark):
            partials = self._published(totals, Size.of("$job"), batch)
            relays = self._relays(totals[0]) if is_for_all else ONE
            is_due = holds(code.part * relays, "==", 0)
            usual = ONE - relays if is_for_all else ONE  # the host takes all cores to do the same
            with nullcontext() if relays == ZERO else code.only_if(is_due, usual):
                combine(ZERO, batch)
                if batch != PARTS:
                    with code.counting("first", PARTS, batch, batch) as first:
                        combine(first, code.let("others", smaller(batch, PARTS - first)))
            if is_for_all and relays != ZERO:
                self._relay(totals, relays)

    def _relays(self, total: Variable) -> Size:
        """1 if a team is too large for each core to load the partial results of all, and else 0."""
        stage, axes = self.stage, {*self.stage.axes}
        is_to_stream = self.schedule.keeps_rows or any(x.operation for x in stage.stores)
        if not is_to_stream or total.form == SINGLE:
            return ZERO
        tensors = [x for x in stage.accesses if axes_in(x.address) == axes]
        moved = product(stage.extents[x] for x in axes - {*stage.outer})
        moved *= sum(x.memory.dtype.bits for x in tensors)
        exchanged = PARTS * PARTS * sum(x.dtype.bits for own in passes_of(stage) for x in own)
        return smaller(larger(exchanged * _MOST_EXCHANGED - moved, 0), 1) * smaller(PARTS // 4, 1)

    def _relay(self, totals: Sequence[Variable], relays: Size) -> None:
        """From the team's first core to the others."""
        code, run = self.code, self._run_of(totals[0])
        places = [code.reserve(x.view.dtype, x.form.count * relays) for x in totals]
        with code.only_if(holds(relays, ">", 0), relays):
            with code.only_if(holds(code.part, "==", 0)):
                for total, place in zip(totals, places, strict=True):
                    code.emit(tile.Store(total.view, place, *run))
            code.meet(relays)
            with code.only_if(holds(code.part, ">", 0)):
                for total, place in zip(totals, places, strict=True):
                    code.emit(tile.Load(total.view, place, *run))

    def _is_for_all(self, nodes: Sequence[Node]) -> bool:
        """Whether some loop uses them. If none does, the team's first core alone stores them."""
        stage = self.stage
        loops = (x for x in stage.elements if takes_a_loop(x) or bound_axes(x))
        stored = (x for own in stage.stores if {*own.axes} != {*stage.outer} for x in own.values)
        used = walk([*stored, *(operand for loop in loops for operand in loop.operands)])
        return not {*nodes}.isdisjoint(used)
