"""A registered project as it is on disk, and a case as a call of its operator."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opdsl.ir.nodes import Bindings
from opdsl.ir.program import Case, Port, Role, Setting, spell
from opdsl.kernel.target.chips import ARCHS, Target
from opdsl.project import formats, generated_files
from opdsl.project.operands import ge_dtype
from opdsl.sim import sources
from opdsl.sim.executable import Executable, KernelError, build_registered
from opdsl.support.errors import error, reporting_os_errors

_SOC = re.compile(r'\bAddConfig\(\s*"(\w+)"')
_RENAMED = re.compile(r"""(Input|Output|Attr)\("(\w+)"\).*// the spec's (\w+)""")


@dataclass(frozen=True)
class RegisteredProject:
    folder: Path
    entry: str  # the name of the kernel, and of its file
    host: str  # the text of its host code

    @staticmethod
    def at(folder: Path) -> RegisteredProject | None:
        recorded = generated_files.recorded_files(folder)
        # An edited file stays in the record when the project changes its style.
        if recorded.keys() >= {"main.cpp", "launch.h", "opdsl_harness.h"}:
            return None
        if not (files := sorted(folder.glob("op_host/*.cpp"))):
            return None
        kernels = [path.stem for path in folder.glob("op_kernel/*.cpp")]
        if len(kernels) != 1 or not re.fullmatch(r"\w+", kernels[0], re.ASCII):
            hint = "a registered project has one, named after its entry point"
            raise error(f"cannot tell the kernel's .cpp file in {folder / 'op_kernel'}", hint=hint)
        with reporting_os_errors(f"read {folder / 'op_host'}"):
            return RegisteredProject(folder, kernels[0], "\n".join(map(sources.read, files)))

    def target(self, like: Target) -> Target:
        """For the SoCs that it names, which must include one of this architecture."""
        known = {family for arch in ARCHS for family in arch.families.values()}
        socs = [soc for soc in _SOC.findall(self.host) if soc in known]
        if not {*socs} & {*like.arch.families.values()}:
            raise error(
                f"{self.folder} registers no SoC of {like.arch.number}",
                hint=f"pass --arch {socs[0]}" if socs else "name one with AddConfig",
            )
        own = Target.named(",".join(socs), "registered", 9)
        further = tuple(replace(each, options=like.options) for each in own.further)
        return replace(own, tier=like.tier, options=like.options, further=further)

    def build(self, arch: str) -> Operator:
        program = build_registered(self.folder, self.entry, arch)
        if not (described := program.execute()).passed:
            raise KernelError(described.messages)
        lines = (line.split() for line in described.output.splitlines())
        definition = [x for x in lines if len(x) > 2 and x[0] in ("input", "output", "attr")]
        names = {(kind.lower(), name): own for kind, name, own in _RENAMED.findall(self.host)}
        return Operator(program, definition, names)


@dataclass(frozen=True)
class Operator:
    program: Executable
    definition: Sequence[Sequence[str]]  # as the program prints it
    spec_names: Mapping[tuple[str, str], str]  # of what is registered under another name

    def call(self, case: Case, folder: Path, results: Path) -> list[str]:
        """The program's arguments. It writes into files that are there, so this makes them."""
        words, unpassed = [], {port.name: port for port in case.program.arguments}
        for kind, registered, form, *rest in self.definition:
            name = self.spec_names.get((kind, registered), registered)
            if kind == "attr":
                words += _attr(name, form, rest == ["optional"], case)
                continue
            ports = _ports(case, Role(kind), name, is_list=form == "list")
            words.append(str(len(ports)))
            for port in ports:
                unpassed.pop(port.name, None)
                file = (folder if kind == "input" else results) / port.file
                words += map(str, _tensor(port, rest, case.bindings, file))
        if unpassed:
            raise KernelError(f"error: the operator has no `{min(unpassed)}`, which this case has")
        with reporting_os_errors(f"write to {results}"):
            for port in case.program.ports_of(Role.OUTPUT):
                (results / port.file).parent.mkdir(parents=True, exist_ok=True)
                (results / port.file).write_bytes(b"")
        return words


def _ports(case: Case, role: Role, name: str, is_list: bool) -> list[Port]:
    ports = case.program.ports_of(role)
    if is_list:
        return [port for port in ports if port.member_of and port.member_of[0] == name]
    return [x for x in ports if x.name == name] or [x for x in ports if x.updates == name]


def _tensor(port: Port, taken: Sequence[str], bindings: Bindings, file: Path) -> Iterator[object]:
    """An operand that does not take the tensor's format gets it as ND, in its stored shape."""
    storage = port.storage
    found = formats.format_of(storage)
    found = found if found.name in taken else formats.plain(storage)
    yield ge_dtype(storage.stored.dtype).removeprefix("ge::DT_")
    yield from (found.origin_name, len(found.origin_shape), *bindings.sizes(found.origin_shape))
    yield from (found.name, len(storage.stored.shape), *bindings.sizes(storage.stored.shape))
    yield from (file, port.offset(bindings), storage.byte_count(bindings))


def _attr(name: str, kind: str, is_optional: bool, case: Case) -> list[str]:
    if name not in case.settings:
        if is_optional:
            return ["default"]
        raise KernelError(f"error: the operator requires `{name}`, which the spec does not have")
    value = case.settings[name]
    items = (value if isinstance(value, tuple) else ()) if kind.startswith("List") else (value,)
    return [str(len(items)), *(_item(each, kind.removeprefix("List")) for each in items)]


def _item(value: Setting, kind: str) -> str:
    """An attr is registered once for each type that it may have, and only one of those is read."""
    if kind == "String":
        return spell(value)
    if kind == "Float":
        return repr(float(value)) if isinstance(value, int | float) else "0"
    return str(int(value)) if isinstance(value, int) else "0"
