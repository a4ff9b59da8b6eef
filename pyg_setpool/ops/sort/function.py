"""Makes the Numba kernels torch operators, and joins them to autograd."""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.sort import reference
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments, values_are_readable

_ARGUMENTS = "Tensor x, Tensor weight, Tensor ptr, Tensor? order, int rule"
torch.library.define("pyg_setpool::sort_pool", f"({_ARGUMENTS}) -> Tensor")
torch.library.define(
    "pyg_setpool::sort_pool_backward", f"(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor)"
)


@functools.cache
def _launcher() -> Any:
    return importlib.import_module("pyg_setpool.ops.sort.cpu.launch")  # loads Numba


def _forward(*arguments: Any) -> Tensor:
    return _launcher().forward(*arguments)


def _backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _launcher().backward(*arguments)


torch.library.impl("pyg_setpool::sort_pool", "cpu", _forward)
torch.library.impl("pyg_setpool::sort_pool_backward", "cpu", _backward)


@torch.library.register_fake("pyg_setpool::sort_pool")
def _forward_shape(x: Tensor, weight: Tensor, ptr: Tensor, *_: Any) -> Tensor:
    return x.new_empty(ptr.size(0) - 1, x.size(1))


@torch.library.register_fake("pyg_setpool::sort_pool_backward")
def _backward_shapes(grad: Tensor, x: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def _remember(ctx: Any, inputs: tuple, output: Tensor | None = None) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rule = inputs[4]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, order = ctx.saved_tensors
    if torch.is_grad_enabled():  # create_graph=True: only the reference differentiates twice
        sets, rule = Segments(ptr, order), Rule(ctx.rule)
        grads = pull_back(lambda x, w: reference.sort_pool(x, sets, w, rule), (x, weight), [grad])
    else:
        operator = torch.ops.pyg_setpool.sort_pool_backward.default
        kernel = _backward if values_are_readable(grad) else operator
        grads = kernel(grad, x, weight, ptr, order, ctx.rule)
    return *grads, None, None, None


torch.library.register_autograd("pyg_setpool::sort_pool", _differentiate, setup_context=_remember)


class NumbaSortPool(torch.autograd.Function):
    """The operator without the dispatcher, whose cost shows on small batches."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs)
        return _forward(*inputs)

    backward = staticmethod(_differentiate)


# Function.apply only prepares for torch.func, which readable values rule out.
_apply = super(torch.autograd.Function, NumbaSortPool).apply  # type: ignore[misc]


def sort_pool(x: Tensor, segments: Segments, weight: Tensor, rule: Rule) -> Tensor:
    """``reference.sort_pool`` on the kernels. Backward sorts again, so no ranks are stored."""
    run = _apply if values_are_readable(x) else torch.ops.pyg_setpool.sort_pool.default
    return run(x, weight, *segments, int(rule))
