"""Divides a program into holes and the rest. What passes between the two goes through memory."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.composites import Call, expand, sources_in
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.iteration import Iteration, Result
from opdsl.ir.primitives.sources import Constant, RandomBits, Tensor
from opdsl.ir.program import Port, Program, Role, Storage
from opdsl.kernel.loops.boxes import Stored
from opdsl.kernel.loops.holes import Hole
from opdsl.kernel.loops.nest import Memory
from opdsl.kernel.loops.staging import Work, memory_of
from opdsl.kernel.loops.tensors import InMemory, made
from opdsl.kernel.schedule.holes import HoleMaker, step_name
from opdsl.kernel.target.chips import Target
from opdsl.support.names import distinct

_MOST_REFUSALS = 32  # each costs another compilation
_MOVES = (
    *(movement.Reshape, movement.Transpose, movement.Broadcast, movement.Expand, movement.Slice),
    *(movement.Windows, movement.Pad, movement.Insert, movement.Concat, movement.View, Result),
)


class Opener:
    """Call `open` for whatever a later level refuses, and ask for the `work` again."""

    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._arch = program, target.arch
        self.refusals: list[str] = []
        self._is_all_open = target.tier == "skeleton"
        self._open: set[Node] = set()  # a port's logical tensor stands for its layout
        self._inputs = [_stored(port) for port in program.ports_of(Role.INPUT)]
        outputs = program.ports_of(Role.OUTPUT)
        self._as_written = {_stored(port): port.value for port in outputs}
        written = walk(self._as_written.values())
        self._expanded = dict(zip(written, expand(written), strict=True))
        self._values = {x: self._expanded[value] for x, value in self._as_written.items()}
        self._nodes = walk(self._values.values())
        self._written_as = sources_in(self._expanded)

    def open(self, step: Node | None, reason: str) -> None:
        """`step` is one of the sources of the last `work`. Without one, all the work is opened."""
        blamed = self._to_blame(step) if step else []
        self.refusals.append(self._explained(reason, blamed[0]) if blamed else reason)
        # What is refused once would be refused again.
        kinds = {_kind(node) for node in blamed if node.primitive.is_pointwise}
        self._open |= {*blamed, *(node for node in self._nodes if _kind(node) in kinds)}
        is_any_left = any(map(self._is_generated, self._nodes))
        self._is_all_open = not (blamed and is_any_left) or len(self.refusals) > _MOST_REFUSALS

    def _explained(self, reason: str, step: Node) -> str:
        if isinstance(step.primitive, Tensor):
            return f"{reason}, which the layout of `{step.primitive.tensor}` needs"
        name = step_name(self._written_as[step])
        is_named = name in reason.replace("`", "").split()
        return reason if is_named else f"{reason}, which `{name}` needs"

    def _to_blame(self, step: Node) -> list[Node]:
        """What is given, or comes out of a hole, is refused for the sake of those that use it."""
        if isinstance(step.primitive, Result):
            (step,) = step.operands
        layouts = [x.storage.logical for x in (*self._inputs, *self._values) if x.storage.steps]
        is_step = step in layouts or step.operands or isinstance(step.primitive, RandomBits)
        if is_step and step not in self._open:
            return [step]
        uses = [step, *(x for x in self._nodes if _is_result_of(x, [step]))]
        users = [x for x in self._nodes if x not in uses and {*uses} & {*x.operands}]
        users += [x.storage.logical for x, value in self._values.items() if value in uses]
        return [user for user in users if user not in self._open]

    def _is_open(self, node: Node) -> bool:
        return node in self._open or _is_result_of(node, self._open)

    def _is_generated(self, node: Node) -> bool:
        step = node.operands[0] if isinstance(node.primitive, Result) else node
        return step in self._arithmetic and step not in self._open

    @functools.cached_property
    def _arithmetic(self) -> set[Node]:
        """Moves, constants and what the settings alone decide go with whichever side needs them."""
        varying: set[Node] = set()
        for node in self._nodes:
            is_loop = isinstance(node.primitive, Iteration | RandomBits | Tensor)
            if is_loop or node.shape or varying.intersection(node.operands):
                varying.add(node)
        steps = (x for x in varying if x.operands or isinstance(x.primitive, RandomBits))
        return {node for node in steps if not isinstance(node.primitive, _MOVES)}

    def work(self) -> Work:
        if self._is_all_open:
            calls = [node for node in self._expanded if isinstance(node.primitive, Call)]
            maker = HoleMaker(self._program, self._inputs, self._arch)
            return Work({}, {}, maker.holes(self._as_written, calls))
        left = {x: value for x, value in self._values.items() if self._leaves_a_hole(x, value)}
        generated = {x: value for x, value in self._values.items() if x not in left}
        crossing = self._crossing(left.values(), generated.values())
        homes = self._homes(crossing, left)
        for tensor, value in list(left.items()):
            is_at_hand = homes.get(value) is not tensor and {*self._behind(value)} <= {*homes}
            if is_at_hand and tensor.storage.logical not in self._open:
                generated[tensor] = left.pop(tensor)
        for node, home in homes.items():
            (left if self._is_open(node) else generated)[home] = node
        read = {x.storage.logical: x for x in self._inputs}
        read |= {node: home for node, home in homes.items() if self._is_open(node)}
        return _work(generated, read, self._nodes, self._holes(left, homes) if left else [])

    def _behind(self, value: Node) -> list[Node]:
        """The last steps that compute it, before any moves."""

        def is_step(node: Node) -> bool:
            return self._is_open(node) or node in self._arithmetic

        return list(filter(is_step, walk([value], lambda x: () if is_step(x) else x.operands)))

    def _leaves_a_hole(self, tensor: Stored, value: Node) -> bool:
        steps = self._behind(value) if self._open else []
        return tensor.storage.logical in self._open or all(map(self._is_open, steps or [value]))

    def _crossing(self, left: Iterable[Node], generated: Iterable[Node]) -> list[Node]:
        """The tensors that one side computes and the other needs."""
        for_holes, for_code, crossing = set(left), set(generated), set()
        for node in reversed(self._nodes):
            is_open, is_generated = self._is_open(node), self._is_generated(node)
            if (is_open and node in for_code) or (is_generated and node in for_holes):
                crossing.add(node)
            if is_open or (node in for_holes and not is_generated):
                for_holes.update(node.operands)
            if is_generated or (node in for_code and not is_open):
                for_code.update(node.operands)
        return [node for node in self._nodes if node in crossing]

    def _homes(self, crossing: Sequence[Node], left: Mapping[Stored, Node]) -> dict[Node, Stored]:
        """An output of the side that computes it, or else a place in the workspace."""
        outputs = {
            value: tensor
            for tensor, value in self._values.items()
            if (tensor in left) == self._is_open(value)
        }
        names = {node: x.name for x, node in self._expanded.items() if x.name}
        others = [node for node in crossing if node not in outputs]
        wanted = [
            names.get(x) or x.name or ("result" if self._is_open(x) else "operand") for x in others
        ]
        taken = [port.name for port in self._program.ports]
        for node, name in zip(others, distinct(wanted, beside=taken), strict=True):
            storage = Storage(Node(Tensor(name, node.type), (), node.type), (), "ND")
            outputs[node] = Stored(Memory(name, node.dtype, node.shape, "workspace"), storage)
        return {node: outputs[node] for node in crossing}

    def _holes(self, values: Mapping[Stored, Node], homes: Mapping[Node, Stored]) -> list[Hole]:
        """Only values of one depth may share a hole, since none of those needs another."""
        depths: dict[Node, int] = {}
        own: dict[Node, Node] = {}  # each step on operands that are read from their homes
        seen: dict[Node, Node] = {}
        for node in self._nodes:
            depths[node] = max((depths[x] + (x in homes) for x in node.operands), default=0)
            own[node] = replace(node, operands=tuple(seen[x] for x in node.operands))
            seen[node] = homes[node].storage.logical if node in homes else own[node]
        rounds: dict[int, dict[Stored, Node]] = {}
        for tensor, value in values.items():
            is_copy = value in homes and homes[value] is not tensor
            step = seen[value] if is_copy else own[value]
            step.name = step.name if is_copy else tensor.memory.name
            rounds.setdefault(depths[value] + is_copy, {})[tensor] = step
        written = dict.fromkeys(self._written_as[x] for x in self._nodes if x in self._open)
        calls = [node for node in written if isinstance(node.primitive, Call)]
        maker = HoleMaker(self._program, [*self._inputs, *homes.values()], self._arch)
        return [hole for each in rounds.values() for hole in maker.holes(each, calls)]


def _stored(port: Port) -> Stored:
    return Stored(memory_of(port), port.storage)


def _is_result_of(node: Node, iterations: Iterable[Node]) -> bool:
    return isinstance(node.primitive, Result) and node.operands[0] in iterations


def _kind(node: Node) -> object:
    """All that decides whether a chip can do a pointwise step."""
    operands = (
        (x.dtype, bool(x.shape), isinstance(x.primitive, Constant) and x.primitive)
        for x in node.operands
    )
    return node.primitive.is_pointwise and (node.primitive, node.dtype, *operands)


def _work(
    values: Mapping[Stored, Node],
    read: Mapping[Node, Stored],
    nodes: Sequence[Node],
    holes: Sequence[Hole],
) -> Work:
    """With each tensor taken out of its layout, or put into it."""
    replacing = {node: x.storage.read_back(made(InMemory(x.memory))) for node, x in read.items()}
    replacing |= {tensor.storage.logical: value for tensor, value in values.items()}
    reached = {*walk(values.values(), lambda x: () if x in read else x.operands)}
    steps = {node: node for node in nodes if node in reached}
    steps |= {tensor.storage.logical: tensor.storage.stored for tensor in values}
    images = dict(zip(steps, expand(steps.values(), replacing), strict=True))
    stored = {tensor: images[tensor.storage.logical] for tensor in values}
    return Work(stored, sources_in(images), holes)
