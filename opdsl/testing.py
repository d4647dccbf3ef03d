"""A case as the pytest plugin hands it to a test."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from opdsl import SpecText, Verdict, verify_array, verify_results
from opdsl.check.cached_selection import cases_to_evaluate
from opdsl.check.locating import stock_specs
from opdsl.golden import values, writer
from opdsl.golden.folders import PlacedCase
from opdsl.golden.manifest import settings_of
from opdsl.golden.supplied import Supplied
from opdsl.ir.program import Role
from opdsl.numerics.dtypes import Array


def collect(
    beside: Path,
    spec: str | os.PathLike[str],
    cases: str | Iterable[str] = (),
    settings: Mapping[str, object] | None = None,
) -> list[PlacedCase]:
    """The selected cases, checked but not computed. A relative path starts from `beside`."""
    is_path = not isinstance(spec, SpecText) and spec not in stock_specs()
    patterns = [cases] if isinstance(cases, str) else list(cases)
    selected = cases_to_evaluate([beside / spec if is_path else spec], settings or {}, patterns)
    return [PlacedCase(*each, Path()) for each in selected]


class CaseUnderTest:
    def __init__(self, placed: PlacedCase, folder: Path, seed: int) -> None:
        options = writer.Options(seed, Supplied(None, {}), text=False, zeros=False)
        (written,) = writer.Evaluation([placed], folder, options, jobs=1).write()
        self._case = case = placed.case
        self.name, self.folder, self.warnings = case.name, folder, written.warnings
        self.settings = settings_of(case)
        self.files = {port.name: folder / port.file for port in case.program.ports}
        self.result_files = {
            port.name: folder / port.actual for port in case.program.ports if port.actual
        }
        for path in self.result_files.values():
            path.parent.mkdir(parents=True, exist_ok=True)

    def __repr__(self) -> str:
        return f"<case {self.name or 'default'} in {self.folder}>"

    @functools.cached_property
    def inputs(self) -> dict[str, Array]:
        """The logical values, in arrays that the test may change."""
        ports = self._case.program.ports_of(Role.INPUT)
        read = values.compute(self._case, ports, seed=0, supplied=self.files)
        return {each.port.name: each.port.type.dtype.decode(each.logical).copy() for each in read}

    def check(self, results: object, **criteria: Any) -> None:
        """Asserts that the outputs are right: one array, a tuple in their order, or a mapping."""
        __tracebackhide__ = True
        outputs = list(self.result_files)
        if not isinstance(results, Mapping):
            arrays = results if isinstance(results, tuple) else (results,)
            if len(arrays) != len(outputs):
                raise AssertionError(f"the outputs are {outputs}, but {len(arrays)} came")
            results = dict(zip(outputs, arrays, strict=True))
        if set(results) != set(outputs):
            raise AssertionError(f"the outputs are {outputs}, but {list(results)} came")
        verdicts = [verify_array(self.folder, name, results[name], **criteria) for name in outputs]
        _assert_passed(Verdict(tuple(file for verdict in verdicts for file in verdict.files)))

    def check_files(self, **criteria: Any) -> None:
        """Asserts that each of `result_files` is there, and right."""
        __tracebackhide__ = True
        _assert_passed(verify_results(self.folder, **criteria))


def _assert_passed(verdict: Verdict) -> None:
    __tracebackhide__ = True
    if not verdict.passed:
        raise AssertionError(f"{verdict.summary}\n" + "\n".join(map(str, verdict.files)))
