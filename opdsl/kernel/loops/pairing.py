"""Runs two independent loops as one, such as the directions of a recurrent layer.

The second is a stage behind the first. They share their meetings, and while the cube cores work for
one, the vector cores work for the other.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from opdsl.kernel.loops.nest import Memory, Repeat, Stage, Step, names_of
from opdsl.kernel.loops.products import Product


def paired(steps: Sequence[Step]) -> list[Step]:
    done = list[Step]()
    for step in steps:
        at = max((at for at, x in enumerate(done) if _may_pair(x)), default=len(done))
        done[at:] = _joined(done[at:], step) or [*done[at:], step]
    return done


def _joined(earlier: Sequence[Step], second: Step) -> list[Step] | None:
    """The first of the earlier steps is a loop. The stages that need it move behind both."""
    if not (earlier and _may_pair(first := earlier[0]) and _may_pair(second)):
        return None
    before, after = list[Step](), list[Step]()
    for step in earlier[1:]:
        (before if _is_independent(step, [first, *after]) else after).append(step)
    may_move = all(isinstance(x, Stage) for x in after) and _is_independent(second, [first, *after])
    if first.count != second.count or not may_move:
        return None
    beats = itertools.zip_longest(first.body, (None, *second.body))
    body = tuple(step for beat in beats for step in beat if step)
    return [*before, replace(first, body=body, twin=second.turn), *after]


def _may_pair(step: Step) -> TypeGuard[Repeat]:
    """A loop without a product may instead stay in the unified buffer."""
    if type(step) is not Repeat or step.condition or step.twin or isinstance(step.count, Memory):
        return False
    return any(isinstance(x, Product) for x in step.body)


def _is_independent(step: Step, others: Sequence[Step]) -> bool:
    pairs = (pair for other in others for pair in ((step, other), (other, step)))
    return not any(names_of(x.writes) & names_of([*y.reads, *y.writes]) for x, y in pairs)
