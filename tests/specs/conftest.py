import itertools

import pytest
from spec_oracles import CaseFiles

import opdsl


@pytest.fixture
def evaluate(tmp_path):
    """Evaluates one case of a stock spec. `inputs` maps tensors to the arrays in their files."""
    numbers = itertools.count()

    def run(spec, inputs=None, cases=(), **settings):
        folder = tmp_path / str(next(numbers))
        files = {name: tmp_path / f"{name}.bin" for name in inputs or {}}
        for name, path in files.items():
            path.write_bytes(inputs[name].tobytes())
        opdsl.eval_spec(spec, folder, settings=settings, cases=cases, flat=True, input_files=files)
        return CaseFiles(folder)

    return run
