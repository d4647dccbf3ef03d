"""Fixtures for any test that uses opdsl as a user does."""

import gc
import os
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import opdsl
from opdsl import sim
from opdsl.cli import main
from opdsl.kernel import pipeline
from opdsl.kernel.tile.verifier import verify

FLAGS = ["-Wall", "-Werror", "-Wno-unused-variable", "-Wno-unused-but-set-variable"]
FLAGS += ["-isystem", str(Path(__file__).parent / "include")]
SANITISER = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
BARRIER = "AscendC::PipeBarrier<PIPE_ALL>();"


def pytest_collection_finish():
    """Or the cycle collector would go through all the tests again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory, worker_id):
    """Keeps the tests out of the user's cache. Workers share one, and so compile the model once."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "XDG_CACHE_HOME", str((own if worker_id == "master" else own.parent) / "cache")
        )
        yield


@pytest.fixture(autouse=True, scope="session")
def verified_passes():
    """The tile IR's verifier sees every kernel as it is lowered, and after each pass."""

    def passes(arch, plain=pipeline.passes):
        def verified(kernel):
            verify(kernel, arch)
            return kernel

        return [verified, *(each for rewrite in plain(arch) for each in (rewrite, verified))]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "passes", passes)
        yield


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty folder, which is also the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(workdir):
    """Runs a command line in `workdir` and checks its status. An escaped exception fails."""

    def run(command, status=0):
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def snapshot():
    """The bytes of every file under a folder, by relative path."""

    def read(folder):
        files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    return read


@pytest.fixture
def refused(cli, snapshot, workdir):
    """Runs a command that must exit with 2 and change nothing. Returns its message."""

    def run(command):
        before = sorted(workdir.rglob("*")), snapshot(workdir)
        message = cli(command, status=2).stderr
        assert (sorted(workdir.rglob("*")), snapshot(workdir)) == before
        return message

    return run


@pytest.fixture
def reviewed(request):
    """The text of a file in the test's `snapshots` folder. UPDATE_SNAPSHOTS=1 first rewrites it."""

    def read(name, current):
        path = request.path.parent / "snapshots" / name
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(current)
        return path.read_text()

    return read


@pytest.fixture
def build():
    """Compiles C++ text, in a project's folder, into a function that runs it.

    It is built against the CPU model, with the compiler's warnings as errors.
    """

    def compile_text(text, folder, arch="2201", sanitised=False):
        (source := folder / "under_test.cpp").write_text(text)
        return sim.build_source(source, arch, FLAGS + SANITISER * sanitised).execute

    return compile_text


@pytest.fixture
def spec_file(tmp_path):
    def write(text):
        (path := tmp_path / "spec.op").write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def direct_program(tmp_path, build):
    """Emits a spec, puts each of `steps` in the place of one Trap in turn, and builds `main`.

    The step `MARK_OUTPUTS` fills every output's tile with the letter Z.
    """

    def emit_and_build(spec, *steps, arch="2201", tier="skeleton"):
        folder = opdsl.emit_spec(spec, tmp_path / "project", arch=arch, tier=tier).folder
        for kernel in folder.glob("op_kernel/variant_*.h"):
            text, *after_traps = kernel.read_text(encoding="utf-8").split("AscendC::Trap();")
            for number, rest in enumerate(after_traps):
                step = steps[number] if number < len(steps) else "AscendC::Trap();"
                if step == "MARK_OUTPUTS":
                    buffers = re.findall(r"EnQue\((\w+)\)", rest.partition("}")[0])
                    step = "".join(f"Mark({buffer});" for buffer in buffers)
                text += f"{BARRIER} {{ {step} }} {BARRIER}{rest}"
            kernel.write_text(text, encoding="utf-8")
        files = ("compute_steps.h", "launch.asc", "main.cpp")
        return build("".join(f'#include "{file}"\n' for file in files), folder, arch=arch)

    return emit_and_build
