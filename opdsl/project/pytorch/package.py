"""The files of a package, and their way to disk."""

from __future__ import annotations

import functools
import keyword
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2

from opdsl.check.inference import InferringSpec
from opdsl.kernel.ascendc.rendering import FILTERS
from opdsl.kernel.target.chips import ARCHS, Target
from opdsl.project import generated_files
from opdsl.project.plan import Plan
from opdsl.project.pytorch import spelling
from opdsl.project.pytorch.coverage import Operator
from opdsl.project.pytorch.reading import fields_of
from opdsl.project.pytorch.schema import Schema, operator_name
from opdsl.project.pytorch.tables import rows_of
from opdsl.project.render import with_kernels
from opdsl.support import templating
from opdsl.support.errors import error
from opdsl.support.resources import TEMPLATES
from opdsl.support.results import EmittedOperator, EmittedVariant
from opdsl.support.version import __version__

_RUNTIME = ("building", "calls", "devices", "operators")
_TAKEN = {"torch", "torch_npu", "opdsl", "numpy", "setuptools", "setup", "csrc", "build", "dist"}
_TORCH_NAMESPACES = {"aten", "prim", "prims", "npu", "atb", "quantized", "inductor", "higher_order"}


@dataclass(frozen=True)
class Part:
    """An operator as text, which another process can hand over."""

    schema: Schema
    stem: str
    table: str  # its Python module
    sources: Mapping[str, str]
    summary: EmittedOperator

    @staticmethod
    def of(operator: Operator) -> Part:
        schema, plan = operator.schema, operator.plan
        variants = tuple(
            EmittedVariant(x.name, x.params, x.kernel.tier, x.kernel.reason) for x in plan.variants
        )
        summary = EmittedOperator(
            schema.name, str(schema), variants, operator.open_settings, plan.left_out
        )
        return Part(schema, plan.stem, _table(operator), _sources(operator), summary)


@dataclass(frozen=True)
class Package:
    name: str
    target: Target
    operators: tuple[Part, ...]
    is_submission: bool = False

    @property
    def namespace(self) -> str:
        """The benchmark would pass over the package's functions for operators of their names."""
        return f"{self.name}_ops" if self.is_submission else self.name


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_]{0,62}[A-Za-z0-9])?", name):
        hint = "use up to 64 letters, digits and `_`, with a letter first and no `_` last"
        raise error(f"--namespace {name!a} cannot name a Python package", hint=hint)
    if keyword.iskeyword(name) or name in {*sys.stdlib_module_names, *_TAKEN, *_TORCH_NAMESPACES}:
        raise error(f"--namespace {name} is taken by Python, PyTorch or the build")


def check_distinct(specs: Sequence[InferringSpec], target: Target) -> None:
    """In Python, on a disk that ignores case, and in C++."""
    seen: dict[str, InferringSpec] = {}
    for spec in specs:
        for name in (operator_name(spec.name).lower(), Plan(spec.name, target, (), {}).op_type):
            if (other := seen.setdefault(name, spec)) is not spec:
                files = f"{other.file.source.name} and {spec.file.source.name}"
                raise error(
                    f"the ops of {files} would get the same name", hint="rename one of them"
                )


def write(package: Package, out: Path, force: bool) -> generated_files.Update:
    return generated_files.update(out, files_of(package), force)


def files_of(package: Package) -> dict[str, str]:
    target = package.target
    context = dict(package=package, target=target, arch=target.arch, version=__version__)
    context["chips"] = {pattern: arch.number for arch in ARCHS for pattern in arch.families}
    templates = {
        "pyproject.toml": "torch/pyproject.toml.j2",
        "setup.py": "torch/setup.py.j2",
        "csrc/CMakeLists.txt": f"torch/cann{target.cann}.cmake.j2",
        f"{package.name}/__init__.py": "torch/init.py.j2",
        f"{package.name}/_target.py": "torch/target.py.j2",
    }
    copies = {f"{package.name}/_{name}.py": f"{name}.py" for name in _RUNTIME}
    copies |= {"MANIFEST.in": "MANIFEST.in", "csrc/npu.cpp": "npu.cpp"}
    if package.is_submission:
        copies |= {name: name for name in ("build.sh", "benchmark.py")}
    files = {path: _rendered(name, **context) for path, name in templates.items()}
    files |= {path: _copied(name) for path, name in copies.items()}
    for each in package.operators:
        files[f"{package.name}/_op_{each.schema.name}.py"] = each.table
        files |= {f"csrc/ops/{each.schema.name}/{path}": x for path, x in each.sources.items()}
    return files


def _table(operator: Operator) -> str:
    rows = rows_of(operator.spec, operator.schema, operator.plan)
    readings = list(dict.fromkeys(row.reading for row in rows))
    return _rendered("torch/operator.py.j2", **vars(operator), rows=rows, readings=readings)


def _sources(operator: Operator) -> dict[str, str]:
    """With CANN 9 each variant is compiled by itself, so that a build can use every core."""
    plan = operator.plan
    rendered = functools.partial(_rendered, plan=plan, arch=plan.target.arch)
    with_cann_9 = replace(plan, target=replace(plan.target, cann=9))
    own = {
        "binding.cpp": rendered("torch/binding.cpp.j2"),
        "opdsl_binding.h": _copied("binding.h"),
        "launch.h": rendered("direct/launch.h.j2"),
        "op_kernel/on_model.cpp": rendered("torch/on_model.cpp.j2", plan=with_cann_9),
    }
    if plan.target.cann == 8:
        own["launch.cpp"] = rendered("direct/launch.j2")
        own[f"op_kernel/{plan.stem}.cpp"] = rendered("direct/entry.cpp.j2")
    for variant in plan.variants if plan.target.cann == 9 else ():
        alone = replace(plan, variants=(variant,))
        own[f"op_kernel/{variant.name}.asc"] = rendered("torch/launches.j2", plan=alone)
    return with_kernels(plan, own)


def _copied(name: str) -> str:
    return (TEMPLATES / "torch" / name).read_text(encoding="utf-8")


def _rendered(name: str, /, **context: object) -> str:
    return _environment().get_template(name).render(context)


@functools.cache
def _environment() -> jinja2.Environment:
    return templating.environment(**FILTERS, literal=spelling.literal, fields=fields_of)
