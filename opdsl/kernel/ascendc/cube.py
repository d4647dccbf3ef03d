"""A cube core's statements as lines of Ascend C."""

from __future__ import annotations

from collections.abc import Iterator

from opdsl.ir.sizes import ONE
from opdsl.kernel.ascendc.fixpipe import quant_mode
from opdsl.kernel.ascendc.hoisting import hoisted
from opdsl.kernel.ascendc.parts import Context
from opdsl.kernel.ascendc.scalars import Expressions, tensor_name
from opdsl.kernel.ascendc.statements import Statements
from opdsl.kernel.schedule.blocking import BLOCK_FIELDS
from opdsl.kernel.target import cpp
from opdsl.kernel.tile import cube
from opdsl.kernel.tile.pruning import variables_of
from opdsl.kernel.tile.routines import CubeRoutine
from opdsl.kernel.tile.statements import Flip, Pipe, Place, Statement, Sync
from opdsl.numerics.dtypes import BF16, F16, F32

_POSITIONS = {"L1": "A1", "L0A": "A2", "L0B": "B2", "L0C": "CO1", "bias table": "C2"}
_CHOICES = {
    **{f"${x}": f"blocks.{x}" for x in BLOCK_FIELDS},
    "$core": "AscendC::GetBlockIdx()",
    "$cores": "t.cores",
}


def routine_lines(routine: CubeRoutine, context: Context) -> Iterator[str]:
    """The body of a function that has `blocks`, `pipe` and `t`."""
    spelt = Expressions(context.target.arch, context.settings, routine.buffers)
    used = variables_of((routine.body, [each.count for each in routine.buffers.values()]))
    own = (f"{name[1:]} = {value}" for name, value in _CHOICES.items() if name in used)
    yield f"const int64_t {', '.join(own)};"
    for name, buffer in routine.buffers.items():
        count = buffer.count * min(buffer.dtype.bits, 8) // 8
        kinds = f"AscendC::TPosition::{_POSITIONS[buffer.level]}, {spelt.declared_type(name)}"
        taken = f"Take<{kinds}>(pipe, {cpp.size(count)})"
        is_twinned = f"{cpp.size(buffer.depth)} == 2"
        twin = taken if buffer.depth.constant else f"{is_twinned} ? {taken} : {name}Local"
        yield f"auto {name}Local = {taken}{f', {name}Spare = {twin}' * buffer.is_doubled};"
    yield ""
    yield from _CubeStatements(spelt, body := hoisted(routine.body), context, routine).block(body)


def _braced(*members: object) -> str:
    return f"{{{', '.join(x if isinstance(x, str) else cpp.size(x) for x in members)}}}"  # type: ignore[arg-type]


class _CubeStatements(Statements):
    def __init__(
        self, spelt: Expressions, body: tuple[Statement, ...], context: Context, of: CubeRoutine
    ) -> None:
        super().__init__(spelt, body, context.target)
        self._buffers = of.buffers
        self._loads_grids = bool(self.arch.cube and self.arch.cube.loads_grids)

    def lines(self, statement: Statement) -> list[str]:  # type: ignore[override]
        vector = self.spelt.vector
        match statement:
            case cube.Pick(result, source, columns, rows, stride, height, indices=indices):
                slab = _braced(source.offset, columns, rows, stride, height)
                listed = tensor_name(indices.memory), cpp.size(indices.offset)
                return [
                    cpp.call("PickRows", vector(result), tensor_name(source.memory), slab, *listed)
                ]
            case cube.Fetch(result, source, columns, rows, stride, height, is_nz):
                sizes = [source.offset, columns, *[rows, stride, height] * (height != ONE)]
                function = "FetchStrips" if is_nz else "FetchRows"
                return [
                    cpp.call(function, vector(result), tensor_name(source.memory), _braced(*sizes))
                ]
            case cube.Fill(result, bits, count):
                return [
                    cpp.call("FillL1", vector(result), f"{bits:#x}" if bits else 0, cpp.size(count))
                ]
            case cube.Feed():
                return [self._feed(statement)]
            case cube.FeedBias(result, source, columns):
                return [cpp.call("FeedBias", vector(result), vector(source), cpp.size(columns))]
            case cube.Mmad():
                return [self._mmad(statement)]
            case cube.Fixpipe():
                return self._fixpipe(statement)
            case cube.MeetCubes():
                return ["MeetCubeCores();"]
            case Flip(name):
                return [cpp.call("Swap", f"{name}Local", f"{name}Spare")]
            case Sync(Pipe.CUBE, Pipe.FEED):
                return ["AwaitMmad();"]
            case Sync(before, after) if before is after:
                return [f"AscendC::PipeBarrier<PIPE_{before.value}>();"]
        return super().lines(statement)

    def _feed(self, step: cube.Feed) -> str:
        factors = _braced(step.lines, step.terms, step.first, step.height)
        views, dtype, rest = [step.result, step.source], step.result.dtype, [factors]
        is_left = self._buffers[step.result.buffer].level == "L0A"
        if self._loads_grids:
            function = (
                f"Feed{'Scaled' * bool(step.scales)}<{_flag('isTransposed', step.is_transposed)}>"
            )
            rest += [self.spelt.vector(step.scales), cpp.size(step.pairs)] if step.scales else []
        elif not step.is_transposed:
            function = "FeedA" if is_left else "FeedB"
        elif dtype.bits <= 8:
            function = f"FeedSquares<{_flag('isA', is_left)}>"
        else:
            function = "FeedTransposed"
            views = [x.read_as(F16) if dtype is BF16 else x for x in views]  # CANN 8 takes no bf16
        return cpp.call(function, *map(self.spelt.vector, views), *rest)

    def _mmad(self, step: cube.Mmad) -> str:
        spelt, function = self.spelt, "Multiply" + "Mx" * step.is_scaled
        is_widened = step.is_left_transposed and step.operands[0].dtype is F32
        widened = [_flag("isWidened", True)] * (is_widened and not self._loads_grids)
        arguments = [*map(spelt.vector, (step.result, *step.operands))]
        arguments += [_braced(step.m, step.n, step.k, *widened), spelt.bare(step.is_first)]
        if step.bias and step.takes_bias:
            function += "WithBias"
            arguments += [spelt.vector(step.bias), spelt.bare(step.takes_bias)]
        return cpp.call(function, *arguments)

    def _fixpipe(self, step: cube.Fixpipe) -> list[str]:
        spelt, result = self.spelt, step.result
        is_per_column = bool(step.words) if step.word or step.words else None
        mode = f"QuantMode_t::{quant_mode(step.source.dtype, result.dtype, is_per_column)}"
        if isinstance(result, Place):
            tensor = f"Typed<{spelt.type(result.dtype)}>({tensor_name(result.memory)})"
            target = f"{tensor}[{cpp.size(result.offset)}]"
        else:
            target = spelt.vector(result)
        rest = [_flag("hasRelu", step.has_relu)] * bool(step.has_relu or step.word)
        rest += [spelt.bare(step.word)] if step.word else []
        line = cpp.call(
            f"StoreSums<{mode}{f', /* strip */ {step.strip}' * bool(step.strip)}>",
            target,
            spelt.vector(step.source),
            _braced(step.rows, step.columns, step.m, step.stride, *rest),
            *([spelt.vector(step.words)] if step.words else []),
        )
        if step.adds:
            start = f"AscendC::SetAtomicAdd<{spelt.type(result.dtype)}>();"
            return [start, line, "AscendC::SetAtomicNone();"]
        if step.saturates:
            remark = "only the finished sums saturate; the mode would limit each partial one too"
            mode = f"const OverflowMode mode(OverflowMode::kSaturate);  // {remark}"
            return ["{", *cpp.indented([mode, line]), "}"]
        return [line]


def _flag(name: str, value: bool) -> str:
    return f"/* {name} */ {str(value).lower()}"
