"""The manual's recipes and example specs, each against NumPy."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special

ROOT = Path(__file__).parents[2]
PAGES = {
    p.stem: p.read_text(encoding="utf-8") for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
EXAMPLES = {
    re.search(r"^op (\w+)", example, re.MULTILINE)[1]: example
    for page in PAGES.values()
    for example in re.findall(r"```op\n(.*?)```", page, re.DOTALL)
}
IDIOMS = re.findall(
    r"^\| (.*?) \| (.*) \|$",
    PAGES["ports"].split("## From NumPy")[1].split("\n## ")[0],
    re.MULTILINE,
)[1:]
SETTINGS = "dim M = 3, K = 5, H = M, W = K, rows = 4, cols = 8; param T: f16 | i32\n"
X = "input x: f32[M, K] ~ uniform(-300, 300)\n"
HALVES = "input x: f32[M, K] = cast(reshape(arange(15), [3, 5]) * 41 - 287, f32) / 2\n"
WORDS = "input x: i32[M, K] ~ integers(-999, 999)\n"


def y_is(value):
    return f"z = {value}\noutput y: (z.dtype)[z.shape] = z"


def placed(tile, x):
    tile = tile.copy()
    tile[: x.shape[0], : x.shape[1]] = x
    return tile


def nibbles(x):
    return (x[:, ::2] & 15 | x[:, 1::2] << 4).astype(np.uint8)


# A spec's body, and the script's own way from its input files to the bytes of `y`.
RECIPES = [
    ("input x: T[M, K] ~ integers(1, 10)\n" + y_is("x"), lambda x: x.clip(1, 9).round()),
    ("input scalar: T[] as cast(f32)\n" + y_is("scalar"), lambda scalar: scalar.astype(np.float16)),
    (
        f"input scalar: f32[] ~ integers(-8, 8)\n{WORDS}" + y_is("x * cast(scalar, i32, trunc)"),
        lambda x, scalar: (x * scalar).astype(np.int32),
    ),
    (X + y_is("argmax(flatten(x))"), lambda x: np.argmax(x)),
    (X + y_is("reshape(roll(flip(flatten(x)), 2), x.shape)"), lambda x: np.roll(np.flip(x), 2)),
    (X + y_is("take(repeat(flatten(x), 2), [3, 29])"), lambda x: np.take(np.repeat(x, 2), [3, 29])),
    (WORDS + y_is("sum(x) + max(x)"), lambda x: np.int32(x.sum() + x.max())),
    (
        "extra tiling: u32[2] = [M, K]; extra workspace: u32[1024] = 0\n"
        + y_is("cast([3, 5], u32)"),
        lambda tiling, workspace: tiling + workspace.any(),
    ),
    (
        "input x: T[M, K] as within([rows, cols], drawn = true)\n" + y_is("x"),
        lambda x: x[:3, :5] * x.all(),
    ),
    (
        "input x: T[M, K]; output y: T[M, K] as within([rows, cols]) = x",
        lambda x: placed(np.zeros((4, 8), x.dtype), x),
    ),
    (
        "input x: T[M, K]; input dst: T[rows, cols]\n"
        "output y: T[M, K] as insert(dst) updates dst = x",
        lambda x, dst: placed(dst, x),
    ),
    (X + "output y: f32[M, K] as transposed = x", lambda x: x.T),
    (
        "input x: f16[32, 48]; output y: f16[32, 48] as NZ = x",
        lambda x: x.reshape(2, 16, 3, 16).transpose(2, 0, 1, 3),
    ),
    (X + "output y: bool[M, K] as bits = x > 0", lambda x: np.packbits(x > 0, -1, "little")),
    (
        X + "output y: bool[M, K] as flatten, bits = x > 0",
        lambda x: np.packbits(x > 0, None, "little"),
    ),
    ("input x: i8[M, 6] ~ integers(-8, 8)\n" + y_is("view(cast(x, i4), u8)"), nibbles),
    (X + y_is("cast(x, i32, trunc)"), lambda x: x.astype(np.int32)),
    (WORDS + y_is("cast(x, i8, saturate = false)"), lambda x: x.astype(np.int8)),
    (HALVES + y_is("rint(x)"), lambda x: np.round(x)),
    (HALVES + y_is("cast(x, i8)"), lambda x: np.clip(np.round(x), -128, 127).astype(np.int8)),
    (
        "input a: f16[M, K] ~ integers(-999, 999); input b: f16[K, M] ~ integers(-999, 999)\n"
        + y_is("matmul(a, b, acc = f32)"),
        lambda a, b: np.matmul(a.astype(np.float32), b.astype(np.float32)),
    ),
    (X + y_is("bitcast(x, u32) >> 1"), lambda x: x.view(np.uint32) >> 1),
    (X + y_is("view(x, u8)[:, 1:]"), lambda x: x.view(np.uint8)[:, 1:]),
    (
        X + y_is("within(x, [H + 4, W + 4], at = [2, 2], fill = 1)"),
        lambda x: np.pad(x, 2, constant_values=1),
    ),
    (
        "input x: T[M, K]\n" + y_is("within(x, [rows, cols], fill = T.max)"),
        lambda x: placed(np.full((4, 8), np.finfo(x.dtype).max), x),
    ),
    (
        X + y_is("within(x, [rows, cols], fill = inf)"),
        lambda x: placed(np.full((4, 8), np.float32("inf")), x),
    ),
    (
        "param scenario: 2 | 1; input x: T[{1: [20], 2: [32, 59]}[scenario]]\n" + y_is("x[31]"),
        lambda x: x.reshape(32, 59)[31],
    ),
    (
        "input x: f16[99, K] ~ uniform(0, 99)\n" + y_is("ordered_sum(x, 0, linebyline, acc = f16)"),
        lambda x: sum(x),
    ),
    ("input x: f32[M, 2]\n" + y_is("cycled(x, K)"), lambda x: np.tile(x, (1, 3))[:, :5]),
    (
        "input x: f32[99]; repeats, blocks, repeat_stride, block_stride = 2, 3, 40, 9\n"
        + y_is("x[offsets([repeats, blocks, 8], [repeat_stride, block_stride, 1])]"),
        lambda x: np.array([x[r * 40 + b * 9 :][:8] for r in range(2) for b in range(3)]),
    ),
    (
        X + "mask = x > 0; kept, count = compress(flatten(x), flatten(mask))\n" + y_is("kept"),
        lambda x: np.pad(x[x > 0], (0, (x <= 0).sum())),
    ),
    (
        X + "condition, a, b = x > 0, x, x * x\n" + y_is("where(condition, a, b)"),
        lambda x: np.array([v if v > 0 else v * v for v in x.flat]),
    ),
    (X + "param mode: LT | GT; a, b = x, 1\n" + y_is("compare(a, b, mode)"), lambda x: x < 1),
    (
        X + "param mode: mul | add; a, b = x, 3\n" + y_is("{add: a + b, mul: a * b}[mode]"),
        lambda x: x * 3,
    ),
    # From the other pages.
    (
        X + 'dim G = 0; require M % maximum(G, 1) == 0, ""\n' + y_is("x[:, [4, 0]]"),
        lambda x: x[:, [4, 0]],
    ),
    (X + "output max: f32[M] = std.max(x, 1)\n" + y_is("max"), lambda x, max: x.max(1)),
    (
        X
        + "slots = cast([1, -1, 0], i64)\n"
        + y_is("scatter(x, zeros([3, K], f32), slots[:, none])[:-1]"),
        lambda x: x[[2, 0]],
    ),
    (
        X + y_is("cast(x * 300, f16, saturate = true)"),
        lambda x: (x * 300).clip(-65504, 65504).astype(np.float16),
    ),
    (
        "input x: f32[2, 6, 5]; dim N = 2, G = 3, C = 6, L = 5\n"
        + y_is("max(reshape(x, [N, G, C // G * L]), -1)"),
        lambda x: x.reshape(2, 3, -1).max(-1),
    ),
]


@pytest.mark.parametrize(("body", "script"), RECIPES, ids=[body[-50:] for body, _ in RECIPES])
def test_a_recipe_gives_the_scripts_bytes(run, body, script):
    for seed in range(3):
        files = run(SETTINGS + body, seed=seed, stored=True)
        golden = files.pop("y")
        if " as " in body and "bits" in body:  # `run` gives one bit to a byte
            golden = np.packbits(golden, -1, "little")
        assert golden.tobytes() == np.asarray(script(**files)).tobytes()


def test_every_idiom_of_the_table_is_a_recipe():
    bodies = "\n".join(body for body, _ in RECIPES)
    codes = [code for _, cell in IDIOMS[1:] for code in re.findall(r"`([^`]+)`", cell)]
    assert len(codes) > len(IDIOMS)
    assert [code for code in codes if code not in bodies] == []


def test_the_spellings_of_a_dtype_name_cases(load):
    (_, cell), *_ = IDIOMS
    name = "_".join(f"{{{code}}}" for code in re.findall(r"`(T\.\w+)`", cell))
    spec = load(f'param T: bf16 | f16; output y: T[] = 1; cases "{name}" {{}}')
    assert [case.name for case in spec.cases.declared] == ["bfloat16_bf16_bfloat16_bfloat16_t"]


@pytest.mark.parametrize("scalar", [3.7, -3.7, 2**24 + 2])
def test_an_i32_scalar_from_a_scripts_file_is_read_as_c_reads_it(cli, scalar):
    cell = next(cell for script, cell in IDIOMS if "int32 scalar, which" in script)
    declaration, value = re.findall(r"`([^`]+)`", cell)
    Path("t.op").write_text(f"op t {{ {declaration}\noutput y: i32[] = {value} }}")
    np.float32(scalar).tofile("scalar.bin")
    cli("eval t.op --input scalar=scalar.bin -o out")
    assert np.fromfile("out/output/golden.bin", np.int32).tolist() == [math.trunc(scalar)]


def test_grouped_queries(evaluate):
    chance = np.random.default_rng(0)
    query, key, value = (chance.normal(size=(2, 3, n, 5, 4)) for n in (2, 1, 1))
    wanted = special.softmax(query @ np.repeat(key, 2, 2).swapaxes(-1, -2) / 2, -1) @ value
    np.testing.assert_allclose(evaluate("attention(q, k, v)", q=query, k=key, v=value), wanted)


def grouped_weights(w):
    groups = w.reshape(4, 64, 16).astype(np.float32)
    low, high = groups.min(1).clip(None, 0), groups.max(1).clip(0)
    scale = (high - low) / 15
    zero = np.rint(-low / scale)
    q = np.clip(np.rint(groups / scale[:, None]) + zero[:, None], 0, 15)
    return q.reshape(w.shape), scale, zero


def quantised_matmul(a, b, quant):
    scale = (quant & 0xFFFFE000).astype(np.uint32).view(np.float32)
    return np.clip(np.rint((a @ b).clip(0).astype(np.float32) * scale) + 3, -128, 127)


def conv_1d(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1)]), 3, -1)
    return np.einsum("nclk,ock->nol", windows[:, :, ::2], w)


def rnn(x, w):
    states = [np.zeros(x.shape[1:])]
    for step in x:
        states.append(np.tanh(step + states[-1] @ w))
    return states[1:], states[-1]


def segment_sums(x):
    sums = [part.cumsum(1) for part in np.split(x, range(7, 100, 7), 1)]
    return np.hstack(sums), np.maximum.accumulate(x, 1)


def capped_window(q, k, v):
    seen = np.tri(96, dtype=bool) & ~np.tri(96, k=-64, dtype=bool)
    scores = np.where(seen, 30 * np.tanh(q @ k.swapaxes(1, 2) / 30), -np.inf)
    return special.softmax(scores, -1) @ v, special.logsumexp(scores, -1, keepdims=True)


# These round at each of several steps, whose errors do not shrink with the result.
CHAINED = {"capped_window", "rnn", "segment_sums"}
# From an example's inputs, as f64 or i64, to its outputs.
MEANINGS = {
    "add": lambda x, y: x + y,
    "all_reduce": lambda **x: (sum(x.values()),) * 4,
    "capped_window": capped_window,
    "centre": lambda x: x - x.max(1, keepdims=True),
    "conv_1d": conv_1d,
    "spread": lambda x: 2 * np.log(np.float32(abs(x) + 1).astype(float)),
    "causal_attention": lambda q, k, v: (
        special.softmax(
            np.where(np.tri(64, dtype=bool), q @ k.swapaxes(1, 2) / 32**0.5, -np.inf), -1
        )
        @ v
    ),
    "copy_window": lambda x, canvas: x,
    "experts": lambda x, expert, w: np.einsum("mk,mkn->mn", x, w[expert]),
    "grouped_weights": grouped_weights,
    "layer": lambda x, w: np.tanh((x @ w.T).astype(np.float16).astype(float)),
    "log_softmax": lambda x: special.log_softmax(x, -1) / np.log(10),
    "log_sum_exp": lambda x: special.logsumexp(x, -1),
    "lookup": lambda codes, table: table[codes],
    "masked": lambda x: np.where(np.isfinite(x), x, 0),
    "minus_ones": lambda: -np.ones((4, 4)),
    "narrowed": lambda x: ([2, 127, 0], [3, 64, 0], [2.5, np.inf, np.nan], [2.5, 65504, 0]),
    "permuted_rows": lambda x: x.sum(-1).T,
    "positive_values": lambda x: ((x > 0).sum(), np.r_[x[x > 0], x[x <= 0]]),  # up to its bound
    "quantised_matmul": quantised_matmul,
    "retile": lambda x: x,
    "rms_norm": lambda x, weight: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight,
    "rnn": rnn,
    "rows": lambda table, ids: table[ids],
    "scale": lambda x: x,
    "scale_rows": lambda x, scale: x * scale,
    "segment_sums": segment_sums,
    "swiglu": lambda x: (x[:, :32] * special.expit(x[:, :32]) * x[:, 32:]).clip(-7, 7),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_computes_what_it_says(case, run, name):
    ports, found = case(EXAMPLES[name]).program.ports, run(EXAMPLES[name])
    inputs = {
        port.name: found[port.name].astype(float if port.type.dtype.is_float else np.int64)
        for port in ports
        if port.role.value == "input"
    }
    meant = MEANINGS[name](**inputs)
    outputs = [found[port.name] for port in ports if port.role.value == "output"]
    for output, wanted in zip(outputs, meant if isinstance(meant, tuple) else [meant], strict=True):
        eps = np.finfo(output.dtype).eps if output.dtype.kind == "f" else 0
        np.testing.assert_allclose(output, wanted, 4 * eps, 8 * eps if name in CHAINED else eps)


def test_a_fraction_in_the_file_of_an_integer_is_read_as_c_reads_it(cli):
    Path("t.op").write_text("op t { input x: i16[2] as cast(f32); output y: i16[2] = x }")
    np.float32([3.7, -3.7]).tofile("x.bin")
    cli("eval t.op --input x=x.bin -o out")
    assert np.fromfile("out/output/golden.bin", np.int16).tolist() == [3, -3]
