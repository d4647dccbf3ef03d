"""Gathers the steps of a plan into formulas, each of which becomes one loop."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import cast

import numpy as np

from opdsl.golden.instructions import Code, Instruction, Readers
from opdsl.golden.native import elements, whiles
from opdsl.golden.native.loops import Loop
from opdsl.golden.native.nests import Fold, Formula, Term
from opdsl.golden.simplify import Lookup
from opdsl.ir.blocks import Sizes
from opdsl.ir.primitives.elementwise import Elementwise, Where
from opdsl.ir.primitives.iteration import Iteration, Result
from opdsl.ir.primitives.quick_steps import is_native
from opdsl.ir.primitives.reductions import LONG_SUM, Reduce
from opdsl.ir.primitives.scans import Scan, running_extreme
from opdsl.numerics.casts import with_one_nan
from opdsl.numerics.copies import row_major
from opdsl.numerics.dtypes import Array, DType

_FEWEST = 1 << 11  # elements
_DEAR = 9  # plain instructions; a value that takes as many is stored, and not computed twice
_MOST_STEPS = 256  # of a loop, whose arrays are then fewer than the 1,024 arguments of ctypes
_DEAR_STEPS = (Elementwise("exp"), Elementwise("sqrt"))
# An older NumPy adds a long line in parts as long as its buffer.
_LONGEST_LINE = LONG_SUM if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else np.getbufsize()


def fuse(code: Code, readers: Readers, apart: Collection[int]) -> None:
    """Changes `code`, in which some steps are then unread. Those `apart` get loops of their own."""
    for place, each in enumerate(code):
        if len(readers[place]) == 1 and each.applies(Iteration) and each.may_fail:
            _take_while(each, code[readers[place][0]])
    recipes = {place: found for place, each in enumerate(code) if (found := _recipe(code, each))}
    folds = {place: fold for place, each in enumerate(code) if (fold := _fold(code, each))}
    spaces = {place: code[place].size for place in recipes}
    spaces |= {place: code[code[place].reads[0]].size for place in folds}

    def may_join(place: int) -> bool:
        """Whether the loops of its readers could all compute it for themselves."""
        return place not in apart and all(
            spaces.get(reader) == spaces[place] and reader not in apart for reader in readers[place]
        )

    joining = set(filter(may_join, recipes))
    costs: dict[int, int] = {}
    for place in sorted(joining):
        costs[place] = _cost(code[place]) + sum(costs.get(x, 0) for x in set(code[place].reads))
    homes: dict[int, set[int]] = {}  # the loops that compute a step
    steps: dict[int, list[int]] = defaultdict(list)  # of each loop, from its last
    for place in sorted(spaces, reverse=True):
        shared = set().union(*map(homes.__getitem__, readers[place])) if place in joining else set()
        joins = len(shared) == 1 or costs.get(place, _DEAR) < _DEAR
        has_room = all(len(steps[root]) < _MOST_STEPS for root in shared)
        homes[place] = shared if joins and has_room else {place}
        for root in homes[place]:
            steps[root].append(place)
    loops = {}
    for root, places in steps.items():
        members = {place: recipes[place] for place in reversed(places) if place in recipes}
        loops[root] = _loop(code, root, members, folds.get(root))
    for root, loop in loops.items():
        code[root] = loop


def _take_while(loop: Instruction, reader: Instruction) -> None:
    """If just one of its results is read."""
    if loop.node and loop.compute and reader.node and reader.size >= _FEWEST:
        match loop.node.primitive, reader.node.primitive:
            case Iteration(body), Result(index):
                loop.compute = whiles.compiled(body, index, reader.shape, loop.compute)


def _recipe(code: Code, each: Instruction) -> elements.Recipe | None:
    if each.size < _FEWEST:
        return None
    if each.compute is with_one_nan:
        return _recipe(code, code[each.reads[0]]) and elements.with_one_nan
    if not (each.node and each.node.primitive.is_pointwise):
        return None
    return elements.recipe_for(each.node)


def _fold(code: Code, each: Instruction) -> Fold | None:
    if not (each.node and len(each.reads) == 1):
        return None
    terms, dtype = code[each.reads[0]], each.node.operands[0].dtype
    if terms.size < _FEWEST or not (is_native(dtype) and is_native(each.node.dtype)):
        return None
    match each.node.primitive:
        case Scan(axis=axis) as scan if each.shape and (operation := running_extreme(scan)):
            fold = Fold(operation, (axis,), is_running=True)
        case Reduce("max" | "min" as combine, axes):
            fold = Fold("maximum" if combine == "max" else "minimum", axes)
        case Reduce("sum", axes) if dtype.is_float and _has_known_order(terms.shape, axes):
            fold = Fold("+", axes)
        case _:
            return None
    return fold if any(terms.shape[axis] > 1 for axis in fold.axes) else None


def _has_known_order(shape: Sizes, axes: Collection[int]) -> bool:
    """NumPy adds pairwise along whole lines, and term by term where the last axis is kept."""
    is_summed = [axis in axes for axis, size in enumerate(shape) if size > 1]
    count = math.prod(shape[axis] for axis in axes)
    if not is_summed[-1]:
        return count <= LONG_SUM
    return is_summed == sorted(is_summed) and count <= _LONGEST_LINE


def _cost(each: Instruction) -> int:
    is_dear = each.applies(Lookup) or (each.node and each.node.primitive in _DEAR_STEPS)
    return _DEAR if is_dear else 1


def _loop(
    code: Code, root: int, recipes: Mapping[int, elements.Recipe], fold: Fold | None
) -> Instruction:
    steps = (*recipes, root)
    reads = [*dict.fromkeys(x for at in steps for x in code[at].reads if x not in recipes)]
    tables = {at: _table(code[at]) for at in recipes if code[at].applies(Lookup)}
    arrays = [*reads, *tables]  # a table goes by the place of its step
    numbers, terms = {place: number for number, place in enumerate(arrays)}, list[Term]()
    for place, recipe in recipes.items():
        operands = (*code[place].reads, place) if place in tables else code[place].reads
        terms.append(Term(recipe, tuple(numbers[x] for x in operands)))
        if code[place].settles_nans:
            terms.append(Term(elements.with_one_nan, (len(arrays) + len(terms) - 1,)))
        numbers[place] = len(arrays) + len(terms) - 1
    last = code[root].reads[0] if fold else root
    *dtypes, dtype, result = (cast(DType, code[at].dtype) for at in (*arrays, last, root))
    loop = Loop(
        Formula(tuple(dtypes), tuple(terms), dtype, result, fold), code[last].shape, len(tables)
    )
    is_where = code[root].applies(Where) and [*recipes] == [root] and len(reads) == 3
    node = code[root].node if is_where else None  # so that a side of it can still be left out
    compute = (lambda *operands: loop(*operands, *tables.values())) if tables else loop
    return Instruction(compute, tuple(reads), code[root].shape, node, is_new=True)


def _table(step: Instruction) -> Array:
    """A `where` that takes one scalar for every entry gives it as a broadcast."""
    return row_major(cast(Lookup, step.node and step.node.primitive).results.held)
