"""What holds throughout a kernel, above all what the spec's requirements say of its sizes."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from opdsl.ir.composites import sources_of
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.iteration import with_bodies
from opdsl.ir.primitives.movement import Windows
from opdsl.ir.primitives.sources import Relation
from opdsl.ir.program import Program, Role
from opdsl.ir.sizes import ONE, ZERO, Factor, Opaque, Shape, Size
from opdsl.kernel.loops.indices import coefficient, divided, exact_quotient, substituted
from opdsl.support.names import distinct


class Facts:
    """The host checks each requirement, so a kernel may rely on them. False means unproved."""

    def __init__(self, program: Program, is_for_holes: bool = False) -> None:
        """Holes have no empty tensors, and keep the sizes that the spec has."""
        self._multiples: list[tuple[Size, Size]] = []
        self._equal: dict[Size, Size] = {}
        self._solved: dict[Opaque, Size] = {}
        self.derived: dict[str, tuple[Size, Size]] = {}  # dims of our own: each value, and a limit
        self.read_back: set[str] = set()  # the memories that steps read, once those are settled
        self.updated = {port.updates for port in program.ports if port.updates}  # inputs
        self._dims = program.dims
        self.simplest = functools.cache(self._simplest)
        self.is_natural = functools.cache(self._is_natural)
        relations = _relations(program, is_for_holes)
        for relation in relations:
            if relation.relation == "==":
                self._multiples += _multiples_in(relation.left - relation.right)
        for relation in relations:
            is_equation = relation.relation == "=="
            if is_equation and (is_for_holes or not self._solve(relation.left, relation.right)):
                self._equate(relation.left, relation.right)
        values = [port.value for port in program.ports_of(Role.OUTPUT)]
        nodes = with_bodies(walk(values, sources_of))
        for node in () if is_for_holes else nodes:
            if isinstance(node.primitive, Windows):
                count = self.simplest(node.shape[node.primitive.axis])
                if _lone_quotient(count) and count.dims.isdisjoint(self.derived):
                    self._solve(count, self.named("windows", count, count))
        naturals = [size for node in nodes for size in node.shape]
        naturals += filter(None, map(_slack, relations))
        simple = dict.fromkeys(map(self.simplest, dict.fromkeys(naturals)))
        self._naturals = [ZERO, *(size for size in simple if not size.is_at_least(0))]

    def named(self, wanted: str, value: Size, limit: Size) -> Size:
        """A new dim, which the host works out."""
        (name,) = distinct([wanted], beside=[*self._dims, *self.derived])
        self.derived[name] = value, substituted(limit, {x: y for x, (_, y) in self.derived.items()})
        return Size.of(name)

    def _solve(self, left: Size, right: Size) -> bool:
        """Lets a dim stand for a count of windows, whose products would be long polynomials."""
        for count, dim in ((left, right), (right, left)):
            quotient = _lone_quotient(count)
            if quotient and quotient not in self._solved and dim.dim and not dim.dims & count.dims:
                self._solved[quotient] = dim - 1
                self.simplest.cache_clear()
                return True
        return False

    def _equate(self, left: Size, right: Size) -> None:
        sides = {self.simplest(left), self.simplest(right)}
        # A dim that equals 1 still does not broadcast, so it must not become a literal.
        if len(sides) == 2 and not sides & {ZERO, ONE}:
            short, long = sorted(sides, key=lambda size: (len(str(size)), str(size)))
            self._equal[long] = short
            self.simplest.cache_clear()

    def _simplest(self, size: Size) -> Size:
        if not self._solved.keys().isdisjoint(_opaques(size)):
            size = substituted(size, self._solved)
        for rounded in _quotients(size):
            length, step = rounded.left - rounded.right + 1, rounded.right
            if self.divides(step, length):
                size = substituted(size, {rounded: length // step})
        for whole in _quotients(size):
            if self.divides(whole.right, whole.left):
                times, _ = divided(coefficient(size, whole), whole.right)
                size += times * (whole.left - whole.right * Size.of(whole))
        while size in self._equal:
            size = self._equal[size]
        return size

    def shape(self, sizes: Iterable[Size]) -> Shape:
        return tuple(map(self.simplest, sizes))

    def divides(self, step: Size, length: Size) -> bool:
        return exact_quotient(length, step) is not None or any(
            exact_quotient(length, multiple) is not None and exact_quotient(factor, step)
            for multiple, factor in self._multiples
        )

    def are_equal(self, a: Size, b: Size) -> bool:
        if (gap := self.simplest(a) - self.simplest(b)) == ZERO:
            return True
        return any(exact_quotient(gap, long - short) for long, short in self._equal.items())

    def _is_natural(self, size: Size) -> bool:
        size = self.simplest(size)
        if any(size.is_at_least(each) for each in self._naturals):
            return True
        factors = (exact_quotient(size, each) for each in self._naturals if each.constant is None)
        return any(self.is_natural(each) for each in factors if each)

    def direction(self, stride: Size) -> int | None:
        """1 if an index with this stride never falls, and -1 if it never rises."""
        if self.is_natural(stride):
            return 1
        return -1 if self.is_natural(-stride) else None

    def smaller(self, a: Size, b: Size) -> Size:
        if self.is_natural(b - a):
            return a
        return b if self.is_natural(a - b) else Size.of(Opaque("minimum", a, b))

    def larger(self, a: Size, b: Size) -> Size:
        if self.is_natural(a - b):
            return a
        return b if self.is_natural(b - a) else Size.of(Opaque("maximum", a, b))


def _relations(program: Program, is_for_holes: bool) -> list[Relation]:
    def terms(node: Node) -> tuple[Node, ...]:
        is_conjunction = node.primitive == Elementwise("&")
        return node.operands if is_conjunction else ()

    checked = (x for x in program.requirements if x.binds_cases or is_for_holes)
    conditions = (each.condition for each in checked if each.binds_kernel)
    return [x.primitive for x in walk(conditions, terms) if isinstance(x.primitive, Relation)]


def _slack(relation: Relation) -> Size | None:
    gap = relation.right - relation.left
    return {"<=": gap, "<": gap - 1, ">=": -gap, ">": -gap - 1}.get(relation.relation)


def _opaques(size: Size) -> list[Opaque]:
    factors: Iterable[Factor] = dict.fromkeys(f for factors, _ in size.terms for f in factors)
    return [each for each in factors if isinstance(each, Opaque)]


def _quotients(size: Size) -> list[Opaque]:
    return [each for each in _opaques(size) if each.function == "//"]


def _lone_quotient(count: Size) -> Opaque | None:
    """The q of a size that is q + 1."""
    return next((each for each in _quotients(count) if count == Size.of(each) + 1), None)


def _multiples_in(zero: Size) -> list[tuple[Size, Size]]:
    """Each length whose remainder `zero` is a multiple of, with its divisor and its quotient."""
    remainders = {
        each: Size.of(each) if each.function == "%" else each.left - each.right * Size.of(each)
        for each in _opaques(zero)
        if each.function in ("%", "//")
    }
    whole = (x for x, rest in remainders.items() if exact_quotient(zero, rest))
    return [(x.left, each) for x in whole for each in (x.right, x.left // x.right)]
