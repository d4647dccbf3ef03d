"""One state of a file in an editor, and the answers about a place in it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from opdsl.check import access
from opdsl.check.builder import Builder
from opdsl.check.sources import source_of
from opdsl.check.values import Callee, Namespace, Real, Value, show
from opdsl.editing import checking, definitions
from opdsl.editing.definitions import Definition, Names, touches
from opdsl.editing.mending import code_of, mended
from opdsl.ir.nodes import Node
from opdsl.support.errors import Diagnostic, OpdslError, Source, Span
from opdsl.syntax import tree
from opdsl.syntax.lines import LOOP_WORDS, STATEMENT_WORDS

_MOST_SHOWN, _WIDEST_VALUE = 6, 200
# The first argument of a step in an `as` or `~` clause is the tensor, and is not written.
_BEFORE_A_STEP = re.compile(r"\s*(input|output|extra|draw)\s[^=]*(~|\bas\s)([^=]*,)?\s*")


@dataclass(frozen=True)
class Hover:
    span: Span
    code: str
    comment: str


@dataclass(frozen=True)
class OpenCall:
    function: Definition
    argument: int


class Document:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._refusal: tuple[Diagnostic, ...] = ()
        try:
            self.source = source_of(text, str(path))
        except OpdslError as failure:
            self.source, self._refusal = Source(str(path), ""), failure.diagnostics
        self._text, self._code = self.source.text, code_of(self.source.text)

    def mistakes(self) -> list[Diagnostic]:
        """Each has a place in this file."""
        return [*map(self._placed, self._refusal or checking.mistakes_in(self.path, self.source))]

    def definition(self, offset: int) -> Span | None:
        for statement in self._imports:
            if touches(statement.path.span, offset):
                path = definitions.imported_path(statement, self.path.parent)
                return Span(Source(str(path), ""), 0, 0)
        found = self._resolved(self._word(offset))
        return found.span if found else None

    def hover(self, offset: int) -> Hover | None:
        """Of a name, or else of the innermost expression, as that of an operator is."""
        span = self._word(offset)
        if found := self._resolved(span):
            lines = self._shown(f"{span.text}: ", self._values_of(span, found))
            code = "\n".join(filter(None, [found.heading, *lines]))
            return Hover(span, code, found.comment) if code else None
        around = [place for place in self._values if place[0] <= offset < place[1]]
        if not around or not self._code[offset : offset + 1].strip():
            return None
        place = min(around, key=lambda place: place[1] - place[0])
        code = "\n".join(self._shown("", self._values[place]))
        return Hover(Span(self.source, *place), code, "") if code else None

    def completions(self, offset: int) -> list[Definition]:
        start = self._word(offset).start
        line = self._line_before(start)
        if line and code_of(line + "a")[-1] != "a":  # in a string or a comment
            return []
        if line.endswith("."):
            return [*self._members(self._word(start - 1)).values()]
        found = [*self._visible(start).values()]
        if not line.strip():
            found += [Definition(word, "keyword") for word in sorted(STATEMENT_WORDS | LOOP_WORDS)]
        elif (call := self.open_call(start)) and line.rstrip().endswith(("(", ",")):
            for each in call.function.parameters[call.argument :]:
                found.append(Definition(f"{_name_of(each)} = ", "argument", heading=each))
        return found

    def open_call(self, offset: int) -> OpenCall | None:
        """The innermost call whose `(` is before `offset` and whose `)` is not."""
        opened: list[list[int]] = []  # for each bracket, its place and those of its commas
        for mark in re.finditer(r"[][(),{}]", self._code[:offset]):
            if mark[0] in "([{":
                opened.append([mark.start()])
            elif opened and mark[0] == ",":
                opened[-1].append(mark.start())
            elif opened:
                opened.pop()
        for marks in reversed(opened):
            word = self._word(marks[0])
            if self._code[marks[0]] != "(" or not (callee := self._named(word)):
                continue
            if callee.kind != "fn":
                return None
            names = [*map(_name_of, callee.parameters)]
            keyword = re.match(r"\s*(\w+)\s*=(?!=)", self._code[marks[-1] + 1 :])
            if keyword and keyword[1] in names:
                return OpenCall(callee, names.index(keyword[1]))
            is_step = _BEFORE_A_STEP.fullmatch(code_of(self._line_before(word.start)))
            return OpenCall(callee, len(marks) - 1 + bool(is_step and len(opened) <= 2))
        return None

    # Names

    @functools.cached_property
    def _mended(self) -> tuple[Source, tree.Block]:
        return mended(self.source)

    @property
    def _imports(self) -> list[tree.Import]:
        return [each for each in self._mended[1] if isinstance(each, tree.Import)]

    def _line_before(self, offset: int) -> str:
        return self._text[self._text.rfind("\n", 0, offset) + 1 : offset]

    def _word(self, offset: int) -> Span:
        """It is empty if there is none at `offset`."""
        before = re.match(r"\w*", self._line_before(offset)[::-1], re.ASCII)
        after = re.match(r"\w*", self._text[offset:], re.ASCII)
        assert before and after
        return Span(self.source, offset - before.end(), offset + after.end())

    def _visible(self, offset: int) -> Names:
        return definitions.visible(self._mended[1], self.path.parent, offset)

    def _named(self, word: Span) -> Definition | None:
        if not word.text or self._code[word.start] == " ":  # or it is in a comment
            return None
        if not self._text.endswith(".", 0, word.start):
            return self._visible(word.start).get(word.text)
        owner = self._visible(word.start).get(self._word(word.start - 1).text)
        return owner.members.get(word.text) if owner else None

    def _resolved(self, word: Span) -> Definition | None:
        """The name of an argument leads to its function."""
        is_keyword = word.text and re.match(r" *=(?!=)", self._code[word.end :])
        call = self.open_call(word.start) if is_keyword else None
        if call and word.text in map(_name_of, call.function.parameters):
            return call.function
        return self._named(word)

    def _members(self, owner: Span) -> Names:
        if not (found := self._named(owner)):
            return {}
        known = [value for value, _ in self._values_of(owner, found)[:1]]
        names = [name for value in known for name in access.members_of(Builder(owner), value)]
        return {name: Definition(name, "member") for name in names} | dict(found.members)

    def _placed(self, mistake: Diagnostic) -> Diagnostic:
        if mistake.span and mistake.span.source.name == self.source.name:
            return mistake
        span = Span(self.source, 0, 0)
        if not mistake.span:
            return replace(mistake, span=span)
        paths = {definitions.imported_path(x, self.path.parent): x.span for x in self._imports}
        span = paths.get(Path(mistake.span.source.name)) or next(iter(paths.values()), span)
        return replace(mistake, message=f"{mistake.span}: {mistake.message}", span=span)

    # Values

    @functools.cached_property
    def _values(self) -> checking.Values:
        return checking.values_in(self.path, self._mended[0])

    def _values_of(self, word: Span, found: Definition) -> list[tuple[Value, str]]:
        """On a line that does not check yet, a name has the values of its definition."""
        if found.kind in ("fn", "dtype", "import") or not found.span:
            return []
        own = [word, found.span] if found.span.source.name == self.source.name else [word]
        return next(filter(None, (self._values.get((x.start, x.end)) for x in own)), [])

    def _shown(self, label: str, values: Iterable[tuple[Value, str]]) -> list[str]:
        """Each different value once, with the first params that give it."""
        distinct: dict[str, str] = {}
        for value, params in values:
            if not isinstance(value, Callee | Namespace):
                distinct.setdefault(f"{label}{_spelt(value):.{_WIDEST_VALUE}}", params)
        tells_apart = len(set(distinct.values())) > 1
        lines = [text + f"  # with {params}" * tells_apart for text, params in distinct.items()]
        return [line for line in lines[:_MOST_SHOWN] if line != label + label.rstrip(": ")]


def _name_of(parameter: str) -> str:
    return re.split(r"\W", parameter)[0]


def _spelt(value: Value) -> str:
    match value:
        case Node():
            return str(value.type)
        case Real():
            return "a real number computed from dims"
        case tuple():
            return f"[{', '.join(map(_spelt, value[:_WIDEST_VALUE]))}]"
    return show(value)
