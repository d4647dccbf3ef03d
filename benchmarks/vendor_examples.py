"""Times generated kernels beside the vendor's best tuned examples, on the CPU model's timeline.

    python benchmarks/vendor_examples.py ASC_DEVKIT [NAME ...] [--arch 2201]

ASC_DEVKIT is a checkout of asc-devkit 9.1. Each example is built unchanged, in the scenario that
the vendor measured as fastest. Both sides run without arithmetic, and every time is an estimate.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

import opdsl
from opdsl import sim

FOLDER = "examples/01_simd_cpp_api/05_best_practices"
UNREAD = bytes(64)  # without arithmetic, no time depends on a file of floats or of factors


@dataclass(frozen=True)
class Example:
    folder: str
    macros: Mapping[str, str]  # by chip. One that is absent has only register-level code
    spec: str
    files: Mapping[str, bytes] = field(default_factory=dict)


FACTORS = "input a: f16[M, K]; input b: f16[K, N] as transposed"
FACTOR_FILES = {"x1_gm": UNREAD, "x2_gm": UNREAD}
EXAMPLES = {
    "add": Example(
        "add_high_performance",
        {"2201": "SCENARIO=6", "3510": "SCENARIO=5"},
        """op added {
          dim M = 8192, N = 8192
          input x: f16[M, N]; input y: f16[M, N]
          output z: f16[M, N] = x + y
        }""",
    ),
    "matmul": Example(
        "matmul_high_performance",
        {"2201": "SCENARIO_NUM=8", "3510": "SCENARIO_NUM=8"},
        f"""op multiplied {{
          dim M = 8192, K = 8192, N = 8192
          {FACTORS}
          output c: f16[M, N] = cast(matmul(a, b, f32), f16)
        }}""",
        FACTOR_FILES,
    ),
    "matmul_gelu": Example(
        "matmul_gelu_high_performance",
        {"2201": "SCENARIO_NUM=1"},
        f"""op activated {{
          dim M = 8192, K = 8192, N = 8192
          {FACTORS}
          output c: f32[M, N] = gelu(matmul(a, b, f32), tanh)
        }}""",
        FACTOR_FILES,
    ),
    "quant_group_matmul": Example(
        "quant_group_matmul_high_performance",
        {"2201": "SCENARIO_NUM=2", "3510": "SCENARIO_NUM=2"},
        """op grouped {
          dim G = 8, M = 8192, K = 1024, N = 8192
          input x: i8[M, K]; input weight: i8[G, K, N] as NZ
          input ends: i64[G] = (arange(G) + 1) * (M // G)
          input scale: f32[G, N]; input token_scale: f32[M]
          sums = cast(grouped_matmul(x, weight, ends, i32), f32)
          z = sums * scale[group_of_rows(ends, M)] * token_scale[:, none]
          output y: f16[M, N] = cast(z / (1 + exp(-1.702 * z)), f16)  # as FasterGelu computes it
        }""",
        dict.fromkeys(("x", "weight", "scale", "perTokenScale"), UNREAD)
        | {"groupList": np.full(8, 1024, np.int64).tobytes()},
    ),
}


class Comparison(NamedTuple):
    """Times are in microseconds. The vendor's is None if the model cannot run its example."""

    name: str
    ours: float
    vendors: float | None


def compared(devkit: Path, arch: str = "2201", names: Sequence[str] = ()) -> Iterator[Comparison]:
    for name in names or EXAMPLES:
        vendors = _vendors_time(devkit, EXAMPLES[name], arch)
        yield Comparison(name, _our_time(EXAMPLES[name], arch), vendors)


def _our_time(example: Example, arch: str) -> float:
    spec = opdsl.SpecText(example.spec)
    with tempfile.TemporaryDirectory() as folder:
        report = opdsl.run_spec(
            spec, folder, arch=arch, profile=True, arithmetic=False, timeout=1200
        )
    if not report.passed or not (timeline := report.cases[0].timeline):
        sys.exit(str(report))
    return timeline.microseconds


def _vendors_time(devkit: Path, example: Example, arch: str) -> float | None:
    if not (source := next((devkit / FOLDER).glob(f"*/{example.folder}/*.asc"), None)):
        sys.exit(f"{devkit / FOLDER} has no {example.folder}; give a checkout of asc-devkit 9.1")
    if arch not in example.macros:
        return None
    program = sim.build_source(source, arch, [f"-D{example.macros[arch]}", f"-DNPU_ARCH={arch}"])
    with tempfile.TemporaryDirectory() as folder:
        for part in ("input", "output"):
            Path(folder, part).mkdir()
        for name, contents in example.files.items():
            Path(folder, "input", f"{name}.bin").write_bytes(contents)
        outcome = program.execute(folder=folder, profile=True, arithmetic=False)
    if not outcome.timeline:
        sys.exit(f"{example.folder} did not run:\n{outcome.messages}")
    return outcome.timeline.microseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("devkit", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXAMPLES))
    parser.add_argument("--arch", choices=("2201", "3510"), default="2201")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in EXAMPLES]:
        parser.error(f"there is no example {unknown[0]}; choose from {', '.join(EXAMPLES)}")
    print("| Kernel | Ours, in µs | The vendor's | Ratio |\n|---|---|---|---|")
    for name, ours, vendors in compared(given.devkit, given.arch, given.names):
        theirs = f"{vendors:,.0f} | {ours / vendors:.2f}" if vendors else "Not modelled |"
        print(f"| {name} | {ours:,.0f} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
