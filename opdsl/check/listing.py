"""A spec described for people: its settings, its tensors and its cases."""

from __future__ import annotations

import contextlib
import itertools

from opdsl.check.settings import Declared
from opdsl.check.spec import Spec
from opdsl.ir.printer import describe_port
from opdsl.ir.program import spell, spell_settings
from opdsl.support.errors import OpdslError
from opdsl.syntax import tree


def summary(text: str) -> str:
    """The comment that opens a spec, up to its first empty line."""
    comments = itertools.takewhile(lambda line: line.startswith("#"), text.lstrip().splitlines())
    return " ".join(itertools.takewhile(bool, (line.lstrip("#").strip() for line in comments)))


def describe(spec: Spec) -> str:
    programs = [case.program for case in spec.check()]
    switches = [name for name in spec.settings.names("param") if name.startswith("has_")]
    for name in switches:  # or an optional tensor that no case has would not show
        if not any(program.params[name] for program in programs):
            with contextlib.suppress(OpdslError):
                programs.append(spec.program_of({**programs[0].variant, name: True}))
    tensors: dict[str, str] = {}
    for port in (port for program in programs for port in program.ports):
        is_optional = not all(any(p.name == port.name for p in each.ports) for each in programs)
        tensors.setdefault(port.name, describe_port(port) + "  (optional)" * is_optional)
    sections = {
        "Settings": [_setting(setting) for setting in spec.settings.declared.values()],
        "Tensors": list(tensors.values()),
        "Cases": [f"{case.name}  ({spell_settings(case.given)})" for case in spec.cases.declared],
    }
    lines = [": ".join(filter(None, (spec.name, summary(spec.file.source.text))))]
    for title, items in sections.items():
        if items:
            lines += ["", title, *(f"  {item}" for item in items)]
    return "\n".join(lines)


def _option(option: tree.Expression) -> str:
    return option.text if isinstance(option, tree.Name) else option.span.text


def _setting(setting: Declared) -> str:
    written = setting.written
    text = f"{setting.kind} {written.name.text}"
    if written.options:
        text += ": " + " | ".join(map(_option, written.options))
    if written.default:
        return f"{text} = {written.default.span.text}"
    if setting.domain and setting.domain.options:
        return f"{text} = {spell(setting.domain.options[0])}"
    return text
