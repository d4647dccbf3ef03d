"""The CPU model of Ascend C: it builds kernels with the system's compiler, checks and runs them."""

from opdsl.sim.counters import Counters
from opdsl.sim.executable import (
    Executable,
    KernelError,
    Outcome,
    build,
    build_library,
    build_source,
)
from opdsl.sim.timeline import Timeline

__all__ = [
    "Counters",
    "Executable",
    "KernelError",
    "Outcome",
    "Timeline",
    "build",
    "build_library",
    "build_source",
]
