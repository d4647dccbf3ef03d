"""Plants faults in NumPy kernels of the stock specs, and counts what each checker catches.

    python benchmarks/faults [--quick] [--spec NAME] [--cause KIND] [--seed N] [--verbose]

It exits with 1 if `verify` misses a fault, fails a correct variant, or names under 80% of causes.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from case_files import Case
from kernels import KERNELS
from machine import Machine
from planting import CORRECT, FAULTS, Fault

import opdsl

STANDARDS = ["cann-bench", "examples", "examples-strict", "pto", "msopst"]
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


class Trial:
    """One case, on which kernels are run and judged."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self._case = Case(folder)
        self._seed = [seed, zlib.crc32(f"{self._case.op}/{folder.name}".encode())]
        self._right = self._run(Machine())

    def _run(self, machine: Machine) -> list[np.ndarray]:
        return KERNELS[self._case.op](machine, self._case.settings, **self._case.inputs)

    def files_of(self, machine: Machine) -> list[bytes]:
        outputs = zip(self._case.outputs, self._run(machine), strict=True)
        return [file.to_bytes(file.lay_out(y)) for file, y in outputs]

    def files_with(self, fault: Fault) -> list[bytes] | None:
        """None if the fault does not apply to this case, or changes no value."""
        outputs = self._case.outputs
        if isinstance(fault.how, Machine):
            results = self._run(fault.how)
        else:
            rng = np.random.default_rng(self._seed)
            results = [fault.how(self._right[0].copy(), outputs[0], rng), *self._right[1:]]
        files, is_changed = [], False
        for file, y, right in zip(outputs, results, self._right, strict=True):
            if y is None:
                return None
            files.append(y if isinstance(y, bytes) else file.to_bytes(file.lay_out(y)))
            if isinstance(y, bytes):
                is_changed |= y != file.to_bytes(file.lay_out(right))
            else:
                is_changed |= bool(((y != right) & ((y == y) | (right == right))).any())
        return files if is_changed else None

    def judge(self, files: Sequence[bytes]) -> tuple[dict[str, bool], opdsl.Verdict]:
        """Whether each checker fails these results."""
        for file, data in zip(self._case.outputs, files, strict=True):
            (self.folder / file.entry["actual"]).write_bytes(data)
        verdict = opdsl.verify_results(self.folder, standards=STANDARDS)
        fails = {"verify": any(f.problem or f.wrong or f.stray for f in verdict.files)}
        for at, name in enumerate(STANDARDS):
            fails[name] = any(f.problem or not f.standards[at].passed for f in verdict.files)
        return fails, verdict


def print_table(
    heading: str, columns: Sequence[str], rows: dict[str, Counter[str]]
) -> Counter[str]:
    total = sum(rows.values(), Counter())
    print(f"\n| {heading} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, counts in {**rows, "**All**": total}.items():
        print(f"| {name} | {' | '.join(str(counts[column]) for column in columns)} |")
    shares = (f"{total[column] / (total['runs'] or 1):.2%}" for column in columns[1:])
    print(f"| | | {' | '.join(shares)} |")
    return total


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
    arguments = parser.parse_args()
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
