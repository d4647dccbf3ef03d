"""The kernel of one variant: its code, and all that a project must know of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.ascendc import holes, host  # noqa: F401  (the frame of a hole)
from opdsl.kernel.ascendc.checks import MOST_ITEMS, Bound, Check, bound, spec_checks
from opdsl.kernel.ascendc.device import device_code
from opdsl.kernel.ascendc.parts import Context, Cores, Frame, Needs, cores_of, frame_of, together
from opdsl.kernel.ascendc.products import product_frame
from opdsl.kernel.ascendc.scalars import setting_fields
from opdsl.kernel.lengths import with_shape_reports
from opdsl.kernel.loops.holes import Hole
from opdsl.kernel.loops.indices import by_variable, is_known_to_host, substituted
from opdsl.kernel.loops.narrowing import MOST_POSITION
from opdsl.kernel.loops.nest import (
    Access,
    Delegated,
    Pipeline,
    Read,
    Repeat,
    Stage,
    Step,
    leaves_of,
    names_of,
)
from opdsl.kernel.loops.products import Product
from opdsl.kernel.loops.staging import memory_of
from opdsl.kernel.pipeline import Compilation, compiled
from opdsl.kernel.target import cpp, host_scalars
from opdsl.kernel.target.chips import Arch, Target
from opdsl.kernel.target.saturation import saturates_throughout
from opdsl.kernel.tile.routines import TiledKernel
from opdsl.kernel.tile.statements import LibraryCall, Meet, fetched_in

_TOO_MANY = ("the kernel would walk more than 2^46 elements",)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    tier: str
    code: str  # of the variant's file. It defines `Run`
    plan: str  # the end of the host's `Plan`, after the checks
    shared: str  # plain C++ that host and kernel both have
    needs: Needs
    in_place: frozenset[str]  # the outputs that may overwrite the input they update
    cores: Cores
    meets: bool  # its cores wait for each other
    has_workspace: bool
    levels: Compilation = field(compare=False)
    saturates: bool = False  # the mode that its entry point sets

    @property
    def reason(self) -> str:
        return "; ".join(self.needs.notes)


def kernel_of(
    program: Program,
    target: Target,
    attr_fields: Mapping[str, str],
    is_member: bool = False,
    levels: Compilation | None = None,
) -> Kernel:
    """Without `levels` it has the usual schedules."""
    program = with_shape_reports(program)
    levels, arch = levels or compiled(program, target), target.arch
    tiles, leaves = levels.tiles, list(leaves_of(levels.steps))
    context = Context(target, attr_fields, setting_fields(tiles.settings, attr_fields), is_member)
    frames = {
        at: product_frame(step, tiles.stages[at], at, context)
        if isinstance(step, Product)
        else frame_of(step, at, context)
        for at, step in enumerate(leaves)
        if isinstance(step, Delegated)
    }
    inputs, outputs = program.ports_of(Role.INPUT), program.ports_of(Role.OUTPUT)
    stages = [each for each in leaves if isinstance(each, Stage)]
    needs = [
        Needs(notes=tuple(levels.refusals)),
        *(frame.needs for frame in frames.values()),
        host.needs_of(tiles, context),
        Needs(
            notes=tuple(_notes(tiles, frames)),
            checks=tuple(_checks(program, levels, stages)),
            sizes=tuple(_sizes(stages)),
        ),
    ]
    plan = host.plan_code(tiles, frames, context)
    if host_scalars.need_rounding(
        [plan, *(x.condition or "" for x in spec_checks(program, attr_fields))]
    ):
        needs.append(
            Needs(
                files=(("op_host/opdsl_rounding.h", "host/rounding.h"),),
                host_includes=("opdsl_rounding.h",),
            )
        )
    return Kernel(
        tier=_tier(tiles),
        code=device_code(tiles, frames, list(map(memory_of, inputs + outputs)), context),
        plan=plan,
        shared="".join(frame.shared for frame in frames.values()),
        needs=_in_own_dims(together(needs), levels.limits),
        in_place=frozenset(x.name for x in outputs if may_update(x, levels, arch)),
        cores=cores_of(tiles, frames, arch),
        meets=arch.meets and bool(tiles.statements(Meet)),
        has_workspace=tiles.has_workspace,
        levels=levels,
        # Generated code relies on the mode of IEEE 754.
        saturates=all(isinstance(x, Hole) for x in leaves) and saturates_throughout(program),
    )


def _in_own_dims(needs: Needs, limits: Mapping[str, Size]) -> Needs:
    """The checks come before the host derives any dim, so each such dim's limit stands for it."""

    def widest(check: Check) -> Check:
        if not isinstance(check, Bound):
            return check
        message = (x if isinstance(x, str) else substituted(x, limits) for x in check.message)
        factors = [substituted(each, limits) for each in check.factors]
        return bound(factors, check.most, (*message,), check.hint)

    sizes = (substituted(size, limits) for size in needs.sizes)
    return (
        replace(needs, checks=(*map(widest, needs.checks),), sizes=(*sizes,)) if limits else needs
    )


def _tier(tiles: TiledKernel) -> str:
    if any(isinstance(stage.delegated, Hole) for stage in tiles.stages):
        return "skeleton"
    calls = any(isinstance(x.delegated, Product) and x.delegated.is_called for x in tiles.stages)
    return "library" if calls or tiles.statements(LibraryCall) else "fused"


def _notes(tiles: TiledKernel, frames: Mapping[int, Frame]) -> Iterator[str]:
    if (count := len(tiles.stages) - len(tiles.choices)) > 1:
        yield f"{count} stages"
        if joined := sum(len(stage.replaces) for stage in tiles.stages):
            yield f"{joined} of them may run as one, in the unified buffer"
    elif _tier(tiles) == "fused" and not frames:
        yield "one pass over its tensors"
    for stage in tiles.stages:
        for routine in stage.routines:
            for step in routine.slow_steps:
                is_usual = step in stage.routines[0].slow_steps
                when = "" if is_usual else " if the unified buffer cannot hold what it picks from"
                yield f"{step} is slow{when}, since it runs on the scalar unit"


def _checks(program: Program, levels: Compilation, stages: Sequence[Stage]) -> Iterator[Check]:
    bounds = [x for x in dict.fromkeys(levels.position_bounds) if is_known_to_host(x)]
    for size in bounds:
        if not any(
            each != size and each.is_at_least(size) for each in (*bounds, Size.of(MOST_POSITION))
        ):
            rule = "the kernel counts positions in 32 bits, and these may reach "
            yield bound([size], MOST_POSITION, (rule, size))
    for port in (each for each in program.ports if each.length):
        limit = port.type.shape[port.length_axis]
        yield bound([limit], MOST_POSITION, (f"the length of `{port.name}` may pass 2^31 - 1",))
    for stage in stages:
        for axes in dict.fromkeys(
            [*(frozenset(x.axes) for x in stage.stores), *stage.free.values()]
        ):
            if len(axes) > 1:
                yield bound(
                    [stage.extents[x] for x in stage.axes if x in axes], MOST_ITEMS, _TOO_MANY
                )
    yield from _gathers_checks(levels.steps, levels.limits)
    for memory in levels.tiles.workspaces:
        yield bound(memory.shape or (ONE,), MOST_ITEMS, _TOO_MANY)


def _gathers_checks(
    steps: Sequence[Step], limits: Mapping[str, Size], turns: Sequence[Size] = ()
) -> Iterator[Check]:
    """`turns` are those of the loops around the steps."""
    for step in steps:
        if isinstance(step, Repeat):
            count = step.count if type(step) is Repeat else None
            own = [count] if isinstance(count, Size) and is_known_to_host(count) else []
            yield from _gathers_checks(step.test + step.body, limits, [*turns, *own])
        elif isinstance(step, Stage):
            for node in step.elements:
                if isinstance(read := node.primitive, Read):
                    counts = (step.extents[x] for x in step.axes if x in step.free[node])
                    yield from _tables_checks(read, [*turns, *counts], limits)


def _tables_checks(
    read: Read, counts: Sequence[Size], limits: Mapping[str, Size]
) -> Iterator[Check]:
    """No index is in the range of an empty table, and the spec does not skip these."""
    extents = (substituted(count, limits) for count in counts)
    is_idle = "".join(f" || {cpp.size(x)} == 0" for x in extents if not x.is_at_least(1))
    for limit in read.limits:
        if not limit.is_at_least(1) and is_known_to_host(limit) and limit not in read.unsure:
            message = f"the kernel cannot gather from an empty `{read.access.memory.name}`"
            yield Check(f"({cpp.size(substituted(limit, limits))} >= 1{is_idle})", (message,))


def _sizes(stages: Sequence[Stage]) -> Iterator[Size]:
    """Those from which the kernel works out its addresses."""
    for stage in stages:
        for access in stage.accesses:
            strides, start = by_variable(access.address)
            sizes = (start, *strides.values(), *(stage.extents[axis] for axis in stage.axes))
            yield from (size for size in sizes if is_known_to_host(size))


def may_update(output: Port, levels: Compilation, arch: Arch) -> bool:
    """Whether each tile overwrites only what it has read itself, and no other tile reads."""
    steps = leaves_of(levels.steps)
    users = [x for x in steps if {output.name, output.updates} & names_of([*x.reads, *x.writes])]
    readers = [x for x in users if output.updates in names_of(x.reads)]
    if not output.updates or len(readers) > 1:
        return False
    # Panels may overlap, and so be updated twice.
    if any(x in users for x in leaves_of([x for x in levels.steps if isinstance(x, Pipeline)])):
        return False
    if len(users) == 1 and isinstance(users[0], Hole):
        return users[0].reads_as_it_writes(output.updates, output.name)
    # A chip that reads whole blocks would read what another core is writing.
    if not arch.copies_bytes or not all(isinstance(x, Stage) for x in users):
        return False
    # Every core may fetch a scalar, even one that has no job, and no store waits for that.
    if any(output.updates in fetched_in(routine.body) for routine in levels.tiles.routines):
        return False
    for stage in (each for each in readers if isinstance(each, Stage)):
        stores = [x for x in stage.stores if x.access.memory.name == output.name]
        inner = {frozenset(x.axes) for x in stage.stores} - {frozenset(stage.outer)}
        places = {_bit_of(x.access, at) for x in stores for at in range(len(x.values))}
        reads = (_bit_of(x.access) for x in stage.loads if x.access.memory.name == output.updates)
        if len(inner | {frozenset(x.axes) for x in stores}) > 1 or not places.issuperset(reads):
            return False
    return True


def _bit_of(access: Access, offset: int = 0) -> Size:
    """A view may count the same memory in another dtype."""
    return (access.address + offset) * access.memory.dtype.bits
