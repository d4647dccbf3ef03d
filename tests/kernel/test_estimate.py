"""`op.estimate` and `opdsl estimate`."""

import numpy as np
import pytest

import opdsl

ADD = opdsl.SpecText("""op add {
  dim N = 64
  input  x: f32[N]
  input  y: f32[N]
  output z: f32[N] = x + y
}""")


def empty(*shape, dtype=np.float32):
    return np.broadcast_to(np.zeros((), dtype), shape)


def test_a_large_sum_takes_about_as_long_as_its_bytes_need_and_says_that_it_is_an_estimate():
    x = empty(1 << 30)
    estimate = opdsl.load(ADD).estimate(x, x)
    published = 3 * 4 * 2**30 / 1410e3  # microseconds, at the speed that copies reach
    assert estimate.microseconds == pytest.approx(published, rel=0.05)
    assert 0.9 * estimate.microseconds < estimate.limit < estimate.microseconds
    assert str(estimate).startswith(
        f"estimated {estimate.microseconds:,.1f} µs, bound by global memory\n"
    )


def test_a_chip_without_rates_is_refused(cli):
    output = cli("estimate add --arch 2002", status=2).output
    assert "too little is published of 2002" in output
    assert "choose 2201 or 3510" in output
