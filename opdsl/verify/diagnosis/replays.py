"""Tries a fault on the spec itself, to see whether it gives the wrong result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opdsl.ir.nodes import Node, Primitive, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.dtypes import Array
from opdsl.numerics.rounding import Rounding
from opdsl.support.errors import OpdslError
from opdsl.verify.bounds.derivation import Derivation
from opdsl.verify.bounds.intervals import numbers_of
from opdsl.verify.bounds.substitution import Substitution
from opdsl.verify.diagnosis.evidence import Evidence, mostly
from opdsl.verify.ruling import Rule
from opdsl.verify.verdict import Cause

# A guess costs an evaluation, so larger cases go without.
_MOST_ELEMENTS = 1 << 22
_MOST_TRIED = 4  # additions or sums, so that a diagnosis takes time in step with the spec
_STEP = 16  # of K, on the cube unit


def _replayable(evidence: Evidence) -> Derivation | None:
    if evidence.wrong_count < 3 or not (derivation := evidence.derivation):
        return None
    return derivation if derivation.largest_size <= _MOST_ELEMENTS else None


def _explains(
    evidence: Evidence, step: Substitution, faulty: Primitive, operands: Sequence[Array] = ()
) -> bool:
    try:
        output = step.output(faulty, operands)
    except OpdslError:  # the fault would have sent an index astray
        return False
    predicted = numbers_of(output.flat[evidence.positions], evidence.files.layout.dtype)
    return evidence.is_explained_by(predicted)


def other_cast(evidence: Evidence) -> Cause | None:
    """The last cast that loses something, with another mode or with saturation switched."""
    if not ((derivation := _replayable(evidence)) and derivation.last_narrowing):
        return None
    node, written = derivation.last_narrowing
    step, what = derivation.substituting(node), f"the cast to {node.dtype}"
    message = f"{what} {'does not saturate' if written.saturate else 'saturates'}"
    faults = {replace(written, saturate=not written.saturate): Cause("saturation", message)}
    # Later steps can turn one step of the cast into many of the output.
    is_directed = (evidence.sample["rule"] == Rule.ROUNDING).any()
    is_one_step = mostly((evidence.ulps == 1) | np.isinf(evidence.ulps))
    for mode in Rounding if is_directed or is_one_step else ():
        message = f"{what} rounds as `{mode.value}`, not as `{written.round.value}`"
        faults[replace(written, round=mode)] = Cause("rounding", message)
    fitting = [each for each in faults if _explains(evidence, step, each)]

    def misses(faulty: Cast) -> int:
        """Several modes can give the wrong elements, but they differ on the right ones."""
        return int(np.count_nonzero(step.output(faulty) != evidence.files.logical_actual))

    return faults[min(fitting, key=misses)] if fitting else None


def dropped_addend(evidence: Evidence) -> Cause | None:
    """A bias that is small beside a narrow output's grain shows no offset, only small errors."""
    if not (derivation := _replayable(evidence)):
        return None
    additions = [node for node in derivation.nodes if node.primitive == Elementwise("+")]
    for node in reversed(additions[-_MOST_TRIED:]):
        for side, addend in enumerate(node.operands):
            below = [each.primitive for each in walk([addend])]
            names = {each.tensor for each in below if isinstance(each, Tensor)}
            if len(names) == 1 and not any(isinstance(each, Elementwise) for each in below):
                operands = list((step := derivation.substituting(node)).operands)
                operands[side] = np.zeros_like(operands[side])
                if _explains(evidence, step, node.primitive, operands):
                    return Cause("offset", f"the input `{names.pop()}` is not added")
    return None


def dropped_terms(evidence: Evidence) -> Cause | None:
    if not (derivation := _replayable(evidence)):
        return None
    sums = [(node, *about) for node in derivation.nodes if (about := _as_a_sum(node))]
    for node, axis, what in reversed(sums[-_MOST_TRIED:]):
        first, *others = (step := derivation.substituting(node)).operands
        length = first.shape[axis]
        spans = [*_suspects(evidence, node, first, *others), *_ends(length)]
        for start, stop in dict.fromkeys(span for span in spans if span != (0, length)):
            fewer = first.copy()
            np.moveaxis(fewer, axis, 0)[start:stop] = 0
            if _explains(evidence, step, node.primitive, [fewer, *others]):
                span = f"{start:,}" if stop - start == 1 else f"{start:,} to {stop - 1:,}"
                return Cause("dropped", f"{what} {span} of {length:,}")
    return None


def _as_a_sum(node: Node) -> tuple[int, str] | None:
    """The axis of its first operand that it sums, and how to say that terms are missing."""
    match node.primitive:
        case Matmul():
            return -1, "the matmul leaves out k"
        case Reduce("sum", (axis,)):
            return axis, f"the sum over axis {axis} leaves out index"
    return None


def _ends(length: int) -> Iterator[tuple[int, int]]:
    """What a loop over a sum's terms tends to miss: its first step, or its last or partial one."""
    yield 0, 1
    for step in (1, 8, _STEP, 32, 64):
        yield max(length - 1, 0) // step * step, length


def _suspects(
    evidence: Evidence, node: Node, left: Array, right: Array | None = None
) -> Iterator[tuple[int, int]]:
    """The k of a matmul whose products look most like what is missing, and steps around it."""
    if right is None:
        return
    a, b = (numbers_of(each, node.operands[0].dtype) for each in (left, right))
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if math.prod(shape) != evidence.files.layout.size or not a.size:
        return
    missing = np.zeros(shape)
    missing.flat[evidence.positions] = np.nan_to_num(evidence.golden - evidence.actual, posinf=0)
    likeness = np.sum(a * (missing @ b.swapaxes(-1, -2)), -2).reshape(-1, a.shape[-1]).sum(0)
    for step in (1, _STEP, 32, 64, 128):
        starts = np.arange(0, len(likeness), step)
        start = int(starts[np.add.reduceat(likeness, starts).argmax()])
        yield start, min(start + step, len(likeness))
