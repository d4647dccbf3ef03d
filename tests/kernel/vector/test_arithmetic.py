"""The recipes for what the vector unit lacks, and loops inside a tile, in the interpreter."""

import itertools
import math
import random

import numpy as np
import pytest
from edge_operations import ON_FLOATS, ON_INTEGERS

import opdsl
from opdsl.check.spec import Spec
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import BY_SPELLING


def spec_of(lines):
    return "op t {\n" + "\n".join(lines) + "\n}"


def stages_of(text):
    (case,) = Spec(opdsl.SpecText(text)).check()
    levels = compiled(case.program, Target.named("2201", "direct", 9))
    assert not levels.refusals
    assert not any(routine.slow_steps for routine in levels.tiles.routines)
    return len(levels.tiles.stages)


@pytest.fixture
def results(interpret, tmp_path):
    """The bytes that a kernel gives for each of some formulas, with their dtypes, of a and b."""

    def run(dtype, pairs, formulas, arch="2201"):
        count, columns = len(pairs), zip("ab", zip(*pairs, strict=True), strict=True)
        lines = [f"input {name}: {dtype}[{count}] = {list(column)}" for name, column in columns]
        for at, (text, result) in enumerate(formulas):
            lines.append(f'output y{at}: {result}[{count}] = {text} file "y{at}"')
        verdict = interpret(spec_of(lines), arch, seeds=[0])
        assert verdict.passed, verdict
        (folder,) = tmp_path.rglob("actual")
        return [(folder / f"y{at}").read_bytes() for at in range(len(formulas))]

    return run


def integer_pairs(dtype):
    """Edges, and multiples with their neighbours: there an estimate is most easily one off."""
    least, most, rng = int(dtype.min), int(dtype.max), random.Random(0)
    edges = {least, least + 1, max(least, -1), 0, 1, 3, dtype.bits - 1, most // 2 + 1, most}
    pairs = list(itertools.product(sorted(edges), repeat=2))
    for _ in range(200):
        a, b = (rng.randint(least, most) >> rng.randrange(dtype.bits) for _ in "ab")
        near = (a - a % (b or 1) + step for step in (-1, 0, 1))
        pairs += [(x, b) for x in near if least <= x <= most] + [(a, b % (dtype.bits + 2))]
    return pairs


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("i64", "+ - * negative abs < >= != maximum ^ << >> // fmod **"),
        ("u64", "<= minimum >> %"),
        ("i32", "// % fmod << >> **"),
        ("u32", "// % < maximum >>"),
        ("u16", "// fmod > minimum"),
        ("i16", "fmod"),
        ("i8", "// % ** <<"),
    ],
)
def test_integers_follow_python(dtype, names, results):
    pairs = integer_pairs(BY_SPELLING[dtype])
    operations = [ON_INTEGERS[name] for name in names.split()]
    formulas = [(x.text.format("a", "b"), x.result or dtype) for x in operations]
    for operation, actual in zip(operations, results(dtype, pairs, formulas), strict=True):
        exact = [operation.reference(*pair[: operation.arity]) % 2**64 for pair in pairs]
        expected = np.array(exact, np.uint64).astype(BY_SPELLING[operation.result or dtype].carrier)
        assert actual == expected.tobytes(), operation.text


@pytest.mark.parametrize(
    "dtype", ["i32", *(pytest.param(x, marks=pytest.mark.sweep) for x in ("i16", "u32", "i64"))]
)
def test_a_loop_of_remainders_changes_to_f32_at_any_turn(dtype, results):
    pairs = integer_pairs(BY_SPELLING[dtype])
    (actual,) = results(dtype, pairs, [("gcd(a, b)", dtype)])
    exact = np.array([math.gcd(*pair) for pair in pairs], np.uint64)
    assert actual == exact.astype(BY_SPELLING[dtype].carrier).tobytes()


@pytest.mark.parametrize("kept", ["b", pytest.param("maximum(b, -999)", marks=pytest.mark.sweep)])
def test_remainders_in_f32_keep_their_signs(kept, interpret):
    turn = f"where(b != 0, {kept}, a), where(b != 0, a % b, b)"
    ranges = (f"input {x}: i16[300] ~ integers(-32768, 32767)" for x in "xy")
    loop = f"a, b = x * (x % 3), y * (y % 3); while any(b != 0) limit 99 {{ a, b = {turn} }}"
    text = spec_of([*ranges, loop, "output z: i16[300] = a", "output rest: i16[300] = b"])
    assert interpret(text, seeds=[0])


def test_float_remainders_are_exact_at_any_distance(results):
    codes = np.random.default_rng(0).integers(1, 0x7F800000, (600, 2), np.uint32)
    codes[::5, 1] >>= 12  # subnormal
    pairs = (codes.view(np.float32) * np.resize([1, 1, -1], codes.shape)).tolist()
    operations = [ON_FLOATS["fmod"], ON_FLOATS["%"]]
    actual = results("f32", pairs, [(x.text.format("a", "b"), "f32") for x in operations])
    assert actual == [x.expected("f32", *zip(*pairs, strict=True)).tobytes() for x in operations]


def test_a_fractional_power_keeps_its_edges(results):
    values = [*np.linspace(-1, 9, 21).tolist(), -0.0, 1e30, math.inf, -math.inf]
    found = results("f32", [(x, 0) for x in values], [("a ** 1.5", "f32"), ("a ** -0.3", "f32")])
    with np.errstate(all="ignore"):
        for powers, exponent in zip(found, (1.5, -0.3), strict=True):
            wanted = (np.array(values) ** exponent).astype("f4")
            np.testing.assert_allclose(np.frombuffer(powers, "f4"), wanted, rtol=1e-5)


def test_functions_keep_their_bounds(interpret):
    functions = ("arcsinh({})", "arccosh(abs({}))", "arctanh({} / 30)", "arctan2({}, x[::-1])")
    lines = ["input x: f32[3000] ~ uniform(-30, 30), outliers(1000, 0.2)"]
    for at, text in enumerate([*functions, "lgamma({})", "digamma({})"]):
        lines.append(f"output y{at}: f32[3000] = {text.format('x')}")
    assert interpret(spec_of(lines), seeds=[0]).passed


@pytest.mark.parametrize(
    ("source", "casts"),
    [
        ("f32", "bf16,odd i32,odd u16,floor u32,rint i64,ceil u64,round u2,rint"),
        ("f32", "f8e4m3,floor f8e5m2,odd hif8,rint f8e8m0,ceil f4e2m1,trunc"),
        ("i32", "bf16,rint f32,odd u32,rint u64,rint"),
        ("u64", "f16,ceil bf16,floor i64,rint i8,rint"),
    ],
)
def test_casts_by_a_detour_give_the_goldens_bits(source, casts, results, tmp_path):
    """On ties at each bit, and on their neighbours."""
    rng, dtype = random.Random(0), BY_SPELLING[source]
    ties = [rng.randrange(1, 2 ** rng.randint(1, 10), 2) << rng.randrange(66) for _ in range(400)]
    if dtype.is_float:
        scaled = [rng.choice([-1, 1]) * x / 2 ** rng.choice([1, 34]) for x in ties]
        numbers = [x * (1 + rng.choice([-1, 0, 1]) * 2**-23) for x in scaled]
    else:
        numbers = [(x + rng.choice([-1, 0, 1])) % 2**dtype.bits + int(dtype.min) for x in ties]
    formulas = [
        (f"cast(a, {each}, {saturate})", each.split(",")[0])
        for each, saturate in itertools.product(casts.split(), ("true", "false"))
    ]
    actual = results(source, [(x, 0) for x in numbers], formulas, "3510")
    assert actual == [next(tmp_path.glob(f"*/*/y{at}")).read_bytes() for at in range(len(actual))]


@pytest.mark.parametrize(
    "result",
    [
        "i64[M] = sum(a, 1)",
        "i64[K] = min(a, 0)",
        "i64[M, K] = cumsum(a, 0)",
        "i64[M, K] = arange(K) % M + arange(M)[:, none] // 3",
        "i64[M, K] = (arange(K) - 40 ^ arange(M)[:, none]) & -6 | -arange(K) >> 2",
    ],
)
def test_sweeps_and_positions_in_i64_are_vector_code(result, interpret):
    text = spec_of(["dim M = 13, K = 70", "input a: i64[M, K] ~ any_bits", f"output y: {result}"])
    assert stages_of(text) == 1
    assert interpret(text).passed


@pytest.mark.parametrize(
    ("loop", "result", "stages"),
    [
        ("repeat 5 { z = (z + x / z) / 2 }", "z - max(z, 1, true)", 1),
        ("w, m = x[0] + x, x > 3; repeat M as i { z, w, m = w, z, m ^ (cast(i, f32) > z) }",
         "where(m, z, w * 2)", 1),
        ("s = cast(1, f32); repeat M { s = s / 2; repeat 2 { z = z * s + x[0] } }", "z", 1),
        ("n = cast(0, i64); while n < K limit 99 { n, z = n + 9, z + 1 }", "z", 1),
        ("while any(z < 20) limit 9 { z = where(z < 20, z * 2, z) }", "z", 1),
        ("g = gcd(cast(x[0] * 9, i32), 360)", "x * cast(g, f32)", 1),
        # All must take as many turns as the slowest, so no tile can tell when to stop.
        ("while any(z < 20) limit 9 { z = z * 2 }", "z", 4),
    ],
)  # fmt: skip
def test_a_loop_of_pointwise_steps_stays_in_its_tile(loop, result, stages, interpret):
    head = ["dim M = 13, K = 70", "input x: f32[M, K] ~ uniform(1, 9)", "z = x"]
    text = spec_of([*head, loop, f"output y: f32[M, K] = {result}"])
    assert stages_of(text) == stages
    assert interpret(text).passed
