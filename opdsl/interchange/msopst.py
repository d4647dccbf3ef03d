"""A spec's cases for msopst: their JSON, their inputs and the functions that give their results."""

from __future__ import annotations

import itertools
import json
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdsl.check.spec import Spec
from opdsl.golden import values
from opdsl.golden.folders import PlacedCase
from opdsl.interchange import files, spellings
from opdsl.ir.program import Case, Program, Role, Setting, spell
from opdsl.kernel.target import cpp
from opdsl.project.formats import ND
from opdsl.project.operands import Operand
from opdsl.project.plan import Plan
from opdsl.project.prototype import Attr, Prototype
from opdsl.project.shown import shown_dims
from opdsl.project.variants import Argument, Variant
from opdsl.support.names import distinct

_LARGEST_FILE = 100 << 20
_ABSENT = {"format": "UNDEFINED", "type": "UNDEFINED", "shape": []}


class Suite:
    def __init__(
        self, spec: Spec, cases: Sequence[Case], plan: Plan, prototype: Prototype, seed: int
    ) -> None:
        self._spec, self._plan, self._prototype, self._seed = spec, plan, prototype, seed
        # An expect function is for one setting, also where a variant takes many.
        self._variants = {
            program: replace(variant, forms=(form,), folding=None)
            for program, (form, variant) in plan.selected.items()
        }
        keys = dict.fromkeys(map(self._function_key, cases))
        names = distinct([self._variants[program].name for program, _ in keys])
        self._functions = dict(zip(keys, names, strict=True))
        self.case_file = f"{plan.stem}_cases.json"
        self._expect_file = f"{plan.stem}_expect.py"
        obstacles = [self._obstacle(case) for case in cases]
        kept = [case for case, obstacle in zip(cases, obstacles, strict=True) if not obstacle]
        # msopst makes C++ test names of them.
        names = [f"Test_{cpp.identifier(case.name or '') or 'default'}" for case in kept]
        self.cases = dict(zip(distinct(names, str.lower), kept, strict=True))
        self.warnings = [
            f"left out {count} of {len(cases)} cases: {obstacle}"
            for obstacle, count in Counter(filter(None, obstacles)).items()
        ]

    def _function_key(self, case: Case) -> tuple[Program, tuple[tuple[str, int], ...]]:
        """An expect function is told no origin shape, so it holds the dims that only those show."""
        variant = self._variants[case.program]
        blocked = {each.name for each in variant.arguments if each.format.name != ND}
        dims = (dim for dim, (tensor, _) in shown_dims(variant).items() if tensor in blocked)
        return case.program, tuple((dim, case.bindings.dims[dim]) for dim in dims)

    def _obstacle(self, case: Case) -> str | None:
        variant = self._variants[case.program]
        inputs = case.program.ports_of(Role.INPUT)
        for argument in variant.arguments:
            if not spellings.is_known_to_msopst(argument.dtype):
                return f"msopst has no {argument.dtype}"
        if any(not each.port.storage.byte_count(case.bindings) for each in variant.arguments):
            return "a tensor is empty"
        if self._prototype.has_lists:
            return "msopst's cases cannot name the members of a `dynamic` tensor"
        if variant.reports:
            return "msopst needs each output's shape beforehand"
        if not inputs:
            return "msopst computes no result for an operator without inputs"
        if any(port.storage.byte_count(case.bindings) > _LARGEST_FILE for port in inputs):
            return "msopst reads no input above 100 MiB"
        for operands in (self._prototype.inputs, self._prototype.outputs):
            are_present = [variant.name in operand.by_variant for operand in operands]
            if (False, True) in itertools.pairwise(are_present):
                return "msopst's harness can leave out only the last inputs or outputs"
        return None

    def contents(self) -> Iterator[tuple[str, bytes]]:
        """Each file, by its path. The inputs of one case at a time are in memory."""
        if not self.cases:
            return
        entries = []
        for name, case in self.cases.items():
            inputs = case.program.ports_of(Role.INPUT)
            values.check_memory(PlacedCase(self._spec.origin, case, Path()), inputs)
            given: dict[str, object] = {}
            for place, value in enumerate(values.compute(case, inputs, self._seed, {})):
                stored = value.port.storage.stored
                if stored.shape:
                    given[value.port.name] = path = f"data/{name}/{place}_{value.port.name}.bin"
                    yield path, value.data.tobytes()
                else:  # msopst cannot read a scalar from a file
                    number = stored.dtype.decode(stored.dtype.from_bytes(value.data, [1]))
                    given[value.port.name] = number.tolist()
            entries.append(self._entry(name, case, given))
        yield self.case_file, json.dumps(entries, indent=2).encode() + b"\n"
        sources = _sources(self._spec)
        yield from ((path, text.encode()) for path, text in sources.items())
        yield self._expect_file, self._expect_module(next(iter(sources))).encode()

    def _entry(self, name: str, case: Case, given: dict[str, object]) -> dict[str, object]:
        variant, prototype = self._variants[case.program], self._prototype
        inputs = [
            {"name": operand.registered_as, **_stored(its, case), "value": given[its.name]}
            if (its := _argument(operand, variant))
            else {"name": operand.registered_as, **_ABSENT}
            for operand in prototype.inputs
        ]
        outputs = [
            {"name": self._keyword(operand), **_stored(its, case)}
            for operand in prototype.outputs
            if (its := _argument(operand, variant))
        ]
        settings, function = self._attr_settings(variant), self._functions[self._function_key(case)]
        attrs = [
            {
                "name": attr.name,
                "type": spellings.attr_type(attr.kind),
                "value": _attr_value(attr, case.settings.get(settings.get(attr.name, ""), 0)),
            }
            for attr in prototype.attrs
        ]
        return {
            "case_name": name,
            "op": self._plan.op_type,
            "calc_expect_func_file": f"{self._expect_file}:{function}",
            "input_desc": inputs,
            "output_desc": outputs,
            "attr": attrs,
        }

    def _keyword(self, output: Operand) -> str:
        """Under the name of the input that it updates, it would hide that input's value."""
        is_taken = any(output.registered_as == i.registered_as for i in self._prototype.inputs)
        return output.name if is_taken else output.registered_as

    def _attr_settings(self, variant: Variant) -> dict[str, str]:
        """The setting behind each registered attr that this variant reads."""
        prototype = self._prototype
        by_field = {field: name for name, field in variant.attr_fields.items()}
        named = prototype.params + prototype.dims + prototype.lists
        fixed = variant.program.variant  # an attr cannot say that a list is `none`
        return {
            attr.name: attr.source
            for attr in named
            if not (attr.is_list and fixed[attr.source] is None)
        } | {
            attr.name: by_field[attr.source] for attr in prototype.values if attr.source in by_field
        }

    def _expect_module(self, spec_file: str) -> str:
        prototype = self._prototype
        keywords = [operand.registered_as for operand in prototype.inputs]
        variants = {
            self._functions[program, held]: {
                "params": {name: spell(value) for name, value in variant.program.params.items()}
                | dict(held),
                "lists": dict(variant.program.outlines),
                "dims": {
                    dim: (keywords[place.operand], axis.constant)
                    for dim, (place, axis) in prototype.shown_dims(variant).items()
                    if dim not in dict(held)
                },
                "attrs": self._attr_settings(variant),
                "inputs": {
                    o.registered_as: o.name for o in prototype.inputs if _argument(o, variant)
                },
                "outputs": [o.name for o in prototype.outputs if _argument(o, variant)],
            }
            for program, held in map(self._function_key, self.cases.values())
            for variant in [self._variants[program]]
        }
        op_type = self._plan.op_type
        return files.render("expect.py.j2", op_type=op_type, spec=spec_file, variants=variants)


def _argument(operand: Operand, variant: Variant) -> Argument | None:
    return next((each for each in variant.arguments if each.name == operand.name), None)


def _stored(argument: Argument, case: Case) -> dict[str, object]:
    stored, found, sizes = argument.port.storage.stored, argument.format, case.bindings.sizes
    origin = {"ori_format": found.origin_name, "ori_shape": sizes(found.origin_shape)}
    return {
        "format": found.name,
        "type": spellings.msopst_type(stored.dtype),
        "shape": sizes(stored.shape),
        **(origin if found.name != ND else {}),
    }


def _attr_value(attr: Attr, value: Setting) -> object:
    """msopst insists on the JSON type: 1 is no float."""
    convert: dict[str, Any] = {"Int": int, "Float": float, "Bool": bool, "String": spell}
    if attr.is_list:
        items = value if isinstance(value, tuple) else ()
        return list(map(convert[attr.kind.removeprefix("List")], items))
    return convert[attr.kind](value)


def _sources(spec: Spec) -> dict[str, str]:
    """Copies of the spec and then its imports, deep enough for those that start with `..`."""
    imports = {
        path: text for path, text in spec.origin.imports.items() if not posixpath.isabs(path)
    }
    depth = max((path.split("/").count("..") for path in imports), default=0)
    name = spec.origin.file_name if spec.origin.file_name.endswith(".op") else f"{spec.name}.op"
    return {
        posixpath.normpath(f"spec/{'nested/' * depth}{path}"): text
        for path, text in {name: spec.origin.text, **imports}.items()
    }
