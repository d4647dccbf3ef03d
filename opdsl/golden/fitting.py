"""Fits the selected cases to the supplied NumPy files, where they do not fit as they are."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opdsl.check import paths
from opdsl.check.inference import Given, InferringSpec
from opdsl.check.offers import Offer, Offers
from opdsl.check.selection import select
from opdsl.golden.array_files import file_of, open_saved
from opdsl.golden.arrays import dtype_of, is_nameless
from opdsl.golden.folders import PlacedCase, folder_of
from opdsl.golden.supplied import Supplied
from opdsl.ir.program import Case, Origin, Role, spell, spell_settings
from opdsl.numerics.dtypes import BF16, DTYPES, Array
from opdsl.support.errors import OpdslError, error


@dataclass(frozen=True)
class Fitted:
    cases: list[tuple[Origin, Case]]
    notes: list[str]  # on what the files gave


def fit(
    references: Sequence[str],
    changes: Mapping[str, object],
    patterns: Sequence[str],
    supplied: Supplied,
    flat: bool,
) -> Fitted:
    """Selects as `select` does, with what the files give in place of the defaults."""
    selection = _Selection(supplied, bool(patterns), len(references) > 1, flat)
    specs = [_FittingSpec(reference, selection) for reference in references]
    cases = [(spec.origin, case) for spec, case in select(specs, changes, patterns)]
    return Fitted(cases, [note for spec in specs for note in spec.notes])


@dataclass(frozen=True)
class _Selection:
    supplied: Supplied
    has_patterns: bool
    by_spec: bool
    flat: bool


class _FittingSpec(InferringSpec):
    def __init__(self, reference: str, selection: _Selection) -> None:
        super().__init__(reference)
        self._selection, self._supplied = selection, selection.supplied
        self.notes: list[str] = []

    def instantiate(self, named: Iterable[tuple[str | None, Given]]) -> list[Case]:
        if self._is_one_case(named := list(named)):
            named = [(None, {})]
        return super().instantiate([(name, self._completed(name, given)) for name, given in named])

    def _is_one_case(self, named: Sequence[tuple[str | None, Given]]) -> bool:
        """Without `--case`, files that belong to no declared case select one, as `-D` does."""
        if self._selection.has_patterns or any(name is None for name, _ in named):
            return False
        if any(self._supplied.has_folder(self._folder(name)) for name, _ in named):
            return False
        files = self._files(None, {})
        says_more = any(_saved(path, name) is not None for name, path in files.items())
        return (says_more or bool(files.keys() - self._inputs_of(named))) and not self._fit(named)

    def _inputs_of(self, named: Iterable[tuple[str | None, Given]]) -> set[str]:
        programs = (self.program_for({}, given) for _, given in named)
        return {port.name for program in programs for port in program.ports_of(Role.INPUT)}

    def _folder(self, case: str | None) -> Path:
        return folder_of(self.name, case, self._selection.by_spec, self._selection.flat)

    def _fit(self, named: Sequence[tuple[str | None, Given]]) -> bool:
        try:
            cases = super().instantiate(named)
        except OpdslError:
            return False
        wanted = self._files(*named[0]).keys()
        placed = [PlacedCase(self.origin, case, self._folder(case.name)) for case in cases]
        fits = wanted <= self._inputs_of(named) and self._supplied.fits(placed)
        return fits and all(map(self._keeps_ranks, cases, (given for _, given in named)))

    def _keeps_ranks(self, case: Case, given: Given) -> bool:
        """Where the rank is open, a file's own shape is meant, and not its axes joined or split."""
        files, sizes = self._files(case.name, given), case.bindings.sizes
        for port in case.program.ports_of(Role.INPUT):
            name = port.member_of[0] if port.member_of else port.name
            is_open = set(self.signature.outlined(self.signature.settings_of(name))) - given.keys()
            array = _saved(files[port.name], port.name) if is_open and port.name in files else None
            forms = (sizes(port.type.shape), sizes(port.storage.stored.shape))
            if array is not None and array.shape not in forms:
                return False
        return True

    def _files(self, case: str | None, given: Given) -> dict[str, Path]:
        """By port. Only for the unnamed case may a file bring in an optional input, or a member."""
        named = self._supplied.files
        inputs = () if case else self.signature.inputs
        files = {n: named[n] for name in inputs for n in self._ports_among(name, named)}
        with contextlib.suppress(OpdslError):  # the settings that are to come may mend it
            for port in self.program_for({}, given).ports:
                if path := self._supplied.path_under(self._folder(case), port):
                    files[port.name] = path
        for name in filter(self.signature.is_list, inputs):
            files |= self._members_in_folder(name, self._folder(case), files)
        return {
            name: path
            for name, path in files.items()
            if name in self.signature.inputs or file_of(path).exists()
        }

    def _ports_among(self, name: str, files: Container[str]) -> list[str]:
        """An input, or the members of a list up to the first that has no file."""
        if not self.signature.is_list(name):
            return [name] if name in files else []
        members = (f"{name}_{place}" for place in itertools.count())
        return list(itertools.takewhile(files.__contains__, members))

    def _members_in_folder(self, name: str, folder: Path, known: Container[str]) -> dict[str, Path]:
        """Those beyond the `known` ones, if their files have the usual names."""
        found = {}
        if not any("file" in each.written.clauses for each in self.signature.inputs[name]):
            for place in itertools.count(len(self._ports_among(name, known))):
                file = paths.default_file(Role.INPUT, member := f"{name}_{place}", is_first=False)
                if not ((path := self._supplied.in_folder(folder / file)) and path.exists()):
                    break
                found[member] = path
        return found

    def _completed(self, case: str | None, given: Given) -> Given:
        if self._fit([(case, given)]):
            return given
        saved = {name: _saved(path, name) for name, path in self._files(case, given).items()}
        offered = {name: self._offers(name, saved, given) for name in self.signature.inputs}
        program = self.program_for({name: each for name, each in offered.items() if each}, given)
        shapes = {name: array.shape for name, array in saved.items() if array is not None}
        completed = self.completed(program, self.dims_for(program, shapes, given), given)
        usual = self.variant_with_defaults(self.settings.variant_of(given), given)
        told = {
            n: completed[n] for n in self.settings.names("dim") if n in completed.keys() - given
        }
        told |= {n: v for n, v in program.params.items() if spell(v) != spell(usual[n])}
        if case:
            self._check_name(case, given, completed)
        if told:
            owner = f"{self.name} case {case}" if case else self.name
            self.notes.append(f"with the supplied files, {owner} has {spell_settings(told)}")
        return completed

    def _offers(self, name: str, saved: Mapping[str, Array | None], given: Given) -> Offers:
        """A list is as long as its files are many, unless its length is given."""
        ports, signature = self._ports_among(name, saved), self.signature
        counting = [*signature.outlined(signature.count_settings(name)), *signature.counters(name)]
        if ports and signature.is_list(name) and given.keys() >= set(counting):
            with contextlib.suppress(OpdslError):  # the ranks that are to come may mend it
                types = signature.types(name, self.settings.variant_of(given)) or ports
                ports = [f"{name}_{place}" for place in range(len(types))]
        return tuple(_offer(saved.get(port)) for port in ports)

    def _check_name(self, name: str, given: Given, completed: Given) -> None:
        declared = next(case for case in self.cases.declared if case.name == name)
        before, after = map(self.settings.resolve, (given, completed))
        changed = {n: value for n, value in completed.items() if spell(value) != spell(before[n])}
        if self.cases.name_of(declared, after) != name or (
            changed.keys() & declared.settings_beside_labels()
        ):
            raise error(
                f"the supplied files give {spell_settings(changed)}, "
                f"which would make the name {name} untrue",
                declared.block.template.span,
                "leave out --case to get one unnamed case with these settings",
            )


def _saved(path: Path, name: str) -> Array | None:
    """None for a raw file, and for a bad one, which the check of the files will report."""
    try:
        return open_saved(path, None, None, name)
    except OpdslError:
        return None


def _offer(array: Array | None) -> Offer:
    """A file may also hold a dtype's bits, its values in a wider one, or its stored form."""
    if array is None:
        return Offer(None, frozenset(DTYPES))
    is_bf16 = is_nameless(array) and array.itemsize == 2
    return Offer(BF16 if is_bf16 else dtype_of(array), frozenset(DTYPES), array.ndim)
