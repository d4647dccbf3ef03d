"""The syntax tree: immutable records, each with its span."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from opdsl.support.errors import Span


@dataclass(frozen=True)
class Expression:
    span: Span


@dataclass(frozen=True)
class Name(Expression):
    text: str


@dataclass(frozen=True)
class Number(Expression):
    value: int | float


@dataclass(frozen=True)
class Hole:
    """`{value}` or `{value:03}` in a string."""

    value: Expression
    digits: int


@dataclass(frozen=True)
class String(Expression):
    parts: tuple[str | Hole, ...]


@dataclass(frozen=True)
class List(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class Generator:
    """`for targets in items if condition`."""

    targets: tuple[Name, ...]
    items: Expression
    condition: Expression | None


@dataclass(frozen=True)
class Comprehension(Expression):
    item: Expression
    generator: Generator


@dataclass(frozen=True)
class Map(Expression):
    keys: tuple[Expression, ...]
    values: tuple[Expression, ...]


@dataclass(frozen=True)
class Unary(Expression):
    operator: str
    operand: Expression


@dataclass(frozen=True)
class Binary(Expression):
    left: Expression
    operator: str
    right: Expression


@dataclass(frozen=True)
class Chain(Expression):
    """Two comparisons or more, as in `0 < x <= 1`."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Conditional(Expression):
    then: Expression
    condition: Expression
    otherwise: Expression | None


@dataclass(frozen=True)
class Member(Expression):
    owner: Expression
    name: Name


@dataclass(frozen=True)
class Argument:
    keyword: Name | None
    value: Expression


@dataclass(frozen=True)
class Call(Expression):
    callee: Expression
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Slice(Expression):
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@dataclass(frozen=True)
class Dots(Expression):
    pass


@dataclass(frozen=True)
class Index(Expression):
    owner: Expression
    subscripts: tuple[Expression, ...]


@dataclass(frozen=True)
class Statement:
    span: Span


Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Setting:
    """`name: options = default`: a dim, param or attr of an op, or a parameter of a function."""

    name: Name
    options: tuple[Expression, ...]
    default: Expression | None


@dataclass(frozen=True)
class Import(Statement):
    path: String
    alias: Name | None


@dataclass(frozen=True)
class Function(Statement):
    name: Name
    parameters: tuple[Setting, ...]
    body: Block


@dataclass(frozen=True)
class Op(Statement):
    name: Name
    body: Block


@dataclass(frozen=True)
class Settings(Statement):
    kind: str
    settings: tuple[Setting, ...]


@dataclass(frozen=True)
class Tensor(Statement):
    role: str
    name: Name
    dtype: Expression
    shape: tuple[Expression, ...]  # `Dots` alone stands for the shape of the value
    clauses: dict[str, Clause]
    generator: Generator | None  # which makes it a list of tensors


@dataclass(frozen=True)
class Clause:
    keyword: Name
    arguments: tuple[Argument, ...]

    @property
    def values(self) -> list[Expression]:
        return [argument.value for argument in self.arguments]

    @property
    def value(self) -> Expression:
        return self.arguments[0].value


@dataclass(frozen=True)
class Require(Statement):
    condition: Expression
    message: String


@dataclass(frozen=True)
class If(Statement):
    condition: Expression
    then: Block
    otherwise: Block


@dataclass(frozen=True)
class For(Statement):
    """Over a list, and so at compile time."""

    targets: tuple[Name, ...]
    items: Expression
    body: Block


@dataclass(frozen=True)
class Loop(Statement):
    """At run time: `repeat count`, or `while condition limit count`."""

    condition: Expression | None
    count: Expression
    counter: Name | None
    body: Block


@dataclass(frozen=True)
class Collect(Statement):
    """Keeps a value of each turn of a loop."""

    target: Name
    value: Expression


@dataclass(frozen=True)
class Return(Statement):
    value: Expression


@dataclass(frozen=True)
class Assign(Statement):
    targets: tuple[Name, ...]
    value: Expression


@dataclass(frozen=True)
class Table:
    """One factor of a product of cases. `T = f32 | f16` is a table of one column."""

    columns: tuple[Name, ...]
    rows: tuple[List, ...]


@dataclass(frozen=True)
class Cases(Statement):
    template: String
    first_index: Number | None
    tables: tuple[Table, ...]
    skips: tuple[Expression, ...]


def levels(root: object) -> Iterator[list[Expression | Statement]]:
    """The outermost statements and expressions in `root`, then those in them, and so on."""
    level = list(outermost([root]))
    while level:
        yield level
        inner = (part for node in level for part in outermost(vars(node).values()))
        level = list({id(part): part for part in inner}.values())  # `a < b < c` has `b` twice


def outermost(parts: Iterable[object]) -> Iterator[Expression | Statement]:
    for part in parts:
        if isinstance(part, (Expression, Statement)):
            yield part
        elif isinstance(part, tuple):
            yield from outermost(part)
        elif isinstance(part, dict):
            yield from outermost(part.values())
        elif isinstance(part, (Hole, Argument, Setting, Clause, Table, Generator)):
            yield from outermost(vars(part).values())
