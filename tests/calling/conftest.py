import shutil

import pytest

import opdsl


@pytest.fixture
def op():
    """Loads an op from its body."""
    return lambda body, **how: opdsl.load(opdsl.SpecText(f"op example {{\n{body}\n}}"), **how)


@pytest.fixture
def compiler():
    if not shutil.which("g++"):
        pytest.skip("needs g++")
