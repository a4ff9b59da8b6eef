"""Registers kernels as torch custom operators, so that compilers can put them in a graph.

Compiled code must not branch on the sets' sizes, so code that reads them must be such an operator.
Exported programs refer to these operators, so their schemas may only gain optional arguments.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from pyg_setpool import _compat
from pyg_setpool.ops.backend import require_backend
from pyg_setpool.segments import check_ptr, is_plain

Function = Callable[..., Any]
# The tags of an operator that copies set sizes to the host, which a CUDA graph cannot capture.
CUDAGRAPH_UNSAFE = (torch.Tag.cudagraph_unsafe,)


@functools.cache
def launcher(primitive: str, backend: str, module: str = "launch") -> Any:
    """Imports a module from a primitive's ``cpu/`` or ``gpu/``, which loads Numba or Triton."""
    package = {"numba": "cpu", "triton": "gpu"}[backend]
    return importlib.import_module(f"pyg_setpool.ops.{primitive}.{package}.{module}")


def check_triton_call(x: torch.Tensor, ptr: torch.Tensor, *_: Any) -> None:
    """The ``check`` of a Triton operator, whose kernels trust ``ptr``."""
    require_backend("triton", x.device)
    check_ptr(ptr, x.size(0), None)


def define(
    schema: str,
    launch: Function,
    shapes: Function,
    *,
    check: Function | None = None,
    autograd: tuple[Function, Function] | None = None,
    tags: tuple[torch.Tag, ...] = (),
) -> Function:
    """Registers the operator ``schema``, and returns a function that calls it.

    Args:
        schema: The operator's name and signature. Its first argument must be a tensor.
        launch: Computes the result.
        shapes: Returns an empty result of the right shape, for compilers.
        check: Validates the arguments when the call comes from a graph. An exported program may
            run where its backend cannot, and on sets that no pool has checked.
        autograd: The ``setup_context`` and ``backward`` of a differentiable operator.
    """
    name, _, signature = schema.partition("(")
    qualified = f"pyg_setpool::{name}"

    def checked(*arguments: Any) -> Any:
        if check is not None:
            check(*arguments)
        return launch(*arguments)

    torch.library.define(qualified, f"({signature}", tags=tags)
    torch.library.impl(qualified, "default", checked)
    torch.library.register_fake(qualified, shapes)
    operator, eager = getattr(torch.ops.pyg_setpool, name).default, launch
    if autograd is not None:
        torch.library.register_autograd(qualified, autograd[1], setup_context=autograd[0])
        eager = _differentiable(name, launch, *autograd)

    def call(*arguments: Any) -> Any:
        # Eager calls bypass the dispatcher, which would make FSPool on proteins 1.16 times as slow.
        if not is_plain(arguments[0]):
            return operator(*arguments)
        recorded = torch.is_grad_enabled() or _compat.in_forward_mode()
        return (eager if recorded else launch)(*arguments)

    return call


def _differentiable(
    name: str, launch: Function, setup_context: Function, backward: Function
) -> Function:
    def forward(ctx: Any, *inputs: Any) -> Any:
        output = launch(*inputs)
        setup_context(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function = type(f"Kernel{name.title().replace('_', '')}", (torch.autograd.Function,), methods)
    return function.apply  # type: ignore[attr-defined]
