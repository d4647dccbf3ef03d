"""The tile IR's interpreter on routines written by hand: their values, and each fault."""

import re

import numpy as np
import pytest
from tile_text import kernel_around, parse_routine

from opdsl.ir.nodes import Bindings
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.interpreter.running import Tiling, run
from opdsl.kernel.tile.interpreter.values import Fault

X = np.arange(64, dtype=np.float32) ** 2 % 29 - 9
BUFFERS = """
exchanged 64 * $parts
buffer %x: f32[64]
buffer %y: f32[64]
buffer %twin: f32[64] doubled
buffer %i: i32[64]
buffer %mask: u1[64]
"""


def result_of(body, length=8, arch="3510", **tiling):
    reads, writes = [("x", "f32", 64)], [("y", "f32", length)]
    kernel = kernel_around(parse_routine(BUFFERS + body), reads, writes)
    chip, inputs = Target.named(arch, "direct", 9).arch, {"x": X.view(np.uint8)}
    return run(kernel, chip, Bindings({}), inputs, [Tiling({}, **tiling)])["y"].view(np.float32)


def computing(statements, length=8):
    """From all of `x` in %x to `y` in %y."""
    return f"""
    %x = load(@x:f32[0], length = 64)
    meet
    {statements}
    meet
    @y:f32[0] = store(%y, length = {length})
    """


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (
            "%y = load(@x:f32[3], length = 8, runs = 2, stride = 20, pitch = 8)",
            X[np.r_[3:11, 23:31]],
        ),
        ("%y = sub(%x[8], %x, count = 8)", X[8:16] - X[:8]),
        ("%y = spread(%x, count = 3)", X[:3].repeat(8)),
        (
            "%mask = gt(%x, 0:f32, count = 11)\n%y = where(%mask, %x, 0.5:f32, count = 11)",
            np.where(X > 0, X, 0.5)[:11],
        ),
        (
            "%y = mul(%x, 0.25:f32, count = 64)\n%y = cast_floor(%y, count = 64)",
            np.floor(X / 4),
        ),
        (
            "%y = rowwise.sub(%x, %x, spreads = (columns, rows), rows = 2, pitch = 16)",
            np.r_[X[:16] - np.tile(X[:8], 2), X[:16] - np.tile(X[8:16], 2)],
        ),
        (
            "%y = reduce.add(%x, rows = 3, length = 13, pitch = 16, scratch = %i)",
            X.reshape(4, 16)[:3, :13].sum(1),
        ),
        (
            "%i = ramp(runs = 2, pitch = 8, run_step = 4, step = 8)\n"
            "%y = gather(%x, offsets = %i:u32, base = 12, count = 16)",
            X[3:19].reshape(8, 2).T.ravel(),
        ),
        (
            "let $at: i64 = 5\nfor $j from 0 to 8 {\nlet $at: i64 = $j\n"
            "if $at == 3 {\nleave\n}\nset %y[$j] = f32.cast($at)\n}\nset %y[3] = @x:f32[$at]",
            [0, 1, 2, X[5]],
        ),
    ],
)
def test_values(statements, expected):
    length = len(expected)
    np.testing.assert_array_equal(result_of(computing(statements, length), length), expected)


def test_cores_see_what_the_others_have_stored_before_they_met():
    body = """
    %x = load(@x:f32[8 * $core], length = 8)
    sync MTE2 -> MTE3
    @$exchange:f32[8 * $core] = store(%x, length = 8)
    meet
    %y = load(@$exchange:f32[8 * (($core + 1) % 3)], length = 8)
    sync MTE2 -> MTE3
    @y:f32[8 * $core] = store(%y, length = 8)
    """
    np.testing.assert_array_equal(result_of(body, 24, parts=3), np.roll(X[:24], -8))
    with pytest.raises(Fault, match="a stored element is undefined"):
        result_of(body.replace("meet", ""), 24, parts=3)
    with pytest.raises(Fault, match="core 2 has ended, and others wait for it"):
        result_of("if $core < 2 {\nmeet\n}", parts=3)
    with pytest.raises(Fault, match="cannot wait for each other"):
        result_of(body, 24, "2002", parts=3)


MOVE = "%y = move(%x, count = 8)\n"
RAMP = "%i = ramp(runs = 1, pitch = 8, run_step = 0, step = 4)\n"
PASS_ON = "@$exchange:f32[0] = store(%x, length = 8)\n"
# Statements, with what is right and what is wrong in brackets, and the fault.
FAULTS = [
    ("%y = abs(%x, count = <8|7>)", "a stored element is undefined"),
    (MOVE + "%y = load(@x:f32[0], length = <8|7>)", "a stored element is undefined"),
    ("%y = add(%x, %<x|twin>, count = 8)", "a stored element is undefined"),
    ("%twin = move(%x, count = 8)\n<|flip %twin>\n%y = move(%twin, count = 8)", "is undefined"),
    ("%x = add(%x, <1|70000>:f32, count = 8)\n%y = sin(%x, count = 8)", "is undefined"),
    (MOVE + "%twin = erf(%x, count = 8, scratch = %<i|y>)", "a stored element is undefined"),
    (MOVE + "meet\nif %<x|twin> == 0:f32 {\n}", "the condition is undefined"),
    (MOVE + "let $n: i64 = i64.cast(%<x|i>:i32)\nlet $m: i64 = $n + 1", "$n + 1 is undefined"),
    (RAMP + "%y = gather(%x, offsets = %i:u32, base = 0, count = <8|9>)", "an offset is undefined"),
    (RAMP + "%y = gather(%x, offsets = %i:u32, base = <4|2>, count = 8)", "within an element"),
    (RAMP + "%y = gather(%x, offsets = %i:u32, base = <0|-4>, count = 8)", "-1 is outside %x"),
    ("%y = load(@x:f32[<56|57>], length = 8)", "element 64 is outside @x"),
    ("%y = fill(0:f32, count = <256|257>)", "element 256 is outside %y"),
    (MOVE + "%x = abs(%x, count = <1|0>)", "not every chip skips an empty instruction"),
    ("%y = abs(%x[<8|4>], count = 8)", "a run of %x does not start a block"),
    (
        "%y = load(@x:f32[0], length = 9, runs = 2, stride = 9, pitch = <16|8>)",
        "lie 8 apart",
    ),
    (MOVE + "%x[<16|8>] = abs(%x, count = 16)", "the result overlaps an operand"),
    (MOVE + "%<i|x>:f16 = cast_rint(%x, count = 16)", "the result overlaps an operand"),
    ("%y = erf(%x, count = 8, scratch = %<i|x>)", "both an operand and scratch space"),
    (MOVE + "for $j from 0 to 2 by <1|0> {\n}", "a step of 0"),
    (PASS_ON + "<meet|>\n%y = load(@$exchange:f32[0], length = 8)", "since it was written"),
    (MOVE + PASS_ON + "<meet|>\n" + PASS_ON, "since it was written"),
    ("%y = load(@$exchange:f32[0], length = 8)\n<meet|>\n" + PASS_ON + MOVE, "since it was read"),
    (
        f"let $a: f32 = @$exchange:f32[8]\n{PASS_ON}meet\n<forget @$exchange|>\n"
        f"let $b: f32 = @$exchange:f32[0]\n{MOVE}",
        "the scalar unit may have cached @$exchange",
    ),
]
LOAD = "%y = load(@x:f32[0], length = 8)\n"
RACES = [
    (LOAD + "<sync MTE2 -> V|>\n%x = abs(%y, count = 8)", "V may read %y while MTE2 is still writ"),
    (LOAD + "sync <MTE2 -> S|S -> MTE2>\nlet $a: f32 = %y", "S may read %y while MTE2"),
    ("%x = abs(%y, count = 8)\n<sync V -> MTE2|>\n" + LOAD, "write %y while V is still reading"),
    (MOVE + "<sync V -> MTE2|>\n" + LOAD, "MTE2 may write %y while V is still writing"),
    (MOVE + "<sync V -> V|>\n%y = abs(%y, count = 8)", "V may read %y while V is still writing"),
    (LOAD + "<sync MTE2 -> S|>\nsync S -> V\n%y = abs(%y, count = 8)", "V may read %y while MTE2"),
    (
        f"{MOVE}for $j from 0 to <2|3> {{\nflip %twin\n%twin = load(@x:f32[0], length = 8)\n"
        "sync MTE2 -> S\nlet $a: f32 = %twin\n}",
        "MTE2 may write %twin while S is still reading",
    ),
]


def right_and_wrong(statements):
    return (computing(re.sub(r"<(.*)\|(.*)>", x, statements)) for x in (r"\1", r"\2"))


@pytest.mark.parametrize(("statements", "fault"), FAULTS)
def test_a_fault(statements, fault):
    right, wrong = right_and_wrong(statements.replace(MOVE, MOVE + "meet\n"))
    result_of(right)
    with pytest.raises(Fault, match=re.escape(fault)):
        result_of(wrong)


@pytest.mark.parametrize(("statements", "fault"), RACES)
def test_a_race_between_pipes(statements, fault):
    right, wrong = right_and_wrong(statements)
    result_of(right, arch="2201")
    with pytest.raises(Fault, match=re.escape(fault)):
        result_of(wrong, arch="2201")


def test_without_a_second_half_a_flip_waits_for_every_pipe():
    body = computing("%twin = load(@x:f32[8], length = 8)\nflip %twin\n%y = move(%twin, count = 8)")
    np.testing.assert_array_equal(result_of(body, depth=1), X[8:16])


def test_every_byte_of_an_output_must_be_stored():
    with pytest.raises(Fault, match="a part of @y is undefined"):
        result_of(computing(MOVE, length=7), length=8)


def test_on_a_chip_that_copies_whole_blocks_only_a_lone_core_stores_less():
    body = f"if $core == 0 {{\n{LOAD}sync MTE2 -> MTE3\n@y:f32[0] = store(%y, length = 7)\n}}"
    result_of(body, length=7, arch="2201", teams=2)
    result_of(body, length=7, arch="2002", teams=1)
    with pytest.raises(Fault, match="less than a block"):
        result_of(body, length=7, arch="2002", teams=2)
