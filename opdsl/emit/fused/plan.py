"""The fused kernel of one variant."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from opdsl.emit.fused.elements import Access, Form, Write
from opdsl.emit.fused.graph import Graph
from opdsl.emit.fused.legalising import Legaliser
from opdsl.emit.fused.limits import addresses, block_rows, copy_checks, fewest_rows, walk_check
from opdsl.emit.fused.listing import Lister, Listing
from opdsl.emit.fused.narrowing import Narrower
from opdsl.emit.fused.nest import Nest, plan_nest
from opdsl.emit.fused.placement import Margin
from opdsl.emit.fused.schedule import Schedule, prepared_values
from opdsl.emit.fused.selection import Selector, Value
from opdsl.emit.fused.size_facts import SizeFacts
from opdsl.emit.fused.streams import Buffer, Stream, Streams
from opdsl.emit.fused.tracing import Trace, trace
from opdsl.ir.nodes import walk
from opdsl.ir.primitives.elementwise import Bitcast
from opdsl.ir.program import Program
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.kernel import Field, Kernel, with_headers_for
from opdsl.kernel.target.chips import BLOCK_BYTES, Target
from opdsl.numerics.dtypes import BOOL

_FILES = {
    "op_kernel/opdsl_walk.h": "fused/walk.h",
    "op_kernel/opdsl_windows.h": "fused/windows.h.j2",
    "op_kernel/opdsl_row_ops.h": "fused/row_ops.h.j2",
    "op_host/opdsl_row_split.h": "fused/row_split.h",
}
_CIRCULAR = {"op_kernel/opdsl_circular.h": "fused/circular.h"}
_FIELDS = (
    Field("int64_t", "splitRows", "into how many tiles"),
    Field("int64_t", "splitCols"),
    Field("int64_t", "splitBuffers", "of a queue"),
)


@dataclass(frozen=True, kw_only=True)
class Fused(Kernel):
    """Another tier embeds one by including `tiles.j2`, `plan.j2` and `body.j2` as `kernel`."""

    tier = "fused"
    handles: ClassVar = {"Inputs": "in", "Held": "held", "Outputs": "out", "Work": "work"}

    nest: Nest
    granule: int
    reductions: int
    inputs: tuple[Stream, ...]
    held: tuple[Stream, ...]
    held_keys: tuple[Stream, ...]  # if none of these moves, no held stream does
    held_moves: bool  # from job to job, which earns it two buffers
    held_from: int  # the first pass that needs it
    outputs: tuple[Stream, ...]
    margins: tuple[Margin, ...]
    work: tuple[Buffer, ...]
    scratch: str  # its size in C++
    prepare: Listing
    compute: Listing
    host_scalars: tuple[str, ...]
    host_attrs: tuple[str, ...]
    fewest_rows: int
    block_rows: tuple[tuple[Size, int], ...]

    @property
    def writes_columns(self) -> bool:
        return any(stream.form is Form.TILE for stream in self.outputs)

    @property
    def shelves(self) -> dict[str, Sequence[Buffer]]:
        groups = (self.inputs, self.held, self.outputs, self.work)
        return {name: group for name, group in zip(self.handles, groups, strict=True) if group}

    @staticmethod
    def bits_by_form(buffers: Sequence[Buffer]) -> list[int]:
        return [sum(buffer.bits for buffer in buffers if buffer.form is form) for form in Form]


def plan_fused(program: Program, target: Target) -> Fused:
    facts, arch = SizeFacts(program), target.arch
    traced = trace(program, facts)
    nest = plan_nest(traced, facts)
    legaliser = Legaliser(graph := Graph(arch, nest))
    narrower = Narrower()
    writes = legaliser.run(narrower.run(traced.writes))
    selector = Selector(graph)
    results, prepared = _select(selector, writes)
    schedule = Schedule(list(results), prepared)
    streams = Streams(nest, schedule, results, selector.type_of)
    lister = Lister(schedule, streams.places, selector.type_of)

    accesses = list(streams.accesses.values())
    prepare, compute = lister.listing([schedule.prepare]), lister.listing(schedule.sections)
    scalars = selector.host_scalars
    scalar_field = Field("float", "hostScalars", "of dims and attrs", (len(scalars),))
    stored = list(results.values())
    kernel = Fused(
        reason=_summary(nest, schedule),
        checks=(
            walk_check(nest),
            *narrower.checks,
            *legaliser.checks,
            *copy_checks(nest, accesses, traced.margins, arch),
        ),
        sizes=tuple(addresses(nest, accesses, traced.margins)),
        fields=(*_FIELDS, scalar_field) if scalars else _FIELDS,
        files=_FILES | _CIRCULAR if prepare.uses_circular or compute.uses_circular else _FILES,
        shared_includes=("opdsl_walk.h",),
        host_includes=("opdsl_row_split.h",),
        # A chip that reads whole blocks would read what another core is writing.
        in_place=_in_place(program, traced) if arch.copies_bytes else frozenset(),
        nest=nest,
        granule=_granule(schedule),
        reductions=len(schedule.sections) - 1,
        inputs=streams.inputs,
        held=streams.held,
        held_keys=streams.held_keys,
        held_moves=streams.held_moves,
        held_from=_first_section(schedule, prepared | set(streams.held_values)),
        outputs=streams.outputs,
        margins=traced.margins,
        work=tuple(Buffer(name, slot.form, slot.bits) for slot, name in lister.slot_names.items()),
        scratch=_scratch(schedule),
        prepare=prepare,
        compute=compute,
        host_scalars=tuple(scalar.expression for scalar in scalars),
        host_attrs=tuple(sorted({name for scalar in scalars for name in scalar.attrs})),
        fewest_rows=fewest_rows(nest, stored, arch),
        block_rows=block_rows(nest, stored, arch),
    )
    return with_headers_for(kernel.host_scalars, kernel)


def _select(selector: Selector, writes: Sequence[Write]) -> tuple[dict[Value, Access], set[Value]]:
    """The value that each store takes, and the values that are prepared ahead of `Compute`."""
    graph = selector.graph
    for node in walk(write.value for write in writes):  # in order, to keep the recursion shallow
        form = graph.forms[node]
        if form and node.dtype is not BOOL and not isinstance(node.primitive, Bitcast):
            selector.vector(node, form)
    uses = [selector.vector(write.value, graph.nest.form(write.access)) for write in writes]
    prepared = prepared_values([use.value for use in uses], graph.nest.is_held)
    results: dict[Value, Access] = {}
    for write, use in zip(writes, uses, strict=True):
        value = use.value
        has_a_buffer = value.access or value.reduces or value in prepared or value in results
        results[selector.copy(use) if has_a_buffer else value] = write.access
    return results, prepared


def _granule(schedule: Schedule) -> int:
    """Rows start on a block in every dtype. Masks have no rows."""
    rowed = (Form.TILE, Form.COLUMNS, Form.LANES)
    widths = (v.dtype.bits for v in schedule.values if v.form in rowed and v.dtype is not BOOL)
    return BLOCK_BYTES * 8 // min([32, *widths])


def _scratch(schedule: Schedule) -> str:
    needs = {value.scratch for value in schedule.values if value.scratch}
    needs -= {"Spread"} if "Reduce" in needs else set()
    needs -= {"Spread", "Reduce"} if "Fold" in needs else set()
    sizes = [f"capacity.{need}Bytes()" for need in sorted(needs)]
    return functools.reduce("Max({}, {})".format, sizes) if sizes else ""


def _first_section(schedule: Schedule, values: set[Value]) -> int:
    readers = (
        number
        for number, section in enumerate(schedule.sections)
        if any(values.intersection(call.sources) for call in section.calls)
    )
    return next(readers, 0)


def _in_place(program: Program, traced: Trace) -> frozenset[str]:
    """An output may overwrite its input if each tile reads only what it writes itself."""

    def places(accesses: Iterable[Access], tensor: str | None) -> set[tuple[object, ...]]:
        return {(a.start, a.strides, a.width, a.step) for a in accesses if a.tensor == tensor}

    written = [write.access for write in traced.writes if write.access.width]
    with_margins = {margin.tensor for margin in traced.margins}
    return frozenset(
        port.name
        for port in program.ports
        if port.updates
        and port.name not in with_margins
        and places(traced.reads, port.updates) <= places(written, port.name)
    )


def _summary(nest: Nest, schedule: Schedule) -> str:
    reductions = sum(value.reduces for value in schedule.values)
    rows = nest.slow_extent * nest.rows.extent * nest.fast_extent
    shape = f"one run of {nest.cols}" if rows == ONE else f"{rows.grouped()} rows of {nest.cols}"
    return shape + (f", with {reductions} reduction{'s' * (reductions > 1)}" if reductions else "")
