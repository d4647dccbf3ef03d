"""Floats of 8 bits and fewer. Each is the table of what its codes stand for.

ml_dtypes has neither hif8 nor f4e1m2, and its casts offer no choice of rounding or saturation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class CodeTable:
    count: int
    value_of: Callable[[int], float]
    # The value after the largest, had the format gone on. What rounds to it overflows.
    beyond: float

    @cached_property
    def values(self) -> NDArray[np.float32]:
        return np.array([self.value_of(code) for code in range(self.count)], np.float32)

    @cached_property
    def ladder(self) -> NDArray[np.float64]:
        """The finite magnitudes in rising order, and then `beyond`."""
        magnitudes = {abs(value) for value in self.values.tolist() if math.isfinite(value)}
        return np.array([*sorted(magnitudes), self.beyond])

    def codes_of(self, numbers: NDArray[np.float32]) -> NDArray[np.uint8]:
        """The codes of the format's own values, and of what stands in for those that it lacks."""
        return np.asarray(self._by_upper_half[numbers.view(np.uint32) >> np.uint32(16)])

    @cached_property
    def _by_upper_half(self) -> NDArray[np.uint8]:
        """Every value here is also a bf16, so the upper half of its f32 tells it apart."""
        upper_halves = (self.values.view(np.uint32) >> np.uint32(16)).tolist()
        codes = np.zeros(1 << 16, np.uint8)  # a missing NaN or -0 becomes code 0
        nans = np.flatnonzero(np.isnan(self.values))
        if len(nans):
            codes[[0x7F80, 0xFF80]] = nans[0]  # a missing infinity becomes NaN
        else:
            codes[[0x7F80, 0xFF80]] = self.values.argmax(), self.values.argmin()
        codes[upper_halves] = np.arange(self.count)
        if len(nans):
            codes[[0x7FC0, 0xFFC0]] = nans[1 if len(nans) > 2 else 0]  # the positive quiet one
        return codes


def _ieee_like(
    exponent_bits: int, mantissa_bits: int, bias: int, beyond: float, specials: dict[int, float]
) -> CodeTable:
    sign_bit = 1 << exponent_bits + mantissa_bits

    def value_of(code: int) -> float:
        exponent, mantissa = divmod(code % sign_bit, 1 << mantissa_bits)
        significand = mantissa + (1 << mantissa_bits if exponent else 0)
        magnitude = math.ldexp(significand, max(exponent, 1) - bias - mantissa_bits)
        magnitude = specials.get(code % sign_bit, magnitude)
        return -magnitude if code & sign_bit else magnitude

    return CodeTable(2 * sign_bit, value_of, beyond)


def _hifloat8(code: int) -> float:
    """A sign; a prefix that gives the exponent's width; the exponent; and the mantissa."""
    if code >= 0x80:
        return math.nan if code == 0x80 else -_hifloat8(code - 0x80)
    if code < 8:
        return math.ldexp(1, code - 23) if code else 0.0
    if code == 0x6F:
        return math.inf
    exponent_bits = (code >> 5) + 1 if code >= 0x20 else code >> 4
    mantissa_bits = min(3, 5 - exponent_bits)
    field, mantissa = divmod(code % (1 << exponent_bits + mantissa_bits), 1 << mantissa_bits)
    exponent = 0
    if exponent_bits:
        # The exponent's sign takes the place of its leading 1.
        leading = 1 << exponent_bits - 1
        exponent = -field if field & leading else field | leading
    return math.ldexp(1 + mantissa / (1 << mantissa_bits), exponent)


E4M3 = _ieee_like(4, 3, 7, 480, {0x7F: math.nan})
E5M2 = _ieee_like(5, 2, 15, 65536, {0x7C: math.inf} | dict.fromkeys((0x7D, 0x7E, 0x7F), math.nan))
E8M0 = CodeTable(256, lambda code: math.nan if code == 0xFF else 2.0 ** (code - 127), 2.0**128)
HIFLOAT8 = CodeTable(256, _hifloat8, 49152)
E2M1 = _ieee_like(2, 1, 1, 8, {})
E1M2 = _ieee_like(1, 2, 1, 2, {})
