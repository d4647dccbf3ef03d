"""Loops in which the elements of a mask clear each other."""

import pytest

import opdsl
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.kernel.loops.nest import Repeat, Sieved
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.printer import print_tiles

LATER = "arange(N) > i"
NEAR = "sum((points - points[i]) * (points - points[i]), -1) < 30"


def spec(step, length=77, lines=""):
    return f"""op made {{
      dim {"B = 2, " * bool(lines)}N = {length}
      draw chance: f32[{lines}N, N] ~ uniform(0, 1)
      input hits: bool[{lines}N, N] = chance < 0.04
      input points: f32[N, 2] ~ integers(0, 40)
      input start: bool[{lines}N]
      mask = start
      repeat N as i {{ mask = {step} }}
      output y: bool[{lines}N] = mask
    }}"""


def levels_of(text):
    (_, case), *_ = select([Spec(opdsl.SpecText(text))], {}, ())
    return compiled(case.program, Target.named("2201", "direct", 9, "fused"))


def loops_over_stages(text):
    return any(isinstance(step, Repeat) for step in levels_of(text).steps)


@pytest.mark.parametrize(
    ("step", "length", "lines"),
    [
        ("mask & (~hits[i] | ~mask[i])", 77, ""),  # a turn may clear earlier elements, and its own
        (f"mask | (hits[:, i] & ({LATER}) & ~mask[i])", 99, ""),
        pytest.param(f"where(mask[i] & ({NEAR}), false, mask)", 64, "", marks=pytest.mark.sweep),
        ("where(mask[:, i, none], mask & ~hits[:, i], mask)", 5, "B, "),
    ],
)
def test_a_sieve_takes_its_turns_on_one_core(interpret, step, length, lines):
    assert not loops_over_stages(text := spec(step, length, lines))
    assert interpret(text, seeds=range(2))


@pytest.mark.parametrize(
    ("cleared", "spares"),
    [
        (f"hits[i] & ({LATER})", True),
        ("hits[i] & ~(arange(N, i32) < arange(N, i32)[:, none])[i]", True),
        ("hits[i] & (arange(N) >= arange(N)[:, none])[:, i]", False),
        (f"hits[i] | ({LATER})", False),
        ("hits[i] & (arange(N) != i)", False),
    ],
)
def test_a_sieve_knows_if_its_turns_spare_earlier_elements(cleared, spares):
    steps = levels_of(spec(f"mask & ~(({cleared}) & mask[i])")).steps
    (sieve,) = (x for y in steps for x in y.elements if isinstance(x.primitive, Sieved))
    assert sieve.primitive.spares_earlier == spares


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["2002", "2201", "3510", "5102"])
def test_a_long_sieve_on_each_chip(interpret, arch):
    assert interpret(spec(f"mask & ~(hits[i] & ({LATER}) & mask[i])", 300), arch)


def test_tiles_that_a_triangle_hides_are_not_computed(interpret):
    text = """op made {
      dim N = 70
      input boxes: f32[N, 4] ~ integers(0, 9)
      output y: f32[N, N] = where(arange(N) > arange(N)[:, none], box_iou(boxes, boxes, 0.5), -1)
    }"""
    assert "$side" in print_tiles(levels_of(text).tiles)
    assert interpret(text)


@pytest.mark.parametrize("step", ["mask & (hits[i] | mask[i])", "mask & (hits[i] | ~mask[0])"])
def test_other_loops_over_a_mask_are_no_sieves(step):
    assert loops_over_stages(spec(step))
