"""What `emit` makes of specs for PyTorch, which it does not need."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import opdsl
from opdsl.check.inference import InferringSpec
from opdsl.project.pytorch.schema import schema_of

SCALED = """op scaled {
  dim N = 8; param T: f32 | f16 | f64, negated = false, factor: float = 2
  input x: T[N]; output y: T[N] = (-x if negated else x) * factor
}"""
COPY = "op NAME { dim N = 8; input x: f32[N]; output y: f32[N] = x }"


@pytest.mark.parametrize(
    ("body", "schema"),
    [
        ("dim N = 8; param T: f32 | f16; input x: T[N]", "Tensor x, *, SymInt? N=None"),
        ("input a: f32[1] optional; input b: f32[1]", "Tensor? a, Tensor b"),
        ("input a: f32[1]; input b: f32[1] optional", "Tensor a, Tensor? b=None"),
        ("dim s = [[1]]; input x: f32[n] for n in s", "Tensor[] x"),
        ("dim k = 2, pads = [0, 1], m = 2 * k", "SymInt k=2, SymInt[] pads=[0, 1], SymInt? m=None"),
        (
            "attr a: f16 = 1 / 4, b: i8 = -3, c: bool = true",
            "float a=0.25, SymInt b=-3, bool c=True",
        ),
        ("attr a: f32 = -inf, w: [f32] = [0.5]", "float? a=None, float[]? w=None"),
        ("dim D = 4; attr s: f32 = 1 / D, t: f32 = 1", "SymInt D=4, *, float s, float t=1.0"),
        ("param T: f32 | i32; attr v: T = 1", "ScalarType? T=None, Scalar v=1"),
        ("param n: 1 | 2, r: 1 | 2.5, m: a | none", 'int n=1, float r=1.0, str? m="a"'),
        ("param axes: [int] = none, Out: i4 | i8", 'int[]? axes=None, str Out="i4"'),
        ('param s = "a\\"b", lambda = 1, _x = 1', "str? s=None, int lambda_arg=1, int arg_x=1"),
    ],
)
def test_the_schema_follows_from_the_specs_text(body, schema):
    spec = InferringSpec(opdsl.SpecText(f"op t {{ {body}; output y: f32[8] = 1 }}"))
    device = "" if "input" in body else "Device device, "
    assert str(schema_of(spec)) == f"({device}{schema}) -> Tensor"


@pytest.mark.parametrize(
    ("output", "changed"),
    [
        ("for a in w updates w", "w"),
        ("for a in w updates a", "w"),
        ("for a, b in zip(w, g) updates b", "g"),
        ("for i, w in enumerate(g[1:]) updates w", "g"),
        ("updates g[0]", "g"),
        ("for a in w + g updates a", None),
    ],
)
def test_the_schema_marks_the_list_whose_members_are_updated(output, changed):
    inputs = "input w: f32[4] for i in range(2); input g: f32[4] for i in range(2)"
    spec = InferringSpec(opdsl.SpecText(f"op t {{ {inputs}; output y: f32[4] {output} = 1 }}"))
    marked = re.findall(r"!\)\[\] (\w+)", schema := str(schema_of(spec)))
    assert (marked, schema.endswith("-> ()")) == (([changed], True) if changed else ([], False))


def test_a_dtype_is_built_ahead_though_an_attrs_default_does_not_suit_it(tmp_path):
    text = "op t { param T: f32 | i32; attr by: T = 0.5; input x: T[8]; output y: T[8] = x * by }"
    (only,) = opdsl.emit_package(opdsl.SpecText(text), tmp_path).operators
    assert [each.name for each in only.variants] == ["variant_f32", "variant_i32"]


def test_every_choice_gets_a_variant_unless_the_chip_has_no_kernel(cli, spec_file):
    assert cli(f"emit {spec_file(SCALED)} --style torch -o out").output.splitlines()[:3] == [
        "torch.ops.opdsl_ops.scaled(Tensor x, bool negated=False, float factor=2.0, *, "
        "SymInt? N=None) -> Tensor",
        "  4 variants",
        "  any other values or lengths of factor are compiled on first use",
    ]
    (scaled,) = opdsl.emit_package(spec_file(SCALED), "out").operators
    assert [each.partition(", factor")[0] for each in scaled.left_out] == [
        "T = f64, negated = false",
        "T = f64, negated = true",
    ]


@pytest.mark.parametrize(
    ("options", "variants", "open_settings"),
    [
        ({"most_variants": 3}, ["f32", "f16"], ("negated", "factor")),
        ({"most_variants": 0}, ["f32"], ("T", "negated", "factor")),
        ({"settings": {"T": "f16"}}, ["f16", "f16_negated"], ("T", "factor")),
    ],
)
def test_fewer_variants_can_be_asked_for(options, variants, open_settings, tmp_path):
    (scaled,) = opdsl.emit_package(opdsl.SpecText(SCALED), tmp_path, **options).operators
    assert [each.name for each in scaled.variants] == [f"variant_{x}_factor_2_0" for x in variants]
    assert scaled.open_settings == open_settings


@pytest.fixture
def specs(workdir):
    Path("specs").mkdir()
    for name in ("one", "two"):
        Path(f"specs/{name}.op").write_text(COPY.replace("NAME", name))


def test_emitting_again_keeps_edits_and_removes_what_is_gone(specs, cli, refused):
    cli("emit specs --style torch --namespace mine -o out")
    for name in ("csrc/ops/one/op_kernel/variant_default.h", "setup.py"):
        with Path("out", name).open("a") as file:
            file.write("\n")
    again = "emit specs/one.op --style torch --namespace mine -o out"
    assert "setup.py has been edited" in refused(again)
    assert "kept csrc/ops/one/op_kernel/variant_default.h" in cli(f"{again} --force").output
    assert Path("out/setup.py.orig").is_file()
    assert not [path for path in Path("out").rglob("*.*") if "two" in str(path)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("specs --style torch --namespace a-b", "cannot name a Python package"),
        ("specs --style torch --namespace ''", "cannot name a Python package"),
        ("specs --style torch --namespace json", "is taken"),
        ("specs --style cann-bench --namespace mine", "always the package cann_bench"),
        ("specs specs/one.op --style torch", "would get the same name"),
        (". --style torch", "has no .op file"),
        ("specs --style torch -D K=1", "not a setting of one or two"),
        ("specs --style torch --most-variants -1", "takes 0 or more"),
        ("specs --style torch --check", "not packages"),
        ("specs/one.op specs/two.op", "only for writing a package"),
        ("specs/one.op --namespace mine", "only for writing a package"),
    ],
)
def test_what_cannot_be_a_package_is_refused(specs, refused, arguments, message):
    assert message in refused(f"emit {arguments} -o out")


def test_a_string_is_only_a_literal_in_python(tmp_path):
    label = "'''\"\"\"\n\\ {x} \u202e"
    spec = opdsl.SpecText('op t { param label: str = ""; output y: f32[8] = len([label]) }')
    opdsl.emit_package(spec, tmp_path, settings={"label": label})
    table = ast.parse((tmp_path / "opdsl_ops/_op_t.py").read_text(encoding="ascii"))
    assert label in [node.value for node in ast.walk(table) if isinstance(node, ast.Constant)]


def test_typical_calls_are_compiled_ahead(tmp_path):
    calls = {"scaled": [dict(x=np.zeros(5, "f2"), factor=3)]}
    options = dict(calls=calls, most_variants=0)
    (scaled,) = opdsl.emit_package(opdsl.SpecText(SCALED), tmp_path, **options).operators
    assert [each.name for each in scaled.variants][1:] == ["variant_f16_factor_3_0"]
    with pytest.raises(opdsl.OpdslError, match="calls of `scaled`, which is not in the package"):
        opdsl.emit_package(opdsl.SpecText(COPY), tmp_path, **options)


def test_several_cores_write_the_same_package(workdir, snapshot):
    specs = [opdsl.SpecText(COPY.replace("NAME", name)) for name in "abc"]
    for jobs in (1, 2):
        opdsl.emit_package(specs, f"by_{jobs}", jobs=jobs)
    assert snapshot("by_1") == snapshot("by_2")
