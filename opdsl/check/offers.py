"""What an op's inputs are offered, and the lengths of lists that could suit it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from opdsl.ir.nodes import TensorType
from opdsl.numerics.dtypes import DType

_SPARE_AXES = 2  # a list may be longer than the shape that it gives, as in `T[shape[:-2]]`


@dataclass(frozen=True)
class Offer:
    """What a tensor is offered: `dtype` if the spec takes that, and else one of `others`."""

    dtype: DType | None
    others: frozenset[DType] = frozenset()
    rank: int | None = None  # a raw file has none


Offers: TypeAlias = tuple[Offer, ...]  # one for a tensor, and one for each member of a list


def rank_distance(offers: Offers, types: Iterable[TensorType]) -> int:
    pairs = zip(offers, types, strict=True)
    return sum(abs(offer.rank - each.rank) for offer, each in pairs if offer.rank is not None)


def possible_counters(count: int) -> list[int]:
    """For a param on which the length of a list depends, as a factor or with a small offset."""
    near = range(max(count - 2, 0), count + 3)
    return [n for n in range(count + 3) if n in near or (n and any(m % n == 0 for m in near))]


def possible_lists(depth: int, sharing: Sequence[Offers]) -> Iterator[object]:
    """Lists of zeros, for a list of dims on which the inputs `sharing` it depend."""
    if depth == 1:
        highest = max((offer.rank or 0 for each in sharing for offer in each), default=0)
        for length in sorted({*range(highest + _SPARE_AXES + 1), *map(len, sharing)}):
            yield (0,) * length
    elif depth == 2:
        for members in (*sharing, [offer for each in sharing for offer in each]):
            ranks = [offer.rank or 0 for offer in members]
            for shared in range(-_SPARE_AXES, min(ranks, default=0) + 1):
                yield tuple((0,) * (rank - shared) for rank in ranks)
