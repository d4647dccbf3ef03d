"""The comment in each `Compute` that lists the spec's steps, which an edited file can follow."""

from __future__ import annotations

import re

_STEPS = re.compile(rb"(?:^ *//   .*\n)+(?= *//\r?\n *// Loops, each with its part)", re.MULTILINE)


def with_steps_of(source: bytes, text: bytes) -> bytes:
    """`text` with the steps that `source` lists, if the two have as many lists."""
    lists = _STEPS.findall(source)
    if len(lists) != len(_STEPS.findall(text)):
        return text

    def following(old: re.Match[bytes]) -> bytes:
        line_end = b"\r\n" if old[0].endswith(b"\r\n") else b"\n"
        return b"".join(line + line_end for line in lists.pop(0).splitlines())

    return _STEPS.sub(following, text)
