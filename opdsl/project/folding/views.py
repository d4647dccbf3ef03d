"""One variant for all the params of an op that picks its input's elements at fixed strides.

No sweep could cover every permutation or slice. So the host follows the spec's own steps, and finds
the result's sizes and their strides in the input. The kernel's forms copy any such view.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, cast

from opdsl.check.functions import Builtin
from opdsl.check.scope import Scope
from opdsl.check.spec import Spec
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.outlines import depth_of, flattened
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.elementwise import OPERATIONS, Cast
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Port, Program, Role, Setting, Storage
from opdsl.ir.sizes import ONE, Shape, Size, product
from opdsl.kernel.loops.tensors import Strided, made
from opdsl.kernel.target import cpp
from opdsl.numerics.dtypes import I64
from opdsl.project.folding.rules import MOST_RANK, Piece, Rule
from opdsl.project.folding.transcribing import (
    BeyondHost,
    Functions,
    Transcriber,
    assigned_in,
    names_in,
    variable,
)
from opdsl.support.names import distinct
from opdsl.syntax import tree

_SIDE = MOST_RANK - 2  # `Slots::kSide`
_LINES = [
    *(f"outer{n}" for n in range(_SIDE)),
    "rows",
    *(f"inner{n}" for n in range(_SIDE)),
    "cols",
]
_CAPTIONS = (  # in the order of `Slots::Form`
    "rows that lie in the input as they are",
    "rows whose elements lie apart",
    "rows that run backwards",
    "an input that lies along another axis than the last",
)
_POINTWISE = {*OPERATIONS, "cast", "bitcast", "where"}
_OF_TEST_DATA = ("~", "=", "tolerance", "constant")


@dataclass(frozen=True)
class ViewRule(Rule):
    template: ClassVar[str] = "host/view.j2"
    headers: ClassVar[tuple[str, ...]] = ("axes", "views", "formulas", "values")
    given_lists: tuple[str, ...] = ()
    given_params: tuple[tuple[str, str], ...] = ()
    code: str = ""  # it defines `Result`
    outer_steps: int = 0  # elementwise, around the view, without the casts
    count: str = ""  # the dim for the input's elements
    start: str = ""
    lines: tuple[tuple[str, ...], ...] = ()  # a size, and a stride forwards and backwards

    @property
    def lists(self) -> tuple[str, ...]:
        return self.given_lists

    @property
    def params(self) -> dict[str, str]:
        return dict(self.given_params)

    @property
    def slots(self) -> list[str]:
        return [self.count, self.start, *(dim for line in self.lines for dim in line)]

    @property
    def captions(self) -> Sequence[str]:
        return _CAPTIONS

    def takes(self, program: Program, settings: Mapping[str, Setting]) -> bool:
        if not (super().takes(program, settings) and _has_plain_ports(program)):
            return False
        steps, moves = chain_of(program)
        outer_steps = sum(not isinstance(each.primitive, Cast) for each in steps)
        return outer_steps == self.outer_steps and _is_view(moves)


def view_rule(spec: Spec, program: Program, selected: Collection[Program]) -> ViewRule | None:
    """None if the op does more than that, or has no param for the host to take."""
    params = dict(_whole_params(spec, program, selected))
    if not params or not _has_plain_ports(program):
        return None
    lists = [x for x in spec.settings.names("dim") if depth_of(program.outlines.get(x)) == 1]
    x, y = program.arguments
    wanted = (f"{line}{part}" for line in _LINES for part in ("", "_forwards", "_backwards"))
    count, start, *slots = distinct(["elements", "start", *wanted], beside=program.dims)
    with contextlib.suppress(BeyondHost):
        code, outer_steps = _steps(spec, program, params, lists)
        rule = ViewRule(
            shapes={x.name: tuple(_pieces(spec, program)), y.name: ()},
            given_lists=tuple(lists),
            given_params=tuple(params.items()),
            optional=tuple(x for x in params if spec.settings.declared[x].values.is_optional),
            code=code,
            outer_steps=outer_steps,
            count=count,
            start=start,
            lines=tuple(tuple(slots[at : at + 3]) for at in range(0, len(slots), 3)),
        )
        return rule if rule.takes(program, program.variant) else None
    return None


def view_forms(rule: ViewRule, program: Program) -> Iterator[Program]:
    lines = [(Size.of(n), Size.of(ahead) - Size.of(back)) for n, ahead, back in rule.lines]
    outer, (rows, _), (cols, ahead, back) = lines[: _SIDE + 1], lines[_SIDE], rule.lines[-1]
    for stride in (ONE, Size.of(ahead), -Size.of(back)):
        yield _form(rule, program, [*outer, (Size.of(cols), stride)])
    yield _form(rule, program, [*lines[:_SIDE], (rows, ONE), *lines[_SIDE + 1 :]])


def _form(rule: ViewRule, program: Program, lines: Sequence[tuple[Size, Size]]) -> Program:
    (x, y), (shape, strides) = program.arguments, zip(*lines, strict=True)
    x = _reshaped(x, (Size.of(rule.count),))
    value = made(Strided(shape, strides, Size.of(rule.start)), x.storage.logical)
    steps, moves = chain_of(program)
    for step, inner in reversed(list(zip(steps, [*steps[1:], moves[0]], strict=False))):
        value = made(step.primitive, *(value if each is inner else each for each in step.operands))
    listed = flattened({name: program.outlines[name] for name in rule.lists})
    dims = (*(dim for dim in program.dims if dim not in listed), *rule.slots)
    ports = x, replace(_reshaped(y, shape), value=value)
    return replace(program, dims=dims, ports=ports, requirements=())


def _reshaped(port: Port, shape: Shape) -> Port:
    logical = made(Tensor(port.name, TensorType(port.type.dtype, shape)))
    return replace(port, value=logical, storage=Storage(logical, (), port.storage.description))


def _whole_params(
    spec: Spec, program: Program, selected: Collection[Program]
) -> Iterator[tuple[str, str]]:
    """Those that may be any whole number or list of them, with their C++ types."""
    for name, value in program.params.items():
        domain = spec.settings.declared[name].values
        values = (each.params[name] for each in selected)
        numbers = (n for each in values for n in (each if isinstance(each, tuple) else [each]))
        is_whole = (domain.item or domain).kind is int and (domain.item or not domain.is_optional)
        if (
            is_whole
            and value is not None
            and all(abs(cast(int, n or 0)) <= I64.max for n in numbers)
        ):
            yield name, "Shape" if domain.item else "int64_t"


def _has_plain_ports(program: Program) -> bool:
    ports = program.arguments
    return [each.role for each in ports] == [Role.INPUT, Role.OUTPUT] and not any(
        x.storage.steps
        or x.member_of
        or x.updates
        or x.length
        or x.sharers
        or x.type.dtype.bits < 8
        for x in ports
    )


def chain_of(program: Program) -> tuple[list[Node], list[Node]]:
    """From the output back to the input: its elementwise steps with scalars, and the others."""
    (node,) = expand([program.arguments[1].value])
    fed: set[Node] = set()
    for each in walk([node]):
        if isinstance(each.primitive, Tensor) or fed.intersection(each.operands):
            fed.add(each)
    steps, moves = [], []
    while node.primitive.is_pointwise and len(inner := [x for x in node.operands if x in fed]) == 1:
        if any(each.shape for each in node.operands if each not in fed):
            break
        steps.append(node)
        (node,) = inner
    while node.operands and fed.isdisjoint(node.operands[1:]):
        moves.append(node)
        node = node.operands[0]
    return steps, [*moves, node]


def _is_view(moves: Sequence[Node]) -> bool:
    """A reshape that merges or splits axes may leave no strides for a later move."""

    def keeps_axes(node: Node) -> bool:
        match node.primitive:
            case movement.Reshape():
                old, new = ([n for n in x.shape if n != ONE] for x in (node.operands[0], node))
                return old == new
            case Gather():
                return product(node.operands[1].shape) == ONE
        return isinstance(node.primitive, movement.Transpose | movement.Slice | movement.Broadcast)

    *steps, source = moves
    others = [at for at, x in enumerate(steps) if not isinstance(x.primitive, movement.Reshape)]
    between = steps[others[0] : others[-1] + 1] if others else []
    fits = all(sum(size != ONE for size in x.shape) <= MOST_RANK for x in between[:1])
    return isinstance(source.primitive, Tensor) and fits and all(map(keeps_axes, between))


def _pieces(spec: Spec, program: Program) -> Iterator[Piece]:
    """Of the input, each of whose sizes is written as a number, a dim or a list of dims."""
    declared = (x for x in spec.op.body if isinstance(x, tree.Tensor) and x.role == "input")
    for size in next(declared).shape:
        match size:
            case tree.Number(value=int(number)):
                yield Size.of(number)
            case tree.Name(text=name) if name in spec.settings.names("dim"):
                yield name if name in program.outlines else Size.of(name)
            case _:
                raise BeyondHost


def _steps(
    spec: Spec, program: Program, params: Mapping[str, str], lists: Sequence[str]
) -> tuple[str, int]:
    """The C++ of `Result`, and how many elementwise steps it leaves to the kernel."""
    (x, y), scope, body = program.arguments, Scope(spec.scope), spec.op.body
    given = {name: f'Dims("{name}", call.dim_{name})' for name in lists}
    for name, setting in spec.settings.declared.items():
        if name in params:
            reader = "Ints({})" if params[name] == "Shape" else "Int({})"
            given[name] = reader.format(f"call.param_{name}")
        elif name in program.dims:
            given[name] = f'Dim("{name}", call.t.dim_{name})'
        elif program.variant.get(name, name) is None or setting.kind == "param":
            scope.bindings[name] = setting.binding(program.variant[name])
    tensors = [each for each in body if isinstance(each, tree.Tensor)]
    own = dict.fromkeys([x.name, y.name, *assigned_in(body)])
    unknown = {*spec.settings.declared, *(each.name.text for each in tensors)}
    unknown -= {*given, *own, *scope.bindings}
    writer = Transcriber(Functions(), scope, {*given, *own}, unknown)
    lines = [f"const Value {variable(name)} = {value};" for name, value in given.items()]
    lines += [f"Value {variable(name)};" for name in (x.name, y.name)]
    lines += writer.declared(name for name in own if name not in (x.name, y.name))
    outer_steps, checks = 0, []
    for statement in body:
        match statement:
            case tree.Settings() | tree.Cases() | tree.Tensor(role="extra" | "draw"):
                pass
            case tree.Tensor(_, role, tensor, dtype, shape, clauses) if tensor.text in own:
                others = tuple(each for word, each in clauses.items() if word not in _OF_TEST_DATA)
                is_inputs = isinstance(dtype, tree.Member) and dtype.owner.span.text == x.name
                if not writer.is_fixed((others, () if is_inputs else dtype)):
                    raise BeyondHost
                sizes = writer.expression(tree.List(statement.span, shape))
                if role == "input":
                    lines.append(f"{variable(x.name)} = Input({sizes});")
                    continue
                if "=" in clauses:
                    inner, outer_steps = _peeled(clauses["="].value, writer)
                    lines.append(f"{variable(y.name)} = {writer.expression(inner)};")
                if tree.Dots not in map(type, shape):
                    lines.append(f"const Shape declared = ShapeOf({sizes});")
                    checks.append(
                        f'Require(view.shape == declared, "`{y.name}` has another shape");'
                    )
            case _:
                lines += writer.block((statement,))
    lines += [f"const View view = ViewOf({variable(y.name)});", *checks, "return view;"]
    result = ["inline View Result(const Call& call)", "{", *cpp.indented(lines), "}"]
    return "\n".join([*writer.functions.lines, *result]), outer_steps


def _peeled(node: tree.Expression, writer: Transcriber) -> tuple[tree.Expression, int]:
    """Without the elementwise steps around it whose other operands no variable reaches."""
    operands: Sequence[tree.Expression] = ()
    is_cast = False
    match node:
        case tree.Unary(operand=operand):
            operands = [operand]
        case tree.Binary(_, left, operator, right) if operator != "@":
            operands = [left, right]
        case tree.Call(_, callee, arguments) if writer.is_fixed(callee):
            if isinstance(step := writer.value(callee), Builtin) and step.name in _POINTWISE:
                operands, is_cast = [each.value for each in arguments], step.name == "cast"
    varying = [each for each in operands if not names_in(each).isdisjoint(writer.variables)]
    if len(varying) != 1:
        return node, 0
    inner, count = _peeled(varying[0], writer)
    return inner, count + (not is_cast)
