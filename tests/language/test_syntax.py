"""Numbers, strings, precedence, line breaks and contextual keywords."""

import itertools
import math

import pytest

from opdsl import OpdslError

KEYWORDS = """actual as attr cases dim draw extra file fn from import input op output param require
return skip tolerance updates"""


@pytest.mark.parametrize(
    "written",
    ["7", "1_000", "0x1F", "0XfF", "0b101", "0x1e+3", "1.5", ".5", "2.", "1e-3", "2.5E+2"],
)
def test_numbers_are_pythons(evaluate, written):
    assert repr(evaluate(written)) == repr(eval(written))


def test_binary_operators_have_pythons_precedence(evaluate):
    operators = ["|", "^", "&", "<<", ">>", "+", "-", "*", "//", "%", "**"]
    for first, second in itertools.product(operators, repeat=2):
        written = f"-13 {first} 3 {second} 2"
        assert evaluate(written) == eval(written), written


@pytest.mark.parametrize(
    "written",
    [
        "~5 & 7",
        "2 ** -1",
        "7 / 2 * 3",
        "1 < 2 < 2",
        "3 > 2 >= 2 != 1",
        "1 | 2 == 3",
        "not 1 > 2 and 2 > 3 or 1 in [1]",
        "1 < 2 or 1 < 2 and 2 < 1",
        "1 if 1 > 2 else 2 if 2 not in [3] else 3",
        "1 + 1 if 1 > 2 else 2 + 2",
        "([1, 2] + [3] * 2)[1:][::-1]",
        "len([[1, 2], []])",
        "{1: 10, -2: 20,}[-2]",
    ],
)
def test_expressions_mean_what_they_do_in_python(evaluate, written):
    assert evaluate(written) == eval(written)


VALUES = {
    "6 / 3": 2,
    "floor(-2.5)": -3,
    "ceil(7 / 2)": 4,
    "sqrt(16)": 4.0,
    "-inf": -math.inf,
    "true ^ true": False,
    "1 == true": False,
    "1 if false": None,
    "false and undefined": False,
    "true or undefined": True,
    "half == f16": True,
    "[i8.min, u16.max, f16.max, bf16.bits, i32.cpp]": [-128, 65535, 65504.0, 16, "int32_t"],
    "[f32.is_float, bool.is_integer, u8.is_signed, f16.is_signed]": [True, False, False, True],
    "{f16: 'H', f32: 'F'}[half]": "H",
    "{fast: 1, slow: 2}[slow]": 2,
    "{true: 1, false: 2}[1 > 2]": 2,
    "'{1 + 1}_{7:03}_{f16}_{true}_{none}_{0.5}_{[1, 2]}'": "2_007_f16_true_none_0.5_[1, 2]",
    "\"{'a' if true else 'b'}{ [4, 5][1:] }\"": "a[5]",
    r'"{{a}} \"b\" \\ # 中"': '{a} "b" \\ # 中',
}


@pytest.mark.parametrize("written", VALUES)
def test_compile_time_values(evaluate, written):
    assert repr(evaluate(written)) == repr(VALUES[written])


@pytest.mark.parametrize(
    "body",
    [
        "a = 1; b = 2; output y: i8[] = a + b",
        "\n\n;;output y: i8[] = 3;\n\n",
        "output y: i8[] = 1 +\n2",
        "output y: i8[] = 1  # one\n\n# and\n+ 2",
        "output y: i8[] = (\n1\n+ 2\n)",
        "output y: i8[] = [\n1,\n3,\n][1]",
        "m = {\n1: 2,\n2: 3\n}\noutput y: i8[] = m[2]",
        "a, b =\n1,\n2\noutput y: i8[] = a + b",
        "dim A = 1,\nB = 2,\noutput y: i8[] = A + B",
        "output y: i8[]\nas ND\nfile 'y.bin'\ntolerance(atol = 1)\n= 3",
        "output y: i8[]\nif false\n{\ny = 1\n}\nelse if false { y = 2 }\nelse { y = 3 }",
        "output y: i8[] = 1 if false\nelse 3",
        "if true {}\noutput y: i8[] = 3",
    ],
)
def test_line_breaks(run, body):
    assert run(body)["y"] == 3


@pytest.mark.parametrize("word", KEYWORDS.split())
def test_a_keyword_is_a_name_anywhere_else(run, word):
    spec = """
    fn NAME(NAME) { return NAME * 2 }
    op NAME {
      output y: i8[]
      NAME = twice(1)
      NAME, other = NAME + 1, NAME
      y = NAME +
        NAME
    }
    fn twice(x) = NAME(NAME = x)"""
    assert run(spec.replace("NAME", word))["y"] == 6
    assert run(f"dim {word} = 3\noutput y: i8[] = {word}")["y"] == 3
    assert run(f"input {word}: i8[] = 3\noutput y: i8[] = {word}")["y"] == 3


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", "  \n"),
        str.rstrip,
    ],
    ids=["bom", "crlf", "cr", "tabs", "trailing spaces", "no last newline"],
)
def test_an_editors_habits_change_neither_values_nor_positions(run, saved):
    spec = "# 注释\nop t {\n  output y: i8[] = 1 +\n    2\n}\n"
    assert run("", {"t.op": saved(spec)})["y"] == 3
    with pytest.raises(OpdslError, match=r"^t\.op:4:5: error: `z` is not defined"):
        run("", {"t.op": saved(spec.replace("2", "z"))})
