import itertools

import numpy as np
import pytest

import opdsl


@pytest.fixture
def files(tmp_path):
    """Evaluates a stock spec, or the body of an op. Gives the bytes of each file, by its stem."""
    numbers = itertools.count()

    def run(spec, inputs=None, **settings):
        folder = tmp_path / str(next(numbers))
        if not spec.isidentifier():
            path = tmp_path / "t.op"
            path.write_text(f"op t {{\n{spec}\n}}")
            spec = path
        given = {name: tmp_path / f"{name}.bin" for name in inputs or {}}
        for name, path in given.items():
            path.write_bytes(np.asarray(inputs[name]).tobytes())
        opdsl.eval_spec(spec, folder, settings=settings, input_files=given)
        return {path.stem: path.read_bytes() for path in folder.rglob("*.bin")}

    return run
