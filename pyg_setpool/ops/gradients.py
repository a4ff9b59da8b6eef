"""Lets a fast backward pass hand over to plain torch when its result must be differentiable."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _compat


def is_ordinary_autograd() -> bool:
    """Whether gradients are on, and no compiler, transform or forward mode needs plain operators.

    Then a backward pass may be written by hand.
    """
    return (
        not torch.compiler.is_compiling()
        and torch.is_grad_enabled()
        and not _compat.transforms_active()
        and not _compat.in_forward_mode()
    )


def pull_back(
    function: Callable[..., Any], inputs: Sequence[Tensor], grads: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """The gradients of ``function`` at ``inputs``, given those of its outputs.

    ``torch.func.vjp`` does the same, but not under checkpointing or other saved-tensor hooks.
    """
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), _compat.autograd_dispatch():
        # Fresh nodes, so that an input that was computed from another counts only once.
        nodes = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*nodes), nodes, grads, create_graph=create_graph)


def save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    """The ``setup_context`` of a custom operator whose inputs are all tensors."""
    ctx.save_for_backward(*inputs)
