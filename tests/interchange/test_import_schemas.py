"""Drafts from PyTorch's schemas and from the tasks of cann-bench."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import opdsl

TASK = """\
operator:
  name: PickRows
  description: 按索引取行
  formula: |
    y = x[index] * scale
    } op other {
  attrs:
  - {name: scale, type: float, default: 1e-3}
  - {name: pads, type: ListInt, default: [1, 2], description: "before\\rafter\\u2028and more"}
  - {name: mode, type: String, default: null}
  inputs:
  - {name: x, dtype: &floats [float16, float32], shape: [M, K]}
  - {name: index, dtype: [int32, int64]}
  - {name: on, dtype: [float32, float16], is_list: true, optional: true}
  outputs:
  - {name: rows, dtype: *floats}
"""
SCHEMA = """\
  schema: pick_rows(Tensor x, Tensor index, Tensor[]? on, float scale, int[] pads, str? mode=None)
    -> Tensor
"""


@pytest.fixture
def draft(cli):
    """The draft's statements, with single spaces, and the warnings."""

    def run(source):
        warnings = cli(f"import {shlex.quote(source)} -o draft.op --force").stderr
        with pytest.raises(opdsl.OpdslError) as raised:
            opdsl.check_spec("draft.op")
        assert {each.span.text for each in raised.value.diagnostics} == {"TODO"}
        lines = (line.partition("#")[0].split() for line in text().splitlines())
        return [" ".join(words) for words in lines if words], warnings

    return run


def text():
    return Path("draft.op").read_text(encoding="utf-8")


def test_a_filled_in_draft_computes(draft):
    draft("aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor")
    op = opdsl.load(opdsl.SpecText(text().replace("= TODO", "= self + cast(alpha, T) * other")))
    x = np.arange(3, dtype=np.float16)
    assert op(x, x, alpha=2).tolist() == [0, 3, 6]
    assert "op add {" in text()
    assert re.findall(r"TODO: (\w+ \w+)", text()) == ["these shapes", "a schema"]


@pytest.mark.parametrize(
    ("argument", "statement"),
    [
        ("Tensor? w=None", "input w: T[shape] optional"),
        ("Tensor[] w", "input w: T[each] for each in shapes"),
        ("Tensor[]? w", "input w: T[each] optional for each in shapes"),
        ("Tensor(a -> *) w", "input w: T[shape]"),
        ("SymInt dim=-1", "attr dim: i64 = -1"),
        ("int reduction=Mean", "attr reduction: i64 = 1"),
        ("float eps=1.0000000000000001e-05", "attr eps: f32 = 1e-05"),
        ("bool a=True", "attr a: bool = true"),
        ("int[2] stride=1", "param stride: [int] = [1, 1]"),
        ("SymInt[1]? axes=None", "param axes: [int] = none"),
        ("int[] axes=[-2, -1]", "param axes: [int] = [-2, -1]"),
        ("Scalar[] by=[0.5]", "attr by: [f32] = [0.5]"),
        ("float? p=None", "param p: float = none"),
        ("str mode='a, \\'b\\') -> {c}'", "param mode: str = \"a, 'b') -> {{c}}\""),
        ('str mode="None"', 'param mode: str = "None"'),
        ("ScalarType? dtype=4", "param dtype: dtype = i64"),
        ("ScalarType? dtype=long", "param dtype: dtype = i64"),
        ("int in=0", "attr in_: i64 = 0"),
    ],
)
def test_each_kind_of_argument(draft, argument, statement):
    statements, warnings = draft(f"f(Tensor x, {argument}) -> Tensor")
    assert statement in statements
    assert not warnings


@pytest.mark.parametrize(
    ("schema", "tensors"),
    [
        (
            "f_(Tensor(a!) x) -> Tensor(a!)",
            ["input x: T[shape]", "output x_out: T[shape] updates x"],
        ),
        (
            "f.out(Tensor x, *, Tensor(a!) o) -> Tensor(a!)",
            ["input x: T[shape]", "output o: T[shape]"],
        ),
        ("f(Tensor x) -> Tensor x", ["input x: T[shape]", "output x_out: T[shape]"]),
        ("f() -> (Tensor, int n)", ["output y0: T[shape]", "output n: i64[]"]),
        (
            "f(Tensor(a!)[] x) -> ()",
            [
                "input x: T[each] for each in shapes",
                "output x_out: T[each.shape] for each in x updates each",
            ],
        ),
    ],
)
def test_only_what_is_written_is_updated(draft, schema, tensors):
    assert [each for each in draft(schema)[0] if each.startswith(("input", "output"))] == tensors


def test_what_a_spec_cannot_hold_is_named(draft):
    _, warnings = draft("f(Tensor?[] at, Device? on=None, Dict(str, t) d, int n=MOST) -> str")
    for word in ("`at`", "`Device`", "`Dict`", "MOST", "`str`", "makes up an output"):
        assert word in warnings
    assert "left out `deep`" in draft(f"g(int{'[]' * 1500} deep=1) -> Tensor")[1]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("f(Tensor x)", "schema:1:12: error: the schema ends too soon"),
        ("f(Tensor x Tensor y) -> Tensor", "schema:1:12: error: unexpected `Tensor`"),
        ("f(Tensor x\N{FULLWIDTH COMMA}int n) -> Tensor", "type the ASCII `,`"),
        ("f(x) -> Tensor", "schema:1:3: error: the argument `x` needs both a type and a name"),
        ("f(Tensor x, int x) -> Tensor", "schema:1:17: error: two arguments are named `x`"),
        (f"f(int[] x={'[' * 2000}{']' * 2000}) -> Tensor", "nest too deep"),
    ],
    ids=range(6),
)
def test_a_bad_schema_is_refused(refused, schema, cause):
    assert cause in refused(f"import {shlex.quote(schema)}")


@pytest.mark.parametrize("schema", ["", SCHEMA])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_task_gives_dtypes_defaults_and_comments(draft, schema, encoding):
    Path("proto.yaml").write_text(TASK + schema, encoding=encoding, newline="\r\n")
    statements, warnings = draft(".")
    assert not warnings
    assert {
        "op pick_rows {",
        "param T: f16 | f32",
        "attr scale: f32 = 0.001",
        "param pads: [int] = [1, 2]",
        "param mode: str = none",
        "input index: T_index[shape]",
        "input on: T[each] optional for each in shapes",
        "output rows: T[shape]",
    } <= {*statements}
    rows = [each for each in statements if each.startswith("|")]
    assert rows == ["| (f16, i32)", "| (f32, i32)", "| (f16, i64)"]
    for comment in ("# 按索引取行\n", "# [M, K]\n  input  x:", "# } op other {\n  rows = TODO"):
        assert comment in text()


def test_where_a_task_contradicts_itself_there_is_a_warning(draft):
    Path("a.yml").write_text(f"{TASK}  schema: f(Tensor x, Tensor w) -> Tensor", encoding="utf-8")
    statements, warnings = draft("a.yml")
    assert "left out `index`" in warnings and "gives `w` no dtype" in warnings
    assert "input w: T_w[shape]" in statements
    Path("a.yml").write_text(f"{TASK}  schema: f(x) -> y", encoding="utf-8")
    statements, warnings = draft("a.yml")
    assert "not by the schema" in warnings and "input index: T_index[shape]" in statements


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("cases: []", "no `operator:`"),
        ("operator:\n  name: A\n\tinputs: []", "proto.yaml:3: this is not YAML"),
        (TASK.replace("int64", "int46"), "`index` has the unknown dtype 'int46'"),
        (TASK.replace("name: on, ", ""), "an entry of `inputs` has no `name`"),
        (TASK.replace("PickRows", "../up"), "cannot be the name of an operator"),
        (TASK.encode("gbk"), "not UTF-8"),
        ("\n".join(f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9 * (n > 0)}]" for n in range(30)), "at most"),
        ("operator: \x1a", "the control character U+001A, at position 11"),
        ('operator: "\\U7fffffff"', "names no character"),
    ],
    ids=range(9),
)
def test_a_bad_task_is_refused(refused, content, cause):
    Path("proto.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in refused("import proto.yaml")


def test_the_schema_that_the_hint_shows_is_one(draft):
    with pytest.raises(opdsl.OpdslError) as caught:
        opdsl.import_prototype("scale(Tensor x", "out.op")
    assert "attr by: f32 = 2" in " ".join(draft(re.search("like `(.*)`", str(caught.value))[1])[0])
