"""Empty tensors, indices out of range and division by zero, as docs/limits.md defines them."""

from pathlib import Path

import numpy as np
import pytest

import opdsl
from opdsl import OpdslError, SpecText

HEAD = """op t {
  dim N = 4, Z = 0
  attr zero: i32 = 0
  input x: i32[N] = [7, -7, 0, i32.min]
"""


def golden(value):
    spec = SpecText(f"{HEAD}  z = {value}\n  output y: i32[z.shape] = cast(z, i32)\n}}")
    opdsl.eval_spec(spec, "out", flat=True)
    return np.fromfile("out/output/golden.bin", np.int32).tolist()


RESULTS = {
    "sum(x[:Z])": [0],
    "prod(x[:Z])": [1],
    "concat([x[:Z], x[:1]])": [7],
    "zeros([2, Z], i32) @ zeros([Z, 1], i32)": [0, 0],
    "isnan(mean(cast(x[:Z], f32)))": [1],
    "x[[-4, -3]]": [7, -7],
    "x // 0": [0, 0, 0, 0],
    "x % zero": [0, 0, 0, 0],
    "fmod(x, x - x)": [0, 0, 0, 0],
    "x // -1": [-7, 7, 0, -(2**31)],
    "x % -1": [0, 0, 0, 0],
    "fmod(x, -1)": [0, 0, 0, 0],
    "cast(i64.min, i64) // -1 == i64.min": [1],
    "cast(i32.min // -1 == 2**31, bool)": [1],
    "cast(N**8 * N**8 * 2**1000, f32) == inf": [1],
}
REFUSALS = {
    "max(x[:Z])": "5:7: error: `max` over an empty axis",
    "reshape(x, [Z, -1])": "5:7: error: cannot infer -1 beside a size of 0",
    "x[4]": "5:7: error: this index leaves axis 0 of i32[N]",
    "x[-5]": "5:7: error: this index leaves axis 0 of i32[N]",
    "x[:5]": "5:7: error: this index leaves axis 0 of i32[N]",
    "[1, 2][2]": "5:7: error: [1, 2] has no item 2",
    "x[[4]]": "5:7: error: the index 4 is outside an axis of size 4",
    "x[x[:2]]": "5:7: error: the index -7 is outside an axis of size 4",
    "scatter(1, x, x[:1])": "5:7: error: the index 7 is outside an axis of size 4",
    "x + 1 // 0": "5:11: error: division by zero",
    "x + N % 0": "5:11: error: division by zero",
    "x + N // Z": "5:11: error: the divisor Z is not positive",
}


@pytest.mark.parametrize("value", RESULTS)
def test_a_defined_result(workdir, value):
    assert golden(value) == RESULTS[value]


@pytest.mark.parametrize("value", REFUSALS)
def test_a_located_error(workdir, value):
    with pytest.raises(OpdslError) as caught:
        golden(value)
    assert str(caught.value).startswith(f"<text>:{REFUSALS[value]}")
    assert not list(Path().rglob("manifest.json"))
