"""What host code tests before it tiles: the spec's requirements, as C++ conditions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from opdsl.ir.nodes import Phrase
from opdsl.ir.program import Program
from opdsl.ir.sizes import Size
from opdsl.kernel.target import cpp, host_scalars
from opdsl.support.errors import Span

MOST_ITEMS = 2**46  # of a dim or a tensor; `kMostItems` on the host
MOST_PRODUCT = 2**54  # of any other product of dims


@dataclass(frozen=True)
class Check:
    condition: str | None  # None where plain C++ would not compute what the spec does
    message: Phrase


@dataclass(frozen=True)
class Bound(Check):
    """A limit on a product of sizes, which `emit` can test on its cases too."""

    factors: tuple[Size, ...]
    most: int
    hint: str | None = None
    span: Span | None = None

    def holds(self, dims: Mapping[str, int]) -> bool:
        total = 1
        for factor in self.factors:
            with suppress(ZeroDivisionError):  # which gives 0 on the host
                total *= max(1, abs(factor.evaluate(dims)))
        return total <= self.most


def bound(factors: Sequence[Size], most: int, message: Phrase, hint: str | None = None) -> Bound:
    limit = f"1LL << {most.bit_length() - 1}" if most.bit_count() == 1 else most
    condition = f"IsProductAtMost({limit}, {{{', '.join(map(cpp.size, factors))}}})"
    return Bound(condition, message, tuple(factors), most, hint)


def sizes_in(checks: Iterable[Check]) -> Iterator[Size]:
    for check in checks:
        yield from (part for part in check.message if isinstance(part, Size))
        yield from check.factors if isinstance(check, Bound) else ()


def spec_checks(
    program: Program, attr_fields: Mapping[str, str], has_holes: bool = False
) -> list[Check]:
    checks: dict[object, Check] = {}
    for each in program.requirements:
        if each.binds_kernel and (each.binds_cases or has_holes):
            condition = host_scalars.spell(each.condition, lambda a: f"t.{attr_fields[a]}")
            checks.setdefault(condition or each, Check(condition, each.message))
    return list(checks.values())
