"""The vendor's best tuned examples in asc-devkit 9.1, and a spec that does the work of each.

Each is built unchanged, in the scenario that the vendor measured as fastest.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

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


def time_of(example: Example, devkit: Path, arch: str) -> float | None:
    """On the timeline, in microseconds. None if the model cannot run it."""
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
