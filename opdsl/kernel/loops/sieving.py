"""Loops in which each element of a mask that is still set clears others, as in an NMS.

What each turn would clear does not depend on the turns before it. So all cores first make a table
of that, in bits, and one core then takes the turns without leaving its unified buffer.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.movement import Broadcast, Reshape, Slice, Transpose, View
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant, Iota
from opdsl.ir.sizes import ONE, Size, ceil_div
from opdsl.kernel.loops.tensors import (
    Sieve,
    applied,
    cast,
    constant,
    made,
    reshaped,
    sliced_from,
    unshaped,
    where,
)
from opdsl.numerics.dtypes import BOOL, I32, I64, U1, U8

_NOT = Elementwise("invert")


class _NoSieve(Exception):
    pass


def with_sieves(roots: Sequence[Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in walk(roots):
        new[node] = same = replace(node, operands=tuple(new[x] for x in node.operands))
        if isinstance(node.primitive, Result) and node.dtype is BOOL and node.shape:
            try:
                new[node] = replace(_sieved(*same.operands), name=node.name)
            except _NoSieve:
                continue
    return [new[root] for root in roots]


def _sieved(node: Node) -> Node:
    if not isinstance(loop := node.primitive, Loop) or loop.body.condition or loop.rows:
        raise _NoSieve
    (count, first, *fixed), (turn, mask, *others) = node.operands, loop.body.parameters
    *lines, length = mask.shape
    is_one_byte = ceil_div(length, 8).constant in (0, 1)  # for which the tracer has no axis
    has_turn_for_each = count.primitive == constant(length, count.dtype).primitive
    if loop.carried != 1 or is_one_byte or not has_turn_for_each:
        raise _NoSieve
    (step,) = expand(loop.body.results, dict(zip(others, fixed, strict=True)))
    for live in (True, False):  # a mask may as well mark those that are gone
        given = ((live, not live), (not live, live), (not live, not live))
        if all(_given(step, mask, turn, own, its) is own for own, its in given):
            stays = _for_all_turns(_node(_given(step, mask, turn, live, live)), turn, length)
            table = made(Broadcast((length, *mask.shape)), _of_rank(stays, mask.type.rank + 1))
            sieve = Sieve(spares_earlier=_before_turn(table) is live)
            if lines:
                table = made(Transpose((*range(1, len(lines) + 1), 0, len(lines) + 1)), table)
            if live:
                return _left(sieve, first, table)
            return made(_NOT, _left(sieve, made(_NOT, first), made(_NOT, table)))
    raise _NoSieve


def _before_turn(table: Node) -> object:
    """A bool, if a table has just that for all the elements that come before a turn's own."""

    @functools.cache
    def known(x: Node, roles: tuple[str, ...]) -> object:
        """A bool, the role of the axis whose positions it has, or else nothing."""
        roles = tuple(role * (n != ONE) for role, n in zip(roles, x.shape, strict=True))
        match x.primitive, x.operands:
            case Iota(), ():
                return roles[0]
            case Transpose(order), (y,):
                return known(y, tuple(roles[order.index(at)] for at in range(len(roles))))
            case Reshape(), (y,) if sliced_from(x) is not x:
                long = (role for role, n in zip(roles, x.shape, strict=True) if n != ONE)
                return known(y, tuple("" if n == ONE else next(long) for n in y.shape))
        values = (known(y, roles[len(roles) - y.type.rank :]) for y in x.operands)
        match x.primitive:
            case Broadcast():
                return next(values)
            case Cast() if {x.dtype, x.operands[0].dtype} == {I32, I64}:
                return next(values)
            case Compare(relation) if {*(sides := [*values])} == {"element", "turn"}:
                return relation == "!=" or ("<" if sides[0] == "element" else ">") in relation
            case Elementwise("invert") if isinstance(value := next(values), bool):
                return not value
            case Elementwise("&" | "|" as operation) if x.dtype is BOOL:
                a, b = values
                return (operation == "|") if (operation == "|") in (a, b) else a if a is b else None
            case Where() if x.dtype is BOOL:
                choice, a, b = values
                return a if choice is True or a is b else b if choice is False else None
        return _literal(x)

    return known(table, ("turn", *[""] * (table.type.rank - 2), "element"))


def _left(sieve: Sieve, mask: Node, table: Node) -> Node:
    bits = made(sieve, _packed(mask), _packed(table))
    return cast(Node(View(U1), (bits,), TensorType(U1, mask.shape)), BOOL)


def _packed(mask: Node) -> Node:
    *rows, length = mask.shape
    return Node(View(U8), (cast(mask, U1),), TensorType(U8, (*rows, ceil_div(length, 8))))


def _node(value: Node | bool) -> Node:
    return constant(value, BOOL) if isinstance(value, bool) else value


def _of_rank(x: Node, rank: int) -> Node:
    """With axes of one element after its first."""
    return reshaped(x, [x.shape[0], *[ONE] * (rank - x.type.rank), *x.shape[1:]])


def _given(step: Node, mask: Node, turn: Node, own: bool, its: bool) -> Node | bool:
    """The step, for an element that is `own`, in the turn of an element that is `its`."""
    column = (*mask.shape[:-1], ONE)

    def of_turn(x: Node) -> bool | None:
        match x.primitive:
            case Gather(axis) if x.operands[0].shape[: axis + 1] == mask.shape:
                return its if [*map(unshaped, x.operands)] == [mask, turn] else None
            case Reshape() | Elementwise("invert") if (inner := of_turn(*x.operands)) is not None:
                return inner != (x.primitive == _NOT)
        return None

    values: dict[Node, Node | bool] = {mask: own}
    for x in walk([step], lambda x: x.operands if of_turn(x) is None else ()):
        if (known := of_turn(x)) is not None:
            if (*[ONE] * (len(column) - x.type.rank), *x.shape) != column:
                raise _NoSieve
            values[x] = known
        elif any(each in values for each in x.operands):
            values[x] = _folded(x, [values.get(each, _literal(each)) for each in x.operands])
    return values.get(step, step)


def _literal(x: Node) -> Node | bool:
    is_literal = isinstance(x.primitive, Constant) and x.dtype is BOOL and not x.shape
    return bool(x.primitive.values[0]) if is_literal else x  # type: ignore[attr-defined]


def _folded(node: Node, operands: Sequence[Node | bool]) -> Node | bool:
    match node.primitive, sorted(operands, key=lambda x: isinstance(x, Node)):
        case Broadcast(), [x]:
            return x
        case Elementwise("invert"), [x]:
            return not x if isinstance(x, bool) else made(_NOT, x)
        case Elementwise("&" | "|" as operation), [a, b]:
            if isinstance(a, bool):
                return a if a is (operation == "|") else b
            return applied(operation, a, b)
        case Where(), _ if node.dtype is BOOL:
            choice, a, b = operands
            if isinstance(choice, bool):
                return a if choice else b
            return a if a is b else where(choice, _node(a), _node(b))
    raise _NoSieve


def _for_all_turns(root: Node, turn: Node, count: Size) -> Node:
    """With the turns as a first axis, which has one element if they are all alike."""
    turns = {turn: made(Iota(count))}

    def of(x: Node) -> Node:
        return turns.get(x) or reshaped(x, [ONE, *x.shape])

    for node in (x for x in walk([root]) if any(each in turns for each in x.operands)):
        first, rank = node.operands[0], node.type.rank + 1
        match step := node.primitive:
            case Gather(axis) if first not in turns and unshaped(node.operands[1]) is turn:
                if first.shape[axis] != count:
                    raise _NoSieve
                others = (x for x in range(first.type.rank) if x != axis)
                rows = made(Transpose((axis, *others)), first) if axis else first
                turns[node] = reshaped(rows, [count, *node.shape])
            case Reshape(shape):
                turns[node] = reshaped(of(first), [count, *shape])
            case Broadcast(shape):
                turns[node] = made(Broadcast((count, *shape)), _of_rank(of(first), rank))
            case Slice(axis):
                turns[node] = made(replace(step, axis=axis + 1), of(first))
            case Reduce(axes=axes):
                turns[node] = made(replace(step, axes=tuple(x + 1 for x in axes)), of(first))
            case _ if step.is_pointwise:
                operands = (_of_rank(turns[x], rank) if x in turns else x for x in node.operands)
                turns[node] = made(step, *operands)
            case _:
                raise _NoSieve
        turns[node].name = turns[node].name or node.name
    return of(root)
