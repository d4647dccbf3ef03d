"""The loops that a large call compiles give the bits of the interpreter."""

import itertools
import multiprocessing
import random
import threading
import time

import numpy as np
import pytest

import opdsl
from opdsl.check.spec import Spec
from opdsl.golden import sweeping
from opdsl.golden.native import fusing, loops, machine
from opdsl.ir.composites import expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings
from opdsl.ir.program import Role
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import BY_SPELLING

pytestmark = pytest.mark.skipif(not machine.is_available(), reason="NumPy does all the work here")

FLOATS = ["f16", "bf16", "f32", "f64"]
INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """Even small tensors take the loops. It lists the formula of each that has run."""
    monkeypatch.setattr(sweeping, "_FEWEST_TO_COMPILE", 2)
    monkeypatch.setattr(fusing, "_FEWEST", 2)
    formulas, call = [], loops.Loop.__call__
    monkeypatch.setattr(
        loops.Loop, "__call__", lambda loop, *xs: formulas.append(loop._formula) or call(loop, *xs)
    )
    return formulas


def edges(name):
    """Limits, ties of every narrower dtype and their neighbours, and NaNs with payloads."""
    dtype = BY_SPELLING[name]
    if name == "bool":
        return np.array([False, True] * 9)
    if dtype.is_integer:
        near = [s * 2**p + d for p in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63) for s in (1, -1)
                for d in (-1, 0, 1)]  # fmt: skip
        numbers = {*near, 7, 2**24 + 3, 2**60 + 2**36 + 1, dtype.max}
        return np.array([n for n in sorted(numbers) if dtype.min <= n <= dtype.max], dtype.carrier)
    sizes = [0, 0.5, 1.5, 2.5, 127.5, 255.5, 65519.9, 65520, 1 + 2**-8, 1 + 3 * 2**-11, 1e-40, 3e38]
    sizes += [2.0**p for p in (-25, -149, 15, 31, 32, 63, 64)] + [np.inf, np.nan]
    held = narrow(np.array([*sizes, *(-x for x in sizes)]), dtype)
    bits = held.view(f"u{held.itemsize}")
    return np.concatenate([bits, bits + 1, bits - 1]).view(held.dtype)


def data(name, shape, seed=0):
    """Floats that cancel, so that the order of a sum shows in its f64."""
    generator, dtype = np.random.default_rng(seed), BY_SPELLING[name]
    if not dtype.is_float:
        return generator.choice(edges(name), shape)
    return narrow(generator.normal(size=shape) * 2.0 ** generator.integers(-30, 9, shape), dtype)


def roots_of(inputs, outputs, before=""):
    lines = [f"input {name}: {dtype}{list(x.shape)}" for name, (dtype, x) in inputs.items()]
    lines += [
        before,
        *(f"t{n} = {x}\noutput y{n}: t{n}.dtype[...] = t{n}" for n, x in enumerate(outputs)),
    ]
    text = "op a {\n" + "\n".join(lines) + "\n}"
    (case,) = Spec(opdsl.SpecText(text)).instantiate([(None, {})])
    return expand(port.value for port in case.program.ports_of(Role.OUTPUT))


def check(outputs, before="", **inputs):
    roots, tensors = roots_of(inputs, outputs, before), {n: x for n, (_, x) in inputs.items()}
    found = sweeping.Evaluation(roots, Bindings({}))(tensors, 1)
    expected = interpret(roots, Bindings({}, tensors=tensors))
    pairs = zip(outputs, found, expected, strict=True)
    assert [text for text, a, b in pairs if (a.shape, a.tobytes()) != (b.shape, b.tobytes())] == []


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, "bool"])
def test_operations_on_all_pairs_of_edge_values(name, runs):
    outputs = ["a == b", "a < b", "a >= b", "where(a != b, a, b)"]
    if name != "bool":
        outputs += ["a + b", "a - b", "a * b", "-a", "abs(a)", "maximum(a, b)", "minimum(a, b)"]
    if name in FLOATS:
        outputs += ["a / b", *(f"{f}(a)" for f in ("sqrt", "floor", "ceil", "trunc", "rint"))]
    else:
        outputs += ["a & b", "a | b", "a ^ b", "~a", *["fmod(a, b)"] * (name != "bool")]
    check(outputs, a=(name, edges(name)[:, None]), b=(name, edges(name)))
    assert len(runs) >= len(outputs)


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, "bool"])
def test_casts_of_edge_values(name, runs):
    outputs = [f"cast(a, {target})" for target in FLOATS]
    if name in FLOATS:
        modes = itertools.cycle(["rint", "floor", "ceil", "trunc", "rint"])
        outputs += [f"cast(a, {to}, round = {next(modes)}, saturate = true)" for to in INTEGERS]
        outputs += [f"bitcast(a * a, u{BY_SPELLING[name].bits})"]
    else:
        outputs += [
            f"cast(a, {to}, saturate = {how})" for to in INTEGERS for how in ("true", "false")
        ]
    check(outputs, a=(name, edges(name)))
    assert len(runs) >= 10


def test_tables(runs):
    every = np.tile(np.arange(1 << 16, dtype=np.uint16), 4)
    outputs = ["tanh(a) * b", "log(a) < 1", "cast(erf(b), f64)", "sin(cast(c, f32))"]
    check(outputs, a=("bf16", every), b=("bf16", every[::-1].copy()), c=("i8", data("i8", 2000)))
    assert runs


def test_a_table_that_repeats_one_number(runs):
    every = np.tile(np.arange(1 << 16, dtype=np.uint16), 4).view(np.float16)
    check(["where(tanh(a) > 1, a, 3)", "where(a < -inf, a, 0) + a"], a=("f16", every))
    assert runs


def test_a_chain_of_over_a_thousand_constants(runs):
    steps = [f"v{n + 1} = where(v{n} < {n}.5, {n}.25, v{n}) + {n}.125" for n in range(350)]
    check(["v350"], "\n".join(steps), v0=("f32", np.float32([0, 1e5])))
    assert runs


@pytest.mark.parametrize("length", [2, 7, 8, 9, 31, 128, 129, 257, 1000, 8192, 8200, 40001])
def test_sums_keep_numpys_order(length, runs):
    inputs = dict(a=("f64", data("f64", (3, length))), b=("f32", data("f32", (length, 3))))
    check(["sum(a, 1)", "sum(b, 0, acc = f64)", "sum(transposed(b) * 3, 1, acc = f64)"], **inputs)
    assert any(formula.fold for formula in runs)


@pytest.mark.parametrize("name", ["f32", "f64", "i16", "u64"])
def test_extremes_of_edge_values(name, runs):
    x = data(name, (3, 37, 300))
    x[0] = np.random.default_rng(1).choice(edges(name), x[0].shape)
    x[1, :9] = np.where(x[1, :9] > 0, 0, -np.zeros((), x.dtype))
    outputs = ["max(a, 2)", "min(a, 1)", "min(a, [0, 2])", "max(a[..., :5], 2)"]
    check(
        [*outputs, "scan(minimum, a, 2)", "scan(maximum, a, 1)", "scan(maximum, a[..., :3], 2)"],
        a=(name, x),
    )
    assert sum(bool(formula.fold) for formula in runs) == 7


STEPS = [
    *("{a} + {b}", "{a} * {b} - 1", "where({a} < {b}, {a}, -{b})", "exp({a})", "tanh({a}) + {b}"),
    *("{a} - max({a}, {n}, true)", "{a} / sum(abs({b}), {n}, true)", "{a}+sum({b}, [0, 2], true)"),
    *("scan(maximum, {a}, {n}) * {b}", "flip({a}, {n})", "reshape(transposed({a}), {a}.shape)"),
    *("{a} * {b}[:1, :, :1]", "cast(cast({a}, bf16), f32)", "{a} + sum({b}, [1, 2], true)"),
    "where(max({b}, 2, true) > 9, {a} + sum({a} * {b}, 2, true), {a})",
]


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(n, marks=pytest.mark.sweep) for n in range(20, 400))]
)
def test_compositions(seed):
    chance, names, lines = random.Random(seed), ["x", "z"], []
    shape = [chance.choice([1, 2, 3, 9, 17, 70]) for _ in range(2)] + [
        chance.choice([2, 5, 33, 270])
    ]
    for number in range(7):
        a, b = chance.choice(names[-2:]), chance.choice(names)
        lines.append(f"v{number} = " + chance.choice(STEPS).format(a=a, b=b, n=chance.randrange(3)))
        names.append(f"v{number}")
    x, z = data("f32", shape, seed), data("f32", shape, seed + 1)
    x.flat[:: 1 + x.size // (1 + seed % 3)] = chance.choice(edges("f32"))
    check([names[-1], chance.choice(names)], "\n".join(lines), x=("f32", x), z=("f32", z))


@pytest.mark.parametrize("name", ["i16", "u32", "i64"])
def test_a_while(name, runs):
    a, b = edges(name)[:, None], edges(name)
    check(["gcd(a, b)"], a=(name, a), b=(name, b))
    assert any(len(formula.arrays) == 4 for formula in runs)


def test_a_while_whose_limit_is_a_narrow_integer(runs):
    text = """op a {
      attr most: i32 = 9
      input a: i32[100]
      n = a; while any(n > 0) limit most { n = where(n > 0, n - 2, n) }
      output y: i32[100] = n
    }"""
    x = np.arange(100, dtype=np.int32) % 8
    assert opdsl.load(opdsl.SpecText(text))(x).tolist() == (-(x % 2)).tolist()
    assert runs


@pytest.mark.parametrize("limit", [6, 7])
def test_a_while_meets_its_limit(limit):
    loop = f"n = a; while any(n > 0) limit {limit} {{ n = where(n > 0, n - 1, n) }}"
    x = ("i32", np.arange(100, dtype=np.int32) % 8)
    if limit == 7:
        check(["n"], loop, a=x)
    else:
        with pytest.raises(opdsl.OpdslError, match="still true at the limit of 6 turns"):
            sweeping.evaluate(roots_of({"a": x}, ["n"], loop), Bindings({}, tensors={"a": x[1]}), 1)


@pytest.mark.parametrize("stride", [4099, pytest.param(1, marks=pytest.mark.sweep)])
def test_exp_of_every_f32(stride, runs):
    count = 1 << 20
    x = np.empty(count, np.float32)
    evaluation = sweeping.Evaluation(roots_of({"a": ("f32", x)}, ["exp(a)"]), Bindings({}))
    for start in range(0, 1 << 32, count * stride):
        x = (start + stride * np.arange(count)).astype(np.uint32).view(np.float32)
        with np.errstate(all="ignore"):
            expected = np.where(np.isnan(x), np.nan, np.exp(x.astype(np.float64))).astype(x.dtype)
        assert np.array_equal(evaluation({"a": x}, 1)[0].view(np.uint32), expected.view(np.uint32))
    assert runs


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_compiles():
    from llvmlite.binding import ffi

    text, is_in_llvm = "define void @loop() { ret void }", threading.Event()

    def linger():
        if not is_in_llvm.is_set():
            is_in_llvm.set()
            time.sleep(0.2)

    callbacks = linger, lambda: None
    ffi.register_lock_callback(*callbacks)
    (other := threading.Thread(target=machine.compiled, args=(text, 0))).start()
    is_in_llvm.wait()
    child = multiprocessing.get_context("fork").Process(target=machine.compiled, args=(text, 0))
    child.start()
    other.join()
    ffi.unregister_lock_callback(*callbacks)
    child.join(20)
    child.kill()
    assert child.exitcode == 0
