"""Each rule of the tile IR's verifier, beside a statement that keeps it and one that breaks it."""

import re
from dataclasses import replace

import pytest
from tile_text import kernel_around, parse_routine

from opdsl.ir.sizes import ZERO
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.statements import Let
from opdsl.kernel.tile.verifier import Malformed, verify
from opdsl.numerics.dtypes import I64

FRAME = """
size $tileCols of N by 8 to 1024
buffer %f: f32[$tileCols]
buffer %g: f32[$tileCols] doubled
buffer %h: f16[$tileCols]
buffer %i: i32[$tileCols]
buffer %few: f32[8]
buffer %mask: u1[$tileCols]
{}
"""
TILE = "let $cols: i64 = minimum($tileCols, N)\n"
ROWS = "spreads = (tile, rows), rows = 2, pitch = 8"

# A statement, with what is right and what is wrong in brackets, and the complaint.
RULES = [
    ("let $a: i64 = <$core|$b>", "$b is not defined"),
    ("let $a: i64 = <N|$a>", "$a is not defined"),
    ("if N > 0 {\nlet $a: i64 = 1\n}\nlet $b: i64 = <1|$a>", "$a is not defined"),
    ("for $j from 0 to <N|$j> by $j + 1 {\nlet $a: i64 = $j\n}", "$j is not defined"),
    ("let $a: i64 = 1\nfor <$j|$a> from 0 to N {\n}", "it hides $a"),
    ("for $j from 0 to N {\nfor <$k|$j> from 0 to N {\n}\n}", "it hides $j"),
    ("let $a: i64 = 1\nif N > 0 {\nlet <$a|$parts>: i64 = 2\n}", "it hides $parts"),
    ("let $a: f32 = 1:f32\n%f = fill(<$a:f32|f32.cast($a)>, count = 8)", "$a is f32, not i64"),
    ("%f = fill(<1|host.scale>:f32, count = 8)", "the host has no scalar scale"),
    ("buffer %late: f32[<$tileCols|$cols>]", "the host does not know $cols"),
    ("%f = abs(%<g|other>:f32, count = 8)", "%other is not declared"),
    ("flip %<g|f>", "%f is not doubled"),
    ("%f = load(@<x|y>:f32[0], length = 8)", "the stage does not read @y"),
    ("@<y|x>:f32[0] = store(%f, length = 8)", "the stage does not write @x"),
    ("<for $j from 0 to N|if N != 0> {\nleave\n}", "it is in no loop"),
    ("let $a: <f32|i32> = %f", "it has f32 in place of i32"),
    ("set %<f|h> = 1:f32", "it has f32 in place of f16"),
    ("if <N != 0|N> {\n}", "it has i64 in place of bool"),
    ("%<f|h> = load(@x:f32[0], length = 8)", "it has f16 in place of f32"),
    ("%mask:<u8 = load(@x:u8|u1 = load(@x:u1>[0], length = 8)", "a copy moves whole bytes"),
    (TILE + "%<f|few> = load(@x:f32[0], length = $cols)", "%few has no room for $cols of f32"),
    (TILE + "%<i|h>:f32 = abs(%f, count = $cols)", "%h has no room for $cols of f32"),
    ("%f = abs(%g[<0|8>], count = $tileCols)", "%g has no room for $tileCols + 8"),
    ("%few = spread(%f, count = <32|40>)", "%few has no room for 320"),
    ("%f = <abs|floor>(%f, count = 8)", "the vector unit has no `floor`"),
    ("%i = <mul|div>(%i, %i, count = 8)", "`/` does not take i32"),
    ("%f = add(%f, %<g|h>, count = 8)", "it has f32, f16 in place of f32, f32"),
    ("%f = <add|sub>(%f, 1:f32, count = 8)", "`-` takes no scalar there"),
    ("%f = add(<%f, 1:f32|1:f32, %f>, count = 8)", "`+` takes no scalar there"),
    ("%<mask|i> = lt(%f, %g, count = 8)", "it has i32, f32 in place of u1, f32"),
    ("%f = where(%<mask|i>, %f, %g, count = 8)", "it has i32, f32, f32 in place of u1,"),
    ("%i<:f32 = where(%mask, %f, %g| = where(%mask, %i, %i>, count = 8)", "does not take i32"),
    ("%f = cast_<none|floor>(%h, count = 8)", "2201 has no such cast from f16 to f32"),
    ("%f = erf(%g, count = 8<, scratch = %i|>)", "it needs scratch space"),
    (f"%f = rowwise.<add|and>(%f, %g, {ROWS})", "`&` does not take f32"),
    (f"%f = rowwise.add(%f, %<g|h>, {ROWS})", "it has f32, f16 in place of f32, f32"),
    ("%f = reduce.<mul|sub>(%g, rows = 1, length = 8, pitch = 8, scratch = %i)", "`-` does not"),
    ("%f = reduce.add(%g, rows = 1, length = 8, pitch = 8<, scratch = %i|>)", "needs scratch"),
    ("%f = gather(%g, offsets = %i<:u32|>, base = 0, count = 8)", "in place of f32, u32"),
    ("%f:<i16 = gather(%g:i16|i8 = gather(%g:i8>, offsets = %i:u32, base = 0, count = 8)", "16 or"),
    ("%<i|f> = ramp(runs = 1, pitch = 8, run_step = 0, step = 1)", "it has f32 in place of i32"),
    ("let $a: f32 = f32.<abs|exp>(%f)", "the scalar unit has no `exp` from f32 to f32"),
    ("let $a: f16 = f16.<cast(%f)|add(%h, %h)>", "the scalar unit has no `+` from f16 to f16"),
    ("let $a: i32 = i32.<bitcast|cast>(%f)", "the scalar unit has no `cast` from f32 to i32"),
    ("let $a: i32 = i32.bitcast(%<f|h>)", "the scalar unit has no `bitcast` from f16 to i32"),
    ("let $a: bool = %i == <0:i32|0>", "it has i32, i64 in place of i64, i64"),
    ("let $a: i32 = i32.add(%i, <1:i32|N>)", "it has i32, i64 in place of i32, i32"),
]


def verified(statements, arch="2201"):
    routine = parse_routine(FRAME.format(statements))
    kernel = kernel_around(routine, reads=[("x", "f32", 8)], writes=[("y", "f32", 8)])
    verify(kernel, Target.named(arch, "direct", 9).arch)


@pytest.mark.parametrize(("statements", "complaint"), RULES)
def test_a_rule(statements, complaint):
    right, wrong = (re.sub(r"<(.*)\|(.*)>", choice, statements) for choice in (r"\1", r"\2"))
    verified(right)
    with pytest.raises(Malformed, match=re.escape(complaint)):
        verified(wrong)


@pytest.mark.parametrize("statement", ["for $turn from 0 to N {\n}", "let $turn: i64 = 1"])
def test_a_routine_may_not_hide_the_turn_of_a_loop_over_stages(statement):
    alone, arch = kernel_around(parse_routine(statement)), Target.named("2201", "direct", 9).arch
    verify(alone, arch)
    looping = replace(alone, body=(Let("$turn", I64, ZERO), *alone.body))
    with pytest.raises(Malformed, match=re.escape("it hides $turn")):
        verify(looping, arch)


@pytest.mark.parametrize(
    ("statement", "lacking"),
    [
        ("%i = shr(%i, 1:i32, count = 8)", "2002"),
        ("%h:bf16 = cast_rint(%f, count = 8)", "2002"),
        ("%f = cast_floor(%g, count = 8)", "3003"),
        ("%f = tanh(%g, count = 8, scratch = %i)", "3002"),
        ("%f = spread(%g, count = 8)", "3002"),
    ],
)
def test_an_instruction_that_only_some_chips_have(statement, lacking):
    verified(statement, "2201")
    with pytest.raises(Malformed, match=f"{lacking} has no "):
        verified(statement, lacking)
