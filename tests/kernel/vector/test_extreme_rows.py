"""The library's guards against overflow and cancellation hold in its kernels too."""

import ml_dtypes
import numpy as np
import pytest

import opdsl

SPEC = """op guarded {
  dim M = 1, K = 1
  param T: f32 | bf16 | f16
  attr eps: f32 = 1e-6
  input  x:       T[M, K]
  output average: T[M] = mean(x, -1, acc = T)
  output rms:     T[M, K] = rms_norm(x, eps = eps)
  output layer:   T[M, K] = layer_norm(x, eps = eps)
  cases "{T}" { T = f32 | bf16 | f16 }
}"""


def rows(dtype, length):
    top, chance = float(ml_dtypes.finfo(dtype).max), np.random.default_rng(0)
    sizes = np.array([top, 2.0 ** int(np.log2(top) * 0.8), 1000.7, 100, 0.1, top**-0.8])[:, None]
    shapes = [
        np.ones(length),
        -np.ones(length),
        chance.uniform(-1, 1, length),
        chance.uniform(0.5, 1, length),
    ]
    return np.concatenate([sizes * shape for shape in shapes]).astype(dtype)


@pytest.mark.parametrize(
    ("T", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16), ("f16", np.float16)]
)
@pytest.mark.parametrize(("length", "eps"), [(33, 1e-6), (1024, 1e-36)])
def test_means_and_norms(bench, T, dtype, length, eps):
    kernel, x = bench(SPEC), rows(dtype, length)
    assert len(kernel.fused) == 3
    kernel.run(
        inputs={"x": x.view(np.uint16) if T == "bf16" else x}, T=T, M=len(x), K=length, eps=eps
    )
    assert np.isfinite(kernel.result(dtype).astype(float)).all()
    assert not kernel.result(dtype, "golden_layer.bin").reshape(x.shape)[:12].any()


def test_a_softmax_of_more_elements_than_f16_can_count(bench):
    kernel = bench("""op long {
      input  x: f16[1, 70000] ~ constant(100)
      output y: f16[1, 70000] = masked_softmax(x, acc = f32)
    }""")
    kernel.run()
    assert set(kernel.result(np.float16).tolist()) == {float(np.float16(1 / 70_000))}


def test_scales_and_steps_beyond_their_dtype(bench):
    kernel = bench("""op far {
      input  x:     f32[2, 16] ~ uniform(-3e38, 3e38)
      input  h:     f16[2, 16] ~ uniform(-200, 200)
      output scale: f32[2, 1] = asymmetric_scale(x, u8)[0]
      output q:     i32[2, 16] = quantise(h, 2 ** -10, i32)
    }""")
    kernel.run()
    assert np.isfinite(kernel.result(np.float32)).all()
    assert 65_504 < kernel.result(np.int32, "golden_q.bin").max() <= 204_800


@pytest.mark.parametrize(
    ("T", "size", "call", "faults"),
    [
        ("f16", 100, "mean(x, -1, true, f16)", [np.inf, 65_504 / 1024]),
        ("f32", 3e38, "mean(x, -1, true)", [np.inf, 2.9e38]),
        ("f32", 1e30, "rms_norm(x)[:, :1]", [0, 1.001]),
        ("f32", 1e-30, "rms_norm(x, eps = 0)[:, :1]", [np.inf, 1.001]),
    ],
)
def test_a_kernel_without_the_guard_fails(workdir, T, size, call, faults):
    spec = f"op t {{ input x: {T}[2, 1024] ~ constant({size}); output y: {T}[2, 1] = {call} }}"
    opdsl.eval_spec(opdsl.SpecText(spec), "case")
    for fault in faults:
        np.full(2, fault, f"float{T[1:]}").tofile("case/output/output.bin")
        assert opdsl.verify_results("case").files[0].wrong == 2
