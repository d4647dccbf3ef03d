"""Prints a plan as the files of a project."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping

import jinja2

from opdsl.ir.program import Setting, spell, spell_settings
from opdsl.kernel.ascendc import helpers
from opdsl.kernel.ascendc.rendering import FILTERS
from opdsl.kernel.target.chips import Target
from opdsl.project.folding import spelling
from opdsl.project.formats import BLOCKED
from opdsl.project.operands import ge_dtype, places
from opdsl.project.plan import Plan
from opdsl.project.prototype import attr_literal, prototype_of
from opdsl.support import templating


def render(plan: Plan) -> dict[str, str]:
    """The text of each file, by its path in the project."""
    target, stem = plan.target, plan.stem
    templates = {
        "CMakeLists.txt": f"{target.style}/cann{target.cann}.cmake.j2",
        f"op_kernel/{stem}.cpp": f"{target.style}/entry.cpp.j2",
    }
    context: dict[str, object] = {}
    if target.style == "direct":
        context["has_lists"] = plan.folds or any(
            each.program.outlines
            or any(isinstance(x, tuple) for x in each.program.variant.values())
            for each in plan.variants
        )
        context["has_lengths"] = any(each.reports for each in plan.variants)
        templates |= {
            "main.cpp": "direct/main.cpp.j2",
            "opdsl_harness.h": "direct/harness.h.j2",
            "launch.h": "direct/launch.h.j2",
            target.launch_file: "direct/launch.j2",
        }
    else:
        templates[f"op_host/{stem}.cpp"] = "registered/host.cpp.j2"
        prototype = prototype_of(plan)
        context |= dict(prototype=prototype, places=places, blocked_formats=BLOCKED)
        if prototype.has_lists:
            templates["op_kernel/opdsl_members.h"] = "kernel/members.h"
    return with_kernels(
        plan, {path: _rendered(t, plan, **context) for path, t in templates.items()}
    )


def with_kernels(plan: Plan, own: Mapping[str, str]) -> dict[str, str]:
    """The files of a style, and the kernels and the host's tiling that all styles have."""
    templates = {
        f"op_kernel/{plan.stem}_tiling.h": "kernel/tiling_data.h.j2",
        "op_host/opdsl_chip.h": "host/chip.h",
        f"op_host/{plan.stem}_plan.h": "host/plan.h.j2",
    }
    templates.setdefault(f"op_kernel/{plan.shared_header}", "kernel/op_tiles.h.j2")
    templates |= plan.needs.files
    files = {**own, **{path: _rendered(template, plan) for path, template in templates.items()}}
    for each in plan.variants:
        files[f"op_kernel/{each.name}.h"] = _rendered("kernel/variant.h.j2", plan, variant=each)
    code = "".join(text for path, text in files.items() if path.startswith("op_kernel/"))
    sizes = _rendered("kernel/sizes.h.j2", plan)
    headers = [
        (each.target, helpers.used_by(code + sizes, _rendered("kernel/helpers.h.j2", each)))
        for each in plan.by_arch
    ]
    files["op_kernel/opdsl_helpers.h"] = (
        "\n".join(f"#if {_is_built_for(x)}\n{header}#endif\n" for x, header in headers)
        if plan.target.further
        else headers[0][1]
    )
    files["op_kernel/opdsl_sizes.h"] = helpers.used_by("".join(files.values()), sizes)
    return files


def _is_built_for(target: Target) -> str:
    """For the preprocessor of a kernel's compiler."""
    older = target.arch.cann_8_macros[:1] if target.cann == 8 else ()
    macros = f"__NPU_ARCH__={target.arch.number}", *older
    return " || ".join(macro.replace("=", " == ") for macro in macros)


def _rendered(template: str, plan: Plan, **context: object) -> str:
    return _environment().get_template(template).render(context, plan=plan, arch=plan.target.arch)


@functools.cache
def _environment() -> jinja2.Environment:
    return templating.environment(
        is_built_for=_is_built_for,
        **FILTERS,
        ge_dtype=ge_dtype,
        attr_literal=attr_literal,
        in_manifest=_in_manifest,
        settings=spell_settings,
        place=spelling.place,
        own_axis=spelling.own_axis,
        conditions=spelling.conditions,
        piece=spelling.piece,
        described=spelling.described,
    )


def _in_manifest(value: Setting) -> str:
    """A setting's text in the manifest, without quotes but with its escapes."""
    return json.dumps(spell(value))[1:-1]
