"""Prints how fast the generated kernels are. Every time is an estimate; none is a device's.

    python benchmarks/kernel_speed.py --cann-bench CHECKOUT --devkit ASC_DEVKIT [TABLE...]

    tasks      each task's estimates, beside the benchmark's baseline and its hardware limit
    examples   our kernels beside the vendor's best tuned examples, on the timeline
    attention  how busy flash attention keeps the cube unit, on the timeline
    agreement  `estimate` beside the timeline. It is slow, so ask for it by name

CHECKOUT is cann-bench, and ASC_DEVKIT is asc-devkit 9.1. Each table is printed for both chips.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import attention_counters
import ml_dtypes
import numpy as np
import vector_counters
import vendor_examples
import yaml
from tables import Rows, print_table

import opdsl
from opdsl.support.estimates import Estimate, Pipe, Shares

BASELINES = {"2201": "910b2.json", "3510": "950pr.json"}
LEAST_LIMIT = 20  # microseconds, of the cases of levels 1 and 2 that are held to their limit
ATTENTION = opdsl.SpecText(attention_counters.PLAIN.format(masked="scores"))
ON_THE_CUBE = {
    "conv_2d": "T=f16 N=2 C=64 C_out=128 image=[56,56]",
    "grouped_matmul": "T=f16 K=1024 N=1024 group_list=[256,512,1024,2048] split_item=2",
    "gru": "T=f16 S=20 B=32 inputSize=256 hiddenSize=128",
    "mha": "T=f16 B=1 S=1024 S_kv=1024 N=8 D=128 is_causal=false",
    "gqa": "T=f16 B=2 S=1 S_kv=4096 N=32 N_kv=8 D=128 is_causal=false",
    "quant_matmul": "output_dtype=f16 M=1024 K=2048 N=2048",
    "weight_quant_batch_matmul": "T=f16 M=64 K=4096 N=4096",
}


# Long loops, which show a fault in the sampling of turns, and data that meets an assumption.
FURTHER = {
    "exp": "shape=[8192,4096]",
    "softmax": "shape=[4096,4096]",
    "cummin": "shape=[4096,2048]",
    "foreach_norm": "shapes=[[2048,4096],[2048,4096]] scalar=3",
    "maximum": "shape1=[2000000,3] shape2=[1,3]",
    "nms": "N=1024 iou_threshold=1",
}


class Timed(NamedTuple):
    """One case of the benchmark. Times are in microseconds."""

    estimate: Estimate
    baseline: float
    limit: float
    seconds: float  # of the processor, which the estimate took


def outline(shape: Any, dtype: Any) -> Any:
    """An array that takes no memory, a list of them, or None."""
    if shape in (None, [None]):
        return None
    if shape and isinstance(shape[0], list):
        dtypes = dtype if isinstance(dtype, list) else [dtype]
        return [outline(each, dtypes[at % len(dtypes)]) for at, each in enumerate(shape)]
    return np.broadcast_to(np.zeros((), getattr(ml_dtypes, dtype, dtype)), shape)


def calls_of(task: Path) -> Iterator[tuple[str, dict[str, object]]]:
    inputs = yaml.safe_load((task / "proto.yaml").read_bytes())["operator"]["inputs"]
    for case in yaml.safe_load((task / "cases.yaml").read_bytes())["cases"]:
        shapes, dtypes, attrs = case["input_shape"], case["dtype"], case.get("attrs") or {}
        dtypes = dtypes * len(shapes) if len(dtypes) == 1 else dtypes
        names = (each["name"] for each in inputs)
        given = {
            name: outline(x, dtype) for name, x, dtype in zip(names, shapes, dtypes, strict=False)
        }
        numbers = {name: float(x) for name, x in attrs.items() if x in ("inf", "-inf", "nan")}
        yield (
            str(case["case_id"]),
            {x: y for x, y in attrs.items() if y is not None} | numbers | given,
        )


def timed(
    task: Path, published: dict[str, dict[str, float]], arch: str, most: int | None
) -> Iterator[Timed]:
    op = opdsl.load(f"cann_bench/{task.name}", arch=arch)
    for number, arguments in itertools.islice(calls_of(task), most):
        figures, start = published.get(number, {}), time.process_time()
        if (baseline := figures.get("baseline_perf_us")) and (limit := figures.get("t_hw_us")):
            yield Timed(op.estimate(**arguments), baseline, limit, time.process_time() - start)


def tasks(arch: str, given: argparse.Namespace) -> Rows:
    folder, mean = given.cann_bench / "tasks", statistics.geometric_mean
    published = json.loads((folder / "metadata" / BASELINES[arch]).read_bytes())
    yield "Task", "Time / baseline", "Time / limit", "Cases bound by the vector unit"
    faster, large, on_vectors, seconds = [], [], [], []
    for task in sorted(folder.glob("level*/*/")):
        if task.name not in (given.tasks or [task.name]):
            continue
        try:
            cases = list(
                timed(task, published[task.parent.name].get(task.name, {}), arch, given.first)
            )
        except opdsl.OpdslError as failure:
            faster.append(False)
            yield f"`{task.name}`", f"Refused: {failure.diagnostics[0].message}", "", ""
            continue
        if not cases:
            continue
        to_baseline = mean(x.estimate.microseconds / x.baseline for x in cases)
        to_limit = mean(x.estimate.microseconds / x.limit for x in cases)
        bound = sum(x.estimate.bound == "the vector unit" for x in cases)
        yield f"`{task.name}`", f"{to_baseline:.2f}", f"{to_limit:.2f}", f"{bound} of {len(cases)}"
        faster.append(to_baseline <= 1)
        on_vectors += [f"`{task.name}`"] * (2 * bound >= len(cases))
        large += (x for x in cases if x.limit >= LEAST_LIMIT and task.parent.name[-1] in "12")
        seconds += (x.seconds for x in cases)
    yield "**Faster than the baseline**", f"{sum(faster)} of {len(faster)} tasks", "", ""
    if large:
        theirs = mean(x.estimate.microseconds / x.limit for x in large)
        ours = mean(x.estimate.microseconds / x.estimate.limit for x in large)
        words = f"**Levels 1 and 2, limit of {LEAST_LIMIT} µs or more**"
        yield words, f"{len(large)} cases", f"{theirs:.2f}, or {ours:.2f} of `estimate`'s own", ""
    yield "**Mostly bound by the vector unit**", "", "", ", ".join(on_vectors)
    if seconds:
        quick = f"{sum(x < 1 for x in seconds)} of {len(seconds)} under 1"
        typical = f"median {statistics.median(seconds):.2f}, longest {max(seconds):.1f}"
        yield "**Seconds that an estimate takes**", quick, typical, ""


def examples(arch: str, given: argparse.Namespace) -> Rows:
    yield "Kernel", "Ours, in µs", "The vendor's", "Ratio"
    for name, example in vendor_examples.EXAMPLES.items():
        if name not in (given.tasks or [name]):
            continue
        vendors = vendor_examples.time_of(example, given.devkit, arch)
        ours = on_the_timeline(opdsl.SpecText(example.spec), arch, {}, False).microseconds
        theirs = (f"{vendors:,.0f}", f"{ours / vendors:.2f}") if vendors else ("Not modelled", "")
        yield name, f"{ours:,.0f}", *theirs


def on_the_timeline(spec: str, arch: str, settings: dict[str, str], needs_data: bool) -> Shares:
    with tempfile.TemporaryDirectory() as folder:
        report = opdsl.run_spec(
            spec,
            folder,
            settings=settings,
            arch=arch,
            profile=True,
            arithmetic=needs_data,
            timeout=1200,
        )
    if not report.passed or not (timeline := report.cases[0].timeline):
        sys.exit(str(report))
    return timeline


def attention(arch: str, _: argparse.Namespace) -> Rows:
    yield "Flash attention in f16", "Time, in µs", "The cube unit is busy", "Bound by"
    timeline = on_the_timeline(ATTENTION, arch, {}, needs_data=False)
    busy = timeline.pipes[Pipe("cube", "M")]
    yield "4,096 by 128", f"{timeline.microseconds:,.0f}", f"{busy:.0%}", timeline.bound


def agreement(arch: str, given: argparse.Namespace) -> Rows:
    yield "Spec", "Settings", "The timeline, in µs", "The estimate's error", "It assumes data"
    errors = []
    for task, text in (*FURTHER.items(), *(vector_counters.TASKS | ON_THE_CUBE).items()):
        if task not in (given.tasks or [task]):
            continue
        spec, settings = f"cann_bench/{task}", dict(each.split("=") for each in text.split())
        estimate, *_ = opdsl.estimate_spec(spec, settings=settings, arch=arch)
        assumes = bool(estimate.assumptions)
        needs_data = assumes or "group_list" in settings  # whose ends pass through floats
        timeline = on_the_timeline(spec, arch, settings, needs_data).microseconds
        errors.append(abs(error := estimate.microseconds / timeline - 1))
        yield f"`{task}`", text, f"{timeline:,.1f}", f"{error:+.0%}", "Yes" * assumes
    within = f"{sum(x <= 0.15 for x in errors)} of {len(errors)}"
    yield "**Within 15%**", within, "", f"median {statistics.median(errors or [0]):.0%}", ""


def main() -> None:
    tables = {table.__name__: table for table in (tasks, examples, attention, agreement)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE")
    parser.add_argument("--cann-bench", type=Path, metavar="CHECKOUT")
    parser.add_argument("--devkit", type=Path, metavar="ASC_DEVKIT")
    parser.add_argument("--arch", choices=BASELINES, help="just this chip")
    parser.add_argument("--tasks", nargs="+", metavar="TASK", help="just these tasks or examples")
    parser.add_argument("--first", type=int, metavar="N", help="just so many cases of each task")
    given = parser.parse_args()
    chosen = given.tables or [name for name in tables if name != "agreement"]
    if unknown := {*chosen} - {*tables}:
        parser.error(f"there is no table `{min(unknown)}`")
    if "tasks" in chosen and not (given.cann_bench and (given.cann_bench / "tasks").is_dir()):
        parser.error("the table `tasks` needs --cann-bench and a checkout of it")
    if "examples" in chosen and not given.devkit:
        parser.error("the table `examples` needs --devkit")
    for arch in [given.arch] if given.arch else BASELINES:
        for name in chosen:
            print(f"{name.capitalize()}, estimated for {arch}:\n")
            print_table(tables[name](arch, given))


if __name__ == "__main__":
    main()
