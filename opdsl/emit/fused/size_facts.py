"""What a spec's requirements say of its sizes, beyond what their polynomials show."""

from __future__ import annotations

from collections.abc import Iterable

from opdsl.ir.primitives.sources import Relation
from opdsl.ir.program import Program
from opdsl.ir.sizes import ONE, ZERO, Shape, Size


class SizeFacts:
    """The host checks each requirement, so a kernel may rely on them."""

    def __init__(self, program: Program) -> None:
        self._simpler: dict[Size, Size] = {}
        self._never_negative = [ZERO]
        for requirement in program.requirements:
            match requirement.condition.primitive:
                case Relation(left, "==", right) if requirement.binds_kernel:
                    self._equate(left, right)
                case Relation(low, "<=", high) if requirement.binds_kernel:
                    self._never_negative.append(high - low)

    def _equate(self, left: Size, right: Size) -> None:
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

    def are_equal(self, a: Size, b: Size) -> bool:
        """Also where only their multiples are known to be equal. False means unproved."""
        if ZERO in (a, b):
            return a == b
        return self.simplest(a) == self.simplest(b) or any(
            left * a == right * b or left * b == right * a for left, right in self._simpler.items()
        )

    def are_ordered(self, low: Size, high: Size) -> bool:
        return any((high - low).is_at_least(slack) for slack in self._never_negative)
