"""`opdsl.load(spec)(...)` on NumPy arrays."""

import copy
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opdsl
from opdsl.check import signature, spec
from opdsl.golden import capacity, sweeping, values
from opdsl.syntax import lalr

X = np.array([[1, -2, 0.5], [3, 0, -6]], np.float32)
COPY = "dim N = 1; param T: dtype = f32\ninput x: T[N] = full([N], 1, T)\noutput y: T[N] = x"
SCALE = """
dim M = 1, K = 1, copies = 1
param T: f32 | f16, flip = false, has_bias = false
attr gain: f32 = 2
input x: T[M, K] as NZ
total = cast(x, f32) * gain
if has_bias { input bias: T[K]; total = total + cast(bias, f32) }
output y: f32[copies, M, K] as transposed = broadcast(-total if flip else total, [copies, M, K])
"""


def test_arguments_go_by_place_or_by_name(op):
    scale, bias = op(SCALE), X[0]
    assert repr(scale) == "<operator example(x, bias, copies, flip, gain, *, M, K, T, has_bias)>"
    assert scale(X).tolist() == [(2 * X).tolist()]
    assert scale(X, bias, 2, True, 3).tolist() == [(-3 * X - bias).tolist()] * 2
    assert scale(gain=-1, x=X, bias=None, flip=None, T=np.float32, M=2).tolist() == [(-X).tolist()]


@pytest.mark.parametrize("gain", [0.25, "0.25", np.float16(0.25), np.array(0.25), np.array([0.25])])
def test_a_setting_may_be_text_or_any_number(op, gain):
    assert op(SCALE)(X, gain=gain).tolist() == [(X / 4).tolist()]


def test_any_name_can_be_an_argument(op):
    add = op("""attr lambda: f32 = 1
        input self: f32[];  input result: f32[]
        output y: f32[] = self + result * lambda""")
    arguments = {"self": np.float32(1), "result": np.float32(2), "lambda": 3}
    assert (y := add(**arguments)) == 7
    assert (type(y), y.shape) == (np.ndarray, ())
    assert add.verify(y, **arguments)


def test_several_outputs_are_a_tuple_and_side_files_are_left_out():
    x = np.arange(6, dtype=np.float16).reshape(3, 2)
    result, last_row = opdsl.load("cumsum")(x)
    assert (result.dtype, result.tolist()) == (np.float16, [[0, 1], [2, 4], [6, 9]])
    assert last_row.tolist() == [6, 9]


def test_an_op_needs_no_input(op):
    assert op("dim N\noutput y: i32[N] = arange(N, i32)")(3).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("element", "numbers"),
    [
        *((each, [1, -2, 0.5]) for each in ("f2", "f8", ml_dtypes.bfloat16)),
        *((each, [1, -2, 0.5]) for each in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)),
        (ml_dtypes.float4_e2m1fn, [1, -6, 0.5]),
        (ml_dtypes.float8_e8m0fnu, [1, 2.0**100, 0.5]),
        (ml_dtypes.int4, [-8, 7, -1]),
        (ml_dtypes.uint4, [0, 15, 8]),
        (ml_dtypes.uint2, [0, 3, 2]),
        ("u8", [0, 2**63]),
        (">i2", [1, -300]),
    ],
)
def test_arrays_hold_values_in_both_directions(op, element, numbers):
    both = op(f"{COPY}; output wide: f64[N] = cast(x, f64)")
    y, wide = both(x := np.array(numbers).astype(element))
    assert wide.tolist() == y.astype(np.float64).tolist() == numbers
    assert y.dtype.name == x.dtype.name


@pytest.mark.parametrize(
    ("dtype", "x", "other"),
    [("hif8", X[0], 0.3), ("f4e1m2", X[0] / 2, 0.3), ("u1", np.array([1, 0, 1], "u1"), 2)],
)
def test_a_dtype_that_numpy_lacks_comes_and_goes_in_a_wider_one(op, dtype, x, other):
    y = op(COPY)(x, T=dtype)
    assert (y.dtype, y.tolist()) == (x.dtype, x.tolist())
    with pytest.raises(opdsl.OpdslError, match=rf"`x` has {other} at \[0\], which is no {dtype}"):
        op(COPY)(np.full_like(x, other), T=dtype)


def test_an_exact_dtype_wins_over_one_that_it_could_stand_for(op):
    width = op("param W: i4 | i8\ninput x: W[1]\noutput y: i32[] = W.bits")
    assert width(np.ones(1, np.int8)) == 8
    assert width(np.ones(1, np.int8), W="i4") == width(np.ones(1, ml_dtypes.int4)) == 4


@pytest.mark.parametrize("block_size", [values.BLOCK_SIZE, 16])
def test_arguments_are_untouched_and_results_are_their_own(op, monkeypatch, block_size):
    monkeypatch.setattr(values, "BLOCK_SIZE", block_size)
    views = op("""input x: f32[9, 8]
        output a: f32[9, 8] = x;  output b: f32[9, 8] = x;  output c: f32[8] = x[0]
        output d: f32[9, 8] updates x = x + 1;  output e: f32[9, 8] = 5;  output f: f32[] = 5""")
    x = np.zeros((9, 8), np.float32)
    for _ in range(2):
        for result, value in zip(views(x), (0, 0, 0, 1, 5, 5), strict=True):
            assert result.flags.c_contiguous
            assert (result == value).all()
            result[...] = -1
    assert x.flags.writeable
    assert not x.any()


def unaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize("block_size", [values.BLOCK_SIZE, 512])
@pytest.mark.parametrize(
    "laid_out",
    [
        np.asfortranarray,
        lambda x: x.repeat(2, axis=-1)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        unaligned,
    ],
)
def test_the_bits_are_those_of_eval(tmp_path, monkeypatch, laid_out, block_size):
    (case,) = opdsl.eval_spec("layer_norm", tmp_path, settings=dict(M=37, K=300, T="f32"))
    x, gamma, beta = (
        np.fromfile(case.folder / f"input/input_{name}.bin", "f4")
        for name in ("x", "gamma", "beta")
    )
    monkeypatch.setattr(values, "BLOCK_SIZE", block_size)
    y = opdsl.load("layer_norm")(*map(laid_out, (x.reshape(37, 300), gamma, beta)))
    assert y.tobytes() == (case.folder / "output/golden.bin").read_bytes()


def test_a_large_call_goes_by_blocks(op, monkeypatch):
    counts, plan = [], sweeping.plan_sweeps

    def counting(*arguments):
        sweeps = plan(*arguments)
        counts.extend(sweep.count for sweep in sweeps)
        return sweeps

    monkeypatch.setattr(sweeping, "plan_sweeps", counting)
    x = np.broadcast_to(np.arange(1500, dtype=np.int32), (1500, 1500))
    y = op("dim N\ninput x: i32[N, N]\noutput y: i32[N, N] = x - max(x, 1, true)")(x)
    assert (y == x - 1499).all()
    assert max(counts) > 2


def test_a_result_must_fit_in_memory(op, monkeypatch):
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 1 << 30)
    with pytest.raises(opdsl.OpdslError, match="this process can have 1024 MiB"):
        op("dim N\noutput y: f32[N] = 1")(10**9)


def test_a_repeated_call_checks_nothing_again_but_its_requirements(monkeypatch):
    top_k, softmax = opdsl.load("top_k"), opdsl.load("softmax")
    top_k(np.ones((1, 9, 1), np.float32))
    softmax(X)
    for module, name in ((spec, "remembered"), (lalr, "_lark"), (signature, "Builder")):
        monkeypatch.setattr(module, name, None)
    assert top_k(X.reshape(1, 6, 1), k=2)[0].ravel().tolist() == [3, 1]
    assert softmax(np.zeros((300, 256), np.float32))[0].max() == 1 / 256
    with pytest.raises(opdsl.OpdslError, match=r"(?s)k = 7.*`x` has the shape \[1, 6, 1\]"):
        top_k(X.reshape(1, 6, 1), k=7)


def test_threads_share_an_operator(op):
    scale = op(SCALE)

    def agrees(n):
        x = np.full((n, 3), n, [np.float16, np.float32][n % 2])
        return (scale(x, x[0] if n % 3 else None, gain=n) == n * n + n * bool(n % 3)).all()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(agrees, range(1, 200)))
    finally:
        sys.setswitchinterval(interval)


def test_a_call_writes_no_file_and_imports_only_what_it_needs(workdir):
    Path("new.op").write_text(
        f"# {workdir}\nop new {{ dim N\ninput x: f32[N]\noutput y: f32[N] = relu(x) }}"
    )
    script = """if True:
        import os, sys, numpy as np, opdsl
        op, written = opdsl.load("new.op"), []
        sys.addaudithook(lambda event, about: written.extend(
            about[:1] if event == "os.mkdir" or event == "open" and about[2] & os.O_CREAT else ()
        ))
        print([op(np.ones(n, "f4")).sum() == n for n in (3, 1 << 20)].count(True), written)
        print(sorted({"torch", "ml_dtypes", "jinja2"} & set(sys.modules)))
    """
    printed = subprocess.check_output([sys.executable, "-B", "-c", script], text=True)
    assert printed == "2 []\n[]\n"


@pytest.mark.parametrize(
    ("placed", "named", "message"),
    [
        ([], {}, "`x` is missing: example needs this input"),
        ([X.astype("f8")], {}, "`x` is f64, but f32 or f16 is expected"),
        ([X.astype("c8")], {}, "`x` is complex64, but a dtype that opdsl can read is expected"),
        ([X.astype(ml_dtypes.float8_e4m3fnuz)], {}, "`x` is float8_e4m3fnuz, but"),
        ([X.tolist()], {}, "`x` is of type list, but an array of NumPy or PyTorch is expected"),
        ([np.ma.masked_less(X, 0)], {}, "`x` has masked elements"),
        ([X[0]], {}, "`x` has the shape [3], but [M, K] is expected"),
        ([X, X[0].astype("f2")], {}, "`bias` is f16, but f32 is expected"),
        ([X, X[0].astype("f2")], {}, "T = f32 follows from `x`"),
        ([X, X[:, 0]], {}, "`bias` has the shape [2], but [K] is expected, with 3 on axis 0"),
        ([X, X[:, 0]], {}, "K = 3 follows from axis 1 of `x`"),
        ([X], {"M": 5}, "M = 5 is given"),
        ([X], {"T": "f16"}, "`x` is f32, but f16 is expected"),
        ([X], {"has_bias": True}, "`bias` is missing"),
        ([X, X[0]], {"has_bias": False}, "`bias` is given, but example has no such input"),
        ([X], {"x": X}, "`x` is given twice"),
        ([X], {"gian": 1}, "did you mean `gain`?"),
        ([X], {"gain": X}, "`gain`: expected one value, found an array of shape [2, 3]"),
        ([X], {"flip": 3}, "`flip`: expected true or false"),
        ([X, None, 1, True, 2, 3], {}, "takes 5 arguments by place at most, but 6 came"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_is_named(op, placed, named, message):
    with pytest.raises(opdsl.OpdslError) as raised:
        op(SCALE)(*placed, **named)
    assert message in str(raised.value)


def test_the_manual_shows_a_real_message(workdir):
    page = (Path(__file__).parents[2] / "docs/calling.md").read_text(encoding="utf-8")
    source, shown = re.findall(r"(?s)```(?:op|text)\n(.*?)```", page)
    Path("scale.op").write_text(source)
    with pytest.raises(opdsl.OpdslError) as raised:
        opdsl.load("scale.op")(X, X[:, 0])
    assert f"{raised.value}\n" == shown


def test_an_unknown_chip_is_refused_at_once():
    with pytest.raises(opdsl.OpdslError, match="no such architecture"):
        opdsl.load("add", arch="z80")


@pytest.mark.parametrize("size", [3, 600_000])
def test_a_repeated_call_sees_its_own_data_and_settings(op, size):
    scaled = op(
        "dim N; attr by: f32; input x: f32[N]; input b: f32[]; output y: f32[N] = x * by * b"
    )
    for value, by, b in [
        (1, 2.0, 1),
        (5, 2.0, 3),
        (5, 0.0, 1),
        (5, -0.0, 1),
        (5, np.float32(7), 1),
    ]:
        x = np.full(size, value, np.float32)
        assert scaled(x, np.float32(b), by=by).tobytes() == (x * np.float32(by) * b).tobytes()


def test_boxes_that_are_pooled_to_no_rows_give_an_empty_result():
    x, boxes = np.ones((1, 3, 8, 8), "f4"), np.array([[0, 1, 1, 6, 6]], "f4")
    y = opdsl.load("cann_bench/roi_align")(x, boxes, outputHeight=0, outputWidth=2)
    assert y.shape == (1, 3, 0, 2)


def test_what_only_a_distribution_needs_does_not_limit_a_call(op):
    pick = op("""dim N = 4, K = 2
    input x: f32[N]
    input index: i32[K] ~ uniform(0, N - 1)
    output y: f32[K] = x[index]""")
    nothing = pick(np.zeros(0, np.float32), np.zeros(0, np.int32))
    assert nothing.shape == (0,)
    assert pick.verify(nothing, np.zeros(0, np.float32), np.zeros(0, np.int32))


def test_a_lone_number_is_given_to_every_axis_but_names_one_axis(op):
    pool = op("""dim shape = [4, 4], size = [2, 2]
    param axes: [int] = [0, 1]
    input x: f32[shape]
    output y: f32[...] = sum(max_pool(x, size, size), axes)""")
    x = np.arange(36, dtype=np.float32).reshape(6, 6)
    assert pool(x, size=3, axes=0).tolist() == [14 + 32, 17 + 35]


def test_ordered_sums_and_histograms_of_nothing(op):
    both = op("""dim M = 2, K = 2, bins = 2
    input x: f32[M, K]
    output total: f32[M] = ordered_sum(x, 1, pairwise)
    output counts: i32[M, bins] = histogram(x, bins)""")
    assert [y.tolist() for y in both(np.zeros((2, 0), np.float32))] == [[0, 0], [[0, 0]] * 2]
    assert [y.tolist() for y in both(X, bins=0)] == [[-0.5, -3], [[], []]]


def test_a_copy_is_of_the_spec_as_it_was_loaded(workdir):
    Path("gains.op").write_text("fn gained(x) = x * 3")
    Path("tripled.op").write_text("""import "gains.op"
      op tripled { dim M = 1, K = 1; input x: f32[M, K]; output y: f32[M, K] = gained(x) }""")
    op = opdsl.load("tripled.op", arch=3510)
    op(X)
    for name in ("gains.op", "tripled.op"):
        Path(name).unlink()
    for copied in (pickle.loads(pickle.dumps(op)), copy.deepcopy(op)):
        assert (copied(X) == 3 * X).all()
        assert copied.estimate(X).arch == "3510"
