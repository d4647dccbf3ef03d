"""Compiles a kernel as a schedule's text says, or tells why that does not fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opdsl.ir.program import Program
from opdsl.kernel.errors import Unfusable, Unsupported
from opdsl.kernel.estimate.tiling import Tilings
from opdsl.kernel.loops.holes import Hole
from opdsl.kernel.loops.nest import Stage, leaves_of
from opdsl.kernel.loops.products import Product
from opdsl.kernel.pinned_blocks import with_blocks
from opdsl.kernel.pipeline import Compilation, compiled, named_tensors, rescheduled
from opdsl.kernel.schedule.choosing import every_schedule
from opdsl.kernel.schedule.printer import written_by
from opdsl.kernel.schedule.reading import AXES, Block, KernelText, StageText, spelt_dims
from opdsl.kernel.schedule.schedule import SWITCHES, TILE_SIZES, Schedule, Structure
from opdsl.kernel.target.chips import Arch, Target
from opdsl.kernel.tile.routines import DEPTH, PARTS, Routine, TiledStage
from opdsl.support.errors import error, suggestion_or_list

_WALK = {*AXES.values(), *(name for name, _ in SWITCHES.values())}
_AFRESH = "`opdsl emit --show schedule` prints the stages; a line such as `store` changes them"
_WORDS = {name: words for words, (name, _) in SWITCHES.items()}


def pinned(
    usual: Compilation,
    program: Program,
    target: Target,
    text: KernelText,
    cases: Sequence[Mapping[str, int]],
) -> Compilation:
    """What the text leaves out stays as usual. The dims of each case must find a tiling."""
    levels = _structured(usual, program, target, text)
    stages = list(leaves_of(levels.steps))
    for number, own in text.stages.items():
        if number >= len(stages):
            raise error(f"the kernel's last stage is {len(stages) - 1}", own.span, _AFRESH)
        if own.writes != (written := written_by(stage := stages[number])):
            raise error(f"stage {number} writes {written}", own.span, _AFRESH)
        if isinstance(stage, Stage) and not own.blocks:
            raise error(f"stage {number} has a schedule", own.span, _AFRESH)
        if isinstance(stage, Product) and own.blocks:
            levels = with_blocks(levels, stage, own, target, cases)
        elif isinstance(stage, Hole) and own.blocks:
            raise error(f"stage {number} is a hole, and has no schedule", own.span, _AFRESH)
        elif isinstance(stage, Stage):
            before, levels = levels, _with_stage(levels, stage, own, target.arch)
            if levels.schedules[stage] != before.schedules[stage]:
                _check_stage(levels, stage, own, target, cases)
    return levels


def _structured(
    usual: Compilation, program: Program, target: Target, text: KernelText
) -> Compilation:
    structure = Structure((*text.stored,), **{k: x.value for k, x in text.structure.items()})
    if structure == usual.structure:
        return usual
    if structure.has_own_code and target.options.given:
        span = text.structure["has_own_code"].span
        raise error(f"--option {min(target.options.given)} is for a call of the library", span)
    plain = replace(structure, stored=())
    levels = usual if plain == usual.structure else compiled(program, target, plain)
    names = {str(x.name) for x in named_tensors(levels.steps, levels.lowering.stager).values()}
    for name, span in text.stored.items():
        if name not in names:
            hint = suggestion_or_list(name, sorted(names))
            raise error(f"no vector code of this kernel computes `{name}`", span, hint)
    levels = compiled(program, target, structure) if text.stored else levels
    if levels.has_holes and not usual.has_holes:
        raise error(f"the kernel would be a skeleton: {'; '.join(levels.refusals)}", text.span)
    return levels


def _with_stage(levels: Compilation, stage: Stage, text: StageText, arch: Arch) -> Compilation:
    usual, schedules = levels.schedules[stage], []
    for at, block in enumerate(text.blocks):
        if _WALK.isdisjoint(block.lines):
            schedule = usual[min(at, len(usual) - 1)]
        elif (schedule := _walk(block, stage)) not in usual:
            _check_walk(schedule, block, levels, stage, arch)
        schedules.append(block.pinning(schedule))
    try:
        return rescheduled(levels, stage, schedules)
    except (Unsupported, Unfusable) as failure:
        reason = str(failure) if isinstance(failure, Unsupported) else "its steps would not fuse"
        raise error(f"{arch.number} cannot follow this schedule: {reason}", text.span) from None


def _walk(block: Block, stage: Stage) -> Schedule:
    axes: dict[str, tuple[str, ...]] = dict.fromkeys(AXES.values(), ())
    for name in axes.keys() & block.lines.keys():
        axes[name] = block.lines[name].value
    for name, (own, span) in ((x, line) for x, line in block.lines.items() if x in axes):
        for axis in own:
            if axis not in stage.axes:
                hint = suggestion_or_list(axis, stage.axes)
                raise error(f"this stage has no axis `{axis}`", span, hint)
        if len({*own}) < len(own) or (name == "layers" and own[1:]):
            raise error("name one axis" if name == "layers" else "an axis is named twice", span)
    inner = tuple(axis for axis in stage.axes if axis not in stage.outer)
    for words, name, wanted in ("jobs", "outer", stage.outer), ("inner loops", "inner", inner):
        if {*axes[name]} != {*wanted}:
            listed = f"are over {', '.join(wanted)}, in any order" if wanted else "have no axis"
            raise error(f"the {words} of this stage {listed}", block.span_of(name))
    switches: dict[str, Any] = {
        name: x if name in block.lines else not x for name, x in SWITCHES.values()
    }
    order, layers = axes["outer"] + axes["inner"], next(iter(axes["layers"]), None)
    return Schedule(order, axes["rows"], axes["columns"], layers=layers, **switches)


def _check_walk(
    schedule: Schedule, block: Block, levels: Compilation, stage: Stage, arch: Arch
) -> None:
    """Narrows down what can be lowered, a line at a time."""
    form = levels.lowering.called.get(stage) if schedule.calls_library else stage
    if not form:
        raise error("this stage has no call of the library", block.span_of("calls_library"))
    possible = every_schedule(form, arch)
    for name in ("columns", "rows", "layers"):
        asked, offered = _spelt(schedule, name), [_spelt(each, name) for each in possible]
        if not (left := [x for x, own in zip(possible, offered, strict=True) if own == asked]):
            hint = f"choose from: {'; '.join(dict.fromkeys(offered))}"
            given = " with these columns" * (name == "rows") + " with this tile" * (
                name == "layers"
            )
            message = f"the {name} cannot be along {asked}{given}"
            raise error(message, block.span_of(name), hint)
        possible = left
    possible += [replace(each, shares_jobs=False) for each in possible]
    for name in (
        "stages_tables",
        "merges_runs",
        "merges_passes",
        "joins_lines",
        "totals_by_lane",
        "keeps_rows",
        "has_one_tile",
        "picks_blocks",
        "copies_rows",
        "shares_jobs",
    ):
        if not (left := [x for x in possible if getattr(x, name) == getattr(schedule, name)]):
            verb = "does not go with" if name in block.lines else "is needed for"
            raise error(f"`{_WORDS[name]}` {verb} this stage and tile", block.span_of(name))
        possible = left
    inner = [axis for axis in schedule.order if axis not in stage.outer]
    if inner != (wanted := [axis for axis in possible[0].order if axis not in stage.outer]):
        message = f"with this tile the inner loops are over {', '.join(wanted)}, in that order"
        raise error(message, block.span_of("inner"))


def _spelt(schedule: Schedule, role: str) -> str:
    axes = getattr(schedule, role)
    return axes if isinstance(axes, str) else ", ".join(sorted(axes or ())) or "no axis"


def _check_stage(
    levels: Compilation,
    stage: Stage,
    text: StageText,
    target: Target,
    cases: Sequence[Mapping[str, int]],
) -> None:
    kernel, arch = levels.tiles, target.arch
    tiled = kernel.stages[levels.lowering.units.index(stage)]
    blocks = list(zip(text.blocks, tiled.routines, strict=False))
    for block, routine in blocks:
        _check_pins(block, routine, tiled, arch)
        _check_room(block, routine, arch, None)
    cores, tilings = arch.assumed_rates.vector_cores, Tilings(target)
    for dims in map(kernel.with_derived, cases):
        if not any(tilings.choice(kernel, tiled, dims, x) for x in (cores, 1)):
            _check_room(*blocks[-1], arch, dims)
            hint = "allow other tiles, or add a schedule with `or else`"
            raise error(
                f"this stage has no schedule that takes {spelt_dims(dims)}", text.span, hint
            )


def _check_pins(block: Block, routine: Routine, stage: TiledStage, arch: Arch) -> None:
    sizes, pins = {size.name: size for size in routine.sizes}, routine.pins
    for role, name in TILE_SIZES.items():
        block.check_size(role, sizes.get(name))
    most = arch.rates.vector_cores if arch.rates else None
    if most and pins.cores > most:
        raise error(f"{arch.number} has {most} vector cores at most", block.span_of("cores"))
    if pins.parts > 1 and not routine.exchanged.terms:
        hint = "that takes inner loops with a reduction, and the line `cores may share a job`"
        raise error("the cores cannot share these jobs", block.span_of("parts"), hint)
    if pins.parts > (cores := pins.cores or most or pins.parts):
        raise error(f"there are only {cores} cores", block.span_of("parts"))
    if pins.bypasses_l2 > 0 and not stage.streams:
        reason = "it has no input that is read by this stage alone, a part in each job"
        reason = reason if arch.rates else f"{arch.number} has no way to"
        raise error(f"this stage cannot bypass L2: {reason}", block.span_of("bypasses_l2"))


def _check_room(block: Block, routine: Routine, arch: Arch, dims: Mapping[str, int] | None) -> None:
    """Without dims it takes the pinned tile whole, and all else as small as can be."""
    least = {
        **dict.fromkeys(routine.byte_count.dims, 1),
        **(dims or {}),
        str(DEPTH): routine.pins.depth or 1,
        str(PARTS): routine.pins.parts or 1,
    }
    for size in routine.sizes:
        whole = -(-size.extent.evaluate(dims) // size.granule) * size.granule if dims else size.most
        least[size.name] = max(min(size.pinned, whole), size.granule)
    if (needed := routine.byte_count.evaluate(least)) > (room := arch.ub_kib * 1024):
        at = f" at {spelt_dims(dims)}" if dims else ""
        pinned_sizes = (name for name in reversed(TILE_SIZES.values()) if name in block.lines)
        raise error(
            f"this schedule needs {needed:,} bytes of the unified buffer{at}, "
            f"and {arch.number} has {room:,}",
            block.span_of(next(pinned_sizes, "")),
        )
