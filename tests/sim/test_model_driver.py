"""Building against the model: the launch, the cache and the compiler."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from opdsl import OpdslError, sim
from opdsl.sim.toolchain import Compiler

LAUNCHES = """\
#include "kernel_operator.h"
#include "word.h"
namespace ops {
template <typename T, int scale>
__global__ __vector__ void Say(T value) { AscendC::printf("%d ", scale * value + (int)block_idx); }
}
__global__ __mix__(1, 2) void Mixed() { printf("%c%ld ", ASCEND_IS_AIV ? 'v' : 'c', block_idx); }
int main(int argc, char**)
{
    printf(WORD "<<<1>>>() ");  // k<<<1>>>() in a string or a comment stays
    ops::Say<int, (8 >= 1) * 10>
        <<<8 >> 2,
           nullptr, nullptr>>>(4);
    Mixed<<<2>>>();
    printf("%d", __LINE__);
    if (argc > 1) __builtin_trap();
}
"""


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "a folder").mkdir()
    (folder / "word.h").write_bytes('#define WORD "one"  // 注释\n'.encode("gbk"))
    (folder / "demo.asc").write_text(LAUNCHES)
    return folder / "demo.asc"


def test_launches_run_each_core_and_keep_their_lines(source):
    outcome = sim.build_source(source).execute()
    assert outcome.output == "one<<<1>>>() 40 41 v0 v1 v2 v3 c0 c1 15"
    assert source.read_text() == LAUNCHES


def test_a_crash_is_reported(source):
    outcome = sim.build_source(source).execute("crash")
    assert not outcome.passed
    assert "the program crashed" in outcome.messages


def test_the_cache_follows_contents_and_not_places(source, tmp_path):
    first = sim.build_source(source)
    copy = shutil.copytree(source.parent, tmp_path / "copy") / source.name
    assert sim.build_source(copy).path == first.path

    (copy.parent / "word.h").write_text('#define WORD "two"\n')
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda _: sim.build_source(copy).execute().output[:3], range(4))
    assert list(outputs) == ["two"] * 4


def replaced_by(make):
    def damage(path):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        make(path)

    return damage


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "altered": lambda path: path.write_bytes(path.read_bytes()[::-1] + b"!"),
    "without permissions": lambda path: path.chmod(0),
    "not executable": lambda path: path.chmod(0o600),
    "gone": replaced_by(lambda path: None),
    "a folder": replaced_by(lambda path: (path / "inner").mkdir(parents=True)),
    "a pipe": replaced_by(os.mkfifo),
    "a broken link": replaced_by(lambda path: path.symlink_to("nowhere/at/all")),
}


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Gives a program that holds its ingredient, and has a header beside it. Counts the builds."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def get(text):
        def make(out):
            get.builds += 1
            for path in (out, out.parent.parent / "header"):
                path.write_text(text)
            out.chmod(0o700)

        path = Compiler(("c++",), "1").cached("program", [text], make)
        assert path.read_text() == path.with_name("header").read_text() == text
        assert path.stat().st_mode & 0o777 == 0o700
        return path

    get.builds = 0
    return get


@pytest.mark.parametrize("name", ["program", "header", "seal", "lock"])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_in_the_cache_heals(cached, name, damage):
    damage(cached("one").with_name(name))
    cached("one")
    builds = cached.builds
    cached("one")
    assert cached.builds == builds


@pytest.mark.parametrize("level", range(3))
def test_a_file_in_the_place_of_a_folder_of_the_cache_heals(cached, level):
    replaced_by(lambda path: path.touch())(cached("one").parents[level])
    cached("one")
    assert cached.builds == 2


def test_one_entry_does_not_pass_for_another(cached):
    shutil.copytree(cached("one").parent, cached("two").parent, dirs_exist_ok=True)
    cached("two")
    assert cached.builds == 3


def test_an_emptied_program_is_linked_again(source):
    source.write_text(LAUNCHES.replace("(4)", "(5)"))  # which no other test is running
    sim.build_source(source).path.write_bytes(b"")
    assert "50 51" in sim.build_source(source).execute().output


def test_a_compile_error_names_the_users_line(source):
    source.write_text(LAUNCHES.replace("__LINE__", "missing"))
    with pytest.raises(sim.KernelError, match=r"demo\.asc:15:\d+: error: .*missing"):
        sim.build_source(source)


def test_bad_input_is_refused(source, tmp_path):
    with pytest.raises(OpdslError, match="no such architecture"):
        sim.build_source(source, "9999")
    with pytest.raises(OpdslError, match="cannot read"):
        sim.build_source(tmp_path / "absent.asc")
    with pytest.raises(OpdslError, match=r"has no main\.cpp"):
        sim.build(tmp_path)


def test_a_cache_that_others_can_write_is_refused(source, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (cache := tmp_path / "opdsl/model").mkdir(parents=True)
    cache.chmod(0o777)
    with pytest.raises(OpdslError, match="other users can write"):
        sim.build_source(source)
