"""Every tier gives the spec's infinities, NaN and limits, whichever mode its kernel inherits."""

import math

import numpy as np
import pytest

import opdsl
from opdsl import sim

SQUARES = """op squares {
  input x: f16[64]
  input n: i32[64] ~ integers(-100000, 100000)
  wide = cast(x, f32) * cast(x, f32)
  output plain: f16[64] = cast(wide, f16)
  output limited: f16[64] = cast(wide, f16, saturate = true)
  output whole: f16[64] = cast(n, f16)
  output held: f16[64] = cast(n, f16, saturate = true)
  output lost: f16[64] = cast(1 / cast(exp(x), f32), f16)
}"""
PRODUCTS = """op products {
  dim M = 20, N = 32
  param way: plain | saturated | rectified, L: ND | NZ
  input a: f16[M, 64]
  input b: f16[64, N] ~ uniform(1, 2)
  sums = matmul(a, b, acc = f32)
  if way == rectified { sums = relu(sums) }
  output c: f16[M, N] as L = cast(sums, f16, saturate = way != plain)
  cases "{way}_{L}" { (way, L) = %s }
}"""
CLIPPED = """op clipped {
  dim B = 3, M = 37, N = 150
  param L: ND | NZ, shares_b = false, rectifies = false
  input a: f16[B, M, 16]
  input b: f16[1 if shares_b else B, 16, N] ~ uniform(1, 2)
  input bias: f16[N] ~ uniform(-1, 1)
  sums = matmul(a, b, acc = f32) + cast(bias, f32)
  if rectifies { sums = relu(sums) }
  output c: f16[B, M, N] as L = cast(clip(sums, f16.min, f16.max), f16)
  cases "{index}" { (L, shares_b, rectifies) = (ND, false, false) | (NZ, false, false) | %s }
}"""
SCANS = """op scans {
  param limits = false
  input x: f16[2, 16]
  output y: f16[2, 16] = cast(cumsum(x, 1, f32), f16, saturate = limits)
  cases "{limits}" { limits = false | true }
}"""
SIGNS = """op signs {
  input x: f16[2, 16]
  output y: f16[2, 16] = cast(log10(softmax(cast(x, f32))), f16)
}"""
ANGLES = """op angles {
  dim M = 5, K = 37
  input x: f32[M, K] ~ any_bits
  input row: f32[K] ~ uniform(-1e6, 1e6)
  output waves: f32[M, K] = sin(x) * cos(row)
  output slopes: f32[M, K] = tan(x)
  output ends: f32[M] = cos(max(abs(x), -1))
}"""


@pytest.fixture
def run(tmp_path):
    """Returns each case's first result, once `verify` has passed them all."""

    def run_all(text, arch, tier, ub_bytes=None, **inputs):
        files = {name: tmp_path / f"{name}.npy" for name in inputs}
        for name, values in inputs.items():
            np.save(files[name], np.array(values, "f2"))
        spec = opdsl.SpecText(text)
        project = opdsl.emit_spec(spec, tmp_path / "kernel", arch=arch)
        assert {variant.tier for variant in project.variants} == {tier}
        assert not any("unlike" in variant.reason for variant in project.variants)
        folders = [
            case.folder for case in opdsl.eval_spec(spec, tmp_path / "cases", input_files=files)
        ]
        sim.build(project.folder, arch).run(folders, cores=2, ub_bytes=ub_bytes)
        for folder in folders:
            assert (verdict := opdsl.verify_results(folder, folder / "actual", padding=False)), (
                verdict
            )
        return [np.fromfile(folder / "actual/output/golden.bin", "f2") for folder in folders]

    return run_all


@pytest.mark.parametrize("arch", ["2201", "2002", "3002", "3003"])
def test_one_fused_kernel_overflows_and_saturates(run, arch):
    (plain,) = run(SQUARES, arch, "fused", x=[255, 256, -400, math.nan] * 16)
    np.testing.assert_array_equal(plain[:4], [65024, math.inf, math.inf, math.nan])


@pytest.mark.parametrize("arch", ["2201", "3510"])
def test_a_matmul_saturates_its_finished_sums_or_none(run, arch):
    a = np.full((20, 64), 0.5)
    a[1], a[2], a[3, 0], a[4, 0] = 2000, -2000, math.nan, math.inf
    forms = "(plain, ND) | (saturated, ND) | (rectified, ND)"
    results = [c.reshape(20, 32)[1:5, 0] for c in run(PRODUCTS % forms, arch, "library", a=a)]
    expected = [
        [math.inf, -math.inf, math.nan, math.inf],
        [65504, -65504, 0, 65504],
        [65504, 0, 0, 65504],
    ]
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("arch", ["2201", "3510", "3002", "3003"])
def test_a_clipped_matmul_limits_its_infinities_and_keeps_its_nan(run, arch):
    a = np.resize([5000, -5000, math.nan, math.inf, -math.inf], (3, 37, 1)).repeat(16, -1)
    has_relu = arch in ("2201", "3510")
    last = f"(ND, true, {str(has_relu).lower()})"
    plain, _, tall = run(CLIPPED % last, arch, "library", ub_bytes=4096, a=a)
    expected = np.resize([65504, -65504, math.nan, 65504, -65504], 3 * 37).repeat(150)
    np.testing.assert_array_equal(plain, expected)
    np.testing.assert_array_equal(tall, np.maximum(expected, 0) if has_relu else expected)


def test_a_matmul_on_2002_overflows_by_a_cast_of_its_own(run):
    a = np.full((20, 64), 0.5)
    a[1], a[2] = 2000, -2000
    plain, _ = run(PRODUCTS % "(plain, ND) | (plain, NZ)", "2002", "library", a=a)
    assert plain.reshape(20, 32)[1:3, 0].tolist() == [math.inf, -math.inf]


@pytest.mark.parametrize("arch", ["2201", "2002"])
def test_running_sums_overflow_or_saturate(run, arch):
    x = np.zeros((2, 16))
    x[:, :5] = [[65504, 15, 1, -60000, math.nan], [-60000, -60000, 0, 0, 0]]
    plain, limited = (y.reshape(2, 16) for y in run(SCANS, arch, "library", x=x))
    np.testing.assert_array_equal(plain[0, :5], [65504, 65504, math.inf, 5520, math.nan])
    assert (plain[1, 1], limited[1, 1], limited[0, 2], limited[0, 4]) == (
        -math.inf,
        -65504,
        65504,
        0,
    )


@pytest.mark.parametrize(("arch", "tier"), [("2201", "library"), ("2002", "library")])
def test_a_masked_softmax_keeps_its_infinities_and_nan(run, arch, tier):
    (y,) = run(SIGNS, arch, tier, x=[[0] + [-math.inf] * 15, [-math.inf] * 16])
    np.testing.assert_array_equal(y[[0, 1, 16]], [0, -math.inf, math.nan])


def test_circular_functions_take_any_angle(bench):
    kernels = bench(ANGLES)
    kernels.run()
    kernels.run(M=3, K=3000, ub_bytes=32 * 1024)
    x = np.fromfile(kernels.case / "input/input_x.bin", "f4")
    far = np.isfinite(x) & (abs(x) > 65504)
    slopes = kernels.result("f4", "golden_slopes.bin")
    np.testing.assert_allclose(slopes[far], [math.tan(each) for each in x[far].tolist()], rtol=4e-7)


@pytest.mark.parametrize("style", ["direct", "registered"])
@pytest.mark.parametrize(
    ("value", "mode"),
    [
        ("cast(x, f16, saturate = true)", "kSaturate"),
        ("cast(x, f16, saturate = true) * 2", "kToInfinity"),
        ("cast(x, f16)", "kToInfinity"),
    ],
)
def test_a_skeleton_runs_in_the_mode_that_its_spec_means(tmp_path, style, value, mode):
    spec = opdsl.SpecText(f"op t {{ input x: f32[64]; output y: f16[64] = {value} }}")
    opdsl.emit_spec(spec, tmp_path, tier="skeleton", style=style)
    assert f"OverflowMode::{mode});" in (tmp_path / "op_kernel/t_custom.cpp").read_text()
