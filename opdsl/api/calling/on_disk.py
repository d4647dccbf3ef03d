"""The judge and the CPU model read cases, so for them a call becomes one, in a temporary folder."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from opdsl.api.calling.arguments import Binder, Call
from opdsl.golden import sweeping, writer
from opdsl.golden.folders import PlacedCase
from opdsl.golden.schedule import usable_cores
from opdsl.golden.simplify import Known, Values
from opdsl.golden.supplied import Supplied
from opdsl.golden.tensor_files import logical_node
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.program import Origin, Port, Role
from opdsl.kernel.loops.tensors import constant
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import I64, Array
from opdsl.project.emitting import emit_project
from opdsl.sim.executable import KernelError, build
from opdsl.support.errors import error, reporting_os_errors
from opdsl.verify.judge import Options, judge_arrays
from opdsl.verify.verdict import Verdict


def verify(spec: Origin, call: Call, results: Mapping[str, object]) -> Verdict:
    with _temporary_folder() as folder:
        _write_case(spec, call, folder)
        files = judge_arrays(folder, results, Options())
    return Verdict(tuple(replace(file, golden=file.golden.relative_to(folder)) for file in files))


def simulate(binder: Binder, call: Call, target: Target) -> list[Array]:
    spec = binder.origin
    with _temporary_folder() as folder:
        project, case = folder / "kernel", folder / "case"
        with binder.checking:
            (variant,) = emit_project(binder.spec, [call.case], target, project, False).variants
        if variant.tier == "skeleton":
            raise error(
                f"{spec.name} has no kernel to simulate, only a skeleton: {variant.reason}",
                hint="`opdsl run` writes the skeleton, and runs it once its Compute is filled in",
            )
        _write_case(spec, call, case)
        try:
            outcome = build(project, target.arch.number).execute(case)
            if not outcome.passed:
                raise KernelError(outcome.messages)
        except KernelError as failure:
            raise error(
                f"the kernel of {spec.name} failed on the CPU model of {target.arch.number}:\n"
                + str(failure).replace(f"{folder}/", ""),
                hint="`opdsl run` keeps the project and the case",
            ) from None
        outputs = call.case.program.ports_of(Role.OUTPUT)
        roots = [root for port in outputs for root in _results(port, case, call.case.bindings)]
        return sweeping.evaluate(roots, call.case.bindings, usable_cores())


def _results(port: Port, folder: Path, bindings: Bindings) -> list[Node]:
    """What the kernel gave for each of the port's `roots`."""
    path = folder / str(port.actual)
    if not port.length:
        return [logical_node(path, port.storage, port.offset(bindings))]
    count = path.stat().st_size // max(port.cut_to(1).file_bytes(bindings), 1)
    return [logical_node(path, port.cut_to(count).storage), constant(count, I64)]


@contextlib.contextmanager
def _temporary_folder() -> Iterator[Path]:
    with reporting_os_errors("use a temporary folder"), tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _write_case(spec: Origin, call: Call, folder: Path) -> None:
    def supplied(port: Port) -> Port:
        if port.role is not Role.INPUT:
            return port
        return replace(port, value=Node(Known(Values(call.inputs[port.name])), (), port.type))

    program = replace(call.case.program, ports=tuple(map(supplied, call.case.program.ports)))
    placed = PlacedCase(spec, replace(call.case, program=program), Path())
    options = writer.Options(0, Supplied(None, {}), text=False, zeros=False)
    writer.Evaluation([placed], folder, options, usable_cores()).write()
