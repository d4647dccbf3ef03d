"""Patterns in how the wrong values differ from their goldens."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import BF16, F16, Array
from opdsl.numerics.summation import epsilon
from opdsl.verify.bounds.intervals import numbers_of
from opdsl.verify.diagnosis.evidence import Evidence, grain_of, mostly
from opdsl.verify.files.windows import WINDOW_BYTES, Files, bits_of
from opdsl.verify.ruling import Rule
from opdsl.verify.verdict import Cause

# Fewer wrong elements than this can show a pattern by chance.
_ENOUGH = 4
_ASSUMED_TERMS = 1024  # of a sum, where no spec tells
_KNOWN_FACTORS = {
    math.log(10): "ln 10",
    1 / math.log(10): "1 / ln 10",
    math.log(2): "ln 2",
    1 / math.log(2): "1 / ln 2",
}


def ill_conditioned(evidence: Evidence) -> Cause | None:
    if not evidence.derivation or evidence.findings.capped < evidence.wrong_count:
        return None
    # With `atol` alone, the cases whose values are large would fail by their last bit.
    rtol = _rounded_up(evidence.derivation.usual_error)
    atol = _rounded_up(2 * _error_beyond(rtol, evidence.files))
    return Cause(
        "ill-conditioned",
        "the spec cancels or divides by almost 0 here, so that its own rounding leaves no digit, "
        "yet no honest evaluation comes near this result; if the kernel is right all the same, "
        f"choose other inputs, or declare `tolerance(rtol = {rtol:g}, atol = {atol:g})`, "
        "which this result meets, but which replaces the output's bounds in every case",
    )


def biased(evidence: Evidence) -> Cause | None:
    if not (evidence.sample["rule"] == Rule.BIAS).any():
        return None
    return Cause(
        "bias",
        "the spec's own rounding could explain each error, but together they lean one way, "
        "as from a dropped term or an approximation",
    )


def _error_beyond(rtol: float, files: Files) -> float:
    """The least `atol` that admits every finite element, the right ones included."""
    largest = 0.0
    for start in range(0, files.layout.size, WINDOW_BYTES):
        g, a = (
            numbers_of(each.flat[start : start + WINDOW_BYTES], files.layout.dtype)
            for each in (files.logical_golden, files.logical_actual)
        )
        excess = np.abs(a - g) - rtol * np.abs(g)
        largest = excess.max(where=np.isfinite(excess), initial=largest)
    return largest


def _rounded_up(number: float) -> float:
    """To one significant digit."""
    unit = 10.0 ** np.floor(np.log10(number or 1))
    return float(np.ceil(number / unit) * unit)


def unwritten(evidence: Evidence) -> Cause | None:
    codes = bits_of(evidence.sample["actual"])
    if (codes != codes[0]).any():
        return None
    if not codes[0]:
        return Cause("unwritten", "what is wrong is zero, so perhaps never written")
    data = codes[:1].view(np.uint8)
    is_fill = (data == data[0]).all() and (len(data) > 1 or evidence.wrong_share > 0.5)
    if not is_fill and (len(np.unique(evidence.golden)) < _ENOUGH or np.isnan(evidence.actual[0])):
        return None
    shown = f"{evidence.actual[0]:.9g} (0x{int(codes[0]):0{2 * len(data)}X})"
    return Cause("unwritten", f"what is wrong is all {shown}, so perhaps never written")


def special_values(evidence: Evidence) -> Cause | None:
    g, a = evidence.golden, evidence.actual
    if (np.isnan(g) & np.isnan(a)).all():
        return Cause("special", "NaNs have other bits, although they are only moved")
    if ((g == 0) & (a == 0)).all():
        return Cause("special", "zeros have the other sign")
    if mostly(np.isnan(a)):
        return Cause("special", "NaNs appear, as from 0 / 0, inf - inf or unwritten memory")
    if mostly(np.isinf(a)):
        return Cause("special", "infinities appear, as from an overflow or a division by 0")
    if mostly(~np.isfinite(g)):
        return Cause("special", "the golden's NaNs or infinities are lost")
    return None


def saturation(evidence: Evidence) -> Cause | None:
    g, a, dtype = evidence.golden, evidence.actual, evidence.dtype
    limits = [dtype.max, dtype.min] if dtype.min else [dtype.max]
    if dtype.bits > 1 and dtype.kind != "bool":
        if mostly(np.isin(g, limits) & (a != 0)) and (len(g) >= _ENOUGH or dtype.is_float):
            return Cause("saturation", f"values overflow where the golden stops at {dtype}'s limit")
        if mostly(np.isin(a, limits) & ~np.isfinite(g)):
            return Cause("saturation", f"values stop at {dtype}'s limit where the golden overflows")
    top, bottom = a[g > a], a[g < a]
    is_clamped = len(np.unique(top)) <= 1 and len(np.unique(bottom)) <= 1 and np.isfinite(a).all()
    if not (is_clamped and len(np.unique(g)) >= _ENOUGH and a.any()):
        return None
    # A fill also stands in for goldens on its near side; a clamp never does.
    high, low = top.max(initial=-np.inf), bottom.min(initial=np.inf)
    whole = evidence.files.logical_actual.flat[:: evidence.files.layout.size // 4096 | 1]
    seen = numbers_of(whole, evidence.files.layout.dtype)
    exceeds = (top.size and (seen > high).any()) or (bottom.size and (seen < low).any())
    if exceeds or len(np.unique(seen)) < 3:
        return None
    ends = " and ".join(f"{end:.6g}" for end in (low, high) if np.isfinite(end))
    return Cause("saturation", f"values are clamped at {ends}")


def rounding(evidence: Evidence) -> Cause | None:
    g, a = evidence.golden, evidence.actual
    if len(g) < 2 * _ENOUGH or not mostly(evidence.ulps == 1):
        return None
    if not evidence.dtype.is_float and evidence.wrong_share > 0.9:
        return None
    directions = {
        "toward zero": np.abs(a) < np.abs(g),
        "away from zero": np.abs(a) > np.abs(g),
        "down": a < g,
        "up": a > g,
    }
    for way, holds in directions.items():
        if mostly(holds):
            return Cause("rounding", f"values are one step {way}, as with another rounding mode")
    return None


def _groupings(evidence: Evidence) -> Iterator[tuple[str, Array]]:
    rows, columns = np.divmod(evidence.positions, evidence.matrix.shape[1])
    yield "", np.zeros_like(rows)
    if min(evidence.matrix.shape) > 1:
        yield "row", rows
        yield "column", columns


def _fitted(estimates: Array, doubts: Array, groups: Array) -> Array:
    """For each estimate, the mean of its group, with the less doubtful ones counting for more."""
    weights = np.where(np.isfinite(estimates), doubts**-2, 0)
    sums = np.bincount(groups, np.where(weights > 0, estimates * weights, 0))
    return np.asarray((sums / np.bincount(groups, weights))[groups])


def factor_or_offset(evidence: Evidence) -> Cause | None:
    g, a = evidence.golden, evidence.actual
    if len(np.unique(g)) < _ENOUGH or not mostly(np.isfinite(g)) or np.isnan(a).any():
        return None
    grain = grain_of(np.fmax(np.abs(a), np.abs(g)), evidence.dtype)
    for noun, groups in _groupings(evidence):
        if len(g) < (_ENOUGH - 1) * len(np.unique(groups)):
            continue
        factors, offsets = _fitted(a / g, grain / g, groups), _fitted(a - g, grain, groups)
        if factors.all() and evidence.is_explained_by(g * factors):
            near = (name for f, name in _KNOWN_FACTORS.items() if abs(factors[0] / f - 1) < 2e-3)
            known = "".join(f", which is {name}" for name in near)
            alike = f"values are {factors[0]:.5g} times their goldens{known}"
            return Cause("factor", f"each {noun} is off by a factor of its own" if noun else alike)
        if evidence.is_explained_by(g + offsets):
            sign = "plus" if offsets[0] > 0 else "minus"
            alike = f"values are their goldens {sign} {abs(offsets[0]):.5g}"
            return Cause("offset", f"each {noun} is off by an offset of its own" if noun else alike)
    return None


def lost_precision(evidence: Evidence) -> Cause | None:
    g, a, dtype = evidence.golden, evidence.actual, evidence.dtype
    is_finite = np.isfinite(g) & np.isfinite(a)
    if len(g) < _ENOUGH or not mostly(is_finite):
        return None
    if np.median(evidence.ulps) == 1 and 4 <= dtype.bits < 32 and dtype.kind != "bool":
        message = "values are a step off, either way, as from too little precision before rounding"
        return Cause("precision", message)
    if not dtype.is_float:
        return None
    g, a = g[is_finite], a[is_finite]
    error = float(np.median(np.abs(a - g) / (np.abs(g) + np.median(np.abs(g)))))
    if not error < 1 / 16:
        return None
    # In epsilons, five times what a sum's roundings typically add up to.
    terms = evidence.derivation.longest_sum if evidence.derivation else _ASSUMED_TERMS
    reach = max(2, math.sqrt(terms) / 4)
    for narrower in (BF16, F16):
        is_held = numbers_of(narrow(a, narrower), narrower) == a
        if epsilon(narrower) > epsilon(dtype) and is_held.all():
            # Values that a fault only moves from a narrow input fit it too, but are further off.
            message = f"every wrong value fits {narrower}, as if accumulated or kept in that"
            return Cause("precision", message) if error <= reach * epsilon(narrower) else None
    if evidence.wrong_share < 0.01 or error > max(reach * epsilon(F16), 4 * epsilon(dtype), 2**-8):
        return None
    return Cause(
        "precision",
        f"errors are widespread and small, about {error:.1e} of the values, "
        "as from a narrow accumulator or an approximation",
    )
