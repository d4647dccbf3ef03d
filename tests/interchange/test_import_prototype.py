import json
import re
from pathlib import Path

import numpy as np
import pytest

import opdsl


def tensor(name, types="float16", formats="ND", presence="required"):
    return {"name": name, "param_type": presence, "type": types, "format": formats}


def prototype(inputs=None, outputs=None, attrs=(), op="ScaleCustom"):
    inputs, outputs = inputs or [tensor("x")], outputs or [tensor("y")]
    return {"op": op, "input_desc": inputs, "output_desc": outputs, "attr": list(attrs)}


@pytest.fixture
def imported(cli):
    """Imports a prototype, fills in the formulas and evaluates it. Gives each case's manifest."""

    def run(document, *formulas):
        Path("op.json").write_text(json.dumps([document]))
        cli("import op.json -o draft.op")
        with pytest.raises(opdsl.OpdslError) as raised:
            opdsl.check_spec("draft.op")
        assert {each.span.text for each in raised.value.diagnostics} == {"TODO"}
        text = Path("draft.op").read_text(encoding="utf-8")
        for formula in formulas or ["x"]:
            text = re.sub(r"(= \[?)TODO", rf"\g<1>{formula}", text, count=1)
        cases = opdsl.eval_spec(opdsl.SpecText(text), "out")
        return {c.name: json.loads((c.folder / "manifest.json").read_text()) for c in cases}

    return run


def stored(manifest):
    return [(f["tensor"], f["dtype"], f["storage"]["shape"]) for f in manifest["files"]]


def test_each_signature_becomes_a_case(imported):
    types, formats = ["fp16", "float", "half", "fp16"], ["ND", "ND", "FRACTAL_NZ", "ND"]
    inputs = [tensor("x", types, formats), tensor("index", ["int32", "int64", "int64", "int32"])]
    cases = imported(prototype([*inputs, tensor("mask", "bool")], [tensor("y", types, formats)]))
    assert list(cases) == ["f16_i32_ND", "f32_i64_ND", "f16_i64_NZ"]
    assert stored(cases["f16_i64_NZ"]) == [
        ("x", "f16", [4, 1, 16, 16]),
        ("index", "i64", [16, 64]),
        ("mask", "bool", [16, 64]),
        ("y", "f16", [4, 1, 16, 16]),
    ]


@pytest.mark.parametrize(
    ("plain", "layout"),
    [
        *(("NCHW", layout) for layout in ("NHWC", "HWCN", "CHWN")),
        *(("NCDHW", layout) for layout in ("NDHWC", "DHWCN", "DHWNC")),
    ],
)
def test_a_format_orders_the_axes_as_its_letters_say(imported, plain, layout):
    cases = imported(prototype([tensor("x", formats=plain)], [tensor("y", formats=layout)]))
    x = np.fromfile("out/default/input/input_x.bin", "f2")
    x = x.reshape(cases["default"]["files"][0]["shape"])
    expected = np.einsum(f"{plain}->{layout}", x)
    assert Path("out/default/output/golden.bin").read_bytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("types", "names"),
    [
        ("IndexNumberType", ["i32", "i64"]),
        ("float16, bfloat16", ["f16", "bf16"]),
        (["DT_FLOAT", "ge::DT_BF16", "qint8"], ["f32", "bf16", "i8"]),
        (["I8_NHWC", "F16_5HD"], ["i8_NHWC", "f16_NC1HWC0"]),
    ],
)
def test_spellings_of_types(imported, types, names):
    assert list(imported(prototype([tensor("x", types)], [tensor("y", types)]))) == names


def test_optional_tensors_can_be_left_out(imported):
    inputs = [tensor("x"), tensor("bias", presence="optional")]
    outputs = [tensor("y"), tensor("copy", presence="optional")]
    cases = imported(prototype(inputs, outputs), "x + bias if has_bias else x", "x")
    names = {name: [f["tensor"] for f in case["files"]] for name, case in cases.items()}
    assert names == {"default": ["x", "bias", "y", "copy"], "required_only": ["x", "y"]}


def test_an_output_with_an_inputs_name_updates_it(imported):
    output = imported(prototype(outputs=[tensor("x")]))["default"]["files"][1]
    assert (output["tensor"], output["updates"]) == ("x_out", "x")


@pytest.mark.parametrize("outputs", [{}, {"output_desc": []}, {"output_desc": None}])
@pytest.mark.parametrize(
    ("inputs", "updated"),
    [
        ([tensor("var", ["half", "float"]), tensor("delta")], "var"),
        ([tensor("mask", presence="optional"), tensor("var", formats="FRACTAL_NZ")], "var"),
        ([tensor("delta"), tensor("selfRef", "int32")], "selfRef"),
        ([tensor("var", ["half", "float"]), tensor("delta", ["half", "float", "int8"])], "var"),
    ],
)
def test_an_operator_without_outputs_works_in_place(cli, imported, outputs, inputs, updated):
    cases = imported({"op": "Inplace", "input_desc": inputs} | outputs, f"{updated} + 1")
    for name, case in cases.items():
        before = next(file for file in case["files"] if file["tensor"] == updated)
        after = case["files"][-1]
        assert (after["updates"], after["storage"]) == (updated, before["storage"])
        old, new = (
            np.fromfile(
                Path("out", name, file["path"]),
                {"f16": "f2", "f32": "f4", "i32": "i4"}[file["dtype"]],
            )
            for file in (before, after)
        )
        np.testing.assert_array_equal(new, old + 1)
    assert f"updates `{updated}` in place" in cli("import op.json").stderr


def attr(kind, default):
    return prototype(attrs=[{"name": "a", "type": kind, "default_value": default}])


@pytest.mark.parametrize(
    ("document", "warning", "line"),
    [
        ({"op": "Nothing"}, "has no tensors", "output y: f32"),
        ({"op": "A", "output_desc": [tensor("y")], "inputs": []}, 'key is "input_desc"', "y: f16"),
        ({"op": "A", "input_desc": [tensor("x", presence="optional")]}, "in place", "x_out: f16"),
        (prototype(["x", {"type": "half"}]), 'that has no "name"', "output y"),
        (prototype() | {"attr": ""}, 'that has no "name"', "output y"),
        (prototype([{"name": "x"}]), 'left out `x`, an input that has no "type"', "output y"),
        (prototype([tensor("x"), tensor("x", "int8")]), "declared twice", "x: i8"),
        (prototype([tensor("x", presence="optinal")]), "did you mean `optional`?", "\n  input  x"),
        (prototype([tensor("x", formats="todo")]), "stored as ND", "as TODO_"),
        (prototype([tensor("x", formats="NC1-HW")]), "becomes `NC1_HW`", "as NC1_HW"),
        (prototype([tensor("x", ["half", "float"], ["", "NULL"])]), "stored as ND", "ND | NULL"),
        (prototype([tensor("x", "complex64")]), "a last axis of 2", "x: f32"),
        (prototype([tensor("x", "int2")]), "has no int2", "x: u2"),
        (prototype([tensor("x", "None_None")]), "has no none", "x: u8"),
        (prototype(op="Add-V2.1"), "becomes `Add_V2_1`", "op add"),
        (prototype(op="2DConv"), "becomes `_2DConv`", "op _"),
        (attr("real", 1), "left out the attr `a`: 'real'", "output y"),
        (attr("int", 1.5), "is no int: 1.5", "a: i64 = 1  # TODO"),
        (attr("float", 1e99), "is no float", "a: f32 = 1.0  # TODO"),
        (attr("float", "FLT_MAX"), "is no float", "a: f32 = 1.0  # TODO"),
        (attr("type", 0), "is no type", "a: dtype = f32  # TODO"),
        (attr("list_string", "{SAME}"), "is no list_string", "a = []  # TODO"),
        (attr("string", "\n\x1b"), "a string is one line", 'a: str = ""  # TODO'),
    ],
    ids=lambda value: ascii(value) if isinstance(value, str) else "",
)
def test_what_msopgen_forgives_gives_a_draft(cli, imported, document, warning, line):
    assert imported(document, "0")
    assert line in Path("draft.op").read_text()
    assert warning in cli("import op.json").stderr


def test_entries_that_msopgen_passes_over_leave_one_operator(cli):
    Path("op.json").write_text(json.dumps([{"op": None}, {"op": "no name"}, {}, prototype()]))
    assert "wrote scale.op" in cli("import op.json").stdout


def test_names_that_the_spec_needs_do_not_collide(imported):
    types = ["float16", "float"]
    inputs = [tensor(name, types) for name in ("in", "T", "M", "f32", "ND")]
    cases = imported(prototype(inputs, [tensor("y", types)], op="If"), "in_ + T + M + f32_ + ND_")
    assert [case["files"][-1]["dtype"] for case in cases.values()] == ["f16", "f32"]


@pytest.mark.parametrize(
    ("kind", "default", "setting"),
    [
        ("float", 0.5, 0.5),
        ("float", "1e-5", 1e-5),
        ("Float", "-0.25f", -0.25),
        ("float", "-inf", "-inf"),
        ("int", "-1", -1),
        ("int64_t", 2.0, 2),
        ("int", "", 1),
        ("bool", False, False),
        ("bool", "True", True),
        ("string", 'a "{b}" \\ # 模式', 'a "{b}" \\ # 模式'),
        ("type", "DT_FLOAT16", "f16"),
    ],
)
def test_an_attr_keeps_its_default(imported, kind, default, setting):
    attr = {"name": "a", "param_type": "optional", "type": kind, "default_value": default}
    found = imported(prototype(attrs=[attr]))["default"]["settings"]["a"]
    assert (found, type(found)) == (setting, type(setting))


@pytest.mark.parametrize(
    ("kind", "default"), [("list_int", [2, 3]), ("ListInt", "{2, 3}"), ("int[]", "[2,3]")]
)
def test_a_list_attr_is_a_list_setting(imported, kind, default):
    attr = {"name": "pads", "type": kind, "default_value": default}
    cases = imported(prototype(attrs=[attr]), "x * 0 + pads[0] * 10 + pads[1]")
    assert cases["default"]["settings"] == {"shape": [16, 64], "pads": [2, 3]}
    assert set(np.fromfile("out/default/output/golden.bin", "f2")) == {23}


def test_lists_of_every_kind_keep_their_names_apart(imported):
    defaults = {"list_float": [0.5], "list_bool": [True], "list_list_int": [[1], []], "int": 3}
    attrs = [
        {"name": name, "type": kind, "default_value": default}
        for name, (kind, default) in zip(["shape", "a", "b", "b_0"], defaults.items(), strict=True)
    ]
    assert imported(prototype(attrs=attrs))["default"]["settings"] == dict(
        shape_=[16, 64], shape=[0.5], a=[True], b=[[1], []], b_0_=3
    )


def test_a_dynamic_tensor_is_a_list_and_a_draft_takes_any_rank(imported):
    inputs = [tensor("x", presence="dynamic"), tensor("range", presence="optional")]
    cases = imported(prototype(inputs, [tensor("x", presence="dynamic")]), "each_x")
    files = cases["required_only"]["files"]
    assert [(each["tensor"], each.get("updates")) for each in files] == [
        *[("x_0", None), ("x_1", None)],
        *[("x_out_0", "x_0"), ("x_out_1", "x_1")],
    ]
    draft = opdsl.load(opdsl.SpecText(Path("draft.op").read_text().replace("[TODO", "[each_x")))
    shapes = [(1, 2, 3), (4,), (5, 6)]
    assert [each.shape for each in draft([np.ones(shape, "f2") for shape in shapes])] == shapes


@pytest.mark.parametrize(
    ("lists", "output", "formula", "attrs"),
    [
        ("xw", "y", "each_x * each_w", []),
        ("x", "x", "each_x * 2", []),
        ("", "y", "s * 2", ["count"]),
    ],
)
def test_dynamic_tensors_come_back_from_export(imported, lists, output, formula, attrs):
    inputs = [*(tensor(name, presence="dynamic") for name in lists), tensor("s")]
    given = prototype(inputs, [tensor(output, presence="dynamic")])
    imported(given, formula := f"{formula} + max(s)")
    text = Path("draft.op").read_text().replace("[TODO", f"[{formula}")
    (back,) = json.loads(opdsl.export_spec(opdsl.SpecText(text), "st").prototype.read_text())
    for key in ("input_desc", "output_desc"):
        presences = [[(t["name"], t["param_type"]) for t in op[key]] for op in (given, back)]
        assert presences[0] == presences[1]
    assert [each["name"] for each in back["attr"]] == attrs


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        (
            prototype([tensor("x", ["half", "complex64"])]),
            "1 of 2 signatures: opdsl has no complex",
        ),
        (attr("list_string", ["SAME"]), "`a` is a list of strings"),
        (prototype([tensor("x", formats="BN_WEIGHT")]), "BN_WEIGHT is stored as ND until"),
        (prototype(attrs=[{"name": "a", "type": "tensor"}]), "left out the attr `a`"),
        (prototype() | {"attrs": []}, 'ignored "attrs"'),
    ],
)
def test_what_the_spec_lacks_is_said(cli, document, warning):
    Path("op.json").write_text(json.dumps(document))
    assert warning in cli("import op.json").stderr


def test_a_file_saved_on_windows(cli):
    text = json.dumps(prototype() | {"language": "cpp"}, indent="\t")
    Path("plain.json").write_text(text)
    Path("windows.json").write_text(text, "utf-8-sig", newline="\r\n")
    cli("import plain.json")
    cli("import windows.json -o windows.op")
    assert Path("windows.op").read_bytes() == Path("scale.op").read_bytes()


def test_one_of_several_operators_is_chosen(cli, refused):
    Path("op.json").write_text(json.dumps([prototype(op="Conv2D"), prototype(op="ABCDef")]))
    assert "several operators: Conv2D, ABCDef" in refused("import op.json")
    assert "did you mean `Conv2D`?" in refused("import op.json --op conv2d")
    assert "wrote abc_def.op" in cli("import op.json --op ABCDef").stdout


def test_an_existing_spec_is_overwritten_only_when_asked(cli, refused):
    Path("op.json").write_text(json.dumps(prototype()))
    Path("scale.op").write_text("mine")
    assert "scale.op exists already" in refused("import op.json")
    cli("import op.json --force")
    assert "op scale {" in Path("scale.op").read_text()


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('{\n"op": "A" // name\n}', "op.json:2:11: this is not JSON"),
        ("[]", 'no operator here has an "op"'),
        (prototype() | {"case_name": "Test_001"}, "holds msopst cases"),
        (prototype(op="../Add"), "'../Add' cannot be the name of an operator"),
        (prototype([tensor("x y")]), "'x y' cannot be the name of a tensor"),
        (prototype([tensor("x", [])]), '`x` has no "type"'),
        (prototype([tensor("x", "flaot16")]), "did you mean `float16`?"),
        (prototype([tensor("x", ["half"] * 2, ["ND"] * 3)]), '"type" has 2, "format" has 3'),
        (
            prototype([tensor("x", ["half"] * 2)], [tensor("y", ["half"] * 3)]),
            "`x` has 2, `y` has 3",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_prototype_is_refused(refused, document, message):
    Path("op.json").write_text(document if isinstance(document, str) else json.dumps(document))
    assert message in refused("import op.json")


@pytest.mark.parametrize("out", ["new/", "new", "new/deeper"])
def test_a_path_that_is_no_spec_is_a_folder(cli, out):
    Path("op.json").write_text(json.dumps([prototype()]))
    cli(f"import op.json -o {out}")
    assert Path(out, "scale.op").is_file()


@pytest.mark.parametrize("arguments", ["op.json -o ''", "''"])
def test_an_empty_path_is_refused(cli, arguments):
    Path("op.json").write_text(json.dumps([prototype()]))
    assert "the name is empty" in cli(f"import {arguments}", status=2).output
    assert not list(Path().glob("*.op"))
