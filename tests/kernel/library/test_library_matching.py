"""Which tier a program gets: stock specs, forms of our own, near misses and each chip's gaps."""

from dataclasses import replace

import pytest

import opdsl
from opdsl.kernel.target import chips as targets
from opdsl.support.resources import SPECS

LIBRARY, FUSED, SKELETON = {"library"}, {"fused"}, {"skeleton"}
# A spec with two tiers has a variant that the better one refuses on 2201.
STOCK_TIERS = {
    **dict.fromkeys(("softmax", "log_softmax", "softmax_flash_v2", "softmax_online"), LIBRARY),
    **dict.fromkeys(("adjust_softmax_res", "matmul"), LIBRARY),
    **dict.fromkeys(("quant_matmul", "conv2d", "weight_quant_batch_matmul", "mha"), FUSED),
    "tinsert": FUSED,
    "top_k": FUSED,
    "cumsum": LIBRARY | FUSED,
    **dict.fromkeys(("add", "gelu", "swi_glu", "masked_scale", "rms_norm", "layer_norm"), FUSED),
    **dict.fromkeys(
        ("add_rms_norm_dynamic_quant", "rope", "gather", "relayout", "transpose"), FUSED
    ),
    **dict.fromkeys(("cast", "dynamic_quant"), FUSED | SKELETON),
    "mx_matmul": SKELETON,
}
ROWS = "dim M = 4, K = 32; input x: f32[M, K]; input h: f16[M, K];"
PRODUCT = """dim M = 4, N = 32, K = 16; input a: f16[M, K]; input b: f16[K, N]
  p = matmul(a, b, acc = f32);"""


@pytest.fixture
def variant(emitted):
    def of(body, before="", **arguments):
        (only,) = emitted(f"{before}\nop mine {{ {body} }}", **arguments).variants
        return only

    return of


def test_every_stock_spec_is_pinned():
    assert set(STOCK_TIERS) == {path.stem for path in SPECS.glob("*.op")}


@pytest.mark.parametrize("name", STOCK_TIERS)
def test_the_tiers_of_a_stock_spec(name, tmp_path):
    cases = ["*case_?_*"] * (name == "tinsert")  # of its 48 variants
    variants = opdsl.emit_spec(name, tmp_path, cases=cases).variants
    assert {each.tier for each in variants} == STOCK_TIERS[name]


@pytest.mark.parametrize(
    "body, api",
    [
        (ROWS + "output y: f32[M, K] = softmax(x, axis = 1)", "SoftMax"),
        (ROWS + "output y: f32[M, K] = log10(softmax(x))", "LogSoftMax"),
        (ROWS + "output y: f32[M, K] = log(softmax(x))", "SoftMax"),
        (
            ROWS + "w, m, z = softmax_flash(x); output y: f32[M, K] = w; output s: f32[M, 1] = z",
            "SoftmaxFlashV2",
        ),
        (
            ROWS + "p, top, total = softmax_with_stats(x); output s: f32[M, 1] as lanes = total;"
            "output y: f32[M, K] = p",
            "SoftMax",
        ),
        ("input x: f16[96]; output y: f16[96] = softmax(x, acc = f32)", "SoftMax"),
        (ROWS + "output y: f32[M, K] = cumsum(h, -1, f32, linebyline)", "CumSum"),
        (ROWS + "output y: f32[M, K] = softmax(x * 2) * 2", "SoftMax"),
        (ROWS + "output y: f32[M, K] as NZ = softmax(x, axis = 0)", "SoftMax"),
        (
            ROWS + "e = exp(x - max(x, 1, true)); output y: f32[M, K] = e / sum(e, 1, true)",
            "SoftMax",
        ),
        (ROWS + "output y: f32[M, K] = cumsum(x * x, 0) + 1", "CumSum"),
        (PRODUCT + "output c: f32[M, N] = p", "Matmul"),
        (PRODUCT + "input bias: f32[1, N]; output c: bf16[M, N] = cast(bias + p, bf16)", "Matmul"),
        (PRODUCT + "output c: f16[M, N] = relu(cast(p, f16))", "Matmul"),
        (ROWS + "output c: f32[M, M] = x @ transposed(x)", "Matmul"),
        (ROWS + "output c: f32[K, K] = cast(transposed(h), f32) @ cast(h, f32)", "Matmul"),
        (ROWS + "output c: f32[K, K] = transpose(cast(h, f32), [1, 0]) @ cast(h, f32)", "Matmul"),
    ],
)
def test_a_users_own_spec_gets_the_call(variant, body, api):
    found = variant(body)
    assert (found.tier, found.reason.split(";")[0]) == ("library", f"calls {api}")


@pytest.mark.parametrize(
    "body",
    [
        "output y: f32[M, K] = masked_softmax(x)",
        "e = exp(x - min(x, 1, true)); output y: f32[M, K] = e / sum(e, 1, true)",
        "e = exp(x - max(x, 0, true)); output y: f32[M, K] = e / sum(e, 1, true)",
        "e = exp(x - max(x * 2, 1, true)); output y: f32[M, K] = e / sum(e, 1, true)",
        "output y: f32[M, K] = softmax(x) - min(x, 1, true)",
        "output y: f16[M, K] = cumsum(h, 0, f16, linebyline)",
    ],
)
def test_a_near_miss_gets_code_of_its_own(variant, body):
    assert variant(ROWS + body).tier == "fused"


@pytest.mark.parametrize(
    "result, stages",
    [
        ("f16[M, N] = cast(relu(p + cast(d, f32)), f16)", 1),
        ("i8[M, N] = fixpipe(p, 1, i8)", 1),
        ("f32[M, N] = relu(p) + cast(d, f32)", 2),
        ("f16[M, N] = cast(p, f16, floor)", 2),
        ("f32[M, N] = maximum(p, -0.0)", 2),
        ("f32[M, N] as within([9, 40]) = p", 4),
        ("f32[M, N] as NZ(16) = relu(p)", 1),
        ("u8[M, N] = fixpipe(p, 1, u8)", 1),
        ("f16[M, N] = fixpipe(p, 1, f16)", 2),
        ("f32[M, 2, 16] = reshape(p, [M, 2, 16])", 1),
    ],
)
def test_what_the_cube_unit_cannot_do_on_its_way_out_is_another_stage(result, stages):
    spec = opdsl.SpecText(f"op mine {{ {PRODUCT} input d: f16[N]; output c: {result} }}")
    assert opdsl.describe_kernel(spec, "loops").count("stage ") == stages


def test_relu_and_maximum_give_the_same_kernel(emitted):
    projects = [
        emitted(f"op mine {{ {PRODUCT} output c: f32[M, N] = {x} }}")
        for x in ("relu(p)", "maximum(p, 0)")
    ]
    first, second = ((x.folder / "op_kernel/variant_default.h").read_text() for x in projects)
    assert first == second and "CopyOutWithRelu" in first


@pytest.mark.parametrize("axes, is_nz", [([1, 0, 2], True), ([2, 0, 1], False)])
def test_nz_is_told_from_another_order_with_the_same_shape(variant, axes, is_nz):
    layout = f"fn strips(x) = transpose(reshape(x, [16, 16, 16]), {axes})"
    body = """input a: f16[16, 256] as strips; input b: f16[256, 8]
      output c: f32[16, 8] = matmul(a, b, f32)"""
    assert (variant(body, before=layout).reason == "calls Matmul") == is_nz


def test_a_users_function_of_the_same_name_is_not_the_librarys(variant):
    body = ROWS + "output y: f32[M, K] = softmax(x)"
    assert variant(body, before="fn softmax(x) = exp(x)").tier == "fused"


@pytest.mark.parametrize(
    "name, settings, arch, refusal",
    [
        ("adjust_softmax_res", {}, "3002", "3002 has no AdjustSoftMaxRes"),
        ("cumsum", {}, "3002", "3002 has no CumSum"),
        ("cumsum", {"algorithm": "sklansky"}, "2201", "2201 has no Sklansky CumSum"),
        ("matmul", {}, "5102", "5102 has no Matmul from f16 operands to f32, so the vector unit"),
    ],
)
def test_a_chip_refuses_by_name_and_the_next_tier_is_tried(tmp_path, name, settings, arch, refusal):
    (found,) = opdsl.emit_spec(name, tmp_path, settings=settings or {"M": 8}, arch=arch).variants
    assert found.tier == "fused"
    assert found.reason.startswith(refusal)


@pytest.mark.parametrize(
    "body, change",
    [
        (ROWS + "output y: f32[M, K] = cumsum(x, 0, f32, sklansky)", {"has_sklansky": True}),
        (PRODUCT + "output c: f32[M, N] as NZ(16) = relu(p)", {"matmul_relu": "config"}),
        (PRODUCT + "output c: f32[M, N] as NZ(8) = p", {"has_channel_split": False}),
        (PRODUCT + "output c: i8[M, N] = fixpipe(p, 1, i8)", {"matmuls": ()}),
    ],
)
def test_what_a_chip_takes_follows_from_its_row(variant, monkeypatch, body, change):
    before = variant(body).reason
    monkeypatch.setattr(targets, "ARCHS", (replace(targets.ARCHS[0], **change),))
    assert variant(body).reason != before


@pytest.mark.parametrize(
    "body, arch, note, is_said",
    [
        (PRODUCT + "output c: f16[M, N] = cast(p, f16)", "2201", ";", False),
        (PRODUCT + "output c: f16[M, N] = cast(p, f16, rint, true)", "2201", ";", False),
        (PRODUCT + "output c: f16[M, N] = cast(p, f16)", "2002", "infinite or NaN", True),
        (PRODUCT + "output c: f32[M, N] as NZ(16) = p", "2201", "padding of `c`", True),
    ],
)
def test_emit_says_where_the_chip_differs_from_the_spec(variant, body, arch, note, is_said):
    found = variant(body, arch=arch)
    assert (found.tier, note in found.reason) == ("library", is_said)
