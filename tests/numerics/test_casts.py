"""Every cast, in every mode, against exact arithmetic and against ml_dtypes."""

import math
import random
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from format_oracle import every_value, integer_range

from opdsl.numerics.casts import convert, narrow, overflows
from opdsl.numerics.dtypes import BF16, BOOL, BY_SPELLING, DTYPES, F16, F32, F64, I8, U8
from opdsl.numerics.rounding import Rounding

# The bits after the point and the largest exponent.
FORMATS = {F64: (52, 1023), F32: (23, 127), F16: (10, 15), BF16: (7, 127)}
INTEGERS = [dtype for dtype in DTYPES if dtype.is_integer]


def numpy_type(dtype):
    return ml_dtypes.bfloat16 if dtype is BF16 else dtype.carrier


def whole(number, mode):
    below, above = math.floor(number), math.ceil(number)
    inner, outer = (below, above) if number > 0 else (above, below)
    return {
        "rint": round(number),
        "floor": below,
        "ceil": above,
        "round": outer if abs(number - inner) >= Fraction(1, 2) else inner,
        "trunc": inner,
        "odd": inner if inner % 2 else outer,
    }[mode.value]


def exact_float(number, dtype, mode, saturate):
    precision, top = FORMATS[dtype]
    largest = math.ldexp(2 ** (precision + 1) - 1, top - precision)
    if math.isnan(number):
        return 0.0 if saturate else math.nan
    if math.isinf(number):
        return math.copysign(largest, number) if saturate else number
    ratio = Fraction(number)
    exponent = ratio.numerator.bit_length() - ratio.denominator.bit_length()
    spacing = Fraction(2) ** (max(exponent, 1 - top) - precision)
    magnitude = abs(whole(ratio / spacing, mode) * spacing)
    if magnitude > largest:
        outward = mode.value in ("rint", "round", "ceil" if number > 0 else "floor")
        magnitude = math.inf if outward and not saturate else largest
    return math.copysign(magnitude, number)


def exact_integer(number, dtype, mode, saturate):
    low, high = integer_range(dtype.name)
    if math.isnan(number):
        return 0
    if math.isinf(number):
        return high if number > 0 else low
    result = whole(Fraction(number), mode)
    if saturate:
        return min(max(result, low), high)
    return (result - low) % (high - low + 1) + low


def hard_numbers():
    """Ties and their neighbours at each format's edges and at each integer type's limits."""
    numbers = [Fraction(quarters, 4) for quarters in range(12)]
    for bits in (7, 8, 15, 16, 31, 32, 63, 64):
        numbers += [2**bits + Fraction(halves, 2) for halves in (-2, -1, 0, 2)]
    for precision, top in FORMATS.values():
        smallest = Fraction(2) ** (1 - top - precision)
        ties = [smallest / 2, smallest * 3 / 2, smallest * (2**precision - Fraction(1, 2))]
        for scale in (0, precision + 2, 62, top):
            half_step = Fraction(2) ** (scale - precision - 1)
            ties += [2**scale + half_step, 2**scale + 3 * half_step, 2 ** (scale + 1) - half_step]
        numbers += [tie * (1 + Fraction(nudge, 2**52)) for tie in ties for nudge in (-1, 0, 1)]
        numbers += [tie + 1 for tie in ties if tie > 2**53]
    chance = random.Random(1)
    numbers += [Fraction(chance.random()) * 2 ** chance.randrange(66) for _ in range(20)]
    return numbers + [-number for number in numbers]


HARD_NUMBERS = hard_numbers()


def samples(dtype):
    """An array as opdsl holds it, and the Python numbers that it stands for."""
    if dtype is BOOL:
        return np.array([False, True]), [0, 1]
    if dtype.bits < 8 or (dtype.bits == 8 and dtype.is_float):
        held, values = every_value(dtype)
        return held, [value if dtype.is_float else int(value) for value in values.tolist()]
    if dtype.is_integer:
        limits = np.iinfo(dtype.carrier)
        numbers = sorted({int(n) for n in HARD_NUMBERS if limits.min <= n <= limits.max})
        return np.array(numbers, dtype.carrier), numbers
    numbers = [float(n) for n in HARD_NUMBERS if abs(n) <= float(np.finfo(np.float64).max)]
    with np.errstate(all="ignore"):
        array = np.array([*numbers, -0.0, math.inf, -math.inf, math.nan]).astype(numpy_type(dtype))
    held = np.unique(array.view(f"<u{array.itemsize}")).view(dtype.carrier)
    return held, held.view(numpy_type(dtype)).astype(np.float64).tolist()


@pytest.mark.parametrize("mode", Rounding, ids=lambda mode: mode.value)
@pytest.mark.parametrize("saturate", [False, True], ids=["plain", "saturating"])
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_are_exact_arithmetic_rounded_once(source, mode, saturate):
    held, numbers = samples(source)
    for target in (*FORMATS, *INTEGERS):
        result = convert(held, source, target, mode, saturate)
        assert result.dtype == target.carrier
        if target.is_float:
            found = result.view(numpy_type(target)).astype(np.float64).tolist()
            wanted = [exact_float(number, target, mode, saturate) for number in numbers]
        else:
            found = result.tolist()
            wanted = [exact_integer(number, target, mode, saturate) for number in numbers]
        triples = zip(numbers, found, wanted, strict=True)
        assert [each for each in triples if repr(each[1]) != repr(each[2])] == [], target


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_all_but_zero_is_true(source):
    held, numbers = samples(source)
    assert convert(held, source, BOOL, Rounding.RINT, False).tolist() == list(map(bool, numbers))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_a_scalar_casts_like_an_element(source):
    held, _ = samples(source)
    for target in DTYPES:
        for mode, saturate in ((Rounding.RINT, False), (Rounding.FLOOR, True)):
            together = convert(held, source, target, mode, saturate)
            for at in (0, len(held) // 2, -1):
                alone = convert(held[at, ...], source, target, mode, saturate)
                assert (alone.shape, alone.tobytes()) == ((), together[at].tobytes())


def test_f32_to_bf16_agrees_with_ml_dtypes_around_every_tie():
    upper = np.arange(2**16, dtype=np.uint32)[:, None] << np.uint32(16)
    numbers = (upper | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    numbers = numbers[~np.isnan(numbers)]
    with np.errstate(all="ignore"):
        wanted = numbers.astype(ml_dtypes.bfloat16).view(np.uint16)
    np.testing.assert_array_equal(convert(numbers, F32, BF16, Rounding.RINT, False), wanted)


def test_every_bf16_decodes_as_in_ml_dtypes():
    codes = np.arange(2**16, dtype=np.uint16)
    with np.errstate(all="ignore"):
        wanted = codes.view(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(BF16.decode(codes), wanted)


@pytest.mark.parametrize(
    ("target", "code"), [(F64, 0x7FF8 << 48), (F32, 0x7FC00000), (F16, 0x7E00), (BF16, 0x7FC0)]
)
def test_every_nan_becomes_the_positive_quiet_one(target, code):
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFC00000, 0xFF812345], np.uint32).view(np.float32)
    for mode in Rounding:
        result = convert(nans, F32, target, mode, False)
        assert result.view(f"<u{result.itemsize}").tolist() == [code] * 4


def test_narrowing_wraps_integers_and_rounds_floats_once():
    assert narrow(np.array([127, 128, -129]), I8).tolist() == [127, -128, 127]
    assert narrow(np.array([1 + 2**-8, 1 + 2**-8 + 2**-40]), BF16).tolist() == [0x3F80, 0x3F81]


@pytest.mark.parametrize(
    ("dtype", "inside", "outside"),
    [
        (F16, 65519.99, 65520),
        (F16, -65519, -65520.0),
        (F32, 2**128 - 2**103 - 1, 2**128 - 2**103),
        (I8, -128, -129),
        (U8, 255, 256),
        (U8, 0, -1),
        (BY_SPELLING["i4"], 7, 8),
        (BY_SPELLING["f8e4m3"], 464, 464.01),
        (BY_SPELLING["f8e5m2"], -61439, -61440),
        (BY_SPELLING["f4e2m1"], 6.99, 7),
        (BY_SPELLING["hif8"], 40960, 10**400),
        (BY_SPELLING["f8e8m0"], 0, -1),
    ],
)
def test_a_number_overflows_where_it_would_round_out_of_range(dtype, inside, outside):
    assert (overflows(inside, dtype), overflows(outside, dtype)) == (False, True)
