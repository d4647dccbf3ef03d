"""The IR as text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import fields

from opdsl.ir.composites import Call, expand
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives.elementwise import Compare, Elementwise
from opdsl.ir.primitives.iteration import Iteration, Result
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.primitives.sources import Attribute, Constant, Relation, Tensor
from opdsl.ir.program import Port, Program, Role, spell, spell_settings


class Printer:
    """Writes each node once, as `name: type = operation`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._names: dict[Node, str] = {}
        self._taken = set(reserved)
        self._unnamed = 0

    def definitions(self, roots: Sequence[Node]) -> list[str]:
        """Lines for whatever `roots` need that has not been written yet."""
        lines = []
        for node in walk(roots):
            if node not in self._names:
                if isinstance(node.primitive, Iteration):
                    lines += self._iteration(node, node.primitive)
                elif (inline := _inline(node)) is None:
                    self._names[node] = self._fresh(node.name)
                    lines.append(f"{self._names[node]}: {node.type} = {self._operation(node)}")
                else:
                    self._names[node] = inline
        return lines

    def name(self, node: Node) -> str:
        return self._names[node]

    def _fresh(self, wanted: str | None) -> str:
        if wanted is None or wanted in self._taken:
            self._unnamed += 1
            return f"%{wanted or ''}{self._unnamed}"
        self._taken.add(wanted)
        return wanted

    def _iteration(self, node: Node, primitive: Iteration) -> list[str]:
        body, operands = primitive.body, [self.name(operand) for operand in node.operands]
        own = body.parameters[: 1 + primitive.carried] if isinstance(primitive, Loop) else None
        self._names |= dict(zip(body.parameters, operands, strict=False))
        self._names |= {each: self._fresh(each.name) for each in [*(own or body.parameters), node]}
        names, lines = [self.name(each) for each in own or body.parameters], []
        if isinstance(primitive, Scan):
            sides = (", ".join(side) for side in (names[: len(operands)], names[len(operands) :]))
            head = f"scan [{', '.join(operands)}] along {primitive.axis} as [{'], ['.join(sides)}]"
        else:
            head = f"repeat {operands[0]} as {names[0]}"
            starts = zip(names[1:], body.parameters[1:], operands[1:], strict=False)
            lines += [f"carry {name}: {each.type} = {start}" for name, each, start in starts]
        if body.condition:
            lines += [*self.definitions([body.condition]), f"while {self.name(body.condition)}"]
        lines += self.definitions(body.results)
        results, fed = list(map(self.name, body.results)), len(dict(body.feeds))
        lines += [f"next {', '.join(results[:fed])}"] if fed else []
        lines += [f"collect {', '.join(results[fed:])}"] if results[fed:] else []
        return [f"{self.name(node)} = {head} {{", *(f"  {line}" for line in lines), "}"]

    def _operation(self, node: Node) -> str:
        primitive, operands = node.primitive, [self.name(operand) for operand in node.operands]
        match primitive:
            case Elementwise(symbol) | Compare(symbol):
                if symbol.isalnum():
                    return f"{symbol}({', '.join(operands)})"
                return f" {symbol} ".join(operands)
            case Result(index):
                return f"{operands[0]}[{index}]"
            case Call(composite, index):
                given = [f"{key} = {self._value(v)}" for key, v in composite.arguments.items()]
                selector = f"[{index}]" if len(composite.results) > 1 else ""
                return f"std.{composite.function}({', '.join(given)}){selector}"
        values = {
            field.name: getattr(primitive, field.name) for field in fields(primitive) if field.repr
        }
        shown = [
            f"{k} = {self._value(v)}" for k, v in values.items() if not isinstance(v, TensorType)
        ]
        return f"{primitive.name}({', '.join(operands + shown)})"

    def _value(self, value: object) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(self._value, value))}]"
        return self.name(value) if isinstance(value, Node) else spell(value)


def _inline(node: Node) -> str | None:
    match node.primitive:
        case Tensor(name) | Attribute(name):
            return name
        case Constant((value,)) if not node.shape:
            return f"{node.dtype}({spell(value)})"
        case Relation(left, relation, right):
            return f"({left} {relation} {right})"
    return None


def describe_port(port: Port, length: str = "length") -> str:
    sizes = [str(size) for size in port.type.shape]
    if port.length:
        sizes[port.length_axis] = f"{length} <= {sizes[port.length_axis]}"
    text = f"{port.role.value} {port.name}: {port.type.dtype}[{', '.join(sizes)}]"
    if port.storage.steps:
        text += f" as {port.storage.description}, stored {port.storage.stored.type}"
    if port.updates:
        text += f" updates {port.updates}"
    before = {name: earlier for (earlier, _), (name, _) in itertools.pairwise(port.sharers)}
    return text + (f" after {before[port.name]}" if port.name in before else f' file "{port.file}"')


def print_program(program: Program, expanded: bool = False) -> str:
    """The requirements, the tensors and the body. `expanded` opens up the library calls."""
    inputs = program.ports_of(Role.INPUT)
    printer = Printer([*program.dims, *program.attrs, *(port.name for port in inputs)])
    lines = [f"dim {', '.join(program.dims)}"] if program.dims else []
    lines += [f"attr {name}: {dtype}" for name, dtype in program.attrs.items()]
    for requirement in (each for each in program.requirements if each.binds_cases):
        lines += printer.definitions([requirement.condition])
        lines.append(f"require {printer.name(requirement.condition)}")
    lines += map(describe_port, inputs)
    computed = [port for port in program.ports if port.role is not Role.INPUT]
    roots = [root for port in computed for root in port.roots]
    shown = dict(zip(roots, expand(roots) if expanded else roots, strict=True))
    lines += printer.definitions(list(shown.values()))
    for port in computed:
        value, *length = (printer.name(shown[root]) for root in port.roots)
        lines.append(f"{describe_port(port, *length)} = {value}")
    settings = f" ({spell_settings(program.params)})" if program.params else ""
    return "\n".join([f"op {program.name}{settings} {{", *(f"  {line}" for line in lines), "}"])
