"""Keeps emitted code's arithmetic on dims inside int64_t, and refuses a case that is past a limit.

A spec's sizes are exact. So the host first bounds each product that it or the kernel will form.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opdsl.ir.composites import sources_of
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.sources import Constant, Relation
from opdsl.ir.program import Case, Port, Program, Role, Storage, spell_settings
from opdsl.ir.sizes import ONE, Factor, Opaque, Size, ceil_div, product
from opdsl.kernel.ascendc.checks import MOST_ITEMS, MOST_PRODUCT, Bound, Check, bound, sizes_in
from opdsl.kernel.kernel import Kernel
from opdsl.numerics.dtypes import I64
from opdsl.support.errors import Diagnostic, OpdslError, Span

_MOST_SUM = 2**62  # of a size's terms, and of its constant too


def stored_bytes(storage: Storage) -> Size:
    *rows, length = storage.stored.shape or (ONE,)
    return product(rows) * ceil_div(length * storage.stored.dtype.bits, 8)


def size_bounds(program: Program, kernel: Kernel) -> tuple[Bound, ...]:
    """In an order in which each can be tested without overflow, given the dims' own range."""
    found = [
        replace(bound(shape, MOST_ITEMS, message), span=port.span)
        for port in program.arguments
        for shape in [port.storage.stored.shape]
        for message in [(f"`{port.name}` has more than 2^46 elements",)]
        if math.prod(map(_magnitude, shape)) > MOST_ITEMS
    ]
    for size, span in dict(reversed([*_computed(program, kernel)])).items():
        found += (replace(each, span=span) for each in _term_bounds(size))
    kept: list[Bound] = []
    for each in sorted(found, key=lambda x: (_depth(x), x.most, -len(x.factors))):
        if not any(_implies(earlier, each) for earlier in kept):
            kept.append(each)
    return tuple(kept)


def is_implied(check: Check, bounds: Sequence[Bound]) -> bool:
    if not isinstance(check, Bound):
        return False
    is_small = math.prod(map(_magnitude, check.factors)) <= check.most
    return is_small or any(_implies(each, check) for each in bounds)


def check_case(case: Case, checks: Sequence[Check]) -> None:
    """Says now what the host would say of a case's sizes."""
    dims = case.bindings.dims
    ranges = [bound([Size.of(d)], MOST_ITEMS, (f"{d} is more than 2^46",)) for d in dims]
    for each in (*ranges, *checks):
        if isinstance(each, Bound) and not each.holds(dims):
            named = {dim for factor in each.factors for dim in factor.dims}
            message = "".join(
                str(part if isinstance(part, str) else part.evaluate(dims)) for part in each.message
            )
            values = spell_settings({dim: dims[dim] for dim in dims if dim in named})
            notes = [f"with {values}"] * bool(values) + [f"in case {case.name}"] * bool(case.name)
            span = each.span or _port_with(named, case.program).span
            raise OpdslError(Diagnostic(message, span, each.hint, tuple(notes)))


def _port_with(dims: set[str], program: Program) -> Port:
    return max(program.arguments, key=lambda port: len(dims & stored_bytes(port.storage).dims))


def _computed(program: Program, kernel: Kernel) -> Iterator[tuple[Size, Span | None]]:
    """Each size that emitted code works out, and where the spec brings it in."""
    for port in program.arguments:
        sizes = [*port.storage.stored.shape, stored_bytes(port.storage), product(port.type.shape)]
        sizes += _operands_in(*port.roots) if port.role is Role.OUTPUT else []
        yield from ((size, port.span) for size in sizes)
    for requirement in program.requirements:
        if requirement.binds_kernel:
            shown = [part for part in requirement.message if isinstance(part, Size)]
            sizes = [*_operands_in(requirement.condition), *shown]
            yield from ((size, requirement.site.span) for size in sizes)
    yield from ((size, None) for size in (*kernel.needs.sizes, *sizes_in(kernel.needs.checks)))


def _operands_in(*roots: Node) -> Iterator[Size]:
    for node in walk(roots, sources_of):
        match node.primitive:
            case Relation(left, _, right):
                yield from (left, right)
            case Constant(values):
                yield from (each for each in values if isinstance(each, Size))


def _magnitude(size: Size) -> int:
    """No step of working it out gives more than this, whatever the dims."""

    def of(factor: Factor) -> int:
        if isinstance(factor, str):
            return MOST_ITEMS
        return max(_magnitude(factor.left), _magnitude(factor.right))

    return sum(abs(n) * math.prod(map(of, factors)) for factors, n in size.terms)


def _term_bounds(size: Size) -> Iterator[Bound]:
    if _magnitude(size) <= I64.max:
        return
    weight = sum(abs(n) for factors, n in size.terms if factors)
    for factors, n in size.terms:
        parts = [Size.of(each) for each in factors] or [Size.of(n)]
        most = min(MOST_PRODUCT, _MOST_SUM // weight) if factors else _MOST_SUM - 1
        if math.prod(map(_magnitude, parts)) > most:
            term = product(parts) * (1 if most == MOST_PRODUCT or not factors else abs(n))
            yield bound(parts, most, (f"{term} is too large for a kernel's 64-bit sizes",))
        for factor in factors:
            if isinstance(factor, Opaque):
                yield from (*_term_bounds(factor.left), *_term_bounds(factor.right))


def _depth(limited: Bound) -> int:
    return max(map(_rounds, limited.factors), default=0)


@functools.lru_cache(maxsize=4096)  # or the work would double with each level of `//`
def _rounds(size: Size) -> int:
    """How many rounds of bounds must hold before it can be worked out."""
    inner = (each for each in _term_bounds(size) if each.factors != (size,))
    return max((_depth(each) + 1 for each in inner), default=0)


def _implies(first: Bound, second: Bound) -> bool:
    return first.most <= second.most and not _parts(second) - _parts(first)


def _parts(limited: Bound) -> Counter[Size]:
    return Counter(
        part
        for factor in limited.factors
        for factors, n in [factor.terms[0] if len(factor.terms) == 1 else ((factor,), 1)]
        for part in map(Size.of, (*factors, abs(n)))
        if part != ONE
    )
