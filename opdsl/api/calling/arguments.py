"""From the arguments of a call to a checked case and the values of its inputs."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from opdsl.api.calling import arrays
from opdsl.api.calling.recent import Recent
from opdsl.api.calling.settings import ListLengths, is_lone, setting_from
from opdsl.api.calling.shapes import ShapeCheck
from opdsl.check.inference import Given, InferringSpec
from opdsl.check.locating import SpecFile
from opdsl.ir.outlines import flattened
from opdsl.ir.program import Case, Port, Program, Role, Setting
from opdsl.numerics.dtypes import Array
from opdsl.support import cache
from opdsl.support.errors import OpdslError, error, suggestion_or_list

_Arrays: TypeAlias = Mapping[str, Mapping[str, Array]]  # by input, and then as in `x[0]`

# The checker keeps its place in objects that calls share, and all specs share the library.
_CHECKING = threading.Lock()


@dataclass(frozen=True)
class Call:
    case: Case
    inputs: Mapping[str, Array]  # by port, as opdsl holds them; they may be the caller's memory
    is_torch: bool


class _Fit(NamedTuple):
    """What follows from the types of a call's arrays and from its settings."""

    case: Case
    ports: list[tuple[str, str, str, Callable[[Array], Array]]]  # name, input, label and holder


class Binder:
    checking = _CHECKING

    def __init__(
        self, reference: str | os.PathLike[str] | SpecFile, imports: Mapping[str, str] | None = None
    ) -> None:
        with _CHECKING:
            self.spec = InferringSpec(reference, imports)
            self.origin = self.spec.origin
        self._inputs, self._settings = self.spec.signature.inputs, self.spec.settings.declared
        self.by_name_only = [name for name in self._settings if name in self.spec.inferable]
        self.by_place = [*self._inputs, *(n for n in self._settings if n not in self.by_name_only)]
        self._lists = {
            name for name, each in self._inputs.items() if all(x.written.generator for x in each)
        }
        self._programs: dict[Hashable, Program] = {}
        self._list_lengths = ListLengths(self.spec)
        self._fits = Recent[_Fit]()

    def bind(self, placed: Sequence[object], named: Mapping[str, object]) -> Call:
        (case, ports), viewed, is_torch = self._bound(placed, named, arrays.as_numpy)
        held = {port: hold(viewed[name][label]) for port, name, label, hold in ports}
        return Call(case, held, is_torch)

    def case_of(self, placed: Sequence[object], named: Mapping[str, object]) -> Case:
        """It reads only the arrays' shapes and dtypes."""
        return self._bound(placed, named, arrays.outline_of)[0].case

    def _bound(
        self,
        placed: Sequence[object],
        named: Mapping[str, object],
        view: Callable[[object, str], Array],
    ) -> tuple[_Fit, _Arrays, bool]:
        arguments = self._by_name(placed, named)
        viewed, is_torch = {}, False
        for name in self._inputs:
            if not _is_absent(value := arguments.get(name)):
                members = self._members(name, value)
                viewed[name] = {label: view(x, label) for label, x in members.items()}
                is_torch = is_torch or any(map(arrays.is_tensor, members.values()))
        settings = {name: value for name, value in arguments.items() if name in self._settings}
        key = _types(viewed), self._key(settings)
        return self._fits.get(key, lambda: self._fit(viewed, settings)), viewed, is_torch

    def _fit(self, viewed: _Arrays, settings: Mapping[str, object]) -> _Fit:
        given = self._settings_in(settings)
        with _CHECKING, cache.reading_only():
            case = self._first_fitting(viewed, self._list_lengths.choices(given, settings))
        ports = [
            (port.name, name, label, arrays.holder(viewed[name][label], port.type.dtype, label))
            for port, name, label in _sources(case.program, viewed)
        ]
        return _Fit(case, ports)

    def _key(self, settings: Mapping[str, object]) -> str:
        """Equal for settings that mean the same. Only an array has to be read for that."""
        if all(map(_is_plain, settings.values())):
            return repr(settings)
        return repr((self._settings_in(settings), [n for n, x in settings.items() if is_lone(x)]))

    def _members(self, name: str, value: Any) -> dict[str, object]:
        """An input's arrays, by what the caller would call them."""
        is_array = arrays.is_tensor(value) or hasattr(value, "shape")  # a nested one has no shape
        if is_array and name not in self._lists:
            return {name: value}
        declarations = [each.written for each in self._inputs[name]]
        is_list = isinstance(value, Iterable) and not (is_array or isinstance(value, str | Mapping))
        if is_list and any(each.generator for each in declarations):
            return {f"{name}[{place}]": member for place, member in enumerate(value)}
        if name in self._lists:
            message = (
                f"`{name}` is of type {type(value).__name__}, but a list of arrays is expected"
            )
            raise error(message, declarations[0].name.span)
        return {name: value}

    def _by_name(self, placed: Sequence[object], named: Mapping[str, object]) -> dict[str, object]:
        op, places = self.spec.name, self.by_place
        if len(placed) > len(places):
            raise error(
                f"{op} takes {len(places)} arguments by place at most, but {len(placed)} came",
                hint=f"they are {', '.join(places)}" if places else None,
            )
        arguments = dict(zip(places, placed, strict=False))
        for name, value in named.items():
            if name in arguments:
                raise error(f"`{name}` is given twice, by place and by name")
            if name not in self._inputs and name not in self._settings:
                hint = suggestion_or_list(name, [*places, *self.by_name_only])
                raise error(f"`{name}` is no input or setting of {op}", hint=hint)
            arguments[name] = value
        return arguments

    def _settings_in(self, arguments: Mapping[str, object]) -> Given:
        """None stands for the default, unless `none` is a choice."""
        given: dict[str, Setting] = {}
        for name, setting in self._settings.items():
            if name in arguments and (arguments[name] is not None or setting.values.takes_none):
                given[name] = setting_from(arguments[name], setting)
            elif name not in self.by_name_only:
                self._require_default(name)
        return given

    def _require_default(self, name: str) -> None:
        setting = self._settings[name]
        if not setting.has_default:
            message = f"`{name}` is missing: it has no default, and the arrays do not settle it"
            raise error(message, setting.name.span)

    def _first_fitting(self, viewed: _Arrays, choices: Iterable[Given]) -> Case:
        failures = []
        for given in choices:
            try:
                program = self._program(viewed, given)
                return self._case(program, _by_port(program, viewed), given)
            except OpdslError as failure:
                failures.append(failure)
        raise failures[0]

    def _case(self, program: Program, inputs: Mapping[str, Array], given: Given) -> Case:
        shapes = {name: array.shape for name, array in inputs.items()}
        dims = self.spec.dims_for(program, shapes, given)
        check = ShapeCheck(program.ports_of(Role.INPUT), shapes, flattened(given), dims)
        check.against(dims)
        with check.noting_shapes():
            settings = self.spec.completed(program, dims, given)
            for name in self.spec.settings.names("dim"):
                if name not in settings:
                    self._require_default(name)
            defaulted = (
                self.spec.settings.resolve(settings) if len(dims) < len(program.dims) else None
            )
        if defaulted:
            check.against(self.spec.dims_in(program, defaulted))
        with check.noting_shapes():
            return self.spec.case_of_given_inputs(settings)

    def _program(self, viewed: _Arrays, given: Given) -> Program:
        offered = dict.fromkeys(self._inputs) | {
            name: tuple(map(arrays.offer_of, members.values(), members))
            for name, members in viewed.items()
        }
        key = (*offered.values(), repr(self.spec.settings.variant_of(given)))
        if key not in self._programs:
            self._programs[key] = self.spec.program_for(offered, given)
        return self._programs[key]


def _is_plain(value: object) -> bool:
    if type(value) is list or type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _types(viewed: _Arrays) -> Hashable:
    """A dtype's metadata, which names a type that NumPy lacks, does not count in its equality."""
    types = [
        (label, x.dtype, x.dtype.metadata and x.dtype.metadata.get("name"), x.shape)
        for members in viewed.values()
        for label, x in members.items()
    ]
    return tuple[object, ...]([*viewed, *types])


def _is_absent(value: object) -> bool:
    """`[None]` is how some callers leave out a list."""
    if isinstance(value, tuple | list):
        return bool(value) and all(member is None for member in value)
    return value is None


def _sources(program: Program, viewed: _Arrays) -> Iterator[tuple[Port, str, str]]:
    """Each port, with the input and the label of its array."""
    for name, declared in program.declared(Role.INPUT).items():
        ports = declared if isinstance(declared, tuple) else [declared]
        for port, label in zip(ports, viewed[name], strict=True):
            yield port, name, label


def _by_port(program: Program, viewed: _Arrays) -> dict[str, Array]:
    return {port.name: viewed[name][label] for port, name, label in _sources(program, viewed)}
