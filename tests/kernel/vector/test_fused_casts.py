"""Each chain of `Cast` instructions against the spec's one rounding, bit for bit."""

import itertools

import numpy as np
import pytest

from opdsl.kernel.target.chips import ARCHS
from opdsl.kernel.target.conversions import instructions, route
from opdsl.numerics.casts import convert
from opdsl.numerics.dtypes import DTYPES, F64
from opdsl.numerics.rounding import Rounding

MODES = ("rint", "floor", "ceil", "round", "trunc")
# A spec that makes many casts of one input needs one kernel, not one for each.
TARGETS = {
    "2201": {
        "f32": [*itertools.product(("i8", "i32", "bf16"), MODES), ("u8", "ceil"), ("i4", "rint")],
        "f16": [("i64", "trunc"), ("i16", "ceil"), ("bf16", "rint"), ("bool", "rint")],
        "bf16": [("f16", "floor"), ("i8", "round")],
        "i32": [(name, "ceil") for name in ("f16", "f32", "i8", "u8", "i16", "i64")],
        "i8": [(name, "rint") for name in ("u8", "i4", "i16", "i32", "bf16")],
    },
    "3510": {
        "f32": [("f8e4m3", "rint"), ("f8e5m2", "rint"), ("hif8", "round")],
        "bf16": [("f4e2m1", "floor"), ("f16", "ceil")],
    },
    "2002": {
        "f32": [*itertools.product(("i8", "i16"), MODES), ("f16", "rint"), ("f16", "odd")],
        "i32": [("f16", "rint"), ("u8", "rint")],
    },
}  # fmt: skip


def spec_of(targets):
    lines = [f"param Src: {' | '.join(targets)}", "dim N = 3000"]
    lines.append("input x: Src[N] ~ revealing")
    for source, casts in targets.items():
        outputs = [
            f"output y{number}: {dtype}[N] = cast(x, {dtype}, {mode}, {saturate})"
            for number, ((dtype, mode), saturate) in enumerate(
                itertools.product(casts, ("true", "false"))
            )
        ]
        lines += [f"if Src == {source} {{", *outputs, "}"]
    lines.append(f'cases "{{Src}}" {{ Src = {" | ".join(targets)} }}')
    return (
        "op casts {\n"
        + "\n".join(lines)
        + """
    }
    # Any bits, eighths around the limits of a byte, and values around the limits of 16 bits.
    fn revealing(x) {
      steps = cast(random_bits(x) % 8192, f64) - 4096
      near = where(chance(x, 0.5), steps / 8, steps * 16.25)
      return where(chance(x, 0.4), any_bits(x), cast(near, x.dtype, saturate = true))
    }"""
    )


@pytest.mark.parametrize("arch", TARGETS)
def test_casts_on_the_model(bench, arch):
    kernels = bench(spec_of(TARGETS[arch]), arch)
    assert kernels.fused == list(kernels.project.variants)
    kernels.run(cases=["*"])


def samples(dtype):
    if dtype.bits <= 16:
        return (
            dtype.low_bits(np.arange(2**dtype.bits))
            if dtype.bits < 8
            else (
                np.arange(0, 2**dtype.bits, 1 if dtype.bits == 8 else 13)
                .astype(f"u{dtype.bits // 8}")
                .view(dtype.carrier)
            )
        )
    random = np.random.default_rng(0)
    # A tie at some bit, or just beside one: what rounding twice gets wrong.
    ties = (random.integers(-4096, 4096, 3000) * 2 + 1) * 2.0 ** random.integers(-13, 20, 3000)
    beside = ties * (1 + random.integers(-1, 2, 3000) * 2.0**-22)
    return convert(beside, F64, dtype, Rounding.RINT, saturate=True)


@pytest.mark.parametrize(
    "arch",
    [arch for arch in ARCHS if arch.number in ("2201", "2002", "3510")],
    ids=lambda arch: arch.number,
)
def test_every_chain_rounds_once(arch):
    chains = 0
    for source, target, mode in itertools.product(DTYPES, DTYPES, Rounding):
        steps = route(source, target, mode, arch) or ()
        if len(steps) > 1:
            x = samples(source)
            x = held = x[np.isfinite(source.decode(x))]
            dtype = source
            for result, name in steps:
                assert name in instructions(arch)[dtype, result]
                rounding = Rounding.RINT if name == "NONE" else Rounding[name]
                held, dtype = convert(held, dtype, result, rounding, saturate=True), result
            expected = convert(x, source, target, mode, saturate=True)
            assert np.array_equal(target.decode(held), target.decode(expected)), (source, steps)
            chains += 1
    assert chains > 100
