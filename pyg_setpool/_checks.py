"""Argument checks that the pools share."""

import math
import operator
from collections.abc import Collection

import torch
from torch import Tensor

from pyg_setpool.ops.precision import autocast_is_on


def check_count(name: str, value: int, also: str = "", least: int = 1) -> int:
    """Returns ``value`` as an ``int`` if it is an integer of at least ``least``."""
    kind = "positive" if least > 0 else "non-negative"
    message = f"Expected '{name}' to be a {kind} integer{also}, got {value!r}"
    is_array = getattr(value, "ndim", 0) > 0
    if isinstance(value, bool) or is_array or not hasattr(value, "__index__"):
        raise TypeError(f"{message}. Pass an int; round a computed size first")
    if value < least:
        raise ValueError(f"{message}. Pass {least} or more")
    return operator.index(value)


def check_hidden(hidden_channels: int | None, in_channels: int) -> int:
    return (
        in_channels if hidden_channels is None else check_count("hidden_channels", hidden_channels)
    )


def check_heads(heads: int, channels: int) -> int:
    if channels % check_count("heads", heads) != 0:
        raise ValueError(
            f"Expected 'heads' to divide the width {channels}, got {heads}. "
            f"Pass heads={math.gcd(heads, channels)}, or another width"
        )
    return operator.index(heads)


def check_choice(name: str, value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name}={value!r}. Choose one of {', '.join(map(repr, choices))}")
    return value


def check_input(x: Tensor, channels: int, parameter: Tensor | None) -> None:
    """Checks that ``x`` has the operator's width and is on the device of its ``parameter``."""
    if x.size(-1) != channels:
        raise ValueError(
            f"Expected 'x' with {channels} channels in its last axis, got {x.size(-1)}. "
            f"Build the operator with {x.size(-1)} channels, or project 'x' to {channels}"
        )
    if parameter is not None and x.device != parameter.device:
        raise ValueError(
            f"Expected 'x' on the operator's device, {parameter.device}, got {x.device}. "
            f"Move the operator with .to(x.device)"
        )


def match_dtype(x: Tensor, parameter: Tensor) -> Tensor:
    """Converts ``x`` to the dtype of ``parameter``, or raises if that would lose precision."""
    if torch.promote_types(x.dtype, parameter.dtype) != parameter.dtype and not (
        autocast_is_on(x) and x.dtype != torch.float64
    ):
        raise TypeError(
            f"Expected 'x' in the operator's dtype, {parameter.dtype}, got {x.dtype}. "
            f"Convert the operator with .to(x.dtype)"
        )
    return x if x.dtype == parameter.dtype else x.to(parameter.dtype)
