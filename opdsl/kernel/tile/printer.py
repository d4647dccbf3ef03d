"""The tile IR as text, for `opdsl emit --show tiles`.

`%x` is a buffer, `@x` a tensor in global memory and `$x` a variable. A buffer has its dtype after
it only where that is not the one that it was declared with.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from enum import Enum

from opdsl.ir.printer import Printer
from opdsl.ir.sizes import ONE, ZERO, spell_shape
from opdsl.kernel.target.operations import RELATIONS
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import Buffer, CubeBuffer, Routine, TiledKernel
from opdsl.kernel.tile.statements import Body, For, Formula, If, Place, Statement, View

WORDS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floordiv", "%": "mod", "**": "pow"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"},
    **{symbol: word.lower() for symbol, word in RELATIONS.items()},
}


def print_tiles(kernel: TiledKernel) -> str:
    lines = [f"workspace @{x.name}: {x.dtype}{spell_shape(x.shape)}" for x in kernel.workspaces]
    lines += [f"host {name} = {size}" for name, size in kernel.derived.items()]
    for name, value in kernel.settings.items():
        if steps := Printer().definitions([value]):
            lines += _braced(f"host.{name}", steps)
    for number, stage in enumerate(kernel.stages):
        if stage.delegated:
            lines += _braced(f"stage {number}", stage.delegated.lines())
        for choice, way in enumerate(stage.ways):
            for at, each in enumerate(way):
                head = "and then" if at else "or else" if choice else "on the cube cores"
                lines += _braced(head, print_routine(each).splitlines(), each.summary)
        for choice, routine in enumerate(stage.routines):
            head = "or else" if choice else f"stage {number}"
            lines += _braced(head, print_routine(routine).splitlines(), routine.summary)
    return "\n".join([*lines, *_Statements({}).block(kernel.body)])


def print_routine(routine: Routine) -> str:
    lines = [f"size {x.name} of {x.extent} by {x.granule} to {x.most}" for x in routine.sizes]
    lines += [f"jobs {routine.jobs}"] * (routine.jobs != ONE)
    lines += [f"require {size} >= 0" for size in routine.naturals]
    lines += [f"exchanged {routine.exchanged}"] * (routine.exchanged != ZERO)
    lines += [_declaration(name, buffer) for name, buffer in routine.buffers.items()]
    return "\n".join([*lines, *_Statements(routine.buffers).block(routine.body)])


def print_statement(statement: Statement) -> str:
    """In one line, without any statements inside it."""
    return _Statements({}).head(statement)


def _braced(head: str, lines: Iterable[str], remark: str = "") -> list[str]:
    return [_remarked(f"{head} {{", remark), *(f"  {line}" for line in lines), "}"]


def _remarked(line: str, remark: str) -> str:
    return f"{line}  # {remark}" if remark else line


def _declaration(name: str, buffer: Buffer) -> str:
    marks = (x.name.removeprefix("is_") for x in fields(buffer) if getattr(buffer, x.name) is True)
    level = [f"in {buffer.level}"] if isinstance(buffer, CubeBuffer) else []
    return " ".join([f"buffer %{name}: {buffer.dtype}[{buffer.count}]", *level, *marks])


class _Statements:
    def __init__(self, buffers: Mapping[str, Buffer]) -> None:
        self._dtypes = {name: buffer.dtype for name, buffer in buffers.items()}

    def block(self, body: Body) -> Iterator[str]:
        for statement in body:
            if isinstance(statement, For | If):
                inside = self.block(statement.body)
                yield from _braced(self.head(statement), inside, statement.remark)
            else:
                yield _remarked(self.head(statement), statement.remark)

    def head(self, statement: Statement) -> str:
        match statement:
            case tile.Let(name, dtype, value):
                return f"let {name}: {dtype} = {self._bare(value)}"
            case tile.Set(tile.Register(name), value):
                return f"set {name} = {self._bare(value)}"
            case tile.Set(target, value):
                return f"set {self._spelt(target)} = {self._bare(value)}"
            case For(name, start, stop, step=step, is_tiled=is_tiled):
                by = f" by {step}" * (step != ONE)
                return f"for {name} from {start} to {stop}{by}{' tiled' * is_tiled}"
            case If(condition):
                return f"if {self._bare(condition)}"
            case tile.Flip(buffer):
                return f"flip %{buffer}"
            case tile.Sync(before, after):
                return f"sync {before.value} -> {after.value}"
            case tile.Forget(memory):
                return f"forget @{memory}"
            case tile.Run(stage):
                return f"run stage {stage}"
        return self._call(statement)

    def _call(self, statement: Statement) -> str:
        """`results = name(operands, field = value)`, without the fields that have their default."""
        own = ((x, getattr(statement, x.name)) for x in fields(statement) if x.compare)
        given = {x.name: value for x, value in own if value != x.default}
        name = type(statement).__name__.lower()
        if operation := given.pop("operation", None):
            word = WORDS.get(operation, operation)
            name = word if isinstance(statement, tile.Vector) else f"{name}.{word}"
        if isinstance(statement, tile.Copy):
            near, far = given.pop("view"), given.pop("place")
            target, source = (near, far) if statement.written else (far, near)
            given |= {"result": target, "source": source}
        if "scratch" in given:
            given["scratch"] = given.pop("scratch")
        results = [*given.pop("results", ()), *filter(None, [given.pop("result", None)])]
        operands = [*given.pop("operands", ()), *filter(None, [given.pop("source", None)])]
        arguments = [*map(self._bare, operands)]
        arguments += [f"{key} = {self._spelt(value)}" for key, value in given.items()]
        call = f"{name}({', '.join(arguments)})" if arguments else name
        return f"{', '.join(map(self._spelt, results))} = {call}" if results else call

    def _bare(self, value: object) -> str:
        if isinstance(value, Formula) and value.operation in RELATIONS:
            return f" {value.operation} ".join(map(self._spelt, value.operands))
        return self._spelt(value)

    def _spelt(self, value: object) -> str:
        match value:
            case View(buffer, dtype, offset):
                read_as = f":{dtype}" * (dtype is not self._dtypes.get(buffer))
                return f"%{buffer}{read_as}" + f"[{offset}]" * (offset != ZERO)
            case Place(memory, dtype, offset):
                return f"@{memory}:{dtype}[{offset}]"
            case tile.Register(name, dtype) if name[0] != "$":
                return f"host.{name}:{dtype}"
            case tile.Number(content, dtype) | tile.Register(content, dtype):
                return f"{content}:{dtype}"
            case Formula(operation) if operation in RELATIONS:
                return f"({self._bare(value)})"
            case Formula(operation, dtype, operands):
                return f"{dtype}.{WORDS.get(operation, operation)}{self._spelt(operands)}"
            case tuple():
                return f"({', '.join(map(self._bare, value))})"
            case str():
                return f'"{value}"'
            case Enum():
                return str(value.value)
        return str(value)
