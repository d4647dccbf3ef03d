"""The declarations that no kernel can be emitted for."""

from __future__ import annotations

from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ZERO
from opdsl.support.errors import error

_HINT = "`eval` and `verify` take it, for a kernel of your own"


def check_ports(program: Program) -> None:
    if not program.ports_of(Role.OUTPUT):
        raise error(f"every output of `{program.name}` is an empty list, so there is no kernel")
    for port in program.ports:
        if obstacle := port.role is not Role.EXTRA and _obstacle(port):
            raise error(f"a kernel cannot be emitted yet: {obstacle}", port.span, _HINT)


def _obstacle(port: Port) -> str | None:
    if port.length:
        return f"the length of `{port.name}` depends on data"
    if port.sharers:
        return f"`{port.name}` shares its file"
    return f"`{port.name}` is always empty" if ZERO in port.type.shape else None
