"""Between a program's outputs and the form in which a call gives them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from opdsl.api.calling import arrays
from opdsl.api.calling.arguments import Call
from opdsl.ir.program import Port, Program, Role
from opdsl.numerics.dtypes import Array
from opdsl.support.errors import error


def returned(call: Call, roots: Iterable[Array]) -> Any:
    """Given the values of each output's `roots`, in order."""
    unread, convert = iter(roots), arrays.to_torch if call.is_torch else arrays.to_numpy

    def result(port: Port) -> Any:
        value = next(unread)
        if port.length:  # copied, or it would keep the memory of its bound
            value = np.array(port.trimmed(value, next(unread), call.case.bindings), order="C")
        return convert(value, port.type.dtype)

    results = tuple(
        list(map(result, declared)) if isinstance(declared, tuple) else result(declared)
        for declared in call.case.program.declared(Role.OUTPUT).values()
    )
    return results if len(results) > 1 else results[0]


def by_output(program: Program, result: object) -> dict[str, object]:
    """The arrays of a result by port. It has the form of the call's, or maps the outputs' names."""
    outputs, found = program.declared(Role.OUTPUT), {}
    for (name, declared), value in zip(outputs.items(), _parts(program, result), strict=True):
        if not isinstance(declared, tuple):
            found[name] = value
        elif isinstance(value, tuple | list) and len(value) == len(declared):
            found |= zip((port.name for port in declared), value, strict=True)
        else:
            is_list = isinstance(value, tuple | list)
            came = f"a list of {len(value)}" if is_list else f"of type {type(value).__name__}"
            raise error(
                f"the output `{name}` is a list of {len(declared)}, but its result is {came}"
            )
    return found


def _parts(program: Program, result: object) -> list[Any]:
    outputs = list(program.declared(Role.OUTPUT))
    expected = f"{program.name} has the outputs {', '.join(outputs)}"
    if isinstance(result, Mapping):
        if set(result) != set(outputs):
            raise error(f"{expected}, but the result has {', '.join(map(str, result)) or 'none'}")
        return [result[name] for name in outputs]
    is_one_list = len(outputs) == 1 and outputs[0] in program.tensor_lists
    parts = list(result) if isinstance(result, tuple | list) and not is_one_list else [result]
    if len(parts) != len(outputs):
        raise error(f"{expected}, but the result has a length of {len(parts)}")
    return parts
