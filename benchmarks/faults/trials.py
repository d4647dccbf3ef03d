"""Runs kernels on a case, has their results judged, and prints the counts."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from case_files import Case
from kernels import KERNELS
from machine import Machine
from planting import Fault

import opdsl

STANDARDS = ["cann-bench", "examples", "examples-strict", "pto", "msopst"]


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
