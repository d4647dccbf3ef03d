"""A spec that has been read, and the checked cases that come from it."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from opdsl.check.budget import GaveUp, check_elements
from opdsl.check.builder import Watcher
from opdsl.check.cases import Cases
from opdsl.check.locating import SpecFile, locate
from opdsl.check.lowering import Lowered, lower
from opdsl.check.members import member_lists
from opdsl.check.modules import Loader
from opdsl.check.pruning import pruned
from opdsl.check.setting_facts import setting_facts
from opdsl.check.settings import Settings
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.outlines import flattened
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.sources import RELATIONS, Relation, settings_in
from opdsl.ir.program import (
    Case,
    Origin,
    Program,
    Purpose,
    Setting,
    SettingFacts,
    spell,
    spell_settings,
)
from opdsl.ir.sizes import Shape
from opdsl.support.cache import CODE, digest, remembered
from opdsl.support.errors import Diagnostic, Mistake, OpdslError, Span, error

_MOST_FAILED_PROGRAMS = 3  # each takes a whole check, and most often has the same mistake


class Spec:
    def __init__(
        self, reference: str | os.PathLike[str] | SpecFile, imports: Mapping[str, str] | None = None
    ) -> None:
        file = reference if isinstance(reference, SpecFile) else locate(reference)
        loader = Loader(imports)
        self._module = loader.load(file.path, file.source)
        self.functions = loader.functions
        if not self._module.ops:
            start = Span(self._module.source, 0, 0)
            raise error("this file has no op", start, "a spec is `op name { ... }`")
        self.op, *others = self._module.ops
        if others:
            raise error("a file holds one op", others[0].name.span, "share code with `import`")
        self.name = self.op.name.text
        self.file, self.imported = file, loader.imported
        self.scope = self._module.scope
        self.settings = Settings(self.op, self.scope)
        # NumPy folds the constants, and a program's spans hold the names of its sources.
        sources = [(source.name, source.text) for source in loader.sources]
        self.digest = digest(CODE, np.__version__, sources, loader.imported)
        self.cases = Cases(self.op, self.settings, self.digest)
        self._programs: dict[tuple[str, ...], Lowered | OpdslError] = {}
        self._failed_programs = 0

    @functools.cached_property
    def origin(self) -> Origin:
        """What may be stored with a case, and so handed to others."""
        return Origin(self.name, self.file.path.name, *pruned(self._module))

    @functools.cached_property
    def _facts(self) -> dict[str, SettingFacts]:
        return setting_facts(self.op, self.settings)

    def check(self) -> list[Case]:
        """The defaults, if every setting has one, and then each declared case."""
        from opdsl.check.undefined_names import check_names

        declared = [(case.name, case.given) for case in self.cases.declared]
        with_defaults = self.settings.have_defaults or not declared
        cases = self.instantiate([(None, {}), *declared] if with_defaults else declared)
        check_names(self.functions)
        return cases

    def instantiate(self, named: Iterable[tuple[str | None, Mapping[str, Setting]]]) -> list[Case]:
        """Checks cases, given their names and settings. A mistake is shown with its first case."""
        cases = []
        found: dict[object, Diagnostic] = {}
        for name, given in named:
            try:
                cases.append(self._case(name, given, Purpose.INPUTS))
            except OpdslError as failure:
                where = [f"in case {name}"] if name else []
                for diagnostic in failure.diagnostics:
                    found.setdefault(diagnostic.span, diagnostic.noting(*where))
                if isinstance(failure, GaveUp) or self._failed_programs >= _MOST_FAILED_PROGRAMS:
                    break
        if found:
            raise OpdslError(*found.values())
        return cases

    def case_of_given_inputs(self, given: Mapping[str, Setting]) -> Case:
        """Its inputs exist already, so their distributions do not limit it."""
        return self._case(None, given, Purpose.SIDE_FILES)

    def _case(self, name: str | None, given: Mapping[str, Setting], least: Purpose) -> Case:
        values = self.settings.resolve(given)
        lowered = self._lowered(values)
        _check_requirements(case := Case(name, lowered.program, values), least)
        return replace(case, most_elements=_check_shapes(case, lowered.shapes))

    def program_of(self, variant: Mapping[str, Setting], watcher: Watcher | None = None) -> Program:
        """For any params and outlines, which may give the items of a list other names.

        It is for a kernel, and makes no inputs.
        """
        scope, facts = self.scope, self._facts
        return lower(
            self.op, scope, self.settings, facts, variant, makes_inputs=False, watcher=watcher
        ).program

    @functools.cached_property
    def member_lists(self) -> tuple[str, ...]:
        lists = [name for name, setting in self.settings.declared.items() if setting.has_outline]
        return member_lists(self.op, self.scope, lists)

    def _lowered(self, values: Mapping[str, Setting]) -> Lowered:
        variant = self.settings.variant_of(values)
        key = tuple(map(spell, variant.values()))
        if key not in self._programs:
            try:
                self._programs[key] = remembered(
                    lambda: lower(self.op, self.scope, self.settings, self._facts, variant),
                    self.digest,
                    variant,
                )
            except OpdslError as failure:
                self._failed_programs += 1
                notes = [f"with {spell_settings(variant)}"] if variant else []
                self._programs[key] = type(failure)(
                    *(d.noting(*notes) for d in failure.diagnostics)
                )
        if isinstance(lowered := self._programs[key], OpdslError):
            raise lowered.with_traceback(None)  # or it would grow with each case
        return lowered


def _holds(condition: Node, bindings: Bindings) -> bool:
    """Most conditions relate sizes, and need no arrays."""
    match condition.primitive:
        case Relation(left, relation, right):
            return bool(RELATIONS[relation](*bindings.sizes((left, right))))
        case Elementwise("&"):
            return all(_holds(operand, bindings) for operand in condition.operands)
    return bool(interpret([condition], bindings)[0])


def _check_requirements(case: Case, least: Purpose) -> None:
    """Stops at the first that fails, since later ones may divide by what it guards."""
    bindings = case.bindings
    for requirement in case.program.requirements:
        binds = requirement.binds_cases and requirement.purpose >= least
        if binds and not _holds(requirement.condition, bindings):
            parts = (
                p if isinstance(p, str) else p.evaluate(bindings.dims) for p in requirement.message
            )
            failure = replace(requirement.site, message="".join(map(str, parts)))
            raise _with_settings(failure, case, settings_in(requirement.condition))


def _check_shapes(case: Case, shapes: Mapping[Shape, Span]) -> int:
    """Gives the most elements that any of them has."""
    bindings, most = case.bindings, 0
    for shape, span in shapes.items():
        try:
            check_elements(sizes := bindings.sizes(shape))
        except ZeroDivisionError:  # in drawing an input that is given instead
            continue
        except Mistake as mistake:
            dims = {dim for size in shape for dim in size.dims}
            raise _with_settings(Diagnostic(mistake.message, span), case, dims) from None
        most = max(most, math.prod(sizes))
    return most


def _with_settings(failure: Diagnostic, case: Case, names: set[str]) -> OpdslError:
    values = {
        n: value for n, value in case.settings.items() if flattened({n: value}).keys() & names
    }
    return OpdslError(failure.noting(f"with {spell_settings(values)}") if values else failure)
