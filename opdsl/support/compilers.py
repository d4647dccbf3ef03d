"""Finds the system's C++ compiler."""

from __future__ import annotations

import os
import shlex
import shutil

from opdsl.support.errors import error

HOW_TO_INSTALL = (
    "install g++ or clang++ (`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`),"
    " or name one in $CXX; `eval` and `emit` need none"
)


def compiler_command(needed_by: str) -> tuple[str, ...]:
    if named := shlex.split(os.environ.get("CXX", "")):
        if not (path := shutil.which(named[0])):
            raise error(f"$CXX is `{named[0]}`, and there is no such program", hint=HOW_TO_INSTALL)
        return (path, *named[1:])
    if not (path := shutil.which("g++") or shutil.which("clang++")):
        raise error(f"{needed_by} needs a C++17 compiler, and there is none", hint=HOW_TO_INSTALL)
    return (path,)
