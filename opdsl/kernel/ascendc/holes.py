"""The frame around a hole: its boxes, queues and copies, and a `Compute` to fill in."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.ascendc.checks import MOST_PRODUCT, Check, bound
from opdsl.kernel.ascendc.fixpipe import FixpipeStep, fixpipe_steps
from opdsl.kernel.ascendc.parts import Context, Frame, Needs, frame_of
from opdsl.kernel.ascendc.rendering import rendered
from opdsl.kernel.loops.boxes import Box, Cut
from opdsl.kernel.loops.holes import Hole, Walk
from opdsl.kernel.target import cpp
from opdsl.kernel.target.chips import BLOCK_BYTES, Arch
from opdsl.support.names import distinct

_FILES = (
    ("op_kernel/opdsl_boxes.h", "hole/boxes.h"),
    ("op_kernel/opdsl_box_copies.h", "hole/box_copies.h.j2"),
    ("op_kernel/opdsl_scratch.h", "hole/scratch.h"),
)


@dataclass(frozen=True)
class Queue:
    name: str
    position: str
    depth: str
    tiles: tuple[str, ...]  # several lie end to end in one buffer


@frame_of.register
def _(hole: Hole, stage: int, context: Context) -> Frame:
    arch, name = context.target.arch, f"for_{hole.writes[0].name}"
    fixpipes = fixpipe_steps(hole.calls, arch, beside=[x.name for x in hole.loops.values()])
    in_queues = _queues(hole.loads, "VECIN", hole, arch)
    out_queues = _queues(hole.stores, "VECOUT", hole, arch)
    render = functools.partial(
        rendered,
        hole=hole,
        name=name,
        stage=stage,
        arch=arch,
        tensors=list(dict.fromkeys(memory.name for memory in hole.reads + hole.writes)),
        in_queues=in_queues,
        out_queues=out_queues,
        queues=in_queues + out_queues,
        fixpipes=fixpipes,
        element=lambda box: cpp.element(box.tensor.memory.dtype, arch),
        range_of=functools.partial(_range, hole),
    )
    block_checks = [] if arch.copies_bytes else list(_block_checks(hole, arch))
    return Frame(
        function=f"{name}::Run",
        definitions=render("hole/kernel.j2"),
        plan=render("hole/plan.j2"),
        shared=render("hole/tiles.j2"),
        needs=Needs(
            notes=tuple(_notes(hole, block_checks, fixpipes)),
            checks=(*_size_checks(hole, fixpipes), *block_checks),
            sizes=tuple(_sizes(hole)),
            tile_ranks=(len(hole.loops),),
            files=_FILES,
            shared_includes=("opdsl_boxes.h", "opdsl_scratch.h"),
            kernel_includes=("opdsl_box_copies.h",),
        ),
    )


def _queues(tiles: Mapping[str, Box], position: str, hole: Hole, arch: Arch) -> list[Queue]:
    if len(tiles) > arch.buffers:
        (name,) = distinct([f"{next(iter(tiles))}AndOthers"], beside=hole.boxes)
        return [Queue(name, position, "tiles.depth", tuple(tiles))]
    depth = "tiles.depth" if 2 * len(tiles) <= arch.buffers else "1"
    return [Queue(name, position, depth, (name,)) for name in tiles]


def _range(hole: Hole, cut: Cut) -> str:
    """A `Range` in C++, without the arguments that have their default."""
    if cut.index is None:
        return f"All({cpp.size(cut.extent)})"
    given = 3 if cut.block != ONE else 2 if cut.offset != ZERO else 1
    rest = ", ".join(map(cpp.size, (cut.extent, cut.offset, cut.block)[:given]))
    spans = [
        span if stride == ONE else f"Stretch({span}, {cpp.size(stride)})"
        for axis, stride in cut.strides.items()
        for span in [f"tile.span[{hole.loops[axis].name}]"]
    ]
    if not spans:
        return f"Point({rest})"
    return f"Cut({functools.reduce('Add({}, {})'.format, spans)}, {rest})"


def _notes(hole: Hole, checks: Sequence[Check], fixpipes: Sequence[FixpipeStep]) -> Iterator[str]:
    if failing := next((check for check in checks if check.condition == "false"), None):
        yield "the host will refuse it: " + "".join(map(str, failing.message))
        return
    yield "Compute is yours to fill in"
    if hole.rereads:
        yield f"each job reads whole axes for {' and '.join(f'`{x}`' for x in hole.rereads)}"
    if hole.whole_extents:
        yield f"one tile must hold all of {' and '.join(map(str, hole.whole_extents))}"
    if any(step.struct for step in fixpipes):
        yield "its Fixpipe parameters are there"
    yield from (note for step in fixpipes for note in step.notes)


def _size_checks(hole: Hole, fixpipes: Sequence[FixpipeStep]) -> Iterator[Check]:
    message = (f"the loops of `{hole.writes[0].name}` have more than 2^54 steps",)
    cut = [loop.extent for loop in hole.loops.values() if loop.walk is not Walk.WHOLE]
    yield bound(cut, MOST_PRODUCT, message)
    for columns in (step.columns for step in fixpipes if step.struct):
        yield bound([columns], 2**32 - 1, ("Fixpipe's stride has 32 bits; it is ", columns))


def _block_checks(hole: Hole, arch: Arch) -> Iterator[Check]:
    """On a chip that copies whole blocks only, each run that a tile stores must be such."""
    for box in hole.stores.values():
        row = box.cuts[-1]
        steps = [stride // row.block for stride in row.strides.values() if stride != ONE]
        for what, count in [("a row", row.extent), *(("a step along a row", x) for x in steps)]:
            size = count * box.item_bytes
            if (excess := size % BLOCK_BYTES) != ZERO:
                subject = f"{arch.number} copies whole blocks of 32 bytes, but {what} of"
                message = (f"{subject} `{box.tensor.memory.name}` is ", size, " bytes")
                yield Check("false" if excess.constant else f"({cpp.size(excess)} == 0)", message)


def _sizes(hole: Hole) -> Iterator[Size]:
    """Those from which the kernel works out its boxes."""
    yield from (loop.granule for loop in hole.loops.values())
    for cut in (cut for box in hole.boxes.values() for cut in box.cuts):
        yield from (cut.extent, cut.block, cut.offset)
        yield from (hole.loops[axis].extent * stride for axis, stride in cut.strides.items())
