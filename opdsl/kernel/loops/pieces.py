"""A row that a stage also uses in pieces is reduced in those, so that both share the loads."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import by_variable, exact_quotient, substituted
from opdsl.kernel.loops.nest import (
    Access,
    Axes,
    Position,
    Read,
    Reduction,
    Stage,
    Store,
    bound_axes,
    takes_a_loop,
)
from opdsl.kernel.loops.tracing import Tracer


def in_pieces(stage: Stage, tracer: Tracer, dims: Mapping[str, Size] | None = None) -> Stage:
    """`dims` are those for which its addresses have other values."""
    cutter = _Cutter(tracer, stage, dims or {}) if is_plain(stage) else None
    return cutter.stage(stage, {}) if cutter and cutter.cuts else stage


def is_plain(stage: Stage) -> bool:
    """Whether it has no indices, and no loops but reductions."""
    loops = (x.primitive for x in stage.elements if takes_a_loop(x))
    return not any(x.symbols for x in stage.loads) and all(isinstance(x, Reduction) for x in loops)


class Substitution:
    """Gives the elements of a plain stage other values for some of their axes."""

    def __init__(self, tracer: Tracer, dims: Mapping[str, Size] | None = None) -> None:
        """Addresses and positions also get other values for `dims`."""
        self._tracer, self._dims = tracer, dims or {}
        self._done: dict[tuple[Node, frozenset[tuple[str, Size]]], Node] = {}

    def stage(self, stage: Stage, names: Mapping[str, str]) -> Stage:
        values = {old: Size.of(new) for old, new in names.items()}

        def renamed(axes: Axes) -> Axes:
            return tuple(names.get(axis, axis) for axis in axes)

        def store(own: Store) -> Store:
            new = tuple(self._at(x, values) for x in own.values)
            return Store(self._moved(own.access, values), renamed(own.axes), new, own.operation)

        return Stage(tuple(map(store, stage.stores)), renamed(stage.outer), stage.extents)

    def _moved(self, access: Access, values: Mapping[str, Size]) -> Access:
        return replace(access, address=substituted(access.address, {**values, **self._dims}))

    def _at(self, node: Node, values: Mapping[str, Size]) -> Node:
        tracer = self._tracer
        values = {axis: x for axis, x in values.items() if axis in tracer.free[node]}
        if (key := (node, frozenset(values.items()))) not in self._done:
            self._done[key] = self._in_place_of(node, self._made(node, values))
        return self._done[key]

    def _in_place_of(self, node: Node, new: Node) -> Node:
        new.name = new.name or node.name
        if node in (origins := self._tracer.origins):
            origins.setdefault(new, origins[node])
        return new

    def _made(self, node: Node, values: Mapping[str, Size]) -> Node:
        step = node.primitive
        if isinstance(step, Read):
            step = replace(step, access=self._moved(step.access, values))
        elif isinstance(step, Position):
            step = Position(substituted(step.index, {**values, **self._dims}))
        return self._tracer.add(step, node.dtype, *(self._at(x, values) for x in node.operands))


class _Piece(NamedTuple):
    """The places `start + step * axis` of a row."""

    start: Size
    step: Size
    axis: str


class _Cutter(Substitution):
    def __init__(self, tracer: Tracer, stage: Stage, dims: Mapping[str, Size]) -> None:
        super().__init__(tracer, dims)
        self._stage = stage
        found = (
            (x, self._pieces(x.operands[0], step.axes[-1], {*step.axes[:-1], *stage.outer}))
            for x in stage.elements
            if isinstance(step := x.primitive, Reduction) and tracer.free[x] == {*stage.outer}
        )
        self.cuts = {node: pieces for node, pieces in found if pieces}

    def _made(self, node: Node, values: Mapping[str, Size]) -> Node:
        if node not in self.cuts:
            return super()._made(node, values)
        tracer, step, pieces = self._tracer, cast(Reduction, node.primitive), self.cuts[node]
        (term,), (*others, row) = node.operands, step.axes
        combine = functools.partial(tracer.add, Elementwise(step.operation), node.dtype)

        def along(axis: str) -> Node:
            places = (x.start + x.step * Size.of(axis) for x in pieces if x.axis == axis)
            terms = functools.reduce(combine, (self._at(term, {row: x}) for x in places))
            own = tracer.add(replace(step, axes=(*others, axis)), node.dtype, terms)
            return self._in_place_of(node, own)

        return functools.reduce(combine, map(along, dict.fromkeys(x.axis for x in pieces)))

    def _pieces(self, term: Node, row: str, taken: set[str]) -> list[_Piece] | None:
        """Between them they have each place of the row once. Their axes are not `taken`."""
        tracer, extents = self._tracer, self._stage.extents
        around = walk([term], lambda x: x.operands if row in tracer.free[x] else ())
        elements = [x for x in around if row in tracer.free[x]]
        reads = [x.primitive.access for x in elements if isinstance(x.primitive, Read)]
        if any(x.strip or x.memory.dtype.bits < 8 for x in reads):  # they cannot start anywhere
            return None
        length = substituted(extents[row], self._dims)
        taken = taken.union([row], *map(bound_axes, elements))
        for access in reads:
            used = [x for x in self._uses(access, row) if x.axis not in taken]
            for _, step, axis in used:
                turns = [x for x in used if x[1:] == (step, axis)]
                are_all = {x.start for x in turns} == {*map(Size.of, range(len(turns)))}
                fills = tracer.facts.are_equal(extents[axis] * step, length)
                if step == Size.of(len(turns)) != ONE and are_all and fills:
                    return turns
            if runs := self._with_gaps([x for x in used if x.step == ONE], length, taken):
                return runs
        return None

    def _uses(self, whole: Access, row: str) -> Iterator[_Piece]:
        first = substituted(whole.address, {row: ZERO})
        for other in (x.access for x in self._stage.loads if x.access.memory == whole.memory):
            place = exact_quotient(other.address - first, whole.stride(row))
            steps, start = by_variable(place or ZERO)
            match [*steps.items()]:
                case [(str(axis), step)]:
                    yield _Piece(start, step, axis)

    def _with_gaps(self, runs: list[_Piece], length: Size, taken: set[str]) -> list[_Piece]:
        """Those that follow each other, and one more for each stretch that they leave out."""
        facts, domains, found, at = self._tracer.facts, self._tracer.domains, list[_Piece](), ZERO

        def gap_to(end: Size) -> list[_Piece]:
            is_closed = facts.are_equal(at, end)
            return [] if is_closed else [_Piece(at, ONE, domains.axis(end - at, taken))]

        def fits(run: _Piece) -> bool:
            spare = length - run.start - domains.extents[run.axis]
            return run not in found and facts.is_natural(run.start - at) and facts.is_natural(spare)

        while later := [*filter(fits, runs)]:
            firsts = (x for x in later if all(facts.is_natural(y.start - x.start) for y in later))
            run = next(firsts, later[0])
            found += [*gap_to(run.start), run]
            at = run.start + domains.extents[run.axis]
        return found + gap_to(length) if found else []
