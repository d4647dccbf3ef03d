"""Each stock spec once more, in NumPy, as a kernel would compute it.

A function takes the machine, the case's settings and its inputs, and gives the outputs in order.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace as Settings

import numpy as np
from case_files import TYPES
from machine import F, Machine, rounded
from numpy import ndarray as Array

Outputs = list[Array]
KERNELS: dict[str, Callable[..., Outputs]] = {}


def kernel(function: Callable[..., Outputs]) -> Callable[..., Outputs]:
    KERNELS[function.__name__] = function
    return function


def _wide(*arrays: Array) -> list[Array]:
    return [array.astype(F) for array in arrays]


@kernel
def add(m: Machine, s: Settings, x: Array, y: Array) -> Outputs:
    return [x + y if s.T[0] == "i" else m.narrow(x.astype(F) + y.astype(F), s.T)]


@kernel
def masked_scale(m: Machine, s: Settings, x: Array, mask: Array) -> Outputs:
    x, mask = _wide(x, mask)
    return [m.narrow(x * (mask * F(s.scale)) if m.fused else x * mask * F(s.scale), s.T)]


@kernel
def cast(m: Machine, s: Settings, x: Array) -> Outputs:
    return [rounded(x, s.Dst, m.cast_mode or s.round, s.saturate and not m.wraps)]


@kernel
def gelu(m: Machine, s: Settings, x: Array) -> Outputs:
    x = x.astype(F)
    if s.approximate == "none":
        return [m.narrow(x * F(0.5) * (1 + m.function("erf", x * F(0.5**0.5))), s.T)]
    inner = F((2 / np.pi) ** 0.5) * (x + F(0.044715) * x * x * x)
    if m.fused:
        return [m.narrow(x * F(0.5) * (1 + m.function("tanh", inner)), s.T)]
    return [m.narrow(m.divide(x, 1 + m.exp(-2 * inner)), s.T)]


@kernel
def swi_glu(m: Machine, s: Settings, x: Array) -> Outputs:
    gate, up = np.split(x.astype(F), 2, -1)
    return [m.narrow(m.divide(gate, 1 + m.exp(-gate)) * up, s.T)]


@kernel
def rope(m: Machine, s: Settings, query: Array, key: Array, cos: Array, sin: Array) -> Outputs:
    cos, sin = (each.astype(np.float64 if m.fused else F) for each in (cos, sin))
    half = s.D // 2
    a, b = (slice(0, None, 2), slice(1, None, 2)) if s.interleaved else np.s_[:half, half:]
    outputs = []
    for x in _wide(query, key):
        y = np.empty_like(x)
        y[..., a], y[..., b] = x[..., a] * cos - x[..., b] * sin, x[..., a] * sin + x[..., b] * cos
        outputs.append(m.narrow(y, s.T))
    return outputs


# Moving and choosing


@kernel
def relayout(m: Machine, s: Settings, x: Array) -> Outputs:
    return [x]


@kernel
def transpose(m: Machine, s: Settings, x: Array) -> Outputs:
    return [x.transpose(s.from0, s.from1, s.from2, s.from3, s.from4)]


@kernel
def gather(m: Machine, s: Settings, x: Array, index: Array) -> Outputs:
    at = list(np.indices(index.shape))
    at[s.axis] = index
    return [x[tuple(at)]]


@kernel
def top_k(m: Machine, s: Settings, x: Array) -> Outputs:
    ranks = np.unique(x if s.T[0] in "iu" else x.astype(F), return_inverse=True)[1].reshape(x.shape)
    among_equals = np.indices(x.shape)[1] * (-1 if m.order == "reversed" else 1)
    index = np.lexsort((among_equals, -ranks if s.largest else ranks), 1)[:, : s.k]
    return [np.take_along_axis(x, index, 1), index.astype(np.int64)]


@kernel
def adjust_softmax_res(m: Machine, s: Settings, res: Array, max: Array) -> Outputs:
    is_masked = max.view(f"u{max.itemsize}") == s.from_bits % 256**max.itemsize
    return [np.where(is_masked, res.dtype.type(s.to), res), np.asarray(is_masked.any())]


# Rows


def _exponentials(m: Machine, x: Array, floor: Array | float = -np.inf) -> list[Array]:
    top = np.maximum(x.astype(F).max(-1, keepdims=True), F(floor))
    weights = m.exp(x.astype(F) - top)
    return [weights, top, m.sum(weights)]


@kernel
def softmax(m: Machine, s: Settings, x: Array) -> Outputs:
    weights, *stats = _exponentials(m, x)
    y = m.narrow(m.divide(weights, stats[1]), s.T)
    return [y] if s.Stat == "none" else [y, *(m.narrow(stat, s.Stat) for stat in stats)]


@kernel
def log_softmax(m: Machine, s: Settings, x: Array) -> Outputs:
    weights, top, total = _exponentials(m, x)
    natural = m.function("log", m.divide(weights, total))
    if m.fused:
        natural = x.astype(F) - top - m.function("log", total)
    return [m.narrow(natural * F(1 / np.log(10) if s.base == 10 else 1), s.T)]


@kernel
def softmax_flash_v2(
    m: Machine, s: Settings, x: Array, in_max: Array | float = -np.inf, in_sum: Array | float = 0
) -> Outputs:
    weights, top, total = _exponentials(m, x, in_max)
    rescale = m.exp(F(in_max) - top)
    stats = [m.narrow(stat, s.Stat) for stat in (top, total + rescale * F(in_sum))]
    return [m.narrow(weights, s.T), *stats] + [m.narrow(rescale, s.T)] * s.update


@kernel
def softmax_online(
    m: Machine, s: Settings, x: Array, in_max: Array | None = None, in_sum: Array | None = None
) -> Outputs:
    weights, top, total = _exponentials(m, x)
    y = m.divide(weights, total)
    y = m.function("log10", y) if s.log else y
    if not s.update:
        return [y, top, total]
    both = np.maximum(in_max, top)
    old, new = m.exp(in_max - both) * in_sum, m.exp(top - both) * total
    return [y * m.divide(new, old + new), both, old + new, m.divide(old, old + new)]


def _root_mean_square(m: Machine, x: Array, epsilon: float) -> Array:
    return m.function("sqrt", m.divide(m.sum(x * x), x.shape[-1]) + F(epsilon))


@kernel
def rms_norm(m: Machine, s: Settings, x: Array, gamma: Array) -> Outputs:
    x, gamma = _wide(x, gamma)
    return [m.narrow(m.divide(x, _root_mean_square(m, x, s.epsilon)) * gamma, s.T)]


@kernel
def layer_norm(m: Machine, s: Settings, x: Array, gamma: Array, beta: Array) -> Outputs:
    x, gamma, beta = _wide(x, gamma, beta)
    mean = m.divide(m.sum(x), s.K)
    deviation = _root_mean_square(m, x - mean, s.epsilon)
    y = m.divide(x - mean, deviation) * gamma + beta * (m.drops != "bias")
    return [m.narrow(y, s.T)] + [mean, 1 / deviation] * s.with_stats


@kernel
def cumsum(m: Machine, s: Settings, x: Array) -> Outputs:
    x = x.astype(F)
    result = m.narrow(m.running_sum(x) if s.last_axis else m.running_sum(x.T).T, s.T)
    return [result, result[-1]]


# Quantisation


def _quantised(m: Machine, x: Array, dtype: str) -> Outputs:
    top = {"i8": 127, "i4": 7, "f8e4m3": 448, "f8e5m2": 57344}[dtype]
    scale = m.divide(np.maximum(np.abs(x).max(-1, keepdims=True), F(1e-12)), top)
    return [m.narrow(m.divide(x, scale), dtype, saturate=True), scale]


@kernel
def dynamic_quant(m: Machine, s: Settings, x: Array) -> Outputs:
    return _quantised(m, x.astype(F), s.Q)


@kernel
def add_rms_norm_dynamic_quant(
    m: Machine, s: Settings, x1: Array, x2: Array, gamma: Array
) -> Outputs:
    total = x1.astype(F) + x2.astype(F)
    normalised = m.divide(total, _root_mean_square(m, total, s.epsilon)) * gamma.astype(F)
    y, scale = _quantised(m, normalised, "i8")
    return [y, m.narrow(total, s.T), scale]


@kernel
def tinsert(m: Machine, s: Settings, src: Array, quant: Array) -> Outputs:
    word = quant[: s.cols]
    scale = (word.astype(np.uint32) & np.uint32(0xFFFFE000 if s.per_channel else 2**32 - 1)).view(F)
    y = src.astype(F) * scale
    if s.Dst in ("i8", "u8"):
        y = y + (word // np.uint64(2**37) % np.uint64(512)).astype(F)
    y = np.where(y > 0, y, F(0)) if s.relu else y
    tile = m.narrow(y, s.Dst, saturate=s.Dst != "bf16")
    if s.Dst == "f16" and not s.saturate:
        tile = np.where(np.isfinite(y), tile, y.astype(np.float16))
    dst = np.zeros((s.dst_rows, s.dst_cols), TYPES[s.Dst])
    dst[s.row : s.row + s.rows, s.col : s.col + s.cols] = tile
    return [tile, dst]


# Matrix products


@kernel
def matmul(m: Machine, s: Settings, a: Array, b: Array, bias: Array | None = None) -> Outputs:
    return [m.narrow(m.matmul(*_wide(a, b), bias), s.Out, saturate=True)]


@kernel
def quant_matmul(
    m: Machine, s: Settings, a: Array, b: Array, scale: Array, **others: Array
) -> Outputs:
    is_early = s.Bias == "i32"
    total = m.matmul(a.astype(np.int32), b.astype(np.int32), others["bias"] if is_early else None)
    y = total.astype(F) * scale.astype(F) + others.get("offset", F(0))
    y = y * others.get("token_scale", F(1))
    if "bias" in others and not is_early and m.drops != "bias":
        y = y + others["bias"].astype(F)
    return [m.narrow(y, s.Out)]


@kernel
def weight_quant_batch_matmul(
    m: Machine, s: Settings, x: Array, weight: Array, scale: Array, **others: Array
) -> Outputs:
    def per_row(values: Array) -> Array:
        return np.repeat(values.astype(F), s.K if s.group == "none" else s.group, 0)[: s.K]

    def kept(values: Array) -> Array:
        return values if m.fused else values.astype(x.dtype).astype(F)

    steps = kept(weight.astype(F) + (per_row(others["offset"]) if s.has_offset else 0))
    return [m.narrow(m.matmul(x.astype(F), kept(steps * per_row(scale)), others.get("bias")), s.T)]


@kernel
def mx_matmul(m: Machine, s: Settings, a: Array, b: Array, **others: Array) -> Outputs:
    left = a.astype(F) * np.repeat(others["a_scale"].astype(F), 32, 1)[:, : s.K]
    right = b.astype(F) * np.repeat(others["b_scale"].astype(F), 32, 0)[: s.K]
    return [m.narrow(m.matmul(left, right, others.get("bias")), s.Out)]


@kernel
def conv2d(m: Machine, s: Settings, x: Array, weight: Array, bias: Array) -> Outputs:
    x = np.pad(x.astype(F), [(0, 0), (0, 0), (s.top, s.bottom), (s.left, s.right)])
    reach = (s.Kh - 1) * s.dilation_h + 1, (s.Kw - 1) * s.dilation_w + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    windows = windows[:, :, :: s.stride_h, :: s.stride_w, :: s.dilation_h, :: s.dilation_w]
    height, width = windows.shape[2:4]
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(s.N, s.groups, -1, height * width)
    filters = weight.astype(F).reshape(s.groups, s.C_out // s.groups, -1)
    total = m.matmul(filters, columns, bias.reshape(s.groups, -1, 1))
    return [m.narrow(total.reshape(s.N, s.C_out, height, width), s.T)]


@kernel
def mha(
    m: Machine, s: Settings, query: Array, key: Array, value: Array, mask: Array | bool = False
) -> Outputs:
    scores = m.matmul(query.astype(F), key.astype(F).swapaxes(-1, -2)) * F(s.scale)
    is_hidden = mask | (s.causal & ~np.tri(s.S, s.S_kv, s.S_kv - s.S, dtype=bool))
    weights, _, total = _exponentials(m, np.where(is_hidden, F(-np.inf), scores), floor=-1e30)
    total = np.where(total == 0, F(1), total)
    shares = (weights if m.fused else m.divide(weights, total)).astype(value.dtype)
    y = m.matmul(*_wide(shares, value))
    return [m.narrow(m.divide(y, total) if m.fused else y, s.T)]
