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
        ("3002", "f32[M, K]", "f32[M, K] = x ** x", "3002 has no `**` of f32"),
        ("2201", "f64[M, K]", "f64[M, K] = x + x", "2201 has no `+` of f64"),
        ("2201", "f32[M, K]", "hif8[M, K] = cast(x, hif8)", "2201 has no cast from f32 to hif8"),
        ("2002", "bf16[M, K]", "bf16[M, K] = x + x", "2002 has no cast from bf16 to f32"),
        ("2002", "f32[M, K]", "f16[M, K] = cast(x, f16, ceil)", "f16 that rounds by `ceil`"),
        ("3002", "f32[M, K]", "f32[M, K] = tanh(x)", "3002 has no `tanh` of f32"),
        ("3002", "f16[M, K]", "i4[M, K] = cast(x, i4)", "3002 has no cast from f16 to i4"),
    ],
)
def test_a_refusal_names_what_is_lacking(emitted, arch, x, output, reason):
    variant, _ = emitted(output, x, arch)
    assert variant.tier == "skeleton"
    assert reason in variant.reason


@pytest.mark.parametrize(
    ("x", "output", "step"),
    [
        ("i32[M, K]", "i32[M, K] = x // 3", "`//` of i32"),
        ("i64[M, K]", "i64[M, K] = x % x", "`%` of i64"),
    ],
)
def test_a_step_on_the_scalar_unit_is_named_as_slow(emitted, x, output, step):
    variant, _ = emitted(output, x, "2002")
    assert (variant.tier, f"{step} is slow" in variant.reason) == ("fused", True)


@pytest.mark.parametrize(("arch", "calls"), [("2201", 1), ("3510", 1), ("2002", 7)])
def test_only_a_chip_with_no_mode_for_it_spends_calls_on_overflow(emitted, arch, calls):
    variant, text = emitted("f16[M, K] = cast(x, f16)", "f32[M, K]", arch)
    assert variant.tier == "fused"
    assert len(re.findall(r"AscendC::\w+\(\w*(?:<\w+>\()?\w+Local", text)) == calls


@pytest.mark.parametrize("value", ["x - 1 / K", "1 - x", "x - x[0, 0]"])
def test_a_difference_with_a_scalar_fills_no_buffer_with_it(emitted, value):
    _, text = emitted(f"f32[M, K] = {value}")
    assert "AscendC::Adds(" in text and "Duplicate" not in text


def test_what_is_written_twice_is_computed_once(emitted):
    _, text = emitted("f32[M, K] = exp(x) / (exp(x) + 1)")
    assert text.count("AscendC::Exp(") == 1


def test_a_long_chain_works_in_two_buffers(emitted):
    value = "x"
    for _ in range(12):
        value = f"maximum(exp({value}), abs(x))"
    variant, text = emitted(f"f32[M, K] = {value}")
    assert variant.tier == "fused"
    assert len(re.findall(r"ub\.Take<[^;]*\);$(?<!Local\);)", text, re.MULTILINE)) == 2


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
