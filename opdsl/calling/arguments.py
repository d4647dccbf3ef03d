"""From the arguments of a call to a checked case and the values of its inputs."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Mapping, Sequence

from opdsl import cache
from opdsl.calling import arrays
from opdsl.calling.shapes import ShapeCheck
from opdsl.check.inference import Given, InferringSpec
from opdsl.errors import Mistake, error, suggestion_or_list
from opdsl.ir.program import Case, Program, Role, Setting, spell_given
from opdsl.numerics.dtypes import Array
from opdsl.records import record

# The checker keeps its place in objects that calls share, and all specs share the library.
_CHECKING = threading.Lock()


@record
class Call:
    case: Case
    inputs: Mapping[str, Array]  # as opdsl holds them; they may be the caller's memory
    is_torch: bool


class Binder:
    def __init__(self, reference: str | os.PathLike[str]) -> None:
        with _CHECKING:
            self.spec = InferringSpec(reference)
            self.origin = self.spec.origin
        self._inputs, self._settings = self.spec.signature.inputs, self.spec.settings.declared
        self.by_name_only = [name for name in self._settings if name in self.spec.inferable]
        self.by_place = [*self._inputs, *(n for n in self._settings if n not in self.by_name_only)]
        self._programs: dict[Hashable, Program] = {}

    def bind(self, placed: Sequence[object], named: Mapping[str, object]) -> Call:
        arguments = self._by_name(placed, named)
        inputs = {
            name: arrays.as_numpy(value, name)
            for name in self._inputs
            if (value := arguments.get(name)) is not None
        }
        given = self._settings_in(arguments)
        with _CHECKING, cache.reading_only():
            case = self._case(inputs, given)
        ports = case.program.ports_of(Role.INPUT)
        held = {p.name: arrays.held(inputs[p.name], p.type.dtype, p.name) for p in ports}
        return Call(case, held, any(arrays.is_tensor(arguments[name]) for name in inputs))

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
            takes_none = setting.domain and None in setting.domain.options
            if name in arguments and (arguments[name] is not None or takes_none):
                try:
                    given[name] = setting.read(_spelled(arguments[name]))
                except Mistake as mistake:
                    message = f"`{name}`: {mistake.message}"
                    raise error(message, setting.name.span, mistake.hint) from None
            elif name not in self.by_name_only:
                self._require_default(name)
        return given

    def _require_default(self, name: str) -> None:
        setting = self._settings[name]
        if not (setting.written.default or (setting.domain and setting.domain.options)):
            message = f"`{name}` is missing: it has no default, and the arrays do not settle it"
            raise error(message, setting.name.span)

    def _case(self, inputs: Mapping[str, Array], given: Given) -> Case:
        program = self._program(inputs, given)
        shapes = {name: array.shape for name, array in inputs.items()}
        dims = self.spec.dims_for(program, shapes, given)
        check = ShapeCheck(program.ports_of(Role.INPUT), shapes, given, dims)
        check.against(dims)
        settings = {**given, **program.params, **dims}
        if undecided := [name for name in program.dims if name not in dims]:
            with check.noting_shapes():
                for name in undecided:
                    self._require_default(name)
                values = self.spec.settings.resolve(settings)
            check.against({name: n for name in program.dims if isinstance(n := values[name], int)})
        with check.noting_shapes():
            return self.spec.instantiate([(None, settings)])[0]

    def _program(self, inputs: Mapping[str, Array], given: Given) -> Program:
        offers = dict.fromkeys(self._inputs) | {n: arrays.offer_of(x, n) for n, x in inputs.items()}
        params = ((n, repr(given[n])) for n in self.spec.settings.names("param") if n in given)
        if (key := (*offers.values(), *params)) not in self._programs:
            self._programs[key] = self.spec.program_for(offers, given)
        return self._programs[key]


def _spelled(value: object) -> str:
    """As after `-D`."""
    text = spell_given(arrays.only_element(value))
    return text if isinstance(value, str) else text.removeprefix("torch.")
