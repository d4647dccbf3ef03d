"""The registered style's host code, run against a pretend registry."""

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
using namespace opdsl::norm2d_custom;
void Try(std::map<size_t, gert::Operand> inputs, const char* mode, int64_t valid, float eps) {
    gert::AnyContext context;
    context.inputs = inputs;
    context.attrs = {mode, &valid, &eps};
    if (TilingFunc(&context) || InferShape(&context) || InferDataType(&context)) return;
    const Tiling& t = *context.GetTilingData<Tiling>();
    std::cout << "key " << context.key << ", " << context.cores << " cores, " << t.dim_M << " "
              << t.dim_K << " " << t.dim_valid << " " << t.attr_eps;
    for (auto& [index, out] : context.outputs)
        std::cout << ", " << (out.dtype == ge::DT_FLOAT ? "f32 " : "f16 ")
                  << out[0] << "x" << out[1];
    std::cout << "\\n";
}
int main() {
    using namespace ge;
    Try({{0, {DT_FLOAT, {100, 64}}}}, "fast", 60, 0.25);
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
    assert done.stdout.splitlines() == [
        "Norm2dCustom: in x/3/3 in bias?/3/3 out y/3/3 out total?/3/3"
        " attr mode/string attr valid/int attr eps/float on ascend910b",
        "key 1, 4 cores, 100 64 60 0.25, f32 100x64",
        "key 8, 2 cores, 2 9 9 1, f16 2x9, f32 2x8",
    ]
    assert done.stderr.replace("Norm2dCustom: ", "").splitlines() == [
        "no variant takes these dtypes and attrs",
        "no variant takes these dtypes and attrs",
        "`bias` must have the shape [K]",
        "valid is 10",
        "eps is not positive",
    ]


def test_the_tiling_key_selects_the_kernel(tmp_path, spec_file, build):
    project = opdsl.emit_spec(
        spec_file(SPEC), tmp_path / "project", style="registered", tier="skeleton"
    )
    for variant in project.variants:
        kernel = project.folder / f"op_kernel/{variant.name}.h"
        report = f'std::puts("{variant.params}"); std::exit(0);'
        kernel.write_text(
            kernel.read_text().replace("AscendC::TPipe pipe;", report + " AscendC::TPipe pipe;")
        )
    driver = """int key;
        #define TILING_KEY_IS(n) (key == n)
        #define REGISTER_TILING_DEFAULT(type) using Data = type
        #define GET_TILING_DATA(name, address) Data name{}
        #include "op_kernel/norm2d_custom.cpp"
        int main(int, char** argv) { key = std::atoi(argv[1]); norm2d_custom(0, 0, 0, 0, 0, 0); }"""
    run = build(driver, project.folder)
    assert run("1").stdout == "T = f32, mode = fast, biased = false\n"
    assert run("8").stdout == "T = f16, mode = exact, biased = true\n"


@pytest.mark.parametrize(
    ("op", "op_type", "kernel"),
    [
        ("softmax_flash_v2", "SoftmaxFlashV2Custom", "softmax_flash_v2_custom"),
        ("a_b", "ABCustom", "ab_custom"),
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


def test_a_keyword_is_registered_with_an_underscore(tmp_path):
    spec = "op t { attr lambda: f32 = 1; input class: f32[8]; output y: f32[8] = class * lambda }"
    opdsl.emit_spec(opdsl.SpecText(spec), tmp_path, style="registered")
    host = (tmp_path / "op_host/t_custom.cpp").read_text()
    assert 'Input("class_")' in host
    assert 'Attr("lambda_")' in host
