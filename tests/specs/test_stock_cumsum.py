import itertools

import numpy as np
import pytest
from spec_oracles import assert_same_bits, rounded


def linebyline(values):
    return list(itertools.accumulate(values))


def sklansky(values):
    """Each half on its own; then the second gets the first's total. The first is a power of 2."""
    if len(values) == 1:
        return list(values)
    half = 1 << (len(values) - 1).bit_length() - 1
    first, second = sklansky(values[:half]), sklansky(values[half:])
    return first + [value + first[-1] for value in second]


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (16, 17), (67, 32)])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("last_axis", [False, True])
@pytest.mark.parametrize("scan", [linebyline, sklansky])
def test_bits_follow_the_order_of_additions(evaluate, shape, dtype, last_axis, scan):
    settings = dict(T=dtype, last_axis=last_axis, algorithm=scan.__name__)
    case = evaluate("cumsum", M=shape[0], N=shape[1], **settings)
    x = rounded(case.read("input/input_x.bin", dtype, shape), "f32")
    expected = rounded(np.apply_along_axis(scan, int(last_axis), x), dtype)
    assert_same_bits(case.read("output/golden_output_result.bin", dtype), expected)
    assert_same_bits(case.read("output/golden_output_last_row.bin", dtype), expected[-1])
    assert case.read("input/input_tiling.bin", "u32").tolist() == list(shape)


@pytest.mark.parametrize(
    ("dtype", "algorithm", "big", "last"),
    [
        ("f32", "linebyline", 2**24, 2**24),
        ("f32", "sklansky", 2**24, 2**24 + 2),
        ("f16", "linebyline", 2**11, 2**11 + 2),
    ],
)
def test_ones_that_a_narrow_sum_would_lose(evaluate, dtype, algorithm, big, last):
    inputs = {"x": rounded([big, 0, 1, 1], dtype)}
    case = evaluate("cumsum", inputs, M=4, N=1, T=dtype, algorithm=algorithm)
    assert case.read("output/golden_output_last_row.bin", dtype).tolist() == [last]
