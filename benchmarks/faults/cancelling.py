"""The same faults in specs that cancel, where a right result is itself far from the exact one.

A fault that is no larger than that cannot be seen by any checker, so those above it count apart.
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace as Settings

import numpy as np
from case_files import Case
from kernels import Outputs, kernel
from machine import F, Machine
from numpy import ndarray as Array
from planting import CORRECT, FAULTS
from trials import Trial, print_table

import opdsl

ABOVE_THE_NOISE = 4  # times the largest error of any correct variant
SPECS = [
    """op cross_entropy {
      dim M = 1, K = 1
      attr lead: f32 = 12
      draw noise: f32[M, K] ~ normal
      input x: f32[M, K] = noise + where(arange(K) == 0, lead, 0)
      top = max(x, 1)
      output y: f32[M] = top + log(sum(exp(x - top[:, none]), 1)) - x[:, 0]
      cases "{M}x{K}_{lead}" { M = 16 | 2048; K = 10 | 300; lead = 8 | 12 | 16 }
    }""",
    """op variance {
      dim M = 1, K = 1
      attr centre: f32 = 100
      input x: f32[M, K] ~ normal(centre, 1)
      output y: f32[M] = mean(x * x, 1) - mean(x, 1) ** 2
      cases "{M}x{K}_{centre}" { M = 16 | 512; K = 64 | 512; centre = 30 | 100 | 1000 }
    }""",
    """op distance {
      dim M = 1, K = 64
      attr gap: f32 = 0.01
      draw step: f32[M, K] ~ normal(0, gap)
      input a: f32[M, K] ~ normal
      input b: f32[M, K] = a + step
      output y: f32[M] = sum(a * a, 1) + sum(b * b, 1) - 2 * sum(a * b, 1)
      cases "{M}_{gap}" { M = 16 | 1024; gap = 0.01 | 0.003 | 0.001 }
    }""",
]


@kernel
def cross_entropy(m: Machine, s: Settings, x: Array) -> Outputs:
    top = x.max(1)
    log = m.function("log", m.sum(m.exp(x - top[:, None]))[:, 0])
    return [log + (top - x[:, 0]) if m.fused else top + log - x[:, 0]]


@kernel
def variance(m: Machine, s: Settings, x: Array) -> Outputs:
    mean = m.divide(m.sum(x), s.K)
    if m.fused:
        return [m.divide(m.sum((x - mean) ** 2), s.K)[:, 0]]
    return [(m.divide(m.sum(x * x), s.K) - mean * mean)[:, 0]]


@kernel
def distance(m: Machine, s: Settings, a: Array, b: Array) -> Outputs:
    aa, bb, ab = (m.sum(x * y)[:, 0] for x, y in ((a, a), (b, b), (a, b)))
    return [(aa - ab) + (bb - ab) if m.fused else aa + bb - 2 * ab]


EXACT = {
    "cross_entropy": lambda x: np.log1p(np.exp(x[:, 1:] - x[:, :1]).sum(1)),
    "variance": lambda x: x.var(1),
    "distance": lambda a, b: ((a - b) ** 2).sum(1),
}


def _error(data: bytes, exact: Array) -> float:
    if len(data) != 4 * exact.size:
        return np.inf
    return float(np.nan_to_num(np.abs(np.frombuffer(data, F) - exact), nan=np.inf).max())


def _try_case(
    folder: Path, seed: int, caught: dict[str, Counter[str]], passed: Counter[str]
) -> None:
    case, trial = Case(folder), Trial(folder, seed)
    exact = EXACT[case.op](*(each.astype(np.float64) for each in case.inputs.values()))
    right = [[exact.astype(F).tobytes()], *map(trial.files_of, CORRECT.values())]
    for files in right:
        passed.update(["runs", *["verify"] * (not trial.judge(files)[0]["verify"])])
    noise = max(_error(files[0], exact) for files in right)
    for fault in FAULTS:
        if (files := trial.files_with(fault)) is not None:
            is_caught = trial.judge(files)[0]["verify"]
            is_visible = _error(files[0], exact) > ABOVE_THE_NOISE * noise
            counts = {"runs": 1, "caught": is_caught, "above the noise": is_visible}
            caught[fault.name].update({**counts, "caught of those": is_caught and is_visible})
            if is_visible and not is_caught:
                print(f"MISSED {case.op} {folder.name}: {fault.name}", file=sys.stderr)


def main(seed: int) -> int:
    caught: dict[str, Counter[str]] = defaultdict(Counter)
    passed: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        for case in opdsl.eval_spec(map(opdsl.SpecText, SPECS), scratch, seed=seed):
            _try_case(case.folder, seed, caught, passed)
    total = print_table("Fault", ["runs", "caught", "above the noise", "caught of those"], caught)
    print(f"\n{passed['verify']} of {passed['runs']} correct results pass")
    is_right = total["caught of those"] == total["above the noise"]
    return 0 if is_right and passed["verify"] == passed["runs"] else 1
