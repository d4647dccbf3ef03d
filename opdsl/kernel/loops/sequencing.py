"""Which tensors lie in memory, and the order of the steps that put them there."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.bodies import Body
from opdsl.ir.primitives.elementwise import Cast, Compare, Where
from opdsl.ir.primitives.movement import Reshape
from opdsl.ir.primitives.reductions import Matmul
from opdsl.ir.primitives.sources import Constant, Iota
from opdsl.ir.program import Program
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.errors import Unfusable, Unsupported
from opdsl.kernel.loops import fusion
from opdsl.kernel.loops.domains import Domains
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import is_known_to_host, rounded_up, smaller
from opdsl.kernel.loops.matrices import is_swap, swapped
from opdsl.kernel.loops.nest import Memory, Step, Store
from opdsl.kernel.loops.preparing import holder_of
from opdsl.kernel.loops.storing import stores_of
from opdsl.kernel.loops.tallies import tally_of
from opdsl.kernel.loops.tensors import (
    InMemory,
    Strided,
    made,
    reshaped,
    sliced,
    sliced_from,
    uses_in,
)
from opdsl.kernel.loops.tracing import Tracer
from opdsl.kernel.loops.turns import apart
from opdsl.kernel.target.chips import per_block
from opdsl.numerics.dtypes import DType
from opdsl.support.names import distinct

_MOST_LISTED = 4096  # elements that an estimate works out


class Sequencer:
    def __init__(self, program: Program) -> None:
        self._kept: dict[Node, Memory] = {}
        self.tracer = Tracer(Domains(Facts(program)), self._kept)
        self._names = {port.name for port in program.ports}
        self._makers: dict[str, Callable[[], list[Step]]] = {}  # of each memory that is written
        self._narrowed: dict[Node, Node] = {}  # what is cheaper to keep in place of each
        self._tables: set[Node] = set()  # the matrices whose rows are gathered
        self._aligned: set[Memory] = set()  # theirs, which have room after each row
        self._made: set[str] = set()
        self._tallied: dict[Memory, Node] = {}  # the reduction that each holds
        self._outputs: dict[Node, Memory] = {}
        self.counts: dict[str, Node] = {}  # what a memory will hold, if dims and attrs settle that

    def keep(self, nodes: Iterable[Node]) -> bool:
        """Has them computed into memory. False if all were already."""
        wanted = (x if (y := self._narrowed.get(x, x)) in self._kept else y for x in nodes)
        new = [node for node in dict.fromkeys(wanted) if node not in self._kept]
        for node in new:
            if not (memory := self._outputs.get(node)):
                memory = self._workspace(node, holder_of(node.dtype))
                memory = self._with_aligned_rows(memory) if node in self._tables else memory
                self._write(node, memory)
            self._kept[node] = memory
            self.tracer.forget()
        return bool(new)

    def _workspace(self, node: Node, dtype: DType, *lead: Size) -> Memory:
        name = self._fresh_name(node.name or "temporary")
        return Memory(name, dtype, (*lead, *self.tracer.facts.shape(node.shape)), "workspace")

    def _with_aligned_rows(self, table: Memory) -> Memory:
        """A copy that starts inside a block is slower. Rows shorter than one stay together."""
        (count, length), block = table.shape, per_block(table.dtype)
        pitch = length + (rounded_up(length, block) - length) * smaller(length // block, 1)
        if pitch.constant is None:
            pitch = self.tracer.facts.named("rowPitch", pitch, length * 2)
        self._aligned.add(aligned := replace(table, shape=(count, pitch)))
        return aligned

    def _fresh_name(self, wanted: str) -> str:
        (name,) = distinct([wanted], beside=self._names)
        self._names.add(name)
        return name

    def _in_memory(self, node: Node) -> Memory:
        if isinstance(node.primitive, InMemory):
            return node.primitive.memory
        self._write(node, memory := self._workspace(node, node.dtype))
        if node.shape and not node.dtype.is_float and all(map(_lists_sizes, walk([node]))):
            self.counts[memory.name] = node
        return memory

    def _in_memory_at(self, node: Node, strides: Shape, room: Size) -> Memory:
        memory = replace(self._workspace(node, node.dtype), shape=(room,))
        view = made(Strided(node.shape, strides, ZERO), view_of(memory))
        self._makers[memory.name] = functools.partial(self._stages, node, view)
        return memory

    def _fixed(self, body: Body, operands: Mapping[Node, Node]) -> dict[Node, Node]:
        """The views from which a loop reads these operands, which are given by their parameters.

        The cube unit takes a transposed factor for free, and in fewer runs.
        """
        steps = walk(inner := expand([*body.results, *filter(None, [body.condition])]))
        rights = Counter(x.operands[1] for x in steps if type(x.primitive) is Matmul)
        uses = uses_in(inner)
        factors = {x for x in operands if rights[x] == uses[x] and is_swap(operands[x])}
        held = [swapped(node) if x in factors else node for x, node in operands.items()]
        views = zip(operands, self._read_back(held), strict=True)
        return {x: swapped(view) if x in factors else view for x, view in views}

    def _read_back(self, nodes: Sequence[Node]) -> list[Node]:
        """As views of memories. Slices of one tensor share its memory."""
        wholes = [sliced_from(x) for x in nodes]
        counts = Counter(wholes)
        views = {x: self._table_view(x) for x, count in counts.items() if count > 1}

        def view(node: Node) -> Node:
            return views.get(node) or replace(node, operands=(view(*node.operands),))

        def alone(node: Node) -> Node:
            is_reshaped = isinstance(node.primitive, Reshape) and node.dtype.bits >= 8
            is_there = is_reshaped and isinstance(node.operands[0].primitive, InMemory)
            return node if is_there else view_of(self._in_memory(node))

        return [
            view(x) if whole in views else alone(x) for x, whole in zip(nodes, wholes, strict=True)
        ]

    def _table_view(self, node: Node) -> Node:
        if isinstance(node.primitive, InMemory) or node.type.rank != 2 or node.dtype.bits < 8:
            return view_of(self._in_memory(node))
        self._write(node, memory := self._with_aligned_rows(self._workspace(node, node.dtype)))
        return _leading_part(memory, node)

    def _write(self, node: Node, memory: Memory) -> None:
        view = _leading_part(memory, node) if memory in self._aligned else view_of(memory)
        self._makers[memory.name] = functools.partial(self._stages, node, view)

    def _stages(self, node: Node, destination: Node) -> list[Step]:
        """One for each store, yet to be fused."""
        tracer = self.tracer
        while True:
            home = InMemory(self._kept.get(node))  # type: ignore[arg-type]
            is_kept_there = sliced_from(destination).primitive == home
            try:
                tallies = self._tallies(destination)
                stores = tallies or stores_of(tracer, node, destination, is_kept_there)
                elements = [x for store in stores for x in fusion.misplaced(store, tracer.free)]
                unfused = [tracer.origins[each] for each in elements]
            except Unfusable as unfusable:
                stores, unfused = [], list(unfusable.nodes)
            if not self.keep(unfused):
                break
        if unfused and not stores:
            step = unfused[0]
            raise Unsupported(f"no code is generated for `{step.primitive.name}`", step)
        return [fusion.stage_of([store], tracer.free, tracer.domains.extents) for store in stores]

    def _tallies(self, destination: Node) -> list[Store]:
        view = destination.primitive
        if not (isinstance(view, InMemory) and (node := self._tallied.get(view.memory))):
            return []
        return [*filter(None, [tally_of(self.tracer, node, reshaped(destination, node.shape))])]

    def _sequence(self, names: Iterable[str], last: Sequence[Step] = ()) -> list[Step]:
        """The steps that make these memories, each after those that it reads from."""
        return fusion.fused(self._unfused(names, last), self.tracer.free)

    def _turn(
        self,
        turn: str,
        last: Sequence[Step],
        test: Sequence[Step] = (),
        carried: Sequence[Memory] = (),
    ) -> tuple[list[Step], tuple[Step, ...]]:
        """The same for a loop's body: what no turn changes, and the rest."""
        once, body = (
            fusion.fused(x, self.tracer.free, carried)
            for x in apart(self._unfused((), last), turn, test)
        )
        return once, tuple(body)

    def _unfused(self, names: Iterable[str], last: Sequence[Step]) -> list[Step]:
        made: dict[str, list[Step]] = {}

        def sources(name: str) -> list[str]:
            if name not in made:
                is_due = name in self._makers and name not in self._made
                self._made.add(name)
                made[name] = self._makers[name]() if is_due else []
            return [
                x for x in _reads(made[name]) if x not in self._made or (x in made and x != name)
            ]

        order = walk([*names, *_reads(last)], sources)
        return [*(step for name in order for step in made[name]), *last]


def _lists_sizes(node: Node) -> bool:
    """As do the steps that make the ends of a product's groups from a list of dims."""
    if isinstance(step := node.primitive, Constant):
        return all(is_known_to_host(x) for x in step.values if isinstance(x, Size))
    is_short = (product(node.shape).constant or _MOST_LISTED + 1) <= _MOST_LISTED
    return is_short and isinstance(step, Iota | Compare | Where | Reshape | Cast)


def _leading_part(aligned: Memory, table: Node) -> Node:
    return sliced(view_of(aligned), 1, ZERO, table.shape[1])


def _reads(steps: Sequence[Step]) -> list[str]:
    own = {memory.name for step in steps for memory in step.writes}
    return list(dict.fromkeys(x.name for step in steps for x in step.reads if x.name not in own))


def view_of(memory: Memory) -> Node:
    return made(InMemory(memory))


def row_of(memory: Memory, at: Size) -> Node:
    return reshaped(sliced(view_of(memory), 0, at, ONE), memory.shape[1:])
