import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import opdsl

AXPY = """\
import "../common/twice.op"

op axpy {
  dim M = 2, N = 3, gain = 1
  param T: f32 | i32
  param flipped = false, has_bias = false
  attr factor: T = 3

  input  x:     T[M, N] as transposed if flipped ~ integers(-9, 9)
  input  total: T[M, N] ~ integers(-9, 9)
  input  start: T[]     ~ integers(1, 9)
  output y:     T[M, N] updates total

  result = twice(x) * factor * gain + total + start
  if has_bias {
    input bias: T[N] ~ integers(-9, 9)
    result = result + bias
  }
  y = result

  cases "Axpy.{T}" { T = f32 | i32 }
  cases "all" { (flipped, has_bias, factor, gain) = (true, true, 0.5, 4) }
}
"""


@pytest.fixture(autouse=True)
def axpy(workdir):
    for name, text in {"ops/axpy.op": AXPY, "common/twice.op": "fn twice(x) = x + x"}.items():
        Path(name).parent.mkdir()
        Path(name).write_text(text)


def read(path):
    return json.loads(Path(path).read_bytes().decode())


def arguments_of(case, folder):
    """What msopst calls an expect function with."""
    given = {}
    for each in case["input_desc"]:
        if each["type"] != "UNDEFINED":
            value, dtype = each["value"], each["type"]
            is_file = isinstance(value, str)
            array = np.fromfile(folder / value, dtype) if is_file else np.array(value, dtype)
            given[each["name"]] = {"value": array.reshape(each["shape"]), "shape": each["shape"]}
    given |= {each["name"]: {"shape": each["shape"]} for each in case["output_desc"]}
    return given | {attr["name"]: attr["value"] for attr in case["attr"]}


def expect_function(case, folder):
    file, function = case["calc_expect_func_file"].split(":")
    return runpy.run_path(str(folder / file))[function]


def test_the_prototype(cli):
    cli("export ops/axpy.op -o out")
    (op,) = read("out/axpy_custom.json")
    assert op["op"] == "AxpyCustom"
    assert op["input_desc"][0] == dict(
        name="x", param_type="required", format=["ND", "ND"], type=["float", "int32"]
    )
    assert [each["param_type"] for each in op["input_desc"]] == [*["required"] * 3, "optional"]
    assert {each["name"]: each["type"] for each in op["attr"]} == dict(
        flipped="bool", gain="int", factor_float="float", factor_int32_t="int"
    )


@pytest.mark.parametrize(
    "spec",
    [
        "ops/axpy.op",
        pytest.param("matmul", marks=pytest.mark.sweep),
        pytest.param("cast", marks=pytest.mark.sweep),
    ],
)
def test_the_prototype_is_what_emit_registers(cli, spec):
    exported = opdsl.export_spec(spec, "out")
    cli(f"emit {spec} -o kernel --style registered")
    host = Path("kernel/op_host", exported.prototype.stem + ".cpp").read_text()
    (op,) = read(exported.prototype)
    assert f"OP_ADD({op['op']})" in host
    assert re.findall(r'put\("(\w+)"\).*\s*.ParamType\((\w+)\)\s*.DataType\({(.*)}\)', host) == [
        (t["name"], t["param_type"].upper(), ", ".join(f"ge::DT_{d.upper()}" for d in t["type"]))
        for t in op["input_desc"] + op["output_desc"]
    ]
    assert re.findall(r'Attr\("(\w+)"\).AttrType\((\w+)\).(\w+)\((.*)\);', host) == [
        (attr["name"], attr["param_type"].upper(), attr["type"].title(), default)
        for attr in op["attr"]
        for default in [json.dumps(attr["default_value"]) if "default_value" in attr else ""]
    ]


def test_the_expect_functions_work_with_the_spec_gone(cli, workdir):
    cli("export ops/axpy.op -o out")
    shutil.rmtree("ops")
    shutil.rmtree("common")
    folder = Path("out").rename(workdir / "moved")
    cases = read("moved/axpy_custom_cases.json")
    assert [case["case_name"] for case in cases] == ["Test_Axpy_f32", "Test_Axpy_i32", "Test_all"]
    for case, factor in zip(cases, [3, 3, 0.5 * 4], strict=True):
        given = arguments_of(case, folder)
        x, total, start = (given[name]["value"] for name in ("x", "total", "start"))
        x, bias = (x.T, given["bias"]["value"]) if "bias" in given else (x, 0)
        (result,) = expect_function(case, folder)(**given)
        assert result.dtype.name == case["output_desc"][0]["type"]
        np.testing.assert_array_equal(result, 2 * x * factor + total + start + bias)


def test_an_expect_function_follows_edited_shapes_and_attrs(cli):
    cli("export ops/axpy.op -o out --case Axpy.f32")
    (case,) = read("out/axpy_custom_cases.json")
    ones = {"value": np.ones((5, 7), "f4"), "shape": [5, 7]}
    given = arguments_of(case, Path("out")) | dict(x=ones, total=ones, factor=10.0, gain=2)
    (result,) = expect_function(case, Path("out"))(**given)
    np.testing.assert_array_equal(result, np.full((5, 7), 41 + given["start"]["value"]))


def test_attr_values_have_the_json_types_that_msopst_demands(cli):
    cli("export ops/axpy.op -o out")
    kinds = {"int": int, "float": float, "bool": bool}
    attrs = [attr for case in read("out/axpy_custom_cases.json") for attr in case["attr"]]
    assert [type(attr["value"]) for attr in attrs] == [kinds[a["type"]] for a in attrs] != []


def test_the_inputs_are_those_of_eval(cli):
    cli("export ops/axpy.op -o out --case all --seed 5")
    cli("eval ops/axpy.op -o data --case all --seed 5")
    (case,) = read("out/axpy_custom_cases.json")
    exported = Path("out", case["input_desc"][0]["value"])
    assert exported.read_bytes() == Path("data/all/input/input_x.bin").read_bytes()


@pytest.mark.parametrize(
    ("body", "warning", "kept"),
    [
        ("input x: (f32 if on else i4)[8]", "1 of 2 cases: msopst has no i4", ("Test_true",)),
        ("if on { input b: f32[8] }; input x: f32[8]", "only the last inputs", ("Test_true",)),
        ("x = arange(8)", "2 of 2 cases: msopst computes no result", ()),
    ],
)
def test_cases_that_msopst_cannot_take_are_left_out(workdir, body, warning, kept):
    text = f"""op probe {{
      param on = true; {body}; output y: f32[8] = cast(x, f32)
      cases "{{on}}" {{ on = true | false }}
    }}"""
    exported = opdsl.export_spec(opdsl.SpecText(text), "out")
    assert warning in exported.warnings[-1]
    assert exported.cases == kept
    assert Path("out/probe_custom_cases.json").exists() == bool(kept)


def test_an_edited_file_is_overwritten_only_when_asked(cli, refused, snapshot):
    cli("export ops/axpy.op -o out")
    fresh = snapshot("out")
    cli("export ops/axpy.op -o out")
    Path("out/axpy_custom_cases.json").write_text("[]")
    assert "axpy_custom_cases.json exists already" in refused("export ops/axpy.op -o out")
    cli("export ops/axpy.op -o out --force")
    assert snapshot("out") == fresh | {"axpy_custom_cases.json.orig": b"[]"}


def test_a_prototype_survives_import_and_export(cli):
    def tensor(name, types, presence="required"):
        return dict(name=name, param_type=presence, format=["ND", "ND"], type=types)

    types = ["float16", "bf16"]
    original = dict(
        op="ShiftCustom",
        input_desc=[tensor("x", types), tensor("bias", types, "optional")],
        output_desc=[tensor("y", ["float", "float"])],
        attr=[dict(name="shift", param_type="optional", type="float", default_value=0.5)],
    )
    Path("shift.json").write_text(json.dumps([original]))
    cli("import shift.json")
    draft = Path("shift.op")
    draft.write_text(draft.read_text().replace("= TODO", "= cast(x, f32) + shift"))
    cli("export shift.op -o out")
    assert read("out/shift_custom.json") == [original]


def test_names_and_strings_stay_text(cli):
    text = "'''\"\"\" */ <b> {{ 1 }} \\n 模式"
    literal = re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r'["\\]', r"\\\g<0>", text))
    name = 'ops/a\'"""\nraise {{ 1 }}.op'
    spec = f"""op lambda {{  # {text}
      param mode = "{literal}"
      input  given: i32[2]
      output class: i32[2] = given + (1 if mode == "{literal}" else 2)
      cases "it's #1; {{{{x}}}}" {{}}
    }}"""
    Path(name).write_text(spec, encoding="utf-8")
    exported = opdsl.export_spec(name, "st")
    (case,) = read(exported.case_file)
    assert case["case_name"] == "Test_it_s_1_x"
    file, function = case["calc_expect_func_file"].split(":")
    given = arguments_of(case, Path("st"))
    (result,) = runpy.run_path(f"st/{file}")[function](**given)
    assert result.tolist() == (given[case["input_desc"][0]["name"]]["value"] + 1).tolist()


def test_lists_are_exported_and_the_expect_function_follows_them(cli):
    Path("each.op").write_text("""op each {
      dim   shapes = [[2, 3], [4]], size = [2]
      param picks: [int] = none
      attr  w: [f32] = [2, 3]
      factor, types = w[0 if picks == none else picks[0]], [f32, f16]
      input  x: T[s] for s, T in zip(shapes, types)
      output y: T[...] = t * cast(factor, T) for t, T in zip(x, types)
      output z: f32[size] = w[1]
      cases "{index}" { picks = none | [1] }
    }""")
    assert "`x` is registered by itself" in cli("export each.op -o out").stderr
    (op,) = read("out/each_custom.json")
    assert [(each["name"], each["type"], each.get("default_value")) for each in op["attr"]] == [
        ("picks", "list_int", []),
        ("size", "list_int", None),
        ("w", "list_float", [2, 3]),
    ]
    for case, factor in zip(read("out/each_custom_cases.json"), [5, 7], strict=True):
        ones = {"value": np.ones(6, "f2"), "shape": [6]}
        given = arguments_of(case, Path("out")) | dict(x_1=ones, w=[5.0, 7.0], size=[3])
        first, second, filled = expect_function(case, Path("out"))(**given)
        np.testing.assert_array_equal(first, given["x_0"]["value"] * factor)
        assert (second.tolist(), filled.tolist()) == ([factor] * 6, [7] * 3)


def test_a_list_of_one_dtype_is_dynamic_whatever_the_spec_does_with_it():
    spec = opdsl.SpecText("""op t { dim widths = [3, 5]; input x: f32[w] for w in widths
      output y: f32[...] = concat(x, 0) }""")
    (op,) = read(opdsl.export_spec(spec, "out").prototype)
    assert [(each["name"], each["param_type"]) for each in op["input_desc"]] == [("x", "dynamic")]


def test_a_blocked_tensor_has_its_format_and_its_origin(workdir):
    spec = opdsl.SpecText("""op t { dim M = 3, K = 20; input x: f16[M, K] as NZ ~ integers(-9, 9)
      output y: f16[M, K] = -x; cases "{M}" { M = 3 | 17 } }""")
    exported = opdsl.export_spec(spec, "out")
    assert read(exported.prototype)[0]["input_desc"][0]["format"] == ["FRACTAL_NZ"]
    for case, rows in zip(read(exported.case_file), (3, 17), strict=True):
        (x,) = case["input_desc"]
        assert (x["format"], x["ori_format"], x["ori_shape"]) == ("FRACTAL_NZ", "ND", [rows, 20])
        given = arguments_of(case, workdir / "out")
        (y,) = expect_function(case, workdir / "out")(**given)
        whole = given["x"]["value"].transpose(1, 2, 0, 3).reshape(-1, 32)
        assert np.array_equal(y, -whole[:rows, :20])
