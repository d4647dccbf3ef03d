"""Runs vector kernels on a million elements or more, and prints the CPU model's counters.

    python benchmarks/vector_counters.py [SPEC...] [--arch 2201] [--shapes]

The specs are the 40 of cann-bench that need no cube unit. With `--shapes`, a few of them run on
extreme aspect ratios instead. Each run is verified. The counters count bytes and calls; they are
not a device's timings.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tables import Rows, print_table

import opdsl

SQUARE = "shape=[1009,1021]"
TASKS = {
    "adaptive_avg_pool_3d": "N=2 C=128 D=16 H=16 W=16 output_size=[4,4,4]",
    "add_rms_norm_dynamic_quant": "tokens=[1001] K=1024",
    "apply_adam_w": SQUARE,
    "apply_rotary_pos_emb": "B=2 S=256 N=16 D=128",
    "arg_max": SQUARE,
    "cross_entropy_loss": "N=1009 C=1021",
    "cummin": SQUARE,
    "depthwise_conv_2d": "N=2 groups=48 H=112 W=112",
    "dequant_swiglu_quant": "M=1001 H=512",
    "dilation_2d": "N=2 H=96 W=96 C=64 Kh=3 Kw=3",
    "dynamic_quant": "tokens=[1001] K=1024",
    "engram_gate_fusion": "B=2 L=256 hc_mult=4 hidden_size=512",
    "exp": SQUARE,
    "foreach_addcdiv_scalar": "shapes=[[1009,1021],[4097]]",
    "foreach_norm": "shapes=[[1009,1021],[4097]]",
    "gather": f"{SQUARE} index_shape=[1009,1021] dim=1",
    "gcd": "shape1=[1009,1021] shape2=[1009,1021]",
    "gelu": SQUARE,
    "grid_sampler_3d": "N=2 C=128 D=16 H=16 W=16 points=[16,16,16]",
    "group_norm": "N=5 C=48 rest=[65,65] num_groups=6",
    "masked_scale": SQUARE,
    "maximum": "shape1=[2049,513] shape2=[1,513]",
    "mhc_sinkhorn": "B=4096 N=16 iter_step=4",
    "mish": SQUARE,
    "moe_finalize_routing": "N=1024 top_k=4 H=256 E=8 slots=[4096] has_scales=true",
    "moe_gating_top_k_softmax": "tokens=[16384] E=64 k=8",
    "moe_re_routing": "A=2048 H=512 N=8 E=8",
    "nms": "N=1024",
    "resize_bilinear": "N=2 C=8 H=256 W=256 output_size=[384,384]",
    "rms_norm": "T=f16 rows=[1001] K=1024",
    "roi_align": "N=2 C=128 H=64 W=64 R=96 outputHeight=7 outputWidth=7 sampling_ratio=2",
    "scatter": f"{SQUARE} index_shape=[1009,511] dim=1",
    "sigmoid": SQUARE,
    "softmax": SQUARE,
    "strided_slice": "shape=[2048,1024] begin=[1,0] end=[-1,1000] strides=[2,1]",
    "swi_glu": "shape=[1009,1022]",
    "top_k": f"{SQUARE} k=10",
    "transpose": SQUARE,
    "unique": SQUARE,
    "unsorted_segment_sum": "N=1009 rest=[1021] num_segments=1009",
}
RATIOS = ["[1,1048583]", "[7,150001]", "[96,12288]", "[150001,7]"]
SHAPES = [
    *(
        (spec, f"shape={shape} dim={dim}")
        for spec in ("softmax", "arg_max", "cummin")
        for shape in RATIOS
        for dim in (0, 1)
    ),
    *(("transpose", f"shape={shape}") for shape in RATIOS),
    *(("top_k", f"shape={shape} k=4") for shape in RATIOS),
    *(
        ("rms_norm", f"T={dtype} rows=[{rows}] K={K}")
        for dtype in ("f16", "f32")
        for rows, K in map(json.loads, RATIOS)
    ),
    ("group_norm", "N=1 C=4 rest=[512,1024] num_groups=1"),
    ("unsorted_segment_sum", "N=1048583 rest=[] num_segments=100"),
]


def cells(spec: str, settings: str, arch: str) -> list[str] | None:
    given = dict(each.split("=") for each in settings.split())
    with tempfile.TemporaryDirectory() as folder:
        report = opdsl.run_spec(f"cann_bench/{spec}", folder, settings=given, arch=arch)
        files = [*Path(folder).glob("input/*.bin"), *Path(folder).glob("output/*.bin")]
        least = sum(file.stat().st_size for file in files)
    if not report.passed:
        print(report, file=sys.stderr)
        return None
    counters = report.cases[0].counters
    return [
        f"{(counters.bytes_read + counters.bytes_written) / least:.2f}",
        f"{counters.balance:.0%}",
        f"{counters.scalar_accesses / least * 1024:.1f}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("specs", nargs="*")
    parser.add_argument("--arch", default="2201")
    parser.add_argument("--shapes", action="store_true")
    given, failed = parser.parse_args(), []

    def rows() -> Rows:
        yield "Spec", "Settings", "Bytes moved / least", "Balance", "Scalar accesses a KiB"
        for spec, settings in SHAPES if given.shapes else TASKS.items():
            if spec in (given.specs or [spec]):
                if not (found := cells(spec, settings, given.arch)):
                    failed.append(spec)
                yield f"`{spec}`", settings, *(found or ("fails", "", ""))

    print_table(rows())
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
