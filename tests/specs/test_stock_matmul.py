import itertools

import numpy as np
import pytest
from spec_oracles import assert_same_bits, laid_out, rounded, uniform

BOOLS, LAYOUTS = [False, True], ["ND", "NZ"]
B, M, N, K = 2, 19, 21, 35


def operands(seed=0):
    return uniform(-1, 1, (B, M, K), "f16", seed), uniform(-1, 1, (B, K, N), "f16", seed + 1)


def product(a, b):
    """Exact, in integers, since an f16 is a whole number of 2^-24; then rounded once to f32."""
    whole_a, whole_b = ((x.astype(float) * 2**24).astype(np.int64) for x in (a, b))
    return (whole_a @ whole_b).astype("f4") * np.float32(2**-48)


def stored(matrices, is_transposed, layout):
    return laid_out(matrices.swapaxes(1, 2) if is_transposed else matrices, layout)


@pytest.mark.parametrize(
    ("trans_a", "trans_b", "a_layout", "b_layout"),
    list(itertools.product(BOOLS, BOOLS, LAYOUTS, LAYOUTS)),
)
def test_storage_of_the_operands(evaluate, trans_a, trans_b, a_layout, b_layout):
    plain = evaluate("matmul", B=B, M=M, N=N, K=K)
    a = plain.read("input/x1_gm.bin", "f16", (B, M, K))
    b = plain.read("input/x2_gm.bin", "f16", (B, K, N))
    files = dict(a=stored(a, trans_a, a_layout), b=stored(b, trans_b, b_layout))
    settings = dict(trans_a=trans_a, trans_b=trans_b, a_layout=a_layout, b_layout=b_layout)

    drawn = evaluate("matmul", B=B, M=M, N=N, K=K, **settings)
    assert_same_bits(drawn.read("input/x1_gm.bin", "f16"), files["a"])
    assert_same_bits(drawn.read("input/x2_gm.bin", "f16"), files["b"])
    supplied = evaluate("matmul", files, B=B, M=M, N=N, K=K, **settings)
    assert_same_bits(supplied.read("output/golden.bin", "f32"), product(a, b))


@pytest.mark.parametrize("out", ["f32", "f16"])
@pytest.mark.parametrize("has_bias", BOOLS)
@pytest.mark.parametrize(("layout", "width"), [("ND", 16), ("NZ", 16), ("NZ", 8)])
def test_bias_dtype_and_storage_of_the_result(evaluate, out, has_bias, layout, width):
    a, b = operands()
    settings = dict(Out=out, has_bias=has_bias, c_layout=layout, channel_split=width == 8)
    case = evaluate("matmul", dict(a=a, b=b), B=B, M=M, N=N, K=K, **settings)
    expected = product(a, b)
    assert ("input/bias_gm.bin" in case.names) == has_bias
    if has_bias:
        expected += case.read("input/bias_gm.bin", out, N)
    expected = laid_out(rounded(expected, out), layout, width)
    assert_same_bits(case.read("output/golden.bin", out), expected)


@pytest.mark.parametrize(
    ("out", "clamp_f32", "large", "infinite"),
    [("f32", False, 90000, np.inf), ("f32", True, 65504, 65504), ("f16", False, 65504, 65504)],
)
def test_overflow(evaluate, out, clamp_f32, large, infinite):
    inputs = dict(a=rounded([300], "f16"), b=rounded([300, -300, 2, np.inf, np.nan], "f16"))
    case = evaluate("matmul", inputs, M=1, K=1, N=5, Out=out, clamp_f32=clamp_f32)
    expected = rounded([large, -large, 600, infinite, np.nan], out)
    assert_same_bits(case.read("output/golden.bin", out), expected)


def test_the_clamp_follows_the_bias(evaluate):
    inputs = dict(a=rounded([256], "f16"), b=rounded([288], "f16"), bias=rounded([-16384], "f16"))
    case = evaluate("matmul", inputs, M=1, K=1, N=1, Out="f16", has_bias=True)
    assert case.read("output/golden.bin", "f16").tolist() == [256 * 288 - 16384]


def test_zero_inputs_have_the_sizes_of_real_ones(cli, snapshot):
    settings = "-D B=2 -D M=17 -D N=5 -D K=3 -D Out=f16 -D has_bias=true -D a_layout=NZ"
    cli(f"eval matmul -o out --zeros {settings}")
    assert snapshot("out/input") == {
        "x1_gm.bin": bytes(2 * 32 * 16 * 2),
        "x2_gm.bin": bytes(2 * 3 * 5 * 2),
        "bias_gm.bin": bytes(5 * 2),
    }


def test_text_dumps(cli):
    cli(f"eval matmul -o out --text -D B={B} -D M={M} -D N={N} -D K={K} -D c_layout=NZ")
    a = np.loadtxt("out/input/x1_gm.txt", "f2").reshape(B, M, K)
    b = np.loadtxt("out/input/x2_gm.txt", "f2").reshape(B, K, N)
    assert_same_bits(np.loadtxt("out/output/golden.txt", "f4"), product(a, b))
