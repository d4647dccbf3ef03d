"""Which of a program's settings can be left to the host, and the programs that stand for it."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from opdsl.check.domains import KINDS
from opdsl.check.spec import Spec
from opdsl.check.values import AxisSet
from opdsl.ir.outlines import depth_of, flattened, outline_of
from opdsl.ir.program import Port, Program, Role, Setting, spell
from opdsl.project.folding.axis_sets import axis_set_rule
from opdsl.project.folding.meanings import Meanings
from opdsl.project.folding.proving import drafted_rule, proved_rule, prover_of, with_shapes
from opdsl.project.folding.rules import MOST_RANK, Column, Rule, Switch
from opdsl.project.folding.views import view_forms, view_rule
from opdsl.support.cache import digest_of_code, remembered
from opdsl.support.errors import OpdslError

_Settings = Mapping[str, Setting]
_MOST_LISTS = 4
_REACHES = (MOST_RANK, MOST_RANK // 2)  # the second is for a spec that limits the rank


@dataclass(frozen=True, eq=False)
class Folding:
    """With `members`, all else is of one member, whose item of a list `shapes` is `shapes_0`."""

    rule: Rule
    fixed: _Settings  # what still selects code
    members: tuple[str, ...]  # the settings with an item for each member
    forms: tuple[Program, ...]
    proves: Callable[[_Settings], bool] | None = None  # in place of the rule's limits

    def takes(self, program: Program) -> bool:
        members = _by_member(program, self.members)
        return bool(members) and all(
            self.rule.takes(program, each)
            and _are_same(_without(each, self.rule.settings), self.fixed)
            and (not self.proves or self.proves(each))
            for each in members
        )

    def most_general(self, spec: Spec) -> Program | None:
        """With a dim in each of the rule's slots, which even the last form may do without."""
        return _checked(
            spec, self.fixed, self.members, self.rule.setting_of(self.rule.most_general)
        )


def foldings_of(
    spec: Spec,
    program: Program,
    members: tuple[str, ...],
    selected: Collection[Program],
    is_for_host: bool = True,
) -> Iterator[Folding]:
    """Those that take it, from the one that leaves most to the host.

    If no host is to be written, a rule is proved just for the settings that are asked about.
    """
    proved = _proved_foldings(spec, program, members, is_for_host)
    if not members and (rule := view_rule(spec, program, selected)):
        if [*rule.params.values()] == ["int64_t"]:  # an axis has forms that suit it better
            yield from itertools.takewhile(lambda each: each.rule.axis, proved)
        fixed = _without(program.variant, rule.settings)
        yield Folding(rule, fixed, (), tuple(view_forms(rule, program)))
    yield from proved


def _proved_foldings(
    spec: Spec, program: Program, members: tuple[str, ...], is_for_host: bool
) -> Iterator[Folding]:
    if not (by_member := _by_member(program, members)):
        return
    settings = by_member[0]

    def form_at(setting: _Settings, rule: Rule) -> Program:
        form = cast(Program, _checked(spec, settings, members, setting))
        params = {k: x.axes if isinstance(x, AxisSet) else x for k, x in form.params.items()}
        form = replace(form, params=params, dims=_dims(form, setting, rule))
        return _as_lists(form) if members else form

    for rule in filter(None, _rules(spec, program, settings, members, is_for_host)):
        forms = tuple(form_at(rule.setting_of(form), rule) for form in rule.forms)
        proves = None
        if rule.segments and not is_for_host:
            proves = prover_of(functools.partial(_checked, spec, settings, members), rule)
        if is_for_host and not members:
            rule = replace(rule, switch=next(_switches(spec, program, rule, forms[-1]), None))
        fixed = _without(settings, rule.settings)
        folding = Folding(
            rule if rule.lists else with_shapes(rule, forms[0]), fixed, members, forms, proves
        )
        if folding.takes(program):
            yield folding


def _switches(spec: Spec, program: Program, rule: Rule, general: Program) -> Iterator[Switch]:
    def frame(each: Rule) -> object:
        inputs = [each.shapes[port.name] for port in program.ports_of(Role.INPUT)]
        return each.settings, each.segments, each.limits, each.forms[-1], inputs, [*each.shapes]

    meanings = Meanings()
    for name, value in program.params.items():
        if spec.settings.declared[name].values == KINDS["bool"]:
            settings = program.variant | {name: not value}
            flipped = _checked(spec, settings, (), rule.setting_of(rule.forms[-1]))
            if flipped and meanings.of(flipped) == meanings.of(general):
                others = filter(None, _rules(spec, program, settings, (), is_for_host=True))
                if (other := next(others, None)) and frame(other) == frame(rule):
                    yield Switch(name, not value, other)


def _rules(
    spec: Spec, program: Program, settings: _Settings, members: Sequence[str], is_for_host: bool
) -> Iterator[Rule | None]:
    shapes = [{size.dim for size in port.storage.stored.shape} for port in program.ports]
    lists = [
        name
        for name, outline in settings.items()
        if name not in program.params and depth_of(outline) == 1
        if any(shape.issuperset(cast(Column, outline)) for shape in shapes)
    ][:_MOST_LISTS]
    axes = [
        name
        for name, value in program.params.items()
        if type(value) is int and abs(value) <= MOST_RANK and _takes_any_int(spec, name)
    ]
    check = functools.partial(_checked, spec, settings, members)
    code = spec.digest, digest_of_code("project", "kernel")
    for sizes, (name, value) in itertools.product(lists, program.params.items()):
        domain = spec.settings.declared[name].values
        if domain.item and domain.item.kind is int and _are_axes(value):
            key: tuple[object, ...] = _without(settings, (sizes, name)), members, sizes, name
            prove = functools.partial(axis_set_rule, check, sizes, name, domain.is_optional)
            yield remembered(prove, *code, *key)
    for count in range(len(lists), 0, -1):
        for chosen in itertools.combinations(lists, count):
            for axis, reach in itertools.product([*axes, None], _REACHES):
                key = _without(settings, (*chosen, axis)), members, (chosen, reach), axis
                find = functools.partial(drafted_rule, check, chosen, axis, reach)
                if (rule := remembered(find, *code, *key)) and is_for_host:
                    rule = remembered(
                        functools.partial(proved_rule, check, rule), *code, *key, "proved"
                    )
                yield rule
    yield Rule() if members else None


def _are_axes(value: Setting) -> bool:
    return isinstance(value, tuple) and all(abs(cast(int, each)) <= MOST_RANK for each in value)


def _takes_any_int(spec: Spec, param: str) -> bool:
    domain = spec.settings.declared[param].values
    return domain.kind is int and not (domain.options or domain.is_optional)


def _checked(
    spec: Spec, settings: _Settings, members: Sequence[str], changes: _Settings
) -> Program | None:
    variant = {**settings, **changes}
    variant |= {name: (variant.pop(f"{name}_0"),) for name in members}
    with contextlib.suppress(OpdslError):
        return spec.program_of(variant)
    return None


def _by_member(program: Program, members: Sequence[str]) -> list[_Settings]:
    lists = [cast(Column, program.outlines[name] or ()) for name in members]
    if len(set(map(len, lists))) != 1:
        return [] if members else [program.variant]
    names = [f"{name}_0" for name in members]
    return [
        _without(program.variant, members)
        | dict(zip(names, map(outline_of, names, items), strict=True))
        for items in zip(*lists, strict=True)
    ]


def _without(settings: _Settings, names: Sequence[str | None]) -> dict[str, Setting]:
    return {name: value for name, value in settings.items() if name not in names}


def _are_same(one: _Settings, other: _Settings) -> bool:
    """As text, since 1 is neither `true` nor 1.0."""
    return list(map(spell, one.values())) == list(map(spell, other.values()))


def _dims(form: Program, setting: _Settings, rule: Rule) -> tuple[str, ...]:
    """The checker lists the items of a list by their places, whatever they are called."""
    names = flattened({name: setting[name] for name in rule.lists})
    return tuple(dict.fromkeys(names.get(dim, dim) for dim in form.dims))


def _as_lists(program: Program) -> Program:
    """Each member under the name of its list."""
    names = {
        x.name: x.member_of[0] for x in program.ports if x.member_of and x.role is not Role.EXTRA
    }

    def renamed(port: Port) -> Port:
        return replace(
            port, name=names.get(port.name, port.name), updates=names.get(port.updates or "")
        )

    return replace(program, ports=tuple(map(renamed, program.ports)))
