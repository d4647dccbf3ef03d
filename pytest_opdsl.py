"""The pytest plugin: one test for each case of a spec. docs/pytest.md describes it.

Pytest loads it in every project, so it lies outside the package and imports none of it until a test
asks for a case.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import pytest

if TYPE_CHECKING:
    from opdsl.testing import CaseUnderTest

_USAGE = "opdsl(spec, *, cases=(), settings=None)"
_WARNING = "opdsl_warning"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("opdsl").addoption(
        "--opdsl-seed", type=int, default=0, metavar="N", help="Draw other inputs for opdsl_case."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_USAGE}: run once for each case, as opdsl_case")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if not (marker := metafunc.definition.get_closest_marker("opdsl")):
        return
    if "opdsl_case" not in metafunc.fixturenames:
        if marker in metafunc.definition.own_markers:  # a module's marker is not for every test
            _stop(f"{metafunc.definition.name} is marked `opdsl`, but takes no `opdsl_case`")
        return
    if len(marker.args) != 1 or not set(marker.kwargs) <= {"cases", "settings"}:
        _stop(f"{metafunc.definition.name}: the marker is {_USAGE}")

    from opdsl import OpdslError
    from opdsl.testing import collect

    try:
        cases = collect(metafunc.definition.path.parent, *marker.args, **marker.kwargs)
    except OpdslError as failure:
        _stop(str(failure))
    ids = [each.case.name or "default" for each in cases]
    metafunc.parametrize("opdsl_case", cases, ids=ids, indirect=True)


@pytest.fixture
def opdsl_case(request: pytest.FixtureRequest, tmp_path: Path) -> CaseUnderTest:
    """One case of the spec that the test's `opdsl` marker names, written to a folder of its own."""
    if not hasattr(request, "param"):
        _stop(f"`opdsl_case` needs the marker @pytest.mark.{_USAGE}")

    from opdsl import OpdslError
    from opdsl.testing import CaseUnderTest

    try:
        case = CaseUnderTest(request.param, tmp_path / "case", request.config.option.opdsl_seed)
    except OpdslError as failure:
        _stop(str(failure))
    # Not as Python's warnings, which many projects turn into errors.
    request.node.user_properties += [(_WARNING, str(weak)) for weak in case.warnings]
    return case


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """A test that fails has its warnings in its message."""
    lines = [
        f"{report.nodeid}: {text}"
        for report in terminalreporter.stats.get("passed", [])
        for name, text in getattr(report, "user_properties", ())
        if name == _WARNING
    ]
    if lines:
        terminalreporter.section("opdsl warnings", yellow=True)
        terminalreporter.write_line("\n".join(lines))


def _stop(message: str) -> NoReturn:
    raise pytest.fail.Exception(message, pytrace=False) from None
