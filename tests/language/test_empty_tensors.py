"""The library on tensors without elements."""

import numpy as np
import pytest


def _rows(value):
    return lambda x: np.full(len(x), value)


REFERENCES = {
    "mean(x, 1)": _rows(np.float32("nan")),
    "mean(x, [0, -1])": lambda x: np.float32("nan"),
    "prod(x, 0)": lambda x: x.prod(0),
    "cumsum(x, 1)": lambda x: x.cumsum(1),
    "any(x, 1)": lambda x: x.any(1),
    "all(x, 0)": lambda x: x.all(0),
    "softmax(x)": np.copy,
    "log_softmax(x)": np.copy,
    "log_sum_exp(x)": _rows(np.float32("-inf")),
    "layer_norm(x)": np.copy,
    "rms_norm(x)": np.copy,
    "sort(x)": np.sort,
    "x @ transposed(x)": lambda x: x @ x.T,
    "take(arange(2, f32), cast(x, i64))": np.copy,
}


@pytest.mark.parametrize("expression", REFERENCES)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_an_empty_tensor_is_no_mistake(evaluate, expression, shape):
    x = np.zeros(shape, np.float32)
    np.testing.assert_array_equal(evaluate(expression, x=x), REFERENCES[expression](x), strict=True)
