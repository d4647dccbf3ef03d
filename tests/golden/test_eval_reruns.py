"""Writing into a folder that already holds something."""

import json
from pathlib import Path

import pytest

from opdsl.support.staging import staged


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("-D M=2", "-D M=2"),
        ("-D M=9", "-D M=2"),
        ("-D has_bias=true", "-D M=2"),
        ("-D M=2 --text", "-D M=2"),
        ("-D M=2", "-D M=2 --zeros"),
        ("-D has_bias=true --zeros", "-D M=2"),
    ],
)
def test_a_rerun_leaves_what_a_first_run_would(cli, snapshot, first, second):
    cli(f"eval scale.op -o out {first}")
    cli(f"eval scale.op -o out {second}")
    cli(f"eval scale.op -o fresh {second}")
    assert snapshot("out") == snapshot("fresh")
    assert not list(Path("out").rglob(".*"))


@pytest.mark.parametrize("flags", ["", "--zeros"])
def test_a_rerun_keeps_the_users_files(cli, snapshot, flags):
    cli(f"eval scale.op -o out -D has_bias=true {flags}")
    Path("out/output").mkdir(exist_ok=True)
    mine = {"notes": b"a", "output/output.bin": b"b", "input/input_bias.bin": b"edited"}
    for name, data in mine.items():
        Path("out", name).write_bytes(data)
    cli("eval scale.op -o out -D M=2")
    assert mine.items() <= snapshot("out").items()


def test_a_rerun_keeps_a_supplied_input_that_it_no_longer_needs(cli):
    cli("eval scale.op -o out -D has_bias=true")
    mine = bytes(len(Path("out/input/input_bias.bin").read_bytes()))
    Path("out/input/input_bias.bin").write_bytes(mine)
    cli("eval scale.op -o out -D has_bias=true --input bias=out/input/input_bias.bin")
    cli("eval scale.op -o out -D has_bias=false")
    assert Path("out/input/input_bias.bin").read_bytes() == mine


def test_a_dump_replaces_only_an_earlier_dump(cli, refused):
    cli("eval negate.op -o out --text")
    cli("eval negate.op -o out --text --seed 1")
    cli("eval negate.op -o out")
    Path("out/output/golden.txt").write_text("notes")
    assert "golden.txt is in the way" in refused("eval negate.op -o out --text")


def test_a_link_to_no_folder_is_named(cli):
    Path("out").symlink_to("gone")
    assert "out: it is a link to no folder" in cli("eval negate.op -o out/a", status=2).stderr


def test_a_rerun_keeps_other_cases(cli, case_folders):
    cli("eval square.op -o out --case n1")
    cli("eval square.op -o out --case n8")
    assert case_folders("out") == {"n1", "n8"}


def test_a_rerun_does_not_write_through_a_link(cli):
    cli("eval negate.op -o out")
    Path("precious").write_text("keep")
    Path("out/output/golden.bin").unlink()
    Path("out/output/golden.bin").symlink_to("../../precious")
    cli("eval negate.op -o out --force")
    assert Path("precious").read_text() == "keep"
    assert Path("out/output/golden.bin").stat().st_size == 16


@pytest.mark.parametrize("content", ["", "{", "[]", '{"name": "a web app"}', '{"format": "x"}'])
def test_a_foreign_manifest_is_not_replaced(refused, content):
    Path("out/n8").mkdir(parents=True)
    Path("out/n8/manifest.json").write_text(content)
    assert "out/n8/manifest.json is in the way" in refused("eval square.op -o out")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "written by a newer opdsl"),
        ({"files": [{"path": "../scale.op", "sha256": None}]}, "is no manifest of opdsl"),
    ],
)
def test_an_unusable_manifest_is_not_replaced(cli, manifest, refused, change, message):
    cli("eval negate.op -o out")
    Path("out/manifest.json").write_text(json.dumps(manifest("out") | change))
    assert message in refused("eval negate.op -o out")


def test_staging_a_name_again_does_not_disturb_the_next(snapshot):
    with staged(Path("out")) as staging:
        for name, data in [("a", b"1"), ("a", b"2"), ("b", b"3")]:
            staging.path_for(name).write_bytes(data)
        staging.commit()
    assert snapshot("out") == {"a": b"2", "b": b"3"}
