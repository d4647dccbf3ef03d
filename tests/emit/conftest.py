"""Builds emitted C++ with g++, against the pretend device in mock/."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import opdsl

MOCK = Path(__file__).parent / "mock"
WARNINGS = ["-Wall", "-Werror", "-Wno-unused-variable", "-Wno-unused-but-set-variable"]


@pytest.fixture
def build(tmp_path):
    """Compiles C++ text into a function that runs it on a device of a given size."""

    def compile_text(text, folder, *flags):
        program = tmp_path / "program"
        command = ["g++", "-std=c++17", *WARNINGS, f"-I{folder}", "-isystem", MOCK, *flags]
        done = subprocess.run(
            [*command, "-xc++", "-", "-o", program], input=text, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

        def run(*arguments, cores=4, ub_bytes=192 * 1024, stdin=None):
            device = {"MOCK_CORES": str(cores), "MOCK_UB_BYTES": str(ub_bytes)}
            return subprocess.run(
                [program, *arguments],
                input=stdin,
                env=os.environ | device,
                capture_output=True,
                text=True,
                timeout=120,
            )

        return run

    return compile_text


@pytest.fixture
def spec_file(tmp_path):
    def write(text):
        (path := tmp_path / "spec.op").write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def direct_program(tmp_path, build):
    """Emits a spec, puts each of `steps` in the place of one Trap in turn, and builds `main`."""

    def emit_and_build(spec, *steps, arch="2201"):
        folder = opdsl.emit_spec(spec, tmp_path / "project", arch=arch, tier="skeleton").folder
        for kernel in folder.glob("op_kernel/variant_*.h"):
            text = kernel.read_text(encoding="utf-8")
            for step in steps:
                text = text.replace("AscendC::Trap();", f"{{ {step} }}", 1)
            kernel.write_text(text, encoding="utf-8")
        launches = (folder / "launch.asc").read_text()
        launches = re.sub(r"(\w+)<<<(.*)>>>", r"mock::Launch(\1, \2)", launches)
        flags = ["-DMOCK_LACKS_DATA_COPY_PAD"] if arch == "2002" else []
        return build(launches + '#include "main.cpp"\n', folder, *flags)

    return emit_and_build
