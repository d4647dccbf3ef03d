"""The element types, and how their values sit in NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, repr=False, eq=False)
class DType:
    name: str
    kind: Literal["float", "signed", "unsigned", "bool"]
    bits: int
    # The NumPy type that holds a value. A float that NumPy lacks is held as its code.
    carrier: str
    cpp: str
    aliases: tuple[str, ...] = ()
    mantissa_bits: int = 0

    def __repr__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_coded(self) -> bool:
        return self.is_float and not self.carrier.startswith("<f")

    @property
    def max_exponent(self) -> int:
        return (1 << (self.bits - self.mantissa_bits - 2)) - 1

    @property
    def max(self) -> int | float:
        """The largest finite value."""
        if self.is_float:
            return math.ldexp(2 - 2.0**-self.mantissa_bits, self.max_exponent)
        return 1 if self.kind == "bool" else (1 << (self.bits - (self.kind == "signed"))) - 1

    @property
    def min(self) -> int | float:
        """The most negative finite value."""
        if self.is_float:
            return -self.max
        return -self.max - 1 if self.kind == "signed" else 0

    def decode(self, held: Array) -> Array:
        """The numbers that an array of this dtype stands for, in a type that NumPy computes in."""
        if self.is_coded:
            return np.asarray(held.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return held

    def encode(self, numbers: Array) -> Array:
        """The inverse of `decode`, for numbers that this dtype holds exactly."""
        if self.is_coded:
            return np.asarray(numbers.astype(np.float32).view(np.uint32) >> np.uint32(16), "<u2")
        return numbers.astype(self.carrier, copy=False)

    def holds(self, other: DType) -> bool:
        """Whether every value of `other` is a value of this dtype."""
        if other.is_float:
            is_as_fine = self.is_float and self.mantissa_bits >= other.mantissa_bits
        else:
            is_as_fine = not self.is_float or other.max < 2 << self.mantissa_bits
        return is_as_fine and self.min <= other.min and other.max <= self.max

    def byte_count(self, shape: Sequence[int]) -> int:
        return math.prod(shape) * self.bits // 8

    def to_bytes(self, held: Array) -> Array:
        """An array as a file holds it: little-endian, in row-major order."""
        return np.ascontiguousarray(held, self.carrier).reshape(-1).view(np.uint8)

    def from_bytes(self, data: Array, shape: Sequence[int]) -> Array:
        held = np.asarray(data != 0) if self.kind == "bool" else data.view(self.carrier)
        return held.reshape(shape)


def _integer(kind: Literal["signed", "unsigned"], bits: int) -> DType:
    letter, long_name = ("i", f"int{bits}") if kind == "signed" else ("u", f"uint{bits}")
    carrier = f"<{letter}{bits // 8}"
    return DType(f"{letter}{bits}", kind, bits, carrier, f"{long_name}_t", (long_name,))


F64 = DType("f64", "float", 64, "<f8", "double", ("float64", "fp64"), 52)
F32 = DType("f32", "float", 32, "<f4", "float", ("float32", "fp32"), 23)
F16 = DType("f16", "float", 16, "<f2", "half", ("float16", "fp16"), 10)
BF16 = DType("bf16", "float", 16, "<u2", "bfloat16_t", ("bfloat16",), 7)
I8, I16, I32, I64 = (_integer("signed", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (_integer("unsigned", bits) for bits in (8, 16, 32, 64))
BOOL = DType("bool", "bool", 8, "?", "bool", ("bool_",))

DTYPES = (F64, F32, F16, BF16, I8, U8, I16, U16, I32, U32, I64, U64, BOOL)
BY_SPELLING = {name: dtype for dtype in DTYPES for name in (dtype.name, dtype.cpp, *dtype.aliases)}
