"""Quicker forms of arithmetic in f32 that can be one place off.

So their result must end up in a narrower float, without deciding anything on the way. A reciprocal
must also not overflow where the quotient would not.
"""

from __future__ import annotations

import functools
import math

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.nest import Axes, Reduction, Stage
from opdsl.kernel.loops.tensors import uses_in
from opdsl.numerics.dtypes import F32
from opdsl.numerics.rounding import Rounding

_LEAST = 2.0**-100  # the last place of a larger f32 still has a reciprocal


def by_reciprocal(stage: Stage) -> set[Node]:
    """The divisions that may be products with a reciprocal, which is worked out less often."""
    return {
        x
        for x in _loose(stage)
        if x.primitive == Elementwise("/")
        and stage.free[x.operands[1]] < stage.free[x]
        and _is_never_tiny(x.operands[1])
    }


def fused_sums(stage: Stage) -> dict[Node, tuple[Node, Node, Node]]:
    """Each sum `base + x * factor` whose factor is the same throughout, with those three."""
    loose, found = _loose(stage), {}
    uses = uses_in([value for store in stage.stores for value in store.values])
    for node in (x for x in loose if x.primitive == Elementwise("+")):
        for base, term in (node.operands[::-1], node.operands):
            is_own = term.primitive == Elementwise("*") and term in loose and uses[term] == 1
            for x, factor in (term.operands, term.operands[::-1]) if is_own else ():
                if not stage.free[factor] and stage.free[x] == stage.free[base]:
                    found[node] = base, x, factor
    return found


@functools.lru_cache(maxsize=8)
def _loose(stage: Stage) -> set[Node]:
    """The f32 elements whose last place does not count."""
    exact = {value for store in stage.stores for value in store.values}
    for node in reversed(stage.elements):
        match node.primitive, node.operands:
            case Cast(dtype, Rounding.RINT), _ if dtype.is_float and dtype.bits == 16:
                pass
            case Elementwise("sqrt"), (x,) if node not in exact:
                exact.update(x.operands)  # since its sign counts
            case Elementwise("+" | "-" | "*" | "/" | "negative") | Where(), _ if node not in exact:
                exact.update(x for x in node.operands if x.dtype is not F32)
            case _:
                exact.update(node.operands)
    return {x for x in stage.elements if x.dtype is F32 and x not in exact}


def _is_never_tiny(x: Node) -> bool:
    """Whether it is 0, or has a reciprocal."""
    match x.primitive, x.operands:
        case Elementwise("sqrt"), _:
            return True
        case Cast(), (source,):
            return not source.dtype.is_float
        case Elementwise("+" | "-"), terms:
            return any(abs(_number(each)) >= _LEAST for each in terms)
        case Elementwise("maximum"), terms:
            return any(_number(each) >= _LEAST for each in terms)
        case Constant((Size(),)), _:
            return True
        case Where(), (_, *choices):
            return all(map(_is_never_tiny, choices))
        case Reduction("+", axes), (Node(Elementwise("exp"), (power,)),):
            return _is_zero_somewhere(power, axes)
    return abs(_number(x)) >= _LEAST


def _is_zero_somewhere(power: Node, axes: Axes) -> bool:
    """Whether it is a distance from a maximum, at most scaled. Then the exponentials have a 1."""
    match power.primitive, power.operands:
        case Elementwise("*"), factors:
            return any(_is_zero_somewhere(x, axes) for x in factors)
        case Elementwise("-"), (x, centre):
            return _is_maximum(centre, x, axes)
    return False


def _is_maximum(centre: Node, x: Node, axes: Axes) -> bool:
    """Or anything, where that is -inf."""
    match centre.primitive, centre.operands:
        case Reduction("maximum", own), (terms,):
            return terms is x and own == axes
        case Where(), (Node(Compare("=="), (top, low)), _, other):
            return top is other and _number(low) == -math.inf and _is_maximum(top, x, axes)
    return False


def _number(x: Node) -> float:
    match x.primitive:
        case Constant((int() | float() as number,)):
            return number
    return 0
