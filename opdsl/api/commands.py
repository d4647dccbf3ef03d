"""A function for each command. Each imports what it runs, so that none waits for the others."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from opdsl.support.errors import error
from opdsl.support.results import (
    CheckedSpec,
    EmittedProject,
    ExportedSpec,
    ImportedSpec,
    WrittenCase,
)

if TYPE_CHECKING:
    from opdsl.golden import writer
    from opdsl.kernel.target.chips import Target
    from opdsl.run.report import RunReport
    from opdsl.verify.verdict import Verdict


_Path: TypeAlias = str | os.PathLike[str]
_Echo: TypeAlias = Callable[[str], None]


def _silent(_: str) -> None:
    """The `echo` of a caller who wants none."""


def list_specs() -> dict[str, str]:
    """The stock specs' names, each with its summary."""
    from opdsl.check.listing import summary
    from opdsl.check.locating import stock_specs

    return {name: summary(path.read_text(encoding="utf-8")) for name, path in stock_specs().items()}


def describe_spec(spec: _Path) -> str:
    """A spec's settings, tensors and cases, as text."""
    from opdsl.check.listing import describe
    from opdsl.check.spec import Spec

    return describe(Spec(spec))


def check_spec(
    spec: _Path,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    expand: bool = False,
) -> CheckedSpec:
    """Checks the defaults and every case, or what `settings` and `cases` select."""
    from opdsl.check.selection import select
    from opdsl.check.spec import Spec
    from opdsl.ir.printer import print_program
    from opdsl.ir.program import variants_of

    loaded, patterns = Spec(spec), _listed(cases)
    if settings or patterns:
        checked = [case for _, case in select([loaded], settings or {}, patterns)]
    else:
        checked = loaded.check()
    return CheckedSpec(
        loaded.name,
        cases=tuple(case.name for case in checked if case.name),
        ir=tuple(print_program(program, expand) for program in variants_of(checked)),
    )


def eval_spec(
    specs: _Path | Iterable[_Path],
    out: _Path,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    flat: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    shard: tuple[int, int] = (1, 1),
    inputs: _Path | None = None,
    input_files: Mapping[str, _Path] | None = None,
    text: bool = False,
    zeros: bool = False,
    force: bool = False,
    progress: Callable[[float], None] | None = None,
    echo: _Echo = _silent,
) -> list[WrittenCase]:
    """Writes the inputs, goldens and manifest of each selected case that is not up to date.

    `progress` is called now and then with the share of the work that is done. `echo` is given a
    note on the settings that supplied files gave, on each case that is retired or left, and on
    each file that is set aside.
    """
    from opdsl.check.cached_selection import cases_to_evaluate
    from opdsl.golden import writer
    from opdsl.golden.choosing import choose

    options, cores = _eval_options(seed, inputs, input_files, force, text, zeros), _cores(jobs)
    references, patterns = _listed(specs), _listed(cases)
    chosen = choose(
        cases_to_evaluate, references, settings or {}, patterns, options.supplied, flat, shard
    )
    with chosen.noted():
        evaluation = writer.Evaluation(
            chosen.placed, Path(out), options, cores, shard, chosen.is_whole
        )
    written = evaluation.write(progress)
    for note in (*chosen.notes, *evaluation.notes):
        echo(note)
    return written


def emit_spec(
    spec: _Path,
    out: _Path,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    arch: str | int = "2201",
    style: str = "direct",
    cann: int = 9,
    tier: str = "library",
    options: str | Iterable[str] = (),
    schedule: _Path | None = None,
    force: bool = False,
    check: bool = False,
    cann_home: _Path | None = None,
) -> EmittedProject:
    """Writes one Ascend C project, with a variant for each selected setting of the params.

    `check` then type-checks it against the CANN at `cann_home`, by default ASCEND_HOME_PATH. Type
    errors are no exception: they are in the result's `checked`.
    """
    from opdsl.check.selection import select
    from opdsl.check.spec import Spec
    from opdsl.project.emitting import emit_project
    from opdsl.project.typecheck import Toolkit

    target = _target(arch, tier, options, schedule, style, _whole("--cann", cann))
    if cann_home is not None and not check:
        raise error("--cann-home goes with --check")
    toolkits = [Toolkit.find(cann_home, each.arch) for each in target.each if check]
    loaded = Spec(spec)
    selected = [case for _, case in select([loaded], settings or {}, _listed(cases))]
    return emit_project(loaded, selected, target, Path(out), force, toolkits)


def describe_kernel(
    spec: _Path,
    level: str,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    arch: str | int = "2201",
    tier: str = "library",
    options: str | Iterable[str] = (),
    schedule: _Path | None = None,
) -> str:
    """Each variant that `emit_spec` would write, as its "loops", "schedule" or "tiles"."""
    from opdsl.check.selection import select
    from opdsl.check.spec import Spec
    from opdsl.project.emitting import show_level

    target, loaded = _target(arch, tier, options, schedule), Spec(spec)
    selected = [case for _, case in select([loaded], settings or {}, _listed(cases))]
    return show_level(loaded, selected, target, level)


def run_spec(
    spec: _Path,
    out: _Path,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    flat: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    shard: tuple[int, int] = (1, 1),
    inputs: _Path | None = None,
    input_files: Mapping[str, _Path] | None = None,
    arch: str | int = "2201",
    tier: str = "library",
    options: str | Iterable[str] = (),
    schedule: _Path | None = None,
    cores: int | None = None,
    ub_bytes: int | None = None,
    lenient: bool = False,
    timeout: float = 120,
    profile: bool = False,
    arithmetic: bool = True,
    force: bool = False,
    echo: _Echo = _silent,
) -> RunReport:
    """Writes the cases and the project, runs it on the CPU model, and verifies its results.

    A kernel that fails is no exception: the report says why, and is false. `echo` is given the
    report's text in parts, each as soon as it is known.
    """
    import tempfile
    from dataclasses import replace

    from opdsl.check.cached_selection import cases_to_emit
    from opdsl.check.spec import Spec
    from opdsl.golden import writer
    from opdsl.golden.choosing import choose
    from opdsl.run.session import Session
    from opdsl.support.staging import taking_turn

    data, host_cores = _eval_options(seed, inputs, input_files, force), _cores(jobs)
    target, patterns = _target(arch, tier, options, schedule), _listed(cases)
    chosen = choose(
        cases_to_emit, _listed(spec), settings or {}, patterns, data.supplied, flat, shard
    )
    placed, is_whole = chosen.placed, chosen.is_whole
    session = Session(
        Spec(spec),
        placed,
        Path(out),
        target,
        cores,
        ub_bytes,
        lenient,
        timeout,
        force,
        profile,
        arithmetic,
    )
    # Or one run could judge the cases or the kernel of another.
    with taking_turn(Path(out)), tempfile.TemporaryDirectory() as scratch:
        session.check()
        folder, data = (
            Path(out if arithmetic else scratch),
            replace(data, inputs_only=not arithmetic),
        )
        with chosen.noted():
            evaluation = writer.Evaluation(placed, folder, data, host_cores, shard, is_whole)
        evaluation.notes += chosen.notes
        return session.run(evaluation, host_cores, verify_results, echo)


def import_prototype(
    prototype: _Path, out: _Path = ".", *, op: str | None = None, force: bool = False
) -> ImportedSpec:
    """Starts a spec from msopgen's JSON, a benchmark task's `proto.yaml`, or a PyTorch schema.

    `out` is the `.op` file to write, or else a folder.
    """
    from opdsl.interchange.draft import write_draft
    from opdsl.interchange.importing import read_description

    return write_draft(read_description(prototype, op), Path(out), force)


def export_spec(
    spec: _Path,
    out: _Path,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    arch: str | int = "2201",
    tier: str = "library",
    seed: int = 0,
    force: bool = False,
) -> ExportedSpec:
    """Writes the msopgen prototype and msopst cases of the operator that `emit_spec` registers."""
    from opdsl.check.selection import select
    from opdsl.check.spec import Spec
    from opdsl.interchange.export import export
    from opdsl.kernel.target.chips import Target

    target = Target.named(str(arch), "registered", 9, tier)
    loaded = Spec(spec)
    selected = [case for _, case in select([loaded], settings or {}, _listed(cases))]
    return export(loaded, selected, target, Path(out), _whole("--seed", seed), force)


def verify_results(
    golden: _Path,
    actual: _Path | None = None,
    *,
    dtype: object = None,
    shape: Iterable[int] | None = None,
    layout: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    standards: str | Iterable[str] = (),
    padding: bool = False,
    report: _Path | None = None,
    echo: _Echo = _silent,
) -> Verdict:
    """Judges the results in a folder of cases, or a second folder or file against the first.

    `echo` is given the verdict's text in parts, each as soon as it is known.
    """
    from opdsl.verify.files.flags import Described
    from opdsl.verify.judge import Options
    from opdsl.verify.session import verify

    described = Described.of(dtype, shape, layout)
    options = Options(rtol, atol, _listed(standards), padding, described)
    second, page = (None if path is None else Path(path) for path in (actual, report))
    return verify(Path(golden), second, options, page, echo)


def verify_array(
    case: _Path,
    output: str,
    array: object,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    standards: str | Iterable[str] = (),
) -> Verdict:
    """Judges an array of the logical shape as one output of the case in a folder."""
    from opdsl.verify.judge import Options, judge_arrays
    from opdsl.verify.verdict import Verdict

    options = Options(rtol, atol, _listed(standards))
    return Verdict(tuple(judge_arrays(Path(case), {output: array}, options)))


def _eval_options(
    seed: int,
    inputs: _Path | None,
    input_files: Mapping[str, _Path] | None,
    force: bool,
    text: bool = False,
    zeros: bool = False,
) -> writer.Options:
    from opdsl.golden import writer
    from opdsl.golden.supplied import Supplied

    files = {name: Path(path) for name, path in (input_files or {}).items()}
    supplied = Supplied(None if inputs is None else Path(inputs), files)
    return writer.Options(_whole("--seed", seed), supplied, text, zeros, force)


def _cores(jobs: int | None) -> int:
    from opdsl.golden.schedule import usable_cores

    if jobs is not None and _whole("--jobs", jobs) < 1:
        raise error(f"--jobs takes 1 or more, not {jobs}")
    return jobs or usable_cores()


def _whole(flag: str, given: object) -> int:
    if not isinstance(given, numbers.Integral):
        raise error(f"{flag} takes a whole number, not {given!r}")
    return int(given)


def _listed(given: _Path | Iterable[_Path]) -> list[str]:
    items = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(item) for item in items]


def _target(
    arch: str | int,
    tier: str,
    options: str | Iterable[str],
    schedule: _Path | None,
    style: str = "direct",
    cann: int = 9,
) -> Target:
    from dataclasses import replace

    from opdsl.check.sources import read_schedule_file
    from opdsl.kernel.target.chips import Target

    target = Target.named(str(arch), style, cann, tier, _listed(options))
    if schedule is None:
        return target
    return replace(target, schedule=read_schedule_file(Path(schedule)))
