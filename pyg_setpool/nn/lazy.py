"""Lets an operator of width -1 take its width from its first input."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import UninitializedParameter, is_lazy

from pyg_setpool import _compat
from pyg_setpool._checks import check_count
from pyg_setpool.nn.base import SetModule

_FIRST_INPUT = threading.RLock()  # an operator may hold another


@contextmanager
def meeting_first_input() -> Iterator[None]:
    """One thread at a time may create parameters, and they can be trained."""
    if _compat.transforms_active():
        raise RuntimeError(
            "A torch.func transform cannot create parameters. Call this operator once outside "
            "of it, or pass its width"
        )
    with _FIRST_INPUT, torch.inference_mode(False), torch.no_grad():
        yield


class _Waiting(NamedTuple):
    options: dict[str, Any]  # of _build_for
    parameters: list[str]
    buffers: list[str]
    layers: dict[str, type]


class LazyWidth(SetModule):
    """While the width is unknown, the parameters are uninitialised, and what follows from it is -1.

    They are filled in place, so an optimiser that was made before trains them.
    """

    _WIDTH_AXIS: tuple[str, int]  # a parameter, and its axis that has the width
    # Given the width and the options, sets all that depends on them, with fresh parameters.
    _build_for: Callable[..., None]
    _waiting: _Waiting | None = None

    def _set_width(self, name: str, channels: int, heads: int = 1, **options: Any) -> None:
        """Builds for ``channels``, the argument ``name``. ``heads`` divides any valid width."""
        if not (hasattr(channels, "__index__") and channels == -1):
            self._build_for(check_count(name, channels, also=" or -1"), **options)
            return
        with torch.device("meta"):  # two widths show which numbers follow from the width
            self._build_for(3 * heads, **options)
            narrow = dict(vars(self))
            self._build_for(6 * heads, **options)
        for key, value in narrow.items():
            if type(value) is int and value != vars(self)[key]:
                setattr(self, key, -1)
        parameters, buffers = dict(self.named_parameters()), dict(self.named_buffers())
        for path, parameter in parameters.items():
            _put(self, path, UninitializedParameter(requires_grad=parameter.requires_grad))
        for path in buffers:
            _put(self, path, torch.empty(0))
        layers = {path: type(layer) for path, layer in self.named_modules() if path}
        self._waiting = _Waiting(options, list(parameters), list(buffers), layers)

    def _has_no_values(self) -> bool:
        return is_lazy(next(self.parameters()))

    def _learn_width(self, x: Tensor) -> None:
        if self._waiting is not None:
            self._take_width(check_count("x.size(-1)", x.size(-1)))

    def _require_width(self) -> None:
        if self._waiting is not None:
            raise ValueError(
                f"Expected a {type(self).__name__} that knows its width, since that shapes the "
                f"state of a stream. Pass the width, or call it once on a few elements first"
            )

    @_compat.not_compiled
    def _take_width(self, channels: int) -> None:
        with meeting_first_input():
            if (waiting := self._waiting) is None:  # another thread was quicker
                return
            for path, kind in waiting.layers.items():
                if type(self.get_submodule(path)) is not kind:  # it would be lost below
                    raise ValueError(
                        f"Expected a {type(self).__name__} that knows its width before its layer "
                        f"{path!r} is replaced or wrapped. Pass the width, or call it once first"
                    )
            twin = copy.copy(self)  # if the width does not suit, nothing has changed
            for name in _compat.registries(self):
                vars(twin)[name] = dict(vars(self)[name])
            twin._build_for(channels, **waiting.options)
            for path in waiting.parameters:
                parameter: Any = self.get_parameter(path)
                parameter.materialize(twin.get_parameter(path).shape)
                _put(twin, path, parameter.copy_(twin.get_parameter(path)))
            for path in waiting.buffers:
                _put(twin, path, twin.get_buffer(path).to(self.get_buffer(path)))
            for path, layer in twin.named_modules():
                if path and layer is not (placeholder := self.get_submodule(path)):
                    layer.training = placeholder.training
                    hooks = {k: v for k, v in vars(placeholder).items() if "hook" in k}
                    vars(layer).update(hooks)
            vars(self).update(vars(twin))
            self._waiting = None  # last: other threads watch it

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """That of ``torch.nn.Module``, also while the parameters cannot be detached yet."""
        if self._waiting is not None:
            kwargs["keep_vars"] = True
        return super().state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        name, axis = self._WIDTH_AXIS
        saved: Any = state_dict.get(prefix + name)
        if is_lazy(saved):  # saved before any input: there is nothing to load
            for key, ours in self.state_dict(prefix=prefix, keep_vars=True).items():
                if key in state_dict and (is_lazy(state_dict[key]) or not state_dict[key].numel()):
                    state_dict[key] = ours
        elif saved is not None and self._waiting is not None:
            self._take_width(saved.size(axis))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _put(module: torch.nn.Module, path: str, tensor: Tensor) -> None:
    parent, _, name = path.rpartition(".")
    setattr(module.get_submodule(parent), name, tensor)
