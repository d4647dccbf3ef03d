"""The library on tensors without elements, and on those without axes."""

import numpy as np
import pytest

from opdsl import OpdslError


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


OF_A_SCALAR = {
    "softmax(x, -1)": np.float32(1),
    "log_softmax(x, 0)": np.float32(0),
    "mean(x, 0) + max(x, [0]) + norm(x, 3, -1)": np.float32(-2),
    "cumsum(x, 0) * cumprod(x) * cummin(x)[0]": np.float32(-8),
    "argmax(x) + argsort(x) + top_k(x, 1)[1] + cummax(x, 0)[1]": np.int64(0),
    "sort(flip(swapaxes(x, 0, -1)))": np.float32(-2),
    "scatter(5, x, 0, 0, sum)": np.float32(3),
}


@pytest.mark.parametrize("expression", OF_A_SCALAR)
def test_a_scalar_is_a_line_of_one_element(evaluate, expression):
    result = evaluate(expression, x=np.array(-2, np.float32))
    np.testing.assert_array_equal(result, OF_A_SCALAR[expression], strict=True)


@pytest.mark.parametrize("expression", ["sum(x, 1)", "max(x, 0)", "cumsum(x, -2)"])
def test_a_scalar_has_no_other_axis(evaluate, expression):
    with pytest.raises(OpdslError, match="has no axis"):
        evaluate(expression, x=np.array(-2, np.float32))
