"""The model operators' specs against NumPy in f64, on the files of every declared case."""

import json
import math

import ml_dtypes
import numpy as np
import pytest

import opdsl

NUMPY = {"f32": "<f4", "f16": "<f2", "bf16": ml_dtypes.bfloat16, "bool": "?"}
NUMPY |= {"i8": "i1", "u8": "u1", "i16": "<i2", "i32": "<i4", "i64": "<i8"}


class Case:
    """Settings and tensors as attributes: each tensor as its file holds it, floats as f64."""

    def __init__(self, folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        vars(self).update(manifest["settings"])
        self.dtypes = {file["tensor"]: NUMPY[file["dtype"]] for file in manifest["files"]}
        for file in manifest["files"]:
            held = np.fromfile(folder / file["path"], NUMPY[file["dtype"]])
            held = held.astype(float) if "f" in file["dtype"] else held
            setattr(self, file["tensor"], held.reshape(file["storage"]["shape"]))

    def assert_rounds(self, name, exact, slack=0.0):
        """The tensor is `exact` after a few f32 roundings and one of its own, give or take."""
        limits, found = ml_dtypes.finfo(self.dtypes[name]), getattr(self, name)
        allowed = np.abs(exact) * (2**-21 + float(limits.eps) / 2) + slack
        assert found.shape == exact.shape
        np.testing.assert_array_less(abs(found - exact), allowed + float(limits.smallest_subnormal))


@pytest.fixture
def cases(tmp_path):
    """A spec's declared cases, then one for each of the given settings."""

    def written(spec, *more):
        found = opdsl.eval_spec(spec, tmp_path / "declared", jobs=1)
        for number, settings in enumerate(more):
            found += opdsl.eval_spec(spec, tmp_path / str(number), settings=settings)
        return [Case(each.folder) for each in found]

    return written


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


def by_root_mean_square(x, epsilon):
    return x / np.sqrt(np.square(x).mean(1, keepdims=True) + epsilon)


def test_add(cases):
    for c in cases("add", {"T": "i16", "N": 50}):
        if c.T.startswith("i"):
            exact = c.x.astype(np.int64) + c.y
            assert (exact != c.z).any(), "some sums should wrap"
        else:
            exact = c.x + c.y
        np.testing.assert_array_equal(c.z, exact.astype(c.dtypes["z"]).astype(exact.dtype))


def test_gelu(cases):
    for c in cases("gelu"):
        if c.approximate == "tanh":
            share = (1 + np.tanh(math.sqrt(2 / math.pi) * (c.x + 0.044715 * c.x**3))) / 2
        else:
            share = (1 + np.vectorize(math.erf)(c.x / math.sqrt(2))) / 2
        c.assert_rounds("y", c.x * share, slack=1e-7)
        assert c.x.min() < -11, "the tanh form's exponential should be able to overflow"


def test_swi_glu(cases):
    for c in cases("swi_glu", {"M": 1, "K": 2}):
        gate, up = np.hsplit(c.x, 2)
        c.assert_rounds("y", gate * logistic(gate) * up, slack=1e-38)


def test_masked_scale(cases):
    for c in cases("masked_scale", {"Mask": "bf16", "scale": -0.5}):
        c.assert_rounds("y", c.x * c.mask * c.scale)
        assert set(c.mask) > {0, 1}


def test_rms_norm(cases):
    for c in cases("rms_norm", {"M": 8, "K": 2, "epsilon": 0.25}):
        c.assert_rounds("y", by_root_mean_square(c.x, c.epsilon) * c.gamma)
        assert np.square(c.x).mean(1).min() < c.epsilon
        assert np.square(c.x).max() > 65504


def test_layer_norm(cases):
    for c in cases("layer_norm", {"M": 3, "K": 1, "epsilon": 0.25, "with_stats": True}):
        mean, variance = c.x.mean(1, keepdims=True), c.x.var(1, keepdims=True)
        rstd = (variance + c.epsilon) ** -0.5
        c.assert_rounds("y", (c.x - mean) * rstd * c.gamma + c.beta, slack=2e-6)
        if c.with_stats:
            c.assert_rounds("mean", mean)
            c.assert_rounds("rstd", rstd)


def test_add_rms_norm_dynamic_quant(cases):
    for c in cases("add_rms_norm_dynamic_quant", {"M": 6, "K": 5, "epsilon": 0.25}):
        normalised = by_root_mean_square(c.x1 + c.x2, c.epsilon) * c.gamma
        scale = np.abs(normalised).max(1, keepdims=True).clip(1e-12) / 127
        c.assert_rounds("x_out", c.x1 + c.x2)
        c.assert_rounds("scale", scale)
        assert np.abs(c.y - normalised / scale).max() < 0.5001
        assert np.abs(c.y).max(1)[:6].tolist() == [127] * 5 + [0]


def test_rope_multiplies_complex_numbers(cases):
    for c in cases("rope", {"layout": "BNSD", "per_batch": True, "D": 2}):
        turn = (c.cos + 1j * c.sin).reshape(c.B if c.per_batch else 1, c.S, -1)
        np.testing.assert_allclose(np.abs(turn), 1, atol=2**-7)
        turn = turn[:, :, None] if c.layout == "BSND" else turn[:, None]
        real, imaginary = np.s_[: c.D // 2, c.D // 2 :]
        if c.interleaved:
            real, imaginary = np.s_[::2, 1::2]
        for name, x in [("query_out", c.query), ("key_out", c.key)]:
            turned, exact = (x[..., real] + 1j * x[..., imaginary]) * turn, np.empty_like(x)
            exact[..., real], exact[..., imaginary] = turned.real, turned.imag
            c.assert_rounds(name, exact, slack=5e-7)


def test_mha(cases):
    for c in cases("mha", {"T": "f32", "causal": True, "scale": 0.3}):
        assert c.scale == pytest.approx(0.3 if c.T == "f32" else c.D**-0.5)
        exact, magnitude = np.zeros((2, c.B, c.S, c.N, c.D))
        for b, s in np.ndindex(c.B, c.S):
            seen = np.arange(c.S_kv) <= (s + c.S_kv - c.S if c.causal else c.S_kv)
            if c.has_mask:
                seen &= ~c.mask[b, 0, s]
            weights = np.exp(np.einsum("nd,knd->kn", c.query[b, s], c.key[b, seen]) * c.scale)
            terms = (weights / weights.sum(0))[..., None] * c.value[b, seen]
            exact[b, s], magnitude[b, s] = terms.sum(0), np.abs(terms).sum(0)
        # The probabilities are rounded to T.
        c.assert_rounds("y", exact, magnitude * (float(ml_dtypes.finfo(NUMPY[c.T]).eps) / 2 + 4e-6))
        assert (~c.y.any(axis=(2, 3))).any() == c.has_mask, "a mask should hide some whole row"


def test_top_k_prefers_the_first_among_equals(cases):
    for c in cases("top_k", {"T": "u8", "largest": False, "inner": 2, "k": 150}):
        for m, i in np.ndindex(c.M, c.inner):
            line = c.x[m, :, i].tolist()
            best = sorted(range(c.N), key=line.__getitem__, reverse=c.largest)[: c.k]
            assert c.index[m, :, i].tolist() == best
            assert c.values[m, :, i].tolist() == [line[n] for n in best]


def test_gather(cases):
    for c in cases("gather", {"T": "i32", "Index": "i8", "D1": 300}):
        places = np.indices((c.I0, c.I1, c.I2))
        places[c.axis] = c.index
        np.testing.assert_array_equal(c.y, c.x[tuple(places)])
        assert (c.index.min(), c.index.max()) == (0, min(c.x.shape[c.axis] - 1, 127))


def test_transpose(cases):
    for c in cases("transpose", {"T": "i32", "D2": 5, "from0": 2, "from2": 1}):
        order = [c.from0, c.from1, c.from2, c.from3, c.from4]
        assert c.y.shape == tuple(c.x.shape[axis] for axis in order)
        np.testing.assert_array_equal(c.y, c.x.transpose(order))


def test_conv2d(cases):
    for c in cases("conv2d", {"groups": 4, "dilation_h": 3, "dilation_w": 1, "left": 0}):
        x = np.pad(c.x, [(0, 0), (0, 0), (c.top, c.bottom), (c.left, c.right)])
        rows = np.arange(0, x.shape[2] - (c.Kh - 1) * c.dilation_h, c.stride_h)[:, None]
        columns = np.arange(0, x.shape[3] - (c.Kw - 1) * c.dilation_w, c.stride_w)
        exact = np.zeros((c.N, c.C_out, len(rows), len(columns))) + c.bias[:, None, None]
        for out, i, j in np.ndindex(c.C_out, c.Kh, c.Kw):
            group = np.split(x, c.groups, axis=1)[out * c.groups // c.C_out]
            under = group[..., rows + i * c.dilation_h, columns + j * c.dilation_w]
            exact[:, out] += np.einsum("nchw,c->nhw", under, c.weight[out, :, i, j])
        c.assert_rounds("y", exact, slack=5e-7)


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        ("swi_glu", {"K": 7}, "cannot halve 7 columns"),
        ("rope", {"D": 7}, "D / 2"),
        ("top_k", {"k": 201}, "cannot take the top 201 of 200"),
        ("gather", {"I0": 9}, "the index must fit inside x"),
        ("conv2d", {"stride_h": 0}, "a stride is 1 or more"),
        ("conv2d", {"Kh": 17}, "a window that spans 17 does not fit in 16"),
        ("conv2d", {"C_out": 30, "groups": 4}, "30 output channels do not make 4 equal groups"),
    ],
)
def test_impossible_settings_are_refused(spec, settings, message):
    with pytest.raises(opdsl.OpdslError, match=message):
        opdsl.check_spec(spec, settings=settings)
