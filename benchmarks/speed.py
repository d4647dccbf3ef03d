"""Times whole opdsl processes against their baselines, and prints Markdown tables.

docs/evidence.md gives the method. The exit status is 1 if a measured row misses its target.
"""

from __future__ import annotations

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from speed_rows import GROWTHS, RACES, Growth, Race, Script, spec_with_cases

import opdsl

MISSED = "**missed**"
OPDSL = str(Path(sysconfig.get_path("scripts"), "opdsl"))
_NOISE = 1.1  # how far above ten times a run of ten times the work may come out
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:.0f} MB"


class NotMeasured(Exception):
    pass


def cost_of(command: Sequence[str], folder: Path, expected: int = 0) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != expected:
            output.seek(0)
            sys.exit(f"{command} ended with status {process.returncode}:\n{output.read()}")
    return Cost(seconds, usage.ru_maxrss * _MAXRSS_UNIT / 1e6)


def verdict(is_met: bool) -> str:
    return "met" if is_met else MISSED


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options = options
        self._scratch = scratch
        self._data = scratch / "data"
        self._data.mkdir()
        self._cache = scratch / "cache"
        os.environ["XDG_CACHE_HOME"] = str(self._cache)

    def race(self, race: Race) -> list[str]:
        share = f" in {race.memory_share:.0%} of the memory" if race.memory_share else ""
        target = f"{race.speedup:g}x{share}"
        try:
            baseline = self._baseline(race.baseline)
        except NotMeasured as reason:
            return [race.work, "", "", "", target, f"not measured: {reason}"]
        if race.setup:
            cost_of(self._numpy(race.setup), self._data)
        theirs, ours = self._medians(
            lambda: self._afresh(baseline), lambda: self._afresh(self._opdsl(race.command))
        )
        speedup, used = theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes
        is_met = speedup >= race.speedup and (not race.memory_share or used <= race.memory_share)
        result = f"{speedup:.3g}x" + (f" in {used:.1%}" if race.memory_share else "")
        return [race.work, str(theirs), str(ours), result, target, verdict(is_met)]

    def growth(self, growth: Growth) -> list[str]:
        for count in (1000, 10000):
            (self._data / f"cases_{count}.op").write_text(spec_with_cases(count))
        if growth.setup:
            cost_of(self._numpy(growth.setup), self._data)
        small, large = self._medians(
            lambda: self._afresh(self._opdsl(growth.small), growth.status),
            lambda: self._afresh(self._opdsl(growth.large), growth.status),
        )
        factor = large.seconds / small.seconds
        fits = not growth.most_mb or max(small.megabytes, large.megabytes) < growth.most_mb
        target = "10x" + (f", under {growth.most_mb} MB" if growth.most_mb else "")
        is_met = factor <= 10 * _NOISE and fits
        return [growth.work, str(small), str(large), f"{factor:.3g}x", target, verdict(is_met)]

    def reruns(self, race: Race) -> list[str]:
        """What the cache and the manifests save."""
        command = self._opdsl(race.command)

        def first() -> Cost:
            shutil.rmtree(self._cache, ignore_errors=True)
            return self._afresh(command)

        costs = self._medians(
            first, lambda: self._afresh(command), lambda: cost_of(command, self._data)
        )
        shutil.rmtree(self._data / "out")
        return [race.work, *map(str, costs)]

    def _medians(self, *runs: Callable[[], Cost]) -> list[Cost]:
        """The runs take turns, so that a change of load hits them alike. Round one warms up."""
        _, *rounds = ([run() for run in runs] for _ in range(1 + self._options.repeats))
        return [
            Cost(*map(statistics.median, zip(*costs, strict=True)))
            for costs in zip(*rounds, strict=True)
        ]

    def _afresh(self, command: Sequence[str], expected: int = 0) -> Cost:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            return cost_of(command, Path(folder), expected)

    def _opdsl(self, command: str) -> list[str]:
        return [OPDSL, *(word.format(data=self._data) for word in command.split())]

    def _numpy(self, code: str) -> list[str]:
        return [sys.executable, "-c", f"import numpy as np\ndata = {str(self._data)!r}\n{code}"]

    def _baseline(self, baseline: Script | str) -> list[str]:
        if isinstance(baseline, str):
            return self._numpy(baseline)
        folder = self._options.scripts
        if not (folder and (folder / baseline.file).is_file()):
            raise NotMeasured(f"no {baseline.file} under `--scripts`")
        python = self._options.frameworks if baseline.framework else sys.executable
        probe = [python, "-c", f"import {baseline.framework or 'numpy'}"]
        if subprocess.run(probe, capture_output=True).returncode:
            raise NotMeasured(f"no {baseline.framework} in `--frameworks`")
        return [python, "-B", str(folder.absolute() / baseline.file)]


def print_table(headings: Sequence[str], rows: Iterator[list[str]]) -> bool:
    """Prints each row as soon as it is measured, and tells whether any missed its target."""
    has_missed = False
    for number, row in enumerate(rows):
        if not number:
            print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
        print(f"| {' | '.join(row)} |", flush=True)
        has_missed |= MISSED in row
    return has_missed


def parse_options() -> argparse.Namespace:
    names = [*RACES, *GROWTHS, "reruns"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(names)}")
    parser.add_argument("--scripts", type=Path, metavar="DIR", help="the vendor's data scripts")
    parser.add_argument(
        "--frameworks",
        default=sys.executable,
        metavar="PYTHON",
        help="a Python with TensorFlow and torch, for the scripts that import them",
    )
    parser.add_argument("--repeats", type=int, default=5, metavar="N", help="default: 5")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in names]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(names)}")
    if options.repeats < 1:
        parser.error("--repeats takes 1 or more")
    if not (python := shutil.which(options.frameworks)):
        parser.error(f"--frameworks: {options.frameworks} is not a program")
    options.frameworks = str(Path(python).absolute())
    options.rows = options.rows or names
    return options


def main() -> int:
    options = parse_options()
    # pip does this for a wheel and for the baselines' packages, but not for an editable install.
    compileall.compile_dir(Path(opdsl.__file__).parent, quiet=2)
    print(
        f"opdsl {opdsl.__version__}, Python {sys.version.split()[0]}, {os.cpu_count()} cores, "
        f"load {os.getloadavg()[0]:.1f} at the start, medians of {options.repeats}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        has_missed = print_table(
            ["Work", "Baseline", "opdsl", "As fast", "Target", "Verdict"],
            (bench.race(race) for name, race in RACES.items() if name in options.rows),
        )
        has_missed |= print_table(
            ["Work", "Once", "Ten times", "As long", "Target", "Verdict"],
            (bench.growth(growth) for name, growth in GROWTHS.items() if name in options.rows),
        )
        print_table(
            ["Work", "Empty cache", "Empty output folder", "Up to date"],
            (
                bench.reruns(RACES[n])
                for n in ("log_softmax", "tinsert")
                if "reruns" in options.rows
            ),
        )
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
