"""Rewrites that must keep a spec's saturation, NaN, signed zeros and empty rows."""

import numpy as np
import pytest

SPEC = """
op edges {
  dim M = 2, K = 4, N = 0
  param kind: saturated | repeated | empty_part
  attr count: i16 = 3

  if kind == saturated {
    input x: f16[M, K]
    finite = cast(x, f32, saturate = true)
    output most: f32[M] = max(finite, -1)
    output total: f32[M] = sum(finite, -1)
  } else if kind == repeated {
    input x: f32[M, K]
    output y: f32[M] = sum(x, -1) + sum(broadcast(cast(count, f32), [M, K]), -1)
  } else {
    input x: f32[M, K]
    output y: bool[M] = max(concat([x[:, :N] > 0, x > 0], 1), -1)
  }
  cases "{kind}" { kind = saturated | repeated | empty_part }
}
"""


@pytest.fixture
def edges(bench):
    kernels = bench(SPEC)
    assert kernels.fused == list(kernels.project.variants)
    return kernels


def test_a_cast_that_saturates_comes_before_its_reduction(edges):
    x = np.array([[np.nan, -1, -2, -3], [np.inf, 1, 2, 3]], "f2")
    edges.run(kind="saturated", inputs={"x": x})
    assert edges.result("f4").tolist() == [0, np.finfo("f4").max]
    assert edges.result("f4", "golden_total.bin").tolist() == [-6, np.finfo("f4").max]


def test_a_reduction_of_what_the_host_has_cast(edges):
    edges.run(kind="repeated", inputs={"x": np.ones((2, 4), "f4")})
    assert edges.result("f4").tolist() == [16, 16]


def test_an_empty_part_of_a_row_of_bools_is_not_true(edges):
    edges.run(kind="empty_part", inputs={"x": np.array([[-1] * 4, [-1, 1, -1, -1]], "f4")})
    assert edges.result("?").tolist() == [False, True]


def test_rounding_keeps_the_sign_of_zero_on_a_chip_that_goes_through_integers(bench):
    kernels = bench("op t { input x: f32[8]; output y: f32[8] = 1 / trunc(x) }", "2002")
    kernels.run(inputs={"x": np.array([-0.5, -0.0, 0.5, 0, -2.5, 2.5, -(2**30), np.inf], "f4")})
    inf = np.inf
    assert kernels.result("f4").tolist() == [-inf, -inf, inf, inf, -0.5, 0.5, -(2**-30), 0]


DIFFERENCES = """
op differences {
  dim N = 16
  param T: f32 | f16 | i32 | i16
  attr a: T = -7
  input x: T[N]
  output less: T[N] = x - a
  output rest: T[N] = a - x
  output moved: T[N] = x - x[0]
  cases "{T}" { T = f32 | f16 | i32 | i16 }
}
"""


@pytest.mark.parametrize("dtype", ["f4", "f2", "i4", "i2"])
def test_a_difference_with_a_scalar_has_the_bits_of_a_subtraction(bench, dtype):
    kernels, kind = bench(DIFFERENCES), np.dtype(dtype)
    x = np.arange(-8, 8).astype(kind)
    x[0] = a = kind.type(np.iinfo(kind).min if kind.kind == "i" else -0.0)
    kernels.run(T=f"{kind.kind}{8 * kind.itemsize}", a=a.item(), inputs={"x": x})
    for file, expected in (("", x - a), ("_rest", a - x), ("_moved", x - a)):
        assert kernels.result(kind, f"golden{file}.bin").tobytes() == expected.tobytes()


def test_a_skipping_gather_from_nothing_gives_zeros(bench):
    kernels = bench("""op skipping { dim K = 3
      input x: f32[K + 1]; input at: i32[9] ~ integers(-2, 5)
      output y: f32[9] = take(x[1:], at, 0, skip) }""")
    kernels.run()
    kernels.run(K=0)
    assert kernels.result("f4").tolist() == [0] * 9
