"""The kernel plan: every decision about a project's code, ready to print."""

from __future__ import annotations

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.check.spec import Spec
from opdsl.ir.program import Program, Role, Setting, spell, spell_settings
from opdsl.kernel.ascendc.parts import Field, Needs, together
from opdsl.kernel.target import cpp
from opdsl.kernel.target.chips import Target
from opdsl.project.registered_names import snake_case
from opdsl.project.sharing import shared_variants
from opdsl.project.variants import Form, Variant, form_of
from opdsl.support.errors import OpdslError, error
from opdsl.support.names import distinct

_LONGEST_NAME = 80
_LONGEST_STEM = 120  # the vendor's build adds a hash and more to make its own file names


@dataclass(frozen=True)
class Plan:
    op: str
    target: Target
    variants: tuple[Variant, ...]
    selected: Mapping[
        Program, tuple[Form, Variant]
    ]  # each by itself, and the variant that takes it
    left_out: tuple[str, ...] = ()  # why each of the further programs that has no variant has none

    @functools.cached_property
    def op_type(self) -> str:
        """The suffix keeps it apart from the built-in operator of the same name."""
        words = self.op.removesuffix("_custom").split("_")
        camel = "".join(map(str.capitalize, words)) + "Custom"
        return camel if camel[0].isalpha() else f"Op{camel}"

    @functools.cached_property
    def stem(self) -> str:
        return snake_case(self.op_type)

    @property
    def dims(self) -> tuple[str, ...]:
        forms = (form for variant in self.variants for form in reversed(variant.forms))
        return tuple(dict.fromkeys(dim for form in forms for dim in form.program.dims))

    @property
    def call_fields(self) -> dict[str, str]:
        """The C++ type of each setting that some variant folds."""
        rules = [variant.rule for variant in self.variants]
        lists = {f"dim_{name}": "Shape" for rule in rules for name in rule.lists}
        return lists | {f"param_{x}": kind for rule in rules for x, kind in rule.params.items()}

    @property
    def folds(self) -> bool:
        return any(variant.folding for variant in self.variants)

    @property
    def members(self) -> tuple[str, ...]:
        return self.variants[0].members

    @property
    def by_arch(self) -> list[Plan]:
        """With the variants of each architecture."""
        return [
            replace(
                self,
                target=target,
                variants=tuple(x for x in self.variants if x.target.arch is target.arch),
            )
            for target in self.target.each
        ]

    def taking(self, program: Program) -> Iterator[Variant]:
        """The variant of each architecture for a selected program."""
        yield self.selected[program][1]
        for each in self.by_arch[1:]:
            yield next(
                x
                for x in each.in_order_of_choice
                if (x.folding.takes(program) if x.folding else x.forms[0].program is program)
            )

    @property
    def in_order_of_choice(self) -> list[Variant]:
        """One that is made for fewer settings comes before one that might take it too."""
        return sorted(self.variants, key=lambda x: (bool(x.folding), len(x.rule.params)))

    @property
    def attr_types(self) -> dict[str, str]:
        """The C++ type of each attr field."""
        return {
            variant.attr_fields[name]: cpp.scalar(dtype)
            for variant in self.variants
            for name, dtype in variant.program.attrs.items()
        }

    @functools.cached_property
    def needs(self) -> Needs:
        return together(variant.kernel.needs for variant in self.variants)

    @property
    def fields(self) -> list[Field]:
        merged: dict[str, Field] = {}
        for field in self.needs.fields:
            shape = tuple(map(max, field.shape, merged.get(field.name, field).shape))
            merged[field.name] = replace(field, shape=shape)
        return list(merged.values())

    @property
    def shared_header(self) -> str:
        """What host and kernel both include. Only a hole adds anything to the tiling data."""
        has_holes = any(each.kernel.shared for each in self.variants)
        return f"{self.stem}_{'tiles' if has_holes else 'tiling'}.h"

    @property
    def uses_cube(self) -> bool:
        return any(each.kernel.cores != "vector" for each in self.variants)


def plan_project(
    spec: Spec, programs: Sequence[Program], target: Target, further: Sequence[Program] = ()
) -> Plan:
    """One of `further` gets a variant only if it needs one, and can have one without a hole."""
    first, *others = (_plan_for(spec, programs, each, further) for each in target.each)
    if different := [each for each in others if each.members != first.members]:
        archs = f"{target.arch.number} and {different[0].target.arch.number}"
        message = f"only one of {archs} takes lists of any length, and a project has one signature"
        raise error(message, hint="emit a project for each")
    variants = [*first.variants]
    for each in (variant for plan in others for variant in plan.variants):
        wanted = f"{each.name}_on_{each.target.arch.number}"
        name = distinct([wanted], str.lower, (variant.name for variant in variants))[0]
        variants.append(replace(each, name=name, key=len(variants) + 1))
    return replace(first, target=target, variants=tuple(variants))


def _plan_for(
    spec: Spec, programs: Sequence[Program], target: Target, further: Sequence[Program]
) -> Plan:
    op = spec.name
    if not all(program.ports_of(Role.OUTPUT) for program in programs):
        raise error(f"every output of `{op}` is an empty list, so there is no kernel")
    stem = Plan(op, target, (), {}).stem
    if len(stem) > _LONGEST_STEM:
        most = _LONGEST_STEM - len(stem) + len(op)
        raise error(f"the op's name has {len(op)} characters, and its files' names allow {most}")
    by_type = _attr_fields(every := [*programs, *further])
    fields = {x: {a: by_type[a, cpp.scalar(t)] for a, t in x.attrs.items()} for x in every}
    selected = {program: form_of(program, target, fields[program]) for program in programs}
    shared = shared_variants(spec, selected, fields, target)
    unnamed, left_out = list(dict.fromkeys(shared.values())), []
    for program in further:
        if not any(each.folding and each.folding.takes(program) for each in unnamed):
            try:
                unnamed.append(_whole_variant(spec, program, fields, target))
            except OpdslError as failure:
                left_out.append(
                    f"{spell_settings(program.params)}: {failure.diagnostics[0].message}"
                )
    names = distinct([*map(_variant_name, unnamed)], str.lower, [f"{stem}_tiles", f"{stem}_tiling"])
    variants = [replace(each, name=names[at], key=at + 1) for at, each in enumerate(unnamed)]
    if unused := target.options.given.difference(*(each.kernel.needs.options for each in variants)):
        first = variants[0]
        hint = f"{first.name} is {first.kernel.tier} code ({first.kernel.reason})"
        raise error(f"--option {min(unused)}: no variant of `{op}` can use it", hint=hint)
    served = {x: (form, variants[unnamed.index(shared[x])]) for x, form in selected.items()}
    plan = Plan(op, target, tuple(variants), served, tuple(dict.fromkeys(left_out)))
    return with_variants(plan, variants)


def _whole_variant(
    spec: Spec, program: Program, fields: Mapping[Program, Mapping[str, str]], target: Target
) -> Variant:
    form = form_of(program, target, fields[program])
    if form.kernel.tier == "skeleton" and target.tier != "skeleton":
        raise error(form.kernel.reason)
    return shared_variants(spec, {program: form}, fields, target)[program]


def with_variants(plan: Plan, variants: Sequence[Variant]) -> Plan:
    """They stand for the plan's own, in the same order."""
    target = plan.target
    if target.style == "direct" and target.cann == 8 and target.arch.has_vector_cores:
        variants = _on_one_kind_of_core(plan.op, variants)
    new = dict(zip(plan.variants, variants, strict=True))
    selected = {program: (form, new[old]) for program, (form, old) in plan.selected.items()}
    return replace(plan, variants=tuple(variants), selected=selected)


def _on_one_kind_of_core(op: str, variants: Sequence[Variant]) -> Sequence[Variant]:
    kinds = {variant.kernel.cores for variant in variants}
    if kinds == {"cube", "mixed"}:
        return [
            replace(each, has_idle_vector_cores=each.kernel.cores == "cube") for each in variants
        ]
    if len(kinds) > 1:
        raise error(
            f"`{op}` has cube and vector variants, and CANN 8 gives a file one kind of core",
            hint="select one kind with -D or --case, or use --style registered",
        )
    return variants


def _variant_name(variant: Variant) -> str:
    """From its own params alone, so that an edited file keeps its name when the cases change."""

    def word(name: str, value: Setting) -> str:
        if isinstance(value, tuple):
            if name in variant.program.outlines:
                return f"{name}_len{'_'.join(map(str, _lengths(value)))}"
            return f"{name}_{spell(value) if value else 'empty'}".replace("-", "m")
        if isinstance(value, bool):
            return name if value else ""
        if isinstance(value, int | float):
            return f"{name}_{value}".replace("-", "m")
        if isinstance(value, str) and not re.fullmatch(r"\w+", value, re.ASCII):
            return f"{value}_{_digest(value)}"  # what tells it from the others may be left out
        return f"no_{name}" if value is None else spell(value)

    name = cpp.identifier("_".join(word(*param) for param in variant.settings.items())) or "default"
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME].rstrip('_')}_{_digest(name)}"
    return f"variant_{name}"


def _lengths(outline: Setting) -> list[int]:
    if not isinstance(outline, tuple):
        return []
    return [len(outline), *(length for item in outline for length in _lengths(item))]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def _attr_fields(programs: Sequence[Program]) -> dict[tuple[str, str], str]:
    """By attr and C++ type. An attr whose type follows a param gets a field for each type."""
    typed = dict.fromkeys((a, cpp.scalar(t)) for each in programs for a, t in each.attrs.items())
    types = Counter(attr for attr, _ in typed)
    names = [f"attr_{attr}" + f"_{kind}" * (types[attr] > 1) for attr, kind in typed]
    return dict(zip(typed, distinct(names), strict=True))
