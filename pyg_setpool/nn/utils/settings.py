"""Saving and loading, for pools, set layers and narrow layer norms."""

import json
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.nn.utils.layers import reset

Settings = dict[str, Any]

_KEY = "_extra_state"
_FORMAT = 1
_TEXT_LENGTH = 256  # fixed, since some loaders skip or reject an entry of another shape


class ModuleWithSettings(torch.nn.Module):
    """A module whose ``state_dict`` holds its settings, and which ``from_pretrained`` initialises.

    The settings are JSON text in an integer tensor, which passes through safetensors and
    ``weights_only=True``. They are extra state rather than a buffer, so casting, averaging and
    broadcasting the module leave them alone.
    """

    def __init__(self) -> None:
        super().__init__()
        # Libraries select the meta device in several ways, all of which affect a new layer.
        self._built_on_meta = torch.nn.LayerNorm(1).weight.is_meta
        self._loaded: set[str] = set()  # the keys loaded so far, for sharded checkpoints

    def _settings(self) -> Settings:
        """Returns the arguments that change the output in eval mode, but not any shape."""
        return {}

    def _extra_entries(self) -> Settings:
        """Returns entries for ``_adopt_settings`` that are stored, but not compared."""
        return {}

    def _adopt_settings(self, saved: Settings) -> None:
        """Copies those settings from a ``state_dict`` that the user left open."""

    def _after_load(self, had_settings: bool) -> None:
        """Runs once the module's tensors are loaded. States up to 0.2.0 have no settings."""

    def _frozen_parameters(self) -> list[Tensor]:
        """Returns the parameters to freeze again after ``from_pretrained`` replaced them."""
        return []

    def get_extra_state(self) -> Tensor:
        """Returns the settings, as ``state_dict`` stores them."""
        entries = {"format": _FORMAT} | self._settings() | self._extra_entries()
        text = json.dumps(entries, separators=(",", ":"))
        # A moving average over the entry may round it down by 1. Casts to bfloat16 keep up to 256.
        codes = [2 * byte + 1 for byte in text.ljust(_TEXT_LENGTH).encode()]
        return torch.tensor(codes, dtype=torch.int32, device="cpu")

    def set_extra_state(self, state: Tensor, key: str = _KEY) -> None:
        """Raises ``RuntimeError`` unless the stored settings are this module's."""
        saved = _decode(state, key)
        self._adopt_settings(saved)
        current = self._settings()
        if names := [name for name, value in current.items() if saved.get(name, value) != value]:
            stored = ", ".join(f"{name}={saved[name]!r}" for name in names)
            built = ", ".join(f"{name}={current[name]!r}" for name in names)
            raise RuntimeError(
                f"The state_dict was saved with {stored}, but this {type(self).__name__} has "
                f"{built}, which would change its output. Build it with {stored}. To reuse the "
                f"weights anyway, set state_dict[{key!r}] to this module's get_extra_state()"
            )
        self._loaded.add(_KEY)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        key, missing_keys = prefix + _KEY, args[2]
        tensors = self._required_tensors()
        given = {name for name in tensors if prefix + name in state_dict}
        if _compat.is_missing_extra_state(state_dict.get(key)):
            # set_model_state_dict filled the checkpoint's gaps, with this module's own tensors.
            given = {name for name in given if state_dict[prefix + name] is not tensors[name]}
            del state_dict[key]
        if key in state_dict:  # first, so that a refused state overwrites nothing
            self.set_extra_state(state_dict[key], key)
        super()._load_from_state_dict(state_dict, prefix, *args)
        if key in missing_keys:
            missing_keys.remove(key)
        self._loaded |= given
        if self._loaded >= tensors.keys():
            self._finish_loading()

    def _finish_loading(self) -> None:
        had_settings, self._loaded, self._built_on_meta = _KEY in self._loaded, set(), False
        self._after_load(had_settings)

    def _required_tensors(self) -> dict[str, Tensor]:
        """Returns the tensors that a checkpoint must have for loading to be complete."""
        return {**dict(self.named_parameters()), **dict(self.named_buffers(recurse=False))}

    def __setattr__(self, name: str, value: Any) -> None:
        # accelerate sets this hook to offload a module, or to spread a model over devices.
        if name == "_hf_hook" and self._built_on_meta and self._required_tensors():
            raise RuntimeError(
                f"Expected this {type(self).__name__} to get the checkpoint's settings, but its "
                f"loader skipped them, which may change its output. Load it with load_state_dict, "
                f'or with from_pretrained and a device_map that does not put it on "disk"'
            )
        super().__setattr__(name, value)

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
        on_disk = any(tensor.is_meta and not _was_loaded(tensor) for tensor in tensors)
        if on_disk or all(tensor.is_meta for tensor in tensors):
            return
        self._built_on_meta = False
        for parameter in self._frozen_parameters():
            parameter.requires_grad_(False)
        if all(_was_loaded(tensor) for tensor in self._required_tensors().values()):
            self._finish_loading()
            return
        kept = [(t, t.clone()) for t in tensors if _was_loaded(t) or _was_written(t)]
        for child in self.children():  # including frozen ones, which reset_parameters skips
            reset(child)
        self.reset_parameters()  # type: ignore[operator]
        for tensor, values in kept:
            tensor.copy_(values)


def stateless_class(module: torch.nn.Module | None) -> str | None:
    """Returns the class name of a module without tensors, which a ``state_dict`` would miss."""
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
