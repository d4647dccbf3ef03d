"""Registers an operator with PyTorch, and takes each call to its kernel."""

import functools
import importlib.util
import logging
import threading
from pathlib import Path
from typing import NamedTuple

import torch

from . import _building, _target
from ._calls import Misfit, Refusal, outline
from ._devices import Device, Library

_LIBRARIES = Path(__file__).parent / "_lib"
_KEPT_PLANS = 256
_log = logging.getLogger(__package__)


class Parameter(NamedTuple):
    name: str  # in the spec
    called: str
    kind: str
    default: object = None
    takes_none: bool = False


class Result(NamedTuple):
    name: str
    is_list: bool
    updates: str | None


def as_list(value):
    """A lone number is a list of one, and `[None]` is how some callers leave out a list."""
    if isinstance(value, (list, tuple)):
        return None if value and all(item is None for item in value) else value
    return value if value is None else [value]


def as_dtype(value):
    return getattr(torch, value, value) if isinstance(value, str) else value


def present(results):
    """Without the outputs that these settings do not have."""
    found = tuple(each for each in results if each is not None)
    return found[0] if len(found) == 1 else found


class Operator:
    def __init__(self, table):
        self._table = table
        library = Library(lambda: _LIBRARIES / f"lib{table.STEM}.so")
        self._variants = [(variant, library) for variant in table.VARIANTS]
        self._adding = threading.Lock()
        self._planned = functools.lru_cache(_KEPT_PLANS)(self._plan)
        self._updating = {each.name: each.updates for each in table.RESULTS if each.updates}
        self.definition = torch.library.custom_op(
            f"{_target.NAMESPACE}::{table.NAME}",
            self._named_in_errors(self._run),
            mutates_args=[x.called for x in table.PARAMETERS if x.name in self._updating.values()],
            device_types=Device.type,
            schema=table.SCHEMA,
        )
        self.definition.register_fake(self._named_in_errors(self._trace))

    def _named_in_errors(self, function):
        def call(*placed, **named):
            try:
                return function(*self._read(placed, named))
            except Refusal as refusal:
                raise RuntimeError(f"{_target.NAMESPACE}::{self._table.NAME}: {refusal}") from None

        return call

    def _read(self, placed, named):
        """The device, a list of tensors for each input that is there, and the settings."""
        tensors, settings, devices = {}, {}, set()
        for place, each in enumerate(self._table.PARAMETERS):
            value = placed[place] if place < len(placed) else named.get(each.called, each.default)
            if each.kind == "device":
                devices.add(value)
            elif each.kind != "input":
                is_left_out = value is None and not each.takes_none
                settings[each.name] = each.default if is_left_out else _plain(value)
            elif members := [value] if isinstance(value, torch.Tensor) else value:
                tensors[each.name] = members
                devices.update(member.device for member in members)
        if len(devices) > 1:
            raise Refusal(f"the tensors are on {' and '.join(sorted(map(str, devices)))}")
        return devices.pop(), tensors, settings

    # Choosing a variant

    def _choose(self, types, settings):
        """The variant, its library, and what it has read for each member."""
        reasons = []
        if found := self._first_fitting(types, settings, reasons):
            return found
        given = [f"{name}: {_spelt(each)}" for name, each in types.items()]
        given += (f"{name} = {value!r}" for name, value in settings.items() if value is not None)
        refusal = "; ".join([f"no variant takes {', '.join(given)}", *reasons[:1]])
        with self._adding:
            if not (found := self._first_fitting(types, settings, [])):
                self._add_variant(types, settings, refusal)
        if found := found or self._first_fitting(types, settings, []):
            return found
        raise Refusal(refusal)

    def _first_fitting(self, types, settings, reasons):
        for variant, library in self._variants:
            try:
                return variant, library, list(variant.read_all(types, settings))
            except Misfit as misfit:
                reasons += misfit.args
        return None

    def _add_variant(self, types, settings, refusal):
        """Has opdsl write it. It is compiled when it is first run."""
        try:
            import opdsl
        except ImportError:
            advice = f"if the spec allows that, install opdsl {_target.VERSION} to have it compiled"
            raise Refusal(f"{refusal}; {advice}") from None
        if opdsl.__version__ != _target.VERSION:
            raise Refusal(f"{refusal}; opdsl {_target.VERSION} could add one, but not this version")
        from opdsl.api.packages import emit_for_call

        ranks = {name: [(x, len(shape)) for x, shape in each] for name, each in types.items()}
        lengths = {x.name for x in self._table.PARAMETERS if x.kind != "param"}
        known = {name: outline(x) if name in lengths else x for name, x in settings.items()}
        try:
            folder = emit_for_call(*self._table.SPEC, ranks, known, _target.OPTIONS)
        except opdsl.OpdslError as failure:
            raise Refusal(f"{refusal}:\n{failure}") from None
        (path,) = folder.glob("*/_op_*.py")
        found = importlib.util.spec_from_file_location(f"{self._table.__name__}_further", path)
        found.loader.exec_module(table := importlib.util.module_from_spec(found))

        def built():
            if not (library := folder / Device.name / f"lib{table.STEM}.so").exists():
                _log.warning("compiling a further variant of %s, once, in %s", table.NAME, folder)
                stems, arch = {table.NAME: table.STEM}, _target.OPTIONS["arch"]
                _building.build(folder / "csrc", library.parent, Device.name, stems, arch)
            return library

        self._variants += [(variant, Library(built)) for variant in table.VARIANTS]

    # Calls

    def _plan(self, device, types, settings, _spelling):
        """The spelling tells 0.0 from -0.0."""
        types = dict(types)
        variant, library, members = self._choose(types, dict(settings))
        plan = library.plan(variant.key, [values for values, _ in members])
        _check_shapes(variant, types, plan.shapes)
        return variant, library, plan

    def _trace(self, device, tensors, settings):
        types = dict(_types(tensors))
        variant, library, members = self._choose(types, settings)
        if all(find for _, find in members):
            shapes = [find() for _, find in members]
        else:  # only the host's C++ has a view's steps, so its sizes cannot stay symbolic
            shapes = library.plan(variant.key, [x for x, _ in members], only_shapes=True).shapes
        _check_shapes(variant, types, shapes)
        lengths = {}

        def traced(port, shape):
            if port.length:
                axis, first = port.length
                if first not in lengths:
                    bound = shape[axis] if isinstance(shape[axis], int) else None
                    lengths[first] = torch.library.get_ctx().new_dynamic_size(max=bound)
                shape = [*shape[:axis], lengths[first], *shape[axis + 1 :]]
            return _empty(port, shape, device)

        outputs = {
            port: [traced(port, each[at]) for each in shapes]
            for at, port in enumerate(variant.ports)
            if port.is_output
        }
        return self._returned(outputs)

    def _run(self, where, tensors, settings):
        with Device(where) as device:
            key = _types(tensors), tuple(settings.items()), repr(settings)
            variant, library, plan = self._planned(where, *key)
            held = self._inputs(variant, tensors, device)
            for at, port in enumerate(variant.ports):
                if port.is_output:
                    held[port.name] = self._room(port, held, [x[at] for x in plan.shapes], where)
            outputs = {port: held[port.name] for port in variant.ports if port.is_output}
            reports = {
                port: torch.empty(1 + found[0].dim(), dtype=torch.int64, device=where)
                for port, found in outputs.items()
                if port.length
            }
            if plan.shapes:
                self._launch(device, library, variant, plan, held, reports.values())
        for port, report in reports.items():
            axis = port.length[0]
            outputs[port] = [
                outputs[port][0].narrow(axis, 0, report.tolist()[1 + axis]).contiguous()
            ]
        for port in (port for port in outputs if port.argument in self._updating):
            replaced = variant.by_port(tensors)[port.updates]
            for given, new in zip(replaced, outputs[port], strict=True):
                if given is not new:
                    given.copy_(new)
        return self._returned(outputs)

    def _inputs(self, variant, tensors, device):
        """By port, as a kernel can read them."""
        dense = {}
        for name, members in tensors.items():
            if not _target.COPIES_INPUTS and not all(map(device.is_dense, members)):
                raise Refusal(f"`{name}` is not contiguous, and this package copies no input")
            dense[name] = [x if device.is_dense(x) else device.dense(x) for x in members]
        return variant.by_port(dense)

    def _room(self, port, held, shapes, device):
        if not port.in_place_of:
            return [_empty(port, shape, device) for shape in shapes]
        replaced = held[port.in_place_of]
        others = (x for name, each in held.items() if name != port.in_place_of for x in each)
        storages = {each.untyped_storage().data_ptr() for each in others}
        # The kernel writes where it reads. No other input may lie there, or the caller's values.
        replaced[:] = [
            each
            if port.argument in self._updating and each.untyped_storage().data_ptr() not in storages
            else each.clone()
            for each in replaced
        ]
        return replaced

    def _launch(self, device, library, variant, plan, held, reports):
        device.use(library)
        written = {port.in_place_of or port.name for port in variant.ports if port.is_output}
        places = {
            port.name: [
                device.place(x, not port.is_output, port.name in written) for x in held[port.name]
            ]
            for port in variant.ports
            if not port.in_place_of
        }
        # The table of the members, and each list as the vendor's `ListTensorDesc` reads it.
        words, starts = list(plan.table), {}
        for name in (port.name for port in variant.ports if port.is_list and port.name in places):
            starts[name] = 8 * len(words)
            words += [24, len(places[name]) << 32, 0xFFFFFFFF, *places[name]]
        table = device.place(device.upload(words), True, False) if words else None
        names = [port.in_place_of or port.name for port in variant.ports]
        addresses = [table + starts[x] if x in starts else places[x][0] for x in names]
        addresses += (device.place(each, False, True) for each in reports)
        if variant.has_workspace:
            workspace = torch.empty(plan.workspace_bytes, dtype=torch.uint8, device=device.where)
            addresses.append(device.place(workspace, False, False))
        device.launch(self._table.NAME, variant.key, plan.tiling, addresses + [table] * bool(words))

    def _returned(self, outputs):
        results = tuple(
            found if result.is_list else found[0] if found else None
            for result in self._table.RESULTS
            if not result.updates
            for found in [_all_of(result, outputs)]
        )
        return results[0] if len(results) == 1 else results or None


def _all_of(result, outputs):
    return [x for port, tensors in outputs.items() if port.argument == result.name for x in tensors]


def _plain(value):
    if isinstance(value, (list, tuple)):
        return tuple(map(_plain, value))
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value


def _types(tensors):
    return tuple(
        (name, tuple((_plain(each.dtype), each.shape) for each in members))
        for name, members in tensors.items()
    )


def _spelt(types):
    return ", ".join(f"{dtype}{list(shape)}" for dtype, shape in types)


def _empty(port, shape, device):
    return torch.empty(port.packed(shape), dtype=getattr(torch, port.dtype), device=device)


def _check_shapes(variant, types, shapes):
    for member, expected in enumerate(shapes):
        for (port, (_, found)), shape in zip(
            variant.inputs_of(types, member), expected, strict=False
        ):
            if len(found) != len(shape) or list(found) != port.packed(shape):
                name = f"{port.name}[{member}]" if port.is_list else port.name
                wanted = f"the other arguments make it {port.packed(shape)}"
                raise Refusal(f"`{name}` has the shape {list(found)}, but {wanted}")
