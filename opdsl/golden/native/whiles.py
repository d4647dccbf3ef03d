"""A `while` whose elements each go their own way, run on a vector at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdsl.golden.native import elements
from opdsl.golden.native.loops import Loop
from opdsl.golden.native.nests import Formula, Term
from opdsl.golden.native.text import Function, Value, constant, element_of, integer
from opdsl.ir.blocks import Sizes
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.bodies import Body
from opdsl.ir.primitives.masked_loops import is_by_element
from opdsl.ir.primitives.sources import Constant
from opdsl.numerics.dtypes import I64, U8, Array
from opdsl.support.limits import MOST_TURNS

_Run: TypeAlias = Callable[..., Any]  # from the operands to the results, by their indices


def compiled(body: Body, index: int, shape: Sizes, usual: _Run) -> _Run:
    """A loop's step that gives one of its results. `usual` takes over to raise an error."""
    if not (formula := _formula(body, index)):
        return usual
    loop = Loop(formula, shape, tables=1)

    def result(limit: Array, *operands: Array) -> Any:
        is_unfinished, most = np.zeros(1, U8.carrier), limit.astype(I64.carrier)
        values = loop(most, *operands, is_unfinished) if limit <= MOST_TURNS else None
        return usual(limit, *operands) if values is None or is_unfinished[0] else {index: values}

    return result


@functools.lru_cache  # so that its blocks share their code
def _formula(body: Body, index: int) -> Formula | None:
    """Only integers are taken, since of floats it would matter which NaN a result holds."""
    is_held = all(elements.is_held(x.dtype) and not x.dtype.is_float for x in body.nodes)
    if not (is_held and is_by_element(body)):
        return None
    steps = body.nodes[len(body.parameters) :]
    recipes = {node: recipe for node in steps if (recipe := _recipe(node))}
    arrays, dtype = (*(x.dtype for x in body.parameters), U8), body.results[index].dtype
    term = Term(functools.partial(_turns, body, recipes, index), tuple(range(len(arrays))))
    return Formula(arrays, (term,), dtype, dtype, None) if len(recipes) == len(steps) else None


def _recipe(node: Node) -> elements.Recipe | None:
    match node.primitive:
        case Constant((int(number),)) if not node.shape:
            return lambda code, like: constant(element_of(node.dtype), like.lanes, number)
    return elements.recipe_for(node) if node.primitive.is_pointwise else None


def _turns(
    body: Body, recipes: Mapping[Node, elements.Recipe], index: int, code: Function, *given: Value
) -> Value:
    limit, *operands, is_unfinished = given
    carried = operands[: len(body.results)]
    variables, counter = list(map(code.variable, carried)), code.variable(integer(0))

    def computed(roots: Sequence[Node]) -> list[Value]:
        for node in (node for node in walk(roots) if node not in values):
            values[node] = recipes[node](code, *[values[x] for x in node.operands] or [limit])
        return [values[root] for root in roots]

    with code.repeating() as after:
        number = code.load(counter, "i64")
        state = [
            code.load(at, x.element, x.lanes) for at, x in zip(variables, carried, strict=True)
        ]
        numbers = code.shuffled(code.vector([number]), [0] * limit.lanes)
        arguments = [numbers, *state, *operands[len(state) :]]
        values = dict(zip(body.parameters, arguments, strict=True))
        (mask,) = computed([body.results[0].operands[0]])
        is_live = code.value("i1", 0, f"call i1 @llvm.vector.reduce.or({mask})")
        may_go_on = code.binary("icmp slt", number, code.lane(limit, 0))
        code.leave_unless(code.binary("and", is_live, may_go_on), after)
        for variable, value in zip(variables, computed(body.results), strict=True):
            code.store(variable, value)
        code.store(counter, code.binary("add", number, 1))
    flag = code.converted("zext", is_live, "i8")
    code.store(is_unfinished, code.binary("or", code.load(is_unfinished, "i8"), flag))
    return state[index]
