"""A slice of the benchmark of planted faults."""

import os
import re
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benchmarks/faults"


def test_every_fault_is_caught_and_every_correct_variant_passes():
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run(
        [sys.executable, BENCHMARK, "--quick"], capture_output=True, text=True, env=environment
    )
    assert (run.returncode, run.stderr) == (0, ""), run.stdout
    totals = re.findall(r"\*\*All\*\* \| (\d+) \| (\d+) ", run.stdout)
    assert [int(runs) > 80 and runs == right for runs, right in totals] == [True, True]


def test_so_it_is_with_the_faults_of_loops():
    command = [sys.executable, BENCHMARK, "--loops", "--quick"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout
    assert "| **All** | 15 | 15 |" in run.stdout
    assert "12 of 12 correct results pass" in run.stdout
