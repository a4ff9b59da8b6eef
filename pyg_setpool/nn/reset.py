"""Resets modules that users hand in."""

import torch


def reset(module: torch.nn.Module) -> None:
    """PyG's ``reset``, but also for torch's attention, which keeps its method private."""
    if callable(own := getattr(module, "reset_parameters", None)):
        own()
        return
    for child in module.children():
        reset(child)
    if callable(private := getattr(module, "_reset_parameters", None)):
        private()
