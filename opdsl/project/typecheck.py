"""Type-checks a project against the headers of a CANN or of asc-devkit, with the system's compiler.

The vendor's CPU debugging mode makes kernel code ordinary C++, so nothing is built or linked.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from opdsl.kernel.target.chips import Arch
from opdsl.project import checkout
from opdsl.project.plan import Plan
from opdsl.support.compilers import compiler_command
from opdsl.support.errors import error, reporting_os_errors
from opdsl.support.results import CheckedSource

_HOME = "ASCEND_HOME_PATH"
_CPU_STUBS = "tools/tikicpulib/lib/include"
_CANN_8_FOLDERS = (
    *("basic_api", "basic_api/impl", "basic_api/interface"),
    *("highlevel_api", "highlevel_api/lib"),
)
_CANN_9_FOLDERS = (
    *(".", "include", "include/basic_api", "include/adv_api", "include/utils"),
    *("impl", "impl/basic_api", "impl/adv_api"),
)
_API, _MATMUL = "kernel_operator.h", "lib/matmul_intf.h"
# Symbolic links of an installed tree, which a copy of it may have lost.
_LINKS = {
    "lib/matmul_intf.h": "matmul/matmul_intf.h",
    "tiling/tiling_api.h": "tiling_api.h",
}


@dataclass(frozen=True)
class Toolkit:
    """A compiler, and a CANN tree's headers for one architecture."""

    compiler: tuple[str, ...]
    includes: tuple[Path, ...]
    kernel_macros: tuple[str, ...]
    checkout: Path | None = None  # if the tree is one of asc-devkit

    @staticmethod
    def find(home: str | os.PathLike[str] | None, arch: Arch) -> Toolkit:
        source = _HOME if home is None else "--cann-home"
        given = os.environ.get(_HOME, "") if home is None else os.fspath(home)
        if not given:
            hint = f"set {_HOME}, or pass --cann-home DIR, which may be a checkout of asc-devkit"
            raise error("--check needs the headers of an installed CANN", hint=hint)
        root = Path(given).absolute()
        if not root.is_dir():
            raise error(f"{source} is {given}, which is no folder")

        number = f"__NPU_ARCH__={arch.number}"
        if checkout.is_checkout(root):
            includes = (checkout.STUBS, *(root / name for name in _CANN_9_FOLDERS))
            return Toolkit(compiler_command("--check"), includes, (number,), root)
        bases = [*sorted(root.glob("*-linux")), root]
        macros = arch.cann_8_macros
        if base := next((each for each in bases if (each / "asc/include").is_dir()), None):
            folders = [base / "asc" / name for name in _CANN_9_FOLDERS]
            folders.append(base / "ascendc/include/highlevel_api")
            macros += (number,)
        elif base := next((each for each in bases if (each / "ascendc/include").is_dir()), None):
            if not macros:
                raise error(f"{given} is a CANN 8, which has no headers for {arch.number}")
            folders = [base / "ascendc/include" / name for name in _CANN_8_FOLDERS]
        else:
            hint = "name asc-devkit, or a root like /usr/local/Ascend/ascend-toolkit/latest"
            raise error(f"{source} is {given}, which has no Ascend C headers", hint=hint)
        if not (root / _CPU_STUBS).is_dir():
            raise error(f"{given} lacks {_CPU_STUBS}, which declares the chip's instructions")
        includes = (*folders, root / _CPU_STUBS, base / "include")
        return Toolkit(compiler_command("--check"), includes, macros)

    def check(self, plan: Plan, folder: Path) -> tuple[CheckedSource, ...]:
        with self.checker() as checker:
            return checker.check(plan, folder)

    @contextlib.contextmanager
    def checker(self) -> Iterator[Checker]:
        with tempfile.TemporaryDirectory() as scratch:
            yield Checker(self, Path(scratch))


class Checker:
    """A toolkit with the headers that its tree lacks, for any number of projects."""

    def __init__(self, toolkit: Toolkit, scratch: Path) -> None:
        self._root, self._scratch = toolkit.checkout, scratch
        macros = ("ASCENDC_CPU_DEBUG=1", *toolkit.kernel_macros)
        self._kernel = ["-std=c++17", "-w", *(f"-D{macro}" for macro in macros)]
        # What is added to a checkout may hide a header of its own. A CANN's own headers win.
        ahead, behind = scratch / "ahead", scratch / "behind"
        self._command = [*toolkit.compiler, "-I."]
        self._command += [f"-isystem{each}" for each in (ahead, *toolkit.includes, behind)]
        _write(behind, {link: f"#include <{target}>\n" for link, target in _LINKS.items()})
        if self._root:
            with reporting_os_errors(f"read {self._root}"):
                _write(ahead, checkout.headers_for(self._root))
            text = self._on_headers([_API, _MATMUL], "-E", "-xc++")
            _write(ahead, {checkout.INTRINSICS: checkout.intrinsics_in(text, self._root)})

    def precompile(self) -> None:
        """g++ then skips the API's headers, which take most of a small project's time."""
        _write(self._scratch, {"precompiled.h": f"#include <{_API}>\n"})
        self._on_headers([_API], "-o", "precompiled.h.gch", "-xc++-header")
        self._kernel += ["-include", str(self._scratch / "precompiled.h")]

    def check(self, plan: Plan, folder: Path) -> tuple[CheckedSource, ...]:
        """Checks the files as they are on disk, with the user's edits."""
        command, sources = [*self._command, "-fsyntax-only"], self._sources(plan).items()
        with ThreadPoolExecutor() as pool:
            checked = tuple(pool.map(lambda each: _check(command, folder, *each), sources))
        if self._root and checked[0].errors:  # which may be the stubs' fault, and not the project's
            self._on_headers([_API], "-fsyntax-only", "-xc++")
        return checked

    def _on_headers(self, names: Sequence[str], *flags: str) -> str:
        """Runs the compiler on these alone."""
        _write(self._scratch, {"api.h": "".join(f"#include <{name}>\n" for name in names)})
        command = [*self._command, *self._kernel, *flags, "api.h"]
        done = subprocess.run(command, cwd=self._scratch, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            first = next((line for line in said.splitlines() if "error" in line), said)
            hint = "a checkout can be of asc-devkit 9.1, for 2201 or 3510; else name a CANN"
            raise error(f"the vendor's headers do not compile by themselves: {first}", hint=hint)
        return os.fsdecode(done.stdout)

    def _sources(self, plan: Plan) -> dict[str, list[str]]:
        """The flags of each file that the project's build compiles, the kernel's first."""
        kernel, top = self._kernel, f"op_kernel/{plan.stem}.cpp"
        if plan.target.style == "direct":
            host, standard = "main.cpp", "-std=c++17"
            # CANN 8's launches include headers that only its build makes.
            top = plan.target.launch_file if plan.target.cann == 9 else top
        else:
            host, standard = f"op_host/{plan.stem}.cpp", "-std=c++11"
            # The vendor's build generates this macro for each operator.
            kernel = [*kernel, f"-DGET_TILING_DATA(name,address)={plan.op_type}TilingData name"]
        if self._root:  # which has neither the runtime's headers nor the registry's
            host = f"op_host/{plan.stem}_plan.h"
        return {top: kernel, host: [standard]}


def _write(folder: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def _check(command: Sequence[str], folder: Path, name: str, flags: Sequence[str]) -> CheckedSource:
    path = folder / name
    with reporting_os_errors(f"type-check {path}"):
        # Without its <<<>>>, a launch is a call whose arguments can be checked.
        text = re.sub(rb'<<<[^;"]*?>>>', lambda m: b"\n" * m[0].count(b"\n"), path.read_bytes())
        done = subprocess.run(
            [*command, *flags, "-iquote", str(Path(name).parent), "-xc++", "-"],
            input=f'#line 1 "{name}"\n'.encode() + text,
            cwd=folder,
            capture_output=True,
        )
    said = done.stderr.decode(errors="replace").strip()
    failure = said or f"{command[0]} ended with status {done.returncode}"
    return CheckedSource(name, failure if done.returncode else "")
