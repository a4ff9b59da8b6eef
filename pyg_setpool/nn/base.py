"""Saving and loading, as all pools and set layers do it."""

import json
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.nn.reset import reset

Settings = dict[str, Any]

_KEY = "_extra_state"
_FORMAT = 1
_LENGTH = 256  # some loaders skip or reject an entry whose shape differs from the module's own


class SetModule(torch.nn.Module):
    """A module whose ``state_dict`` holds its settings, and which ``from_pretrained`` initialises.

    The settings are JSON text in an integer tensor, which passes through safetensors and
    ``weights_only=True``. They are extra state rather than a buffer, so casting, averaging and
    broadcasting the module leave them alone.
    """

    def __init__(self) -> None:
        super().__init__()
        # Libraries have several ways to build a model without memory. A layer shows all of them.
        self._built_on_meta = torch.nn.LayerNorm(1).weight.is_meta
        self._loaded: set[str] = set()  # the entries so far of a checkpoint that comes in shards

    def _settings(self) -> Settings:
        """The arguments that change the output in eval mode, and that shapes do not reveal."""
        return {}

    def _notes(self) -> Settings:
        """What ``_adopt_settings`` needs beside the settings. It is stored, but not compared."""
        return {}

    def _adopt_settings(self, saved: Settings) -> None:
        """Takes over those settings of a ``state_dict`` that the user did not choose."""

    def _after_load(self, had_settings: bool) -> None:
        """Runs once the module's tensors are loaded. States up to 0.2.0 have no settings."""

    def _frozen_parameters(self) -> list[Tensor]:
        return []

    def get_extra_state(self) -> Tensor:
        """The settings, as ``state_dict`` stores them."""
        entries = {"format": _FORMAT} | self._settings() | self._notes()
        text = json.dumps(entries, separators=(",", ":"))
        # A moving average over the entry may round it down by 1. Casts to bfloat16 keep up to 256.
        codes = [2 * byte + 1 for byte in text.ljust(_LENGTH).encode()]
        return torch.tensor(codes, dtype=torch.int32, device="cpu")

    def set_extra_state(self, state: Tensor, key: str = _KEY) -> None:
        """Raises ``RuntimeError`` unless the stored settings are this module's."""
        saved = _decode(state, key)
        self._adopt_settings(saved)
        ours = self._settings()
        if names := [name for name in ours if saved.get(name, ours[name]) != ours[name]]:
            stored, built = (", ".join(f"{n}={side[n]!r}" for n in names) for side in (saved, ours))
            raise RuntimeError(
                f"The state_dict was saved with {stored}, but this {type(self).__name__} has "
                f"{built}, which would change its output. Build it with {stored}. To reuse the "
                f"weights anyway, set state_dict[{key!r}] to this module's get_extra_state()"
            )
        self._loaded.add(_KEY)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        key, missing_keys = prefix + _KEY, args[2]
        if key in state_dict:  # first, so that a refused state overwrites nothing
            self.set_extra_state(state_dict[key], key)
        super()._load_from_state_dict(state_dict, prefix, *args)
        if key in missing_keys:
            missing_keys.remove(key)
        names = self._own_state().keys()
        self._loaded.update(name for name in names if prefix + name in state_dict)
        if self._loaded >= names:
            self._finish_loading()

    def _finish_loading(self) -> None:
        had_settings, self._loaded, self._built_on_meta = _KEY in self._loaded, set(), False
        self._after_load(had_settings)

    def _own_state(self) -> dict[str, Tensor]:
        """A checkpoint that has all of these is one of this module."""
        return {**dict(self.named_parameters()), **dict(self.named_buffers(recurse=False))}

    @property
    def _is_hf_initialized(self) -> bool:
        """transformers sets this on each module at the end of ``from_pretrained``.

        By then it has assigned the checkpoint's tensors without ``load_state_dict``, and given the
        others uninitialised memory, which it fills only in the layers that it knows.
        """
        return vars(self).get("_is_hf_initialized", False)

    @_is_hf_initialized.setter
    def _is_hf_initialized(self, value: bool) -> None:
        vars(self)["_is_hf_initialized"] = value
        if value and self._built_on_meta:
            self._finish_from_pretrained()

    @torch.no_grad()
    def _finish_from_pretrained(self) -> None:
        tensors = [*self.parameters(), *self.buffers()]
        if all(tensor.is_meta for tensor in tensors):
            return
        self._built_on_meta = False
        for parameter in self._frozen_parameters():
            parameter.requires_grad_(False)
        if all(_was_loaded(tensor) for tensor in self._own_state().values()):
            self._finish_loading()
            return
        kept = [(t, t.clone()) for t in tensors if _was_loaded(t) or _was_written(t)]
        for child in self.children():  # also a frozen one, which reset_parameters spares
            reset(child)
        self.reset_parameters()  # type: ignore[operator]
        for tensor, values in kept:
            tensor.copy_(values)


def stateless_class(module: torch.nn.Module | None) -> str | None:
    """The class of a user's module, if it has no tensors by which a ``state_dict`` tells it."""
    if module is None or [*module.parameters(), *module.buffers()]:
        return None
    return type(module).__name__


def _was_loaded(tensor: Tensor) -> bool:
    return getattr(tensor, "_is_hf_initialized", False)


def _was_written(tensor: Tensor) -> bool:
    return not tensor.is_inference() and _compat.version(tensor) > 0


def _decode(state: Tensor, key: str) -> Settings:
    if state.is_meta:
        return {}
    try:
        saved = json.loads(bytes((state.round().long() // 2).tolist()))
        version = saved["format"]
    except (ValueError, TypeError, KeyError) as error:
        raise RuntimeError(
            f"Expected a pool's settings in state_dict[{key!r}], but the entry was altered. Copy "
            f"it unchanged when you convert or combine checkpoints"
        ) from error
    if version > _FORMAT:
        raise RuntimeError(
            f"Expected settings of format {_FORMAT} in state_dict[{key!r}], got format {version}. "
            f"Upgrade pyg_setpool to read it"
        )
    return saved
