"""The settings for which a package has code."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.check.inference import Given, InferringSpec
from opdsl.check.offers import Offer
from opdsl.check.selection import select
from opdsl.ir.program import Case, Program, Role, Setting, spell, variants_of
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import BY_SPELLING, DTYPES, U8, DType
from opdsl.project.plan import Plan, plan_project
from opdsl.project.pytorch.schema import Schema, schema_of
from opdsl.project.pytorch.spelling import is_native
from opdsl.project.ranges import check_case
from opdsl.project.scheduling import scheduled
from opdsl.support.errors import OpdslError, error

_Choices = Mapping[str, Sequence[Setting]]


@dataclass(frozen=True)
class Operator:
    spec: InferringSpec
    schema: Schema
    plan: Plan
    open_settings: tuple[str, ...] = ()  # those of which it may lack values


@dataclass(frozen=True)
class Wanted:
    spec: InferringSpec
    cases: Sequence[Case]
    pinned: Sequence[str]  # the settings that the user has fixed
    most: int  # combinations of choices, beyond the cases


def wanted_of(
    specs: Sequence[InferringSpec],
    changes: Mapping[str, object],
    patterns: Sequence[str],
    most: int,
) -> Iterator[Wanted]:
    """`changes` fix settings, in the specs that have them. With `patterns`, only cases count."""
    selected = select(specs, changes, patterns)
    for spec in specs:
        pinned = [name for name in changes if name in spec.settings.declared]
        cases = [case for owner, case in selected if owner is spec]
        if changes and not (pinned or patterns):
            cases = [case for _, case in select([spec], {}, ())]
        if not cases:
            raise error(f"--case selects no case of {spec.name}")
        yield Wanted(spec, cases, pinned, 0 if patterns else most)


def operator_of(wanted: Wanted, target: Target) -> Operator:
    spec, cases, pinned, most = wanted.spec, wanted.cases, wanted.pinned, wanted.most
    schema, declared = schema_of(spec), spec.settings.declared
    params = (name for name in spec.settings.names("param") if name not in pinned)
    every = {name: options for name in params if (options := declared[name].values.options)}
    dtypes = {name: x for name, x in every.items() if any(isinstance(y, DType) for y in x)}
    choices = next((x for x in (every, dtypes) if math.prod(map(len, x.values())) <= most), {})
    seeds: list[Given] = [*(case.given for case in spec.cases.declared), {}]
    if pinned:
        seeds = [{name: cases[0].settings[name] for name in pinned}]
    further = _further(spec, schema, cases, _variants(spec, seeds, choices)) if most else []
    plan = plan_project(spec, variants_of(cases), target, further)
    for case in cases:
        form, _ = plan.selected[case.program]
        check_case(case, (*form.bounds, *form.checks))
    plan = scheduled(plan, cases)
    fixed = {name for variant in plan.variants for name in variant.settings} - {*choices}
    fixed -= {name for variant in plan.variants for name in variant.members}
    return Operator(spec, schema, plan, tuple(x for x in declared if x in fixed))


def _variants(spec: InferringSpec, seeds: Sequence[Given], choices: _Choices) -> Iterator[Given]:
    """Each combination of `choices`, with the other settings of each seed.

    A seed's attrs are not looked at, since their values need not suit every dtype.
    """
    for seed, values in itertools.product(seeds, itertools.product(*choices.values())):
        with contextlib.suppress(OpdslError):
            given = {**seed, **dict(zip(choices, values, strict=True))}
            yield spec.variant_with_defaults(spec.settings.variant_of(given), given)


def _further(
    spec: InferringSpec, schema: Schema, cases: Sequence[Case], variants: Iterator[Given]
) -> list[Program]:
    """Of those that the spec allows."""
    found = {_as_called(case.program, schema): case.program for case in cases}
    own = len(found)
    for variant in {spell([*each.values()]): each for each in variants}.values():
        with contextlib.suppress(OpdslError):
            if (program := spec.program_of(variant)).ports_of(Role.OUTPUT):
                found.setdefault(_as_called(program, schema), program)
    return list(found.values())[own:]


def _as_called(program: Program, schema: Schema) -> str:
    """Equal for programs that no call can tell apart, such as by an absent input's dtype."""
    passed = [value for name, value in program.variant.items() if name in schema.settings]
    return spell([passed, [(x.name, x.storage.stored.type) for x in program.arguments]])


def operator_for(
    spec: InferringSpec,
    tensors: Mapping[str, Sequence[tuple[str, int]]],
    given: Given,
    target: Target,
) -> Operator:
    """With just the variant for a call, whose tensors have these dtypes and ranks."""
    offers = {name: tuple(_offer(name, *x) for x in each) for name, each in tensors.items()}
    program = spec.program_for(dict.fromkeys(spec.signature.inputs) | offers, given)
    for name, declared in program.declared(Role.INPUT).items():
        ports = declared if isinstance(declared, tuple) else [declared]
        for port, (_, rank) in zip(ports, tensors.get(name, ()), strict=True):
            if rank != (stored := port.storage.stored.type).rank:
                raise error(f"`{port.name}` has rank {rank}, but {stored} is expected", port.span)
    plan = plan_project(spec, [program], target)
    if (kernel := plan.variants[0].kernel).tier == "skeleton":
        raise error(f"{spec.name} has no kernel for that, only a skeleton: {kernel.reason}")
    return Operator(spec, schema_of(spec), plan)


def _offer(name: str, spelt: str, rank: int) -> Offer:
    if not (dtype := BY_SPELLING.get(spelt)) or not is_native(dtype):
        raise error(f"`{name}` is {spelt}, which no spec can take")
    return Offer(dtype, frozenset(x for x in DTYPES if dtype is U8 and not is_native(x)), rank)
