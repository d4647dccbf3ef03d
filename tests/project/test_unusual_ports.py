"""Kernels for lengths that depend on data, shared files, and tensors that are always empty."""

import numpy as np
import pytest

import opdsl

UNUSUAL = opdsl.SpecText("""op unusual {
  dim N = 40
  attr least: f32 = 0
  input x:    f32[2, N] ~ uniform(-1, 1) file "in.bin"
  input b:    i16[3] after x
  input void: f32[2, 0]
  output kept:    f32[2, sum(cast(x[0] > least, i32)) <= N] = concat([void, x], 1) + sum(void)
  output nothing: f32[0] = x[0, :0]
  output y:       i16[3] = -b
  output z:       f32[N] = x[1] after y
  output few:     i16[cast(x[0, 0] > least, i64) <= 3] = b
  cases "{index}" { least = 0 | 5 | -5 }
}""")


def test_run_passes_for_every_length(tmp_path):
    report = opdsl.run_spec(UNUSUAL, tmp_path)
    assert report, str(report)


def test_simulate_gives_just_the_results():
    x, b = np.array([[1, -2, 3], [4, 5, 6]], "f4"), np.array([7, 8, 9], "i2")
    results = opdsl.load(UNUSUAL).simulate(x, b, np.zeros((2, 0), "f4"))
    expected = [[[1, -2], [4, 5]], [], [-7, -8, -9], [4, 5, 6], [7]]
    assert [each.tolist() for each in results] == expected


@pytest.mark.sweep
def test_a_registered_kernel_reports_shapes_after_the_outputs(tmp_path):
    with pytest.raises(opdsl.OpdslError, match="its rows would not lie together"):
        opdsl.emit_spec(UNUSUAL, tmp_path / "kernel", style="registered")
    spec = opdsl.SpecText(
        UNUSUAL.replace("f32[2, sum", "f32[1, sum").replace("1) + sum", "1)[:1] + sum")
    )
    opdsl.emit_spec(spec, tmp_path / "kernel", style="registered")
    report = opdsl.run_spec(spec, tmp_path)
    assert report.is_registered
    assert report, str(report)


def test_a_kernel_may_have_nothing_to_write(tmp_path):
    assert opdsl.run_spec(opdsl.SpecText("op idle { output y: f32[0] = 1 }"), tmp_path)


def test_a_length_that_only_some_variants_report_cannot_be_registered(tmp_path):
    spec = opdsl.SpecText("""op t { param cut = true; input n: i32[] = 2
      if cut { output y: f32[n <= 4] = 1 } else { output y: f32[4] = 1 }
      cases "{cut}" { cut = true | false } }""")
    with pytest.raises(opdsl.OpdslError, match="needs it to do so in every variant"):
        opdsl.emit_spec(spec, tmp_path, style="registered")
