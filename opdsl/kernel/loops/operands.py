"""The dtypes in which the cube unit takes a product's operands and bias."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, product
from opdsl.kernel.errors import Unsupported
from opdsl.kernel.loops.epilogues import Epilogue, is_row
from opdsl.kernel.loops.matrices import narrowest
from opdsl.kernel.loops.microscaled import Microscaled
from opdsl.kernel.target.chips import Arch
from opdsl.kernel.target.cube import CubeUnit
from opdsl.numerics.dtypes import BF16, F16, F32, HIF8, I4, I8, I32, DType


class Dtypes(NamedTuple):
    a: DType
    b: DType
    bias: DType | None


def dtypes_for(
    epilogue: Epilogue, arch: Arch, cube: CubeUnit | None, can_read: Callable[[Node], bool]
) -> Dtypes:
    """Without a `cube`, those of the vendor's Matmul. Raises `Unsupported`.

    `can_read` is asked about a product of operands below a byte, which no vector stage can lay out.
    """
    sums, result, word = epilogue.sums, epilogue.result.dtype, epilogue.word
    if any(ZERO in operand.shape for operand in sums.operands[:2]):
        raise Unsupported("a matrix is always empty")
    if epilogue.has_relu and not (cube or arch.matmul_relu):
        raise Unsupported(f"{arch.number} has no Matmul with ReLU")
    if word and product(word.shape) != ONE and not is_row(word, sums):
        raise Unsupported("Matmul takes one quant word, or one for each column")

    def holders(nodes: Sequence[Node]) -> list[DType]:
        choices = {F32: (F16, BF16, F32), I32: (I8, I32)}.get(sums.dtype, ())
        own = [narrowest(node).dtype for node in nodes]
        return sorted((x for x in choices if all(map(x.holds, own))), key=lambda x: x not in own)

    forms, pairs = arch.matmuls, [(x, x) for x in holders(sums.operands[:2])]
    a, b = (narrowest(x).dtype for x in sums.operands[:2])
    if cube:
        forms = cube.forms
        if _is_small(sums, a, b, cube) and (a.bits == 8 or can_read(sums)):
            pairs = [(a, b)]
        elif isinstance(sums.primitive, Microscaled):
            pairs = []
    for first, second in pairs:
        for bias in holders([epilogue.bias]) if epilogue.bias else [None]:
            if any(form.takes(first, bias, result, word is not None) for form in forms):
                return Dtypes(first, second, bias)
    operands = " and ".join(dict.fromkeys(map(str, (a, b))))
    raise Unsupported(f"{arch.number} has no Matmul from {operands} operands to {result}")


def _is_small(sums: Node, a: DType, b: DType, cube: CubeUnit) -> bool:
    """Whether the cube unit has an instruction for just these, into which nothing is cast."""
    is_scaled = isinstance(sums.primitive, Microscaled)
    if a.is_float != sums.dtype.is_float or sums.dtype.bits != 32:
        return False
    if a is b and a in (I4, HIF8) and not is_scaled:
        return any(a.name in form.operands.split() for form in cube.forms)
    return any({a.name, b.name} <= {*x.split()} for x in (cube.scaled if is_scaled else cube.mixed))
