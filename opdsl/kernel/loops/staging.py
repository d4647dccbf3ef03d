"""Turns a program into steps. What cannot fuse gets its own, and a place in the workspace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.composites import expand, sources_in
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.indexing import Argsort, Gather
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.movement import Broadcast, Pad, Reshape, Transpose, View
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.errors import Unsupported
from opdsl.kernel.loops import fusion, tensors
from opdsl.kernel.loops.boxes import Stored
from opdsl.kernel.loops.folding import folded
from opdsl.kernel.loops.forwarding import forwarded
from opdsl.kernel.loops.halves import with_equal_halves
from opdsl.kernel.loops.joins import without_joins
from opdsl.kernel.loops.lining import Lined, lined
from opdsl.kernel.loops.masks import masks_after
from opdsl.kernel.loops.nest import Delegated, Memory, Repeat, Stage, Step, names_of
from opdsl.kernel.loops.pairing import paired
from opdsl.kernel.loops.panels import regions_of, sources_of
from opdsl.kernel.loops.pieces import in_pieces
from opdsl.kernel.loops.pipelines import Pipeliner, peeled
from opdsl.kernel.loops.products import ProductMaker, with_operands
from opdsl.kernel.loops.records import unrolled
from opdsl.kernel.loops.rescues import unmet_rescues
from opdsl.kernel.loops.resweeping import in_sweeps
from opdsl.kernel.loops.sequencing import row_of, view_of
from opdsl.kernel.loops.tallies import last_reductions
from opdsl.kernel.loops.tensors import InMemory, made
from opdsl.kernel.loops.tracing import Tracer
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import BOOL, I32, I64

_DEEPEST = 150  # steps in one stage. A longer chain would leave no room for its tiles


def memory_of(port: Port) -> Memory:
    stored = port.storage.stored
    role = "input" if port.role is Role.INPUT else "output"
    return Memory(port.name, stored.dtype, stored.shape, role)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Work:
    stored: Mapping[Stored, Node]  # the contents of each memory that generated code writes
    sources: Mapping[Node, Node]  # the step of the program that each node is part of
    holes: Sequence[Delegated]  # which write the other memories


class Stager(Pipeliner):
    """Call `keep` for whatever a later level cannot fuse, and ask for `steps` again."""

    def __init__(self, program: Program, target: Target, work: Work) -> None:
        super().__init__(program)
        self.target = target
        self.refusals: list[str] = []
        self.position_bounds: list[Size] = []
        self._cube = ProductMaker(
            self.tracer,
            target,
            lambda x: view_of(self._in_memory(x)),
            self._in_memory_at,
            self.refusals,
        )
        self._results = [port.name for port in program.ports_of(Role.OUTPUT)]
        self._sources: dict[Node, Node | None] = dict(work.sources)

        for hole in work.holes:
            self._names |= names_of(hole.writes)
            self._makers |= dict.fromkeys(
                names_of(hole.writes), functools.partial(self._hole, hole)
            )
        self._names |= {tensor.memory.name for tensor in work.stored}
        values = self._lowered([*work.stored.values()], [*work.stored])
        for tensor, value in zip(work.stored, values, strict=True):
            if tensor.memory.name in self._makers:
                continue
            self._write(value, memory := tensor.memory)
            if value.dtype.bits >= 8:
                self._outputs.setdefault(value, memory)

    @property
    def tallies(self) -> list[Node]:
        """The reductions that may be such."""
        return last_reductions([*self._outputs]) if self.target.arch.has_vector_cores else []

    def tally(self) -> None:
        """Before any steps are asked for."""
        outputs = {tensors.unshaped(value): memory for value, memory in self._outputs.items()}
        uses = tensors.uses_in([*self._outputs])
        for node in self.tallies:
            if node not in outputs or uses[node] > 1:
                self._narrowed.pop(node, None)
                self.keep([node])
            self._tallied[self._kept.get(node) or outputs[node]] = node

    def steps(self) -> list[Step]:
        arch = self.target.arch
        for node in () if arch.sorts else self._sources:
            if isinstance(node.primitive, Argsort):
                raise Unsupported(f"{arch.number} has no instruction that sorts records", node)
        while True:
            count, self._made = len(self._kept), set()
            steps = self._sequence(self._results)
            if len(self._kept) == count:
                again = fusion.repeated(steps, self.tracer.origins)
                # What is kept in place of a reduction hides the reductions inside it.
                self.keep([node for node in again if node not in self._kept][-1:])
            if len(self._kept) == count:
                self.tracer.shared_orders.update(
                    orders := fusion.sorted_again(steps, self.tracer.orders)
                )
                self.keep(orders)
            if len(self._kept) == count and self.target.arch.meets:
                self.keep(fusion.crowding(steps, self.tracer.origins))
            if len(self._kept) == count:
                # Stages that walk one tensor in different shapes may be alike once folded.
                joined = fusion.fused(list(map(self._folded, steps)), self.tracer.free)
                joined = forwarded(list(map(self._folded, joined)), self.tracer)
                joined = with_equal_halves(joined, self.tracer)
                joined = [self._changed(unrolled, step) for step in joined]
                return paired([self._changed(in_pieces, step) for step in joined])

    def linings(self, steps: Sequence[Step]) -> dict[Step, Lined]:
        """Of those that have one, on a chip that can run it."""
        arch = self.target.arch
        found = (
            lined(x, self.tracer, self._fresh_name) for x in steps if arch.meets and arch.splits
        )
        return {each.direct: each for each in found if each}

    def source_of(self, step: Node | None) -> Node | None:
        """The step of the program that an element or a tensor is part of, or else comes after."""
        tensor = step and self.tracer.origins.get(step, step)
        while tensor and tensor not in self._sources:
            tensor = next(iter(tensor.operands), None)
        return tensor and self._sources[tensor]

    def _hole(self, hole: Delegated) -> list[Step]:
        self._made |= names_of(hole.writes)
        return [hole]

    def _lowered(self, roots: Sequence[Node], ports: Sequence[Stored] = ()) -> list[Node]:
        """For the tracer. Whatever is a step by its nature has become a view of a memory.

        The roots are those of a loop's body, or else the stored tensors of `ports`.
        """
        has_blocks = ports and self.target.arch.has_vector_cores
        roots = self._for_blocks(roots, without_joins) if has_blocks else roots
        given = walk(roots)
        lowered, bounds = self._cube.prepared([*roots, *given])
        roots, images = lowered[: len(roots)], lowered[len(roots) :]
        sources = sources_in(dict(zip(given, images, strict=True)))
        self._sources |= {node: self._sources.get(sources[node]) for node in walk(roots)}
        self.position_bounds += bounds
        self.refusals += unmet_rescues(given)
        roots = self._for_blocks(roots, in_sweeps) if has_blocks else roots
        places = {
            x: view_of(port.memory) for x, port in reversed([*zip(roots, ports, strict=False)])
        }
        return self._placed(roots, _plain_views(roots, ports), places, {})

    def _placed(
        self,
        roots: Sequence[Node],
        views: Mapping[Node, Node],
        outputs: Mapping[Node, Node],
        new: dict[Node, Node],
    ) -> list[Node]:
        """A product may write to `views`, and panels to `outputs`. `new` has what is done."""
        given, results = {*new}, dict[Node, list[Node]]()
        depths: dict[Node, int] = {}
        products = self._cube.chosen(roots, views)
        ends = {epilogue.sums: end for end, (epilogue, _) in products.items()}
        regions = regions_of(roots, ends) if outputs and self.target.arch.has_vector_cores else {}
        uses = tensors.uses_in(roots)
        moved = (x for x in outputs if uses[x] == 1)
        outputs = {**outputs, **dict(peeled(x, outputs[x], uses, regions) for x in moved)}
        for node in walk(roots, lambda x: () if x in given else sources_of(x, regions)):
            if node in regions and node not in new:
                new |= self._in_panels(regions[node], new, outputs, self._placed)
            if node in new:
                continue
            same = replace(node, operands=tuple(new[x] for x in node.operands))
            source = self._sources.get(node)
            if node in products:
                epilogue, view = products[node]
                masks = [(new.get(x, x), truth) for x, truth in masks_after(node, roots)]
                same = self._product(with_operands(epilogue, new.__getitem__), view, masks)
            elif isinstance(node.primitive, Loop):
                results[node] = self._loop(node.primitive, same.operands, source)
            elif isinstance(node.primitive, Result) and node.operands[0] in results:
                same = results[node.operands[0]][node.primitive.index]
            elif isinstance(node.primitive, View):
                memory = self._in_memory(same.operands[0])
                same = view_of(replace(memory, dtype=node.dtype, shape=node.shape))
            new[node] = same
            self._sources[same] = source
            depths[same] = 1 + max((depths.get(x, 0) for x in same.operands), default=0)
            if depths[same] > _DEEPEST and same.primitive.is_pointwise:
                self.keep([same])
                depths[same] = 0
        roots = [new[root] for root in roots]
        self._narrowed |= _only_narrowed(roots)
        self._tables |= _tables_of_rows(roots)
        return roots

    def _loop(self, loop: Loop, operands: Sequence[Node], source: Node | None) -> list[Node]:
        """Each carried value has two places in memory. A turn reads one and writes the other."""
        (count, *given), body, carried = operands, loop.body, loop.carried
        turn = Size.of(name := "$" + self._fresh_name("turn"))
        states = [self._workspace(x, x.dtype, Size.of(2)) for x in body.parameters[1 : 1 + carried]]
        rows = [self._workspace(x, x.dtype, loop.rows or ONE) for x in body.results[carried:]]
        constant = dict(zip(body.parameters[1 + carried :], given[carried:], strict=True))
        views = self._fixed(body, {x: y for x, y in constant.items() if not _is_of_settings(y)})
        fixed = [*(constant | views).values()]
        arguments = [
            tensors.cast(tensors.constant(turn, I32), I64),
            *(row_of(state, turn % 2) for state in states),
            *fixed,
        ]
        tests = [_is_any(body.condition)] if body.condition else []
        inner = expand([*body.results, *tests], dict(zip(body.parameters, arguments, strict=True)))
        self._sources |= {node: source for node in walk(inner) if node not in self._sources}
        results = self._lowered(inner)
        condition = self._in_memory(results.pop()) if tests else None
        limit = tensors.size_in(count) or self._in_memory(tensors.cast(count, I64))
        if isinstance(limit, Memory) and _is_of_settings(count):
            self.counts[limit.name] = count
        starts = [(x, row_of(state, ZERO)) for x, state in zip(given, states, strict=False)]
        starts += [(_zeros(each), view_of(each)) for each in rows if tests]
        places = [*(row_of(x, (turn + 1) % 2) for x in states), *(row_of(x, turn) for x in rows)]
        outside = [x.primitive.memory for x in walk(fixed) if isinstance(x.primitive, InMemory)]
        outside += [limit] if isinstance(limit, Memory) else []

        def steps() -> list[Step]:
            self._made |= names_of(states + rows)
            first = [stage for start in starts for stage in self._stages(*start)]
            before = self._sequence([memory.name for memory in outside], first)
            test = self._sequence([condition.name] if condition else [])
            ends = [x for pair in zip(results, places, strict=True) for x in self._stages(*pair)]
            once, turns = self._turn(name, ends, test, states)
            return [*before, *once, Repeat(name, limit, turns, (*test,), condition)]

        self._makers |= dict.fromkeys(names_of(states + rows), steps)
        return [*(row_of(state, turn % 2) for state in states), *map(view_of, rows)]

    def _folded(self, step: Step) -> Step:
        return self._changed(folded, step)

    def _changed(self, change: Callable[[Stage, Tracer], Stage], step: Step) -> Step:
        if isinstance(step, Repeat):
            test, body = (
                tuple(self._changed(change, x) for x in own) for own in (step.test, step.body)
            )
            return replace(step, test=test, body=body)
        return change(step, self.tracer) if isinstance(step, Stage) else step


def _only_narrowed(roots: Sequence[Node]) -> dict[Node, Node]:
    """The tensors whose one use is a cast to fewer bits, with that cast."""
    nodes, uses = walk(roots), tensors.uses_in(roots)
    casts = ((node.operands[0], node) for node in nodes if isinstance(node.primitive, Cast))
    return {x: cast for x, cast in casts if uses[x] == 1 and 8 <= cast.dtype.bits < x.dtype.bits}


def _tables_of_rows(roots: Sequence[Node]) -> set[Node]:
    found = set()
    for node in walk(roots):
        match node.primitive, node.operands:
            case Gather(axis), (part, index) if index.shape[-1:] == (ONE,) != part.shape[-1:]:
                table = tensors.sliced_from(part)
                is_matrix = table.type.rank == 2 and table.shape[1] == node.shape[-1]
                if is_matrix and table.dtype.bits >= 8 and axis < node.type.rank - 1:
                    found.add(table)
    return found


def _plain_views(roots: Sequence[Node], ports: Sequence[Stored]) -> dict[Node, Node]:
    """The place of each output's value in its memory, if its layout only moves and pads it."""
    views: dict[Node, Node] = {}
    for port, value in zip(ports, roots, strict=False):
        steps = port.storage.steps
        if all(isinstance(step.primitive, Reshape | Transpose | Pad) for step in steps):
            value = functools.reduce(lambda x, _: x.operands[0], steps, value)
            views.setdefault(value, port.storage.read_back(view_of(port.memory)))
    return views


def _zeros(memory: Memory) -> Node:
    return made(Broadcast(memory.shape), tensors.constant(0, memory.dtype))


def _is_of_settings(node: Node) -> bool:
    return not any(each.shape or isinstance(each.primitive, InMemory) for each in walk([node]))


def _is_any(condition: Node) -> Node:
    if not condition.shape:
        return condition
    axes = tuple(range(condition.type.rank))
    return tensors.reshaped(made(Reduce("max", axes, BOOL), condition), ())
