"""The tile IR's scalars and operands as C++ expressions."""

from __future__ import annotations

from collections.abc import Mapping

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.sources import Attribute
from opdsl.ir.sizes import ZERO, Size
from opdsl.kernel.target import cpp
from opdsl.kernel.target.chips import Arch
from opdsl.kernel.target.host_scalars import is_computed
from opdsl.kernel.target.operations import CIRCULAR, RELATIONS
from opdsl.kernel.tile.routines import Buffer
from opdsl.kernel.tile.statements import Formula, Number, Place, Register, Scalar, View
from opdsl.numerics.dtypes import BOOL, F32, I4, I32, I64, U1, DType

_LOGIC = {"&": "({} && {})", "|": "({} || {})", "^": "({} != {})", "invert": "!{}"}
_PLAIN = {**{name: f"({{}} {name} {{}})" for name in RELATIONS}, "where": "({} ? {} : {})"}
_OF_FLOATS = {**{name: f"({{}} {name} {{}})" for name in "+-*/"}, "negative": "(- {})"}
_HELPERS = {
    **{"+": "Plus", "-": "Minus", "*": "Times", "negative": "Negated", "**": "Raised"},
    **{
        "//": "Quotient",
        "%": "Modulo",
        "fmod": "Remainder",
        "<<": "ShiftedLeft",
        ">>": "ShiftedRight",
    },
    **{"abs": "Magnitude", "maximum": "Larger", "minimum": "Smaller"},
    **{"sin": "FarSine", "cos": "FarCosine", "tan": "FarTangent"},
}


def type_of(dtype: DType, arch: Arch) -> str:
    if dtype is I4:
        return "AscendC::int4b_t"
    return dtype.cpp if dtype.table and arch.has_fp8 else cpp.element(dtype, arch)


def tensor_name(memory: str) -> str:
    return memory[1:] if memory[0] == "$" else f"{memory}Gm"


def host_arrays(settings: Mapping[str, Node]) -> dict[str, list[str]]:
    """The scalars that the host works out, by the member of the tiling data that holds them."""
    arrays: dict[str, list[str]] = {}
    for key, node in settings.items():
        if is_computed(node):
            is_whole = not node.dtype.is_float and node.dtype.bits >= 8
            arrays.setdefault("hostIntegers" if is_whole else "hostScalars", []).append(key)
    return arrays


def setting_fields(settings: Mapping[str, Node], attr_fields: Mapping[str, str]) -> dict[str, str]:
    fields = {
        key: f"t.{array}[{place}]"
        for array, keys in host_arrays(settings).items()
        for place, key in enumerate(keys)
    }
    for key, node in settings.items():
        if key not in fields and isinstance(node.primitive, Attribute):
            fields[key] = f"t.{attr_fields[node.primitive.attr]}"
    return fields


class Expressions:
    def __init__(
        self, arch: Arch, settings: Mapping[str, str], buffers: Mapping[str, Buffer]
    ) -> None:
        self.arch, self._settings, self._buffers = arch, settings, buffers

    def type(self, dtype: DType) -> str:
        return "bool" if dtype is BOOL else type_of(dtype, self.arch)

    def declared_type(self, buffer: str) -> str:
        dtype = self._buffers[buffer].dtype
        return "uint8_t" if dtype.bits < 8 else type_of(dtype, self.arch)

    def whole(self, view: View, kind: str | None = None) -> str:
        kind, name = kind or type_of(view.dtype, self.arch), f"{view.buffer}Local"
        return name if kind == self.declared_type(view.buffer) else f"As<{kind}>({name})"

    def vector(self, view: View, kind: str | None = None) -> str:
        """`kind` is a C++ type to read it as."""
        if view.offset == ZERO:
            return self.whole(view, kind)
        offset = view.offset // 8 if view.dtype is U1 else view.offset  # a mask is of bytes
        moved = f"{self.whole(view)}[{cpp.size(offset)}]"
        return f"As<{kind}>({moved})" if kind else moved

    def bare(self, value: Scalar) -> str:
        """Where it needs no brackets."""
        if isinstance(value, Size):
            return cpp.size(value)
        text = self.scalar(value)
        return text[1:-1] if text[0] == "(" else text

    def scalar(self, value: Scalar) -> str:
        match value:
            case Size():
                return cpp.grouped(value)
            case Number(number, dtype):
                return self._number(number, dtype)
            case Register(name) if name[0] == "$":
                return name[1:]
            case Register(name, dtype):
                field = self._settings[name]
                return (
                    f"static_cast<{self.type(dtype)}>({field})"
                    if "hostIntegers" in field
                    else field
                )
            case View(offset=offset):
                return f"{self.whole(value)}.GetValue({cpp.size(offset)})"
            case Place(memory, dtype, offset):
                return (
                    f"Typed<{self.type(dtype)}>({tensor_name(memory)}).GetValue({cpp.size(offset)})"
                )
        return self._formula(value)

    def _number(self, number: int | float, dtype: DType) -> str:
        if dtype is BOOL:
            return str(bool(number)).lower()
        if dtype.is_float:
            text = cpp.float_literal(number, F32, "Infinity()", "NotANumber()")
        else:
            lowest = {I32.min: "INT32_MIN", I64.min: "INT64_MIN"}
            text = lowest.get(number) or cpp.literal(int(number))
        return text if dtype in (F32, I32) else f"static_cast<{self.type(dtype)}>({text})"

    def _formula(self, formula: Formula) -> str:
        operation, dtype, kind = formula.operation, formula.dtype, self.type(formula.dtype)
        operands = list(map(self.scalar, formula.operands))
        listed = ", ".join(map(self.bare, formula.operands))
        source = getattr(formula.operands[0], "dtype", I64)
        if operation == "cast" and dtype is BOOL:
            return f"({operands[0]} != 0)"
        if operation == "cast" and dtype.is_float and not source.is_float and source.min == 0:
            return (
                f"static_cast<{kind}>(static_cast<int64_t>({listed}))"  # it has none from unsigned
            )
        if operation in ("cast", "saturate", "bitcast"):
            function = {"cast": "static_cast", "saturate": "Saturated", "bitcast": "BitCast"}[
                operation
            ]
            return f"{function}<{kind}>({listed})"
        if operation in RELATIONS:  # which binds more loosely than any sum
            operands = [
                cpp.size(x) if isinstance(x, Size) else self.scalar(x) for x in formula.operands
            ]
        forms = _PLAIN | (_LOGIC if dtype is BOOL else _OF_FLOATS if dtype.is_float else {})
        if operation in forms:
            return forms[operation].format(*operands)
        if operation in _LOGIC:
            bits = f"~{operands[0]}" if operation == "invert" else f" {operation} ".join(operands)
            return f"static_cast<{kind}>({bits})"
        return f"{_HELPERS[operation]}{f'<{kind}>' * (operation not in CIRCULAR)}({listed})"
