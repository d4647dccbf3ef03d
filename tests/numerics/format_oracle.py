"""What each code of each format stands for, and how files pack them. Nothing here uses opdsl."""

import math
import re

import ml_dtypes
import numpy as np

PEERS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e8m0": ml_dtypes.float8_e8m0fnu,
    "f4e2m1": ml_dtypes.float4_e2m1fn,
}
# By prefix: the exponent's sign, its bits after the leading 1, and the mantissa.
HIF8_FIELDS = "11(.)(...)(.)", "10(.)(..)(..)", "01(.)(.)(...)", "001(.)()(...)"


def hif8_value(code):
    sign, digits = -1.0 if code > 127 else 1.0, f"{code % 128:07b}"
    if digits == "0000000":
        return math.nan if code else 0.0
    if digits == "1101111":
        return sign * math.inf
    if digits.startswith("0000"):
        return sign * 2.0 ** (int(digits, 2) - 23)
    if digits.startswith("0001"):
        return sign * int(digits, 2) / 8
    matches = (re.fullmatch(fields, digits) for fields in HIF8_FIELDS)
    negative, size, mantissa = next(filter(None, matches)).groups()
    exponent = int("1" + size, 2) * (-1 if negative == "1" else 1)
    return sign * int("1" + mantissa, 2) * 2.0 ** (exponent - len(mantissa))


def integer_range(name):
    bits = int(name[1:])
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if name[0] == "i" else (0, 2**bits - 1)


def code_values(name):
    """A float format's values, by code."""
    if name == "hif8":
        return np.array([hif8_value(code) for code in range(256)])
    if name == "f4e1m2":
        return np.outer([0.25, -0.25], np.arange(8)).ravel()
    peer = np.dtype(PEERS[name])
    codes = np.arange(2 ** ml_dtypes.finfo(peer).bits, dtype=f"u{peer.itemsize}")
    with np.errstate(all="ignore"):
        return codes.view(peer).astype(float)


def every_value(dtype):
    """All of a dtype of 16 bits or fewer: as opdsl holds it, and as f64."""
    if dtype.is_float:
        values = code_values(dtype.name)
        codes = np.arange(len(values), dtype=f"u{max(dtype.bits // 8, 1)}")
        return codes.view(dtype.carrier), values
    low, high = (0, 1) if dtype.name == "bool" else integer_range(dtype.name)
    values = np.arange(low, high + 1)
    return values.astype(dtype.carrier), values.astype(float)


def values_of(held, dtype):
    if dtype.is_float and dtype.bits <= 16:
        return code_values(dtype.name)[held.view(f"u{held.itemsize}")]
    return held.astype(float)


def packed(rows, bits):
    """Each row as one little-endian number of whole bytes."""
    return b"".join(
        sum(int(code) % 2**bits << at * bits for at, code in enumerate(row)).to_bytes(
            math.ceil(len(row) * bits / 8), "little"
        )
        for row in rows
    )


def assert_same_values(found, wanted, note=""):
    """NaN matches NaN, and -0 does not match 0."""
    np.testing.assert_array_equal(found, wanted, note)
    zeros = wanted == 0
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(wanted[zeros]), note)
