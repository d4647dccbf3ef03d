"""The formats of 16 bits and fewer, over all their codes."""

import itertools

import numpy as np
import pytest
from format_oracle import (
    PEERS,
    assert_same_values,
    code_values,
    every_value,
    integer_range,
    values_of,
)

from opdsl.numerics.casts import convert
from opdsl.numerics.dtypes import BY_SPELLING, DTYPES, F8E8M0, F32, F64, HIF8, I64
from opdsl.numerics.rounding import Rounding

NARROW = [dtype for dtype in DTYPES if dtype.bits <= 16]
FLOATS = [dtype for dtype in NARROW if dtype.is_float]
INTEGERS = [dtype for dtype in NARROW if dtype.is_integer]
# Where the value after the largest would lie.
BEYOND = {"f16": 2**16, "bf16": 2**128, "f8e4m3": 480, "f8e5m2": 2**16, "f8e8m0": 2**128}
BEYOND |= {"hif8": 49152, "f4e2m1": 8, "f4e1m2": 2}


def goes_out(mode, x, inner, outer, inner_is_odd):
    """Whether `x` takes the outer of the two magnitudes around it. Every step is exact in f64."""
    size, middle = np.abs(x), (inner + outer) / 2
    return (size > inner) & {
        "rint": (size > middle) | (size == middle) & inner_is_odd,
        "round": size >= middle,
        "floor": x < 0,
        "ceil": x > 0,
        "trunc": False,
        "odd": ~inner_is_odd,
    }[mode.value]


def float_oracle(x, name, mode, saturate):
    values = code_values(name)
    codes = np.flatnonzero(np.isfinite(values) & ~np.signbit(values))
    codes = codes[np.argsort(values[codes])]
    sizes, largest = values[codes], values[codes[-1]]
    if name == "f8e8m0":
        x = np.maximum(np.abs(x), sizes[0])
    at = np.searchsorted(sizes, np.abs(x), "right") - 1
    inner, outer = sizes[at], np.append(sizes, float(BEYOND[name]))[at + 1]
    out = goes_out(mode, x, inner, outer, (codes[at] % 2 == 1) | (name == "f8e8m0"))
    if mode is Rounding.ODD:
        out &= outer <= largest
    size = np.where(out, outer, inner)
    saturate = saturate or name.startswith("f4")
    overflow = largest if saturate else np.inf if np.isinf(values).any() else np.nan
    result = np.copysign(np.where((size > largest) | np.isinf(x), overflow, size), x)
    result[np.isnan(x)] = 0 if saturate and name != "f8e8m0" else np.nan
    return result + 0.0 if name == "hif8" else result


def integer_oracle(x, name, mode, saturate):
    low, high = integer_range(name)
    finite = np.where(np.isfinite(x), x, 0)
    inner = np.floor(np.abs(finite))
    whole = np.copysign(inner + goes_out(mode, finite, inner, inner + 1, inner % 2 == 1), finite)
    count = high - low + 1
    fitted = np.clip(whole, low, high) if saturate else (whole % count - low) % count + low
    return np.select([x == np.inf, x == -np.inf], [high, low], fitted) + 0.0


def check_casts(held, numbers, source, target):
    oracle = float_oracle if target.is_float else integer_oracle
    for mode, saturate in itertools.product(Rounding, [False, True]):
        found = convert(held, source, target, mode, saturate)
        assert found.dtype == target.carrier
        with np.errstate(all="ignore"):
            wanted = oracle(numbers, target.name, mode, saturate)
        assert_same_values(values_of(found, target), wanted, f"{target} {mode} {saturate}")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_code_decodes_and_encodes(dtype):
    held, values = every_value(dtype)
    with np.errstate(all="ignore"):
        assert_same_values(dtype.decode(held).astype(float), values)
    is_number = ~np.isnan(values)
    assert dtype.encode(values[is_number]).tobytes() == held[is_number].tobytes()
    finite = values[np.isfinite(values)]
    assert (dtype.min, dtype.max) == (finite.min(), finite.max())
    assert (dtype.has_infinity, dtype.has_nan) == (np.isinf(values).any(), not is_number.all())


def test_the_documented_codes_of_hif8():
    codes = np.uint8([0x08, 0x10, 0x18, 0x2E, 0x6E, 0x01, 0xEF, 0x80])
    assert_same_values(
        HIF8.decode(codes), np.array([1, 2, 0.5, 14, 32768, 2**-22, -np.inf, np.nan])
    )


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_every_code_casts_to_every_narrow_dtype(source):
    held, numbers = every_value(source)
    for target in FLOATS + INTEGERS:
        check_casts(held, numbers, source, target)


@pytest.mark.parametrize("target", FLOATS, ids=str)
@pytest.mark.parametrize("source", [F64, F32, I64], ids=str)
def test_wide_values_are_rounded_once_around_every_code_and_tie(source, target):
    values = np.abs(code_values(target.name))
    sizes = np.unique([*values[np.isfinite(values)], float(BEYOND[target.name])])
    points = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2])
    if source is I64:
        points = np.unique(points[points < 2**53].astype(np.int64))
        held = np.concatenate([points - 1, points, points + 1])
    else:
        with np.errstate(all="ignore"):
            points = points.astype(source.carrier)
            ends = np.array([[0], [np.inf]], source.carrier)
            held = np.concatenate([points, *np.nextafter(points, ends)])
    held = np.concatenate([held, -held])
    check_casts(held, held.astype(float), source, target)


def test_an_i64_is_not_rounded_on_its_way_to_e8m0():
    near = np.int64([2**62 - 1, 2**62, 2**62 + 1])
    assert convert(near, I64, F8E8M0, Rounding.FLOOR, False).tolist() == [188, 189, 189]
    assert convert(near, I64, F8E8M0, Rounding.CEIL, False).tolist() == [189, 189, 190]


@pytest.mark.parametrize("name", ["f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1"])
def test_nearest_agrees_with_ml_dtypes(name):
    upper = np.arange(2**16, dtype=np.uint32)[:, None] << np.uint32(16)
    numbers = (upper | np.uint32([0, 1, 0xFFFF])).view(np.float32)
    numbers = numbers[~np.isnan(numbers)]
    if name == "f8e8m0":  # ml_dtypes makes NaN of zeros and negatives, and rounds subnormals up
        numbers = numbers[numbers >= 2**-126]
    with np.errstate(all="ignore"):
        wanted = numbers.astype(PEERS[name]).astype(float)
    found = convert(numbers, F32, BY_SPELLING[name], Rounding.RINT, False)
    assert_same_values(code_values(name)[found], wanted)


@pytest.mark.parametrize(
    ("name", "code"), [("f8e4m3", 0x7F), ("f8e5m2", 0x7E), ("f8e8m0", 0xFF), ("hif8", 0x80)]
)
def test_a_format_produces_one_nan(name, code):
    nans = np.uint32([0x7F800001, 0xFFC00000]).view(np.float32)
    assert convert(nans, F32, BY_SPELLING[name], Rounding.RINT, False).tolist() == [code] * 2


def test_a_dtype_holds_another_if_it_has_all_its_values():
    def bit_patterns(values):
        return set(np.where(np.isnan(values), np.nan, values).view(np.uint64).tolist())

    values = {dtype: every_value(dtype)[1] for dtype in NARROW}
    patterns = {dtype: bit_patterns(values[dtype]) for dtype in NARROW}
    for wide, other in itertools.product(DTYPES, NARROW):
        if wide in patterns:
            wanted = patterns[other] <= patterns[wide]
        else:
            with np.errstate(all="ignore"):
                back = values[other].astype(wide.carrier).astype(float)
            wanted = bit_patterns(back) == patterns[other]
        assert wide.holds(other) == wanted, (wide, other)


def test_what_holds_the_wide_dtypes():
    wide = [dtype for dtype in DTYPES if dtype.bits > 16]
    assert {
        other.name: " ".join(dtype.name for dtype in DTYPES if dtype.holds(other)) for other in wide
    } == {
        "f64": "f64",
        "f32": "f64 f32",
        "i32": "f64 i32 i64",
        "u32": "f64 u32 i64 u64",
        "i64": "i64",
        "u64": "u64",
    }
