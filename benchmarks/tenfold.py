"""Prints the processor time of `check`, `emit` and `run` at a usual size and at ten times that.

    python benchmarks/tenfold.py [steps] [variants] [members]

Each spec is new to the cache, but the CPU model is already compiled.
"""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

COMMANDS = {"check": [], "emit": ["-o", "project"], "run": ["-o", "out"]}
STEPS = ("z * 0.{n} + x", "z - mean(z, -1, true)", "maximum(z, -{n})", "z / (abs(z) + {n})")


def steps(count: int) -> str:
    lines = (f"z = {STEPS[n % len(STEPS)].format(n=n + 1)}\n" for n in range(count))
    return f"input x: f32[M, K]\nz = x\n{''.join(lines)}output y: f32[M, K] = z"


def variants(count: int) -> str:
    return f"""param shift: int = 0
        input x: f16[M, K]
        output y: f16[M, K] = rms_norm(x + shift)
        cases "by_{{shift}}" {{ shift = {" | ".join(map(str, range(count)))} }}"""


def members(count: int) -> str:
    return f"""dim shapes = {[[3 + n % 5, 40 + n] for n in range(count)]}
        input x: f16[s] for s in shapes
        output y: f16[...] = silu(t) for t in x"""


USUAL = {steps: 20, variants: 4, members: 8}


def seconds(body: str) -> dict[str, float]:
    taken = {}
    for command, flags in COMMANDS.items():
        with tempfile.TemporaryDirectory() as folder:
            spec = f"op new_{uuid.uuid4().hex} {{\ndim M = 64, K = 256\n{body}\n}}\n"
            Path(folder, "new.op").write_text(spec, encoding="utf-8")
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            line = [sys.executable, "-m", "opdsl", command, "new.op", *flags]
            subprocess.run(line, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
        taken[command] = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return taken


def main() -> None:
    seconds(steps(1))  # compiles the model
    print(f"| Seconds for | {' | '.join(f'`{name}`' for name in COMMANDS)} |\n|---|---|---|---|")
    for make, count in USUAL.items():
        if make.__name__ in (sys.argv[1:] or [make.__name__]):
            usual, large = seconds(make(count)), seconds(make(10 * count))
            cells = " | ".join(f"{usual[name]:.1f}, {large[name]:.1f}" for name in COMMANDS)
            print(f"| {count} and {10 * count} {make.__name__} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
