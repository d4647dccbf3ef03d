"""The pointwise steps that have one right result, as vector instructions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

from opdsl.golden.native.text import Function, Value, element_of
from opdsl.golden.simplify import Lookup
from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.quick_steps import is_native
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, F64, DType
from opdsl.numerics.rounding import Rounding

Recipe: TypeAlias = Callable[..., Value]  # of the function and the operands

_OPCODES = {
    "float": {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"},
    "integer": {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"},
}
_WHOLE = {name: name for name in ("floor", "ceil", "trunc", "rint")}
_INTRINSICS = {
    "float": {"abs": "fabs", "sqrt": "sqrt", "maximum": "maximum", "minimum": "minimum", **_WHOLE},
    "signed": {"maximum": "smax", "minimum": "smin"},
    "unsigned": {"maximum": "umax", "minimum": "umin"},
    "bool": {"maximum": "umax", "minimum": "umin"},
}
_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_NANS = {F16: 0x7E00, BF16: 0x7FC0}
_LN2_HIGH, _LN2_LOW = math.log(2), 2.3190468138462996e-17


def is_held(dtype: DType) -> bool:
    """Whether a lane can hold it."""
    return is_native(dtype) or dtype in (F16, BF16)


def recipe_for(node: Node) -> Recipe | None:
    """For a pointwise node. An f32 or f64 NaN may come out as any NaN."""
    primitive = None if isinstance(node.primitive, Lookup) else node.primitive  # with its table
    return _recipe(primitive, node.operands[-1].dtype, node.dtype)


@functools.cache  # so that equal formulas are equal
def _recipe(primitive: Primitive | None, source: DType, target: DType) -> Recipe | None:
    if not (is_held(source) and is_held(target)):
        return None
    match primitive:
        case Where():
            return Function.select
        case Bitcast():
            return lambda code, x: code.converted("bitcast", x, element_of(target))
        case None:
            return functools.partial(_looked_up, target)
        case Cast(_, mode, saturate):
            return _cast(source, target, mode, saturate)
        case Compare(relation) if is_native(source):
            return lambda code, a, b: code.binary(_predicate(relation, source), a, b)
        case Elementwise(name) if is_native(source):
            return operation(name, source)
    return None


def operation(name: str, dtype: DType) -> Recipe | None:
    if opcode := _OPCODES["float" if dtype.is_float else "integer"].get(name):
        return lambda code, a, b: code.binary(opcode, a, b)
    if intrinsic := _INTRINSICS[dtype.kind].get(name):
        return lambda code, *operands: code.intrinsic(intrinsic, *operands)
    match name, dtype.kind:
        case "negative", "float":
            return lambda code, x: code.value(x.element, x.lanes, f"fneg {x}")
        case "negative", _:
            return _negated
        case "abs", "signed":
            return lambda code, x: code.intrinsic("smax", x, _negated(code, x))
        case "abs", _:
            return lambda code, x: x
        case "invert", _:
            return lambda code, x: code.binary("xor", x, 1 if dtype is BOOL else -1)
        case "fmod", "signed" | "unsigned":
            return functools.partial(_remainder, dtype)
        case "exp", _ if dtype is F32:
            return _exp
    return None


def with_one_nan(code: Function, x: Value) -> Value:
    return code.select(_is_nan(code, x), math.nan, x)


def widened(code: Function, x: Value, dtype: DType) -> Value:
    """A 16-bit float as an f32, and any other value as it is."""
    if dtype is F16:
        return code.converted("fpext", code.converted("bitcast", x, "half"), "float")
    if dtype is BF16:
        bits = code.binary("shl", code.converted("zext", x, "i32"), 16)
        return code.converted("bitcast", bits, "float")
    return x


def resized(code: Function, x: Value, element: str) -> Value:
    """Between f32 and f64."""
    return code.converted("fpext" if element == "double" else "fptrunc", x, element)


def _negated(code: Function, x: Value) -> Value:
    return code.binary("sub", x.like(0), x)


def _is_nan(code: Function, x: Value) -> Value:
    return code.binary("fcmp uno", x, x)


def _predicate(relation: str, dtype: DType) -> str:
    name = _RELATIONS[relation]
    if dtype.is_float:
        return "fcmp une" if name == "ne" else f"fcmp o{name}"
    sign = "" if name in ("eq", "ne") else "s" if dtype.kind == "signed" else "u"
    return f"icmp {sign}{name}"


def _looked_up(target: DType, code: Function, x: Value, table: Value) -> Value:
    element = "i8" if target is BOOL else element_of(target)
    places = (code.converted("zext", code.lane(x, lane), "i64") for lane in range(x.lanes))
    addresses = (code.moved(table, place, max(target.bits // 8, 1)) for place in places)
    found = code.vector([code.load(address, element) for address in addresses])
    return code.binary("icmp ne", found, 0) if target is BOOL else found


def _remainder(dtype: DType, code: Function, a: Value, b: Value) -> Value:
    """A divisor of 0 or -1, which could trap, leaves no remainder, as 1 does."""
    sign = "s" if dtype.kind == "signed" else "u"
    if dtype.bits == 64:
        may_trap = code.binary("icmp ule", code.binary("add", b, int(sign == "s")), 1)
        return code.binary(f"{sign}rem", a, code.select(may_trap, 1, b))
    b = code.select(code.binary("icmp eq", b, 0), 1, b)
    dividend, divisor = (code.converted(f"{sign}itofp", x, "double") for x in (a, b))
    quotient = code.intrinsic("trunc", code.binary("fdiv", dividend, divisor))
    rest = code.binary("fsub", dividend, code.binary("fmul", quotient, divisor))
    return code.converted(f"fpto{sign}i", rest, a.element)


def _exp(code: Function, x: Value) -> Value:
    """In f64, as 2^n e^r. A test holds it to the interpreter for every f32."""
    x = code.select(code.binary("fcmp olt", x, -110), -110, x)  # which gives 0
    x = code.select(code.binary("fcmp ogt", x, 90), 90, x)  # which gives infinity
    wide, shifter = resized(code, x, "double"), 1.5 * 2**52 + 1023
    shifted = code.intrinsic("fma", wide, 1 / _LN2_HIGH, shifter)  # its low bits are an exponent
    n = code.binary("fsub", shifted, shifter)
    r = code.intrinsic("fma", n, -_LN2_LOW, code.intrinsic("fma", n, -_LN2_HIGH, wide))
    series = r.like(1 / math.factorial(12))
    for power in reversed(range(12)):
        series = code.intrinsic("fma", series, r, 1 / math.factorial(power))
    scale = code.binary("shl", code.converted("bitcast", shifted, "i64"), 52)
    product = code.binary("fmul", series, code.converted("bitcast", scale, "double"))
    return resized(code, product, "float")


def _cast(source: DType, target: DType, mode: Rounding, saturate: bool) -> Recipe | None:
    if target is BOOL:
        differs = _predicate("!=", source)
        return lambda code, x: code.binary(differs, widened(code, x, source), 0)
    if target.is_float:
        is_rounded_once = target.bits > 16 or source.bits <= (32 if source.is_float else 16)
        is_plain = is_rounded_once and mode is Rounding.RINT and not saturate
        return functools.partial(_to_float, source, target) if is_plain else None
    if not source.is_float:
        return functools.partial(_between_integers, source, target, saturate)
    if saturate and mode.value in _WHOLE:
        return functools.partial(_to_integer, source, target, mode.value)
    return None


def _to_float(source: DType, target: DType, code: Function, x: Value) -> Value:
    element = "double" if target is F64 else "float"
    if source.is_float:
        x = resized(code, widened(code, x, source), element)
    else:
        x = code.converted("sitofp" if source.kind == "signed" else "uitofp", x, element)
    if target.bits > 16:
        return x
    if target is F16:
        bits = code.converted("bitcast", code.converted("fptrunc", x, "half"), "i16")
    else:
        bits = code.converted("bitcast", x, "i32")
        is_odd = code.binary("and", code.binary("lshr", bits, 16), 1)
        bits = code.binary("add", code.binary("add", bits, 0x7FFF), is_odd)
        bits = code.converted("trunc", code.binary("lshr", bits, 16), "i16")
    return code.select(_is_nan(code, x), _NANS[target], bits)


def _between_integers(
    source: DType, target: DType, saturate: bool, code: Function, x: Value
) -> Value:
    extremes = _INTRINSICS[source.kind]
    if saturate and target.min > source.min:
        x = code.intrinsic(extremes["maximum"], x, target.min)
    if saturate and target.max < source.max:
        x = code.intrinsic(extremes["minimum"], x, target.max)
    is_wider = source is BOOL or target.bits > source.bits
    opcode = "trunc" if not is_wider else "sext" if source.kind == "signed" else "zext"
    return code.converted(opcode, x, element_of(target))


def _to_integer(source: DType, target: DType, rounding: str, code: Function, x: Value) -> Value:
    """It saturates, and a NaN gives 0. The number after the largest integer is always a float."""
    x = code.intrinsic(rounding, widened(code, x, source))
    x = code.select(_is_nan(code, x), 0, x)
    x = code.select(code.binary("fcmp olt", x, target.min), target.min, x)
    opcode = "fptosi" if target.kind == "signed" else "fptoui"
    whole = code.converted(opcode, x, element_of(target))
    return code.select(code.binary("fcmp oge", x, target.max + 1), target.max, whole)
