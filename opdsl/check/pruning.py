"""A spec and its imports, less what its op does not use. What is left stays on its line."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

from opdsl.check.modules import Module
from opdsl.check.usage import Usage, values_by_target
from opdsl.support.limits import MOST_IMPORTS
from opdsl.syntax import tree

_STRING_OR_COMMENT = re.compile(r""""([^"\\\n]|\\.)*"|'([^'\\\n]|\\.)*'|(?P<comment>#.*)""")
_TAIL = re.compile(r"[ \t;]*(#.*)?")  # of a statement, on its last line
_OPENING_COMMENT = re.compile(r"(\s*(#.*\n)+[ \t]*\n)?")


def pruned(spec: Module) -> tuple[str, dict[str, str]]:
    """The spec's text, and that of each import by its path from the spec's folder."""
    usage = Usage(spec)
    texts: dict[str, str] = {}
    unread = [("", spec)]
    while unread and len(texts) <= MOST_IMPORTS:  # links can give a file very many names
        importer, module = unread.pop(0)
        for each in module.imports:
            if each.statement in usage and (path := each.path_from_spec(importer)) not in texts:
                texts[path] = _text(each.module, usage, keeps_comments=False)
                unread.append((path, each.module))
    return _text(spec, usage, keeps_comments=True), texts


def _text(module: Module, usage: Usage, keeps_comments: bool) -> str:
    text = module.source.text
    edits = list(_edits(module, usage))
    if keeps_comments and not edits:
        return text
    for start, end, replacement in reversed(edits):
        text = text[:start] + _in_place_of(text[start:end], replacement) + text[end:]
    if not keeps_comments:
        text = _STRING_OR_COMMENT.sub(lambda found: "" if found["comment"] else found[0], text)
    ending = "\n" if text.endswith("\n") else ""
    return "\n".join(line.rstrip(" \t") for line in text.rstrip().split("\n")) + ending


def _edits(module: Module, usage: Usage) -> Iterator[tuple[int, int, str]]:
    """An unused statement takes with it the comments before it and beside it."""
    text, statements = module.source.text, module.statements
    start = _end_of(_OPENING_COMMENT, text, 0)
    for statement, following in itertools.zip_longest(statements, statements[1:]):
        span = statement.span
        end = _end_of(_TAIL, text, span.end)
        if not _is_used(statement, usage):
            yield start, end, ""
        elif isinstance(statement, tree.Assign):
            pairs = values_by_target(statement)
            kept = [(name, value) for name, value in pairs if value in usage]
            if len(kept) < len(pairs):
                names, values = zip(*kept, strict=True)
                yield span.start, end, f"{_listed(names)} = {_listed(values)};"
            elif span.text.endswith(",") and following and not _is_used(following, usage):
                yield span.end - 1, span.end, ""  # or the list would run on into a later line
        start = end


def _is_used(statement: tree.Statement, usage: Usage) -> bool:
    if isinstance(statement, tree.Assign):
        return any(value in usage for _, value in values_by_target(statement))
    return statement in usage


def _listed(parts: Iterable[tree.Expression]) -> str:
    texts = (part.span.text for part in parts)
    return ", ".join(f"({text})" if "\n" in text else text for text in texts)


def _in_place_of(old: str, new: str) -> str:
    return new + "\n" * (old.count("\n") - new.count("\n"))


def _end_of(optional: re.Pattern[str], text: str, start: int) -> int:
    found = optional.match(text, start)
    return found.end() if found else start
