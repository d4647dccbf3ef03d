"""The loop IR as text, for `opdsl emit --show loops`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.bodies import Parameter
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise
from opdsl.ir.primitives.sources import Attribute, Constant, Relation
from opdsl.ir.program import spell
from opdsl.ir.sizes import Size, spell_shape
from opdsl.kernel.loops import nest
from opdsl.kernel.loops.indices import substituted
from opdsl.kernel.loops.iterating import Iterated
from opdsl.kernel.loops.nest import Delegated, Memory, Repeat, Stage, Step, leaves_of
from opdsl.numerics.rounding import Rounding


def print_loops(steps: Sequence[Step]) -> str:
    stages = list(leaves_of(steps))
    memories = {x.name: x for stage in stages for x in stage.writes if x.role == "workspace"}
    lines = [f"workspace {x.name}: {x.dtype}{spell_shape(x.shape)}" for x in memories.values()]
    return "\n".join([*lines, *_steps(steps, stages)])


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _steps(steps: Sequence[Step], stages: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Repeat):
            count = step.count.name if isinstance(step.count, Memory) else step.count
            yield f"{type(step).__name__.lower()} {', '.join(step.turns)} < {count} {{"
            corner = step.corner if isinstance(step, nest.Pipeline) else {}
            yield from (f"  let {name} = {value}" for name, value in corner.items())
            yield from _indented(_steps(step.test, stages))
            yield from [f"  while {step.condition.name}"] if step.condition else []
            yield from _indented(_steps(step.body, stages))
        elif isinstance(step, Delegated):
            yield f"stage {stages.index(step)} {{"
            yield from _indented(step.lines())
        else:
            yield f"stage {stages.index(step)}{print_ranges(' for ', step.outer, step)} {{"
            yield from _indented(_Elements(step).lines())
        yield "}"


def print_ranges(word: str, axes: Iterable[str], stage: Stage) -> str:
    text = ", ".join(f"{axis} < {stage.extents[axis]}" for axis in axes)
    return word + text if text else ""


class _Elements:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._texts: dict[Node, str] = {}
        self._numbers = itertools.count(1)
        self._taken = {memory.name for memory in (*stage.reads, *stage.writes)}

    def lines(self) -> Iterator[str]:
        stage = self._stage
        for node in stage.elements:
            self._texts[node] = text = self._formula(node)
            if node.operands:
                is_free = node.name and node.name not in self._taken
                name = str(node.name) if is_free else f"%{next(self._numbers)}"
                self._taken.add(name)
                self._texts[node] = name
                yield f"{name}: {node.dtype} = {text}"
        for store in stage.stores:
            inner = print_ranges(" for ", (x for x in store.axes if x not in stage.outer), stage)
            values = ", ".join(self._texts[value] for value in store.values)
            how = f"tally {store.operation} in" if store.operation else "store"
            yield f"{how} {store.access.memory.name}[{store.access.address}] = {values}{inner}"

    def _inline(self, step: Sequence[Node]) -> str:
        for node in walk(step):
            text = self._formula(node)
            self._texts[node] = f"({text})" if node.operands else text
        return ", ".join(self._texts[node] for node in step)

    def _formula(self, node: Node) -> str:
        operands, stage = [self._texts[x] for x in node.operands], self._stage
        listed = ", ".join(operands)
        match node.primitive:
            case nest.Read(access, symbols):
                names = {symbol: Size.of(x) for symbol, x in zip(symbols, operands, strict=True)}
                return f"{access.memory.name}[{substituted(access.address, names)}]"
            case nest.Position(index):
                return index.grouped()
            case nest.Reduction(operation, axes):
                return f"reduce {operation} of {listed}{print_ranges(' over ', axes, stage)}"
            case nest.Running(axis, step, order, index):
                result = f", result {index}" * (len(step) > 1)
                return f"scan {self._inline(step)} of {listed} along {axis}, {order.value}{result}"
            case Iterated(step, condition, index):
                test = f" while {self._inline([condition])}" if condition else ""
                return f"repeat {self._inline(step)}{test} of {listed}, result {index}"
            case nest.Scattered(operation, axis, sources):
                into, place, value = operands
                where = f"{place} == {axis}{print_ranges(' over ', sources, stage)}"
                return f"scatter {operation or 'last'} of {value} into {into} where {where}"
            case nest.Sorted(axis, source, descending):
                key, payload = operands
                way = "falling" if descending else "rising"
                over = print_ranges(" over ", [source], stage)
                return f"sort {payload} by {key} {way}{over}, at {axis}"
            case nest.Sieved(axis, source):
                over = print_ranges(" over ", [source], stage)
                return f"sieve {operands[0]} by {operands[1]}{over}, at {axis}"
            case Elementwise(symbol) | Compare(symbol):
                return f"{symbol}({listed})" if symbol.isalnum() else f" {symbol} ".join(operands)
            case Cast(_, rounding, saturate):
                how = f", {rounding.value}" * (rounding is not Rounding.RINT)
                return f"cast({listed}{how}{', saturate' * saturate})"
            case Bitcast() | nest.Exactly():
                return f"{node.primitive.name}({listed})"
            case Constant((value,)):
                return value.grouped() if isinstance(value, Size) else spell(value)
            case Attribute(name):
                return name
            case Relation(left, relation, right):
                return f"({left} {relation} {right})"
            case Parameter(place):
                return f"arg{place}"
        return f"{node.primitive.name}({listed})"
