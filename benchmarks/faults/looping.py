"""Faults in the turns of two specs that loop.

A loop can forget a fault, as Sinkhorn's does once it has converged. So, as for specs that cancel,
those that leave more than a correct kernel's own error count apart.
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace as Settings

import numpy as np
from cancelling import ABOVE_THE_NOISE
from case_files import TYPES, Case
from kernels import Outputs, kernel
from machine import F, Machine
from numpy import ndarray as Array
from planting import CORRECT, FAULTS, Fault
from trials import Trial, print_table

import opdsl

_BIASED = {"has_bias_ih": True, "has_bias_hh": True}
_WIDE = {"inputSize": 64, "hiddenSize": 32, **_BIASED}
CASES = [
    ("mhc_sinkhorn", {"B": 16, "iter_step": 5}),
    ("gru", {"T": "f16", "S": 3, **_BIASED}),
    ("mhc_sinkhorn", {"B": 1}),
    ("mhc_sinkhorn", {"B": 64}),
    ("mhc_sinkhorn", {"B": 1024}),
    ("mhc_sinkhorn", {"B": 64, "N": 16, "iter_step": 5}),
    ("mhc_sinkhorn", {"B": 256, "N": 2, "iter_step": 40}),
    ("gru", {"T": "f32", "S": 32, **_WIDE}),
    ("gru", {"T": "f16", "S": 16, "B": 8, "has_h0": True, **_WIDE}),
    ("gru", {"T": "bf16", "S": 8, **_WIDE}),
    ("gru", {"T": "f32", "S": 4, "numLayers": 2, "bidirectional": True, **_WIDE}),
]
_QUICK = 2  # cases


@dataclass(frozen=True)
class Looping(Machine):
    """With the faults that only a loop can have."""

    skips_a_turn: bool = False
    swaps_gates: bool = False
    state: str = "f32"
    eps_factor: float = 1

    def kept(self, state: Array) -> Array:
        return state.astype(TYPES[self.state]).astype(F)

    def sigmoid(self, x: Array) -> Array:
        if self.fused:
            return (1 + self.function("tanh", x / 2)) / 2
        return self.divide(F(1), 1 + self.exp(-x))


def _nudged(y: Array, _: object, rng: np.random.Generator) -> Array:
    """By 2^-12 or by two values of its dtype. Both are far below the cap of an interval."""
    at = rng.choice(np.flatnonzero(np.abs(y.astype(F)) >= np.abs(y.astype(F)).mean()))
    y.reshape(-1).view(f"u{y.itemsize}")[at] += 2**11 if y.dtype == F else 2
    return y


LOOP_FAULTS = [
    Fault("A turn too few", "", Looping(skips_a_turn=True)),
    Fault("The recurrent bias left out", "", Looping(drops="bias")),
    Fault("Two gates swapped", "", Looping(swaps_gates=True)),
    Fault("The state kept in f16", "", Looping(state="f16")),
    Fault("An eps ten times too large", "", Looping(eps_factor=10)),
    Fault("No eps", "", Looping(eps_factor=0)),
    Fault("exp good to 3 digits", "", Looping(exp_error=2e-3)),
    Fault("The last narrowing truncates", "", Looping(last_rounding="trunc")),
    Fault("One element off by 2^-12, or 2 steps of 16 bits", "", _nudged),
    *(fault for fault in FAULTS if fault.name == "One wrong element"),
]


def _looping(function: Callable[..., Outputs]) -> Callable[..., Outputs]:
    def run(m: Machine, s: Settings, **inputs: Array) -> Outputs:
        return function(Looping(**asdict(m)), s, **inputs)

    run.__name__ = function.__name__
    return kernel(run)


@_looping
def mhc_sinkhorn(m: Looping, s: Settings, comb: Array) -> Outputs:
    eps = F(s.eps * m.eps_factor)

    def by_columns(x: Array) -> Array:
        return m.divide(x, m.sum(x.swapaxes(1, 2)).swapaxes(1, 2) + eps)

    weights = m.exp(comb - comb.max(-1, keepdims=True))
    x = by_columns(m.divide(weights, m.sum(weights)) + eps)
    for _ in range(s.iter_step - 1 - m.skips_a_turn):
        x = m.kept(by_columns(m.divide(x, m.sum(x) + eps)))
    return [x]


def _states(m: Looping, rows: Array, h: Array, weights: list[Array]) -> Iterator[Array]:
    w_ih, w_hh, b_ih, b_hh = weights
    for step, row in enumerate(rows, 1):
        if not (m.skips_a_turn and step == len(rows)):
            given = np.split(m.matmul(row, w_ih.T) + b_ih, 3, -1)
            own = np.split(m.matmul(h, w_hh.T, b_hh), 3, -1)
            r, z = (m.sigmoid(given[at] + own[at]) for at in ((1, 0) if m.swaps_gates else (0, 1)))
            new = m.function("tanh", given[2] + r * own[2])
            h = m.kept(new + z * (h - new) if m.fused else (1 - z) * new + z * h)
        yield h


@_looping
def gru(m: Looping, s: Settings, x: Array, h0: Array | None = None, **lists: Array) -> Outputs:
    rows, last, names = x.astype(F), [], ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    for _ in range(s.numLayers):
        sides = []
        for way in (1, -1)[: 1 + s.bidirectional]:
            h = np.zeros((s.B, s.hiddenSize), F) if h0 is None else h0[len(last)].astype(F)
            weights = [lists[f"{name}_{len(last)}"].astype(F) for name in names]
            states = np.stack(list(_states(m, rows[::way], h, weights)))
            sides.append(states[::way])
            last.append(states[-1])
        rows = np.concatenate(sides, -1)
    return [m.narrow(rows, s.T), m.narrow(np.stack(last), s.T)]


def _try_case(folder: Path, seed: int, caught: dict[str, Counter[str]]) -> Counter[str]:
    trial, golden = Trial(folder, seed), Case(folder).outputs[0]

    def error(files: list[bytes]) -> float:
        result = np.frombuffer(files[0], golden.stored.dtype)
        return float(np.abs(result.astype(float) - golden.stored.astype(float)).max())

    passed: Counter[str] = Counter()
    right = {name: trial.files_of(machine) for name, machine in CORRECT.items()}
    for name in right:
        fails = trial.judge(right[name])[0]["verify"]
        passed.update(["runs", *["verify"] * (not fails)])
        if fails:
            print(f"FAILED {folder.name}: {name}", file=sys.stderr)
    for fault in LOOP_FAULTS:
        if (files := trial.files_with(fault)) is not None:
            fails = trial.judge(files)[0]
            is_visible = error(files) > ABOVE_THE_NOISE * max(map(error, right.values()))
            counts = {"runs": True, **fails, "above the noise": is_visible}
            counts["caught of those"] = is_visible and fails["verify"]
            caught[fault.name].update(filter(counts.get, counts))
            if is_visible and not fails["verify"]:
                print(f"MISSED {folder.name}: {fault.name}", file=sys.stderr)
    return passed


def main(seed: int, quick: bool) -> int:
    caught: dict[str, Counter[str]] = defaultdict(Counter, {f.name: Counter() for f in LOOP_FAULTS})
    passed: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        for number, (spec, settings) in enumerate(CASES[:_QUICK] if quick else CASES):
            folder = Path(scratch, f"{spec}_{number}")
            (case,) = opdsl.eval_spec(f"cann_bench/{spec}", folder, settings=settings, seed=seed)
            passed += _try_case(case.folder, seed, caught)
    columns = ["runs", "verify", "cann-bench", "above the noise", "caught of those"]
    total = print_table("Fault", columns, caught)
    print(f"\n{passed['verify']} of {passed['runs']} correct results pass")
    is_right = total["caught of those"] == total["above the noise"]
    return 0 if is_right and passed["verify"] == passed["runs"] else 1
