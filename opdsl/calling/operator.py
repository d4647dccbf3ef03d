"""What `opdsl.load` gives."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from opdsl.calling import arrays
from opdsl.calling.arguments import Binder, Call
from opdsl.calling.results import by_output, returned
from opdsl.emit.targets import Target
from opdsl.errors import error
from opdsl.golden import sweeping, values
from opdsl.golden.schedule import usable_cores
from opdsl.ir.composites import expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node
from opdsl.ir.program import Program, Role
from opdsl.numerics.dtypes import Array

if TYPE_CHECKING:
    from opdsl.verify.verdict import Verdict


class Operator:
    """A spec as a function of arrays. Threads may share it.

    The arguments are the spec's inputs and then its settings. The results are arrays of the same
    kind as the inputs: one output alone, several as a tuple, and a list as a list.
    """

    def __init__(self, spec: str | os.PathLike[str], arch: str) -> None:
        self._target = Target.named(arch, "direct", 9)
        self._binder = Binder(spec)
        self._roots: dict[Program, list[Node]] = {}
        self.name = self._binder.spec.name

    def __repr__(self) -> str:
        by_name = ["*", *self._binder.by_name_only] if self._binder.by_name_only else []
        return f"<operator {self.name}({', '.join([*self._binder.by_place, *by_name])})>"

    def __call__(self, /, *placed: object, **named: object) -> Any:
        """The goldens, with the bits that `eval` would write."""
        call = self._binder.bind(placed, named)
        try:
            return returned(call, self._evaluate(call))
        except MemoryError:
            raise error(f"there is not enough memory for {self.name}") from None

    def simulate(self, /, *placed: object, **named: object) -> Any:
        """The results of the emitted kernel, on the CPU model."""
        from opdsl.calling import on_disk

        call = self._binder.bind(placed, named)
        return returned(call, on_disk.simulate(self._binder.origin, call, self._target))

    def verify(self, result: object, /, *placed: object, **named: object) -> Verdict:
        """Judges a result, which has the form of the call's or maps the outputs' names."""
        from opdsl.calling import on_disk

        call = self._binder.bind(placed, named)
        results = {
            name: arrays.as_numpy(value, name) if arrays.is_tensor(value) else value
            for name, value in by_output(call.case.program, result).items()
        }
        return on_disk.verify(self._binder.origin, call, results)

    def _evaluate(self, call: Call) -> list[Array]:
        if (program := call.case.program) not in self._roots:
            outputs = program.ports_of(Role.OUTPUT)
            self._roots[program] = merge_duplicates(expand(n for p in outputs for n in p.roots))
        roots, bindings = self._roots[program], replace(call.case.bindings, tensors=call.inputs)
        if call.case.most_elements > values.BLOCK_SIZE:
            return sweeping.evaluate(roots, bindings, usable_cores())
        # A value may be a view of an input, of a constant or of another value.
        return [np.array(value, order="C") for value in interpret(roots, bindings)]
