"""Blocks, threads, shards and SIMD paths change no byte. The reference is evaluated whole."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import opdsl
from opdsl.check.locating import stock_specs
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.golden import simplify, values
from opdsl.ir.primitives import reductions

STOCK = [name for name in stock_specs() if not name.startswith("cann_bench/")]
LAYOUTS = ["ND", "NZ", "ZN", "transposed", "within([50, 80], [3, 5], drawn = true)", "spaced(3)"]
# Each has x: f64[M, K] and i: i8[M, K]. In f64, a sum that is reordered shows.
RESULTS = [
    "f64[K] = sum(x, 0)",
    "f64[M] = sum(x, 1)",
    "f64[7] = sum(reshape(x, [M, 7, 10]), [0, 2])",
    "f64[M, K] = x / sum(x)",
    "f64[M, K] = x / max(abs(x)) - min(x)",
    "f64[M, K] = (x - min(x)) / max(x - min(x))",
    "f64[7] = max(reshape(x * 0.0, [M, 7, 10]), [0, 2])",
    "f64[7] = min(reshape(sqrt(x + 0.995), [M, 7, 10]), [0, 2])",
    "f64[M, K] = cumsum(x, 0) + cumsum(x, 1)",
    "f64[M, M] = x @ transposed(x)",
    "f64[K, M] = reshape(x, [K, M])",
    "f64[M * K] = reshape(transposed(x), [M * K])",
    "f64[M, K] = x[::-1, ::-1] + x",
    "f64[15, 24] = x[::3, 0::3]",
    "f64[M - 2, K] = x[2:] - x[:-2] + x[7]",
    "f64[3 * M, K] = concat([x, -x, x], 0)",
    "f64[M, K] = take_along(x, argsort(i, 0), 0)",
    "i64[M, 9] = top_k(where(i > 80, nan, rint(x * 9)), 9)[1]",
    "i64[20, K] = top_k(where(i > -10, nan, cast(rint(x * 3), bf16)), 20, 0, largest = false)[1]",
    "i64[1, K] = top_k(i, 1, 0)[1]",
    "i64[M, 30] = argsort(i > 0)[:, :30]",
    "i64[5, K] = argsort(x)[:5]",
    "u16[M, 4 * K] = view(x, u16)",
    "i4[M, K - 1] = cast(i[:, 1:], i4)",
    "u1[M * K] = cast(reshape(x > 0, [M * K]), u1)",
    "bf16[M, K] = cast(exp(cast(i, f16) / 16) * cast(i, f16), bf16)",
    "f16[M, K] = exp(cast(cast(i, i4), f16)) + cast(i, f16)",
    "bool[M, K] = (cast(i, i32) < 5) ^ (cast(i, i32) < 300) ^ (cast(i, u32, saturate = false) < 9)",
    "f64[M, K] = (cast(x * 3, f64) + 1) * (bitcast(x * 3, f64) - 1) + (x * 3)[::-1]",
    "f64[M, K] = x ** where(i[:, :1] > 0, cast(2, f64), -1)",
    "f64[M, K] = 1 / (x * 0.0) - 1 / (x * -0.0)",
    "u64[M, K] = bitcast(transposed(-sqrt(transposed(x))), u64) + 1",
    "f64[M, K] = where(i > 0, -log(x), concat([x[:1], -(x / 0 * 0)[1:]]))",
]


@pytest.mark.parametrize("name", STOCK)
def test_stock_specs_and_ports(written, name):
    cases = [case for _, case in select([Spec(name)], {}, [])]
    for case, parts, jobs in (cases[0], 5, 1), (cases[-1], 16, 3):
        block_size = max(values.largest_size(case, list(case.program.ports)) // parts, 1)
        chosen = [case.name] if case.name else []
        assert written(name, block_size, cases=chosen, jobs=jobs) == written(name, cases=chosen)


@pytest.mark.parametrize("result", RESULTS)
def test_results_that_are_hard_to_cut(written, result):
    spec = f"dim M = 45, K = 70; input x: f64[M, K]; input i: i8[M, K]; output y: {result}"
    whole = written(spec)
    for block_size, jobs in (16, 1), (100, 4), (1000, 2):
        assert written(spec, block_size, jobs=jobs) == whole


@pytest.mark.parametrize("shape", [(1100, 9, 33), (1, 8200, 33), (513, 4097, 3), (1, 8193, 300)])
def test_products_of_several_panels(written, shape):
    spec = "dim M = 1, N = 1, K = 1; input a: f64[M, K]; input b: f64[K, N]; output c: f64[M, N]"
    options = dict(settings=dict(zip("MNK", shape, strict=True)))
    files = written(f"{spec} = a @ b", 1024, **options)
    assert files == written(f"{spec} = a @ b", **options)
    a, b, c = (np.frombuffer(data) for name, data in files.items() if name.endswith(".bin"))
    wanted = np.einsum("ik,kj", a.reshape(shape[0], -1), b.reshape(-1, shape[1]))
    np.testing.assert_allclose(c, wanted.ravel(), rtol=0, atol=1e-13)


@pytest.mark.parametrize("dtype", ["f32", "i4"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_supplied_inputs_and_text(written, tmp_path, layout, dtype):
    spec = f"""
        input x: {dtype}[45, 71] as {layout} file "x.bin"
        output y: {dtype}[45, 71] as NZ = x[::-1] + x
    """
    (tmp_path / "x.bin").write_bytes(written(spec, seed=1)["x.bin"])
    options = dict(input_files={"x": tmp_path / "x.bin"}, text=True)
    assert written(spec, 128, jobs=2, **options) == written(spec, **options)


@pytest.mark.parametrize("shape", [(45, 70), (5, 3, 16, 16)])
def test_a_supplied_npy(written, tmp_path, shape):
    """In the logical shape, and in the stored one."""
    spec = "input x: f16[45, 70] as NZ; output y: f16[45] = max(x, 1)"
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=shape).astype(np.float16))
    options = dict(input_files={"x": tmp_path / "x.npy"})
    assert written(spec, 128, **options) == written(spec, **options)


@pytest.mark.parametrize(
    ("dtype", "saved", "order"),
    [
        ("i4", "i1", "C"),
        ("bool", "?", "C"),
        ("bf16", "<u2", "C"),
        ("f32", ">f4", "C"),
        ("f32", "f4", "F"),
    ],
)
def test_a_supplied_npy_of_any_kind(written, tmp_path, dtype, saved, order):
    spec = f"input x: {dtype}[45, 70] as NZ; output y: {dtype}[45, 70] = x[::-1]"
    x = np.random.default_rng(0).integers(0, 8, (45, 70))
    np.save(tmp_path / "x.npy", x.astype(saved, order=order))
    options = dict(input_files={"x": tmp_path / "x.npy"})
    assert written(spec, 128, **options) == written(spec, **options)


def test_shards_together_are_one_run(written):
    first, second, third = (written("softmax", 4096, shard=(i, 3)) for i in (1, 2, 3))
    whole = written("softmax")
    assert first | second | third == whole
    assert len(first) + len(second) + len(third) == len(whole)


def test_without_avx2_and_avx512(tmp_path, hashes):
    core = sys.modules.get("numpy._core._multiarray_umath") or np.core._multiarray_umath
    wide = [name for name in core.__cpu_dispatch__ if core.__cpu_features__[name]]
    wide = [name for name in wide if name.startswith(("AVX", "FMA", "F16C", "X86_V3", "X86_V4"))]
    if not wide:
        pytest.skip("NumPy has no such path to disable on this processor")
    script = (
        "import opdsl, opdsl.golden.values as values; values.BLOCK_SIZE = 1 << 15;"
        f"opdsl.eval_spec({STOCK}, {str(tmp_path / 'plain')!r}, shard=(1, 2))"
    )
    environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(wide)}
    subprocess.run([sys.executable, "-W", "error", "-c", script], env=environment, check=True)
    opdsl.eval_spec(STOCK, tmp_path / "usual", shard=(1, 2))
    assert hashes(tmp_path / "plain") == hashes(tmp_path / "usual") != {}


@pytest.mark.parametrize("axes", ["0", "1", "[0, 2]", "[1, 2]", "none"])
@pytest.mark.parametrize("call", ["sum(x, {})", "sum(i, {}, acc = i16)", "max(x * 0.0, {})"])
def test_long_reductions_go_by_pieces(written, monkeypatch, call, axes):
    for module in reductions, simplify:
        monkeypatch.setattr(module, "LONG_SUM", 20)
        monkeypatch.setattr(module, "PIECE", 8)
    spec = f"""
        input x: f64[23, 37, 3] file "x"; input i: i8[23, 37, 3] file "i"
        r = {call.format(axes)}
        output y: r.dtype[r.shape] = r file "y"
    """
    files = written(spec)
    assert written(spec, 16) == written(spec, 200, jobs=3) == files
    if call.startswith("sum"):
        name, given, result = ("x", "f8", "f8") if "x" in call else ("i", "i1", "i2")
        terms = np.frombuffer(files[name], given).reshape(23, 37, 3)
        over = None if axes == "none" else tuple(np.ravel(json.loads(axes)))
        wanted = terms.astype(np.longdouble).sum(over).ravel()
        np.testing.assert_allclose(np.frombuffer(files["y"], result), wanted, rtol=0, atol=1e-13)
