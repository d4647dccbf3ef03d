"""Judges every pair of files that a command line means."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opdsl.errors import error, reporting_os_errors
from opdsl.staging import check_room
from opdsl.verify.judge import Options, judge_pair
from opdsl.verify.pairing import Pair, find_pairs
from opdsl.verify.verdict import Verdict


def verify(first: Path, second: Path | None, options: Options, report: Path | None) -> Verdict:
    with reporting_os_errors(f"verify {first}"):
        pairs = find_pairs(first, second)
        if report:
            return _with_report(pairs, options, report)
        return Verdict(tuple(judge_pair(pair, options).verdict for pair in pairs))


def _with_report(pairs: Sequence[Pair], options: Options, path: Path) -> Verdict:
    from opdsl.verify.report import Report  # Jinja is slow to import

    check_room(path.parent, [path.name])
    if path.suffix.lower() not in (".html", ".htm"):  # so that it cannot land on a file of a case
        raise error(f"--report {path}: the name must end in .html")
    report, verdicts = Report(path), []
    for pair in pairs:
        report.add(judged := judge_pair(pair, options))
        verdicts.append(judged.verdict)
    report.write(verdict := Verdict(tuple(verdicts)))
    return verdict
