"""The cache saves time, and changes nothing else."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opdsl import OpdslError, eval_spec
from opdsl.check.modules import library
from opdsl.check.spec import Spec
from opdsl.support import cache
from opdsl.support.errors import Source, Span
from opdsl.support.resources import LIBRARY
from opdsl.syntax import lalr, tree
from opdsl.syntax.parser import parse_module


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/opdsl"


def recalled(fresh, key="key"):
    return cache.remembered(lambda: fresh, key)


def test_a_result_is_made_once_for_each_key(folder):
    assert [recalled(1), recalled(2), recalled(3, key="other")] == [1, 1, 3]
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data.replace(b"old", b"odd")]
)
def test_a_damaged_entry_is_made_again(folder, damage):
    recalled("old")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [recalled("new"), recalled("newer")] == ["new", "new"]


def test_an_entry_does_not_pass_for_another(folder):
    recalled(1, "a"), recalled(2, "b")
    first, second = folder.iterdir()
    data = first.read_bytes()
    second.replace(first)
    second.write_bytes(data)
    assert [recalled(3, "a"), recalled(4, "b")] == [3, 4]


@pytest.mark.parametrize(
    "make",
    [Path.touch, os.mkfifo, lambda p: (p / "inner").mkdir(parents=True), lambda p: p.symlink_to(p)],
)
def test_whatever_is_in_an_entrys_place_gives_way(folder, make):
    recalled("old")
    (entry,) = folder.iterdir()
    entry.unlink()
    make(entry)
    assert [recalled("new"), recalled("newer")] == ["new", "new"]


def test_a_file_in_the_caches_place_is_moved_aside(folder):
    folder.parent.mkdir()
    folder.write_text("mine")
    assert [recalled("new"), recalled("newer")] == ["new", "new"]
    assert [path.read_text() for path in folder.parent.glob("*.orig")] == ["mine"]


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(folder, mode):
    recalled("old")
    folder.chmod(mode)
    assert [recalled("new"), recalled(1, key="other")] == ["new", 1]
    assert len(list(folder.iterdir())) == 1


def test_an_entry_that_others_can_write_to_is_not_read(folder):
    recalled("old")
    next(folder.iterdir()).chmod(0o666)
    assert recalled("new") == "new"


def test_another_users_folder_is_not_read(folder, monkeypatch):
    recalled("old")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert recalled("new") == "new"


def test_there_need_be_no_room_for_a_cache(folder):
    folder.parent.write_text("a file, so that not even root can make a folder in it")
    assert [recalled(1), recalled(2)] == [1, 2]


def test_a_librarys_own_file_is_offered_only_while_it_is_private(folder):
    with cache.own_file("key") as path:
        Path(path).write_text("tables")
    with cache.own_file("key") as again:
        assert Path(again).read_text() == "tables"
    for opened in (Path(path), folder):
        opened.chmod((mode := opened.stat().st_mode) | 0o020)
        with cache.own_file("key") as refused:
            assert refused is None
        opened.chmod(mode)


def test_the_parser_survives_damage_to_its_tables(folder):
    def parsed():
        lalr._lark.cache_clear()
        return lalr.parse(Span(Source("text", "1 + x"), 0, 5), "expression")

    wanted = parsed()
    (tables,) = folder.iterdir()
    whole = tables.read_bytes()
    tables.write_bytes(whole[: len(whole) // 2])
    assert parsed() == wanted
    assert tables.stat().st_size > len(whole) * 0.9
    assert parsed() == wanted


def test_the_cache_stays_small(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 20)
    for key in range(600):
        recalled(key, key)
    assert len(list(folder.iterdir())) < 200


def test_an_edit_of_a_spec_or_of_its_import_takes_effect(cli):
    spec = 'import "k.op"\nop f {{ input x: i32[2] = [1, 2]; output y: i32[2] = x * k + {} }}'
    for factor, term in [(2, 0), (3, 0), (3, 1), (2, 0)]:
        Path("k.op").write_text(f"k = {factor}")
        Path("f.op").write_text(spec.format(term))
        cli("eval f.op -o out")
        golden = np.fromfile("out/output/golden.bin", np.int32)
        assert golden.tolist() == [factor + term, 2 * factor + term]


def test_an_import_follows_a_link_that_has_been_moved(cli):
    Path("f.op").write_text(
        'import "v1.op" as a\nimport "v2.op" as b\nimport "now.op" as c\n'
        "op f { input x: i32[1] = [1]; output y: i32[1] = x * c.k }"
    )
    for version in 1, 2:
        Path(f"v{version}.op").write_text(f"k = {version}")
    for version in 1, 2:
        Path("now.op").unlink(missing_ok=True)
        Path("now.op").symlink_to(f"v{version}.op")
        cli("eval f.op -o out")
        assert np.fromfile("out/output/golden.bin", np.int32).tolist() == [version]
        assert Spec("f.op").origin.imports["now.op"] == f"k = {version}"


def test_cases_that_are_cached_together_follow_the_flags(cli):
    sizes = " | ".join(map(str, range(1, 21)))
    Path("f.op").write_text(
        "op f {\n dim N = 1\n attr k: i32 = 2\n input x: i32[N] ~ ramp\n"
        f' output y: i32[N] = x * 0 + k\n cases "n{{N}}" {{ N = {sizes} }}\n}}'
    )
    for flags, wanted in ("", 2), ("--case n* -D k=3", 3), ("--case n* -D k=4", 4), ("", 2):
        cli(f"eval f.op -o out {flags}")
        assert np.fromfile("out/n7/output/golden.bin", np.int32).tolist() == [wanted] * 7


def test_variants_that_compute_alike_each_blame_their_own_line():
    Path("f.op").write_text(
        "op f {\n dim N = 9\n param late = false\n input x: f32[N]\n input i: i32[1] = [5]\n"
        " if not late { output y: f32[1] = x[i] }\n if late { output y: f32[1] = x[i] }\n"
        ' cases "n{N}" { (N, late) = (9, false) | (3, true) }\n}'
    )
    with pytest.raises(OpdslError, match=r"^f\.op:7:"):
        eval_spec("f.op", "out")


def test_a_dim_named_inf_is_not_merged_with_infinity():
    Path("f.op").write_text(
        "op f { dim inf = 3; output y: f32[2] = inf\n output z: f32[2] = std.inf }"
    )
    eval_spec("f.op", "out")
    assert np.fromfile("out/output/golden.bin", np.float32).tolist() == [3, 3]
    assert np.fromfile("out/output/golden_z.bin", np.float32).tolist() == [np.inf, np.inf]


def test_a_message_names_the_file_at_hand_and_not_its_twin(refused):
    Path("twin.op").write_text(Path("scale.op").read_text())
    for name in ("scale.op", "twin.op", "scale.op"):
        assert refused(f"check {name} -D N=101").startswith(f"{name}:7:11: error: 101 columns")


def test_a_second_process_needs_no_parser_or_checker_and_writes_the_same(snapshot):
    script = (
        "import sys, opdsl; opdsl.eval_spec('scale.op', sys.argv[1]);"
        "print(*sorted({'lark', 'opdsl.check.spec', 'rich', 'jinja2', 'scipy'} & set(sys.modules)))"
    )
    Path("scale.op").write_text(
        Path("scale.op").read_text() + "# never parsed before, and with no import"
    )
    runs = [[sys.executable, "-c", script, out] for out in ("first", "second")]
    imported = [subprocess.check_output(run, text=True).split() for run in runs]
    assert imported == [["lark", "opdsl.check.spec"], []]
    assert snapshot("first") == snapshot("second")


def test_a_function_is_not_pickled_with_all_that_it_sees():
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(library().bindings["relu"].value)


@pytest.mark.parametrize("path", sorted(LIBRARY.glob("*.op")), ids=lambda path: path.name)
def test_the_library_parses_in_pieces_as_it_does_whole(path):
    source = Source(f"std/{path.name}", path.read_text(encoding="utf-8"), in_library=True)
    defined = library().bindings["relu"].value.scope.bindings
    functions = [each for each in parse_module(source) if isinstance(each, tree.Function)]
    assert functions
    for function in functions:
        lazy = defined[function.name.text].value
        assert lazy.definition == function
        assert len(lazy.parameters) == len(function.parameters)
