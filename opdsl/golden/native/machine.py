"""From LLVM's text to a function of this processor, in memory."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
from collections.abc import Callable
from typing import Any

# With these, no instruction of ours becomes a call of a library, which the JIT could not link.
_FEATURES = ("avx2", "f16c", "fma")


@functools.cache
def is_available() -> bool:
    """llvmlite is installed only where it can serve, and is too slow to import before that."""
    if not importlib.util.find_spec("llvmlite"):
        return False
    import llvmlite.binding as llvm

    try:
        llvm.check_jit_execution()
    except OSError:  # as under SELinux
        return False
    # A child that is forked while another thread holds this lock would wait for it for ever.
    if lock := getattr(llvm.ffi.lib, "_lock", None):
        release = functools.partial(lock.__exit__, None, None, None)
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return all(map(llvm.get_host_cpu_features().get, _FEATURES))


def compiled(text: str, arity: int) -> Callable[..., None]:
    """The module's `@loop`, which takes addresses and runs without the GIL."""
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features, jit=True)
    module = llvm.parse_assembly(text)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # which puts the variables in registers
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)
    function: Any = signature(engine.get_function_address("loop"))
    function.engine = engine  # which owns the code
    return function  # type: ignore[no-any-return]
