"""Mistakes, where they are, and how they are shown."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

_WIDEST_EXCERPT = 240
_LONGEST_MISSPELLING, _MOST_COMPARED = 100, 12  # a full comparison of long names is slow
# What a Chinese keyboard or a word processor types, where Unicode knows no plain form.
_LOOKALIKES = dict(
    zip(
        "\u201c\u201d\u2018\u2019\u300c\u300d\u3010\u3011\u300a\u300b\u3002\u3001\u2013\u2014\u2212\u00d7",
        '""""""[]<>.,---*',
        strict=True,
    )
)


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(repr=False)
    in_library: bool = False


@dataclass(frozen=True)
class Span:
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def __str__(self) -> str:
        line = self.source.text.count("\n", 0, self.start) + 1
        return f"{self.source.name}:{line}:{self.start - self._line_start + 1}"

    @property
    def _line_start(self) -> int:
        return self.source.text.rfind("\n", 0, self.start) + 1

    def excerpt(self) -> list[str]:
        """The first source line of the span, and carets under it."""
        first = max(self._line_start, self.start - _WIDEST_EXCERPT // 2)
        line = self.source.text[first : first + _WIDEST_EXCERPT].partition("\n")[0]
        line = "".join(letter if _is_shown(letter) else " " for letter in line)
        before = line[: self.start - first]
        marked = line[len(before) : self.end - first]
        return [line, " " * _columns(before) + "^" * max(1, _columns(marked))]


def _is_shown(letter: str) -> bool:
    """A tab or another control character would move the cursor away from the carets."""
    return unicodedata.category(letter) != "Cc"


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


@dataclass(frozen=True)
class Diagnostic:
    message: str
    span: Span | None = None
    hint: str | None = None
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> Diagnostic:
        return replace(self, notes=self.notes + notes)

    def __str__(self) -> str:
        lines = [f"{self.span}: error: {self.message}" if self.span else f"error: {self.message}"]
        if self.span:
            lines += [f"  | {line}" for line in self.span.excerpt()]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        text = "\n".join(lines + [f"  note: {note}" for note in self.notes])
        # A path or a spec's string may hold a terminal's escape codes.
        return "".join(c if c in "\n\t" or _is_shown(c) else ascii(c)[1:-1] for c in text)


class OpdslError(Exception):
    """A bad spec, file or argument. `diagnostics` holds every mistake that was found."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class Mistake(Exception):
    """A broken rule, raised by code that does not know which source text it is working for."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


def error(message: str, span: Span | None = None, hint: str | None = None) -> OpdslError:
    return OpdslError(Diagnostic(message, span, hint))


@contextmanager
def reporting_os_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise error(f"cannot {action}: {failure.strerror or failure}") from None


def stray(character: str) -> Mistake:
    """Names a character that has no place where it is, and the ASCII one that it looks like."""
    name = unicodedata.name(character, "").lower() or f"U+{ord(character):04X}"
    shown = f"`{character}` ({name})" if character.isprintable() else name
    plain = _LOOKALIKES.get(character) or unicodedata.normalize("NFKC", character)
    hint = None
    if plain != character and plain.isascii():
        hint = "type a plain space" if plain == " " else f"type the ASCII `{plain}`"
    return Mistake(f"unexpected character {shown}", hint)


def suggestion(word: str, known: Iterable[str]) -> str | None:
    import difflib

    if len(word := word.lower()) > _LONGEST_MISSPELLING:
        return None
    by_lower = {name.lower(): name for name in sorted(known)}
    matcher = difflib.SequenceMatcher(b=word)

    def shared_letters(name: str) -> float:
        matcher.set_seq1(name)
        return matcher.quick_ratio()

    likely = sorted(by_lower, key=shared_letters)[-_MOST_COMPARED:]
    # One letter resembles every short name that holds it.
    closest = difflib.get_close_matches(word, likely, 1, 1 if len(word) == 1 else 0.6)
    return f"did you mean `{by_lower[closest[0]]}`?" if closest else None


def suggestion_or_list(word: str, known: Iterable[str]) -> str | None:
    names = list(known)
    return suggestion(word, names) or (f"choose from {', '.join(names)}" if names else None)
