"""The vector calls for the IR's operations. Each is in CANN 8.1 and 9, under this name."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.numerics.dtypes import F16, F32, I16, I32, DType


@dataclass(frozen=True)
class Instruction:
    name: str
    dtypes: tuple[DType, ...]
    takes_scalar: bool = False  # as `Adds` is to `Add`; these are the commutative ones too


_FLOATS = (F16, F32)
_NUMBERS = (*_FLOATS, I16, I32)

ARITHMETIC = {
    "+": Instruction("Add", _NUMBERS, takes_scalar=True),
    "-": Instruction("Sub", _NUMBERS),
    "*": Instruction("Mul", _NUMBERS, takes_scalar=True),
    "/": Instruction("Div", _FLOATS),
    "maximum": Instruction("Max", _NUMBERS, takes_scalar=True),
    "minimum": Instruction("Min", _NUMBERS, takes_scalar=True),
    "abs": Instruction("Abs", _FLOATS),
    "sqrt": Instruction("Sqrt", _FLOATS),
    "exp": Instruction("Exp", _FLOATS),
    "log": Instruction("Ln", _FLOATS),
}
BITWISE = {"&": "And", "|": "Or", "invert": "Not"}  # on words of 16 bits
SHIFTS = {"<<": "ShiftLeft", ">>": "ShiftRight"}  # by a scalar
# We call these on f32. They need scratch space, and cannot work in place.
MATH_LIBRARY = {
    **{name: name.capitalize() for name in ("erf", "erfc", "sin", "cos", "tan")},
    **{name: name.capitalize() for name in ("sinh", "cosh", "tanh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan")},
}
CIRCULAR = ("sin", "cos", "tan")  # by way of `opdsl_circular.h`, which takes any angle
RELATIONS = {"<": "LT", "<=": "LE", ">": "GT", ">=": "GE", "==": "EQ", "!=": "NE"}
