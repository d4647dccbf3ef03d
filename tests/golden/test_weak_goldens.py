import re
from pathlib import Path

import numpy as np
import pytest

import opdsl


def warnings_of(body):
    (case,) = opdsl.eval_spec(opdsl.SpecText(f"op probe {{ {body} }}"), "out")
    return [(weak.tensor, weak.kind, weak.share) for weak in case.warnings]


RAMP = "input x: f32[1000] ~ ramp;"  # 0, 1, ... 999


@pytest.mark.parametrize(
    ("body", "kind", "share"),
    [
        (RAMP + "output y: f32[1000] = relu(-x)", "constant", 1),
        (RAMP + "output y: bool[1000] = x < 0", "constant", 1),
        (RAMP + "output y: i8[1000] = cast(x, i8)", "mostly saturated", 873 / 999),
        (RAMP + "output y: i8[1000] = cast(-x, i8)", "mostly saturated", 872 / 999),
        (RAMP + "output y: u8[1000] = cast(2 * x - 1000, u8)", "mostly saturated", 372 / 499),
        (
            RAMP + "output y: f16[1000] = cast(x * 1000, f16, saturate = true)",
            "mostly saturated",
            934 / 999,
        ),
        (RAMP + "output y: f16[1000] = cast(x * 1000, f16)", "mostly NaN or Inf", 0.934),
        (RAMP + "output y: bf16[1000] = cast(sqrt(99 - x), bf16)", "mostly NaN or Inf", 0.9),
        (RAMP + "output y: f32[1000] as padded([9000]) = sqrt(99 - x)", "mostly NaN or Inf", 0.9),
    ],
)
def test_a_weak_golden_is_named(body, kind, share):
    assert warnings_of(body) == [("y", kind, pytest.approx(share))]


@pytest.mark.parametrize(
    "body",
    [
        RAMP + "output y: f32[1000] as padded([9000]) = x",
        RAMP + "output y: f32[1000] = relu(x - 900)",
        RAMP + "output y: f32[1] = x[:1] / 0",
        RAMP + "output y: bool[8] = x[:8] < 0",
        RAMP + "output y: bool[1000] = x > 9",
        RAMP + "output y: u8[1000] = where(x > 9, cast(255, u8), 0)",
        RAMP + "output y: f32[1000] = where(x > 9, cast(-inf, f32), 0)",
        RAMP + "output y: u1[1000] = cast(x, u1)",
        "input x: f32[64, 64]; output y: f32[64, 64] = tril(x, -1, fill = -inf)",
        "input x: f32[64] ~ constant(1); input z: f32[64]; output y: f32[64] = x + z",
        "attr value: f32 = 3; output y: f32[64] = broadcast(value, [64])",
        "input x: i32[200000] ~ ramp; output y: i32[200000] = where(x == 77777, x, 0)",
    ],
)
def test_a_natural_golden_draws_no_warning(body):
    assert warnings_of(body) == []


def test_the_sample_of_a_large_golden_does_not_fall_in_step_with_its_rows():
    body = "input x: f32[16384, 8] ~ ramp(axis = 1); output y: f32[16384, 8] = sqrt({})"
    assert warnings_of(body.format("x - 1")) == []
    assert warnings_of(body.format("-x")) == [
        ("y", "mostly NaN or Inf", pytest.approx(7 / 8, abs=0.01))
    ]


def test_each_kind_is_reported_once(cli):
    Path("weak.op").write_text(
        """op weak {
          dim N = 400
          input  x: f32[N] ~ ramp(start = 1)
          output q: i8[N] = cast(x, i8)
          output r: f32[N] = x * 0
          cases "n{N}" { N = 400 | 1260 | 100 }
        }"""
    )
    result = cli("eval weak.op -o out")
    assert result.stdout == "wrote 3 cases to out\n"
    assert all(line.startswith("  hint: ") for line in result.stderr.splitlines()[1::2])
    assert result.stderr.splitlines()[::2] == [
        "warning: `q` of weak case n1260 is mostly saturated (90% of the nonzero values); "
        "2 goldens in all",
        "warning: `r` of weak case n400 is constant; 3 goldens in all",
    ]


@pytest.mark.parametrize("case", ["case_1_*", "case_2_*", "case_9_*", "case_25_*"])
def test_a_ramp_through_zero_saturates_tinsert_and_its_own_inputs_do_not(cli, manifest, case):
    """The vendor's script feeds it such a ramp."""
    command = f"eval tinsert -o out --flat --case '*.{case}'"
    assert cli(command).stderr == ""
    source = manifest("out")["files"][0]
    half = np.prod(source["shape"]) // 2
    np.arange(1 - half, 1 + half).astype(source["dtype"][0] + "4").tofile("ramp.bin")
    assert "is mostly saturated" in cli(f"{command} --input src=ramp.bin").stderr


def summing(tmp_path, body, name="case"):
    (case,) = opdsl.eval_spec(opdsl.SpecText(f"op a {{\n{body}\n}}"), tmp_path / name)
    return case


@pytest.mark.parametrize(
    ("dtype", "count", "value"),
    [
        ("f32", 10**6, "f32[] = sum(x * x)"),
        ("f32", 10**6, "f32[] = sqrt(mean(reshape(x * x, [1000, 1000])))"),
        ("f32", 10**5, "f32[1, 1] = x[none] @ x[:, none]"),
        ("f16", 20000, "f16[] = cast(sum(x, acc = f32), f16)"),
    ],
)
def test_a_sum_too_long_to_show_a_term_is_weak_and_its_hint_cures_it(tmp_path, dtype, count, value):
    def without_a_term(steps):
        """The verdict on the golden of the same spec, with the last term or few made 0."""
        spec = f"input x: {dtype}[{count}] ~ {steps}\n{{}}\noutput y: {value.replace('x', 'kept')}"
        case = summing(tmp_path, spec.format("kept = x"), steps)
        zero = f"kept = where(arange({count}) >= {count - 1 - count // 10**5}, 0, x)"
        faulty = summing(tmp_path, spec.format(zero), f"{steps} faulty")
        (case.folder / "output/output.bin").write_bytes(
            (faulty.folder / "output/golden.bin").read_bytes()
        )
        return case.warnings, opdsl.verify_results(case.folder).files[0]

    (warning,), verdict = without_a_term("uniform(0, 1)")
    assert warning.kind == "too coarse to show a dropped term"
    assert verdict.passed and warning.hint in verdict.warnings[0]
    warnings, verdict = without_a_term(re.search("`~ (.*)`", warning.hint)[1])
    assert not warnings and not verdict.passed


def test_terms_that_cannot_be_exact_need_a_shorter_sum(tmp_path):
    spec = "input x: f32[{}]\noutput y: f32[] = sum(exp(x - max(x)))"
    (warning,) = summing(tmp_path, spec.format(10**6)).warnings
    count = int(re.search(r"have ([\d,]+) terms", warning.hint)[1].replace(",", ""))
    case = summing(tmp_path, spec.format(count), "shorter")
    assert count > 1000 and not case.warnings
    x = np.fromfile(case.folder / "input/input_x.bin", np.float32)
    terms = np.sort(np.exp(x.astype(float) - x.max()))
    assert not opdsl.verify_array(case.folder, "y", np.float32(terms.sum() - terms[count * 3 // 4]))


@pytest.mark.parametrize(
    "body",
    [
        "input x: f32[10 ** 6]\noutput y: f32[] = sum(x)",
        "input x: f32[10 ** 6] ~ integers(0, 10)\noutput y: f32[] = sum(x)",
        "input x: f32[10 ** 6]\noutput y: f32[] = max(x * x)",
        "input x: f32[10 ** 6]\noutput y: f32[] = sum(x * x) tolerance(rtol = 0.01)",
        "input x: f32[64, 8192]\noutput y: f32[64] = sum(x * x, 1)",
    ],
)
def test_other_sums_are_not_weak(tmp_path, body):
    assert not summing(tmp_path, body).warnings


@pytest.mark.parametrize(
    ("value", "kinds"),
    [("x - x", []), ("x * nan", []), ("where(x > 0.9, x, nan)", ["mostly NaN or Inf"])],
)
def test_a_constant_golden_may_be_meant(cli, manifest, workdir, value, kinds):
    spec = f"op c {{\ninput x: f32[99] ~ uniform(0.1, 1)\noutput y: f32[99] = {value} constant\n}}"
    (workdir / "c.op").write_text(spec)
    cli("eval c.op -o out")
    assert [each["kind"] for each in manifest("out").get("warnings", [])] == kinds
