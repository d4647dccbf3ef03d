"""Finds where the tensors of a product lie as matrices, and has those stored that lie nowhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.matrices import Matrix, matrix_of, swapped, was_transposed
from opdsl.kernel.loops.nest import Access, Memory
from opdsl.kernel.loops.tensors import InMemory
from opdsl.kernel.loops.tracing import Tracer
from opdsl.kernel.target.chips import per_block


@dataclass(frozen=True)
class Factors:
    tracer: Tracer
    stored: Callable[[Node], Node]  # has a tensor computed into the workspace, and gives its view
    stored_at: Callable[[Node, Shape, Size], Memory]  # the same at some strides, in so much room
    has_own_code: bool  # for the cube unit, and not just the vendor's Matmul

    def lies(self, view: Node, has_runs: bool) -> bool:
        """Whether generated code can read it as it lies, row by row."""
        matrix = matrix_of(self.tracer, view, self.index(view.shape), has_runs)
        return bool(self.has_own_code and matrix and not matrix.strip and view.dtype.bits >= 8)

    def matrix(self, view: Node, *axes: str) -> Matrix:
        matrix = matrix_of(self.tracer, view, tuple(map(Size.of, axes)), has_runs=True)
        assert matrix
        return matrix

    def memory(self, node: Node) -> Memory:
        whole = self.stored(node).primitive
        assert isinstance(whole, InMemory)
        return whole.memory

    def axes(self, shape: Sequence[Size]) -> list[str]:
        axes: list[str] = []
        for size in shape:
            axes.append(self.tracer.domains.axis(size, axes))
        return axes

    def index(self, shape: Shape) -> Shape:
        return tuple(map(Size.of, self.axes(shape)))

    def operand(self, node: Node, may_transpose: bool, may_be_nz: bool) -> Node:
        matrix = matrix_of(self.tracer, node, self.index(node.shape))
        if not matrix and may_transpose and was_transposed(node):
            return swapped(self.stored(swapped(node)))  # the cube unit transposes for free
        if not matrix or (matrix.is_transposed and not may_transpose):
            return self.stored(node)
        is_taken = not matrix.strip or (may_be_nz and matrix.strip == per_block(node.dtype))
        return node if is_taken else self.stored(node)

    def row(self, node: Node, column: str) -> Access:
        row, index = tensors.reshaped(node, [ONE, product(node.shape)]), (ZERO, Size.of(column))
        matrix = matrix_of(self.tracer, row, index)
        if not matrix or matrix.strip or matrix.is_transposed:
            matrix = matrix_of(self.tracer, self.stored(row), index)
        assert matrix
        return matrix.access
