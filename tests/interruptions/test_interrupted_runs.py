"""Wherever a run stops, each folder is whole or marked, and the next run puts it right."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import opdsl
from opdsl.golden import manifest, values
from opdsl.support import staging

SPEC = opdsl.SpecText("""
op shift {
  dim N = 256
  param has_bias = true
  input  x: f32[N]
  output y: f32[N]
  total = x
  if has_bias {
    input bias: f32[N]
    total = x + bias
  }
  y = total + 1
}
""")
MARK = ".opdsl-writing-case"
NOTES = {"notes.txt": b"mine", "input/.hidden": b"mine too"}


def write_old(out):
    opdsl.eval_spec(SPEC, out, seed=1)


def write_new(out):
    opdsl.eval_spec(SPEC, out, seed=2, settings={"has_bias": False}, jobs=1)


def visible(files):
    return {name: data for name, data in files.items() if ".opdsl-writing" not in name}


def restore(files, folder="out"):
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data)


@pytest.mark.parametrize("kind", ["first run", "over another", "in blocks"])
def test_a_case_is_old_or_new_or_marked(at_each_change, snapshot, workdir, monkeypatch, kind):
    if kind == "in blocks":
        monkeypatch.setattr(values, "BLOCK_SIZE", 64)
    write_old("old")
    write_new("new")
    old = NOTES | ({} if kind == "first run" else snapshot("old"))
    new = NOTES | snapshot("new")
    for _ in at_each_change(lambda: restore(old), lambda: write_new("out")):
        found = visible(snapshot("out"))
        if found not in (old, new):
            assert Path("out", MARK).exists()
            assert found.items() <= old.items() or found.items() <= new.items()
            assert NOTES.items() <= found.items()
        write_new("out")
        assert snapshot("out") == new


def test_an_input_supplied_from_its_own_place_is_never_gone(at_each_change, snapshot, workdir):
    write_old("old")
    old = snapshot("old")
    for _ in at_each_change(
        lambda: restore(old), lambda: opdsl.eval_spec(SPEC, "out", inputs="out")
    ):
        assert Path("out/input/input_x.bin").read_bytes() == old["input/input_x.bin"]


def test_the_dumps_of_a_stopped_run_are_not_in_the_way(at_each_change, snapshot, workdir):
    def dump(out, seed):
        opdsl.eval_spec(SPEC, out, seed=seed, settings={"has_bias": False}, text=True)

    dump("old", 1)
    dump("new", 2)
    old, new = snapshot("old"), snapshot("new")
    for _ in at_each_change(lambda: restore(old), lambda: dump("out", 2)):
        dump("out", 2)
        assert snapshot("out") == new


def test_a_stopped_run_does_not_make_a_users_file_pass_for_a_dump(at_each_change, workdir):
    mine = {"output/golden.txt": b"mine"}
    for _ in at_each_change(lambda: restore(mine), lambda: write_new("out")):
        with pytest.raises(opdsl.OpdslError, match=r"golden\.txt is in the way"):
            opdsl.eval_spec(SPEC, "out", text=True)
        assert Path("out/output/golden.txt").read_bytes() == b"mine"


def test_a_stopped_run_loses_no_edit_of_the_manifest(at_each_change, snapshot, workdir):
    write_old("old")
    old = snapshot("old")
    old["manifest.json"] = old["manifest.json"].replace(b"output/output.bin", b"mine.bin")
    for _ in at_each_change(lambda: restore(old), lambda: write_new("out")):
        opdsl.eval_spec(SPEC, "out", seed=3)
        assert '"actual": "mine.bin"' in Path("out/manifest.json").read_text()


def test_a_file_put_there_after_a_stopped_run_is_the_users(at_each_change, snapshot, workdir):
    write_old("old")
    old = snapshot("old")
    for _ in at_each_change(lambda: restore(old), lambda: write_new("out")):
        Path("out/output/golden.bin").write_bytes(b"mine")
        with pytest.raises(opdsl.OpdslError, match=r"golden\.bin has changed"):
            write_new("out")


def test_a_stopped_run_leaves_no_case_half_retired(at_each_change, snapshot, workdir):
    def evaluate(out, name):
        cases = f'cases "{name}" {{ N = 8 }}\n  input  x'
        opdsl.eval_spec(opdsl.SpecText(SPEC.replace("input  x", cases)), out)

    evaluate("old", "a")
    evaluate("new", "b")
    new = snapshot("new")
    old = snapshot("old") | new
    for _ in at_each_change(lambda: restore(old), lambda: evaluate("out", "b")):
        evaluate("out", "b")
        assert visible(snapshot("out")) == new
        assert not Path("out/a", MARK).exists() or not Path("out/a", MARK).read_bytes()


def test_a_file_that_comes_while_a_case_is_computed_is_not_replaced(monkeypatch, workdir):
    write = values.write_tensors

    def meanwhile(*arguments):
        Path("out/input/input_x.bin").write_bytes(b"mine")
        return write(*arguments)

    monkeypatch.setattr(values, "write_tensors", meanwhile)
    with pytest.raises(opdsl.OpdslError, match=r"input_x\.bin is in the way"):
        write_new("out")
    assert Path("out/input/input_x.bin").read_bytes() == b"mine"


def test_each_exported_file_is_whole(at_each_change, snapshot, workdir):
    def export(out, columns):
        opdsl.export_spec(SPEC, out, settings={"N": columns}, force=True)

    export("old", 8)
    export("new", 16)
    old, new = snapshot("old"), snapshot("new")
    whole = old | new | {f"{name}.orig": old[name] for name in old if old[name] != new[name]}
    assert len(whole) > len(old)
    for _ in at_each_change(lambda: restore(old), lambda: export("out", 16)):
        found = visible(snapshot("out"))
        assert all(data in (old.get(name), whole.get(name)) for name, data in found.items())
        assert found in (old, whole) or Path("out/.opdsl-writing").exists()
        export("out", 16)
        assert snapshot("out") == whole


def test_runs_into_one_folder_take_turns(forked, snapshot, workdir):
    seeds, alone = range(3), []
    for seed in seeds:
        opdsl.eval_spec(SPEC, "alone", seed=seed)
        alone.append(snapshot("alone"))
    for _ in range(15):
        gate, opening = os.pipe()

        def run(seed, gate=gate):
            os.read(gate, 1)
            opdsl.eval_spec(SPEC, "out", seed=seed)

        waits = [forked(lambda seed=seed, run=run: run(seed)) for seed in seeds]
        os.write(opening, bytes(len(seeds)))
        assert [wait() for wait in waits] == [0] * len(seeds)
        assert snapshot("out") in alone
        os.close(gate)
        os.close(opening)
        shutil.rmtree("out")


@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("reader", ["read", "read_json"])
def test_a_case_that_another_run_is_exchanging_is_not_in_the_way(reader, monkeypatch, snapshot):
    opdsl.eval_spec(SPEC, "alone", seed=2, text=True)
    opdsl.eval_spec(SPEC, "out", seed=1, text=True)
    read = getattr(manifest, reader)

    def once_with_the_manifest_away(path):
        monkeypatch.setattr(manifest, reader, read)
        away = Path("out/manifest.json").rename("away")
        try:
            return read(path)
        finally:
            away.rename("out/manifest.json")

    monkeypatch.setattr(manifest, reader, once_with_the_manifest_away)
    opdsl.eval_spec(SPEC, "out", seed=2, text=True)
    assert snapshot("out") == snapshot("alone")


def test_a_mark_that_goes_while_a_run_waits_is_not_left_behind(monkeypatch, snapshot, workdir):
    mine = {"manifest.json": b"mine"}
    restore(mine | {MARK: b""})
    lock = staging._lock

    def once_its_holder_has_ended(mark, **options):
        monkeypatch.setattr(staging, "_lock", lock)
        mark.unlink()
        return lock(mark, **options)

    monkeypatch.setattr(staging, "_lock", once_its_holder_has_ended)
    with pytest.raises(opdsl.OpdslError, match="in the way"):
        write_new("out")
    assert snapshot("out") == mine


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs a second file system")
def test_a_subfolder_on_another_disk(workdir):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        Path("out").mkdir()
        Path("out/output").symlink_to(elsewhere)
        write_new("out")
        golden = np.fromfile(Path(elsewhere, "golden.bin"), "f4")
        assert (golden == np.fromfile("out/input/input_x.bin", "f4") + 1).all()
        assert [path.name for path in Path(elsewhere).iterdir()] == ["golden.bin"]
