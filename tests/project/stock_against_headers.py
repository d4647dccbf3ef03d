"""Type-checks the project of every stock spec, with all its cases, against the vendor's headers.

    python tests/project/stock_against_headers.py [SPEC...] --headers DIR... [--arch A]...

Each DIR is a checkout of asc-devkit or an installed CANN, as for `opdsl emit --check`.
"""

import argparse
import contextlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opdsl import OpdslError, list_specs
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.ir.program import variants_of
from opdsl.kernel.target.chips import Target
from opdsl.project import generated_files
from opdsl.project.plan import plan_project
from opdsl.project.render import render
from opdsl.project.typecheck import Toolkit


def count_failures(homes, target, names):
    """Planning takes as long as checking, so one plan serves every tree, while the next is made."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        checkers = [stack.enter_context(Toolkit.find(x, target.arch).checker()) for x in homes]
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in homes]
        for checker in checkers:
            checker.precompile()

        def fails(home, checker, name, plan, folder):
            errors = "".join(each.errors for each in checker.check(plan, folder))
            verdict = f"FAILS\n{errors}" if errors else "passes"
            print(f"{home}: {name} for {target.arch.number} {verdict}\n", end="", flush=True)
            return bool(errors)

        checks = []
        for name in names:
            spec = Spec(name)
            cases = [case for _, case in select([spec], {}, [])]
            plan = plan_project(spec, variants_of(cases), target)
            generated_files.update(folder := scratch / str(len(checks)), render(plan), False)
            for home, checker, thread in zip(homes, checkers, threads, strict=True):
                checks.append(thread.submit(fails, home, checker, name, plan, folder))
        failures = sum(check.result() for check in checks)
    print(f"{len(checks) - failures} of {len(checks)} checks pass")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--headers", metavar="DIR", action="append", required=True)
    parser.add_argument("specs", metavar="SPEC", nargs="*", default=[*list_specs()])
    parser.add_argument("--arch", action="append", help="by default 2201 and 3510")
    parser.add_argument("--style", default="direct")
    parser.add_argument("--cann", type=int, default=9)
    given = parser.parse_args()
    targets = [
        Target.named(arch, given.style, given.cann, "library", ())
        for arch in given.arch or ["2201", "3510"]
    ]
    return sum(count_failures(given.headers, target, given.specs) for target in targets) > 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OpdslError as failure:
        sys.exit(str(failure))
