"""The operator that `emit --style registered` registers, as msopgen and msopst read it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from pathlib import Path

from opdsl.check.spec import Spec
from opdsl.interchange import files, spellings
from opdsl.interchange.msopst import Suite
from opdsl.ir.program import Case, variants_of
from opdsl.kernel.target.chips import Target
from opdsl.project.operands import Operand
from opdsl.project.plan import Plan, plan_project
from opdsl.project.prototype import Attr, Prototype, prototype_of
from opdsl.project.scheduling import scheduled
from opdsl.support.results import ExportedSpec


def export(
    spec: Spec, cases: Sequence[Case], target: Target, out: Path, seed: int, force: bool
) -> ExportedSpec:
    plan = scheduled(plan_project(spec, variants_of(cases), target), cases)
    prototype = prototype_of(plan)
    suite = Suite(spec, cases, plan, prototype, seed)
    prototype_file = f"{plan.stem}.json"
    text = json.dumps([_described(plan, prototype)], indent=2) + "\n"
    contents = itertools.chain([(prototype_file, text.encode())], suite.contents())
    kept = files.write(out, contents, force)
    return ExportedSpec(
        plan.op_type,
        out / prototype_file,
        out / suite.case_file if suite.cases else None,
        tuple(suite.cases),
        (*_unknown_dtypes(plan), *_tensor_lists(plan, prototype), *suite.warnings, *kept),
    )


def _described(plan: Plan, prototype: Prototype) -> dict[str, object]:
    return {
        "op": plan.op_type,
        "input_desc": list(map(_operand, prototype.inputs)),
        "output_desc": list(map(_operand, prototype.outputs)),
        "attr": list(map(_attr, prototype.attrs)),
    }


def _attr(attr: Attr) -> dict[str, object]:
    presence = "required" if attr.default is None else "optional"
    default = {} if attr.default is None else {"default_value": attr.default}
    kind = spellings.attr_type(attr.kind)
    return {"name": attr.name, "param_type": presence, "type": kind, **default}


def _operand(operand: Operand) -> dict[str, object]:
    return {
        "name": operand.registered_as,
        "param_type": operand.presence.lower(),
        "format": list(operand.formats),
        "type": [dtype.removeprefix("ge::DT_").lower() for dtype in operand.dtypes],
    }


def _tensor_lists(plan: Plan, prototype: Prototype) -> list[str]:
    whole = {each.name for each in prototype.inputs + prototype.outputs if each.is_list}
    ports = (port for each in plan.variants for port in each.program.arguments)
    names = dict.fromkeys(port.member_of[0] for port in ports if port.member_of)
    return [
        f"each tensor of the list `{name}` is registered by itself, not as `dynamic`"
        for name in names
        if name not in whole
    ]


def _unknown_dtypes(plan: Plan) -> list[str]:
    dtypes = {argument.dtype for variant in plan.variants for argument in variant.arguments}
    names = ", ".join(sorted(d.name for d in dtypes if not spellings.is_known_to_msopgen(d)))
    warning = f"msopgen has no name for {names}, and takes the prototype of other cases only"
    return [warning] if names else []
