"""Chooses between the plain-torch reference and a kernel."""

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
from pyg_setpool.ops.precision import takes_tf32
from pyg_setpool.ops.trial import find_fault

BACKENDS = ("auto", "torch", "numba", "triton")
# The tags of a custom operator that copies set sizes to the host, which a CUDA graph cannot hold.
READS_SIZES = (torch.Tag.cudagraph_unsafe,)
_CPU = torch.device("cpu")
KERNELS = {"cpu": "numba", "cuda": "triton"}  # that "auto" takes
VARIABLE = "PYG_SETPOOL_BACKEND"
_DEFAULT = os.environ.get(VARIABLE, "").strip().lower() or "auto"


class _Request(threading.local):
    def __init__(self) -> None:
        self.name = _DEFAULT


_request = _Request()
# For each trial that has run: why the Triton kernels failed it, or "" if they passed.
_trials: dict[tuple[str, torch.device, torch.dtype, bool], str] = {}
_trial_lock = threading.Lock()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Selects the backend for the calls that this thread makes inside the ``with`` block.

    A backward pass uses the backend of its forward pass, wherever it runs. Checkpointing repeats
    the forward pass later, so put the block inside the checkpointed function.

    Args:
        name: ``"torch"`` is the reference, for any device. ``"numba"`` is the CPU kernels and
            ``"triton"`` the CUDA kernels; each raises where it cannot run. ``"auto"`` takes Numba
            on the CPU, Triton on CUDA and the reference elsewhere; if a kernel is unusable, it
            warns once and takes the reference. Unless ``"torch"`` is named, attention sends large
            sets on the CPU to BLAS, set by set. Outside of any block, the environment variable
            ``PYG_SETPOOL_BACKEND`` chooses, and without it ``"auto"``.
    """
    if name not in BACKENDS:
        raise ValueError(f"Unknown backend {name!r}. Choose one of {', '.join(BACKENDS)}")
    previous, _request.name = _request.name, name
    try:
        yield
    finally:
        _request.name = previous


def requested_backend() -> str:
    """What ``use_backend``, or else the environment variable, asks for in this thread."""
    if _request.name not in BACKENDS:
        raise ValueError(
            f"Unknown backend {_request.name!r} in the environment variable {VARIABLE}. "
            f"Unset it, or choose one of {', '.join(BACKENDS)}"
        )
    return _request.name


def reference_is_requested() -> bool:
    return _request.name == "torch" or _onnx.exporting()


def choose_backend(
    device: torch.device, primitive: str = "", dtype: torch.dtype = torch.float32
) -> str:
    """The backend that serves tensors on ``device``: ``"numba"``, ``"triton"`` or ``"torch"``.

    Given a ``primitive``, its Triton kernels must first pass their trial in ``dtype``. A failure
    turns off that primitive in that dtype on that device, and nothing else.
    """
    auto, on_cpu = _request.name == "auto", device == _CPU  # quicker than device.type
    kernel = KERNELS.get("cpu" if on_cpu else device.type, "torch") if auto else requested_backend()
    if kernel == "torch":
        return kernel
    if kernel == "numba" and on_cpu and not _transform(kernel) and _numba_is_available():
        return kernel  # a short cut, for the sake of small calls
    if not (reason := unavailable_reason(kernel, device, primitive, dtype, auto)):
        return kernel
    if auto:
        return "torch"
    raise _refusal(kernel, reason)


def takes_triton(x: torch.Tensor, primitive: str, dtype: torch.dtype | None = None) -> bool:
    """For an operation whose only other form is plain torch, which also serves every transform.

    The kernels compute in ``dtype``, by default that of ``x``.
    """
    name = requested_backend()
    kernel = KERNELS.get(_type_of(x.device)) if name == "auto" else name
    if kernel != "triton" or _transform(kernel):
        return False
    return choose_backend(x.device, primitive, dtype or x.dtype) == kernel


def any_trial_failed(device: torch.device) -> bool:
    """Whether the reference stands in for some of the Triton kernels on ``device``."""
    return any(
        fault and place.type == device.type and device.index in (None, place.index)
        for (_, place, *_), fault in list(_trials.items())
    )


def require_backend(kernel: str, device: torch.device) -> None:
    if reason := unavailable_reason(kernel, device):
        raise _refusal(kernel, reason)


def unavailable_reason(
    kernel: str,
    device: torch.device,
    primitive: str = "",
    dtype: torch.dtype = torch.float32,
    auto: bool = False,
) -> str:
    """Why the backend ``kernel`` cannot serve tensors on ``device``; empty if it can.

    With ``auto``, the reference will serve instead, so a lasting reason gives a warning.
    """
    return _transform(kernel) or _kernel_unavailable_reason(kernel, device, primitive, dtype, auto)


def _type_of(device: torch.device) -> str:
    return "cpu" if device == _CPU else device.type  # the comparison is quicker


def _refusal(kernel: str, reason: str) -> RuntimeError:
    return RuntimeError(f'The "{kernel}" backend cannot run: {reason}. Use "auto" or "torch"')


def _transform(kernel: str) -> str:
    if _compat.transforms_active():
        return "torch.func transforms cannot see into its kernels"
    if _onnx.exporting():
        return "ONNX has no operator for its kernels"
    if kernel == "triton" and _compat.in_forward_mode():
        return "its kernels have no forward-mode derivative"
    return ""


@torch.compiler.assume_constant_result  # the compiler could follow neither imports nor a trial
def _kernel_unavailable_reason(
    kernel: str, device: torch.device, primitive: str, dtype: torch.dtype, auto: bool
) -> str:
    kind = _type_of(device)
    if kernel == "numba":
        on_cpu = kind == "cpu"
        reason = _numba_unavailable_reason() if on_cpu else _wrong_device("the CPU", kind)
    elif auto and torch.compiler.is_exporting():
        return "an exported program should run without this package and Triton"
    elif not (reason := _triton_unavailable_reason(kind)):
        if kind == "cuda" and not torch.cuda.is_available():  # fake tensors launch nothing
            return "torch sees no GPU" if auto else ""
        if not primitive:
            return ""
        if kind == "cuda" and device.index is None:
            device = torch.device(kind, torch.cuda.current_device())
        trial = primitive, device, dtype, primitive == "attend" and takes_tf32(dtype)
        if trial not in _trials:
            if kind == "cuda" and torch.cuda.is_current_stream_capturing():
                # A trial would break the capture. It waits for the next call outside of one.
                return "a CUDA graph is being captured before the first trial" if auto else ""
            with _trial_lock:
                if trial not in _trials:  # unless another thread was quicker
                    _trials[trial] = find_fault(primitive, device, dtype)
        reason = _trials[trial]
    if reason and auto:
        _warn_once(reason)
    return reason


@torch.compiler.assume_constant_result
def _numba_is_available() -> bool:
    return not _numba_unavailable_reason()


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"pyg_setpool uses its slower torch backend: {reason}", stacklevel=2)


def _wrong_device(expected: str, device_type: str) -> str:
    return f"it runs on {expected}, and the input is on {device_type}"


@functools.cache
def _numba_unavailable_reason() -> str:
    try:
        numba = importlib.import_module("numba")
    except Exception as error:  # a broken install also raises OSError, SystemError and others
        return f"Numba does not import ({error}); try 'pip install --upgrade numba'"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else ""


def _triton_unavailable_reason(device_type: str) -> str:
    """Whatever else Triton needs, such as a C compiler, it reports itself in the trial."""
    if reason := _triton_install_problem():
        return reason
    if device_type == "cuda" or (device_type == "cpu" and _triton_accepts_cpu_tensors()):
        return ""
    return _wrong_device("CUDA", device_type)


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
    """Whether Triton's interpreter is on, or an emulator has replaced its driver.

    An emulator calls ``triton.runtime.driver.set_active``, and launches the kernels itself. So its
    driver has no launcher, unlike that of a GPU.
    """
    triton = importlib.import_module("triton")
    try:
        driver = None if triton.knobs.runtime.interpret else triton.runtime.driver.active
        return not hasattr(driver, "launcher_cls")
    except Exception:  # Triton found no GPU, or could not build its driver
        return False
