"""The skeleton of one variant."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.emit.fixpipe import FixpipeStep, fixpipe_steps
from opdsl.emit.skeleton.indices import Loop
from opdsl.emit.skeleton.stages import Cut, Stage, block_checks, plan_stages
from opdsl.ir.program import Port, Program
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.ascendc import cpp
from opdsl.kernel.checks import MOST_PRODUCT, Check, bound
from opdsl.kernel.kernel import Field, Kernel
from opdsl.kernel.target.chips import Target
from opdsl.kernel.target.saturation import saturates_throughout


@dataclass(frozen=True, kw_only=True)
class Skeleton(Kernel):
    tier = "skeleton"
    stages: tuple[Stage, ...]
    fixpipes: tuple[FixpipeStep, ...]

    @staticmethod
    def range_of(cut: Cut, loops: Mapping[Loop, str]) -> str:
        """A `Range` in C++, without the arguments that have their default."""
        if cut.index is None:
            return f"All({cpp.size(cut.extent)})"
        sizes = [cut.extent, cut.index.offset, cut.block]
        for default in (ONE, ZERO):
            if sizes[-1] != default:
                break
            sizes.pop()
        rest = ", ".join(map(cpp.size, sizes))
        spans = [
            span if stride == ONE else f"Stretch({span}, {cpp.size(stride)})"
            for loop, stride in cut.index.strides
            for span in [f"tile.span[{loops[loop]}]"]
        ]
        if not spans:
            return f"Point({rest})"
        return f"Cut({functools.reduce('Add({}, {})'.format, spans)}, {rest})"


def plan_skeleton(program: Program, target: Target) -> Skeleton:
    stages = tuple(plan_stages(program, target.arch))
    checks = () if target.arch.copies_bytes else tuple(block_checks(stages, target.arch))
    shape = (len(stages), max(len(stage.loops) for stage in stages))
    fixpipes = fixpipe_steps(program, target.arch, beside=[stage.name for stage in stages])
    return Skeleton(
        reason=_reason(stages, checks, fixpipes),
        checks=(*_size_checks(stages, fixpipes), *checks),
        sizes=tuple(_addresses(stages)),
        fields=(Field("int64_t", "tileSize", "by stage and loop", shape),),
        files={
            "op_kernel/opdsl_copies.h": "kernel/copies.h.j2",
            "op_kernel/opdsl_scratch.h": "skeleton/scratch.h",
            "op_host/opdsl_split.h": "skeleton/split.h",
        },
        shared_includes=("opdsl_scratch.h",),
        host_includes=("opdsl_split.h",),
        in_place=frozenset(p.name for p in program.ports if p.updates and _can_update(p, stages)),
        saturates=saturates_throughout(program),
        stages=stages,
        fixpipes=fixpipes,
    )


def _size_checks(stages: Sequence[Stage], fixpipes: Sequence[FixpipeStep]) -> Iterator[Check]:
    for stage in stages:
        output = stage.writes[0].port.name
        message = (f"the loops of `{output}` have more than 2^54 steps",)
        yield bound([loop.extent for loop in stage.loops], MOST_PRODUCT, message)
        for granules in (each for each in stage.granules.values() if len(each) > 1):
            yield bound(granules, MOST_PRODUCT, (f"no tile of `{output}` has whole blocks",))
    for step in (step for step in fixpipes if step.struct):
        yield bound(
            [step.columns], 2**32 - 1, ("Fixpipe's stride has 32 bits; it is ", step.columns)
        )


def _addresses(stages: Sequence[Stage]) -> Iterator[Size]:
    for cut in (cut for stage in stages for stream in stage.streams for cut in stream.cuts):
        yield from (cut.extent, cut.block)
        if cut.index:
            yield cut.index.offset
            yield from (loop.extent * stride for loop, stride in cut.index.strides)


def _reason(
    stages: Sequence[Stage], checks: Sequence[Check], fixpipes: Sequence[FixpipeStep]
) -> str:
    if failing := next((check for check in checks if check.condition == "false"), None):
        return "the host will refuse it: " + "".join(map(str, failing.message))
    whole = dict.fromkeys(str(loop.extent) for stage in stages for loop in stage.walked("whole"))
    rereads = dict.fromkeys(f"`{step}`" for stage in stages for step in stage.rereads)
    notes = ["Compute is yours to fill in"]
    notes += [f"each job reads whole axes for {' and '.join(rereads)}"] if rereads else []
    notes += [f"one tile must hold all of {' and '.join(whole)}"] if whole else []
    notes += ["its Fixpipe parameters are there"] if any(step.struct for step in fixpipes) else []
    notes += dict.fromkeys(note for step in fixpipes for note in step.notes)
    return "; ".join(notes)


def _can_update(port: Port, stages: Sequence[Stage]) -> bool:
    """Whether each tile overwrites only what it has read itself, and no other tile reads."""
    (written,) = ((x.name, s.cuts) for x in stages for s in x.writes if s.port is port)
    reads = ((x.name, s.cuts) for x in stages for s in x.reads if s.port.name == port.updates)
    return all(read == written for read in reads)
