"""A routine's passes: its innermost loops over tiles, and what each may need of global memory."""

from __future__ import annotations

from collections.abc import Iterator

from opdsl.kernel.tile.statements import Body, Copy, For, If, Place, Statement, statements_in


def passes_of(body: Body) -> dict[int, frozenset[str]]:
    """By the `id` of each. A tile that an earlier pass has copied is taken to be in L2."""
    seen, beside, fresh = set[Place](), set[str](), dict[int, set[str]]()
    for step in _steps(body):
        places = {x.place for x in statements_in([step]) if isinstance(x, Copy)}
        if isinstance(step, For):
            fresh[id(step)] = {x.memory for x in places - seen}
            seen |= places
        else:  # which may overlap any pass
            beside |= {x.memory for x in places}
    return {loop: frozenset(names | beside) for loop, names in fresh.items()}


def _steps(body: Body) -> Iterator[Statement]:
    """The passes, and the plain statements outside them."""
    for statement in body:
        if isinstance(statement, For | If) and not _is_pass(statement):
            yield from _steps(statement.body)
        else:
            yield statement


def _is_pass(statement: Statement) -> bool:
    tiled = [x for x in statements_in([statement]) if isinstance(x, For) and x.is_tiled]
    return len(tiled) == 1 and tiled[0] is statement
