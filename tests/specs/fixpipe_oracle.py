"""Fixpipe's three models, one element at a time, in Python numbers. Nothing here uses opdsl."""

import math
import struct

import ml_dtypes
import numpy as np

RANGES = {"i8": (-128, 127), "u8": (0, 255)}
LARGEST = {"f16": 65504.0, "bf16": 2.0**128 - 2.0**120}
CARRIERS = {"i8": np.int8, "u8": np.uint8, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def f32(number):
    return float(np.float32(number))


def field(word, high, low):
    return word % 2 ** (high + 1) >> low


def clamp(number, low, high):
    return low if number < low else high if number > high else number


def saturated(number, dtype):
    return 0.0 if math.isnan(number) else clamp(number, -LARGEST[dtype], LARGEST[dtype])


def scale_of(word, keeps_low_bits=False):
    bits = field(word, 31, 0) if keeps_low_bits else field(word, 31, 13) << 13
    return struct.unpack("<f", struct.pack("<I", bits))[0]


def on_device(x, word, dtype, relu, saturate):
    if isinstance(x, int) and field(word, 36, 36):
        x = clamp(x >> field(word, 35, 32) + 1, -32768, 32767)
    product = f32(f32(x) * (0.0 if relu and x < 0 else scale_of(word)))
    if dtype in LARGEST:
        return saturated(product, dtype) if saturate else product
    offset = field(word, 44, 37) - 256 * field(word, 45, 45)
    return clamp(round(clamp(product, -256, 255)) + offset, *RANGES[dtype])


def as_pto(x, word, dtype, relu, is_legacy, per_channel):
    y = f32(f32(x) * scale_of(word, keeps_low_bits=not is_legacy and not per_channel))
    if dtype in RANGES:
        y = round(clamp(f32(y + field(word, 45, 37)), *RANGES[dtype]))
    elif dtype == "f16" and (math.isfinite(y) or isinstance(x, int) or field(word, 48, 48)):
        y = saturated(y, dtype)
    if relu and (y <= 0 or (math.isnan(y) and not is_legacy)):
        return 0
    return y


def quantised(src, words, dtype, model, per_channel, saturate, relu):
    def element(x, word):
        if model == "device":
            return on_device(x, word, dtype, relu, saturate)
        return as_pto(x, word, dtype, relu, model == "pto_legacy", per_channel)

    with np.errstate(over="ignore"):
        rows = [
            [element(x, int(words[j if per_channel else 0])) for j, x in enumerate(row)]
            for row in src.tolist()
        ]
        return np.array(rows, float).astype(CARRIERS[dtype])
