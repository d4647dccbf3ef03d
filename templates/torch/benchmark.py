"""Works with a checkout of cann-bench. It needs opdsl, and what the benchmark's evaluator needs."""

import argparse
import collections
import json
import runpy
import statistics
import sys
import tempfile
from pathlib import Path

import torch

import opdsl

HERE = Path(__file__).parent
OPTIONS = runpy.run_path(HERE / "cann_bench/_target.py")["OPTIONS"]
OPERATORS = sorted(path.stem.removeprefix("_op_") for path in HERE.glob("cann_bench/_op_*.py"))


def public_calls(checkout):
    """The name, the operator and the arguments of each case. Its tensors hold no data."""
    if not (checkout / "src/kernel_eval").is_dir():
        sys.exit(f"error: {checkout} is no checkout of the benchmark")
    sys.path.insert(0, str(checkout.resolve() / "src"))
    import kernel_eval.benches  # noqa: F401  (which registers the tasks' loaders)
    from kernel_eval.config import Config, set_config
    from kernel_eval.eval.evaluator import Evaluator

    with tempfile.TemporaryDirectory() as scratch:
        places = dict(tasks_root=str(checkout.resolve() / "tasks"), reports_dir=scratch)
        set_config(config := Config(**places, device_type="cpu", enable_profiler=False))
        evaluator = Evaluator(config)
        generate = evaluator.data_generator.generate_input_tensors_from_case
        for case in evaluator.case_loader.scan_all():
            if (task := Path(case.rel_path).name) in OPERATORS:
                with torch.device("meta"):
                    tensors = generate(case.input_shapes, case.dtypes, None)
                reference = evaluator.golden_loader.get_golden_function(case.rel_path)
                arguments = evaluator.param_builder.build_call_params(reference, case, tensors)
                yield case.get_case_id_str(), task, arguments


def spec_of(task, given):
    return Path(given.specs, f"{task}.op") if given.specs else f"cann_bench/{task}"


def tune(given):
    """Emit this submission again, with the variants and schedules that the public cases need."""
    calls = collections.defaultdict(list)
    for _, task, arguments in public_calls(given.checkout):
        calls[task].append(arguments)
    specs = [spec_of(task, given) for task in OPERATORS]
    package = opdsl.emit_package(specs, HERE, style="cann-bench", calls=calls, **OPTIONS)
    variants = sum(len(each.variants) for each in package.operators)
    print(f"{variants} variants, for {sum(map(len, calls.values()))} cases; now run build.sh")


def measured_times(report):
    try:
        operators = json.loads(report.read_text(encoding="utf-8"))["operators"]
        cases = [case for operator in operators for case in operator["cases"]]
        passed = (case for case in cases if case["status"] == "success" and case["elapsed_us"])
        return {case["case_id"]: case["elapsed_us"] for case in passed}
    except (OSError, ValueError, KeyError, TypeError) as failure:
        sys.exit(f"error: {report} is no report of the evaluator: {failure!r}")


def compare(given):
    """Print the times in a report of the evaluator beside opdsl's estimates."""
    if not (measured := measured_times(given.report)):
        sys.exit(f"error: {given.report} has no case that passed and was timed")
    calls, ops, ratios = list(public_calls(given.checkout)), {}, []
    print(f"{'case':48} {'measured, us':>14} {'estimated, us':>14} {'ratio':>7}")
    for name, task, arguments in calls:
        if time := measured.get(name):
            if task not in ops:
                ops[task] = opdsl.load(spec_of(task, given), arch=OPTIONS["arch"])
            try:
                estimate = ops[task].estimate(**arguments).microseconds
            except opdsl.OpdslError as failure:
                print(f"{name:48} {time:14.2f}   {str(failure).splitlines()[0]}")
                continue
            ratios.append(time / estimate)
            print(f"{name:48} {time:14.2f} {estimate:14.2f} {ratios[-1]:7.2f}", flush=True)
    if not ratios:
        sys.exit("error: no case of the report has an estimate")
    mean, spread = statistics.geometric_mean(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{len(ratios)} cases took {spread} times the estimate; geometric mean {mean:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command in (tune, compare):
        own = commands.add_parser(command.__name__, help=command.__doc__)
        own.set_defaults(command=command)
        own.add_argument("checkout", type=Path, help="of the benchmark")
        own.add_argument("--specs", metavar="DIR", help="by default opdsl's stock specs")
    own.add_argument("report", type=Path, help="the JSON file that an evaluation wrote")
    given = parser.parse_args()
    try:
        given.command(given)
    except opdsl.OpdslError as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
