"""Judges every pair of files that a command line means."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

from opdsl.support.errors import reporting_os_errors
from opdsl.verify.files.pairing import find_pairs
from opdsl.verify.judge import Options, judge_pair
from opdsl.verify.verdict import Verdict


def verify(
    first: Path,
    second: Path | None,
    options: Options,
    page: Path | None,
    echo: Callable[[str], None],
) -> Verdict:
    """`echo` is given the verdict's text, each file's part as soon as that is judged."""
    reading = functools.partial(reporting_os_errors, f"verify {first}")  # which `echo` is not
    with reading():
        pairs, report, files = find_pairs(first, second), None, []
        if page:
            from opdsl.verify.report import Report  # Jinja is slow to import

            report = Report(page)
    for pair in pairs:
        with reading():
            judged = judge_pair(pair, options)
            if report:
                report.add(judged)
        echo(str(judged.verdict))
        files.append(judged.verdict)
    verdict = Verdict(tuple(files))
    if report:
        report.write(verdict)
    echo(verdict.summary)
    return verdict
