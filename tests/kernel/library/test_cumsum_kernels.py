"""CumSum kernels on the CPU model. However they are tiled, the order of additions is the spec's."""

import numpy as np
import pytest

import opdsl

FORMS = ("T = f32 | f16", "last_axis = false | true")


@pytest.mark.parametrize(
    "arch, options, shapes",
    [
        ("2201", [], "(M, N) = (1, 1) | (21, 45) | (2, 2503) | (4200, 2) | (260, 141)"),
        ("2002", ["tmp=stack"], "(M, N) = (1, 16) | (260, 304)"),
    ],
)
def test_both_axes_give_the_goldens_bits(stock, built, arch, options, shapes):
    program, folders = built(stock("cumsum", *FORMS, shapes), arch, options)
    for cores, ub_bytes in [(None, None), (3, 24 * 1024)]:
        program.run(folders, cores=cores, ub_bytes=ub_bytes)
        for golden in (path for folder in folders for path in folder.glob("output/golden*")):
            actual = golden.parents[1] / "actual/output" / golden.name
            assert actual.read_bytes() == golden.read_bytes(), actual


def test_a_middle_axis_of_a_batch_against_numpy(built):
    program, (folder,) = built("""op scan { dim B = 5, L = 700, C = 11
      input x: f16[B, L, C] ~ uniform(-9, 9)
      output y: f32[B, L, C] = cumsum(x, 1, f32, linebyline) }""")
    program.run([folder], cores=2, ub_bytes=16 * 1024)
    x = np.fromfile(folder / "input/input_x.bin", np.float16).reshape(5, 700, 11)
    y = np.fromfile(folder / "actual/output/golden.bin", np.float32).reshape(x.shape)
    np.testing.assert_array_equal(y, np.add.accumulate(x.astype(np.float32), 1))


def test_bf16_in_place_in_no_named_order(passes):
    passes("""op scan { dim N = 3001
      input x: bf16[N] ~ uniform(0, 1)
      output y: bf16[N] updates x
      y = cast(cumsum(cast(x, f32), 0), bf16) }""")


def test_sklansky_on_3510_takes_short_and_long_axes(stock, built):
    spec = stock("cumsum", "algorithm = sklansky", FORMS[1], "(M, N) = (37, 45) | (5000, 8)")
    program, cases = built(spec, "3510")
    program.run(cases)
    assert all(opdsl.verify_results(folder, folder / "actual") for folder in cases)
