import struct

import ml_dtypes
import numpy as np
import pytest

from opdsl.numerics.dtypes import BF16, BOOL, BY_SPELLING, DTYPES, F16, I16, U8


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype is not BOOL], ids=str)
def test_limits_agree_with_ml_dtypes(dtype):
    peer = ml_dtypes.bfloat16 if dtype is BF16 else np.dtype(dtype.aliases[0])
    limits, number = (ml_dtypes.finfo(peer), float) if dtype.is_float else (np.iinfo(peer), int)
    assert (dtype.bits, dtype.min, dtype.max) == (
        limits.bits,
        number(limits.min),
        number(limits.max),
    )


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("f64", "double float64"),
        ("f32", "float float32 fp32"),
        ("f16", "half float16 fp16"),
        ("bf16", "bfloat16 bfloat16_t"),
        ("i32", "int32 int32_t"),
        ("u8", "uint8 uint8_t"),
    ],
)
def test_other_spellings_name_the_same_dtype(name, spellings):
    assert {BY_SPELLING[spelling].name for spelling in spellings.split()} == {name}


def test_bytes_are_little_endian_and_row_major():
    columns = np.array([[1, 3], [-2, 4]], ">i2").T
    assert I16.to_bytes(columns).tobytes() == struct.pack("<4h", 1, -2, 3, 4)
    assert F16.to_bytes(np.array(1.5, np.float16)).tobytes() == struct.pack("<e", 1.5)


def test_bytes_are_read_back():
    assert I16.from_bytes(np.frombuffer(struct.pack("<2h", 258, -2), np.uint8), [2]).tolist() == [
        258,
        -2,
    ]


def test_any_byte_but_zero_is_true():
    read = BOOL.from_bytes(np.array([0, 1, 2, 255], np.uint8), [4])
    assert read.view(np.uint8).tolist() == [0, 1, 1, 1]


def test_byte_counts():
    assert [dtype.byte_count([3]) for dtype in (BOOL, U8, BF16)] == [3, 3, 6]
