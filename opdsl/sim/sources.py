"""Source files as an ordinary C++ compiler can take them, each line where it was."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_LAUNCH = re.compile(r"<<<(.*?)>>>(?=\s*\()", re.DOTALL)
_NAME_AT_END = re.compile(r"(?:::)?(?:\w+::)*\w+\s*\Z")
_TYPED = re.compile(
    r"\b(?:(__vector__)|__cube__|__mix__\s*\(\s*(\d)\s*,\s*(\d)\s*\))(?=([^;{]*\{))"
)
_ON_REGISTERS = re.compile(r"\b__simd_vf__\b[^;{#]*\{")
_PASSES_WORKSPACE = re.compile(r"\b__kfc_workspace__\b[^,(){};]*\b(\w+)\s*[,)][^;{]*\{")


def read(path: Path) -> str:
    """Any encoding that keeps ASCII will do: comments in GBK are common."""
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf").decode("utf-8", "surrogateescape")


def with_includes(
    source: Path, folders: Sequence[Path], text: str | None = None
) -> dict[Path, str]:
    """The text of a file, and of all that it may include from beside it or from `folders`.

    With its `text`, the file need not exist.
    """
    texts: dict[Path, str] = {}
    waiting = [source]
    while waiting:
        path = waiting.pop()
        if path not in texts:
            texts[path] = text if path == source and text is not None else read(path)
            for name in _INCLUDE.findall(texts[path]):
                candidates = (Path(os.path.normpath(f / name)) for f in (path.parent, *folders))
                waiting += [each for each in candidates if each.is_file()][:1]
    return texts


def code_of(text: str) -> str:
    """With spaces in place of comments and literals."""
    return _NOT_CODE.sub(lambda match: " " * len(match[0]), text)


def for_the_model(text: str, name: str) -> str:
    """Turns each `<<<>>>` into a call, and has each kernel state its type and its workspace.

    A function of register-level code only refuses to run, so that the rest of its file can.
    """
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
    edits += _type_statements(code)
    for kernel in _PASSES_WORKSPACE.finditer(code):
        edits.append(
            (kernel.end(), kernel.end(), f"AscendC::SetSysWorkspace((GM_ADDR){kernel[1]});")
        )
    for function in _ON_REGISTERS.finditer(code):
        start, end = function.end(), _end_of_block(code, function.end())
        refusal = '::AscendC::Model::RefuseRegisters({"__simd_vf__", {__FILE__, __LINE__}});'
        edits.append((start, end, refusal + "\n" * text.count("\n", start, end)))
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{text}"


def _type_statements(code: str) -> Iterator[tuple[int, int, str]]:
    """Where `#if` chooses among a kernel's types, the one that is taken defines a macro."""
    for body, found in itertools.groupby(_TYPED.finditer(code), lambda each: each.end(4)):
        types = {each.end(): _type_of(*each.groups()[:3]) for each in found}
        for end, name in types.items() if len(types) > 1 else ():
            line = 1 + code.count("\n", 0, end)
            yield end, end, f"\n#undef OPDSL_TYPE\n#define OPDSL_TYPE {name}\n#line {line}\n"
        chosen = "OPDSL_TYPE" if len(types) > 1 else types.popitem()[1]
        yield body, body, f"KERNEL_TASK_TYPE_DEFAULT({chosen});"


def _type_of(is_vector: str | None, cubes: str | None, vectors: str | None) -> str:
    alone = "AIV_ONLY" if is_vector else "AIC_ONLY"
    return "KERNEL_TYPE_" + {None: alone, "0": "MIX_AIV_1_0"}.get(cubes, f"MIX_AIC_1_{vectors}")


def _end_of_block(code: str, start: int) -> int:
    """Where the brace is that closes the one before `start`."""
    depth = 1
    for brace in re.finditer("[{}]", code[start:]):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return start + brace.start()
    return start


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
