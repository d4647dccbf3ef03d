"""Rewrites each element in the dtypes and operations that the chip has, or refuses it by name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from opdsl.emit.fused import casting
from opdsl.emit.fused.elements import (
    Access,
    Form,
    Pick,
    Position,
    Ramp,
    Read,
    Reform,
    RowReduce,
    Write,
)
from opdsl.emit.fused.graph import NATIVE, Graph, is_unusual, number_in
from opdsl.emit.fused.recipes import RECIPES
from opdsl.emit.fused.scalars import is_literal, on_the_host
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Attribute, Constant
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.ascendc import cpp
from opdsl.kernel.ascendc.host_scalars import value_of
from opdsl.kernel.checks import Check, bound
from opdsl.kernel.kernel import SKELETON_HINT
from opdsl.kernel.target.operations import ARITHMETIC, BITWISE, MATH_LIBRARY, SHIFTS
from opdsl.kernel.target.saturation import is_saturated
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, I16, I32, U8, U16, U32, DType
from opdsl.numerics.rounding import Rounding

_EXACT = ("maximum", "minimum", "abs", "negative", "floor", "ceil", "trunc", "rint")
_SIGN_BLIND = ("+", "-", "*", "negative", "<<", "^", *BITWISE)


class Legaliser:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.checks: list[Check] = []
        self._legal: dict[Node, Node] = {}

    def run(self, writes: Sequence[Write]) -> list[Write]:
        # Scalars are rewritten from the top, since the host takes as much of one as it can.
        for node in walk(
            (w.value for w in writes), lambda n: () if self._scalar(n) else n.operands
        ):
            if node not in self._legal:
                self._legal[node] = self._rewrite(node, [self._legal[x] for x in node.operands])
            legal = self._legal[node]
            while isinstance(legal.primitive, Bitcast):
                legal = legal.operands[0]
            legal.name = legal.name or node.name
        return [replace(write, value=self._stored(write)) for write in writes]

    def _scalar(self, node: Node) -> Node | None:
        graph, dtype = self.graph, node.dtype
        if node in self._legal or any(
            isinstance(n.primitive, Read | Position | RowReduce) for n in walk([node])
        ):
            return self._legal.get(node)
        is_scalar_cast = dtype.is_float and dtype.bits < 32 and not is_saturated(dtype, graph.arch)
        match node.primitive:
            case _ if is_literal(node) and dtype is BOOL:
                legal = graph.narrowed(graph.constant(int(value_of(node)), F32), BOOL)
            case _ if is_literal(node):
                legal = graph.constant(value_of(node), dtype)
            case Attribute() | Constant() if dtype in (F32, I32, I16):
                legal = graph.add(node.primitive, dtype)
            case Attribute(name) if dtype in (U16, U32):
                signed = I16 if dtype is U16 else I32
                legal = graph.bitcast(graph.add(Attribute(name, signed), signed), dtype)
            case Attribute(name) if is_scalar_cast:
                legal = graph.convert(graph.add(Attribute(name, F32), F32), dtype)
            case Constant((size,)) if is_scalar_cast:
                legal = graph.convert(graph.constant(size, F32), dtype)
            case Cast(round=mode, saturate=False) if dtype in (F16, BF16) and (
                scalar := on_the_host(node.operands[0])
            ):
                odd = replace(scalar, expression=f"RoundedToOdd({scalar.expression})")
                legal = casting.overflowing(graph, graph.add(odd, F32), dtype, mode)
            case _ if F32.holds(dtype) and (scalar := on_the_host(node)):
                legal = casting.narrowed(graph, graph.add(scalar, F32), dtype)
            case _ if node.operands:
                return None
            case _:
                raise graph.lacks(f"scalar of {dtype}")
        self._legal[node] = legal
        return legal

    def _rewrite(self, node: Node, operands: list[Node]) -> Node:
        match node.primitive:
            case Read():
                return self._read(node.primitive)
            case Position(access):
                return self._position(access)
            case Pick():
                return self._gathered(node.primitive, operands[0], node.dtype)
            case RowReduce():
                return self._reduce(node, node.primitive, operands[0])
            case Cast():
                return self._cast(node.primitive, operands[0])
            case Compare(relation):
                return self._compare(operands[0], relation, operands[1])
            case Where():
                return self._where(*operands)
            case Elementwise(operation):
                return self._elementwise(operation, operands)
        (x,) = operands
        bits = casting.from_bool(self.graph, x, U8) if x.dtype is BOOL else x
        return self.graph.bitcast(bits, node.dtype)

    def _read(self, read: Read) -> Node:
        graph, dtype = self.graph, read.access.dtype
        value = graph.add(read, U8 if dtype is BOOL else dtype)
        if graph.forms[value] is Form.LANES:
            return self._gathered(Reform(Form.ROWS), value, dtype)
        is_mask = dtype is BOOL and read.access.step == 1
        return graph.narrowed(graph.widened(value), BOOL) if is_mask else value

    def _position(self, access: Access) -> Node:
        """A ramp along the columns, one down the rows, or their sum."""
        graph, nest = self.graph, self.graph.nest

        def ramp(terms: list[str], counter: str, step: Size, form: Form) -> Node:
            moved = counter if step == ONE else f"{counter} * {cpp.grouped(step)}"
            first = " + ".join([*terms, moved] if step != ZERO else terms) or "0"
            return graph.add(Ramp(first, step, form), I32)

        origin, stride = nest.origin(access), nest.rows.strides.get(access, ZERO)
        if not access.width:
            return ramp(origin, "tile.row", stride, Form.SINGLE if stride == ZERO else Form.ROWS)
        form = Form.TILE if nest.rows.extent == ONE else Form.COLUMNS
        along = ramp(origin, "tile.col", Size.of(access.step), form)
        if stride == ZERO:
            return along
        return graph.apply("+", along, ramp([], "tile.row", stride, Form.ROWS))

    def _gathered(self, gather: Pick | Reform, x: Node, dtype: DType) -> Node:
        """In 32 bits, since some chips limit the offsets of narrower elements."""
        graph = self.graph
        if dtype.bits == 32:
            return graph.add(gather, dtype, x)
        return casting.narrowed(graph, graph.add(gather, F32, graph.in_f32(x)), dtype)

    def _stored(self, write: Write) -> Node:
        graph, value = self.graph, self._legal[write.value]
        form, dtype = graph.nest.form(write.access), U8 if value.dtype is BOOL else value.dtype
        if value.dtype is BOOL:
            value = casting.from_bool(graph, value, U8)
        if graph.forms[value] is form:
            return value
        if dtype.bits in (16, 32):
            movable = value if dtype in (F32, I32, I16) else graph.as_integer(value)
            return graph.bitcast(graph.add(Reform(form), movable.dtype, movable), dtype)
        wide = graph.widened(value)
        return casting.narrowed(graph, graph.add(Reform(form), wide.dtype, wide), dtype)

    def _reduce(self, node: Node, reduce: RowReduce, x: Node) -> Node:
        """In f32 where that is as exact as the spec, else in i32, or else refused."""
        graph, source = self.graph, node.operands[0]
        while isinstance(source.primitive, Cast) and not source.primitive.loses_values(source):
            if source.operands[0] not in self._legal:  # the host makes this cast
                break
            source = source.operands[0]
        is_wide = source.dtype in (I32, U32)
        if node.dtype.is_integer and (is_wide or reduce.combine == "prod"):
            return self._reduce_words(reduce, self._legal[source], node.dtype)
        if not F32.holds(source.dtype):
            raise graph.lacks(f"`{reduce.combine}` of {x.dtype}")
        result = graph.add(reduce, F32, graph.in_f32(self._legal[source]))
        if node.dtype is BOOL:
            return graph.compare(result, ">", 0)  # an empty part of a row gives an infinity
        if reduce.combine in ("max", "min"):
            return casting.narrowed(graph, result, node.dtype)
        if node.dtype.is_float:
            return casting.overflowing(graph, result, node.dtype)
        largest = int(max(-source.dtype.min, source.dtype.max))
        most = min(2**24, int(node.dtype.max) if node.dtype.bits < 32 else 2**24) // largest
        if most < 2 or node.dtype.bits < 16:
            raise graph.lacks(f"`sum` of {source.dtype} that wraps in {node.dtype}")
        message = f"fused code sums {source.dtype} in f32, which is exact for rows of up to {most}"
        self.checks.append(bound([reduce.width], most, (message,), SKELETON_HINT))
        return graph.narrowed(result, node.dtype)

    def _reduce_words(self, reduce: RowReduce, x: Node, dtype: DType) -> Node:
        graph, wraps = self.graph, reduce.combine in ("sum", "prod")
        if x.dtype.bits > 32 or x.dtype.is_float or (wraps and dtype.bits > 32):
            raise graph.lacks(f"`{reduce.combine}` of {x.dtype} in {dtype}")
        if x.dtype is U32 and not wraps:
            # With the top bit turned over, signed words are in the order of the unsigned ones.
            turned = graph.apply("+", graph.as_integer(x), int(I32.min))
            extreme = graph.apply("+", graph.add(reduce, I32, turned), int(I32.min))
            return graph.convert(graph.bitcast(extreme, U32), dtype)
        words = graph.as_integer(x) if x.dtype.bits == 32 else graph.convert(graph.in_f32(x), I32)
        return casting.wrapping(graph, graph.add(reduce, I32, words), dtype, Rounding.RINT)

    def _cast(self, cast: Cast, x: Node) -> Node:
        graph, dtype = self.graph, cast.dtype
        if x.dtype is BOOL:
            return casting.from_bool(graph, x, dtype)
        if dtype is BOOL:
            return self._compare(x, "!=", graph.constant(0, x.dtype))
        if dtype.holds(x.dtype) and not (cast.saturate and x.dtype.is_float):
            return graph.convert(x, dtype)
        if cast.saturate:
            return casting.saturating(graph, x, dtype, cast.round)
        if dtype.is_integer:
            return casting.wrapping(graph, x, dtype, cast.round)
        if not x.dtype.is_float and x.dtype.max <= dtype.max:
            return graph.convert(x, dtype, cast.round)
        return casting.overflowing(graph, x, dtype, cast.round)

    def _compare(self, a: Node, relation: str, b: Node) -> Node:
        graph, dtype = self.graph, a.dtype
        is_equality = relation in ("==", "!=")
        if dtype is I32 or (dtype is U32 and is_equality) or (dtype in (I16, U16) and is_equality):
            # Only floats compare. A difference is 0 as a float just if it is 0 as an integer.
            a, b = graph.as_integer(a), graph.as_integer(b)
            if not is_equality:
                extreme = graph.apply("minimum" if "<" in relation else "maximum", a, b)
                is_strict = relation in ("<", ">")
                a, relation, b = (extreme, "!=", b) if is_strict else (extreme, "==", a)
            difference = a if number_in(b) == 0 else graph.apply("-", a, b)
            gap = graph.convert(difference, F32 if a.dtype is I32 else F16)
            return graph.is_nonzero(gap) if relation == "!=" else graph.compare(gap, "==", 0)
        if not F32.holds(dtype):
            raise graph.lacks(f"comparison of {dtype}")
        if F16.holds(dtype) and not any(is_unusual(x) or graph.was_narrowed(x) for x in (a, b)):
            return graph.compare(graph.widened(a), relation, graph.widened(b))
        return graph.compare(graph.in_f32(a), relation, graph.in_f32(b))

    def _where(self, mask: Node, a: Node, b: Node) -> Node:
        graph, dtype = self.graph, a.dtype
        if dtype is BOOL:
            return graph.apply(
                "|", graph.apply("&", mask, a), graph.apply("&", graph.invert(mask), b)
            )
        if dtype.bits in (16, 32):
            return graph.select(mask, a, b)
        if dtype.bits > 32:
            raise graph.lacks(f"`where` of {dtype}")
        return casting.narrowed(graph, graph.select(mask, graph.in_f32(a), graph.in_f32(b)), dtype)

    def _elementwise(self, operation: str, operands: list[Node]) -> Node:
        graph, dtype = self.graph, operands[0].dtype
        divisor = number_in(operands[1]) if operation in ("//", "%") and dtype.is_integer else None
        if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
            if operation == "%":
                return self._elementwise("&", [operands[0], graph.constant(divisor - 1, dtype)])
            if graph.arch.has_shifts:
                places = graph.constant(divisor.bit_length() - 1, dtype)
                return self._elementwise(">>", [operands[0], places])
        if dtype.is_integer and dtype.bits <= 8 and operation in (*BITWISE, *SHIFTS, "^"):
            words = [graph.convert(graph.in_f32(x), I32) for x in operands]
            if (word := self._native(operation, words)) is not None:
                return casting.wrapping(graph, word, dtype, Rounding.RINT)
        if dtype in (U16, U32) and operation in _SIGN_BLIND:
            signed = [graph.as_integer(x) for x in operands]
            return graph.bitcast(self._elementwise(operation, signed), dtype)
        if (native := self._native(operation, operands)) is not None:
            return native
        is_small = dtype is not F32 and F32.holds(dtype)
        is_known = operation in (*ARITHMETIC, *RECIPES, *MATH_LIBRARY, "negative")
        if (
            not is_small
            or not is_known
            or (dtype.is_integer and (dtype.bits > 8 or operation == "**"))
        ):
            raise graph.lacks(f"`{operation}` of {dtype}")
        wide = self._elementwise(operation, [graph.in_f32(x) for x in operands])
        if operation in ("maximum", "minimum") or (dtype.is_float and operation in _EXACT):
            return casting.narrowed(graph, wide, dtype)
        if dtype.is_float:
            return casting.overflowing(graph, wide, dtype)
        return casting.wrapping(graph, graph.narrowed(wide, I32), dtype, Rounding.RINT)

    def _native(self, operation: str, operands: list[Node]) -> Node | None:
        """The operation in its own dtype, if the chip has it."""
        graph, (a, *rest), dtype = self.graph, operands, operands[0].dtype
        number = number_in(rest[0]) if rest else None
        if dtype is F16 and (is_saturated(F16, graph.arch) or any(map(is_unusual, operands))):
            return None
        if dtype in (BOOL, I16, I32):
            if operation == "^":
                both = graph.invert(graph.apply("&", *operands))
                return graph.apply("&", graph.apply("|", *operands), both)
            if operation in BITWISE:
                return (
                    graph.invert(a) if operation == "invert" else graph.apply(operation, *operands)
                )
        if operation in SHIFTS and dtype in (I16, I32, U16, U32) and graph.arch.has_shifts:
            is_constant = number is not None and 0 <= number < dtype.bits
            return graph.apply(operation, *operands) if is_constant else None
        if dtype not in NATIVE:
            return None
        if operation == "negative":
            return graph.apply("*", a, -1)
        if operation == "abs" and dtype.is_integer:
            return graph.apply("maximum", a, graph.apply("*", a, -1))
        if operation == "/" and number and _is_power_of_two(number, dtype):
            return graph.apply("*", a, 1 / number)
        if operation == "/" and dtype is F16 and "Div" in graph.arch.algorithms:
            return None  # only the algorithm for f32 rounds correctly
        if dtype is F32 and operation in RECIPES:
            return RECIPES[operation](graph, *operands)
        has_call = dtype is F32 and operation in MATH_LIBRARY and graph.arch.has_math_library
        if has_call or (operation in ARITHMETIC and dtype in ARITHMETIC[operation].dtypes):
            return graph.apply(operation, *operands)
        return None


def _is_power_of_two(number: float, dtype: DType) -> bool:
    """And one whose reciprocal is exact."""
    fraction, exponent = math.frexp(abs(number))
    return fraction == 0.5 and abs(exponent) < dtype.max_exponent
