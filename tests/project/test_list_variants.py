"""Kernels for specs with lists whose lengths select code."""

import numpy as np
import pytest

import opdsl

SPEC = """op blend {
  dim   shape = [4, 8], tail = [8]
  param picks: [int] = [0, 1]
  attr  w: [f32] = [2, 0.5]
  input  x: f32[shape]
  input  b: f32[shape] optional
  output y: f32[shape] = x * w[picks[0]] + (b if has_b else 0)
  output z: f32[tail] = w[-1]
  cases "{index}" { (shape, picks, w, has_b) = ([4, 8], [0, 1], [2, 3], false)
    | ([40], [0, 1], [2, 3], false) | ([40], [-1], [5, 6, 7], true) }
}"""

DRIVER = """#include "op_host/blend_custom.cpp"
#include "trial.h"
using namespace opdsl::blend_custom;
void Try(std::map<size_t, gert::Tensor> inputs, std::vector<int64_t> picks, std::vector<float> w) {
    const int64_t size = 24;
    const gert::ContinuousVector lists[] = {
        {picks.data(), picks.size()}, {&size, 1}, {w.data(), w.size()}};
    Trial call(inputs, {lists, lists + 1, lists + 2});
    if (!call.Tiles() || !call.Infers()) return;
    std::cout << "key " << call.tiling.key << ", w ";
    std::cout << call.tiling.GetTilingData<Tiling>()->attr_w_1;
    for (auto& out : call.Outputs())
        for (int64_t extent : out.origin.sizes) std::cout << " " << extent;
    std::cout << "\\n";
}
int main() {
    using namespace ge;
    Try({{0, {DT_FLOAT, {5, 6}}}}, {0, 1}, {1, 9});
    Try({{0, {DT_FLOAT, {7}}}}, {0, 1}, {1, 8});
    Try({{0, {DT_FLOAT, {7}}}, {1, {DT_FLOAT, {7}}}}, {-1}, {1, 2, 3});
    Try({{0, {DT_FLOAT, {1, 1, 1, 1, 1, 1, 1, 1, 1}}}}, {0, 1}, {1, 8});
    Try({{0, {DT_FLOAT, {7}}}}, {0, 1}, {1});
}"""


def test_the_program_picks_each_cases_variant_and_reads_its_lists(tmp_path, spec_file):
    text = SPEC.replace("  output z: f32[tail] = w[-1]\n", "").replace("[8]\n", "[[8], []]\n", 1)
    report = opdsl.run_spec(spec_file(text), tmp_path)
    assert report
    assert report.variants[1].name == "variant_has_b_picks_m1_tail_len2_1_0_w_len3"
    x, b = (np.fromfile(tmp_path / f"3/input/input_{name}.bin", "f4") for name in "xb")
    assert np.array_equal(np.fromfile(tmp_path / "3/output/golden.bin", "f4"), x * 7 + b)


@pytest.mark.sweep
def test_ranks_and_list_attrs_select_a_registered_variant(tmp_path, spec_file, build):
    project = opdsl.emit_spec(spec_file(SPEC), tmp_path / "project", style="registered")
    done = build(DRIVER, project.folder)(cores=4)
    assert done.output.splitlines() == [
        "BlendCustom: in x/1 in b?/1 out y/1 out z/1"
        " attr picks?/ListInt=0,1 attr tail/ListInt attr w?/ListFloat=2,0.5 on ascend910b",
        "key 1, w 9 5 6 24",
        "key 1, w 8 7 24",
        "key 2, w 2 7 24",
    ]
    assert done.messages.count("no variant takes these dtypes, ranks and attrs") == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("dim s = [[2]]; output y: f32[s] = 1", "`s` is a list of lists"),
        (
            "dim a = [2], b = [3]; input x: f32[a, b]; output y: f32[a, b] = x * len(a)\n"
            'cases "{index}" { (a, b) = ([2], [3]) | ([], [2, 3]) }',
            "could not tell a = [a_0] from a = []",
        ),
    ],
)
def test_what_cannot_be_registered_is_refused(tmp_path, spec_file, body, message):
    with pytest.raises(opdsl.OpdslError) as failure:
        opdsl.emit_spec(spec_file(f"op t {{ {body} }}"), tmp_path / "p", style="registered")
    assert message in str(failure.value)
