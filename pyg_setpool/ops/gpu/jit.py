"""Compiles and launches Triton kernels."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from pyg_setpool import _compat


def kernel(function: Callable[..., None]) -> Any:
    """Decorates a kernel that is compiled only once per dtype and value of its constants.

    Triton would otherwise compile again whenever a size is 1, or a size or an address is a multiple
    of 16.
    """
    parameters = inspect.signature(function).parameters.values()
    varying = [p.name for p in parameters if p.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=varying)


def count_blocks(size: int, block: int) -> int:
    return -(-size // block)


def start(function: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Launches a kernel on the device of its first argument, not on the current device."""
    if programs > 0:
        # Implicit zeros have no address, and a negated view has the wrong sign in memory.
        arguments = tuple(
            a.clone() if isinstance(a, torch.Tensor) and _compat.is_lazy(a) else a
            for a in arguments
        )
        # A CPU tensor, as in the emulator, has the device -1, which changes nothing.
        with torch.cuda.device(arguments[0].get_device()):
            function[(programs,)](*arguments, **constants)
