"""An output in the memory of its input. No core may read what another is replacing."""

import interpreted
import pytest

from opdsl.kernel.pipeline import compiled, rescheduled
from opdsl.kernel.schedule.choosing import every_schedule


def spec(given, value):
    return f"""op made {{
      dim M = 5, K = 96
      {given}
      output y: f32[x.shape] updates x = {value}
    }}"""


@pytest.fixture
def without_rows(monkeypatch):
    """Keeps the first schedule whose tile is one long line, and that has a switch."""

    def keep(switch):
        def compile_with(program, target):
            levels = compiled(program, target)
            (stage,) = levels.schedules
            lines = (x for x in every_schedule(stage, target.arch) if not x.rows)
            own = next(x for x in lines if "#K" in x.columns and getattr(x, switch))
            return rescheduled(levels, stage, [own])

        monkeypatch.setattr(interpreted, "compiled", compile_with)

    return keep


def test_a_second_try_at_the_statistics_reads_only_a_cores_own_tiles(interpret, without_rows):
    without_rows("merges_passes")
    assert interpret(spec("input x: f32[M, K] ~ normal(0, 1e30)", "layer_norm(x)"), M=1, seeds=[1])


def test_a_column_is_read_without_its_neighbours(interpret, without_rows):
    without_rows("shares_jobs")
    given = "input x: f32[K, M]; input rows: f32[9, M]; input at: i32[9, 1] ~ integers(0, K)"
    assert interpret(spec(given, "scatter(rows, x, at, 0, max)"), seeds=[1])
