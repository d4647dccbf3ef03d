"""The declarations that no kernel can be emitted for."""

from __future__ import annotations

from opdsl.errors import error
from opdsl.ir.program import Program, Role

_HINT = "`eval` and `verify` take it, for a kernel of your own"


def check_ports(program: Program) -> None:
    if not program.ports_of(Role.OUTPUT):
        raise error(f"every output of `{program.name}` is an empty list, so there is no kernel")
    for port in program.ports:
        if port.length:
            message = f"a kernel cannot be emitted yet: the length of `{port.name}` depends on data"
            raise error(message, port.span, _HINT)
