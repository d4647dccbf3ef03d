import itertools
import json

import numpy as np
import pytest
from fixpipe_oracle import CARRIERS, RANGES, field, quantised, scale_of
from spec_oracles import CaseFiles, assert_same_bits, rounded

import opdsl

MODELS = ["pto", "pto_legacy", "device"]
PLACE = dict(dst_rows=13, dst_cols=23, rows=10, cols=17, row=2, col=5)


def read_floats(case, name, dtype, shape):
    return case.read(name, dtype, shape).view(CARRIERS[dtype]).astype(float)


def hard_source(dtype, rng):
    """Small values with ties, large ones, and the extremes in the first row."""
    values = rng.integers(-600, 600, (10, 17)) * rng.choice([1, 1, 1, 999], (10, 17))
    if dtype == "i32":
        values[0, :4] = [-(2**31), 2**31 - 1, 2**24 + 1, 0]
        return rounded(values, dtype)
    values = rounded(values / 4 + rng.choice([0, 0.01], values.shape), dtype)
    values[0, :4] = [np.inf, 3e38, -3e38, 1e-40]
    return values


def hard_words(count, dtype, saturate, rng):
    """Scales of both signs, with low bits or exact; offsets of both signs; some shifts."""
    scales = rng.uniform(0.1, 1.5, count) * rng.choice([1, 1, -1], count)
    scales[1::3] = 0.5
    offsets = rng.choice([0, 3, 100, 255, 256, 500, 511], count)
    shifts = rng.choice([0, 5, 16, 19], count)
    offsets[0] = 3
    flags = (dtype == "i8") << 46 | saturate << 48
    scale_bits = scales.astype("f4").view("u4").astype("i8")
    return (scale_bits | shifts << 32 | offsets << 37 | flags).astype("u8")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("source", ["i32", "f32"])
@pytest.mark.parametrize("dtype", list(CARRIERS))
def test_every_mode_against_the_oracle(evaluate, model, source, dtype):
    rng = np.random.default_rng(0)
    for per_channel, saturate, relu in itertools.product([False, True], repeat=3):
        mode = dict(model=model, per_channel=per_channel, saturate=saturate, relu=relu)
        src = hard_source(source, rng)
        if source == "f32" and dtype not in RANGES:  # to 8 bits, no source defines these
            src[1, :2] = [np.nan, -np.inf]
        words = hard_words(23 if per_channel else 1, dtype, saturate, rng)
        case = evaluate(
            "tinsert", dict(src=src, quant=words), Src=source, Dst=dtype, **mode, **PLACE
        )

        tile = quantised(src, words, dtype, **mode).astype(float)
        assert_same_bits(read_floats(case, "golden.bin", dtype, (10, 17)), tile)
        whole = np.pad(tile, [(2, 1), (5, 1)])
        assert_same_bits(read_floats(case, "golden_dst.bin", dtype, (13, 23)), whole)


@pytest.mark.parametrize(
    ("x", "scale", "offset", "relu", "results"),
    [
        (0.5, 1, 1, False, dict(pto_legacy=2, pto=2, device=1)),
        (0, 1, 0x1FF, False, dict(pto_legacy=127, pto=127, device=-1)),
        (-10, 1, 5, True, dict(pto_legacy=0, pto=0, device=5)),
        (100.45, 1.0009, 0, False, dict(pto_legacy=100, pto=101, device=100)),
        (2.0**127, 0, 0, False, dict(pto_legacy=1, device=0)),
    ],
)
def test_values_that_tell_the_models_apart(evaluate, x, scale, offset, relu, results):
    word = int(np.float32(scale).view("u4")) | offset << 37 | 1 << 46
    inputs = dict(src=rounded([x], "f32"), quant=rounded([word], "u64"))
    for model, result in results.items():
        settings = dict(Src="f32", dst_rows=1, dst_cols=1, relu=relu, model=model)
        assert evaluate("tinsert", inputs, **settings).read("golden.bin", "i8").tolist() == [result]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize("saturate", [False, True])
def test_generated_words(evaluate, model, dtype, saturate):
    case = evaluate("tinsert", Dst=dtype, saturate=saturate, model=model, per_channel=True, **PLACE)
    words = case.read("quant.bin", "u64", 23).tolist()
    flags = (dtype == "i8") | (saturate and model != "device") << 2
    assert {field(word, 63, 46) for word in words} == {flags}
    assert {field(word, 36, 32) for word in words} == {0}
    assert len({field(word, 45, 37) for word in words}) > 5
    assert len({scale_of(word) for word in words}) > 10
    assert any(field(word, 12, 0) for word in words)


@pytest.mark.parametrize("change", ["rows=129", "cols=65", "row=1 -D rows=128", "col=1 -D cols=64"])
def test_a_tile_must_fit(refused, change):
    assert "does not fit in 128 x 64" in refused(f"eval tinsert -o out -D {change}")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """The declared cases, by name: their settings and their files."""
    return {
        case.name: (
            json.loads((case.folder / "manifest.json").read_text())["settings"],
            CaseFiles(case.folder),
        )
        for case in opdsl.eval_spec("tinsert", tmp_path_factory.mktemp("suite"))
    }


def test_the_48_cases(suite):
    sizes = ["128 64 128 64", "128 64 96 32", "128 128 64 64", "256 128 128 64"]
    sizes += ["128 64 64 32", "96 96 64 64", "128 128 96 96", "256 64 128 32"]
    pairs = [("int32_t", to, 8) for to in ("int8_t", "uint8_t", "half")]
    pairs += [("float", "int8_t", 8), ("float", "uint8_t", 8)]
    pairs += [("float", "half", 4), ("float", "bfloat16_t", 4)]
    cases = [(source, to, mode) for source, to, modes in pairs for mode in range(modes)]
    short = dict(
        int32_t="i32", float="f32", int8_t="i8", uint8_t="u8", half="f16", bfloat16_t="bf16"
    )

    expected = {}
    for number, (source, to, mode) in enumerate(cases, start=1):
        dims = zip(("dst_rows", "dst_cols", "rows", "cols"), sizes[mode].split(), strict=True)
        expected[f"TINSERTTest.case_{number}_{source}_{to}"] = (
            {name: int(size) for name, size in dims}
            | dict(row=8 if mode == 4 else 0, col=0, Src=short[source], Dst=short[to], model="pto")
            | dict(per_channel=bool(mode & 4), saturate=bool(mode & 2), relu=bool(mode & 1))
        )
    assert len(expected) == 48
    assert {name: settings for name, (settings, _) in suite.items()} == expected


def test_8_bit_cases_exercise_scale_and_rounding(suite):
    narrow = [(settings, case) for settings, case in suite.values() if settings["Dst"] in RANGES]
    assert len(narrow) == 32
    for settings, case in narrow:
        src, tile = (
            case.read("input.bin", settings["Src"]),
            case.read("golden.bin", settings["Dst"]),
        )
        assert src.min() < 0 < src.max()
        assert len(np.unique(tile)) >= 50
        assert 0 < np.isin(tile, RANGES[settings["Dst"]]).mean() <= 1 / 5


def test_infinity_and_nan_are_planted_in_f32_to_f16_alone(suite):
    for settings, case in suite.values():
        rows, cols = settings["rows"], settings["cols"]
        expected = np.zeros((rows, cols))
        if (settings["Src"], settings["Dst"]) == ("f32", "f16"):
            expected[0 : rows - 4 : 10, 0 : cols - 4 : 5] = np.inf
            expected[5 : rows - 4 : 10, 0 : cols - 4 : 5] = np.nan
        src = case.read("input.bin", settings["Src"], (rows, cols))
        np.testing.assert_array_equal(np.where(np.isfinite(src), 0, src), expected)


def test_f16_cases_overflow_from_finite_sources(suite):
    for settings, case in suite.values():
        if settings["Dst"] == "f16":
            is_finite = np.isfinite(case.read("input.bin", settings["Src"]))
            assert case.read("golden.bin", "f16")[is_finite].max() == 65504
