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
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise, Where
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.primitives.sources import Constant, Iota
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.indices import smaller
from opdsl.kernel.loops.masks import is_of_rows, is_positive
from opdsl.kernel.loops.matrices import narrowest
from opdsl.kernel.loops.nest import Exactly
from opdsl.kernel.loops.tensors import applied, cast, compared, constant, made, where
from opdsl.kernel.loops.tracing import OPERATIONS, neutral
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, I32, DType
from opdsl.numerics.rounding import Rounding

_FLOATS = (F16, BF16, F32)
_GAIN = 2.0**15  # moves a block's largest weight to the top of the range of f16
_MODEST = 2.0**64  # no sum of such values, with weights up to the gain, overflows f32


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

    @property
    def is_of_rows(self) -> bool:
        return all(map(is_of_rows, self.others))

    def needs(self, tensors: Collection[Node]) -> bool:
        return any(x in tensors for x in self.others)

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
    scalings: tuple[Scaling, ...] = ()  # from the inside out. Only those of rows need totals

    @property
    def of_rows(self) -> list[Scaling]:
        return [x for x in self.scalings if x.is_of_rows]

    @property
    def of_elements(self) -> list[Scaling]:
        return [x for x in self.scalings if not x.is_of_rows]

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
            return _of_power(power, (), (), late)
        case Elementwise("**"), (Node(Constant((int() | float() as base,))), power) if base > 1:
            rate = Scaling(applied("*", power, math.log(base)), 0)
            return _of_power(power, (), (rate,), late)
    for scaling in _scalings_of(term):
        inner = term.operands[scaling.at]
        is_usable = inner.shape == term.shape and (scaling.is_of_rows or not scaling.needs(late))
        if is_usable and (found := exponential_in(inner, late)):
            return replace(found, scalings=(*found.scalings, scaling))
    return None


def _of_power(
    power: Node, centres: tuple[Node, ...], rates: tuple[Scaling, ...], late: Collection[Node]
) -> Exponential | None:
    if power not in late:
        return _about(power, centres, rates)
    if (power := _uncast(power)).primitive in (Elementwise("-"), Elementwise("+")):
        is_sum, (x, row) = power.primitive == Elementwise("+"), power.operands
        x, row = (row, x) if is_sum and is_of_rows(x) else (x, row)
        if not is_of_rows(row) or x.shape != power.shape:
            return None
        return _of_power(x, (applied("negative", row) if is_sum else row, *centres), rates, late)
    for rate in _scalings_of(power) if isinstance(power.primitive, Elementwise) else ():
        if rate.is_of_rows and not rate.needs(late) and not centres:
            return _of_power(power.operands[rate.at], (), (rate, *rates), late)
    return None


def _about(x: Node, centres: Sequence[Node], rates: Sequence[Scaling]) -> Exponential:
    """A rate that may be negative is multiplied out, so that the largest `x` weighs most."""
    doubtful = [rate for rate in rates if not is_positive(*rate.others)]
    x, *centres = (_scaled(cast(each, F32), doubtful) for each in (x, *centres))
    return Exponential(x, (*centres,), tuple(rate for rate in rates if rate not in doubtful))


def can_merge(total: Node, late: Collection[Node], inside: Collection[Node]) -> bool:
    """In one sweep over the keys. `inside` has the tensors that follow from the scores."""
    if (term := total.operands[0]) not in late:
        return True
    if _kind_of(total) != "sum" or not (found := exponential_in(term, late)):
        return False
    if not (own := found.of_elements):
        return True
    # These may drop a block's largest weight, so nothing may enlarge the others afterwards.
    after = found.scalings[found.scalings.index(own[0]) :]
    if any(x.needs(late) for x in after) or not _are_totals(found.centres, late):
        return False
    # A row of NaN gives 0 just if its mask keeps nothing, which must be known beforehand.
    masks = [x for x in found.scalings if x.is_mask]
    if sum(x in own for x in masks) > 1 or any(x.needs(inside) for x in masks):
        return False
    factors = (narrowest(x) for each in own if not each.is_mask for x in each.others)
    return _holder_of(total) is not F16 or all(x.dtype is BOOL for x in factors)


def _are_totals(rows: Sequence[Node], late: Collection[Node]) -> bool:
    """Whether there are some, and each needs a total. We may have made its last steps ourselves."""
    return bool(rows) and all(any(x in late for x in walk([row])) for row in rows)


def _holder_of(total: Node) -> DType:
    """In which its terms go to the cube unit."""
    return narrowest(total.operands[0]).dtype if isinstance(total.primitive, Matmul) else F32


def _kind_of(total: Node) -> str:
    return total.primitive.combine if isinstance(total.primitive, Reduce) else "sum"


def when_hidden(total: Node, late: Collection[Node]) -> dict[Node, float]:
    """The values with which an element adds nothing to a total."""
    if (term := total.operands[0]) in late and (found := exponential_in(term, late)):
        power = _scaled(found.x, found.rates)
        return {power: -math.inf, _scaled(applied("exp", power), found.of_elements): 0}
    return {term: neutral(OPERATIONS[_kind_of(total)] or "", F32)}


def by_reciprocal(step: Node) -> Node:
    """A division by a modest constant, as a product. The last place of a score is open anyway."""
    if step.primitive != Elementwise("/") or step.dtype is not F32:
        return step
    x, divisor = step.operands
    constants = (y.primitive.values for y in walk([divisor]) if isinstance(y.primitive, Constant))
    is_modest = all(isinstance(y, Size) or 1e-6 < abs(y) < 1e6 for y in itertools.chain(*constants))
    if divisor.shape or not is_modest or not is_positive(divisor):
        return step
    return replace(applied("*", x, applied("/", 1, divisor)), name=step.name)


@dataclass(frozen=True)
class Overlap:
    """The keys of a block, from `start` up to `end`, that the last two blocks both have."""

    block: Size
    start: Size
    end: Size

    @functools.cached_property
    def _at(self) -> Node:
        return Node(Iota(self.block), (), TensorType(I32, (self.block,)))

    @property
    def is_repeated(self) -> Node:
        """For each key, whether the block before has had it."""
        return compared(self._at, "<", self.end * (ONE - smaller(self.start, 1)))

    def halved(self, terms: Node) -> Node:
        """Each block takes half of such a term. A weight of 0 would make NaN of an infinity."""
        tests = compared(self._at, ">=", self.start), compared(self._at, "<", self.end)
        shares = where(applied("&", *tests), constant(0.5, F32), 1)
        has_some = compared(constant(self.start, I32), "<", self.end)
        return where(has_some, applied("*", terms, shares), terms)


@dataclass
class Merger:
    """Gives the totals so far, from those of one block and those of the blocks before."""

    late: Collection[Node]
    overlap: Overlap
    stored: Callable[[Node], Node]  # gives a view of a block's own result
    before: Callable[[Node, float], Node]  # what has been carried for such a result, or else this
    carried: dict[Node, Node] = field(default_factory=dict)  # the same for the next block
    _blocks: NodeTable = field(default_factory=NodeTable)

    def total(self, total: Node, new: Callable[[Node], Node]) -> Node:
        """`new` gives what stands for a tensor that needs earlier totals."""
        term = total.operands[0]
        if term not in self.late or not (found := exponential_in(term, self.late)):
            # A copy, so that no later step can have the carried tensor itself kept.
            return replace(self._merged(self._plain(total), _kind_of(total)))
        own_top = self._reduced("max", found.x)
        top = self._merged(own_top, "max")
        tops = self.before(own_top, -math.inf), self.stored(own_top)
        factors = [found(x, _finite(top)) for x in tops]
        weights = self.overlap.halved(found(found.x, _finite(own_top)))
        factor = found(_finite(top), *(_replaced(x, self.late, new) for x in found.centres))
        # A score of NaN or infinity must not spoil what is carried, if a mask may drop its row.
        masks = [x for x in found.of_rows if x.is_mask]
        factors = [_unless_spoilt(top, x, 0) for x in factors] if masks else factors
        if any(x.needs(self.late) for x in masks):
            weights, factor = (
                _unless_spoilt(own_top, weights, 0),
                _unless_spoilt(top, factor, math.nan),
            )
        if self._may_overflow(total, found):
            # Each block's weights add up to 1, so no sum of values can overflow.
            own_sum = self._reduced("sum", weights)
            parts = self._parts(own_sum, factors)
            parts = [_unless_spoilt(top, x, 0) for x in parts] if masks else parts
            self.carried[own_sum] = whole = applied("+", *parts)
            weights = applied("*", weights, applied("/", 1, _divisor(own_sum)))
            factors = [applied("/", part, _divisor(whole)) for part in parts]
            factor = applied("*", factor, whole)
        elif _holder_of(total) is F16 and self._may_be_enlarged(found):
            weights, factor = applied("*", weights, _GAIN), applied("*", factor, 1 / _GAIN)
        early = [*found.of_elements, *(x for x in masks if not x.needs(self.late))]
        own = self._of_block(total, cast(_scaled(weights, early), _holder_of(total)))
        self.carried[own] = applied("+", *self._parts(own, factors))
        return applied("*", self.carried[own], self._of_rows(factor, found, new))

    def _plain(self, total: Node) -> Node:
        """Of one block, whose terms need no total."""
        term, holder = total.operands[0], _holder_of(total)
        if _kind_of(total) != "sum":
            return self._of_block(total, term)
        share = self.overlap.halved(term)
        if holder is F32 or not holder.is_float or holder.bits < 8:
            return self._of_block(total, share)
        # Half of a tiny term is rounded, so the later block takes just what that has left.
        first = cast(cast(share, holder), F32)
        is_rest = applied("&", self.overlap.is_repeated, compared(applied("abs", term), "<", 1))
        terms = where(is_rest, applied("-", term, first), share)
        return self._of_block(total, cast(terms, holder))

    def _of_rows(self, factor: Node, found: Exponential, new: Callable[[Node], Node]) -> Node:
        for each in found.of_rows:
            operands = (x if at == each.at else new(x) for at, x in enumerate(each.step.operands))
            factor = Scaling(replace(each.step, operands=(*operands,)), each.at)(factor)
        return factor

    def _may_overflow(self, total: Node, found: Exponential) -> bool:
        """Whether a block's sum of weighted values may, though the spec's does not."""
        if not isinstance(total.primitive, Matmul):
            return False
        factors = (x for each in found.of_elements if not each.is_mask for x in each.others)
        if all(narrowest(x).dtype.max < _MODEST for x in (total.operands[1], *factors)):
            return False
        steps = self._late_steps(found.centres)
        sums = (x for x in steps if isinstance(x.primitive, Reduce) and _kind_of(x) == "sum")
        return bool(found.of_rows) or any(sums)

    def _may_be_enlarged(self, found: Exponential) -> bool:
        """Whether the spec shifts or scales its weights by more than their own statistics."""
        factors = [x for each in found.of_rows if not each.is_mask for x in each.others]
        steps = self._late_steps([*found.centres, *factors])
        sums = (x for x in steps if getattr(x.primitive, "operation", "") in {*"+-*/"})
        given = [*found.centres, *factors, *(x for each in sums for x in each.operands)]
        return not found.centres or not _are_totals(given, self.late)

    def _late_steps(self, rows: Sequence[Node]) -> list[Node]:
        """Those of whole rows that these are computed by."""
        return walk(rows, lambda x: [y for y in x.operands if y in self.late and is_of_rows(y)])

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
        return self._once(replace(total, operands=(cast(terms, F32), *total.operands[1:])))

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
    """Or else NaN."""
    return applied("minimum", applied("maximum", top, F32.min), F32.max)


def _unless_spoilt(top: Node, value: Node, other: float) -> Node:
    return where(compared(top, "<=", F32.max), value, other)


def _divisor(total: Node) -> Node:
    """A row that has seen no key yet has only weights of 0."""
    return where(compared(total, "==", 0), 1, total)
