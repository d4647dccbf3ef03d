"""The correct variants, and the faults with the cause that `verify` should name for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from case_files import SURROUND, TYPES, File
from machine import Machine, rounded
from numpy import ndarray as Array

CORRECT = {
    "f32, pairwise sums": Machine(),
    "sequential sums": Machine(order="sequential"),
    "reversed sums, last of equal keys": Machine(order="reversed"),
    "64 lanes, reciprocals, functions off by 3 ulps": Machine("lanes", ulps=3, reciprocal=True),
    "ties away from zero in the last narrowing": Machine(last_rounding="round"),
    "fused: fewer roundings, bias first, division last": Machine(fused=True),
}

# Spoils a right result. It gives a logical array or the file's bytes, or None if it does not apply.
Spoiler = Callable[[Array, File, np.random.Generator], Array | bytes | None]


@dataclass(frozen=True)
class Fault:
    name: str
    cause: str
    how: Machine | Spoiler


def _is_float(y: Array) -> bool:
    return y.dtype.kind not in "biu" and y.dtype != TYPES["i4"]


def _rows(y: Array) -> Array:
    return y.reshape(-1, next((size for size in y.shape[::-1] if size > 1), 1))


def _stale(y: Array, rng: np.random.Generator) -> Array:
    """What a buffer still holds of other work: values of the right kind, in the wrong places."""
    return rng.permutation(y.ravel()).reshape(y.shape)


def _scaled(y: Array, file: File, factor: float, offset: float = 0) -> Array:
    return rounded(y.astype(np.float64) * factor + offset, file.dtype, "rint", not _is_float(y))


def _typical(y: Array) -> float:
    sizes = np.abs(y.astype(np.float64))
    return float(np.median(sizes[np.isfinite(sizes) & (sizes > 0)]))


def one_element(y: Array, file: File, rng: np.random.Generator) -> Array | None:
    """An integer is off by 2, and a float by a quarter."""
    numbers = np.abs(y.astype(np.float64))
    at = rng.choice(np.flatnonzero(np.isfinite(numbers) & (numbers >= _typical(y))))
    if _is_float(y):
        y.flat[at] = _scaled(y, file, 0.75).flat[at]
    else:
        y.view(f"u{y.itemsize}").flat[at] ^= 2
    return y


def one_nan(y: Array, file: File, rng: np.random.Generator) -> Array | None:
    if y.itemsize == 1 or not _is_float(y):
        return None
    y.flat[rng.choice(np.flatnonzero(np.isfinite(y.astype(np.float32))))] = np.nan
    return y


def tail_unwritten(y: Array, file: File, rng: np.random.Generator) -> Array:
    y.reshape(-1)[-7:] = 0
    return y


def row_tails(y: Array, file: File, rng: np.random.Generator) -> Array | None:
    if min(_rows(y).shape) < 4:
        return None
    _rows(y)[:, -1] = _rows(_stale(y, rng))[:, -1]
    return y


def one_core(y: Array, file: File, rng: np.random.Generator) -> Array:
    share = np.s_[y.size // 8 * 2 : y.size // 8 * 3]
    y.reshape(-1)[share] = _stale(y, rng).reshape(-1)[share]
    return y


def odd_rows(y: Array, file: File, rng: np.random.Generator) -> Array | None:
    if len(_rows(y)) < 7:
        return None
    _rows(y)[1::2] = _rows(_stale(y, rng))[1::2]
    return y


def transposed(y: Array, file: File, rng: np.random.Generator) -> bytes | None:
    is_plain = (file.origins == np.arange(file.origins.size)).all() and y.squeeze().ndim > 1
    return file.to_bytes(y.squeeze().swapaxes(-1, -2)) if is_plain else None


def other_layout(y: Array, file: File, rng: np.random.Generator) -> bytes | None:
    if any(name in file.entry["storage"]["layout"] for name in ("NZ", "ZZ", "ZN")):
        return file.to_bytes(y)
    if file.origins.size != y.size or y.ndim < 2 or y.shape[-2] % 16 or y.shape[-1] % 16:
        return None
    return file.to_bytes(y.reshape(*y.shape[:-1], -1, 16).swapaxes(-2, -3))


def other_dtype(y: Array, file: File, rng: np.random.Generator) -> bytes | None:
    other = {"f16": "bf16", "bf16": "f16", "f32": "f16", "i32": "f32", "i64": "i32"}.get(file.dtype)
    return file.lay_out(y).astype(np.float64).astype(TYPES[other]).tobytes() if other else None


def factor(y: Array, file: File, rng: np.random.Generator) -> Array | None:
    amount = {"f32": 1.001, "f16": 1.01, "bf16": 1.08}.get(file.dtype)
    return _scaled(y, file, amount) if amount else None


def offset(y: Array, file: File, rng: np.random.Generator) -> Array | None:
    share = {"f32": 0.01, "f16": 0.1, "bf16": 0.5}.get(file.dtype)
    return _scaled(y, file, 1, share * _typical(y)) if share else None


def clamped(y: Array, file: File, rng: np.random.Generator) -> Array:
    numbers = y.astype(np.float64)
    finite = np.flatnonzero(np.isfinite(numbers))
    limit = finite[np.argsort(numbers.flat[finite])[len(finite) * 9 // 10]]
    y[numbers > numbers.flat[limit]] = y.flat[limit]
    return y


def stray_write(y: Array, file: File, rng: np.random.Generator) -> bytes | None:
    stored = file.lay_out(y)
    stored[np.flatnonzero(file.origins == SURROUND)[:1]] = 1
    return file.to_bytes(stored)


FAULTS = [
    Fault("One wrong element", "isolated", one_element),
    Fault("One NaN", "special", one_nan),
    Fault("The last 7 elements unwritten", "tail", tail_unwritten),
    Fault("The last column stale", "tail", row_tails),
    Fault("One of 8 cores' blocks stale", "block", one_core),
    Fault("Every second row stale", "periodic", odd_rows),
    Fault("All zero", "unwritten", lambda y, *_: np.zeros_like(y)),
    Fault("All 0xFF, a NaN in floats", "unwritten", lambda y, f, _: b"\xff" * f.entry["bytes"]),
    Fault("Transposed", "transposed", transposed),
    Fault("NZ for ND, or the reverse", "layout", other_layout),
    Fault("Another dtype", "dtype", other_dtype),
    Fault("Shifted by one element", "shifted", lambda y, *_: np.roll(y, 1)),
    Fault("32 bytes short", "length", lambda y, f, _: f.to_bytes(f.lay_out(y))[:-32]),
    Fault("A factor of 1.001 to 1.08", "factor", factor),
    Fault("A constant offset", "offset", offset),
    Fault("The top tenth clamped", "saturation", clamped),
    Fault("A write outside the valid region", "surround", stray_write),
    Fault("An f16 accumulator", "precision", Machine(accumulator="f16")),
    Fault("exp good to 3 digits", "precision", Machine(exp_error=2e-3)),
    Fault("One step of K dropped", "dropped", Machine(drops="step")),
    Fault("A sum's last term dropped", "dropped", Machine(drops="term")),
    Fault("The bias left out", "offset", Machine(drops="bias")),
    Fault("The last narrowing truncates", "rounding", Machine(last_rounding="trunc")),
    Fault("No saturation", "saturation", Machine(wraps=True)),
    *(
        Fault("A wrong rounding mode in `cast`", "rounding", Machine(cast_mode=mode))
        for mode in ("rint", "round", "floor", "ceil", "trunc", "odd")
    ),
]
