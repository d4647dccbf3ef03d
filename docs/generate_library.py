"""Rewrites the library's reference in the manual from the comments in `opdsl/std`.

A page has `<!-- std/NAME.op -->` and `<!-- end -->` around the part that a file's comments fill.
"""

import re
from pathlib import Path

from opdsl.support.errors import Source
from opdsl.support.resources import LIBRARY
from opdsl.syntax import tree
from opdsl.syntax.parser import parse_module

PAGES = sorted(Path(__file__).parent.glob("*.md"))
GENERATED = re.compile(r"(<!-- std/(\w+\.op) -->\n).*?(<!-- end -->)", re.DOTALL)


def refreshed(page: str) -> str:
    return GENERATED.sub(lambda part: part[1] + _reference(part[2]) + part[3], page)


def _reference(file: str) -> str:
    text = (LIBRARY / file).read_text(encoding="utf-8")
    rows = ["| Function | What it does |", "|---|---|"]
    for statement in parse_module(Source(file, text)):
        if not (signature := _signature(statement)).startswith("_"):
            comment = text[: statement.span.start].rpartition("\n\n")[2]
            if not comment.startswith("#"):
                raise ValueError(f"{file}: `{signature}` has no comment above it")
            description = " ".join(_prose(comment).split()).replace("|", r"\|")
            rows.append(f"| `{signature}` | {description} |")
    return _prose(text.partition("\n\n")[0]) + "\n\n" + "\n".join(rows) + "\n"


def _signature(statement: tree.Statement) -> str:
    if not isinstance(statement, tree.Function):
        return statement.span.text.partition(" =")[0]
    parameters = (
        each.name.text + (f" = {each.default.span.text}" if each.default else "")
        for each in statement.parameters
    )
    return f"{statement.name.text}({', '.join(parameters)})"


def _prose(comment: str) -> str:
    return re.sub(r"(?m)^# ?", "", comment)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
