"""One variant for every permutation and strided slice, run at settings it was not emitted for."""

import itertools
import json
import random

import numpy as np
import pytest

import opdsl
from opdsl import sim

MOST = 2**63 - 1
OTHER_CHIPS = [("i8", "2201"), ("i64", "2201"), ("f16", "3510"), ("f32", "2002")]
CHIPS = [("i32", "2201"), *(pytest.param(*each, marks=pytest.mark.sweep) for each in OTHER_CHIPS)]
NUMPY = {"i8": "i1", "i32": "i4", "i64": "i8", "f16": "f2", "f32": "f4"}


class Project:
    def __init__(self, spec, folder, dtype, arch="2201"):
        self.folder, self.dtype = folder, dtype
        emitted = opdsl.emit_spec(spec, folder / "kernel", settings={"T": dtype}, arch=arch)
        (self.variant,) = emitted.variants
        self.program = sim.build(folder / "kernel", arch)

    def run(self, shape, **settings):
        """The input and the flat result. The case is written here, so that the spec has no say."""
        x = np.random.default_rng(shape).integers(-99, 99, shape).astype(NUMPY[self.dtype])
        case = self.folder / "case"
        (case / "input").mkdir(parents=True, exist_ok=True)
        x.tofile(case / "input/input_x.bin")
        manifest = {"settings": {"T": self.dtype, "shape": shape, **settings}}
        (case / "manifest.json").write_text(json.dumps(manifest))
        self.program.run([case], cores=3)
        return x, np.fromfile(case / "actual/output/golden.bin", x.dtype)


@pytest.mark.parametrize(("dtype", "arch"), CHIPS)
def test_every_permutation(tmp_path, dtype, arch):
    project, rng = Project("cann_bench/transpose", tmp_path, dtype, arch), random.Random(0)
    assert project.variant.params == f"T = {dtype}"
    cases = [([3, 5, 2, 37], list(perm)) for perm in itertools.permutations(range(4))]
    cases += [([], []), ([9], [-1]), ([3, 0, 2], [2, 0, 1]), ([300, 170], [-1, 0])]
    cases += [([2] * 8, [7, 6, 5, 4, 3, 2, 1, 0]), ([2] * 8, [0, 2, 4, 6, 1, 3, 7, 5])]
    cases += [(rng.choices([1, 2, 3], k=n), rng.sample(range(n), n)) for n in [5, 6, 7, 8] * 3]
    for shape, perm in cases:
        x, y = project.run(shape, perm=perm)
        assert np.array_equal(y, x.transpose(perm).ravel()), (shape, perm)
    for perm, message in [([0, 0], "each axis"), ([0], "each axis"), ([0, 2], "no axis 2")]:
        with pytest.raises(sim.KernelError, match=message):
            project.run([2, 3], perm=perm)


def as_settings(index):
    """A NumPy index, as TensorFlow writes it."""
    tests = {
        "begin_mask": lambda item: isinstance(item, slice) and item.start is None,
        "end_mask": lambda item: isinstance(item, slice) and item.stop is None,
        "ellipsis_mask": lambda item: item is ...,
        "shrink_axis_mask": lambda item: isinstance(item, int),
        "new_axis_mask": lambda item: item is None,
    }
    masks = {name: sum(test(x) << at for at, x in enumerate(index)) for name, test in tests.items()}
    parts = [x if isinstance(x, slice) else slice(x if isinstance(x, int) else 0, 0) for x in index]
    return masks | {
        "begin": [part.start or 0 for part in parts],
        "end": [part.stop or 0 for part in parts],
        "strides": [1 if part.step is None else part.step for part in parts],
    }


def drawn_index(shape, rng):
    def item(size):
        if size and rng.random() < 0.2:
            return rng.randrange(-size, size)
        start, stop = (rng.choice([None, None, rng.randint(-size - 2, size + 2)]) for _ in "ab")
        return slice(start, stop, rng.choice([1, 1, 1, -1, 2, -2, 3, -5, 9, 40]))

    index, at = list(map(item, shape)), rng.randint(0, len(shape))
    if rng.random() < 0.4:
        index[at : at + rng.randint(0, 2)] = [...]
    if rng.random() < 0.3:
        index.insert(rng.randint(0, len(index)), None)
    return tuple(index)


@pytest.mark.parametrize(("dtype", "arch"), CHIPS)
def test_every_strided_slice(tmp_path, dtype, arch):
    project, rng = Project("cann_bench/strided_slice", tmp_path, dtype, arch), random.Random(0)
    assert project.variant.params == f"T = {dtype}"
    shapes = [[rng.choice([1, 2, 5, 6]) for _ in range(n % 5)] + [83] for n in range(80)]
    cases = [(shape, drawn_index(shape, rng)) for shape in [*shapes, [4, 0, 3], [3] * 8]]
    cases += [([7], np.s_[1:MOST:MOST,]), ([7, 3], np.s_[MOST : -MOST - 1 : -1, ::-MOST])]
    cases += [([], ()), ([50000], np.s_[::-3,]), ([200, 300], np.s_[::-1, 7::2])]
    for shape, index in cases:
        x, y = project.run(shape, **as_settings(index))
        assert np.array_equal(y, np.ravel(x[index])), (shape, index)
    for index, message in [((slice(0, 1, 0),), "a step other than 0"), ((4,), "no index 4")]:
        with pytest.raises(sim.KernelError, match=message):
            project.run([4], **as_settings(index))


@pytest.mark.sweep
def test_a_view_of_ones_own_with_steps_around_it(tmp_path):
    text = """fn reversed_on(x, axes) {
      for axis in axes { x = flip(x, axis) }
      return x
    }
    op t {
      dim shape = [4, 8], K = 1; param T: i32; param axes = [0], copies = 2; attr gain: i32 = 3
      input x: T[shape]
      require 1 <= copies < 9, "{copies} copies of {x.shape} are too many"
      wide = broadcast(reversed_on(x, axes)[..., K:, none], shape[:-1] + [shape[-1] - K, copies])
      output y: T[...] = abs(reshape(swapaxes(wide, 0, -2), [-1]) * gain)
    }"""
    project = Project(opdsl.SpecText(text), tmp_path, "i32")
    for shape, axes, copies in [([5], [], 1), ([3, 4, 50], [-1, 0], 3), ([2, 9], [1, 1, 0], 8)]:
        x, y = project.run(shape, K=2, axes=axes, copies=copies, gain=-2)
        for axis in axes:
            x = np.flip(x, axis)
        assert np.array_equal(y, abs(x[..., 2:].swapaxes(0, -1).repeat(copies) * -2))
    with pytest.raises(sim.KernelError, match=r"9 copies of \[5\] are too many"):
        project.run([5], K=2, axes=[], copies=9, gain=1)


@pytest.mark.parametrize(
    "body",
    [
        "output y: f32[...] = transpose(x, perm) * len(perm)",
        "output y: f32[...] = transpose(x * 2, perm)",
        "twice = transpose(x, perm) * 2; output y: f32[...] = cast(twice, f32)",
        "output y: f32[...] = transpose(x, perm) + cast(arange(3), f32)",
        "output y: f32[...] = reshape(transpose(x, perm), [-1])[1:]",
        "output y: f32[...] = take(x, perm)",
        "output y: f32[...] as transposed if perm[0] == 0 = transpose(x, perm)",
    ],
)
def test_what_is_more_than_a_view_keeps_its_params(tmp_path, body):
    text = f"op t {{ dim N = 4; param perm = [1, 0]; input x: f32[3, N]; {body} }}"
    (variant,) = opdsl.emit_spec(opdsl.SpecText(text), tmp_path).variants
    assert variant.params == "perm = [1, 0]"


@pytest.mark.sweep
def test_a_registered_host_infers_the_shape_for_any_permutation(tmp_path, build):
    driver = """#include "op_host/transpose_custom.cpp"
    #include "trial.h"
    using namespace opdsl::transpose_custom;
    void With(gert::Shape x, std::vector<int64_t> perm) {
        const gert::ContinuousVector list = {perm.data(), perm.size()};
        Trial call({{0, {ge::DT_FLOAT, x}}}, {&list});
        call.Infers();
        std::cout << (call.Tiles() ? "tiled" : "refused");
        for (int64_t size : call.node.outputs.tensors[0].origin.sizes) std::cout << " " << size;
        std::cout << "\\n";
    }
    int main() {
        With({2, 3, 4}, {2, 0, 1}), With({7}, {0}), With({-1, 3}, {1, 0}), With({2, 3}, {1, 1});
    }"""
    project = opdsl.emit_spec("cann_bench/transpose", tmp_path, cases=["f32"], style="registered")
    done = build(driver, project.folder)(cores=4)
    assert done.output.splitlines()[1:] == ["tiled 4 2 3", "tiled 7", "refused -1 -1", "refused -2"]
    assert "[1, 1] does not name each axis of [2, 3] once" in done.messages


def test_an_index_of_0_counts_from_the_end_that_its_formula_says(tmp_path):
    text = """op t {
      dim N = 6, K = 1, J = 1; param T: i32; param way = 0
      input x: T[N]
      bounds = [-K, 2 - K, -(K % 3), (0 - K) // 2, K - K, -x[:K].size, -x[1:].size + N - 1, -K * J]
      output y: T[...] = x[:bounds[way]]
    }"""
    project = Project(opdsl.SpecText(text), tmp_path, "i32")
    stops = {(0, 0): 6, (0, 2): 4, (1, 2): 0, (1, 1): 1, (2, 3): 6, (2, 4): 5, (3, 0): 6}
    stops |= {(3, 3): 4, (4, 2): 0, (5, 0): 6, (5, 2): 4, (6, 0): 0, (7, 0): 6}
    for (way, K), stop in stops.items():
        x, y = project.run([6], N=6, K=K, J=1, way=way)
        assert np.array_equal(y, x[:stop]), (way, K)
    with pytest.raises(sim.KernelError, match="ends before it starts"):
        project.run([6], N=6, K=3, J=1, way=1)


@pytest.mark.sweep
def test_moves_of_axes_that_a_reshape_has_merged(tmp_path):
    text = """op t {
      dim shape = [4, 6]; param T: i32; param perm = [0, 1], sizes = [4, 6], part = [0, 2, 1]
      input x: T[shape]
      merged = reshape(transpose(x, perm), x.shape if sizes == [4, 6] else sizes)
      output y: T[...] = sliced(swapaxes(merged, 0, 1), 1, part[0], part[1], part[2])
    }"""
    project, taken = Project(opdsl.SpecText(text), tmp_path, "i32"), set()
    for part in itertools.product([0, 1, 4, 11], [-13, 3, 8, 12], [1, 2, 4, 5, -1, -2]):
        try:
            x, y = project.run([4, 3, 5], perm=[1, 0, 2], sizes=[12, 5], part=part)
        except sim.KernelError as refusal:
            assert "emit a case that has them" in str(refusal)
            continue
        taken.add(part)
        assert np.array_equal(y, x.swapaxes(0, 1).reshape(12, 5).T[:, slice(*part)].ravel()), part
    assert taken >= {(0, 12, 1), (4, 12, 1), (1, 12, 2), (1, 12, 4), (1, 3, 1), (11, -13, -1)}


def test_more_axes_than_a_view_walks_get_a_variant_of_their_own(tmp_path):
    text = """op t {
      param perm = [8, 7, 6, 5, 4, 3, 2, 1, 0]; input x: i32[512]
      output y: i32[512] = reshape(transpose(reshape(x, [2] * 9), perm), [512])
    }"""
    (variant,) = opdsl.emit_spec(opdsl.SpecText(text), tmp_path).variants
    assert variant.params.startswith("perm = [8, 7")
