"""Calls a pool's layers, or skips the call where nobody could tell.

Pools save time and memory by reading a linear layer's weight instead of calling the layer. Hooks,
pruning, parametrizations and adapters such as LoRA need the call.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_setpool import _compat


def is_plain_linear(layer: torch.nn.Module) -> bool:
    """Whether a call of ``layer`` does nothing but apply its weight and bias."""
    return type(layer) is torch.nn.Linear and not _is_intercepted(layer)


def has_plain_layers(pool: torch.nn.Module) -> bool:
    """Whether it is unobservable how often the layers of ``pool`` are called."""
    return all(
        type(layer).__module__.startswith(("torch.nn.modules.", "pyg_setpool."))
        and not _is_intercepted(layer)
        for child in pool.children()
        for layer in child.modules()
    )


def linear_relu(layer: torch.nn.Module, x: Tensor) -> Tensor:
    """``relu(layer(x))``, in place unless a hook may hold the layer's output."""
    return layer(x).relu_() if is_plain_linear(layer) else layer(x).relu()


def stored_parameters(module: torch.nn.Module, start: str) -> Iterator[Tensor]:
    """The parameters whose names have this ``start``, or those that they are now computed from."""
    for name, parameter in module.named_parameters():
        if name.removeprefix("parametrizations.").startswith(start):
            yield parameter


def _is_intercepted(layer: torch.nn.Module) -> bool:
    return _compat.has_hooks(layer) or "forward" in layer.__dict__
