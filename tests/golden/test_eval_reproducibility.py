import os
import subprocess
import sys
from pathlib import Path

import pytest

import opdsl


def edit_scale(old, new):
    text = Path("scale.op").read_text()
    assert old in text
    Path("scale.op").write_text(text.replace(old, new))


def tensors(files):
    return {name: data for name, data in files.items() if name.endswith(".bin")}


def test_two_processes_write_the_same_bytes_for_every_stock_spec(snapshot):
    names = [name for name in opdsl.list_specs() if "/" not in name]  # without the ports
    command = [sys.executable, "-m", "opdsl", "eval", *names, "--shard", "1/3"]
    for count in ("1", "4"):
        environment = {**os.environ, "PYTHONHASHSEED": count, "OPENBLAS_NUM_THREADS": count}
        subprocess.run([*command, "-o", count, "--jobs", count], check=True, env=environment)
    assert {path.name for path in Path("1").iterdir()} == set(names)
    assert snapshot("1") == snapshot("4")


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_shards_are_disjoint_and_add_up_to_the_whole(cli, snapshot, count):
    cli("eval scale.op square.op -o whole")
    shards = []
    for index in range(1, count + 1):
        cli(f"eval scale.op square.op -o shard{index} --shard {index}/{count}")
        shards.append(snapshot(f"shard{index}"))
    assert sorted(item for shard in shards for item in shard.items()) == sorted(
        snapshot("whole").items()
    )
    cases = [sum(name.endswith(".json") for name in shard) for shard in shards]
    assert max(cases) - min(cases) <= 1


def test_a_case_does_not_depend_on_how_it_was_selected(cli, snapshot):
    cli("eval scale.op -o all")
    cli("eval scale.op -o one --case f16_5 --flat")
    cli("eval scale.op -o unnamed -D T=f16 -D M=5")
    assert snapshot("one") == snapshot("all/f16_5")
    assert tensors(snapshot("unnamed")) == tensors(snapshot("one"))


@pytest.mark.parametrize(
    ("old", "new", "added_files"),
    [
        ("M = 2 | 5", "M = 1 | 2 | 5", 2 * 3),
        ("  input  x:", "  input  first: T[M, N]\n  input  x:", 5),
    ],
)
def test_adding_a_case_or_tensor_changes_no_other_tensor(cli, snapshot, old, new, added_files):
    cli("eval scale.op -o before")
    edit_scale(old, new)
    cli("eval scale.op -o after")
    before, after = tensors(snapshot("before")), tensors(snapshot("after"))
    assert before.items() <= after.items()
    assert len(after) - len(before) == added_files


def test_two_tensors_of_one_type_get_different_values(cli, snapshot):
    edit_scale("  input  x:", "  input  twin: T[M, N] ~ uniform(-1, 1)\n  input  x:")
    cli("eval scale.op -o out -D M=2")
    files = snapshot("out")
    assert files["input/input_twin.bin"] != files["input/input_x.bin"]


def test_the_seed_changes_what_is_drawn_and_is_0_by_default(cli, snapshot):
    cli("eval scale.op -D M=2 -o default")
    cli("eval scale.op -D M=2 -o zero --seed 0")
    cli("eval scale.op -D M=2 -o one --seed 1")
    zero, one = snapshot("zero"), snapshot("one")
    assert snapshot("default") == zero
    assert [name for name in zero if zero[name] == one[name]] == ["input/shape.bin"]
