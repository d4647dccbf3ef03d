"""Checks the text in an editor: its mistakes, and the values that its expressions have."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from opdsl.check.locating import SpecFile
from opdsl.check.modules import Loader
from opdsl.check.scope import POISON, UNASSIGNED
from opdsl.check.spec import Spec
from opdsl.check.undefined_names import check_names
from opdsl.check.values import Value
from opdsl.ir.program import Setting, spell_settings
from opdsl.support.errors import Diagnostic, OpdslError, Source, Span
from opdsl.support.resources import LIBRARY
from opdsl.syntax import tree
from opdsl.syntax.parser import parse_module

_MOST_VARIANTS, _MOST_CASES = 12, 200
# By where a name or an expression starts and ends: each value, with the params that led to it.
Values = dict[tuple[int, int], list[tuple[Value, str]]]


def mistakes_in(path: Path, source: Source) -> tuple[Diagnostic, ...]:
    """Those of `opdsl check`, but a file with no op is one that specs import."""
    try:
        if any(isinstance(statement, tree.Op) for statement in parse_module(source)):
            Spec(SpecFile(path, source)).check()
        elif not path.is_relative_to(LIBRARY):  # whose files see each other's private names
            (loader := Loader()).load(path, source)
            check_names(loader.functions)
    except OpdslError as failure:
        return failure.diagnostics
    return ()


def values_in(path: Path, source: Source) -> Values:
    """The checker goes on after a bad statement, so all that does not depend on one has a value."""
    values: Values = defaultdict(list)

    def note(span: Span, value: Value) -> None:
        if span.source is source and value is not POISON and value is not UNASSIGNED:
            values[span.start, span.end].append((value, params))

    with contextlib.suppress(OpdslError):
        spec = Spec(SpecFile(path, source))
        source = spec.op.span.source  # an equal one, if the tree came from the cache
        variants = {spell_settings(variant): variant for variant in _variants(spec)}
        for params in itertools.islice(variants, _MOST_VARIANTS):
            with contextlib.suppress(OpdslError):
                spec.program_of(variants[params], note)
    return dict(values)


def _variants(spec: Spec) -> Iterator[dict[str, Setting]]:
    with contextlib.suppress(OpdslError):
        yield spec.settings.variant_of(spec.settings.resolve({}))
    with contextlib.suppress(OpdslError):
        for case in itertools.islice(spec.cases.declared, _MOST_CASES):
            yield spec.settings.variant_of(spec.settings.resolve(case.given))
