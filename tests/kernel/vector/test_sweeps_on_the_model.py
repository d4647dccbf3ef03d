"""What only the C++ and the host's own tiling show of scans, sorts and gathers."""

import pytest

import opdsl


def run(body, folder, functions="", **chip):
    report = opdsl.run_spec(opdsl.SpecText(f"op made {{ {body} }}\n{functions}"), folder, **chip)
    assert report, report


def test_a_scan_compares_the_last_row_of_a_full_buffer(tmp_path):
    body = """dim M = 32, K = 8; input x: f32[M, K]
      output y: f32[M, K] = scan(last_positive, x, 0)"""
    run(body, tmp_path, "fn last_positive(a, b) = where(b > 0, b, a)", cores=1)


def test_running_sums_go_to_a_buffer_that_a_sort_has_used(tmp_path):
    body = """dim M = 2, K = 50; input x: f32[M, K]
      output y: f32[M, K] = cumsum(softmax(sort(x, descending = true)), -1)"""
    run(body, tmp_path, cores=2)


def test_nothing_can_be_gathered_from_nothing(tmp_path):
    body = """dim N = 0, K = 5; input x: f32[N, K]; input at: i32[N] ~ constant(0)
      output y: f32[K] = sum(x[at], 0) + cast(arange(K), f32)"""
    run(body, tmp_path, cores=2)


REARRANGING = """op rearranging {
  dim M = 37, K = 150, C = 40, R = 29
  input x: i32[M, K] ~ integers(-1000, 1000)
  input h: f16[K, 2 * M] ~ integers(-9, 9)
  input wide: i64[M, K] ~ integers(-(2 ** 33), 2 ** 33)
  input image: f16[K, C] ~ integers(-9, 9)
  output turned: i32[K, M] = transposed(x)
  output halves: f16[2 * M, K] = transposed(h)
  output pairs: f16[K, M] = h[:, ::2] - h[:, 1::2]
  output sums: i32[M] = sum(x, 1, acc = i32)
  output least: i64[M] = min(wide, 1)
  output peaks: f16[...] = transposed(max_pool(transposed(image), [3], [2], [1, 1]))
  output shrunk: f16[R, R] = take(take(image, arange(R) * K // R, 0), arange(R) * C // R, 1)
}"""


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["2201", "3510"])
def test_transposes_pairs_and_integer_reductions_at_each_way_of_their_helpers(bench, arch):
    kernel = bench(REARRANGING, arch)
    helpers = (kernel.project.folder / "op_kernel/opdsl_helpers.h").read_text()
    assert all(f"void {x}(" in helpers for x in ("Turn", "Unzip", "HalveRows", "PickBlocks"))
    for M, K in [(37, 150), (300, 5), (3, 20), (9, 40), (2, 2500), (260, 64), (4200, 3)]:
        kernel.run(cores=1 + M % 2, M=M, K=K)


FRAMING = """op framing {
  dim C = 3, H = 9, W = 20, size = 3, stride = 1, gap = 1, pad = 1
  input x: f16[C, H, W] ~ integers(-9, 9)
  input last: f16[H, W, C] ~ integers(-9, 9)
  steps, pads, gaps = [stride] * 2, [pad] * 4, [gap] * 2
  output sums: f32[...] = sum(patches(x, [size, 2], steps, pads, gaps), [-2, -1], acc = f32)
  pooled = max_pool(moveaxis(last, -1, 0), [2, size], steps, pads, gaps)
  output peaks: f16[...] = moveaxis(pooled, 0, -1)
}"""


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["2201", "3510"])
def test_windows_that_lie_partly_or_wholly_in_the_padding(bench, arch):
    kernel = bench(FRAMING, arch)
    kernel.run(C=2, H=90, W=150, pad=0)
    kernel.run(C=70, H=9, W=33, stride=2, gap=3, pad=2)
    kernel.run(C=2, H=3, W=5, stride=3, pad=100)
    kernel.run(C=3, H=1, W=1, size=1, pad=1)
    kernel.run(cores=1, C=2, H=40, W=700, size=5, pad=17)
