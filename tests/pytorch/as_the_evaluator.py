"""Takes a submission through cann-bench's own code, on the CPU model: CHECKOUT SUBMISSION REPORTS.

These are the steps of its staged evaluation, which itself runs only on an NPU. Its guard of the
timing functions is not among them, since that needs torch_npu. This judges the smallest case of
each task, and makes a report in which each took 1,000 microseconds.
"""

import math
import sys
from pathlib import Path


def elements(shape):
    is_one = all(isinstance(size, int) for size in shape or ())
    return math.prod(shape or ()) if is_one else sum(map(elements, shape))


def main(checkout, submission, reports):
    sys.path.insert(0, f"{checkout}/src")
    import kernel_eval.benches  # noqa: F401  (which registers the tasks' loaders)
    from auto_pipeline.converter.submission import collect_submission_issues
    from kernel_eval.base.result import PerfResult
    from kernel_eval.config import Config, set_config
    from kernel_eval.eval.evaluator import EvalOperatorResult, Evaluator
    from kernel_eval.report.report_generator import ReportGenerator

    assert collect_submission_issues("cann", Path(submission)) == []
    places = dict(tasks_root=f"{checkout}/tasks", reports_dir=reports)
    set_config(config := Config(**places, device_type="cpu", enable_profiler=False))
    evaluator = Evaluator(config)
    manager, report = evaluator.package_manager, ReportGenerator(reports, "report")
    built = manager.build_packages(submission)
    assert not built.build_failed
    sys.modules["opdsl"] = None  # nothing may be compiled from here on
    for _stage in ("correctness", "performance"):
        assert manager.install_packages(built)
        operators = manager.prepare_skip_build()
    cases = evaluator.case_loader.scan_all()
    for name in operators:
        own = (case for case in cases if case.operator == name)
        result = evaluator.evaluate_case(min(own, key=lambda case: elements(case.input_shapes)))
        print(f"judged {name}: {'passed' if result.success else result.error_msg}")
        result.perf_result = PerfResult(elapsed_us=1000.0)
        counts = dict(total_cases=1, passed_cases=1, failed_cases=0, skipped_cases=0)
        rates = dict(pass_rate=1.0, avg_speedup=0.0)
        report.add_operator_result(
            EvalOperatorResult(result.rel_path, name, results=[result], **counts, **rates)
        )
    report.save_json(report.generate())


if __name__ == "__main__":
    main(*sys.argv[1:])
