"""Chooses between the plain-torch reference and the Numba or Triton kernels."""

import functools
import importlib
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.torch_version import TorchVersion

from pyg_setpool import _compat, _onnx
from pyg_setpool.ops.gpu.selftest import run_self_test
from pyg_setpool.ops.precision import uses_tf32

BACKENDS = ("auto", "torch", "numba", "triton")
KERNELS = {"cpu": "numba", "cuda": "triton"}  # what "auto" chooses on each device type
VARIABLE = "PYG_SETPOOL_BACKEND"
_DEFAULT = os.environ.get(VARIABLE, "").strip().lower() or "auto"


class _Request(threading.local):
    def __init__(self) -> None:
        self.name = _DEFAULT


_request = _Request()
# The result of each self-test that has run: why the Triton kernels failed, or "" if they passed.
_self_tests: dict[tuple[str, torch.device, torch.dtype, bool], str] = {}
_self_test_lock = threading.Lock()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Selects the backend for the calls that this thread makes inside the ``with`` block.

    A backward pass uses the backend of its forward pass, wherever it runs. Checkpointing repeats
    the forward pass later, so put the block inside the checkpointed function.

    Args:
        name: ``"torch"`` is the reference, for any device. ``"numba"`` is the CPU kernels and
            ``"triton"`` the CUDA kernels; each raises where it cannot run. ``"auto"`` uses Numba
            on the CPU, Triton on CUDA and the reference elsewhere; if a kernel is unusable, it
            warns once and uses the reference. Unless ``"torch"`` is named, attention without a
            softmax kernel sends large sets on the CPU to BLAS, set by set. Outside of any block,
            the environment variable ``PYG_SETPOOL_BACKEND`` chooses, and without it ``"auto"``.
    """
    if name not in BACKENDS:
        raise ValueError(f"Unknown backend {name!r}. Choose one of {', '.join(BACKENDS)}")
    previous, _request.name = _request.name, name
    try:
        yield
    finally:
        _request.name = previous


def requested_backend() -> str:
    """Returns the backend that ``use_backend`` or the environment selects for this thread."""
    if _request.name not in BACKENDS:
        raise ValueError(
            f"Unknown backend {_request.name!r} in the environment variable {VARIABLE}. "
            f"Unset it, or choose one of {', '.join(BACKENDS)}"
        )
    return _request.name


def reference_is_requested() -> bool:
    """Returns whether only plain torch operators may be used, by request or for ONNX."""
    return _request.name == "torch" or _onnx.exporting()


def choose_backend(
    device: torch.device, primitive: str = "", dtype: torch.dtype = torch.float32
) -> str:
    """Returns the backend for tensors on ``device``: ``"numba"``, ``"triton"`` or ``"torch"``.

    If a ``primitive`` is given, its Triton kernels must first pass their self-test in ``dtype``. A
    failure disables only that primitive, in that dtype and on that device.
    """
    auto = _request.name == "auto"
    kernel = KERNELS.get(device.type, "torch") if auto else requested_backend()
    if kernel == "torch":
        return kernel
    if not (reason := unavailable_reason(kernel, device, primitive, dtype, auto)):
        return kernel
    if auto:
        return "torch"
    raise _unavailable_error(kernel, reason)


def uses_triton(x: torch.Tensor, primitive: str, dtype: torch.dtype | None = None) -> bool:
    """Returns whether an operation without a Numba kernel runs on Triton.

    Under a ``torch.func`` transform this is False even if ``"triton"`` was requested. ``dtype`` is
    what the kernels would compute in, by default the dtype of ``x``.
    """
    name = requested_backend()
    kernel = KERNELS.get(x.device.type) if name == "auto" else name
    if kernel != "triton" or _transform_conflict():
        return False
    return choose_backend(x.device, primitive, dtype or x.dtype) == kernel


def any_self_test_failed(device: torch.device) -> bool:
    """Returns whether the reference has replaced any Triton kernels on ``device``."""
    return any(
        failure and tested.type == device.type and device.index in (None, tested.index)
        for (_, tested, *_), failure in list(_self_tests.items())
    )


def require_backend(kernel: str, device: torch.device) -> None:
    """Raises ``RuntimeError`` if the backend ``kernel`` cannot run on ``device``."""
    if reason := unavailable_reason(kernel, device):
        raise _unavailable_error(kernel, reason)


def unavailable_reason(
    kernel: str,
    device: torch.device,
    primitive: str = "",
    dtype: torch.dtype = torch.float32,
    auto: bool = False,
) -> str:
    """Returns why the backend ``kernel`` cannot run on ``device``, or "" if it can.

    ``auto`` means that the caller falls back on the reference. A permanent reason then warns once.
    """
    return _transform_conflict() or _kernel_unavailable_reason(
        kernel, device, primitive, dtype, auto
    )


def _unavailable_error(kernel: str, reason: str) -> RuntimeError:
    return RuntimeError(f'The "{kernel}" backend cannot run: {reason}. Use "auto" or "torch"')


def _transform_conflict() -> str:
    if _compat.transforms_active():
        return "torch.func transforms cannot see into its kernels"
    if _onnx.exporting():
        return "ONNX has no operator for its kernels"
    if _compat.in_forward_mode():
        return "its kernels have no forward-mode derivative"
    return ""


@torch.compiler.assume_constant_result  # the compiler can trace neither imports nor a self-test
def _kernel_unavailable_reason(
    kernel: str, device: torch.device, primitive: str, dtype: torch.dtype, auto: bool
) -> str:
    # The early returns concern only this call, so they do not warn.
    if kernel == "numba":
        reason = _numba_unavailable_reason(device.type)
    elif auto and torch.compiler.is_exporting():
        return "an exported program should run without this package and Triton"
    elif not (reason := _triton_unavailable_reason(device.type)):
        on_cuda = device.type == "cuda"
        if on_cuda and not torch.cuda.is_available():  # fake tensors launch nothing
            return "torch sees no GPU" if auto else ""
        if not primitive:
            return ""
        if on_cuda and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        key = primitive, device, dtype, primitive == "attend" and uses_tf32(dtype)
        if key not in _self_tests:
            if on_cuda and torch.cuda.is_current_stream_capturing():
                # A self-test would break the capture, so it is left to a later call.
                return "a CUDA graph is being captured before the first self-test" if auto else ""
            with _self_test_lock:
                if key not in _self_tests:  # another thread may have run it meanwhile
                    _self_tests[key] = run_self_test(primitive, device, dtype)
        reason = _self_tests[key]
    if reason and auto:
        _warn_once(reason)
    return reason


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"pyg_setpool uses its slower torch backend: {reason}", stacklevel=2)


@functools.cache
def _numba_unavailable_reason(device_type: str) -> str:
    if device_type != "cpu":
        return f"it runs on the CPU, and the input is on {device_type}"
    try:
        numba = importlib.import_module("numba")
    except Exception as error:  # a broken install also raises OSError, SystemError and others
        return f"Numba does not import ({error}); try 'pip install --upgrade numba'"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else ""


def _triton_unavailable_reason(device_type: str) -> str:
    """Checks the install and the device. The self-test finds the rest, such as no C compiler."""
    if reason := _triton_install_problem():
        return reason
    if device_type == "cuda" or (device_type == "cpu" and _triton_accepts_cpu_tensors()):
        return ""
    return f"it runs on CUDA, and the input is on {device_type}"


@functools.cache
def _triton_install_problem() -> str:
    try:
        triton = importlib.import_module("triton")
    except Exception as error:
        return f"Triton does not import ({error}); it comes with torch's CUDA build for Linux"
    if TorchVersion(triton.__version__) < "3.4":
        return f"its kernels need Triton 3.4, which comes with torch 2.8, not {triton.__version__}"
    return ""


def _triton_accepts_cpu_tensors() -> bool:
    """Returns whether Triton's interpreter is on, or an emulator has replaced its driver.

    An emulator calls ``triton.runtime.driver.set_active``, and launches the kernels itself. So its
    driver has no launcher, unlike that of a GPU.
    """
    triton = importlib.import_module("triton")
    try:
        driver = None if triton.knobs.runtime.interpret else triton.runtime.driver.active
        return not hasattr(driver, "launcher_cls")
    except Exception:  # Triton found no GPU, or could not build its driver
        return False
