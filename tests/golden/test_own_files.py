"""`eval` replaces only the files that it wrote, and that nobody has changed or supplied."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import opdsl

X, GOLDEN = Path("out/input/input_x.bin"), Path("out/output/golden.bin")
EVAL = "eval negate.op -o out"
MINE = np.int32([1, 2, 3, 4]).tobytes()


def put(path, data=MINE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


@pytest.mark.parametrize("flags", ["", "--text", "--zeros"])
@pytest.mark.parametrize("is_a_case", [False, True])
def test_a_users_files_are_named_and_force_keeps_them(cli, refused, snapshot, flags, is_a_case):
    if is_a_case:
        cli(EVAL)
    mine = [X] if flags == "--zeros" else [X, GOLDEN]
    for path in mine:
        put(path)
    message = refused(f"{EVAL} {flags}")
    assert all(f"{path} {'has changed' if is_a_case else 'is in the'}" in message for path in mine)

    assert f"kept the earlier file as {X}.orig" in cli(f"{EVAL} {flags} --force").stderr
    cli(f"eval negate.op -o fresh {flags}")
    kept = {f"{path.relative_to('out')}.orig": MINE for path in mine}
    assert snapshot("out") == snapshot("fresh") | kept


def test_a_file_in_the_last_case_stops_the_first(refused):
    put("out/biased/output/golden.bin")
    assert "out/biased/output/golden.bin is in the way" in refused("eval scale.op -o out")


def test_force_replaces_no_earlier_orig():
    for number in range(3):
        put(X, bytes([number]))
        (case,) = opdsl.eval_spec("negate.op", "out", force=True)
    assert case.set_aside == (Path(f"{X}.3.orig"),)
    assert {path.read_bytes() for path in X.parent.glob("*.orig")} == {b"\0", b"\1", b"\2"}


@pytest.mark.parametrize("flags", ["", "--text", "--zeros"])
def test_equal_bytes_are_no_conflict(cli, snapshot, flags):
    cli(f"eval negate.op -o fresh {flags}")
    for name, data in snapshot("fresh").items():
        if name != "manifest.json":
            put(Path("out", name), data)
    cli(f"{EVAL} {flags}")
    assert snapshot("out") == snapshot("fresh")


def test_a_linked_folders_files_are_the_users(refused):
    put("data/input_x.bin")
    Path("out").mkdir()
    Path("out/input").symlink_to("../data")
    assert f"{X} is in the way" in refused(EVAL)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_stays_while_its_bytes_are_right_and_is_never_written_through(cli, link):
    cli(EVAL)
    drawn = X.read_bytes()
    link(X.rename("store.bin").absolute(), X)
    cli(f"{EVAL} --text")
    assert X.samefile("store.bin")
    cli(f"{EVAL} --seed 1")
    assert Path("store.bin").read_bytes() == drawn != X.read_bytes()


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("unmounted")])
def test_what_is_no_file_is_the_users(refused, make):
    X.parent.mkdir(parents=True)
    make(X)
    assert f"{X} is in the way" in refused(EVAL)


def test_inputs_in_their_own_place(cli, refused):
    put(X)
    put(GOLDEN)
    assert refused(f"{EVAL} --inputs out").startswith(f"error: {GOLDEN} is in the way")
    GOLDEN.unlink()
    cli(f"{EVAL} --inputs out")
    assert np.fromfile(GOLDEN, np.int32).tolist() == [-1, -2, -3, -4]
    for flags in ("", "--zeros", "--seed 1"):
        assert refused(f"{EVAL} {flags}").startswith(f"error: {X} was supplied")
    cli(f"{EVAL} --inputs out --seed 1")
    assert X.read_bytes() == MINE


def test_a_golden_that_is_supplied_as_an_input_is_not_lost(cli, refused):
    cli(EVAL)
    golden = GOLDEN.read_bytes()
    assert f"{GOLDEN} was supplied" in refused(f"{EVAL} --input x={GOLDEN}")
    cli(f"{EVAL} --input x={GOLDEN} --force")
    assert X.read_bytes() == Path(f"{GOLDEN}.orig").read_bytes() == golden


def test_not_even_force_replaces_what_another_case_is_made_from(cli, refused):
    command = "eval scale.op -o out --case f32_2 --case biased"
    cli(command)
    supply = "--input x=out/f32_2/output/golden.bin --force"
    assert "another case is to be made from it" in refused(f"{command} {supply}")


def test_force_keeps_a_foreign_manifest(cli):
    put("out/manifest.json", b"{")
    cli(f"{EVAL} --force")
    assert Path("out/manifest.json.orig").read_bytes() == b"{"


def test_a_moved_case_is_still_opdsls(cli):
    cli("eval negate.op -o elsewhere --zeros")
    shutil.copytree("elsewhere", "out")
    X.write_bytes(bytes(16))  # as a copy that keeps no holes leaves it
    cli(EVAL)
