"""Each elementwise primitive as a spec writes it, and as C or exact arithmetic defines it."""

import ctypes
import ctypes.util
import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
INTEGERS = {
    f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}").type for kind in "iu" for bits in (8, 16, 32)
}
CARRIERS = FLOATS | INTEGERS | {"bool": np.bool_}
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


def edges(dtype):
    if dtype in FLOATS:
        facts = ml_dtypes.finfo(FLOATS[dtype])
        sizes = [math.inf, 0.0, 0.5, 1.0, float(facts.max), 3 * float(facts.smallest_subnormal)]
        return [math.nan, 2.0, -3.0, *sizes, *(-size for size in sizes)]
    least, most = int(np.iinfo(INTEGERS[dtype]).min), int(np.iinfo(INTEGERS[dtype]).max)
    return sorted({least, least + 1, max(least, -1), 0, 1, 4, most - 1, most})


def in_c(name):
    function = getattr(LIBM, name)
    function.restype = ctypes.c_double
    return lambda *values: function(*map(ctypes.c_double, values))


def quotient(a, b):
    """Python refuses to divide by zero."""
    return a / b if b else a * math.copysign(math.inf, b)


def modulo(a, b):
    """C has no remainder with the divisor's sign. Python has, but for these."""
    return a % b if b else math.nan


def extreme(pick):
    """C23's `fmaximum` and `fminimum`."""

    def compute(a, b):
        is_unordered = math.isnan(a) or math.isnan(b)
        return math.nan if is_unordered else pick(a, b, key=lambda x: (x, math.copysign(1, x)))

    return compute


def digamma(x):
    """C has none. These are its closed forms, its limits, and its poles."""
    gamma = 0.5772156649015329
    half = -gamma - 2 * math.log(2)
    known = {0.5: half, -0.5: half + 2, 1: -gamma, 2: 1 - gamma}
    if abs(x) < 1e-6:
        return quotient(-1, x) - gamma
    return known.get(x, math.log(x) - 0.5 / x if x > 0 else math.nan)


def whole_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


def to_integer(dtype, saturates):
    limits = np.iinfo(INTEGERS[dtype])

    def compute(x):
        whole = round(x) if math.isfinite(x) else 0 if math.isnan(x) else x
        return max(limits.min, min(limits.max, whole)) if saturates or math.isinf(x) else whole

    return compute


def to_float(dtype, saturates):
    most = float(ml_dtypes.finfo(FLOATS[dtype]).max)
    return lambda x: float(x) if not saturates else 0.0 if x != x else max(-most, min(most, x))


class Operation(NamedTuple):
    text: str  # with a place for each operand
    reference: Callable
    result: str | None = None  # if it is not the operands' dtype
    is_exact: bool = True

    @property
    def arity(self):
        return 2 if "{1}" in self.text else 1

    def expected(self, dtype, *operands):
        values, result = list(map(self.reference, *operands[: self.arity])), self.result or dtype
        if result in INTEGERS:
            return np.array([x % 2**64 for x in values], np.uint64).astype(CARRIERS[result])
        with np.errstate(over="ignore"):
            return np.array(values).astype(CARRIERS[result])


_SYMBOLS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_RELATIONS = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}
_FUNCTIONS = "exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh erf erfc lgamma"
_INVERSES = "sin cos tan sinh cosh tanh"
ON_NUMBERS = {
    **{s: Operation(f"{{0}} {s} {{1}}", f) for s, f in _SYMBOLS.items()},
    **{s: Operation(f"{{0}} {s} {{1}}", f, "bool") for s, f in _RELATIONS.items()},
    "negative": Operation("-{0}", operator.neg),
    "abs": Operation("abs({0})", abs),
    "maximum": Operation("maximum({0}, {1})", extreme(max)),
    "minimum": Operation("minimum({0}, {1})", extreme(min)),
    "where": Operation("where({0} != {1}, {0}, {1})", lambda a, b: a if a != b else b),
    "cast bool": Operation("cast({0}, bool)", bool, "bool"),
    **{
        f"cast {dtype} {flag}": Operation(
            f"cast({{0}}, {dtype}, saturate = {flag})",
            (to_float if dtype in FLOATS else to_integer)(dtype, flag == "true"),
            dtype,
        )
        for dtype, flag in itertools.product([*FLOATS, "i32", "i16", "i8", "u8"], ["true", "false"])
    },
}
ON_FLOATS = {
    **ON_NUMBERS,
    "/": Operation("{0} / {1}", quotient),
    "%": Operation("{0} % {1}", modulo),
    "**": Operation("{0} ** {1}", in_c("pow"), is_exact=False),
    "fmod": Operation("fmod({0}, {1})", in_c("fmod")),
    "arctan2": Operation("arctan2({0}, {1})", in_c("atan2"), is_exact=False),
    "digamma": Operation("digamma({0})", digamma, is_exact=False),
    **{f: Operation(f"{f}({{0}})", in_c(f)) for f in ("floor", "ceil", "trunc", "rint", "sqrt")},
    **{f: Operation(f"{f}({{0}})", in_c(f), is_exact=False) for f in _FUNCTIONS.split()},
    **{
        f"arc{f}": Operation(f"arc{f}({{0}})", in_c(f"a{f}"), is_exact=False)
        for f in _INVERSES.split()
    },
}
ON_INTEGERS = {
    **ON_NUMBERS,
    "//": Operation("{0} // {1}", lambda a, b: a // b if b else 0),
    "%": Operation("{0} % {1}", lambda a, b: a % b if b else 0),
    "fmod": Operation("fmod({0}, {1})", lambda a, b: a % (b if a * b > 0 else -b) if b else 0),
    "**": Operation("{0} ** {1}", whole_power),
    "&": Operation("{0} & {1}", operator.and_),
    "|": Operation("{0} | {1}", operator.or_),
    "^": Operation("{0} ^ {1}", operator.xor),
    "<<": Operation("{0} << {1}", lambda a, b: a << b if 0 <= b < 64 else 0),
    ">>": Operation("{0} >> {1}", lambda a, b: a >> (b if 0 <= b < 64 else 64)),
    "invert": Operation("~{0}", operator.invert),
}
