"""Which cases `-D` and `--case` select."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from opdsl.check.cases import DeclaredCase
from opdsl.check.setting_text import require_ascii
from opdsl.check.spec import Spec
from opdsl.ir.program import Case, Setting, spell, spell_given
from opdsl.support.errors import (
    Diagnostic,
    Mistake,
    OpdslError,
    error,
    suggestion,
    suggestion_or_list,
)


def select(
    specs: Sequence[Spec], changes: Mapping[str, object], patterns: Sequence[str]
) -> list[tuple[Spec, Case]]:
    """With several specs, a change applies to each that has the setting."""
    _check_names(specs, changes, patterns)
    selected = []
    for spec in specs:
        given = _read(spec, changes)
        declared = spec.cases.declared
        named: list[tuple[str | None, Mapping[str, Setting]]]
        if patterns:
            matching = [c for c in declared if any(_matches(c.name, p) for p in patterns)]
            named = [(case.name, _changed(spec, case, given)) for case in matching]
        elif changes or not declared:
            named = [(None, given)]
        else:
            named = [(case.name, case.given) for case in declared]
        selected += [(spec, case) for case in spec.instantiate(named)]
    return selected


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _check_names(
    specs: Sequence[Spec], changes: Mapping[str, object], patterns: Sequence[str]
) -> None:
    owner = " or ".join(spec.name for spec in specs)
    settings = dict.fromkeys(name for spec in specs for name in spec.settings.declared)
    cases = [case.name for spec in specs for case in spec.cases.declared]
    found = [
        Diagnostic(f"-D {name}: not a setting of {owner}", hint=_advice(name, settings))
        for name in changes
        if name not in settings
    ]
    found += [
        Diagnostic(
            f"--case {pattern}: matches no case of {owner}",
            hint=_case_advice(pattern, cases),
        )
        for pattern in patterns
        if not any(_matches(name, pattern) for name in cases)
    ]
    if found:
        raise OpdslError(*found)


def _advice(name: str, settings: Iterable[str]) -> str | None:
    try:
        require_ascii(name)
    except Mistake as mistake:
        return "; ".join(filter(None, (mistake.message, mistake.hint)))
    return suggestion_or_list(name, settings)


def _case_advice(pattern: str, cases: Sequence[str]) -> str:
    plain = unicodedata.normalize("NFKC", pattern)
    if any(_matches(name, plain) for name in cases):
        return f"it has full-width characters; type `{plain}`"
    return suggestion(pattern, cases) or "`opdsl list SPEC` names its cases"


def _read(spec: Spec, changes: Mapping[str, object]) -> dict[str, Setting]:
    given, found = {}, []
    for name, value in changes.items():
        if setting := spec.settings.declared.get(name):
            text = spell_given(value)
            try:
                given[name] = setting.read(text)
            except Mistake as mistake:
                message = f"-D {name}={text}: {mistake.message}"
                found.append(Diagnostic(message, setting.name.span, mistake.hint))
    if found:
        raise OpdslError(*found)
    return given


def _changed(spec: Spec, case: DeclaredCase, changes: Mapping[str, Setting]) -> dict[str, Setting]:
    before = spec.settings.resolve(case.given)
    given = {**case.given, **changes}
    differing = [name for name, value in changes.items() if spell(value) != spell(before[name])]
    renamed = spec.cases.name_of(case, spec.settings.resolve(given)) != case.name
    if renamed or case.settings_beside_labels().intersection(differing):
        flags = " ".join(f"-D {name}={spell(changes[name])}" for name in differing)
        raise error(
            f"{flags} would make the name {case.name} untrue",
            case.block.template.span,
            "leave out --case to get one unnamed case with these settings",
        )
    return given
