"""Only the steps that are refused become holes, and the kernel is right once they are filled in."""

import re
from pathlib import Path

import pytest

import opdsl
from opdsl.check.spec import Spec
from opdsl.kernel.loops.holes import Hole
from opdsl.kernel.loops.nest import leaves_of
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target

X = "input x: f32[M, K] ~ uniform(1, 3);"
STEPS = Path(__file__).parents[2] / "include/compute_steps.h"
OPERATION = re.compile(r"^[^=\n]*\] = (?:[%\w]+ (?=[*+] ))?([*+]|[\w.]+(?=\())", re.MULTILINE)
BARRIER = "AscendC::PipeBarrier<PIPE_ALL>();"


def spec_of(body):
    return opdsl.SpecText(f"op t {{ dim M = 24, K = 40; {body} }}")


def outline(body, arch="2201", tier="library"):
    """What each stage writes, with the operations of a hole in brackets; and the refusals."""
    (case,) = Spec(spec_of(body)).check()
    levels = compiled(case.program, Target.named(arch, "direct", 9, tier))
    stages = []
    for step in leaves_of(levels.steps):
        stages.append("+".join(memory.name for memory in step.writes))
        if isinstance(step, Hole):
            operations = OPERATION.findall("\n".join(step.steps))
            stages[-1] += f"[{' '.join(operations)}]"
    return " ".join(stages), levels.refusals


@pytest.mark.parametrize(
    ("arch", "body", "stages", "reason"),
    [
        (
            "3002",
            f"{X} output y: f32[M, K] = erf(x + 1) * 2",
            "operand result[erf] y",
            "3002 has no `erf` of f32",
        ),
        (
            "2201",
            f"{X} wide = cast(x * 3, f64); root = cast(sqrt(wide), f32)\n"
            "output y: f32[M, K] = root + x",
            "operand root[cast sqrt cast] y",
            "2201 has no cast from f32 to f64",
        ),
        (
            "3002",
            f"{X} z = x; repeat M {{ z = z * 0.5 + x }}; output y: f32[M, K] = erf(z)",
            "z y[erf]",
            "3002 has no `erf` of f32",
        ),
        (
            "3002",
            f"{X} output y: f32[M, K] = erf(scan(maximum, x, 1))",
            "operand y[erf]",
            "3002 has no `erf` of f32",
        ),
        (
            "2002",
            f"{X} output y: f32[M, K] = sort(x * 2)",
            "operand result[argsort] y",
            "2002 has no instruction that sorts records, which `sort` needs",
        ),
        (
            "3002",
            f"{X} output y: f32[K, M] as NZ = transposed(erf(x[::-1] * 2))",
            "operand y[erf transpose pad]",
            "3002 has no `erf` of f32",
        ),
        (
            "3002",
            f"{X} output u: f32[M, K] = erf(x); output y: f32[M, K] = erf(u + 1) + erf(u)",
            "u[erf] operand result[erf] result_2[erf] y",
            "3002 has no `erf` of f32",
        ),
        (
            "3002",
            f"{X} z = x * 2; repeat M {{ z = erf(z) + 1 }}; output y: f32[M, K] = z * 3",
            "z z_2[erf +] y",
            "3002 has no `erf` of f32, which `loop` needs",
        ),
        (
            "2201",
            f"{X} output y: f8e4m3[M, K] = cast(x / max(x, -1, true), f8e4m3)",
            "operand y[cast]",
            "2201 has no cast from f32 to f8e4m3",
        ),
        (
            "2201",
            "input x: f8e4m3[M, K]; input w: f16[K, K]; "
            "output y: f32[M, K] = matmul(cast(x, f16), w, acc = f32)",
            "result[cast] y",
            "2201 has no cast from f8e4m3 to f16",
        ),
        (
            "2201",
            f"{X} output y: f32[M, K] as cast(f64) = x * 2",
            "y_2 y[cast]",
            "2201 has no cast from f32 to f64, which the layout of `y` needs",
        ),
        (
            "2002",
            "input x: bf16[M, K]; output y: f32[M] = exp(sum(x, -1, acc = f32))",
            "result[reduce] y",
            "2002 has no cast from bf16 to f32, which `sum` needs",
        ),
    ],
)
def test_what_is_opened_and_why(arch, body, stages, reason):
    found, refusals = outline(body, arch)
    assert (found, refusals[0]) == (stages, reason)


def test_nothing_but_holes_is_the_skeleton_that_the_flag_gives(tmp_path, snapshot):
    spec = spec_of("input x: f64[M, K]; output y: f64[M, K] = softmax(x) * 2")
    for tier in ("library", "skeleton"):
        assert opdsl.emit_spec(spec, tmp_path / tier, tier=tier).variants[0].tier == "skeleton"
    assert snapshot(tmp_path / "library") == snapshot(tmp_path / "skeleton")


def test_the_flag_opens_steps_that_could_be_generated():
    body = f"{X} output y: f32[M, K] = softmax(x) * 2"
    assert outline(body, tier="skeleton") == ("y[std.softmax *]", [])


@pytest.mark.parametrize(("tier", "mode"), [("skeleton", "kSaturate"), ("fused", "kToInfinity")])
def test_only_a_kernel_of_holes_alone_starts_saturating(tier, mode, tmp_path):
    spec = spec_of(f"{X} output y: f16[M, K] = cast(erf(x), f16, saturate = true)")
    opdsl.emit_spec(spec, tmp_path, arch="3002", tier=tier)
    assert f"OverflowMode::{mode})" in (tmp_path / "op_kernel/t_custom.cpp").read_text()


def test_a_hole_shows_at_each_level(cli, spec_file):
    spec_file(f"op t {{ dim M = 2, K = 8; {X} output y: i64[M, K] = argsort(x * 2) }}")
    assert (
        "  for along_K_2 < K, streamed\n" in cli("emit spec.op --arch 2002 --show schedule").stdout
    )
    for level in ("loops", "tiles"):
        shown = cli(f"emit spec.op --arch 2002 --show {level}").stdout
        assert (
            "  load operand = operand[along_M, along_K_2]\n  hole {\n    y: i64[M, K] = arg"
            in shown
        )


def each(assignment):
    return f"EACH(m, along_M) EACH(k, along_K) {assignment};"


@pytest.mark.parametrize(
    ("arch", "body", "steps"),
    [
        (
            arch,
            f"{X} output u: f32[M, K] as NZ = cast(sqrt(cast(x * x, f64)), f32)\n"
            "output y: f32[M] = sum(cast(sqrt(cast(u + 3, f64)), f32) * u, -1)",
            [
                each("AT(u, k / 8, m, k % 8) = m < t.dim_M ? std::sqrt(AT(operand, m, k)) : 0"),
                each("AT(result, m, k) = std::sqrt(AT(operand_2, m, k))"),
            ],
        )
        for arch in ("2201", "3003")
    ]
    + [
        (
            "2201",
            "input x: f32[M, K]; input w: f16[K, K]; half = cast(cast(x * 2, f64), f16)\n"
            "output y: f32[M, K] = matmul(half, w, acc = f32)",
            [each("AT(half, m, k) = half(float(AT(operand, m, k)))")],
        ),
        (
            "2002",
            "input x: bf16[M, K]; output y: f32[K] = sum(exp(cast(x, f32)), 0)",
            [each("AT(result, m, k) = __builtin_bit_cast(float, uint32_t{AT(x, m, k)} << 16)")],
        ),
    ],
)
def test_filled_holes_and_generated_stages_give_the_goldens(arch, body, steps, tmp_path):
    project = opdsl.emit_spec(spec_of(body), tmp_path / "kernel", arch=arch).folder
    kernel = project / "op_kernel/variant_default.h"
    pending = list(steps)
    text = re.sub(
        r"AscendC::Trap\(\);",
        lambda _: f"{BARRIER} {pending.pop(0)} {BARRIER}",
        kernel.read_text(),
    )
    assert not pending
    kernel.write_text(STEPS.read_text().replace("#pragma once", "#include <cmath>") + text)
    for settings in ({}, {"M": 300, "K": 136}):
        report = opdsl.run_spec(spec_of(body), tmp_path, arch=arch, settings=settings)
        assert report, str(report)
