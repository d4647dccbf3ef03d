"""Gives each form of a plan its schedules: those of a file, of the record, or of a search."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opdsl.ir.nodes import Bindings
from opdsl.ir.program import Case
from opdsl.kernel.lengths import with_shape_reports
from opdsl.kernel.pinning import pinned
from opdsl.kernel.pipeline import Compilation
from opdsl.kernel.schedule.reading import KernelText, heading_of, read_schedules
from opdsl.kernel.search import Search
from opdsl.kernel.target.chips import Target
from opdsl.project import generated_files
from opdsl.project.folding.applying import folded
from opdsl.project.plan import Plan, with_variants
from opdsl.project.variants import Form, Variant, form_of
from opdsl.support.collecting import collection_paused
from opdsl.support.errors import OpdslError, Source, error, suggestion_or_list

_Texts = Mapping[tuple[str, int], KernelText]


@collection_paused()
def scheduled(plan: Plan, cases: Sequence[Case], kept: Mapping[str, str] | None = None) -> Plan:
    """`kept` has the recorded schedules of the variants that are not to be searched again."""
    given = _given(plan)
    sizes = defaultdict[tuple[str, int], list[Bindings]](list)
    for case in cases:
        for variant in plan.taking(case.program):
            members = folded(variant.folding, case) if variant.folding else [(0, case.bindings)]
            for form, own in members:
                sizes[variant.name, form].append(own)

    def form_at(variant: Variant, at: int) -> Form:
        form, key, target = variant.forms[at], (variant.name, at), variant.target
        levels, program = form.kernel.levels, with_shape_reports(form.program)
        if key in given:
            levels = pinned(levels, program, target, given[key], [x.dims for x in sizes[key]])
        elif kept and variant.name in kept:
            levels = _as_recorded(form, target, kept[variant.name], key)
        elif sizes[key]:
            levels = Search(levels, program, target).best(sizes[key])
        if levels is form.kernel.levels:
            return form
        return form_of(form.program, target, variant.attr_fields, bool(variant.members), levels)

    variants = [
        replace(each, forms=tuple(form_at(each, at) for at in range(len(each.forms))))
        for each in plan.variants
    ]
    for variant in variants:
        if len({form.kernel.cores for form in variant.forms}) > 1:
            span = next((text.span for (x, _), text in given.items() if x == variant.name), None)
            raise error("all forms of a variant must call the library, or all have own code", span)
    return with_variants(plan, variants)


def recorded_schedules(project: Path, plan: Plan) -> dict[str, str]:
    """Of the variants whose code has been edited, so that other cases do not change it."""
    edited = generated_files.edited_files(project) if os.path.isdir(project) else ()  # noqa: PTH112
    if any(name.startswith("op_host/") for name in edited):  # which is for all variants
        edited = tuple(f"op_kernel/{variant.name}.h" for variant in plan.variants)
    return generated_files.schedules_of_edited(project, edited)


def schedules_of(plan: Plan) -> dict[str, str]:
    """Of each variant, as a file of schedules has them."""
    return {
        variant.name: "\n".join(
            f"{heading_of(variant.name, at)}\n{form.kernel.levels.schedule}"
            for at, form in enumerate(variant.forms)
        )
        for variant in plan.variants
    }


def _given(plan: Plan) -> _Texts:
    """The file may also be for variants that are not selected."""
    if not plan.target.schedule:
        return {}
    texts, forms = read_schedules(plan.target.schedule), {x.name: x.forms for x in plan.variants}
    for (name, at), text in texts.items():
        if name in forms and at >= len(forms[name]):
            raise error(f"the last form of {name} is {len(forms[name]) - 1}", text.span)
    if not any(name in forms for name, _ in texts):
        (name, _), text = next(iter(texts.items()))
        raise error(
            f"no selected case has the variant {name}", text.span, suggestion_or_list(name, forms)
        )
    return texts


def _as_recorded(form: Form, target: Target, record: str, key: tuple[str, int]) -> Compilation:
    """If the spec has changed so much that they do not fit, so has the kernel's text."""
    usual = form.kernel.levels
    with contextlib.suppress(OpdslError):
        if text := read_schedules(Source("", record)).get(key):
            return pinned(usual, with_shape_reports(form.program), target, text, [])
    return usual
