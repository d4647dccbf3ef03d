"""The tutorial's commands and edits, in order, give the output that it shows."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

TEXT = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def test_the_tutorial_makes_a_working_kernel(follow):
    follow(TEXT, but=["pip install", "import torch"])
    x = np.fromfile("lse/64x1000/input/input_x.bin", np.float16).reshape(64, 1000)
    y = np.fromfile("lse/64x1000/actual/output/golden.bin", np.float32)
    np.testing.assert_allclose(y, np.logaddexp.reduce(x.astype(np.float64), -1), rtol=1e-6)


@pytest.mark.torch
def test_pytorch_calls_the_tutorials_kernel(follow, monkeypatch):
    site = Path("site").resolve()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for option, value in dict(TARGET=site, NO_DEPS=1, NO_INDEX=1).items():
        monkeypatch.setenv(f"PIP_{option}", str(value))
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    follow(TEXT, but=["opdsl run", "variant_default.h"])
    assert site in Path(sys.modules.pop("mine").__file__).parents
