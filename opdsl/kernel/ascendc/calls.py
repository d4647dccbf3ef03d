"""A `LibraryCall` in Ascend C, with the temporary space and the tiling that the host gives it."""

from __future__ import annotations

from collections.abc import Iterator

from opdsl.ir.sizes import ONE
from opdsl.kernel.ascendc.parts import Field, Needs
from opdsl.kernel.ascendc.scalars import Expressions
from opdsl.kernel.target import cpp
from opdsl.kernel.target.chips import Target
from opdsl.kernel.target.library import (
    ADJUST,
    APIS,
    FLASH,
    LOG_SOFTMAX,
    MOST_BASIC_ELEMENTS,
    SKLANSKY,
    SOFTMAX,
    SUMS_ALONG,
    function_of,
)
from opdsl.kernel.tile.routines import Routine, TiledKernel
from opdsl.kernel.tile.statements import Body, LibraryCall, View, statements_in
from opdsl.support.errors import error

_FAMILIES = {SOFTMAX: "SoftMax", LOG_SOFTMAX: "LogSoftMax", FLASH: "SoftMaxFlashV2"}


def first_in(body: Body) -> LibraryCall | None:
    """Any other only stands in for it, on the tiles that it cannot take."""
    return next((x for x in statements_in(body) if isinstance(x, LibraryCall)), None)


def _ignored(api: str, target: Target) -> dict[str, str]:
    """The given options that a call cannot follow, each with the cause."""
    arch, given = target.arch, target.options.given
    causes = dict.fromkeys(given - {*APIS[api].options}, function_of(api))
    if not arch.has_full_softmax:
        causes = dict.fromkeys(("basic_block", "config"), arch.number) | causes
    elif not (arch.has_softmax_config or api == FLASH):
        causes = {"config": arch.number} | causes
    if api == LOG_SOFTMAX and not target.options.tmp_on_stack:
        causes.pop("tmp", None)
    return {name: causes[name] for name in sorted(given) if name in causes}


def _followed(api: str, target: Target) -> set[str]:
    return {*target.options.given} - {*_ignored(api, target)}


def favour_of(call: LibraryCall, target: Target) -> float:
    """The cycles that own code must save. With an option for the call, no saving is enough."""
    return 1e15 if _followed(call.api, target) else round(target.arch.assumed_rates.launch)


def _is_on_stack(api: str, target: Target) -> bool:
    return target.options.tmp_on_stack and "tmp" in _followed(api, target)


def _tiling_field(api: str, stage: int) -> Field:
    if api == LOG_SOFTMAX:
        return Field("LogSoftMaxTiling", f"logSoftmax{stage or ''}")
    return Field("SoftMaxTiling", f"softmax{stage or ''}")


def needs_of(kernel: TiledKernel, target: Target) -> Iterator[Needs]:
    for number, stage in enumerate(kernel.stages):
        for call in filter(None, (first_in(each.body) for each in stage.routines)):
            api, has_tiling = call.api, call.api in _FAMILIES
            notes = [f"calls {function_of(api)}"]
            notes += [
                f"{name} has no effect on {cause}" for name, cause in _ignored(api, target).items()
            ]
            notes += ["rows that it cannot take get fused code"] * APIS[api].takes_whole_rows
            yield Needs(
                notes=tuple(notes),
                fields=(_tiling_field(api, number),) * has_tiling,
                field_includes=("kernel_tiling/kernel_tiling.h",) * has_tiling,
                host_includes=("tiling/tiling_api.h",) * (api != ADJUST),
                options=tuple(sorted(_followed(api, target))),
            )


def constants(kernel: TiledKernel, target: Target) -> Iterator[str]:
    for api in dict.fromkeys(call.api for call in kernel.statements(LibraryCall)):
        if function_of(api) == "CumSum":
            algorithm = ", AscendC::CumSumAlgorithm::CUMSUM_ALGORITHM_SKLANSKY" * (SKLANSKY in api)
            fields = f"/* isLastAxis */ {_flag(SUMS_ALONG in api)}, false, false{algorithm}"
            yield f"constexpr AscendC::CumSumConfig {_config_of(api)} = {{{fields}}};"
        elif "config" in _followed(api, target) and (shape := target.options.config):
            _require_tile(api, *shape)
            fields = "/* isCheckTiling */ false, {}, {}".format(*shape)
            yield f"constexpr AscendC::SoftmaxConfig {_config_of(api)} = {{{fields}}};"


def _config_of(api: str) -> str:
    return "k" + "".join(word[0].upper() + word[1:] for word in api.replace(",", "").split())


def _require_tile(api: str, rows: int, columns: int) -> None:
    most = APIS[api].most_rows or rows
    if columns % 16 or rows > most or rows * columns > MOST_BASIC_ELEMENTS:
        limits = f"at most {most} rows and {MOST_BASIC_ELEMENTS} elements"
        hint = f"a tile has {limits}, and its columns are a multiple of 16"
        raise error(f"--option config={rows}x{columns}: {api} takes no such tile", hint=hint)


def declarations(routine: Routine, stage: int, target: Target) -> Iterator[str]:
    if (call := first_in(routine.body)) and call.api != ADJUST:
        if not _is_on_stack(call.api, target):
            yield "auto librarySpace = SpareSpace(pipe, tiles);"
        if call.api in _FAMILIES:
            yield f"const auto& libraryTiling = t.{_tiling_field(call.api, stage).name};"


def _flag(value: bool) -> str:
    return str(value).lower()


def _special(call: LibraryCall, target: Target) -> str | None:
    """The condition under which a whole tile takes the faster call that an option asks for."""
    followed = _followed(call.api, target) if call.rows != ONE else set()
    if "config" in followed and (shape := target.options.config):
        return "tileRows == {} && tileCols == {}".format(*shape)
    return "tileCols % 64 == 0 && tileCols < 2048" if "basic_block" in followed else None


def lines(call: LibraryCall, spelt: Expressions, target: Target, is_first: bool) -> list[str]:
    api, (rows, length, pitch) = call.api, map(cpp.size, (call.rows, call.length, call.pitch))
    results = list(map(spelt.vector, call.results))
    operands = [spelt.vector(x) if isinstance(x, View) else spelt.bare(x) for x in call.operands]
    if api == ADJUST:
        tile, top, bits, fill = operands
        data, statistic = (spelt.type(x.dtype) for x in call.operands[:2] if isinstance(x, View))
        arguments = (
            f"{tile}, {top}, {bits}, BitCast<{data}>({fill}), RowsOf({rows}, {pitch}, {pitch})"
        )
        return [f"AscendC::{api}<{data}, {statistic}>({arguments});"]
    space = ["librarySpace"] * (not (is_first and _is_on_stack(api, target)))
    wait = "AscendC::PipeBarrier<PIPE_V>();  // the last call may still be using its space"
    if api not in _FAMILIES:
        shape = f"{{static_cast<uint32_t>({rows}), static_cast<uint32_t>({pitch})}}"
        arguments = ", ".join(["sums, lastRow", *operands, *space, shape])
        inside = (
            "auto sums = {}, lastRow = {};  // the call takes no temporaries".format(*results),
            f"AscendC::CumSum<float, {_config_of(api)}>({arguments});",
        )
        return [wait, "{", *cpp.indented(inside), "}"]

    # A first block has no earlier statistics, and the call does not read what stands for them.
    rest = [*results[3:], *(operands[1:] or results[1:3])] if api == FLASH else []
    tiling = "libraryTiling" if is_first else "SoftMaxTiling{}"  # an empty one is worked out anew
    arguments = ", ".join(
        [*results[:3], operands[0], *rest, *space, tiling, f"RowsOf({rows}, {pitch}, {length})"]
    )

    def spelt_call(is_special: bool) -> str:
        is_compiled_in = is_special and target.options.config is not None
        flags = {"isUpdate": len(operands) > 1} if api == FLASH else {}
        flags["isReuseSource"] = call.results[0] == call.operands[0]
        flags["isBasicBlock"] = is_special and not is_compiled_in
        texts = [
            "float",
            *(f"/* {name} */ true" if is_set else "false" for name, is_set in flags.items()),
        ]
        texts += ["false", _config_of(api)] * is_compiled_in
        while texts[-1] == "false":
            texts.pop()
        return f"AscendC::{api}<{', '.join(texts)}>({arguments});"

    if is_first and (condition := _special(call, target)):
        head = f"if (rows == tileRows && cols == tileCols && {condition}) {{"
        return [wait, head, f"    {spelt_call(True)}", "} else {", f"    {spelt_call(False)}", "}"]
    return [wait, spelt_call(False)]


def _shape(call: LibraryCall) -> str:
    rows = "1" if call.rows == ONE else "tileRows"
    return f"const ge::Shape shape(std::vector<int64_t>{{{rows}, tileCols}});"


def _is_basic(call: LibraryCall, target: Target) -> str:
    condition = None if target.options.config else _special(call, target)
    return condition or "false"


def pricing(routine: Routine, target: Target) -> Iterator[str]:
    if not (call := first_in(routine.body)):
        return
    yield f"price.favour = {favour_of(call, target):g};"
    if call.api == ADJUST:
        return
    yield "if (price.bytes <= chip.ubBytes) {  // the library's own sums have 32 bits"
    yield f"    {_shape(call)}"
    if family := _FAMILIES.get(call.api):
        update = _flag(len(call.operands) > 1)
        forms = dict.fromkeys(
            [("Min", "false"), ("Max", "false"), ("Max", _is_basic(call, target))]
        )
        for bound, is_basic in forms:
            rest = f"4, 4, {update}, {is_basic}" if call.api == FLASH else "4, false"
            size = f"AscendC::Get{family}{bound}TmpSize(shape, {rest})"
            yield f"    price.spare = Max(price.spare, {size});"
    else:
        yield "    uint32_t best = 0, least = 0;"
        is_last = _flag(SUMS_ALONG in call.api)
        yield f"    AscendC::GetCumSumMaxMinTmpSize(shape, 4, {is_last}, false, best, least);"
        yield "    price.spare = Max(best, 1);"
    yield "}"


def tiling(routine: Routine, stage: int, target: Target) -> list[str]:
    if not (call := first_in(routine.body)) or call.api not in _FAMILIES:
        return []
    field = _tiling_field(call.api, stage)
    arguments = "shape, 4, tiles.spare, tiling"
    if call.api == FLASH:
        flags = f"{_flag(len(call.operands) > 1)}, {_is_basic(call, target)}"
        arguments = f"shape, 4, 4, tiles.spare, tiling, {flags}"
    return [
        _shape(call),
        f"optiling::{field.type} tiling;",
        f"AscendC::{_FAMILIES[call.api]}TilingFunc({arguments});",
        f"tiling.SaveToBuffer(&t.{field.name}, sizeof t.{field.name});",
    ]
