"""Building against the model: the launch, the cache and the compiler."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from opdsl import OpdslError, sim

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
