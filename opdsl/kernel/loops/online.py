"""Reductions and products along an axis that is walked a block at a time: the online softmax.

A *total* is such a reduction or product. Its terms may need earlier totals in two ways: as the
centre of an exponential, and as a factor of whole rows. Each block takes its exponentials about its
own maximum, the blocks' results are merged as they come, and the true centre and factors are
applied at the end.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from opdsl.ir.merging import NodeTable
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise, Where
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.primitives.sources import Constant
from opdsl.kernel.loops.indices import smaller
from opdsl.kernel.loops.masks import is_of_rows, is_positive
from opdsl.kernel.loops.matrices import narrowest
from opdsl.kernel.loops.nest import Exactly
from opdsl.kernel.loops.tensors import applied, cast, compared, constant, made, where
from opdsl.kernel.loops.tracing import OPERATIONS, neutral
from opdsl.numerics.dtypes import BF16, F16, F32, I32
from opdsl.numerics.rounding import Rounding

_FLOATS = (F16, BF16, F32)


@dataclass(frozen=True)
class Scaling:
    """A step that multiplies or divides its operand `at`, or puts 0 in its place."""

    step: Node
    at: int

    @property
    def others(self) -> list[Node]:
        return [x for at, x in enumerate(self.step.operands) if at != self.at]

    @property
    def is_mask(self) -> bool:
        return isinstance(self.step.primitive, Where)

    def __call__(self, value: Node) -> Node:
        operands = [cast(x, F32) if x.dtype.is_float else x for x in self.others]
        operands.insert(self.at, value)
        return made(self.step.primitive, *operands)


@dataclass(frozen=True)
class Exponential:
    """`exp(x - centre)`, with positive `rates` inside, and with other factors outside."""

    x: Node
    centres: tuple[Node, ...]  # subtracted in turn, since their sum could lose the later ones
    rates: tuple[Scaling, ...]
    early: tuple[Scaling, ...]  # those that need no total
    late: tuple[Scaling, ...]  # those of whole rows, and once more each early mask

    def __call__(self, x: Node, *centres: Node) -> Node:
        distance = functools.reduce(functools.partial(applied, "-"), centres, x)
        return applied("exp", _scaled(distance, self.rates))


def _scaled(value: Node, scalings: Sequence[Scaling]) -> Node:
    for scaling in scalings:
        value = scaling(value)
    return value


def _uncast(node: Node) -> Node:
    """Before any roundings that a kernel may leave out."""
    match node.primitive, node.operands:
        case Cast(round=Rounding.RINT, saturate=False) | Exactly(), (x,):
            return _uncast(x) if x.dtype in _FLOATS and node.dtype in _FLOATS else node
    return node


def _scalings_of(node: Node) -> Iterator[Scaling]:
    match node.primitive if node.dtype in _FLOATS else None:
        case Elementwise("*"):
            yield from (Scaling(node, 0), Scaling(node, 1))
        case Elementwise("/"):
            yield Scaling(node, 0)
        case Where():
            for at in (1, 2):
                other = _uncast(node.operands[3 - at]).primitive
                yield from [Scaling(node, at)] * (getattr(other, "values", None) == (0,))


def exponential_in(term: Node, late: Collection[Node]) -> Exponential | None:
    """`late` has the tensors that need a total."""
    match (term := _uncast(term)).primitive, term.operands:
        case _ if term.dtype not in _FLOATS:
            return None
        case Elementwise("exp"), (power,):
            return _of_power(power, (), late)
        case Elementwise("**"), (Node(Constant((int() | float() as base,))), power) if base > 1:
            rate = Scaling(applied("*", power, math.log(base)), 0)
            return _of_power(power, (rate,), late)
    for scaling in _scalings_of(term):
        is_late = any(x in late for x in scaling.others)
        if is_late and not all(map(is_of_rows, scaling.others)):
            continue
        inner = term.operands[scaling.at]
        if inner.shape == term.shape and (found := exponential_in(inner, late)):
            if is_late or scaling.is_mask:
                found = replace(found, late=(*found.late, scaling))
            return found if is_late else replace(found, early=(*found.early, scaling))
    return None


def _of_power(
    power: Node, rates: tuple[Scaling, ...], late: Collection[Node]
) -> Exponential | None:
    if power not in late:
        return _about(power, constant(0, F32), rates)
    if (power := _uncast(power)).primitive == Elementwise("-"):
        x, centre = power.operands
        if x not in late and is_of_rows(centre) and x.shape == power.shape:
            return _about(x, centre, rates)
        if is_of_rows(centre) and not rates and (inner := _of_power(x, (), late)):
            centres = (*inner.centres, cast(centre, F32))  # as in a log_softmax
            return None if inner.rates else replace(inner, centres=centres)
    for rate in _scalings_of(power) if isinstance(power.primitive, Elementwise) else ():
        if all(is_of_rows(x) and x not in late for x in rate.others):
            return _of_power(power.operands[rate.at], (rate, *rates), late)
    return None


def _about(x: Node, centre: Node, rates: tuple[Scaling, ...]) -> Exponential:
    """A rate that may be negative is multiplied out, so that the largest `x` weighs most."""
    doubtful = [rate for rate in rates if not is_positive(*rate.others)]
    x, centre = (_scaled(cast(each, F32), doubtful) for each in (x, centre))
    return Exponential(x, (centre,), tuple(rate for rate in rates if rate not in doubtful), (), ())


def can_merge(total: Node, late: Collection[Node]) -> bool:
    term, *others = total.operands
    if total.dtype is not F32 or any(x in late for x in others):
        return False
    kind = _kind_of(total)
    return kind != "prod" and (
        term not in late or (kind == "sum" and bool(exponential_in(term, late)))
    )


def _kind_of(total: Node) -> str:
    return total.primitive.combine if isinstance(total.primitive, Reduce) else "sum"


def when_hidden(total: Node, late: Collection[Node]) -> dict[Node, float]:
    """The values with which an element adds nothing to a total."""
    if (term := total.operands[0]) in late and (found := exponential_in(term, late)):
        weights = applied("exp", found.x)
        return {found.x: -math.inf, _scaled(weights, found.early): 0}
    return {term: neutral(OPERATIONS[_kind_of(total)] or "", F32)}


@dataclass
class Merger:
    """Gives the totals so far, from those of one block and those of the blocks before."""

    late: Collection[Node]
    shares: Node  # of each term, since some lie in two blocks
    stored: Callable[[Node], Node]  # gives a view of a block's own result
    before: Callable[[Node, float], Node]  # what has been carried for such a result, or else this
    carried: dict[Node, Node] = field(default_factory=dict)  # the same for the next block
    _blocks: NodeTable = field(default_factory=NodeTable)

    def total(self, total: Node, new: Callable[[Node], Node]) -> Node:
        """`new` gives what stands for a tensor that needs earlier totals."""
        term, kind = total.operands[0], _kind_of(total)
        if term not in self.late or not (found := exponential_in(term, self.late)):
            terms = applied("*", term, self.shares) if kind == "sum" else term
            # A copy, so that no later step can have the carried tensor itself kept.
            return replace(self._merged(self._of_block(total, terms), kind))
        own_top = self._reduced("max", found.x)
        top = self._merged(own_top, "max")
        tops = self.before(own_top, -math.inf), self.stored(own_top)
        factors = [found(x, _finite(top)) for x in tops]
        weights = applied("*", found(found.x, _finite(own_top)), self.shares)
        factor = found(top, *(_replaced(x, self.late, new) for x in found.centres))
        if isinstance(total.primitive, Matmul) and self._is_normalised(found):
            # Each block's weights add up to 1, so no sum of values can overflow.
            own_sum = self._reduced("sum", weights)
            parts = self._parts(own_sum, factors)
            self.carried[own_sum] = whole = applied("+", *parts)
            weights = applied("/", weights, _divisor(own_sum))
            factors = [applied("/", part, _divisor(whole)) for part in parts]
            factor = applied("*", factor, whole)
        own = self._of_block(total, _scaled(weights, found.early))
        self.carried[own] = applied("+", *self._parts(own, factors))
        factor = self._of_rows(factor, found, new)
        result = applied("*", self.carried[own], factor)
        if not any(scaling.is_mask for scaling in found.late):
            return result
        # A score of NaN or infinity has spoilt what was carried, but a mask may drop its row.
        kept = applied("|", compared(top, "<=", F32.max), compared(factor, "!=", 0))
        return where(kept, result, 0)

    def _of_rows(self, factor: Node, found: Exponential, new: Callable[[Node], Node]) -> Node:
        """It may be NaN for a row that has no key, so it is 0 where the spec has no weight."""
        for are_early, scalings in itertools.groupby(found.late, found.early.__contains__):
            if are_early:
                kept = self._reduced("max", _scaled(self.shares, [*scalings]))
                factor = where(compared(self._merged(kept, "max"), ">", 0), factor, 0)
                continue
            for each in scalings:
                operands = (
                    x if at == each.at else new(x) for at, x in enumerate(each.step.operands)
                )
                factor = Scaling(replace(each.step, operands=(*operands,)), each.at)(factor)
        has_keys = compared(constant(smaller(self.shares.shape[0], 1), I32), ">", 0)
        return where(has_keys, factor, 0)

    def _is_normalised(self, found: Exponential) -> bool:
        sources = walk(found.centres, lambda x: x.operands if x in self.late else ())
        sums = (x for x in sources if x in self.late and isinstance(x.primitive, Reduce))
        return any(x not in found.early for x in found.late) or any(
            _kind_of(x) == "sum" for x in sums
        )

    def _merged(self, own: Node, kind: str) -> Node:
        operation = OPERATIONS[kind] or ""
        before = self.before(own, neutral(operation, F32))
        return self.carried.setdefault(own, applied(operation, before, self.stored(own)))

    def _parts(self, own: Node, factors: Sequence[Node]) -> list[Node]:
        pairs = zip((self.before(own, 0), self.stored(own)), factors, strict=True)
        return [applied("*", *pair) for pair in pairs]

    def _reduced(self, kind: str, terms: Node) -> Node:
        step = Reduce(kind, (terms.type.rank - 1,), F32)  # type: ignore[arg-type]
        return self._once(made(step, terms))

    def _of_block(self, total: Node, terms: Node) -> Node:
        if isinstance(total.primitive, Matmul):
            holder = narrowest(total.operands[0]).dtype
            terms = cast(cast(terms, holder), F32) if holder in _FLOATS else terms
        return self._once(replace(total, operands=(terms, *total.operands[1:])))

    def _once(self, root: Node) -> Node:
        """So that totals share what they have in common."""
        same: dict[Node, Node] = {}
        for node in walk([root], lambda x: x.operands * (x.primitive.is_pointwise or x is root)):
            operands = tuple(same.get(x, x) for x in node.operands)
            own = node if operands == node.operands else replace(node, operands=operands)
            same[node] = self._blocks.add(own)
        return same[root]


def _replaced(root: Node, late: Collection[Node], new: Callable[[Node], Node]) -> Node:
    """Of a tensor that we have made ourselves."""
    if root in late or not root.primitive.is_pointwise:
        return new(root)
    return replace(root, operands=tuple(_replaced(x, late, new) for x in root.operands))


def _finite(top: Node) -> Node:
    return where(compared(applied("abs", top), "<=", F32.max), top, 0)


def _divisor(total: Node) -> Node:
    """A row that has seen no key yet has only weights of 0."""
    return where(compared(total, "==", 0), 1, total)
