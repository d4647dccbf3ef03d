"""Which layouts are registered as the vendor's formats."""

import pytest

import opdsl
from opdsl.check.spec import Spec
from opdsl.project.formats import format_of

DIMS = "dim B = 2, M = 20, K = 40, H = 3, W = 5"
SHUFFLED = """fn shuffled(x) {
  return reshape(swapaxes(reshape(x, x.shape[:-1] + [2, 2, 4]), -3, -2), x.shape)
}
"""


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("f16[M, K] as NZ", "FRACTAL_NZ [M, K]"),
        ("i8[B, M, K] as NZ", "FRACTAL_NZ [B, M, K]"),
        ("i4[M, K] as NZ", "FRACTAL_NZ [M, K]"),
        ("f32[M, K] as NZ", "FRACTAL_NZ [M, K]"),
        ("f32[M, K] as NZ(16)", "FRACTAL_NZ [M, K]"),
        ("f16[1, 1, 40] as NZ", "FRACTAL_NZ [1, 1, 40]"),
        ("f16[32, 64] as NZ", "FRACTAL_NZ [32, 64]"),
        ("f16[M, K] as ZZ", "FRACTAL_ZZ [M, K]"),
        ("f16[M, K] as ZN", "FRACTAL_NZ [K, M]"),
        ("f16[M, K] as padded([M + 1, K]), NZ", "FRACTAL_NZ [M + 1, K]"),
        ("f16[20, 40] as within([32, 48], fill = 1), NZ", "FRACTAL_NZ [32, 48]"),
        ("f16[32, 32] as reshape([2, 16, 2, 16]), transpose([2, 0, 1, 3])", "FRACTAL_NZ [32, 32]"),
        ("f16[B, K, H, W] as NC1HWC0", "NC1HWC0 [B, K, H, W]"),
        ("f16[B, 1, H, W] as NC1HWC0", "NC1HWC0 [B, 1, H, W]"),
        ("f16[B, K, M, H, W] as NDC1HWC0", "NDC1HWC0 [B, K, M, H, W]"),
        ("f16[M, K, H, W] as FRACTAL_Z", "FRACTAL_Z [M, K, H, W]"),
        ("i8[M, K, B, H, W] as FRACTAL_Z", "FRACTAL_Z_3D [M, K, B, H, W]"),
        ("f16[B, K, H, W] as channels_last", "ND"),
        ("f16[B, K, H] as NC1HWC0", "ND"),
        ("f16[M, K] as NZ(32)", "ND"),
        ("f16[M, K] as NZ(16, 8)", "ND"),
        ("f16[M, K] as NZ, transposed", "ND"),
        ("f16[M, K] as NZ, shuffled", "ND"),
        ("f16[2, 2, 16, 16]", "ND"),
    ],
)
def test_a_format_is_known_by_what_the_layout_does(declared, expected):
    text = f"{SHUFFLED} op t {{ {DIMS}; input x: {declared}; output y: f32[8] = 1 }}"
    found = format_of(Spec(opdsl.SpecText(text)).program_of({}).ports[0].storage)
    assert (found.name if expected == "ND" else f"{found.name} {[*found.origin_shape]}") == expected


@pytest.mark.sweep
def test_the_host_takes_the_origin_shape_and_holds_a_tensor_to_its_format(tmp_path, build):
    spec = opdsl.SpecText("""op t { dim M = 20, K = 40; param layout: ND | NZ
      input x: f16[M, K] as layout; output y: f16[K, M] as NZ = transposed(x)
      cases "{layout}" { layout = ND | NZ } }""")
    driver = """#include "op_host/t_custom.cpp"
    #include "trial.h"
    using namespace ge;
    void Try(const char* layout, Format format, gert::Shape stored, Format result) {
        gert::Tensor x(DT_FLOAT16, {20, 40});
        x.storageFormat = format, x.storage = stored;
        Trial call({{0, x}}, {layout});
        call.Infers();
        gert::Tensor& y = call.node.outputs.tensors[0];
        y.storageFormat = result, y.storage = y.origin;
        std::cout << y.origin[0] << "x" << y.origin[1] << ":" << call.Tiles() << " ";
    }
    int main() {
        const Format nz = FORMAT_FRACTAL_NZ;
        Try("NZ", nz, {3, 2, 16, 16}, nz), Try("NZ", nz, {20, 40}, nz);
        Try("ND", FORMAT_NCHW, {20, 40}, nz), Try("ND", nz, {3, 2, 16, 16}, nz);
        Try("NZ", nz, {2, 2, 16, 32}, nz), Try("NZ", nz, {20, 40}, FORMAT_ND);
    }"""
    folder = opdsl.emit_spec(spec, tmp_path, style="registered").folder
    assert ".Format({ge::FORMAT_ND, ge::FORMAT_FRACTAL_NZ})" in (
        (folder / "op_host/t_custom.cpp").read_text()
    )
    done = build(driver, folder)()
    assert done.output.splitlines() == [
        "TCustom: in x/2 out y/2 attr layout?/String=ND on ascend910b",
        "40x20:1 " * 3 + "40x20:0 " * 3,
    ]
    assert done.messages.replace("TCustom: with these attrs, ", "").splitlines() == [
        "`x` must be f16 in ND",
        "`x` must be f16 in FRACTAL_NZ of ND, in blocks 16 wide",
        "`y` must be f16 in FRACTAL_NZ of ND, in blocks 16 wide",
    ]
