"""The loops that a spec gets, and that a job's boxes hold all that its results depend on."""

import random

import numpy as np
import pytest

import opdsl
from opdsl.check.spec import Spec
from opdsl.kernel.loops.holes import Walk
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target

FRAME = """op t {{ dim B = 3, M = 12, K = 8, G = 4
  input x: f32[M, K]; input w: f32[K, K]; input cube: f32[B, M, K]
  input odd: f32[M, K] as reshape([M * K]), padded([M * K + 8])
  input tiled: i8[M, K] as split_axis(1, 3), split_axis(0, 5), transpose([2, 0, 3, 1])
  value = {}
  output y: f32{} = value }}"""

# An expression and its shape; then each loop's extent, starred if streamed or in brackets if whole.
NESTS = [
    ("x + w[0]", "[M, K]", "M, K"),
    ("softmax(x)", "[M, K]", "M, K* x3"),
    ("softmax(x, 0)", "[M, K] as NZ", "8 * ((K + 7) // 8), 16 * ((M + 15) // 16)* x3"),
    ("sum(cube, [0, 2])", "[M]", "M, B*, K*"),
    ("x @ w", "[M, K]", "M, K, K*"),
    ("x / sum(x, -1, true) @ w", "[M, K]", "M, K, K* x2"),
    ("relu(x @ w) @ w", "[M, K]", "M, K, K*, K*"),
    ("softmax(x @ w)", "[M, K]", "M, K*, K* x3"),
    ("sum(x, 1) + sum(cube[:, :, 0], 0)", "[M]", "M, B*, K*"),
    ("softmax(softmax(x, 0), 1)", "[M, K]", "M, K*, [M] x3"),
    ("cumsum(x, 1)", "[M, K]", "M, K*"),
    ("cumsum(x, 1)[:, 2:]", "[M, K - 2]", "M, K - 2, K*"),
    ("flatten(x)", "[M * K]", "M, K"),
    ("reshape(relu(reshape(cube, [B * M, K])), [B, M, K])", "[B, M, K]", "B, M, K"),
    ("max(reshape(x, [M, G, K / G]), -1)", "[M, G]", "M, G, K // G*"),
    ("reshape(softmax(reshape(x, [M, G, 2])), [M, K])", "[M, K]", "M, G, 2* x3"),
    (
        "reshape(softmax(reshape(cube, [B, G, M // G * K])), [B, M, K])",
        "[B, M, K]",
        "B, G, M // G*, K* x3",
    ),
    ("reshape(x, [K, M])", "[K, M]", "K, M"),
    ("reshape(transposed(x), [M, K])", "[M, K]", "M, K, K*, M*"),
    ("flatten(x)[5:]", "[M * K - 5]", "K * M - 5"),
    ("flatten(x)[21:22]", "[1]", "1"),
    ("reshape(x, [M * 2, K / 2])", "[M * 2, K / 2] as NZ(4)", None),
    ("x[::-1, 1::3]", "[M, (K + 1) // 3]", "M, (K + 1) // 3"),
    ("interleave([x, -x])", "[M, 2 * K]", "M, K, 2"),
    ("repeat(x, 3, 0)", "[3 * M, K]", "M, 3, K"),
    ("repeat(x, 3, 1)[:, 1:]", "[M, 3 * K - 1]", "M, 3 * K - 1"),
    ("concat([flatten(x), flatten(w)])", "[M * K + K * K]", "K * K + K * M"),
    ("odd", "[M, K]", "M, K"),
    ("cast(tiled, f32)", "[M, K]", None),
    ("sort(x, 0)", "[M, K]", None),
    ("sum(windows(x, 0, 3, 2), 1)", "[(M - 3) // 2 + 1, K]", None),
]


def planned(expression, shape):
    spec = opdsl.SpecText(FRAME.format(expression, shape))
    (case,) = Spec(spec).check()
    (stage,) = compiled(case.program, Target.named("2201", "direct", 9, "skeleton")).steps
    return spec, case, stage


@pytest.mark.parametrize(("expression", "shape", "loops"), [row for row in NESTS if row[2]])
def test_the_loops(expression, shape, loops):
    *_, stage = planned(expression, shape)
    forms = {Walk.PARALLEL: "{}", Walk.STREAMED: "{}*", Walk.WHOLE: "[{}]"}
    found = ", ".join(forms[loop.walk].format(loop.extent) for loop in stage.loops.values())
    assert found + (f" x{stage.passes}" if stage.passes > 1 else "") == loops


def box(stream, counters, dims):
    """A mask of the bytes that a stream takes while each loop stays among its `counters`."""
    mask = np.zeros([cut.extent.evaluate(dims) for cut in stream.cuts] + [stream.item_bytes], bool)
    window = []
    for cut in stream.cuts:
        if cut.index is None:
            window.append(slice(None))
            continue
        ends = [np.multiply(counters[x], step.evaluate(dims)) for x, step in cut.strides.items()]
        low, high = (sum(map(end, ends)) + cut.offset.evaluate(dims) for end in (min, max))
        block = cut.block.evaluate(dims)
        window.append(slice(max(0, low // block), max(0, high // block + 1)))
    mask[tuple(window)] = True
    return mask.ravel()


@pytest.mark.parametrize(("expression", "shape"), [row[:2] for row in NESTS])
def test_a_job_depends_on_its_boxes_alone(expression, shape, tmp_path):
    spec, case, stage = planned(expression, shape)
    dims, draw = case.bindings.dims, random.Random(expression)
    ours, other, mixed = tmp_path / "ours", tmp_path / "other", tmp_path / "mixed"
    files = {port.name: port.file for port in case.program.ports}
    opdsl.eval_spec(spec, ours)
    for _ in range(3):
        counters = {}
        for axis, loop in stage.loops.items():
            granule, extent = loop.granule.evaluate(dims), loop.extent.evaluate(dims)
            start = draw.randrange(0, extent, granule)
            counters[axis] = [start, min(start + granule, extent) - 1]
            if loop.walk is not Walk.PARALLEL:
                counters[axis] = [0, extent - 1]
        for outer, inner in stage.chains:
            if counters[outer][0] != counters[outer][1]:
                counters[inner] = [0, stage.loops[inner].extent.evaluate(dims) - 1]

        opdsl.eval_spec(spec, mixed, seed=1, force=True)
        for read in stage.loads.values():
            data = np.fromfile(mixed / files[read.tensor.memory.name], np.uint8)
            kept = np.fromfile(ours / files[read.tensor.memory.name], np.uint8)
            np.where(box(read, counters, dims), kept, data).tofile(
                mixed / files[read.tensor.memory.name]
            )
        opdsl.eval_spec(spec, other, inputs=mixed, force=True)

        (write,) = stage.stores.values()
        found, wanted = (np.fromfile(at / files["y"], np.uint8) for at in (other, ours))
        written = box(write, counters, dims)
        assert written.any()
        np.testing.assert_array_equal(found[written], wanted[written])


def test_a_loop_of_the_spec_is_cut_along_its_lanes_and_streams_the_rest():
    spec = """op t { dim S = 5, B = 3; input x: f32[S, B]; h = zeros([B], f32)
      repeat S as turn { h = tanh(h + x[turn]); collect states = h }
      output y: f32[B] = h + states[0] }"""
    (case,) = Spec(opdsl.SpecText(spec)).check()
    (hole,) = compiled(case.program, Target.named("2201", "direct", 9, "skeleton")).steps
    assert hole.walks() == ["for along_B < B, parallel", "for along_S < S, streamed"]
