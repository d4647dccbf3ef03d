"""`opdsl.load`, and what it gives."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opdsl.api.calling import arrays
from opdsl.api.calling.arguments import Binder
from opdsl.api.calling.recent import Recent
from opdsl.api.calling.results import by_output, returned
from opdsl.golden import sweeping
from opdsl.golden.schedule import usable_cores
from opdsl.ir.composites import expand
from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node
from opdsl.ir.program import Case, Program, Role
from opdsl.kernel.target.chips import Target
from opdsl.support.errors import error

if TYPE_CHECKING:
    from opdsl.check.locating import SpecFile
    from opdsl.project.estimating import Estimates
    from opdsl.support.estimates import Estimate
    from opdsl.verify.verdict import Verdict


def load(spec: str | os.PathLike[str], *, arch: str | int = "2201") -> Operator:
    """A spec as a function of arrays. `arch` is the chip for `simulate` and `estimate`."""
    return Operator(spec, str(arch))


class Operator:
    """A spec as a function of arrays. Threads may share it, and it can be pickled.

    The arguments are the spec's inputs and then its settings. The results are arrays of the same
    kind as the inputs: one output alone, several as a tuple, and a list as a list.
    """

    def __init__(
        self,
        spec: str | os.PathLike[str] | SpecFile,
        arch: str,
        imports: Mapping[str, str] | None = None,
    ) -> None:
        self._arch, self._target = arch, Target.named(arch, "direct", 9)
        self._binder = Binder(spec, imports)
        self._roots: dict[Program, list[Node]] = {}
        self._evaluations = Recent[sweeping.Evaluation]()
        self._estimates: Estimates | None = None
        self.name = self._binder.spec.name

    def __reduce__(self) -> tuple[object, ...]:
        """A copy takes the spec's text along, so its files need not stay as they are."""
        spec = self._binder.spec
        return Operator, (spec.file, self._arch, spec.imported)

    def __repr__(self) -> str:
        by_name = ["*", *self._binder.by_name_only] if self._binder.by_name_only else []
        return f"<operator {self.name}({', '.join([*self._binder.by_place, *by_name])})>"

    def __call__(self, /, *placed: object, **named: object) -> Any:
        """The goldens, with the bits that `eval` would write."""
        call = self._binder.bind(placed, named)
        try:
            return returned(call, self._evaluation(call.case)(call.inputs, usable_cores()))
        except MemoryError:
            raise error(f"there is not enough memory for {self.name}") from None

    def simulate(self, /, *placed: object, **named: object) -> Any:
        """The results of the emitted kernel, on the CPU model."""
        from opdsl.api.calling import on_disk

        call = self._binder.bind(placed, named)
        return returned(call, on_disk.simulate(self._binder, call, self._target))

    def estimate(self, /, *placed: object, **named: object) -> Estimate:
        """How long the emitted kernel would take. Only the arrays' shapes and dtypes count."""
        from opdsl.project.estimating import Estimates

        case = self._binder.case_of(placed, named)
        with self._binder.checking:
            self._estimates = self._estimates or Estimates(self._binder.spec, self._target)
            return self._estimates.of(case)

    def verify(self, result: object, /, *placed: object, **named: object) -> Verdict:
        """Judges a result, which has the form of the call's or maps the outputs' names."""
        from opdsl.api.calling import on_disk

        call = self._binder.bind(placed, named)
        results = {
            name: arrays.as_numpy(value, name) if arrays.is_tensor(value) else value
            for name, value in by_output(call.case.program, result).items()
        }
        return on_disk.verify(self._binder.origin, call, results)

    def _evaluation(self, case: Case) -> sweeping.Evaluation:
        key = case.program, repr(case.settings)  # as a number, -0.0 would be taken for 0
        return self._evaluations.get(key, lambda: self._prepared(case))

    def _prepared(self, case: Case) -> sweeping.Evaluation:
        if (program := case.program) not in self._roots:
            outputs = program.ports_of(Role.OUTPUT)
            self._roots[program] = merge_duplicates(expand(n for p in outputs for n in p.roots))
        return sweeping.Evaluation(self._roots[program], case.bindings)
