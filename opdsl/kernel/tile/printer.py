"""The tile IR as text, for `opdsl emit --show tiles`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import MISSING, fields
from enum import Enum

from opdsl.ir.printer import Printer
from opdsl.ir.sizes import ONE, ZERO, spell_shape
from opdsl.kernel.tile.routines import Buffer, Routine, TiledKernel
from opdsl.kernel.tile.statements import (
    Body,
    For,
    Formula,
    If,
    Instruction,
    Let,
    Number,
    Place,
    Register,
    Set,
    Statement,
    View,
)


def print_tiles(kernel: TiledKernel) -> str:
    lines = [f"workspace {x.name}: {x.dtype}{spell_shape(x.shape)}" for x in kernel.workspaces]
    for name, value in kernel.settings.items():
        printer = Printer()
        steps = printer.definitions([value])
        lines += [f"host {name} {{", *(f"  {line}" for line in steps), "}"] if steps else []
    for number, stage in enumerate(kernel.stages):
        if stage.delegated:
            lines += [f"stage {number} {{", *(f"  {x}" for x in stage.delegated.lines()), "}"]
        for routine in stage.routines:
            lines += [f"stage {number} {{  # {routine.summary}"]
            lines += [*(f"  {line}" for line in print_routine(routine).splitlines()), "}"]
    return "\n".join([*lines, *_block(kernel.body, "")])


def print_routine(routine: Routine) -> str:
    lines = [f"size {x.name} of {x.extent} by {x.granule} to {x.most}" for x in routine.sizes]
    lines += [f"jobs {routine.jobs}"]
    lines += [f"natural {size}" for size in routine.naturals]
    lines += [f"exchanged {routine.exchanged}"] * (routine.exchanged != ZERO)
    lines += [_buffer(name, buffer) for name, buffer in routine.buffers.items()]
    return "\n".join([*lines, *_block(routine.body, "")])


def _buffer(name: str, buffer: Buffer) -> str:
    marks = [
        each.name.removeprefix("is_")
        for each in fields(buffer)
        if getattr(buffer, each.name) is True
    ]
    return " ".join([f"buffer {name}: {buffer.dtype}[{buffer.count}]", *marks])


def _block(body: Body, indent: str) -> Iterator[str]:
    for statement in body:
        is_block = isinstance(statement, For | If)
        remark = f"  # {statement.remark}" if statement.remark else ""
        yield indent + _head(statement) + " {" * is_block + remark
        if isinstance(statement, For | If):
            yield from _block(statement.body, indent + "  ")
            yield indent + "}"


def _head(statement: Statement) -> str:
    match statement:
        case Let(name, dtype, value):
            return f"let {name}: {dtype} = {_spelt(value)}"
        case Set(target, value):
            return f"set {_spelt(target)} = {_spelt(value)}"
        case For(name, start, stop, step=step, is_tiled=is_tiled):
            return (
                f"for {name} from {start} to {stop}"
                + f" by {step}" * (step != ONE)
                + " tiled" * is_tiled
            )
        case If(condition):
            return f"if {_spelt(condition)}"
    given = {
        each.name: getattr(statement, each.name)
        for each in fields(statement)
        if each.compare
        and (each.default is MISSING or getattr(statement, each.name) != each.default)
    }
    result = f"{_spelt(given.pop('result'))} = " if isinstance(statement, Instruction) else ""
    plain = ("operation", "operands", "view", "place", "source", "buffer", "before", "after")
    arguments = [_spelt(x) if key in plain else f"{key} = {_spelt(x)}" for key, x in given.items()]
    return f"{result}{type(statement).__name__.lower()} {', '.join(arguments)}".rstrip()


def _spelt(value: object) -> str:
    match value:
        case View(buffer, dtype, offset):
            return f"{buffer}:{dtype}" + f"[{offset}]" * (offset != ZERO)
        case Place(memory, dtype, offset):
            return f"@{memory}:{dtype}[{offset}]"
        case Number(number, dtype):
            return f"{dtype}({number})"
        case Register(name, dtype):
            return f"{dtype}({name})"
        case Formula(operation, dtype, operands):
            return f"{dtype}({operation} {_spelt(operands)})"
        case tuple():
            return f"({', '.join(map(_spelt, value))})"
        case Enum():
            return str(value.value)
    return str(value)
