"""Makes the kernels torch operators, and joins them to autograd.

Exported programs name these operators, so their schemas must stay as they are.
"""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.backend import READS_SIZES, choose_backend, use_backend
from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.sort import reference
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments, values_are_readable

_ARGUMENTS = "Tensor x, Tensor weight, Tensor ptr, Tensor? order, int rule, str backend"
torch.library.define("pyg_setpool::sort_pool", f"({_ARGUMENTS}) -> Tensor", tags=READS_SIZES)
torch.library.define(
    "pyg_setpool::sort_pool_backward",
    f"(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor)",
    tags=READS_SIZES,
)


@functools.cache
def launcher(backend: str) -> Any:
    package = {"numba": "cpu", "triton": "gpu"}[backend]
    return importlib.import_module(f"pyg_setpool.ops.sort.{package}.launch")  # loads the compiler


def _forward(*arguments: Any) -> Tensor:
    return launcher(arguments[-1]).forward(*arguments[:-1])


def _backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    return launcher(arguments[-1]).backward(*arguments[:-1])


@torch.library.impl("pyg_setpool::sort_pool", "default")
def _checked_forward(x: Tensor, *arguments: Any) -> Tensor:
    with use_backend(arguments[-1]):
        choose_backend(x.device)  # an exported program may run where its backend cannot
    return _forward(x, *arguments)


torch.library.impl("pyg_setpool::sort_pool_backward", "default", _backward)


@torch.library.register_fake("pyg_setpool::sort_pool")
def _forward_shape(x: Tensor, weight: Tensor, ptr: Tensor, *_: Any) -> Tensor:
    return x.new_empty(ptr.size(0) - 1, x.size(1))


@torch.library.register_fake("pyg_setpool::sort_pool_backward")
def _backward_shapes(grad: Tensor, x: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def _remember(ctx: Any, inputs: tuple, output: Tensor | None = None) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rule, ctx.backend = inputs[4:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, order = ctx.saved_tensors
    if torch.is_grad_enabled():  # create_graph=True: only the reference differentiates twice
        sets, rule = Segments(ptr, order), Rule(ctx.rule)
        grads = pull_back(lambda x, w: reference.sort_pool(x, sets, w, rule), (x, weight), [grad])
    else:
        operator = torch.ops.pyg_setpool.sort_pool_backward.default
        kernel = _backward if values_are_readable(grad) else operator
        grads = kernel(grad, x, weight, ptr, order, ctx.rule, ctx.backend)
    return *grads, None, None, None, None


torch.library.register_autograd("pyg_setpool::sort_pool", _differentiate, setup_context=_remember)


class KernelSortPool(torch.autograd.Function):
    """The operator without the dispatcher, whose cost shows on small batches."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs)
        return _forward(*inputs)

    backward = staticmethod(_differentiate)


# Function.apply only prepares for torch.func, which readable values rule out.
_apply = super(torch.autograd.Function, KernelSortPool).apply  # type: ignore[misc]


def sort_pool(x: Tensor, segments: Segments, weight: Tensor, rule: Rule, backend: str) -> Tensor:
    """``reference.sort_pool`` on the kernels. Backward sorts again, so no ranks are stored."""
    run = _apply if values_are_readable(x) else torch.ops.pyg_setpool.sort_pool.default
    return run(x, weight, segments.ptr, segments.order, int(rule), backend)
