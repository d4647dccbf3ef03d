"""The cases of `eval` and `run`: those that are selected, fitted to any supplied files."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.golden.folders import PlacedCase, place, take_shard
from opdsl.golden.supplied import Supplied
from opdsl.ir.program import Case, Origin
from opdsl.support.errors import OpdslError

_MOST_NOTES = 10


@dataclass(frozen=True)
class Chosen:
    placed: list[PlacedCase]
    is_whole: bool  # whether their specs declare no others
    notes: Sequence[str] = ()  # on the settings that the files gave

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """An error inside may be about settings that the user did not write."""
        try:
            yield
        except OpdslError as failure:
            *others, last = failure.diagnostics
            raise type(failure)(*others, last.noting(*self.notes[:_MOST_NOTES])) from None


def choose(
    select: Callable[[list[str], Mapping[str, object], list[str]], list[tuple[Origin, Case]]],
    references: list[str],
    changes: Mapping[str, object],
    patterns: list[str],
    supplied: Supplied,
    flat: bool,
    shard: tuple[int, int],
) -> Chosen:
    """Files that fit the cases as `select` gives them change nothing, unless a list is open."""
    by_spec = len(references) > 1
    try:
        placed = place(select(references, changes, patterns), by_spec, flat)
        if supplied:
            supplied.check_names(placed)
            supplied.check_files(take_shard(placed, *shard))
        programs = (each.case.program for each in placed)
        if not (supplied and any(each.outlines or each.tensor_lists for each in programs)):
            return Chosen(placed, is_whole=not (changes or patterns))
    except OpdslError:
        if not supplied:
            raise
    from opdsl.golden.fitting import fit  # which loads the checker

    fitted = fit(references, changes, patterns, supplied, flat)
    return Chosen(place(fitted.cases, by_spec, flat), is_whole=False, notes=fitted.notes)
