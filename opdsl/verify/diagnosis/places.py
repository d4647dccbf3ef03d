"""Patterns in where the wrong elements lie."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opdsl.numerics.dtypes import Array
from opdsl.verify.bounds.intervals import ulps_between
from opdsl.verify.diagnosis.evidence import Evidence
from opdsl.verify.files.windows import bits_of
from opdsl.verify.verdict import Cause

_BLOCK_BYTES = 32
_CORES = range(4, 65)  # a half or a third of a tensor has too many other causes


def lone(evidence: Evidence) -> Cause | None:
    if evidence.wrong_count > 1 or evidence.files.layout.size < 4:
        return None
    flipped = int(bits_of(evidence.sample["golden"])[0] ^ bits_of(evidence.sample["actual"])[0])
    is_one_bit = flipped.bit_count() == 1 and evidence.dtype.bits >= 16
    detail = f", in its bit {flipped.bit_length() - 1} alone" * is_one_bit
    return Cause("isolated", f"a single element is wrong{detail}")


def few(evidence: Evidence) -> Cause | None:
    if evidence.wrong_share > 1e-3:
        return None
    return Cause("isolated", "only a few scattered elements are wrong")


def copies(evidence: Evidence) -> Cause | None:
    files, positions = evidence.files, evidence.positions
    if not files.layout.has("broadcast"):
        return None
    first, golden = (each.flat[positions] for each in (files.logical_actual, files.logical_golden))
    is_a_repeat = bits_of(first) != bits_of(evidence.sample["actual"])
    if not is_a_repeat.all() or (ulps_between(golden, first, files.layout.dtype) > 64).any():
        return None
    return Cause("copies", "the first copy of each value is right, but not its repeats")


def _views(evidence: Evidence) -> Iterator[tuple[str, Array]]:
    """The wrong share of each row and each column, and then the wrong elements in order."""
    matrix = evidence.matrix
    if min(matrix.shape) > 1:
        yield "row", matrix.mean(1)
        yield "column", matrix.mean(0)
    yield "element", evidence.findings.is_wrong
    layout = evidence.files.layout
    if any(step.kind == "transpose" for step in layout.steps):
        in_file = np.zeros(layout.byte_count * 8 // evidence.dtype.bits, bool)
        if evidence.findings.sample.size >= evidence.wrong_count:
            in_file[evidence.findings.sample["offset"]] = True
        else:
            in_file = np.append(evidence.findings.is_wrong, [False, False])
            in_file = in_file[layout.locate(np.arange(np.prod(layout.stored[1])))]
        yield "stored element", in_file


def _runs(evidence: Evidence) -> Iterator[tuple[str, int, int, int]]:
    """Each view in which one well-filled run holds all that is wrong, the best filled first."""
    found: list[tuple[float, int, str, int, int, int]] = []
    for noun, shares in _views(evidence):
        is_hit = shares > 0
        start, stop = int(is_hit.argmax()), len(shares) - int(is_hit[::-1].argmax())
        filled = float(shares[start:stop].mean())
        # By chance, n wrong elements fall into a share s of the tensor once in s ** -n times.
        chance = ((stop - start) / len(shares)) ** (evidence.wrong_count - 1)
        if filled >= 0.2 and chance <= 0.02 and stop - start <= 0.9 * len(shares):
            found.append((-round(filled, 1), len(found), noun, start, stop, len(shares)))
    return (run[2:] for run in sorted(found))


def tail(evidence: Evidence) -> Cause | None:
    for noun, start, stop, length in _runs(evidence):
        # The last few may be right by chance.
        if length - stop <= (stop - start) // 4 and start >= length // 2:
            message = f"only the tail is wrong: {_span(noun, start, stop)} of {length:,}"
            per_block = _BLOCK_BYTES * 8 // evidence.dtype.bits
            if noun != "row" and start >= length // per_block * per_block:
                message += f", past the last whole block of {_BLOCK_BYTES} bytes"
            return Cause("tail", message)
    return None


def block(evidence: Evidence) -> Cause | None:
    for noun, start, stop, length in _runs(evidence):
        message = f"only one block is wrong: {_span(noun, start, stop)} of {length:,}"
        size = stop - start
        # A run of one, or one from 0, starts at a multiple of its length whatever its cause.
        is_a_share = size > 1 and (start or length) % size == 0
        if is_a_share and (cores := -(-length // size)) in _CORES:
            message += f", which is core {start // size}'s share if {cores} cores split them"
        return Cause("block", message)
    return None


def periodic(evidence: Evidence) -> Cause | None:
    for noun, shares in _views(evidence):
        hits = np.flatnonzero(shares)
        period = int(np.gcd.reduce(np.diff(hits))) if len(hits) >= 3 else 1
        is_regular = period > 1 and len(hits) >= 0.6 * (len(shares) // period)
        if is_regular and evidence.wrong_count >= 6:
            message = f"only one {noun} in every {period} is wrong, from {noun} {hits[0]:,} on"
            return Cause("periodic", message)
    return None


def _span(noun: str, start: int, stop: int) -> str:
    return f"{noun} {start:,}" if stop - start == 1 else f"{noun}s {start:,} to {stop - 1:,}"
