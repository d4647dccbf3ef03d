"""Cases on disk, whose inputs and results a test handles as a user's harness would."""

import itertools

import numpy as np
import pytest

import opdsl


class Made:
    def __init__(self, folder):
        self.folder = folder

    def input(self, name, dtype=np.float32, shape=-1):
        return np.fromfile(self.folder / f"input/input_{name}.bin", dtype).reshape(shape)

    def golden(self, dtype=np.float32, shape=-1):
        return np.fromfile(self.folder / "output/golden.bin", dtype).reshape(shape)

    def judge(self, result, **options):
        """The verdict on the first output."""
        (self.folder / "output/output.bin").write_bytes(np.asarray(result).tobytes())
        return opdsl.verify_results(self.folder, **options).files[0]


@pytest.fixture
def made(workdir):
    """Evaluates a stock spec, the body of an op, or a text with an op in it."""
    numbers = itertools.count()

    def make(spec, **settings):
        text = spec if "\nop " in spec else f"op test {{\n{spec}\n}}"
        source = opdsl.SpecText(text) if " " in spec else spec
        (case,) = opdsl.eval_spec(source, f"case{next(numbers) or ''}", settings=settings)
        return Made(case.folder)

    return make
