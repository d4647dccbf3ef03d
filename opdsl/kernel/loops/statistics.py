"""Reductions that can begin before those that they need have ended.

A row that does not fit is then read once for all its statistics. Such a reduction is taken about a
pivot that follows the data, and is moved to its true centre afterwards. That can be done for sums
of `exp(x - centre)`, of its first two powers and of `(abs(x) / centre) ** p`, and for what is
chosen where `x` has its extreme. A factor that chooses among constants is guessed to be 1.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Literal, cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.kernel.loops.calls import bare
from opdsl.kernel.loops.nest import (
    Exactly,
    Reduction,
    Running,
    Sorted,
    Stage,
    bound_axes,
    takes_a_loop,
)
from opdsl.kernel.loops.tracing import neutral
from opdsl.numerics.dtypes import F16, F32

Function = Literal["exp", "first power", "square", "ratio", "chosen"]
# Between these, a ratio that leaves f32's range does not count, and no power that counts leaves it.
_LEAST_EXPONENT, _MOST_EXPONENT = 0.5, 32


@dataclass(frozen=True)
class Early:
    """Unless a guess is wrong, the terms are `function(x - centre)`, or without those just `x`."""

    x: Node
    guesses: tuple[Node, ...]
    function: Function | None = None
    centre: Node | None = None
    value: Node | None = None  # what is chosen
    takes_nan: bool = False  # whether it is also chosen where `x` is NaN
    exponent: float = 1  # of a ratio, whose terms are `(x / centre) ** exponent`


def passes_of(stage: Stage) -> list[list[Node]]:
    """A job's reductions and sorts, in order. Those that can go together share a pass."""
    passes: dict[tuple[int, object], list[Node]] = {}
    for node, depth in _depths(stage).items():
        if isinstance(step := node.primitive, Sorted):
            passes.setdefault((depth, (step.source, step.descending, node.operands[0])), []).append(
                node
            )
        elif isinstance(step, Reduction) and stage.free[node] == {*stage.outer}:
            passes.setdefault((depth, bound_axes(node)), []).append(node)
    return [passes[key] for key in sorted(passes, key=lambda key: key[0])]


@functools.lru_cache(maxsize=8)
def _depths(stage: Stage) -> dict[Node, int]:
    """How many passes each element needs, one after the other."""
    depths: dict[Node, int] = {}
    for node in stage.elements:
        is_of_job = isinstance(node.primitive, Reduction) and stage.free[node] == {*stage.outer}
        is_pass = is_of_job or isinstance(node.primitive, Sorted)
        depths[node] = max((depths[each] for each in node.operands), default=0) + is_pass
    return depths


def early_reductions(stage: Stage) -> dict[Node, Early]:
    """Those of later passes that can all join a first one."""
    depths, found = _depths(stage), dict[Node, Early]()
    passes = [nodes for nodes in passes_of(stage) if isinstance(nodes[0].primitive, Reduction)]
    first = {bound_axes(nodes[0]) for nodes in passes if depths[nodes[0]] == 1}
    for nodes in passes:
        if depths[nodes[0]] > 1 and bound_axes(nodes[0]) in first:
            own = {
                node: early
                for node in nodes
                if (early := _choice(node, stage) or _ratio(node, stage) or _early(node, stage))
            }
            found |= own if len(own) == len(nodes) else {}
    return found


def _choice(node: Node, stage: Stage) -> Early | None:
    """As the place of a maximum is found."""
    (term,), step, depths = node.operands, cast(Reduction, node.primitive), _depths(stage)
    if not isinstance(term.primitive, Where) or depths[term.operands[1]]:
        return None
    hit, value, other = term.operands
    tests = hit.operands if hit.primitive == Elementwise("|") else (hit,)
    sides = {test.primitive: {*map(_same_value, test.operands)} for test in tests}
    is_neutral = _choices(other) == [neutral(step.operation, node.dtype)]
    for top in sides.get(Compare("=="), ()) if is_neutral else ():
        is_extreme = top.primitive in [Reduction(x, step.axes) for x in ("maximum", "minimum")]
        if is_extreme and depths[top] == 1:
            x = _same_value(*top.operands)
            usual = [(Compare("=="), {x, top}), (Compare("!="), {x})][: len(tests)]
            if sides == dict(usual):
                return Early(top.operands[0], (), "chosen", top, value, len(tests) > 1)
    return None


def _ratio(node: Node, stage: Stage) -> Early | None:
    """As a norm keeps its powers in range."""
    depths = _depths(stage)
    match node.primitive, node.operands:
        case Reduction("+"), (Node(Elementwise("**"), (Node(Elementwise("/"), (x, unit)), power)),):
            is_size = x.primitive == Elementwise("abs") and x.dtype is node.dtype is F32
            is_early = not depths[x] and not any(map(takes_a_loop, walk([x])))
            p = power.primitive.values[0] if isinstance(power.primitive, Constant) else None
            is_moderate = isinstance(p, int | float) and _LEAST_EXPONENT <= abs(p) <= _MOST_EXPONENT
            if is_size and is_early and is_moderate and stage.free[unit] <= {*stage.outer}:
                return Early(x, (), "ratio", unit, exponent=cast(float, p))
    return None


def _same_value(node: Node) -> Node:
    """Before the casts that lose nothing."""
    is_exact = isinstance(node.primitive, Exactly) or (
        isinstance(node.primitive, Cast) and not node.primitive.loses_values(node)
    )
    return _same_value(*node.operands) if is_exact else node


def _early(node: Node, stage: Stage) -> Early | None:
    depths, (term,), step = _depths(stage), node.operands, cast(Reduction, node.primitive)

    def is_statistic(value: Node) -> bool:
        return depths[value] > 0 and stage.free[value] <= {*stage.outer}

    function, gap = _function_of(bare(term))
    centre = None
    is_sum = step.operation == "+" and node.dtype is F32
    if is_sum and gap.primitive == Elementwise("-") and gap.dtype in (F16, F32):
        # A pivot for powers rounds, where a sum about any other centre than a mean may be exact.
        may_move = function == "exp" or _is_scaled(gap.operands[1])
        term, centre = gap.operands if may_move and is_statistic(gap.operands[1]) else (term, None)
    guessed: dict[Node, Node] = {}
    guesses = []
    for each in walk([term], lambda x: x.operands if depths[x] and not is_statistic(x) else ()):
        factors = each.operands if each.primitive == Elementwise("*") else ()
        guess = next((x for x in factors if is_statistic(x) and 1 in _choices(x)), None)
        if guess and not is_statistic(each):
            guesses.append(guess)
            guessed[each] = guessed[factors[factors[0] is guess]]
        elif depths[each] and not is_statistic(each):
            guessed[each] = replace(each, operands=tuple(guessed[x] for x in each.operands))
        else:
            guessed[each] = each
    # A team meets in a scan, but each core decides by itself whether to make the pass after all.
    if any(
        depths.get(x) or isinstance(x.primitive, Running | Sorted) for x in walk([guessed[term]])
    ):
        return None
    return Early(guessed[term], (*guesses,), function if centre else None, centre)


def _is_scaled(statistic: Node) -> bool:
    steps = walk([statistic], lambda x: () if isinstance(x.primitive, Reduction) else x.operands)
    return any(x.primitive in (Elementwise("/"), Elementwise("*")) for x in steps)


def _function_of(term: Node) -> tuple[Function, Node]:
    match term.primitive, [bare(each) for each in term.operands]:
        case Elementwise("exp"), [x]:
            return "exp", x
        case Elementwise("*"), [x, other] if x is other:
            return "square", x
        case Elementwise("**"), [x, Node(Constant((2,)))]:
            return "square", x
    return "first power", term


def _choices(node: Node) -> list[object]:
    """The constants among which an f32 chooses, if that is all that it does."""
    if isinstance(node.primitive, Where):
        sides = [_choices(each) for each in node.operands[1:]]
        return [*sides[0], *sides[1]] if all(sides) and node.dtype is F32 else []
    return [*node.primitive.values] if isinstance(node.primitive, Constant) else []
