"""CANN 8 builds host code as C++11, whereas the CPU model builds it as a later one."""

import shutil
import subprocess
from pathlib import Path

import pytest

import opdsl

STAND_INS = Path(opdsl.__file__).parent / "sim/include"
PRODUCT_AND_NORM = """op t {
  dim M = 64, K = 64
  input a: f16[M, K]
  output y: f32[M, M] = rms_norm(matmul(a, transposed(a), f32))
}"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_tiler_and_the_blocker_are_plain_cpp_11(tmp_path):
    opdsl.emit_spec(opdsl.SpecText(PRODUCT_AND_NORM), tmp_path, tier="fused")
    flags = ["-std=c++11", "-fsyntax-only", "-xc++", "-I.", "-Iop_kernel", f"-I{STAND_INS}"]
    subprocess.run(["g++", *flags, "op_host/t_custom_plan.h"], cwd=tmp_path, check=True)
