"""Argument checks that the operators share."""

import operator
from collections.abc import Collection

from torch import Tensor


def check_count(name: str, value: int, also: str = "") -> int:
    """Returns ``value`` as an ``int`` if it is a whole number of at least 1."""
    message = f"Expected '{name}' to be a positive integer{also}, got {value!r}"
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{message}. Pass an int; round a computed size first")
    if value < 1:
        raise ValueError(f"{message}. Pass 1 or more")
    return operator.index(value)


def check_choice(name: str, value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name}={value!r}. Choose one of {', '.join(map(repr, choices))}")
    return value


def check_input(x: Tensor, channels: int, parameter: Tensor) -> None:
    """Checks that ``x`` has the operator's width and is on the device of its ``parameter``."""
    if x.size(-1) != channels:
        raise ValueError(
            f"Expected 'x' with {channels} channels in its last axis, got {x.size(-1)}. "
            f"Build the operator with {x.size(-1)} channels, or project 'x' to {channels}"
        )
    if x.device != parameter.device:
        raise ValueError(
            f"Expected 'x' on the operator's device, {parameter.device}, got {x.device}. "
            f"Move the operator with .to(x.device)"
        )
