"""Each hint that gives code is followed, and must lead to what the mistaken text meant."""

import ast
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import opdsl
from opdsl import OpdslError
from opdsl.syntax.mistakes import _FORMS

SOURCE = Path(opdsl.__file__).parent
X = np.float32([[1.5, -2.75, 0.5], [-0.5, 300.75, 2.5]])
I = np.int32([[7, -7, 300], [-1, 0, 2]])  # noqa: E741
CUBE = np.arange(24).reshape(2, 3, 4)
FRAME = f"""dim M = 2, K = 3
  x = cast({X.tolist()}, f32)
  i = cast({I.tolist()}, i32)
  h, a, b, mask, index, shape, dtype, axis = cast(x, f16), x, x + 1, x > 0, [2, 0], [K], i32, 1
  %s
  output y: f64[z.shape] = cast(z, f64)"""

# The mistake, the same text once the hint is followed, and the value that was meant.
HINTS = [
    ("z = x[mask]", "kept, count = compress(x, mask); z = kept", [[1.5, 0.5, 0], [300.75, 2.5, 0]]),
    ("z = take(x, mask)", "z = where(mask, x, 0)", X * (X > 0)),
    ("z = x[0][x[0, ::2]]", "z = x[0][cast(x[0, ::2], i64, floor)]", X[0, [1, 0]]),
    (
        "z = take_along(x, i[1, 1:], 1)",
        "index = i[1, 1:]; z = take_along(x, index[:, none], 1)",
        X[[[0], [1]], [[0], [2]]],
    ),
    ("z = x.T", "z = transpose(x, [1, 0])", X.T),
    (
        "z = reshape(arange(24), [2, 3, 4]).T",
        "x = reshape(arange(24), [2, 3, 4]); z = transpose(x, [2, 1, 0])",
        CUBE.T,
    ),
    ("z = x.astype(i32)", "z = cast(x, i32, trunc, saturate = false)", X.astype(np.int32)),
    ("z = x.astype(f32)", "z = cast(x, f32)", X),
    ("z = x.sum(0)", "z = sum(x, 0)", X.sum(0)),
    ("z = x.clip(0, 1)", "z = clip(x, 0, 1)", X.clip(0, 1)),
    ("z = i8(i)", "z = cast(i, i8, trunc, saturate = false)", I.astype(np.int8)),
    ("z = i8(i)", "z = cast(i, i8)", I.clip(-128, 127)),
    ("z = f16(x)", "z = cast(x, f16)", X.astype(np.float16)),
    ("output z: i32[M, K] = x", "output z: i32[M, K] = cast(x, i32)", np.rint(X)),
    ("z = x + h", "z = x + cast(h, f32)", X + X.astype(np.float16)),
    ("z = where(mask, 1, 0)", "z = where(mask, cast(1, f32), 0)", X > 0),
    ("z = i / 2", "a, b = i, 2; z = a // b", I // 2),
    ("z = i / 2", "a, b = i, 2; z = divide_trunc(a, b)", np.trunc(I / 2)),
    ("z = x >> 23", "z = bitcast(x, u32) >> 23", X.view(np.uint32) >> 23),
    ("z = i * x", "z = cast(i, f32) * x", I * X),
    ("z = x // 2", "b = 2; z = floor(a / b)", X // 2),
    ("z = zeros([K * 0.5], f32)", "a, b = K, 2; z = zeros([ceil(a / b)], f32)", [0, 0]),
    ("z = K << 2", "z = cast(K, i64) << 2", 12),
    ("z = sum(h)", "z = sum(h, acc = f32)", X.sum()),
    ("z = sum(mask)", "z = sum(mask, acc = i32)", (X > 0).sum()),
    ("z = mean(h, 0)", "z = mean(h, 0, acc = f32)", X.mean(0)),
    ("z = softmax(h)", "z = softmax(h, acc = f32)", special.softmax(X, -1)),
    ("z = mean(i, 1)", "z = mean(cast(i, f32), 1)", I.mean(1)),
    ("z = sigmoid(i)", "z = sigmoid(cast(i, f32))", special.expit(I)),
    (
        "output z: f32[M, 1] = sum(x, 1)",
        "output z: f32[M, 1] = sum(x, 1, keepdims = true)",
        X.sum(1)[:, None],
    ),
    ("z = max(a, b)", "z = maximum(a, b)", X + 1),
    ("z = min(a, b)", "z = minimum(a, b)", X),
    ("z = x\nz *= 2 + x", "z = x\nz = z * (2 + x)", X * (2 + X)),
    ("z = power(a, 2)", "b = 2; z = a ** b", X**2),
    ("z = square(x)", "z = x * x", np.square(X)),
    ("z = exp2(x / 9)", "x = a / 9; z = 2 ** x", np.exp2(X / 9)),
    ("z = relu6(x)", "z = clip(x, 0, 6)", X.clip(0, 6)),
    ("z = log_sigmoid(x)", "z = -softplus(-x)", special.log_expit(X)),
    ("z = dot(a, b)", "b = transposed(x); z = a @ b", X @ X.T),
    ("z = dot(a, b)", "a, b = h, transposed(h); z = matmul(a, b, acc = f32)", X @ X.T),
    ("z = ones(shape)", "z = full(shape, 1, dtype)", np.ones(3)),
    ("z = gather(x, index)", "z = take(x, index, axis)", X[:, [2, 0]]),
    ("z = gather(x, index)", "index = [[2], [0]]; z = take_along(x, index, axis)", [[0.5], [-0.5]]),
    ("z = round(x)", "z = rint(x)", np.round(X)),
    ("z = round(x)", "z = round_away(x)", [[2, -3, 1], [-1, 301, 3]]),
    ("max = 1; z = max(x)", "max = 1; z = std.max(x)", X.max()),
    ("z = x if mask else 0", "z = where(mask, x, 0)", X * (X > 0)),
    ("z = mask && x < 1", "z = mask and x < 1", (X > 0) & (X < 1)),
    ("z = x; for scale { }", "z = x; for scale in [2, 3] { z = z * scale }", X * 6),
    (
        "z = x; repeat { }",
        "total = x[0] * 0; N = 2; repeat N as i { total = total + x[i] }; z = total",
        X.sum(0),
    ),
    (
        "z = x; while true { }",
        "while any(x > 1) limit 64 { x = x / 2 }; z = x",
        X / 512,
    ),
    ("z = 0; repeat 3 { z = z + x }", "z = cast(0, i64); repeat 3 { z = z + 2 }", 6),
    (
        "z = 0; repeat 3 { z = z + i[0] }",
        "z = zeros(shape, dtype); repeat 3 { z = z + i[0] }",
        3 * I[0],
    ),
    ("z = !mask", "z = not mask", X <= 0),
    ("z = x; z[0] = 1", "z = insert(full([1, K], 1, f32), x)", [[1, 1, 1], X[1]]),
    ("z = bitcast(x, f16)", "z = cast(x, f16)", X),
    ("attr z = 2", "attr z: f32 = 2", 2),
    ("param T", "param T: f32 | f16; z = cast(x, T)", X),
    ("param n = [1]", "param n: a | b; z = cast(n == a, i8)", 1),
    ("param n: int; param m = n", "param name: int = 4; param m = name; z = cast(m, i8)", 4),
    ('z = x; cases "{K:3}" {}', 'z = x; cases "{index:03}" {}', X),
    ("require K > 1", 'require M > 1, "a message"; z = x', X),
    ("cases {}", 'cases "{T}_{M}" { T = f32 | f16; M = 1 | 8 }', None),
    ("output z", "output y: f32[M, N]", None),
    ("input z", "input x: f32[M, N] ~ uniform(-1, 1)", None),
    ("z = uniform(x, -1, 1)", "input x: f32[N] ~ uniform(-1, 1)", None),
    ("output z: f32[] = 1 tolerance(1)", "output z: f32[] = 1 tolerance(rtol = 0.5, atol = 0)", 1),
]
# Code that is no advice, or that cannot be followed in an op's body, and where it is run instead.
ELSEWHERE = {
    "{}({})": "a signature, in a message",
    "files[{}]": "a place in a manifest",
    "op name { ... }": "every spec",
    "dim shape = [8, 64]": "test_cann_bench.py runs such specs",
    "dim P = M + 2 * pad": "test_a_dim_of_its_own_shortens_a_size",
    "fn double(x) = x * 2": "test_the_forms_of_the_top_level",
    "uniform({T}.min, {T}.max)": "test_the_range_that_uniform_suggests",
    "outside = skip": "test_a_gather_skips",
    "scale(Tensor x, float by=2.) -> Tensor": "test_the_schema_that_the_hint_shows_is_one",
    "model.state_dict()": "test_a_state_dict_is_read",
    "f64[]": "test_an_f64_scalar_as_an_input",
    ".astype({})": "test_saving_an_array_as_advised",
    ".astype(np.float32)": "test_saving_an_array_as_advised",
    ".astype(np.int8)": "test_saving_an_array_as_advised",
    ".view(np.uint8)": "test_saving_an_array_as_advised",
}


def pattern(code):
    """`...` and a hole of an f-string stand for anything."""
    return ".*".join(map(re.escape, re.split(r"\.\.\.|\{\w*(?:\.\w+)?\}", code)))


def body(lines):
    """In the frame, unless the lines declare one of its tensors themselves."""
    if not re.match(r'input x|output y|cases "{T', lines):
        return FRAME % lines
    output = "" if lines.startswith("output") else "output y: f32[M, N]\n"
    return f"dim M = 2, N = 3; param T: f32 | f16\n{output}{lines}\ny = 1"


@pytest.mark.parametrize(("mistake", "followed", "meant"), HINTS, ids=[h[1] for h in HINTS])
def test_a_hint_leads_to_what_was_meant(load, run, mistake, followed, meant):
    with pytest.raises(OpdslError) as caught:
        load(FRAME % mistake).check()
    first = caught.value.diagnostics[0]
    advised = re.findall(
        r"`([^`]+)`", first.hint or first.message.partition(";")[2] or first.message
    )
    assert any(re.search(pattern(code), followed) for code in advised), first
    load(body(followed)).check()
    found = run(body(followed))["y"]
    np.testing.assert_allclose(found, np.ones((2, 3)) if meant is None else meant, 1e-3, 1e-7)
    assert meant is None or found.shape == np.shape(meant)


def quoted_code():
    """What the source's messages quote that is more than a name, an operator or a command."""
    for path in sorted(SOURCE.rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        unsaid = {node.value for node in nodes if isinstance(node, ast.Expr)}  # docstrings
        unsaid |= {
            part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values
        }
        for node in nodes:
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            if node not in unsaid and isinstance(node, ast.JoinedStr | ast.Constant):
                text = "".join(str(p.value) if isinstance(p, ast.Constant) else "{}" for p in parts)
                yield from re.findall(r"`([^`]+)`", text)
    for path in sorted(SOURCE.glob("std/*.op")):
        for message in re.findall(r'"(.*)"', path.read_text(encoding="utf-8")):
            yield from re.findall(r"`([^`]+)`", message)
    yield from _FORMS.values()


def test_no_code_is_advised_untested():
    codes = {
        c for c in quoted_code() if re.search(r"[\w}][(\[]|[\w}] [-+*/@=|]+ |require |op name", c)
    }
    followed = [each[1] for each in HINTS]
    untested = {c for c in codes if not any(re.search(pattern(c), text) for text in followed)}
    assert untested <= ELSEWHERE.keys() <= codes


def test_the_forms_of_the_top_level(run):
    text = f"{_FORMS['import']}\nop t {{ output y: i32[] = double(4) }}"
    assert run(text, {"common.op": _FORMS["fn"]})["y"] == 8


def test_a_dim_of_its_own_shortens_a_size(run):
    def spec(word):
        steps = (f"{word} P{i + 1} = P{i} // 3 + P{i} % 5 + P{i} // 2\n" for i in range(7))
        return f"dim P0 = 100\n{''.join(steps)}output y: i64[] = sum(full([P7], 1, i64))"

    with pytest.raises(OpdslError, match="make a part of it a dim of its own"):
        run(spec(""))
    size = 100
    for _ in range(7):
        size = size // 3 + size % 5 + size // 2
    assert run(spec("dim"))["y"] == size


def test_the_range_that_uniform_suggests(run):
    text = "input x: f4e1m2[999] ~ {}\noutput y: f32[999] = cast(x, f32)"
    with pytest.raises(OpdslError) as caught:
        run(text.format("uniform(-2, 2)"))
    (step,) = re.findall(r"write `(.*)`", caught.value.diagnostics[0].message)
    assert set(run(text.format(step))["y"].tolist()) == {n / 4 for n in range(-7, 8)}


def test_an_f64_scalar_as_an_input(run):
    text = "op t {{ {}\ninput x: f64[2] = [1, 2]; output y: f64[2] = x * by }}"
    with pytest.raises(OpdslError, match=r"make it an input: `f64\[\]`"):
        opdsl.emit_spec(opdsl.SpecText(text.format("attr by: f64 = 0.1")), "a", style="registered")
    text = text.format("input by: f64[] = 0.1")
    opdsl.emit_spec(opdsl.SpecText(text), "b", style="registered")
    assert run(text)["y"].tolist() == [0.1, 0.2]


@pytest.mark.parametrize(
    ("dtype", "theirs", "saved"),
    [
        ("f8e4m3", ml_dtypes.float8_e4m3fn, lambda x: x.astype(np.float32)),
        ("f8e4m3", ml_dtypes.float8_e4m3fn, lambda x: x.view(np.uint8)),
        ("i4", ml_dtypes.int4, lambda x: x.astype(np.int8)),
    ],
)
def test_saving_an_array_as_advised(cli, dtype, theirs, saved):
    Path("t.op").write_text(f"op t {{ input x: {dtype}[4]; output y: f32[4] = cast(x, f32) }}")
    np.save("x.npy", saved(np.array([1, -2, 3, 4]).astype(theirs)))
    cli("eval t.op --input x=x.npy -o out")
    assert np.fromfile("out/output/golden.bin", np.float32).tolist() == [1, -2, 3, 4]
