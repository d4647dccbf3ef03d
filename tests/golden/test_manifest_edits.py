"""An edited `actual` or `tolerance` outlives `eval`, and no edit is dropped silently."""

import json
from pathlib import Path

import numpy as np
import pytest

import opdsl

EVAL = "eval negate.op -o out"
LOOSE = {"rtol": 0.5, "atol": 1}
DECLARED = 'i32[N] actual "theirs.bin" tolerance(atol = 2) ='


@pytest.fixture
def edit(manifest):
    def change(**keys):
        edited = manifest("out")
        merged = edited["files"][-1] | keys
        edited["files"][-1] = {key: value for key, value in merged.items() if value is not None}
        Path("out/manifest.json").write_text(json.dumps(edited))

    return change


@pytest.fixture
def output(manifest):
    def read():
        (entry,) = (each for each in manifest("out")["files"] if each["role"] == "output")
        return entry["actual"], entry.get("tolerance")

    return read


def respell(old, new):
    text = Path("negate.op").read_text()
    assert old in text
    Path("negate.op").write_text(text.replace(old, new))


def test_edits_outlive_other_flags_and_another_formula(cli, edit, output):
    cli(EVAL)
    edit(actual="result/y.npy", tolerance=LOOSE)
    assert "skipped 1 up to date" in cli(EVAL).stdout
    for flags in ("--seed 1", "-D N=9", "--text", "--force"):
        cli(f"{EVAL} {flags}")
        assert output() == ("result/y.npy", LOOSE)
    respell("-x", "x + 1")
    cli(EVAL)
    assert output() == ("result/y.npy", LOOSE)


def test_a_tolerance_may_leave_a_bound_out_as_in_a_spec(cli, edit, output):
    cli(EVAL)
    edit(tolerance={"atol": 1})
    cli(f"{EVAL} --seed 1")
    assert output()[1] == {"atol": 1}
    golden = np.fromfile("out/output/golden.bin", np.int32)
    assert opdsl.verify_array("out", "y", golden + 1)
    assert not opdsl.verify_array("out", "y", golden + 2)


def test_what_was_not_edited_follows_the_spec(cli, edit, output):
    cli(EVAL)
    edit(actual="mine.bin")
    respell("i32[N] =", "i32[N] tolerance(atol = 2) =")
    cli(EVAL)
    assert output() == ("mine.bin", {"rtol": 0, "atol": 2})
    respell("tolerance(atol = 2)", "")
    cli(EVAL)
    assert output() == ("mine.bin", None)


def test_a_deleted_tolerance_stays_deleted(cli, edit, output):
    respell("i32[N] =", DECLARED)
    cli(EVAL)
    edit(tolerance=None)
    cli(f"{EVAL} -D N=5")
    assert output() == ("theirs.bin", None)


@pytest.mark.parametrize(
    ("old", "new", "flags", "reason"),
    [
        ("i32[N] =", DECLARED, "", "the `tolerance` of `y`, which has changed in the spec too"),
        ("output y", "output z", "", "the `tolerance` of `y`, which gets no golden now"),
        ("op negate", "op other", "", "the `actual` of `y`, which gets no golden now"),
        ("x:", "x:", "--zeros", "which gets no golden now"),
        ("x: i32[N]", 'x: i32[N] file "mine.bin"', "", '"mine.bin" collides with'),
    ],
)
def test_an_edit_that_cannot_be_kept_takes_force(cli, refused, edit, old, new, flags, reason):
    cli(EVAL)
    edit(actual="mine.bin", tolerance=LOOSE)
    edited = Path("out/manifest.json").read_bytes()
    respell(old, new)
    assert reason in refused(f"{EVAL} {flags}")
    cli(f"{EVAL} {flags} --force")
    assert Path("out/manifest.json.orig").read_bytes() == edited
    assert "skipped 1" in cli(f"{EVAL} {flags}").stdout


def test_an_edit_that_the_spec_has_taken_over_is_no_conflict(cli, edit, output):
    cli(EVAL)
    edit(actual="theirs.bin", tolerance={"rtol": 0, "atol": 2})
    respell("i32[N] =", DECLARED)
    cli(EVAL)
    assert output() == ("theirs.bin", {"rtol": 0, "atol": 2})


def test_an_added_key_is_not_dropped(cli, refused, edit):
    cli(EVAL)
    edit(comment="agreed with the customer")
    assert "the key `comment`" in refused(EVAL)
