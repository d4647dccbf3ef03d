"""`cases` blocks: products, tables, labels and names."""

import ml_dtypes
import numpy as np
import pytest

from opdsl.numerics.dtypes import F16

HEAD = "dim M = 4, K = 2 * M; param T: f32 | f16, way: up | down; output y: u8[] = 0\n"


@pytest.mark.parametrize(
    ("blocks", "names"),
    [
        ('cases "plain" {}', "plain"),
        ('cases "{T}_{M}" { T = f32 | f16; M = 1 | 2 }', "f32_1 f32_2 f16_1 f16_2"),
        ('cases "{M}x{K}" { M = 1 | 3 }', "1x2 3x6"),
        ('cases "{M}x{K}" { (M, K) =\n | (1, 5)\n | (2, 7) }', "1x5 2x7"),
        ('cases "{M}x{K}" { M = 2 | 3\n K = M | M * M }', "2x2 2x4 3x3 3x9"),
        ('cases "{M}" { M = 1 << 2 | (1 | 2) }', "4 3"),
        ('cases "{way}" { way = down | up }', "down up"),
        ('cases "{name}" { (name, M) = ("small", 1) | ("large", 99) }', "small large"),
        ('cases "{M}" { n = 1 | 2; M = 16 * n }', "16 32"),
        ('cases "{T.cpp}" { T = f32 | f16 }', "float half"),
        ('cases "{D.stem}" { D = f32 | f16 | bf16 | u8 }', "float half bfloat16 uint8"),
        ('cases "{D.fp}" { D = f32 | bf16 | i32 | f8e5m2 }', "fp32 bf16 int32 fp8_e5m2"),
        ('cases "c{index}" { M = 1 | 2 }; cases "d{index:02}" {}', "c1 c2 d03"),
        ('cases "c{index}" from 0 { M = 1 | 2 }; cases "d{index}" from 9 {}', "c0 c1 d9"),
        ('cases "{index}_{M}" { M = 1 | 2 | 3 | 4; skip if K == 4; skip if M > 3 }', "1_1 2_3"),
        ('cases "{index}_{way}" { way = up | down; skip if way == up }', "1_down"),
    ],
)
def test_names(load, blocks, names):
    assert [case.name for case in load(HEAD + blocks).check()] == [None, *names.split()]


@pytest.mark.parametrize(
    ("dtype", "theirs"),
    [
        ("f32", np.float32),
        ("u16", np.uint16),
        ("bool", np.bool_),
        ("i4", ml_dtypes.int4),
        ("bf16", ml_dtypes.bfloat16),
        ("f8e4m3", ml_dtypes.float8_e4m3fn),
        ("f4e2m1", ml_dtypes.float4_e2m1fn),
    ],
)
def test_a_dtype_has_its_numpy_name(evaluate, dtype, theirs):
    assert evaluate(f"{dtype}.numpy") == np.dtype(theirs).name


def test_a_name_may_come_from_a_map(load):
    spec = f"""tags = {{f32: "F32", f16: "H16"}}
    op t {{ {HEAD} cases "{{tags[T]}}" {{ T = f32 | f16 }} }}"""
    assert [case.name for case in load(spec).cases.declared] == ["F32", "H16"]


def test_a_case_has_its_columns_and_the_other_defaults(load):
    _, declared = load(HEAD + 'cases "c" { (M, T) = (3, half) }').check()
    assert declared.settings == {"M": 3, "K": 6, "T": F16, "way": "up"}


def test_without_defaults_only_the_cases_are_checked(load):
    spec = load('dim M; output y: u8[M] = 0; cases "m{M}" { M = 2 }')
    assert [case.name for case in spec.check()] == ["m2"]
