"""One variant for every list of axes, where the op does nothing with it but reduce over them.

The spec is checked with an `AxisSet` in the list's place, which only a reduction can open. So the
order and the signs of the axes cannot matter, and every set is compared with the most general one.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, cast

from opdsl.check.values import AxisSet
from opdsl.ir.outlines import outline_of
from opdsl.ir.program import Program, Role, Setting, spell_settings
from opdsl.ir.sizes import ONE, Shape, Size, product
from opdsl.project.folding.meanings import Meanings
from opdsl.project.folding.proving import Checker
from opdsl.project.folding.rules import MOST_RANK, Form, Limit, Rule, length_of
from opdsl.support.names import distinct

# Kept and reduced axes take turns in the slots, counted back from a last one that is kept.
_SLOTS = MOST_RANK + 1
_SPANS = ((1, 3), (0, 3), (1, 5), (1, _SLOTS), (0, _SLOTS))  # of each form
_WHOLE, _KEPT, _WITH_ONES = "Whole", "Kept", "KeptWithOnes"  # methods of the host's `AxisSet`


@dataclass(frozen=True)
class AxisSetRule(Rule):
    template: ClassVar[str] = "host/axis_set.j2"
    headers: ClassVar[tuple[str, ...]] = ("axes", "axis_set")
    sizes: str = ""  # the list of dims
    axes: str = ""  # the param
    turns: tuple[str, ...] = ()  # the slots' dims
    parts: Mapping[str, str] = field(default_factory=dict)  # what of the list each tensor has

    @property
    def lists(self) -> tuple[str, ...]:
        return (self.sizes,)

    @property
    def params(self) -> dict[str, str]:
        return {self.axes: "Shape"} | super().params

    @property
    def slots(self) -> list[str]:
        return list(self.turns)

    @property
    def spans(self) -> Sequence[tuple[int, int]]:
        return _SPANS

    @property
    def captions(self) -> Sequence[str]:
        return [spell_settings({self.sizes: form}) for form in self.forms]

    def setting_of(self, form: Form) -> dict[str, Setting]:
        return self.setting_with(form, [self.turns.index(dim) % 2 == 1 for dim in form])

    def setting_with(self, dims: Sequence[str], marks: Sequence[bool]) -> dict[str, Setting]:
        axes = AxisSet(tuple(itertools.compress(itertools.count(), marks)), len(dims))
        return {self.sizes: tuple(dims), self.axes: cast(Setting, axes)}


def axis_set_rule(check: Checker, sizes: str, axes: str, is_optional: bool) -> Rule | None:
    rule = AxisSetRule(sizes=sizes, axes=axes, optional=(axes,) * is_optional)
    long = cast(Form, outline_of(sizes, (1,) * _SLOTS))
    if not (probe := check(rule.setting_with(long, [at % 2 == 1 for at in range(_SLOTS)]))):
        return None
    wanted = [f"{sizes}_{'reduced' if at % 2 else 'kept'}{at // 2}" for at in range(_SLOTS)]
    turns = tuple(distinct(wanted, beside=probe.dims))
    rule = replace(rule, turns=turns, forms=tuple(turns[a:b][::-1] for a, b in _SPANS))
    general = check(rule.setting_of(rule.forms[-1]))
    return _Proof(check, rule, general).rule() if general else None


class _Proof:
    def __init__(self, check: Checker, rule: AxisSetRule, general: Program) -> None:
        self._check, self._rule, self._general = check, rule, general
        self._meanings = Meanings()
        self._meaning = functools.cache(self._general_meaning)
        self._turns = tuple(map(Size.of, rule.turns))
        self._shapes = {x.name: x.storage.stored.shape for x in general.arguments}
        marks = [at % 2 == 1 for at in range(_SLOTS)]
        parts = {shape: part for part, shape in _parts(self._turns[::-1], marks).items()}
        self._parts = {name: parts[x] for name, x in self._shapes.items() if x in parts}

    def rule(self) -> Rule | None:
        rule, parts = self._rule, self._parts
        others = [size for name, x in self._shapes.items() if name not in parts for size in x]
        inputs = {parts.get(x.name) for x in self._general.ports_of(Role.INPUT)}
        if any(size.dims & {*rule.turns} for size in others) or inputs - {None} != {_WHOLE}:
            return None
        if not all(map(self._closes_up, range(1, _SLOTS - 1))):
            return None
        if not all(map(self._is_right_form, rule.forms)):
            return None
        ranks = list(itertools.takewhile(self._is_right_rank, range(MOST_RANK, -1, -1)))
        if not ranks:
            return None
        limits = (Limit(ranks[-1], length_of(rule.sizes), MOST_RANK),) * (ranks[-1] > 0)
        shapes = {name: (rule.sizes,) if name in parts else x for name, x in self._shapes.items()}
        return replace(rule, shapes=shapes, parts=parts, limits=limits)

    def _general_meaning(self, turns: Shape) -> Hashable:
        values = itertools.zip_longest(self._rule.turns, turns, fillvalue=ONE)
        return self._meanings.of(self._general, cast(dict[str, Size], dict(values)))

    def _closes_up(self, at: int) -> bool:
        """Whether the neighbours of a slot that holds 1 may merge."""
        (*lower, low), (high, *higher) = self._turns[:at], self._turns[at + 1 :]
        apart, merged = (*lower, low, ONE, high, *higher), (*lower, low * high, *higher)
        return self._meaning(apart) == self._meaning(merged)

    def _is_right_form(self, form: Form) -> bool:
        return self._is_right(form, [self._rule.turns.index(dim) % 2 == 1 for dim in form])

    def _is_right_rank(self, rank: int) -> bool:
        every = itertools.product((False, True), repeat=rank)
        return all(self._is_right(self._rule.turns[:rank], marks) for marks in every)

    def _is_right(self, dims: Sequence[str], marks: Sequence[bool]) -> bool:
        if not (program := self._check(self._rule.setting_with(dims, marks))):
            return False
        sizes = tuple(map(Size.of, dims))
        parts = _parts(sizes, marks)
        shapes = self._shapes | {name: parts[part] for name, part in self._parts.items()}
        if shapes != {x.name: x.storage.stored.shape for x in program.arguments}:
            return False
        return self._meanings.of(program) == self._meaning(tuple(_in_turns(sizes, marks)))


def _parts(sizes: Shape, marks: Sequence[bool]) -> dict[str, Shape]:
    pairs = list(zip(sizes, marks, strict=True))
    return {
        _WHOLE: sizes,
        _KEPT: tuple(size for size, is_reduced in pairs if not is_reduced),
        _WITH_ONES: tuple(ONE if is_reduced else size for size, is_reduced in pairs),
    }


def _in_turns(sizes: Shape, marks: Sequence[bool]) -> Iterator[Size]:
    backwards = [(ONE, False), *zip(sizes[::-1], marks[::-1], strict=True)]
    for _, run in itertools.groupby(backwards, lambda pair: pair[1]):
        yield product(size for size, _ in run)
