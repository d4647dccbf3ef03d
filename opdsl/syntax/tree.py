"""The syntax tree: immutable records, each with its span."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opdsl.errors import Span
from opdsl.records import record


@record
class Expression:
    span: Span


@record
class Name(Expression):
    text: str


@record
class Number(Expression):
    value: int | float


@record
class Hole:
    """`{value}` or `{value:03}` in a string."""

    value: Expression
    digits: int


@record
class String(Expression):
    parts: tuple[str | Hole, ...]


@record
class List(Expression):
    items: tuple[Expression, ...]


@record
class Generator:
    """`for targets in items if condition`."""

    targets: tuple[Name, ...]
    items: Expression
    condition: Expression | None


@record
class Comprehension(Expression):
    item: Expression
    generator: Generator


@record
class Map(Expression):
    keys: tuple[Expression, ...]
    values: tuple[Expression, ...]


@record
class Unary(Expression):
    operator: str
    operand: Expression


@record
class Binary(Expression):
    left: Expression
    operator: str
    right: Expression


@record
class Chain(Expression):
    """Two comparisons or more, as in `0 < x <= 1`."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@record
class Conditional(Expression):
    then: Expression
    condition: Expression
    otherwise: Expression | None


@record
class Member(Expression):
    owner: Expression
    name: Name


@record
class Argument:
    keyword: Name | None
    value: Expression


@record
class Call(Expression):
    callee: Expression
    arguments: tuple[Argument, ...]


@record
class Slice(Expression):
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@record
class Dots(Expression):
    pass


@record
class Index(Expression):
    owner: Expression
    subscripts: tuple[Expression, ...]


@record
class Statement:
    span: Span


Block = tuple[Statement, ...]


@record
class Setting:
    """`name: options = default`: a dim, param or attr of an op, or a parameter of a function."""

    name: Name
    options: tuple[Expression, ...]
    default: Expression | None


@record
class Import(Statement):
    path: String
    alias: Name | None


@record
class Function(Statement):
    name: Name
    parameters: tuple[Setting, ...]
    body: Block


@record
class Op(Statement):
    name: Name
    body: Block


@record
class Settings(Statement):
    kind: str
    settings: tuple[Setting, ...]


@record
class Tensor(Statement):
    role: str
    name: Name
    dtype: Expression
    shape: tuple[Expression, ...]  # `Dots` alone stands for the shape of the value
    clauses: dict[str, Clause]
    generator: Generator | None  # which makes it a list of tensors


@record
class Clause:
    keyword: Name
    arguments: tuple[Argument, ...]

    @property
    def values(self) -> list[Expression]:
        return [argument.value for argument in self.arguments]

    @property
    def value(self) -> Expression:
        return self.arguments[0].value


@record
class Require(Statement):
    condition: Expression
    message: String


@record
class If(Statement):
    condition: Expression
    then: Block
    otherwise: Block


@record
class For(Statement):
    """Over a list, and so at compile time."""

    targets: tuple[Name, ...]
    items: Expression
    body: Block


@record
class Loop(Statement):
    """At run time: `repeat count`, or `while condition limit count`."""

    condition: Expression | None
    count: Expression
    counter: Name | None
    body: Block


@record
class Collect(Statement):
    """Keeps a value of each turn of a loop."""

    target: Name
    value: Expression


@record
class Return(Statement):
    value: Expression


@record
class Assign(Statement):
    targets: tuple[Name, ...]
    value: Expression


@record
class Table:
    """One factor of a product of cases. `T = f32 | f16` is a table of one column."""

    columns: tuple[Name, ...]
    rows: tuple[List, ...]


@record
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
