"""Names the long sizes of a routine, so that it works each out once and its loops can be read."""

from __future__ import annotations

from opdsl.ir.sizes import Factor, Opaque, Size, product
from opdsl.kernel.loops.indices import is_known_to_host, total
from opdsl.kernel.tile.statements import Body, Let, rebuilt
from opdsl.numerics.dtypes import I64

_LONGEST = 4  # dims and numbers, in a size that stays in its place


def hoisted(body: Body) -> Body:
    names: dict[Size, str] = {}

    def named(size: Size) -> Size:
        if size.symbols <= _LONGEST:
            return size
        return Size.of(names.setdefault(size, f"$size{len(names) + 1}"))

    def shortened(size: Size) -> Size:
        """As a sum of products of variables, each with one factor of dims."""
        factors: dict[Size, list[Size]] = {}
        for own, n in size.terms:
            fixed = [Size.of(x) for x in own if is_known_to_host(Size.of(x))]
            varying = (inside(x) for x in own if not is_known_to_host(Size.of(x)))
            factors.setdefault(product(varying), []).append(product(fixed) * n)
        return total(variables * named(total(terms)) for variables, terms in factors.items())

    def inside(factor: Factor) -> Size:
        if isinstance(factor, str):
            return Size.of(factor)
        return Size.of(Opaque(factor.function, shortened(factor.left), shortened(factor.right)))

    short = rebuilt(body, lambda part: shortened(part) if isinstance(part, Size) else part)
    return (*(Let(name, I64, size) for size, name in names.items()), *short)
