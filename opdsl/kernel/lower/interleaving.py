"""Stages in the unified buffer, with the tile's lanes as the fastest axis of every tensor.

What a stage reads in another order then moves in whole blocks, and a reduction folds all its terms
by halves. The price is a transposition on the way in, and one on the way out.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.loops.indices import coefficient, exact_quotient, rounded_up, substituted
from opdsl.kernel.loops.nest import Access, Axes, Memory, Repeat, Stage
from opdsl.kernel.loops.residents import Resident
from opdsl.kernel.lower.reductions import step_of
from opdsl.kernel.lower.residents import LANES, Domain, DomainOf, Residents
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import TILE_ROWS, Form, Picked, count_of
from opdsl.kernel.target.chips import Arch, per_block
from opdsl.numerics.dtypes import BY_SPELLING, F32

_LANE, _BLOCK, _ELEMENT = "#lane_", "#block_", "#element_"
_COPIED = "#copied_"  # the lane that one stands for: those beyond a short tile repeat its last


def pays_to_interleave(resident: Resident, arch: Arch) -> bool:
    """The turns of a loop can make up for the transpositions."""
    return arch.gathers_blocks and any(isinstance(step, Repeat) for step in resident.steps)


class Interleaved(Residents):
    def _arranged(self, form: Form) -> Form:
        self.selector.align(TILE_ROWS, per_block(F32))
        return Form(form.pitch, TILE_ROWS) if form.runs == TILE_ROWS else form

    def _loaded(self, memory: Memory) -> Variable:
        rows = super()._loaded(memory)
        if not (slab := self._resident.slabs.get(memory.name)):
            return rows
        domain = Domain(self.stage, {_ELEMENT: slab, _LANE: TILE_ROWS}, self._arranged(rows.form))
        words = self._read(rows, Size.of(_COPIED) * slab + Size.of(_ELEMENT), {}, domain)
        return Variable(self.selector.vector(words), domain.form, frozenset())

    def _to_store(self, memory: Memory) -> Node:
        extents = {_LANE: TILE_ROWS, _ELEMENT: self._resident.slabs[memory.name]}
        domain = Domain(self.stage, extents, self._form_of(memory))
        return super()._read(self._memories[memory.name], _in_tile(Size.of(_ELEMENT)), {}, domain)

    def _place(self, access: Access) -> tuple[Variable, Size]:
        variable, address = super()._place(access)
        has_lanes = access.memory.name in self._resident.slabs
        return variable, _in_tile(address) if has_lanes else address

    def _share_of_lane(self, stage: Stage) -> tuple[str, Size]:
        """The axis that the lanes are cut from, and how many of its indices each has."""
        axis = self._resident.lane_axes[stage]
        return axis, exact_quotient(stage.extents[axis], self._resident.lanes) or ONE

    def _domain(self, stage: Stage, axes: Axes) -> Domain:
        domain = super()._domain(stage, axes)
        if domain.form.runs != TILE_ROWS:
            return domain
        axis, each = self._share_of_lane(stage)
        extents = {**domain.extents, axis: each, _LANE: TILE_ROWS}
        fixed = {x: ZERO for x, extent in extents.items() if extent == ONE}
        extents = {x: extent for x, extent in extents.items() if x not in fixed}
        return Domain(stage, extents, self._arranged(domain.form), fixed)

    def _reduce(self, nodes: Sequence[Node], axes: Axes, domain_of: DomainOf) -> None:
        over, domain = step_of(nodes[0]).axes, domain_of(axes)
        if _LANE not in domain.extents:
            super()._reduce(nodes, axes, domain_of)
            return
        # The lanes' own axis stays the first, so that a store may find the terms in its domain.
        first, *rest = axes
        inner = domain_of((*over, *axes) if first in domain.extents else (first, *over, *rest))
        count = product(domain.stage.extents[axis] for axis in over)
        for node in nodes:
            terms = self._variable(node.name or "total", node.dtype, inner.form, frozenset())
            self._set([terms], [self._value(node.operands[0], inner)])
            rows = replace(terms, form=Form(count, domain.form.count))
            self._down(step_of(node).operation, rows, count, domain.form)
            self._totals[node] = replace(terms, form=domain.form), domain.address

    def _from_start(self, index: Size, domain: Domain) -> Size:
        if _LANE in domain.extents:
            axis, each = self._share_of_lane(domain.stage)
            index = substituted(index, {axis: Size.of(axis) + Size.of(_COPIED) * each})
        return super()._from_start(index, domain)

    def _places(self, domain: Domain) -> Node:
        places = super()._places(domain)
        if _BLOCK not in domain.extents:
            return places
        return self.graph.apply("minimum", places, product(domain.extents.values()) - 1)

    def _linear(self, index: Size, given: Mapping[str, Node], domain: Domain) -> Node:
        if _COPIED in index.dims:
            lane = super()._linear(Size.of(_LANE), {}, domain)
            given = {_COPIED: self.graph.apply("minimum", lane, count_of(LANES) - 1), **given}
        return super()._linear(index, given, domain)

    def _read(
        self, source: Variable, address: Size, given: Mapping[str, Node], domain: Domain
    ) -> Node:
        if _LANE not in domain.extents:
            return super()._read(source, address, given, domain)
        address, dtype = substituted(address, domain.fixed), source.view.dtype
        is_in_order = self._facts.are_equal(address, domain.address)
        if is_in_order or given or coefficient(address, _LANE) != ONE or dtype.bits > 32:
            return super()._read(source, address, given, domain)
        self.selector.align(TILE_ROWS, each := per_block(dtype))
        extents = {x: extent for x, extent in domain.extents.items() if x != _LANE}
        extents[_BLOCK] = TILE_ROWS // each
        # The call takes eight offsets at a time, so any beyond the last repeat it.
        blocks = Domain(domain.stage, extents, Form(ONE, rounded_up(product(extents.values()), 8)))
        starts = substituted(address, {_LANE: Size.of(_BLOCK) * each}) * (dtype.bits // 8)
        pick, words = Picked(domain.form, is_of_blocks=True), BY_SPELLING[f"i{dtype.bits}"]
        picked = self.graph.add(pick, words, self._get(source), self._linear(starts, {}, blocks))
        return self.graph.bitcast(picked, dtype)


def _in_tile(place: Size) -> Size:
    """From one in a slab."""
    return place * TILE_ROWS + Size.of(_LANE)
