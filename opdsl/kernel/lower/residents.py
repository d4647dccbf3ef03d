"""Takes a tile of lanes through several stages, with all their tensors in the unified buffer.

A tile has a row for each lane, which holds all of that lane's elements in memory order. Whatever a
stage reads in another order is gathered, and most reductions take a turn for each of their terms.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import (
    by_variable,
    coefficient,
    dot,
    exact_quotient,
    is_known_to_host,
    rounded_up,
    row_major,
    smaller,
    substituted,
)
from opdsl.kernel.loops.nest import (
    Access,
    Axes,
    Memory,
    Position,
    Read,
    Reduction,
    Repeat,
    Stage,
    Step,
)
from opdsl.kernel.loops.residents import Resident, in_memory_order, usual_turns
from opdsl.kernel.loops.spans import span_of
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower import casting
from opdsl.kernel.lower.legalising import legal
from opdsl.kernel.lower.reductions import step_of
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import TILE_ROWS, Box, Form, Loaded, count_of
from opdsl.kernel.tile.statements import Let
from opdsl.numerics.dtypes import BOOL, F32, I32, I64, U8, DType
from opdsl.numerics.rounding import Rounding

LANES = "#lanes_"
_LONGEST = 1 << 18  # of a slab: an f32 finds every place in it, and the host's sums stay small


@dataclass(frozen=True)
class Domain:
    """The axes that a buffer spans, from the slowest, and the index of each other one."""

    stage: Stage
    extents: Mapping[str, Size]  # of its axes
    form: Form
    fixed: Mapping[str, Size] = field(default_factory=dict)
    values: dict[Node, Node] = field(default_factory=dict)
    tap: str | None = None  # a further axis. Each of its indices has a run, which holds `run`
    run: Domain | None = None

    @property
    def address(self) -> Size:
        return dot([*map(Size.of, self.extents)], row_major([*self.extents.values()]))


DomainOf: TypeAlias = Callable[[Axes], Domain]  # the same each time, with the values that it has


class Residents(Sweeps):
    """`legal` is asked only for what follows from dims and attrs."""

    def __init__(
        self,
        selector: Selector,
        stage: Stage,
        legal: Callable[[Node], Node],
        resident: Resident,
        facts: Facts,
    ) -> None:
        super().__init__(selector, stage, legal)
        self._resident, self._facts = resident, facts
        self._memories: dict[str, Variable] = {}
        self._totals: dict[Node, tuple[Variable, Size]] = {}  # of reductions, with their addresses
        self._turns: dict[str, Size] = {}

    def write(self) -> None:
        graph, resident = self.graph, self._resident
        extents = (stage.extents[axis] for stage in resident.stages for axis in stage.axes)
        self.code.naturals += [extent - 1 for extent in extents if not extent.is_at_least(1)]
        with self.code.walking([LANES]):
            for memory in resident.reads:
                self._memories[memory.name] = self._loaded(memory)
            self._steps(resident.steps)
            for memory in resident.writes:
                value = graph.from_words(self._to_store(memory), memory.dtype)
                value = casting.from_bool(graph, value, U8) if memory.dtype is BOOL else value
                self.selector.store(value, self._box(memory))

    def _form(self, count: Size, has_lanes: bool) -> Form:
        self.code.naturals += (
            [] if (count.constant or 0) in range(1, _LONGEST) else [-count + _LONGEST]
        )
        pitch = smaller(count, _LONGEST)
        return Form(TILE_ROWS, pitch) if has_lanes else Form(ONE, pitch)

    def _form_of(self, memory: Memory) -> Form:
        slab, is_carried = (
            self._resident.slabs.get(memory.name),
            memory.name in self._resident.carried,
        )
        return self._form(slab or product(memory.shape[is_carried:]), bool(slab))

    def _box(self, memory: Memory) -> Box:
        if slab := self._resident.slabs.get(memory.name):
            return Box(Access(memory, Size.of(LANES) * slab), count_of(LANES) * slab)
        return Box(Access(memory, ZERO), product(memory.shape))

    def _loaded(self, memory: Memory) -> Variable:
        graph, form = self.graph, self._form_of(memory)
        load = Loaded(self._box(memory), form, is_table=form.runs == ONE)
        value = graph.add(load, U8 if memory.dtype is BOOL else memory.dtype)
        view = self.selector.vector(graph.held_words(value))
        return Variable(view, form, _axes_of(form))

    def _to_store(self, memory: Memory) -> Node:
        return self._get(self._memories[memory.name])

    def _arranged(self, form: Form) -> Form:
        """How the stages hold what a copy would move in this form."""
        return form

    def _place(self, access: Access) -> tuple[Variable, Size]:
        """The buffer of its memory, and its address there."""
        whole, (place, address) = self._memories[access.memory.name], self._resident.placed(access)
        start = substituted(place, self._turns) * _room(whole.form)
        return replace(whole, view=whole.view + start), address

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                self._repeat(step)
            elif isinstance(step, Stage):
                self._stage(step)

    def _repeat(self, repeat: Repeat) -> None:
        code, count = self.code, repeat.count
        if isinstance(count, Memory):
            held = Let(code.name("$turns"), I64, self._memories[count.name].view, remark=count.name)
            code.emit(held)
            count = Size.of(held.name)
        turn = self._turns[repeat.turn] = code.let("done", ZERO)
        with code.counting("begun", substituted(count, self._turns), expected=usual_turns(repeat)):
            self._steps(repeat.body)
            code.update(turn, turn + 1)

    def _domain(self, stage: Stage, axes: Axes) -> Domain:
        extents = {axis: stage.extents[axis] for axis in axes}
        count = product(extents.values())
        slab = exact_quotient(count, self._resident.lanes)
        has_lanes = self._resident.lane_axes.get(stage) in axes
        return Domain(stage, extents, self._form(slab if slab and has_lanes else count, has_lanes))

    def _stage(self, stage: Stage) -> None:
        orders = [in_memory_order(store, stage.extents, self._facts) for store in stage.stores]
        order = [*dict.fromkeys([*max(orders, key=len), *stage.axes])]
        domain_of = functools.cache(functools.partial(self._domain, stage))
        for nodes in _passes(stage):
            axes = tuple(axis for axis in order if axis in stage.free[nodes[0]])
            self._reduce(nodes, axes, domain_of)
        for store, axes in zip(stage.stores, orders, strict=True):
            domain, memory = domain_of(axes), store.access.memory
            words = self.graph.held_words(self._value(store.values[0], domain))
            if memory.name not in self._memories:
                form = self._arranged(self._form_of(memory))
                places = 1 + (memory.name in self._resident.carried)
                view = self.code.buffer(memory.name, words.dtype, _room(form) * places)
                self._memories[memory.name] = Variable(view, form, _axes_of(form))
            self._set([replace(self._place(store.access)[0], form=domain.form)], [words])

    def _reduce(self, nodes: Sequence[Node], axes: Axes, domain_of: DomainOf) -> None:
        """They all vary along `axes`, and none needs another."""
        domain = domain_of(axes)
        if tap := self._tap_of(nodes, domain.stage):
            self._reduce_at_once(nodes, domain, tap)
            return
        graph, code, form = self.graph, self.code, domain.form
        totals = [self._variable(x.name or "total", x.dtype, form, _axes_of(form)) for x in nodes]
        for node, total in zip(nodes, totals, strict=True):
            self._set(
                [total], [graph.constant(neutral(step_of(node).operation, node.dtype), node.dtype)]
            )
        with ExitStack() as stack:
            fixed = {
                axis: stack.enter_context(code.counting("term", domain.stage.extents[axis]))
                for axis in step_of(nodes[0]).axes
            }
            inner = replace(domain, fixed=fixed, values={})
            for node, total in zip(nodes, totals, strict=True):
                self._combine(step_of(node).operation, total, self._value(node.operands[0], inner))
        self._totals |= {x: (total, domain.address) for x, total in zip(nodes, totals, strict=True)}

    def _tap_of(self, nodes: Sequence[Node], stage: Stage) -> str | None:
        """Their one axis, if it moves indices that are the same in all lanes, and in all jobs."""
        (tap, *others), lanes = step_of(nodes[0]).axes, self._resident.lane_axes.get(stage)
        reads = {x: x.primitive for x in walk(nodes) if isinstance(x.primitive, Read)}
        indices = [y for x in reads for y in x.operands]
        wholes = (x for x, y in reads.items() if y.access.memory.name not in self._resident.slabs)
        are_alike = all(lanes not in stage.free[x] for x in (*indices, *wholes))
        is_moved = any(tap in stage.free[x] for x in indices) and all(map(span_of, indices))
        return tap if is_moved and are_alike and not others else None

    def _reduce_at_once(self, nodes: Sequence[Node], domain: Domain, tap: str) -> None:
        """With all terms in one buffer, their places are worked out before the first job."""
        count = smaller(domain.stage.extents[tap], _LONGEST)
        self.code.naturals.append(count - domain.stage.extents[tap])
        form, axes = Form(count, _room(domain.form)), _axes_of(domain.form)
        inner = replace(domain, form=form, values={}, tap=tap, run=domain)
        for node in nodes:
            terms = self._variable(node.name or "total", node.dtype, form, axes)
            self._set([terms], [self._value(node.operands[0], inner)])
            self._down(step_of(node).operation, terms, count, domain.form)
            self._totals[node] = replace(terms, form=domain.form), domain.address

    def _value(self, node: Node, domain: Domain) -> Node:
        if node not in domain.values:
            value = domain.values[node] = self._lowered(node, domain)
            value.name = value.name or node.name
        return domain.values[node]

    def _lowered(self, node: Node, domain: Domain) -> Node:
        graph = self.graph
        if not _varies(node):
            return self.legal(node)
        if isinstance(node.primitive, Reduction):
            return self._read(*self._totals[node], {}, domain)
        if domain.run and node.operands and domain.tap not in domain.stage.free[node]:
            alike = graph.reformed(self._value(node, domain.run), domain.run.form)
            return graph.picked(
                alike, domain.form, lambda n: graph.apply("*", self._places(domain), n)
            )
        operands = [self._value(x, domain) for x in node.operands]
        match node.primitive:
            case Read(access, symbols):
                source, address = self._place(access)
                is_whole = access.memory.name not in self._resident.slabs
                address = self._from_start(address, domain) if is_whole else address
                words = self._read(
                    source, address, dict(zip(symbols, operands, strict=True)), domain
                )
                return graph.from_words(words, node.dtype)
            case Position(index):
                return self._linear(self._from_start(index, domain), {}, domain)
            case Constant((Size() as size,)):
                return self._scalar(size, node.dtype)
        return legal(graph, node.primitive, node.dtype, operands)

    def _from_start(self, index: Size, domain: Domain) -> Size:
        """A domain counts its lanes from the tile's first, and this counts them from 0."""
        if not (axis := self._resident.lane_axes.get(domain.stage)):
            return index
        each = exact_quotient(domain.stage.extents[axis], self._resident.lanes) or ONE
        return substituted(index, {axis: Size.of(axis) + self.code.size(Size.of(LANES)) * each})

    def _scalar(self, size: Size, dtype: DType = I32) -> Node:
        if is_known_to_host(substituted(size, {str(TILE_ROWS): ONE})):
            return self.graph.constant(size, dtype)
        return self._counter(self.code.let("index", substituted(size, self._turns)), dtype)

    def _places(self, domain: Domain) -> Node:
        """Of its elements in their buffer."""
        graph = self.graph
        if domain.run:
            return graph.apply(
                "minimum", graph.lanes(domain.form, step=1), domain.run.form.count - 1
            )
        return graph.flat_lanes(domain.form)

    def _quotient(self, domain: Domain, divisor: Size) -> Node:
        graph, places = self.graph, self._places(domain)
        if divisor == ONE:
            return places
        middle = graph.apply("+", graph.convert(places, F32), 0.5)
        share = graph.apply("*", middle, graph.apply("/", graph.constant(1, F32), divisor))
        return graph.convert(share, I32, Rounding.FLOOR)

    def _linear(self, index: Size, given: Mapping[str, Node], domain: Domain) -> Node:
        """What changes least is added first, so that it is computed least often."""
        graph, (strides, start) = self.graph, by_variable(substituted(index, domain.fixed))
        terms, unit, reach = list[Node](), ONE, ZERO
        # A step of one axis adds its stride, and takes back all the steps of the next faster one.
        for axis, extent in reversed([*domain.extents.items()]):
            if (jump := (stride := strides.get(axis, ZERO)) - reach) != ZERO:
                terms.append(graph.apply("*", self._quotient(domain, unit), jump))
            unit, reach = unit * extent, stride * extent
        if domain.tap in strides:
            terms.append(graph.lanes(domain.form, strides[domain.tap]))
        if start != ZERO or not (terms or given):
            terms.append(self._scalar(start))
        terms += (graph.apply("*", x, strides[name]) for name, x in given.items())
        return functools.reduce(functools.partial(graph.apply, "+"), terms)

    def _read(
        self, source: Variable, address: Size, given: Mapping[str, Node], domain: Domain
    ) -> Node:
        graph, form = self.graph, domain.form
        is_alike = source.form.runs == form.runs and not domain.tap
        if is_alike and self._facts.are_equal(address, domain.address):
            return self._get(replace(source, form=form))
        rising = [x for x in domain.fixed if self._facts.direction(coefficient(address, x)) == 1]
        rest = substituted(address, dict.fromkeys(rising, ZERO))

        def offsets(size: int) -> Node:
            return graph.reformed(self._linear(rest * size, given, domain), form)

        # The tile's rows are those of the result, whatever it reads from.
        whole = self._get(replace(source, axes=_axes_of(form)))
        return graph.picked(whole, form, offsets, substituted(address - rest, domain.fixed))


def _axes_of(form: Form) -> frozenset[str]:
    return frozenset([LANES] * (form.runs == TILE_ROWS))


def _room(form: Form) -> Size:
    return rounded_up(form.count, 32)


@functools.lru_cache(maxsize=1 << 12)
def _varies(node: Node) -> bool:
    match node.primitive:
        case Read() | Position() | Reduction():
            return True
        case Constant((Size() as size,)):
            return not is_known_to_host(size)
    return any(map(_varies, node.operands))


def _passes(stage: Stage) -> list[list[Node]]:
    """Its reductions in order, with those together that can share a loop."""
    depths: dict[Node, int] = {}
    passes: dict[tuple[int, object], list[Node]] = {}
    for node in stage.elements:
        depths[node] = max((depths[x] for x in node.operands), default=0)
        if isinstance(step := node.primitive, Reduction):
            depths[node] += 1
            passes.setdefault((depths[node], (step.axes, stage.free[node])), []).append(node)
    return [passes[key] for key in sorted(passes, key=lambda key: key[0])]
