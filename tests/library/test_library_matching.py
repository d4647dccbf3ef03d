"""Which tier a program gets: stock specs, forms of our own, near misses and each chip's gaps."""

from dataclasses import replace

import pytest

import opdsl
from opdsl.kernel.target import chips as targets
from opdsl.support.resources import SPECS

LIBRARY, FUSED, SKELETON = {"library"}, {"fused"}, {"skeleton"}
# A spec with two tiers has a variant that the better one refuses on 2201.
STOCK_TIERS = {
    **dict.fromkeys(("softmax", "log_softmax", "softmax_flash_v2"), LIBRARY),
    **dict.fromkeys(("adjust_softmax_res", "matmul"), LIBRARY),
    "cumsum": LIBRARY | SKELETON,
    **dict.fromkeys(("add", "gelu", "swi_glu", "masked_scale", "rms_norm", "layer_norm"), FUSED),
    **dict.fromkeys(("add_rms_norm_dynamic_quant", "softmax_online"), FUSED),
    **dict.fromkeys(("cast", "dynamic_quant", "transpose"), FUSED | SKELETON),
    "rope": FUSED,
    **dict.fromkeys(("conv2d", "gather", "mha", "relayout", "tinsert", "top_k"), SKELETON),
    **dict.fromkeys(("mx_matmul", "quant_matmul", "weight_quant_batch_matmul"), SKELETON),
}
ROWS = "dim M = 4, K = 32; input x: f32[M, K]; input h: f16[M, K];"
PRODUCT = """dim M = 4, N = 32, K = 16; input a: f16[M, K]; input b: f16[K, N]
  p = matmul(a, b, acc = f32);"""
UPDATE = """dim M = 4, K = 32; input x: f32[{x}]; input m: f32[{old}]; input s: f32[{old}]
  output y: f32[{y}] = softmax_flash_update(x, m, s)[0]"""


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
    assert {each.tier for each in opdsl.emit_spec(name, tmp_path).variants} == STOCK_TIERS[name]


@pytest.mark.parametrize(
    "body, api",
    [
        (ROWS + "output y: f32[M, K] = softmax(x, axis = 1)", "SoftMax"),
        (ROWS + "output y: f32[M, K] = log10(softmax(x))", "LogSoftMax"),
        (ROWS + "output y: f32[M, K] = log(softmax(x))", "SoftMax and Ln"),
        (ROWS + "output y: f32[M, K] = softmax_flash(x)[0]", "SoftmaxFlashV2"),
        (
            ROWS + "p, top, total = softmax_with_stats(x); output s: f32[M, 1] as lanes = total;"
            "output y: f32[M, K] = p",
            "SoftMax",
        ),
        ("input x: f16[96]; output y: f16[96] = softmax(x, acc = f32)", "SoftMax"),
        (ROWS + "output y: f32[M, K] = cumsum(h, -1, f32, linebyline)", "CumSum"),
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
    "body, why",
    [
        (ROWS + "output y: f32[M, K] = softmax(x * 2)", None),
        (ROWS + "output y: f32[M, K] = softmax(x) * 2", None),
        (ROWS + "output y: f32[M, K] = masked_softmax(x)", None),
        (ROWS + "output y: f32[M, K] = softmax(x); output z: f32[M, K] = x", None),
        (ROWS + "output y: f16[M, K] = cast(softmax(cast(h, f32)), f16, floor)", None),
        (ROWS + "output y: f16[M, K] = softmax(cast(x, f16), acc = f32)", None),
        (ROWS + "output y: f32[M, K] = log10(softmax_flash(x)[0])", None),
        (ROWS + "output y: f32[M, K] = softmax(x, axis = 0)", "along the last axis only"),
        (ROWS + "output y: f16[M, K] = cast(softmax(x), f16)", "no form with f32 `x`, f16 `y`"),
        (ROWS + "output y: f32[M, K] = cast(softmax(cast(x, f64)), f32)", "computes in f32"),
        (ROWS + "output y: f16[M, K] = cast(log(softmax(cast(h, f32))), f16)", "has base 10"),
        (ROWS + "output y: f32[M, K] as NZ(16) = softmax(x)", "one layout for its data"),
        (ROWS + "output y: f32[M, K] as NZ = softmax(x)", "cannot take `y` as NZ"),
        (ROWS + "output y: f32[M, K] as transposed = softmax(x)", "cannot take `y` as transposed"),
        (ROWS + "output y: f32[M, K] as within([9, 40], fill = 1) = softmax(x)", "cannot take `y`"),
        (ROWS + "output y: f32[M, K] as within([9, 40], [1, 0]) = softmax(x)", "cannot take `y`"),
        (ROWS + "output y: f16[M, K] = cumsum(h, 0, f16, linebyline)", "adds in f32, not in f16"),
        (ROWS + "y0 = cumsum(x, 0); output y: f32[M, K] = y0; output z: f32[K] = y0[0]", None),
        (ROWS + "output y: f32[M, K] = cast(log(softmax(x)), f32, saturate = true)", None),
        (ROWS + "output y: f16[M, K] = cast(softmax(cast(h, f32)), f16, saturate = true)", None),
        (ROWS + "output y: f32[M, K] = cast(cumsum(x, 1), f32, saturate = true)", None),
        (PRODUCT + "output c: f32[M, N] = cast(p, f32, saturate = true)", "can only add a row"),
        (
            ROWS + "input m: f16[M, 1]; attr to: f32 = 1e6; output y: f16[M, K] ="
            "adjust_softmax(h, m, 0, cast(to, f16, saturate = true))[0]",
            None,
        ),
        (
            ROWS + "input m: f16[M, 1]; attr to: f64 = 0.1;"
            "output y: f16[M, K] = adjust_softmax(h, m, 0, cast(to, f16))[0]",
            None,
        ),
        (
            PRODUCT + "attr s: bf16 = 0.3; output c: i8[M, N] = fixpipe(p, quant_word(s), i8)",
            "quant words",
        ),
        (UPDATE.format(x="M, K", old="1, 1", y="M, K"), "it needs `m` to be [M, 1]"),
        (UPDATE.format(x="1, K", old="M, 1", y="M, K"), "it needs `m` to be [1, 1]"),
        (UPDATE.format(x="M, K", old="2, M, 1", y="2, M, K"), "does not broadcast"),
        (ROWS + "output c: f32[M, M] = x @ transposed(-x)", "inputs, or `transposed` inputs"),
        ("input a: f32[4, 4, 4]; output c: f32[4, 4, 4] = a @ swapaxes(a, 0, 1)", "are inputs"),
        (PRODUCT + "input d: bf16[N]; output c: f32[M, N] = p + cast(d, f32)", "as f16 or f32"),
        (PRODUCT + "output c: f32[M, N] = tanh(p)", "emit the product without the later steps"),
        (PRODUCT + "output c: f32[M, N] = p * 2", "can only add a row of bias"),
        (PRODUCT + "input d: f32[M, 1]; output c: f32[M, N] = p + d", "can only add a row of bias"),
        (PRODUCT + "input d: f32[N]; output c: f32[M, N] = relu(p) + d", "can only add a row"),
        (PRODUCT + "output c: f16[M, N] = cast(clip(p, -6, 6), f16)", "can only add a row"),
        (PRODUCT + "output c: f32[M, N] = clip(p, f16.min, f16.max)", "only by making it f16"),
        (PRODUCT + "output c: f32[M, N] = cast(cast(p, f16), f32)", "can only add a row"),
        (
            "input a: i8[48, 32] as ZN; input b: i8[32, 32];"
            "output c: i32[48, 32] as NZ(16) = matmul(a, b, acc = i32)",
            "with its padding: 48, not 64",
        ),
        (PRODUCT + "output c: f32[M, N] as ZZ = p", "cannot take `c` as ZZ"),
        (PRODUCT + "output c: f32[M, N] as within([9, 40]) = p", "cannot write `c`"),
        (PRODUCT + "output c: i8[M, N] = fixpipe(p, 1, i8, model = pto)", "not `pto`"),
        (PRODUCT + "output c: u8[M, N] = fixpipe(p, 1, u8)", "to quantised u8"),
        (PRODUCT + "input q: u64[M, 1]; output c: i8[M, N] = fixpipe(p, q, i8)", "quant words"),
    ],
)
def test_a_near_miss_does_not(variant, body, why):
    found = variant(body)
    assert found.tier != "library"
    assert why is None or why in found.reason


@pytest.mark.parametrize("axes, is_nz", [([1, 0, 2], True), ([2, 0, 1], False)])
def test_nz_is_told_from_another_order_with_the_same_shape(variant, axes, is_nz):
    layout = f"fn strips(x) = transpose(reshape(x, [16, 16, 16]), {axes})"
    body = "input x: f32[16, 256] as strips; output y: f32[16, 256] as NZ(16) = softmax(x)"
    assert (variant(body, before=layout).tier == "library") == is_nz


def test_a_users_function_of_the_same_name_is_not_the_librarys(variant):
    body = ROWS + "output y: f32[M, K] = softmax(x)"
    assert variant(body, before="fn softmax(x) = exp(x)").tier == "fused"


@pytest.mark.parametrize(
    "name, settings, arch, refusal",
    [
        ("log_softmax", {}, "3002", "3002 has no LogSoftMax"),
        ("log_softmax", {}, "3003", "3003 has no LogSoftMax"),
        ("softmax", {"layout": "NZ"}, "3002", "3002 has no SoftMax on NZ data"),
        ("softmax", {"T": "f16"}, "3002", "3002 has no SoftMax of f16 data with f32 statistics"),
        ("softmax_flash_v2", {"T": "f16"}, "3002", "3002 has no SoftmaxFlashV2 of f16 data with"),
        ("softmax_flash_v2", {"stats": "ND"}, "2002", "2002 has no SoftmaxFlashV2 with one"),
        ("adjust_softmax_res", {}, "3002", "3002 has no AdjustSoftMaxRes"),
        ("adjust_softmax_res", {}, "2002", "2002 has no DataCopyPad for the one byte of `matched`"),
        ("cumsum", {}, "3002", "3002 has no CumSum"),
        ("cumsum", {"algorithm": "sklansky"}, "2201", "2201 has no Sklansky CumSum"),
        (
            "matmul",
            {"Out": "f16", "has_bias": True},
            "2002",
            "2002 has no Matmul from f16 operands",
        ),
        ("matmul", {"c_layout": "NZ", "channel_split": True}, "3002", "3002 has no channel split"),
        ("matmul", {}, "5102", "no Matmul is emitted for 5102"),
    ],
)
def test_a_chip_refuses_by_name_and_the_next_tier_is_tried(tmp_path, name, settings, arch, refusal):
    (found,) = opdsl.emit_spec(name, tmp_path, settings=settings or {"M": 8}, arch=arch).variants
    assert found.tier != "library"
    assert found.reason.startswith(refusal)


@pytest.mark.parametrize(
    "result, arch, refusal",
    [
        ("i8[M, N] = fixpipe(p, 1, i8)", "2002", "2002 has no Fixpipe"),
        ("f32[M, N] = relu(p)", "3002", "3002 has no Matmul with ReLU"),
        ("f32[M, N] as NZ(16) = relu(p)", "2201", "2201 has ReLU for an ND result"),
    ],
)
def test_a_chip_refuses_what_its_fixpipe_lacks(variant, result, arch, refusal):
    assert variant(f"{PRODUCT} output c: {result}", arch=arch).reason.startswith(refusal)


@pytest.mark.parametrize(
    "body, change",
    [
        (ROWS + "output y: f32[M, K] = cumsum(x, 0, f32, sklansky)", {"has_sklansky": True}),
        (PRODUCT + "output c: f32[M, N] as NZ(16) = relu(p)", {"matmul_relu": "config"}),
        (PRODUCT + "output c: f32[M, N] as NZ(8) = p", {"has_channel_split": False}),
        (PRODUCT + "output c: i8[M, N] = fixpipe(p, 1, i8)", {"matmul_uses_ub": True}),
    ],
)
def test_what_a_chip_takes_follows_from_its_row(variant, monkeypatch, body, change):
    before = variant(body).tier
    monkeypatch.setattr(targets, "ARCHS", (replace(targets.ARCHS[0], **change),))
    assert {before, variant(body).tier} == {"library", "skeleton"}


@pytest.mark.parametrize(
    "body, arch, note, is_said",
    [
        (ROWS + "output y: f16[M, K] = cast(softmax(cast(h, f32)), f16)", "2201", "ties", True),
        (ROWS + "output y: f16[M, K] = cast(softmax(cast(h, f32)), f16)", "3510", "ties", False),
        (ROWS + "output y: f16[M, K] = softmax(h, acc = f32)", "3510", "computes in f32", True),
        (PRODUCT + "output c: f16[M, N] = cast(p, f16)", "2201", ";", False),
        (PRODUCT + "output c: f16[M, N] = cast(p, f16, rint, true)", "2201", ";", False),
        (PRODUCT + "output c: f16[M, N] = cast(p, f16)", "2002", "infinite or NaN", True),
        (
            PRODUCT + "output c: f16[M, N] = cast(clip(p, f16.min, f16.max), f16)",
            "2201",
            "a second pass clips `c`",
            True,
        ),
        (PRODUCT + "output c: f32[M, N] as NZ(16) = p", "2201", "padding of `c`", True),
    ],
)
def test_emit_says_where_the_chip_differs_from_the_spec(variant, body, arch, note, is_said):
    found = variant(body, arch=arch)
    assert (found.tier, note in found.reason) == ("library", is_said)
