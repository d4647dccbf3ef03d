"""One variant for every rank and axis, and for lists of any length."""

import numpy as np
import pytest

import opdsl
from opdsl import sim


def spec(body):
    return opdsl.SpecText(f"op t {{ {body} }}")


def drawn(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype("f4")


class Project:
    """Emitted for the spec's defaults alone, and then run on other settings."""

    def __init__(self, body, folder):
        self.spec, self.folder, self.count = spec(body), folder, 0
        (self.variant,) = opdsl.emit_spec(self.spec, folder / "kernel").variants
        self.program = sim.build(folder / "kernel", "2201")

    def run(self, cores=None, **settings):
        self.count += 1
        (case,) = opdsl.eval_spec(self.spec, self.folder / str(self.count), settings=settings)
        (counters,) = self.program.run([case.folder], cores=cores)
        verdict = opdsl.verify_results(case.folder, case.folder / "actual")
        assert verdict.passed, f"{settings}:\n{verdict}"
        return counters


ALONG = "dim shape = [4, 8]; param dim: int = -1; input x: f32[shape]\n"
PAIR = "dim a = [4, 8], b = [8]; input x: f32[a]; input y: f32[b]\n"
CENTRED = ALONG + "output y: f32[shape] = x - max(x, dim, true); output s: f32[...] = sum(x, dim)"
NORMS = """dim shapes = [[8, 4], [33]]
  attr weights: [f32] = [at + 1 for at in range(len(shapes))]
  input x: f32[shape] for shape in shapes
  input bias: f32[1]
  output y: f32[...] = (each - sum(each) + bias[0]) * w for each, w in zip(x, weights)
"""


def test_one_program_takes_every_rank_and_axis(tmp_path):
    project = Project(CENTRED, tmp_path)
    assert project.variant.name == "variant_default"
    for shape, dim in [([7], 0), ([5, 9], 0), ([2, 3, 4, 5], -3), ([3, 40, 1], 1), ([2] * 8, 7)]:
        project.run(shape=shape, dim=dim)
    with pytest.raises(sim.KernelError, match="no variant"):
        project.run(shape=[1] * 9)
    for shape, dim in [([3, 0, 2], -1), ([3, 0, 2], 0), ([0, 4, 0], 1)]:
        project.run(shape=shape, dim=dim)


def test_one_program_takes_every_pattern_of_broadcasting(tmp_path):
    project = Project(
        PAIR + "p, q = broadcast_together(x, y); output z: f32[...] = p - q", tmp_path
    )
    pairs = [([], []), ([2, 3, 4], [2, 3, 4]), ([2, 3, 4], []), ([3, 4], [5, 2, 3, 4])]
    pairs += [([2, 3, 1, 1], [2, 3, 4, 5]), ([2, 1] * 4, [1, 3] * 4), ([6, 1, 1], [1, 1, 7])]
    pairs += [([0], [1]), ([1, 1], [0, 3]), ([2, 0, 1], [2, 1, 3]), ([0, 2], [0, 2])]
    for a, b in pairs:
        project.run(a=a, b=b)


def test_axes_merge_only_where_no_list_is_cropped(tmp_path):
    body = "dim a = [4, 8], b = [3, 8]; input x: f32[a]; output y: f32[b] = cropped(x, b) * 2"
    project = Project(body, tmp_path)
    for a, b in [([2, 3, 4], [2, 3, 4]), ([3, 4, 5, 6], [2, 4, 5, 3]), ([4, 6], [1, 1])]:
        project.run(a=a, b=b)


AXES = "dim shape = [4, 8]; param axes: [int] = [1]; input x: f32[shape]\n"


def test_one_program_takes_every_list_of_axes(tmp_path):
    body = "output y: f32[shape] = x - max(x, axes, true); output s: f32[...] = sum(x, axes)"
    project = Project(AXES + body, tmp_path)
    assert project.variant.reason.startswith("takes any `shape` and `axes`")
    cases = [([], [0]), ([5, 9], []), ([5, 9], [-2]), ([2, 3, 4, 5], [3, 0, -1]), ([0, 3], [1])]
    cases += [([3, 1, 40], [2, 0]), ([2] * 8, [1, 3, 5, 7]), ([2] * 8, [6, 4, 2, 0])]
    for shape, axes in cases:
        project.run(shape=shape, axes=axes)


@pytest.mark.parametrize(
    "value",
    [
        "sum(x, axes) * axes[0]",
        "sum(x, axes) * (2 if axes == [1, 0] else 3)",
        "sum(x[none], axes)",
        "sum(x, axes) * (2 if sum(x, axes).ndim == 2 else 3)",
    ],
)
def test_a_list_that_is_more_than_a_set_of_axes_selects_a_variant(tmp_path, value):
    body = f"{AXES}output y: f32[...] = {value}"
    (variant,) = opdsl.emit_spec(spec(body), tmp_path).variants
    assert "axes = [1]" in variant.params


def test_simulate_builds_one_program(monkeypatch):
    from opdsl.api.calling import on_disk

    texts, build = set(), on_disk.build

    def noted(project, arch):
        texts.add(tuple(x.read_text() for x in sorted(project.rglob("*.[hc]*"))))
        return build(project, arch)

    monkeypatch.setattr(on_disk, "build", noted)
    op = opdsl.load(spec(CENTRED))
    for x, dim in [(drawn(5, 6), -1), (drawn(2, 3, 4), 1)]:
        y, s = op.simulate(x, dim=dim)
        assert np.array_equal(y, x - x.max(dim, keepdims=True))
        assert np.array_equal(s, x.sum(dim))
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("body", "taken"),
    [
        ("output y: f32[shape] = x * (2 if len(shape) < 8 else 3)", "0 <= len(shape) <= 4"),
        ("output y: f32[shape] = x * (2 if len(shape) != 3 else 3)", None),
        ("output y: f32[shape] = x * len(shape)", None),
        ("output y: f32[shape] = x * dim", "any `shape`"),
        ("output y: f32[shape] = x * (2 if len(shape) > 1 else 3)", "2 <= len(shape) <= 8"),
        ('require len(shape) <= 4, "no"; output y: f32[shape] = x * x', "0 <= len(shape) <= 4"),
        ("output y: f32[shape] = x / shape[0]", "any `shape` with 1 <= len(shape) <= 8"),
    ],
)
def test_the_host_takes_only_what_is_proved(tmp_path, body, taken):
    (variant,) = opdsl.emit_spec(spec(ALONG + body), tmp_path).variants
    assert "dim = -1" in variant.params
    assert taken in variant.reason if taken else "shape = [shape_0, shape_1]" in variant.params


def test_a_setting_that_means_something_else_gets_its_own_variant(tmp_path):
    body = """output y: f32[...] = max(x, dim) if dim >= 0 else min(x, dim)
      cases "{index}" { (shape, dim) = ([4, 8], 0) | ([3, 4, 5], 2) | ([3, 4, 5], -2) }"""
    report = opdsl.run_spec(spec(ALONG + body), tmp_path)
    assert report
    assert [variant.params for variant in report.variants] == ["", "dim = -2"]


def test_lists_of_any_length_keep_the_cores_busy(tmp_path):
    project = Project(NORMS, tmp_path)
    (empty,) = opdsl.eval_spec(project.spec, tmp_path / "empty", settings={"shapes": []})
    assert project.program.run([empty.folder])
    for shapes in ([[]], [[0]], [[3], [2, 0], [5]]):
        project.run(shapes=shapes)
    project.run(shapes=[[3], [40000], [2, 3, 4], [50, 700], [1]], cores=6)
    for shapes in ([[2000]] * 48, [[60000], [9, 4000]]):
        assert project.run(shapes=shapes, cores=8).balance > 0.8

    # The names of the members' files come from the manifest.
    (case,) = opdsl.eval_spec(project.spec, tmp_path / "case", settings={"shapes": [[5], [6], [7]]})
    manifest, old = case.folder / "manifest.json", "input/input_x_2.bin"
    manifest.write_text(manifest.read_text().replace(old, r"\u540d\u00e9\ud840\udc00.bin"))
    (case.folder / old).rename(case.folder / "名é𠀀.bin")
    project.program.run([case.folder])
    got, golden = (
        np.fromfile(case.folder / x / "output/golden_y_2.bin", "f4") for x in ("actual", "")
    )
    assert np.allclose(got, golden, atol=1e-4)


@pytest.mark.parametrize(
    "value",
    [
        "each * len(x) for each in x",
        "each + sum(x[0]) for each in x",
        "each * at for at, each in enumerate(x)",
        "each for each in x if each.ndim == 1",
        "each for each in x[::-1]",
    ],
)
def test_members_that_are_not_treated_alike_keep_a_variant_for_each_length(tmp_path, value):
    body = f"dim sizes = [3, 4]; input x: f32[n] for n in sizes; output y: f32[...] = {value}"
    (variant,) = opdsl.emit_spec(spec(body), tmp_path).variants
    assert variant.params == "sizes = [sizes_0, sizes_1]"


def test_a_zip_of_the_specs_own_is_not_trusted(tmp_path):
    text = """fn zip(a, b) = [[a[0], each] for each in b]
      op t { dim sizes = [3, 4]; input x: f32[n] for n in sizes
        output y: f32[...] = sum(a) + b for a, b in zip(x, x) }"""
    (variant,) = opdsl.emit_spec(opdsl.SpecText(text), tmp_path).variants
    assert variant.params == "sizes = [sizes_0, sizes_1]"


REGISTERED = """#include "op_host/t_custom.cpp"
#include "trial.h"
using namespace opdsl::t_custom;
using namespace ge;
void Try(Trial call) {
    if (!call.Infers()) return;
    std::cout << (call.Tiles() ? "tiled" : "refused");
    for (auto& out : call.Outputs()) {
        std::cout << " |";
        for (int64_t extent : out.origin.sizes) std::cout << " " << extent;
    }
    std::cout << "\\n";
}
"""


def registered(body, driver, folder, build):
    project = opdsl.emit_spec(spec(body), folder / "project", style="registered")
    return build(REGISTERED + driver, project.folder)(cores=4)


def test_a_registered_host_reads_lists_and_dims_off_the_inputs(tmp_path, build):
    body = """input w: f32[replaced(shape, dim, K)]
      output y: f32[...] = concat([x, w], dim); output s: f32[...] = sum(x, dim)"""
    driver = """void With(gert::Shape x, gert::Shape w, int64_t dim) {
        Try({{{0, {DT_FLOAT, x}}, {1, {DT_FLOAT, w}}}, {&dim}});
    }
    int main() {
        With({2, 3, 4, 5}, {2, 9, 4, 5}, 1), With({7}, {2}, -1), With({-1, 3}, {-1, 2}, 1);
        With({2, 3, 4}, {3, 2, 4}, 2), With({2, 3}, {2}, 1), With({2, 3}, {2, 3}, 2);
    }"""
    done = registered("dim K = 2\n" + ALONG + body, driver, tmp_path, build)
    assert done.output.splitlines() == [
        "TCustom: in x/1 in w/1 out y/1 out s/1 attr dim?/Int=-1 on ascend910b",
        "tiled | 2 12 4 5 | 2 4 5",
        "tiled | 9 |",
        "refused | -1 -1 | -1",
        "refused | 2 3 8 | 2 3",
        "refused | 2 4 | 2",
    ]
    assert done.messages.count("`w` does not have the shape") == 2
    assert done.messages.count("no variant takes") == 1


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ("dim: int = 0", "int64_t dim = -2;"),
        ("dim = [0]", "int64_t axis = -2; gert::ContinuousVector dim = {&axis, 1};"),
    ],
)
def test_a_bool_that_changes_only_a_shape_is_left_to_the_host(tmp_path, build, declared, given):
    body = f"""dim shape = [4, 8]; param {declared}, keep = false; input x: f32[shape]
      output y: f32[...] = sum(x, dim, keep)"""
    driver = """int main() { for (bool keep : {false, true}) {
        GIVEN
        Try({{{0, {DT_FLOAT, {2, 3, 4}}}}, {&dim, &keep}});
    } }"""
    done = registered(body, driver.replace("GIVEN", given), tmp_path, build)
    assert done.output.splitlines()[1:] == ["tiled | 2 4", "tiled | 2 1 4"]


def test_a_registered_list_is_dynamic(tmp_path, build):
    driver = """void With(std::vector<gert::Tensor> later, std::vector<float> weights) {
        const gert::ContinuousVector list = {weights.data(), weights.size()};
        Try({{{1, {DT_FLOAT, {1}}}}, {&list}, later});
    }
    int main() {
        const gert::Tensor first(DT_FLOAT, {2, 3}), second(DT_FLOAT, {9});
        With({first}, {1}), With({first, second, {DT_FLOAT, {4, 5, 6}}}, {1, 2, 3}), With({}, {});
        With({first, second}, {1}), With({first, {DT_FLOAT16, {9}}}, {1, 2}), With({}, {1});
    }"""
    done = registered(NORMS, driver, tmp_path, build)
    assert done.output.splitlines() == [
        "TCustom: in x*/1 in bias/1 out y*/1 attr weights/ListFloat on ascend910b",
        "tiled | 2 3",
        "tiled | 2 3 | 9 | 4 5 6",
        "tiled",
    ]
    assert done.messages.count("no variant takes") == 3


@pytest.mark.parametrize(("dim", "is_folded"), [(0, True), (-2, False)])
def test_an_estimate_proves_a_folding_just_for_its_own_case(dim, is_folded):
    text = spec(ALONG + "output y: f32[...] = max(x, dim) if dim >= 0 else min(x, dim)")
    (estimate,) = opdsl.estimate_spec(text, settings={"shape": [3, 4, 5], "dim": dim})
    assert ("#shape_axis" in estimate.stages[0]) == is_folded
