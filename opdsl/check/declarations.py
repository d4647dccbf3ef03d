"""Turns `input`, `output`, `extra` and `draw` declarations into ports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from opdsl.check import paths
from opdsl.check.builder import Drawing, cast_hint
from opdsl.check.builtins import full
from opdsl.check.domains import KINDS
from opdsl.check.evaluator import Evaluator
from opdsl.check.modules import library
from opdsl.check.scope import UNASSIGNED, Scope
from opdsl.check.values import Value, expected, is_number, leaves
from opdsl.errors import Mistake, suggestion_or_list
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, Reversible, TensorType, walk
from opdsl.ir.primitives.movement import Broadcast
from opdsl.ir.primitives.sources import RandomBits, Tensor
from opdsl.ir.program import Port, Role, Storage
from opdsl.ir.sizes import ONE, Shape, Size, spell_shape
from opdsl.numerics.dtypes import BOOL, DType
from opdsl.syntax import tree

_CLAUSES = {
    "input": ("as", "~", "=", "file"),
    "output": ("as", "=", "file", "actual", "updates", "tolerance"),
    "extra": ("as", "=", "file"),
    "draw": ("~",),
}
_EXACT = {"rtol": 0.0, "atol": 0.0}


class Declarations:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._builder = evaluator.builder
        self._files = paths.Files()
        self.ports: dict[str, Port] = {}

    def declare(self, declaration: tree.Tensor, scope: Scope) -> None:
        name, role, clauses = declaration.name, declaration.role, declaration.clauses
        self._check_clauses(declaration)
        logical = self._builder.apply(Tensor(name.text, self._type(declaration, scope)))
        logical.name = name.text
        if role == "draw":
            scope.declare(name, self._generated(declaration, logical.type, scope), role)
            return

        value = self._generated(declaration, logical.type, scope) if role == "input" else logical
        storage = self._storage(logical, clauses.get("as"), scope)
        scope.declare(name, logical if role == "input" else UNASSIGNED, role)
        is_first = not any(port.role.value == role for port in self.ports.values())
        default = paths.default_file(Role(role), name.text, is_first)
        file = self._claim(clauses.get("file"), default, name.text, scope)
        port = Port(Role(role), name.text, name.span, value, storage, file)
        self.ports[name.text] = self._as_output(port, clauses, scope) if role == "output" else port
        if role != "input" and "=" in clauses:
            given = self._evaluator.evaluate(clauses["="].value, scope)
            with self._builder.at(clauses["="].value.span):
                self.assign(name.text, given, scope)

    def assign(self, name: str, value: Value, scope: Scope) -> None:
        port = self.ports[name]
        node = self._conformed(value, port.type, name)
        sources = walk(expand([node, port.storage.stored]))
        self._builder.budget.spend(len(sources))
        _check_sources(port, sources)
        self.ports[name] = replace(port, value=node)
        scope.bindings[name] = replace(scope.bindings[name], value=node)

    def _check_clauses(self, declaration: tree.Tensor) -> None:
        allowed = _CLAUSES[declaration.role]
        for keyword, clause in declaration.clauses.items():
            with self._builder.at(clause.keyword.span):
                if keyword not in allowed:
                    hint = "it takes " + ", ".join(f"`{word}`" for word in allowed)
                    raise Mistake(f"`{declaration.role}` takes no `{keyword}`", hint)
                if keyword == "~" and "=" in declaration.clauses:
                    raise Mistake("an input has a distribution or a value, not both")

    def _type(self, declaration: tree.Tensor, scope: Scope) -> TensorType:
        dtype = self._evaluator.evaluate(declaration.dtype, scope)
        if not isinstance(dtype, DType):
            with self._builder.at(declaration.dtype.span):
                raise expected(KINDS["dtype"].description, dtype)
        shape: list[Size] = []
        for written in declaration.shape:
            value = self._evaluator.evaluate(written, scope)
            with self._builder.at(written.span):
                sizes = tuple(map(self._builder.size, leaves(value)))
                self._require_elements(sizes, f"`{declaration.name.text}`")
                shape += sizes
        return TensorType(dtype, tuple(shape))

    def _require_elements(self, shape: Shape, what: str) -> None:
        for size in shape:
            self._builder.ordered(ONE, size, f"{what} would be empty: {size} must be at least 1")

    def _conformed(self, value: Value, declared: TensorType, name: str) -> Node:
        """`value` with the declared type. A scalar made of settings and numbers fills the shape."""
        start = f"`{name}` is declared {declared}, but its value"
        if isinstance(value, Node) and value.dtype is not declared.dtype:
            raise Mistake(f"{start} is {value.type}", cast_hint(value.dtype, declared.dtype))
        node = self._builder.tensor(value, declared.dtype)
        # One made of tensors is more likely a reduction that lacks its axis.
        if not node.shape and not _reads_tensors(node):
            node = full(self._builder, declared.shape, node, declared.dtype)
        message = f"{start} has shape {spell_shape(node.shape)}"
        if node.type.rank != declared.rank:
            raise Mistake(message, "`keepdims = true`, `reshape` and `broadcast` change the axes")
        for given, wanted in zip(node.shape, declared.shape, strict=True):
            self._builder.equal(wanted, given, message)
        node.name = node.name or name
        return node

    def _generated(self, declaration: tree.Tensor, declared: TensorType, scope: Scope) -> Node:
        name, clauses = declaration.name, declaration.clauses

        def distribution(like: TensorType) -> Node:
            zero = False if like.dtype is BOOL else 0
            drawn: Node = full(self._builder, like.shape, zero, like.dtype)
            if "~" not in clauses:
                return self._evaluator.pipe(drawn, tree.Name(name.span, "ordinary"), library())[0]
            drawing.is_in_distribution = True
            for step in clauses["~"].values:
                drawn = self._evaluator.pipe(drawn, step, scope)[0]
            drawing.is_in_distribution = False
            return drawn

        # It stays set for the `as` clause, where a surround may be drawn too.
        self._builder.drawing = drawing = Drawing(name.text, distribution)
        with self._builder.making_test_data():
            if "=" in clauses:
                value = self._evaluator.evaluate(clauses["="].value, scope)
            else:
                value = distribution(declared)
            return self._conformed(value, declared, name.text)

    def _storage(self, logical: Node, clause: tree.Clause | None, scope: Scope) -> Storage:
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
            self._require_elements(step.shape, "the file")

    def _claim(self, clause: tree.Clause | None, default: str, owner: str, scope: Scope) -> str:
        with self._builder.at(clause.value.span if clause else self._builder.span):
            file = self._evaluator.text(clause.value, scope) if clause else default
            return self._files.claim(file, f"`{owner}`")

    def _as_output(self, port: Port, clauses: Mapping[str, tree.Clause], scope: Scope) -> Port:
        actual, updates, tolerance = map(clauses.get, ("actual", "updates", "tolerance"))
        return replace(
            port,
            actual=self._claim(actual, paths.default_actual(port.file), port.name, scope),
            updates=self._updated(port, updates) if updates else None,
            tolerance=self._tolerance(tolerance, scope) if tolerance else None,
        )

    def _updated(self, port: Port, clause: tree.Clause) -> str:
        inputs = {name: p for name, p in self.ports.items() if p.role is Role.INPUT}
        name = clause.value.span.text
        with self._builder.at(clause.value.span):
            if name not in inputs:
                raise Mistake(f"`{name}` is not an input", suggestion_or_list(name, inputs))
            if any(other.updates == name for other in self.ports.values()):
                raise Mistake(f"another output already updates `{name}`")
            ours, theirs = port.storage.stored.type, inputs[name].storage.stored.type
            if ours != theirs:
                raise Mistake(f"{ours} cannot take the place of {theirs}")
        return name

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


def _reads_tensors(value: Node) -> bool:
    return any(isinstance(node.primitive, Tensor | RandomBits) for node in walk(expand([value])))


def _check_sources(port: Port, sources: list[Node]) -> None:
    for node in sources:
        match node.primitive:
            case RandomBits(tensor):
                raise Mistake(
                    f"`{port.name}` depends on the draw `{tensor}`, which is in no file",
                    "compute it from inputs, which are all that a kernel sees",
                )
            case Tensor(tensor) if port.role is Role.EXTRA and tensor != port.name:
                raise Mistake(
                    f"the side file `{port.name}` depends on the tensor `{tensor}`",
                    "side files come from dims and attrs; make it an `input` with `=`",
                )
