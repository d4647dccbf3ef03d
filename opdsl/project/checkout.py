"""Completes a checkout of asc-devkit, the source of CANN 9's Ascend C, for a type check.

It has the whole API, but neither the headers that its build generates nor the instructions that
the vendor's compiler declares. `templates/checkout` has what can be written down ahead.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from opdsl.support.resources import TEMPLATES

STUBS = TEMPLATES / "checkout"
INTRINSICS = "intrinsics.h"
_EMPTY = (
    *("stub_fun.h", "kernel_fp16.h", "kernel_bf16.h", "graph/types.h", "platform/soc_spec.h"),
    *("simt_stub.h", "simt_api/cpp/kernel_simt_intf.h"),  # SIMT needs the vendor's simulator
    INTRINSICS,  # until the headers have been read
)
_TILING_MACROS = {
    "BEGIN_TILING_DATA_DEF": "struct {0} {{",
    "TILING_DATA_FIELD_DEF": "{0} {1} = {{}};",
    "TILING_DATA_FIELD_DEF_STRUCT": "{0} {1};",
    "TILING_DATA_FIELD_DEF_ARR": "{0} {2}[{1}] = {{}};",
    "END_TILING_DATA_DEF": "}};",
}
# The API is in camel case. The instructions are not, and the debugger's hooks have a prefix.
_OUTSIDE_CALL = re.compile(r"(?<![\w.>:])([a-z][a-z0-9_]{2,}|AscendC[A-Z]\w+|__\w+_stub)\(")


def is_checkout(root: Path) -> bool:
    return (root / "include/kernel_operator.h").is_file() and (root / "impl").is_dir()


def headers_for(root: Path) -> dict[str, str]:
    """By name, those that a build or another package of CANN would add."""
    structures = "\n".join(_tiling_structures(root))
    tiling = f"namespace AscendC {{ namespace tiling {{\n{structures}\n}} }}\n"
    tiling = f"#pragma once\n#include <cstdint>\n{tiling}using namespace AscendC::tiling;\n"
    return {**dict.fromkeys(_EMPTY, ""), "kernel_tiling/kernel_tiling.h": tiling}


def _tiling_structures(root: Path) -> Iterator[str]:
    for path in sorted((root / "include/adv_api").rglob("*tilingdata.h")):
        text = path.read_text(encoding="utf-8", errors="replace")
        for macro, arguments in re.findall(r"(?m)^\s*(\w+)(?:\((.*?)\))?", text):
            yield _TILING_MACROS.get(macro, "").format(*arguments.split(","))


def intrinsics_in(preprocessed: str, root: Path) -> str:
    """Declares each function that the API calls and does not own, to take any arguments.

    Such a declaration loses to every other overload, so one too many does no harm.
    """
    _, *parts = re.split(r'(?m)^# \d+ "(.*?)".*\n', preprocessed)
    own: set[str] = set()
    called: set[str] = set()
    for file, text in zip(parts[::2], parts[1::2], strict=True):
        if Path(re.sub(r"\\(.)", r"\1", file)).is_relative_to(root):
            called.update(_OUTSIDE_CALL.findall(text))
            own.update(re.findall(r"(?:struct|class|using) (\w+)", text))
        else:
            own.update(re.findall(r"\w+", text))
    # The API returns what a copy gives from functions that are void.
    results = {name: "void" if name.startswith("copy_") else "uint64_t" for name in called - own}
    return "".join(f"{results[name]} {name}(...);\n" for name in sorted(results))
