"""Finds each matrix product, with those later steps that the cube unit does on its way out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.check.spec_text import SpecText
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.reductions import Matmul
from opdsl.ir.primitives.sources import Constant, Tensor
from opdsl.ir.program import Role
from opdsl.ir.sizes import ONE, product
from opdsl.kernel.loops.preparing import prepared
from opdsl.numerics.dtypes import BF16, F16, F32, I8, I32, U8, U64, DType
from opdsl.numerics.rounding import Rounding

# From which sums, on some chip.
_SCALED = {I8: (I32, F32), U8: (I32, F32), F16: (I32,), BF16: (I32,)}


@dataclass(frozen=True)
class Epilogue:
    """`result` is the sums, plus the bias; then either quantised by `word`, or rounded."""

    result: Node
    sums: Node
    bias: Node | None = None
    word: Node | None = None
    has_relu: bool = False
    saturates: bool = False
    is_clipped: bool = False  # to the range of f16, which can as well be done after rounding


def epilogues(roots: Sequence[Node]) -> Iterator[Epilogue]:
    """Of one product, the longer come first. Nothing else needs the values inside one."""
    nodes = walk(roots)
    if not any(isinstance(node.primitive, Matmul) for node in nodes):
        return
    has_words = any(node.dtype is U64 for node in nodes)
    for node in reversed(nodes):
        for found in (*(_quantised(node) if has_words else ()), _rounded(node)):
            if epilogue := _from_product(found):
                others = walk(roots, lambda x, end=node: () if x is end else x.operands)  # type: ignore[misc]
                if node is epilogue.sums or epilogue.sums not in others:
                    yield epilogue


def _from_product(found: Epilogue) -> Epilogue | None:
    sums, shape = found.sums, found.result.shape
    if isinstance(sums.primitive, Matmul):
        return found if sums.shape == shape else None
    for own, bias in (
        itertools.permutations(sums.operands) if sums.primitive == Elementwise("+") else ()
    ):
        if isinstance(own.primitive, Matmul) and own.shape == shape and is_row(bias, own):
            return replace(found, sums=own, bias=bias)
    return None


def is_row(node: Node, matrix: Node) -> bool:
    return product(node.shape[:-1]) == ONE and product(node.shape) == matrix.shape[-1]


def _limited(node: Node, operation: str, limit: float) -> Node | None:
    """The x of `operation(x, limit)`."""
    if node.primitive == Elementwise(operation):
        for x, other in itertools.permutations(node.operands):
            if isinstance(other.primitive, Constant) and [*map(repr, other.primitive.values)] in (
                [repr(float(limit))],
                [repr(int(limit))],
            ):
                return x
    return None


def _rounded(result: Node) -> Epilogue:
    node, has_relu, is_clipped, saturates = result, False, False, False
    while True:
        if inner := _limited(node, "maximum", 0):
            node, has_relu = inner, True
        elif node.dtype is F32 and result.dtype is F16 and (inner := _clipped(node)):
            node, is_clipped = inner, True
        elif node.dtype in (F16, BF16) and isinstance(cast := node.primitive, Cast):
            (inner,) = node.operands
            # Saturation makes 0 of a NaN, and so does not commute with the rest.
            if inner.dtype is not F32 or cast.round is not Rounding.RINT:
                break
            node, saturates = inner, cast.saturate
        else:
            break
    return Epilogue(result, node, None, None, has_relu, saturates, is_clipped and not saturates)


def _clipped(node: Node) -> Node | None:
    for (outer, high), (inner, low) in itertools.permutations(
        [("minimum", F16.max), ("maximum", F16.min)]
    ):
        if (middle := _limited(node, outer, high)) and (x := _limited(middle, inner, low)):
            return x
    return None


def _quantised(node: Node) -> Iterator[Epilogue]:
    for source in _SCALED.get(node.dtype, ()) if isinstance(node.primitive, Cast) else ():
        for (has_relu, saturates), pattern in _scalings(source, node.dtype).items():
            bound: dict[Node, Node] = {}
            if _unifies(pattern, node, bound):
                found = {
                    x.primitive.tensor: bound[x] for x in bound if isinstance(x.primitive, Tensor)
                }
                sums, word = found["x"], found["w"]
                yield Epilogue(node, sums, None, word, has_relu, saturates and node.dtype.is_float)


@functools.cache
def _scalings(source: DType, result: DType) -> dict[tuple[bool, bool], Node]:
    """What the Fixpipe instruction computes, with and without ReLU and saturation."""
    forms = list(itertools.product((False, True), (False, True)))
    outputs = (
        f"output y{at}: {result}[2] = fixpipe(x, w, {result}, {relu}, {saturate})".lower()
        for at, (relu, saturate) in enumerate(forms)
    )
    spec = Spec(
        SpecText(f"op scaling {{ input x: {source}[2]; input w: u64[]; {'; '.join(outputs)} }}")
    )
    ((_, case),) = select([spec], {}, [])
    values = prepared(expand(port.value for port in case.program.ports_of(Role.OUTPUT)))
    return dict(zip(forms, values, strict=True))


def _unifies(pattern: Node, node: Node, bound: dict[Node, Node]) -> bool:
    """The pattern's inputs stand for anything of their dtype."""
    if pattern in bound:
        return bound[pattern] is node
    bound[pattern] = node
    if pattern.dtype is not node.dtype or isinstance(pattern.primitive, Tensor):
        return pattern.dtype is node.dtype
    pairs = zip(pattern.operands, node.operands, strict=False)
    return pattern.primitive == node.primitive and all(_unifies(*pair, bound) for pair in pairs)
