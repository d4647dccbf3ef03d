"""Logarithms of softmax, losses, vector norms and group norm, against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

X = np.random.default_rng(0).normal(0, 3, (4, 6, 5)).astype(np.float32)
WIDE = X.astype(np.float64)


def test_logarithms_outlast_an_underflow(evaluate):
    x = X * 100
    assert_allclose(evaluate("log_softmax(x, 1)", x=x), special.log_softmax(x, 1), 1e-6, 1e-6)
    assert_allclose(evaluate("log_sum_exp(x, [0, 2])", x=x), special.logsumexp(x, (0, 2)), 1e-6)


def test_log_sum_exp_of_infinities(evaluate):
    x = np.float16([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 2]])
    assert evaluate("log_sum_exp(x)", x=x).tolist() == [-np.inf, np.inf, 2]


def test_cross_entropy(evaluate):
    logs = special.log_softmax(WIDE, 1)
    labels = np.arange(20, dtype=np.int32).reshape(4, 5) % 6
    wanted = -np.take_along_axis(logs, labels[:, None], 1)[:, 0]
    assert_allclose(evaluate("cross_entropy(x, t, 1)", x=X, t=labels), wanted, 1e-6, 1e-6)
    labels[2], wanted[2] = -100, 0
    assert_allclose(evaluate("cross_entropy(x, t, 1, -100)", x=X, t=labels), wanted, 1e-6, 1e-6)
    shares = special.softmax(X[::-1], 1)
    assert_allclose(
        evaluate("cross_entropy(x, t, 1)", x=X, t=shares), -(logs * shares).sum(1), 1e-6
    )


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3.5, -1, np.inf, -np.inf])
@pytest.mark.parametrize(("dtype", "scale"), [("f2", 100), ("f4", 1e30), ("f4", 1e-30)])
def test_a_norm_holds_at_any_magnitude(evaluate, p, dtype, scale):
    x = (X[0] * scale).astype(dtype)
    x[0], x[1, 0], x[2, 0] = 0, 0, np.inf
    with np.errstate(divide="ignore"):
        wanted = np.linalg.norm(x.astype(np.float64), p, 1)
    assert_allclose(evaluate(f"norm(x, {p}, 1)", x=x), wanted, 20 * np.finfo(dtype).eps)


def test_group_norm(evaluate):
    gamma, beta = X[0, :, 0], X[1, :, 1]
    groups = WIDE.reshape(4, 3, -1)
    normal = (groups - groups.mean(2)[..., None]) / np.sqrt(groups.var(2)[..., None] + 0.5)
    wanted = normal.reshape(X.shape) * gamma[:, None] + beta[:, None]
    assert_allclose(evaluate("group_norm(x, 3, g, b, 0.5)", x=X, g=gamma, b=beta), wanted, 0, 4e-6)
