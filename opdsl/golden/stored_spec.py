"""The spec that a manifest holds, checked again."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from opdsl.check.spec import Spec
from opdsl.check.spec_text import SpecText
from opdsl.ir.program import Case, Setting, spell
from opdsl.support.errors import Mistake, error


def stored_spec(text: str, imports: Mapping[str, str]) -> Spec:
    return _spec(text, tuple(imports.items()))


@functools.lru_cache(maxsize=8)
def _spec(text: str, imports: tuple[tuple[str, str], ...]) -> Spec:
    return Spec(SpecText(text), dict(imports))


def stored_case(spec: Spec, recorded: Mapping[str, object]) -> Case:
    """At the settings that a manifest records."""
    declared = spec.settings.declared
    settings: dict[str, Setting] = {}
    for name in sorted(declared.keys() ^ recorded.keys()):
        raise error(f"the setting {name!r} is {'not recorded' if name in declared else 'unknown'}")
    for name, value in recorded.items():
        domain = declared[name].values
        try:
            # Reading it as `-D` does would drop the spaces at a string's ends.
            is_text = domain.kind is str and not (domain.is_optional and value == "none")
            if isinstance(value, str) and (value in domain.labels or is_text):
                settings[name] = value
            else:
                settings[name] = declared[name].read(spell(value))
        except Mistake as mistake:
            raise error(f"the setting `{name}`: {mistake.message}") from None
    return spec.case_of_given_inputs(settings)
