"""Functions of f32 that the vector unit lacks, from those that it has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from opdsl.ir.nodes import Node
from opdsl.kernel.lower.casting import whole
from opdsl.kernel.lower.graph import Graph, number_in
from opdsl.numerics.rounding import Rounding

_MOST_FACTORS = 8  # of a power that is multiplied out; each adds a rounding error


def _logarithm(graph: Graph, x: Node, base: float) -> Node:
    return graph.apply("*", graph.apply("log", x), 1 / math.log(base))


def _log1p(graph: Graph, x: Node) -> Node:
    """x / (u - 1) undoes the rounding of u = 1 + x."""
    u = graph.apply("+", x, 1)
    kept, plain = graph.apply("-", u, 1), graph.apply("log", u)
    mended = graph.apply("*", plain, graph.apply("/", x, kept))
    large = graph.select(graph.compare(kept, "==", x), plain, mended)
    return graph.select(graph.compare(kept, "==", 0), x, large)


def _expm1(graph: Graph, x: Node) -> Node:
    """Near 0, x / log(u) undoes the rounding of u = exp(x)."""
    u = graph.apply("exp", x)
    plain = graph.apply("-", u, 1)
    mended = graph.apply("*", plain, graph.apply("/", x, graph.apply("log", u)))
    small = graph.select(graph.compare(plain, "==", 0), x, mended)
    return graph.select(graph.compare(graph.apply("abs", x), "<", 1), small, plain)


def _whole(graph: Graph, x: Node, rounding: Rounding) -> Node:
    rounded = whole(graph, x, rounding)
    # Neither an integer nor 2201's cast from float to float keeps the sign of zero.
    return graph.select(graph.compare(rounded, "==", 0), graph.apply("*", x, 0), rounded)


def _power(graph: Graph, base: Node, exponent: Node) -> Node:
    number = number_in(exponent)
    if number is None or not (abs(number) == 0.5 or abs(number) in range(1, _MOST_FACTORS + 1)):
        if not graph.arch.has_math_library:
            raise graph.lacks(f"`**` but by a constant 0.5 or 1 to {_MOST_FACTORS}, of either sign")
        return graph.apply("**", base, exponent)
    if abs(number) == 0.5:
        # Unlike a square root, a power of -0 or -inf is positive.
        root = graph.apply("sqrt", graph.apply("+", base, 0))
        result = graph.select(graph.compare(base, "==", -math.inf), math.inf, root)
    else:
        result = base
        for bit in f"{int(abs(number)):b}"[1:]:
            result = graph.apply("*", result, result)
            result = graph.apply("*", result, base) if bit == "1" else result
    return result if number > 0 else graph.apply("/", 1, result)


RECIPES: dict[str, Callable[..., Node]] = {
    "log2": functools.partial(_logarithm, base=2),
    "log10": functools.partial(_logarithm, base=10),
    "log1p": _log1p,
    "expm1": _expm1,
    "**": _power,
    **{
        name: functools.partial(_whole, rounding=Rounding(name))
        for name in ("floor", "ceil", "trunc", "rint")
    },
}
