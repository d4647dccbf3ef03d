"""The cases that a command selects. For an `eval` that has run before, no checker is loaded.

Loading it would add a quarter to the time of a small case, which would then miss its target.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opdsl.check.locating import SpecFile, locate
from opdsl.ir.program import Case, Origin, spell_given, variants_of
from opdsl.support.cache import CODE, remembered


def cases_to_emit(
    references: Iterable[str | os.PathLike[str] | SpecFile],
    changes: Mapping[str, object],
    patterns: Sequence[str],
) -> list[tuple[Origin, Case]]:
    from opdsl.check.selection import select
    from opdsl.check.spec import Spec

    selected = select([Spec(reference) for reference in references], changes, patterns)
    return [(spec.origin, case) for spec, case in selected]


def cases_to_evaluate(
    references: Iterable[str | os.PathLike[str]],
    changes: Mapping[str, object],
    patterns: Sequence[str],
) -> list[tuple[Origin, Case]]:
    """Checked, and without the library calls that only `emit` needs."""
    files = [locate(reference) for reference in references]

    def checked() -> list[tuple[Origin, Case]]:
        from opdsl.ir.merging import on_one_graph

        selected = cases_to_emit(files, changes, patterns)
        lean = on_one_graph(variants_of(case for _, case in selected))
        return [(spec, replace(case, program=lean[case.program])) for spec, case in selected]

    texts = [(file.path.name, file.source.name, file.source.text) for file in files]
    # What an import reads is not in the key, so then only the parts of the work are cached.
    if remembered(lambda: any(map(_has_imports, files)), CODE, "has imports", texts):
        return checked()
    spelled = {name: spell_given(value) for name, value in changes.items()}
    return remembered(checked, CODE, np.__version__, texts, spelled, list(patterns))


def _has_imports(file: SpecFile) -> bool:
    from opdsl.syntax import parser, tree

    return any(isinstance(each, tree.Import) for each in parser.parse_module(file.source))
