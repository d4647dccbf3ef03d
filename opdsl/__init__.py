"""One spec for an Ascend operator's golden data, kernel and host tiling.

With `opdsl.sim` and `opdsl.testing`, these names are all of the public interface. A spec is a path,
the name of a stock spec or a `SpecText`. Bad input raises `OpdslError`.
"""

import importlib
from typing import TYPE_CHECKING

from opdsl.api.commands import (
    check_spec,
    describe_kernel,
    describe_spec,
    emit_spec,
    eval_spec,
    export_spec,
    import_prototype,
    list_specs,
    run_spec,
    verify_array,
    verify_results,
)
from opdsl.api.editing import serve_editor
from opdsl.api.estimating import estimate_spec
from opdsl.api.packages import emit_package
from opdsl.check.spec_text import SpecText
from opdsl.support.errors import Diagnostic, OpdslError
from opdsl.support.estimates import CostlyLine, Estimate, Pipe
from opdsl.support.results import (
    CheckedSource,
    CheckedSpec,
    EmittedOperator,
    EmittedPackage,
    EmittedProject,
    EmittedVariant,
    ExportedSpec,
    ImportedSpec,
    WeakGolden,
    WrittenCase,
)
from opdsl.support.version import __version__

if TYPE_CHECKING:
    from opdsl.api.calling.operator import Operator, load
    from opdsl.run.report import CaseRun, RunReport
    from opdsl.sim.counters import CoreCounters, Counters
    from opdsl.sim.timeline import Step, Timeline
    from opdsl.verify.verdict import Cause, FileVerdict, StandardResult, Verdict, WrongElement

# These would have `import opdsl` load NumPy, and much of the compiler.
_LOADED_ON_USE = {
    "api.calling.operator": ("Operator", "load"),
    "run.report": ("CaseRun", "RunReport"),
    "sim.counters": ("CoreCounters", "Counters"),
    "sim.timeline": ("Step", "Timeline"),
    "verify.verdict": ("Cause", "FileVerdict", "StandardResult", "Verdict", "WrongElement"),
}

__all__ = [
    "CaseRun",
    "Cause",
    "CheckedSource",
    "CheckedSpec",
    "CoreCounters",
    "CostlyLine",
    "Counters",
    "Diagnostic",
    "EmittedOperator",
    "EmittedPackage",
    "EmittedProject",
    "EmittedVariant",
    "Estimate",
    "ExportedSpec",
    "FileVerdict",
    "ImportedSpec",
    "OpdslError",
    "Operator",
    "Pipe",
    "RunReport",
    "SpecText",
    "StandardResult",
    "Step",
    "Timeline",
    "Verdict",
    "WeakGolden",
    "WrittenCase",
    "WrongElement",
    "__version__",
    "check_spec",
    "describe_kernel",
    "describe_spec",
    "emit_package",
    "emit_spec",
    "estimate_spec",
    "eval_spec",
    "export_spec",
    "import_prototype",
    "list_specs",
    "load",
    "run_spec",
    "serve_editor",
    "verify_array",
    "verify_results",
]


def __getattr__(name: str) -> object:
    for module, names in _LOADED_ON_USE.items():
        if name in names:
            return getattr(importlib.import_module(f"opdsl.{module}"), name)
    raise AttributeError(f"module 'opdsl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
