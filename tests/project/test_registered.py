"""The registered style's host code, run against the model's registry."""

import re

import pytest

import opdsl

SPEC = """op norm_2d { dim M = 4, K = 8, valid = K; attr eps: f32 = 0.5
  param T: f32 | f16, mode: fast | exact, biased = false
  require valid <= K, "valid is {valid}"
  require eps > 0, "eps is not positive"
  input x: T[M, K]
  if biased { input bias: T[K] }
  output y: T[M, K] = x
  if mode == exact { output total: f32[M, 1] as lanes = sum(x, -1, keepdims = true, acc = f32) }
  cases "{T}_{mode}_{biased}" { T = f32 | f16; mode = fast | exact; biased = false | true }
}"""

DRIVER = """#include "op_host/norm2d_custom.cpp"
#include "trial.h"
using namespace opdsl::norm2d_custom;
void Try(std::map<size_t, gert::Tensor> inputs, const char* mode, int64_t valid, float eps) {
    Trial call(inputs, {mode, &valid, &eps});
    if (!call.Tiles() || !call.Infers()) return;
    const Tiling& t = *call.tiling.GetTilingData<Tiling>();
    std::cout << "key " << call.tiling.key << ", " << call.tiling.blocks << " cores, " << t.dim_M
              << " " << t.dim_K << " " << t.dim_valid << " " << t.attr_eps;
    for (auto& out : call.Outputs())
        std::cout << ", " << (out.dtype == ge::DT_FLOAT ? "f32 " : "f16 ")
                  << out.origin[0] << "x" << out.origin[1];
    std::cout << "\\n";
}
int main() {
    using namespace ge;
    Try({{0, {DT_FLOAT, {9000, 64}}}}, "fast", 60, 0.25);
    Try({{0, {DT_FLOAT16, {2, 9}}}, {1, {DT_FLOAT16, {9}}}}, "exact", 9, 1);
    Try({{0, {DT_INT32, {2, 9}}}}, "fast", 9, 1);
    Try({{0, {DT_FLOAT, {2, 9}}}}, "slow", 9, 1);
    Try({{0, {DT_FLOAT, {2, 9}}}, {1, {DT_FLOAT, {8}}}}, "fast", 9, 1);
    Try({{0, {DT_FLOAT, {2, 9}}}}, "fast", 10, 1);
    Try({{0, {DT_FLOAT, {2, 9}}}}, "fast", 9, 0);
}"""


def test_dtypes_and_attrs_select_a_variant_and_shapes_give_the_dims(tmp_path, spec_file, build):
    project = opdsl.emit_spec(spec_file(SPEC), tmp_path / "project", style="registered")
    done = build(DRIVER, project.folder)(cores=4)
    assert done.output.splitlines() == [
        "Norm2dCustom: in x/3 in bias?/3 out y/3 out total?/3"
        " attr mode?/String=fast attr valid/Int attr eps?/Float=0.5 on ascend910b",
        "key 1, 4 cores, 9000 64 60 0.25, f32 9000x64",
        "key 8, 1 cores, 2 9 9 1, f16 2x9, f32 2x8",
    ]
    assert done.messages.replace("Norm2dCustom: ", "").splitlines() == [
        "no variant takes these dtypes and attrs",
        "no variant takes these dtypes and attrs",
        "`bias` must have the shape [K]",
        "valid is 10",
        "eps is not positive",
    ]


@pytest.mark.parametrize(
    ("op", "op_type", "kernel"),
    [
        ("softmax_flash_v2", "SoftmaxFlashV2Custom", "softmax_flash_v2_custom"),
        ("a_b", "ABCustom", "ab_custom"),
        ("add_custom", "AddCustom", "add_custom"),
        ("_3d", "Op3dCustom", "op3d_custom"),
    ],
)
def test_the_kernel_has_the_name_that_the_vendors_build_derives(
    op, op_type, kernel, tmp_path, spec_file
):
    spec = spec_file(f"op {op} {{ output y: i32[8] = 1 }}")
    folder = opdsl.emit_spec(spec, tmp_path / "project", style="registered").folder
    assert f"OP_ADD({op_type});" in (folder / f"op_host/{kernel}.cpp").read_text()
    assert f"void {kernel}(" in (folder / f"op_kernel/{kernel}.cpp").read_text()


def test_an_update_in_place_is_registered_under_its_inputs_name(tmp_path):
    folder = opdsl.emit_spec("adjust_softmax_res", tmp_path, style="registered").folder
    assert 'Output("res")' in (folder / "op_host/adjust_softmax_res_custom.cpp").read_text()


@pytest.mark.parametrize(
    ("declared", "registered"),
    [
        ("input x, output y, attr eps, dim M", "x y M eps"),
        ("input class, input Class, input lambda, output new", "class_arg Class_arg_2 lambda new"),
        ("input errno, input workspace_size, attr tmp0", "errno_arg workspace_size_arg tmp0_arg"),
        ("input src, attr lambda, attr result", "src lambda_arg result_arg"),
        ("input a_b, input aB, input A_b, output A_B", "a_b aB_2 A_b_3 A_B_2"),
        ("dim K, attr k", "K k_2"),
        ("input x_, input _y, input a__b, input _1, input _", "x y a_b arg_1 arg"),
        ("input out, output y", "out_arg y"),
        ("input out, input y_out, output y, output z", "out y_out y_2 z"),
        ("input a_optional, attr a", "a_optional a_2"),
        ("dim attr_n, attr n", "attr_n n"),
    ],
)
def test_names_that_the_vendors_build_would_break_on_are_changed(declared, registered, tmp_path):
    forms = {"input": ": f32[8]", "output": ": f32[8] = 1", "attr": ": f32 = 1", "dim": " = 1"}
    lines = [each + forms[each.split()[0]] for each in declared.split(", ")]
    lines = [line + f' file "{at}"' * ("[8]" in line) for at, line in enumerate(lines)]
    lines += ["output only: f32[8] = 1"] * ("output" not in declared)
    opdsl.emit_spec(opdsl.SpecText(f"op t {{ {'; '.join(lines)} }}"), tmp_path, style="registered")
    host = (tmp_path / "op_host/t_custom.cpp").read_text()
    names = re.findall(r'this->\w+\("(\w+)"\)', host)
    assert [name for name in names if name != "only"] == registered.split()


def test_a_string_attr_is_not_named_as_a_macro_may_be(tmp_path):
    spec = 'op t { param EOF: a | b; output y: f32[8] = 1; cases "{EOF}" { EOF = a | b } }'
    opdsl.emit_spec(opdsl.SpecText(spec), tmp_path, style="registered")
    assert 'Attr("eof")' in (tmp_path / "op_host/t_custom.cpp").read_text()


def test_sizes_and_attrs_that_the_tiling_data_cannot_hold(tmp_path, spec_file, build):
    spec = spec_file("""op t { dim M = 4, K = 8; attr n: i32 = 1
      input x: f32[M, K]; input flat: f32[M * K]
      output y: f32[M, M * K] = 1 }""")
    driver = """#include "op_host/t_custom.cpp"
    #include "trial.h"
    void Try(gert::Shape x, int64_t flat, int64_t n) {
        Trial call({{0, {ge::DT_FLOAT, x}}, {1, {ge::DT_FLOAT, {flat}}}}, {&n});
        call.Tiles(), call.Infers();
        std::cout << call.Outputs()[0].origin[0] << "x" << call.Outputs()[0].origin[1] << " ";
    }
    int main() {
        Try({2, 3}, 6, INT32_MIN);
        Try({2, 3}, 6, 1LL << 31);
        Try({2}, 6, 1);
        Try({-1, -1}, -1, 1);
        Try({1LL << 40, 1LL << 40}, 0, 1);
    }"""
    project = opdsl.emit_spec(spec, tmp_path / "project", style="registered")
    done = build(driver, project.folder, sanitised=True)()
    assert done.output.split("\n")[1] == f"2x6 2x6 2x-1 -1x-1 {2**40}x-1 "
    assert done.messages.replace("TCustom: ", "").splitlines() == [
        "`n` does not fit int32_t",
        "`x` must have the shape [M, K]",
        "M is -1, not from 0 to 2^46",
        "`x` has more than 2^46 elements",
    ]


def attrs_of(body, folder, **selection):
    """Each attr as `name:Kind(default)`, with a `?` if it is optional."""
    spec = opdsl.SpecText(f"op t {{ {body}; output y: f32[8] = 1 }}")
    opdsl.emit_spec(spec, folder, style="registered", **selection)
    host = (folder / "op_host/t_custom.cpp").read_text()
    found = re.findall(r'Attr\("(\w+)"\)\.AttrType\((\w+)\)\.(.*\));', host)
    return " ".join(f"{name}{'?' * (kind == 'OPTIONAL')}:{rest}" for name, kind, rest in found)


@pytest.mark.sweep
def test_a_param_that_the_cases_tie_to_a_dtype_is_still_the_callers_choice(tmp_path, build):
    body = """param T: f32 | f16, capped = false; input x: T[8]
      cases "{T}" { (T, capped) = (f32, false) | (f16, true) }"""
    assert attrs_of(body, tmp_path) == "capped?:Bool(false)"
    driver = """#include "op_host/t_custom.cpp"
    #include "trial.h"
    int main() {
        for (auto dtype : {ge::DT_FLOAT, ge::DT_FLOAT16}) for (bool capped : {false, true}) {
            Trial call({{0, {dtype, {8}}}}, {&capped});
            std::cout << (call.Tiles() ? call.tiling.key : 0);
        }
    }"""
    assert build(driver, tmp_path)().output.splitlines()[1] == "1002"


@pytest.mark.parametrize(
    ("body", "attrs"),
    [
        ("param T: f32 | f16; input x: T[8]", ""),
        ("param T: f32 | f16; output z: T[8] = 1", 'T?:String("f32")'),
        ("param T: f32 | f16; Alias = T; input x: Alias[8]", 'T?:String("f32")'),
        ("param on = false; if on { input b: f32[8] }", ""),
        ("param on = false; if not on { input b: f32[8] }", ""),
        ("param B: none | f16; if B != none { input b: B[8] }", ""),
        ("param on = false, B: f32 | f16; if on { input b: B[8] }", ""),
        ("param on = false, B: f32 | f16; if on { input b: B[8] }; k = B", 'B?:String("f32")'),
        (
            "param on = true, T: f32 | f16; if on { input b: T[8] } else { input b: T[4] }; k = T",
            "on?:Bool(true)",
        ),
        ("param n: 32 | 64", "n?:Int(32)"),
        ("param n: 32 | none", 'n?:String("32")'),
        ("param n: a | b = b, r: float = 1", 'n?:String("b") r?:String("1.0")'),
        ('param s = "a b", n = 1, m = n', "s:String() n?:Int(1) m:Int()"),
        ("dim D = 4; attr a: f32 = 1 / D, b: f32 = -2", "D:Int() a:Float() b?:Float(-2.0)"),
        ("attr a: bool = true, b: u64 = 0xFFFFFFFFFFFFFFFF", "a?:Bool(true) b:Int()"),
        ('param W: i4 | u4; input x: W[8]; cases "{W}" { W = i4 | u4 }', 'W?:String("i4")'),
    ],
)
def test_the_attrs_and_their_defaults_follow_from_the_spec(body, attrs, tmp_path):
    assert attrs_of(body, tmp_path) == attrs


def test_a_default_is_the_specs_whatever_is_selected(tmp_path):
    attrs = attrs_of("param n = 1; attr a: i32 = 2", tmp_path, settings={"n": 5, "a": 6})
    assert attrs == "n?:Int(1) a?:Int(2)"


def test_an_f64_attr_is_not_narrowed(tmp_path):
    with pytest.raises(opdsl.OpdslError, match="the attr `s` is f64"):
        attrs_of("attr s: f64 = 0.1", tmp_path)
