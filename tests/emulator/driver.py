"""Replaces Triton's GPU driver, and sends every launch to the interpreter."""

from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

from tests.emulator import interpreter


class Launch(NamedTuple):
    name: str
    programs: int
    instructions: int  # over all threads, including those that a mask leaves idle
    bytes: int  # of global memory, in whole 32-byte sectors, as if there were no cache
    binary: Any  # Triton's CompiledKernel


@contextmanager
def compile_for(capability, launch):
    """Compiles kernels for a GPU that is absent, and calls ``launch(binary, grid, arguments)``."""
    import triton

    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: f"sm_{capability}",  # Triton keeps its binaries per device
        get_current_stream=lambda device: 0,
    )

    def run(kernel, *args, grid, warmup, **kwargs):
        binary = compile_kernel(kernel, *args, grid=grid, warmup=True, **kwargs)
        if not warmup:
            named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            # Constants are part of the binary, and are not passed to it.
            types = binary.src.signature
            arguments = {name: named[name] for name in types if types[name] != "constexpr"}
            launch(binary, grid(named) if callable(grid) else grid, arguments)
        return binary

    compile_kernel = getattr(triton.JITFunction.run, "original", triton.JITFunction.run)
    run.original = compile_kernel  # so that blocks can nest
    with (
        mock.patch.dict(vars(triton.runtime.driver)),
        mock.patch.object(triton.JITFunction, "run", run),
    ):
        triton.runtime.driver.set_active(driver)
        yield


@contextmanager
def emulate(capability=90):
    """Runs Triton kernels on CPU tensors, as compiled for ``sm_<capability>``.

    Yields a list that gets one ``Launch`` per launch. A fault raises ``EmulatorError``.
    """
    launches = []

    def launch(binary, grid, arguments):
        launches.append(Launch(binary.name, *interpreter.run(binary, grid, arguments), binary))

    with compile_for(capability, launch):
        yield launches
