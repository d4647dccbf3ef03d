"""Kernels that move little more than their tensors."""

import interpreted
import pytest

import opdsl
from opdsl.kernel.pipeline import compiled, rescheduled
from opdsl.kernel.schedule.choosing import every_schedule


def spec(*lines):
    return "\n".join(["op made {", "dim M = 5, K = 70", *lines, "}"])


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def with_kept_rows(program, target):
    levels = compiled(program, target)
    (stage,) = levels.schedules
    kept = [x for x in every_schedule(stage, target.arch) if x.keeps_rows]
    assert len(kept) > 1
    return rescheduled(levels, stage, kept)


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("layer_norm(x, w)", 1e30),  # at which the first pass cannot tell
        sweep("layer_norm(x, w)", 1),
        sweep("softmax(x, 1) * w", 9),
        sweep("x - max(x * w, 1, true) * w", 1),
    ],
)
def test_rows_that_stay_in_the_buffer(interpret, monkeypatch, formula, size):
    monkeypatch.setattr(interpreted, "compiled", with_kept_rows)
    inputs = f"input x: f32[M, K] ~ normal(0, {size})", "input w: f32[K]"
    text = spec(*inputs, f"output y: f32[M, K] = {formula}")
    assert interpret(text, tier="fused", seeds=range(6))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("softmax", dict(shape=[1, 1_048_583], dim=1)),
        ("group_norm", dict(N=5, C=48, rest=[65, 65], num_groups=6)),
        ("dilation_2d", dict(N=2, H=96, W=96, C=64, Kh=3, Kw=3)),
    ],
)
def test_a_million_elements_stream(tmp_path, name, settings):
    report = opdsl.run_spec(f"cann_bench/{name}", tmp_path, settings=settings)
    assert report, report
    files = [*tmp_path.glob("input/*.bin"), *tmp_path.glob("output/*.bin")]
    counters, least = report.cases[0].counters, sum(file.stat().st_size for file in files)
    assert counters.bytes_read + counters.bytes_written <= 1.1 * least
    assert counters.balance >= 0.85
