"""Results that hold the right values, but in another order or another dtype."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opdsl.numerics.dtypes import DTYPES, Array, DType
from opdsl.support.errors import OpdslError
from opdsl.verify.bounds.intervals import least_normal, numbers_of
from opdsl.verify.diagnosis.evidence import Evidence, are_close, grain_of, mostly
from opdsl.verify.files.layouts import Layout, laid_out
from opdsl.verify.files.windows import Files
from opdsl.verify.verdict import Cause

KINDS = ("transposed", "layout", "dtype")
_PROBES = 512
_FRACTALS = ("NZ", "NZ(16)", "NZ(8)", "ZZ", "ZN")


def _probed(layout: Layout, data: Array) -> tuple[Array, Array]:
    """Some logical positions, and the numbers that `data` has there if it has this layout."""
    layout = layout.as_elements()
    dtype = layout.stored[0]
    count, per_byte = layout.byte_count * 8 // dtype.bits, max(8 // dtype.bits, 1)
    offsets = np.unique(np.random.default_rng(0).integers(0, count, 8 * _PROBES))
    positions = layout.locate(offsets)
    offsets, positions = offsets[positions >= 0], positions[positions >= 0]
    words = np.asarray(data)[: layout.byte_count].reshape(count // per_byte, -1)
    held = dtype.from_bytes(words[offsets // per_byte].ravel(), [len(offsets), per_byte])
    return positions, numbers_of(held[np.arange(len(offsets)), offsets % per_byte], dtype)


def _agreement(files: Files, layout: Layout) -> float:
    """The share of the golden's nonzero values that the result has, if read with this layout."""
    positions, found = _probed(layout, files.actual())
    golden = numbers_of(files.logical_golden.flat[positions], files.layout.dtype)
    # Of a value that is out of the other dtype's range, nothing is left to recognise.
    least = least_normal(layout.dtype) if layout.dtype.is_float else 1
    telling = (np.abs(golden) >= least) & (np.abs(golden) <= layout.dtype.max)
    if len(np.unique(golden[telling])) < 3:
        return 0
    floats = [dtype for dtype in (layout.dtype, files.layout.dtype) if dtype.is_float]
    size = np.abs(golden) + np.median(np.abs(golden[telling])) / 64
    slack = sum((2 * grain_of(size, dtype) for dtype in floats), np.zeros_like(size))
    return float(np.mean(are_close(found, golden, np.minimum(slack, size / 16))[telling]))


def _fits(files: Files, layout: Layout) -> bool:
    if layout.byte_count > files.actual().size or _agreement(files, layout) < 0.9:
        return False
    is_resized = files.actual().size != files.layout.byte_count
    return is_resized or _agreement(files, files.layout) < _agreement(files, layout) - 0.1


def _orders(layout: Layout) -> Iterator[tuple[str, str, str]]:
    """Other ways to store the tensor: a kind of cause, the steps, and what to call them."""
    axes = [axis for axis, size in enumerate(layout.shape) if size > 1]
    yield "layout", "ND", f"stored as ND, not as {layout.name}"
    for a, b in reversed(list(itertools.combinations(axes, 2))):
        yield "transposed", f"swapaxes({a}, {b})", f"transposed: axes {a} and {b} are swapped"
    for steps in _FRACTALS:
        yield "layout", steps, f"stored as {steps}, not as {layout.name}"


def read_in_order(files: Files) -> Cause | None:
    for kind, steps, description in _orders(files.layout):
        with contextlib.suppress(OpdslError):  # not every dtype has every layout
            if _fits(files, laid_out(files.layout.dtype, files.layout.shape, steps)):
                return Cause(kind, f"the values are right, but {description}")
    return None


def _retyped(layout: Layout, dtype: DType) -> Layout:
    steps = [step for step in layout.steps if step.kind not in ("cast", "view")]
    retyped = (replace(step, source=dtype, target=dtype) for step in steps)
    return Layout(dtype, layout.shape, tuple(retyped))


def read_as_dtype(files: Files) -> Cause | None:
    if any(step.kind == "view" for step in files.layout.steps):
        return None
    size, others = files.actual().size, [each for each in DTYPES if each is not files.dtype]
    layouts = [_retyped(files.layout, dtype) for dtype in others]
    # A harness that sizes its buffer by the golden leaves room after narrower values.
    for layout in sorted(layouts, key=lambda each: each.byte_count != size):
        if size in (layout.byte_count, files.layout.byte_count) and _fits(files, layout):
            return Cause(
                "dtype", f"the values are right, but are {layout.dtype}, not {files.dtype}"
            )
    return None


def cut_or_extended(files: Files) -> Cause | None:
    size = min(files.actual().size, files.layout.byte_count)
    size -= size % max(files.dtype.bits // 8, 1)
    ends = (files.elements(read()[:size][-4096:]) for read in (files.golden, files.actual))
    golden, actual = (numbers_of(end, files.dtype) for end in ends)
    slack = 4 * grain_of(golden, files.dtype) if files.dtype.is_float else np.zeros(1)
    if not (golden.any() and mostly(are_close(actual, golden, slack))):
        return None
    surplus = (files.actual().size - files.layout.byte_count) * 8 / files.dtype.bits
    ending = f"{abs(surplus):,g} elements too {'late' if surplus > 0 else 'soon'}"
    return Cause("length", f"the result agrees where the two files part, but ends {ending}")


def other_order(evidence: Evidence) -> Cause | None:
    return read_in_order(evidence.files) if evidence.wrong_share > 0.1 else None


def other_dtype(evidence: Evidence) -> Cause | None:
    return read_as_dtype(evidence.files) if evidence.wrong_share > 0.1 else None


def shifted(evidence: Evidence) -> Cause | None:
    """Right values at wrong addresses."""
    if len(np.unique(evidence.actual)) < 4:
        return None
    files, row = evidence.files, evidence.matrix.shape[1]
    is_fine = evidence.dtype.is_float and evidence.dtype.bits >= 16
    block = 256 // evidence.dtype.bits
    distances = [each for each in (1, row, block, 2, 4) if each < files.layout.size]
    for distance, sign in itertools.product(distances, (1, -1)):
        sources = (evidence.positions - sign * distance) % files.layout.size
        moved = numbers_of(files.logical_golden.flat[sources], files.layout.dtype)
        slack = grain_of(moved, evidence.dtype) * is_fine
        if np.mean(are_close(evidence.actual, moved, slack)) >= 0.85:
            unit = "one row" if distance == row > 1 else f"{distance} element{'s' * (distance > 1)}"
            return Cause("shifted", f"the values lie {unit} too {'late' if sign > 0 else 'early'}")
    return None
