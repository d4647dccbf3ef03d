"""Bad specs and what they are told.

A file in mistakes/ is a list of chunks, with an empty line between them. A chunk is a spec with
each diagnostic drawn under its line. An indented chunk goes inside FRAME.
"""

import re
from pathlib import Path
from textwrap import dedent

import pytest

from opdsl import OpdslError

MISTAKES = Path(__file__).with_name("mistakes")
FRAME = (MISTAKES / "frame.template").read_text(encoding="utf-8")
DRAWN = re.compile(r" *(\^+|hint:) ")
CHUNKS = [
    pytest.param(chunk, id=f"{path.stem}: {chunk.splitlines()[0].strip()}")
    for path in sorted(MISTAKES.glob("*.txt"))
    for chunk in path.read_text(encoding="utf-8").rstrip().split("\n\n")
]


def mistakes_in(load, text):
    with pytest.raises(OpdslError) as caught:
        load("", {"t.op": text}).check()
    return caught.value


def annotated(load, chunk):
    lines = [line for line in chunk.splitlines() if not DRAWN.match(line)]
    frame = FRAME if chunk.startswith(" ") else "%s"
    first_line = frame[: frame.index("%s")].count("\n") + 1
    for diagnostic in mistakes_in(load, frame % ("\n".join(lines))).diagnostics:
        at = int(str(diagnostic.span).split(":")[1]) - first_line
        assert 0 <= at < len(lines), diagnostic
        carets = diagnostic.span.excerpt()[1]
        lines[at] += f"\n{carets} {diagnostic.message}"
        if diagnostic.hint:
            lines[at] += f"\n{' ' * carets.index('^')}hint: {diagnostic.hint}"
    return "\n".join(lines)


@pytest.mark.parametrize("chunk", CHUNKS)
def test_chunk(load, chunk):
    assert annotated(load, chunk) == chunk


def test_a_diagnostic_shows_the_line_the_calls_and_the_case(load):
    spec = """\
        fn scaled(x) = relu(x) * 300
        op t {
          param T: f32 | i8
          input x: T[2]
          output y: T[2] = scaled(x)
          cases "as_{T}" { T = f32 | i8 }
        }"""
    assert str(mistakes_in(load, dedent(spec))) == dedent("""\
        t.op:1:16: error: 300 does not fit i8
          | fn scaled(x) = relu(x) * 300
          |                ^^^^^^^^^^^^^
          hint: it holds -128 to 127
          note: in `scaled`, called at t.op:5:20
          note: with T = i8
          note: in case as_i8""")


def test_a_mistake_inside_the_library_points_at_the_call(load):
    (found,) = mistakes_in(load, FRAME % ("z = ZZ(x[0])")).diagnostics
    assert found.span.text == "ZZ(x[0])"
    assert found.notes[0].startswith("inside `ZZ`, at std/layouts.op:")


def test_a_failed_requirement_names_the_values_that_it_tested(load):
    (found,) = mistakes_in(load, FRAME % ("require K < eps, 'no'")).diagnostics
    assert found.notes == ("with K = 6, eps = 0.5",)


def test_a_bracket_left_open_on_an_earlier_line_is_noted(load):
    found = mistakes_in(load, "a = (1\nb = 2").diagnostics[0]
    assert found.notes == ("the `(` at t.op:1:5 is still open",)


def test_carets_allow_for_tabs_and_wide_characters(load):
    (found,) = mistakes_in(load, "\ta = ['中文', b]").diagnostics
    assert found.span.excerpt() == [" a = ['中文', b]", " " * 14 + "^"]


@pytest.mark.parametrize("start", ["z =", "dim N =", "param p =", "cases 'c' { M = 1 }; z ="])
def test_deep_nesting_is_a_mistake_like_any_other(load, start):
    message = str(mistakes_in(load, FRAME % (start + " 1 +" * 1200 + " 1")))
    assert "nests more than 128 levels deep" in message
    assert len(message) < 700  # the line is cut short


@pytest.mark.parametrize(
    ("statement", "message"),
    [('cases "{0}" {{}}', "two cases are named"), ('extra {1}: u8[] = 0 file "{0}"', "collides")],
)
def test_names_that_macos_takes_for_one(load, statement, message):
    both = statement.format("\u00e9", "a"), statement.format("e\u0301", "b")
    text = "op t {{\n output y: u8[] = 0\n {}\n {}\n}}".format(*both)
    assert message in str(mistakes_in(load, text))
