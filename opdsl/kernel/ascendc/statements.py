"""The tile IR's statements as lines of Ascend C."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from opdsl.ir.sizes import ONE, ZERO
from opdsl.kernel.ascendc import calls
from opdsl.kernel.ascendc.scalars import Expressions, tensor_name
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.target import cpp
from opdsl.kernel.target.chips import Target
from opdsl.kernel.target.operations import (
    BITWISE,
    MATH_LIBRARY,
    RELATIONS,
    SHIFTS,
    VECTOR,
    has_reduction,
)
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Body, Pipe, Register, Spread, Statement, View
from opdsl.numerics.dtypes import BOOL, U16, U32

_COVERS = {Spread.TILE: "kEach", Spread.COLUMNS: "kPerColumn", Spread.ROWS: "kPerRow"}
_COVERS[Spread.SPACED] = "kSpaced"


class Statements:
    def __init__(self, expressions: Expressions, whole: Body, target: Target) -> None:
        self.spelt, self.arch, self._target = expressions, target.arch, target
        self._first_call = calls.first_in(whole)
        sets = [x.target for x in tile.statements_in(whole) if isinstance(x, tile.Set)]
        sets += [x.kept for x in tile.statements_in(whole) if isinstance(x, tile.Compress)]
        self._variables = {target.name for target in sets if isinstance(target, Register)}

    def block(self, body: Body) -> Iterator[str]:
        for statement in body:
            first, *rest = self.lines(statement)
            yield first + (f"  // {cpp.comment(statement.remark)}" if statement.remark else "")
            yield from rest

    def _nested(self, head: str, body: Body) -> list[str]:
        return [f"{head} {{", *(f"    {line}" for line in self.block(body)), "}"]

    @functools.singledispatchmethod
    def lines(self, statement: Statement) -> list[str]:
        raise AssertionError(f"no Ascend C for {statement}")

    @lines.register
    def _(self, let: tile.Let) -> list[str]:
        kind = "const " * (let.name not in self._variables) + self.spelt.type(let.dtype)
        return [f"{kind} {let.name[1:]} = {self.spelt.bare(let.value)};"]

    @lines.register
    def _(self, change: tile.Set) -> list[str]:
        target, value = change.target, self.spelt.bare(change.value)
        if isinstance(target, Register):
            return [f"{target.name[1:]} = {value};"]
        return [cpp.call(f"{self.spelt.whole(target)}.SetValue", cpp.size(target.offset), value)]

    @lines.register
    def _(self, loop: tile.For) -> list[str]:
        name = loop.name[1:]
        step = f"++{name}" if loop.step == ONE else f"{name} += {cpp.size(loop.step)}"
        head = (
            f"for (int64_t {name} = {cpp.size(loop.start)}; {name} < {cpp.size(loop.stop)}; {step})"
        )
        return self._nested(head, loop.body)

    @lines.register
    def _(self, branch: tile.If) -> list[str]:
        return self._nested(f"if ({self.spelt.bare(branch.condition)})", branch.body)

    @lines.register
    def _(self, leave: tile.Leave) -> list[str]:
        return ["break;"]

    @lines.register
    def _(self, copy: tile.Copy) -> list[str]:
        sizes = [
            copy.place.offset,
            copy.length,
            *([copy.runs, copy.stride, copy.pitch] * (copy.runs != ONE)),
        ]
        window = f"{{{', '.join(map(cpp.size, sizes))}}}"
        return [
            cpp.call(
                type(copy).__name__,
                self.spelt.vector(copy.view),
                tensor_name(copy.place.memory),
                window,
            )
        ]

    @lines.register
    def _(self, step: tile.Vector) -> list[str]:
        spelt, operation, count = self.spelt, step.operation, cpp.size(step.count)
        call, result = VECTOR[operation].call, spelt.vector(step.result)
        operands = [
            spelt.vector(x) if isinstance(x, View) else spelt.bare(x) for x in step.operands
        ]
        has_scalar = not isinstance(step.operands[-1], View)
        if operation == "move" and step.result.dtype.bits >= 8:
            return [cpp.call("Move", result, *operands, count)]
        if operation in BITWISE or operation == "move":
            views = [x for x in (step.result, *step.operands) if isinstance(x, View)]
            if operation == "move":  # a sum would spread what is undefined of a word
                call, views = "Or", [*views, views[-1]]
            words = [spelt.vector(view, "uint16_t") for view in views]
            count = f"Words({cpp.size(step.count * step.result.dtype.bits)})"
            return [cpp.call(f"AscendC::{call}", *words, count)]
        if operation == "fill" and step.result.dtype.bits not in (16, 32):
            is_mask = getattr(step.operands[0], "dtype", None) is BOOL
            return [cpp.call("FillMask" if is_mask else "Fill", result, *operands, count)]
        if operation == "spread":
            (source,), word = step.operands, U16 if step.result.dtype.bits == 16 else U32
            assert isinstance(source, View)
            views = [
                replace(view, dtype=word) for view in (step.result, source)
            ]  # some chips take no other
            return [
                cpp.call(
                    "AscendC::Brcb", *map(spelt.vector, views), f"CeilDiv({count}, 8)", "{1, 8}"
                )
            ]
        if operation in RELATIONS:
            mode = f"AscendC::CMPMODE::{RELATIONS[operation]}"
            return [
                cpp.call(
                    f"AscendC::Compare{'Scalar' * has_scalar}",
                    result,
                    *operands,
                    mode,
                    f"WholeRepeats({count})",
                )
            ]
        if operation == "where":
            operands.append(
                f"AscendC::SELMODE::VSEL_TENSOR_{'SCALAR' if has_scalar else 'TENSOR'}_MODE"
            )
        elif operation.startswith("cast_"):
            operands.append(f"AscendC::RoundMode::{operation.upper()}")
        elif operation == "axpy":
            del operands[0]
        elif step.scratch and operation in MATH_LIBRARY:
            operands.append(spelt.vector(step.scratch, "uint8_t"))
        elif has_scalar and operation not in (*SHIFTS, "fill"):
            call += "s"
        elif call in self.arch.algorithms:
            call += f"<{step.result.dtype.cpp}, k{call}Config>"
        return [cpp.call(f"AscendC::{call}", result, *operands, count)]

    @lines.register
    def _(self, step: tile.Rowwise) -> list[str]:
        covers = ", ".join(_COVERS[spread] for spread in step.spreads)
        function = f"Rowwise<Op::k{VECTOR[step.operation].call}, {covers}>"
        function = f"Spread<{covers}>" if step.operation == "move" else function
        views = [*map(self.spelt.vector, (step.result, *step.operands))]
        if step.scratch:
            function = f"RowwiseInEighths<Op::k{VECTOR[step.operation].call}>"
            views.append(self.spelt.vector(step.scratch))
        sizes = [step.rows, step.pitch, *[step.apart] * (Spread.SPACED in step.spreads)]
        return [cpp.call(function, *views, *map(cpp.size, sizes))]

    @lines.register
    def _(self, step: tile.Reduce) -> list[str]:
        assert step.scratch
        views = map(self.spelt.vector, (step.result, step.source, step.scratch))
        sizes = [*map(cpp.size, (step.rows, step.length, step.pitch))]
        operation, dtype = f"Op::k{VECTOR[step.operation].call}", step.source.dtype
        if has_reduction(step.operation, dtype):
            return [cpp.call(f"ReduceRows<{operation}>", *views, *sizes)]
        nothing = self.spelt.bare(tile.Number(neutral(step.operation, dtype), dtype))
        return [cpp.call(f"HalveRows<{operation}, {dtype.cpp}>", *views, *sizes, nothing)]

    @lines.register
    def _(self, step: tile.Gather) -> list[str]:
        views = map(self.spelt.vector, (step.result, step.source, step.offsets))
        function = "PickBlocks" if step.is_of_blocks else "Pick"
        return [cpp.call(function, *views, cpp.size(step.base), cpp.size(step.count))]

    @lines.register
    def _(self, step: tile.Unzip) -> list[str]:
        views = map(self.spelt.vector, (step.result, step.source))
        return [cpp.call("Unzip", *views, cpp.size(step.first), cpp.size(step.count))]

    @lines.register
    def _(self, step: tile.Turn) -> list[str]:
        views = map(self.spelt.vector, (step.result, step.source))
        return [cpp.call("Turn", *views, cpp.size(step.rows), cpp.size(step.pitch))]

    @lines.register
    def _(self, step: tile.Compress) -> list[str]:
        views = map(self.spelt.vector, (step.result, step.source, step.mask))
        sizes = (step.count, step.apart) if isinstance(step, tile.Split) else (step.count,)
        call = cpp.call(type(step).__name__, *views, *map(cpp.size, sizes))
        return [f"{step.kept.name[1:]} = {call}"]

    @lines.register
    def _(self, step: tile.Peaks) -> list[str]:
        views = map(self.spelt.vector, (step.result, step.source))
        return [cpp.call("Peaks", *views, cpp.size(step.count))]

    @lines.register
    def _(self, step: tile.Sort) -> list[str]:
        assert step.scratch
        views = [*map(self.spelt.vector, (step.result, step.scores, step.labels))]
        views.append(self.spelt.vector(step.scratch, "float"))
        if isinstance(step, tile.Merge):
            return [cpp.call("MergeRow", *views, *map(cpp.size, (*step.splits, step.pitch)))]
        sizes = step.rows, step.pitch, step.kept, step.kept if step.is_compact else step.pitch
        return [cpp.call("SortRows", *views, *map(cpp.size, sizes))]

    @lines.register
    def _(self, drain: tile.Drain) -> list[str]:
        return ["AscendC::PipeBarrier<PIPE_ALL>();"]

    @lines.register
    def _(self, step: tile.Ramp) -> list[str]:
        sizes = [
            step.pitch,
            step.step,
            *([step.runs, step.run_step] * (step.runs != ONE or step.run_step != ZERO)),
        ]
        return [cpp.call("Ramp", self.spelt.vector(step.result), *map(cpp.size, sizes))]

    @lines.register
    def _(self, call: tile.LibraryCall) -> list[str]:
        return calls.lines(call, self.spelt, self._target, call is self._first_call)

    @lines.register
    def _(self, flip: tile.Flip) -> list[str]:
        return [cpp.call("ub.Flip", f"{flip.buffer}Local", f"{flip.buffer}Spare")]

    @lines.register
    def _(self, sync: tile.Sync) -> list[str]:
        if sync.before is sync.after is Pipe.VECTOR:
            return ["AscendC::PipeBarrier<PIPE_V>();"]
        return [f"Await<AscendC::HardEvent::{sync.before.value}_{sync.after.value}>();"]

    @lines.register
    def _(self, meet: tile.Meet) -> list[str]:
        return ["MeetOtherCores();"]

    @lines.register
    def _(self, forget: tile.Forget) -> list[str]:
        return [cpp.call("ForgetCached", tensor_name(forget.memory))]
