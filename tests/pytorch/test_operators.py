"""Packages against real PyTorch, with the CPU model in the NPU's place."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from opdsl import SpecText

torch = pytest.importorskip("torch")
F, close = torch.nn.functional, torch.testing.assert_close
# PyTorch's compiler warns of its own use of PyTorch.
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]

COMMON = ("gelu", "rms_norm", "foreach_addcdiv_scalar", "mha")
UNUSUAL = (
    """op gated {
      dim rows = [3], H = 4; attr shift: i8 = 1; param has_peak = false
      input x: f32[rows, 2 * H]; input bias: f32[H] optional
      gate = x[..., :H] * x[..., H:] + cast(shift, f32)
      require H <= 100, "H is {H}, which is over 100"
      output y: f32[rows, H] = gate + bias if has_bias else gate
      if has_peak { output peak: f32[rows] = max(gate, -1) }
    }""",
    """op larger {
      dim a = [4, 8], b = [8]
      input x: f32[a]; input y: f32[b]
      wide_x, wide_y = broadcast_together(x, y); output z: f32[...] = maximum(wide_x, wide_y)
    }""",
    """op total {
      dim shape = [4, 8]; param axis: int = -1, keep = false
      input x: f32[shape]; output y: f32[...] = sum(x, axis, keepdims = keep)
    }""",
    """op permuted {
      dim shape = [4, 8]; param order: [int] = [1, 0]
      input x: f32[shape]; output y: f32[...] = transpose(x, order)
    }""",
    """op distinct {
      dim N = 8; input x: i32[N]; values, count, places = unique(x)
      output y: i32[count <= N] = values
    }""",
    """op stepped {
      dim N = 8; attr rate: f32 = 0.5
      input w: f32[N]; input g: f32[N]; output new: f32[N] updates w = w - rate * g
    }""",
    """op each_stepped {
      dim shapes = [[4], [2, 3]]; input w: f32[s] for s in shapes; input g: f32[s] for s in shapes
      output new: f32[a.shape] for a, b in zip(w, g) updates a = a - b
    }""",
    """op last_doubled {
      dim N = 4; input x: f32[N] for i in range(2); output y: f32[N] updates x[1] = x[1] * 2
    }""",
    """op heads {
      dim H = 4, G = 2, D = 8; input q: f32[H * D]; input k: f32[G * D]
      output y: f32[H] = sum(reshape(q, [H, D]), 1); output z: f32[G] = sum(reshape(k, [G, D]), 1)
    }""",
    """op widened {
      dim M = 2, K = 8; param T: i8 | i4
      input x: T[M, K]; output y: f16[M, K] = cast(x, f16)
    }""",
    """op powers {
      dim N = 8, K = 2 * N; param p: float = 2
      input x: f32[N]; output y: f32[N] = x ** p; output ones: f32[K] = full([K], 1, f32)
    }""",
    "op counting { dim N = 4; output y: i32[N] = cast(arange(N), i32) }",
    r"""op name {
      dim N = 4; attr lambda: f32 = inf, _x: f32 = 2; param mode: "a\"b\\" | "*/ '''"
      input class: f32[N]
      output y: f32[N] = minimum(class, lambda) * _x + (1 if mode == "*/ '''" else 0)
    }""",
)


@pytest.fixture(scope="module")
def common(installed):
    installed("common_ops", [f"cann_bench/{name}" for name in COMMON])
    return torch.ops.common_ops


@pytest.fixture(scope="module")
def package(installed):
    return installed("unusual_ops", map(SpecText, UNUSUAL))


@pytest.fixture
def ops(package):
    return torch.ops.unusual_ops


@pytest.fixture(autouse=True)
def fresh_compiler(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    torch.manual_seed(0)
    torch.compiler.reset()


def attention(q, k, v, scale, is_causal):
    """The causal mask ends at the last key."""
    mask = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool)
    mask = mask.tril(k.shape[1] - q.shape[1]) if is_causal else mask
    heads = (each.transpose(1, 2).float() for each in (q, k, v))
    return F.scaled_dot_product_attention(*heads, mask, scale=scale).transpose(1, 2).to(q.dtype)


def addcdiv(xs, ys, zs, scalar):
    return [(x + y.float() / z * scalar).to(x.dtype) for x, y, z in zip(xs, ys, zs, strict=True)]


def sample(name, n, dtype):
    """Arguments whose sizes follow `n`, and what PyTorch makes of them."""

    def made(*shape):
        return torch.randn(shape).to(dtype)

    if name == "gelu":
        return (x := made(3, n, 37), "tanh"), F.gelu(x.float(), approximate="tanh").to(dtype)
    if name == "rms_norm":
        x, gamma = made(n, 3, 10 * n), made(10 * n)
        return (x, gamma, 0.01), F.rms_norm(x.float(), [10 * n], gamma.float(), 0.01).to(dtype)
    if name == "mha":
        given = made(2, n, 3, 16), made(2, 2 * n, 3, 16), made(2, 2 * n, 3, 16), 0.3, True
        return given, attention(*given)
    lists = [[made(n, 9).abs() + 1, made().abs() + 1, made(2, 3, n).abs() + 1] for _ in range(3)]
    return (*lists, 0.25), addcdiv(*lists, 0.25)


def near(found, expected):
    is_f32 = (found[0] if isinstance(found, list) else found).dtype == torch.float32
    close(found, expected, **({} if is_f32 else dict(atol=0.02, rtol=0.02)))


@pytest.mark.parametrize("name", COMMON)
def test_an_operator_passes_opcheck(common, name):
    arguments, _ = sample(name, 5, torch.float16)
    assert set(torch.library.opcheck(getattr(common, name), arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", COMMON)
def test_one_compiled_graph_serves_every_size(common, name):
    op = getattr(common, name)
    compiled = torch.compile(lambda *given: op(*given), fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for n in (5, 7, 12):
            arguments, expected = sample(name, n, torch.float16)
            near(compiled(*arguments), expected)


@pytest.mark.parametrize("name", COMMON)
def test_every_declared_dtype_is_built_ahead(common, name, monkeypatch):
    monkeypatch.setitem(sys.modules, "opdsl", None)
    for dtype in [torch.float32] * (name != "mha") + [torch.float16, torch.bfloat16]:
        arguments, expected = sample(name, 6, dtype)
        near(getattr(common, name)(*arguments), expected)


def test_settings_that_no_case_has_are_built_ahead(common, monkeypatch):
    monkeypatch.setitem(sys.modules, "opdsl", None)
    x, q = torch.randn(50), torch.randn(1, 4, 2, 16).bfloat16()
    for none in (None, "none"):
        close(common.gelu(x, none), F.gelu(x))
    near(common.mha(q, q, q), attention(q, q, q, None, False))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 2, 1, 2, 1, 2, 1, 3)])
def test_any_rank_is_taken(common, shape):
    close(common.gelu(x := torch.randn(shape)), F.gelu(x))


def test_strided_inputs_are_read_as_they_stand(common):
    x, gamma = torch.randn(40, 9).t()[1::2], torch.randn(1).expand(40)
    close(common.rms_norm(x, gamma), F.rms_norm(x, [40], gamma, 1e-6))
    close(common.gelu(part := torch.randn(50)[3:]), F.gelu(part))


def test_a_list_has_any_length(common):
    lists = [[torch.rand(n) + 1 for n in range(300)] for _ in range(3)]
    close(common.foreach_addcdiv_scalar(*lists), addcdiv(*lists, 0.5))


def test_threads_share_an_operator(common):
    inputs = [torch.randn(n, 30) for n in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        close(list(pool.map(common.gelu, inputs)), list(map(F.gelu, inputs)))


def test_a_backward_pass_is_refused_and_not_wrong(common):
    with pytest.raises(RuntimeError, match="no autograd formula"):
        common.gelu(torch.randn(4, requires_grad=True)).sum().backward()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_wrong_arguments_are_python_errors(common, device):
    def ones(*shape, dtype=torch.float32):
        return torch.ones(shape, dtype=dtype, device=device)

    for message, op, arguments in [
        (r"`gamma` has the shape \[5\], but .* \[4\]", common.rms_norm, (ones(3, 4), ones(5))),
        ("`gamma` has rank 2, not 1", common.rms_norm, (ones(3, 4), ones(1, 4))),
        ("`x` is i32, but f32, f16 or bf16", common.gelu, (ones(4, dtype=torch.int32),)),
        ("`x` is complex64", common.gelu, (ones(4, dtype=torch.complex64),)),
        ("tanh", common.gelu, (ones(4), "than")),
        ("`x2` has 2", common.foreach_addcdiv_scalar, ([ones(2)], [ones(2)] * 2, [ones(2)])),
        (r"`x3\[0\]` has the", common.foreach_addcdiv_scalar, ([ones(2)], [ones(2)], [ones(3)])),
        ("are on cpu and meta", common.rms_norm, (torch.ones(4), torch.ones(4, device="meta"))),
    ]:
        with pytest.raises(RuntimeError, match=f"(?s)common_ops::.*{message}"):
            op(*arguments)


def test_the_hosts_checks_are_python_errors(ops):
    with pytest.raises(RuntimeError, match="H is 101, which is over 100"):
        ops.gated(torch.ones(202))
    with pytest.raises(RuntimeError, match="`shift` cannot be 128"):
        ops.gated(torch.ones(2), shift=128)
    with pytest.raises(RuntimeError, match=r"`x` has the shape \[5\]"):
        ops.gated(torch.ones(5))
    with pytest.raises(RuntimeError, match=r"`x` has the shape \[4\], but .* \[6\]"):
        ops.gated(torch.ones(4), H=3)


def test_inputs_and_outputs_may_be_absent(ops, package):
    x, bias = torch.randn(2, 3, 10), torch.randn(5)
    gate = x[..., :5] * x[..., 5:]
    close(ops.gated(x, bias, -2, True), (gate - 2 + bias, (gate - 2).amax(-1)))
    close(ops.gated(x), (gate + 1, None))
    close(package.gated(x), gate + 1)
    compiled = torch.compile(package.gated, fullgraph=True, backend="aot_eager")
    close(compiled(x, bias), gate + 1 + bias)


@pytest.mark.parametrize(
    ("name", "shapes", "settings", "reference"),
    [
        ("larger", [(3, 1, 5), (4, 1)], (), torch.maximum),
        ("larger", [(), (2, 7)], (), torch.maximum),
        ("total", [(3, 4, 5, 6)], (1, False), torch.sum),
        ("total", [(3, 4, 5)], (-3, True), torch.sum),
        ("permuted", [(3, 4, 5)], ([2, 0, 1],), torch.permute),
    ],
)
def test_shapes_follow_broadcasts_axes_and_views(ops, name, shapes, settings, reference):
    arguments = (*map(torch.randn, shapes), *settings)
    close(getattr(ops, name)(*arguments), reference(*arguments))
    torch.library.opcheck(getattr(ops, name), arguments)


def test_a_length_may_depend_on_the_data(ops):
    x = torch.tensor([5, 1, 5, 3, 1, 9], dtype=torch.int32)
    assert ops.distinct(x).tolist() == [1, 3, 5, 9]
    torch.library.opcheck(ops.distinct, (x,))
    compiled = torch.compile(lambda x: ops.distinct(x) * 2, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert [compiled(x).tolist(), compiled(x % 2).tolist()] == [[2, 6, 10, 18], [2]]


def test_an_update_changes_the_callers_tensor(ops):
    memory, g = torch.randn(20), torch.randn(10)
    for w in (memory[:10], memory[::2]):
        expected, version = w - 0.25 * g, w._version
        assert ops.stepped(w, g, 0.25) is None
        close(w, expected)
        assert w._version > version
    expected = memory[1:11] - 0.5 * memory[:10]
    ops.stepped(memory[1:11], memory[:10])
    close(memory[1:11], expected)
    torch.library.opcheck(ops.stepped, (torch.randn(10), g))


def test_members_of_a_list_are_updated_also_when_strided_or_compiled(ops):
    w, g = [torch.randn(5), torch.randn(3, 4).t()], [torch.randn(5), torch.randn(4, 3)]
    expected = [a - 2 * b for a, b in zip(w, g, strict=True)]
    ops.each_stepped(w, g)
    torch.compile(lambda w, g: ops.each_stepped(w, g), fullgraph=True, backend="aot_eager")(w, g)
    close(w, expected)
    ops.last_doubled(pair := [torch.ones(2), torch.ones(4)[::2]])
    assert [each.tolist() for each in pair] == [[1, 1], [2, 2]]


@pytest.mark.parametrize("given", [{"H": 6}, {"G": 3}, {"D": 2}])
def test_any_dim_of_a_product_settles_the_others(ops, given):
    q, k = torch.randn(12), torch.randn(6)
    close(ops.heads(q, k, **given), (q.view(6, 2).sum(1), k.view(3, 2).sum(1)))
    with pytest.raises(RuntimeError, match="the tensors do not settle"):
        ops.heads(q, k)


def test_a_dtype_that_pytorch_lacks_comes_as_bytes(ops):
    packed = torch.tensor([[0x21, 0x8F]], dtype=torch.uint8)
    assert ops.widened(packed).tolist() == [[1, 2, -1, -8]]
    assert ops.widened(packed, K=3).tolist() == [[1, 2, -1]]
    assert ops.widened(packed.view(torch.int8)).tolist() == [[0x21, 0x8F - 256]]


def test_a_dims_default_may_be_a_formula(ops):
    assert [len(ops.powers(torch.ones(5), K)[1]) for K in (None, 3)] == [10, 3]


def test_an_op_without_inputs_takes_a_device(ops):
    assert ops.counting(torch.device("cpu"), 3).tolist() == [0, 1, 2]


def test_another_value_of_an_open_param_is_compiled_on_first_use(ops, monkeypatch, caplog):
    x = torch.rand(9)
    with (
        monkeypatch.context() as patch,
        pytest.raises(RuntimeError, match=r"p = 3.0.*install opdsl"),
    ):
        patch.setitem(sys.modules, "opdsl", None)
        ops.powers(x, p=3)
    compiled = torch.compile(lambda x: ops.powers(x, p=3)[0], fullgraph=True, backend="aot_eager")
    close(compiled(x), x**3)
    close(ops.powers(x[:4], p=3)[0], x[:4] ** 3)
    assert caplog.text.count("compiling a further variant of powers") == 1


def test_names_and_strings_stay_text(ops, package):
    x = torch.tensor([1.0, 1e30])
    close(package.name_op(x), x * 2)
    close(ops.name_op(class_arg=x, lambda_arg=5, arg_x=3, mode="*/ '''"), torch.tensor([4.0, 16]))
    close(ops.name_op(x, math.inf, 1, 'a"b\\'), x)
