"""Prints the times in a report of the benchmark's evaluator beside opdsl's estimates."""

import argparse
import json
import runpy
import statistics
import sys
import tempfile
from pathlib import Path

import torch

import opdsl

PACKAGE = Path(__file__).parent / "cann_bench"


def evaluator_of(checkout, scratch):
    sys.path.insert(0, str(checkout / "src"))
    import kernel_eval.benches  # noqa: F401  (which registers the tasks' loaders)
    from kernel_eval.config import Config, set_config
    from kernel_eval.eval.evaluator import Evaluator

    tasks = str(checkout / "tasks")
    config = Config(tasks_root=tasks, reports_dir=scratch, device_type="cpu", enable_profiler=False)
    set_config(config)
    return Evaluator(config)


def arguments_of(evaluator, case):
    """With tensors that hold no data."""
    generate = evaluator.data_generator.generate_input_tensors_from_case
    with torch.device("meta"):
        tensors = generate(case.input_shapes, case.dtypes, None)
    reference = evaluator.golden_loader.get_golden_function(case.rel_path)
    return evaluator.param_builder.build_call_params(reference, case, tensors)


def measured_times(report):
    try:
        operators = json.loads(report.read_text(encoding="utf-8"))["operators"]
        cases = [case for operator in operators for case in operator["cases"]]
        passed = (case for case in cases if case["status"] == "success" and case["elapsed_us"])
        return {case["case_id"]: case["elapsed_us"] for case in passed}
    except (OSError, ValueError, KeyError, TypeError) as failure:
        sys.exit(f"error: {report} is no report of the evaluator: {failure!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of the benchmark")
    parser.add_argument("report", type=Path, help="the JSON file that an evaluation wrote")
    parser.add_argument("--specs", default="cann_bench", help="a folder; by default the stock one")
    given = parser.parse_args()
    if not (given.checkout / "src/kernel_eval").is_dir():
        sys.exit(f"error: {given.checkout} is no checkout of the benchmark")
    if not (measured := measured_times(given.report)):
        sys.exit(f"error: {given.report} has no case that passed and was timed")
    arch = runpy.run_path(PACKAGE / "_target.py")["OPTIONS"]["arch"]
    suffix, ops, ratios = ".op" * Path(given.specs).is_dir(), {}, []
    print(f"{'case':48} {'measured, us':>14} {'estimated, us':>14} {'ratio':>7}")
    with tempfile.TemporaryDirectory() as scratch:
        evaluator = evaluator_of(given.checkout.resolve(), scratch)
        for case in evaluator.case_loader.scan_all():
            if time := measured.get(name := case.get_case_id_str()):
                spec = f"{given.specs}/{Path(case.rel_path).name}{suffix}"
                try:
                    op = ops[spec] = ops.get(spec) or opdsl.load(spec, arch=arch)
                    estimate = op.estimate(**arguments_of(evaluator, case)).microseconds
                except opdsl.OpdslError as failure:
                    print(f"{name:48} {time:14.2f}   {str(failure).splitlines()[0]}")
                    continue
                ratios.append(time / estimate)
                print(f"{name:48} {time:14.2f} {estimate:14.2f} {ratios[-1]:7.2f}", flush=True)
    if not ratios:
        sys.exit("error: no case of the report has an estimate")
    mean, spread = statistics.geometric_mean(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{len(ratios)} cases took {spread} times the estimate; geometric mean {mean:.2f}")


if __name__ == "__main__":
    main()
