"""Loops of integer remainders, such as Euclid's, whose numbers never grow.

Once all of a tile's numbers are small, f32 holds them exactly, and a turn takes far fewer
instructions. So such a loop runs on integers only until then, and takes its other turns in f32.
Each part may take all the turns, since a spec's loop must end before its limit.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.bodies import Parameter
from opdsl.ir.primitives.elementwise import Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.kernel.loops.iterating import Usual
from opdsl.kernel.loops.nest import element
from opdsl.kernel.lower.graph import number_in
from opdsl.kernel.lower.integers import SMALL, roughly, small_fmod
from opdsl.kernel.lower.terms import Term, constant, maximum, minimum, repeated, where
from opdsl.numerics.dtypes import BOOL, F32, I32, DType

_PREMISE = "a loop of remainders takes 14 turns, as Euclid's does on numbers up to 1,000"
# The floats take two turns between tests, and some before the first, since a test is half a turn.
_UNTESTED = 6
_ON_INTEGERS, _IN_FLOATS = Usual(0, _PREMISE), Usual((14 - _UNTESTED) // 2, _PREMISE)
_REMAINDERS = (Elementwise("fmod"), Elementwise("%"))
_OPERATIONS: dict[str, Callable[..., Term]] = {"minimum": minimum, "maximum": maximum, "abs": abs}


@functools.lru_cache(maxsize=64)  # so that all results of a loop come from the same formulas
def recipe(
    step: tuple[Node, ...], condition: Node | None, dtypes: tuple[DType, ...]
) -> list[Term] | None:
    """The results of an `Iterated`, as formulas in its operands. None for any other loop."""
    if not condition or not all(x.dtype.is_integer for x in step):
        return None
    nodes = walk([*step, condition])
    if not (any(x.primitive in _REMAINDERS for x in nodes) and all(map(_never_grows, nodes))):
        return None
    count, *given = (Term(element(Parameter(place), x)) for place, x in enumerate(dtypes))
    starts, fixed = given[: len(step)], given[len(step) :]

    def finished(floats: Sequence[Term], *masks: Term) -> list[Term]:
        finals = _in_floats(step, condition, count, floats, [*map(_as_float, fixed)], masks)
        return [_as_integer(final, x.dtype) for final, x in zip(finals, starts, strict=True)]

    if all(x.dtype.bits < 32 for x in nodes):
        return finished([*map(roughly, starts)])

    # Each variable is carried as an integer, and then roughly as a float.
    def is_small(floats: Sequence[Term]) -> Term:
        others = (roughly(x) for x in fixed if x.dtype.is_integer)
        return functools.reduce(maximum, map(abs, (*floats, *others))) < SMALL

    def goes_on(*both: Term) -> Term:
        (holds,) = _given([condition], [count, *both[: len(step)], *fixed])
        return holds & ~is_small(both[len(step) :])

    def turn(*both: Term) -> list[Term]:
        nexts = _given(step, [count, *both[: len(step)], *fixed])
        return [*nexts, *map(roughly, nexts)]

    both = repeated(count, goes_on, turn, *starts, *(x.to(F32) for x in starts), usual=_ON_INTEGERS)
    reached, floats = both[: len(step)], both[len(step) :]
    finals = finished(floats, is_taken := is_small(floats))  # any other element is done
    return [where(is_taken, final, x) for final, x in zip(finals, reached, strict=True)]


def _in_floats(
    step: Sequence[Node],
    condition: Node,
    count: Term,
    firsts: Sequence[Term],
    fixed: Sequence[Term],
    masks: Sequence[Term],
) -> list[Term]:
    """The last values of the elements for which all the masks hold. Any other is done."""

    def goes_on(*x: Term) -> Term:
        return functools.reduce(operator.and_, masks, *_given([condition], [count, *x, *fixed]))

    def twice(*x: Term) -> list[Term]:
        return _given(step, [count, *_given(step, [count, *x, *fixed]), *fixed])

    untested = repeated(_UNTESTED // 2, None, twice, *firsts)
    return repeated(count, goes_on, twice, *untested, usual=_IN_FLOATS)


def _never_grows(node: Node) -> bool:
    if not (node.dtype.is_integer or node.dtype is BOOL):
        return False
    match node.primitive:
        case Parameter(place):
            return place > 0  # the first is the turn's number
        case Constant():
            return abs(number_in(node) or 0) < SMALL
        case Elementwise("abs"):  # that of a short dtype's lowest value wraps
            return node.dtype.bits >= 32
        case Elementwise(operation):
            return node.dtype is BOOL or operation in _OPERATIONS or node.primitive in _REMAINDERS
    return isinstance(node.primitive, Compare | Where)


def _as_float(x: Term) -> Term:
    if x.dtype is BOOL:
        return x
    return roughly(x) if x.number is None else constant(x.number, F32)


def _as_integer(x: Term, dtype: DType) -> Term:
    return x.to(I32).exactly(dtype) if dtype.bits >= 32 else x.exactly(dtype)


def _given(roots: Sequence[Node], arguments: Sequence[Term]) -> list[Term]:
    """Formulas with these for their parameters. F32s may stand for all the integers."""
    new: dict[Node, Term] = {}
    has_floats = any(x.dtype is F32 for x in arguments)
    for node in walk(roots):
        operands = [new[x] for x in node.operands]
        is_float = has_floats and node.dtype is not BOOL
        match node.primitive:
            case Parameter(place):
                new[node] = arguments[place]
            case Constant():
                new[node] = _as_float(Term(node)) if is_float else Term(node)
            case Elementwise("fmod") if is_float:
                new[node] = small_fmod(*operands)
            case Elementwise("%") if is_float:
                rest, divisor = small_fmod(*operands), operands[1]
                new[node] = where(rest * divisor < 0, rest + divisor, rest)
            case Elementwise(operation) if is_float:
                new[node] = _OPERATIONS[operation](*operands)
            case primitive:
                dtype = F32 if is_float else node.dtype
                new[node] = Term(element(primitive, dtype, *(x.node for x in operands)))
    return [new[root] for root in roots]
