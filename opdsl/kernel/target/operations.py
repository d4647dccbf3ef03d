"""The vector unit's operations, and those of the scalar unit. Each call is in CANN 8.1 and 9."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.numerics.dtypes import F16, F32, I16, I32, U16, U32, DType


@dataclass(frozen=True)
class Operation:
    call: str
    dtypes: tuple[DType, ...] = ()  # of its operands; none for those that the lowering vouches for
    takes_scalar: bool = False  # as `Adds` is to `Add`; these are the commutative ones too
    is_in_place: bool = True  # the result may replace an operand of its width
    cycles: int = 1  # for a repeat of 256 bytes
    scratch: int = 0  # in buffers like the result


_FLOATS = (F16, F32)
_NUMBERS = (*_FLOATS, I16, I32)

ARITHMETIC = {
    "+": Operation("Add", _NUMBERS, takes_scalar=True),
    "-": Operation("Sub", _NUMBERS),
    "*": Operation("Mul", _NUMBERS, takes_scalar=True),
    "/": Operation("Div", _FLOATS, cycles=2),
    "maximum": Operation("Max", _NUMBERS, takes_scalar=True),
    "minimum": Operation("Min", _NUMBERS, takes_scalar=True),
    "abs": Operation("Abs", _FLOATS),
    "sqrt": Operation("Sqrt", _FLOATS, cycles=2),
    "exp": Operation("Exp", _FLOATS, cycles=2),
    "log": Operation("Ln", _FLOATS, cycles=2),
}
BITWISE = {"&": Operation("And"), "|": Operation("Or"), "invert": Operation("Not")}
SHIFTS = {  # by a scalar
    "<<": Operation("ShiftLeft", (U16, U32)),
    ">>": Operation("ShiftRight", (I16, I32, U16, U32)),
}
_LIBRARY_CALLS = {
    **{name: name.capitalize() for name in ("erf", "erfc", "sin", "cos", "tan")},
    **{name: name.capitalize() for name in ("sinh", "cosh", "tanh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan")},
    "**": "Power",
}
MATH_LIBRARY = {
    name: Operation(call, (F32,), is_in_place=False, cycles=20, scratch=3 if name == "**" else 1)
    for name, call in _LIBRARY_CALLS.items()
}
CIRCULAR = ("sin", "cos", "tan")  # the library takes only angles below 65504
RELATIONS = {"<": "LT", "<=": "LE", ">": "GT", ">=": "GE", "==": "EQ", "!=": "NE"}
CAST_MODES = ("NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD")

# Every `operation` of the tile IR's `Vector`.
VECTOR = {
    **ARITHMETIC,
    **BITWISE,
    **SHIFTS,
    **MATH_LIBRARY,
    **{
        name: Operation("Compare", _FLOATS, takes_scalar=True, is_in_place=False)
        for name in RELATIONS
    },
    **{f"cast_{mode.lower()}": Operation("Cast") for mode in CAST_MODES},
    "axpy": Operation("Axpy", (F32,), takes_scalar=True),  # its result is its first operand
    "where": Operation("Select"),
    "fill": Operation("Duplicate"),
    "move": Operation("Move"),
    "spread": Operation("Brcb", is_in_place=False),  # each element fills a block
}


def has_reduction(operation: str, dtype: DType) -> bool:
    """Whether one instruction combines a repeat."""
    return dtype is F32 and operation != "*"


# The scalar unit has every integer operation, and these of f32. It has no other float.
SCALAR_FLOAT = ("+", "-", "*", "/", "negative", "abs", "maximum", "minimum")
