"""Keeps, of a header of helpers, just those that some code uses."""

from __future__ import annotations

import re

_KINDS = r"class|struct|enum class|enum|using|constexpr [\w:]+"
_FUNCTION = r"(?:__aicore__ inline|OPDSL_INLINE) (?:constexpr )?[\w:<>]+"
_DEFINED = re.compile(rf"^(?:{_KINDS}|{_FUNCTION}) (\w+)", re.MULTILINE)


def used_by(code: str, header: str) -> str:
    """Blank lines part the definitions, and each comes after those that it uses."""
    words, kept = set(re.findall(r"\w+", code)), []
    for paragraph in reversed(re.split(r"\n\n(?=[^\sp])", header)):
        if not (defined := _DEFINED.findall(paragraph)) or words.intersection(defined):
            kept.append(paragraph)
            words.update(re.findall(r"\w+", re.sub("//.*", "", paragraph)))
    return "\n\n".join(reversed(kept))
