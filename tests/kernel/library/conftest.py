"""Runs one compiled kernel on many shapes and chip sizes, against the goldens."""

import itertools
import re

import pytest

import opdsl
from opdsl import sim
from opdsl.support.resources import SPECS


@pytest.fixture
def stock():
    """A stock spec with one block of cases in place of its own."""

    def with_cases(name, *settings):
        text = (SPECS / f"{name}.op").read_text()
        block = "\n".join(settings)
        return text[: text.index("\n  cases ")] + f'\n  cases "case_{{index}}" {{\n{block}\n}}\n}}'

    return with_cases


@pytest.fixture
def emitted(tmp_path):
    """The variants that a spec's text gets."""
    folders = (tmp_path / f"project_{number}" for number in itertools.count())

    def emit(text, **arguments):
        return opdsl.emit_spec(opdsl.SpecText(text), next(folders), **arguments)

    return emit


@pytest.fixture
def built(tmp_path, emitted):
    """A spec's program, which must use the library or the cube, and its cases' folders."""

    def build(text, arch="2201", options=()):
        project = emitted(text, arch=arch, options=options)
        assert {variant.tier for variant in project.variants} <= {"library", "fused"}, (
            project.variants
        )
        for variant in project.variants:
            assert re.search("calls |on the cube cores", variant.reason), variant
        cases = opdsl.eval_spec(opdsl.SpecText(text), tmp_path / "cases", jobs=1)
        return sim.build(project.folder, arch), [case.folder for case in cases]

    return build


@pytest.fixture
def passes(built):
    """Runs every case on each (cores, buffer size). Returns the counters of the first of these."""

    def run(text, arch="2201", options=(), chips=((None, None), (3, 24 * 1024)), padding=True):
        program, folders = built(text, arch, options)
        counters = []
        for cores, ub_bytes in chips:
            counters.append(program.run(folders, cores=cores, ub_bytes=ub_bytes))
            for folder in folders:
                verdict = opdsl.verify_results(folder, folder / "actual", padding=padding)
                assert verdict, f"{cores} cores, {ub_bytes} bytes: {verdict}"
        return counters[0]

    return run
