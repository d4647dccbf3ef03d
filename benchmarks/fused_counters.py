"""Runs the stock fused kernels on large shapes, and prints the CPU model's counters as a table.

    python benchmarks/fused_counters.py [--arch 2201]

Each run is verified. The counters count bytes and calls; they are not a device's timings.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import opdsl

RUNS: list[tuple[str, dict[str, object]]] = [
    ("add", {"T": "f16", "N": 4_000_037}),
    ("gelu", {"T": "f16", "N": 4_000_037}),
    ("masked_scale", {"T": "f16", "N": 4_000_037}),
    ("swi_glu", {"T": "f16", "M": 2001, "K": 2002}),
    ("rms_norm", {"T": "f16", "M": 1000, "K": 4096}),
    ("rms_norm", {"T": "f16", "M": 120_000, "K": 33}),
    ("layer_norm", {"T": "f16", "M": 4001, "K": 1001}),
    ("dynamic_quant", {"T": "f16", "M": 4001, "K": 1001}),
    ("add_rms_norm_dynamic_quant", {"T": "f16", "M": 4001, "K": 1001}),
    ("softmax_online", {"M": 4001, "K": 1001}),
    ("rope", {"T": "f16", "B": 2, "S": 512, "N": 16, "D": 128}),
    ("layer_norm", {"T": "f16", "M": 48, "K": 80_001}),  # rows that do not fit
]


def main() -> int:
    parser = argparse.ArgumentParser(description="Counters of the stock fused kernels.")
    parser.add_argument("--arch", default="2201")
    arch, failed = parser.parse_args().arch, 0
    print("| Spec | Settings | Bytes moved / least | Cores | Balance | Scalar accesses |")
    print("|---|---|---|---|---|---|")
    for spec, settings in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            report = opdsl.run_spec(spec, folder, settings=settings, arch=arch, tier="fused")
            files = [*Path(folder).glob("input/*.bin"), *Path(folder).glob("output/*.bin")]
            least = sum(file.stat().st_size for file in files)
        if not report.passed:
            print(report, file=sys.stderr)
            failed += 1
            continue
        counters = report.cases[0].counters
        cells = [
            f"`{spec}`",
            " ".join(f"{name}={value}" for name, value in settings.items()),
            f"{(counters.bytes_read + counters.bytes_written) / least:.3f}",
            str(len(counters.cores)),
            f"{counters.balance:.1%}",
            str(counters.scalar_accesses),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
