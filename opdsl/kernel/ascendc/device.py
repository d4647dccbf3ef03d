"""A kernel's functions in Ascend C: one for each routine, and `Run`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from opdsl.kernel.ascendc import calls
from opdsl.kernel.ascendc.hoisting import hoisted
from opdsl.kernel.ascendc.parts import Context, Frame, cores_of
from opdsl.kernel.ascendc.scalars import Expressions, tensor_name
from opdsl.kernel.ascendc.statements import Statements
from opdsl.kernel.loops.nest import Memory
from opdsl.kernel.target import cpp
from opdsl.kernel.tile.cube import EndRelay, HandOver
from opdsl.kernel.tile.pruning import variables_of
from opdsl.kernel.tile.routines import Routine, TiledKernel, cores_in
from opdsl.kernel.tile.staggering import GAP
from opdsl.kernel.tile.statements import Let, Meet, MeetVectors, Place, Run, Statement, parts_of


def _core(is_member: bool) -> str:
    return "CoreFrom(t.firstCore)" if is_member else "AscendC::GetBlockIdx()"


def tile_variables(routine: Routine, used: set[str], is_member: bool = False) -> list[str]:
    """Declares those of the host's choices that are used."""
    fields = {size.name: f"tiles.size[{place}]" for place, size in enumerate(routine.sizes)}
    fields |= {f"${name}": f"tiles.{name}" for name in ("teams", "parts", "depth")}
    fields["$core"] = _core(is_member)
    own = [f"{name[1:]} = {field}" for name, field in fields.items() if name in used]
    return [f"const int64_t {', '.join(own)};"] if own else []


def device_code(
    kernel: TiledKernel, frames: Mapping[int, Frame], arguments: Sequence[Memory], context: Context
) -> str:
    return "\n".join(_Printer(kernel, frames, context).file(arguments))


class _Printer(Statements):
    def __init__(self, kernel: TiledKernel, frames: Mapping[int, Frame], context: Context) -> None:
        super().__init__(
            Expressions(context.target.arch, context.settings, {}), kernel.body, context.target
        )
        self._kernel, self._frames, self._context = kernel, frames, context
        self._is_mixed = cores_of(kernel, frames, self.arch) == "mixed"

    def file(self, arguments: Sequence[Memory]) -> Iterator[str]:
        kernel = self._kernel
        yield from calls.constants(kernel, self._context.target)
        is_alone = len(kernel.body) == len(kernel.routines) == 1
        for number, stage in enumerate(kernel.stages):
            if number in self._frames:
                yield self._frames[number].definitions
            for choice, routine in enumerate(stage.routines):
                written = " and ".join(dict.fromkeys(memory.name for memory in stage.writes))
                how = ", if the host picks this way" * (len(stage.routines) > 1)
                yield f"// Writes {written}{how}. Its schedule: {cpp.comment(routine.summary)}."
                if not is_alone:
                    parameters = [
                        f"{kind} {name}" for name, kind in self._parameters(routine).items()
                    ]
                    parameters += ["AscendC::TPipe& pipe", "const Tiles& tiles", "const Tiling& t"]
                    head = f"{self._name(number, choice)}({', '.join(parameters)})"
                    yield from [*cpp.device_function(head, self._routine(number, routine)), ""]
        addresses = [f"GM_ADDR {memory.name}Address" for memory in arguments]
        addresses += ["GM_ADDR workspace"] * kernel.has_workspace
        readers = {x: at for at, stage in enumerate(kernel.stages) for x in stage.streams}
        body = [
            _global(x.name, f"{x.name}Address", cpp.size(x.byte_count), readers.get(x.name))
            for x in arguments
        ]
        body += self._workspaces()
        if self._context.is_member:
            addresses.append("AscendC::TPipe& pipe")
        else:
            body.append("AscendC::TPipe pipe;")
        if is_alone:
            body += ["const Tiles& tiles = t.stages[0];", *self._routine(0, kernel.routines[0])]
        else:
            for name, number in kernel.choices.items():
                body.append(f"const int64_t {name[1:]} = t.stages[{number}].routine;")
            for name, number in kernel.core_counts.items():
                tiles = f"t.stages[{number}]"
                body.append(f"const int64_t {name[1:]} = {tiles}.teams * {tiles}.parts;")
            body += ["Relay relay;"] * bool(kernel.statements(HandOver))
            body += ["", *self.block(hoisted(kernel.body))]
        yield from cpp.device_function(f"Run({', '.join(addresses)}, const Tiling& t)", body)

    def _workspaces(self) -> Iterator[str]:
        names = [memory.name for memory in self._kernel.workspaces]
        for at, name in enumerate([*names, *self._kernel.exchanges]):
            start, end = (f"t.workspaceAt[{each}]" for each in (at, at + 1))
            yield _global(name, f"workspace + {start}", f"{end} - {start}")

    def _name(self, number: int, choice: int) -> str:
        return f"Stage{number}" + chr(ord("A") + choice) * (
            len(self._kernel.stages[number].routines) > 1
        )

    def _parameters(self, routine: Routine) -> dict[str, str]:
        places = (x for x in parts_of(routine.body) if isinstance(x, Place))
        turns = {x.name for x in self._kernel.body if isinstance(x, Let)} & variables_of(
            routine.body
        )
        tensors = {tensor_name(place.memory): "const GlobalData&" for place in places}
        return tensors | {name[1:]: "int64_t" for name in sorted(turns)}

    def lines(self, statement: Statement) -> list[str]:  # type: ignore[override]
        if isinstance(statement, HandOver):
            return [f"relay.HandOver(/* toCubes */ {str(statement.to_cubes).lower()});"]
        if isinstance(statement, EndRelay):
            return ["relay.End();"]
        if isinstance(statement, MeetVectors) and self._is_mixed:
            return ["if ASCEND_IS_AIV {", *cpp.indented(super().lines(statement)), "}"]
        if isinstance(statement, Meet) and self._is_mixed:
            return ["MeetCoresOfBothKinds();"]
        if isinstance(statement, Meet) and self._context.is_member:
            return ["if (t.cores > 1) {", *cpp.indented(super().lines(statement)), "}"]
        if not isinstance(statement, Run):
            return super().lines(statement)
        lines, frame = self._run(statement.stage), self._frames.get(statement.stage)
        if statement != self._kernel.body[-1]:
            lines.append("EndStage(pipe);")
        if (cores := str(cores_in(statement.stage))) in self._kernel.core_counts:
            has_part = f"{cores[1:]} > 1 || {_core(self._context.is_member)} == 0"
            return [f"if ({has_part}) {{", *cpp.indented(lines), "}"]
        if not self._is_mixed:
            return lines
        kind = "AIC" if frame and frame.cores == "cube" else "AIV"
        return [f"if ASCEND_IS_{kind} {{", *cpp.indented(lines), "}"]

    def _run(self, number: int) -> list[str]:
        stage, tiles = self._kernel.stages[number], f"t.stages[{number}]"
        if frame := self._frames.get(number):
            tensors = dict.fromkeys(tensor_name(x.name) for x in (*stage.reads, *stage.writes))
            return [f"{frame.function}({', '.join([*tensors, *frame.turns, 'pipe', 't'])});"]
        runs = []
        for choice, routine in enumerate(stage.routines):
            arguments = ", ".join([*self._parameters(routine), "pipe", tiles, "t"])
            runs.append(f"{self._name(number, choice)}({arguments});")
        if len(runs) == 1:
            return runs
        heads = (
            f"{'} else ' * bool(at)}if ({tiles}.routine == {at}) {{" for at in range(len(runs))
        )
        return [
            *(x for head, run in zip(heads, runs, strict=True) for x in (head, f"    {run}")),
            "}",
        ]

    def _routine(self, number: int, routine: Routine) -> list[str]:
        spelt = Expressions(self.arch, self._context.settings, routine.buffers)
        counts = [buffer.count for buffer in routine.buffers.values()]
        lines, parts = ["Buffers ub(pipe, tiles);"], cpp.Parts()
        for name, buffer in routine.buffers.items():
            bits = f", /* bits */ {buffer.dtype.bits}" * (buffer.dtype.bits < 8)
            kind, count = spelt.declared_type(name), cpp.size(buffer.count, parts)
            taken = f"{name}Local = ub.Take<{kind}>({count}{bits})"
            twin = f"{name}Spare = ub.Twin({name}Local)"
            if name == GAP:
                lines.append(
                    f"ub.Take<{kind}>({count});  // so that the rest starts in other banks"
                )
            else:
                lines.append(f"auto {taken}, {twin};" if buffer.is_doubled else f"auto {taken};")
        lines += calls.declarations(routine, number, self._context.target)
        return [
            *tile_variables(routine, variables_of((routine.body, counts)), self._context.is_member),
            *parts.definitions,
            *lines,
            "",
            *Statements(spelt, body := hoisted(routine.body), self._context.target).block(body),
        ]


def _global(name: str, address: str, size: str, streaming_stage: int | None = None) -> str:
    made = f"Global({address}, {size})"
    if streaming_stage is not None:
        made = f"Streamed({address}, {size}, t.stages[{streaming_stage}])"
    return f"const GlobalData {tensor_name(name)} = {made};"
