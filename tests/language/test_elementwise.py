"""Elementwise primitives against Python's own arithmetic, one element at a time."""

import math
import operator
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from opdsl.ir.primitives.elementwise import OPERATIONS
from opdsl.ir.primitives.sources import RELATIONS

f16, f32, bf16 = np.float16, np.float32, ml_dtypes.bfloat16


def digamma(x):
    """By its recurrence, up to where the asymptotic series is good to the last bit."""
    far = x + 100
    series = [math.log(far), -1 / (2 * far), -1 / (12 * far**2), 1 / (120 * far**4)]
    return math.fsum([*series, -1 / (252 * far**6), *(-1 / (x + k) for k in range(100))])


def integer_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


# By operation: how it is written, and what it is for Python's floats or ints.
ON_FLOATS = {
    "+": ("a + b", operator.add),
    "-": ("a - b", operator.sub),
    "*": ("a * b", operator.mul),
    "/": ("a / b", operator.truediv),
    "%": ("a % b", operator.mod),
    "**": ("abs(a) ** b", lambda a, b: math.pow(abs(a), b)),
    "negative": ("-a", lambda a, b: -a),
    "abs": ("abs(a)", lambda a, b: abs(a)),
    "maximum": ("maximum(a, b)", max),
    "minimum": ("minimum(a, b)", min),
    "floor": ("floor(a)", lambda a, b: math.copysign(math.floor(a), a)),
    "ceil": ("ceil(a)", lambda a, b: math.copysign(math.ceil(a), a)),
    "trunc": ("trunc(a)", lambda a, b: math.copysign(math.trunc(a), a)),
    "rint": ("rint(a)", lambda a, b: math.copysign(round(a), a)),
    "sqrt": ("sqrt(abs(a))", lambda a, b: math.sqrt(abs(a))),
    "exp": ("exp(a)", lambda a, b: math.exp(a)),
    "log": ("log(abs(a))", lambda a, b: math.log(abs(a))),
    "log2": ("log2(abs(a))", lambda a, b: math.log2(abs(a))),
    "log10": ("log10(abs(a))", lambda a, b: math.log10(abs(a))),
    "sin": ("sin(a)", lambda a, b: math.sin(a)),
    "cos": ("cos(a)", lambda a, b: math.cos(a)),
    "tanh": ("tanh(a)", lambda a, b: math.tanh(a)),
    "fmod": ("fmod(a, b)", math.fmod),
    "arctan2": ("arctan2(a, b)", math.atan2),
    "expm1": ("expm1(a)", lambda a, b: math.expm1(a)),
    "log1p": ("log1p(abs(a))", lambda a, b: math.log1p(abs(a))),
    "tan": ("tan(a)", lambda a, b: math.tan(a)),
    "arcsin": ("arcsin(a / 4)", lambda a, b: math.asin(a / 4)),
    "arccos": ("arccos(a / 4)", lambda a, b: math.acos(a / 4)),
    "arctan": ("arctan(a)", lambda a, b: math.atan(a)),
    "sinh": ("sinh(a)", lambda a, b: math.sinh(a)),
    "cosh": ("cosh(a)", lambda a, b: math.cosh(a)),
    "arcsinh": ("arcsinh(a)", lambda a, b: math.asinh(a)),
    "arccosh": ("arccosh(abs(a) * 16)", lambda a, b: math.acosh(abs(a) * 16)),
    "arctanh": ("arctanh(a / 4)", lambda a, b: math.atanh(a / 4)),
    "erf": ("erf(a)", lambda a, b: math.erf(a)),
    "erfc": ("erfc(a)", lambda a, b: math.erfc(a)),
    "lgamma": ("lgamma(a)", lambda a, b: math.lgamma(a)),
    "digamma": ("digamma(a)", lambda a, b: digamma(a)),
}
ON_INTEGERS = {
    **{name: ON_FLOATS[name] for name in ("+", "-", "*", "negative", "abs", "maximum", "minimum")},
    "//": ("a // b", lambda a, b: a // b if b else 0),
    "%": ("a % b", lambda a, b: a % b if b else 0),
    "fmod": ("fmod(a, b)", lambda a, b: a - b * math.trunc(Fraction(a, b)) if b else 0),
    "**": ("a ** b", integer_power),
    "&": ("a & b", operator.and_),
    "|": ("a | b", operator.or_),
    "^": ("a ^ b", operator.xor),
    "<<": ("a << b", lambda a, b: a << b if 0 <= b < 64 else 0),
    ">>": ("a >> b", lambda a, b: a >> (b if 0 <= b < 64 else 64)),
    "invert": ("~a", lambda a, b: ~a),
}


def each(function, a, b):
    return [[function(left, right) for right in b.tolist()] for (left,) in a.tolist()]


def test_every_operation_is_in_a_table():
    assert set(OPERATIONS) == set(ON_FLOATS) | set(ON_INTEGERS)


@pytest.mark.parametrize("dtype", [np.float64, f32, f16, bf16])
@pytest.mark.parametrize("operation", ON_FLOATS)
def test_floats_are_rounded_once(agrees, operation, dtype):
    written, function = ON_FLOATS[operation]
    numbers = np.array([*np.random.default_rng(0).uniform(-4, 4, 16), -2.5, -0.5, 1.5]).astype(
        dtype
    )

    def reference(a, b):
        table = np.array(each(function, a.astype(float), b.astype(float))).astype(dtype)
        return table if "b" in written.replace("abs", "") else table[:, :1]

    ulps = 4 if dtype is np.float64 and not OPERATIONS[operation].exact else 0
    if ulps and operation in ("erfc", "lgamma", "digamma"):
        ulps = 256  # near a zero, and in the tail, neither side is good to a few ulps
    agrees(written, reference, ulps, a=numbers[:, None], b=numbers[::2])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("operation", ON_INTEGERS)
def test_integers_wrap(agrees, operation, dtype):
    written, function = ON_INTEGERS[operation]
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    numbers = [n for n in (low, -7, -1, 0, 1, 3, 7, bits - 1, bits, 100, high) if n >= low]

    def reference(a, b):
        table = np.array(each(lambda *ab: (function(*ab) - low) % 2**bits + low, a, b), dtype)
        return table if "b" in written.replace("abs", "") else table[:, :1]

    agrees(written, reference, a=np.array(numbers, dtype)[:, None], b=np.array(numbers, dtype))


@pytest.mark.parametrize(("dtype", "low", "count"), [("i4", -8, 16), ("u4", 0, 16), ("u2", 0, 4)])
@pytest.mark.parametrize("operation", ON_INTEGERS)
def test_integers_below_a_byte_wrap_at_their_own_width(evaluate, operation, dtype, low, count):
    written, function = ON_INTEGERS[operation]
    numbers = np.arange(low, low + count)
    found = evaluate(
        re.sub(r"\b[ab]\b", rf"cast(\g<0>, {dtype})", written), a=numbers[:, None], b=numbers
    )
    wanted = each(lambda *ab: (function(*ab) - low) % count + low, numbers[:, None], numbers)
    assert np.broadcast_to(found, (count, count)).tolist() == wanted


def test_the_remainder_of_c_on_numbers_is_exact(evaluate):
    written = "[fmod(-7, 3), fmod(7, -3), fmod(2 ** 70 + 1, 2), fmod(-7.5, 2)]"
    assert list(map(repr, evaluate(written))) == ["-1", "1", "1", "-1.5"]


@pytest.mark.parametrize("dtype", [f32, f16, bf16])
@pytest.mark.parametrize("relation", RELATIONS)
def test_comparisons_are_those_of_ieee(agrees, relation, dtype):
    method = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}[relation]
    numbers = np.array([-math.inf, -2, -1, -0.0, 0.0, 1, math.inf, math.nan]).astype(dtype)
    agrees(
        f"a {relation} b",
        lambda a, b: each(getattr(operator, method), a.astype(float), b.astype(float)),
        a=numbers[:, None],
        b=numbers,
    )


EXPRESSIONS = {
    "x + row": lambda x, row: x + row,
    "column * row": lambda column, row: column * row,
    "1 - x / 3": lambda x: f32(1) - x / f32(3),
    "half * 0.1": lambda half: half * f16(0.1),
    "word >> 60": lambda word: word >> np.uint64(60),
    "x[:, :2] * [1, 0.5]": lambda x: x[:, :2] * f32([1, 0.5]),
    "x / x.shape[1]": lambda x: x / f32(7),
    "x * (1 / sqrt(x.shape[1]))": lambda x: x * f32(1 / math.sqrt(7)),
    "x * (x.shape[0] / x.shape[1])": lambda x: x * f32(5 / 7),
    "1 / edges": lambda edges: f32([np.inf, -np.inf, 1, -0.4, 0.0, -0.0, np.nan]),
    "maximum(edges, -0.0)": lambda edges: f32([0.0, -0.0, 1, -0.0, np.inf, -0.0, np.nan]),
    "maximum(0.0, edges)": lambda edges: f32([0.0, 0.0, 1, 0.0, np.inf, 0.0, np.nan]),
    "minimum(edges, 0.0)": lambda edges: f32([0.0, -0.0, 0.0, -2.5, 0.0, -np.inf, np.nan]),
    "minimum(-0.0, edges)": lambda edges: f32([-0.0, -0.0, -0.0, -2.5, -0.0, -np.inf, np.nan]),
    "lgamma(edges[:3])": lambda edges: f32([np.inf, np.inf, 0]),
    "lgamma(edges[4:])": lambda edges: f32([np.inf, np.inf, np.nan]),
    "digamma(edges[:2])": lambda edges: f32([-np.inf, np.inf]),
    "erf(edges[4:])": lambda edges: f32([1, -1, np.nan]),
    "fmod(edges, 1)": lambda edges: f32([0.0, -0.0, 0.0, -0.5, np.nan, np.nan, np.nan]),
    "bitcast(log(edges[3]), u32)": lambda edges: np.uint32(0x7FC00000),
    "bitcast(-edges[6], u32)": lambda edges: np.uint32(0x7FC00000),
    "where(mask, x, row)": lambda mask, x, row: np.where(mask, x, row),
    "where(column > 0, -1, i)": lambda column, i: np.where(column > 0, np.int32(-1), i),
    "where(true, brain, 0)": lambda brain: brain,
    "mask and x < 2 or not i > 0": lambda mask, x, i: mask & (x < 2) | (i <= 0),
    "mask ^ true": lambda mask: ~mask,
    "-1 < x <= 2": lambda x: (x > -1) & (x <= 2),
    "i % 4 in [1, 2]": lambda i: np.isin(i % 4, [1, 2]),
    "i % 4 not in [1, 2]": lambda i: ~np.isin(i % 4, [1, 2]),
    "cast(x, f16)": lambda x: x.astype(f16),
    "cast(x, bf16)": lambda x: x.astype(bf16),
    "cast(mask, f32)": lambda mask: mask.astype(f32),
    "cast(x, i32, round = floor)": lambda x: np.floor(x).astype(np.int32),
    "cast(x, i32, ceil)": lambda x: np.ceil(x).astype(np.int32),
    "cast(edges, i8)": lambda edges: np.int8([0, 0, 1, -2, 127, -128, 0]),
    "cast(edges, i8, round = round)": lambda edges: np.int8([0, 0, 1, -3, 127, -128, 0]),
    "cast(byte, u8)": lambda byte: np.maximum(byte, 0).astype(np.uint8),
    "cast(byte, u8, saturate = false)": lambda byte: byte.view(np.uint8),
    "cast(edges[3:], f16, saturate = true)": lambda edges: f16([-2.5, 65504, -65504, 0]),
    "cast([300, -1], u8)": lambda: np.uint8([255, 0]),
    "cast([[1, 2], [3, 4.5]], f16)": lambda: f16([[1, 2], [3, 4.5]]),
    "cast([x[0, 0], 2], f32)": lambda x: f32([x[0, 0], 2]),
    "cast(2.5, i32)": lambda: np.int32(2),
    "cast(1e6, f16)": lambda: f16(np.inf),
    "cast(2 ** 64 - 1, u64)": lambda: np.uint64(2**64 - 1),
    "cast(2 ** 60 + 2 ** 36 + 1, f32)": lambda: f32(2.0**60 + 2.0**37),
    "cast(-2 ** 60 - 2 ** 36 - 1, f32)": lambda: f32(-(2.0**60) - 2.0**37),
    "cast(0.1, f16, round = ceil)": lambda: f16(math.ceil(Fraction(2**14, 10)) / 2**14),
    "bitcast(x, i32)": lambda x: x.view(np.int32),
    "bitcast(transposed(brain), u16)": lambda brain: brain.view(np.uint16).T,
    "bitcast(mask, u8)": lambda mask: mask.astype(np.uint8),
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(agrees, expression):
    agrees(expression, EXPRESSIONS[expression])


def test_a_large_power_that_stays_small_is_exact(agrees):
    agrees(
        "cast([1 ** 2000, (-1) ** 2001, 0 ** 2000, 0 << 2000], i8)", lambda: np.int8([1, -1, 0, 0])
    )
