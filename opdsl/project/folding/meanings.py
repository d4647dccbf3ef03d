"""What a program does to flat memory, in a form that makes `==` a proof.

Each step is described by how it maps the row-major elements of its operands. A reshape then says
nothing, nor does an axis of size 1, and neighbouring axes that a step treats alike are one.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.composites import Call, sources_of
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives import indexing, movement, reductions, sources
from opdsl.ir.primitives.bodies import Body, Parameter
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.lengths import with_shape_reports
from opdsl.kernel.loops.indices import substituted
from opdsl.kernel.loops.tensors import made

_TRUE = 0
_POSITIVE = ((ONE, "<="), (ZERO, "<"))


class Meanings:
    """Only the meanings that one of these gives can be compared."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {True: _TRUE}
        self._plain_nodes: dict[Node, Node] = {}

    def of(self, program: Program, values: Mapping[str, Size] | None = None) -> Hashable:
        """With `values` in the place of some of its dims."""
        self._size = functools.cache(lambda x: substituted(x, values) if values else x)
        self._known: dict[Node, int] = {}
        conditions = [x.condition for x in program.requirements if x.binds_kernel and x.binds_cases]
        terms = walk(conditions, lambda x: x.operands if _is_conjunction(x) else ())
        required = {_TRUE}.union(*(self._required(x) for x in terms if not _is_conjunction(x)))
        ports = (x for x in with_shape_reports(program).ports if x.role is not Role.EXTRA)
        return (*map(self._port, ports), frozenset(required), *program.attrs.items())

    def _required(self, condition: Node) -> Iterable[Hashable]:
        """A product is at least 1 if no factor is 0, so each factor counts by itself."""
        match condition.primitive:
            case sources.Relation(left, relation, right) if (left, relation) in _POSITIVE:
                if len((size := self._size(right)).terms) == 1 and size.is_at_least(0):
                    ((factors, _),) = size.terms
                    if all(Size.of(factor).is_at_least(0) for factor in factors):
                        return factors
        return self._all([condition])

    def _port(self, port: Port) -> Hashable:
        stored = port.storage.stored
        row = self._shape(stored)[-1:] * (stored.dtype.bits < 8)  # each row starts a byte
        values = self._all([stored, port.value] if port.role is Role.OUTPUT else [stored])
        files = port.file, port.actual, *(name for name, _ in port.sharers)
        return port.role, port.updates, port.length_axis, files, row, values

    def _all(self, roots: Iterable[Node]) -> tuple[int, ...]:
        roots, known = list(map(self._plain, roots)), self._known
        for node in walk(roots, lambda x: () if x in known else x.operands):
            if node not in known:
                known[node] = self._number(node, [known[x] for x in node.operands])
        return tuple(known[root] for root in roots)

    def _plain(self, root: Node) -> Node:
        """Without library calls, and with no transposes around a slice just to name its axis."""
        plain = self._plain_nodes
        for node in walk([root], lambda x: () if x in plain else sources_of(x)):
            if node not in plain:
                operands = tuple(plain[x] for x in sources_of(node))
                is_call = isinstance(node.primitive, Call)
                plain[node] = (
                    operands[0] if is_call else _turned_last(replace(node, operands=operands))
                )
        return plain[root]

    def _number(self, node: Node, operands: Sequence[int]) -> int:
        if isinstance(node.primitive, movement.Reshape) or not (step := self._step(node)):
            return operands[0]
        if step is True or (node.primitive == Elementwise("|") and _TRUE in operands):
            return _TRUE
        dtype = None if isinstance(node.primitive, Loop | Scan) else node.dtype
        return self._numbers.setdefault((step, dtype, *operands), len(self._numbers))

    def _shape(self, node: Node) -> Shape:
        return tuple(map(self._size, node.shape))

    def _step(self, node: Node) -> Hashable:
        """None if it gives its first operand, and True if it is a condition that holds."""
        step, size = node.primitive, self._size
        shapes = tuple(map(self._shape, (*node.operands, node)))
        changes = shapes[0] != shapes[-1]
        match step:
            case _ if step.is_pointwise:
                return step, _runs(shapes)
            case sources.Tensor(name) | Parameter(name):
                return name, product(shapes[0])
            case sources.Attribute():
                return step
            case sources.Constant(values):  # as text, -0.0 differs from 0.0 and NaN equals NaN
                return "constant", *(repr(size(x) if isinstance(x, Size) else x) for x in values)
            case sources.Iota():
                return "iota", shapes
            case sources.Relation(left, relation, right):
                left, right = size(left), size(right)
                return _holds(left, relation, right) or (left, relation, right)
            case movement.Broadcast() | movement.Expand() | movement.Pad():
                is_same = _squeezed(shapes[0]) == _squeezed(shapes[1])
                return None if is_same else (isinstance(step, movement.Pad), _runs(shapes))
            case movement.Insert(corner):
                moved = {a: at for a, at in enumerate(map(size, corner)) if at != ZERO}
                return ("insert", _runs(shapes, moved)) if changes else None
            case movement.Slice(axis, start, _, stride):
                part = size(start), stride
                is_whole = part == (ZERO, 1) and not changes
                return None if is_whole else ("slice", _runs(shapes, {axis: part}))
            case movement.Windows(axis, length, apart, dilation):
                window = size(length), size(apart), size(dilation)
                return "windows", _runs(shapes[:1], {axis: window})
            case movement.Transpose(axes):
                return _permutation(shapes[0], axes)
            case reductions.Reduce(combine):
                is_same = combine in ("max", "min") and not changes
                return None if is_same else (replace(step, axes=()), _runs(shapes))
            case reductions.Matmul():
                return step, _runs(shapes, {-2: "rows", -1: "columns"})
            case movement.View() | indexing.SearchSorted():
                return step, _runs(shapes, {-1: "along"})
            case (
                movement.Concat()
                | reductions.Cumsum()
                | indexing.Argsort()
                | indexing.Gather()
                | indexing.Scatter()
            ):
                return replace(step, axis=0), _runs(shapes, {step.axis: "along"})
            case Scan():
                return "scan", self._body(step.body), _runs(shapes[:-1], {step.axis: "along"})
            case Loop():
                return "loop", self._body(step.body), step.rows and size(step.rows)
            case Result(index):
                return "result", index
            case reductions.GroupedMatmul():
                return step, shapes
        return object()  # like no other step

    def _body(self, body: Body) -> Hashable:
        return body.feeds, self._all(body.results), self._all(filter(None, [body.condition]))


def _holds(left: Size, relation: str, right: Size) -> bool:
    gap = (left - right).constant
    return gap is not None and bool(sources.RELATIONS[relation](gap, 0))


def _turned_last(node: Node) -> Node:
    match node.primitive, *(x.primitive for x in node.operands):
        case movement.Transpose(outer), movement.Transpose(inner):
            both = tuple(inner[axis] for axis in outer)
            return made(movement.Transpose(both), *node.operands[0].operands)
        case movement.Slice(axis) as part, movement.Transpose(axes) as turn:
            return made(turn, made(replace(part, axis=axes[axis]), *node.operands[0].operands))
    return node


def _is_conjunction(node: Node) -> bool:
    return node.primitive == Elementwise("&")


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != ONE)


def _runs(shapes: Sequence[Shape], roles: Mapping[int, Hashable] | None = None) -> Hashable:
    """The shapes' axes, lined up at their ends. Those without a role merge where they can."""
    rank = max(map(len, shapes))
    columns = list(zip(*((ONE,) * (rank - len(x)) + x for x in shapes), strict=True))
    roles = {axis % rank: role for axis, role in (roles or {}).items()}

    def kind(axis: int) -> Hashable:
        is_plain = axis not in roles and len({*columns[axis], ONE}) == 2
        return tuple(size == ONE for size in columns[axis]) if is_plain else axis

    kept = (axis for axis in range(rank) if axis in roles or _squeezed(columns[axis]))
    runs = (list(run) for _, run in itertools.groupby(kept, kind))
    return tuple(
        (roles.get(run[0]), *map(_product, zip(*(columns[axis] for axis in run), strict=True)))
        for run in runs
    )


_product = functools.lru_cache(maxsize=4096)(product)


def _permutation(shape: Shape, axes: Sequence[int]) -> Hashable:
    """The runs of axes that stay together: the size of each, and its place in the operand."""
    kept = [axis for axis, size in enumerate(shape) if size != ONE]
    order = [kept.index(axis) for axis in axes if axis in kept]
    runs = [
        [place for _, place in run]
        for _, run in itertools.groupby(enumerate(order), lambda pair: pair[1] - pair[0])
    ]
    moved = ((product(shape[kept[x]] for x in run), sorted(runs).index(run)) for run in runs)
    return ("transpose", *moved) if len(runs) > 1 else None
