"""A plan gives the bits of the interpreter, which takes none of its short cuts."""

import numpy as np
import pytest

import opdsl
from opdsl.check.spec import Spec
from opdsl.golden import sweeping, values
from opdsl.ir.composites import expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings
from opdsl.ir.program import Role

SHAPE = 300, 128
BODIES = [
    "t = x + z; output a: f32[...] = t * 2; output b: f32[...] = t - z",
    "t = x + z; u = transposed(t); output a: f32[...] = u + transposed(t * t)",
    "t = x * z; output a: f32[...] = t; output b: f32[...] = flatten(t); output c: f32[...] = x",
    "t = x + z; u = t * (max(z, 1, true) * 0 + 1); output a: f32[...] = -u + t",
    "output a: f32[...] = x - (z[:, :1] * 0)",
    "output a: u32[...] = bitcast(where(x < z, x * z, z), u32)",
    "t = exp(x) * z; output a: f32[...] = where(z[:, :1] > inf, sum(t + 1, 1, true), t[:, :1])",
    "output a: f32[...] = where(z[:, :1] > inf, exp(x) * z, abs(x) + z) + 1",
    "output a: f32[...] = where(z[:, :1] > 0, exp(x) * z, abs(x) + z) + 1",
    "output a: f32[...] = where(not z[:, :1] > inf, max(x * z, 1, true), 0) + 1",
    "t = x[:, :7]; output a: f32[...] = -t * abs(t)",
    "output a: f32[...] = exp(x * 60); output b: f32[...] = maximum(x, 2) + minimum(x, z[:, :1])",
    "h = cast(x, f16); output a: f16[...] = h * cast(z, f16) - max(h, 0, true)",
    "h = cast(x, bf16); output a: bool[...] = h == min(h, 1, true); output b: bf16[...] = -h",
    "output a: f32[...] = broadcast(z[:1], x.shape) * broadcast(z[:, :1], x.shape) + x",
    "output a: f32[...] = transposed(x); output b: f16[...] = cast(transposed(abs(z)), f16)",
    "t = tile(x, 2, 0); output a: f32[...] = sum(t, 1)",
    "output a: f32[...] = flatten(transposed(tile(x, 2, 0)))",
    "output a: f32[...] = windows(windows(x, 1, 3, 2, 2), 0, 2, 5, 1)",
    "output a: f32[...] = scan(minimum, z, 1); output b: i8[...] = cast(cast(x * 99, i32), i8)",
    "t = x; repeat 0 { t = t * z }; output a: f32[...] = t",
    "t = x; repeat 3 { t = t * z }; output a: f32[...] = t",
]


def roots_of(body):
    inputs = f"input x: f32{list(SHAPE)}; input z: f32{list(SHAPE)}"
    (case,) = Spec(opdsl.SpecText(f"op a {{\n{inputs}\n{body}\n}}")).instantiate([(None, {})])
    return expand(port.value for port in case.program.ports_of(Role.OUTPUT))


def inputs(seed, has_nans):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, *SHAPE)).astype(np.float32)
    odd = np.array([0, 1 << 31, 0x7F800000, 0xFF800000, 0xFFC00123, 0x7F800001], np.uint32)
    x.view(np.uint32)[::3, ::5] = random.choice(odd[: 6 if has_nans else 4], x[::3, ::5].shape)
    z[::2, ::5] = 0
    x.flags.writeable = z.flags.writeable = False
    return {"x": x, "z": z}


@pytest.mark.parametrize("block_size", [1 << 19, 1 << 13])
@pytest.mark.parametrize("body", BODIES)
def test_repeated_calls(monkeypatch, body, block_size):
    monkeypatch.setattr(values, "BLOCK_SIZE", block_size)
    evaluation = sweeping.Evaluation(roots := roots_of(body), Bindings({}))
    calls = [inputs(0, has_nans=False), inputs(1, has_nans=True)]
    results = [evaluation(tensors, 2) for tensors in calls]
    for tensors, found in zip(calls, results, strict=True):
        expected = interpret(roots, Bindings({}, tensors=tensors))
        assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]
        for at, x in enumerate(found):
            assert x.flags.c_contiguous and x.flags.writeable
            assert not any(np.shares_memory(x, y) for y in [*found[:at], *tensors.values()])


def test_a_side_that_is_not_taken_still_meets_its_errors():
    body = "output a: f32[...] = where(z[:, :1] > inf, exp(x[cast(z[:, 0] * 1e4, i32)]) * z, x)"
    with pytest.raises(opdsl.OpdslError, match="is outside an axis"):
        sweeping.evaluate(roots_of(body), Bindings({}, tensors=inputs(0, has_nans=False)), 1)


def test_a_loop_gives_one_nan_but_passes_on_any():
    roots = roots_of("t, u = x, x; repeat 2 { t, u = t * z, where(z > inf, t, u) }\n"
                     "output a: f32[...] = t; output b: f32[...] = u")  # fmt: skip
    for has_nans in False, True:
        tensors = inputs(0, has_nans)
        made, passed = sweeping.evaluate(roots, Bindings({}, tensors=tensors), 1)
        assert set(made[np.isnan(made)].view(np.uint32).tolist()) == {0x7FC00000}
        assert passed.tobytes() == tensors["x"].tobytes()
