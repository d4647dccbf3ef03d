"""Whether an op treats each member of its lists by itself, and all of them alike.

No number of checks could show that for every length, so it is read off the text: such an op names
its lists only to go through them, and gives a member nothing but its counterparts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from opdsl.check.scope import Scope
from opdsl.syntax import tree


def member_lists(op: tree.Op, scope: Scope, settings: Collection[str]) -> tuple[str, ...]:
    """Those of `settings` that have an item for each member. None, if the op is of another kind."""
    lists: set[str] = set()
    passes = []
    statements = list(_statements(op.body))
    for statement in statements:
        match statement:
            case (
                tree.Tensor(name=made, generator=tree.Generator() as generator)
                | tree.Assign(targets=(made,), value=tree.Comprehension(generator=generator))
            ):
                sources = _sources(generator)
                if sources and {x.text for x in sources} <= {*lists, *settings}:
                    passes.append((made, *sources))
                    lists |= {name.text for name in passes[-1]}
                elif isinstance(statement, tree.Tensor):
                    return ()
            case tree.Tensor(role="output"):
                return ()
    allowed = {id(name) for names in passes for name in names}
    allowed |= {id(x.callee) for x in _parts(statements) if isinstance(x, tree.Call)}
    names = (x for x in _parts(statements) if isinstance(x, tree.Name) and id(x) not in allowed)
    is_zip_own = len(scope.all_named("zip")) > 1 or "zip" in settings
    if is_zip_own or any(name.text in (*lists, "zip") for name in names):
        return ()
    return tuple(name for name in settings if name in lists)


def _statements(block: tree.Block) -> Iterator[object]:
    """With the branches of each `if` in its place, and without what only makes test data."""
    for statement in block:
        match statement:
            case tree.If(_, condition, then, otherwise):
                yield from (condition, *_statements(then + otherwise))
            case tree.Tensor(role="input", shape=shape) if tree.Dots not in map(type, shape):
                clauses = {k: x for k, x in statement.clauses.items() if k not in ("~", "=")}
                yield replace(statement, clauses=clauses)
            case tree.Settings() | tree.Cases() | tree.Tensor(role="extra" | "draw"):
                pass
            case _:
                yield statement


def _parts(statements: list[object]) -> Iterator[object]:
    return (part for level in tree.levels(tuple(statements)) for part in level)


def _sources(generator: tree.Generator) -> list[tree.Name]:
    """The lists that it goes through in step, if it does nothing else."""
    match generator.items:
        case tree.Call(callee=tree.Name(text="zip"), arguments=arguments):
            items = [argument.value for argument in arguments]
        case only:
            items = [only]
    names = [item for item in items if isinstance(item, tree.Name)]
    return names if len(names) == len(items) and not generator.condition else []
