"""Bounds through loops and scans. The benchmark of planted faults has more."""

import itertools

import numpy as np

import opdsl

F = np.float32


def operator(body, functions=""):
    return opdsl.load(opdsl.SpecText(f"{functions}\nop t {{ dim N = 1\n{body}\n}}"))


def drawn(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(F)


def nudged(y, by):
    wrong = y.copy()
    wrong.flat[np.abs(y).argmax()] *= 1 + by
    return wrong


def test_a_bound_stays_near_the_honest_error_where_an_interval_would_triple_each_turn():
    op = operator("""input x: f32[N]; a = x
      repeat 12 { a = a * 0.9 + x + a - a }
      output y: f32[N] = a""")
    x = a = drawn(64)
    for _ in range(12):
        a = x + F(0.9) * a
    assert (a != op(x)).any()
    assert op.verify(a, x)
    (file,) = op.verify(nudged(a, 2e-5), x).files
    assert (file.wrong, file.first[0].rule) == (1, "bounds")


def test_a_scan_may_be_worked_out_an_element_at_a_time():
    op = operator(
        "input x: f32[4, N]; output y: f32[4, N] = scan(plus, x, 1)", "fn plus(a, b) = a + b"
    )
    x = np.abs(drawn(4, 2048))
    in_turn = np.cumsum(x, 1)
    assert op.verify(in_turn, x)
    assert op.verify(np.cumsum(x, 1, np.float64).astype(F), x)
    assert not op.verify(nudged(in_turn, 1e-4), x)
    assert not op.verify(in_turn - x, x)


def test_a_16_bit_state_may_be_kept_in_f32():
    op = operator("""input x: f16[N, 32]; a = x[0]
      repeat N as t { a = a * 0.7 + x[t] }
      output y: f16[32] = a""")
    x = drawn(8, 32).astype(np.float16)
    *_, kept = itertools.accumulate(
        x.astype(F), lambda a, row: a * F(0.7) + row, initial=x[0].astype(F)
    )
    assert op.verify(kept := kept.astype(np.float16), x)
    assert not op.verify(nudged(kept, 0.02), x)


def test_a_while_that_converges_is_judged_and_integers_are_exact():
    op = operator("""input x: f32[N]; input k: i32[N]; root = x
      while any(abs(root * root - x) > 3e-7 * x) limit 9 { root = (root + x / root) / 2 }
      output y: f32[N] = root
      output z: i32[N] = gcd(k, 360)""")
    x, k = 1 + np.abs(drawn(16)), np.arange(16, dtype=np.int32)
    y, z = np.sqrt(x), np.gcd(k, 360)
    assert op.verify((y, z), x, k)
    files = op.verify((nudged(y, 1e-4), nudged(z, 1)), x, k).files
    assert [(file.wrong, file.first[0].rule) for file in files] == [(1, "bounds"), (1, "exact")]


def test_a_case_with_other_inputs_is_measured_anew():
    op = operator("input x: f32[N]; output y: f32[N] = cumprod(x)")
    for x in (1 + drawn(16) / 8, 1 - drawn(16) / 8):
        assert op.verify(np.cumprod(x), x)
        assert not op.verify(nudged(np.cumprod(x), 1e-4), x)


def test_a_scan_that_sinks_through_the_subnormals_may_round_there():
    body = "input x: f32[8, 200]; output y: f32[...] = scan(times, x, 1)"
    op = opdsl.load(opdsl.SpecText(f"fn times(a, b) = a * b\nop t {{ {body} }}"))
    x = np.random.default_rng(0).uniform(-1, 1, (8, 200)).astype(np.float32)
    assert op.verify(np.cumprod(x, 1), x)
    assert not op.verify(np.cumprod(x, 1) + np.float32(1e-42), x)
