"""Names the scheduled values, and spells their calls with a comment for each statement."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from opdsl.emit.fused.elements import Form
from opdsl.emit.fused.schedule import Schedule, Section, Slot, Statement
from opdsl.emit.fused.selection import Scalar, Use, Value
from opdsl.kernel.ascendc import cpp
from opdsl.numerics.dtypes import BOOL, DType

_BARRIER = "AscendC::PipeBarrier<PIPE_V>();"
_LONGEST_COMMENT = 100
_REMARKS = {Form.COLUMNS: ", for each column", Form.ROWS: ", for each row"}

Lines = tuple[str, ...]


@dataclass(frozen=True)
class Variable:
    name: str
    type: str
    buffer: str


@dataclass(frozen=True)
class SpeltSection:
    shared: tuple[Lines, ...]
    reducing: tuple[Lines, ...]


@dataclass(frozen=True)
class Listing:
    """The body of one function."""

    attrs: Mapping[str, str]  # with their C++ types
    uses_rows: bool
    uses_folds: bool
    uses_circular: bool
    variables: tuple[Variable, ...]
    sections: tuple[SpeltSection, ...]


class Lister:
    def __init__(
        self,
        schedule: Schedule,
        streamed: Mapping[Value, tuple[str, str]],
        type_of: Callable[[DType], str],
    ) -> None:
        """`streamed` gives the struct and the name of each value that is loaded or stored."""
        self.schedule, self.type_of = schedule, type_of
        self.slot_names = _slot_names(list(dict.fromkeys(schedule.slots.values())))
        self.names = {value: name for value, (_, name) in streamed.items()}
        self.code = {value: f"{owner}.{name}Local" for value, (owner, name) in streamed.items()}
        self._name_intermediates()

    def _name_intermediates(self) -> None:
        """A statement's calls go by its name while they work in its buffer, as a person's would."""
        slots, sections = self.schedule.slots, (self.schedule.prepare, *self.schedule.sections)
        owners: dict[Value, Value | tuple[Slot, DType]] = {}
        wanted: dict[Value | tuple[Slot, DType], str] = {}
        for *steps, end in (
            each for section in sections for each in section.shared + section.reducing
        ):
            if end not in self.code:
                owners[end] = end
                wanted[end] = end.name or _description(end)
            for step in steps:
                if slots[step] is slots.get(end) and step.dtype is end.dtype:
                    owners[step] = end
                else:
                    owners[step] = (slots[step], step.dtype)
                    wanted[owners[step]] = "mask" if step.dtype is BOOL else "temp"
        names = cpp.distinct(list(wanted.values()), beside=self.names.values())
        unique = dict(zip(wanted, names, strict=True))
        for value, owner in owners.items():
            self.names[value] = unique[owner]
            self.code[value] = unique[owner] + ("Local" if value.form else "Value")

    def listing(self, sections: Sequence[Section]) -> Listing:
        calls = [value for section in sections for value in section.calls]
        scalars = [x for value in calls for x in value.operands if isinstance(x, Scalar)]
        slots = self.schedule.slots
        variables = dict.fromkeys(
            Variable(self.code[x], self.type_of(x.dtype), f"work.{self.slot_names[slots[x]]}")
            for value in calls
            for x in (*value.sources, value)
            if x in slots
        )
        return Listing(
            attrs={name: dtype.cpp for scalar in scalars for name, dtype in scalar.attrs},
            uses_rows=any(value.call.startswith("rows.") for value in calls),
            uses_folds=any(value.scratch == "Fold" for value in calls),
            uses_circular=any(value.call.startswith("circular.") for value in calls),
            variables=tuple(sorted(variables, key=lambda variable: variable.buffer)),
            sections=tuple(
                SpeltSection(tuple(map(self._lines, s.shared)), tuple(map(self._lines, s.reducing)))
                for s in sections
                if s.calls
            ),
        )

    def _lines(self, statement: Statement) -> Lines:
        end = statement[-1]
        formula = self._formula(statement)
        comment = f"// {self.names[end]} = {formula}{_REMARKS.get(end.form or Form.TILE, '')}"
        if len(comment) > _LONGEST_COMMENT:
            comment = comment[: _LONGEST_COMMENT - 3] + "..."
        lines = [] if formula == self.names[end] else [cpp.comment(comment)]
        for value in statement:
            lines.append(
                value.call.format(self.code[value], *map(self._operand, value.operands)) + ";"
            )
            lines += [_BARRIER] if value.call.startswith("AscendC::") else []
        return tuple(lines)

    def _operand(self, operand: Use | Scalar) -> str:
        if isinstance(operand, Scalar):
            return operand.code
        code, wanted = self.code[operand.value], self.type_of(operand.dtype)
        return code if wanted == self.type_of(operand.value.dtype) else f"As<{wanted}>({code})"

    def _formula(self, statement: Statement) -> str:
        spelt: dict[Value, str] = {}
        for value in statement:
            texts = [
                x.formula if isinstance(x, Scalar) else spelt.get(x.value, self.names[x.value])
                for x in value.operands
            ]
            if re.match(r"{\d?} ", value.formula):
                texts = [f"({text})" if _has_operator(text) else text for text in texts]
            spelt[value] = value.formula.format(*texts)[: 2 * _LONGEST_COMMENT]
        return spelt[statement[-1]]


def _has_operator(formula: str) -> bool:
    depths = itertools.accumulate((letter == "(") - (letter == ")") for letter in formula)
    return any(letter == " " and not depth for letter, depth in zip(formula, depths, strict=True))


def _description(value: Value) -> str:
    """A name for what the spec left unnamed."""
    nouns = {"+": "sum", "-": "difference", "*": "product", "/": "quotient"}
    if value.dtype is BOOL:
        return "mask"
    function = re.match(r"\w+", value.formula)
    if function:
        return f"row_{function[0]}" if value.reduces else f"{function[0]}_result"
    return nouns.get(value.formula.strip("{01} "), "value")


def _slot_names(slots: Sequence[Slot]) -> dict[Slot, str]:
    counters = {form: itertools.count() for form in Form}
    return {slot: f"{slot.form.value}{next(counters[slot.form])}" for slot in slots}
