"""The kernel plan: every decision about a project's code, ready to print."""

from __future__ import annotations

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.program import Port, Program, Role, Setting, spell, spell_settings
from opdsl.ir.sizes import Size
from opdsl.kernel.ascendc.checks import Bound, Check, spec_checks
from opdsl.kernel.ascendc.parts import Field, Needs, together
from opdsl.kernel.kernel import Kernel, kernel_of
from opdsl.kernel.lengths import shape_reports
from opdsl.kernel.loops.indices import total
from opdsl.kernel.target import cpp
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import DType
from opdsl.project.ranges import is_implied, size_bounds, stored_bytes
from opdsl.project.registered_names import snake_case
from opdsl.support.errors import error
from opdsl.support.names import distinct

_LONGEST_NAME = 80
_LONGEST_STEM = 120  # the vendor's build adds a hash and more to make its own file names
_TASK_TYPES = {"vector": "AIV_ONLY", "cube": "AIC_ONLY", "mixed": "MIX_AIC_1_2"}


@dataclass(frozen=True)
class Argument:
    """A tensor in global memory."""

    port: Port
    bytes: Size
    in_place_of: Argument | None = None
    report: Argument | None = None  # where the kernel puts its shape, if that depends on data

    @property
    def name(self) -> str:
        """In C++ it always gets a suffix, which keeps it from being a keyword or a macro."""
        return self.port.name

    @property
    def dtype(self) -> DType:
        return self.port.storage.stored.dtype

    @property
    def is_output(self) -> bool:
        return self.port.role is Role.OUTPUT

    @property
    def place_in_file(self) -> tuple[Size, Size]:
        """The bytes before it and after it."""
        sizes = {name: stored_bytes(storage) for name, storage in self.port.sharers}
        at, counts = list(sizes).index(self.name), list(sizes.values())
        return total(counts[:at]), total(counts[at + 1 :])


@dataclass(frozen=True)
class Variant:
    name: str
    key: int
    program: Program
    arguments: tuple[Argument, ...]
    attr_fields: Mapping[str, str]
    bounds: tuple[Bound, ...]  # which make it safe to work out any other size
    checks: tuple[Check, ...]
    kernel: Kernel
    has_idle_vector_cores: bool = False  # it is launched as the other variants must be

    @property
    def params(self) -> str:
        return spell_settings(self.program.variant)

    @property
    def task_type(self) -> str:
        cores = "mixed" if self.has_idle_vector_cores else self.kernel.cores
        is_meeting = self.kernel.meets and cores == "vector"
        return f"KERNEL_TYPE_{'MIX_AIV_1_0' if is_meeting else _TASK_TYPES[cores]}"

    @property
    def reports(self) -> tuple[Argument, ...]:
        return tuple(each.report for each in self.arguments if each.report)

    @property
    def addresses(self) -> list[str]:
        """What its `Run` takes before the tiling data."""
        tensors = [f"{argument.name}Address" for argument in self.arguments + self.reports]
        return tensors + ["workspace"] * self.kernel.has_workspace

    @property
    def overflow_mode(self) -> str:
        return "kSaturate" if self.kernel.saturates else "kToInfinity"


@dataclass(frozen=True)
class Plan:
    op: str
    target: Target
    variants: tuple[Variant, ...]

    @functools.cached_property
    def op_type(self) -> str:
        """The suffix keeps it apart from the built-in operator of the same name."""
        words = self.op.removesuffix("_custom").split("_")
        camel = "".join(map(str.capitalize, words)) + "Custom"
        return camel if camel[0].isalpha() else f"Op{camel}"

    @functools.cached_property
    def stem(self) -> str:
        return snake_case(self.op_type)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(dim for each in self.variants for dim in each.program.dims))

    @property
    def attr_types(self) -> dict[str, str]:
        """The C++ type of each attr field."""
        return {
            variant.attr_fields[name]: cpp.scalar(dtype)
            for variant in self.variants
            for name, dtype in variant.program.attrs.items()
        }

    @functools.cached_property
    def needs(self) -> Needs:
        return together(variant.kernel.needs for variant in self.variants)

    @property
    def fields(self) -> list[Field]:
        merged: dict[str, Field] = {}
        for field in self.needs.fields:
            shape = tuple(map(max, field.shape, merged.get(field.name, field).shape))
            merged[field.name] = replace(field, shape=shape)
        return list(merged.values())

    @property
    def shared_header(self) -> str:
        """What host and kernel both include. Only a hole adds anything to the tiling data."""
        has_holes = any(each.kernel.shared for each in self.variants)
        return f"{self.stem}_{'tiles' if has_holes else 'tiling'}.h"

    @property
    def uses_cube(self) -> bool:
        return any(each.kernel.cores != "vector" for each in self.variants)


def plan_project(op: str, programs: Sequence[Program], target: Target) -> Plan:
    if not all(program.ports_of(Role.OUTPUT) for program in programs):
        raise error(f"every output of `{op}` is an empty list, so there is no kernel")
    stem = Plan(op, target, ()).stem
    if len(stem) > _LONGEST_STEM:
        most = _LONGEST_STEM - len(stem) + len(op)
        raise error(f"the op's name has {len(op)} characters, and its files' names allow {most}")
    wanted = [_variant_name(program) for program in programs]
    names = distinct(wanted, str.lower, beside=[f"{stem}_tiles", f"{stem}_tiling"])
    fields = _attr_fields(programs)
    variants = []
    for key, (name, program) in enumerate(zip(names, programs, strict=True), start=1):
        attr_fields = {attr: fields[attr, cpp.scalar(t)] for attr, t in program.attrs.items()}
        kernel = kernel_of(program, target, attr_fields)
        bounds = size_bounds(program, kernel)
        own = [check for check in kernel.needs.checks if not is_implied(check, bounds)]
        checks = tuple(dict.fromkeys([*spec_checks(program, attr_fields), *own]))
        if untested := ["".join(map(str, each.message)) for each in checks if not each.condition]:
            notes = (f'the host does not test "{message}"' for message in untested)
            own_notes = Needs(notes=tuple(note.replace(";", ",") for note in notes))
            kernel = replace(kernel, needs=together([kernel.needs, own_notes]))
        arguments = _arguments(program, kernel)
        variants.append(Variant(name, key, program, arguments, attr_fields, bounds, checks, kernel))
    if unused := target.options.given.difference(*(each.kernel.needs.options for each in variants)):
        first = variants[0]
        hint = f"{first.name} is {first.kernel.tier} code ({first.kernel.reason})"
        raise error(f"--option {min(unused)}: no variant of `{op}` can use it", hint=hint)
    if target.style == "direct" and target.cann == 8 and target.arch.has_vector_cores:
        variants = _on_one_kind_of_core(op, variants)
    return Plan(op, target, tuple(variants))


def _on_one_kind_of_core(op: str, variants: list[Variant]) -> list[Variant]:
    kinds = {variant.kernel.cores for variant in variants}
    if kinds == {"cube", "mixed"}:
        return [
            replace(each, has_idle_vector_cores=each.kernel.cores == "cube") for each in variants
        ]
    if len(kinds) > 1:
        raise error(
            f"`{op}` has cube and vector variants, and CANN 8 gives a file one kind of core",
            hint="select one kind with -D or --case, or use --style registered",
        )
    return variants


def _variant_name(program: Program) -> str:
    """From its own params alone, so that an edited file keeps its name when the cases change."""

    def word(name: str, value: Setting) -> str:
        if isinstance(value, tuple):
            if name in program.outlines:
                return f"{name}_len{'_'.join(map(str, _lengths(value)))}"
            return f"{name}_{spell(value) if value else 'empty'}".replace("-", "m")
        if isinstance(value, bool):
            return name if value else ""
        if isinstance(value, int | float):
            return f"{name}_{value}".replace("-", "m")
        if isinstance(value, str) and not re.fullmatch(r"\w+", value, re.ASCII):
            return f"{value}_{_digest(value)}"  # what tells it from the others may be left out
        return f"no_{name}" if value is None else spell(value)

    name = cpp.identifier("_".join(word(*param) for param in program.variant.items())) or "default"
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME].rstrip('_')}_{_digest(name)}"
    return f"variant_{name}"


def _lengths(outline: Setting) -> list[int]:
    if not isinstance(outline, tuple):
        return []
    return [len(outline), *(length for item in outline for length in _lengths(item))]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def _attr_fields(programs: Sequence[Program]) -> dict[tuple[str, str], str]:
    """By attr and C++ type. An attr whose type follows a param gets a field for each type."""
    typed = dict.fromkeys((a, cpp.scalar(t)) for each in programs for a, t in each.attrs.items())
    types = Counter(attr for attr, _ in typed)
    names = [f"attr_{attr}" + f"_{kind}" * (types[attr] > 1) for attr, kind in typed]
    return dict(zip(typed, distinct(names), strict=True))


def _arguments(program: Program, kernel: Kernel) -> tuple[Argument, ...]:
    arguments: dict[str, Argument] = {}
    reports = {
        name: Argument(x, stored_bytes(x.storage)) for name, x in shape_reports(program).items()
    }
    for port in program.ports_of(Role.INPUT) + program.ports_of(Role.OUTPUT):
        updated = arguments[port.updates] if port.updates and port.name in kernel.in_place else None
        arguments[port.name] = Argument(
            port, stored_bytes(port.storage), updated, reports.get(port.name)
        )
    return tuple(arguments.values())
