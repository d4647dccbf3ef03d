"""Which settings follow from the arrays."""

import ml_dtypes
import numpy as np
import pytest

import opdsl


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.fixture
def dims(op):
    """The K and G that follow from an array's shape."""

    def infer(sizes, shape, **given):
        body = f"dim K = 100, G = 1\ninput x: f32[{sizes}]\noutput y: i64[2] = [K, G]"
        return op(body)(ones(*shape), **given).tolist()

    return infer


@pytest.mark.parametrize(
    ("sizes", "shape", "expected"),
    [
        ("2 * K", [14], [7, 1]),
        ("K + 1", [1], [0, 1]),
        ("20 - K", [3], [17, 1]),
        ("K * K", [49], [7, 1]),
        ("K / 2", [7], [14, 1]),
        ("K * G + 1, G", [22, 3], [7, 3]),
        ("K / G, K", [1, 16], [16, 16]),
        ("K / G, K", [4, 12], [12, 3]),
        ("K / G, 2 * G", [4, 6], [12, 3]),
        ("ceil(K / 16), K", [3, 33], [33, 1]),
        ("ceil(K / 16)", [7], [100, 1]),
        ("K * G", [100], [100, 1]),
    ],
)
def test_dims_follow_from_sizes(dims, sizes, shape, expected):
    assert dims(sizes, shape) == expected


@pytest.mark.parametrize(
    ("sizes", "shape", "message"),
    [
        ("2 * K", [7], r"`x` has the shape \[7\], but \[2 \* K\] is expected"),
        ("K, K", [2, 3], "with 2 on axis 1"),
        ("ceil(K / 16)", [3], "the arrays do not settle `K`"),
        ("minimum(K, 8) + G, G", [3, 5], "the arrays do not settle `K`"),
        ("K % 16 + 1", [3], "the arrays do not settle `K`"),
        ("K * G", [12], "the arrays do not settle `G` or `K`"),
    ],
)
def test_a_dim_is_not_guessed(dims, sizes, shape, message):
    with pytest.raises(opdsl.OpdslError, match=message):
        dims(sizes, shape)


def test_a_given_dim_settles_another(dims):
    assert dims("K * G", [12], G=3) == [4, 3]
    assert dims("ceil(K / 16)", [3], K=40) == [40, 1]


def test_a_default_is_worked_out_from_the_inferred_dims(op):
    halves = op("dim N = 2, k = N // 2\ninput x: f32[N]\noutput y: f32[k] = x[:k]")
    assert halves(ones(10)).shape == (5,)


def test_only_a_dim_of_the_files_follows_from_a_default_that_names_it(op):
    within = op("dim R = 4, N = R - 1\ninput x: f32[N] as padded([R])\noutput y: f32[N] = x")
    assert within(ones(100)).shape == (100,)
    head = op("dim k = 2, N = 4 * k\ninput x: f32[N]\noutput y: f32[k] = x[:k]")
    assert head(ones(100)).shape == (2,)


@pytest.mark.parametrize("settings", ["dim k", "param k: int", "attr k: i32"])
def test_a_setting_without_a_default_is_asked_for(op, settings):
    add = op(f"{settings}\ninput x: i32[1]\noutput y: i32[1] = x + k")
    assert add(ones(1, dtype="i4"), 4).tolist() == [5]
    with pytest.raises(opdsl.OpdslError, match="`k` is missing: it has no default"):
        add(ones(1, dtype="i4"))


MAPPED = """
param mode: 1 | 2 | 3 | 4 | 5
In, Out = {1: [f32, i8], 2: [f32, i16], 3: [f16, i32], 4: [i8, u8], 5: [i8, u16]}[mode]
input x: In[1]
output y: Out[1] = cast(x, Out)
"""


@pytest.mark.parametrize(
    ("dtype", "given", "expected"), [("f4", {}, "i1"), ("f2", {}, "i4"), ("i1", {"mode": 5}, "u2")]
)
def test_a_param_keeps_its_default_or_takes_the_one_choice_that_fits(op, dtype, given, expected):
    assert op(MAPPED)(ones(1, dtype=dtype), **given).dtype == expected


def test_a_param_is_not_guessed(op):
    with pytest.raises(opdsl.OpdslError, match="suit both mode = 4 and mode = 5"):
        op(MAPPED)(ones(1, dtype="i1"))


def test_dtypes_follow_through_conditionals_members_and_defaults(op):
    widths = op("""param A: dtype = f16, B: dtype = A, Out: dtype = B, is_wide = false
        input b: B[1];  input a: A[1];  input c: (a.dtype)[1]
        input d: (f32 if is_wide else f16)[1]
        output y: i32[4] = [A.bits, B.bits, Out.bits, 1 if is_wide else 0]""")
    i8, f16, f32 = (ones(1, dtype=each) for each in ("i1", "f2", "f4"))
    assert widths(f16, i8, i8, f32).tolist() == [8, 16, 16, 1]
    assert widths(f32, f32, f32, f16).tolist() == [32, 32, 32, 0]
    with pytest.raises(opdsl.OpdslError, match="`c` is f16, but i8 is expected"):
        widths(f16, i8, f16, f16)


def test_an_input_brings_its_branch(op):
    either = op("""param kind: plain | scaled | shifted
        input x: f32[1]
        if kind == scaled { input s: f32[1];  r = x * s }
        else if kind == shifted { input t: f16[1];  r = x + cast(t, f32) }
        else { r = x }
        output y: f32[1] = r""")
    x, s, t = 3 * ones(1), 5 * ones(1), ones(1, dtype="f2")
    assert [either(x), either(x, s), either(x, t=t)] == [3, 15, 4]
    with pytest.raises(opdsl.OpdslError, match="`t` is given, but example has no such input"):
        either(x, s, t)


def test_a_param_of_any_number_is_asked_for(op):
    pair = op("param count = 1\nif count > 1 { input x: f32[1] }\noutput y: i32[] = count")
    assert pair(ones(1), count=2) == 2
    with pytest.raises(opdsl.OpdslError, match="whether it exists depends on count"):
        pair(ones(1))


def test_a_size_that_no_dim_gives_is_shown(op):
    with pytest.raises(opdsl.OpdslError, match=r"`x` has the shape \[3\], for \[2 \* K\]"):
        op("dim K\ninput x: f32[2 * K]\noutput y: f32[K] = x[:K]")(ones(3))


def test_many_optional_inputs_take_no_search(op):
    lines = [
        f"param has{n} = false, T{n}: dtype = f32\n"
        f"if has{n} {{ input x{n}: T{n}[1];  total = total + cast(x{n}, f32) }}"
        for n in range(24)
    ]
    add = op("total = full([1], 0, f32)\n" + "\n".join(lines) + "\noutput y: f32[1] = total")
    assert add(**{f"x{n}": n * ones(1, dtype="i2") for n in range(1, 24, 2)}) == 144


def test_stock_specs_infer_their_variants():
    a, scale = ones(2, 4, dtype="i1"), ones(3, dtype=ml_dtypes.bfloat16)
    c = opdsl.load("quant_matmul")(a, ones(4, 3, dtype="i1"), scale, 5 * ones(3, dtype="i4"))
    assert (c.dtype, c.tolist()) == (np.float16, [[9] * 3] * 2)
    depthwise = opdsl.load("conv2d")(ones(1, 6, 3, 3), ones(6, 1, 3, 3), ones(6), top=0)
    assert depthwise.tolist() == [[[[10]]] * 6]
