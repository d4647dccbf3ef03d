"""Asks the emitted host code to tile every case of cann-bench at full size. No kernel runs.

python benchmarks/host_tilings.py CHECKOUT [TASK...]
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from kernel_speed import calls_of

from opdsl.api.calling.arguments import Binder
from opdsl.golden.manifest import settings_of
from opdsl.kernel.target.chips import Target
from opdsl.project.emitting import emit_project
from opdsl.sim.executable import build_source

WITHOUT_KERNELS = ["-no-pie", "-Wl,--unresolved-symbols=ignore-all"]  # they take long to compile


def refusals(task: Path, arch: str, folder: Path) -> dict[str, str]:
    """For each case, what the host says against it."""
    binder = Binder(f"cann_bench/{task.name}")
    cases = {number: binder.case_of((), arguments) for number, arguments in calls_of(task)}
    project = folder / "kernel"
    emit_project(binder.spec, list(cases.values()), Target.named(arch, "direct", 9), project, False)
    program, found = build_source(project / "main.cpp", arch, WITHOUT_KERNELS), {}
    for number, case in cases.items():
        (folder / "manifest.json").write_text(json.dumps({"settings": settings_of(case)}))
        outcome = program.execute("--plan", folder)
        found[number] = "" if outcome.passed else str(outcome.messages) or "it failed"
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--arch", default="2201")
    given = parser.parse_args()
    tiled = asked = 0
    for task in sorted(path.parent for path in given.checkout.glob("tasks/*/*/cases.yaml")):
        if task.name in (given.tasks or [task.name]):
            with tempfile.TemporaryDirectory() as folder:
                found = refusals(task, given.arch, Path(folder))
            refused = {number: why for number, why in found.items() if why}
            print(f"{task.name}: {len(found) - len(refused)} of {len(found)}", refused or "")
            tiled, asked = tiled + len(found) - len(refused), asked + len(found)
    print(f"the host tiles {tiled:,} of {asked:,} cases")
    return tiled < asked


if __name__ == "__main__":
    sys.exit(main())
