"""Fixtures for the kernel compiler, none of which needs a C++ compiler."""

import itertools

import interpreted
import pytest

import opdsl


@pytest.fixture
def interpret(tmp_path):
    """From a spec's text or name to `verify`'s verdict on its kernel, run in NumPy.

    Each seed draws other tilings. The verdict is the first that fails, or else the last.
    """
    folders = (tmp_path / str(number) for number in itertools.count())

    def judge(spec, arch="2201", tier="library", cases=(), seeds=range(3), **settings):
        source = opdsl.SpecText(spec) if "{" in spec else spec
        selection = dict(arch=arch, tier=tier, cases=cases, settings=settings, seeds=seeds)
        for verdict, tilings in interpreted.verdicts(source, next(folders), **selection):
            if not verdict.passed:
                print(*tilings, sep="\n")
                break
        return verdict

    return judge
