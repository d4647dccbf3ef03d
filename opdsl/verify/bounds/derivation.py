"""An output's bounds, worked out from the spec in its manifest and the case's input files."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Cast
from opdsl.ir.primitives.indexing import Argsort, Combine, Scatter
from opdsl.ir.primitives.iteration import Result, with_bodies
from opdsl.ir.primitives.movement import View
from opdsl.ir.primitives.reductions import term_count
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Case
from opdsl.numerics.dtypes import F32, F64
from opdsl.numerics.summation import SPREAD, ceiling, epsilon
from opdsl.verify.bounds.equivalent_forms import with_other_groupings, with_written_constants
from opdsl.verify.bounds.intervals import Precision
from opdsl.verify.bounds.loops import with_measured_loops
from opdsl.verify.bounds.marks import Either, Search, marked
from opdsl.verify.bounds.operand_roundings import with_each_rounding
from opdsl.verify.bounds.propagation import Plan, Propagation, check_memory
from opdsl.verify.bounds.rules import (
    MOVING,
    ErrorRules,
    Guarded,
    Unguarded,
    data_operands,
    sure_ulps,
)
from opdsl.verify.bounds.substitution import Substitution
from opdsl.verify.files.cases import ListedFile, RecordedCase
from opdsl.verify.files.integrity import check_intact, checked_case

_LONG_SUM = 1 << 20  # terms


class Derivation:
    """Nothing is parsed, read or computed until it is asked for."""

    def __init__(self, case: RecordedCase, output: ListedFile) -> None:
        self.case = case
        self._output = output
        self._guarded = Guarded()

    @functools.cached_property
    def _checked(self) -> Case:
        return checked_case(self.case, self._output)

    @functools.cached_property
    def _root(self) -> Node:
        port = next(p for p in self._checked.program.ports if p.name == self._output.tensor)
        shape = self._output.layout.shape
        return (port.cut_to(shape[port.length_axis]) if port.length else port).value

    def check(self) -> None:
        """That the case is the one that its spec describes."""
        _ = self._checked

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """In core primitives, with the output last."""
        return walk(expand([self._root]))

    @functools.cached_property
    def _steps(self) -> list[Node]:
        return with_bodies(self.nodes)

    @functools.cached_property
    def _marked(self) -> list[Node]:
        return walk([marked(self._root)])

    @functools.cached_property
    def bindings(self) -> Bindings:
        tensors = {}
        for name in {n.primitive.tensor for n in self.nodes if isinstance(n.primitive, Tensor)}:
            check_intact(self.case, file := self.case.files[name])
            tensors[name] = file.layout.recover(file.read())
        return replace(self._checked.bindings, tensors=tensors)

    @functools.cached_property
    def only_moves(self) -> bool:
        """Whether every bit of the output is one of an input or a constant."""
        sources = walk(self.nodes[-1:], data_operands)
        return all(_keeps_bits(node) for node in sources)

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether the golden is the only right result, which its graph alone can show."""
        computes = (_rounds(node) and not isinstance(node.primitive, Cast) for node in self._steps)
        return not (any(computes) or self.ranks)

    @functools.cached_property
    def ranks(self) -> bool:
        return any(isinstance(node.primitive, Argsort | Search) for node in self._marked)

    @functools.cached_property
    def narrows_twice(self) -> bool:
        return sum(_rounds(node) and node.dtype.bits < 32 for node in self._steps) > 1

    @functools.cached_property
    def _coarsest(self) -> float:
        return max((epsilon(node.dtype) for node in self._steps if _rounds(node)), default=0)

    @property
    def usual_error(self) -> float:
        """Relative, where nothing cancels: the coarsest rounding, or that of a very long sum."""
        return max(self._coarsest, SPREAD * math.sqrt(_LONG_SUM) * self.precision.epsilon)

    @functools.cached_property
    def precision(self) -> Precision:
        """The chips have no f64, so only an f64 output is held to it."""
        coarsest = self._coarsest
        working = F64 if self._root.dtype is F64 and coarsest < epsilon(F32) else F32
        return Precision(epsilon(working), ceiling(coarsest))

    @functools.cached_property
    def sure_ulps(self) -> int:
        # Only a wide float has any, and the graph is not expanded for another.
        is_wide = self._root.dtype in (F32, F64)
        return sure_ulps(self.nodes, self._checked.bindings) if is_wide else 0

    @functools.cached_property
    def longest_sum(self) -> int:
        return max(term_count(node, self._checked.bindings) for node in self._steps)

    @functools.cached_property
    def last_narrowing(self) -> tuple[Node, Cast] | None:
        for node in reversed(self.nodes):
            if isinstance(node.primitive, Cast) and node.primitive.loses_values(node):
                return node, node.primitive
        return None

    @functools.cached_property
    def largest_size(self) -> int:
        return max(math.prod(self._checked.bindings.sizes(node.shape)) for node in self.nodes)

    def substituting(self, node: Node) -> Substitution:
        check_memory(self.largest_size)
        return Substitution(self.nodes, node, self.bindings)

    @functools.cached_property
    def _written(self) -> Node:
        return with_written_constants(self._marked[-1], self.bindings)

    @property
    def rounds_constants(self) -> bool:
        return any(
            isinstance(node.primitive, Either) for node in with_bodies(walk([self._written]))
        )

    @functools.cached_property
    def written_plan(self) -> Plan:
        """For the steps as the spec has them."""
        return Plan(self._written, self.bindings, self.precision)

    @functools.cached_property
    def regrouped_plan(self) -> Plan:
        """For any grouping of them. That is several times the work."""
        root = with_other_groupings(self._written)
        is_same = root is self._written
        return self.written_plan if is_same else Plan(root, self.bindings, self.precision)

    @functools.cached_property
    def _measured(self) -> Node:
        output = self.case.manifest.read_bytes(), self._output.tensor  # with its inputs' hashes
        return with_measured_loops(self._marked[-1], _rounds, self.bindings, self.precision, output)

    @functools.cached_property
    def _bounded(self) -> Node:
        return with_written_constants(self._measured, self.bindings)

    @functools.cached_property
    def _bounded_plan(self) -> Plan:
        return Plan(self._bounded, self.bindings, self.precision)

    @functools.cached_property
    def propagation(self) -> Propagation:
        return Propagation(self._bounded_plan, self._guarded)

    @property
    def unguarded(self) -> Propagation | None:
        """Wider bounds, if `propagation` has so far held a comparison that could go either way."""
        is_wider = self._guarded.has_held_a_comparison
        return Propagation(self._bounded_plan, Unguarded()) if is_wider else None

    @functools.cached_property
    def regrouped(self) -> Propagation | None:
        if (root := with_other_groupings(self._bounded)) is self._bounded:
            return None
        return Propagation(Plan(root, self.bindings, self.precision), ErrorRules())

    @functools.cached_property
    def by_rounding(self) -> list[Propagation]:
        """Narrower bounds than `propagation`'s, of which a whole result must meet one."""
        roots = (
            with_written_constants(x, self.bindings) for x in with_each_rounding(self._measured)
        )
        plans = (Plan(with_other_groupings(x), self.bindings, self.precision) for x in roots)
        return [Propagation(plan, ErrorRules()) for plan in plans]


def _keeps_bits(node: Node) -> bool:
    match node.primitive:
        case Bitcast() | View() | Scatter(combine=Combine.LAST):
            return True
    return type(node.primitive) in MOVING


def _rounds(node: Node) -> bool:
    return node.dtype.is_float and not (_keeps_bits(node) or isinstance(node.primitive, Result))
