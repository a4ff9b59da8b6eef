"""Helpers for the layers inside a pool.

Pools save time and memory by reading a linear layer's weight instead of calling the layer. That
is valid only for a plain layer: hooks, pruning, parametrizations and adapters such as LoRA need
the call.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.attend import linear


def is_plain_linear(layer: torch.nn.Module) -> bool:
    """Whether a call of ``layer`` does nothing but apply its weight and bias."""
    return type(layer) is torch.nn.Linear and not _is_intercepted(layer)


def has_plain_layers(pool: torch.nn.Module) -> bool:
    """Whether no hook or adapter would notice if calls of the layers were skipped."""
    return all(
        type(layer).__module__.startswith(("torch.nn.modules.", "pyg_setpool."))
        and not _is_intercepted(layer)
        for child in pool.children()
        for layer in child.modules()
    )


def call_linear(layer: Any, x: Tensor) -> Tensor:
    """``layer(x)``, by the faster ``linear`` if the layer is plain."""
    return linear(x, layer.weight, layer.bias) if is_plain_linear(layer) else layer(x)


def linear_relu(layer: Any, x: Tensor) -> Tensor:
    """``relu(layer(x))``, in place unless a hook may hold the layer's output."""
    return (
        linear(x, layer.weight, layer.bias, relu=True)
        if is_plain_linear(layer)
        else layer(x).relu()
    )


def stored_parameters(module: torch.nn.Module, prefix: str) -> Iterator[Tensor]:
    """Yields the parameters whose names start with ``prefix``, also under parametrization."""
    for name, parameter in module.named_parameters():
        if name.removeprefix("parametrizations.").startswith(prefix):
            yield parameter


def reset(module: torch.nn.Module) -> None:
    """Like PyG's ``reset``, but also resets torch's attention layers, whose method is private."""
    if callable(reset_parameters := getattr(module, "reset_parameters", None)):
        reset_parameters()
        return
    for child in module.children():
        reset(child)
    _compat.reset_attention(module)


def _is_intercepted(layer: torch.nn.Module) -> bool:
    return _compat.has_hooks(layer) or "forward" in layer.__dict__
