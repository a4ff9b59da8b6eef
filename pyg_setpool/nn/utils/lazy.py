"""How ``SetPool`` infers a width of -1 from the first input, or from a ``state_dict``.

Until then, the parameters are uninitialised and every size that depends on the width is -1. The
parameters are materialised in place, so an optimiser that was created earlier still trains them.
"""

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import UninitializedParameter, is_lazy

from pyg_setpool import _compat

_LOCK = threading.RLock()  # reentrant, since a pool may contain another


class Placeholders(NamedTuple):
    """What the pool's ``_build`` creates, by path."""

    parameters: list[str]
    buffers: list[str]
    layers: dict[str, type]
    width_axes: dict[str, int]  # for parameters that have an axis of the size of the width
    options: dict[str, Any]  # the arguments of _build


def make_placeholders(pool: Any, multiple_of: int, options: dict[str, Any]) -> Placeholders:
    """Gives ``pool`` its layers, with uninitialised parameters. What it already has is kept."""
    existing = {*pool.parameters(), *pool.buffers(), *pool.modules()}
    # Building for two widths shows which sizes depend on the width.
    narrow, wide = 3 * multiple_of, 6 * multiple_of
    with torch.device("meta"):
        _build(pool, narrow, options)
        narrow_attributes, narrow_parameters = dict(vars(pool)), dict(pool.named_parameters())
        _build(pool, wide, options)
    for key, value in narrow_attributes.items():
        if type(value) is int and value != vars(pool)[key]:
            setattr(pool, key, -1)

    parameters = {path: p for path, p in pool.named_parameters() if p not in existing}
    buffers = [path for path, buffer in pool.named_buffers() if buffer not in existing]
    layers = {path: type(layer) for path, layer in pool.named_modules() if layer not in existing}
    width_axes = {
        path: axis
        for path, parameter in parameters.items()
        for axis, size in enumerate(parameter.shape)
        if (narrow_parameters[path].size(axis), size) == (narrow, wide)
    }
    with torch.inference_mode(False):  # or they could never be trained
        for path, parameter in parameters.items():
            _assign(pool, path, UninitializedParameter(requires_grad=parameter.requires_grad))
    for path in buffers:
        _assign(pool, path, torch.empty(0))
    return Placeholders(list(parameters), buffers, layers, width_axes, options)


@_compat.not_compiled
def materialize(pool: Any, channels: int) -> None:
    """Builds ``pool`` for ``channels``, and keeps its parameter objects, modes and hooks."""
    if _compat.transforms_active():
        raise RuntimeError(
            "A torch.func transform cannot create parameters. Call this pool once outside of it, "
            "or pass its width"
        )
    with _LOCK, torch.inference_mode(False), torch.no_grad():
        if (placeholders := pool._placeholders) is None:  # another thread was first
            return
        for path, layer_type in placeholders.layers.items():
            if type(pool.get_submodule(path)) is not layer_type:  # the wrapper would be lost
                raise ValueError(
                    f"Expected a {type(pool).__name__} that knows its width before its layer "
                    f"{path!r} is replaced or wrapped. Pass the width, or call it once first"
                )
        # Build a copy, so that an invalid width leaves the pool unchanged.
        built = _compat.shallow_copy(pool)
        _build(built, channels, placeholders.options)
        for path in placeholders.parameters:
            parameter, values = pool.get_parameter(path), built.get_parameter(path)
            parameter.materialize(values.shape)
            _assign(built, path, parameter.copy_(values))
        for path in placeholders.buffers:
            _assign(built, path, built.get_buffer(path).to(pool.get_buffer(path)))
        for path in placeholders.layers:
            old, new = pool.get_submodule(path), built.get_submodule(path)
            new.training = old.training
            vars(new).update({key: value for key, value in vars(old).items() if "hook" in key})
        vars(pool).update(vars(built))
        pool._placeholders = None  # last, since other threads read it without the lock


def prepare_to_load(pool: Any, state_dict: dict[str, Any], prefix: str) -> None:
    """Takes the width from ``state_dict``, or skips what was saved before the width was known."""
    saved = {k: v for k, v in state_dict.items() if k.startswith(prefix) and isinstance(v, Tensor)}
    if any(map(is_lazy, saved.values())):
        for key, current in pool.state_dict(prefix=prefix, keep_vars=True).items():
            if key in saved and (is_lazy(saved[key]) or saved[key].numel() == 0):
                state_dict[key] = current
    if pool._placeholders is not None:
        for path, axis in pool._placeholders.width_axes.items():
            if prefix + path in saved and not is_lazy(saved[prefix + path]):
                materialize(pool, saved[prefix + path].size(axis))
                break


def _build(pool: Any, channels: int, options: dict[str, Any]) -> None:
    pool.in_channels = channels
    pool._build(channels, **options)


def _assign(module: torch.nn.Module, path: str, tensor: Tensor) -> None:
    parent, _, name = path.rpartition(".")
    setattr(module.get_submodule(parent), name, tensor)
