"""Says which array has the wrong shape, and why another was expected."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.check.inference import Given
from opdsl.ir.program import Port
from opdsl.ir.sizes import Size, spell_shape
from opdsl.support.errors import Diagnostic, OpdslError


def label_of(port: Port) -> str:
    """As the caller would write it."""
    return "{}[{}]".format(*port.member_of) if port.member_of else port.name


@dataclass(frozen=True)
class ShapeCheck:
    ports: Sequence[Port]
    shapes: Mapping[str, Sequence[int]]
    given: Given
    settled: Mapping[str, int]

    def against(self, dims: Mapping[str, int]) -> None:
        """Sizes with other dims are passed over."""
        for port in self.ports:
            declared, shape = port.type.shape, self.shapes[port.name]
            if len(declared) != len(shape):
                raise OpdslError(self._misfit(port, f"{spell_shape(declared)} is expected"))
            for axis, (size, found) in enumerate(zip(declared, shape, strict=True)):
                if size.dims <= dims.keys() and (wanted := _value(size, dims)) not in (found, None):
                    expected = f"{spell_shape(declared)} is expected, with {wanted} on axis {axis}"
                    names = sorted(size.dims)
                    unsure = " or ".join(f"`{name}`" for name in names if name not in self.settled)
                    hint = f"the arrays do not settle {unsure}; give it" if unsure else None
                    notes = (f"{name} = {dims[name]} {self._source(name)}" for name in names)
                    raise OpdslError(self._misfit(port, expected, hint).noting(*notes))

    @contextlib.contextmanager
    def noting_shapes(self) -> Iterator[None]:
        """An error inside may be about dims, which the caller knows only as shapes."""
        try:
            yield
        except OpdslError as failure:
            notes = [
                f"`{label_of(port)}` has the shape {spell_shape(self.shapes[port.name])}, "
                f"for {spell_shape(port.type.shape)}"
                for port in self.ports
            ]
            raise OpdslError(*(each.noting(*notes) for each in failure.diagnostics)) from None

    def _misfit(self, port: Port, expected: str, hint: str | None = None) -> Diagnostic:
        shape = spell_shape(self.shapes[port.name])
        message = f"`{label_of(port)}` has the shape {shape}, but {expected}"
        return Diagnostic(message, port.span, hint)

    def _source(self, dim: str) -> str:
        if dim in self.given:
            return "is given"
        if dim not in self.settled:
            return "is its default"
        places = [
            (size.dim != dim, f"follows from axis {axis} of `{label_of(port)}`")
            for port in self.ports
            for axis, size in enumerate(port.type.shape)
            if dim in size.dims
        ]
        return min(places, key=lambda place: place[0])[1]


def _value(size: Size, dims: Mapping[str, int]) -> int | None:
    """None for a division by zero, which a requirement will report."""
    try:
        return size.evaluate(dims)
    except ZeroDivisionError:
        return None
