"""The element types, and how their values sit in NumPy arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdsl.numerics.small_floats import E1M2, E2M1, E4M3, E5M2, E8M0, HIFLOAT8, CodeTable

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, repr=False, eq=False)
class DType:
    name: str
    kind: Literal["float", "signed", "unsigned", "bool"]
    bits: int
    # The NumPy type that holds a value, even one below a byte. A float that NumPy lacks is held as
    # its code.
    carrier: str
    cpp: str
    aliases: tuple[str, ...] = ()
    mantissa_bits: int = 0  # the most that any value has
    table: CodeTable | None = None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Dtypes are compared with `is`, so a pickle must name the constant and bring no copy."""
        return self.name.upper()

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
        if self.table:
            return math.frexp(self.max)[1] - 1
        return (1 << (self.bits - self.mantissa_bits - 2)) - 1

    @property
    def has_infinity(self) -> bool:
        return bool(np.isinf(self.table.values).any()) if self.table else self.is_float

    @property
    def has_nan(self) -> bool:
        return bool(np.isnan(self.table.values).any()) if self.table else self.is_float

    @property
    def max(self) -> int | float:
        """The largest finite value."""
        if self.table:
            return float(self.table.ladder[-2])
        if self.is_float:
            return math.ldexp(2 - 2.0**-self.mantissa_bits, self.max_exponent)
        return 1 if self.kind == "bool" else (1 << (self.bits - (self.kind == "signed"))) - 1

    @property
    def min(self) -> int | float:
        """The lowest finite value. For e8m0, which has no sign and no zero, it is positive."""
        if self.table and self.table.ladder[0] > 0:
            return float(self.table.ladder[0])
        if self.is_float:
            return -self.max
        return -self.max - 1 if self.kind == "signed" else 0

    def decode(self, held: Array) -> Array:
        """The numbers that an array of this dtype stands for, in a type that NumPy computes in."""
        if self.table:
            return np.asarray(self.table.values.take(held))
        if self.is_coded:
            return np.asarray(held.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return held

    def encode(self, numbers: Array) -> Array:
        """The inverse of `decode`, for numbers that this dtype holds exactly."""
        if self.table:
            return self.table.codes_of(np.asarray(numbers, np.float32))
        if self.is_coded:
            return np.asarray(numbers.astype(np.float32).view(np.uint32) >> np.uint32(16), "<u2")
        return numbers.astype(self.carrier, copy=False)

    def low_bits(self, integers: Array) -> Array:
        """The low bits of some integers, read as this dtype holds its values or codes."""
        held = integers.astype(self.carrier, copy=False)
        if self.bits >= 8:
            return held
        spare = np.array(8 - self.bits, self.carrier)
        return np.asarray(held << spare >> spare)

    def holds(self, other: DType) -> bool:
        """Whether every value of `other` is a value of this dtype, -0, infinity and NaN too."""
        if self.table:
            return other.bits <= 8 and other._spelt_values <= self._spelt_values
        if other.is_float:
            is_as_fine = self.is_float and self.mantissa_bits >= other.mantissa_bits
        else:
            is_as_fine = not self.is_float or other.max < 2 << self.mantissa_bits
        return is_as_fine and self.min <= other.min and other.max <= self.max

    @functools.cached_property
    def _spelt_values(self) -> set[str]:
        """As text, in which NaN equals NaN and -0 differs from 0."""
        values = self.table.values if self.table else range(int(self.min), int(self.max) + 1)
        return {repr(float(value)) for value in values}

    def byte_count(self, shape: Sequence[int]) -> int:
        *rows, length = shape or (1,)
        return math.prod(rows) * -(-length * self.bits // 8)

    def to_bytes(self, held: Array) -> Array:
        """An array as a file holds it: little-endian, in row-major order.

        Values below a byte are packed from the lowest bit up, and zero bits fill a row's last byte.
        """
        data = np.ascontiguousarray(held, self.carrier)
        if self.bits >= 8:
            return data.reshape(-1).view(np.uint8)
        codes, per_byte = data.view(np.uint8) & np.uint8(2**self.bits - 1), 8 // self.bits
        packed = codes[..., ::per_byte].copy()
        for place in range(1, per_byte):
            part = codes[..., place::per_byte]
            packed[..., : part.shape[-1]] |= part << np.uint8(place * self.bits)
        return packed.reshape(-1)

    def from_bytes(self, data: Array, shape: Sequence[int]) -> Array:
        if self.bits < 8:
            *rows, length = shape or (1,)
            shifted = data[:, None] >> np.arange(0, 8, self.bits, dtype=np.uint8)
            whole_rows = shifted.reshape(*rows, self.byte_count([length]) * 8 // self.bits)
            return self.low_bits(whole_rows[..., :length]).reshape(shape)
        held = np.asarray(data != 0) if self.kind == "bool" else data.view(self.carrier)
        return held.reshape(shape)


def _integer(kind: Literal["signed", "unsigned"], bits: int) -> DType:
    letter, long_name = ("i", f"int{bits}") if kind == "signed" else ("u", f"uint{bits}")
    carrier = f"<{letter}{max(bits // 8, 1)}"
    cpp = f"{long_name}b_t" if bits < 8 else f"{long_name}_t"
    return DType(f"{letter}{bits}", kind, bits, carrier, cpp, (long_name,))


def _small_float(name: str, table: CodeTable, mantissa_bits: int, spellings: str) -> DType:
    cpp, *aliases = spellings.split()
    bits = table.count.bit_length() - 1
    return DType(name, "float", bits, "<u1", cpp, tuple(aliases), mantissa_bits, table)


F64 = DType("f64", "float", 64, "<f8", "double", ("float64", "fp64"), 52)
F32 = DType("f32", "float", 32, "<f4", "float", ("float32", "fp32"), 23)
F16 = DType("f16", "float", 16, "<f2", "half", ("float16", "fp16"), 10)
BF16 = DType("bf16", "float", 16, "<u2", "bfloat16_t", ("bfloat16",), 7)
F8E4M3 = _small_float("f8e4m3", E4M3, 3, "fp8_e4m3fn_t float8_e4m3fn fp8_e4m3fn")
F8E5M2 = _small_float("f8e5m2", E5M2, 2, "fp8_e5m2_t float8_e5m2 fp8_e5m2")
F8E8M0 = _small_float("f8e8m0", E8M0, 0, "fp8_e8m0_t float8_e8m0fnu float8_e8m0 fp8_e8m0")
HIF8 = _small_float("hif8", HIFLOAT8, 3, "hifloat8_t hifloat8")
F4E2M1 = _small_float("f4e2m1", E2M1, 1, "fp4x2_e2m1_t float4_e2m1fn float4_e2m1 fp4_e2m1")
F4E1M2 = _small_float("f4e1m2", E1M2, 2, "fp4x2_e1m2_t float4_e1m2 fp4_e1m2")
I4, I8, I16, I32, I64 = (_integer("signed", bits) for bits in (4, 8, 16, 32, 64))
U1, U2, U4 = (_integer("unsigned", bits) for bits in (1, 2, 4))
U8, U16, U32, U64 = (_integer("unsigned", bits) for bits in (8, 16, 32, 64))
BOOL = DType("bool", "bool", 8, "?", "bool", ("bool_",))

DTYPES = (
    *(F64, F32, F16, BF16, F8E4M3, F8E5M2, F8E8M0, HIF8, F4E2M1, F4E1M2),
    *(U1, U2, I4, U4, I8, U8, I16, U16, I32, U32, I64, U64, BOOL),
)
BY_SPELLING = {name: dtype for dtype in DTYPES for name in (dtype.name, dtype.cpp, *dtype.aliases)}
