"""Sizes that are equal because the spec requires it, though their polynomials differ."""

from __future__ import annotations

from collections.abc import Iterable

from opdsl.ir.primitives.sources import Relation
from opdsl.ir.program import Program
from opdsl.ir.sizes import ONE, ZERO, Shape, Size


class Equalities:
    def __init__(self, program: Program) -> None:
        self._simpler: dict[Size, Size] = {}
        for requirement in program.requirements:
            match requirement.condition.primitive:
                case Relation(left, "==", right) if requirement.binds_kernel:
                    self._learn(left, right)

    def _learn(self, left: Size, right: Size) -> None:
        sides = {self.simplest(left), self.simplest(right)}
        # A dim that equals 1 still does not broadcast, so it must not become a literal.
        if len(sides) == 2 and not sides & {ZERO, ONE}:
            short, long = sorted(sides, key=lambda size: (len(str(size)), str(size)))
            self._simpler[long] = short

    def simplest(self, size: Size) -> Size:
        while size in self._simpler:
            size = self._simpler[size]
        return size

    def shape(self, sizes: Iterable[Size]) -> Shape:
        return tuple(map(self.simplest, sizes))

    def hold(self, a: Size, b: Size) -> bool:
        """Whether `a == b`, also where only their multiples are known to be equal."""
        if ZERO in (a, b):
            return a == b
        return self.simplest(a) == self.simplest(b) or any(
            left * a == right * b or left * b == right * a for left, right in self._simpler.items()
        )
