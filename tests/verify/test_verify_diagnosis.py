"""What a failure is said to be, as text and as a report."""

import re
from html.parser import HTMLParser
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opdsl

F = np.float32
SQUARES = "input x: f32[32, 48] ~ uniform(1, 2)\noutput y: f32[32, 48] = x * x"


def noisy(where):
    def spoil(y):
        y[where] = np.random.default_rng(0).uniform(9, 99, y[where].shape)
        return y

    return spoil


@pytest.mark.parametrize(
    ("spoil", "messages"),
    [
        (noisy(np.s_[3:4, 5]), ["a single element is wrong"]),
        (noisy(np.s_[29:]), ["only the tail is wrong: rows 29 to 31 of 32"]),
        (noisy(np.s_[:, 45:]), ["only the tail is wrong: columns 45 to 47 of 48"]),
        (noisy(np.s_[8:12]), ["rows 8 to 11 of 32, which is core 2's share if 8 cores"]),
        (noisy(np.s_[1::4]), ["one row in every 4 is wrong, from row 1 on"]),
        (noisy(np.s_[:]), []),
        (lambda y: y * (np.arange(32) < 30)[:, None], ["is zero", "rows 30 to 31"]),
        (lambda y: np.full(y.shape, 0xCDCDCDCD, np.uint32), ["0xCDCDCDCD"]),
        (lambda y: y.T, ["transposed: axes 0 and 1"]),
        (lambda y: y.reshape(32, 3, 16).swapaxes(0, 1), ["stored as NZ(16), not as ND"]),
        (lambda y: y.astype(np.float16), ["are f16, not f32"]),
        (lambda y: y.astype(np.float16).astype(F), ["fits f16"]),
        (lambda y: np.roll(y, -1, 0), ["one row too early"]),
        (lambda y: y.ravel()[:-8], ["8 elements too soon"]),
        (lambda y: y * F(np.log(10)), ["2.3026 times their goldens, which is ln 10"]),
        (lambda y: y * np.arange(2, 34, dtype=F)[:, None], ["each row is off by a factor"]),
        (lambda y: y - F(0.25), ["goldens minus 0.25"]),
        (lambda y: np.minimum(y, 3), ["clamped at 3"]),
    ],
)
def test_causes(made, spoil, messages):
    case = made(SQUARES)
    verdict = case.judge(spoil(case.input("x", shape=(32, 48)) ** 2))
    assert not verdict.passed
    for cause, message in zip(verdict.causes, messages, strict=True):
        assert message in cause.message


@pytest.mark.parametrize("mode", ["round", "floor", "ceil", "trunc", "odd"])
def test_the_rounding_mode_is_named(made, mode):
    verdict = made("cast", N=1024).judge(made("cast", round=mode).golden(np.uint16))
    assert verdict.causes[0].message == f"the cast to f16 rounds as `{mode}`, not as `rint`"


def test_wrapping_is_named(made):
    case = made("cast", Src="i32", Dst="i16", saturate=True)
    verdict = case.judge(case.input("x", np.int32).astype(np.int16))
    assert verdict.causes[0].message == "the cast to i16 does not saturate"


def test_the_dropped_step_of_k_is_named(made):
    case = made("matmul", M=32, N=32, K=4096)
    a, b = (np.fromfile(case.folder / f"input/x{n}_gm.bin", np.float16).astype(F) for n in (1, 2))
    a.reshape(32, -1)[:, 1600:1616] = 0
    verdict = case.judge(a.reshape(32, -1) @ b.reshape(-1, 32))
    assert verdict.causes[0].message == "the matmul leaves out k 1,600 to 1,615 of 4,096"


def test_first_and_worst_elements(made):
    case = made("output y: f16[2, 8] = 1")
    result = np.full((2, 8), 1 + 3 * 2**-10, np.float16)
    result[1, 6] = -1
    verdict = case.judge(result)
    assert (verdict.first[0].index, verdict.first[0].ulps) == ((0, 0), 3)
    assert (verdict.worst[0].index, verdict.worst[0].ulps) == ((1, 6), 2 * 0x3C00)
    assert re.search(r"worst +\[1, 6\] +1 +-1 +30,720", str(verdict))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_report_shows_where_and_how_large(made):
    case = made(SQUARES)
    result = case.golden(shape=(32, 48))
    result.view(np.int32)[7, 40] += 100
    case.judge(result, report="report.html")
    page = Page("report.html")
    cells = [(a["y"], a["x"]) for tag, a in page.tags if tag == "rect" and a["width"] == "1"]
    assert cells == [("7", "40")]
    assert {"row 7, column 40: ≤256", "1,535", "1 of 1 file failed"} <= set(page.texts)
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


def test_names_in_the_report_stay_text(workdir):
    name = "<script>alert(1)&lt;"
    np.int8([1, 2]).tofile("golden.bin")
    np.int8([1, 3]).tofile(name)
    opdsl.verify_results("golden.bin", name, dtype="i8", report="report.html")
    page = Page("report.html")
    assert "script" not in dict(page.tags)
    assert f"{name} (i8[2])" in page.texts


@pytest.mark.parametrize("shape", [(64, 1000), (7, 33), (8, 20000)])
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_a_max_in_place_of_a_sum_is_not_blamed_on_precision(made, shape, dtype):
    case = made(
        f"input x: {dtype}{list(shape)} ~ uniform(-20, 20)\n"
        f"output y: f32[{shape[0]}] = log(sum(exp(cast(x, f32)), axis = -1))"
    )
    x = case.input("x", np.float16 if dtype == "f16" else F, shape)
    verdict = case.judge(x.max(-1).astype(F))
    assert not verdict.passed
    assert "precision" not in [cause.kind for cause in verdict.causes]


def test_a_long_sum_in_f16_is_named(made):
    case = made("input x: f32[32, 4096] ~ normal\noutput y: f32[32] = sum(x, axis = -1)")
    sums = np.cumsum(case.input("x", shape=(32, -1)).astype(np.float16), -1)[:, -1]
    assert "fits f16" in case.judge(sums.astype(F)).causes[0].message


def test_a_small_bias_left_out_of_a_narrow_output_is_no_loss_of_precision(made):
    case = made(
        "input x: f32[2, 64] ~ uniform(30, 60)\ninput bias: f32[64] ~ uniform(-1, 1)\n"
        "output y: bf16[2, 64] = cast(x + bias, bf16)"
    )
    cause, *_ = case.judge(case.input("x").astype(ml_dtypes.bfloat16)).causes
    assert (cause.kind, cause.message) == ("offset", "the input `bias` is not added")


@pytest.mark.parametrize("rows", [np.s_[:16], np.s_[:5], np.s_[7:8]])
def test_a_block_that_lines_up_by_chance_is_not_blamed_on_a_core(made, rows):
    case = made(SQUARES)
    (cause,) = case.judge(noisy(rows)(case.golden(shape=(32, 48)))).causes
    assert cause.kind == "block"
    assert "core" not in cause.message


def test_scattered_elements_are_not_blamed_on_a_race(made):
    case = made("add", N=8192)
    (cause,) = case.judge(noisy([5, 3001, 7900])(case.golden())).causes
    assert cause.message == "only a few scattered elements are wrong"
