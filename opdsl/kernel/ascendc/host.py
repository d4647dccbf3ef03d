"""The end of the host's `Plan`: its scalars, each stage's tiles, and the workspace."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.ascendc import calls
from opdsl.kernel.ascendc.device import tile_variables
from opdsl.kernel.ascendc.parts import Context, Field, Frame, Needs, cores_of, together
from opdsl.kernel.ascendc.scalars import host_arrays
from opdsl.kernel.loops.holes import Hole
from opdsl.kernel.loops.indices import total
from opdsl.kernel.schedule.blocking import CubeRates
from opdsl.kernel.schedule.cost import (
    CYCLE,
    Cost,
    Turns,
    bytes_read,
    cost_of,
    host_rates,
    workspace_bytes,
)
from opdsl.kernel.target import cpp, host_scalars
from opdsl.kernel.tile.cube import PARTIAL_SUMS
from opdsl.kernel.tile.pruning import variables_of
from opdsl.kernel.tile.routines import BUFFER_STEP, EXCHANGE, Routine, TiledKernel, TiledStage
from opdsl.kernel.tile.statements import Meet, statements_in

_EXCHANGES = {
    EXCHANGE: ("the partial results of a team", "tiler.exchangedBytes"),
    PARTIAL_SUMS: ("the partial sums of a product", "blocker.partialBytes"),
}


def needs_of(kernel: TiledKernel, context: Context) -> Needs:
    fields = [Field("opdsl::Tiles", "stages", shape=(len(kernel.stages),))]
    fields += [Field("int64_t", f"dim_{name}", "set by Plan") for name in kernel.derived]
    if kernel.has_workspace:
        fields.append(Field("int64_t", "workspaceBytes"))
        count = len(kernel.workspaces) + max(len(kernel.exchanges), 1)
        fields.append(Field("int64_t", "workspaceAt", "each temporary's offset", (count + 1,)))
    for array, keys in host_arrays(kernel.settings).items():
        kind = "float" if array == "hostScalars" else "int64_t"
        fields.append(Field(kind, array, "of dims and attrs", (len(keys),)))
    tiler = Needs(
        files=(("op_host/opdsl_tiler.h", "host/tiler.h"),), host_includes=("opdsl_tiler.h",)
    )
    has_holes = any(isinstance(stage.delegated, Hole) for stage in kernel.stages)
    return together(
        [
            Needs(fields=tuple(fields), tile_ranks=tuple(len(x.sizes) for x in kernel.routines)),
            *[tiler] * (bool(kernel.routines) or has_holes),
            *calls.needs_of(kernel, context.target),
        ]
    )


def plan_code(kernel: TiledKernel, frames: Mapping[int, Frame], context: Context) -> str:
    return "\n".join(cpp.indented(_lines(kernel, frames, context)))


def _lines(kernel: TiledKernel, frames: Mapping[int, Frame], context: Context) -> Iterator[str]:
    arch = context.target.arch
    yield from (f"t.dim_{name} = {cpp.size(size)};" for name, size in kernel.derived.items())
    for key, node in kernel.settings.items():
        if host_scalars.is_computed(node):
            value = host_scalars.spell(node, lambda attr: f"t.{context.attr_fields[attr]}")
            yield f"{context.settings[key]} = {value};" + f"  // {key}" * key.isidentifier()
    if not arch.meets and any(isinstance(each, Meet) for each in statements_in(kernel.body)):
        yield "chip.cores = 1;  // this chip's cores cannot wait for each other between stages"
    on_cube = [frame for frame in frames.values() if frame.cores == "cube"]
    if len(on_cube) < len(kernel.stages):
        rates = ", ".join(f"{x:.10g}" for x in host_rates(kernel, arch))
        yield f"Tiler tiler(chip, Rates{{{rates}}});"
    for number, stage in enumerate(kernel.stages):
        if stage.replaces:
            yield from _replacing(stage, number, context)
        elif number not in frames:
            yield from _tiling(stage, number, context)
            if any(number in other.replaces for other in kernel.stages):
                yield f"const Price price{number} = tiler.Chosen();"
        elif frames[number].cores == "vector":
            yield from frames[number].plan.splitlines()
    if cores_of(kernel, frames, arch) == "mixed":
        yield "t.cores = (t.cores + 1) / 2;  // each cube core has two vector cores"
    if arch.cube and kernel.cube_routines:
        yield f"Blocker blocker(chip, CubeRates{{{', '.join(map(str, CubeRates.of(arch)))}}});"
    for frame in on_cube:
        yield from frame.plan.splitlines()
    sizes = {x.name: f"RoundUp({cpp.size(x.byte_count)}, 512)" for x in kernel.workspaces}
    for number, names in _spared(kernel).items():
        sizes |= {
            x: f"t.stages[{number}].routine < 0 ? {sizes[x]} : 0" for x in sizes if x in names
        }
    sizes |= dict(_EXCHANGES[name] for name in kernel.exchanges)
    if sizes:
        yield "t.workspaceBytes = t.workspaceAt[0] = 0;"
    for at, (name, size) in enumerate(sizes.items(), start=1):
        yield f"t.workspaceAt[{at}] = t.workspaceBytes += {size};  // {name}"


def _spared(kernel: TiledKernel) -> dict[int, set[str]]:
    """For each stage that replaces others, the memories that only those use."""

    def used_by(numbers: Iterable[int]) -> set[str]:
        stages = [kernel.stages[at] for at in numbers]
        return {memory.name for x in stages for memory in (*x.reads, *x.writes)}

    replacing = {at: kernel.stages[at].replaces for at in kernel.choices.values()}
    everything = {*range(len(kernel.stages))}
    return {at: used_by(own) - used_by(everything - {*own}) for at, own in replacing.items()}


def _tiling(stage: TiledStage, number: int, context: Context) -> Iterator[str]:
    for routine in stage.routines:
        yield from _trial(routine, stage, context)
    yield f"if (!tiler.Choose(t.stages[{number}], t.cores)) {{"
    if not context.target.arch.copies_bytes:
        yield "    if (chip.cores > 1) {  // one core alone can store runs of under a block"
        yield from ("        chip.cores = 1;", "        return Plan(t, chip);", "    }")
    refusal = f"no tile of `{stage.writes[0].name}` fits the unified buffer"
    yield f"    return {cpp.string(refusal)};"
    yield "}"
    for choice, routine in enumerate(stage.routines):
        if lines := calls.tiling(routine, number, context.target):
            yield f"if (t.stages[{number}].routine == {choice}) {{"
            variables = tile_variables(routine, {size.name for size in routine.sizes})
            yield from cpp.indented(
                [f"const Tiles& tiles = t.stages[{number}];", *variables, *lines]
            )
            yield "}"


def _replacing(stage: TiledStage, number: int, context: Context) -> Iterator[str]:
    for routine in stage.routines:
        yield from _trial(routine, stage, context)
    others = ", ".join(f"{{price{at}, {cpp.size(n)}}}" for at, n in stage.replaces.items())
    meeting = round(context.target.arch.assumed_rates.signal)
    yield f"tiler.ChooseInPlaceOf({{{others}}}, {meeting}, t.stages[{number}], t.cores);"


def _trial(routine: Routine, stage: TiledStage, context: Context) -> Iterator[str]:
    ranges = ", ".join(
        f"{{{cpp.size(x.extent)}, {x.granule}, {x.most}, {x.pinned}}}" for x in routine.sizes
    )
    may_share = str(routine.exchanged != ZERO).lower()
    cost = cost_of(routine, stage, context.target.arch.assumed_rates)
    sizes = (routine.jobs, routine.byte_count, routine.naturals, routine.exchanged)
    variables = tile_variables(routine, variables_of((sizes, cost.steps, cost.sizes)))
    lines, parts = [f"price.jobs = {cpp.size(routine.jobs)};"], cpp.Parts()
    lines += [f"price.steps = {cpp.size(cost.steps)};"] * (cost.steps != ZERO)
    lines += [
        f"price.workspaceBytes = {cpp.size(x)};" for x in [workspace_bytes(stage)] if x != ZERO
    ]
    lines += _room(routine, parts)
    lines += [f"price.exchanged = {cpp.size(routine.exchanged)};"] * (routine.exchanged != ZERO)
    lines += [f"price.isPossible &= {cpp.size(size, parts)} >= 0;" for size in routine.naturals]
    lines += calls.pricing(routine, context.target)
    read, inputs, streams = map(cpp.size, bytes_read(stage))
    lines += [f"price.readBytes = {read};", f"price.inputBytes = {inputs};"]
    lines += [f"price.streamBytes = {streams};", *_time(cost, parts)]
    pricing = "[&](const Tiles& tiles, Price& price)"
    yield f"tiler.Try({{{ranges}}}, /* mayShare */ {may_share}, {pricing} {{"
    yield from cpp.indented([*variables, *parts.definitions, *lines])
    yield f"}}, Pins{{{', '.join(map(str, routine.pins))}}});" if any(routine.pins) else "});"


def _time(cost: Cost, parts: cpp.Parts) -> Iterator[str]:
    def times(turns: Turns) -> str:
        return " * ".join(["1.0", *(cpp.grouped(x, parts) for x in turns)])

    yield from (f"price.tiles = std::max(price.tiles, {times(x)});" for x in cost.tiles if x)
    for at, (turns, demand) in enumerate(cost.demands.items()):
        yield f"{'double ' * (not at)}turns = {times(turns)};"
        if demand.computing != ZERO:
            yield f"price.computing += turns * {cpp.grouped(demand.computing, parts)} / {CYCLE};"
        counts = {
            "calls": demand.calls,
            "flips": Size.of(demand.flips),
            "meetings": Size.of(demand.meetings),
        }
        yield from (
            f"price.{x} += turns * {cpp.grouped(n, parts)};" for x, n in counts.items() if n != ZERO
        )
        for copy, count in demand.copies.items():
            sizes = (cpp.size(x, parts) for x in copy[:-1])
            arguments = [f"turns * {count}" if count > 1 else "turns", *sizes]
            yield f"price.Copy({', '.join(arguments)}, k{copy.way});"


def _room(routine: Routine, parts: cpp.Parts) -> Iterator[str]:
    """One term for all the buffers of each count."""
    groups: dict[Size, dict[str, Size]] = {}
    for name, buffer in routine.buffers.items():
        groups.setdefault(buffer.count, {})[name] = replace(buffer, count=ONE).byte_count
    for count, sizes in groups.items():
        steps = cpp.grouped(ceil_div(count, BUFFER_STEP), parts)
        each = cpp.grouped(total(sizes.values()))
        yield f"price.bytes += {steps} * {each};  // {', '.join(sizes)}"
