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
from opdsl.kernel.loops.iterating import Usual
from opdsl.kernel.loops.nest import element
from opdsl.kernel.lower.integers import SMALL, roughly, small_fmod
from opdsl.kernel.lower.terms import Term, maximum, minimum, repeated, where
from opdsl.numerics.dtypes import BOOL, F32, I32, DType

_PREMISE = "a loop of remainders takes 14 turns, as Euclid's does on numbers up to 1,000"
_ON_INTEGERS, _IN_FLOATS = Usual(0, _PREMISE), Usual(14, _PREMISE)


def _modulo(a: Term, b: Term) -> Term:
    rest = small_fmod(a, b)
    return where(rest * b < 0, rest + b, rest)


_REMAINDERS = {"fmod": small_fmod, "%": _modulo}
_OPERATIONS: dict[str, Callable[..., Term]] = {
    **_REMAINDERS,
    "minimum": minimum,
    "maximum": maximum,
    "abs": abs,
}


@functools.lru_cache(maxsize=64)  # so that all results of a loop come from the same formulas
def recipe(
    step: tuple[Node, ...], condition: Node | None, dtypes: tuple[DType, ...]
) -> list[Term] | None:
    """The results of an `Iterated`, as formulas in its operands. None for any other loop."""
    if not condition or not all(x.dtype.is_integer for x in step):
        return None
    nodes = walk(roots := [*step, condition])
    divides = any(x.primitive == Elementwise(name) for x in nodes for name in _REMAINDERS)
    if not (divides and all(map(_never_grows, nodes))):
        return None
    count, *given = (Term(element(Parameter(place), x)) for place, x in enumerate(dtypes))
    starts, fixed = given[: len(step)], given[len(step) :]

    def is_small(*variables: Term) -> Term:
        sizes = (abs(roughly(x)) for x in (*variables, *fixed) if x.dtype.is_integer)
        return functools.reduce(maximum, sizes) < SMALL

    def on_integers(*variables: Term) -> list[Term]:
        return _given(roots, [count, *variables, *fixed])

    def in_floats(*variables: Term) -> list[Term]:
        return _given(roots, [count, *variables, *map(_as_float, fixed)])

    def finished(first: Sequence[Term], *masks: Term) -> list[Term]:
        finals = repeated(
            count,
            lambda *x: functools.reduce(operator.and_, masks, in_floats(*x)[-1]),
            lambda *x: in_floats(*x)[:-1],
            *map(_as_float, first),
            usual=_IN_FLOATS,
        )
        return [_as_integer(final, x.dtype) for final, x in zip(finals, first, strict=True)]

    if all(x.dtype.bits < 32 for x in given):
        return finished(starts)
    reached = repeated(
        count,
        lambda *x: on_integers(*x)[-1] & ~is_small(*x),
        lambda *x: on_integers(*x)[:-1],
        *starts,
        usual=_ON_INTEGERS,
    )
    finals = finished(reached, is_taken := is_small(*reached))  # any other element is done
    return [where(is_taken, final, x) for final, x in zip(finals, reached, strict=True)]


def _never_grows(node: Node) -> bool:
    if not (node.dtype.is_integer or node.dtype is BOOL):
        return False
    match node.primitive:
        case Parameter(place):
            return place > 0  # the first is the turn's number
        case Elementwise("abs"):  # that of a short dtype's lowest value wraps
            return node.dtype.bits >= 32
        case Elementwise(operation):
            return node.dtype is BOOL or operation in _OPERATIONS
    return isinstance(node.primitive, Compare | Where)


def _as_float(x: Term) -> Term:
    return x if x.dtype is BOOL else roughly(x)


def _as_integer(x: Term, dtype: DType) -> Term:
    return x.to(I32).exactly(dtype) if dtype.bits >= 32 else x.exactly(dtype)


def _given(roots: Sequence[Node], arguments: Sequence[Term]) -> list[Term]:
    """Formulas with these for their parameters. An f32 may stand for an integer."""
    new: dict[Node, Term] = {}
    for node in walk(roots):
        operands = [new[x] for x in node.operands]
        is_float = node.dtype is not BOOL and any(x.dtype is F32 for x in operands)
        match node.primitive:
            case Parameter(place):
                new[node] = arguments[place]
            case Elementwise(operation) if is_float:
                new[node] = _OPERATIONS[operation](*operands)
            case primitive:
                dtype = F32 if is_float else node.dtype
                new[node] = Term(element(primitive, dtype, *(x.node for x in operands)))
    return [new[root] for root in roots]
