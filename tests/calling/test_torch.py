"""Calls on PyTorch's tensors."""

import numpy as np
import pytest

import opdsl

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

COPY = "dim N = 1; param T: dtype = f32\ninput x: T[N] = full([N], T.max, T)\noutput y: T[N] = x"
X = torch.tensor([[1, -2, 0.5], [3, 0, -6]])


@pytest.mark.parametrize(
    "name",
    [
        *("float64", "float32", "float16", "bfloat16"),
        *("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    ],
)
def test_tensors_hold_values_in_both_directions(op, name):
    x = torch.tensor([1.0, 3, 2, 3, 64]).to(getattr(torch, name))[::2]
    both = op(f"{COPY}; output wide: f64[N] = cast(x, f64); output is_two: bool[N] = wide == 2")
    y, wide, is_two = both(x, T=x.dtype)
    assert (y.dtype, is_two.dtype) == (x.dtype, torch.bool)
    assert wide.tolist() == y.double().tolist() == [1, 2, 64]
    assert both.verify((y, wide, is_two), x)
    assert not both.verify((y, wide, ~is_two), x)


@pytest.mark.parametrize(
    "x",
    [
        X.T,
        X[:1].expand(4, 3),
        X.clone().requires_grad_() * 1,
        torch.nn.Parameter(X.bfloat16()),
        torch.complex(X, X).conj().imag,
    ],
)
def test_any_dense_tensor_will_do(op, x):
    double = op("""dim M, K; param T: f32 | bf16; attr n: f32 = 1
        input x: T[M, K];  input keep: bool[];  output y: T[M, K]
        y = where(keep, cast(cast(x, f32) * n, T), 0)""")
    y = double(x, torch.tensor(True), torch.tensor(2.0).bfloat16())
    assert torch.equal(y, 2 * x)
    assert not y.requires_grad


def test_a_result_of_another_narrow_dtype_fails(op):
    x = X[0].to(torch.float8_e4m3fn)
    assert "holds f8e5m2, but f8e4m3" in str(op(COPY).verify(x.view(torch.float8_e5m2), x))


def test_the_argument_stays_the_callers(op):
    x = torch.zeros(3)
    op(COPY)(x).add_(1)
    assert x.resize_(1000)[:3].tolist() == [0, 0, 0]


def test_a_dtype_that_pytorch_lacks_comes_and_goes_in_a_wider_one(op):
    y = op(COPY)(torch.tensor([-8, 7], dtype=torch.int8), T="i4")
    assert (y.dtype, y.tolist()) == (torch.int8, [-8, 7])


def test_one_tensor_among_arrays_makes_the_result_a_tensor():
    assert opdsl.load("add")(np.ones(2, "f4"), torch.ones(2)).equal(torch.full([2], 2.0))


def test_the_kernel_takes_tensors(compiler):
    assert opdsl.load("add").simulate(X[0].half(), X[1].half()).equal(X.sum(0).half())


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(3, device="meta"), "`x` is on the device meta, but one on the CPU"),
        (X[0].to_sparse(), "`x` is a torch.sparse_coo tensor, but a dense one"),
        (X[0].cfloat(), "`x` is torch.complex64, but"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_tensors_are_refused(op, x, message):
    with pytest.raises(opdsl.OpdslError, match=message):
        op(COPY)(x)
