"""Every private name of torch or Numba that the package uses. Check them on each new release."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import _has_any_global_hook

_Function = TypeVar("_Function", bound=Callable[..., Any])

transforms_active = torch._C._are_functorch_transforms_active
has_storage = torch._C._has_storage
count_dispatch_modes = torch._C._len_torch_dispatch_stack
assert_async: Callable[[Tensor, str], None] = torch._assert_async
# Tells a compiler what it cannot infer about a size.
assume: Callable[[bool], None] = torch._check
# During a backward pass: whether it retains the graph.
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph  # type: ignore[attr-defined]
BatchNorm = _BatchNorm

MPS_ASSERTS = torch._C._dispatch_has_kernel_for_dispatch_key("aten::_assert_async.msg", "MPS")
COMPILED_MODULE = "_orig_mod"  # the attribute in which torch.compile keeps a module


def not_compiled(function: _Function) -> _Function:
    """``torch.compiler.disable``, without importing the compiler."""
    return torch._disable_dynamo(function)  # type: ignore[return-value]


def is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


def is_lazy(tensor: Tensor) -> bool:
    """Whether the values are not those in memory, as for a negated view or implicit zeros."""
    return tensor.is_neg() or tensor._is_zerotensor()


def in_memory(tensor: Tensor) -> Tensor:
    """Returns a contiguous tensor whose memory holds its values.

    ``numpy(force=True)`` is not enough: in torch 2.8 it turns implicit zeros into arbitrary values.
    """
    return (tensor.clone() if is_lazy(tensor) else tensor).contiguous()


def in_forward_mode() -> bool:
    """Whether a level of forward-mode differentiation is open."""
    return forward_ad._current_level >= 0


def version(tensor: Tensor) -> int:
    """Returns the counter of in-place writes to ``tensor``."""
    return tensor._version


def autograd_dispatch() -> contextlib.AbstractContextManager:
    """Switches autograd back on inside a custom operator."""
    keys, excluded = torch._C.DispatchKey, torch._C._dispatch_tls_local_exclude_set()
    for key in keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView:
        excluded = excluded.remove(key)
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


def first_parameter(module: nn.Module) -> Tensor | None:
    """``next(module.parameters(), None)``, in a fraction of the time."""
    for parameter in module._parameters.values():
        if parameter is not None:
            return parameter
    for child in module._modules.values():
        if child is not None and (found := first_parameter(child)) is not None:
            return found
    return None


def shallow_copy(module: nn.Module) -> Any:
    """Returns a copy whose parameters, buffers and children can be replaced independently."""
    other = copy.copy(module)
    for name in "_parameters", "_buffers", "_modules":
        vars(other)[name] = dict(vars(module)[name])
    return other


def is_missing_extra_state(value: object) -> bool:
    """Whether ``set_model_state_dict`` put ``value`` in place of an entry that a state lacks."""
    return type(value).__name__ == "_EXTRA_STATE"


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of ``module`` runs any hook, including global ones."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or _has_any_global_hook()
    )


def reset_attention(module: nn.Module) -> None:
    """Calls ``_reset_parameters`` on a module that has it, as torch's attention layers do."""
    if callable(reset := getattr(module, "_reset_parameters", None)):
        reset()


def cpu_features() -> str:
    """Returns the features that Numba compiles for, such as ``+avx,-avx512f``. Imports Numba."""
    import numba
    from numba.core.codegen import get_host_cpu_features

    requested = numba.config.CPU_FEATURES
    return get_host_cpu_features() if requested is None else requested


def with_cache_repair(dispatcher: Any) -> Any:
    """Makes a Numba function recompile, and replace its cached files, if they are damaged."""
    cache = getattr(dispatcher, "_cache", None)
    if cache is None:  # under NUMBA_DISABLE_JIT it is a plain function
        return dispatcher
    load = cache.load_overload

    def load_or_discard(*arguments: Any) -> Any:
        try:
            return load(*arguments)
        except Exception:  # unpickling a damaged file can raise almost anything
            try:
                cache.flush()
            except OSError:
                cache.disable()
            return None

    cache.load_overload = load_or_discard
    return dispatcher
