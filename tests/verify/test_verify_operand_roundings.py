"""A matmul's operand may be rounded or kept in f32, but alike in every element."""

import numpy as np
import pytest

F = np.float32
SPEC = """
input x: bf16[8, 256] ~ uniform(-1, 1)
input w: i8[256, 64] ~ integers(-128, 128)
input zero: bf16[1, 64] ~ uniform(-4, 4)
input scale: bf16[1, 64] ~ uniform(0.001, 0.1)
output y: {Out}[8, 64] = cast(matmul(x, (cast(w, bf16) + -zero) * scale, acc = f32), {Out})
"""


def kept(values):
    return values


def to_even(values):
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype(np.uint32).view(F)


def away(values):
    return ((values.view(np.uint32) + 0x8000) & 0xFFFF0000).astype(np.uint32).view(F)


def operands(case, first, second):
    x, zero, scale = (
        (case.input(name, np.uint16).astype(np.uint32) << 16).view(F)
        for name in ("x", "zero", "scale")
    )
    weights = case.input("w", np.int8, (256, 64)).astype(F)
    return x.reshape(8, 256), second(first(weights - zero) * scale)


@pytest.mark.parametrize(
    "steps", [(to_even, to_even), (kept, to_even), (to_even, kept), (kept, kept), (away, away)]
)
def test_each_reading_passes(made, steps):
    case = made(SPEC.format(Out="f32"))
    assert case.judge(np.matmul(*operands(case, *steps))).passed


def test_a_scale_after_the_matmul_passes(made):
    case = made(SPEC.format(Out="f32"))
    x, _ = operands(case, kept, kept)
    zero, scale = (
        (case.input(name, np.uint16).astype(np.uint32) << 16).view(F) for name in ("zero", "scale")
    )
    weights = case.input("w", np.int8, (256, 64)).astype(F)
    assert case.judge(x @ (weights - zero) * scale).passed


@pytest.mark.parametrize("step", [to_even, kept])
def test_an_f16_accumulator_fails_in_any_reading(made, step):
    case = made(SPEC.format(Out="bf16"))
    x, weights = operands(case, step, step)
    total = np.zeros((8, 64), np.float16)
    for k in range(256):
        total = (total + np.outer(x[:, k], weights[k])).astype(np.float16)
    assert case.judge(to_even(x @ weights).view(np.uint16)[:, 1::2]).passed
    assert not case.judge(to_even(total.astype(F)).view(np.uint16)[:, 1::2]).passed
