"""Gives a product the blocks that a schedule's text asks for, or tells why they do not fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdsl.ir.sizes import Size
from opdsl.kernel.loops.indices import smaller, substituted
from opdsl.kernel.loops.products import Product
from opdsl.kernel.pipeline import Compilation
from opdsl.kernel.schedule.blocking import HALF_OF_L0, MOST_PARTS, CubeRates, best_blocks
from opdsl.kernel.schedule.reading import Block, StageText, spelt_dims
from opdsl.kernel.schedule.schedule import TILE_SIZES, Schedule
from opdsl.kernel.target.chips import Arch, Target
from opdsl.kernel.tile.cube import CORES, HEIGHT, STEP, WIDTH
from opdsl.kernel.tile.routines import CORE, CubeRoutine, TiledStage
from opdsl.kernel.tile.statements import For, If, holds, rebuilt
from opdsl.support.errors import error

_SIZES = {"rows": HEIGHT, "columns": WIDTH, "terms": STEP}
_LINES = {*(TILE_SIZES[role] for role in _SIZES), "cores", "parts", "depth"}
_HINT = "it takes `tile of N rows`, `columns` or `terms`, `N cores`, `N cores to a job` and buffers"


def with_blocks(
    levels: Compilation,
    step: Product,
    text: StageText,
    target: Target,
    cases: Sequence[Mapping[str, int]],
) -> Compilation:
    """Generated code then does the product at any size, since the library would not obey."""
    (block, *others), kernel = text.blocks, levels.tiles
    stage = kernel.stages[at := levels.lowering.units.index(step)]
    if others:
        raise error("a product has one schedule", others[0].span)
    if not block.lines:
        return levels
    if not stage.ways:
        raise error(f"on {target.arch.number} the vendor's Matmul chooses the blocks", text.span)
    if step.is_called and target.options.given:
        raise error(f"--option {min(target.options.given)} is for a call of the library", text.span)
    for name in sorted(block.lines.keys() - _LINES):
        raise error("a product has no such line", block.span_of(name), _HINT)
    schedule = block.pinning(Schedule((), (), (), shares_jobs=False))
    ways = tuple(tuple(_pinned(x, schedule) for x in way) for way in stage.ways)
    stage = replace(stage, ways=ways, delegated=replace(step, is_called=False))
    for routine in stage.cube_routines:
        _check_sizes(block, routine, target.arch)
    _check_cores(block, stage, target.arch, [*map(kernel.with_derived, cases)])
    stages = (*kernel.stages[:at], stage, *kernel.stages[at + 1 :])
    blocks = {**levels.blocks, step: schedule}
    return replace(levels, tiles=replace(kernel, stages=stages), blocks=blocks)


def _pinned(routine: CubeRoutine, schedule: Schedule) -> CubeRoutine:
    tile, cores = dict(schedule.tile), schedule.pins.cores
    given = {str(size): tile.get(TILE_SIZES[role], 0) for role, size in _SIZES.items()}
    sizes = tuple(replace(x, pinned=given.get(x.name, 0)) for x in routine.sizes)

    def among_fewer(part: object) -> object:
        """Other stages may start more cores, and those only come to the meetings."""
        if isinstance(part, For) and part.name == "$job":
            return If(holds(CORE, "<", cores), (part,))
        if isinstance(part, Size):
            return substituted(part, {str(CORES): smaller(CORES, cores)})
        return part

    body = rebuilt(routine.body, among_fewer) if cores else routine.body
    return replace(routine, sizes=sizes, pins=schedule.pins, body=body)


def _check_sizes(block: Block, routine: CubeRoutine, arch: Arch) -> None:
    """Whatever is not pinned may be as small as can be."""
    for role, size in zip(_SIZES, routine.sizes, strict=False):
        block.check_size(role, size)
    height, width, terms, _ = (size.pinned or size.granule for size in routine.sizes)
    line = terms * routine.workloads[0].operand_bits // 8
    sums = height * width * 4 * (routine.pins.depth or 1)
    needs = [
        ("L0A", "rows", 2 * height * line, 2 * HALF_OF_L0),
        ("L0B", "columns", 2 * width * line, 2 * HALF_OF_L0),
        ("L0C", "columns", sums, CubeRates.of(arch).l0c_bytes),
    ]
    for level, role, needed, room in needs:
        if needed > room:
            message = f"this tile needs {needed:,} bytes of {level}, and {arch.number} has {room:,}"
            raise error(message, block.span_of(TILE_SIZES[role]))


def _check_cores(
    block: Block, stage: TiledStage, arch: Arch, cases: Sequence[Mapping[str, int]]
) -> None:
    routine, most = stage.cube_routines[0], arch.assumed_rates.cube_cores
    pins, span = routine.pins, block.span_of("parts")
    if pins.cores > most:
        raise error(f"{arch.number} has {most} cube cores at most", block.span_of("cores"))
    if pins.parts <= 1:
        return
    if not routine.rounds:
        hint = "it is chained to another, a mask hides some blocks, or its integer sums are changed"
        raise error("the cores cannot share the terms of this product", span, hint)
    if pins.parts > (cores := min(pins.cores or most, MOST_PARTS)):
        raise error(f"there are only {cores} cores", span)
    for dims in cases:
        choice = best_blocks(routine, dims, most, CubeRates.of(arch))
        if choice.jobs and choice.blocks.parts != pins.parts:
            limit = routine.rounds * (pins.cores or most)
            message = f"at {spelt_dims(dims)} the tiles would have over {limit} parts in all"
            raise error(message, span, "take larger tiles, or fewer cores to a job")
