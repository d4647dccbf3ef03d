"""Judges the elements whose bounds mean nothing, by how far honest evaluations lie apart."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import Array
from opdsl.verify.bounds import witnesses
from opdsl.verify.bounds.derivation import Derivation
from opdsl.verify.bounds.intervals import numbers_of
from opdsl.verify.bounds.propagation import Propagation
from opdsl.verify.files.windows import Files
from opdsl.verify.ruling import Rule, Ruling

_AT_ONCE = 1 << 15
_REACH = 6  # standard deviations, from the nearest evaluation
_QUARTILE_OF_DISTANCES = 0.45  # between two normal values, in standard deviations
_LOST = 1 / 4  # a reach of this share of the value leaves it no digit
_JUMP = 8  # reaches, which is further than the boldest evaluation's noise goes
_BY_CHANCE = 4  # standard deviations of a count
_NEIGHBOURS = 4096  # the elements that are looked at together, for a bias
_FEWEST_NEIGHBOURS = 32
_GROSS = 1000  # times the error of a few evaluations. For many elements, no more need be heard


def are_same(these: Array, those: Array) -> Array:
    return np.asarray((these == those) | (np.isnan(these) & np.isnan(those)))


class Spread:
    def __init__(
        self, derivation: Derivation, files: Files, size: Callable[[Array], Array]
    ) -> None:
        """`size` gives what an error in some values is to be compared with."""
        self._derivation, self._files, self._size = derivation, files, size
        self._has_failed = False
        self.excused = 0  # elements that have passed although rounding leaves them no digit

    def exact_values(self, positions: Array) -> Array:
        """Rounded once. One row takes constants as their dtypes hold them, and one as written."""
        return self._rounded(_values(self._exact, positions))

    @functools.cached_property
    def gives_the_result(self) -> bool:
        """Whether an evaluation without noise gives every element of the result."""
        actual = numbers_of(self._files.logical_actual, self._files.layout.dtype)
        evaluations = self._as_written([*witnesses.exact(), *witnesses.plain()])
        results = (each.whole.numbers for each in evaluations)
        return any(are_same(self._rounded(result), actual).all() for result in results)

    def note_failures(self, certain: int, doubtful: int) -> None:
        """Beside many elements outside their bounds, a few doubtful ones change nothing."""
        self._has_failed |= certain >= max(4 * doubtful, _FEWEST_NEIGHBOURS)

    def rule(self, positions: Array, g: Array) -> Ruling:
        """Once the result has failed here, its other elements are not worth the evaluations."""
        cap = np.nan_to_num(self._derivation.precision.ceiling * self._size(g), posinf=0)
        ruling = Ruling(np.zeros(len(g), bool), g - cap, g + cap, Rule.SPREAD)
        for at in np.split(np.arange(len(g)), range(_AT_ONCE, len(g), _AT_ONCE)):
            if not self._has_failed:
                ruling = ruling.amended(at, part := self._judged(positions[at], ruling.at(at)))
                self._has_failed = not part.is_right.all()
        return ruling

    def _judged(self, positions: Array, capped: Ruling) -> Ruling:
        places, asked, around = _with_neighbours(positions, self._files.layout.size)
        g, a = (
            numbers_of(each.flat[places], self._files.layout.dtype)
            for each in (self._files.logical_golden, self._files.logical_actual)
        )
        sure, noise = _values(self._exact, places), witnesses.noisy()
        exact, noisy = sure[0], _values(self._as_written(noise[:2]), places)
        usual = np.abs(np.vstack([g, noisy]) - exact).max(0)
        is_gross = (np.abs(a - exact) > _GROSS * usual) & (usual > 0)
        if np.count_nonzero(is_gross[around]) >= max(len(around) / 4, _FEWEST_NEIGHBOURS):
            return capped

        plain = self._as_written(witnesses.plain())
        sure = np.vstack([self._rounded(sure), self._rounded(_values(plain, places)), g])
        noisy = np.vstack([noisy, _values(self._regrouped(noise[2:]), places)])
        deviation = _deviation(noisy)
        share = _REACH * deviation / self._size(exact)
        is_wide = np.isfinite(share) & (share > self._derivation.precision.ceiling)
        is_lost = ~(share <= _LOST) & (deviation != 0)
        results = np.vstack([a, sure, self._rounded(noisy)])
        if _decides_one_way((results - sure[0])[:, around], deviation[around]):
            return replace(capped, rule=Rule.BIAS)
        crowd = around[(is_wide & np.isfinite(a))[around]]
        if len(crowd) >= _FEWEST_NEIGHBOURS:
            errors = (results - exact) / deviation
            if _leans(errors[:, crowd], np.sign(exact[crowd])):
                return replace(capped, rule=Rule.BIAS)
        elif is_lost[asked].any():
            # Nothing shows that such an error is mere noise, so only real sums are heard.
            noisy = np.where(is_lost, _values(self._regrouped(witnesses.ordered()), places), noisy)
            deviation = _deviation(noisy)
        if (is_void := np.isnan(deviation) & np.isfinite(sure).all(0))[asked].any():
            # Random errors have parted huge values that are equal, and an overflow has followed.
            noisy = np.where(is_void, _values(self._as_written(witnesses.steady()), places), noisy)
            deviation = _deviation(noisy)

        honest = np.vstack([sure, self._rounded(noisy)])
        distances = np.nan_to_num(np.abs(honest - a), nan=np.inf, posinf=np.inf)
        nearest = np.take_along_axis(honest, distances.argmin(0)[None], 0)[0]
        reach = np.nan_to_num(_REACH * deviation, posinf=0)
        is_right = (distances.min(0) <= reach) | are_same(sure, a).any(0)
        at = asked[~is_right[asked] & np.isfinite(a[asked])]
        if 0 < at.size <= max(len(places) / 2, _FEWEST_NEIGHBOURS):
            is_right[at] = self._is_another_outcome(places[at], a[at], nearest[at], reach[at])
        self.excused += int(np.count_nonzero((is_right & is_lost)[asked]))
        rule = np.where(is_lost, Rule.CAP, Rule.SPREAD)
        return Ruling(is_right, nearest - reach, nearest + reach, rule).at(asked)

    def _is_another_outcome(self, places: Array, a: Array, usual: Array, reach: Array) -> Array:
        """Of a decision that seldom goes the other way, which only larger errors bring out."""
        bold = self._rounded(_values(self._as_written(witnesses.bold()), places))
        jump = np.abs(bold - usual)
        is_near = np.abs(a - bold) <= reach + self._derivation.precision.ceiling / 4 * jump
        return np.asarray((is_near & np.isfinite(jump) & (jump > _JUMP * reach)).any(0))

    @functools.cached_property
    def _exact(self) -> list[Propagation]:
        return list(self._as_written(witnesses.exact()[: 1 + self._derivation.rounds_constants]))

    # The others are many, and are made one at a time so that each lets go of what it has kept.

    def _as_written(self, kind: Iterable[witnesses.Witness]) -> Iterator[Propagation]:
        return (Propagation(self._derivation.written_plan, each) for each in kind)

    def _regrouped(self, kind: Iterable[witnesses.Witness]) -> Iterator[Propagation]:
        return (Propagation(self._derivation.regrouped_plan, each) for each in kind)

    def _rounded(self, values: Array) -> Array:
        dtype = self._files.layout.dtype
        return numbers_of(narrow(values, dtype), dtype) if dtype.is_float else values


def _with_neighbours(positions: Array, count: int) -> tuple[Array, Array, Array]:
    """All the positions, and where the given ones and their neighbours are among them.

    The neighbours are chosen by place, since the elements that differ are no fair sample.
    """
    start = max(min(int(positions.min()), count - _NEIGHBOURS), 0)
    neighbours = np.arange(start, min(start + _NEIGHBOURS, count))
    places, back = np.unique(np.concatenate([positions, neighbours]), return_inverse=True)
    return places, back[: len(positions)], back[len(positions) :]


def _values(evaluations: Iterable[Propagation], positions: Array) -> Array:
    return np.stack([each.ends_at(positions)[0] for each in evaluations])


def _deviation(values: Array) -> Array:
    """Of each column. A decision that goes either way parts its values in two, and adds none."""
    first, second = np.triu_indices(len(values), 1)
    distances = np.abs(values[first] - values[second])
    quartile = len(distances) // 4
    distances.partition(quartile, 0)
    return np.asarray(distances[quartile] / _QUARTILE_OF_DISTANCES)


def _decides_one_way(errors: Array, deviation: Array) -> bool:
    """Whether the first row jumps up more often than down, or the reverse, unlike the others."""
    jumps = np.where(np.abs(errors) > _JUMP * _REACH * deviation, np.sign(errors), 0)
    own, *honest = np.abs(jumps.sum(1))
    return bool(own > 2 * max(honest) + _BY_CHANCE * np.sqrt(np.count_nonzero(jumps[0])))


def _leans(errors: Array, signs: Array) -> bool:
    """Whether the first row is further off on average, up or outward, than the others explain."""
    errors = np.nan_to_num(np.clip(errors, -2 * _REACH, 2 * _REACH))
    for signed in (errors, errors * signs):
        own, *honest = np.abs(signed.mean(1))
        if own > 2 * max(honest) + _REACH * signed[0].std() / np.sqrt(len(signs)):
            return True
    return False
