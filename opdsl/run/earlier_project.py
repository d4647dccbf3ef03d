"""How a project on disk differs from the one that a run asks for."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from opdsl.check.spec import Spec
from opdsl.ir.program import Program
from opdsl.kernel.target.chips import TIERS, Target
from opdsl.project import generated_files
from opdsl.project.plan import plan_project
from opdsl.project.render import render
from opdsl.project.scheduling import scheduled
from opdsl.support.errors import OpdslError, error, reporting_os_errors

_ARCH = re.compile(rb'CMAKE_ASC_ARCHITECTURES "dav-(\d+)"')
_VARIANT = re.compile(r"op_kernel/(variant_\w+)\.h")


def check_target(project: Path, arch: str) -> None:
    """A run emits and builds one kind of project, and must not turn another kind into it."""
    recorded = generated_files.recorded_files(project)
    if any(name.startswith("csrc/") for name in recorded):
        raise error(f"{project} is a Python package, which `run` does not take")
    if "launch.cpp" in recorded and "launch.asc" not in recorded:
        raise error(
            f"{project} is for CANN 8, and `run` takes direct projects for CANN 9",
            hint=f"copy it to OTHER/{project.name} and emit there without --cann, "
            "which keeps your kernels; then run with -o OTHER",
        )
    if (own := arch_of(project)) not in (arch, None) and generated_files.edited_files(project):
        raise error(
            f"{project} has edits, and is for {own}, not {arch}",
            hint=f"pass --arch {own}; or, if you have ported it, name {arch} in CMakeLists.txt",
        )


def arch_of(project: Path) -> str | None:
    """The build file says which chip a project is for, also once its user has ported it."""
    path = project / "CMakeLists.txt"
    with reporting_os_errors(f"read {path}"):
        named = _ARCH.search(path.read_bytes()) if path.is_file() else None
    return named[1].decode() if named else None


def variants_in(files: Collection[str]) -> list[str]:
    """The op's own headers start like a variant's if its name does, and stand beside its entry."""
    stems = [name.removesuffix(".cpp") for name in files if name.endswith(".cpp")]
    own = {f"{stem}_{part}.h" for stem in stems for part in ("tiles", "tiling")}
    return [match[1] for name in files if name not in own and (match := _VARIANT.fullmatch(name))]


def is_outdated(project: Path, spec: Spec, programs: Sequence[Program], target: Target) -> bool:
    """Whether no tier would now give these variants the code that they were first given."""
    recorded = generated_files.recorded_files(project)
    for tier in dict.fromkeys([target.tier, *TIERS]):
        with contextlib.suppress(OpdslError):  # an option that this tier cannot follow
            plan = plan_project(spec, programs, _in_tier(target, tier))
            files = (f"op_kernel/{variant.name}.h" for variant in plan.variants)
            texts = render(scheduled(plan, [], generated_files.schedules_of_edited(project, files)))
            # The other files speak of every variant, so a narrower selection changes them.
            is_whole = sorted(variants := variants_in(texts)) == sorted(variants_in(recorded))
            names = [f"op_kernel/{variant}.h" for variant in variants]
            names += [name for name in texts if is_whole and re.fullmatch(r"op_host/.*\.h", name)]
            if all(recorded.get(name) == generated_files.digest_of(texts[name]) for name in names):
                return False
    return True


def _in_tier(target: Target, tier: str) -> Target:
    return replace(target, tier=tier, further=tuple(_in_tier(x, tier) for x in target.further))
