"""`emit --check`, against a CANN tree that is little more than the right folders."""

import shutil
from pathlib import Path

import pytest

import opdsl
from opdsl.sim.compilation import INCLUDE

SPEC = "op copy { dim N = 8; input x: f32[N]; output y: f32[N] = x }"
EMIT = "emit copy.op -o out --tier skeleton --check"


def make_tree(root, headers, condition):
    """The CPU model's headers, for a compiler whose macros meet `condition`."""
    shutil.copytree(INCLUDE, root / "x86_64-linux/include")
    (root / "tools/tikicpulib/lib/include").mkdir(parents=True)
    (folder := root / "x86_64-linux" / headers).mkdir(parents=True)
    (folder / "kernel_operator.h").write_text(
        f"#if !(ASCENDC_CPU_DEBUG && {condition})\n#error wrong macros\n#endif\n"
        "#include_next <kernel_operator.h>\n"
        "#define REGISTER_TILING_DEFAULT(type)\n#define TILING_KEY_IS(key) true\n"
    )
    return root


@pytest.fixture
def cann(workdir, monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    Path("copy.op").write_text(SPEC)
    return make_tree(workdir / "a cann", "ascendc/include/basic_api", "__CCE_AICORE__ == 220")


def test_a_direct_project_passes_until_its_kernel_is_edited_wrongly(cann, cli, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(cann))
    assert "launch.asc type-checks\nmain.cpp type-checks\n" in cli(EMIT).stdout

    kernel = Path("out/op_kernel/variant_default.h")
    lines = kernel.read_text().replace("AscendC::Trap();", "yLocal = 1;").splitlines()
    kernel.write_text("\n".join(lines))
    failed = cli(EMIT, status=1)
    assert f"op_kernel/variant_default.h:{lines.index('        yLocal = 1;') + 1}:" in failed.stderr
    assert "launch.asc has errors\nmain.cpp type-checks\n" in failed.stdout


def test_the_api_reports_a_registered_projects_host_code_held_to_cpp11(cann):
    arguments = dict(style="registered", tier="skeleton", check=True, cann_home=cann)
    checked = opdsl.emit_spec("copy.op", "out", **arguments).checked
    assert [(each.file, each.errors) for each in checked] == [
        ("op_kernel/copy_custom.cpp", ""),
        ("op_host/copy_custom.cpp", ""),
    ]
    host = Path("out/op_host/copy_custom.cpp")
    host.write_text(host.read_text() + "auto needsCpp14() { return 1; }\n")
    kernel, host = opdsl.emit_spec("copy.op", "out", **arguments).checked
    assert not kernel.errors
    assert "op_host/copy_custom.cpp:" in host.errors


def test_the_architecture_reaches_the_headers_of_either_release(cann, cli, workdir):
    assert "wrong macros" in cli(f"{EMIT} --cann-home '{cann}' --arch 2002", status=1).stderr
    make_tree(workdir / "nine", "asc/include", "__NPU_ARCH__ == 3510")
    assert "launch.asc type-checks" in cli(f"{EMIT} --cann-home nine --arch 3510").stdout


@pytest.mark.parametrize(
    "flags, message",
    [
        ("", "--check needs the headers of an installed CANN"),
        ("--cann-home nowhere", "--cann-home is nowhere, which is no folder"),
        ("--cann-home .", "has no Ascend C headers"),
        ("--cann-home 'a cann' --arch 3510", "is a CANN 8, which has no headers for 3510"),
    ],
)
def test_without_a_cann_for_the_chip_nothing_is_written(cann, refused, flags, message):
    assert message in refused(f"{EMIT} {flags}")


def test_a_tree_without_the_cpu_stubs_is_named(cann, refused):
    shutil.rmtree(cann / "tools")
    assert "lacks tools/tikicpulib" in refused(f"{EMIT} --cann-home '{cann}'")


def test_a_missing_compiler_is_named(cann, refused, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    assert "install g++ or clang++" in refused(f"{EMIT} --cann-home '{cann}'")


def test_a_tree_without_the_flag_is_a_mistake(cann, refused):
    assert "--cann-home goes with --check" in refused(f"emit copy.op -o out --cann-home '{cann}'")
