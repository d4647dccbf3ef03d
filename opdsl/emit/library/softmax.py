"""SoftMax, LogSoftMax and SoftmaxFlashV2, which take whole rows and share one kernel shape."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opdsl.emit.library import common
from opdsl.emit.library.common import Scratch, Stream, VectorCall
from opdsl.emit.library.matching import before_rounding, inputs_of, one_call
from opdsl.emit.library.matrices import Layout, Matrix, rows_of
from opdsl.ir.composites import Composite
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, spell_shape
from opdsl.kernel.kernel import Field, NoMatch, Unsupported
from opdsl.kernel.target.chips import Target
from opdsl.kernel.target.saturation import is_saturated
from opdsl.numerics.dtypes import F16, F32, DType
from opdsl.support.errors import error

# For each function of the library: the API's operands that its tensor arguments are, by
# parameter, and those that its results are.
_SOURCE = {"x": "src"}
_OPERANDS = {
    "softmax": (_SOURCE, ("dst",)),
    "softmax_with_stats": (_SOURCE, ("dst", "max", "sum")),
    "softmax_flash": (_SOURCE, ("dst", "max", "sum")),
    "softmax_flash_update": (
        _SOURCE | {"old_max": "inMax", "old_sum": "inSum"},
        ("dst", "max", "sum", "expMax"),
    ),
}
_REPLACES = {"dst": "src", "max": "inMax", "sum": "inSum"}
_TILING, _LOG_TILING = Field("SoftMaxTiling", "softmax"), Field("LogSoftMaxTiling", "logSoftmax")
# The library hands a tile's rows, or its elements over 64, to instructions as an 8-bit count.
_MOST_ROWS, _MOST_ELEMENTS = 240, 16383


@dataclass(frozen=True)
class SoftmaxCall:
    """What the IR shows of a call."""

    api: str
    operands: Mapping[str, Matrix]  # by the API's name for each
    statistic: DType
    takes_ln: bool  # of the API's result

    @property
    def src(self) -> Matrix:
        return self.operands["src"]

    @property
    def is_flash(self) -> bool:
        return self.api == "SoftmaxFlashV2"

    @property
    def is_log(self) -> bool:
        return self.api == "LogSoftMax"

    @property
    def is_update(self) -> bool:
        return "inMax" in self.operands

    @property
    def is_nz(self) -> bool:
        return self.src.layout is Layout.NZ

    @property
    def has_statistics(self) -> bool:
        return len(self.operands) > 2

    @property
    def has_single_statistics(self) -> bool:
        return any(matrix.layout is Layout.SINGLE for matrix in self.operands.values())


@dataclass(frozen=True)
class Invocation:
    """One instance of the API's template."""

    template_arguments: tuple[str, ...]
    config: tuple[str, str] | None = None  # the name and the fields of its SoftmaxConfig


@dataclass(frozen=True)
class Specialisation:
    """A faster call for whole tiles, where the host finds that the shape allows it."""

    invocation: Invocation
    is_basic_block: bool
    shape: tuple[int, int] | None  # if that is compiled in


@dataclass(frozen=True, kw_only=True)
class Softmax(VectorCall):
    form = "softmax"
    call: SoftmaxCall
    tiling: Field
    tensors: Mapping[str, str]  # the kernel's name for each operand of the API
    arguments: tuple[str, ...]
    mends_underflow: bool
    general: Invocation
    special: Specialisation | None
    most_rows = _MOST_ROWS
    most_elements = _MOST_ELEMENTS

    @property
    def configs(self) -> dict[str, str]:
        invocations = [self.general, *([self.special.invocation] if self.special else [])]
        return dict(each.config for each in invocations if each.config)


def plan_softmax(program: Program, target: Target) -> Softmax:
    call, notes = _match(program, target)
    _require_support(call, target)
    operands, options = call.operands, target.options
    ignored = _ignored_options(call, target)
    used = options.given.difference(ignored)
    reuses = "reuse_source" in used

    data = [Stream(call.src, operands["dst"])]
    data = data if reuses else [Stream(source=call.src), Stream(target=operands["dst"])]
    statistics = [
        Stream(source=matrix) if matrix.port.role is Role.INPUT else Stream(target=matrix)
        for name, matrix in operands.items()
        if name not in ("src", "dst")
    ]
    tensors = {name: f"{matrix.name}Local" for name, matrix in operands.items()}
    tensors |= {"dst": tensors["src"]} if reuses else {}
    order = _argument_order(call, target)
    unused = {name: _unused(name, call) for name in order if name not in tensors}
    tensors |= {name: f"{buffer.name}Values" for name, buffer in unused.items()}
    has_statistics = "max" in order
    files, scratch = dict(common.VECTOR_FILES), [*unused.values(), *_staging(call)]
    if mends_underflow := _shows_underflow(call, target):
        files["op_kernel/opdsl_underflow.h"] = "library/softmax/underflow.h.j2"
        scratch += _underflow_scratch(call, reuses)

    tiling = _LOG_TILING if call.is_log else _TILING
    fields = [common.ROWS_PER_CORE, *common.TILE, tiling, common.TMP_BYTES]
    if special := _specialisation(call, target, used, has_statistics):
        fields.append(Field("uint32_t", "isSpecial", "whether whole tiles take the faster call"))
    notes += [f"{name} has no effect {why}" for name, why in ignored.items()]
    return Softmax(
        api=call.api,
        reason=common.reason(call.api + " and Ln" * call.takes_ln, notes),
        checks=common.block_checks(list(operands.values()), target.arch),
        fields=tuple(fields),
        files=files,
        field_includes=common.VENDOR_STRUCTS,
        host_includes=("opdsl_tile_search.h", *common.VENDOR_TILING),
        in_place=frozenset(
            new.name
            for result, source in _REPLACES.items()
            if (new := operands.get(result)) and (old := operands.get(source))
            if new.port.updates == old.name and new.lies_like(old)
        ),
        options=used,
        matrices=tuple(operands.values()),
        call=call,
        streams=common.double_buffered([*data, *statistics], target.arch),
        scratch=(*scratch, *common.zeros_for(list(operands.values()))),
        tiling=tiling,
        tensors=tensors,
        arguments=tuple(tensors[name] for name in order),
        mends_underflow=mends_underflow,
        general=_invocation(call, has_statistics, reuses),
        special=special,
        tmp="stack" if options.tmp_on_stack and "tmp" in used else "shared",
    )


def _unused(operand: str, call: SoftmaxCall) -> Scratch:
    """Room for a statistic that the API makes and no output takes."""
    dtype = call.src.dtype if operand == "expMax" else call.statistic
    return Scratch(f"unused{operand[0].upper()}{operand[1:]}", "{rows} * kBlockBytes", dtype)


def _staging(call: SoftmaxCall) -> list[Scratch]:
    """Room to take the logarithm in f32, of a tile that is beyond LogSoftMax's range."""
    return [_wide_tile("wide", call)] if call.is_log and call.src.dtype is F16 else []


def _wide_tile(name: str, call: SoftmaxCall) -> Scratch:
    return Scratch(name, f"{{rows}} * RoundUp({{columns}}, {call.src.width}) * 4", F32)


def _shows_underflow(call: SoftmaxCall, target: Target) -> bool:
    """Whether the API flushes subnormal floats, where the results would not round them to 0."""
    return "Exp" in target.arch.algorithms and (call.is_log or call.src.dtype is F32)


def _underflow_scratch(call: SoftmaxCall, reuses: bool) -> list[Scratch]:
    """Room to find a tile that may have underflowed, and to compute it again."""
    wanted = {
        Scratch("extremes", "3 * kBlockBytes", F32): not call.is_log,
        Scratch("spread", "RoundUp({rows}, 8) * kBlockBytes", F32): call.has_single_statistics,
        _wide_tile("kept", call): reuses,
    }
    return [scratch for scratch, is_needed in wanted.items() if is_needed]


def _match(program: Program, target: Target) -> tuple[SoftmaxCall, list[str]]:
    results: dict[str, Node] = {}
    logarithms: dict[str, str] = {}
    for port in program.ports_of(Role.OUTPUT):
        node = before_rounding(port.value)
        if isinstance(node.primitive, Elementwise) and node.primitive.operation in ("log", "log10"):
            logarithms[port.name], node = node.primitive.operation, node.operands[0]
        results[port.name] = node
    composite, taken = one_call(results, program, *_OPERANDS)
    sources, names = _OPERANDS[composite.function]
    ports = dict(zip(sources.values(), inputs_of(composite, program, *sources), strict=True))
    ports |= {names[index]: port for index, port in sorted(taken.items())}
    logarithm = logarithms.pop(ports["dst"].name, None)
    is_flash = "flash" in composite.function
    if logarithms or (logarithm and is_flash):
        raise NoMatch

    api = "SoftmaxFlashV2" if is_flash else "LogSoftMax" if logarithm == "log10" else "SoftMax"
    common.require_api(api, target.arch)
    if composite.arguments.get("axis", -1) not in (-1, ports["src"].type.rank - 1):
        raise Unsupported(f"{api} works along the last axis only")
    _require_same_rows(api, ports)
    statistic = _statistic_dtype(api, ports, composite)
    if logarithm == "log" and ports["src"].type.dtype is F16:
        raise Unsupported("LogSoftMax has base 10, and SoftMax would round to f16 before the log")
    operands = {name: rows_of(p, api, name not in ("src", "dst")) for name, p in ports.items()}
    call = SoftmaxCall(api, operands, statistic, takes_ln=logarithm == "log")
    return call, _differences(call, composite, target)


def _require_same_rows(api: str, ports: Mapping[str, Port]) -> None:
    src = ports["src"]
    for name, port in ports.items():
        shape = src.type.shape if name in ("src", "dst") else (*src.type.shape[:-1], ONE)
        if port.type.shape != shape:
            raise Unsupported(
                f"{api} does not broadcast, so beside `{src.name}` "
                f"it needs `{port.name}` to be {spell_shape(shape)}"
            )


def _statistic_dtype(api: str, ports: Mapping[str, Port], composite: Composite) -> DType:
    dtypes = {name: port.type.dtype for name, port in ports.items()}
    data = {dtypes.pop(name) for name in ("src", "dst", "expMax") if name in dtypes}
    statistics = set(dtypes.values()) or data
    pairs = [({F32}, {F32}), ({F16}, {F16})] + [({F16}, {F32})] * (api != "LogSoftMax")
    if (data, statistics) not in pairs:
        given = ", ".join(f"{port.type.dtype} `{port.name}`" for port in ports.values())
        raise Unsupported(f"{api} has no form with {given}")
    if {composite.results[0].dtype, composite.arguments["acc"]} - {F16, F32, None}:
        raise Unsupported(f"{api} computes in f32")
    return next(iter(statistics))


def _require_support(call: SoftmaxCall, target: Target) -> None:
    api, arch, chip = call.api, target.arch, target.arch.number
    layouts = {name: matrix.layout for name, matrix in call.operands.items()}
    if layouts.pop("src") is not layouts.pop("dst") or len(set(layouts.values())) > 1:
        raise Unsupported(f"{api} takes one layout for its data, and one for its statistics")
    if call.is_nz and not arch.has_full_softmax:
        raise Unsupported(f"{chip} has no {api} on NZ data")
    if call.statistic is not call.src.dtype and not arch.has_full_softmax:
        raise Unsupported(f"{chip} has no {api} of f16 data with f32 statistics")
    if call.is_nz and call.is_log:
        raise Unsupported("LogSoftMax is called on ND data only")
    if call.has_single_statistics and (call.is_nz or not call.is_flash):
        raise Unsupported(f"{api} repeats each statistic to fill 32 bytes here, as `lanes` does")
    if call.has_single_statistics and not arch.has_single_statistics:
        raise Unsupported(f"{chip} has no {api} with one statistic a row")


def _differences(call: SoftmaxCall, composite: Composite, target: Target) -> list[str]:
    """Where the chip does not do just what the spec wrote."""
    notes = []
    if composite.results[0].dtype is F16:
        notes.append("it computes in f32, where the spec rounds each step to f16")
    if call.src.dtype is F16 and target.arch.softmax_ties_away:
        notes.append("it rounds ties to f16 away from zero")
    if is_saturated(call.src.dtype, target.arch):
        notes.append(f"unlike the spec, {target.arch.number} saturates its infinities and NaN")
    return notes


def _ignored_options(call: SoftmaxCall, target: Target) -> dict[str, str]:
    """The given options that this call cannot follow, each with the cause."""
    arch, causes = target.arch, {}
    if call.is_log:
        names = ["basic_block", "config", "reuse_source", *["tmp"] * target.options.tmp_on_stack]
        causes = dict.fromkeys(names, "on LogSoftMax")
    elif call.is_nz:
        causes = dict.fromkeys(("basic_block", "config"), "on NZ data")
    elif not arch.has_full_softmax:
        causes = dict.fromkeys(("basic_block", "config"), f"on {arch.number}")
    elif not (arch.has_softmax_config or call.is_flash):
        causes = {"config": f"on {arch.number}"}
    return {name: causes[name] for name in sorted(target.options.given) if name in causes}


def _argument_order(call: SoftmaxCall, target: Target) -> tuple[str, ...]:
    if call.is_flash:
        # A first block has no earlier statistics, and the API does not read what stands for them.
        earlier = ("inSum", "inMax") if call.is_update else ("sum", "max")
        return ("dst", "sum", "max", "src", "expMax", *earlier)
    has_short_form = call.api == "SoftMax" and not call.is_nz and target.arch.has_full_softmax
    is_short = has_short_form and not (call.has_statistics or _shows_underflow(call, target))
    return ("dst", "src") if is_short else ("dst", "sum", "max", "src")


def _specialisation(
    call: SoftmaxCall, target: Target, used: frozenset[str], has_statistics: bool
) -> Specialisation | None:
    reuses = "reuse_source" in used
    if "basic_block" in used:
        invocation = _invocation(call, has_statistics, reuses, is_basic_block=True)
        return Specialisation(invocation, is_basic_block=True, shape=None)
    if "config" not in used or not (shape := target.options.config):
        return None
    rows, columns = shape
    if columns % 16 or rows > _MOST_ROWS or rows * columns > _MOST_ELEMENTS:
        limits = f"at most {_MOST_ROWS} rows and {_MOST_ELEMENTS} elements"
        hint = f"a tile has {limits}, and its columns are a multiple of 16"
        raise error(f"--option config={rows}x{columns}: {call.api} takes no such tile", hint=hint)
    invocation = _invocation(call, has_statistics, reuses, shape=shape)
    is_basic_block = rows % 8 == 0 and columns % 64 == 0 and columns < 2048
    return Specialisation(invocation, is_basic_block, shape)


def _invocation(
    call: SoftmaxCall,
    has_statistics: bool,
    reuses: bool,
    is_basic_block: bool = False,
    shape: tuple[int, int] | None = None,
) -> Invocation:
    flags = {"isUpdate": call.is_update} if call.is_flash else {}
    flags |= {"isReuseSource": reuses, "isBasicBlock": is_basic_block}
    flags |= {"isDataFormatNZ": call.is_nz} if has_statistics else {}
    arguments = [f"/* {name} */ true" if is_set else "false" for name, is_set in flags.items()]
    if shape or call.has_single_statistics:
        name = "kWholeTile" if shape else "kSingleStatistics"
        fields = "false, {}, {}".format(*shape) if shape else "true, 0, 0"
        fields += ", AscendC::SoftmaxMode::SOFTMAX_OUTPUT_WITHOUT_BRC" * call.has_single_statistics
        return Invocation((call.src.dtype.cpp, *arguments, name), (name, fields))
    while arguments and arguments[-1] == "false":
        arguments.pop()
    return Invocation((call.src.dtype.cpp, *arguments))
