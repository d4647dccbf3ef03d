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

DRIVER = """#include "op_host/unusual_custom.cpp"
using namespace opdsl::unusual_custom;
int main() {
    const float least = 0;
    gert::AnyContext context;
    using namespace ge;
    context.inputs = {{0, {DT_FLOAT, {2, 7}}}, {1, {DT_INT16, {3}}}, {2, {DT_FLOAT, {2, 0}}}};
    context.attrs = {&least};
    if (TilingFunc(&context) || InferShape(&context)) return 1;
    for (auto& [index, out] : context.outputs)
        for (int64_t extent : out) std::cout << extent << " ";
}"""


def test_run_passes_for_every_length(tmp_path):
    report = opdsl.run_spec(UNUSUAL, tmp_path)
    assert report, str(report)


def test_simulate_gives_just_the_results():
    x, b = np.array([[1, -2, 3], [4, 5, 6]], "f4"), np.array([7, 8, 9], "i2")
    results = opdsl.load(UNUSUAL).simulate(x, b, np.zeros((2, 0), "f4"))
    expected = [[[1, -2], [4, 5]], [], [-7, -8, -9], [4, 5, 6], [7]]
    assert [each.tolist() for each in results] == expected


def test_a_registered_kernel_reports_shapes_after_the_outputs(tmp_path, build):
    folder = opdsl.emit_spec(UNUSUAL, tmp_path / "project", style="registered").folder
    definition, shapes = build(DRIVER, folder)(cores=4).output.splitlines()
    assert "out kept/1/1/reported out nothing/1/1 out y/1/1 out z/1/1 out few/1/1/rep" in definition
    assert shapes.split() == ["2", "-1", "0", "3", "7", "-1"]
    entry = (folder / "op_kernel/unusual_custom.cpp").read_text()
    assert "GM_ADDR fewAddress, GM_ADDR shapes, GM_ADDR workspace" in entry
    assert "few_shapeAddress = shapes + 1 * 9 * sizeof(uint64_t)" in entry


def test_a_kernel_may_have_nothing_to_write(tmp_path):
    assert opdsl.run_spec(opdsl.SpecText("op idle { output y: f32[0] = 1 }"), tmp_path)


def test_a_length_that_only_some_variants_report_cannot_be_registered(tmp_path):
    spec = opdsl.SpecText("""op t { param cut = true; input n: i32[] = 2
      if cut { output y: f32[n <= 4] = 1 } else { output y: f32[4] = 1 }
      cases "{cut}" { cut = true | false } }""")
    with pytest.raises(opdsl.OpdslError, match="needs it to do so in every variant"):
        opdsl.emit_spec(spec, tmp_path, style="registered")
