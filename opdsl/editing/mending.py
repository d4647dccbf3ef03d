"""Makes half-typed text parse, by blanking the lines that do not. All else stays where it is."""

from __future__ import annotations

import re

from opdsl.support.errors import OpdslError, Source
from opdsl.syntax import tree
from opdsl.syntax.parser import parse_module

_MOST_ATTEMPTS = 12
_STRING_OR_COMMENT = re.compile(r""""(\\.|[^"\\\n])*"?|'(\\.|[^'\\\n])*'?|#.*""")
_ANY_BLOCK = "if a{"


def code_of(text: str) -> str:
    """With a filler in place of each character of a string, and a space for those of a comment."""
    return _STRING_OR_COMMENT.sub(lambda x: (" " if x[0][0] == "#" else "$") * len(x[0]), text)


def mended(source: Source) -> tuple[Source, tree.Block]:
    lines = source.text.split("\n")
    for _ in range(_MOST_ATTEMPTS):
        text = "\n".join(lines)
        attempt = Source(source.name, text + "\n}" * _opened(text))
        try:
            return attempt, parse_module(attempt)
        except OpdslError as failure:
            starts = [each.span.start for each in failure.diagnostics if each.span]
        for number in {attempt.text.count("\n", 0, start) for start in starts}:
            # A mistake that shows on a line with nothing left to blank began above it.
            for at in reversed(range(min(number + 1, len(lines)))):
                if (blank := _blanked(lines[at], _opened(text) >= 0)) != code_of(lines[at]):
                    lines[at] = blank
                    break
    return source, ()


def _opened(text: str) -> int:
    code = code_of(text)
    return code.count("{") - code.count("}")


def _blanked(line: str, may_close: bool) -> str:
    """It still opens or closes its block, so that the lines in that keep their place."""
    if (opened := _opened(line)) > 0 and len(line) >= len(_ANY_BLOCK):
        return _ANY_BLOCK.ljust(len(line))
    closes = code_of(line).find("}") if opened < 0 and may_close else -1
    return ("}".rjust(closes + 1) if closes >= 0 else "").ljust(len(line))
