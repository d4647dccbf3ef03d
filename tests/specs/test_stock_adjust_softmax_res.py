import numpy as np
import pytest
from spec_oracles import assert_same_bits, in_lanes, laid_out, rounded, uniform

SPEC = "adjust_softmax_res"


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize(("stat", "from_bits"), [("f32", 0xFF7FFFFF), ("f16", 0x1234FBFF)])
@pytest.mark.parametrize(("layout", "stats"), [("ND", "lanes"), ("NZ", "lanes"), ("ND", "ND")])
@pytest.mark.parametrize("masked", [[], [0, 7, 18]])
def test_rows_with_the_lowest_max_are_filled(
    evaluate, dtype, stat, from_bits, layout, stats, masked
):
    res, top = uniform(0, 1, (19, 41), dtype), uniform(-9, 9, (19, 1), stat)
    top[masked] = np.finfo(top.dtype).min
    inputs = dict(res=laid_out(res, layout), max=in_lanes(top) if stats == "lanes" else top)
    settings = dict(T=dtype, Stat=stat, layout=layout, stats=stats, from_bits=from_bits, to=-0.1)
    case = evaluate(SPEC, inputs, M=19, K=41, **settings)

    expected = res.copy()
    expected[masked] = -0.1
    assert_same_bits(case.read("output/golden.bin", dtype), laid_out(expected, layout))
    assert case.read("output/golden_matched.bin", "u8").tolist() == [bool(masked)]


@pytest.mark.parametrize(
    ("from_bits", "row"), [(0, 0), (0x80000000, 1), (0x7FC00000, 2), (0x7FC00001, 3)]
)
def test_bits_are_compared_not_values(evaluate, from_bits, row):
    top = np.array([0, 0x80000000, 0x7FC00000, 0x7FC00001], "u4")
    inputs = dict(res=np.ones(4, "f4"), max=top)
    case = evaluate(SPEC, inputs, M=4, K=1, stats="ND", from_bits=from_bits)
    assert np.flatnonzero(case.read("output/golden.bin", "f32") == 0).tolist() == [row]


def test_only_the_first_lane_counts(evaluate):
    top = rounded([[0] + [1] * 7, [1] + [0] * 7], "f32")
    case = evaluate(SPEC, dict(res=np.ones(2, "f4"), max=top), M=2, K=1, from_bits=0, to=5)
    assert case.read("output/golden.bin", "f32").tolist() == [5, 1]


@pytest.mark.parametrize("stat", ["f32", "f16"])
def test_drawn_inputs_have_rows_of_both_kinds(evaluate, stat):
    y = evaluate(SPEC, M=9, K=4, Stat=stat, to=7).read("output/golden.bin", "f32", (9, 4))
    assert 0 < (y == 7).all(axis=1).sum() < 9


@pytest.mark.parametrize(("name", "matched"), [("no_match", 0), ("minus_inf", 1)])
def test_the_cases_have_both_answers(evaluate, name, matched):
    assert evaluate(SPEC, cases=name).read("output/golden_matched.bin", "u8").tolist() == [matched]
