"""What the planner decides, refuses and prints. Nothing here is compiled."""

import re

import pytest

import opdsl
from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.sources import Constant
from opdsl.numerics.dtypes import F32


@pytest.fixture
def emitted(tmp_path):
    """The one variant of `y = ...` over x[M, K], and the text of its kernel."""

    def emit(output, x="f32[M, K]", arch="2201"):
        text = f"op t {{\n dim M = 8, K = 64\n input x: {x}\n output y: {output}\n}}"
        project = opdsl.emit_spec(opdsl.SpecText(text), tmp_path, arch=arch, tier="fused")
        (variant,) = project.variants
        return variant, (tmp_path / "op_kernel" / f"{variant.name}.h").read_text()

    return emit


@pytest.mark.parametrize(
    ("arch", "x", "output", "reason"),
    [
        ("2201", "f32[M, K]", "f32[K] = sum(x, 0)", "has no `sum` over other than the last axes"),
        ("2201", "f32[M, K] as padded([M, K + 1])", "f32[] = sum(x)", "several axes of `x` as one"),
        ("2201", "f32[M, K]", "f32[] = sum(x * x[0])", "several axes of `x` as one"),
        ("2201", "f32[M, K]", "f32[] = sum(softmax(x))", "cannot make `y` from the rows"),
        ("2201", "f32[M, K]", "f32[M, K] = x * x[0] / sum(x)", "several axes of `x` as one"),
        ("2201", "f32[M, K]", "f32[] = sum(concat([x, x], 1))", "a join and other axes as one row"),
        ("2201", "f32[M, K]", "f32[M, K] = cumsum(x, 1)", "fused code has no `cumsum`"),
        ("2201", "f32[M, K]", "i64[M, K] = positions(x, 1) + cast(x, i64)", "no `+` of i64"),
        ("2201", "f32[M, K]", "f32[M, K] = flip(x)", "no slice that runs backwards"),
        (
            "2201",
            "f32[M, K]",
            "f32[K, M] = transposed(x)",
            "cannot walk a row of `x` in steps of K",
        ),
        ("2201", "f32[M, K]", "f32[2 * M, K] = concat([x, x])", "join along the last axis only"),
        ("2201", "f32[M, K] as NZ", "f32[M, K] = -x", "cannot address `x` as NZ"),
        ("3002", "f32[M, K]", "f32[M, K] = x ** x", "3002 has no `**` but by a constant"),
        ("2201", "i32[M, K]", "i64[M] = sum(x, 1, acc = i64)", "no `sum` of i32 in i64"),
        ("2201", "i64[M, K]", "i64[M] = max(x, 1)", "2201 has no `max` of i64"),
        ("2201", "i32[M, K]", "i32[M, K] = x // 3", "2201 has no `//` of i32"),
        ("2201", "f64[M, K]", "f64[M, K] = x + x", "2201 has no `+` of f64"),
        ("2201", "i64[M, K]", "bool[M, K] = x < 3", "2201 has no comparison of i64"),
        ("2201", "f32[M, K]", "hif8[M, K] = cast(x, hif8)", "2201 has no cast from f32 to hif8"),
        ("2201", "i32[M, K]", "bf16[M, K] = cast(x, bf16)", "no cast from i32 to bf16"),
        ("2002", "bf16[M, K]", "bf16[M, K] = x + x", "2002 has no cast from bf16 to f32"),
        ("2002", "f32[M, K]", "f16[M, K] = cast(x, f16, ceil)", "f16 that rounds by `ceil`"),
        ("2002", "i32[M, K]", "i32[M, K] = x >> 1", "2002 has no `>>` of i32"),
        ("2002", "f32[M, K]", "f32[M, 3] = x[:, :3]", "2002 cannot store under 32 bytes"),
        ("3002", "f32[M, K]", "f32[M, K] = tanh(x)", "3002 has no `tanh` of f32"),
        ("3002", "f16[M, K]", "i4[M, K] = cast(x, i4)", "3002 has no cast from f16 to i4"),
    ],
)
def test_a_refusal_names_what_is_lacking(emitted, arch, x, output, reason):
    variant, _ = emitted(output, x, arch)
    assert variant.tier == "skeleton"
    assert reason in variant.reason


@pytest.mark.parametrize(("arch", "calls"), [("2201", 1), ("3510", 1), ("2002", 10)])
def test_only_a_chip_with_no_mode_for_it_spends_calls_on_overflow(emitted, arch, calls):
    variant, text = emitted("f16[M, K] = cast(x, f16)", "f32[M, K]", arch)
    assert variant.reason == "one run of K * M"
    assert text.count("PipeBarrier<PIPE_V>") == calls


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("f32[K] = mean(x, 0)", "last axes, which `mean` needs;"),
        ("f32[M, K] = softmax(cumsum(x, 1))", "has no `cumsum`;"),
        ("f32[M, K + 1] = padded(x, [K + 1])", "no `padded`: to lengthen the last axis, write"),
        (
            "f32[M, 1] = take_along(x, argmax(x)[:, none], 1)",
            ":4:24: to pick one element of each row, write `sum(where(positions(x, -1) == index,",
        ),
        ("f32[M, ceil(K / 8)] = symmetric_scale(x, i8, group = 8)", "add `require K % 8 == 0, "),
        # The requirement would not help here.
        ("f32[M, ceil(K / 8)] = symmetric_scale(flip(x), i8, group = 8)", "runs backwards"),
    ],
)
def test_a_refusal_is_in_the_words_of_the_spec(emitted, output, reason):
    variant, _ = emitted(output)
    assert reason in variant.reason


@pytest.mark.parametrize("value", ["x - 1 / K", "1 - x", "x - x[0, 0]"])
def test_a_difference_with_a_scalar_fills_no_buffer_with_it(emitted, value):
    _, text = emitted(f"f32[M, K] = {value}")
    assert "AscendC::Adds(" in text and "Duplicate" not in text


def test_what_is_written_twice_is_computed_once(emitted):
    _, text = emitted("f32[M, K] = exp(x) / sum(exp(x), -1, keepdims = true)")
    assert text.count("AscendC::Exp(") == 1


def test_a_long_chain_works_in_two_buffers(emitted):
    value = "x"
    for _ in range(12):
        value = f"maximum(exp({value}), abs(x))"
    variant, text = emitted(f"f32[M, K] = {value}")
    assert variant.tier == "fused"
    assert len(re.findall(r"tile\d+ = TakeTile", text)) == 2


def test_merging_tells_the_zeros_apart_and_joins_nans():
    scalar = TensorType(F32, ())

    def negated(number):
        return Node(
            Elementwise("negative"), (Node(Constant((number,), scalar), (), scalar),), scalar
        )

    numbers = (0.0, -0.0, 0.0, float("nan"), float("nan"))
    zero, minus_zero, zero_again, nan, nan_again = merged = merge_duplicates(map(negated, numbers))
    assert zero is zero_again and nan is nan_again and zero is not minus_zero
    assert len(walk(merged)) == 6


@pytest.mark.parametrize("name", ["rms_norm", "swi_glu"])
def test_the_kernel_is_as_last_reviewed(tmp_path, reviewed, name):
    opdsl.emit_spec(name, tmp_path, settings={"T": "f16"}, tier="fused")
    text = (tmp_path / "op_kernel/variant_f16.h").read_text()
    assert text == reviewed(f"{name}_f16.h", text)


def test_comments_spell_out_what_the_host_computes(tmp_path):
    spec = """op decay {
      dim K = 8
      attr beta: f32 = 0.9
      input x: f32[K]
      output y: f32[K] = x * (1 - beta) + sqrt(K) * beta
    }"""
    opdsl.emit_spec(opdsl.SpecText(spec), tmp_path)
    text = (tmp_path / "op_kernel/variant_default.h").read_text()
    assert "// y = (x * (1 - beta)) + " in text
    assert not [line for line in text.splitlines() if "//" in line and "hostScalars" in line]
