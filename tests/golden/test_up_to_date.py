"""A case is skipped exactly when writing it would change nothing."""

import json
from pathlib import Path

import numpy as np
import pytest

import opdsl

EVAL = "eval scale.op -D M=2 -o"
WROTE = "wrote 1 case to out\n"
SKIPPED = "wrote 0 cases to out; skipped 1 up to date\n"


def identities(folder):
    return {p: (p.stat().st_ino, p.stat().st_mtime_ns) for p in Path(folder).rglob("*")}


@pytest.fixture(autouse=True)
def own_inputs(workdir):
    for name, start in (("a", 0), ("b", 1)):
        values = np.arange(start, start + 6, dtype=np.float32).reshape(2, 3)
        values.tofile(f"{name}.bin")
        np.save(f"{name}.npy", values)


@pytest.mark.parametrize("flags", ["", "--text", "--zeros", "--input x=a.bin", "--input x=a.npy"])
def test_the_same_command_touches_nothing(cli, flags):
    assert cli(f"{EVAL} out {flags}").stdout == WROTE
    before = identities("out")
    assert cli(f"{EVAL} out {flags}").stdout == SKIPPED
    assert identities("out") == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("", "--seed 1"),
        ("", "-D factor=3"),
        ("", "--text"),
        ("--text", ""),
        ("--zeros", ""),
        ("", "--zeros"),
        ("", "--input x=a.bin"),
        ("--input x=a.bin", ""),
        ("--input x=a.bin", "--input x=b.bin"),
        ("--input x=a.npy", "--input x=b.npy"),
    ],
)
def test_other_flags_write_again(cli, snapshot, first, second):
    cli(f"{EVAL} out {first}")
    is_supplied = "--input" in first
    assert cli(f"{EVAL} out {second} {'--force' * is_supplied}").stdout == WROTE
    cli(f"{EVAL} fresh {second}")
    kept = {"input/input_x.bin.orig": Path("a.bin").read_bytes()} if is_supplied else {}
    assert snapshot("out") == snapshot("fresh") | kept


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])


@pytest.mark.parametrize("harm", [flip_a_bit, Path.unlink, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize(
    ("flags", "name"),
    [("", "output/golden.bin"), ("--text", "output/golden.txt"), ("--zeros", "input/input_x.bin")],
)
def test_a_harmed_file_is_written_again(cli, snapshot, harm, flags, name):
    cli(f"{EVAL} out {flags}")
    before = snapshot("out")
    harm(Path("out", name))
    kept = {f"{name}.orig": data for data in [snapshot("out").get(name)] if data is not None}
    assert cli(f"{EVAL} out {flags} --force").stdout == WROTE
    assert snapshot("out") == before | kept


@pytest.mark.parametrize(
    "edit",
    [
        lambda manifest: manifest["generator"].update(code="of another opdsl"),
        lambda manifest: manifest["spec"].update(text="# an earlier text"),
        lambda manifest: manifest["files"].pop(),
        lambda manifest: manifest.update(seed=3),
    ],
)
def test_a_manifest_that_differs_is_written_again(cli, manifest, edit):
    cli(f"{EVAL} out")
    edit(edited := manifest("out"))
    Path("out/manifest.json").write_text(json.dumps(edited, indent=2) + "\n")
    assert cli(f"{EVAL} out").stdout == WROTE


def test_only_the_outdated_cases_are_written():
    opdsl.eval_spec("square.op", "out", cases="n8")
    assert [case.skipped for case in opdsl.eval_spec("square.op", "out")] == [False, True]


def test_a_skipped_case_still_warns(cli):
    first, second = (cli("eval scale.op -o out -D M=40 -D factor=inf") for _ in range(2))
    assert second.stdout == SKIPPED
    assert "`y` of scale is mostly NaN or Inf" in second.stderr
    assert second.stderr == first.stderr
