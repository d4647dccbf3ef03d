"""How a project on disk differs from the one that a run asks for."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from opdsl.emit import record
from opdsl.emit.plan import plan_project
from opdsl.emit.render import render
from opdsl.emit.targets import TIERS, Target
from opdsl.errors import OpdslError, error, reporting_os_errors
from opdsl.ir.program import Program

_ARCH = re.compile(rb'(?:CMAKE_ASC_ARCHITECTURES "dav-|"A chip of architecture )(\d+)"')
_VARIANT = re.compile(r"op_kernel/(variant_\w+)\.h")


def check_arch(project: Path, arch: str) -> None:
    """The build file says which chip a project is for, also once its user has ported it."""
    path = project / "CMakeLists.txt"
    with reporting_os_errors(f"read {path}"):
        named = _ARCH.search(path.read_bytes()) if path.is_file() else None
    if named and (own := named[1].decode()) != arch:
        raise error(
            f"{project} has edits, and is for {own}, not {arch}",
            hint=f"pass --arch {own}; or, if you have ported it, name {arch} in {path.name}",
        )


def variants_in(files: Collection[str]) -> list[str]:
    return [match[1] for match in map(_VARIANT.fullmatch, files) if match]


def is_outdated(project: Path, op: str, programs: Sequence[Program], target: Target) -> bool:
    """Whether no tier would now give these variants the code that they were first given."""
    recorded = record.recorded_files(project)
    for tier in dict.fromkeys([target.tier, *TIERS]):
        with contextlib.suppress(OpdslError):  # an option that this tier cannot follow
            texts = render(plan_project(op, programs, replace(target, tier=tier)))
            # The other files speak of every variant, so a narrower selection changes them.
            is_whole = sorted(variants_in(texts)) == sorted(variants_in(recorded))
            names = [
                name
                for name in texts
                if _VARIANT.fullmatch(name) or (is_whole and name.startswith("op_host/"))
            ]
            if all(recorded.get(name) == record.digest_of(texts[name]) for name in names):
                return False
    return True
