"""Resets modules that users hand in."""

import torch

from pyg_setpool import _compat


def reset(module: torch.nn.Module) -> None:
    """PyG's ``reset``, but also for torch's attention, which keeps its method private."""
    if callable(own := getattr(module, "reset_parameters", None)):
        own()
        return
    for child in module.children():
        reset(child)
    _compat.reset_attention(module)
