"""The cases that a command selects. For one that has run before, the checker is not loaded."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opdsl.cache import CODE, remembered
from opdsl.check.locating import locate
from opdsl.ir.program import Case, Origin, spell_given


def selected_cases(
    references: Iterable[str | os.PathLike[str]],
    changes: Mapping[str, object],
    patterns: Sequence[str],
) -> list[tuple[Origin, Case]]:
    files = [locate(reference) for reference in references]

    def checked() -> list[tuple[Origin, Case]]:
        from opdsl.check.selection import select
        from opdsl.check.spec import Spec

        selected = select([Spec(file) for file in files], changes, patterns)
        return [(spec.origin, case) for spec, case in selected]

    if any("import" in file.source.text for file in files):  # only parsing shows what else counts
        return checked()
    texts = [(file.path.name, file.source.name, file.source.text) for file in files]
    spelled = {name: spell_given(value) for name, value in changes.items()}
    return remembered(checked, CODE, np.__version__, texts, spelled, list(patterns))
