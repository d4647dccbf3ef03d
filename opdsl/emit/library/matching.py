"""Small patterns in the IR, from which each API's form is put together."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from opdsl.ir.composites import Call, Composite
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node, TensorType
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.movement import Transpose
from opdsl.ir.primitives.sources import Attribute, Constant, Tensor
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import Size
from opdsl.kernel.ascendc.cpp import literal
from opdsl.kernel.kernel import NoMatch
from opdsl.kernel.target.saturation import saturates
from opdsl.numerics.casts import convert
from opdsl.numerics.dtypes import F32, F64, DType
from opdsl.numerics.rounding import Rounding


def call_of(node: Node, *functions: str) -> Call | None:
    call = node.primitive
    return call if isinstance(call, Call) and call.composite.function in functions else None


def before_rounding(node: Node) -> Node:
    """What `node` casts to a float, to nearest even and without saturating; otherwise `node`."""
    return node if saturates(node) else before_narrowing(node)


def before_narrowing(node: Node) -> Node:
    """The same, but a cast that narrows may saturate, as the chip's can."""
    match node.primitive:
        case Cast(dtype, Rounding.RINT, saturate) if dtype.is_float:
            (source,) = node.operands
            if source.dtype.is_float and not (saturate and dtype.holds(source.dtype)):
                return source
    return node


def widens(node: Node) -> bool:
    return isinstance(node.primitive, Cast) and not node.primitive.loses_values(node)


def swaps_last_axes(node: Node) -> bool:
    rank = node.type.rank
    return node.primitive == Transpose((*range(rank - 2), rank - 1, rank - 2))


def input_of(value: object, program: Program) -> Port | None:
    """The input that `value` is, perhaps widened."""
    if not isinstance(value, Node):
        return None
    if widens(value):
        value = value.operands[0]
    if isinstance(value.primitive, Tensor):
        name = value.primitive.tensor
        return next(port for port in program.ports_of(Role.INPUT) if port.name == name)
    return None


def inputs_of(composite: Composite, program: Program, *parameters: str) -> list[Port]:
    """A different input for each parameter."""
    ports = [input_of(composite.arguments[parameter], program) for parameter in parameters]
    found = {port.name: port for port in ports if port}
    if len(found) != len(parameters):
        raise NoMatch
    return list(found.values())


def one_call(
    results: Mapping[str, Node], program: Program, *functions: str
) -> tuple[Composite, dict[int, Port]]:
    """The call that makes every output, and the output that takes each of its results.

    `results` gives, by output, the node that should be such a result. The first must be taken.
    """
    ports = program.ports_of(Role.OUTPUT)
    calls = [(call, port) for port in ports if (call := call_of(results[port.name], *functions))]
    taken = {call.index: port for call, port in calls}
    if len({call.composite for call, _ in calls}) != 1 or len(taken) < len(ports) or 0 not in taken:
        raise NoMatch
    return calls[0][0].composite, taken


@dataclass(frozen=True)
class Scalar:
    """A number that the host knows: an attr, or else C++ text."""

    attr: str | None = None
    text: str = ""

    def spell(self, attr_fields: Mapping[str, str]) -> str:
        return f"t.{attr_fields[self.attr]}" if self.attr else self.text


def scalar_of(value: object, dtype: DType) -> Scalar | None:
    """`value` once it is cast to `dtype`, if the host can work that out."""
    if isinstance(value, int) and dtype.is_integer:
        return Scalar(text=literal(value))
    if isinstance(value, int | float):
        kind = TensorType(dtype, ())
        value = Node(Constant((value,), kind), (), kind)
    if isinstance(value, Node) and not value.shape:
        match value.primitive:
            case Attribute(name) if _rounds_alike(value.dtype, dtype):
                return Scalar(attr=name)
            case Constant((Size() as size,)) if value.dtype.is_integer or value.dtype.holds(F32):
                return Scalar(text=literal(size))
            case Constant((int() | float(),)):
                (held,) = interpret([value], Bindings({}))
                rounded = convert(held, value.dtype, dtype, Rounding.RINT, False)
                return Scalar(text=literal(dtype.decode(rounded).item()))
    return None


def _rounds_alike(attr: DType, dtype: DType) -> bool:
    """A float attr reaches `dtype` by way of f32, and is never rounded to its own dtype."""
    return not attr.is_float or attr in (dtype, F32) or (attr, dtype) == (F64, F32)
