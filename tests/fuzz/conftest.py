"""`pytest tests/fuzz -s --fuzz-inputs 100000` turns each quick slice into a campaign."""

import fuzzing
import pytest


def pytest_addoption(parser):
    parser.addoption("--fuzz-inputs", type=int, help="how many inputs each fuzz test tries")
    parser.addoption("--fuzz-seed", type=int, default=0, help="the seed of the first input")


@pytest.fixture
def fuzz(pytestconfig):
    """`fuzz(make, read, quick=300)` is `fuzzing.run` on `quick` inputs, or on `--fuzz-inputs`."""

    def run(make, read, quick):
        first, count = map(pytestconfig.getoption, ("fuzz_seed", "fuzz_inputs"))
        return fuzzing.run(make, read, range(first, first + (count or quick)))

    return run
