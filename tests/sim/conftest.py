"""Runs the kernels under kernels/ on the model."""

import functools
from pathlib import Path

import numpy as np
import pytest

from opdsl import sim

KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture(scope="session")
def built():
    return functools.cache(lambda source, arch: sim.build_source(KERNELS / source, arch))


@pytest.fixture
def call(built, tmp_path):
    """Runs a kernel of values.asc on arrays, and returns all of z."""

    def run(name, x, y=(), *, n=None, mode=0, dtype=None, arch="2201", saturates=False):
        x.tofile(tmp_path / "x.bin")
        np.asarray(y).tofile(tmp_path / "y.bin")
        count = x.size if n is None else n
        arguments = [name, str(count), str(mode), *["saturates"] * saturates]
        outcome = built("values.asc", arch).execute(*arguments, folder=tmp_path)
        assert outcome.passed, outcome.messages
        return np.fromfile(tmp_path / "z.bin", dtype or x.dtype)

    return run
