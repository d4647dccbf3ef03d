"""The clauses that say how and where a declared tensor is stored, and how its result is judged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from opdsl.check import paths
from opdsl.check.evaluator import Evaluator
from opdsl.check.scope import Scope
from opdsl.check.values import expected, is_number
from opdsl.ir.composites import expand
from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node, Reversible
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.movement import Broadcast, Reshape
from opdsl.ir.primitives.sources import Relation
from opdsl.ir.program import Port, Role, Storage
from opdsl.ir.sizes import ONE, ZERO, Shape, Size
from opdsl.support.errors import Mistake, error, suggestion_or_list
from opdsl.syntax import tree

_Clauses: TypeAlias = Mapping[str, tree.Clause]
_EXACT = {"rtol": 0.0, "atol": 0.0}


class Storing:
    """`ports` has those that have been declared so far."""

    def __init__(self, evaluator: Evaluator, ports: Mapping[str, Port]) -> None:
        self._evaluator, self._builder, self._ports = evaluator, evaluator.builder, ports
        self._files = paths.Files()
        self._absent: dict[str, tuple[Role, _Clauses]] = {}

    def storage(self, logical: Node, clause: tree.Clause | None, scope: Scope) -> Storage:
        stored, spellings, steps = logical, [], []
        for written in clause.values if clause else ():
            stored, spelling = self._evaluator.pipe(stored, written, scope)
            spellings += [spelling] if spelling else []
            steps = expand([stored])
            while steps[-1] is not logical:
                with self._builder.at(written.span):
                    self._check_reversible(steps[-1], f"`{spelling}`")
                steps.append(steps[-1].operands[0])
            self._builder.budget.spend(len(steps))
        return Storage(logical, tuple(reversed(steps[:-1])), ", ".join(spellings) or "ND")

    def _check_reversible(self, step: Node, layout: str) -> None:
        if not isinstance(step.primitive, Reversible) or step.primitive.loses_values(step):
            raise Mistake(
                f"{layout} is not a layout, since it could not be read back",
                "a layout only moves, pads and repeats elements, or widens their dtype",
            )
        if isinstance(step.primitive, Broadcast):
            before = (ONE,) * (step.type.rank - step.operands[0].type.rank) + step.operands[0].shape
            for old, size in zip(before, step.shape, strict=True):
                if old != size:  # which must leave a copy to read back
                    self._builder.ordered(ONE, size, _empty("the file", size))
                self._builder.require_of_kernel(size, _empty("the file", size))

    def check_sizes(self, shape: Shape, tensor: str) -> None:
        """A kernel with a hole may have no empty tensor, but for one that always is."""
        for size in shape:
            if ZERO not in shape:
                self._builder.require_of_kernel(size, _empty(f"`{tensor}`", size))
            if ZERO.is_at_least(size + 1):
                raise Mistake(_negative(tensor, size))
            if not size.is_at_least(ZERO):
                condition = self._builder.apply(Relation(size, ">=", ZERO))
                self._builder.require(condition, (_negative(tensor, size),))

    def placed(self, port: Port, clauses: _Clauses, scope: Scope, is_first: bool) -> Port:
        """`port` with its files, and what else its clauses say of its result."""
        updates, tolerance = map(clauses.get, ("updates", "tolerance"))
        return replace(
            self._with_files(port, clauses, scope, is_first),
            updates=self._updated(port, updates, scope) if updates else None,
            tolerance=self._tolerance(tolerance, scope) if tolerance else None,
        )

    def leave_out(self, name: str, role: Role, clauses: _Clauses) -> None:
        """What comes `after` an absent tensor takes its place."""
        self._absent[name] = role, clauses

    def _with_files(self, port: Port, clauses: _Clauses, scope: Scope, is_first: bool) -> Port:
        if after := clauses.get("after"):
            role, its_clauses = self._absent.get(after.value.span.text, (None, clauses))
            if role is port.role:
                return self._with_files(port, its_clauses, scope, is_first)
            with self._builder.at(after.value.span):
                first = self._named(after.value, port.role, port, scope)
            return replace(port, file=first.file, actual=first.actual)
        default = paths.default_file(port.role, port.name, is_first)
        file = self._claim(clauses.get("file"), default, port.name, scope)
        if port.role is not Role.OUTPUT:
            return replace(port, file=file)
        actual = self._claim(clauses.get("actual"), paths.default_actual(file), port.name, scope)
        return replace(port, file=file, actual=actual)

    def _claim(self, clause: tree.Clause | None, default: str, owner: str, scope: Scope) -> str:
        with self._builder.at(clause.value.span if clause else self._builder.span):
            file = self._evaluator.text(clause.value, scope) if clause else default
            return self._files.claim(file, f"`{owner}`")

    def _named(self, written: tree.Expression, role: Role, port: Port, scope: Scope) -> Port:
        """The port that a clause of `port` names. Of a list, a member takes its counterpart."""
        ports, name = [p for p in self._ports.values() if p.role is role], written.span.text
        if members := [p for p in ports if p.member_of and p.member_of[0] == name]:
            if not port.member_of or port.member_of[1] >= len(members):
                message = f"`{name}` is a list, and has no tensor in the place of `{port.name}`"
                raise Mistake(message, f"name one, as in `{name}[0]`")
            return members[port.member_of[1]]
        singles = {p.name: p for p in ports if not p.member_of}
        is_of_loop = port.member_of and name in scope.bindings
        if isinstance(written, tree.Index) or is_of_loop:
            value = self._evaluator.evaluate(written, scope)
            found = [p for p in ports if value is p.storage.logical or value is p.value]
        else:
            found = [singles[name]] if name in singles else []
        if not found:
            raise Mistake(f"`{name}` is not an {role.value}", suggestion_or_list(name, singles))
        return found[0]

    def _updated(self, port: Port, clause: tree.Clause, scope: Scope) -> str:
        with self._builder.at(clause.value.span):
            name = self._named(clause.value, Role.INPUT, port, scope).name
            if any(other.updates == name for other in self._ports.values()):
                raise Mistake(f"another output already updates `{name}`")
        return name

    def check_update(self, port: Port, clauses: _Clauses) -> None:
        """Once the shape of `port` is known."""
        if port.updates:
            ours, theirs = port.storage.stored.type, self._ports[port.updates].storage.stored.type
            if ours != theirs:
                with self._builder.at(clauses["updates"].value.span):
                    raise Mistake(f"{ours} cannot take the place of {theirs}")

    def _tolerance(self, clause: tree.Clause, scope: Scope) -> dict[str, float]:
        bounds: dict[str, float] = {}
        for argument in clause.arguments:
            value = self._evaluator.evaluate(argument.value, scope)
            with self._builder.at((argument.keyword or argument.value).span):
                if argument.keyword is None or argument.keyword.text not in _EXACT:
                    raise Mistake("a tolerance is `tolerance(rtol = ..., atol = ...)`")
                if argument.keyword.text in bounds:
                    raise Mistake(f"`{argument.keyword.text}` is given twice")
                if not is_number(value) or not 0 <= value < 2**64:
                    raise expected("a finite number, 0 or more", value)
            bounds[argument.keyword.text] = float(value)
        return _EXACT | bounds


def _empty(what: str, size: Size) -> str:
    return f"{what} would be empty: {size} must be at least 1"


def _negative(tensor: str, size: Size) -> str:
    return f"the size {size} of `{tensor}` is negative"


def related(ports: Sequence[Port]) -> tuple[Port, ...]:
    """Finished ports, each with the others in its file and the output that gives its length."""
    files: dict[str, list[tuple[str, Storage]]] = {}
    for port in ports:
        files.setdefault(port.file, []).append((port.name, port.storage))
    shared = {file: tuple(sharers) for file, sharers in files.items() if len(sharers) > 1}
    for port in (port for port in ports if port.length and port.file in shared):
        raise error(f"the length of `{port.name}` depends on data, so it shares no file", port.span)
    return tuple(
        replace(port, sharers=shared.get(port.file, ()), length_output=_giving(port.length, ports))
        for port in ports
    )


def _giving(length: Node | None, ports: Sequence[Port]) -> str | None:
    if not length:
        return None
    outputs = [port for port in ports if port.role is Role.OUTPUT and not port.length]
    count, *values = map(_plain, merge_duplicates(expand([length, *(p.value for p in outputs)])))
    return next((p.name for p, value in zip(outputs, values, strict=True) if value is count), None)


def _plain(count: Node) -> Node:
    """Without the last steps, where they keep a count as it is."""
    while isinstance(count.primitive, Reshape | Broadcast | Cast):
        is_integer = count.dtype.is_integer and count.operands[0].dtype.is_integer
        if not is_integer or count.dtype.bits < 32 or set(count.shape) - {ONE}:
            break
        count = count.operands[0]
    return count
