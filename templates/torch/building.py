"""Compiles a library for each operator. None of them includes or links PyTorch."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def build(sources, out, device, operators, arch, scratch=None):
    """`operators` maps the folders under `sources/ops` to the stems of their libraries."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as waiting:
        if device == "model":
            built = _for_the_model(sources, operators, arch)
        else:
            built = _for_the_npu(sources, operators, Path(scratch or waiting, "cmake"))
        for stem, library in zip(operators.values(), built, strict=True):
            Path(shutil.copy(library, Path(waiting, stem))).replace(out / f"lib{stem}.so")


def _for_the_model(sources, operators, arch):
    from opdsl import sim

    files = "binding.cpp", "op_kernel/on_model.cpp"
    return [sim.build_library(sources / "ops" / name, files, arch) for name in operators]


def _for_the_npu(sources, operators, folder):
    if not os.environ.get("ASCEND_HOME_PATH"):
        raise RuntimeError("ASCEND_HOME_PATH is not set; source CANN's set_env.sh")
    if not shutil.which("cmake"):
        raise RuntimeError("the build needs CMake 3.16 or later, and there is no `cmake` on PATH")
    jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
    sources, folder = sources.absolute(), folder.absolute()
    subprocess.run(["cmake", "-S", sources, "-B", folder, "-DCMAKE_BUILD_TYPE=Release"], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", jobs], check=True)
    return [folder / "libraries" / f"lib{stem}.so" for stem in operators.values()]
