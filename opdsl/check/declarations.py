"""Turns `input`, `output`, `extra` and `draw` declarations into ports."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opdsl.check.builder import Drawing, cast_hint
from opdsl.check.builtins.sources import full
from opdsl.check.domains import KINDS
from opdsl.check.evaluator import Evaluator
from opdsl.check.modules import library
from opdsl.check.scope import UNASSIGNED, Scope
from opdsl.check.storing import Storing
from opdsl.check.values import Value, expected, is_integer, leaves
from opdsl.ir.composites import expand, sources_of
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives.sources import RandomBits, Tensor
from opdsl.ir.program import Port, Purpose, Role, Storage, TensorList
from opdsl.ir.sizes import Size, spell_shape
from opdsl.numerics.dtypes import BOOL, I64, DType
from opdsl.support.errors import Mistake
from opdsl.syntax import tree

_CLAUSES = {
    "input": ("as", "~", "=", "file", "after", "optional"),
    "output": (
        *("as", "=", "file", "after", "actual"),
        *("updates", "tolerance", "optional", "constant"),
    ),
    "extra": ("as", "=", "file", "after"),
    "draw": ("~",),
}


@dataclass(eq=False, repr=False)
class _Tensor:
    """The one tensor of a declaration, or one of its list."""

    written: tree.Tensor
    name: str
    scope: Scope  # with the names of the list's loop
    member_of: tuple[str, int] | None = None
    count: tuple[int, tree.Expression] | None = None  # the axis and the left side of `count <= N`


class Declarations:
    def __init__(self, evaluator: Evaluator, makes_inputs: bool = True) -> None:
        self._makes_inputs = makes_inputs
        self._evaluator = evaluator
        self._builder = evaluator.builder
        self.ports: dict[str, Port] = {}
        self.lists: dict[str, TensorList] = {}
        self.written: dict[str, tree.Tensor] = {}
        self._tensors: dict[str, list[_Tensor] | None] = {}  # by declaration; None if it is absent
        self._owners: dict[str, str] = {}  # the declaration of each tensor
        self._behind_outputs: set[Node] = set()  # those that have been checked
        self._storing = Storing(evaluator, self.ports)

    @property
    def present(self) -> list[str]:
        """The names that are declared with a file, or as a list of such tensors."""
        return [name for name, tensors in self._tensors.items() if tensors is not None]

    def declare(self, written: tree.Tensor, scope: Scope) -> None:
        name, role, clauses = written.name, written.role, written.clauses
        self._check_clauses(written)
        is_computed = role in ("output", "extra")
        if "optional" in clauses and not self._is_present(written, scope):
            scope.declare(name, UNASSIGNED if is_computed and "=" not in clauses else None, role)
            self._tensors[name.text], self.written[name.text] = None, written
            self._storing.leave_out(name.text, Role(role), clauses)
            return

        tensors = self._tensors_of(written, scope)
        begun = [self._begin(each) for each in tensors]
        named = [value if role == "draw" else storage.logical for value, storage in begun]
        scope.declare(name, UNASSIGNED if is_computed else _as_declared(written, named), role)
        for each in tensors:
            self._claim_name(each, scope)
        if role == "draw":
            return

        is_first = not written.generator and all(d.role != role for d in self.written.values())
        if written.generator:
            self.lists[name.text] = TensorList(Role(role), len(self.ports), len(tensors))
        for each, (value, storage) in zip(tensors, begun, strict=True):
            port = Port(Role(role), each.name, name.span, value, storage, "")
            port = replace(port, member_of=each.member_of, is_constant="constant" in clauses)
            self.ports[each.name] = self._storing.placed(port, clauses, each.scope, is_first)
            if not _has_open_shape(written):
                self._storing.check_update(self.ports[each.name], clauses)
        self._tensors[name.text], self.written[name.text] = tensors, written
        if is_computed and "=" in clauses:
            given = [self._evaluator.evaluate(clauses["="].value, each.scope) for each in tensors]
            with self._builder.at(clauses["="].value.span):
                self.assign(name.text, tuple(given) if written.generator else given[0], scope)

    def assign(self, name: str, value: Value, scope: Scope) -> None:
        """Gives an output or a side file its value. One that is absent only names it."""
        if (tensors := self._tensors[name]) is not None:
            written = self.written[name]
            values = value if written.generator else (value,)
            if not isinstance(values, tuple) or len(values) != len(tensors):
                raise expected(f"a list of {len(tensors)} for `{name}`", value)
            value = _as_declared(written, list(map(self._finish, tensors, values)))
        scope.bindings[name] = replace(scope.bindings[name], value=value)

    def _check_clauses(self, written: tree.Tensor) -> None:
        allowed = _CLAUSES[written.role]
        for keyword, clause in written.clauses.items():
            with self._builder.at(clause.keyword.span):
                if keyword not in allowed:
                    hint = "it takes " + ", ".join(f"`{word}`" for word in allowed)
                    raise Mistake(f"`{written.role}` takes no `{keyword}`", hint)
                if keyword == "~" and "=" in written.clauses:
                    raise Mistake("an input has a distribution or a value, not both")
                if keyword in ("file", "actual") and "after" in written.clauses:
                    raise Mistake(f"a tensor that comes `after` another has that one's `{keyword}`")
        is_drawn = written.role in ("input", "draw") and "=" not in written.clauses
        if is_drawn and _has_open_shape(written):
            with self._builder.at(written.shape[0].span):
                raise Mistake(
                    f"`...` is the shape of a value, and `{written.name.text}` is drawn",
                    "for any rank, declare `dim shape = [8, 64]` and write `[shape]`",
                )

    def _is_present(self, written: tree.Tensor, scope: Scope) -> bool:
        switch = tree.Name(written.clauses["optional"].keyword.span, f"has_{written.name.text}")
        return self._evaluator.decide(switch, scope)

    def _tensors_of(self, written: tree.Tensor, scope: Scope) -> list[_Tensor]:
        name = written.name.text
        if not written.generator:
            return [_Tensor(written, name, scope)]
        members = []
        for at, inner in enumerate(self._evaluator.turns(written.generator, scope)):
            self._builder.budget.allow_member()
            members.append(_Tensor(written, f"{name}_{at}", inner, (name, at)))
        return members

    def _claim_name(self, tensor: _Tensor, scope: Scope) -> None:
        """A member's name is no name in the spec, but it is one in manifests and kernels."""
        own, other = tensor.written.name.text, scope.bindings.get(tensor.name)
        owner = self._owners.setdefault(tensor.name, own)
        if owner != own or (tensor.member_of and other and other.declared_as):
            listed = own if tensor.member_of else owner
            raise Mistake(f"`{tensor.name}` is also the name of a tensor of the list `{listed}`")

    # Types and values

    def _begin(self, tensor: _Tensor) -> tuple[Node, Storage]:
        """Its value and storage. An output has neither a value yet nor, with `...`, a shape."""
        written, declared = tensor.written, self._type(tensor)
        is_made = self._makes_inputs or _has_open_shape(written)
        if written.role == "draw" or (written.role == "input" and is_made):
            value = self._generated(tensor, declared)
            return value, self._storage(
                tensor, value.type if _has_open_shape(written) else declared
            )
        if _has_open_shape(written):
            unshaped = self._builder.apply(Tensor(tensor.name, declared))
            return unshaped, Storage(unshaped, (), "ND")
        storage = self._storage(tensor, declared)
        return storage.logical, storage

    def _finish(self, tensor: _Tensor, value: Value) -> Node:
        port = self.ports[tensor.name]
        port = replace(port, value=self._conformed(value, port.type, tensor))
        if _has_open_shape(tensor.written):
            port = replace(port, storage=self._storage(tensor, port.value.type))
            self._storing.check_update(port, tensor.written.clauses)
        if tensor.count:
            axis, count = tensor.count
            port = replace(port, length=self._length(count, tensor.scope), length_axis=axis)
        # The outputs of a list often share a long chain, such as a sum over all its members.
        known = self._behind_outputs if port.role is Role.OUTPUT else set()
        roots = [*port.roots, port.storage.stored]
        sources = walk(roots, lambda node: () if node in known else sources_of(node))
        self._builder.budget.spend(len(sources))
        _check_sources(port, sources)
        known.update(sources)
        self.ports[tensor.name] = port
        return port.value

    def _storage(self, tensor: _Tensor, declared: TensorType) -> Storage:
        if _has_open_shape(tensor.written):
            with self._builder.at(tensor.written.shape[0].span):
                self._storing.check_sizes(declared.shape, tensor.name)
        logical = self._builder.apply(Tensor(tensor.name, declared))
        logical.name = tensor.name
        return self._storing.storage(logical, tensor.written.clauses.get("as"), tensor.scope)

    def _type(self, tensor: _Tensor) -> TensorType:
        dtype = self._evaluator.evaluate(tensor.written.dtype, tensor.scope)
        if not isinstance(dtype, DType):
            with self._builder.at(tensor.written.dtype.span):
                raise expected(KINDS["dtype"].description, dtype)
        shape: list[Size] = []
        for written in () if _has_open_shape(tensor.written) else tensor.written.shape:
            with self._builder.at(written.span):
                if isinstance(written, tree.Binary) and written.operator == "<=":
                    _check_may_vary(tensor, dtype, written is tensor.written.shape[-1])
                    tensor.count = len(shape), written.left
                    values = [self._evaluator.evaluate(written.right, tensor.scope)]
                else:
                    values = list(leaves(self._evaluator.evaluate(written, tensor.scope)))
                sizes = tuple(map(self._builder.size, values))
                self._storing.check_sizes(sizes, tensor.name)
                shape += sizes
        return TensorType(dtype, tuple(shape))

    def _length(self, written: tree.Expression, scope: Scope) -> Node:
        count = self._evaluator.evaluate(written, scope)
        with self._builder.at(written.span):
            if is_integer(count) or isinstance(count, Size):
                return self._builder.tensor(count, I64)
            if not (isinstance(count, Node) and count.dtype.is_integer and not count.shape):
                raise expected("an integer scalar for the length", count)
        return count

    def _conformed(self, value: Value, declared: TensorType, tensor: _Tensor) -> Node:
        """`value` with the declared type. A scalar made of settings and numbers fills the shape."""
        is_open = _has_open_shape(tensor.written)
        shown = f"{declared.dtype}[...]" if is_open else declared
        start = f"`{tensor.name}` is declared {shown}, but its value"
        if isinstance(value, Node) and value.dtype is not declared.dtype:
            raise Mistake(f"{start} is {value.type}", cast_hint(value.dtype, declared.dtype))
        node = self._builder.tensor(value, declared.dtype)
        shape = node.shape if is_open else declared.shape
        # One made of tensors is more likely a reduction that lacks its axis.
        if not node.shape and not _reads_tensors(node):
            node = full(self._builder, shape, node, declared.dtype)
        message = f"{start} has shape {spell_shape(node.shape)}"
        if node.type.rank != len(shape):
            raise Mistake(message, "`keepdims = true`, `reshape` and `broadcast` change the axes")
        for given, wanted in zip(node.shape, shape, strict=True):
            self._builder.equal(wanted, given, message)
        node.name = node.name or tensor.name
        return node

    def _generated(self, tensor: _Tensor, declared: TensorType) -> Node:
        span, clauses = tensor.written.name.span, tensor.written.clauses

        def distribution(like: TensorType) -> Node:
            zero = False if like.dtype is BOOL else 0
            drawn: Node = full(self._builder, like.shape, zero, like.dtype)
            if "~" not in clauses:
                return self._evaluator.pipe(drawn, tree.Name(span, "ordinary"), library())[0]
            drawing.is_in_distribution = True
            for step in clauses["~"].values:
                drawn = self._evaluator.pipe(drawn, step, tensor.scope)[0]
            drawing.is_in_distribution = False
            return drawn

        # It stays set for the `as` clause, where a surround may be drawn too.
        self._builder.drawing = drawing = Drawing(tensor.name, distribution)
        with self._builder.making(Purpose.INPUTS):
            if "=" in clauses:
                value = self._evaluator.evaluate(clauses["="].value, tensor.scope)
            else:
                value = distribution(declared)
            return self._conformed(value, declared, tensor)


def _has_open_shape(written: tree.Tensor) -> bool:
    return bool(written.shape) and isinstance(written.shape[0], tree.Dots)


def _as_declared(written: tree.Tensor, nodes: list[Node]) -> Value:
    return tuple(nodes) if written.generator else nodes[0]


def _check_may_vary(tensor: _Tensor, dtype: DType, is_last_axis: bool) -> None:
    if tensor.written.role != "output":
        raise Mistake("only an output's length can depend on data", "give this one a dim")
    if tensor.count:
        raise Mistake("only one length of a tensor can depend on data")
    for keyword in (each for each in tensor.written.clauses if each in ("as", "updates")):
        raise Mistake(f"an output whose length depends on data takes no `{keyword}`")
    if is_last_axis and dtype.bits < 8:
        raise Mistake(f"a file of {dtype} would not show this length, since a byte holds several")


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
