"""Matrix products as steps for the cube unit, which the vendor's `Matmul` does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.movement import Windows
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.errors import Unfusable, Unsupported
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.domains import Refinement
from opdsl.kernel.loops.epilogues import Epilogue, epilogues, is_row
from opdsl.kernel.loops.indices import broadcast_index, larger
from opdsl.kernel.loops.masks import Mask, combined, masks_before, slack_of
from opdsl.kernel.loops.matrices import VIEWS, Matrix, matrix_of
from opdsl.kernel.loops.narrowing import narrowed
from opdsl.kernel.loops.nest import Access, Axes, Delegated, Exactly
from opdsl.kernel.loops.preparing import prepared
from opdsl.kernel.loops.spans import Span
from opdsl.kernel.loops.tensors import Ragged
from opdsl.kernel.loops.tracing import Tracer
from opdsl.kernel.target.chips import Arch, Target, per_block
from opdsl.numerics.dtypes import BF16, F16, F32, I8, I32, DType


@dataclass(frozen=True, eq=False)
class Product(Delegated):
    """`c = a @ b` over the axes `row` and `column`, for each index of `batch`."""

    a: Matrix
    b: Matrix
    c: Matrix
    bias: Access | None
    word: Access | Node | None  # a node is a scalar of dims and attrs
    is_per_column: bool  # whether the words are
    has_relu: bool
    saturates: bool
    batch: Axes
    row: str
    column: str
    extents: dict[str, Size]
    depth: Size
    inner: str  # the axis of the terms
    ends: Access | None = None  # of the groups, along the first of `batch`
    has_groups_of_terms: bool = False  # and not of rows
    # Where these are not negative, a mask hides a block of the result, or a run of its terms.
    hides_block: Size | None = None
    hides_terms: Size | None = None

    @property
    def accesses(self) -> list[Access]:
        """The result's is the last."""
        others = (x for x in (self.bias, self.word, self.ends) if isinstance(x, Access))
        return [self.a.access, self.b.access, *others, self.c.access]

    @property
    def turns(self) -> list[str]:
        """The variables of the loops around it that it uses."""
        sizes = [*(x.address for x in self.accesses), self.hides_block, self.hides_terms]
        return sorted({name for x in sizes if x for name in x.dims if name.startswith("$turn")})

    def with_accesses(self, change: Callable[[Access], Access]) -> Product:
        a, b, c = (replace(x, access=change(x.access)) for x in (self.a, self.b, self.c))
        bias, ends = (x and change(x) for x in (self.bias, self.ends))
        word = change(self.word) if isinstance(self.word, Access) else self.word
        new = replace(self, a=a, b=b, c=c, bias=bias, word=word, ends=ends)
        *reads, result = (access.memory for access in new.accesses)
        return replace(new, reads=(*dict.fromkeys(reads),), writes=(result,))

    def lines(self) -> list[str]:
        a, b, c = (f"{x.access.memory.name}[{x.access.address}]" for x in (self.a, self.b, self.c))
        after = [f"plus {self.bias.memory.name}"] if self.bias else []
        flags = {
            "relu": self.has_relu,
            "quantised": self.word is not None,
            "saturated": self.saturates,
            "by groups": self.ends is not None,
            "but for hidden blocks": bool(self.hides_block or self.hides_terms),
        }
        ranges = ", ".join(f"{axis} < {extent}" for axis, extent in self.extents.items())
        return [
            ", ".join([f"matmul {c} = {a} @ {b}", *after, *filter(flags.get, flags)])
            + f" for {ranges}"
        ]


def narrowest(node: Node) -> Node:
    """The same values, as they were before they were widened."""
    step = node.primitive
    if isinstance(step, Exactly) or (isinstance(step, Cast) and not step.loses_values(node)):
        return (
            narrowest(node.operands[0]) if node.operands[0].dtype.bits < node.dtype.bits else node
        )
    if isinstance(step, VIEWS) and (inner := narrowest(node.operands[0])) is not node.operands[0]:
        return tensors.made(step, inner)
    return node


def _dtypes_for(epilogue: Epilogue, arch: Arch) -> tuple[DType, DType | None]:
    """Those in which the chip takes the operands and the bias. Raises `Unsupported`."""
    sums, result, word = epilogue.sums, epilogue.result.dtype, epilogue.word
    if any(ZERO in operand.shape for operand in sums.operands[:2]):
        raise Unsupported("Matmul takes no empty matrix")
    if epilogue.has_relu and not arch.matmul_relu:
        raise Unsupported(f"{arch.number} has no Matmul with ReLU")
    if word and product(word.shape) != ONE and not is_row(word, sums):
        raise Unsupported("Matmul takes one quant word, or one for each column")

    def holders(nodes: Sequence[Node]) -> list[DType]:
        choices = {F32: (F16, BF16, F32), I32: (I8, I32)}.get(sums.dtype, ())
        own = [narrowest(node).dtype for node in nodes]
        return sorted((x for x in choices if all(map(x.holds, own))), key=lambda x: x not in own)

    for operand in holders(sums.operands[:2]):
        for bias in holders([epilogue.bias]) if epilogue.bias else [None]:
            if any(form.takes(operand, bias, result, word is not None) for form in arch.matmuls):
                return operand, bias
    operands = " and ".join(dict.fromkeys(str(narrowest(x).dtype) for x in sums.operands[:2]))
    raise Unsupported(f"{arch.number} has no Matmul from {operands} operands to {result}")


class ProductMaker:
    """`stored` has a tensor computed into the workspace, and gives the view of that."""

    def __init__(
        self, tracer: Tracer, target: Target, stored: Callable[[Node], Node], refusals: list[str]
    ) -> None:
        self._tracer, self._arch, self._stored = tracer, target.arch, stored
        self._refusals, self._is_on = refusals, target.tier == "library"

    def prepared(self, roots: Sequence[Node]) -> tuple[list[Node], list[Size]]:
        """With each product in a form that the cube unit takes. The sizes bound their positions."""
        return narrowed(
            prepared(roots, self._tracer.facts, lambda x: self._is_on and self.takes(x))
        )

    def chosen(
        self, roots: Sequence[Node], views: Mapping[Node, Node]
    ) -> dict[Node, tuple[Epilogue, Node | None]]:
        """The longest epilogues that the chip takes, by their results, with the view to write."""
        found: dict[Node, tuple[Epilogue, Node | None]] = {}
        for epilogue in (each for each in epilogues(roots) if each.sums not in found):
            if not self._is_on or self._is_for_vectors(epilogue.sums):
                continue
            try:
                _dtypes_for(epilogue, self._arch)
            except Unsupported:
                if epilogue.result is not epilogue.sums or not self.takes(epilogue.sums):
                    continue
            view = None if epilogue.is_clipped else views.get(epilogue.result)
            found[epilogue.sums] = (
                epilogue,
                view if view and self._can_write(epilogue, view) else None,
            )
        return {epilogue.result: (epilogue, view) for epilogue, view in found.values()}

    def takes(self, sums: Node) -> bool:
        try:
            _dtypes_for(Epilogue(sums, sums), self._arch)
        except Unsupported as why:
            self._refusals.append(f"{why}, so the vector unit multiplies, which is slow")
            return False
        return True

    def in_memory(self, sums: Node, factor: Node) -> Node:
        """An operand of a product, as a view of what the cube unit can take."""
        with suppress(Unsupported):
            dtype, _ = _dtypes_for(Epilogue(sums, sums), self._arch)
            view = self._operand(tensors.cast(narrowest(factor), dtype), True, True)
            return tensors.exactly(view, factor.dtype)
        return factor

    def _is_for_vectors(self, sums: Node) -> bool:
        """Whether it has windows and one filter, so that writing those out would cost more."""
        if isinstance(sums.primitive, Ragged):
            return False
        a, b = sums.operands
        once = [b] * (a.shape[-2] == ONE) + [a] * (b.shape[-1] == ONE)
        steps = walk(once, lambda x: x.operands if isinstance(x.primitive, (*VIEWS, Cast)) else ())
        return any(isinstance(x.primitive, Windows) for x in steps)

    def _can_write(self, epilogue: Epilogue, view: Node) -> bool:
        c, arch = matrix_of(self._tracer, view, self._index(view.shape)), self._arch
        if not c or c.is_transposed or not c.strip:
            return bool(c and not c.is_transposed)
        widths = {F32: (16, *[8] * arch.has_channel_split), I8: (32,)}.get(view.dtype, (16,))
        return c.strip in widths and (arch.matmul_relu == "config" or not epilogue.has_relu)

    def product(
        self, epilogue: Epilogue, view: Node, word: Node | None, masks: list[Mask]
    ) -> Product:
        """`word` is the epilogue's, if the host can work that out. `masks` hide its result."""
        operand, bias_dtype = _dtypes_for(epilogue, self._arch)
        given, is_ragged = epilogue.sums.operands, isinstance(epilogue.sums.primitive, Ragged)
        a, b = (tensors.cast(narrowest(x), operand) for x in given[:2])
        a = self._operand(a, not (operand is I8 and self._arch.matmul_uses_ub), not is_ragged)
        b = self._operand(b, may_transpose=True, may_be_nz=not is_ragged)
        zeros = [*masks_before(given[0])]
        if product(b.shape[:-2]) == ONE and not (is_ragged or masks or zeros):
            # One tall product reads `b` far less often than a batch of short ones does.
            tall = [tensors.reshaped(x, [product(x.shape[:-1]), x.shape[-1]]) for x in (a, b, view)]
            if all(matrix_of(self._tracer, x, self._index(x.shape)) for x in tall):
                a, b, view = tall
        lead = given[2].shape if is_ragged else view.shape[:-2]
        *batch, row, column, inner = self._axes([*lead, *view.shape[-2:], a.shape[-1]])
        extents = {axis: self._tracer.domains.extents[axis] for axis in (*batch, row, column)}
        first, second, result = (
            matrix_of(self._tracer, x, tuple(map(Size.of, (*batch, *axes))))
            for x, axes in ((a, (row, inner)), (b, (inner, column)), (view, (row, column)))
        )
        assert first
        assert second
        assert result
        bias = words = None
        if epilogue.bias and bias_dtype:
            bias = self._row(tensors.cast(narrowest(epilogue.bias), bias_dtype), column)
        if epilogue.word and not word:
            words = self._row(epilogue.word, column)
        is_plain = not (is_ragged or self._arch.matmul_uses_ub)
        return Product(
            (),
            (),
            first,
            second,
            result,
            bias,
            words or word,
            is_per_column=bool(epilogue.word and product(epilogue.word.shape) != ONE),
            has_relu=epilogue.has_relu,
            saturates=epilogue.saturates,
            batch=tuple(batch),
            row=row,
            column=column,
            extents=extents,
            depth=a.shape[-1],
            inner=inner,
            ends=self._row(given[2], batch[0]) if is_ragged else None,
            has_groups_of_terms=is_ragged and view.type.rank == 3,
            hides_block=self._slack(masks * is_plain, [*batch, row, column], "column"),
            hides_terms=self._slack(zeros * is_plain, [*batch, row, inner], "term"),
        ).with_accesses(lambda access: access)

    def _slack(self, masks: Sequence[Mask], axes: Sequence[str], across: str) -> Size | None:
        """Of the block that has `$rows` from `$row` on, and so on."""
        names = {axes[-2]: "$row", axes[-1]: f"${across}"}

        def along(axis: str) -> Span:
            if name := names.get(axis):
                return Span(Size.of(name), Size.of(name) + Size.of(f"{name}s") - 1, ONE)
            return Span.at(Size.of(f"$at_{axis[1:]}"))

        slacks = []
        for condition, truth in masks:
            index = broadcast_index(tuple(map(Size.of, axes)), condition.shape)
            with suppress(Unfusable, Refinement):
                slacks.append(slack_of(self._tracer.element(condition, index), truth, along))
        return combined(larger, slacks)

    def _axes(self, shape: Sequence[Size]) -> list[str]:
        axes: list[str] = []
        for size in shape:
            axes.append(self._tracer.domains.axis(size, axes))
        return axes

    def _index(self, shape: Shape) -> Shape:
        return tuple(map(Size.of, self._axes(shape)))

    def _operand(self, node: Node, may_transpose: bool, may_be_nz: bool) -> Node:
        matrix = matrix_of(self._tracer, node, self._index(node.shape))
        if not matrix or (matrix.is_transposed and not may_transpose):
            return self._stored(node)
        is_taken = not matrix.strip or (may_be_nz and matrix.strip == per_block(node.dtype))
        return node if is_taken else self._stored(node)

    def _row(self, node: Node, column: str) -> Access:
        row, index = tensors.reshaped(node, [ONE, product(node.shape)]), (ZERO, Size.of(column))
        matrix = matrix_of(self._tracer, row, index)
        if not matrix or matrix.strip or matrix.is_transposed:
            matrix = matrix_of(self._tracer, self._stored(row), index)
        assert matrix
        return matrix.access


def with_operands(epilogue: Epilogue, new: Callable[[Node], Node]) -> Epilogue:
    sums = replace(epilogue.sums, operands=tuple(map(new, epilogue.sums.operands)))
    bias, word = (x and new(x) for x in (epilogue.bias, epilogue.word))
    return replace(epilogue, sums=sums, bias=bias, word=word)
