"""The stock specs that cast and quantise, against plain NumPy on the inputs that they wrote."""

import ml_dtypes
import numpy as np
import pytest
from format_oracle import PEERS, code_values, packed

f32 = np.float32
NUMPY = PEERS | {"f32": f32, "i8": np.int8, "i32": np.int32}


def read(data, dtype, rows=1, cols=None):
    """A file's matrix as f32, or as the i32 that it is."""
    if dtype in ("i4", "f4e2m1", "f4e1m2"):
        pairs = np.frombuffer(data, np.uint8).astype(int)
        codes = np.stack([pairs % 16, pairs // 16], -1)
        values = (codes + 8) % 16 - 8 if dtype == "i4" else code_values(dtype)[codes]
    else:
        values = np.frombuffer(data, NUMPY[dtype])
    return values.astype(np.int32 if dtype == "i32" else f32).reshape(rows, -1)[:, :cols]


def test_the_inputs_of_cast_hold_ties_overflows_and_nans(files):
    x = read(files("cast", Src="f16", Dst="i8")["input_x"], "f16")
    inside = x[np.abs(x) < 127]
    assert inside.size > x.size / 2
    assert (inside % 1 == 0.5).any() and (x > 128).any() and np.isnan(x).any()


def test_a_mask_is_packed_and_read_back(files):
    spec = "input x: bool[2, 9] as cast(u1);  output y: u8[2, 9] = cast(x, u8)"
    mask = np.random.default_rng(0).integers(0, 2, (2, 9), np.uint8)
    found = files(spec, {"x": np.packbits(mask, -1, bitorder="little")})
    assert found["golden"] == mask.tobytes()


def test_text_dumps_show_values_and_not_codes(cli, workdir):
    body = "output a: f4e2m1[3] = [-6, 0.5, -0.0];  output b: i4[2] = [-8, 7]"
    (workdir / "t.op").write_text(f"op t {{ {body} }}")
    cli("eval t.op --text -o out")
    assert (workdir / "out/output/golden.txt").read_text().split() == ["-6", "0.5", "-0"]
    assert (workdir / "out/output/golden_b.txt").read_text().split() == ["-8", "7"]


@pytest.mark.parametrize(
    ("source", "target", "top"),
    [("f16", "i8", 127), ("bf16", "i8", 127), ("f32", "i4", 7), ("bf16", "f8e4m3", 448)],
)
def test_dynamic_quant(files, source, target, top):
    found = files("dynamic_quant", T=source, Q=target, M=7, K=33)
    x = read(found["input_x"], source, 7)
    assert not x[5].any()
    scale = np.maximum(np.abs(x).max(1, keepdims=True), f32(1e-12)) / f32(top)
    assert found["golden_scale"] == scale.tobytes()
    if target == "f8e4m3":
        assert found["golden"] == (x / scale).astype(ml_dtypes.float8_e4m3fn).tobytes()
    else:
        assert found["golden"] == packed(np.rint(x / scale), int(target[1:]))


@pytest.mark.parametrize(
    ("out", "bias", "flags"),
    [
        ("f16", "none", {}),
        ("bf16", "i32", {"per_token": True}),
        ("f16", "f32", {"per_channel": False, "has_offset": True}),
        ("bf16", "bf16", {"per_token": True, "has_offset": True}),
    ],
)
def test_quant_matmul(files, out, bias, flags):
    found = files("quant_matmul", M=5, N=9, K=70, Out=out, Bias=bias, **flags)
    a, b = read(found["input_a"], "i8", 5), read(found["input_b"], "i8", 70)
    total = a.astype(int) @ b.astype(int)
    if bias == "i32":
        total += read(found["input_bias"], bias)
    scale = read(found["input_scale"], "f32")
    assert scale.size == (9 if flags.get("per_channel", True) else 1)
    result = total.astype(f32) * scale
    if "has_offset" in flags:
        result += read(found["input_offset"], "f32")
    if "per_token" in flags:
        result *= read(found["input_token_scale"], "f32", 5)
    if bias in ("f32", "bf16"):
        result += read(found["input_bias"], bias)
    assert found["golden"] == result.astype(NUMPY[out]).tobytes()


@pytest.mark.parametrize(
    ("dtype", "weights", "group", "extras"),
    [("f16", "i8", "none", False), ("bf16", "i8", "none", True), ("f16", "i4", 32, True)],
)
def test_weight_quant_batch_matmul(files, dtype, weights, group, extras):
    def rounded(values):
        return values.astype(NUMPY[dtype]).astype(f32)

    settings = dict(T=dtype, W=weights, group=group, has_offset=extras, has_bias=extras)
    found = files("weight_quant_batch_matmul", M=3, N=9, K=70, **settings)
    owner = np.arange(70) // (70 if group == "none" else group)
    weight = read(found["input_weight"], weights, 70, 9)
    if extras:
        weight = rounded(weight + read(found["input_offset"], dtype, owner[-1] + 1)[owner])
    weight = rounded(weight * read(found["input_scale"], dtype, owner[-1] + 1)[owner])
    total = (read(found["input_x"], dtype, 3).astype(float) @ weight).astype(f32)
    if extras:
        total += read(found["input_bias"], "f16" if dtype == "f16" else "f32")
    assert found["golden"] == total.astype(NUMPY[dtype]).tobytes()


@pytest.mark.parametrize(
    ("left", "right", "out", "has_bias"),
    [("f8e4m3", "f8e5m2", "f32", False), ("f4e2m1", "f4e1m2", "bf16", True)],
)
def test_mx_matmul(files, left, right, out, has_bias):
    found = files("mx_matmul", M=3, N=5, K=81, A=left, B=right, Out=out, has_bias=has_bias)
    block = np.arange(81) // 32
    a_scale = read(found["input_a_scale"], "f8e8m0", 3)[:, block]
    b_scale = read(found["input_b_scale"], "f8e8m0").reshape(2, 5, 2)[block // 2, :, block % 2]
    a, b = read(found["input_a"], left, 3, 81), read(found["input_b"], right, 81, 5)
    total = ((a * a_scale).astype(float) @ (b * b_scale)).astype(f32)
    if has_bias:
        total += read(found["input_bias"], "f32")
    assert found["golden"] == total.astype(NUMPY[out]).tobytes()
