"""What a spec's requirements say of its sizes, beyond what their polynomials show."""

from __future__ import annotations

from collections.abc import Iterable

from opdsl.ir.composites import sources_of
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.sources import Relation
from opdsl.ir.program import Program, Role
from opdsl.ir.sizes import ONE, ZERO, Opaque, Shape, Size, ceil_div

Grouping = tuple[Size, Size]  # a length, and that of the groups that it is cut into


class SizeFacts:
    """The host checks each requirement, so a kernel may rely on them."""

    def __init__(self, program: Program, supposed_whole: Iterable[Grouping] = ()) -> None:
        self._simpler: dict[Size, Size] = {}
        self._never_negative = [ZERO]
        self.short_groups: list[Grouping] = []  # where the last one may be short
        relations = _relations(program)
        whole = [*supposed_whole, *filter(None, map(_whole_groups, relations))]
        for length, group in _groupings(program, relations):
            if any(length % known == ZERO and step % group == ZERO for known, step in whole):
                count, begun = length // group, ceil_div(length, group)
                self._simpler |= {begun: count, begun * group: length, count * group: length}
            else:
                self.short_groups.append((length, group))
        for relation in relations:
            match relation:
                case Relation(left, "==", right):
                    self._equate(left, right)
                case Relation(low, "<=", high):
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


def _relations(program: Program) -> list[Relation]:
    def terms(node: Node) -> tuple[Node, ...]:
        return node.operands if node.primitive == Elementwise("&") else ()

    conditions = (each.condition for each in program.requirements if each.binds_kernel)
    return [x.primitive for x in walk(conditions, terms) if isinstance(x.primitive, Relation)]


def _whole_groups(relation: Relation) -> Grouping | None:
    match relation.left.terms + relation.right.terms, relation.relation:
        case (((Opaque("%", length, group),), 1),), "==":
            return length, group
    return None


def _groupings(program: Program, relations: Iterable[Relation]) -> list[Grouping]:
    """From each `ceil(length / group)` in a size, unless it is plain that nothing is left over."""
    nodes = walk((port.value for port in program.ports_of(Role.OUTPUT)), sources_of)
    sizes = [size for node in nodes for size in node.shape]
    sizes += [side for relation in relations for side in (relation.left, relation.right)]
    factors = dict.fromkeys(f for size in sizes for factors, _ in size.terms for f in factors)
    quotients = (f for f in factors if isinstance(f, Opaque) and f.function == "//")
    pairs = ((quotient.left - quotient.right + 1, quotient.right) for quotient in quotients)
    return [(n, group) for n, group in pairs if n.is_at_least(0) and n != ONE and n % group != ZERO]
