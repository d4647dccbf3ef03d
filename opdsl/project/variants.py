"""A variant: the code for one setting of the params, and its arguments."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.outlines import is_item_of
from opdsl.ir.program import Port, Program, Role, Setting, spell_settings
from opdsl.ir.sizes import Size
from opdsl.kernel.ascendc.checks import Bound, Check, spec_checks
from opdsl.kernel.ascendc.parts import Field, Needs, together
from opdsl.kernel.kernel import Kernel, kernel_of
from opdsl.kernel.lengths import shape_reports
from opdsl.kernel.loops.indices import total
from opdsl.kernel.pipeline import Compilation
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import DType
from opdsl.project import formats
from opdsl.project.folding import spelling
from opdsl.project.folding.foldings import Folding
from opdsl.project.folding.rules import Rule
from opdsl.project.formats import Format
from opdsl.project.ranges import is_implied, size_bounds, stored_bytes

_TASK_TYPES = {"vector": "AIV_ONLY", "cube": "AIC_ONLY", "mixed": "MIX_AIC_1_2"}
_CHOOSING = Needs(
    fields=(Field("int64_t", "form", "which of the variant's forms takes the shapes"),)
)
_DEALING = Needs(
    fields=(
        Field("int64_t", "member", "its place in the lists"),
        Field("int64_t", "firstCore"),
        Field("int64_t", "workspaceStart"),
        Field("int64_t", "workspaceBytes"),
    ),
    files=(
        ("op_host/opdsl_dealing.h", "host/dealing.h"),
        ("op_kernel/opdsl_members.h", "kernel/members.h"),
    ),
    host_includes=("opdsl_dealing.h",),
    kernel_includes=("opdsl_members.h",),
)


@dataclass(frozen=True)
class Argument:
    """A tensor in global memory, or a list of them."""

    port: Port
    format: Format  # as the caller knows it
    in_place_of: Argument | None = None
    report: Argument | None = None  # where the kernel puts its shape, if that depends on data
    is_list: bool = False

    @property
    def name(self) -> str:
        """In C++ it always gets a suffix, which keeps it from being a keyword or a macro."""
        return self.port.name

    @property
    def dtype(self) -> DType:
        return self.port.storage.stored.dtype

    @property
    def bytes(self) -> Size:
        return stored_bytes(self.port.storage)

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
class Form:
    """One program, compiled."""

    program: Program
    bounds: tuple[Bound, ...]  # which make it safe to work out any other size
    checks: tuple[Check, ...]
    kernel: Kernel


def form_of(
    program: Program,
    target: Target,
    attr_fields: Mapping[str, str],
    is_member: bool = False,
    levels: Compilation | None = None,
) -> Form:
    kernel = kernel_of(program, target, attr_fields, is_member, levels)
    bounds = size_bounds(program, kernel)
    own = [check for check in kernel.needs.checks if not is_implied(check, bounds)]
    required = spec_checks(program, attr_fields, has_holes=kernel.tier == "skeleton")
    checks = tuple(dict.fromkeys([*required, *own]))
    untested = ["".join(map(str, each.message)) for each in checks if not each.condition]
    notes = (f'the host does not test "{message}"'.replace(";", ",") for message in untested)
    needs = together([kernel.needs, Needs(notes=tuple(notes))])
    return Form(program, bounds, checks, replace(kernel, needs=needs))


@dataclass(frozen=True, eq=False)
class Variant:
    """Without a folding it has one form, which is its program as it was selected."""

    forms: tuple[Form, ...]
    attr_fields: Mapping[str, str]
    target: Target
    folding: Folding | None = None
    name: str = ""
    key: int = 0
    has_idle_vector_cores: bool = False  # it is launched as the other variants must be

    @property
    def rule(self) -> Rule:
        return self.folding.rule if self.folding else Rule()

    @property
    def members(self) -> tuple[str, ...]:
        return self.folding.members if self.folding else ()

    @functools.cached_property
    def program(self) -> Program:
        """Its most general form, with just the dims and lists that the host does not fold."""
        general, rule = self.forms[-1].program, self.rule
        slots = {*rule.slots}
        outlines = {k: x for k, x in general.outlines.items() if not {k, f"{k}_0"} & {*rule.lists}}
        return replace(
            general, dims=tuple(x for x in general.dims if x not in slots), outlines=outlines
        )

    @property
    def settings(self) -> dict[str, Setting]:
        """What sets it apart from the op's other variants."""
        left_out = (*self.rule.params, *self.members)
        return {name: x for name, x in self.program.variant.items() if name not in left_out}

    def list_of(self, item: str) -> str | None:
        """The setting that has such an item for each member."""
        return next((name for name in self.members if is_item_of(item, name)), None)

    @property
    def params(self) -> str:
        return spell_settings(self.settings)

    @functools.cached_property
    def kernel(self) -> Kernel:
        """What its forms need between them. Each has its own code."""
        first, *others = kernels = [form.kernel for form in self.forms]
        if not self.folding:
            return first
        taken = ["lists of any length"] * bool(self.members) + [spelling.described(self.rule)]
        notes = [f"takes {', '.join(filter(None, taken))}", *first.needs.notes]
        notes += (f"for some shapes, {x}" for k in others for x in k.needs.notes if x not in notes)
        files = tuple((f"op_host/opdsl_{x}.h", f"host/{x}.h") for x in self.rule.headers)
        folding = Needs(files=files, host_includes=(f"opdsl_{self.rule.headers[-1]}.h",))
        own = [folding, *[_CHOOSING] * bool(others), *[_DEALING] * bool(self.members)]
        needs = together([*(each.needs for each in kernels), *own])
        return replace(
            first,
            tier="library" if any(each.tier == "library" for each in kernels) else first.tier,
            needs=replace(needs, notes=tuple(dict.fromkeys(notes))),
            in_place=first.in_place.intersection(*(each.in_place for each in others)),
            meets=any(each.meets for each in kernels),
            has_workspace=any(each.has_workspace for each in kernels),
        )

    @functools.cached_property
    def arguments(self) -> tuple[Argument, ...]:
        found: dict[str, Argument] = {}
        format_of = formats.format_of if self.target.style == "registered" else formats.plain
        reports = {
            name: Argument(port, formats.plain(port.storage))
            for name, port in shape_reports(self.program).items()
        }
        for port in self.program.arguments:
            updated = (
                found[port.updates] if port.updates and port.name in self.kernel.in_place else None
            )
            is_list = bool(self.members and port.member_of)
            report = reports.get(port.name)
            found[port.name] = Argument(port, format_of(port.storage), updated, report, is_list)
        return tuple(found.values())

    @property
    def reports(self) -> tuple[Argument, ...]:
        return tuple(each.report for each in self.arguments if each.report)

    @property
    def addresses(self) -> Sequence[str]:
        """What its `Run` takes before the tiling data. With lists, a table replaces that."""
        tensors = [f"{argument.name}Address" for argument in self.arguments + self.reports]
        return tensors + ["workspace"] * self.kernel.has_workspace + ["table"] * bool(self.members)

    @property
    def task_type(self) -> str:
        cores = "mixed" if self.has_idle_vector_cores else self.kernel.cores
        is_meeting = self.kernel.meets and cores == "vector"
        return f"KERNEL_TYPE_{'MIX_AIV_1_0' if is_meeting else _TASK_TYPES[cores]}"

    @property
    def overflow_mode(self) -> str:
        return "kSaturate" if self.kernel.saturates else "kToInfinity"
