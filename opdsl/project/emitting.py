"""From checked cases to a project on disk."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opdsl.check.spec import Spec
from opdsl.ir.program import Case, variants_of
from opdsl.kernel.levels import check_level, print_level
from opdsl.kernel.schedule.reading import heading_of
from opdsl.kernel.target.chips import Target
from opdsl.project import generated_files
from opdsl.project.plan import plan_project
from opdsl.project.ranges import check_case
from opdsl.project.render import render
from opdsl.project.scheduling import recorded_schedules, scheduled, schedules_of
from opdsl.project.typecheck import Toolkit
from opdsl.support.results import CheckedSource, EmittedProject, EmittedVariant


def show_level(spec: Spec, cases: Sequence[Case], target: Target, level: str) -> str:
    check_level(level)
    plan = scheduled(plan_project(spec, variants_of(cases), target), cases)
    return "\n\n".join(
        print_level(level, form.program, form.kernel.levels, heading_of(variant.name, at))
        for variant in plan.variants
        for at, form in enumerate(variant.forms)
    )


def emit_project(
    spec: Spec,
    cases: Sequence[Case],
    target: Target,
    out: Path,
    force: bool,
    toolkits: Sequence[Toolkit] = (),  # one for each architecture, to check it with
) -> EmittedProject:
    plan = plan_project(spec, variants_of(cases), target)
    for case in cases:
        form, _ = plan.selected[case.program]
        check_case(case, (*form.bounds, *form.checks))
    plan = scheduled(plan, cases, recorded_schedules(out, plan))
    update = generated_files.update(out, render(plan), force, schedules_of(plan))
    variants = tuple(
        EmittedVariant(v.name, v.params, v.kernel.tier, v.kernel.reason) for v in plan.variants
    )
    by_file: dict[str, CheckedSource] = {}
    for source in (each for toolkit in toolkits for each in toolkit.check(plan, out)):
        if source.file not in by_file or not by_file[source.file].errors:
            by_file[source.file] = source
    checked = tuple(by_file.values())
    return EmittedProject(spec.name, out, variants, update.written, update.kept, checked)
