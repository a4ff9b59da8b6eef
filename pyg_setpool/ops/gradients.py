"""Helpers for hand-written backward passes, which fall back on autograd over the reference."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.segments import values_are_readable


def allows_custom_backward() -> bool:
    """Returns whether autograd is recording, outside compilers, transforms and forward mode."""
    return (
        not torch.compiler.is_compiling()
        and torch.is_grad_enabled()
        and not _compat.transforms_active()
        and not _compat.in_forward_mode()
    )


def needs_reference(*grads: Tensor) -> bool:
    """Returns whether a backward pass on the CPU must use the reference instead of a kernel.

    Only the reference supports ``create_graph=True`` and batched gradients.
    """
    return torch.is_grad_enabled() or not all(map(values_are_readable, grads))


def vjp(
    function: Callable[..., Any], inputs: Sequence[Tensor | None], grads: Sequence[Tensor]
) -> tuple[Any, ...]:
    """Returns the gradients of ``function`` at ``inputs``, given the gradients of its outputs.

    An input that is None has the gradient None. Unlike ``torch.func.vjp``, this works under
    checkpointing and other saved-tensor hooks.
    """

    def new_node(x: Tensor) -> Tensor:
        # Without it, an input that was computed from another input would be counted twice.
        return x.view_as(x) if x.requires_grad else x.detach().requires_grad_()

    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), _compat.autograd_dispatch():
        nodes = [None if x is None else new_node(x) for x in inputs]
        tensors = [node for node in nodes if node is not None]
        results = iter(
            torch.autograd.grad(function(*nodes), tensors, grads, create_graph=create_graph)
        )
    return tuple(None if node is None else next(results) for node in nodes)


def save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    """The ``setup_context`` of a custom operator whose inputs are all tensors."""
    ctx.save_for_backward(*inputs)
