"""Builds a spec's fused kernels once, and has `verify` judge their runs on the CPU model."""

import itertools

import numpy as np
import pytest

import opdsl
from opdsl import sim


class Bench:
    """One compiled project, for any number of shapes and chips."""

    def __init__(self, spec, folder, arch, **selection):
        self.spec = opdsl.SpecText(spec) if "{" in spec else spec
        self.folders = (folder / str(number) for number in itertools.count())
        self.project = opdsl.emit_spec(
            self.spec, folder / "kernel", arch=arch, tier="fused", **selection
        )
        self.fused = [variant for variant in self.project.variants if variant.tier == "fused"]
        self.program = sim.build(self.project.folder, arch)

    def run(self, cases=(), cores=None, ub_bytes=None, inputs=None, **settings):
        """Runs and verifies what the arguments select. Returns the counters of the last case."""
        out, files = next(self.folders), {}
        for name, values in (inputs or {}).items():
            np.save(files.setdefault(name, out.with_suffix(f".{name}.npy")), values)
        written = opdsl.eval_spec(
            self.spec, out, settings=settings, cases=cases, input_files=files, jobs=1
        )
        for case in written:
            (counters,) = self.program.run([case.folder], cores=cores, ub_bytes=ub_bytes)
            verdict = opdsl.verify_results(case.folder, case.folder / "actual")
            assert verdict.passed, f"{settings} on {cores} cores, {ub_bytes} bytes:\n{verdict}"
        self.case = case.folder
        return counters

    def result(self, dtype, file="golden.bin"):
        return np.fromfile(self.case / "actual" / "output" / file, dtype)

    def least_bytes(self):
        """Each input and each output once."""
        files = [*self.case.glob("input/*.bin"), *self.case.glob("output/*.bin")]
        return sum(file.stat().st_size for file in files)


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    built = {}

    def get(spec, arch="2201", **selection):
        key = (spec, arch, repr(selection))
        if key not in built:
            built[key] = Bench(spec, tmp_path_factory.mktemp("fused"), arch, **selection)
        return built[key]

    return get
