"""Source files as an ordinary C++ compiler can take them, each line where it was."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_LAUNCH = re.compile(r"<<<(.*?)>>>(?=\s*\()", re.DOTALL)
_NAME_AT_END = re.compile(r"(?:::)?(?:\w+::)*\w+\s*\Z")
_TYPED = re.compile(r"\b(?:(__vector__)|__cube__|__mix__\s*\(\s*(\d)\s*,\s*(\d)\s*\))[^;{]*\{")
_PASSES_WORKSPACE = re.compile(r"\b__kfc_workspace__\b[^,(){};]*\b(\w+)\s*[,)][^;{]*\{")


def read(path: Path) -> str:
    """Any encoding that keeps ASCII will do: comments in GBK are common."""
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf").decode("utf-8", "surrogateescape")


def with_includes(source: Path, folders: Sequence[Path]) -> dict[Path, str]:
    """The text of a file, and of all that it may include from beside it or from `folders`."""
    texts: dict[Path, str] = {}
    waiting = [source]
    while waiting:
        path = waiting.pop()
        if path not in texts:
            texts[path] = read(path)
            for name in _INCLUDE.findall(texts[path]):
                candidates = (Path(os.path.normpath(f / name)) for f in (path.parent, *folders))
                waiting += [each for each in candidates if each.is_file()][:1]
    return texts


def code_of(text: str) -> str:
    """With spaces in place of comments and literals."""
    return _NOT_CODE.sub(lambda match: " " * len(match[0]), text)


def for_the_model(text: str, name: str) -> str:
    """Turns each `<<<>>>` into a call, and has each kernel state its type and its workspace."""
    code = code_of(text)
    edits = []
    for launch in _LAUNCH.finditer(code):
        if (start := _start_of_kernel(code, launch.start())) is not None:
            opening = (
                "::AscendC::Model::Launch({__FILE__, __LINE__}, [&](auto&... opdslArguments) { "
            )
            edits += [
                (start, start, opening),
                (
                    launch.start(),
                    launch.start(1),
                    "(opdslArguments...); }, ::AscendC::Model::Grid(",
                ),
                (launch.end(1), launch.end(), "))"),
            ]
    for kernel in _TYPED.finditer(code):
        is_vector, cubes, vectors = kernel.groups()
        alone = "AIV_ONLY" if is_vector else "AIC_ONLY"
        kind = {None: alone, "0": "MIX_AIV_1_0"}.get(cubes, f"MIX_AIC_1_{vectors}")
        edits.append((kernel.end(), kernel.end(), f"KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{kind});"))
    for kernel in _PASSES_WORKSPACE.finditer(code):
        edits.append(
            (kernel.end(), kernel.end(), f"AscendC::SetSysWorkspace((GM_ADDR){kernel[1]});")
        )
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{text}"


def _start_of_kernel(code: str, end: int) -> int | None:
    """Where the name that ends at `end` begins, with any template arguments."""
    end = len(code[:end].rstrip())
    angles = brackets = 0
    while end > 0 and (angles > 0 or code[end - 1] == ">"):
        end -= 1
        brackets += {")": 1, "(": -1}.get(code[end], 0)
        angles += 0 if brackets else {">": 1, "<": -1}.get(code[end], 0)
    name = _NAME_AT_END.search(code, max(0, end - 500), end)
    return name.start() if name else None
