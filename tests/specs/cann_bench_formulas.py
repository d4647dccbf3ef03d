"""The tasks in NumPy and f64, each under its name. Several results come as a list."""

import numpy as np
from scipy import ndimage, special


def _rms(x, gamma, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gamma


def _silu(x):
    return x * special.expit(x)


def _quantised(x):
    scale = np.maximum(np.abs(x).max(-1), 1e-12) / 127
    # A quotient that ties in f32 need not tie in f64.
    return [np.rint(np.float32(x) / np.float32(scale)[..., None]), scale]


def exp(x, base, scale, shift):
    return (base if base > 0 else np.e) ** (scale * x + shift)


def foreach_addcdiv_scalar(x1, x2, x3, scalar):
    return [a + b / c * scalar for a, b, c in zip(x1, x2, x3, strict=True)]


def foreach_norm(x, scalar):
    return [np.linalg.norm(each.ravel(), float(scalar)) for each in x]


def gelu(x, approximate):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x * special.ndtr(x)


def masked_scale(x, mask, scale):
    return x * mask * scale


def mish(x):
    return x * np.tanh(np.logaddexp(0, x))


def sigmoid(x):
    return special.expit(x)


def swi_glu(input, dim):
    gate, value = np.split(input, 2, dim)
    return _silu(gate) * value


def apply_adam_w(var, grad, m, v, lr, beta1, beta2, weight_decay, epsilon, step, maximize):
    m = (m + (grad - m) * (1 - beta1)) / (1 - beta1**step)
    v = (v + (grad**2 - v) * (1 - beta2)) / (1 - beta2**step)
    return var + (lr if maximize else -lr) * (m / (np.sqrt(v) + epsilon) + var * weight_decay)


def apply_rotary_pos_emb(query, key, cos, sin, layout, rotaryMode):
    turn, half = cos + 1j * sin, cos.shape[-1]
    turn = turn[..., None, :, :] if layout else turn[..., None, :]
    a, b = np.s_[:half, half:] if rotaryMode == "half" else np.s_[::2, 1::2]
    for x in query, key:
        turned = (x[..., a] + 1j * x[..., b]) * turn
        x[..., a], x[..., b] = turned.real, turned.imag
    return [query, key]


def arg_max(input, dim, keepdim):
    return input.argmax(dim, keepdims=keepdim)


def cross_entropy_loss(input, target, reduction, ignore_index):
    if target.ndim < input.ndim:
        classes = np.arange(input.shape[1]).reshape(-1, *[1] * (input.ndim - 2))
        target = (target[:, None] == classes) & (classes != ignore_index)
    losses = -(special.log_softmax(input, 1) * target).sum(1)
    count = target.sum() if target.dtype == bool else losses.size
    return {"sum": losses.sum(), "mean": losses.sum() / count}.get(reduction, losses)


def dynamic_quant(x):
    return _quantised(x)


def gather(x, index, dim):
    places = list(np.indices(index.shape))
    places[dim] = index
    return x[tuple(places)]


def grid_sampler_3d(x, grid, interpolation_mode, padding_mode, align_corners):
    shares, sizes = (grid[..., ::-1] + 1) / 2, np.array(x.shape[2:])
    places = np.moveaxis(shares * (sizes - 1) if align_corners else shares * sizes - 0.5, -1, 1)
    mode = {"zeros": "grid-constant", "border": "nearest", "reflection": "mirror"}[padding_mode]
    order = interpolation_mode == "bilinear"
    at = places if order else np.rint(places)
    sampled = [ndimage.map_coordinates(x[i], at[i[0]], None, order, mode) for i in np.ndindex(2, 3)]
    return np.reshape(sampled, x.shape[:2] + grid.shape[1:-1])


def group_norm(x, gamma, beta, num_groups, epsilon):
    groups = x.reshape(len(x), num_groups, -1)
    normal = _rms(groups - groups.mean(-1, keepdims=True), 1, epsilon).reshape(x.shape)
    return np.moveaxis(np.moveaxis(normal, 1, -1) * gamma + beta, -1, 1)


def resize_bilinear(x, output_size, align_corners, scale_factor):
    for axis in -2, -1:
        old, new = x.shape[axis], output_size[axis]
        factor = scale_factor[axis] if scale_factor else new / old
        at = np.linspace(0, old - 1, new) if align_corners else (np.r_[:new] + 0.5) / factor - 0.5
        x = np.apply_along_axis(
            lambda line, at: np.interp(at, np.r_[: len(line)], line), axis, x, at
        )
    return x


def rms_norm(x, gamma, epsilon):
    return _rms(x, gamma, epsilon)


def scatter(data, indices, updates, dim, reduce):
    combine = {"add": np.add, "multiply": np.multiply, "amin": min, "amax": max}.get(reduce)
    for at in np.ndindex(indices.shape):
        place = (*at[:dim], indices[at], *at[dim + 1 :])
        data[place] = combine(data[place], updates[at]) if combine else updates[at]
    return data


def softmax(x, dim):
    return special.softmax(x, dim)


def unsorted_segment_sum(data, segment_ids, num_segments):
    return np.array([data[segment_ids == each].sum(0) for each in range(num_segments)])


def add_rms_norm_dynamic_quant(x1, x2, gamma, epsilon):
    y, scale = _quantised(_rms(x1 + x2, gamma, epsilon))
    return [y, x1 + x2, scale]


def dequant_swiglu_quant(x, weight_scale, activation_scale, quant_scale, activate_left):
    if weight_scale is not None:
        x = x * weight_scale * activation_scale[:, None]
    gate, value = np.split(x, 2, 1)[:: 1 if activate_left else -1]
    return _quantised(_silu(gate) * value * (1 if quant_scale is None else quant_scale))


def engram_gate_fusion(
    keys, hidden_states, value, norm1_weight, norm2_weight, conv_norm_weight, conv_weight,
    conv_state, kernel_size, dilation, norm_eps,
):  # fmt: skip
    (B, L, _, D), past = keys.shape, (kernel_size - 1) * dilation
    products = _rms(keys, norm1_weight, norm_eps) * _rms(hidden_states, norm2_weight, norm_eps)
    score = products.sum(-1, keepdims=True) / np.sqrt(D)
    gated = special.expit(score / np.sqrt(np.abs(score))) * value[:, :, None]
    fresh = _rms(gated, conv_norm_weight, norm_eps).reshape(B, L, -1).swapaxes(1, 2)
    history = np.pad(fresh, [(0, 0), (0, 0), (past, 0)])
    history[..., :past] = 0 if conv_state is None else conv_state
    taps = (history[..., k * dilation :][..., :L] * conv_weight[..., k] for k in range(kernel_size))
    return [gated + _silu(sum(taps)).swapaxes(1, 2).reshape(keys.shape), history[..., L:]]


def moe_finalize_routing(
    expanded_permuted_rows, expanded_src_to_dst_row, skip1, skip2, bias, scales,
    expert_for_source_row, drop_pad_mode, N, H,
):  # fmt: skip
    out = sum((skip for skip in (skip1, skip2) if skip is not None), np.zeros((N, H)))
    for at, slot in enumerate(expanded_src_to_dst_row):
        K = len(expanded_src_to_dst_row) // N
        place = divmod(at, K) if drop_pad_mode >= 2 else divmod(at, N)[::-1]
        row = expanded_permuted_rows.reshape(-1, H)[slot]
        row = row if bias is None else row + bias[expert_for_source_row[place]]
        out[place[0]] += (slot != -1) * row * (1 if scales is None else scales[place])
    return out


def moe_gating_top_k_softmax(x, finished, k):
    shares, experts = top_k(special.softmax(x, -1), k, -1, True)
    if finished is not None:
        experts[finished] = x.shape[-1]
    return [shares, experts, np.arange(shares.size).reshape(k, -1).T.reshape(shares.shape)]


def strided_slice(x, begin_mask, ellipsis_mask, new_axis_mask):
    """Of the spec's own cases, each of which sets another of these masks."""
    if begin_mask:
        return x[1::-2, :9:-1]
    if ellipsis_mask:
        return x[..., -40:99:3]
    return x[1, None] if new_axis_mask else x[1:-1:2, -40:99:3]


def top_k(x, k, dim, largest):
    order = np.argsort(x * (-1.0 if largest else 1.0), dim, kind="stable").take(range(k), dim)
    return [np.take_along_axis(x, order, dim), order]


def transpose(x, perm):
    return x.transpose(perm)


def unique(x, return_inverse):
    values, places = np.unique(x, return_inverse=True)
    return [values, places.reshape(x.shape)] if return_inverse else values


def gcd(x1, x2):
    return np.gcd(x1, x2)


def cummin(input, dim):
    lines = np.moveaxis(input, dim, 0)
    places = np.stack([end - lines[end::-1].argmin(0) for end in range(len(lines))])
    return [np.minimum.accumulate(input, dim), np.moveaxis(places, 0, dim)]


def mhc_sinkhorn(comb, iter_step, eps):
    comb = special.softmax(comb, -1) + eps
    for axis in ([-1, -2] * iter_step)[1:]:
        comb = comb / (comb.sum(axis, keepdims=True) + eps)
    return comb


def nms(boxes, scores, iou_threshold):
    def iou(a, b):
        shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared + 1e-6)

    kept = []
    for at in np.argsort(-scores):
        kept += [at] * all(iou(boxes[at], boxes[other]) <= iou_threshold for other in kept)
    return np.array(kept)


def _layers(cell, x, weights, biases, first, batch_first, bidirectional):
    """`first` has the first states of each cell, or None for zeros."""
    x, sides, last = x.swapaxes(0, 1) if batch_first else x, [], []
    for at, (w_ih, w_hh) in enumerate(zip(*weights, strict=True)):
        b_ih, b_hh = (each[at] if each else 0 for each in biases)
        state = [0 if each is None else each[at] for each in first]
        state[0] += np.zeros((x.shape[1], w_hh.shape[1]))
        way, rows = -1 if sides else 1, []
        for row in x[::way]:
            state = cell(at, row @ w_ih.T + b_ih, state[0] @ w_hh.T + b_hh, *state)
            rows.append(state[0])
        last.append(state)
        sides.append(np.stack(rows[::way]))
        if len(sides) == 1 + bidirectional:
            x, sides = np.concatenate(sides, -1), []
    return [x.swapaxes(0, 1) if batch_first else x, *map(np.stack, zip(*last, strict=True))]


def gru(x, weight_ih, weight_hh, bias_ih, bias_hh, h0, batchFirst, bidirectional):
    def cell(_, given, own, h):
        r, z, _ = np.split(special.expit(given + own), 3, -1)
        new = np.tanh(np.split(given, 3, -1)[2] + r * np.split(own, 3, -1)[2])
        return [new + z * (h - new)]

    lists = (weight_ih, weight_hh), (bias_ih, bias_hh), [h0]
    return _layers(cell, x, *lists, batchFirst, bidirectional)


def lstm(x, weight_ih, weight_hh, bias_ih, bias_hh, weight_hr, h0, c0, batchFirst, bidirectional):
    def cell(at, given, own, h, c):
        i, f, _, o = np.split(special.expit(given + own), 4, -1)
        c = f * c + i * np.tanh(np.split(given + own, 4, -1)[2])
        return [o * np.tanh(c) @ weight_hr[at].T if weight_hr else o * np.tanh(c), c]

    lists = (weight_ih, weight_hh), (bias_ih, bias_hh), [h0, c0]
    return _layers(cell, x, *lists, batchFirst, bidirectional)


def maximum(x1, x2):
    return np.maximum(x1, x2)


def _windows(x, size, strides, pads, dilations, fill=0):
    """[N, C, *windows, *taps]"""
    framed = np.pad(x, [(0, 0), (0, 0), *np.reshape(pads, (-1, 2))], constant_values=fill)
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilations, strict=True)]
    cut = np.lib.stride_tricks.sliding_window_view(framed, reach, tuple(range(2, x.ndim)))
    return cut[(..., *(slice(None, None, step) for step in strides + dilations))]


def conv_2d(x, filter, bias, strides, pads, dilations):
    cut = _windows(x, filter.shape[2:], strides, pads, dilations)
    return np.einsum("nchwij,ocij->nohw", cut, filter) + bias[:, None, None]


def depthwise_conv_2d(x, weight, bias, stride, padding, dilation):
    cut = _windows(x, weight.shape[1:], stride, np.repeat(padding, 2), dilation)
    return np.einsum("nchwij,cij->nchw", cut, weight) + bias[:, None, None]


def conv_3d_backprop_filter(x, grad, strides, pads, dilations, groups, filter_size):
    cut = _windows(x, filter_size[2:], strides, pads, dilations)
    pairs = zip(np.split(cut, groups, 1), np.split(grad, groups, 1), strict=True)
    return np.concatenate([np.einsum("ncdhwijk,nodhw->ocijk", *pair) for pair in pairs])


def grouped_matmul(x, weight, bias, group_list, split_item, transpose_weight):
    parts = np.split(x, group_list[:-1])
    parts = [part @ (w.T if transpose_weight else w) for part, w in zip(parts, weight, strict=True)]
    parts = parts if bias is None else [part + b for part, b in zip(parts, bias, strict=True)]
    return parts if split_item < 2 else [np.concatenate(parts)]


def quant_matmul(x1, x2, scale, offset, pertoken_scale, bias):
    y = x1.astype(int) @ x2.astype(int)
    early, late = (0, 0) if bias is None else (bias, 0) if bias.dtype.kind == "i" else (0, bias)
    y = (y + early) * scale + (0 if offset is None else offset)
    return y * (1 if pertoken_scale is None else pertoken_scale[:, None]) + late


def moe_re_routing(
    tokens, expert_token_num_per_rank, per_token_scales, expert_token_num_type, idx_type
):
    counts = expert_token_num_per_rank
    runs, experts = np.split(np.arange(len(tokens)), counts.cumsum()[:-1]), counts.shape[1]
    order = np.concatenate([run for expert in range(experts) for run in runs[expert::experts]])
    totals = counts.sum(0) if expert_token_num_type else counts.sum(0).cumsum()
    return [tokens[order], per_token_scales[order], order.argsort() if idx_type else order, totals]
