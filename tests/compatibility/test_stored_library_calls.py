"""A manifest names library functions, so a later library must still bound the stored goldens."""

import shutil
from pathlib import Path

import numpy as np

import opdsl

STORED = Path(__file__).parent / "library_1"
FILES = {"golden.bin": np.float16, "golden_normalised.bin": np.float32}


def test_a_less_exact_golden_keeps_its_bounds(workdir):
    shutil.copytree(STORED, workdir, dirs_exist_ok=True)
    opdsl.eval_spec("rounded.op", "new", inputs="case")
    for factor, passes in (1, True), (1.25, False):
        for name, dtype in FILES.items():
            result = np.fromfile(Path("new/output", name), dtype) * dtype(factor)
            result.tofile(Path("case/output", name.replace("golden", "output")))
        files = opdsl.verify_results("case").files
        assert [(file.passed, bool(file.differing)) for file in files] == [(passes, True)] * 2
        assert all(file.passed or file.wrong for file in files)
