"""Which results the chip's saturation mode governs, and which mode a spec means."""

from __future__ import annotations

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Reduce
from opdsl.ir.program import Program, Role
from opdsl.kernel.target.chips import Arch
from opdsl.numerics.dtypes import DType


def is_governed(dtype: DType) -> bool:
    """Whether the mode decides what becomes of its infinities and NaN."""
    return dtype.bits < 32 and dtype.has_nan


def is_saturated(dtype: DType, arch: Arch) -> bool:
    """Whether the chip has no mode in which it computes an infinity or a NaN of that dtype."""
    return arch.always_saturates and is_governed(dtype)


def saturates(node: Node) -> bool:
    return isinstance(node.primitive, Cast) and node.primitive.saturate


def saturates_throughout(program: Program) -> bool:
    """Whether some step is governed by the mode, and each such step is a cast that saturates."""
    steps = [
        node
        for node in walk(expand([port.value for port in program.ports_of(Role.OUTPUT)]))
        if isinstance(node.primitive, Cast | Elementwise | Reduce | Cumsum | Matmul | GroupedMatmul)
        and is_governed(node.dtype)
    ]
    return bool(steps) and all(map(saturates, steps))
