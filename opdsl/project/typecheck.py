"""Type-checks a project against the headers of an installed CANN, with the system's compiler.

The vendor's CPU debugging mode makes kernel code ordinary C++, so nothing is built or linked.
"""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from opdsl.kernel.target.chips import Arch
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
    *("impl", "impl/basic_api", "impl/adv_api", "../ascendc/include/highlevel_api"),
)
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

    @staticmethod
    def find(home: str | os.PathLike[str] | None, arch: Arch) -> Toolkit:
        source = _HOME if home is None else "--cann-home"
        given = os.environ.get(_HOME, "") if home is None else os.fspath(home)
        if not given:
            hint = f"source CANN's set_env.sh, which sets {_HOME}, or pass --cann-home DIR"
            raise error("--check needs the headers of an installed CANN", hint=hint)
        root = Path(given).absolute()
        if not root.is_dir():
            raise error(f"{source} is {given}, which is no folder")

        bases = [*sorted(root.glob("*-linux")), root]
        macros = arch.cann_8_macros
        if base := next((each for each in bases if (each / "asc/include").is_dir()), None):
            folders = [base / "asc" / name for name in _CANN_9_FOLDERS]
            macros += (f"__NPU_ARCH__={arch.number}",)
        elif base := next((each for each in bases if (each / "ascendc/include").is_dir()), None):
            if not macros:
                raise error(f"{given} is a CANN 8, which has no headers for {arch.number}")
            folders = [base / "ascendc/include" / name for name in _CANN_8_FOLDERS]
        else:
            hint = "name the toolkit's root, such as /usr/local/Ascend/ascend-toolkit/latest"
            raise error(f"{source} is {given}, which has no Ascend C headers", hint=hint)
        if not (root / _CPU_STUBS).is_dir():
            raise error(f"{given} lacks {_CPU_STUBS}, which declares the chip's instructions")
        includes = (*folders, root / _CPU_STUBS, base / "include")
        return Toolkit(compiler_command("--check"), includes, ("ASCENDC_CPU_DEBUG=1", *macros))

    def check(self, plan: Plan, folder: Path) -> tuple[CheckedSource, ...]:
        """Checks the files as they are on disk, with the user's edits."""
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
            for link, target in _LINKS.items():
                (path := Path(scratch, link)).parent.mkdir()
                path.write_text(f"#include <{target}>\n")
            command = [*self.compiler, "-fsyntax-only", "-I."]
            command += [f"-isystem{each}" for each in (*self.includes, scratch)]
            sources = self._sources(plan).items()
            return tuple(pool.map(lambda each: _check(command, folder, *each), sources))

    def _sources(self, plan: Plan) -> dict[str, list[str]]:
        """The flags of each file that the project's build compiles."""
        kernel = ["-std=c++17", "-w", *(f"-D{macro}" for macro in self.kernel_macros)]
        if plan.target.style == "direct":
            # CANN 8's launches include headers that only its build makes.
            top = plan.target.launch_file if plan.target.cann == 9 else f"op_kernel/{plan.stem}.cpp"
            return {top: kernel, "main.cpp": ["-std=c++17"]}
        # The vendor's build generates this macro for each operator.
        kernel.append(f"-DGET_TILING_DATA(name,address)={plan.op_type}TilingData name")
        return {f"op_kernel/{plan.stem}.cpp": kernel, f"op_host/{plan.stem}.cpp": ["-std=c++11"]}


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
