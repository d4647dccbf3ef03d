"""The softmax APIs on rows whose probabilities underflow, or that have a mask of -inf."""

import numpy as np
import pytest

import opdsl

SPEC = """op tails {
  dim M = 1, K = 1
  param T: f32 | f16, L: ND | NZ, form: plain | ln | log10 | first | later, Stats: lanes | ND
  input x: T[M, K] as L(16) ~ uniform(-103, 0)
  wide = cast(x, f32)
  if form == later {
    input old: T[M, 1] as Stats ~ uniform(-103, -88)
    input earlier: T[M, 1] as Stats ~ uniform(1, 2)
    p, m, s, scale = softmax_flash_update(wide, old, earlier)
    output rescale: T[M, 1] as Stats = scale
  }
  if form == first { p, m, s = softmax_flash(wide) }
  if form in [plain, ln, log10] { p, m, s = softmax_with_stats(wide) }
  output y: T[M, K] as L(16) = cast(log(p) if form == ln else log10(p) if form == log10 else p, T)
  output top: T[M, 1] as Stats = cast(m, T)
  output total: T[M, 1] as Stats = cast(s, T)
  cases "{index}" { (T, L, form, Stats) = %s; (M, K) = %s }
}"""


@pytest.mark.parametrize(
    "arch, options, forms",
    [
        (
            "3510",
            [],
            """(f32, ND, plain, lanes) | (f32, NZ, ln, lanes) | (f32, ND, log10, lanes)
             | (f16, ND, log10, lanes) | (f32, NZ, first, lanes) | (f32, ND, later, ND)""",
        ),
        ("3510", ["reuse_source"], "(f32, ND, ln, lanes) | (f32, ND, later, lanes)"),
    ],
)
def test_a_chip_that_flushes_subnormals_keeps_them(built, arch, options, forms):
    program, folders = built(SPEC % (forms, "(21, 70) | (5, 2100)"), arch, options)
    program.run(folders, cores=2)
    for folder in folders:
        assert (verdict := opdsl.verify_results(folder, folder / "actual", padding=False)), verdict
        # `verify` would let a subnormal be 0.
        for golden in (folder / "output").iterdir():
            expected = np.fromfile(golden, "<u4")
            actual = np.fromfile(folder / "actual/output" / golden.name, "<u4")
            assert actual[expected > 1].all(), golden


@pytest.mark.parametrize("arch, dtype", [("2201", "f32"), ("2201", "f16"), ("3510", "f16")])
def test_a_masked_log_softmax_gives_its_statistics(tmp_path, arch, dtype):
    spec = opdsl.SpecText(SPEC % (f"({dtype}, ND, log10, lanes)", "(1, 16)"))
    stored = {"f32": "<f4", "f16": "<f2"}[dtype]
    np.save(row := tmp_path / "x.npy", np.array([[3] * 10 + [-np.inf] * 6], stored))
    assert opdsl.run_spec(spec, tmp_path / "out", arch=arch, input_files={"x": row})
    for name, expected in (("top", 3), ("total", 10)):
        (result,) = tmp_path.glob(f"out/**/actual/output/golden_{name}.bin")
        assert set(np.fromfile(result, stored)) == {expected}
