"""`op.estimate` and `opdsl estimate`."""

import re

import numpy as np
import pytest

import opdsl
from opdsl.support.estimates import Pipe

ADD = opdsl.SpecText("""op add {
  dim N = 64
  input  x: f32[N]
  input  y: f32[N]
  output z: f32[N] = x + y
}""")


def empty(*shape, dtype=np.float32):
    return np.broadcast_to(np.zeros((), dtype), shape)


def test_a_large_sum_takes_about_as_long_as_its_bytes_need_and_says_that_it_is_an_estimate():
    x = empty(1 << 30)
    estimate = opdsl.load(ADD).estimate(x, x)
    published = 3 * 4 * 2**30 / 1410e3  # microseconds, at the speed that copies reach
    assert estimate.microseconds == pytest.approx(published, rel=0.05)
    assert 0.9 * estimate.microseconds < estimate.limit < estimate.microseconds
    assert str(estimate).startswith(
        f"estimated {estimate.microseconds:,.1f} µs, bound by global memory\n"
    )


def test_a_chip_without_rates_is_refused(cli):
    output = cli("estimate add --arch 2002", status=2).output
    assert "too little is published of 2002" in output
    assert "choose 2201 or 3510" in output


def test_inputs_bypass_l2_only_where_results_would_be_pushed_out():
    op = opdsl.load(ADD)
    small, large = (op.estimate(x, x) for x in (empty(1 << 22), empty(1 << 25)))
    assert "L2 is bypassed" not in small.stages[0]
    assert "L2 is bypassed for x, y" in large.stages[0]
    published = 187.7  # for as many bytes, in the vendor's add that bypasses L2
    assert large.microseconds == pytest.approx(published, rel=0.1)


def test_a_small_case_starts_few_cores_and_is_bound_by_the_launch():
    estimate = opdsl.load(ADD).estimate(empty(8192), empty(8192))
    assert int(re.search(r"on (\d+) cores", estimate.stages[0])[1]) <= 8
    assert estimate.bound == "the launch"


def test_memory_serves_only_the_rows_of_a_slice_and_nothing_of_a_fresh_workspace():
    sliced = "op cut { dim M = 2; input x: f32[2 * M, 1024]; output y: f32[...] = x[::2, :1000] }"
    widened = """op widened {
      dim K = 16, N = 16; input x: f16[64, K]; input w: i8[K, N]; input scale: f16[N]
      output y: f32[...] = matmul(x, cast(w, f16) * scale, f32)
    }"""
    factors = empty(64, 4096, dtype=np.float16), empty(4096, 4096, dtype=np.int8)
    for spec, inputs, size in [
        (sliced, [empty(2048, 1024)], 1024 * 4096),
        (widened, [*factors, empty(4096, dtype=np.float16)], 4096 * (4096 + 128)),
    ]:
        estimate = opdsl.load(opdsl.SpecText(spec)).estimate(*inputs)
        assert estimate.memory * estimate.microseconds == pytest.approx(size / 1410e3, rel=0.1)


def test_the_one_group_that_has_rows_in_a_panel_is_not_sampled_away():
    spec = opdsl.SpecText("""op grouped {
      dim G = 16, M = 8192, K = 1024, N = 8192
      input x: f16[M, K]; input w: f16[G, K, N]; input ends: i64[G]
      output y: f32[M, N] = exp(grouped_matmul(x, w, ends, f32))
    }""")
    (estimate,) = opdsl.estimate_spec(spec)
    multiplying = 8192 * 1024 * 8192 / 16**3 / 24 / 1850  # a fractal a cycle on each cube core
    assert estimate.limit == pytest.approx(multiplying, rel=0.1)


def test_the_costliest_line_and_an_assumption_about_data_are_named():
    spec = opdsl.SpecText("""op picked {
      dim N = 9, K = 8, R = 4
      input table: f32[N, K]
      input ids: i32[R]
      rows = table[ids] + 1
      waves = sin(rows) * cos(rows)
      output y: f32[R, K] = waves * 2
    }""")
    estimate = opdsl.load(spec).estimate(empty(1000, 1001), empty(200, dtype=np.int32))
    assert estimate.lines[0].text.startswith("waves =")
    assert estimate.lines[0].place.endswith(":6")
    assert "assumes that the indices into `table` are spread evenly" in str(estimate)


TWO_PASSES = opdsl.SpecText("""op passes {
  dim N = 8000000
  input  x: f32[N]
  output y: f32[] = sum(sqrt(exp(x * max(x)) + 1) / (x + 2))
}""")


def test_memory_rests_while_a_second_pass_computes():
    (estimate,) = opdsl.estimate_spec(TWO_PASSES)
    assert estimate.memory + estimate.pipes[Pipe("vector", "V")] < 1.1


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["2201", "3510"])
@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("add", {"N": 50_000_001}),
        ("rms_norm", {"M": 1001, "K": 1000}),
        ("layer_norm", {"M": 3, "K": 400_000}),
        (TWO_PASSES, {}),
        ("cann_bench/maximum", {"shape1": "[2000000,3]", "shape2": "[1,3]"}),
        ("matmul", {"M": 1024, "K": 2048, "N": 1024}),
    ],
)
def test_it_starts_the_hosts_cores_and_agrees_with_the_timeline(tmp_path, spec, settings, arch):
    options = {"settings": settings, "arch": arch, "tier": "fused"}
    (estimate,) = opdsl.estimate_spec(spec, **options)
    (case,) = opdsl.run_spec(spec, tmp_path, profile=True, arithmetic=False, **options).cases
    assert estimate.microseconds == pytest.approx(case.timeline.microseconds, rel=0.15)
    assert f" on {sum(core.copies > 0 for core in case.counters.cores)} cores" in estimate.stages[0]


@pytest.mark.parametrize("step", ["m / sum(m, 1, true)", "m + sum(m, 0, true)"])
def test_a_loop_that_an_attr_counts_takes_that_many_turns(step):
    op = opdsl.load(
        opdsl.SpecText(f"""op repeated {{
          dim B = 1, N = 1; attr turns: i32 = 1
          input x: f32[B, N]
          m = x
          repeat turns {{ m = {step} }}
          output y: f32[B, N] = m
        }}""")
    )
    none, few, many = (op.estimate(empty(900, 16), turns=n) for n in (0, 100, 300))
    gained = [each.microseconds - none.microseconds for each in (few, many)]
    assert gained[1] == pytest.approx(3 * gained[0], rel=0.05)
    assert not many.assumptions


def test_no_pipe_is_busy_for_longer_than_the_kernel_takes():
    """The copies of a chunk are a loop of their own, during which the products run ahead."""
    spec = opdsl.SpecText("""op gradient {
      dim H = 3, W = 3
      input x: f16[1, 32, H + 2, W + 2]; input grad: f16[1, 64, H, W]
      output y: f32[...] = conv_filter_gradient(x, grad, [3, 3], acc = f32)
    }""")
    x, grad = (empty(1, *x, dtype=np.float16) for x in [(32, 2002, 32), (64, 2000, 30)])
    assert max(opdsl.load(spec).estimate(x, grad).pipes.values()) <= 1


@pytest.mark.sweep
def test_a_core_that_must_renew_the_places_that_it_holds_sets_the_time(tmp_path):
    spec, sizes = "cann_bench/resize_bilinear", {"C": 8, "H": 256, "W": 256}
    options = {"settings": sizes | {"output_size": [384, 384]}, "arch": 3510}
    (estimate,) = opdsl.estimate_spec(spec, **options)
    (case,) = opdsl.run_spec(spec, tmp_path, profile=True, **options).cases
    assert estimate.microseconds == pytest.approx(case.timeline.microseconds, rel=0.15)


@pytest.mark.sweep
def test_groups_whose_ends_are_dims_are_not_taken_to_be_equal():
    settings = {"T": "f16", "K": 256, "N": 128, "group_list": "[16,32,48,512]", "split_item": 2}
    (estimate,) = opdsl.estimate_spec("cann_bench/grouped_matmul", settings=settings)
    assert "the groups are of equal size" not in estimate.assumptions


@pytest.mark.sweep
def test_positions_that_the_host_refuses_are_refused():
    op = opdsl.load("cann_bench/resize_bilinear")
    with pytest.raises(opdsl.OpdslError, match="positions in 32 bits"):
        op.estimate(empty(1, 1, 4, 8), output_size=[1_100_000_000, 2])
