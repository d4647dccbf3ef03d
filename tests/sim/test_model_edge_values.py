"""The model against the figures of the vendor's manual (asc-devkit 9.1) for edge values.

They are from its appendices on the boundary values of vector calls and of atomic stores, for 2201,
and from the pages of the calls that take a config, for 3510.
"""

import ml_dtypes
import numpy as np
import pytest

EDGES = "MIN MAX 0 -0 nan inf -inf"
OF_ONE = {
    "Exp": "0 inf 1 1 nan inf 0",
    "Ln": "nan . -inf -inf nan inf nan",
    "Abs": "MAX MAX 0 0 nan inf inf",
    "Reciprocal": ". . inf -inf nan 0 -0",
    "Sqrt": "nan . 0 -0 nan inf nan",
    "Rsqrt": "nan . inf -inf nan 0 nan",
    "Relu": "0 MAX 0 0 nan inf 0",
}
# A row for each first operand, and a column for each second. A dot is a figure that is left out.
OF_TWO = {
    "Add": """
        -inf 0    MIN  MIN  nan  inf  -inf
        .    inf  MAX  MAX  nan  inf  -inf
        .    .    0    0    nan  inf  -inf
        .    .    .    -0   nan  inf  -inf
        .    .    .    .    nan  nan  nan
        .    .    .    .    .    inf  nan
        .    .    .    .    .    .    -inf""",
    "Sub": """
        0    -inf MIN  MIN  nan  -inf inf
        inf  0    MAX  MAX  nan  -inf inf
        MAX  MIN  0    0    nan  -inf inf
        MAX  MIN  -0   0    nan  -inf inf
        nan  nan  nan  nan  nan  nan  nan
        inf  inf  inf  inf  nan  nan  inf
        -inf -inf -inf -inf nan  -inf nan""",
    "Mul": """
        inf  -inf -0   0    nan  -inf inf
        .    inf  0    -0   nan  inf  -inf
        .    .    0    -0   nan  nan  nan
        .    .    .    0    nan  nan  nan
        .    .    .    .    nan  nan  nan
        .    .    .    .    .    inf  -inf
        .    .    .    .    .    .    inf""",
    "Div": """
        1    -1   -inf inf  nan  -0   0
        -1   1    inf  -inf nan  0    -0
        -0   0    nan  nan  nan  0    -0
        0    -0   nan  nan  nan  -0   0
        nan  nan  nan  nan  nan  nan  nan
        -inf inf  inf  -inf nan  nan  nan
        inf  -inf -inf inf  nan  nan  nan""",
    "Max": """
        MIN  MAX  0    -0   nan  inf  MIN
        .    MAX  MAX  MAX  nan  inf  MAX
        .    .    0    0    nan  inf  0
        .    .    .    -0   nan  inf  -0
        .    .    .    .    nan  nan  nan
        .    .    .    .    .    inf  inf
        .    .    .    .    .    .    -inf""",
    "Min": """
        MIN  MIN  MIN  MIN  nan  MIN  -inf
        .    MAX  0    -0   nan  MAX  -inf
        .    .    0    -0   nan  0    -inf
        .    .    .    -0   nan  -0   -inf
        .    .    .    .    nan  nan  nan
        .    .    .    .    .    inf  -inf
        .    .    .    .    .    .    -inf""",
    "LeakyRelu": """
        inf  -inf -0   0    nan  -inf inf
        MAX  MAX  MAX  MAX  MAX  MAX  MAX
        0    0    0    0    0    0    0
        0    -0   -0   0    nan  nan  nan
        nan  nan  nan  nan  nan  nan  nan
        inf  inf  inf  inf  inf  inf  inf
        inf  -inf nan  nan  nan  -inf inf""",
}
# The manual has the same figures for these.
TABLE_OF = {
    **{name: name for name in ("Add", "Sub", "Mul", "Div", "Max", "Min")},
    **{f"Each{name}s": name for name in ("Add", "Mul", "Max", "Min")},
    **{f"Atomic{name}": name for name in ("Add", "Max", "Min")},
    "EachLeakyRelu": "LeakyRelu",
}
SATURATED = {"inf": "MAX", "-inf": "MIN", "nan": "0"}

each_dtype = pytest.mark.parametrize("dtype", ["float16", "float32"])
each_mode = pytest.mark.parametrize("saturates", [False, True])


def values(text, dtype):
    is_float = np.dtype(dtype).kind != "i"
    limits = ml_dtypes.finfo(dtype) if is_float else np.iinfo(dtype)
    named = {"MIN": limits.min, "MAX": limits.max, ".": 0}
    return np.array([named[x] if x in named else float(x) for x in text.split()], dtype)


def assert_figures(z, text, saturates=False):
    """A float32 never saturates."""
    words = [SATURATED.get(x, x) if saturates and z.itemsize == 2 else x for x in text.split()]
    pairs = zip(z, values(" ".join(words), z.dtype), strict=False)
    given = [pair for pair, word in zip(pairs, words, strict=True) if word != "."]
    assert [str(float(ours)) for ours, _ in given] == [str(float(theirs)) for _, theirs in given]


def all_pairs(dtype):
    edges = values(EDGES, dtype)
    return np.repeat(edges, len(edges)), np.tile(edges, len(edges))


@each_mode
@each_dtype
@pytest.mark.parametrize("name", OF_ONE)
def test_calls_of_one_operand(call, name, dtype, saturates):
    z = call(f"{name}_{dtype}", values(EDGES, dtype), saturates=saturates)
    assert_figures(z, OF_ONE[name], saturates)


@each_mode
@each_dtype
@pytest.mark.parametrize("name", TABLE_OF)
def test_calls_of_two_operands(call, name, dtype, saturates):
    z = call(f"{name}_{dtype}", *all_pairs(dtype), saturates=saturates)
    if name.startswith("Each"):
        z = z[::16]
    assert_figures(z, OF_TWO[TABLE_OF[name]], saturates)


@pytest.mark.parametrize(
    ("name", "wrapped", "limited"),
    [
        ("Add", "0 -1 -1 -2", "MIN -1 -1 MAX"),
        ("Sub", "0 1 -1 0", "0 MIN MAX 0"),
        ("Mul", "0 MIN MIN 1", "MAX MIN MIN MAX"),
    ],
)
def test_integers_wrap_unless_their_own_flag_is_set(call, name, wrapped, limited):
    x, y = values("MIN MIN MAX MAX", "i2"), values("MIN MAX MIN MAX", "i2")
    assert_figures(call(f"{name}_int16", x, y, saturates=True), wrapped)
    assert_figures(call(f"Limited{name}", x, y), limited)


@pytest.mark.parametrize(
    ("arch", "saturates", "figures"),
    [
        ("2201", False, "nan inf nan"),
        ("2201", True, "MIN 0 MAX"),
        ("3510", False, "-inf inf nan"),
        ("3510", True, "MIN MAX 0"),
    ],
)
def test_a_product_overflows_before_it_is_added_but_on_3510(call, arch, saturates, figures):
    x, y = values("MAX MAX nan", "f2"), values("-inf MIN MAX", "f2")
    assert_figures(call("SquarePlus", x, y, arch=arch, saturates=saturates), figures)


@pytest.mark.parametrize(("arch", "of_nan"), [("2201", 0), ("3510", 1)])
def test_not_equal_is_false_of_nan_on_2201(call, arch, of_nan):
    x, y = all_pairs("f4")
    bits = np.unpackbits(
        call("Compare", x, y, n=64, mode=5, dtype="u1", arch=arch), bitorder="little"
    )
    assert bits[:49].tolist() == np.where(np.isnan(x) | np.isnan(y), of_nan, x != y).tolist()


@each_mode
@pytest.mark.parametrize(
    ("name", "source", "result", "figures"),
    [
        ("float_to_half", "f4", "f2", "-inf inf 0 . nan inf -inf"),
        ("float_to_bfloat16_t", "f4", ml_dtypes.bfloat16, "-inf inf 0 -0 nan inf -inf"),
        ("float_to_float", "f4", "f4", "MIN MAX 0 0 nan inf -inf"),
        ("float_to_int16_t", "f4", "i2", "MIN MAX 0 . 0 MAX MIN"),
        ("float_to_int32_t", "f4", "i4", "MIN MAX 0 . 0 MAX MIN"),
        ("float_to_int64_t", "f4", "i8", "MIN MAX 0 . 0 MAX MIN"),
        ("half_to_int8_t", "f2", "i1", "MIN MAX 0 0 0 MAX MIN"),
        ("half_to_float", "f2", "f4", "-65504 65504 0 . nan inf -inf"),
    ],
)
def test_casts(call, name, source, result, figures, saturates):
    mode = 0 if name == "half_to_float" else 1
    z = call(name, values(EDGES, source), mode=mode, dtype=result, saturates=saturates)
    assert_figures(z, figures, saturates)


@pytest.mark.parametrize(
    ("name", "figures", "saturated"),
    [
        ("e4m3fn", "nan nan 0 . nan nan nan", "-448 448 0 . . 448 -448"),
        ("e5m2", "-inf inf 0 . nan inf -inf", "-57344 57344 0 . 0 57344 -57344"),
    ],
)
def test_casts_to_fp8_on_3510(call, name, figures, saturated):
    x, dtype = values(EDGES, "f4"), getattr(ml_dtypes, f"float8_{name}")
    for saturates, expected in ((False, figures), (True, saturated)):
        z = call(f"float_to_fp8_{name}_t", x, mode=1, dtype=dtype, arch="3510", saturates=saturates)
        assert_figures(z.astype("f4"), expected)


@pytest.mark.parametrize(
    ("name", "terms", "plain", "saturated"),
    [
        ("ReduceSum", "MAX " * 256, "inf", "MAX"),
        ("ReduceSum", "inf -inf nan" + " 1" * 253, "nan", "252"),
        ("ReduceSum", "inf -inf" + " 1" * 254, "nan", "254"),
        ("ReduceSum", "1 " * 255 + "nan", "nan", "254"),
        ("ReduceSum", "-0 " * 256, "-0", "-0"),
        ("ReduceMax", "inf nan" + " 1" * 254, "nan", "1"),
        ("ReduceMax", "1 " * 255 + "inf", "inf", "MAX"),
        ("ReduceMax", "-inf " * 256, "-inf", "MIN"),
        ("ReduceMin", "-inf nan" + " 1" * 254, "nan", "0"),
        ("ReduceMin", "1 " * 255 + "-inf", "-inf", "MIN"),
    ],
    ids=lambda text: text[:12],
)
def test_each_step_of_a_reduction_saturates(call, name, terms, plain, saturated):
    assert_figures(call(f"{name}_float16", values(terms, "f2")), plain)
    assert_figures(call(f"{name}_float16", values(terms, "f2"), saturates=True), saturated)


def test_2002_saturates_in_either_mode(call):
    assert_figures(call("Exp_float16", values(EDGES, "f2"), arch="2002"), OF_ONE["Exp"], True)


@each_dtype
def test_3510_flushes_subnormals_unless_a_config_keeps_them(call, dtype):
    limits = np.finfo(dtype)
    small = float(limits.smallest_normal) / 4
    for name, x, flushed, kept in (
        ("Exp", np.log(small), 0, small),
        ("Ln", small, -np.inf, np.log(small)),
        ("Sqrt", small, 0, small**0.5),
        ("Rsqrt", small, np.inf, small**-0.5),
        ("Reciprocal", float(limits.max), 0, 1 / float(limits.max)),
        ("Div", small, 0, small / 2),
    ):
        operands = np.array([x], dtype), np.array([2], dtype)
        assert call(f"{name}_{dtype}", *operands, arch="3510")[0] == flushed
        for z in (
            call(f"Kept{name}_{dtype}", *operands, arch="3510"),
            call(f"{name}_{dtype}", *operands),
        ):
            assert float(z[0]) == pytest.approx(kept, rel=0.01, abs=0)


def test_only_the_exact_algorithms_of_3510_round_correctly(call):
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 500)).astype("f4")
    off = call("Div_float32", x, y, arch="3510")[:500].view("i4") - (x / y).view("i4")
    assert np.abs(off).max() == 1
    assert call("ExactDiv", x, y, arch="3510")[:500].tolist() == (x / y).tolist()
    roots = call("ExactSqrt", np.float32([2.0**126, 2.0**127]), arch="3510")
    assert roots[:2].tolist() == [2.0**63, 0]
