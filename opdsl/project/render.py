"""Prints a plan as the files of a project."""

from __future__ import annotations

import functools
import json

import jinja2

from opdsl.ir.program import Setting, spell, spell_settings
from opdsl.kernel.ascendc import helpers
from opdsl.kernel.ascendc.rendering import FILTERS
from opdsl.project.folding import spelling
from opdsl.project.plan import Plan
from opdsl.project.prototype import attr_literal, ge_dtype, prototype_of
from opdsl.support import templating


def render(plan: Plan) -> dict[str, str]:
    """The text of each file, by its path in the project."""
    target, stem = plan.target, plan.stem
    templates = {
        "CMakeLists.txt": f"{target.style}/cann{target.cann}.cmake.j2",
        "op_kernel/opdsl_sizes.h": "kernel/sizes.h.j2",
        f"op_kernel/{stem}_tiling.h": "kernel/tiling_data.h.j2",
        f"op_kernel/{stem}.cpp": f"{target.style}/entry.cpp.j2",
        "op_host/opdsl_chip.h": "host/chip.h",
        f"op_host/{stem}_plan.h": "host/plan.h.j2",
    }
    templates.setdefault(f"op_kernel/{plan.shared_header}", "kernel/op_tiles.h.j2")
    templates |= plan.needs.files
    context: dict[str, object] = {"plan": plan, "arch": target.arch}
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
        context["prototype"] = prototype_of(plan)

    environment = _environment()
    files = {path: environment.get_template(t).render(context) for path, t in templates.items()}
    for variant in plan.variants:
        template = environment.get_template("kernel/variant.h.j2")
        files[f"op_kernel/{variant.name}.h"] = template.render(context, variant=variant)
    code = "".join(text for path, text in files.items() if path.startswith("op_kernel/"))
    header = environment.get_template("kernel/helpers.h.j2").render(context)
    files["op_kernel/opdsl_helpers.h"] = helpers.used_by(code, header)
    sizes = files.pop("op_kernel/opdsl_sizes.h")
    files["op_kernel/opdsl_sizes.h"] = helpers.used_by("".join(files.values()), sizes)
    return files


@functools.cache
def _environment() -> jinja2.Environment:
    return templating.environment(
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
