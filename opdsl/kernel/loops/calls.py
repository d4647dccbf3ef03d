"""Finds the elements of a stage that one call of the vendor's library computes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.reductions import Order
from opdsl.ir.primitives.sources import Constant
from opdsl.kernel.loops.nest import Called, Exactly, Read, Reduction, Running, Stage, takes_a_loop
from opdsl.kernel.loops.tracing import Tracer
from opdsl.kernel.target import library
from opdsl.kernel.target.chips import Arch
from opdsl.numerics.dtypes import F16, F32
from opdsl.numerics.rounding import Rounding

_Found = dict[Node, Node]  # what stands for each element


def with_call(stage: Stage, tracer: Tracer, arch: Arch) -> tuple[Stage | None, str | None]:
    """The stage with a call in it; or else, if the chip lacks that API, a note that says so."""
    finder = _Finder(stage, tracer, arch)
    for api, found in itertools.chain(finder.softmaxes(), finder.adjustments(), finder.sums()):
        new = _rewritten(stage, found, tracer)
        calls = [x for x in new.elements if isinstance(x.primitive, Called)]
        if calls:
            # Its axis becomes an outer one, which no other loop may need.
            axis = calls[0].primitive.axis  # type: ignore[attr-defined]
            new = replace(new, outer=tuple(dict.fromkeys([*new.outer, axis])))
            if any(map(takes_a_loop, new.elements)) or not {*new.axes} <= {*new.outer}:
                continue
        if (function := library.function_of(api)) not in arch.apis:
            return None, f"{arch.number} has no {function}"
        if library.SKLANSKY in api and not arch.has_sklansky:
            return None, f"{arch.number} has no Sklansky {function}"
        return new, None
    return None, None


def _rewritten(stage: Stage, found: Mapping[Node, Node], tracer: Tracer) -> Stage:
    new: dict[Node, Node] = {}
    for node in stage.elements:
        new[node] = found.get(node) or tracer.add(
            node.primitive, node.dtype, *map(new.__getitem__, node.operands)
        )
        new[node].name = new[node].name or node.name
        tracer.origins.setdefault(new[node], tracer.origins.get(node, node))
    stores = (replace(x, values=tuple(new[value] for value in x.values)) for x in stage.stores)
    return replace(stage, stores=tuple(stores))


def bare(node: Node) -> Node:
    """Before any casts between f16 and f32, and anything that changes no value."""
    match node.primitive, node.operands:
        case Cast(dtype, Rounding.RINT, False), (x,) if {dtype, x.dtype} == {F16, F32}:
            return bare(x)
        case Exactly(dtype), (x,) if {dtype, x.dtype} == {F16, F32}:
            return bare(x)
        case Where(), (Node(Compare(">"), (x, Node(Constant((F16.max,))))), wide, total):
            return bare(total) if x is wide and bare(total) is x else node
    return node


class _Finder:
    def __init__(self, stage: Stage, tracer: Tracer, arch: Arch) -> None:
        self._stage, self._tracer, self._arch = stage, tracer, arch

    def _steps(self, operation: str, *operands: Node) -> list[Node]:
        """The elements that apply it to these, casts aside."""
        orders = set(itertools.permutations(operands)) if operation in "+*" else {operands}
        own = (x for x in self._stage.elements if x.primitive == Elementwise(operation))
        return [x for x in own if tuple(map(bare, x.operands)) in orders]

    def _as(self, node: Node, like: Node | None = None) -> Node:
        dtype = like.dtype if like else F32
        return (
            node
            if node.dtype is dtype
            else self._tracer.add(Cast(dtype, Rounding.RINT, False), dtype, node)
        )

    def softmaxes(self) -> Iterator[tuple[str, _Found]]:
        for total in self._stage.elements:
            match total.primitive, *map(bare, total.operands):
                case Reduction("+", (axis,)), Node(Elementwise("exp"), (gap,)) as weights:
                    if gap.primitive == Elementwise("-") and {gap.dtype, total.dtype} <= {F16, F32}:
                        x, top = gap.operands
                        yield from self._softmaxes(axis, x, bare(top), weights, total)

    def _softmaxes(
        self, axis: str, x: Node, top: Node, weights: Node, total: Node
    ) -> Iterator[tuple[str, _Found]]:
        def is_max(node: Node) -> bool:
            return node.primitive == Reduction("maximum", (axis,)) and bare(*node.operands) is bare(
                x
            )

        def called(api: str, results: Sequence[Node], *earlier: Node) -> tuple[str, _Found]:
            operands = list(map(self._as, (x, *earlier)))
            elements = (
                self._tracer.add(Called(api, axis, at), F32, *operands)
                for at in range(len(results))
            )
            return api, {
                old: self._as(new, old) for old, new in zip(results, elements, strict=True)
            }

        if axis not in self._stage.free[x] or not self._stage.free[total] <= self._stage.free[x]:
            return
        is_stored = any(
            bare(value) is weights for store in self._stage.stores for value in store.values
        )
        if is_max(top):
            for share in self._steps("/", weights, total):
                for logarithm in (
                    self._steps("log10", share) if library.LOG_SOFTMAX in self._arch.apis else ()
                ):
                    yield called(library.LOG_SOFTMAX, (logarithm, total, top))
                yield called(library.SOFTMAX, (share, total, top))
            if is_stored:
                yield called(library.FLASH, (weights, total, top))
        elif is_stored and top.primitive == Elementwise("maximum"):
            for old, own in itertools.permutations(top.operands):
                for factor, old_sum, new_sum in (
                    self._updates(old, top, total) if is_max(bare(own)) else ()
                ):
                    # Where the call flushes subnormals, the factor keeps its own formula.
                    results = (weights, new_sum, top, *[factor] * (not self._arch.algorithms))
                    yield called(library.FLASH, results, old_sum, old)

    def _updates(self, old: Node, top: Node, total: Node) -> Iterator[tuple[Node, Node, Node]]:
        """Each `factor`, `old_sum` and `factor * old_sum + total`."""
        for factor in (
            x for gap in self._steps("-", bare(old), top) for x in self._steps("exp", gap)
        ):
            for old_sum in (
                x for x in self._stage.elements if self._stage.free[x] <= self._stage.free[total]
            ):
                for part in self._steps("*", factor, bare(old_sum))[: old_sum is bare(old_sum)]:
                    yield from ((factor, old_sum, each) for each in self._steps("+", part, total))

    def adjustments(self) -> Iterator[tuple[str, _Found]]:
        """Rows whose max has certain bits are filled."""
        free = self._stage.free
        for node in self._stage.elements:
            match node.primitive, node.operands:
                case Where(), (Node(Compare("=="), (Node(Bitcast(), (top,)), bits)), fill, y):
                    is_form = (y.dtype, top.dtype) in ((F32, F32), (F16, F32), (F16, F16))
                    are_scalars = not any(
                        free[x] or isinstance(x.primitive, Read) for x in (bits, fill)
                    )
                    if (
                        is_form
                        and are_scalars
                        and len(axes := free[y] - free[top]) == 1
                        and free[top] < free[y]
                    ):
                        call = Called(library.ADJUST, min(axes), 0)
                        yield (
                            library.ADJUST,
                            {node: self._tracer.add(call, y.dtype, y, top, bits, fill)},
                        )

    def sums(self) -> Iterator[tuple[str, _Found]]:
        for node in self._stage.elements:
            match node.primitive:
                case (
                    Running(
                        step=(Node(Elementwise("+"), (Node(operands=()), Node(operands=()))),),
                        order=order,
                    ) as scan
                ):
                    if node.dtype is F32 and len(node.operands) == 1:
                        api = library.SUMS_ALONG + library.SKLANSKY * (order is Order.SKLANSKY)
                        yield (
                            api,
                            {
                                node: self._tracer.add(
                                    replace(scan, is_called=True), F32, *node.operands
                                )
                            },
                        )
