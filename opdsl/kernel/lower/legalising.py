"""Rewrites each pointwise step in the dtypes and operations that the chip has, or refuses it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, Primitive, walk
from opdsl.ir.primitives.bodies import Parameter
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.kernel.errors import Unsupported
from opdsl.kernel.loops.iterating import USUAL, Iterated, Usual
from opdsl.kernel.loops.nest import Exactly, Repeated, element
from opdsl.kernel.lower import casting, integers, remainders, values
from opdsl.kernel.lower.detours import detour
from opdsl.kernel.lower.graph import NATIVE, Graph, is_infinity_or_nan, number_in, suits_scalar_unit
from opdsl.kernel.lower.recipes import RECIPES
from opdsl.kernel.lower.terms import Half, Joined, Term, Whole
from opdsl.kernel.lower.values import Form
from opdsl.kernel.target.conversions import usual_rounding
from opdsl.kernel.target.host_scalars import value_of
from opdsl.kernel.target.operations import ARITHMETIC, BITWISE, MATH_LIBRARY, SHIFTS
from opdsl.kernel.target.saturation import is_saturated
from opdsl.numerics.dtypes import BOOL, F16, F32, I16, I32, I64, U8, U16, U32, DType
from opdsl.numerics.rounding import Rounding

_EXACT = ("maximum", "minimum", "abs", "negative", "floor", "ceil", "trunc", "rint")
_SIGN_BLIND = ("+", "-", "*", "negative", "<<", "^", *BITWISE)
_COMMUTING = ("+", "*", "&", "|", "^")


def legal(graph: Graph, primitive: Primitive, dtype: DType, operands: Sequence[Node]) -> Node:
    """What the vector unit cannot do goes to the scalar unit, if that can."""
    if known := _known(graph, primitive, dtype, operands):
        return known
    is_scalar = suits_scalar_unit(primitive, dtype, operands)
    if (
        is_scalar
        and not isinstance(primitive, Bitcast)
        and not any(graph.forms[x] for x in operands)
    ):
        return graph.add(primitive, dtype, *operands)
    try:
        return _on_vector_unit(graph, primitive, dtype, operands)
    except Unsupported:
        if not is_scalar or BOOL in (operand.dtype for operand in operands):
            raise
    return graph.on_scalar_unit(primitive, dtype, *operands)


def legal_formulas(
    graph: Graph,
    roots: Sequence[Node],
    arguments: Sequence[Node] = (),
    source: Callable[[Node], Node] | None = None,
) -> list[Node]:
    """Their leaves are values of the graph, parameters, and numbers or what `source` knows."""
    new: dict[Node, Node] = {}
    for node in walk(roots, lambda x: () if x in graph.forms else x.operands):
        if node in graph.forms:
            new[node] = node
        elif isinstance(node.primitive, Parameter):
            new[node] = arguments[node.primitive.place]
        elif node.operands:
            new[node] = legal(graph, node.primitive, node.dtype, [new[x] for x in node.operands])
        else:
            new[node] = source(node) if source else graph.add(node.primitive, node.dtype)
    return [new[root] for root in roots]


def applied(graph: Graph, operation: str, *operands: Node) -> Node:
    return legal(graph, Elementwise(operation), operands[0].dtype, operands)


def compared(graph: Graph, a: Node, relation: str, b: Node) -> Node:
    return legal(graph, Compare(relation), BOOL, (a, b))


def chosen(graph: Graph, mask: Node, a: Node, b: Node) -> Node:
    return legal(graph, Where(), a.dtype, (mask, a, b))


def _known(
    graph: Graph, primitive: Primitive, dtype: DType, operands: Sequence[Node]
) -> Node | None:
    """The result, if constants settle it. So a recipe is short where an operand is one."""
    numbers = list(map(number_in, operands))
    match primitive:
        case Repeated():
            return operands[0]
        case Where() if numbers[0] is not None:
            return operands[1 if numbers[0] else 2]
        case Elementwise() | Compare() | Cast() if None not in numbers:
            return graph.constant(value_of(element(primitive, dtype, *operands)), dtype)
        case Elementwise(operation) if len(operands) == 2 and not dtype.is_float:
            is_first = numbers[0] is not None and operation in _COMMUTING
            x, other = reversed(operands) if is_first else operands
            ones = -1 if dtype.min else dtype.max
            if (operation, number := number_in(other)) in (("*", 0), ("&", 0), ("|", ones)):
                return other
            is_idle = number == 0 and operation in ("+", "-", "|", "^", *SHIFTS)
            return x if is_idle or (operation, number) in (("*", 1), ("&", ones)) else None
    return None


def _by_recipe(graph: Graph, recipe: Term) -> Node:
    return legal_formulas(graph, [recipe.node])[0]


def _on_vector_unit(
    graph: Graph, primitive: Primitive, dtype: DType, operands: Sequence[Node]
) -> Node:
    x = operands[0]
    match primitive:
        case Cast() | Exactly():
            return _cast(graph, primitive, x)
        case Compare(relation):
            return _compare(graph, x, relation, operands[1])
        case Where():
            return _where(graph, *operands)
        case Elementwise(operation):
            return _elementwise(graph, operation, operands)
        case Iterated():
            return _iterated(graph, primitive, operands)
        case Half(index):
            return graph.bitcast(graph.halves(x)[index], dtype)
        case Joined():
            return graph.joined(operands, dtype)
        case Whole(rounding):
            return casting.whole(graph, x, rounding)
    return graph.bitcast(casting.from_bool(graph, x, U8) if x.dtype is BOOL else x, dtype)


def _cast(graph: Graph, cast: Cast | Exactly, x: Node) -> Node:
    dtype = cast.dtype
    if dtype is BOOL and x.dtype is not BOOL:
        return compared(graph, x, "!=", graph.constant(0, x.dtype))
    try:
        return casting.by_instructions(graph, cast, x)
    except Unsupported as refusal:
        if isinstance(cast, Exactly):
            return legal(graph, Cast(dtype, usual_rounding(dtype), saturate=False), dtype, [x])
        x = graph.in_f32(x) if x.dtype is BOOL else x
        with contextlib.suppress(Unsupported):
            if graph.arch.has_shifts and (recipe := detour(Term(x), cast)):
                return _by_recipe(graph, recipe)
        raise refusal


def _compare(graph: Graph, a: Node, relation: str, b: Node) -> Node:
    dtype, is_equality = a.dtype, relation in ("==", "!=")
    numbers = [number for x in (a, b) if (number := number_in(x)) is not None]
    if dtype is I32 and not is_equality and any(abs(number) < 2**24 for number in numbers):
        # No rounding crosses so small a number.
        return graph.compare(graph.convert(a, F32), relation, graph.convert(b, F32))
    if dtype is I32 or (is_equality and dtype in (U32, I16, U16)):
        # Only floats compare. A difference is 0 as a float just if it is 0 as an integer.
        a, b = graph.as_integer(a), graph.as_integer(b)
        if not is_equality:
            extreme = graph.apply("minimum" if "<" in relation else "maximum", a, b)
            is_strict = relation in ("<", ">")
            a, relation, b = (extreme, "!=", b) if is_strict else (extreme, "==", a)
        difference = a if number_in(b) == 0 else graph.apply("-", a, b)
        gap = graph.convert(difference, F32 if a.dtype is I32 else F16)
        return graph.is_nonzero(gap) if relation == "!=" else graph.compare(gap, "==", 0)
    if dtype.is_integer and dtype.bits >= 32 and graph.arch.has_shifts:
        return _by_recipe(graph, integers.compared(Term(a), relation, Term(b)))
    if not F32.holds(dtype):
        raise graph.lacks(f"comparison of {dtype}")
    if F16.holds(dtype) and not any(is_infinity_or_nan(x) or graph.was_narrowed(x) for x in (a, b)):
        return graph.compare(graph.widened(a), relation, graph.widened(b))
    return graph.compare(graph.in_f32(a), relation, graph.in_f32(b))


def _where(graph: Graph, mask: Node, a: Node, b: Node) -> Node:
    dtype = a.dtype
    if dtype is BOOL:
        return graph.apply("|", graph.apply("&", mask, a), graph.apply("&", graph.invert(mask), b))
    if dtype.bits in (16, 32):
        return graph.select(mask, a, b)
    if dtype.bits == 64:
        return graph.joined(
            (graph.select(mask, *pair) for pair in zip(*map(graph.halves, (a, b)), strict=True)),
            dtype,
        )
    if dtype.is_float and dtype.bits == 8:
        return graph.bitcast(_where(graph, mask, graph.bitcast(a, U8), graph.bitcast(b, U8)), dtype)
    return _cast(graph, Exactly(dtype), graph.select(mask, graph.in_f32(a), graph.in_f32(b)))


def _iterated(graph: Graph, loop: Iterated, operands: Sequence[Node]) -> Node:
    dtypes = tuple(x.dtype for x in operands)
    may_part = loop.usual == USUAL and graph.arch.has_shifts  # but no part is parted again
    if may_part and (recipe := remainders.recipe(loop.step, loop.condition, dtypes)):
        return legal_formulas(graph, [recipe[loop.index].node], operands)[0]
    count, starts, fixed = (
        operands[0],
        operands[1 : 1 + len(loop.step)],
        operands[1 + len(loop.step) :],
    )

    def step(turn: Node, variables: Sequence[Node]) -> tuple[list[Node], Node | None]:
        arguments = [turn, *variables, *fixed]
        results = legal_formulas(graph, loop.step, arguments)
        return results, loop.condition and legal_formulas(graph, [loop.condition], arguments)[0]

    form = values.covering(graph.forms[x] for x in operands)
    key = loop.step, loop.condition
    return looped(graph, key, count, starts, fixed, form, step, loop.usual)[loop.index]


def looped(
    graph: Graph,
    key: Hashable,
    count: Node,
    starts: Sequence[Node],
    fixed: Sequence[Node],
    form: Form,
    step: Callable[[Node, Sequence[Node]], tuple[list[Node], Node | None]],
    usual: Usual = USUAL,
) -> list[Node]:
    """The variables after a loop. `step` gives their next values, and whether any lane goes on."""

    def words_of(nodes: Sequence[Node]) -> list[Node]:
        return [word for x in nodes for word in graph.words_of(x)]

    def values_in(words: Iterator[Node]) -> list[Node]:
        return [graph.value_in(words, x.dtype) for x in starts]

    firsts, operands = words_of(starts), (count, *starts, *fixed)
    token = graph.token_of((key, *operands))
    axes = frozenset([token]).union(*(graph.axes[x] for x in operands))
    turn = graph.add(values.Carried(0, None, axes), I64)
    variables = [graph.add(values.Carried(at, form, axes), x.dtype) for at, x in enumerate(firsts)]
    results, goes_on = step(turn, values_in(iter(variables)))
    nexts = tuple(words_of(results))
    loop = values.Looped(token, 0, form, turn, tuple(variables), nexts, goes_on, usual)
    finals = (
        graph.add(replace(loop, index=index), x.dtype, count, *firsts, *fixed)
        for index, x in enumerate(firsts)
    )
    return values_in(finals)


def _elementwise(graph: Graph, operation: str, operands: Sequence[Node]) -> Node:
    dtype = operands[0].dtype
    if dtype.is_integer and (result := _of_integers(graph, operation, operands)):
        return result
    if native := _native(graph, operation, operands):
        return native
    if dtype.is_integer and graph.arch.has_shifts:
        recipe = integers.recipe(operation, *map(Term, operands))
        if recipe is not None:
            return _by_recipe(graph, recipe)
    is_small = dtype is not F32 and F32.holds(dtype)
    is_known = dtype.is_float or (dtype.bits <= 8 and operation in (*ARITHMETIC, "negative"))
    if not (is_small and is_known):
        raise graph.lacks(f"`{operation}` of {dtype}")
    wide = _elementwise(graph, operation, [graph.in_f32(x) for x in operands])
    if operation in ("maximum", "minimum") or (dtype.is_float and operation in _EXACT):
        return _cast(graph, Exactly(dtype), wide)
    wide = wide if dtype.is_float else graph.narrowed(wide, I32)
    return _cast(graph, Cast(dtype, Rounding.RINT, saturate=False), wide)


def _of_integers(graph: Graph, operation: str, operands: Sequence[Node]) -> Node | None:
    """As a plainer operation, or on a dtype that the chip has, where that gives the same bits."""
    a, dtype = operands[0], operands[0].dtype
    divisor = number_in(operands[1]) if operation in ("//", "%") else None
    if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
        if operation == "%":
            return applied(graph, "&", a, graph.constant(divisor - 1, dtype))
        return applied(graph, ">>", a, graph.constant(divisor.bit_length() - 1, dtype))
    if dtype.bits <= 8 and operation in (*BITWISE, *SHIFTS, "^"):
        words = [graph.convert(graph.in_f32(x), I32) for x in operands]
        return casting.wrapping(graph, _elementwise(graph, operation, words), dtype, Rounding.RINT)
    if dtype in (U16, U32) and operation in _SIGN_BLIND:
        signed = [graph.as_integer(x) for x in operands]
        return graph.bitcast(_elementwise(graph, operation, signed), dtype)
    return None


def _native(graph: Graph, operation: str, operands: Sequence[Node]) -> Node | None:
    """The operation in its own dtype, if the chip has it."""
    (a, *rest), dtype = operands, operands[0].dtype
    number = number_in(rest[0]) if rest else None
    if dtype is F16 and (is_saturated(F16, graph.arch) or any(map(is_infinity_or_nan, operands))):
        return None
    if dtype in (BOOL, I16, I32):
        if operation == "^":
            both = graph.invert(graph.apply("&", *operands))
            return graph.apply("&", graph.apply("|", *operands), both)
        if operation in BITWISE:
            return graph.invert(a) if operation == "invert" else graph.apply(operation, *operands)
    if operation in SHIFTS and dtype in (I16, I32, U16, U32) and graph.arch.has_shifts:
        is_constant = number is not None and 0 <= number < dtype.bits
        return graph.apply(operation, *operands) if is_constant else None
    if dtype not in NATIVE:
        return None
    if operation == "negative":
        return graph.apply("*", a, -1)
    if operation == "abs" and dtype.is_integer:
        return graph.apply("maximum", a, graph.apply("*", a, -1))
    if operation == "/" and number and _is_power_of_two(number, dtype):
        return graph.apply("*", a, 1 / number)
    if operation == "/" and dtype is F16 and "Div" in graph.arch.algorithms:
        return None  # only the algorithm for f32 rounds correctly
    recipe = RECIPES.get(operation) if dtype is F32 else None
    if recipe and (term := recipe(*map(Term, operands))):
        return _by_recipe(graph, term)
    has_call = dtype is F32 and operation in MATH_LIBRARY and graph.arch.has_math_library
    if has_call or (operation in ARITHMETIC and dtype in ARITHMETIC[operation].dtypes):
        return graph.apply(operation, *operands)
    return None


def _is_power_of_two(number: float, dtype: DType) -> bool:
    """And one whose reciprocal is exact."""
    fraction, exponent = math.frexp(abs(number))
    return fraction == 0.5 and abs(exponent) < dtype.max_exponent
