"""Writes the body of one function in LLVM's text."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opdsl.numerics.dtypes import F32, F64, DType


class Value(NamedTuple):
    element: str  # its type, or that of each lane
    lanes: int  # 0 for a scalar
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    def like(self, number: float) -> Value:
        """A constant of the same type."""
        return constant(self.element, self.lanes, number)


def element_of(dtype: DType) -> str:
    """A 16-bit float is held as its bits."""
    return {F32: "float", F64: "double"}.get(
        dtype, "i1" if dtype.kind == "bool" else f"i{dtype.bits}"
    )


def constant(element: str, lanes: int, number: float) -> Value:
    is_float = element in ("float", "double")
    text = f"0x{struct.pack('>d', number).hex()}" if is_float else str(int(number))
    return Value(element, lanes, f"splat ({element} {text})" if lanes else text)


def integer(number: int) -> Value:
    return constant("i64", 0, number)


class Function:
    """An operand may be a Python number, which takes the type of the first."""

    def __init__(self) -> None:
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def text(self, header: str, result: Value | None = None) -> str:
        lines = [*self._variables, *self._lines, f"ret {result or 'void'}"]
        return f"define {header} nounwind {{\nentry:\n" + "\n".join(lines) + "\n}\n"

    def value(self, element: str, lanes: int, instruction: str) -> Value:
        made = Value(element, lanes, f"%v{next(self._numbers)}")
        self._lines.append(f"{made.name} = {instruction}")
        return made

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        element = "i1" if opcode.startswith(("icmp", "fcmp")) else a.element
        return self.value(element, a.lanes, f"{opcode} {a}, {_as_value(b, a).name}")

    def intrinsic(self, name: str, first: Value, *others: Value | float) -> Value:
        operands = ", ".join(str(_as_value(each, first)) for each in (first, *others))
        return self.value(first.element, first.lanes, f"call {first.type} @llvm.{name}({operands})")

    def converted(self, opcode: str, x: Value, element: str) -> Value:
        if element == x.element:
            return x
        return self.value(element, x.lanes, f"{opcode} {x} to {x._replace(element=element).type}")

    def select(self, condition: Value, if_true: Value | float, if_false: Value) -> Value:
        instruction = f"select {condition}, {_as_value(if_true, if_false)}, {if_false}"
        return self.value(if_false.element, if_false.lanes, instruction)

    def lane(self, x: Value, at: int) -> Value:
        return self.value(x.element, 0, f"extractelement {x}, i64 {at}")

    def with_lane(self, x: Value, at: int, scalar: Value) -> Value:
        return self.value(x.element, x.lanes, f"insertelement {x}, {scalar}, i64 {at}")

    def vector(self, scalars: Sequence[Value]) -> Value:
        made = Value(scalars[0].element, len(scalars), "poison")
        for at, scalar in enumerate(scalars):
            made = self.with_lane(made, at, scalar)
        return made

    def shuffled(self, x: Value, lanes: Sequence[int]) -> Value:
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.value(x.element, len(lanes), f"shufflevector {x}, {x.type} poison, {mask}")

    def moved(self, address: Value, count: Value, step: Value | int) -> Value:
        """By `count` times `step` bytes."""
        offset = self.binary("mul", count, step)
        return self.value("ptr", 0, f"getelementptr i8, {address}, {offset}")

    def load(self, address: Value, element: str, lanes: int = 0) -> Value:
        return self.value(
            element, lanes, f"load {Value(element, lanes, '').type}, {address}, align 1"
        )

    def store(self, address: Value, x: Value) -> None:
        self._lines.append(f"store {x}, {address}, align 1")

    def variable(self, first: Value) -> Value:
        """Its address."""
        address = Value("ptr", 0, f"%v{next(self._numbers)}")
        self._variables.append(f"{address.name} = alloca {first.type}")
        self.store(address, first)
        return address

    @contextlib.contextmanager
    def repeating(self) -> Iterator[str]:
        """Gives the label that `leave_unless` takes."""
        again, after = f"again{next(self._numbers)}", f"after{next(self._numbers)}"
        self._lines += [f"br label %{again}", f"{again}:"]
        yield after
        self._lines += [f"br label %{again}", f"{after}:"]

    def leave_unless(self, condition: Value, after: str) -> None:
        label = f"on{next(self._numbers)}"
        self._lines += [f"br {condition}, label %{label}, label %{after}", f"{label}:"]

    def give(self, result: Value) -> None:
        """Returns early."""
        self._lines += [f"ret {result}", f"unreached{next(self._numbers)}:"]

    @contextlib.contextmanager
    def counting(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        counter = self.variable(start)
        with self.repeating() as after:
            number = self.load(counter, "i64")
            self.leave_unless(self.binary("icmp slt", number, stop), after)
            yield number
            self.store(counter, self.binary("add", number, step))


def _as_value(operand: Value | float, like: Value) -> Value:
    return operand if isinstance(operand, Value) else like.like(operand)
