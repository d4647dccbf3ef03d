"""Reductions down a tile's rows, and the gathers that go with them."""

import interpreted
import pytest

from opdsl import SpecText
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.kernel.pipeline import compiled, rescheduled
from opdsl.kernel.schedule.choosing import every_schedule
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile import statements as tile

X = "input x: f32[B, C, K] ~ normal(0, 9)"
HOSTILE = "input x: f32[B, C, K] ~ choices([-inf, -inf, -0.0, 0, 3, -3e38, inf, nan])"
TARGET = "input t: i32[B, 1, K] ~ uniform(0, C)"
SIZES = [{}, *(pytest.param(x, marks=pytest.mark.sweep) for x in ({"C": 1}, {"C": 2, "K": 1}))]


def spec(*lines):
    return "\n".join(["op made {", "dim B = 2, C = 7, K = 37", *lines, "}"])


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def only(switch):
    def compile_with(program, target):
        levels = compiled(program, target)
        (stage,) = levels.schedules
        down = (x for x in every_schedule(stage, target.arch) if x.rows == ("#C",))
        return rescheduled(levels, stage, [x for x in down if getattr(x, switch)])

    return compile_with


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("switch", ["totals_by_lane", "has_one_tile"])
@pytest.mark.parametrize(
    ("x", "result"),
    [
        (X, "f32[B, C, K] = softmax(x, 1)"),
        sweep(HOSTILE, "f32[B, C, K] = softmax(x, 1)"),
        sweep(HOSTILE, "f16[B, K] = min(cast(x, f16), 1)"),
        sweep(X, "i64[B, K] = argmax(x, 1)"),
        sweep(X, "i32[B, K] = prod(cast(x, i32) | 1, 1)"),
        sweep(X, "i64[B, K] = sum(cast(x, i64) << 30, 1)"),
        sweep(X, "f32[B, C, K] = (x - mean(x, 1, true)) / (1 + sum(x * x, 1, true))"),
        sweep(f"{X}; {TARGET}", "f32[B, 1, K] = sum(x, 1, true) - take_along(x, t, 1)"),
    ],
)
def test_other_ways_to_reduce(interpret, monkeypatch, x, result, switch, sizes):
    monkeypatch.setattr(interpreted, "compiled", only(switch))
    assert interpret(spec(x, f"output y: {result}"), tier="fused", **sizes)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(
    ("x", "picked"),
    [
        (HOSTILE, "take_along(x, t, 1)"),
        sweep(HOSTILE.replace("f32", "bf16"), "cast(take_along(x, t, 1), f32)"),
        sweep(X, "sum(where(reshape(cast(arange(C), i32), [C, 1]) == t * 3 - 5, x, 0), 1, true)"),
    ],
)
def test_one_element_of_each_column_comes_from_the_pass(interpret, monkeypatch, x, picked, sizes):
    def checked(program, target):
        levels = compiled(program, target)
        (stage,) = levels.tiles.stages
        for routine in stage.routines:
            assert not routine.slow_steps
            assert any(isinstance(x, tile.Gather) for x in tile.statements_in(routine.body))
        return levels

    monkeypatch.setattr(interpreted, "compiled", checked)
    result = f"output y: f32[B, 1, K] = where(min(x, 1, true) == 77, 1, {picked})"
    assert interpret(spec(x, TARGET, result), tier="fused", **sizes)


@pytest.mark.sweep
def test_a_step_after_such_a_pick_can_become_a_hole():
    result = "output y: f64[B, 1, K] = exp(cast(sum(x, 1, true) - take_along(x, t, 1), f64))"
    ((_, case),) = select([Spec(SpecText(spec(X, TARGET, result)))], {}, [])
    assert compiled(case.program, Target.named("2201", "direct", 9)).has_holes
