"""The functions of a product's stage, and the host's choice among them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields

from opdsl.ir.sizes import ZERO, Size
from opdsl.kernel.ascendc import matmul
from opdsl.kernel.ascendc.checks import Check, bound
from opdsl.kernel.ascendc.cube import routine_lines
from opdsl.kernel.ascendc.parts import Context, Field, Frame, Needs, together
from opdsl.kernel.ascendc.scalars import tensor_name
from opdsl.kernel.loops.indices import is_known_to_host
from opdsl.kernel.loops.products import Product
from opdsl.kernel.lower.multiplying import unsigned_words
from opdsl.kernel.schedule.blocking import BlockPins
from opdsl.kernel.target import cpp
from opdsl.kernel.tile import cube
from opdsl.kernel.tile.routines import CubeRoutine, Runs, TiledStage
from opdsl.kernel.tile.statements import Place, parts_of, statements_in

_LONGEST_STRIDE = 2**31  # Fixpipe has 32 bits for it


def product_frame(step: Product, stage: TiledStage, number: int, context: Context) -> Frame:
    called = matmul.frame(step, number, context) if step.is_called else None
    if not stage.ways:
        assert called
        return called
    suffix, routines = str(number or ""), stage.cube_routines
    tensors = [*dict.fromkeys(tensor_name(x.name) for x in (*stage.reads, *stage.writes))]
    shared = [tensor_name(cube.PARTIAL_SUMS)] * any(x.exchanged != ZERO for x in routines)
    turns = [name[1:] for name in step.turns]
    is_alone = len(routines) == 1 and not called
    lines, runs = [called.definitions] if called else [], list[list[str]]()
    for way in stage.ways:
        runs.append([])
        for at, routine in enumerate(way):
            name = f"Product{suffix}" + "ABC"[routines.index(routine)] * (not is_alone)
            used = {tensor_name(x.memory) for x in parts_of(routine.body) if isinstance(x, Place)}
            own = [x for x in (*tensors, *shared) if is_alone or x in used]
            body = [f"const Blocks& blocks = t.blocks{suffix}[{at}];"]
            lines.append(f"// On the cube cores: {cpp.comment(routine.summary)}.")
            lines += _function(name, own, turns, [*body, *routine_lines(routine, context)])
            runs[-1] += ["EndStage(pipe);"] * bool(at) + [_call(name, own, turns)]
    runs += [[_call(called.function, tensors, turns)]] if called else []
    if not is_alone:
        choice = f"t.stages[{number}].routine == 0"
        lines += _function(f"Product{suffix}", tensors + shared, turns, _either(choice, *runs))
    needs = Needs(
        notes=(
            *["multiplies on the cube cores"] * (not called),
            *matmul.notes(step, context.target.arch),
        ),
        checks=tuple(_checks(step, routines)),
        sizes=tuple(x for routine in routines for x in _host_sizes(routine)),
        fields=(Field("opdsl::Blocks", f"blocks{suffix}", shape=(len(stage.ways[-1]),)),),
        files=(("op_host/opdsl_blocker.h", "host/blocker.h"),),
        host_includes=("opdsl_blocker.h",),
    )
    return Frame(
        function=f"Product{suffix}",
        definitions="\n".join(lines),
        plan="\n".join(_plan(stage, number, called)),
        turns=(*shared, *turns),
        cores="cube",
        needs=together([called.needs, needs]) if called else needs,
    )


def _function(
    name: str, tensors: Sequence[str], turns: Sequence[str], body: Sequence[str]
) -> list[str]:
    parameters = [*(f"const GlobalData& {x}" for x in tensors), *(f"int64_t {x}" for x in turns)]
    head = f"{name}({', '.join(parameters)}, AscendC::TPipe& pipe, const Tiling& t)"
    return [*cpp.device_function(head, body), ""]


def _call(name: str, tensors: Sequence[str], turns: Sequence[str]) -> str:
    return cpp.call(name, *tensors, *turns, "pipe", "t")


def _either(condition: str, first: Sequence[str], second: Sequence[str]) -> list[str]:
    return [f"if ({condition}) {{", *cpp.indented(first), "} else {", *cpp.indented(second), "}"]


def _plan(stage: TiledStage, number: int, called: Frame | None) -> list[str]:
    def taken(choice: str, at: int = 0) -> str:
        return f"blocker.Take({choice}, t.blocks{number or ''}[{at}], t.cores);"

    routines = stage.cube_routines
    if len(routines) == 1 and not called:
        return [taken(_best(routines[0]))]
    if called:
        (work,) = routines[0].workloads
        sizes = (work.matrices, work.rows, work.columns, work.terms)
        empty = "".join(f" || {cpp.size(x)} == 0" for x in sizes if not x.is_at_least(1))
        names, condition = ["own"], f"own.cycles > Blocker::kLongestCall{empty}"
        other = called.plan.splitlines()
    else:
        names = ["chained", "first", "second"]
        condition = "chained.cycles <= first.cycles + second.cycles + 2 * Blocker::kMeetingCycles"
        limits = (x for x in routines[0].naturals if not x.is_at_least(0))
        condition += "".join(f" && {cpp.size(x)} >= 0" for x in limits)
        other = [taken("first"), taken("second", 1)]
    chosen = f"t.stages[{number}].routine = "
    lines = [
        *(f"const BlockChoice {x} = {_best(y)};" for x, y in zip(names, routines, strict=True)),
        *_either(condition, [f"{chosen}0;", taken(names[0])], [f"{chosen}1;", *other]),
    ]
    return ["{", *cpp.indented(lines), "}"]


def _best(routine: CubeRoutine) -> str:
    height, width, *_ = routine.sizes
    loads = (
        ", ".join(_member(getattr(each, x.name)) for x in fields(each))
        for each in routine.workloads
    )
    rules = f"{height.granule}, {width.granule}, {height.most}"
    rules += f", /* rounds */ {routine.rounds}, /* band */ {routine.band}"
    rules += f", /* addedRun */ {routine.added_run}"
    pins = BlockPins.of(routine)
    rules += f", /* pins */ {{{', '.join(map(str, pins if any(pins) else ()))}}}"
    return f"blocker.Best({{{', '.join(f'{{{x}}}' for x in loads)}}}, {{{rules}}})"


def _member(value: Size | int | Runs) -> str:
    return f"Runs::k{value.name.title()}" if isinstance(value, Runs) else cpp.size(value)


def _host_sizes(routine: CubeRoutine) -> Iterator[Size]:
    for each in routine.workloads:
        yield from (each.matrices * each.rows * each.columns, each.terms * each.taps)
    yield from filter(is_known_to_host, _strides(routine, (cube.Fetch, cube.Fixpipe)))


def _strides(
    routine: CubeRoutine, kinds: tuple[type[cube.Fetch | cube.Fixpipe], ...]
) -> list[Size]:
    return [x.stride for x in statements_in(routine.body) if isinstance(x, kinds)]


def _checks(step: Product, routines: Sequence[CubeRoutine]) -> Iterator[Check]:
    if step.c.strip and (spare := unsigned_words(step)) != ZERO:
        start = f"`{step.c.access.memory.name}` is NZ with a word for each column, so it needs "
        message = (start + "a multiple of 4 columns, not ", step.extents[step.column])
        yield Check(f"({cpp.size(spare)} == 0)", message)
    for stride in dict.fromkeys(x for each in routines for x in _strides(each, (cube.Fixpipe,))):
        if is_known_to_host(stride) and not Size.of(_LONGEST_STRIDE).is_at_least(stride):
            message = ("the rows of a product may lie up to 2^31 elements apart, not ", stride)
            yield bound([stride], _LONGEST_STRIDE, message, "select smaller cases")
