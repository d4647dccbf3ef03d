"""Dims, params, attrs and `require`."""

import numpy as np
import pytest

from opdsl import OpdslError
from opdsl.numerics.dtypes import F16, F32
from opdsl.support.errors import Mistake

OUTPUT = "output y: u8[] = 0"


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("K / 2", 5),
        ("K / 4 * 2", 5),
        ("K // 4", 2),
        ("ceil(K / 4)", 3),
        ("floor(K / -4)", -3),
        ("K % 4", 2),
        ("K / 3 + K / 6", 5),
        ("(K + 2) / N - 1", 3),
        ("K // N * N + K % N", 10),
        ("-K ** 2", -100),
        ("minimum(K, 4) + maximum(N, 5)", 9),
        ("round_up(K, N)", 12),
    ],
)
def test_arithmetic_on_dims(run, written, wanted):
    assert run(f"dim K = 10, N = 3; output y: i32[] = {written}")["y"] == wanted


def test_a_default_follows_the_settings_before_it(case):
    spec = f"""dim M = 4, K = 2 * M
      param T: f32 | f16, Wide = T, narrow = T == f16
      attr scale: f32 = 1 / sqrt(K + 1); {OUTPUT}"""
    wanted = {"M": 4, "K": 8, "T": F32, "Wide": F32, "narrow": False, "scale": 1 / 3}
    assert case(spec).settings == wanted
    wanted = {"M": 12, "K": 24, "T": F16, "Wide": F16, "narrow": True, "scale": 0.2}
    assert case(spec, M=12, T="half").settings == wanted


def test_a_param_without_a_default_does_not_hinder_the_next(case):
    spec = f"param a: int, b: int = a + 1, c = 2; {OUTPUT}"
    assert case(spec, a=5).settings == {"a": 5, "b": 6, "c": 2}


@pytest.mark.parametrize(
    ("declaration", "text", "wanted"),
    [
        ("dim v = 1", "0x10", 16),
        ("dim v = 1", " 010 ", 10),
        ("param v = false", "True", True),
        ("param v = 1", "-3", -3),
        ("param v: float = 1", "2", 2.0),
        ("param v = 'a'", "12", "12"),
        ("param v: dtype", "FLOAT16", F16),
        ("param v: f32 | none", "none", None),
        ("param v: 0 | -1", "-1", -1),
        ("param v: 10 | e", "e", "e"),
        ("param v: half | full", "half", "half"),
        ("param v: 'a-b' | c", "a-b", "a-b"),
        ("attr v: f32 = 0", "1e-5", 1e-5),
        ("attr v: f16 = 0", "-inf", -np.inf),
        ("attr v: u64 = 0", str(2**64 - 1), 2**64 - 1),
        ("attr v: bool = false", "true", True),
    ],
)
def test_values_from_outside(case, declaration, text, wanted):
    assert repr(case(f"{declaration}; {OUTPUT}", v=text).settings["v"]) == repr(wanted)


@pytest.mark.parametrize(
    ("declaration", "text", "message"),
    [
        ("dim v = 1", "1.5", "expected a size"),
        ("dim v = 1", str(2**63), "expected a size"),
        ("param v = false", "1", "expected true or false"),
        ("param v: 0 | 1", "true", "expected 0 | 1"),
        ("param v: f32 | f16", "bf16", "expected f32 | f16"),
        ("attr v: f32 = 0", "big", "expected a number"),
    ],
)
def test_values_that_do_not_fit(case, declaration, text, message):
    with pytest.raises(Mistake) as caught:
        case(f"{declaration}; {OUTPUT}", v=text)
    assert caught.value.message.startswith(message)


def test_an_attr_is_a_scalar_of_its_dtype(run):
    spec = "param T: f16 | f32; attr eps: T = 0.1; output y: f64[] = cast(eps, f64)"
    assert run(spec)["y"] == float(np.float16(0.1))
    assert run(spec, T="f32", eps=0.3)["y"] == float(np.float32(0.3))


def test_only_params_make_a_new_program(load):
    spec = f"""dim M = 1; param p = false; attr a: f32 = 0; {OUTPUT}
      cases "{{index}}" {{ p = false | true; M = 1 | 2; a = 0 | 1 }}"""
    programs = [case.program for case in load(spec).check()]
    assert [programs.index(program) for program in programs] == [0] * 5 + [5] * 4


def test_a_choice_is_resolved_by_the_type_that_is_due(run):
    spec = """param round: round | floor
      output y: i8[] = cast(cast(2.5, f32), i8, round = round) + (10 if round == floor else 0)"""
    assert run(spec)["y"] == 3
    assert run(spec, round="floor")["y"] == 12


def test_a_choice_may_name_a_function(run):
    spec = "param act: relu | abs; output y: i8[2] = act(cast([-2, 1], i8))"
    assert run(spec)["y"].tolist() == [0, 1]
    assert run(spec, act="abs")["y"].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("statement", "bad", "message"),
    [
        ("require M % 2 == 0, '{M} + 1 is {M + 1}'", {"M": 3}, "3 + 1 is 4"),
        ("require 0 < eps < 1, 'a share'", {"eps": 1}, "a share"),
        ("require M < 9 or eps < 0.1, 'too much'", {"M": 9}, "too much"),
        ("require [M, K] == [4, 4], 'not square'", {"K": 5}, "not square"),
        ("require M in [2, 4], 'unlisted'", {"M": 3}, "unlisted"),
        ("require T != f16, 'not {T}'", {"T": "f16"}, "not f16"),
        ("z = zeros([M], f32) + zeros([K], f32)", {"K": 1}, "`+` cannot pair [M] and [K]"),
        ("z = zeros([M / 2], f32)", {"M": 3}, "M / 2 is not whole"),
        ("z = M // (K - 3)", {"K": 3}, "the divisor K - 3 is not positive"),
        ("z = arange(M)[3]", {"M": 3}, "this index leaves axis 0"),
        ("z = max(arange(M))", {"M": 0}, "`max` over an empty axis"),
        ("input x: f32[M - 1]", {"M": 0}, "the size M - 1 of `x` is negative"),
        ("input x: f32[M]\nz = max(x)", {"M": 0}, "`max` over an empty axis"),
        ("extra e: u8[1] = [M]", {"M": 256}, "M does not fit u8"),
        ("z = zeros([1], f16) / M", {"M": 70000}, "M does not fit f16"),
    ],
)
def test_a_requirement_is_checked_for_each_case(case, statement, bad, message):
    spec = f"dim M = 4, K = 4; param T: f32 | f16; attr eps: f32 = 0.5; {OUTPUT}; {statement}"
    case(spec)
    with pytest.raises(OpdslError) as caught:
        case(spec, **bad)
    assert caught.value.diagnostics[0].message.startswith(message)


def test_what_is_proved_leaves_no_requirement(case):
    spec = f"""dim M = 4, K = 4; {OUTPUT}
      require cast(1, f32) < 2, "never"
      z = reshape(NZ(zeros([M, 2 * K], f32))[:, :, 1:], [15 * ceil(M / 16) * ceil(2 * K / 8), 8])"""
    assert case(spec).program.requirements == ()


def test_test_data_does_not_bind_the_kernel(case):
    spec = f"""dim M = 4; {OUTPUT}
      require M != 7, "kernel"
      input x: f32[2] ~ planted(1, every = M - 1)
      extra e: u32[1] = [M]"""
    requirements = case(spec).program.requirements
    assert len(requirements) > 1
    assert [each.message for each in requirements if each.binds_kernel] == [("kernel",)]
