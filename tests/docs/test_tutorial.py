"""The tutorial's commands and edits, in order, give the output that it shows."""

import shutil
from pathlib import Path

import numpy as np
import pytest

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_tutorial_ends_with_a_working_kernel(follow):
    follow(PAGE.read_text(encoding="utf-8"))
    case = Path("lookup/n100000")
    codes = np.fromfile(case / "input/input_codes.bin", np.uint8)
    table = np.fromfile(case / "input/input_table.bin", np.float32)
    assert (case / "actual/output/golden.bin").read_bytes() == table[codes].tobytes()
