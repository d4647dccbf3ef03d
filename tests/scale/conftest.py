import json
from pathlib import Path

import pytest

import opdsl
from opdsl.golden import values

WHOLE = 2**40


@pytest.fixture
def written(tmp_path, monkeypatch, snapshot):
    """Evaluates a spec with a block size, or else whole, and gives the files by path."""
    folders = (tmp_path / f"out{number}" for number in range(100))

    def run(spec, block_size=WHOLE, **options):
        monkeypatch.setattr(values, "BLOCK_SIZE", block_size)
        if " " in spec:  # an op's body, not a stock name
            spec = opdsl.SpecText(f"op example {{\n{spec}\n}}")
        opdsl.eval_spec(spec, out := next(folders), **options)
        return snapshot(out)

    return run


@pytest.fixture
def hashes():
    """What the manifests under a folder list, by path."""

    def read(folder):
        return {
            (path.parent / file["path"]).relative_to(folder).as_posix(): file["sha256"]
            for path in Path(folder).rglob("manifest.json")
            for file in json.loads(path.read_text())["files"]
        }

    return read
