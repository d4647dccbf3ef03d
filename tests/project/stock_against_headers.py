"""Type-checks the project of every stock spec, with all its cases, against the vendor's headers.

    python tests/project/stock_against_headers.py DIR [SPEC...] [--arch A]... [--style S]

DIR is a checkout of asc-devkit or an installed CANN, as for `opdsl emit --check`.
"""

import argparse
import sys
import tempfile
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


def count_failures(home, target, names):
    failures = variants = 0
    with Toolkit.find(home, target.arch).checker() as checker:
        checker.precompile()
        for name in names:
            spec = Spec(name)
            with tempfile.TemporaryDirectory() as folder:
                try:
                    cases = [case for _, case in select([spec], {}, [])]
                    plan = plan_project(spec, variants_of(cases), target)
                    generated_files.update(Path(folder), render(plan), False)
                except OpdslError as refusal:
                    errors = f"there is no project: {refusal}"
                else:
                    variants += len(plan.variants)
                    errors = "".join(each.errors for each in checker.check(plan, Path(folder)))
            failures += bool(errors)
            print(target.arch.number, name, f"FAILS\n{errors}" if errors else "passes", flush=True)
    print(f"{len(names) - failures} of {len(names)} projects pass; they have {variants} variants")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", metavar="DIR")
    parser.add_argument("specs", metavar="SPEC", nargs="*", default=[*list_specs()])
    parser.add_argument("--arch", action="append", help="by default 2201 and 3510")
    parser.add_argument("--style", default="direct")
    parser.add_argument("--cann", type=int, default=9)
    given = parser.parse_args()
    targets = [
        Target.named(arch, given.style, given.cann, "library", ())
        for arch in given.arch or ["2201", "3510"]
    ]
    return sum(count_failures(given.home, target, given.specs) for target in targets) > 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OpdslError as failure:
        sys.exit(str(failure))
