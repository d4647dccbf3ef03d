"""The kernel plan: every decision about a project's code, ready to print."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opdsl.emit import cpp
from opdsl.emit.checks import Check, spec_checks
from opdsl.emit.stages import Stage, block_checks, plan_stages
from opdsl.emit.targets import Target
from opdsl.ir.program import Port, Program, Role, Setting, spell, spell_settings
from opdsl.ir.sizes import ONE, Size, ceil_div, product
from opdsl.numerics.dtypes import DType

_LONGEST_NAME = 80


@dataclass(frozen=True)
class Argument:
    """A tensor in global memory."""

    port: Port
    bytes: Size
    in_place_of: Argument | None = None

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


@dataclass(frozen=True)
class Variant:
    name: str
    key: int
    program: Program
    arguments: tuple[Argument, ...]
    attr_fields: Mapping[str, str]
    checks: tuple[Check, ...]
    stages: tuple[Stage, ...]
    tier: str
    reason: str

    @property
    def params(self) -> str:
        return spell_settings(self.program.params)


@dataclass(frozen=True)
class Plan:
    op: str
    target: Target
    variants: tuple[Variant, ...]

    @functools.cached_property
    def op_type(self) -> str:
        """The suffix keeps it apart from the built-in operator of the same name."""
        camel = "".join(word.capitalize() for word in self.op.split("_")) + "Custom"
        return camel if camel[0].isalpha() else f"Op{camel}"

    @functools.cached_property
    def stem(self) -> str:
        """The op type in snake case, by the rule that the vendor's build finds the kernel with."""
        return re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", self.op_type).lower()

    @property
    def dims(self) -> tuple[str, ...]:
        return self.variants[0].program.dims

    @property
    def attr_types(self) -> dict[str, str]:
        """The C++ type of each attr field."""
        return {
            variant.attr_fields[name]: cpp.scalar(dtype)
            for variant in self.variants
            for name, dtype in variant.program.attrs.items()
        }

    @property
    def most_stages(self) -> int:
        return max(len(variant.stages) for variant in self.variants)

    @property
    def most_loops(self) -> int:
        return max(len(stage.loops) for variant in self.variants for stage in variant.stages)


def plan_project(op: str, programs: Sequence[Program], target: Target) -> Plan:
    names = cpp.distinct([_variant_name(program.params) for program in programs], str.lower)
    variants = []
    for key, (name, program) in enumerate(zip(names, programs, strict=True), start=1):
        ports = program.ports_of(Role.INPUT) + program.ports_of(Role.OUTPUT)
        stages = plan_stages(program, target.arch)
        attr_fields = {attr: _attr_field(attr, program, programs) for attr in program.attrs}
        checks = spec_checks(program, attr_fields)
        checks += [] if target.arch.copies_bytes else block_checks(stages, target.arch)
        variants.append(
            Variant(
                name,
                key,
                program,
                _arguments(ports, stages),
                attr_fields,
                tuple(dict.fromkeys(checks)),
                tuple(stages),
                tier="skeleton",
                reason=_reason(stages, checks),
            )
        )
    return Plan(op, target, tuple(variants))


def _reason(stages: Sequence[Stage], checks: Sequence[Check]) -> str:
    if failing := next((check for check in checks if check.condition == "false"), None):
        return "the host will refuse it: " + "".join(map(str, failing.message))
    whole = dict.fromkeys(str(loop.extent) for stage in stages for loop in stage.walked("whole"))
    rereads = dict.fromkeys(f"`{step}`" for stage in stages for step in stage.rereads)
    notes = ["Compute is yours to fill in"]
    notes += [f"each job reads whole axes for {' and '.join(rereads)}"] if rereads else []
    notes += [f"one tile must hold all of {' and '.join(whole)}"] if whole else []
    return "; ".join(notes)


def _variant_name(params: Mapping[str, Setting]) -> str:
    """From its own params alone, so that an edited file keeps its name when the cases change."""

    def word(name: str, value: Setting) -> str:
        if isinstance(value, bool):
            return name if value else ""
        if isinstance(value, int | float):
            return f"{name}_{value}".replace("-", "m")
        return f"no_{name}" if value is None else spell(value)

    name = cpp.identifier("_".join(word(*param) for param in params.items())) or "default"
    if len(name) > _LONGEST_NAME:
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        name = f"{name[:_LONGEST_NAME].rstrip('_')}_{digest}"
    return f"variant_{name}"


def _attr_field(attr: str, program: Program, programs: Sequence[Program]) -> str:
    """An attr whose type follows a param gets a field for each type."""
    types = {cpp.scalar(each.attrs[attr]) for each in programs}
    suffix = f"_{cpp.scalar(program.attrs[attr])}" if len(types) > 1 else ""
    return f"attr_{attr}{suffix}"


def _arguments(ports: Sequence[Port], stages: Sequence[Stage]) -> tuple[Argument, ...]:
    arguments: dict[str, Argument] = {}
    for port in ports:
        *rows, length = port.storage.stored.shape or (ONE,)
        size = product(rows) * ceil_div(length * port.storage.stored.dtype.bits, 8)
        updated = arguments[port.updates] if port.updates and _can_update(port, stages) else None
        arguments[port.name] = Argument(port, size, updated)
    return tuple(arguments.values())


def _can_update(port: Port, stages: Sequence[Stage]) -> bool:
    """Whether each tile overwrites only what it has read itself, and no other tile reads."""
    (written,) = ((x.name, s.cuts) for x in stages for s in x.writes if s.port is port)
    reads = ((x.name, s.cuts) for x in stages for s in x.reads if s.port.name == port.updates)
    return all(read == written for read in reads)
