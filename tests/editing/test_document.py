"""The answers about a place, which `^` marks."""

import random
from pathlib import Path

import pytest

from opdsl.editing.document import Document

SPEC = """\
import "shared.op" as shared
fn twice(v) = v + v
op scaled {
  dim M = 4, K = 8
  param T: f32 | f16
  # The rows to scale.
  input  x: T[M, K]
  output y: T[M, 1]
  wide = cast(x, f32)
  if T == f16 { wide = twice(wide) } else { wide = wide * 2 }
  top = max(wide, 1, keepdims = true) @ full([1, 1], 2, f32)
  parts = [top for top in [x, wide]]
  y = cast(shared.halved(softmax(top, axis = 0)), T)
  cases "{T}" { T = f32 | f16 }
}
"""


@pytest.fixture
def at(workdir):
    """The spec with `marked` in place of `old`, which by default is that text without its mark."""
    Path("shared.op").write_text("_own = 2\n\n# Half of `v`.\nfn halved(v) = v / _own\n")

    def place(marked, old=None):
        old = old or marked.replace("^", "")
        assert SPEC.count(old) == 1
        text = SPEC.replace(old, marked)
        return Document(workdir / "a.op", text.replace("^", "")), text.index("^")

    return place


def on_a_new_line(at, typed):
    return at(f"{typed}\n  y = cast(", "y = cast(")


@pytest.mark.parametrize(
    ("marked", "code"),
    [
        ("^top = max", "top: f32[M, 1]"),
        (") ^@ full", "f32[M, 1]"),
        ("twice(^v)", "v: f32[M, K]"),
        ("^M = 4", "dim M = 4"),
        (
            "cast(^x,",
            "input x: T[M, K]\nx: f32[M, K]  # with T = f32\nx: f16[M, K]  # with T = f16",
        ),
        ("= ^max(", "fn max(x, axis = none, keepdims = false, initial = none)"),
        ("keep^dims", "fn max(x, axis = none, keepdims = false, initial = none)"),
        ("shared.^halved", "fn halved(v)"),
        ("# The rows ^to", None),
    ],
)
def test_hover(at, marked, code):
    document, offset = at(marked)
    assert getattr(document.hover(offset), "code", None) == code


@pytest.mark.parametrize(
    ("marked", "place"),
    [
        ("cast(^x,", "a.op:7:10"),
        ("^y = cast", "a.op:8:10"),
        ("twice(^wide)", "a.op:9:3"),
        ("^wide * 2", "a.op:9:3"),
        ("max(^wide", "a.op:10:45"),
        ("[^top for", "a.op:12:20"),
        ("softmax(^top", "a.op:11:3"),
        ("= ^twice", "a.op:2:4"),
        ('"{^T}"', "a.op:5:9"),
        ("shared.^halved", "shared.op:4:4"),
        ('"sha^red.op', "shared.op:1:1"),
    ],
)
def test_go_to_definition(at, workdir, marked, place):
    document, offset = at(marked)
    assert str(document.definition(offset)) == f"{workdir}/{place}"


def test_the_library_has_definitions_and_comments(at):
    document, offset = at("^softmax")
    span = document.definition(offset)
    assert Path(span.source.name).read_text(encoding="utf-8")[: span.end].endswith("\nfn softmax")
    document, offset = at("shared.^halved")
    assert document.hover(offset).comment == "Half of `v`."


@pytest.mark.parametrize(
    ("typed", "offered", "withheld"),
    [
        ("z = so^", {"softmax", "sum", "top", "x", "K", "twice", "bf16"}, {"v", "halved", "input"}),
        ("^", {"input", "top"}, set()),
        ("z = shared.^", {"halved"}, {"_own", "sum"}),
        ("z = std.^", {"rms_norm"}, {"top", "_widened"}),
        ("z = 1 + (top.s^", {"shape", "dtype"}, {"sum", "bits"}),
        ("if T.^ {\n}", {"bits"}, {"shape"}),
        ("z = sum(top, ^", {"axis = ", "top"}, {"x = "}),
        ("# a comment ^", set(), {"top"}),
        ('require K > 1, "an open ^', set(), {"top"}),
    ],
)
def test_completion_on_a_line_that_does_not_parse(at, typed, offered, withheld):
    document, offset = on_a_new_line(at, typed)
    names = {each.name for each in document.completions(offset)}
    assert offered <= names and not withheld & names


@pytest.mark.parametrize(
    ("typed", "function", "parameter"),
    [
        ("z = sum(^", "sum", "x"),
        ("z = sum(full([1, 2], 1, f32), [0, ^", "sum", "axis = none"),
        ("z = sum(x, acc = (^", "sum", "acc = none"),
        ("z = sum(cast(x, ^", "cast", "dtype"),
        ("input w: T[M, K] as reshape(^", "reshape", "shape"),
    ],
)
def test_the_argument_that_is_being_typed(at, typed, function, parameter):
    document, offset = on_a_new_line(at, typed)
    call = document.open_call(offset)
    assert (call.function.name, call.function.parameters[call.argument]) == (function, parameter)


@pytest.mark.parametrize("typed", ["z = sum(^top, ", "z = nothing + ^top", "z = ^top }", '^top "{'])
def test_a_bad_line_hides_no_types(at, typed):
    document, offset = on_a_new_line(at, typed)
    assert document.mistakes()
    assert document.hover(offset).code == "top: f32[M, 1]"


def test_mistakes_of_other_files_show_at_the_import(at, workdir):
    assert not at("^op scaled")[0].mistakes()
    Path("shared.op").write_text(text := "fn halved(v) = v / twoo")
    (own,) = Document(workdir / "shared.op", text).mistakes()
    assert own.span.text == "twoo"
    (mistake,) = at("^op scaled")[0].mistakes()
    assert mistake.span.text == 'import "shared.op" as shared'
    assert mistake.message.endswith("shared.op:1:20: `twoo` is not defined")


@pytest.mark.parametrize("count", [5, pytest.param(1000, marks=pytest.mark.sweep)])
def test_half_typed_text_raises_nothing(at, workdir, count):
    chance = random.Random(count)
    for _ in range(count):
        offset = chance.randrange(len(SPEC))
        rest = chance.choice(["", SPEC[offset:], SPEC[SPEC.index("\n", offset) :]])
        typed = chance.choice(["", *"([{}.,'\"=\0\ud800\N{GRINNING FACE}"])
        document = Document(workdir / "a.op", SPEC[:offset] + typed + rest)
        offset = min(offset, len(document.source.text))
        assert all(each.span.source.name == str(document.path) for each in document.mistakes())
        for ask in (document.hover, document.definition, document.completions, document.open_call):
            ask(offset)
