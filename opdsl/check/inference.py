"""The settings that follow from the dtypes and shapes of an op's inputs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from opdsl.check.signature import Signature
from opdsl.check.spec import Spec
from opdsl.errors import Diagnostic, OpdslError, error
from opdsl.ir.primitives.sources import Relation
from opdsl.ir.program import Program, Role, Setting, spell, spell_settings
from opdsl.ir.sizes import Size
from opdsl.ir.solving import solve
from opdsl.numerics.dtypes import DType
from opdsl.records import record

Given: TypeAlias = Mapping[str, Setting]
_Sources: TypeAlias = Mapping[str, str]  # for a message: where each param's value came from

_MOST_CANDIDATES = 4096


@record
class Offer:
    """What an input is offered: `dtype` if the spec takes that, and else one of `others`."""

    dtype: DType | None
    others: frozenset[DType] = frozenset()


class InferringSpec(Spec):
    """A param is inferred only from dtypes and from which inputs exist, and a dim from shapes."""

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self._op, self._module.scope, self.settings)

    @functools.cached_property
    def inferable(self) -> set[str]:
        signature, dims = self.signature, set(self.settings.names("dim"))
        sizing = dims & {dim for name in signature.inputs for dim in signature.settings_of(name)}
        behind = {name for dim in sizing for name in signature.named_by_default(dim)}
        choices = (self._choices(name, is_offered=True) for name in signature.inputs)
        return sizing.union(behind & self._file_dims, *choices)

    @functools.cached_property
    def _file_dims(self) -> set[str]:
        """Those that no logical tensor depends on, such as the size of a padded file."""
        return set(self.settings.names("dim")) - set(self.signature.settings_of_values())

    # Params

    def program_for(self, offers: Mapping[str, Offer | None], given: Given) -> Program:
        """None offers nothing, so that input must not exist. One that is left out may, or not."""
        params = self.settings.names("param")
        candidates: Sequence[Given] = [{name: given[name] for name in params if name in given}]
        sources = dict.fromkeys(candidates[0], "is given")
        for name in filter(offers.__contains__, self.signature.inputs):
            candidates = self._suiting(name, offers[name], candidates, sources)
            sources = dict.fromkeys(candidates[0], f"follows from `{name}`") | sources
        chosen = self._nearest_to_defaults(candidates)
        return self._lowered(self.params_with_defaults(chosen)).program

    def _choices(self, name: str, is_offered: bool) -> list[str]:
        for_dtype = self.signature.dtype_choices(name) if is_offered else []
        return list(dict.fromkeys([*self.signature.presence_choices(name), *for_dtype]))

    def _extended(self, candidates: Sequence[Given], choices: Iterable[str]) -> list[Given]:
        domains = {name: self.settings.declared[name].domain for name in choices}
        options = {n: d.options for n, d in domains.items() if d and n not in candidates[0]}
        if len(candidates) * math.prod(map(len, options.values())) > _MOST_CANDIDATES:
            message = f"the inputs of {self.name} depend on too many params to infer them"
            raise error(message, hint=f"give some of {', '.join(options)}")
        return [
            {**candidate, **dict(zip(options, values, strict=True))}
            for candidate in candidates
            for values in itertools.product(*options.values())
        ]

    def _suiting(
        self, name: str, offer: Offer | None, candidates: Sequence[Given], sources: _Sources
    ) -> list[Given]:
        declared: list[tuple[Given, DType | None]] = []
        failures: list[OpdslError] = []
        for candidate in self._extended(candidates, self._choices(name, offer is not None)):
            try:
                declared.append((candidate, self.signature.dtype(name, candidate)))
            except OpdslError as failure:
                failures.append(failure)
        if not declared:
            raise failures[0]
        tiers: list[Iterable[DType | None]] = [[None]]
        if offer:
            tiers = [[offer.dtype] if offer.dtype else [], offer.others]
        for accepted in tiers:
            if suiting := [candidate for candidate, dtype in declared if dtype in accepted]:
                return suiting
        dtypes = list(dict.fromkeys(dtype for _, dtype in declared if dtype))
        raise OpdslError(self._why_not(name, offer, dtypes, candidates, sources))

    def _why_not(
        self,
        name: str,
        offer: Offer | None,
        dtypes: Sequence[DType],
        candidates: Sequence[Given],
        sources: _Sources,
    ) -> Diagnostic:
        if not offer:
            message = f"`{name}` is missing: {self.name} needs this input"
        elif not dtypes:
            message = f"`{name}` is given, but {self.name} has no such input with these settings"
        else:
            message = f"`{name}` is {offer.dtype}, but {_either(dtypes)} is expected"
        notes = []
        for param in self._choices(name, offer is not None):
            if param in sources:
                values = _either(dict.fromkeys(spell(each[param]) for each in candidates))
                notes.append(f"{param} = {values} {sources[param]}")
        span = self.signature.inputs[name][0].written.name.span
        deciding = [] if offer and dtypes else self.signature.presence_settings(name)
        hint = f"whether it exists depends on {', '.join(deciding)}" if deciding else None
        return Diagnostic(message, span, hint, tuple(notes))

    def _nearest_to_defaults(self, candidates: Sequence[Given]) -> Given:
        """No param leaves its default if it need not."""
        if len(candidates) == 1:
            return candidates[0]
        open_ = [n for n in candidates[0] if len({spell(each[n]) for each in candidates}) > 1]
        changes = [
            {n for n in open_ if spell(each[n]) != spell(self.signature.param_default(n, each))}
            for each in candidates
        ]
        distinct = set(map(frozenset, changes))
        nearest, *others = (
            candidate
            for candidate, changed in zip(candidates, changes, strict=True)
            if not any(fewer < changed for fewer in distinct)
        )
        if others:
            unsure = [name for name in open_ if spell(nearest[name]) != spell(others[0][name])]
            one, other = (spell_settings({n: c[n] for n in unsure}) for c in (nearest, others[0]))
            raise error(
                f"the inputs of {self.name} suit both {one} and {other}",
                self.settings.declared[unsure[0]].name.span,
                f"give `{unsure[0]}`",
            )
        return nearest

    def params_with_defaults(self, params: Given) -> Given:
        return {
            name: params[name] if name in params else self.signature.param_default(name, params)
            for name in self.settings.names("param")
        }

    # Dims

    def dims_for(
        self, program: Program, shapes: Mapping[str, Sequence[int]], given: Given
    ) -> dict[str, int]:
        """Those that are given, and those that the shapes settle. A shape may still not fit."""
        equations = [
            equation
            for port in program.ports_of(Role.INPUT)
            if port.name in shapes and len(shapes[port.name]) == port.type.rank
            for equation in zip(port.type.shape, shapes[port.name], strict=True)
        ]
        conditions = (requirement.condition.primitive for requirement in program.requirements)
        relations = [each for each in conditions if isinstance(each, Relation)]
        known = {name: n for name in program.dims if isinstance(n := given.get(name), int)}
        dims = solve(equations, known, relations)
        # With `dim valid = M`, where M sizes only the file, the file grows with the tensor.
        defaults = self._file_defaults(program)
        inferred = [(size, dims[name]) for name, size in defaults if name in dims.keys() - known]
        return dims | {n: v for n, v in solve(inferred, dims).items() if n in self._file_dims}

    def _file_defaults(self, program: Program) -> list[tuple[str, Size]]:
        """The dims whose defaults name one that sizes only files, each with that default."""
        if program not in self._known_file_defaults:
            naming = (
                n for n in program.dims if self.signature.named_by_default(n) & self._file_dims
            )
            sizes = {name: self.signature.dim_default(name, program.params) for name in naming}
            self._known_file_defaults[program] = [(n, size) for n, size in sizes.items() if size]
        return self._known_file_defaults[program]

    @functools.cached_property
    def _known_file_defaults(self) -> dict[Program, list[tuple[str, Size]]]:
        return {}


def _either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
