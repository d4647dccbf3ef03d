"""Builds emitted C++ against the CPU model, with the compiler's warnings as errors."""

import re
from pathlib import Path

import pytest

import opdsl
from opdsl import sim

FLAGS = ["-Wall", "-Werror", "-Wno-unused-variable", "-Wno-unused-but-set-variable"]
FLAGS += ["-isystem", str(Path(__file__).parent / "include")]
SANITISER = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
BARRIER = "AscendC::PipeBarrier<PIPE_ALL>();"


@pytest.fixture
def build():
    """Compiles C++ text, in a project's folder, into a function that runs it."""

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
