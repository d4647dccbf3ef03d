"""Which definition each name has at a place. It is read off the text, so it holds in any branch."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from opdsl.check.builtins import BUILTINS
from opdsl.check.domains import WORDS
from opdsl.check.functions import Builtin
from opdsl.check.sources import read_source
from opdsl.editing.mending import mended
from opdsl.ir.program import spell
from opdsl.numerics.dtypes import BY_SPELLING
from opdsl.support.errors import OpdslError, Source, Span
from opdsl.support.resources import LIBRARY
from opdsl.syntax import tree
from opdsl.syntax.parser import parse_module

_DECLARED = ("dim", "param", "attr", "input", "output", "extra", "draw")


@dataclass(frozen=True)
class Definition:
    name: str
    kind: str  # the keyword that declares it, or `value`, `constant` or `dtype`
    span: Span | None = None  # of the name; what is built in has none
    heading: str = ""  # as a spec would declare it
    comment: str = ""
    parameters: tuple[str, ...] = ()
    members: Mapping[str, Definition] = field(default_factory=dict)


Names = dict[str, Definition]


def visible(statements: tree.Block, folder: Path, offset: int) -> Names:
    names = dict(library_names())
    for statement in statements:
        if isinstance(statement, tree.Import):
            names |= _imported(statement, folder)
    names |= _top_level(statements)
    own: Names = {}
    for statement in (each for each in statements if touches(each.span, offset)):
        if isinstance(statement, tree.Function):
            _bind(own, [parameter.name for parameter in statement.parameters])
        if isinstance(statement, tree.Op):
            own |= {each.name: each for each in _settings(statement)}
        _enter(getattr(statement, "body", ()), offset, own)
        for node in itertools.chain.from_iterable(tree.levels(statement)):
            if (generator := getattr(node, "generator", None)) and touches(node.span, offset):
                own |= {name.text: _value(name) for name in generator.targets}
    return names | own


def touches(span: Span, offset: int) -> bool:
    return span.start <= offset <= span.end


def imported_path(statement: tree.Import, folder: Path) -> Path:
    return folder / "".join(part for part in statement.path.parts if isinstance(part, str))


def _enter(block: tree.Block, offset: int, names: Names) -> None:
    """Adds what the statements define up to `offset`. A name's own value cannot see it."""
    for statement in itertools.takewhile(lambda each: each.span.start <= offset, block):
        is_past = offset > statement.span.end
        match statement:
            case tree.Assign(targets=targets):
                _bind(names, [x for x in targets if is_past or touches(x.span, offset)])
            case tree.Collect(target=target) if is_past or touches(target.span, offset):
                _bind(names, [target])
            case tree.Tensor(role=role, name=name) if is_past or touches(name.span, offset):
                heading = statement.span.text.partition("\n")[0]
                names[name.text] = _declared(name, role, heading, statement.span)
            case tree.If(_, _, then, otherwise):
                is_in_else = not is_past and otherwise and otherwise[0].span.start <= offset
                _enter(otherwise if is_in_else else then + otherwise, offset, names)
            case tree.For(_, targets, _, body):
                _bind(names, targets)
                _enter(body, offset, names)
            case tree.Loop(_, _, _, counter, body):
                _bind(names, [counter] if counter else [])
                _enter(body, offset, names)


def _bind(names: Names, targets: Sequence[tree.Name]) -> None:
    for target in targets:
        if target.text not in names or names[target.text].kind not in _DECLARED:
            names[target.text] = _value(target)


def _value(name: tree.Name) -> Definition:
    return Definition(name.text, "value", name.span)


def _declared(name: tree.Name, kind: str, heading: str, statement: Span) -> Definition:
    return Definition(name.text, kind, name.span, " ".join(heading.split()), _comment(statement))


def _settings(op: tree.Op) -> Iterator[Definition]:
    for line in op.body:
        if isinstance(line, tree.Settings):
            for each in line.settings:
                yield _declared(each.name, line.kind, f"{line.kind} {_spelt(each)}", line.span)


def _spelt(setting: tree.Setting) -> str:
    options = " | ".join(option.span.text for option in setting.options)
    default = f" = {setting.default.span.text}" if setting.default else ""
    return setting.name.text + f": {options}" * bool(options) + default


def _comment(statement: Span) -> str:
    """The lines of comment just above it."""
    *above, before = statement.source.text[: statement.start].split("\n")
    lines = itertools.takewhile(lambda line: line.startswith("#"), map(str.strip, reversed(above)))
    return "" if before.strip() else "\n".join(re.sub("^# ?", "", x) for x in [*lines][::-1])


def _top_level(statements: tree.Block) -> Names:
    names = {}
    for statement in statements:
        match statement:
            case tree.Function(span, name, parameters, _):
                spelt = [*map(_spelt, parameters)]
                names[name.text] = _function(name.text, spelt, name.span, _comment(span))
            case tree.Assign(span, targets, _):
                heading = span.text.partition("\n")[0]
                names |= {name.text: _declared(name, "constant", heading, span) for name in targets}
    return names


def _exported(statements: tree.Block) -> Names:
    return {name: each for name, each in _top_level(statements).items() if name[0] != "_"}


def _function(name: str, parameters: list[str], span: Span | None, comment: str) -> Definition:
    heading = f"fn {name}({', '.join(parameters)})"
    return Definition(name, "fn", span, heading, comment, tuple(parameters))


def _imported(statement: tree.Import, folder: Path) -> Names:
    path = imported_path(statement, folder)
    try:
        members = _exported(mended(read_source(path, str(path)))[1])
    except (OpdslError, ValueError):  # the latter, for a path with a null character
        members = {}
    if not (alias := statement.alias):
        return members
    heading = statement.span.text
    return {alias.text: Definition(alias.text, "import", alias.span, heading, members=members)}


@functools.cache
def library_names() -> Names:
    names = {name: Definition(name, "dtype") for name in BY_SPELLING}
    names |= {name: Definition(name, "constant") for name in (*WORDS, "inf", "nan")}
    names |= {name: _built_in(each) for name, each in BUILTINS.items()}
    for path in sorted(LIBRARY.glob("*.op")):
        names |= _exported(parse_module(Source(str(path), path.read_text(encoding="utf-8"))))
    return names | {"std": Definition("std", "import", members=names)}


def _built_in(function: Builtin) -> Definition:
    declared = inspect.signature(function.implementation).parameters
    parameters = []
    for each in function.parameters:
        default = declared[each.name].default
        shown = default.value if isinstance(default, Enum) else default
        parameters.append(f"{each.name} = {spell(shown)}" if each.is_optional else each.name)
    return _function(function.name, parameters, None, "")
