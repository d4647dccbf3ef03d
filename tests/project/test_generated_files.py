"""emit deletes and overwrites only its own unedited files, whatever has befallen the folder."""

import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from opdsl import OpdslError
from opdsl.project import generated_files

# From one project to the next, a file stays, changes, goes and comes.
FIRST = {"same.h": "same", "mine.h": "yours", "op_kernel/changes.h": "1", "op_host/goes.h": "1"}
SECOND = {"same.h": "same", "mine.h": "yours", "op_kernel/changes.h": "2", "comes.h": "2"}
THIRD = {"same.h": "same", "mine.h": "yours", "op_kernel/changes.h": "3", "op_host/goes.h": "3"}


@pytest.fixture
def folder(tmp_path):
    """The first project, with an edit and a file of the user's own."""
    generated_files.update(out := tmp_path / "out", FIRST, force=False)
    (out / "mine.h").write_text("edited")
    (out / "notes.h").write_text("notes")
    return out


def texts_in(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def killed_updates(folder, texts, monkeypatch, force=False):
    """Copies of the folder, each as it was just before one of the update's renames and removals."""
    copies = []

    def after_a_copy(function):
        def call(*arguments, **keywords):
            copies.append(shutil.copytree(folder, f"{folder}_{len(copies)}"))
            return function(*arguments, **keywords)

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(Path, name, after_a_copy(getattr(Path, name)))
        generated_files.update(folder, texts, force)
    assert len(copies) >= 2
    return list(map(Path, copies))


@pytest.mark.parametrize("last", [FIRST, SECOND, THIRD])
def test_any_emit_recovers_from_two_kills_at_any_points(last, folder, monkeypatch):
    killed = killed_updates(folder, SECOND, monkeypatch)
    assert len(killed) >= 5
    for once in killed:
        for twice in killed_updates(once, THIRD, monkeypatch):
            assert generated_files.edited_files(twice) == ("mine.h",)
            assert generated_files.update(twice, last, force=False).kept == ("mine.h",)
            assert texts_in(twice) == last | {"mine.h": "edited", "notes.h": "notes"}


def test_a_kill_never_mixes_old_files_with_new(folder, monkeypatch):
    for killed in killed_updates(folder, SECOND, monkeypatch):
        assert not {"1", "2"} <= set(texts_in(killed).values())


def test_an_edit_after_a_kill_is_kept_just_if_it_is_of_the_new_text(folder, monkeypatch):
    seen = set()
    for killed in killed_updates(folder, SECOND, monkeypatch):
        if (path := killed / "op_kernel/changes.h").exists():
            seen.add(text := path.read_text())
            path.write_text(f"{text}, edited")
            if text == "2":
                generated_files.update(killed, SECOND, force=False)
            else:
                with pytest.raises(OpdslError, match="has been edited"):
                    generated_files.update(killed, SECOND, force=False)
            assert path.read_text() == f"{text}, edited"
    assert seen == {"1", "2"}


def test_no_kill_loses_an_edit_that_force_sets_aside(folder, monkeypatch):
    (folder / "op_kernel/changes.h").write_text("my work")
    (folder / "op_kernel/changes.h.orig").write_text("older work")
    for killed in killed_updates(folder, SECOND, monkeypatch, force=True):
        generated_files.update(killed, SECOND, force=True)
        saved = {"op_kernel/changes.h.orig": "older work", "op_kernel/changes.h.2.orig": "my work"}
        assert texts_in(killed) == SECOND | saved | {"mine.h": "edited", "notes.h": "notes"}


def test_no_kill_loses_an_edit_beside_steps_that_change(tmp_path, monkeypatch):
    old, new = (f"//   y = {n}\n//\n// Loops, each with its part\nTrap" for n in (1, 2))
    generated_files.update(folder := tmp_path / "out", {"k.h": old}, force=False)
    (folder / "k.h").write_text(old.replace("Trap", "mine"))
    for killed in killed_updates(folder, {"k.h": new}, monkeypatch):
        assert generated_files.update(killed, {"k.h": new}, force=False).kept == ("k.h",)
        assert texts_in(killed)["k.h"].endswith("mine")
    assert texts_in(folder) == {"k.h": new.replace("Trap", "mine")}


def test_emits_into_one_folder_take_turns(folder):
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda t: generated_files.update(folder, t, force=False),
                [FIRST, SECOND, THIRD] * 10,
            )
        )
    own = {"mine.h": "edited", "notes.h": "notes"}
    assert texts_in(folder) in [FIRST | own, SECOND | own, THIRD | own]
    assert generated_files.edited_files(folder) == ("mine.h",)


NOTES = hashlib.sha256(b"notes").hexdigest()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2, "files": []}, "newer opdsl"),
        ({"format_version": True}, "is no version number"),
        ({"format": "opdsl-case"}, '"format" is not "opdsl-project"'),
        ({"files": 3}, '"files" is no object'),
        ({"files": {"same.h": None}}, "no SHA-256 for same.h"),
        *(
            ({"files": {name: NOTES}}, "is no file of a project")
            for name in ("../notes.h", "/notes.h", "op_host/../notes.h", ".git/HEAD", "notes.txt")
        ),
    ],
)
def test_a_bad_record_is_refused_even_by_force(change, message, folder, snapshot):
    path = folder / generated_files.RECORD
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    before = snapshot(folder)
    with pytest.raises(OpdslError, match=message):
        generated_files.update(folder, SECOND, force=True)
    assert snapshot(folder) == before


def test_without_its_damaged_record_a_project_loses_nothing(folder):
    (path := folder / generated_files.RECORD).write_text(path.read_text()[:40])
    with pytest.raises(OpdslError, match=r"(?s)ends too soon.*hint: delete it"):
        generated_files.update(folder, FIRST, force=False)
    path.unlink()
    with pytest.raises(OpdslError, match=r"mine\.h is in the way") as refusal:
        generated_files.update(folder, FIRST, force=False)
    assert len(refusal.value.diagnostics) == 1


def test_nothing_is_removed_through_a_link_that_leaves_the_folder(folder, tmp_path):
    (folder / "op_host").rename(elsewhere := tmp_path / "elsewhere")
    (folder / "op_host").symlink_to(elsewhere)
    generated_files.update(folder, SECOND, force=False)
    assert (elsewhere / "goes.h").read_text() == "1"


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("nowhere")])
def test_what_is_no_file_is_in_the_way_too(make, folder):
    make(folder / "comes.h")
    with pytest.raises(OpdslError, match=r"comes\.h is in the way"):
        generated_files.update(folder, SECOND, force=False)


def test_a_name_that_changes_only_its_case_is_the_same_file(tmp_path):
    generated_files.update(tmp_path, {"variant_NZ.h": "1"}, force=False)
    if not (lower := tmp_path / "variant_nz.h").exists():
        lower.hardlink_to(tmp_path / "variant_NZ.h")  # as a disk that ignores case shows it
    generated_files.update(tmp_path, {"variant_nz.h": "2"}, force=False)
    assert texts_in(tmp_path) == {"variant_nz.h": "2"}
    lower.write_text("edited")
    with pytest.raises(OpdslError, match=r"variant_nz\.h has been edited"):
        generated_files.update(tmp_path, {"variant_NZ.h": "1"}, force=False)
