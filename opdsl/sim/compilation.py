"""Compiles the model once, and each of a program's files when it or what it includes changes."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opdsl.sim import processes, sources
from opdsl.sim.toolchain import CompileError, Compiler
from opdsl.support import cache
from opdsl.support.errors import error

MODEL = Path(__file__).parent
INCLUDE = MODEL / "include"

# A fused multiply-add would round once where the chip rounds twice.
_FLAGS = ("-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing", "-pthread")
_MODEL_FLAGS = (*_FLAGS, "-O2", "-ftree-vectorize", "-fno-math-errno")
# A kernel's own code only steers the model, so it is compiled for a quick build.
_PROGRAM_FLAGS = (*_FLAGS, "-O0", "-Werror=return-type", "-Werror=narrowing", "-fmax-errors=5")
# Each shared library in a process has a model of its own.
_LIBRARY_FLAGS = ("-fPIC", "-fvisibility=hidden")
_PRECOMPILED = (
    *("algorithm", "array", "cmath", "cstdint", "cstdio", "cstring", "functional", "list", "map"),
    *("memory", "stdexcept", "string", "tuple", "unordered_map", "vector"),
)
# The folders of `src` that a program may need without spelling their names, in lower case.
_NAMED_BY = {
    "cube": r"matmul|mmad|fixpipe|loaddata|nzparams|position[\s:]+(?:[abc]|tscm)|hardware[\s:]+l",
    "broadcast": r"\bbroadcast\s*<",
    "dequant": "ascenddequant",
    "framework": "runregistered",
}

# The text of a source file, and then of those that it includes.
_Unit = dict[Path, str]
# Gives the precompiled standard headers for some flags.
_Prelude = Callable[[tuple[str, ...]], Path]


def link(files: Mapping[Path, str | None], root: Path, arch: str, flags: Sequence[str]) -> Path:
    """`files` has the text of any that is not on disk.

    Messages name files relative to `root`, so that a copy elsewhere is the same program.
    """
    units = [sources.with_includes(file, [root, INCLUDE], text) for file, text in files.items()]
    compiler = Compiler.find()
    # They are large, so they are checked only if something has to be compiled.
    prelude = functools.cache(functools.partial(_prelude, compiler))
    code = _LIBRARY_FLAGS if "-shared" in flags else ()
    own_flags = (*_PROGRAM_FLAGS, *code, f"-D__NPU_ARCH__={arch}", *flags)
    with processes.pool(os.cpu_count()) as pool:
        jobs = [pool.submit(_program_object, compiler, prelude, x, root, own_flags) for x in units]
        jobs += [
            pool.submit(_model_object, compiler, prelude, f, (*_MODEL_FLAGS, *code))
            for f in _model_sources(units)
        ]
        jobs.append(pool.submit(_arch_object, compiler, arch))
        objects = [str(job.result()) for job in jobs]
    return compiler.cached(
        "program",
        [*objects, *flags],
        lambda out: compiler.run(*objects, *_FLAGS, *flags, "-o", out),
    )


def _model_sources(units: Sequence[_Unit]) -> list[Path]:
    """A folder of `src` holds one API, and is built only for programs whose code names it."""
    texts = (x for unit in units for path, x in unit.items() if not path.is_relative_to(INCLUDE))
    code, top = "".join(map(sources.code_of, texts)).lower(), MODEL / "src"
    folders = [f for f in top.glob("*/") if re.search(_NAMED_BY.get(f.name, f.name), code)]
    return sorted(file for folder in (top, *folders) for file in folder.glob("*.cpp"))


def _prelude(compiler: Compiler, flags: tuple[str, ...]) -> Path:
    """Both compilers look for `.gch` beside an `-include`."""
    text = "".join(f"#include <{name}>\n" for name in _PRECOMPILED)

    def make(out: Path) -> None:
        header = out.parent.parent / "prelude.h"  # beside where `out` will be
        header.write_text(text)
        compiler.run(*flags, "-xc++-header", "-c", header, "-o", out)

    try:
        return compiler.cached("prelude.h.gch", [text, *flags], make).with_suffix("")
    except CompileError as failure:
        raise error(f"{compiler.command[0]} cannot compile C++17:\n{failure}") from None


@functools.cache
def _digest_of(source: Path) -> str:
    """Of a file of the model, with all that it includes."""
    return cache.digest(*sources.with_includes(source, [INCLUDE]).values())


def _model_object(
    compiler: Compiler, prelude: _Prelude, source: Path, flags: tuple[str, ...]
) -> Path:
    def make(out: Path) -> None:
        headers = ("-include", prelude(flags), "-I", INCLUDE)
        compiler.run(*flags, *headers, "-c", source, "-o", out)

    try:
        return compiler.cached(f"{source.stem}.o", [*flags, _digest_of(source)], make)
    except CompileError as failure:
        raise error(f"{compiler.command[0]} cannot compile the CPU model:\n{failure}") from None


def _arch_object(compiler: Compiler, arch: str) -> Path:
    text = f"namespace AscendC::Model {{ extern const int kArch = {arch}; }}\n"

    def make(out: Path) -> None:
        out.with_suffix(".cpp").write_text(text)
        compiler.run(*_FLAGS, "-c", out.with_suffix(".cpp"), "-o", out)

    return compiler.cached("arch.o", [text], make)


def _program_object(
    compiler: Compiler, prelude: _Prelude, texts: _Unit, root: Path, flags: Sequence[str]
) -> Path:
    source = next(iter(texts))
    copies = {
        path: sources.for_the_model(text, os.path.relpath(path, root))
        for path, text in texts.items()
        if not path.is_relative_to(INCLUDE)
    }

    def make(out: Path) -> None:
        def mirrored(path: Path) -> Path:
            return out.parent / path.relative_to(path.anchor)

        for path, text in copies.items():
            mirrored(path).parent.mkdir(parents=True, exist_ok=True)
            mirrored(path).write_bytes(text.encode("utf-8", "surrogateescape"))
        like = (*_PROGRAM_FLAGS, *(each for each in _LIBRARY_FLAGS if each in flags))
        headers = ("-include", prelude(like), "-I", mirrored(root), "-I", INCLUDE)
        compiler.run(*flags, *headers, "-xc++", "-c", mirrored(source), "-o", out, folder=root)

    return compiler.cached("program.o", [*flags, *_PRECOMPILED, *(texts | copies).values()], make)
