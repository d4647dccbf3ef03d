"""A supplied NumPy file gives the dims and dtypes that nothing else does."""

import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opdsl

X = np.arange(20, dtype=np.float16).reshape(4, 5)


@pytest.fixture(autouse=True)
def files(workdir):
    Path("shift.op").write_text("""op shift {
        dim M = 2, K = 3
        param T: f32 | f16 | bf16, sign = 1, has_bias = false, flipped = false
        input x: T[M, K] as transposed if flipped
        if has_bias { input bias: T[K] }
        output y: f32[M, K] = sign * cast(x, f32) + (cast(bias, f32) if has_bias else 0)
        cases "sign{sign}" { sign = 1 | 2 }
        cases "rows{M}" { sign = 3 }
    }""")
    np.save("x.npy", X)


def settings(folder, *names):
    recorded = json.loads(Path(folder, "manifest.json").read_text())["settings"]
    return [recorded[name] for name in names or ("M", "K", "T")]


def golden(folder):
    return np.fromfile(Path(folder, "output/golden.bin"), "f4").tolist()


def test_a_file_selects_one_case_as_its_settings_would(cli, snapshot):
    said = cli("eval shift.op -o out --input x=x.npy").stderr
    assert said == "note: with the supplied files, shift has M = 4, K = 5, T = f16\n"
    cli("eval shift.op -o spelt --input x=x.npy -D M=4 -D K=5 -D T=f16")
    assert snapshot("out") == snapshot("spelt")
    assert golden("out") == list(range(20))


def test_it_retires_no_case(cli):
    cli("eval shift.op -o out")
    cli("eval shift.op -o out --input x=x.npy")
    assert settings("out/sign1") == [2, 3, "f32"]


@pytest.mark.parametrize(
    ("array", "flags", "expected"),
    [
        (X.astype(ml_dtypes.bfloat16), "", [4, 5, "bf16"]),
        (X.astype(">f4"), "-D sign=1", [4, 5, "f32"]),
        (X.astype("f4"), "-D T=bf16", [4, 5, "bf16"]),
        (X, "-D flipped=true", [4, 5, "f16"]),
        (X.ravel(), "-D M=10 -D K=2", [10, 2, "f16"]),
    ],
)
def test_what_is_left_open_follows(cli, array, flags, expected):
    np.savez("x.npz", x=array, other=X[0])
    cli(f"eval shift.op -o out --input x=x.npz {flags}")
    assert settings("out") == expected
    assert golden("out") == list(range(20))


@pytest.mark.parametrize(
    ("shape", "flags", "folder"),
    [([2, 3], "", "sign2"), ([6], "", "sign2"), ([3, 2], "-D flipped=true", "")],
)
def test_a_file_that_fits_the_selection_changes_nothing(cli, shape, flags, folder):
    np.save("x.npy", np.arange(6, dtype="f4").reshape(shape))
    assert cli(f"eval shift.op -o out --input x=x.npy {flags}").stderr == ""
    assert settings(f"out/{folder}") == [2, 3, "f32"]


def test_a_file_brings_in_an_optional_input(cli):
    X[1].tofile("bias.bin")
    cli("eval shift.op -o out --input x=x.npy --input bias=bias.bin")
    assert golden("out") == (X + X[1]).ravel().tolist()


def test_named_cases_keep_what_they_declare(cli):
    cli("eval shift.op -o out --input x=x.npy --case 'sign*'")
    assert golden("out/sign2") == list(range(0, 40, 2))


def test_each_case_under_inputs_has_its_own_files(cli):
    for case, array in (("sign1", X), ("sign2", X.T.astype("f4")), ("rows2", X[:2])):
        Path("in", case, "input").mkdir(parents=True)
        np.save(f"in/{case}/input/input_x.npy", array)
    cli("eval shift.op -o out --inputs in")
    assert [settings("out/sign1"), settings("out/sign2")] == [[4, 5, "f16"], [5, 4, "f32"]]
    cli("eval shift.op -o one --inputs in/sign2")
    assert settings("one", "M", "sign") == [5, 1]


def test_the_defaults_need_not_hold_or_exist(cli):
    Path("head.op").write_text(
        "op head { dim M, K = 1, k = 3\ninput x: f16[M, K]\noutput y: f16[M, k] = x[:, :k] }"
    )
    cli("eval head.op shift.op -o out --input x=x.npy")
    assert settings("out/head", "M", "K") == settings("out/shift", "M", "K") == [4, 5]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-D K=6", "x.npy has the shape [4, 5], but f16[4, 6] is expected"),
        ("-D T=f32", "x.npy holds f16, but f32 is expected"),
        ("-D KK=1", "-D KK: not a setting of shift"),
        ("--input bias=x.npy", "note: with the supplied files, shift has M = 4, K = 5"),
        ("--input bias=x.npy -D has_bias=false", "shift has no such input with these settings"),
        ("--case rows2", "M = 4, K = 5, T = f16, which would make the name rows2 untrue"),
    ],
)
def test_a_conflict_is_refused(refused, flags, message):
    assert message in refused(f"eval shift.op -o out --input x=x.npy {flags}")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_run_infers_too(cli):
    np.save("x.npy", X.ravel())
    assert "add has N = 20, T = f16" in cli("run add -o out --input x=x.npy").output


@pytest.mark.parametrize("flags", ["-D scenario=2", "--case scenario2 --flat"])
def test_the_inputs_of_one_scenario_are_told_how_to_name_it(cli, refused, snapshot, flags):
    opdsl.eval_spec("ports/dk_cast", "old", settings={"scenario": 2}, seed=5)
    Path("old/manifest.json").unlink()
    command = "eval ports/dk_cast --inputs old -o new"
    assert "with -D or as in `--case scenario1 --flat`" in refused(command)
    cli(f"{command} {flags}")
    assert snapshot("old").items() < snapshot("new").items()
