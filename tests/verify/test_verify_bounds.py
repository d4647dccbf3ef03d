"""What the derived bounds let through, and what they do not."""

import importlib
import pkgutil
import tracemalloc

import numpy as np
import pytest
from scipy import special

import opdsl
from opdsl.ir import primitives
from opdsl.ir.composites import Call
from opdsl.ir.nodes import Primitive
from opdsl.ir.primitives.elementwise import OPERATIONS
from opdsl.verify.bounds import propagation
from opdsl.verify.bounds.derivation import Derivation
from opdsl.verify.bounds.rules import ACCURACIES, RULES

F = np.float32


def stepped(values, steps):
    return (
        (values.view(f"i{values.itemsize}") + steps)
        .astype(f"i{values.itemsize}")
        .view(values.dtype)
    )


def test_every_primitive_has_a_rule():
    for module in pkgutil.iter_modules(primitives.__path__):
        importlib.import_module(f"{primitives.__name__}.{module.name}")

    def family(kind):
        return {kind}.union(*map(family, kind.__subclasses__()))

    defined = {kind for kind in family(Primitive) if kind.__module__.startswith("opdsl.ir")}
    assert {kind for kind in defined if "name" in vars(kind)} - set(RULES) == {Call}


def test_every_float_operation_has_an_accuracy():
    assert {name for name, each in OPERATIONS.items() if "float" in each.kinds} == set(ACCURACIES)


def test_a_nan_fails_and_is_named(made):
    verdict = made("output y: f32[4] = [1, 2, 3, 4]").judge(F([1, np.nan, 3, 4]))
    assert not verdict.passed
    assert [element.index for element in verdict.first] == [(1,)]


@pytest.mark.parametrize(
    ("result", "passes"),
    [
        ([np.inf, -np.inf, -np.nan, 2], True),
        ([3e38, -np.inf, np.nan, 2], False),
        ([np.finfo(F).max, -np.inf, np.nan, 2], False),
        ([np.inf, np.inf, np.nan, 2], False),
        ([np.inf, -np.inf, 0, 2], False),
        ([np.inf, -np.inf, np.nan, np.inf], False),
    ],
)
@pytest.mark.parametrize("options", [{}, {"rtol": 0.5, "atol": 1e38}])
def test_nan_and_infinity_match_in_place(made, result, passes, options):
    case = made("input x: f32[4] = [inf, -inf, nan, 1]\noutput y: f32[4] = x * 2")
    assert case.judge(F(result), **options).passed == passes


def test_a_sum_of_16384_passes_near_zero_and_one_lost_product_does_not(made):
    case = made("matmul", M=8, N=32, K=16384)
    a, b = (np.fromfile(case.folder / f"input/x{n}_gm.bin", np.float16).astype(F) for n in (1, 2))
    products = a.reshape(8, -1, 1) * b.reshape(-1, 32)
    result = np.cumsum(products, 1)[:, -1]
    assert np.abs(result).min() < 0.02 * result.std()
    assert case.judge(result).passed
    assert case.judge(result - products[:, 777]).wrong > 0.9 * result.size


@pytest.mark.parametrize("values", ["= 0.1", "= exp(cast(arange(40000) % 40, f32) * -0.5)"])
def test_sums_that_drift_one_way_pass(made, values):
    case = made(f"input x: f32[40000] {values}\noutput y: f32[] = sum(x)")
    assert case.judge(np.cumsum(case.input("x"))[-1]).passed
    assert not case.judge(case.golden() * F(1.003)).passed


def test_a_declared_narrow_accumulator_does_not_excuse_a_stalled_sum(made):
    case = made("input x: f16[2500] = 0.5\noutput y: f16[] = sum(x, acc = f16)")
    assert case.judge(np.float16(1251)).passed
    assert not case.judge(np.float16(1024)).passed


def test_movement_keeps_every_bit(made):
    case = made("input x: f32[3] = [nan, 0, 1]\noutput y: f32[3] = flip(x)")
    for at, bit in ((0, 1), (1, 1 << 31), (2, 1)):
        result = case.golden(np.uint32)
        result[at] ^= bit
        assert case.judge(result).first[0].index == (at,)


def test_large_integers_are_exact(made):
    case = made("input x: i64[2] = [2 ** 62, 5]\noutput y: i64[2] = x + 1")
    assert case.judge(np.int64([2**62 + 1, 6])).passed
    assert case.judge(np.int64([2**62 + 2, 6])).first[0].ulps == 1


@pytest.mark.parametrize(("value", "away_passes"), [("x", False), ("x * 1", True)])
def test_only_a_computed_tie_may_round_away(made, value, away_passes):
    case = made(f"input x: f32[2] = [2049, 2048.5]\noutput y: f16[2] = cast({value}, f16)")
    assert case.judge(np.float16([2050, 2048])).passed == away_passes
    assert not case.judge(np.float16([2048, 2050])).passed


@pytest.mark.parametrize(
    ("result", "passes"),
    [([2, 2, 5], True), ([3, 2, 5], True), ([1, 2, 5], False), ([2, 3, 5], False)],
)
def test_a_quantised_value_is_off_by_one_only_at_a_tie(made, result, passes):
    case = made("input x: f32[3] = [7.5, 7.499, 15]\noutput y: i8[3] = cast(x / 3, i8)")
    assert case.judge(np.int8(result)).passed == passes


@pytest.mark.parametrize(
    ("result", "passes"), [([10, 10], True), ([20, 10], True), ([15, 10], False), ([10, 20], False)]
)
def test_a_close_comparison_goes_either_way_but_not_between(made, result, passes):
    case = made(
        "input x: f32[2] = [3, 2.999]\noutput y: f32[2] = where(x / 3 > 1, cast(20, f32), 10)"
    )
    assert case.judge(F(result)).passed == passes


def test_a_fake_quantisation_cannot_be_skipped(made):
    case = made("input x: f32[64]\noutput y: f32[64] = cast(cast(x * 0.3, f8e4m3), f32)")
    assert not case.judge(case.input("x") * F(0.3)).passed


def test_a_16_bit_step_may_be_fused_but_the_result_not_truncated(made):
    case = made(
        "input a: f16[999] ~ normal\ninput b: f16[999] ~ normal\n"
        "output y: f16[999] = cast(cast(a * b, f32) + cast(a, f32), f16)"
    )
    a, b = (case.input(name, np.float16) for name in "ab")
    assert case.judge((a.astype(F) * b + a).astype(np.float16)).passed
    wide = (a * b).astype(F) + a
    nearest = wide.astype(np.float16)
    assert not case.judge(stepped(nearest, -1 * (np.abs(nearest) > np.abs(wide)))).passed


@pytest.mark.parametrize(
    ("value", "kernel"),
    [
        ("erfc(x)", lambda x: 1 - special.erf(x)),
        ("sigmoid(x * 20)", lambda x: 1 / (1 + np.exp(-20 * x))),
        ("tanh(x / 64)", lambda x: (np.exp(x / 32) - 1) / (np.exp(x / 32) + 1)),
        ("softplus(x)", lambda x: np.log(1 + np.exp(x))),
        ("abs(x) ** 7.5", lambda x: np.exp(F(7.5) * np.log(np.abs(x)))),
        ("cumsum(x - mean(x), 0)", lambda x: np.cumsum(x - x.mean())),
        ("x * prod(1 + x / 99)", lambda x: x * np.cumprod(1 + x[::-1] / 99)[-1]),
        ("sort(exp(x))", lambda x: np.sort(np.exp(x))),
        ("scatter(x, x, arange(500) % 3, 0, sum)", lambda x: added_at(x, np.arange(500) % 3)),
    ],
)
def test_the_usual_formulas_pass_and_a_slight_error_does_not(made, value, kernel):
    case = made(f"input x: f32[500] ~ uniform(-6, 6)\noutput y: f32[500] = {value}")
    with np.errstate(over="ignore"):
        result = kernel(case.input("x"))
    assert case.judge(result).differing
    assert case.judge(result).passed
    assert not case.judge(result * F(1.0002)).passed


def added_at(x, index):
    total = x.copy()
    np.add.at(total, index, x)
    return total


def test_f64_is_held_to_f64(made):
    case = made("input x: f64[9, 99] ~ normal\noutput y: f64[9] = sum(exp(x), 1)")
    x = case.input("x", np.float64, (9, 99))
    assert case.judge(np.cumsum(np.exp(x), 1)[:, -1]).passed
    assert not case.judge(np.exp(x).sum(1).astype(F).astype(np.float64)).passed


@pytest.mark.parametrize(
    "value",
    [
        "sum(x)",
        "1 / (sum(x) + 1)",
        "tanh(1 / (sum(x) + 1))",
        "where(sum(x) > 0.5, x[1], 0)",
        "sqrt(sum(x))",
    ],
)
def test_a_wide_bound_excuses_nothing(made, value):
    case = made(f"input x: f32[3] = [1e8, 1, -1e8]\noutput y: f32[] = {value}")
    assert not case.judge(F(0.1)).passed


def test_cancellation_is_named(made):
    case = made("input x: f32[3] = [1e8, 1, -1e8]\noutput y: f32[] = sum(x)")
    assert [cause.kind for cause in case.judge(F(7)).causes] == ["ill-conditioned"]


def test_a_declared_tolerance_overrides_and_a_flag_overrides_that(made):
    case = made("input x: f32[2] = [100, 0]\noutput y: f32[2] = x tolerance(rtol = 0.01, atol = 1)")
    assert case.judge(F([102, -1])).passed
    assert not case.judge(F([102.1, 0])).passed
    assert not case.judge(F([102, -1]), atol=1).passed


def test_the_spec_is_evaluated_only_when_an_element_needs_it(made, monkeypatch):
    case = made("softmax", Stat="none")
    monkeypatch.setattr(Derivation, "propagation", property(lambda _: 1 / 0))
    assert case.judge(stepped(case.golden(), 5)).passed
    with pytest.raises(ZeroDivisionError):
        case.judge(stepped(case.golden(), 50))


@pytest.mark.parametrize(
    "value",
    [
        "softmax(x)",
        "softmax(x, 0)",
        "x / sum(x * x)",
        "gelu(x)",
        "x @ (transposed(x) @ x)",
        "concat([exp(x[:, :9]), x[:, 9:]], 1)",
        "reshape(cumsum(flatten(x), 0), [24, 40])",
        "reshape(cumsum(exp(reshape(x, [2, 480])), 1), [24, 40])",
        "x * (reshape(exp(x), [2, 480]) @ reshape(abs(x), [480, 2]))[1, 0]",
        "within(exp(x[3:, ::2]), [24, 40], [1, 2])",
        "x / max(exp(x)) + cast(sum(cast(x * 9, i32)), f32)",
        "x * reshape(sum(reshape(exp(x), [480, 2]), 0), [1, 2])[:, :1]",
        "x * sum(reshape(exp(x), [3, 320]), 1)[2]",
    ],
)
def test_blocks_give_the_verdict_of_the_whole(made, monkeypatch, value):
    case = made(f"input x: f32[24, 40] ~ normal\noutput y: f32[24, 40] = {value}")
    steps = 2 ** np.random.default_rng(0).integers(0, 14, 24 * 40)
    whole = case.judge(stepped(case.golden(), steps))
    assert 0 < whole.wrong < whole.differing
    monkeypatch.setattr(propagation, "BLOCK_SIZE", 32)
    in_blocks = case.judge(stepped(case.golden(), steps))
    assert (in_blocks.wrong, in_blocks.worst) == (whole.wrong, whole.worst)


def test_a_few_doubts_in_a_large_case_take_little_memory(made):
    case = made("softmax", M=1024, K=2048, T="f16", Stat="none")
    weights = np.exp(case.input("x", np.float16, (1024, 2048)).astype(F))
    result = (weights / weights.sum(1, keepdims=True)).astype(np.float16)
    case.judge(result[:0])  # which imports all that is needed
    tracemalloc.start()
    verdict = case.judge(result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verdict.passed and verdict.differing
    assert peak < 4 * result.nbytes


def test_imports_come_from_the_manifest(workdir):
    (workdir / "lib").mkdir()
    (workdir / "lib/outer.op").write_text('import "inner.op"\nfn f(x) = g(x)')
    (workdir / "lib/inner.op").write_text("fn g(x) = exp(x) - 1")
    text = 'import "lib/outer.op"\nop o { input x: f32[99]; output y: f32[99] = f(x) }'
    opdsl.eval_spec(opdsl.SpecText(text), "case")
    (workdir / "lib").rename(workdir / "gone")
    result = np.exp(np.fromfile("case/input/input_x.bin", F)) - 1
    assert opdsl.verify_array("case", "y", stepped(result + 1, 1) - 1)
    assert not opdsl.verify_array("case", "y", result * F(1.001))
