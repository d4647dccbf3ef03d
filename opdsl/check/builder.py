"""Makes IR nodes, gathers the requirements that they bring, and knows where in the source it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from opdsl.check.budget import Budget, GaveUp, Spent
from opdsl.check.functions import Builtin, Function
from opdsl.check.values import (
    Ratio,
    Real,
    Value,
    expected,
    is_integer,
    is_number,
    literal_for,
    plain,
)
from opdsl.ir.nodes import Node, Phrase, Primitive, TensorType
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.movement import Concat, Reshape
from opdsl.ir.primitives.sources import Constant, Relation
from opdsl.ir.program import Purpose, Requirement
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, compact
from opdsl.numerics.dtypes import BOOL, F64, DType
from opdsl.numerics.rounding import Rounding
from opdsl.support.errors import Diagnostic, Mistake, OpdslError, Span

_KERNEL_ONLY = "kernel only"
# It is told the value of each expression and of each name that is defined, for an editor to show.
Watcher = Callable[[Span, Value], None]


@dataclass(eq=False, repr=False)
class Drawing:
    """The declaration whose random values are being described."""

    tensor: str
    distribution: Callable[[TensorType], Node]
    draws: int = 0
    is_in_distribution: bool = False


@dataclass(eq=False, repr=False)
class _Pending:
    value: Value = None
    requirements: dict[object, Requirement] = field(default_factory=dict)
    shapes: dict[Shape, Span] = field(default_factory=dict)
    mistakes: tuple[Diagnostic, ...] = ()


class _Place:
    """A class, since a generator would take a quarter of the checker's time."""

    __slots__ = ("_builder", "_outer", "_span")

    def __init__(self, builder: Builder, span: Span) -> None:
        self._builder, self._span = builder, span

    def __enter__(self) -> None:
        self._outer, self._builder.span = self._builder.span, self._span

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        try:
            if isinstance(failure, Mistake):
                raise self._builder.located(failure) from None
        finally:
            self._builder.span = self._outer


class _Level(_Place):
    __slots__ = ()

    def __enter__(self) -> None:
        super().__enter__()
        try:
            self._builder.budget.enter()
        except Mistake as mistake:
            self.__exit__(None, mistake, None)

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        self._builder.budget.nesting -= 1
        super().__exit__(None, failure, None)


class Builder:
    def __init__(self, span: Span, watcher: Watcher | None = None) -> None:
        self.span = span
        self.watcher = watcher
        self.calls: list[tuple[Function, Span]] = []  # each function being checked, and its call
        self.drawing: Drawing | None = None
        self.requirements: dict[object, Requirement] = {}
        self.shapes: dict[Shape, Span] = {}  # each with the first place that makes one
        self.budget = Budget()
        self._purpose = Purpose.RESULTS
        # One object for each type makes a program quicker to load from the cache and to size.
        self._types: dict[TensorType, TensorType] = {}

    # Where we are

    def at(self, span: Span) -> _Place:
        """For `with`: a `Mistake` inside is reported at `span`."""
        return _Place(self, span)

    def inside(self, span: Span) -> _Place:
        """`at`, for what may nest: it takes a step and a level of the budget."""
        return _Level(self, span)

    def tell(self, span: Span, value: Value) -> None:
        if self.watcher:
            self.watcher(span, value)

    def located(self, mistake: Mistake) -> OpdslError:
        kind = GaveUp if isinstance(mistake, Spent) else OpdslError
        return kind(self.diagnostic(*self._as_called(mistake.message, mistake.hint)))

    def _as_called(self, message: str, hint: str | None = None) -> tuple[str, str | None]:
        """What a step in the library says of itself, said of the function that the user called."""
        depth = self._spans()[1]
        if depth == 1 and message.startswith("expected "):
            called, name = self.calls[-1][0], self.span.text
            if name in (each.name.text for each in called.definition.parameters):
                return f"`{name}` of `{called.name}`: {message}", hint
        if not (depth and (subject := re.match(r"`([^`]+)`", message))):
            return message, hint
        step, called = subject[1], self.calls[-depth][0]
        binding = called.scope.find(step)
        is_function = binding and isinstance(binding.value, Function | Builtin)
        if re.search(r"\w", step) and not is_function:
            return message, hint  # which is about a parameter or a value
        # The user can cast an argument, or pass one on, but cannot rewrite the step.
        hint = hint if hint and ("cast" in hint or f"`{step}(" in hint) else None
        return (
            f"`{called.name}`{message[subject.end() :]}",
            hint and hint.replace(f"`{step}(", f"`{called.name}("),
        )

    def _spans(self) -> tuple[list[Span], int]:
        """This place and the calls that lead to it, and which is the first that the user wrote."""
        spans = [self.span, *(span for _, span in reversed(self.calls))]
        return spans, next((at for at, span in enumerate(spans) if not span.source.in_library), 0)

    def diagnostic(self, message: str, hint: str | None = None) -> Diagnostic:
        """Points at the innermost place that the user wrote, and notes the rest of the calls."""
        spans, shown = self._spans()
        functions = [function.name for function, _ in reversed(self.calls)]
        notes = [
            f"inside `{function}`, at {spans[at]}"
            if at < shown
            else f"in `{function}`, called at {spans[at + 1]}"
            for at, function in enumerate(functions)
        ]
        return Diagnostic(message, spans[shown], hint, tuple(notes))

    # Requirements

    def require(self, condition: Node, message: Phrase) -> None:
        key = condition.primitive if isinstance(condition.primitive, Relation) else condition
        if self._adds(key, self._purpose):
            if message and isinstance(message[0], str):
                message = (self._as_called(message[0])[0], *message[1:])
            site = self.diagnostic("")
            self.requirements[key] = Requirement(condition, message, site, self._purpose)

    def require_of_kernel(self, size: Size, message: str) -> None:
        """That `size` is 1 or more. A case may break this, but a kernel with a hole may not."""
        relation, purpose = Relation(ONE, "<=", size), self._purpose
        if purpose is Purpose.RESULTS and not size.is_at_least(1) and self._adds(relation, purpose):
            message = self._as_called(message)[0]
            condition, site = self.apply(relation), self.diagnostic("")
            requirement = Requirement(condition, (message,), site, purpose, binds_cases=False)
            self.requirements.setdefault((_KERNEL_ONLY, relation), requirement)

    def _adds(self, key: object, purpose: Purpose) -> bool:
        earlier = self.requirements.get(key)
        return earlier is None or purpose > earlier.purpose

    @contextmanager
    def making(self, purpose: Purpose) -> Iterator[None]:
        """What is required in here has this purpose."""
        outer, self._purpose = self._purpose, purpose
        try:
            yield
        finally:
            self._purpose = outer

    def entry(self, evaluate: Callable[[], Value]) -> Value:
        """A map's entry, whose mistakes, requirements and shapes wait until it is `chosen`.

        It is evaluated at once all the same, since its random draws number those after it.
        """
        outer, known, entry = self.requirements, len(self.shapes), _Pending()
        self.requirements = entry.requirements
        try:
            entry.value = evaluate()
        except GaveUp:
            raise
        except OpdslError as failure:
            entry.mistakes = failure.diagnostics
        finally:
            self.requirements = outer
            entry.shapes = dict(self.shapes.popitem() for _ in range(len(self.shapes) - known))
        return entry if entry.mistakes or entry.requirements or entry.shapes else entry.value

    def chosen(self, entry: Value) -> Value:
        if not isinstance(entry, _Pending):
            return entry
        if entry.mistakes:
            raise OpdslError(*entry.mistakes)
        self.budget.spend(len(entry.requirements) + len(entry.shapes))
        for key, requirement in entry.requirements.items():
            if self._adds(key, requirement.purpose):
                self.requirements[key] = requirement
        for shape, span in reversed(entry.shapes.items()):
            self.shapes.setdefault(shape, span)
        return entry.value

    def equal(self, left: Size, right: Size, message: str) -> None:
        self.budget.spend(len(left.terms) + len(right.terms))
        if left == right:
            return
        text = f"{message}: {left} and {right} differ"
        if left.is_at_least(right + 1) or right.is_at_least(left + 1):
            raise Mistake(text)
        self.require(self.apply(Relation(left, "==", right)), (text,))

    def ordered(self, low: Size, high: Size, message: str) -> None:
        self.budget.spend(len(low.terms) + len(high.terms))
        if high.is_at_least(low):
            return
        if low.is_at_least(high + 1):
            raise Mistake(message)
        self.require(self.apply(Relation(low, "<=", high)), (message,))

    # Nodes

    def apply(self, primitive: Primitive, *operands: Node) -> Node:
        self.budget.operate(len(operands))
        inferred = primitive.infer([node.type for node in operands], self)
        if (shape := compact(inferred.shape)) != inferred.shape:
            inferred = replace(inferred, shape=shape)
        self._admit(shape)
        return Node(primitive, operands, self._types.setdefault(inferred, inferred))

    def _admit(self, shape: Shape) -> None:
        if shape not in self.shapes:
            self.budget.measure_shape(shape)
            spans, shown = self._spans()
            self.shapes[shape] = spans[shown]

    def count(self, shape: Shape) -> Size:
        """The number of elements."""
        self._admit(shape)
        return self.budget.times(*shape)

    def reshaped(self, x: Node, shape: Shape) -> Node:
        if shape == x.shape:
            return x
        self._admit(shape)  # before the type rule multiplies it out
        return self.apply(Reshape(shape), x)

    def tensors(self, what: str, values: Sequence[Value]) -> list[Node]:
        """`values` as tensors, with literals taking the dtype of the first tensor among them."""
        dtype = next((value.dtype for value in values if isinstance(value, Node)), None)
        if dtype is None:
            raise Mistake(f"`{what}` has only literals, and so no dtype", "write `cast(1, f32)`")
        return [v if isinstance(v, Node) else self.tensor(v, dtype) for v in values]

    def tensor(self, value: Value, dtype: DType) -> Node:
        """`value` as a tensor of `dtype`. Literals, sizes and their lists adapt."""
        match value:
            case Node():
                if value.dtype is not dtype:
                    raise expected(str(dtype), value, cast_hint(value.dtype, dtype))
                return value
            case tuple() if value and all(map(is_number, value)):  # a table is one operation
                self.budget.spend(len(value))
                numbers = tuple(literal_for(item, dtype) for item in value)
                return self.apply(Constant(numbers, TensorType(dtype, (Size.of(len(value)),))))
            case tuple() if value:
                return self._stacked([self.tensor(item, dtype) for item in value], dtype)
            case Ratio(numerator, denominator) if dtype.is_float:
                parts = (self.tensor(plain(part), F64) for part in (numerator, denominator))
                return self.tensor(Real(self.apply(Elementwise("/"), *parts)), dtype)
            case Real(node) if dtype.is_float:
                return node if dtype is F64 else self.apply(Cast(dtype, Rounding.RINT, False), node)
            case Ratio() | Size() if dtype is not BOOL:
                return self.apply(Constant((self.size(value),), TensorType(dtype, ())))
        return self.apply(Constant((literal_for(value, dtype),), TensorType(dtype, ())))

    def _stacked(self, items: list[Node], dtype: DType) -> Node:
        constants = [item.primitive for item in items if isinstance(item.primitive, Constant)]
        if len(constants) == len(items) and len({item.shape for item in items}) == 1:
            values = tuple(value for constant in constants for value in constant.values)
            shape = (Size.of(len(items)), *items[0].shape)
            return self.apply(Constant(values, TensorType(dtype, shape)))
        return self.apply(Concat(0), *(self.reshaped(item, (ONE, *item.shape)) for item in items))

    def size(self, value: Value) -> Size:
        if is_integer(value) or isinstance(value, Size):
            return Size.of(value)
        if isinstance(value, Ratio):
            left_over, message = value.numerator % value.denominator, f"{value} is not whole"
            self.require(self.apply(Relation(left_over, "==", ZERO)), (message,))
            return value.numerator // value.denominator
        hint = "`//` rounds down and `ceil(a / b)` up" if isinstance(value, float | Real) else None
        raise expected("a whole number or a size", value, hint)

    def shape(self, value: Value) -> Shape:
        shape = tuple(map(self.size, value if isinstance(value, tuple) else (value,)))
        for size in shape:
            self.ordered(ZERO, size, f"the size {size} is negative")
        return shape


def cast_hint(source: DType | None, dtype: DType) -> str:
    """To an integer, a plain cast is not what the same words do in C or NumPy."""
    plain_cast = f"write `cast(..., {dtype})`"
    if not dtype.is_integer or (source and dtype.holds(source)):
        return plain_cast
    as_in_c = f"`cast(..., {dtype}, trunc, saturate = false)` converts as C and NumPy do"
    return f"{plain_cast} to round and saturate; {as_in_c}"
