"""Every private name of torch, PyG or Numba that we use, each with a fallback on public ones.

A fallback may be slower, or see less. It serves a release that has moved or dropped the name.
"""

import contextlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.data import default_collate

_Function = TypeVar("_Function", bound=Callable[..., Any])

MISSING: list[str] = []  # the names for which a fallback serves


def _find(name: str, fallback: Any) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        MISSING.append(name)
        return fallback


def _raises(call: Callable[[], Any]) -> bool:
    try:
        call()
    except RuntimeError:
        return True
    return False


class _NotTransformable(torch.autograd.Function):
    """Without a `setup_context`, it raises under a `torch.func` transform."""

    @staticmethod
    def forward(ctx: Any) -> Tensor:
        return torch.empty(0)


def _assert_now(condition: Tensor, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


transforms_active: Callable[[], bool] = _find(
    "torch._C:_are_functorch_transforms_active", lambda: _raises(_NotTransformable.apply)
)
has_storage: Callable[[Tensor], bool] = _find(
    "torch._C:_has_storage", lambda tensor: not _raises(tensor.untyped_storage)
)
count_dispatch_modes: Callable[[], int] = _find(
    "torch._C:_len_torch_dispatch_stack",
    lambda: int(get_proxy_mode() is not None or type(torch.empty(0)) is not Tensor),
)
assert_async: Callable[[Tensor, str], None] = _find("torch:_assert_async", _assert_now)
_has_kernel = _find("torch._C:_dispatch_has_kernel_for_dispatch_key", lambda *_: False)
MPS_ASSERTS: bool = _has_kernel("aten::_assert_async.msg", "MPS")
# Tells a compiler what it cannot infer of a size.
assume: Callable[[bool], None] = _find("torch:_check", lambda condition: None)
# During a backward pass: whether it retains the graph.
keeps_graph: Callable[[], bool] = _find(
    "torch._C:_autograd._get_current_graph_task_keep_graph", lambda: True
)
BATCH_NORMS: Any = _find(
    "torch.nn.modules.batchnorm:_BatchNorm",
    (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
)
collate: Callable[..., Any] = _find(
    "torch.utils.data._utils.collate:collate", lambda values, **_: default_collate(values)
)
COLLATORS: dict[type, Any] = _find("torch.utils.data._utils.collate:default_collate_fn_map", {})
_has_global_hooks = _find("torch.nn.modules.module:_has_any_global_hook", lambda: True)
COMPILED_MODULE = "_orig_mod"  # where `torch.compile` keeps it. It only improves an error message

_find("torch.nn:MultiheadAttention._reset_parameters", None)  # see `reset_attention`
_FAKE = _find("torch._subclasses:FakeTensor", None)
_COUNTS_LEVELS = _find("torch.autograd.forward_ad:_current_level", None) is not None
_COUNTS_WRITES = _find("torch:Tensor._version", None) is not None
_DISABLE = _find("torch:_disable_dynamo", torch.compiler.disable)  # which imports the compiler
_KEY_GUARD, _INCLUDED, _EXCLUDED, _KEYS = (
    _find(f"torch._C:{name}", None)
    for name in (
        "_ForceDispatchKeyGuard",
        "_dispatch_tls_local_include_set",
        "_dispatch_tls_local_exclude_set",
        "DispatchKey",
    )
)


def not_compiled(function: _Function) -> _Function:
    return _DISABLE(function)


def is_fake(tensor: Tensor) -> bool:
    if _FAKE is not None:
        return isinstance(tensor, _FAKE)
    return type(tensor) is not Tensor and tensor.untyped_storage().device.type == "meta"


def in_forward_mode() -> bool:
    """Whether a level of forward-mode differentiation is open."""
    if _COUNTS_LEVELS:
        return forward_ad._current_level >= 0
    return not _raises(lambda: forward_ad.make_dual(torch.zeros(1), torch.zeros(1)))


def version(tensor: Tensor) -> int:
    """A number that changes when the tensor is written to."""
    if _COUNTS_WRITES:
        return tensor._version
    return hash(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())


def autograd_dispatch() -> contextlib.AbstractContextManager:
    """Switches autograd back on inside a custom operator. Eager calls need no switch."""
    if None in (_KEY_GUARD, _INCLUDED, _EXCLUDED, _KEYS):
        return contextlib.nullcontext()
    excluded = _EXCLUDED()
    for key in _KEYS.AutogradFunctionality, _KEYS.AutogradOther, _KEYS.ADInplaceOrView:
        excluded = excluded.remove(key)
    return _KEY_GUARD(_INCLUDED(), excluded)


def registries(module: nn.Module) -> list[str]:
    """The attributes in which a module keeps its parameters, buffers and children."""
    names, held = ["_parameters", "_buffers", "_modules"], vars(module)
    if held.keys() >= set(names):
        return names
    return [name for name, value in held.items() if type(value) is dict]


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of ``module`` runs any hook, its own or a global one."""
    return bool(
        getattr(module, "_forward_pre_hooks", True)
        or getattr(module, "_forward_hooks", True)
        or getattr(module, "_backward_pre_hooks", True)
        or getattr(module, "_backward_hooks", True)
        or _has_global_hooks()
    )


def reset_attention(module: nn.Module) -> None:
    """torch's attention layers keep this method private. Without it, only their children reset."""
    getattr(module, "_reset_parameters", lambda: None)()


def autograd_has_threads() -> bool:
    """On Linux. They start even without a GPU, once something has been compiled or exported."""
    with contextlib.suppress(OSError):
        names = Path("/proc/self/task").glob("*/comm")
        return any(name.read_text().startswith("pt_autograd") for name in names)
    return True


def cpu_features() -> str:
    """Of the processor that Numba compiles for, such as `+avx,-avx512f`. This loads Numba."""
    import llvmlite.binding
    import numba

    if numba.config.CPU_FEATURES is not None:
        return numba.config.CPU_FEATURES
    host = _find("numba.core.codegen:get_host_cpu_features", None)
    return host() if host else llvmlite.binding.get_host_cpu_features().flatten()


def mending_cache(dispatcher: Any) -> Any:
    """Has a Numba function compile again, and replace its cached files, if they are damaged."""
    cache: Any = getattr(dispatcher, "_cache", None)
    if not all(hasattr(cache, name) for name in ("load_overload", "flush", "disable")):
        return dispatcher
    load = cache.load_overload

    def load_or_forget(*arguments: Any) -> Any:
        try:
            return load(*arguments)
        except Exception:  # unpickling reports damage through many classes
            try:
                cache.flush()
            except OSError:
                cache.disable()
            return None

    cache.load_overload = load_or_forget
    return dispatcher
