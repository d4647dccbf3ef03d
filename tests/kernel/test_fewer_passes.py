"""Shorter ways to the same values: in passes over a tile, and in copies."""

import interpreted
import pytest

from opdsl.kernel.pipeline import compiled, rescheduled
from opdsl.kernel.schedule.choosing import every_schedule
from opdsl.kernel.tile import statements as tile


def spec(*lines):
    return "\n".join(["op made {", "dim M = 5, K = 96", *lines, "}"])


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.fixture
def statements(monkeypatch):
    """Keeps the schedules that have a switch, and gives the list of what gets compiled."""

    def watch(switch=None):
        found = []

        def compile_with(program, target):
            levels = compiled(program, target)
            (stage,) = levels.schedules
            if switch:
                own = [x for x in every_schedule(stage, target.arch) if getattr(x, switch)]
                levels = rescheduled(levels, stage, own)
            found.extend(tile.statements_in(levels.tiles.stages[0].routines[0].body))
            return levels

        monkeypatch.setattr(interpreted, "compiled", compile_with)
        return found

    return watch


@pytest.mark.parametrize(
    ("result", "count"),
    [
        ("f16[M, K] = cast(x * 0.3 + z * s, f16)", 1),
        ("f32[M, K] = x * 0.3 + z * s", 0),
        sweep("f16[M, K] = cast(x + x * s, f16)", 1),
        sweep("f16[M, K] = cast(x * z + z, f16)", 0),
        sweep("f16[M, K] = cast(where(x * s + z > 0, x, z), f16)", 0),
        sweep("f16[M, K] = cast(sqrt(abs(x) * s - z), f16)", 0),
    ],
)
def test_a_sum_is_fused_only_where_its_last_place_cannot_show(interpret, statements, result, count):
    found, data = statements(), "f32[M, K] ~ choices([-0.0, 0, 0.7, -3, 3e38, inf, -inf, nan])"
    inputs = "attr s: f32 = 1.7", f"input x: {data}", f"input z: {data}"
    assert interpret(spec(*inputs, f"output y: {result}"), seeds=range(1))
    assert sum(getattr(x, "operation", None) == "axpy" for x in found) == count


@pytest.mark.parametrize(
    ("dtype", "formula"),
    [
        ("f32", "x[:, :K] * x[:, K : 2 * K] - x[:, 2 * K :]"),
        sweep("bf16", "x[:, 2 * K :] - x[:, K : 2 * K]"),
        sweep("i16", "x[:, :K] - max(x[:, K : 2 * K], 1, true)"),
    ],
)
def test_rows_that_lie_end_to_end_take_one_copy(interpret, statements, dtype, formula):
    found = statements("joins_neighbours")
    text = spec(f"input x: {dtype}[M, 3 * K]", f"output y: {dtype}[M, K] = {formula}")
    assert interpret(text, tier="fused")
    loads = [x for x in found if isinstance(x, tile.Load) and x.place.memory == "x"]
    assert len({x.place.offset for x in loads}) == 1


@pytest.mark.parametrize("arch", ["2201", sweep("3510")])
def test_pairs_of_bf16_are_parted_by_shifts(interpret, statements, arch):
    found = statements()
    pairs = "input x: bf16[M, 2 * K] ~ any_bits()", "a, b = deinterleave(cast(x, f32))"
    assert interpret(spec(*pairs, "output y: f32[M, 2 * K] = interleave([b, a * 3])"), arch, K=37)
    assert not any(isinstance(x, tile.Unzip) for x in found)


@pytest.mark.parametrize(
    ("p", "data"),
    [
        (3, "ramp(1e30, 1e30)"),
        *(
            sweep(p, data)
            for p in (2.5, -1, 9)
            for data in (
                "normal(0, 1e-41)",
                "whole_range()",
                "integers(-8, 9)",
                "choices([0, 0, 0, 1e-30])",
                "choices([1, 2, 3e38, 3, 1, 1, inf])",
                "choices([1, 2, 0, nan])",
            )
        ),
    ],
)
@pytest.mark.parametrize("axis", ["none", sweep(1)])
def test_a_norm_takes_one_pass(interpret, statements, p, data, axis):
    statements("merges_passes")
    result = f"output y: f32[...] = norm(x, {p}, {axis})"
    assert interpret(spec(f"input x: f32[M, K] ~ {data}", result))
