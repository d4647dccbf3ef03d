"""Builds elements from operations that the chip has, and from nothing else."""

from __future__ import annotations

import math

import numpy as np

from opdsl.emit.fused.elements import Convert, Form, Ramp, Read, Reform, RowReduce, element
from opdsl.emit.fused.nest import Nest
from opdsl.ir.merging import NodeTable
from opdsl.ir.nodes import Node, Primitive, TensorType
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import Size
from opdsl.kernel.ascendc.host_scalars import value_of
from opdsl.kernel.kernel import Unsupported
from opdsl.kernel.target.chips import Arch
from opdsl.kernel.target.conversions import route
from opdsl.numerics.dtypes import BOOL, F16, F32, HIF8, I16, I32, DType
from opdsl.numerics.rounding import Rounding

NATIVE = (F32, F16, I32, I16)  # what the vector unit computes in
_SIGNED = {16: I16, 32: I32}
_FLOAT = {16: F16, 32: F32}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}

Operand = Node | int | float


def number_in(node: Node) -> int | float | None:
    match node.primitive:
        case Constant((value,)) if not isinstance(value, Size):
            return value
    return None


def is_unusual(node: Node) -> bool:
    """Whether it is an infinity or a NaN, written out."""
    return not math.isfinite(number_in(node) or 0)


class Graph:
    """A bool in it is a mask of bits. A node without a form is a scalar in a register."""

    def __init__(self, arch: Arch, nest: Nest) -> None:
        self.arch, self.nest = arch, nest
        self.forms: dict[Node, Form | None] = {}
        self._table = NodeTable()
        self._wider: dict[Node, Node] = {}  # the same value, as it was before it was narrowed

    def add(self, primitive: Primitive, dtype: DType, *operands: Node) -> Node:
        node = self._table.add(element(primitive, dtype, *operands))
        self.forms[node] = self._form(node)
        return node

    def _form(self, node: Node) -> Form | None:
        forms = [self.forms[operand] for operand in node.operands]
        match node.primitive:
            case Read(access):
                return self.nest.form(access)
            case RowReduce():
                return Form.ROWS
            case Reform(form) | Ramp(form=form):
                return form
            case Convert("RINT" | "NONE") if forms == [None]:
                is_scalar_cast = {node.dtype, node.operands[0].dtype} == {F16, F32}
                return None if is_scalar_cast else Form.SINGLE
        return Form.covering(forms) if forms else None

    def constant(self, value: int | float | Size, dtype: DType) -> Node:
        return self.add(Constant((value,), TensorType(dtype, ())), dtype)

    def _nodes(self, *operands: Operand) -> list[Node]:
        dtype = next(x.dtype for x in operands if isinstance(x, Node))
        return [x if isinstance(x, Node) else self.constant(x, dtype) for x in operands]

    def apply(self, operation: str, *operands: Operand) -> Node:
        nodes = self._nodes(*operands)
        return self.add(Elementwise(operation), nodes[0].dtype, *nodes)

    def compare(self, a: Operand, relation: str, b: Operand) -> Node:
        """2201's own `!=` is false of a NaN, so this one is the inverse of `==`."""
        if relation == "!=":
            return self.invert(self.compare(a, "==", b))
        return self._compared(a, relation, b)

    def is_nonzero(self, x: Node) -> Node:
        """Of a float that is never NaN."""
        return self._compared(x, "!=", 0)

    def _compared(self, a: Operand, relation: str, b: Operand) -> Node:
        left, right = self._nodes(a, b)
        if self.forms[left] is None and self.forms[right] is not None:
            left, relation, right = right, _MIRRORED[relation], left
        return self.add(Compare(relation), BOOL, left, right)

    def invert(self, mask: Node) -> Node:
        match mask.primitive:
            case Compare("!="):
                return self.compare(mask.operands[0], "==", mask.operands[1])
            case Elementwise("invert"):
                return mask.operands[0]
        return self.apply("invert", mask)

    def select(self, mask: Node, if_true: Operand, if_false: Operand) -> Node:
        """On any dtype of 16 or 32 bits."""
        a, b = self._nodes(if_true, if_false)
        dtype = a.dtype
        # The scalar unit may saturate an f16, so an infinity goes as its bits.
        a, b = (self.as_integer(x) if dtype is not F32 and is_unusual(x) else x for x in (a, b))
        a, b = (self.bitcast(x, _FLOAT[dtype.bits]) for x in (a, b))
        # Only the second choice can be a scalar.
        is_inverted = mask.primitive == Elementwise("invert")
        if self.forms[b] is not None and (self.forms[a] is None or is_inverted):
            mask, a, b = self.invert(mask), b, a
        return self.bitcast(self.add(Where(), a.dtype, mask, a, b), dtype)

    def as_integer(self, x: Node) -> Node:
        return self.bitcast(x, _SIGNED[x.dtype.bits])

    def bitcast(self, x: Node, dtype: DType) -> Node:
        if isinstance(x.primitive, Bitcast):
            x = x.operands[0]
        if x.dtype is dtype:
            return x
        number = number_in(x)
        if number is not None and x.dtype not in (I16, I32) and dtype.bits in _SIGNED:
            signed = _SIGNED[dtype.bits]
            code = np.asarray(x.dtype.encode(np.array(number))).view(signed.carrier).item()
            return self.bitcast(self.constant(code, signed), dtype)
        return self.add(Bitcast(dtype), dtype, x)

    def convert(self, x: Node, dtype: DType, rounding: Rounding = Rounding.RINT) -> Node:
        """An integer result saturates. A float overflows, unless the chip always saturates."""
        if x.dtype is dtype:
            return x
        if number_in(x) is not None:
            folded = element(Cast(dtype, rounding, saturate=dtype.is_integer), dtype, x)
            return self.constant(value_of(folded), dtype)
        for source in (self._wider.get(x, x), x):
            if (steps := route(source.dtype, dtype, rounding, self.arch)) is not None:
                for result, mode in steps:
                    source = self.add(Convert(mode), result, source)
                return source
        has_pair = route(x.dtype, dtype, Rounding.RINT, self.arch) is not None
        how = f" that rounds by `{rounding.value}`" if has_pair else ""
        raise self.lacks(f"cast from {x.dtype} to {dtype}{how}")

    def widened(self, x: Node) -> Node:
        """The same number as a float that the chip computes in."""
        if x.dtype is BOOL:
            return self.select(x, self.constant(1, F16), 0)
        x = self._wider.get(x, x)
        wide = self.convert(x, F16 if F16.holds(x.dtype) else F32)
        if not wide.dtype.holds(x.dtype):
            raise self.lacks(f"float that holds every {x.dtype}")
        return wide

    def in_f32(self, x: Node) -> Node:
        if x.dtype is BOOL:
            return self.select(x, self.constant(1, F32), 0)
        if not F32.holds(self._wider.get(x, x).dtype):
            raise self.lacks(f"float that holds every {x.dtype}")
        return self.convert(x, F32)

    def narrowed(self, wide: Node, dtype: DType) -> Node:
        """As `dtype`, which is known to hold the value. Later steps may go on using `wide`."""
        if dtype is BOOL:
            return self.is_nonzero(wide)
        narrow = self.convert(wide, dtype, Rounding.ROUND if dtype is HIF8 else Rounding.RINT)
        return self.standing_for(wide, narrow)

    def standing_for(self, wide: Node, narrow: Node) -> Node:
        """`narrow`, with a note that it has the value of `wide`."""
        is_computed = narrow is not wide and number_in(narrow) is None
        if is_computed and wide.dtype.bits >= narrow.dtype.bits:
            self._wider.setdefault(narrow, wide)
        return narrow

    def was_narrowed(self, x: Node) -> bool:
        return x in self._wider

    def lacks(self, what: str) -> Unsupported:
        return Unsupported(f"{self.arch.number} has no {what}")
