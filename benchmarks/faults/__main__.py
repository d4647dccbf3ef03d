"""Plants faults in NumPy kernels of the stock specs, and counts what each checker catches.

    python benchmarks/faults [--quick] [--spec NAME] [--cause KIND] [--seed N] [--verbose]
    python benchmarks/faults --cancelling [--seed N]
    python benchmarks/faults --loops [--quick] [--seed N]

It exits with 1 if `verify` misses a fault, fails a correct variant, or names under 80% of causes.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import cancelling
import looping
import numpy as np
from planting import CORRECT, FAULTS
from trials import STANDARDS, Trial, print_table

import opdsl

MORE_CASES = [
    ("matmul", {"M": 32, "N": 64, "K": 4096}),
    ("softmax_online", {"M": 16, "K": 64, "ori_M": 13, "ori_K": 50}),
    ("add", {"N": 4_000_000}),
    ("matmul", {"M": 32, "N": 64, "K": 4096, "Out": "f16"}),
    ("matmul", {"M": 16, "N": 64, "K": 16384, "has_bias": True}),
    ("quant_matmul", {"K": 4096}),
    ("softmax_flash_v2", {"T": "f16", "ori_M": 100, "ori_K": 77}),
    ("softmax", {"M": 16, "K": 16384}),
    ("layer_norm", {"M": 9, "K": 16384}),
    ("cumsum", {"M": 8, "N": 16384, "last_axis": True}),
]


def make_cases(out: Path, seed: int, quick: bool, specs: Sequence[str]) -> Iterator[Path]:
    for spec in specs:
        names = opdsl.check_spec(spec).cases
        chosen = [names[seed % len(names)]] if quick else names
        yield from (
            case.folder for case in opdsl.eval_spec(spec, out / spec, cases=chosen, seed=seed)
        )
    for spec, settings in MORE_CASES[:2] if quick else MORE_CASES:
        if spec not in specs:
            continue
        folder = out / spec / "_".join(f"{name}{value}" for name, value in settings.items())
        yield opdsl.eval_spec(spec, folder, settings=settings, seed=seed)[0].folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--quick", action="store_true", help="one case a spec, and a share of the runs"
    )
    stock = [name for name in opdsl.list_specs() if "/" not in name]
    parser.add_argument("--spec", action="append", choices=stock, metavar="NAME", help="only these")
    parser.add_argument(
        "--cause",
        choices=sorted({fault.cause for fault in FAULTS}),
        help="only the faults of this kind, and no correct variants",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="show the causes that go unnamed")
    parser.add_argument(
        "--cancelling", action="store_true", help="specs that cancel, in place of the stock ones"
    )
    parser.add_argument(
        "--loops", action="store_true", help="specs with loops, in place of the stock ones"
    )
    arguments = parser.parse_args()
    if arguments.loops:
        return looping.main(arguments.seed, arguments.quick)
    if arguments.cancelling:
        return cancelling.main(arguments.seed)
    caught: dict[str, Counter[str]] = defaultdict(Counter, {f.name: Counter() for f in FAULTS})
    passed: dict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        cases = make_cases(Path(scratch), arguments.seed, arguments.quick, arguments.spec or stock)
        for number, folder in enumerate(cases):
            trial, where = Trial(folder, arguments.seed), folder.relative_to(scratch)
            variants = [] if arguments.cause else list(CORRECT.items())
            for name, machine in variants[number % 2 :: 2] if arguments.quick else variants:
                fails, verdict = trial.judge(trial.files_of(machine))
                passed[name].update(["runs", *(checker for checker in fails if not fails[checker])])
                if fails["verify"]:
                    print(f"FAILED {where}: {name}", file=sys.stderr)
            for at, fault in enumerate(FAULTS):
                is_skipped = arguments.quick and callable(fault.how) and (at + number) % 6
                is_wanted = arguments.cause in (None, fault.cause)
                if is_skipped or not is_wanted or (files := trial.files_with(fault)) is None:
                    continue
                fails, verdict = trial.judge(files)
                causes = [cause.kind for file in verdict.files for cause in file.causes]
                caught[fault.name].update(
                    ["runs", *(checker for checker in fails if fails[checker])]
                )
                caught[fault.name]["cause named"] += fault.cause in causes
                if not fails["verify"]:
                    print(f"MISSED {where}: {fault.name}", file=sys.stderr)
                elif arguments.verbose and fault.cause not in causes:
                    print(f"unnamed {where}: {fault.name}: {causes}", file=sys.stderr)
    faults = print_table("Fault caught", ["runs", "verify", "cause named", *STANDARDS], caught)
    correct = print_table("Correct variant passed", ["runs", "verify", *STANDARDS], passed)
    is_right = all(total["verify"] == total["runs"] for total in (faults, correct))
    return 0 if is_right and faults["cause named"] >= 0.8 * faults["runs"] else 1


if __name__ == "__main__":
    sys.exit(main())
