"""Fixpipe's three models against their formulas, one element at a time."""

import itertools
import math
import struct

import ml_dtypes
import numpy as np
import pytest

from opdsl.support.errors import OpdslError

f32 = np.float32
TARGETS = {"i8": np.int8, "u8": np.uint8, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
SOURCES = {
    "i32": np.int32([0, 1, -1, 2, 6, 10, -10, 333, -801, 70000, -3000001, 2**24 + 1]),
    "f32": f32([0, 0.5, 2, 6, -10, 100.45, -777.7, 1e6, -3e5, np.inf, -np.inf, np.nan]),
}


def word_of(scale, offset, signed, saturate):
    (bits,) = struct.unpack("<I", struct.pack("<f", scale))
    return bits | offset % 512 << 37 | signed << 46 | saturate << 48


def scale_of(word, mask):
    return f32(struct.unpack("<f", struct.pack("<I", word & mask))[0])


def clamp(number, low, high):
    return number if math.isnan(number) else min(max(number, low), high)


def on_device(x, word, target, relu, saturate):
    product = f32(x) * (f32(0) if relu and x < 0 else scale_of(word, 0xFFFFE000))
    if target in ("f16", "bf16"):
        largest = float(ml_dtypes.finfo(TARGETS[target]).max)
        saturated = 0 if math.isnan(product) else clamp(product, -largest, largest)
        return saturated if saturate else product
    offset = ((word >> 37 & 511) + 256) % 512 - 256
    whole = 0 if math.isnan(product) else round(clamp(product, -256, 255))
    return clamp(whole + offset, *((-128, 127) if word >> 46 & 1 else (0, 255)))


def as_pto(x, word, target, relu, is_legacy, is_scalar):
    y = f32(x) * scale_of(word, 0xFFFFFFFF if is_scalar and not is_legacy else 0xFFFFE000)
    if target in ("i8", "u8"):
        limits = np.iinfo(TARGETS[target])
        y = 0 if math.isnan(y) else round(clamp(y + f32(word >> 37 & 511), limits.min, limits.max))
    elif target == "f16" and (math.isfinite(y) or word >> 48 & 1):
        y = 0 if math.isnan(y) else clamp(y, -65504, 65504)
    return y if not relu or y > 0 or (is_legacy and math.isnan(y)) else 0


@pytest.mark.parametrize("model", ["device", "pto", "pto_legacy"])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_models_follow_their_formulas(evaluate, source, target, model):
    x = np.tile(SOURCES[source][:, None], 3)
    for relu, saturate in itertools.product([False, True], repeat=2):
        settings = [(1.0009, 5), (0.25, -3), (-0.3, 120)]
        words = [word_of(*setting, target == "i8", saturate) for setting in settings]
        is_scalar = relu == saturate
        used = words[:1] * 3 if is_scalar else words
        with np.errstate(all="ignore"):
            wanted = [
                on_device(value, word, target, relu, saturate)
                if model == "device"
                else as_pto(value, word, target, relu, model == "pto_legacy", is_scalar)
                for value, word in itertools.product(x[:, 0], used)
            ]
            wanted = np.array(wanted, float).astype(TARGETS[target]).reshape(x.shape)
        word = "words[0]" if is_scalar else "words"
        written = f"fixpipe(x, {word}, {target}, {relu}, {saturate}, {model})".lower()
        found = evaluate(written, x=x, words=np.array(words, np.uint64))
        assert found.dtype == wanted.dtype
        np.testing.assert_array_equal(found.astype(float), wanted.astype(float), written)


@pytest.mark.parametrize(
    ("x", "word", "relu", "legacy_pto_device"),
    [
        (0.5, "quant_word(1, 1)", "false", [2, 2, 1]),
        (0, "quant_word(1, -1)", "false", [127, 127, -1]),
        (-10, "quant_word(1, 5)", "true", [0, 0, 5]),
        (100.45, "quant_word(1.0009)", "false", [100, 101, 100]),
        (2.0**127, "quant_word(0)", "false", [1, 1, 0]),
    ],
)
def test_where_the_models_part(evaluate, x, word, relu, legacy_pto_device):
    found = [
        evaluate(f"fixpipe(x, {word}, i8, {relu}, model = {model})", x=f32(x)).item()
        for model in ("pto_legacy", "pto", "device")
    ]
    assert found == legacy_pto_device


# With a scale of 1/2: a tie in both 8-bit formats, a negative, an overflow, infinity and NaN.
@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("f32", [1.0625, -3, 1e5, np.inf, np.nan]),
        ("f32, relu = true", [1.0625, 0, 1e5, np.inf, np.nan]),
        ("f8e4m3", [1, -3, 448, 448, 0]),
        ("f8e4m3, saturate = false", [1, -3, np.nan, np.nan, np.nan]),
        ("hif8, relu = true", [1.125, 0, 32768, 32768, 0]),
        ("hif8, saturate = false", [1.125, -3, np.inf, np.inf, np.nan]),
    ],
)
def test_f32_and_8_bit_float_results(evaluate, options, wanted):
    x = f32([2.125, -6, 2e5, np.inf, np.nan])
    found = evaluate(f"cast(fixpipe(x, quant_word(0.5004), {options}), f32)", x=x)
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("fixpipe(cast(x, i32), 0, hif8)", "makes hif8 from f32 only, not from i32"),
        ("fixpipe(x, 0, f32, model = pto)", "only the `device` model has f32 results"),
    ],
)
def test_a_mode_that_does_not_exist_is_refused(evaluate, call, message):
    with pytest.raises(OpdslError, match=message):
        evaluate(call, x=f32([1]))


def test_the_device_shifts_an_i32_first_if_bit_36_is_set(agrees):
    written = "fixpipe(a, quant_word(0.5) | 1 << 36 | 2 << 32, f16)"
    agrees(written, lambda a: np.float16([5, -5.5, -16384]), a=np.int32([87, -81, -(2**30)]))


@pytest.mark.parametrize("fields", [(0.3, 0, True, False), (-2.0, -256, False, True)])
def test_quant_word(agrees, fields):
    agrees(f"quant_word{fields}".lower(), lambda: np.uint64(word_of(*fields)))
