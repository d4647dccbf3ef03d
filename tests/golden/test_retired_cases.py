"""A full `eval` leaves no case that its spec has ceased to declare."""

import shutil
from pathlib import Path

import numpy as np
import pytest

CASES = 'cases "n{N}" { N = 1 | 8 }'
ONLY_8 = 'cases "n{N}" { N = 8 }'


@pytest.fixture
def declare():
    text = Path("square.op").read_text()
    return lambda cases: Path("square.op").write_text(text.replace(CASES, cases))


@pytest.mark.parametrize(
    ("before", "first", "after", "second"),
    [
        (CASES, "", ONLY_8, ""),
        (CASES, "--text", 'cases "size{N}" { N = 1 | 8 }', ""),
        (CASES, "--zeros", "", ""),
        ("", "", CASES, ""),
        (CASES, "scale.op", ONLY_8, "scale.op"),
        ("", "scale.op", CASES, "scale.op"),
        (CASES, "scale.op --flat", ONLY_8, "scale.op --flat"),
        (CASES, "", 'cases "b" { N = 2 }', "--flat"),
        ('cases "b" { N = 2 }', "--flat", CASES, ""),
    ],
)
def test_a_rerun_leaves_what_a_first_run_would(cli, declare, before, first, after, second):
    declare(before)
    cli(f"eval square.op {first} -o out")
    declare(after)
    assert "note: retired the " in cli(f"eval square.op {second} -o out").stderr
    cli(f"eval square.op {second} -o fresh")
    out, fresh = ({p.relative_to(top) for p in Path(top).rglob("*")} for top in ("out", "fresh"))
    assert out == fresh


@pytest.mark.parametrize("flags", ["--case n8", "--case '*'", "-D N=8", "--shard 1/2"])
def test_a_partial_run_retires_nothing(cli, declare, snapshot, flags):
    cli("eval square.op -o out")
    before = snapshot("out/n1")
    declare(ONLY_8)
    cli(f"eval square.op -o out {flags}")
    assert snapshot("out/n1") == before


def test_what_is_not_this_specs_to_retire_stays(cli, declare, case_folders):
    Path("twin.op").write_text(Path("square.op").read_text().replace("n{N}", "twin{N}"))
    for arguments in ("square.op", "scale.op --case biased", "twin.op", "square.op -D N=3"):
        cli(f"eval {arguments} -o out")
    shutil.copytree("out/n1", "out/backup")
    declare(ONLY_8)
    notes = cli("eval square.op -o out").stderr
    assert case_folders("out") == {".", "n8", "backup", "biased", "twin1", "twin8"}
    for folder in ("out", "out/backup", "out/twin1"):
        assert f"left {folder}, which was made from another spec" in notes
    assert "biased" not in notes


def test_a_linked_case_is_named_and_left(cli, declare):
    cli("eval square.op -o archive")
    Path("out").mkdir()
    Path("out/n1").symlink_to("../archive/n1")
    declare(ONLY_8)
    assert "left out/n1" in cli("eval square.op -o out").stderr
    assert Path("archive/n1/output/golden.bin").exists()


def test_a_users_files_are_named_and_left_and_no_longer_pass(cli, declare, snapshot):
    np.float32([3]).tofile("x.bin")
    cli("eval square.op -o out --case n1 --input x=x.bin")
    np.float32([9]).tofile("out/n1/output/output.bin")
    manifest = Path("out/n1/manifest.json")
    manifest.write_text(edited := manifest.read_text().replace('"actual"', '"mine": 1, "actual"'))
    cli("verify out")
    declare(ONLY_8)
    notes = cli("eval square.op -o out").stderr
    left = snapshot("out/n1")
    assert set(left) == {"input/input_x.bin", "output/output.bin", "manifest.json.orig"}
    assert left["manifest.json.orig"].decode() == edited
    assert all(f"out/n1/{name}" in notes for name in left)
    assert "n1" not in cli("verify out", status=1).stdout


def test_a_changed_golden_that_is_left_stops_verify(cli, declare, refused):
    cli("eval square.op -o out")
    Path("out/n1/output/golden.bin").write_text("mine")
    declare(ONLY_8)
    assert "out/n1/output/golden.bin" in cli("eval square.op -o out").stderr
    assert "out/n1 has a golden but no manifest" in refused("verify out")
