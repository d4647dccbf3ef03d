"""Outputs whose length depends on data. A kernel writes each whole, and reports its shape."""

from __future__ import annotations

from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.movement import Concat
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Port, Program, Role, Storage
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.tensors import applied, cast, constant, made, reshaped
from opdsl.numerics.dtypes import I32, I64
from opdsl.support.names import distinct

_SIZES_HAVE_64_BITS = 1 << 31


def shape_reports(program: Program) -> dict[str, Port]:
    """For each such output another, in the vendor's format: a flag and the rank, then sizes."""
    outputs = [port for port in program.ports_of(Role.OUTPUT) if port.length]
    taken = [port.name for port in program.ports]
    names = distinct([f"{port.name}_shape" for port in outputs], beside=taken)
    return {port.name: _report(port, name) for port, name in zip(outputs, names, strict=True)}


def with_shape_reports(program: Program) -> Program:
    return replace(program, ports=(*program.ports, *shape_reports(program).values()))


def _report(output: Port, name: str) -> Port:
    assert output.length
    shape, axis = output.type.shape, output.length_axis
    words = [constant(each, I64) for each in (Size.of(_SIZES_HAVE_64_BITS | len(shape)), *shape)]
    # The caller reads as far as the length says, so it must not leave the tensor.
    count = applied("maximum", cast(output.length, I32, saturate=True), 0)
    words[1 + axis] = cast(applied("minimum", count, shape[axis]), I64)
    value = made(Concat(0), *(reshaped(word, [ONE]) for word in words))
    storage = Storage(Node(Tensor(name, value.type), (), value.type), (), "ND")
    return Port(Role.OUTPUT, name, output.span, value, storage, file="")
