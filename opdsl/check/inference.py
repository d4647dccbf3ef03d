"""The settings that follow from the dtypes and shapes of an op's inputs."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from opdsl.check.offers import Offers, possible_counters, possible_lists, rank_distance
from opdsl.check.signature import Signature
from opdsl.check.spec import Spec
from opdsl.ir.nodes import TensorType
from opdsl.ir.outlines import depth_of, flattened, mapped, outline_of
from opdsl.ir.primitives.sources import Relation
from opdsl.ir.program import Program, Role, Setting, spell, spell_settings
from opdsl.ir.sizes import Size
from opdsl.ir.solving import solve
from opdsl.support.errors import Diagnostic, OpdslError, error

Given: TypeAlias = Mapping[str, Setting]
_Offered: TypeAlias = Mapping[str, Offers | None]
_Sources: TypeAlias = Mapping[str, str]  # for a message: where each param's value came from
_Typed: TypeAlias = list[tuple[Given, Sequence[TensorType]]]  # variants, with an input's types

_MOST_CANDIDATES = 4096


class InferringSpec(Spec):
    """The variant follows from the inputs' dtypes, ranks and numbers, and the dims from shapes."""

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.op, self.scope, self.settings)

    @functools.cached_property
    def inferable(self) -> set[str]:
        signature, dims = self.signature, set(self.settings.names("dim"))
        sizing = dims & {dim for name in signature.inputs for dim in signature.settings_of(name)}
        behind = {name for dim in sizing for name in signature.named_by_default(dim)}
        choices = (self._choices(name, is_offered=True) for name in signature.inputs)
        counters = map(signature.counters, signature.inputs)
        return sizing.union(behind & self._file_dims, *choices, *counters)

    @functools.cached_property
    def _file_dims(self) -> set[str]:
        """Those that no logical tensor depends on, such as the size of a padded file."""
        return set(self.settings.names("dim")) - set(self.signature.settings_of_values())

    # The variant

    def program_for(self, offered: _Offered, given: Given) -> Program:
        """None offers nothing, so that input must not exist. One that is left out may, or not."""
        candidates: Sequence[Given] = [self.settings.variant_of(given)]
        sources = dict.fromkeys(candidates[0], "is given")
        for name in filter(offered.__contains__, self.signature.inputs):
            candidates = self._suiting(name, offered, candidates, sources)
            sources = dict.fromkeys(candidates[0], f"follows from `{name}`") | sources
        lists = self.signature.outlined(candidates[0])
        if len({spell([each[name] for name in lists]) for each in candidates}) > 1:
            # The body may say where two lists meet, as with `require len(outer) == axis`.
            candidates = [c for c in candidates if self._is_sound(c, given)] or candidates
        chosen = self._nearest_to_defaults(candidates)
        return self._lowered(self.variant_with_defaults(chosen, given)).program

    def _is_sound(self, variant: Given, given: Given) -> bool:
        try:
            self._lowered(self.variant_with_defaults(variant, given))
        except OpdslError:
            return False
        return True

    def _choices(self, name: str, is_offered: bool) -> list[str]:
        for_dtype = self.signature.dtype_choices(name) if is_offered else []
        return list(dict.fromkeys([*self.signature.presence_choices(name), *for_dtype]))

    def _options(self, name: str, offered: _Offered, known: Given) -> dict[str, Sequence[Setting]]:
        """The values to try, for each setting that this input is the first to bear on."""
        signature, declared, offers = self.signature, self.settings.declared, offered[name]
        options: dict[str, Sequence[Setting]] = {
            each: declared[each].values.options for each in self._choices(name, offers is not None)
        }
        behind = signature.presence_settings if offers is None else signature.settings_of
        for each in signature.outlined(behind(name)):
            sharing = [
                others
                for other, others in offered.items()
                if others is not None and each in signature.settings_of(other)
            ]
            lists = possible_lists(declared[each].values.depth, sharing)
            options[each] = self._with_default(each, (outline_of(each, x) for x in lists), known)
        for each in signature.counters(name) if offers is not None else ():
            options[each] = self._with_default(each, possible_counters(len(offers or ())), known)
        return {each: values for each, values in options.items() if values and each not in known}

    def _with_default(self, name: str, values: Iterable[Setting], known: Given) -> list[Setting]:
        return list(dict.fromkeys([*self._default(name, known), *values]))

    def _default(self, name: str, variant: Given) -> list[Setting]:
        """One value, if it has any."""
        with contextlib.suppress(OpdslError):
            return [self.signature.default(name, variant)]
        return []

    def _extended(
        self, candidates: Sequence[Given], options: Mapping[str, Sequence[Setting]]
    ) -> list[Given]:
        if len(candidates) * math.prod(map(len, options.values())) > _MOST_CANDIDATES:
            message = f"the inputs of {self.name} depend on too many params to infer them"
            raise error(message, hint=f"give some of {', '.join(options)}")
        return [
            {**candidate, **dict(zip(options, values, strict=True))}
            for candidate in candidates
            for values in itertools.product(*options.values())
        ]

    def _suiting(
        self, name: str, offered: _Offered, candidates: Sequence[Given], sources: _Sources
    ) -> list[Given]:
        offers, absent, failures = offered[name], [], []
        present: _Typed = []
        for candidate in self._extended(candidates, self._options(name, offered, candidates[0])):
            try:
                if (types := self.signature.types(name, candidate)) is None:
                    absent.append(candidate)
                else:
                    present.append((candidate, types))
            except OpdslError as failure:
                failures.append(failure)
        if not (present or absent):
            raise failures[0]
        if not offers and absent:  # an empty list also stands for one that is left out
            return absent
        if offers is not None and (suiting := _of_dtypes(offers, present)):
            if self.signature.outlined(self.signature.settings_of(name)):
                # If no rank is right, the check of the shapes will tell of the nearest.
                least = min(rank_distance(offers, types) for _, types in suiting)
                suiting = [each for each in suiting if rank_distance(offers, each[1]) == least]
            return [candidate for candidate, _ in suiting]
        raise OpdslError(self._why_not(name, offers, present, candidates, sources))

    def _why_not(
        self,
        name: str,
        offers: Offers | None,
        present: _Typed,
        candidates: Sequence[Given],
        sources: _Sources,
    ) -> Diagnostic:
        span, hint = self.signature.inputs[name][0].written.name.span, None
        behind = self._choices(name, offers is not None)
        if offers is None or not present:
            message = f"`{name}` is given, but {self.name} has no such input with these settings"
            if offers is None:
                message = f"`{name}` is missing: {self.name} needs this input"
            if deciding := self.signature.presence_settings(name):
                hint = f"whether it exists depends on {', '.join(deciding)}"
        elif as_long := [types for _, types in present if len(types) == len(offers)]:
            message = self._wrong_dtype(name, offers, as_long)
        else:
            counts = _either(sorted({len(types) for _, types in present}))
            message = f"`{name}` is a list of {len(offers)}, but a list of {counts} is expected"
            behind = self.signature.count_settings(name)
        notes = []
        for each in filter(sources.__contains__, behind):
            values = _either(dict.fromkeys(spell(candidate[each]) for candidate in candidates))
            notes.append(f"{each} = {values} {sources[each]}")
        return Diagnostic(message, span, hint, tuple(notes))

    def _wrong_dtype(self, name: str, offers: Offers, typed: list[Sequence[TensorType]]) -> str:
        """Of the first member that does not go with those before it."""
        for place, offer in enumerate(offers):
            dtypes = dict.fromkeys(types[place].dtype for types in typed)
            typed = [t for t in typed if t[place].dtype in (offer.dtype, *offer.others)]
            if not typed:
                break
        member = f"{name}[{place}]" if self.signature.is_list(name) else name
        return f"`{member}` is {offer.dtype}, but {_either(dtypes)} is expected"

    def _nearest_to_defaults(self, candidates: Sequence[Given]) -> Given:
        """Nothing leaves its default if it need not."""
        if len(candidates) == 1:
            return candidates[0]
        open_ = [n for n in candidates[0] if len({spell(each[n]) for each in candidates}) > 1]
        changes = [
            {n for n in open_ if spell([each[n]]) != spell(self._default(n, each))}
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

    def variant_with_defaults(self, variant: Given, given: Given) -> Given:
        whole = dict(variant)
        for name in self.settings.selecting_code:
            whole[name] = whole[name] if name in whole else self.default_of(name, whole, given)
        return {name: whole[name] for name in self.settings.selecting_code}

    def default_of(self, name: str, variant: Given, given: Given) -> Setting:
        """A param's, or the outline of a list's, which may take the values of dims to work out."""
        try:
            return self.signature.default(name, variant)
        except OpdslError:
            if not self.settings.declared[name].has_outline:
                raise
        params = {n: variant[n] for n in self.settings.names("param") if n in variant}
        return outline_of(name, self.settings.resolve({**given, **params})[name])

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
        known = self.dims_in(program, given)
        dims = solve(equations, known, relations)
        # With `dim valid = M`, where M sizes only the file, the file grows with the tensor.
        defaults = self._file_defaults(program)
        inferred = [(size, dims[name]) for name, size in defaults if name in dims.keys() - known]
        return dims | {n: v for n, v in solve(inferred, dims).items() if n in self._file_dims}

    def dims_in(self, program: Program, settings: Given) -> dict[str, int]:
        flat = flattened(settings)
        return {name: n for name in program.dims if isinstance(n := flat.get(name), int)}

    def completed(self, program: Program, dims: Mapping[str, int], given: Given) -> Given:
        """`given` with the program's params, and the dims that are settled."""
        settled = {name: dims[name] for name in self.settings.names("dim") if name in dims}
        settings: dict[str, Setting] = {**given, **settled, **program.params}
        for name in filter(self.inferable.__contains__, self.signature.outlined(program.outlines)):
            outline, sizes = program.outlines[name], dict(dims)
            items = flattened({name: outline})
            if unsettled := [item for item in items if item not in dims]:
                is_half_a_shape = len(unsettled) < len(items) and depth_of(outline) == 1
                is_usual = self.default_of(name, program.variant, given) == outline
                if is_half_a_shape or not is_usual:
                    message = f"the arrays do not settle `{unsettled[0]}` in {spell(outline)}"
                    raise error(message, self.settings.declared[name].name.span, f"give `{name}`")
                if len(unsettled) == len(items):
                    continue
                sizes = self.dims_in(program, self.settings.resolve(settings)) | sizes
            settings[name] = mapped(outline, sizes.__getitem__)
        return settings

    def _file_defaults(self, program: Program) -> list[tuple[str, Size]]:
        """The dims whose defaults name one that sizes only files, each with that default."""
        if program not in self._known_file_defaults:
            naming = (
                n for n in program.dims if self.signature.named_by_default(n) & self._file_dims
            )
            sizes = {n: self.signature.dim_defaults(n, program.variant).get(n) for n in naming}
            self._known_file_defaults[program] = [(n, size) for n, size in sizes.items() if size]
        return self._known_file_defaults[program]

    @functools.cached_property
    def _known_file_defaults(self) -> dict[Program, list[tuple[str, Size]]]:
        return {}


def _of_dtypes(offers: Offers, present: _Typed) -> _Typed:
    """Those that are as long as the offers and take their dtypes, or else their others."""
    suiting = [each for each in present if len(each[1]) == len(offers)]
    for place, offer in enumerate(offers):
        exact = [each for each in suiting if each[1][place].dtype is offer.dtype]
        suiting = exact or [each for each in suiting if each[1][place].dtype in offer.others]
    return suiting


def _either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
