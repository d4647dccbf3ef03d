"""Runs attention on the CPU model, and prints what it costs by the model's counters.

    python benchmarks/attention_counters.py [masks] [workspace] [decoding] [chosen] [--arch 2201]

Each run is verified. The counters count bytes and operations; they are not a device's timings.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from tables import Rows, print_table

import opdsl
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target
from opdsl.sim.counters import Counters

D = 128
PLAIN = """op plain {{
  dim S = 4096, L = 4096, D = 128
  input q: f16[S, D]; input k: f16[L, D]; input v: f16[L, D]
  gap = arange(S)[:, none] - arange(L)
  scores = matmul(q, transposed(k), f32) / sqrt(D)
  output y: f16[S, D] = cast(matmul(cast(softmax({masked}), f16), v, f32), f16)
}}"""
MASKS = {
    "None": "scores",
    "Causal": "tril(scores, fill = -inf)",
    "A window of 512": "where(gap >= 0 and gap < 512, scores, -inf)",
}


def run(spec: str, arch: str, **settings: object) -> tuple[Counters, int]:
    """With the bytes of its inputs."""
    with tempfile.TemporaryDirectory() as folder:
        report = opdsl.run_spec(spec, folder, settings=settings, arch=arch)
        given = sum(file.stat().st_size for file in Path(folder).glob("**/input/*.bin"))
    if not report.passed:
        sys.exit(str(report))
    return report.cases[0].counters, given


def repeats(counters: Counters) -> int:
    return sum(core.vector_repeats for core in counters.cores)


def balances(counters: Counters) -> list[str]:
    """Of the cube cores and of the vector cores. A core left idle counts as doing nothing."""
    kinds = (
        ([x.work for x in counters.cores if x.cube_products], counters.chip_cores // 2),
        ([x.work for x in counters.cores if x.vector_calls], counters.chip_cores),
    )
    return [f"{sum(work) / count / max(work):.0%}" for work, count in kinds]


def masks(arch: str) -> Rows:
    yield "Mask, on 4,096 by 4,096", "Multiply-adds / the square's", "Vector repeats / no mask's"
    unmasked = 0
    for name, masked in MASKS.items():
        counters, _ = run(opdsl.SpecText(PLAIN.format(masked=masked)), arch)
        unmasked = unmasked or repeats(counters)
        square = 2 * 4096 * 4096 * D
        yield name, f"{counters.cube_products / square:.2f}", f"{repeats(counters) / unmasked:.2f}"


def workspace(arch: str) -> Rows:
    """As the host works it out, but for its rounding and the teams' partial results."""
    lengths = [1 << power for power in (11, 13, 17, 21)]
    yield "MiB for 1,024 queries of 8 heads, at keys", *(f"{each:,}" for each in lengths)
    for name, settings in [("mha", {}), ("mha", {"is_causal": True}), ("mla", {})]:
        given = {"B": 1, "S": 1024, "N": 8, "D": D, "T": "f16", "is_causal": False} | settings
        (_, case), *_ = select([Spec(f"cann_bench/{name}")], given, [])
        tiles = compiled(case.program, Target.named(arch, "direct", 9, "library")).tiles
        dims = (tiles.with_derived({**case.bindings.dims, "S_kv": each}) for each in lengths)
        sizes = (sum(x.byte_count.evaluate(each) for x in tiles.workspaces) for each in dims)
        yield f"`{name}`" + ", causal" * bool(settings), *(f"{x / 2**20:.0f}" for x in sizes)


def decoding(arch: str) -> Rows:
    yield (
        "Heads, heads of keys, keys",
        "Cube balance",
        "Vector balance",
        "Bytes moved / inputs",
    )
    shapes = [(1, 1, 65536, False), (4, 4, 32768, False), (32, 8, 8192, False), (8, 1, 32768, True)]
    for heads, shared, keys, is_causal in shapes:
        settings = {"B": 1, "S": 1, "N": heads, "N_kv": shared, "S_kv": keys, "D": D}
        counters, given = run("cann_bench/gqa", arch, T="f16", is_causal=is_causal, **settings)
        moved = (counters.bytes_read + counters.bytes_written) / given
        yield (
            f"{heads}, {shared}, {keys:,}" + ", causal" * is_causal,
            *balances(counters),
            f"{moved:.2f}",
        )


def chosen(arch: str) -> Rows:
    yield "Keys, of which 256 are chosen", "Multiply-adds / the chosen keys'", "MiB moved"
    sizes = {"B": 1, "S": 16, "N": 16, "N_kv": 1, "D": D, "D_v": D, "top_k": 256}
    for keys in (2048, 32768):
        settings = {"T": "f16", "inputLayout": "BSND", "is_causal": False, "S_kv": keys}
        counters, _ = run("cann_bench/sparse_flash_attention", arch, **sizes, **settings)
        moved = (counters.bytes_read + counters.bytes_written) / 2**20
        yield f"{keys:,}", f"{counters.cube_products / (2 * 16 * 16 * 256 * D):.2f}", f"{moved:.1f}"


def main() -> None:
    tables = {table.__name__: table for table in (masks, workspace, decoding, chosen)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="|".join(tables))
    parser.add_argument("--arch", default="2201")
    given = parser.parse_args()
    if unknown := {*given.tables} - {*tables}:
        parser.error(f"there is no table `{min(unknown)}`")
    for name in given.tables or tables:
        print_table(tables[name](given.arch))


if __name__ == "__main__":
    main()
