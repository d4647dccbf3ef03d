"""Chooses the call that computes each legal element, given the forms of its operands."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from opdsl.emit.fused.elements import (
    Access,
    Convert,
    Form,
    HostScalar,
    Pick,
    Ramp,
    Read,
    Reform,
    RowReduce,
)
from opdsl.emit.fused.graph import NATIVE, Graph, number_in
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Attribute, Constant
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.ascendc import cpp
from opdsl.kernel.target.operations import (
    ARITHMETIC,
    BITWISE,
    CIRCULAR,
    MATH_LIBRARY,
    RELATIONS,
    SHIFTS,
)
from opdsl.numerics.dtypes import BOOL, F32, I4, I16, I32, U16, U32, DType

_COUNTS = {
    Form.TILE: "tile.size",
    Form.COLUMNS: "tile.pitch",
    Form.ROWS: "tile.rows",
    Form.LANES: "tile.rows * tile.lanes",
    Form.SINGLE: "1",
}
_STRIDED = {
    Form.TILE: "rows.Each({})",
    Form.COLUMNS: "rows.PerColumn({})",
    Form.ROWS: "rows.PerRow({})",
}


@dataclass(frozen=True)
class Scalar:
    code: str
    formula: str
    attrs: tuple[tuple[str, DType], ...] = ()


@dataclass(frozen=True)
class Use:
    """A value, read as `dtype`."""

    value: Value
    dtype: DType


@dataclass(eq=False)
class Value:
    """The result of one call. A bool is a mask of bits, and a value without a form a register."""

    dtype: DType
    form: Form | None
    operands: tuple[Use | Scalar, ...] = ()
    call: str = ""  # C++, with a place for the result and then for each operand
    formula: str = "{}"  # for the comment, with a place for each operand
    in_place: bool = False  # whether the result may replace an operand
    scratch: Literal["Spread", "Reduce", "Fold", "Tile", "Power"] | None = None
    reduces: bool = False
    counts: bool = False  # positions, which change from tile to tile
    access: Access | None = None  # if it is loaded
    group: int = 1  # the elements for each column
    name: str | None = None

    @property
    def bits(self) -> int:
        return 1 if self.dtype is BOOL else self.dtype.bits * self.group

    @property
    def sources(self) -> list[Value]:
        return [operand.value for operand in self.operands if isinstance(operand, Use)]


class Selector:
    """Give it nodes in order, each after its operands."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.host_scalars: list[HostScalar] = []
        self._uses: dict[tuple[Node, Form | None], Use] = {}

    def type_of(self, dtype: DType) -> str:
        if dtype is I4:
            return "AscendC::int4b_t"
        return (
            dtype.cpp
            if dtype.table and self.graph.arch.has_fp8
            else cpp.element(dtype, self.graph.arch)
        )

    def vector(self, node: Node, form: Form) -> Use:
        """The node in a buffer, repeated to `form` if it varies less."""
        own = self.graph.forms[node]
        if isinstance(node.primitive, Bitcast):
            return replace(self.vector(node.operands[0], form), dtype=node.dtype)
        if own is not form and node.dtype is not BOOL:
            # Each use gets a fresh one: repeating a value is cheaper than keeping its buffer.
            return Use(self._repeated(node, form), node.dtype)
        if (node, form) not in self._uses:
            value = self._compute(node, form)
            value.name = node.name or value.name
            self._uses[node, form] = Use(value, node.dtype)
        return self._uses[node, form]

    def copy(self, use: Use) -> Value:
        assert use.value.form
        call = f"CopyOver({{}}, {{}}, {_COUNTS[use.value.form]})"
        return Value(use.dtype, use.value.form, (use,), call)

    def _own(self, node: Node) -> Use:
        return self.vector(node, self.graph.forms[node] or Form.SINGLE)

    def _is_uniform(self, node: Node, form: Form) -> bool:
        own = self.graph.forms[node]
        return own is None or (own is Form.SINGLE and form is not own)

    def _scalar(self, node: Node) -> Use | Scalar:
        if self.graph.forms[node] is None:
            return self._spelt(node)
        if (node, None) not in self._uses:
            call = f"const {node.dtype.cpp} {{}} = ScalarOf({{}})"
            source = self._own(node)
            value = Value(node.dtype, None, (source,), call, name=source.value.name)
            self._uses[node, None] = Use(value, node.dtype)
        return self._uses[node, None]

    def _spelt(self, node: Node) -> Scalar:
        dtype = node.dtype
        match node.primitive:
            case Attribute(name):
                return Scalar(f"{name}Attr", name, ((name, dtype),))
            case Constant((Size() as size,)):
                return Scalar(f"static_cast<{dtype.cpp}>({cpp.size(size)})", size.grouped())
            case HostScalar() as scalar:
                self.host_scalars += [] if scalar in self.host_scalars else [scalar]
                code = f"t.hostScalars[{self.host_scalars.index(scalar)}]"
                return Scalar(code, node.name or scalar.formula)
            case Convert():
                inner = self._spelt(node.operands[0])
                return replace(inner, code=f"static_cast<{dtype.cpp}>({inner.code})")
        number = number_in(node)
        assert number is not None
        if dtype.is_float:
            code, formula = (
                cpp.float_literal(number, F32, "Infinity()", "NotANumber()"),
                f"{number:g}",
            )
        else:
            code, formula = "INT32_MIN" if number == I32.min else str(int(number)), str(int(number))
        return Scalar(code if dtype in (F32, I32) else f"static_cast<{dtype.cpp}>({code})", formula)

    def _repeated(self, node: Node, form: Form) -> Value:
        own = self.graph.forms[node]
        node = node if node.dtype in NATIVE else self.graph.as_integer(node)
        dtype = node.dtype
        if self._is_uniform(node, form):
            call = f"AscendC::Duplicate({{}}, {{}}, {_COUNTS[form]})"
            return Value(dtype, form, (self._scalar(node),), call)
        if form is Form.LANES:
            return Value(dtype, form, (self._own(node),), "rows.ToLanes({}, {})", scratch="Spread")
        assert own
        call = f"rows.Spread({{}}, {_STRIDED[own]})"
        return Value(dtype, form, (self._own(node),), call, scratch="Spread")

    def _compute(self, node: Node, form: Form) -> Value:
        dtype, count, operands = node.dtype, _COUNTS[form], node.operands
        match node.primitive:
            case Read(access):
                return Value(dtype, form, access=access, group=access.step)
            case Ramp():
                return self._ramp(node.primitive)
            case Pick(place):
                source = self._own(operands[0])
                step = source.value.group
                call = f"rows.Pick({{}}, {{}}, {step}, {place}, {count})"
                return Value(dtype, form, (source,), call, f"{{}}[{place}::{step}]", scratch="Tile")
            case Reform() if self.graph.forms[operands[0]] is Form.LANES:
                source = self._own(operands[0])
                return Value(dtype, form, (source,), "rows.FromLanes({}, {})", scratch="Spread")
            case Reform():
                return self._repeated(operands[0], form)
            case RowReduce():
                return self._reduce(node, node.primitive, form)
            case Convert(mode):
                return self._convert(node, mode, form)
            case Compare(relation):
                return self._compare(node, relation, form)
            case Where():
                return self._where(node, form)
        assert isinstance(node.primitive, Elementwise)
        return self._elementwise(node, node.primitive.operation, form)

    def _reduce(self, node: Node, reduce: RowReduce, form: Form) -> Value:
        call = f"{reduce.combine.capitalize()}({{}}, {{}}, {cpp.size(reduce.width)})"
        source = self.vector(node.operands[0], Form.TILE)
        value = Value(node.dtype, form, (source,), formula=f"{reduce.combine}({{}})", reduces=True)
        if node.dtype is F32 and reduce.combine != "prod":
            return replace(value, call=f"rows.Reduce{call}", scratch="Reduce")
        return replace(value, call=f"folds.{call}", scratch="Fold")

    def _convert(self, node: Node, mode: str, form: Form) -> Value:
        dtype, source = node.dtype, self.vector(node.operands[0], form)
        if 4 in (dtype.bits, source.dtype.bits) and form in (Form.ROWS, Form.SINGLE):
            raise self.graph.lacks("cast of single values below a byte")
        group, loaded = source.value.group, source.value.access
        count = _COUNTS[form] + f" * {group}" * (group > 1)
        call = f"AscendC::Cast({{}}, {{}}, AscendC::RoundMode::CAST_{mode}, {count})"
        formula = f"{mode.lower() if source.dtype is dtype else dtype}({{}})"
        name = f"{loaded.tensor}_{dtype}" if loaded else None
        return Value(dtype, form, (source,), call, formula, in_place=True, group=group, name=name)

    def _compare(self, node: Node, relation: str, form: Form) -> Value:
        a, b = node.operands
        is_scalar = self._is_uniform(b, form)
        right = self._scalar(b) if is_scalar else self.vector(b, form)
        name = "CompareScalar" if is_scalar else "Compare"
        mode = f"AscendC::CMPMODE::{RELATIONS[relation]}"
        call = f"AscendC::{name}({{}}, {{}}, {{}}, {mode}, Compared({_COUNTS[form]}))"
        return Value(node.dtype, form, (self.vector(a, form), right), call, f"{{}} {relation} {{}}")

    def _where(self, node: Node, form: Form) -> Value:
        mask, a, b = node.operands
        is_scalar = self.graph.forms[b] is None
        other = self._spelt(b) if is_scalar else self.vector(b, form)
        mode = f"AscendC::SELMODE::VSEL_TENSOR_{'SCALAR' if is_scalar else 'TENSOR'}_MODE"
        call = f"AscendC::Select({{}}, {{}}, {{}}, {{}}, {mode}, {_COUNTS[form]})"
        choices = (self.vector(mask, form), self.vector(a, form), other)
        return Value(node.dtype, form, choices, call, "where({}, {}, {})", in_place=True)

    def _ramp(self, ramp: Ramp) -> Value:
        form, count = ramp.form, _COUNTS[ramp.form]
        first = Scalar(f"static_cast<int32_t>({ramp.first})", ramp.first)
        if ramp.step in (ZERO, ONE):
            call = f"CountFrom({{}}, {{}}, {count})"
            return Value(I32, form, (first,), call, "count_from({})", counts=True)
        value = self._ramp(Ramp("0", ONE, form))
        step = self._spelt(self.graph.constant(ramp.step, I32))
        for name, formula, scalar in (("Muls", "{} * {}", step), ("Adds", "{} + {}", first)):
            call = f"AscendC::{name}({{}}, {{}}, {{}}, {count})"
            value = Value(I32, form, (Use(value, I32), scalar), call, formula, in_place=True)
        return value

    def _elementwise(self, node: Node, operation: str, form: Form) -> Value:
        dtype, count = node.dtype, _COUNTS[form]
        places = ", ".join(["{}"] * len(node.operands))
        formula = f"{operation}({places})" if operation.isalpha() else f"{{}} {operation} {{}}"
        if operation in ARITHMETIC and len(node.operands) == 2:
            return self._binary(node, operation, form, formula)
        if operation in SHIFTS:
            # A signed shift to the left would keep the sign bit.
            view = {I16: U16, I32: U32}.get(dtype, dtype) if operation == "<<" else dtype
            amount = f"static_cast<{view.cpp}>({number_in(node.operands[1])})"
            shifted = replace(self.vector(node.operands[0], form), dtype=view)
            call = f"AscendC::{SHIFTS[operation]}({{}}, {{}}, {{}}, {count})"
            pair = (shifted, Scalar(amount, str(number_in(node.operands[1]))))
            return Value(view, form, pair, call, formula, in_place=True)
        operands = tuple(self.vector(operand, form) for operand in node.operands)
        if operation in BITWISE:
            bits = count if dtype is BOOL else f"{count} * {dtype.bits}"
            words = ", ".join(["As<uint16_t>({})"] * (len(operands) + 1))
            call = f"AscendC::{BITWISE[operation]}({words}, Words({bits}))"
            return Value(dtype, form, operands, call, formula, in_place=True)
        if operation == "**":
            call = f"AscendC::Power({{}}, {{}}, {{}}, scratch.Get<uint8_t>(), {count})"
            return Value(dtype, form, operands, call, formula, scratch="Power")
        if operation in CIRCULAR:
            curve, extent = MATH_LIBRARY[operation], self._extent(node, form)
            call = f"circular.Apply<Circular::k{curve}>({{}}, {{}}, {extent})"
            return Value(dtype, form, operands, call, formula, scratch="Tile")
        if operation in MATH_LIBRARY:
            call = (
                f"AscendC::{MATH_LIBRARY[operation]}({{}}, {{}}, scratch.Get<uint8_t>(), {count})"
            )
            return Value(dtype, form, operands, call, formula, scratch="Tile")
        call = f"{self._function(ARITHMETIC[operation].name, dtype)}({{}}, {{}}, {count})"
        return Value(dtype, form, operands, call, formula, in_place=True)

    def _function(self, name: str, dtype: DType) -> str:
        config = f"<{dtype.cpp}, k{name}Config>" if name in self.graph.arch.algorithms else ""
        return f"AscendC::{name}{config}"

    def _extent(self, node: Node, form: Form) -> str:
        """The rows and columns in which a node is defined. Only loads leave gaps."""
        if form not in (Form.TILE, Form.COLUMNS):
            return f"1, {_COUNTS[form]}"
        steps = walk([node], lambda x: () if isinstance(x.primitive, RowReduce) else x.operands)
        reads = (x.primitive.access for x in steps if isinstance(x.primitive, Read))
        widths = (self.graph.nest.widths[access] for access in reads if access.width)
        columns = next((f"tile.Cols({cpp.size(width)})" for width in widths), "tile.pitch")
        return f"{'tile.rows' if form is Form.TILE else 1}, {columns}"

    def _binary(self, node: Node, operation: str, form: Form, formula: str) -> Value:
        (a, b), dtype, count = node.operands, node.dtype, _COUNTS[form]
        instruction = ARITHMETIC[operation]
        if instruction.takes_scalar and self._is_uniform(a, form):
            a, b = b, a
        elif operation == "-" and (self._is_uniform(a, form) or self._is_uniform(b, form)):
            return self._difference(a, b, form)
        if instruction.takes_scalar and self._is_uniform(b, form):
            call = f"AscendC::{instruction.name}s({{}}, {{}}, {{}}, {count})"
            operands = (self.vector(a, form), self._scalar(b))
            return Value(dtype, form, operands, call, formula, in_place=True)
        forms = [form if self._is_uniform(x, form) else self.graph.forms[x] or form for x in (a, b)]
        vectors = (self.vector(a, forms[0]), self.vector(b, forms[1]))
        if forms == [form, form]:
            call = f"{self._function(instruction.name, dtype)}({{}}, {{}}, {{}}, {count})"
            return Value(dtype, form, vectors, call, formula, in_place=True)
        call = f"rows.{instruction.name}({{}}, {_STRIDED[forms[0]]}, {_STRIDED[forms[1]]})"
        return Value(dtype, form, vectors, call, formula, in_place=True, scratch="Spread")

    def _difference(self, a: Node, b: Node, form: Form) -> Value:
        """Of a vector and a scalar. `Sub` would need a buffer filled with the scalar."""
        dtype, count = a.dtype, _COUNTS[form]
        adds = f"AscendC::Adds({{}}, {{}}, {{}}, {count})"
        if not self._is_uniform(b, form):
            muls = f"AscendC::Muls({{}}, {{}}, {{}}, {count})"
            factors = (self.vector(b, form), self._spelt(self.graph.constant(-1, dtype)))
            negated = Use(Value(dtype, form, factors, muls, "{}", in_place=True), dtype)
            return Value(dtype, form, (negated, self._scalar(a)), adds, "{1} - {0}", in_place=True)
        vector, scalar, number = self.vector(a, form), self._scalar(b), number_in(b)
        if isinstance(scalar, Scalar) and number is not None and number != dtype.min:
            scalar = replace(scalar, code=self._spelt(self.graph.constant(-number, dtype)).code)
        else:
            adds = f"AscendC::Adds({{}}, {{}}, Negated({{}}), {count})"
        return Value(dtype, form, (vector, scalar), adds, "{} - {}", in_place=True)
