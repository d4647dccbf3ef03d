import struct

import ml_dtypes
import numpy as np
import pytest
from format_oracle import every_value, packed

from opdsl.numerics.dtypes import BF16, BOOL, BY_SPELLING, DTYPES, F16, I16, U8

WITH_PEERS = [dtype for dtype in DTYPES if dtype.name not in ("bool", "hif8", "f4e1m2", "u1")]


@pytest.mark.parametrize("dtype", WITH_PEERS, ids=str)
def test_limits_agree_with_ml_dtypes(dtype):
    peer = np.dtype(dtype.aliases[0])
    describe, number = (ml_dtypes.finfo, float) if dtype.is_float else (ml_dtypes.iinfo, int)
    limits = describe(peer)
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
        ("i4", "int4 int4b_t"),
        ("u1", "uint1 uint1b_t"),
        ("f8e4m3", "float8_e4m3fn fp8_e4m3fn_t"),
        ("f8e5m2", "float8_e5m2 fp8_e5m2_t"),
        ("f8e8m0", "float8_e8m0fnu float8_e8m0 fp8_e8m0_t"),
        ("hif8", "hifloat8 hifloat8_t"),
        ("f4e2m1", "float4_e2m1fn float4_e2m1 fp4x2_e2m1_t"),
        ("f4e1m2", "float4_e1m2 fp4x2_e1m2_t"),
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


@pytest.mark.parametrize("shape", [(), (1,), (16,), (3, 5), (2, 3, 9), (0, 3), (3, 0)], ids=str)
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.bits < 8], ids=str)
def test_each_row_is_packed_from_the_lowest_bit_into_whole_bytes(dtype, shape):
    held = np.asarray(np.random.default_rng(0).choice(every_value(dtype)[0], shape))
    rows = np.atleast_2d(held)
    wanted = packed([rows[at] for at in np.ndindex(rows.shape[:-1])], dtype.bits)
    assert dtype.to_bytes(held).tobytes() == wanted
    assert dtype.byte_count(shape) == len(wanted)
    read = dtype.from_bytes(np.frombuffer(wanted, np.uint8), shape)
    np.testing.assert_array_equal(read, held, strict=True)


def test_the_bits_that_fill_a_row_are_not_read():
    assert BY_SPELLING["i4"].from_bytes(np.uint8([0xF1, 0x7E]), [2, 1]).tolist() == [[1], [-2]]


def test_byte_counts():
    assert [dtype.byte_count([3]) for dtype in (BOOL, U8, BF16)] == [3, 3, 6]
